// Lists the kernels of a loop, and of the loops in it, as tasks on values. A plan's arena reuses
// memory in a way that only holds while all members keep step, so the values are recovered from it.
#include "vulkan/groups/group.h"

enum { WORD = sizeof(float), MOST_TASKS = 1024 };

typedef struct {
  Value *value;
  size_t offset;
} Resident;

// One body, while its kernels are listed.
typedef struct {
  Group *group;
  View *slots;
  Resident *residents; // of its arena, oldest first
  int resident_count;
  int depth, *level;
  double runs;
} Scope;

Value *group_add_value(Group *group, int64_t count, int level) {
  Value *value = region_zeroed(&group->region, 1, sizeof *value);
  if (!value || !ARRAY_APPEND(group->values, value)) return NULL;
  *value = (Value){.count = count,
                   .period = count,
                   .home = HOME_WORKSPACE,
                   .first_level = level,
                   .last_level = level,
                   .is_aligned = true};
  return value;
}

// Keeps the task's kernel and its place in the order.
bool task_start(Group *group, Task *task, TaskKind kind, int input_count, int output_count) {
  *task = (Task){.kind = kind,
                 .kernel = task->kernel,
                 .level = task->level,
                 .phase = task->phase,
                 .runs = task->runs,
                 .divided_axis = NONE,
                 .input_count = input_count,
                 .view_count = input_count + output_count};
  for (int axis = 0; axis < TASK_AXES; axis++) task->sizes[axis] = task->tile[axis] = 1;
  task->views = region_zeroed(&group->region, (size_t)task->view_count, sizeof(View));
  return task->views != NULL;
}

void group_free(Group *group) {
  region_free(&group->region);
  memory_free((void *)group->values.items);
  memory_free(group->tasks.items);
  memory_free(group->loads.items);
  memory_free(group->stores.items);
}

// ---- Operands ----

static View view_of(const Scope *scope, const Access *access) {
  View view = scope->slots[access->slot];
  size_t offset = access->offset;
  if (access->slot == SLOT_ARENA) {
    const Resident *resident = &scope->residents[scope->resident_count - 1];
    while (offset < resident->offset ||
           offset >= resident->offset + (size_t)resident->value->count * WORD) {
      resident--;
    }
    view.value = resident->value;
    offset -= resident->offset;
  }
  view.offset += (int64_t)(offset / WORD);
  view.run = 1;
  view.value->last_level = *scope->level;
  return view;
}

static bool is_changed_in_place(const Kernel *kernel, const Access *output) {
  if (kernel->kind != KIND_LOOP) return kernel->op == OP_SCATTER_INTO || kernel->op == OP_ADD_INTO;
  for (int i = 0; i < kernel->loop.slot_count; i++) {
    if (kernel->loop.slots[i].access == output) return false;
  }
  return true;
}

static bool add_results(Scope *scope, const Kernel *kernel) {
  for (const Access *output = kernel->outputs; output < kernel->outputs + kernel->output_count;
       output++) {
    if (output->slot != SLOT_ARENA || is_changed_in_place(kernel, output)) continue;
    Value *value = group_add_value(scope->group, output->count, *scope->level);
    if (!value) return false;
    scope->residents[scope->resident_count++] = (Resident){value, output->offset};
  }
  return true;
}

// ---- Kernels ----

static void make_dense(View *view, const int64_t *sizes) {
  for (int64_t axis = 0, stride = 1; axis < TASK_AXES; stride *= sizes[axis++]) {
    view->strides[axis] = stride;
  }
}

static void describe_program(Task *task) {
  const Kernel *kernel = task->kernel;
  memcpy(task->sizes, kernel->program.sizes, sizeof kernel->program.sizes);
  for (int i = 0; i < task->input_count; i++) {
    memcpy(task->views[i].strides, kernel->inputs[i].strides, sizeof kernel->inputs[i].strides);
  }
  for (int i = task->input_count; i < task->view_count; i++) {
    make_dense(&task->views[i], task->sizes);
  }
}

