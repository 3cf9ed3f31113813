// What tasks cost. The figures are rough: they choose between tilings, say whether a group gains,
// and bound the length of a dispatch.
#include <math.h>

#include "vulkan/groups/group.h"

// Of one item of a task.
typedef struct {
  double instructions;
  double waits;      // for memory, one after the other
  double iterations; // of its loops, at most
} Cost;

enum { LOAD = 8, INDEXING = 12, WAIT_CYCLES = 100, BARRIER_CYCLES = 60, ISSUED_PER_CYCLE = 3 };

static Cost cost_of_op(Op op) {
  if (op >= OP_LGAMMA && op <= OP_BINOMIAL) return (Cost){1000, 0, 2000};
  bool is_long = (op >= OP_EXP && op <= OP_SOFTPLUS && op != OP_RELU) || op == OP_POWER ||
                 op == OP_REMAINDER || op == OP_INTEGER_DIVIDE || op == OP_INTEGER_REMAINDER;
  if (is_long) return (Cost){op == OP_TANH ? 24 : 40, 0, op == OP_REMAINDER ? 40 : 10};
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
    cost = with_op(cost, task->kernel->program.code[i].op, (double)(task->tile[0] * task->tile[1]));
  }
  return cost;
}

// For each step of the depth. Four neighbours in memory come in one load.
static double loads_of(const Task *task, int factor) {
  const int64_t *strides = task->views[factor].strides;
  int side = factor == 0 ? ROWS : COLUMNS;
  bool has_fours = (strides[side] == 1 && task->tile[side] == 4) ||
                   (strides[DEPTH] == 1 && task->chunk % 4 == 0);
  return (double)task->tile[side] / (has_fours ? 4 : 1);
}

static Cost cost_of_sum(const Task *task) {
  double depth = (double)task->sizes[DEPTH], chunks = depth / (double)task->chunk,
         area = (double)(task->tile[ROWS] * task->tile[COLUMNS]),
         loads = loads_of(task, 0) + (task->factors == 2 ? loads_of(task, 1) : 0);
  Cost cost = {depth * (area + LOAD * loads) + LOAD * (double)task->tile[COLUMNS], chunks,
               chunks + 1};
  return task->finishes ? with_op(cost, task->kernel->product.epilogue, area) : cost;
}

static Cost cost_of_lines(const Task *task) {
  double length = (double)task->axis.length;
  switch (task->kernel->op) {
  case OP_ARGMAX:
  case OP_ARGSORT: return (Cost){18 * length, 1 + length / 8, 2 * length + 8};
  case OP_LOG_SOFTMAX:
  case OP_LOG_SOFTMAX_BACKWARD: return (Cost){40 + 50 * length, 2 + length / 2, 3 * length + 13};
  case OP_RECURRENCE: return (Cost){40 * length, length, length + 1};
  case OP_SCATTER_ADD:
  case OP_ADD_INTO: {
    int64_t zeroed = task->kernel->op == OP_ADD_INTO ? 0 : task->views[2].run / task->sizes[ITEMS];
    return (Cost){30 * length + LOAD * (double)zeroed, 2 * length, length + (double)zeroed + 3};
  }
  default: return (Cost){4 * LOAD, 2, 0};
  }
}

static Cost cost_of(const Task *task) {
  switch (task->kind) {
  case TASK_PROGRAM:
  case TASK_COPY: return cost_of_program(task);
  case TASK_SUM: return cost_of_sum(task);
  case TASK_LINES: return cost_of_lines(task);
  case TASK_RANDOM: return (Cost){80, 1, 11};
  default: return (Cost){0, task->view_count, 17 * task->view_count};
  }
}

static double rounds_of(const Task *task, int64_t invocations) {
  return (double)divide_up(task_items(task), invocations);
}

// How long one invocation takes, were it alone.
static double latency_of(const Task *task, int64_t invocations) {
  Cost cost = cost_of(task);
  return rounds_of(task, invocations) * (INDEXING + cost.instructions + WAIT_CYCLES * cost.waits);
}

// A factor that the processor's cache cannot hold comes from afar in every turn.
static double fetching_of(const Task *task) {
  enum { CACHED_ELEMENTS = 1 << 15, ELEMENTS_PER_CYCLE = 8 };
  int64_t depth = task->sizes[DEPTH] * task->sizes[PIECES],
          elements = depth * larger(task->sizes[ROWS], task->sizes[COLUMNS]);
  return task->kind == TASK_SUM && elements > CACHED_ELEMENTS
             ? (double)elements / ELEMENTS_PER_CYCLE
             : 0;
}

// How long it keeps the processor from other tasks.
static double load_of(const Task *task) {
  double warps = (double)divide_up(task_items(task), WARP);
  return fetching_of(task) + warps * (INDEXING + cost_of(task).instructions) / ISSUED_PER_CYCLE;
}

double task_cycles(const Task *task, int64_t invocations) {
  return BARRIER_CYCLES + latency_of(task, invocations) + load_of(task);
}

// The tasks between two barriers wait at the same time.
double group_cycles(const Group *group) {
  const Task *tasks = group->tasks.items;
  double cycles = 0, longest = 0;
  for (int i = 0; i < group->tasks.count; i++) {
    if (i > 0 && (tasks[i].level != tasks[i - 1].level || tasks[i].phase != tasks[i - 1].phase)) {
      longest = 0;
    }
    double latency = BARRIER_CYCLES + latency_of(&tasks[i], group->invocations),
           excess = fmax(latency - longest, 0);
    cycles += tasks[i].runs * fmax(load_of(&tasks[i]), excess);
    longest += excess;
  }
  return cycles;
}

double group_iterations(const Group *group) {
  const Tasks *lists[] = {&group->loads, &group->tasks, &group->stores};
  double iterations = group_address_count(group);
  for (int list = 0; list < LENGTH_OF(lists); list++) {
    for (int i = 0; i < lists[list]->count; i++) {
      const Task *task = &lists[list]->items[i];
      // The pass that finds a loop to be over counts too.
      iterations +=
          task->runs * (rounds_of(task, group->invocations) + 1) * (1 + cost_of(task).iterations);
    }
  }
  return iterations;
}
