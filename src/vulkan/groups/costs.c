// What tasks cost. The figures are rough: they choose stages and tiles, and bound the length of a
// dispatch.
#include <math.h>

#include "vulkan/groups/group.h"

// Of one item of a task.
typedef struct {
  double instructions;
  double waits;      // for memory, one after the other
  double iterations; // of its loops, at most
} Cost;

enum { LOAD = 3, INDEXING = 10, WAIT_CYCLES = 45, BARRIER_CYCLES = 70, USUAL_INVOCATIONS = 256 };

// A processor starts so many instructions in a cycle, and fetches so many words from afar. An
// instruction that needs the one before starts so many cycles after it.
static const double ISSUED = 3.2, FETCHED = 14, DEPENDENT = 3.5;

static Cost cost_of_op(Op op) {
  if (is_special_function(op)) return (Cost){1000, 0, 2000};
  bool is_long = (op >= OP_EXP && op <= OP_SOFTPLUS && op != OP_RELU) || op == OP_POWER ||
                 op == OP_REMAINDER || op == OP_INTEGER_DIVIDE || op == OP_INTEGER_REMAINDER;
  if (is_long) return (Cost){op == OP_TANH ? 17 : 30, 0, op == OP_REMAINDER ? 40 : 10};
  return (Cost){op == OP_SQRT || op == OP_DIVIDE ? 10 : 2, 0, 0};
}

static Cost with_op(Cost cost, Op op, double times) {
  cost.instructions += times * cost_of_op(op).instructions;
  cost.iterations += times * cost_of_op(op).iterations;
  return cost;
}

static Cost cost_of_program(const Task *task) {
  Cost cost = {LOAD * task->view_count, 1, 0};
  for (int i = 0; task->kind == TASK_PROGRAM && i < task->kernel->program.length; i++) {
    cost = with_op(cost, task->kernel->program.code[i].op, (double)(task->tile[0]));
  }
  return cost;
}

// For each step of the depth. Four neighbours in memory come in one load.
static bool loads_fours(const Task *task, int factor) {
  const int64_t *strides = task->views[factor].strides;
  int side = factor == 0 ? ROWS : COLUMNS;
  if (strides[side] == 1 && task->tile[side] > 1) {
    return task->tile[side] % 4 == 0 && strides[DEPTH] % 4 == 0;
  }
  return strides[DEPTH] == 1 && task->chunk % 4 == 0;
}

static double loads_of(const Task *task, int factor) {
  if (factor >= task->factors || (factor == 0 && task->holds)) return 0;
  return (double)task->tile[factor == 0 ? ROWS : COLUMNS] / (loads_fours(task, factor) ? 4 : 1);
}

static Cost cost_of_sum(const Task *task) {
  double depth = (double)task->sizes[DEPTH], chunks = depth / (double)task->chunk,
         area = (double)(task->tile[ROWS] * task->tile[COLUMNS]);
  Cost cost = {depth * (area + loads_of(task, 0) + loads_of(task, 1)) + 6 * chunks + 2 * area,
               chunks + (task->input_count > task->factors), chunks + 1};
  return task->finishes ? with_op(cost, task->kernel->product.epilogue, area) : cost;
}

static Cost cost_of_lines(const Task *task) {
  double length = (double)task->axis.length;
  switch (task->kernel->op) {
  case OP_ARGMAX:
  case OP_ARGSORT: return (Cost){8 * length, 1 + length / 8, 2 * length + 8};
  case OP_LOG_SOFTMAX:
  case OP_LOG_SOFTMAX_BACKWARD: return (Cost){40 + 25 * length, 2 + length / 2, 3 * length + 13};
  case OP_RECURRENCE: return (Cost){16 * length, length, length + 1};
  case OP_SCATTER_ADD:
  case OP_ADD_INTO: {
    int64_t zeroed = task->kernel->op == OP_ADD_INTO ? 0 : task->views[2].run / task->sizes[ITEMS];
    return (Cost){20 * length + LOAD * (double)zeroed, 2 * length, length + (double)zeroed + 3};
  }
  default: return (Cost){20, 2, 0};
  }
}

