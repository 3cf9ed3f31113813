// Divides each task among the invocations of a workgroup. A deep sum with few results becomes two
// tasks, so that no task needs a barrier of its own.
#include <math.h>

#include "vulkan/groups/group.h"

enum { PHASE_PACK, PHASE_MAIN, PHASE_FINISH, PHASE_TOTAL };

// A longer run of additions would lose more digits than an ordinary dispatch does.
enum { LONGEST_RUN = 1024, MOST_PIECES = 256 };

// A view of new memory for the task's positions along these axes, in this order.
static bool add_temporary(Group *group, const Task *task, const int *axes, int count, View *view) {
  int64_t elements = 1;
  *view = (View){.run = 1};
  for (int i = 0; i < count; i++) {
    view->strides[axes[i]] = elements;
    elements *= task->sizes[axes[i]];
  }
  view->value = group_add_value(group, elements, task->level);
  return view->value != NULL;
}

static int64_t results_of(const Task *task) {
  return task->sizes[ROWS] * task->sizes[COLUMNS] * task->sizes[INNER_BATCH] *
         task->sizes[OUTER_BATCH];
}

// The loads of a chunk are in flight together, so they must fit the registers.
static int64_t chunk_of(const Task *task) {
  enum { MOST_LOADED = 32 };
  int64_t most = MOST_LOADED / (task->tile[ROWS] + task->tile[COLUMNS]);
  for (int64_t step = 4;; step = 1) {
    for (int64_t chunk = most / step * step; chunk > 0; chunk -= step) {
      if (task->sizes[DEPTH] % chunk == 0) return chunk;
    }
  }
}

// Sets the tile that is quickest, and gives its cycles.
static double choose_tile(Task *task, int64_t invocations) {
  double least = INFINITY;
  Task trial = *task;
  trial.tile[DEPTH] = trial.sizes[DEPTH];
  for (int64_t height = 1; height <= 4 && trial.sizes[ROWS] % height == 0; height *= 2) {
    int64_t widest = trial.factors == 2 ? 4 : 1;
    for (int64_t width = 1; width <= widest && trial.sizes[COLUMNS] % width == 0; width *= 2) {
      trial.tile[ROWS] = height;
      trial.tile[COLUMNS] = width;
      trial.chunk = chunk_of(&trial);
      double cycles = task_cycles(&trial, invocations);
      if (cycles < least) least = cycles, *task = trial;
    }
  }
  return least;
}

// Makes `first` sum pieces of the depth, and `second` add those up. Each has room for its views.
static void cut_depth(const Task *whole, int64_t pieces, Task *first, Task *second) {
  View *firsts = first->views, *seconds = second->views;
  *first = *second = *whole;
  first->views = memcpy(firsts, whole->views, (size_t)whole->factors * sizeof(View));
  first->input_count = whole->factors;
  first->view_count = whole->factors + 1;
  first->finishes = false;
  first->sizes[PIECES] = pieces;
  first->sizes[DEPTH] /= pieces;
  // With few results, neighbouring invocations have different pieces, and should read neighbours.
  bool interleaves = results_of(whole) < WARP;
  for (View *factor = firsts; factor < firsts + whole->factors; factor++) {
    factor->strides[PIECES] = factor->strides[DEPTH] * (interleaves ? 1 : first->sizes[DEPTH]);
    if (interleaves) factor->strides[DEPTH] *= pieces;
  }
  second->views = seconds;
  seconds[0] = (View){.strides = {[ROWS] = 1}};
  memcpy(seconds + 1, whole->views + whole->factors,
         (size_t)(whole->view_count - whole->factors) * sizeof(View));
  second->factors = 1;
  second->input_count -= whole->factors - 1;
  second->view_count -= whole->factors - 1;
  second->sizes[DEPTH] = pieces;
  second->phase = PHASE_FINISH;
}

static bool add_sum(Group *group, Task task) {
  int64_t depth = task.sizes[DEPTH], invocations = group->invocations, best = 1;
  Task first = task, second = task;
  if (!task_start(group, &first, TASK_SUM, task.factors, 1) ||
      !task_start(group, &second, TASK_SUM, task.view_count, 0)) {
    return false;
  }
  double least = depth <= LONGEST_RUN ? choose_tile(&task, invocations) : INFINITY;
  for (int64_t pieces = 2; pieces <= smaller(depth / 2, MOST_PIECES); pieces++) {
    if (depth % pieces != 0 || depth / pieces > LONGEST_RUN) continue;
    cut_depth(&task, pieces, &first, &second);
    double cycles = choose_tile(&first, invocations) + choose_tile(&second, invocations);
    if (cycles < least) least = cycles, best = pieces;
  }
  if (isinf(least)) group->refusal = "a sum is too long";
  if (best == 1) return ARRAY_APPEND(group->tasks, task);
  cut_depth(&task, best, &first, &second);
  choose_tile(&first, invocations);
  choose_tile(&second, invocations);
  static const int axes[] = {ROWS, COLUMNS, INNER_BATCH, OUTER_BATCH, PIECES};
  if (!add_temporary(group, &first, axes, LENGTH_OF(axes), &first.views[first.factors])) {
    return false;
  }
  second.views[0] = first.views[first.factors];
  second.views[0].strides[DEPTH] = second.views[0].strides[PIECES];
  return ARRAY_APPEND(group->tasks, first) && ARRAY_APPEND(group->tasks, second);
}

