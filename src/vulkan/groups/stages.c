// Cuts a plan into stages. A group ends where one of its parts would need another's result, as when
// a weight's gradient sums over all columns. Stages are filled from the plan's end, because it is a
// value's readers that decide whether it may be divided. That also keeps a forward pass with its
// backward pass.
#include <math.h>

#include "vulkan/groups/group.h"

enum { MOST_CHOICES = 40, MOST_PARTS = 1 << 16, MOST_TASKS = 200, MOST_VIEWS = 1000 };
enum { MOST_TASKS_IN_COMPANY = 64, TUNED_GROUPS = 8 };

// What a scan knows of a value from the units after the one that it has reached.
typedef struct {
  bool is_read_outside, is_written_outside; // by one that stays out of the group
  double latency, levels;                   // from it to the group's end
} Mark;

typedef struct {
  Work *work;
  const Wishes *wishes;
  int64_t choices[MOST_CHOICES]; // for the number of parts
  int choice_count;
  Mark *marks;
  int group_count;
  // How much slower than its best a unit may be, for the sake of joining a group: in the present
  // one, and in each from the last on.
  double slack, slacks[TUNED_GROUPS];
} Search;

// One group that might come next.
typedef struct {
  Stage stage;
  Estimate each;
  double levels, ordinary; // without the group: levels of dispatches, and all other cycles
  double worth;            // of the units that it takes
  int tasks, views;
  bool is_needed, is_full, takes_all;
} Trial;

static const Task *tasks_of(const Search *search, const Unit *unit) {
  return &search->work->list.tasks.items[unit->first_task];
}

#define FOR_UNITS(unit, work)                                                                      \
  for (Unit * (unit) = (work)->units.items + (work)->units.count; (unit)-- > (work)->units.items;)

// ---- Units on their own ----

static void add_choice(Search *search, int64_t parts) {
  for (int i = 0; i < search->choice_count; i++) {
    if (search->choices[i] == parts) return;
  }
  if (search->choice_count < MOST_CHOICES && parts <= MOST_PARTS) {
    search->choices[search->choice_count++] = parts;
  }
}

// What can be divided is the last axis of a result: its members, or else its columns.
static void find_choices(Search *search) {
  enum { MOST_USEFUL = 8 * PROCESSORS };
  add_choice(search, 1);
  const Tasks *tasks = &search->work->list.tasks;
  int64_t before = 0;
  for (const Task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    if (task_is_loop(task)) continue;
    const Access *result = task->kernel->outputs;
    int axis = shape_last_axis(&result->shape);
    int64_t size = result->shape.size[axis];
    if (size == before) continue;
    before = size;
    if (axis == LAST_AXIS) add_choice(search, size);
    for (int64_t parts = smaller(size, MOST_USEFUL); parts > 1; parts--) {
      if (size % parts == 0) add_choice(search, parts);
    }
  }
  for (int64_t parts = 2; parts <= MOST_PIECES; parts *= 2) add_choice(search, parts);
}

static Estimate estimate_unit(const Search *search, const Unit *unit, int64_t parts) {
  Estimate each = estimate_tasks(tasks_of(search, unit), unit->task_count, parts);
  each.load *= search->wishes->slowness;
  return each;
}

// Only a loop can be spread over several dispatches.
static bool is_too_long(const Search *search, const Unit *unit, Estimate each) {
  const Kernel *kernel = unit->operands.kernel;
  double turns = kernel->kind == KIND_LOOP ? (double)kernel->loop.turns : 1;
  return (each.latency + each.load / search->wishes->slowness) / turns > search->wishes->longest;
}