static void describe_product(Task *task) {
  const Product *product = &task->kernel->product;
  task->sizes[ROWS] = product->rows;
  task->sizes[COLUMNS] = product->columns;
  task->sizes[INNER_BATCH] = product->batches[0];
  task->sizes[OUTER_BATCH] = product->batches[1];
  for (int i = 2; i < task->view_count; i++) {
    make_dense(&task->views[i], task->sizes);
    task->views[i].strides[DEPTH] = 0;
  }
  task->sizes[DEPTH] = product->depth;
  for (int i = 0; i < 2; i++) {
    const int64_t *strides = task->kernel->inputs[i].strides;
    task->views[i].strides[i == 0 ? ROWS : COLUMNS] = strides[i];
    task->views[i].strides[DEPTH] = strides[1 - i];
    task->views[i].strides[INNER_BATCH] = strides[2];
    task->views[i].strides[OUTER_BATCH] = strides[3];
  }
  if (product->has_bias) {
    int64_t *strides = task->views[2].strides;
    strides[COLUMNS] = 0;
    strides[INNER_BATCH] = product->has_biases ? product->rows : 0;
    strides[OUTER_BATCH] = strides[INNER_BATCH] * product->batches[0];
  }
  task->factors = 2;
  task->finishes = true;
}

static void describe_sum(Task *task) {
  const AxisWork *axis = &task->kernel->axis;
  View *x = &task->views[0], *result = &task->views[1];
  task->sizes[ROWS] = x->strides[DEPTH] = result->strides[INNER_BATCH] = axis->inner;
  task->sizes[INNER_BATCH] = axis->outer;
  task->sizes[DEPTH] = axis->length;
  x->strides[ROWS] = result->strides[ROWS] = 1;
  x->strides[INNER_BATCH] = axis->inner * axis->length;
  task->factors = 1;
}

// Each operand is `outer` runs, one after the other.
static void describe_runs(Task *task, int64_t outer) {
  task->sizes[OUTER] = outer;
  for (int i = 0; i < task->view_count; i++) {
    task->views[i].run = task->views[i].strides[OUTER] = task->kernel->inputs[i].count / outer;
  }
}

static void describe_lines(Task *task) {
  Op op = task->kernel->op;
  AxisWork *axis = &task->axis;
  *axis = task->kernel->axis;
  describe_runs(task, axis->outer);
  if (op != OP_GATHER && op != OP_SCATTER_ADD && op != OP_SCATTER_INTO && op != OP_ADD_INTO) return;
  View *table = &task->views[0], *index = &task->views[1], *result = &task->views[2];
  index->run = op == OP_GATHER ? axis->result_length : axis->length;
  index->strides[OUTER] = axis->index_stride;
  if (op != OP_GATHER || axis->outer > 1) return;
  // With one table, each index can count as an outer position, so that parts can divide them.
  task->sizes[OUTER] = axis->result_length;
  table->strides[OUTER] = 0;
  axis->result_length = index->run = index->strides[OUTER] = 1;
  result->run = result->strides[OUTER] = axis->inner;
}

static void describe_random(Task *task) {
  task->sizes[0] = task->kernel->draws.per_key;
  task->sizes[1] = task->kernel->draws.keys;
  task->views[0].run = task->views[0].strides[1] = 2;
  make_dense(&task->views[1], task->sizes);
}

static TaskKind kind_of(const Kernel *kernel) {
  if (kernel->kind == KIND_ELEMENTWISE) return TASK_PROGRAM;
  if (kernel->kind == KIND_PRODUCT || kernel->op == OP_SUM) return TASK_SUM;
  if (kernel->kind == KIND_SQUARE_SUM) return TASK_SQUARE_SUM;
  return kernel->kind == KIND_RANDOM ? TASK_RANDOM : TASK_LINES;
}