// Neighbouring invocations have neighbouring rows, and wait for each other if those lie far apart.
// So a left factor that is transposed, and read for many columns, is first turned round.
static bool pack_left_factor(Group *group, Task *product) {
  View *left = product->views;
  if (product->factors != 2 || left->strides[ROWS] == 1 || product->sizes[ROWS] < WARP / 2 ||
      product->sizes[COLUMNS] < WARP / 2 || product->sizes[DEPTH] % 4 != 0) {
    return true;
  }
  Task copy = *product;
  if (!task_start(group, &copy, TASK_COPY, 1, 1)) return false;
  static const int axes[] = {ROWS, DEPTH, INNER_BATCH, OUTER_BATCH};
  View turned;
  if (!add_temporary(group, product, axes, LENGTH_OF(axes), &turned)) return false;
  copy.views[0] = *left;
  copy.views[1] = turned;
  for (int i = 0; i < LENGTH_OF(axes); i++) {
    copy.sizes[i] = product->sizes[axes[i]];
    copy.views[0].strides[i] = left->strides[axes[i]];
    copy.views[1].strides[i] = turned.strides[axes[i]];
  }
  copy.tile[1] = 4;
  copy.phase = PHASE_PACK;
  *left = turned;
  return ARRAY_APPEND(group->tasks, copy);
}

// Each operand gives one total, and a last task adds those up.
static bool add_square_sum(Group *group, const Task *whole) {
  Task total = *whole;
  if (!task_start(group, &total, TASK_SUM, 1, 1)) return false;
  total.sizes[INNER_BATCH] = whole->sizes[OUTER];
  total.sizes[DEPTH] = whole->input_count;
  total.factors = 1;
  total.phase = PHASE_TOTAL;
  if (!add_temporary(group, &total, (int[]){INNER_BATCH, DEPTH}, 2, total.views)) return false;
  total.views[1] = whole->views[whole->input_count];
  total.views[1].strides[INNER_BATCH] = 1;
  for (int i = 0; i < whole->input_count; i++) {
    Task task = *whole;
    if (!task_start(group, &task, TASK_SUM, 2, 1)) return false;
    View *x = &task.views[0];
    *x = whole->views[i];
    task.sizes[INNER_BATCH] = whole->sizes[OUTER];
    task.sizes[DEPTH] = x->strides[INNER_BATCH] = x->run;
    x->strides[DEPTH] = 1;
    task.factors = 2;
    task.views[1] = *x;
    task.views[2] = total.views[0];
    task.views[2].offset = i * total.views[0].strides[DEPTH];
    if (!add_sum(group, task)) return false;
  }
  choose_tile(&total, group->invocations);
  return ARRAY_APPEND(group->tasks, total);
}

// How many invocations share one outer position: see shaders/group.comp.
static int64_t items_of_lines(const Task *task, int64_t invocations) {
  const AxisWork *axis = &task->axis;
  switch (task->kernel->op) {
  case OP_GATHER:
  case OP_PAD:
  case OP_ARGSORT: return axis->inner * axis->result_length;
  case OP_SCATTER_INTO: return axis->inner * axis->length;
  case OP_SCATTER_ADD:
  case OP_ADD_INTO: {
    int64_t owners = invocations / (axis->inner * task->sizes[OUTER]);
    return axis->inner * larger(1, smaller(owners, axis->result_length));
  }
  default: return axis->inner;
  }
}

static bool add_tiled(Group *group, Task task) {
  task.phase = PHASE_MAIN;
  if (task.kind == TASK_SUM) return pack_left_factor(group, &task) && add_sum(group, task);
  if (task.kind == TASK_SQUARE_SUM) return add_square_sum(group, &task);
  if (task.kind == TASK_LINES) task.sizes[ITEMS] = items_of_lines(&task, group->invocations);
  if ((task.kind == TASK_PROGRAM || task.kind == TASK_COPY) && task.sizes[0] % 4 == 0 &&
      task_items(&task) >= 4 * group->invocations) {
    task.tile[0] = 4;
  }
  return ARRAY_APPEND(group->tasks, task);
}

// Tasks come level by level, so only a few are out of place.
static void sort_by_phase(const Tasks *tasks) {
  for (int i = 1; i < tasks->count; i++) {
    Task task = tasks->items[i], *place = &tasks->items[i];
    for (; place > tasks->items && place[-1].level == task.level && place[-1].phase > task.phase;
         place--) {
      *place = place[-1];
    }
    *place = task;
  }
}

// Idle invocations still cost time at each barrier, and keep other workgroups off the processor.
static int64_t invocations_for(const Tasks *tasks, int64_t most) {
  int64_t largest = 0, invocations = 4 * (int64_t)WARP;
  for (const Task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    if (task_is_loop(task)) continue;
    largest = larger(largest, task_items(task) * task->views[task->view_count - 1].run);
  }
  while (2 * invocations <= most && 16 * invocations < largest) invocations *= 2;
  return invocations;
}

bool group_tile(Group *group, int64_t most_invocations) {
  Tasks whole = group->tasks;
  group->invocations = invocations_for(&whole, most_invocations);
  group->tasks = (Tasks){0};
  bool is_well = true;
  for (int i = 0; is_well && i < whole.count; i++) is_well = add_tiled(group, whole.items[i]);
  memory_free(whole.items);
  sort_by_phase(&group->tasks);
  return is_well;
}
