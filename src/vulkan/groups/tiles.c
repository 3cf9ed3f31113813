// Divides each task among the invocations of a workgroup. A deep sum with few results becomes two
// tasks, so that no task needs a barrier of its own.
#include <math.h>

#include "vulkan/groups/group.h"

// ---- Sums ----

// The loads of a chunk are in flight together, so they must fit the registers.
static int64_t chunk_of(const Task *task) {
  enum { MOST_LOADED = 48 };
  int64_t most = smaller(MOST_CHUNK, MOST_LOADED / (task->tile[ROWS] + task->tile[COLUMNS]));
  for (int64_t step = 4;; step = 1) {
    for (int64_t chunk = most / step * step; chunk > 0; chunk -= step) {
      if (task->sizes[DEPTH] % chunk == 0) return chunk;
    }
  }
}

// Sets the tile that is quickest, and gives its cycles. It may hold `room` words in registers.
static double choose_tile(const Group *group, Task *task, int64_t room) {
  double least = INFINITY;
  Task trial = *task;
  trial.tile[DEPTH] = trial.sizes[DEPTH];
  for (int64_t height = 1; height <= TALLEST_TILE; height++) {
    for (int64_t width = 1; width <= (trial.factors == 2 ? WIDEST_TILE : 1); width++) {
      if (trial.sizes[ROWS] % height != 0 || trial.sizes[COLUMNS] % width != 0) continue;
      trial.tile[ROWS] = height;
      trial.tile[COLUMNS] = width;
      trial.chunk = chunk_of(&trial);
      trial.holds = height * trial.sizes[DEPTH] <= room && task_items(&trial) <= group->invocations;
      double cycles = cycles_of_tiled(&trial, group);
      if (cycles < least) least = cycles, *task = trial;
    }
  }
  return least;
}

// One way to take a sum. With one piece it is only `first`.
typedef struct {
  Task first, second;
  View views[2][5]; // two factors, a bias, another operand of the epilogue, and the result
  int64_t room;     // for the first factor, in each invocation's registers
  double cycles;
} Summing;

static void plan_sum(const Group *group, Task task, int64_t pieces, bool is_woven, Summing *way) {
  enum { FEW_SUMS = 2048 };
  way->first.views = way->views[0];
  way->second.views = way->views[1];
  if (pieces == 1) {
    way->first = task;
    way->cycles = choose_tile(group, &way->first, way->room);
    return;
  }
  task.is_woven = is_woven;
  cut_depth(&task, PIECES, pieces, &way->first, &way->second);
  View *sums = &way->views[0][task.factors];
  *sums = (View){.run = 1};
  int64_t results = 1;
  for (int axis = ROWS; axis < PIECES; results *= task.sizes[axis++]) sums->strides[axis] = results;
  // Neighbours that store an odd distance apart do not wait for each other.
  sums->strides[PIECES] = is_woven ? results | 1 : results;
  way->views[1][0] = *sums;
  way->views[1][0].strides[DEPTH] = sums->strides[PIECES];
  // Many sums would crowd others out of shared memory, or pass through the device's.
  double crowding = (double)larger(0, results * pieces - FEW_SUMS);
  way->cycles = choose_tile(group, &way->first, way->room) + choose_tile(group, &way->second, 0) +
                crowding / 2;
}

static void plan_best_sum(const Group *group, const Task *task, Summing *way) {
  int64_t depth = task->sizes[DEPTH], best = 1;
  bool is_best_woven = false;
  double least = INFINITY;
  for (int64_t pieces = 1; pieces <= larger(1, smaller(depth / 2, MOST_PIECES)); pieces++) {
    if (depth % pieces != 0 || depth / pieces > LONGEST_RUN) continue;
    for (int is_woven = 0; is_woven <= (pieces > 1 && depth / pieces % 4 == 0); is_woven++) {
      plan_sum(group, *task, pieces, is_woven, way);
      if (way->cycles < least) least = way->cycles, best = pieces, is_best_woven = is_woven;
    }
  }
  plan_sum(group, *task, best, is_best_woven, way);
}

static bool add_with_own_views(Group *group, Task task) {
  View *views = region_zeroed(&group->list.region, (size_t)task.view_count, sizeof(View));
  if (views) task.views = memcpy(views, task.views, (size_t)task.view_count * sizeof(View));
  return views && ARRAY_APPEND(group->list.tasks, task);
}

static bool add_summing(Group *group, Summing *way) {
  int64_t pieces = way->first.sizes[PIECES];
  if (pieces == 1) return add_with_own_views(group, way->first);
  View *sums = &way->views[0][way->first.factors];
  sums->value =
      task_list_add_temporary(&group->list, pieces * sums->strides[PIECES], way->first.depth);
  if (!sums->value) return false;
  way->views[1][0].value = sums->value;
  return add_with_own_views(group, way->first) && add_with_own_views(group, way->second);
}

// A copy of the left factor in which its rows are neighbours. It goes by blocks, and pads each
// column, so that neither its loads nor its stores wait long for each other.
static Task turning_of(const Task *product, View views[2]) {
  int64_t rows = product->sizes[ROWS], depth = product->sizes[DEPTH];
  int64_t block = depth % 16 == 0 ? 16 : 4, column = rows + 4;
  const int64_t *from = product->views->strides, *sizes = product->sizes;
  views[0] = *product->views;
  int64_t strides[TASK_AXES] = {from[DEPTH], from[ROWS], block * from[DEPTH], from[INNER_BATCH],
                                from[OUTER_BATCH]};
  memcpy(views[0].strides, strides, sizeof strides);
  views[1] = (View){
      .run = 1,
      .strides = {column, 1, block * column, depth * column, depth * column * sizes[INNER_BATCH]}};
  return (Task){TASK_COPY,
                product->kernel,
                product->level,
                product->depth,
                product->runs,
                .sizes = {block, rows, depth / block, sizes[INNER_BATCH], sizes[OUTER_BATCH], 1, 1},
                .tile = {4, 1, 1, 1, 1, 1, 1},
                NONE,
                views,
                1,
                2};
}