static Task task_in(const Scope *scope, const Kernel *kernel) {
  return (Task){.kernel = kernel, .level = *scope->level, .runs = scope->runs};
}

static bool add_concat(Scope *scope, const Kernel *kernel) {
  View result = view_of(scope, kernel->outputs);
  result.value->is_written = true;
  for (int i = 0; i < kernel->input_count; i++) {
    Task task = task_in(scope, kernel);
    if (!task_start(scope->group, &task, TASK_COPY, 1, 1)) return false;
    task.sizes[0] = kernel->inputs[i].count / kernel->axis.outer;
    task.sizes[1] = kernel->axis.outer;
    task.views[0] = view_of(scope, &kernel->inputs[i]);
    make_dense(&task.views[0], task.sizes);
    task.views[1] = result;
    task.views[1].strides[0] = 1;
    task.views[1].strides[1] = kernel->outputs->count / kernel->axis.outer;
    result.offset += task.sizes[0];
    if (!ARRAY_APPEND(scope->group->tasks, task)) return false;
  }
  return true;
}

static bool add_kernel(Scope *scope, const Kernel *kernel) {
  if (kernel->op == OP_CONCAT) return add_concat(scope, kernel);
  Task task = task_in(scope, kernel);
  if (!task_start(scope->group, &task, kind_of(kernel), kernel->input_count,
                  kernel->output_count)) {
    return false;
  }
  for (int i = 0; i < task.view_count; i++) { // a kernel's outputs follow its inputs
    task.views[i] = view_of(scope, &kernel->inputs[i]);
    task.views[i].value->is_written |= i >= task.input_count;
  }
  switch (task.kind) {
  case TASK_PROGRAM: describe_program(&task); break;
  case TASK_SUM: (kernel->kind == KIND_PRODUCT ? describe_product : describe_sum)(&task); break;
  case TASK_SQUARE_SUM: describe_runs(&task, kernel->outputs->count); break;
  case TASK_RANDOM: describe_random(&task); break;
  default: describe_lines(&task);
  }
  return ARRAY_APPEND(scope->group->tasks, task);
}

// ---- Loops ----

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static const char *refusal_of(const Kernel *kernel, int depth) {
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    const Access *access = &kernel->inputs[i];
    if (access->dtype != DTYPE_F32 && access->dtype != DTYPE_I32) return "a value is not 32-bit";
    if (access->count == 0) return "a value is empty";
  }
  switch (kernel->kind) {
  case KIND_ELEMENTWISE:
  case KIND_PRODUCT:
  case KIND_RANDOM:
  case KIND_SQUARE_SUM: return NULL;
  case KIND_AXIS:
    return is_long_scatter(kernel->op, DTYPE_F32, &kernel->axis) ? "a scatter is too long" : NULL;
  case KIND_LOOP: break;
  default: return "it holds attention, a convolution, a pooling or a matrix decomposition";
  }
  const Plan *body = kernel->loop.body;
  if (depth == DEEPEST_NESTING) return "its loops are nested too deeply";
  const char *refusal = body->kernels_in_all > MOST_TASKS ? "it has too many kernels" : NULL;
  for (int i = 0; !refusal && i < body->kernel_count; i++) {
    refusal = refusal_of(&body->kernels[i], depth + 1);
  }
  return refusal;
}

// The flags without which no further turn is needed become the inputs of the opening task.
static bool add_bracket(Scope *body, const Kernel *kernel, TaskKind kind) {
  ++*body->level;
  Task task = task_in(body, kernel);
  int flags[] = {kernel->loop.condition, kernel->loop.goes_on};
  if (!task_start(body->group, &task, kind, LENGTH_OF(flags), 0)) return false;
  task.view_count = 0;
  for (int i = 0; kind == TASK_OPEN_LOOP && i < LENGTH_OF(flags); i++) {
    if (flags[i] == NONE) continue;
    task.views[task.view_count] = body->slots[FIRST_TENSOR_SLOT + flags[i]];
    task.views[task.view_count++].run = kernel->inputs[flags[i]].count;
  }
  task.input_count = task.view_count;
  return ARRAY_APPEND(body->group->tasks, task);
}