static void weigh_unit(const Search *search, Unit *unit) {
  // Estimates are rough, so a loop must promise a clear gain.
  const double CLEAR_GAIN = 0.9;
  bool is_loop = unit->operands.kernel->kind == KIND_LOOP;
  if (unit->refusal) return;
  const Task *tasks = tasks_of(search, unit);
  const char *refusal = "one workgroup would take too long";
  unit->least = INFINITY;
  for (int i = 0; i < search->choice_count; i++) {
    int64_t parts = search->choices[i];
    parts_forget(tasks, unit->task_count);
    const char *objection = parts_try(tasks, unit->task_count, parts);
    refusal = objection ? objection : refusal;
    if (objection) continue;
    Estimate each = estimate_unit(search, unit, parts);
    if (unit->needs_group || !is_too_long(search, unit, each)) {
      unit->least = fmin(unit->least, cycles_of_parts(each, parts));
    }
  }
  double ordinary = is_loop ? CLEAR_GAIN * unit->work : LEVEL_CYCLES + DISPATCH_CYCLES + unit->work;
  bool is_forced = search->wishes->is_eager && (!is_loop || search->wishes->slowness == 1);
  if (isinf(unit->least)) {
    unit->refusal = refusal;
  } else if (unit->least > ordinary && !unit->needs_group && !is_forced) {
    unit->refusal = is_loop ? "it is quicker with dispatches in each turn" : "it is quicker alone";
  }
  unit->needs_group |= is_loop && !unit->refusal;
}

// ---- One stage ----

static bool is_awaited(const Search *search, const Unit *unit) {
  FOR_VIEWS(view, &unit->operands) {
    const Mark *mark = &search->marks[view->value->index];
    if (mark->is_written_outside ||
        (mark->is_read_outside && view_is_output(&unit->operands, view))) {
      return true;
    }
  }
  return false;
}

static void leave_out(const Search *search, const Unit *unit) {
  FOR_VIEWS(view, &unit->operands) {
    Mark *mark = &search->marks[view->value->index];
    *(view_is_output(&unit->operands, view) ? &mark->is_written_outside : &mark->is_read_outside) =
        true;
  }
}

static void start_scan(const Search *search) {
  FOR_UNITS(unit, search->work) {
    if (unit->stage != 0) continue;
    FOR_VIEWS(view, &unit->operands) search->marks[view->value->index] = (Mark){0};
    parts_forget(tasks_of(search, unit), unit->task_count);
  }
}

// Lengthens the paths that lead through the unit.
static void count_in(const Search *search, const Unit *unit, Estimate each, Trial *trial) {
  // About what a unit adds to a later stage, beyond its own cycles.
  enum { WORTH_OF_PROGRESS = 600 };
  double latency = 0, levels = 0;
  FOR_VIEWS(view, &unit->operands) {
    if (!view_is_output(&unit->operands, view)) continue;
    latency = fmax(latency, search->marks[view->value->index].latency);
    levels = fmax(levels, search->marks[view->value->index].levels);
  }
  latency += each.latency, levels++;
  FOR_VIEWS(view, &unit->operands) {
    Mark *mark = &search->marks[view->value->index];
    mark->latency = fmax(mark->latency, latency);
    mark->levels = fmax(mark->levels, levels);
  }
  trial->each = (Estimate){fmax(trial->each.latency, latency), trial->each.load + each.load};
  trial->levels = fmax(trial->levels, levels);
  trial->ordinary += DISPATCH_CYCLES + unit->work;
  trial->worth += WORTH_OF_PROGRESS + unit->least;
  trial->is_needed |= unit->needs_group;
  trial->tasks += unit->task_count;
  trial->views += unit->operands.view_count;
}

static double cycles_of_one(const Search *search, Estimate each) {
  return each.latency + each.load / search->wishes->slowness;
}

static bool admit(const Search *search, const Unit *unit, Trial *trial) {
  const double TOLERANCE = 1.15;
  const Task *tasks = tasks_of(search, unit);
  int64_t parts = trial->stage.parts;
  bool is_first = trial->tasks == 0;
  // A large loop has shared memory to itself, and the driver compiles the rest beside it.
  bool is_large = unit->task_count > MOST_TASKS_IN_COMPANY;
  bool has_room = is_first || (!is_large && trial->tasks + unit->task_count <= MOST_TASKS &&
                               trial->views + unit->operands.view_count <= MOST_VIEWS);
  if (unit->refusal || trial->is_full || !has_room) return false;
  if (!parts_try(tasks, unit->task_count, parts)) {
    Estimate each = estimate_unit(search, unit, parts);
    bool overfills =
        cycles_of_one(search, trial->each) + cycles_of_one(search, each) > search->wishes->longest;
    bool fits = !overfills || (is_first && (unit->operands.kernel->kind != KIND_LOOP ||
                                            !is_too_long(search, unit, each)));
    if (fits && cycles_of_parts(each, parts) <= TOLERANCE * unit->least + search->slack) {
      parts_keep(tasks, unit->task_count);
      count_in(search, unit, each, trial);
      trial->is_full = overfills || is_large;
      return true;
    }
  }
  parts_undo(tasks, unit->task_count);
  return false;
}