// A weight that every turn of a loop multiplies by a few columns takes longer to load than to use.
// So an innermost loop may hold it in registers.
static bool may_hold(const Task *task) {
  enum { FEWEST_TURNS = 4, LARGEST_RESULT = 1024 };
  if (task->kind != TASK_SUM || task->factors != 2 || task->depth == 0) return false;
  const Task *open = task_loop(task);
  const View *weight = task->views;
  FOR_TASKS_OF_LOOP(each, open) {
    if (each->depth > open->depth) return false;
  }
  int64_t results = view_words(task, &task->views[task->view_count - 1]);
  return open->kernel->loop.turns >= FEWEST_TURNS && weight->turn_strides[task->depth - 1] == 0 &&
         results <= smaller(view_words(task, weight) / 4, LARGEST_RESULT) &&
         !loop_writes(open, weight->value);
}

// What the earlier tasks of the loop have left.
static int64_t room_to_hold(const Group *group, const Task *task) {
  if (!may_hold(task)) return 0;
  int64_t room = MOST_HELD;
  const Tasks *earlier = &group->list.tasks;
  for (int i = earlier->count - 1; i >= 0 && earlier->items[i].kind != TASK_OPEN_LOOP; i--) {
    const Task *each = &earlier->items[i];
    if (each->holds) room -= each->tile[ROWS] * each->sizes[DEPTH];
  }
  return room;
}

// Neighbouring invocations have neighbouring rows, and wait for each other if those lie far apart.
// So a left factor that is transposed, and read for many columns, is first turned round.
static bool add_sum(Group *group, const Task *task) {
  Summing direct = {.room = room_to_hold(group, task)}, turned = {0};
  plan_best_sum(group, task, &direct);
  if (task->factors != 2 || task->views->strides[ROWS] == 1 || task->sizes[ROWS] % 4 != 0 ||
      task->sizes[DEPTH] % 4 != 0) {
    return add_summing(group, &direct);
  }
  View ends[2], views[LENGTH_OF(direct.views[0])];
  Task turning = turning_of(task, ends), product = *task;
  product.views = memcpy(views, task->views, (size_t)task->view_count * sizeof(View));
  const int64_t *to = ends[1].strides;
  views[0] = (View){
      .run = 1,
      .strides = {[ROWS] = 1, [DEPTH] = to[0], [INNER_BATCH] = to[3], [OUTER_BATCH] = to[4]}};
  plan_best_sum(group, &product, &turned);
  if (direct.cycles <= turned.cycles + cycles_of_tiled(&turning, group)) {
    return add_summing(group, &direct);
  }
  ends[1].value =
      task_list_add_temporary(&group->list, to[4] * task->sizes[OUTER_BATCH], task->depth);
  if (!ends[1].value) return false;
  views[0].value = turned.views[0][0].value = ends[1].value;
  return add_with_own_views(group, turning) && add_summing(group, &turned);
}

// ---- The other tasks ----

// See shaders/group.comp.
int64_t items_of_lines(const Task *task, int64_t invocations) {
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

static bool add_tiled(Group *group, const Task *whole) {
  if (whole->kind == TASK_SUM) return add_sum(group, whole);
  Task task = *whole;
  if (task.kind == TASK_LINES) task.sizes[ITEMS] = items_of_lines(&task, group->invocations);
  if ((task.kind == TASK_PROGRAM || task.kind == TASK_COPY) && task.sizes[0] % 4 == 0 &&
      task_items(&task) >= 4 * group->invocations) {
    task.tile[0] = 4;
  }
  return ARRAY_APPEND(group->list.tasks, task);
}

// Idle invocations still cost time at each barrier, and keep other workgroups off the processor.
static int64_t invocations_for(const Group *group, int64_t most) {
  enum { LEAST = 4 * WARP, WORDS_FOR_EACH = 16 };
  const Tasks *tasks = &group->list.tasks;
  bool is_crowded = group->parts > PROCESSORS;
  int64_t largest = 0, invocations = is_crowded ? LEAST : 2 * LEAST;
  for (const Task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    FOR_VIEWS(view, task) {
      bool is_held = view == task->views && may_hold(task);
      largest =
          larger(largest, view_words(task, view) / (is_held ? MOST_HELD / WORDS_FOR_EACH : 1));
    }
  }
  while (invocations < most && WORDS_FOR_EACH * invocations < largest) {
    invocations *= 2;
  }
  while (invocations > most) invocations /= 2;
  return invocations;
}

bool group_tile(Group *group, int64_t most_invocations) {
  Tasks whole = group->list.tasks;
  group->invocations = invocations_for(group, most_invocations);
  group->list.tasks = (Tasks){0};
  bool is_well = true;
  for (int i = 0; is_well && i < whole.count; i++) is_well = add_tiled(group, &whole.items[i]);
  memory_free(whole.items);
  if (is_well) order_tasks(&group->list);
  return is_well;
}