static bool add_inner_loop(const Scope *around, const Kernel *kernel);

// `body` has its slots, as they lie in the first turn.
static bool add_loop(Scope *body, const Kernel *kernel) {
  const Loop *loop = &kernel->loop;
  const Kernel *kernels = loop->body->kernels;
  View *tensors = body->slots + FIRST_TENSOR_SLOT;
  for (int i = 0; i < loop->slot_count; i++) {
    int64_t stride = tensors[i].turn_strides[body->depth] = (int64_t)(loop->slots[i].stride / WORD);
    if (stride > 0) tensors[i].value->period = smaller(tensors[i].value->period, stride);
  }
  size_t results = 0;
  for (int i = 0; i < loop->body->kernel_count; i++) results += (size_t)kernels[i].output_count;
  body->residents = region_zeroed(&body->group->region, results, sizeof(Resident));
  bool is_well = body->residents && add_bracket(body, kernel, TASK_OPEN_LOOP);
  for (int i = 0; is_well && i < loop->body->kernel_count; i++) {
    bool is_loop = kernels[i].kind == KIND_LOOP;
    *body->level += i == 0 || is_loop || kernels[i - 1].kind == KIND_LOOP ||
                    kernels[i].level != kernels[i - 1].level;
    is_well = add_results(body, &kernels[i]) &&
              (is_loop ? add_inner_loop(body, &kernels[i]) : add_kernel(body, &kernels[i]));
  }
  is_well = is_well && add_bracket(body, kernel, TASK_CLOSE_LOOP);
  // The next turn needs them again.
  for (int i = 0; i < loop->slot_count; i++) tensors[i].value->last_level = *body->level;
  return is_well;
}

static bool add_inner_loop(const Scope *around, const Kernel *kernel) {
  const Loop *loop = &kernel->loop;
  Scope body = {around->group,
                region_zeroed(&around->group->region, FIRST_TENSOR_SLOT + (size_t)loop->slot_count,
                              sizeof(View)),
                .depth = around->depth + 1, .level = around->level,
                .runs = around->runs * (double)loop->turns};
  if (!body.slots) return false;
  body.slots[SLOT_SCALARS] = around->slots[SLOT_SCALARS];
  body.slots[SLOT_SCALARS].offset += (int64_t)(loop->constants / WORD);
  for (int i = 0; i < loop->slot_count; i++) {
    body.slots[FIRST_TENSOR_SLOT + i] = view_of(around, loop->slots[i].access);
  }
  return add_loop(&body, kernel);
}
// NOLINTEND(misc-no-recursion)

bool group_list_tasks(Group *group, const bool *is_aligned) {
  const Loop *loop = &group->loop->loop;
  if ((group->refusal = refusal_of(group->loop, 0))) return true;
  int level = 0, count = group_address_count(group);
  Scope body = {group, region_zeroed(&group->region, (size_t)count, sizeof(View)), .level = &level,
                .runs = 1};
  if (!body.slots) return false;
  for (int slot = SLOT_SCALARS; slot < count; slot++) {
    const LoopSlot *given = slot == SLOT_SCALARS ? NULL : &loop->slots[slot - FIRST_TENSOR_SLOT];
    Value *value =
        group_add_value(group, given ? given->access->count : loop->body->constant_count, level);
    if (!value) return false;
    value->home = slot;
    value->is_aligned = is_aligned[slot];
    value->moves = given && given->stride > 0;
    value->known = given ? NULL : loop->body->constants;
    body.slots[slot].value = value;
  }
  return add_loop(&body, group->loop);
}
