// Orders the steps so that stretches are long. A step that can be cut waits for others to join it,
// and so does any step that might come between them. A loss's mean waits, say, while the backward
// pass joins the forward one. Steps go only when one that would join needs all of their result.
#include "compile/tiling.h"

enum { MOST_WAITING = 256, HELD_BYTES = 64 << 20, HELD_VALUES = 4 };

typedef struct {
  Step *step;
  int64_t columns; // 0 if it cannot be cut
  bool sums, overwrites, is_due;
} Waiting;

typedef struct {
  Compilation *compilation;
  Waiting waiting[MOST_WAITING];
  int count;
  int placed;                 // how many steps have their new position
  Waiting **writers;          // by node; NULL unless it is waiting
  bool *overwrites;           // by node: it is a result that replaces an input
  int64_t held, largest_held; // bytes that stay in memory for the steps that wait
} Lineup;

static Waiting *writer_of(const Lineup *lineup, const Node *input) {
  return lineup->writers[input->layout.base->index];
}

static void set_writer(Lineup *lineup, const Step *step, Waiting *writer) {
  for (int i = 0; i < step->output_count; i++) lineup->writers[step->outputs[i]->index] = writer;
}

static void place(Lineup *lineup, Waiting *waiting, Stretch *stretch) {
  lineup->compilation->steps.items[lineup->placed++] = waiting->step;
  set_writer(lineup, waiting->step, NULL);
  waiting->step->stretch = stretch;
  waiting->step = NULL;
  if (stretch) stretch->count++;
}

// Gives whether one of them overwrites a value, which an earlier step may still have to read.
static bool mark_what_is_needed(Lineup *lineup) {
  bool overwrites = false;
  for (int at = lineup->count - 1; at >= 0; at--) {
    const Waiting *waiting = &lineup->waiting[at];
    for (int i = 0; waiting->is_due && i < waiting->step->input_count; i++) {
      Waiting *writer = writer_of(lineup, waiting->step->inputs[i]);
      if (writer) writer->is_due = true;
    }
    overwrites |= waiting->is_due && waiting->overwrites;
  }
  return overwrites;
}

// Places the steps that are due, or `all`. None that can be cut needs one that cannot.
static bool release(Lineup *lineup, bool all) {
  all = all || mark_what_is_needed(lineup);
  Waiting *end = lineup->waiting + lineup->count;
  for (Waiting *first = lineup->waiting; first < end; first++) {
    if (!first->step || first->columns == 0 || !(all || first->is_due)) continue;
    Stretch *stretch = SCRATCH(lineup->compilation->module, Stretch, 1);
    if (!stretch) return false;
    stretch->columns = first->columns;
    for (Waiting *next = first; next < end; next++) {
      if (next->step && next->columns == stretch->columns && (all || next->is_due)) {
        place(lineup, next, stretch);
      }
    }
  }
  lineup->count = 0;
  for (Waiting *next = lineup->waiting; next < end; next++) {
    if (next->step && (all || next->is_due)) place(lineup, next, NULL);
    if (!next->step) continue;
    lineup->waiting[lineup->count] = *next;
    set_writer(lineup, next->step, &lineup->waiting[lineup->count++]);
  }
  if (lineup->count == 0) lineup->held = lineup->largest_held = 0;
  return true;
}

// Gives whether there are any.
static bool mark_those_in_the_way(Lineup *lineup, const Step *step, const Cut *cut) {
  bool any = false;
  for (int i = 0; cut->columns > 0 && i < step->input_count; i++) {
    Waiting *writer = writer_of(lineup, step->inputs[i]);
    if (writer && (writer->columns != cut->columns || writer->sums ||
                   !reads_own_columns(cut, i, step->inputs[i]))) {
      any = writer->is_due = true;
    }
  }
  return any;
}

static bool add_waiting(Lineup *lineup, Step *step, const Cut *cut, bool overwrites) {
  if (mark_those_in_the_way(lineup, step, cut) && !release(lineup, false)) return false;
  for (int i = 0; i < step->input_count; i++) {
    const Node *base = step->inputs[i]->layout.base;
    if (node_kind(base) == KIND_SOURCE || (cut->columns > 0 && writer_of(lineup, base))) continue;
    int64_t bytes = shape_count(&base->shape) * (int64_t)dtype_bytes(base->dtype);
    lineup->held += bytes;
    lineup->largest_held = larger(lineup->largest_held, bytes);
  }
  lineup->waiting[lineup->count] = (Waiting){step, cut->columns, cut->sums, overwrites, false};
  set_writer(lineup, step, &lineup->waiting[lineup->count++]);
  return lineup->count < MOST_WAITING &&
                 lineup->held <= larger(HELD_BYTES, HELD_VALUES * lineup->largest_held)
             ? true
             : release(lineup, true);
}

static bool line_up(Lineup *lineup, Step *step) {
  bool overwrites = false, changes = step->members[0]->op == OP_LOOP;
  for (int i = 0; i < step->output_count; i++) {
    overwrites |= lineup->overwrites[step->outputs[i]->index];
    changes |= changed_operand(step->outputs[i]) != NONE;
  }
  // A tile must not overwrite what a later tile reads.
  Cut cut = overwrites || changes ? (Cut){0} : cut_of(step);
  if (changes && !release(lineup, true)) return false;
  if (lineup->count > 0 || cut.columns > 0) return add_waiting(lineup, step, &cut, overwrites);
  place(lineup, &(Waiting){.step = step}, NULL);
  return true;
}

bool pass_line_up(Compilation *compilation) {
  if (compilation->is_unfused || !compilation->plan->place.device->is_host) return true;
  int nodes = compilation->function->nodes.count;
  Lineup lineup = {compilation, .writers = SCRATCH(compilation->module, Waiting *, nodes),
                   .overwrites = SCRATCH(compilation->module, bool, nodes)};
  if (!lineup.writers || !lineup.overwrites) return false;
  for (int i = 0; i < compilation->results.count; i++) {
    const Result *result = &compilation->results.items[i];
    lineup.overwrites[result->node->index] = result->overwrites != NULL;
  }
  for (int at = 0; at < compilation->steps.count; at++) {
    if (!line_up(&lineup, compilation->steps.items[at])) return false;
  }
  return release(&lineup, true);
}
