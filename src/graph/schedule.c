// Decides which results are written in place, and which steps can run side by side.
#include "graph/passes.h"

// Positions in the list of steps.
typedef struct {
  int writer, last_reader;
} Span;

// An elementwise step may overwrite an input if it reads each element only for its own result.
static bool can_overwrite(const Step *step, const Node *input) {
  if (step->members[0]->op == OP_SCATTER_INTO) return true;
  if (node_kind(step->members[0]) != KIND_ELEMENTWISE) return false;
  for (int i = 0; i < step->input_count; i++) {
    const Node *read = step->inputs[i];
    if (read->layout.base != input) continue;
    if (!layout_is_whole(read) || !shape_equal(&read->shape, &step->members[0]->shape)) {
      return false;
    }
  }
  return true;
}

// A result goes straight to its slot, unless that would destroy an old value that is still to be
// read. It is then computed in the arena and copied after every other step.
static bool place_results(Compilation *compilation) {
  Span *spans = SCRATCH(compilation, Span, compilation->graph.nodes.count);
  if (!spans) return false;
  for (int at = 0; at < compilation->steps.count; at++) {
    const Step *step = compilation->steps.items[at];
    for (int i = 0; i < step->input_count; i++) {
      spans[step->inputs[i]->layout.base->index].last_reader = at;
    }
    for (int i = 0; i < step->output_count; i++) spans[step->outputs[i]->index].writer = at;
  }
  for (int i = 0; i < compilation->results.count; i++) {
    Result *result = &compilation->results.items[i];
    int writer = spans[result->node->index].writer;
    int reader = result->overwrites ? spans[result->overwrites->index].last_reader : NONE;
    bool is_safe =
        reader < writer ||
        (reader == writer && can_overwrite(compilation->steps.items[writer], result->overwrites));
    if (!is_safe) {
      result->node = simplified_add(&compilation->graph, OP_COPY, &result->node, 1, &NO_ATTRIBUTES);
      Step *copy = result->node ? step_of_node(result->node) : NULL;
      if (!copy || !ARRAY_APPEND(compilation->steps, copy)) return false;
    }
    compilation->homes[result->node->index].slot = result->slot;
    compilation->plan->overwrites |= result->overwrites != NULL;
  }
  return true;
}

static bool place_sources(Compilation *compilation) {
  Plan *plan = compilation->plan;
  const Graph *graph = &compilation->graph;
  int constants = 0;
  for (int i = 0; i < graph->nodes.count; i++) {
    constants += graph->nodes.items[i]->op == OP_CONSTANT;
  }
  plan->constants = region_zeroed(&plan->region, (size_t)constants, sizeof(double));
  if (!plan->constants) return false;
  for (int i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    Home *home = &compilation->homes[i];
    size_t bytes = dtype_bytes(graph->dtype);
    if (node->op == OP_INPUT) {
      home->slot = node->position;
    } else if (node->op == OP_SCALAR) {
      *home = (Home){SLOT_SCALARS, (size_t)node->position * bytes};
    } else if (node->op == OP_CONSTANT) {
      *home = (Home){SLOT_SCALARS, (size_t)(plan->scalar_count + plan->constant_count) * bytes};
      plan->constants[plan->constant_count++] = node->number;
    } else if (node->op == OP_SCATTER_INTO) {
      *home = compilation->homes[node->operands[2]->index];
    }
  }
  return true;
}

// A step's level is the first after those that write what it reads or read what it overwrites.
// Gives the number of levels, or NONE.
static int assign_levels(Compilation *compilation) {
  int level_count = 0;
  int *ready = SCRATCH(compilation, int, compilation->graph.nodes.count);
  int *writable = SCRATCH(compilation, int, FIRST_TENSOR_SLOT + compilation->trace->tensor_slots);
  if (!ready || !writable) return NONE;
  for (int at = 0; at < compilation->steps.count; at++) {
    Step *step = compilation->steps.items[at];
    for (int i = 0; i < step->input_count; i++) {
      step->level = (int)larger(step->level, ready[step->inputs[i]->layout.base->index]);
    }
    for (int i = 0; i < step->output_count; i++) {
      int slot = compilation->homes[step->outputs[i]->index].slot;
      if (slot != SLOT_ARENA) step->level = (int)larger(step->level, writable[slot]);
    }
    for (int i = 0; i < step->input_count; i++) {
      int slot = compilation->homes[step->inputs[i]->layout.base->index].slot;
      writable[slot] = (int)larger(writable[slot], step->level + 1);
    }
    for (int i = 0; i < step->output_count; i++) ready[step->outputs[i]->index] = step->level + 1;
    level_count = (int)larger(level_count, step->level + 1);
  }
  return level_count;
}

static bool sort_by_level(Compilation *compilation, int level_count) {
  int count = compilation->steps.count;
  int *next = SCRATCH(compilation, int, level_count + 1);
  Step **sorted = SCRATCH(compilation, Step *, count);
  if (!next || !sorted) return false;
  for (int i = 0; i < count; i++) next[compilation->steps.items[i]->level + 1]++;
  for (int level = 1; level < level_count; level++) next[level] += next[level - 1];
  for (int i = 0; i < count; i++) {
    sorted[next[compilation->steps.items[i]->level]++] = compilation->steps.items[i];
  }
  for (int i = 0; i < count; i++) compilation->steps.items[i] = sorted[i];
  return true;
}

bool pass_schedule(Compilation *compilation) {
  // Each result may add one copy to the graph.
  int most_nodes = compilation->graph.nodes.count + compilation->results.count;
  compilation->homes = SCRATCH(compilation, Home, most_nodes);
  if (!compilation->homes || !place_results(compilation) || !place_sources(compilation)) {
    return false;
  }
  if (compilation->trace->place.device->is_host) {
    // Program order reads a value soon after it is written, while it is still in the cache.
    for (int i = 0; i < compilation->steps.count; i++) compilation->steps.items[i]->level = i;
    return true;
  }
  int level_count = assign_levels(compilation);
  return level_count != NONE && sort_by_level(compilation, level_count);
}