static Cost cost_of(const Task *task) {
  switch (task->kind) {
  case TASK_PROGRAM:
  case TASK_TOUCH:
  case TASK_COPY: return cost_of_program(task);
  case TASK_SUM: return cost_of_sum(task);
  case TASK_LINES: return cost_of_lines(task);
  case TASK_RANDOM: return (Cost){60, 1, 11};
  default: return (Cost){0, task->view_count, 17 * task->view_count};
  }
}

// ---- Tasks with their tiles ----

// The cycles in which memory serves a warp's load: one for each line of WARP words that it reaches.
static double passes_of(const Task *task, const View *view, bool is_of_fours) {
  int64_t lanes = WARP, lines = 1, span = is_of_fours ? 4 : 1;
  for (int turn = 0; turn < TASK_AXES && lanes > 1; turn++) {
    int axis = task_axis_in_turn(task, turn);
    int64_t count = smaller(lanes, task->sizes[axis] / task->tile[axis]),
            step = view->strides[axis] * task->tile[axis];
    lanes = divide_up(lanes, count);
    if (step >= WARP) {
      lines *= step % 2 == 1 ? 1 : count; // an odd step meets no conflict in shared memory
    } else {
      span += (count - 1) * step;
    }
  }
  return (double)larger(lines * divide_up(span, WARP), is_of_fours ? 5 : 1);
}

// Of one warp.
static double memory_cycles(const Task *task) {
  if (task->kind != TASK_SUM) return 4 * WARP / 8.0; // it turns a factor round
  double cycles = (double)(task->tile[ROWS] * task->tile[COLUMNS]);
  for (int i = 0; i < task->factors; i++) {
    cycles += (double)task->sizes[DEPTH] * loads_of(task, i) *
              passes_of(task, &task->views[i], loads_fours(task, i));
  }
  return cycles;
}

double cycles_of_tiled(const Task *task, const Group *group) {
  Cost cost = cost_of(task);
  double warps = (double)divide_up(task_items(task), WARP), memory = memory_cycles(task);
  double independent = (double)(task->tile[ROWS] * task->tile[COLUMNS]);
  double latency = (double)divide_up(task_items(task), group->invocations) *
                   (INDEXING + cost.instructions * fmax(1.2, DEPENDENT / independent) +
                    WAIT_CYCLES * cost.waits + memory);
  double load = warps * fmax((INDEXING + cost.instructions) / ISSUED, memory);
  // Code that runs once in a turn is seldom in the cache. Other tasks fill some of the waits.
  const double COLD_INSTRUCTION = 3, UNFILLED_SHARE = 0.4;
  double code = cost.instructions;
  if (task->kind == TASK_SUM && !task->holds) {
    code -= independent * (double)(task->sizes[DEPTH] - task->chunk);
  }
  return load + COLD_INSTRUCTION * code + UNFILLED_SHARE * (BARRIER_CYCLES + latency);
}

double group_iterations(const Group *group, int64_t turns) {
  const Tasks *lists[] = {&group->loads, &group->list.tasks, &group->stores};
  double iterations = group_address_count(group);
  for (int list = 0; list < LENGTH_OF(lists); list++) {
    for (int i = 0; i < lists[list]->count; i++) {
      const Task *task = &lists[list]->items[i];
      // The pass that finds a loop to be over counts too.
      iterations += ceil(task->runs / (double)turns) *
                    (double)(divide_up(task_items(task), group->invocations) + 1) *
                    (1 + cost_of(task).iterations);
    }
  }
  return iterations;
}

// ---- Before the tiles are known ----

static Estimate estimate_sum(const Task *task) {
  double height = (double)largest_divisor(task->sizes[ROWS], TALLEST_TILE),
         width = (double)largest_divisor(task->sizes[COLUMNS], WIDEST_TILE),
         depth = (double)task->sizes[DEPTH], results = (double)task_items(task) / depth;
  double per_cycle = task->factors == 1 ? WARP : 0.8 * WARP * height * width / (height + width);
  for (int i = 0; i < task->factors; i++) { // each chunk of a large factor comes from afar
    if (view_words(task, &task->views[i]) > CACHED_WORDS) per_cycle /= 2;
  }
  Cost epilogue = task->finishes ? cost_of_op(task->kernel->product.epilogue) : (Cost){0};
  return (Estimate){(depth > 8 ? 2 : 1) * (BARRIER_CYCLES + 2 * WAIT_CYCLES) + 2 * sqrt(depth) +
                        DEPENDENT * epilogue.instructions,
                    results * (depth / per_cycle + (4 + epilogue.instructions) / WARP / ISSUED)};
}