// The largest group of so many parts that can come last among the units that have no stage yet.
// They are given the stage's number, which may be 0.
static Trial scan(const Search *search, int64_t parts, int number) {
  Trial trial = {{number, parts, 0}, .takes_all = true};
  start_scan(search);
  FOR_UNITS(unit, search->work) {
    if (unit->stage != 0) continue;
    if (!is_awaited(search, unit) && admit(search, unit, &trial)) {
      unit->stage = number;
    } else {
      leave_out(search, unit);
      trial.takes_all = false;
    }
  }
  trial.stage.cycles = cycles_of_one(search, trial.each);
  return trial;
}

static Trial best_group(const Search *search, int number) {
  int64_t best = 0;
  double most = -INFINITY;
  for (int i = 0; i < search->choice_count; i++) {
    Trial trial = scan(search, search->choices[i], 0);
    double gain = trial.worth + (trial.takes_all ? LEVEL_CYCLES : 0) -
                  cycles_of_parts(trial.each, trial.stage.parts);
    if (trial.tasks > 0 && gain > most) most = gain, best = trial.stage.parts;
  }
  return best ? scan(search, best, number) : (Trial){0};
}

// Gives the number to the refused units that can come last, and gives their cycles.
static double take_refused(const Search *search, int number) {
  Trial trial = {0};
  start_scan(search);
  FOR_UNITS(unit, search->work) {
    if (unit->stage != 0) continue;
    if (unit->refusal && !is_awaited(search, unit)) {
      unit->stage = number;
      count_in(search, unit, (Estimate){0}, &trial);
    } else {
      leave_out(search, unit);
    }
  }
  return trial.levels * LEVEL_CYCLES + trial.ordinary;
}

// ---- All stages ----

static bool run_search(Search *search, TakeStage *take, void *context, double *cycles) {
  FOR_UNITS(unit, search->work) unit->stage = 0;
  *cycles = 0;
  for (int number = 1, groups = 0;; number++) {
    Stage stage = {number, 0, 0};
    double own = take_refused(search, number);
    if (own == 0) {
      search->slack = search->slacks[smaller(groups++, TUNED_GROUPS - 1)];
      search->group_count = groups - 1;
      Trial trial = best_group(search, number);
      if (trial.tasks == 0) return true;
      own = trial.levels * LEVEL_CYCLES + trial.ordinary;
      double grouped =
          LEVEL_CYCLES + DISPATCH_CYCLES + cycles_of_parts(trial.each, trial.stage.parts);
      if (grouped < own || trial.is_needed || search->wishes->is_eager) {
        own = grouped, stage = trial.stage;
      }
    }
    *cycles += own;
    if (take && !take(context, &stage)) return false;
  }
}

// Sets the slacks from `first` up to `end` to the one that gives the least cycles in all.
static void tune_slacks(Search *search, int first, int end, double *least) {
  static const double slacks[] = {250, 700, 2000, 8000};
  double best = search->slacks[first], cycles;
  for (int i = 0; i <= LENGTH_OF(slacks); i++) {
    double slack = i < LENGTH_OF(slacks) ? slacks[i] : best;
    for (int at = first; at < end; at++) search->slacks[at] = slack;
    if (slack == best) continue;
    run_search(search, NULL, NULL, &cycles);
    if (cycles < *least) *least = cycles, best = slack;
  }
}

// Each choice of a group is greedy. How much slack is wise shows only in the whole.
bool find_stages(Work *work, const Wishes *wishes, TakeStage *take, void *context, double *cycles) {
  Search search = {work, wishes,
                   .marks = memory_zeroed((size_t)work->list.values.count, sizeof(Mark))};
  if (!search.marks) return false;
  find_choices(&search);
  FOR_UNITS(unit, work) weigh_unit(&search, unit);
  double least = INFINITY;
  tune_slacks(&search, 0, TUNED_GROUPS, &least);
  int tuned = search.group_count < TUNED_GROUPS ? search.group_count + 1 : 0;
  for (int at = 0; at < tuned; at++) tune_slacks(&search, at, at + 1, &least);
  bool done = run_search(&search, take, context, cycles);
  memory_free(search.marks);
  return done;
}