static Estimate estimate_task(Task task, int64_t parts) {
  enum { SHARED_WORDS = 2048 };
  int axis = task_is_loop(&task) ? NONE : parts_axis(&task, parts);
  if (axis != NONE) task.sizes[axis] /= parts;
  double fetched = 0;
  FOR_VIEWS(view, &task) {
    const Value *value = view->value;
    int64_t words = view_words(&task, view);
    // Each part keeps its own copy of a whole value that it writes.
    if (parts > 1 && value->share == 0 && view_is_output(&task, view)) {
      fetched += (double)value->count;
    }
    bool is_far = words > CACHED_WORDS / 4 || view->turn_strides[0] > 0;
    // A large share is stored and fetched, where a smaller one would stay in shared memory.
    if (value->share > 0 && words > SHARED_WORDS) fetched += (double)words * task.runs;
    if (value->depth == 0 || is_far) fetched += (double)words * (is_far ? task.runs : 1);
  }
  Estimate each;
  if (task.kind == TASK_SUM) {
    each = estimate_sum(&task);
  } else {
    if (task.kind == TASK_LINES) task.sizes[ITEMS] = items_of_lines(&task, USUAL_INVOCATIONS);
    Cost cost = cost_of(&task);
    double warps = (double)divide_up(task_items(&task), WARP);
    each = (Estimate){BARRIER_CYCLES + DEPENDENT * cost.instructions + WAIT_CYCLES * cost.waits,
                      warps * (INDEXING + cost.instructions) / ISSUED};
  }
  return (Estimate){task.runs * each.latency, task.runs * each.load + fetched / FETCHED};
}

// The tasks of one level wait at the same time.
Estimate estimate_tasks(const Task *tasks, int count, int64_t parts) {
  Estimate total = {0};
  double longest = 0;
  for (int i = 0; i < count; i++) {
    Estimate own = estimate_task(tasks[i], parts);
    bool follows = i > 0 && tasks[i].kernel == tasks[i - 1].kernel && !tasks[i].fills_a_piece;
    if (follows || (i > 0 && tasks[i].level != tasks[i - 1].level)) longest = 0;
    total.latency += fmax(own.latency - longest, 0);
    total.load += own.load;
    longest = fmax(longest, own.latency);
  }
  return total;
}

double cycles_of_parts(Estimate each, int64_t parts) {
  enum { RESIDENT = 3, LAUNCH_CYCLES = 2 }; // workgroups of a processor; for each one
  int64_t rounds = divide_up(parts, PROCESSORS);
  return each.load * (double)rounds + each.latency * (double)divide_up(rounds, RESIDENT) +
         LAUNCH_CYCLES * (double)parts;
}

// As an ordinary dispatch, spread over all processors.
double cycles_of_kernel(const Kernel *kernel) {
  enum { PRODUCTS_PER_CYCLE = 56, WORDS_PER_CYCLE = 3 };
  double cycles = 0;
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    int64_t count = kernel->inputs[i].count;
    bool is_table = kernel->kind == KIND_AXIS && kernel->input_count > 1 && kernel->op != OP_CONCAT;
    int64_t most = kernel->op == OP_GATHER ? kernel->outputs->count : kernel->inputs->count;
    cycles += (double)(is_table || kernel->kind == KIND_ELEMENTWISE
                           ? smaller(count, is_table ? most : kernel->outputs->count)
                           : count) /
              WORDS_PER_CYCLE;
  }
  if (kernel->kind == KIND_PRODUCT) {
    cycles += (double)kernel->outputs->count * (double)kernel->product.depth / PRODUCTS_PER_CYCLE;
  }
  return cycles / PROCESSORS;
}
