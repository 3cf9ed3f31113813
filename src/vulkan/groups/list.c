// Lists the kernels of a plan, and of the loops in it, as tasks on values. A plan's arena reuses
// memory in a way that only holds while its levels run in order, so the values are recovered from
// it.
#include "vulkan/groups/group.h"

typedef struct {
  Value *value;
  size_t offset;
} Resident;

// The plan or a loop's body, while its kernels are listed.
typedef struct {
  TaskList *list;
  View *slots;
  Resident *residents; // of its arena, oldest first
  int resident_count;
  int depth, *level;
  double runs;
} Scope;

static bool scope_open(Scope *scope, const Plan *plan, int slot_count) {
  size_t results = 0;
  for (int i = 0; i < plan->kernel_count; i++) results += (size_t)plan->kernels[i].output_count;
  scope->slots = region_zeroed(&scope->list->region, (size_t)slot_count, sizeof(View));
  scope->residents = region_zeroed(&scope->list->region, results, sizeof(Resident));
  return scope->slots && scope->residents;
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
    Value *value = task_list_add_value(scope->list, access_words(output), scope->depth);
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
  if (kernel->kind == KIND_PRODUCT || kernel->kind == KIND_SQUARE_SUM || kernel->op == OP_SUM) {
    return TASK_SUM;
  }
  return kernel->kind == KIND_RANDOM ? TASK_RANDOM : TASK_LINES;
}

static Task task_in(const Scope *scope, const Kernel *kernel) {
  return (Task){
      .kernel = kernel, .level = *scope->level, .depth = scope->depth, .runs = scope->runs};
}

static bool start_on_operands(const Scope *scope, Task *task, TaskKind kind) {
  const Kernel *kernel = task->kernel;
  if (!task_start(scope->list, task, kind, kernel->input_count, kernel->output_count)) {
    return false;
  }
  for (int i = 0; i < task->view_count; i++) { // a kernel's outputs follow its inputs
    task->views[i] = view_of(scope, &kernel->inputs[i]);
  }
  return true;
}

static bool add_concat(Scope *scope, const Kernel *kernel) {
  View result = view_of(scope, kernel->outputs);
  for (int i = 0; i < kernel->input_count; i++) {
    Task task = task_in(scope, kernel);
    if (!task_start(scope->list, &task, TASK_COPY, 1, 1)) return false;
    task.sizes[0] = kernel->inputs[i].count / kernel->axis.outer;
    task.sizes[1] = kernel->axis.outer;
    task.fills_a_piece = true;
    task.views[0] = view_of(scope, &kernel->inputs[i]);
    make_dense(&task.views[0], task.sizes);
    task.views[1] = result;
    task.views[1].strides[0] = 1;
    task.views[1].strides[1] = kernel->outputs->count / kernel->axis.outer;
    result.offset += task.sizes[0];
    if (!ARRAY_APPEND(scope->list->tasks, task)) return false;
  }
  return true;
}

static bool add_kernel(Scope *scope, const Kernel *kernel) {
  if (kernel->op == OP_CONCAT) return add_concat(scope, kernel);
  Task task = task_in(scope, kernel);
  if (!start_on_operands(scope, &task, kind_of(kernel))) return false;
  switch (kernel->kind) {
  case KIND_ELEMENTWISE: describe_program(&task); break;
  case KIND_PRODUCT: describe_product(&task); break;
  case KIND_SQUARE_SUM: describe_runs(&task, kernel->outputs->count); break;
  case KIND_RANDOM: describe_random(&task); break;
  default: (kernel->op == OP_SUM ? describe_sum : describe_lines)(&task);
  }
  return ARRAY_APPEND(scope->list->tasks, task) &&
         (kernel->kind != KIND_SQUARE_SUM || split_square_sum(scope->list)) &&
         (kernel->op != OP_ARGMAX || split_argmax(scope->list));
}

// ---- Loops ----

static bool has_fitting_depth(const Kernel *kernel) {
  for (int i = 0; i < (kernel->kind == KIND_SQUARE_SUM ? kernel->input_count : 1); i++) {
    int64_t depth = kernel->kind == KIND_PRODUCT ? kernel->product.depth
                    : kernel->kind == KIND_SQUARE_SUM
                        ? kernel->inputs[i].count / kernel->outputs->count
                    : kernel->op == OP_SUM ? kernel->axis.length
                                           : 1;
    if (depth / largest_divisor(depth, MOST_PIECES) > LONGEST_RUN) return false;
  }
  return true;
}

// NOLINTBEGIN(misc-no-recursion): as deep as loops are nested
static const char *refusal_of(const Kernel *kernel, int depth) {
  enum { MOST_KERNELS = 1024, MOST_OPERANDS_OF_ONE = 400 };
  if (kernel->input_count + kernel->output_count > MOST_OPERANDS_OF_ONE) {
    return "it has too many operands";
  }
  for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
    const Access *access = &kernel->inputs[i];
    if (access->dtype != DTYPE_F32 && access->dtype != DTYPE_I32) return "a value is not 32-bit";
    if (access->count == 0) return "a value is empty";
  }
  if (!has_fitting_depth(kernel)) return "a sum is too long";
  switch (kernel->kind) {
  case KIND_ELEMENTWISE:
  case KIND_PRODUCT:
  case KIND_RANDOM:
  case KIND_SQUARE_SUM: return NULL;
  case KIND_AXIS:
    return is_long_scatter(kernel->op, DTYPE_F32, &kernel->axis) ? "a scatter is too long" : NULL;
  case KIND_LOOP: break;
  default: return "convolution, pooling, attention and decompositions have shaders of their own";
  }
  const Plan *body = kernel->loop.body;
  if (depth == DEEPEST_NESTING) return "its loops are nested too deeply";
  const char *refusal = body->kernels_in_all > MOST_KERNELS ? "it has too many kernels" : NULL;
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
  if (!task_start(body->list, &task, kind, LENGTH_OF(flags), 0)) return false;
  task.view_count = 0;
  for (int i = 0; kind == TASK_OPEN_LOOP && i < LENGTH_OF(flags); i++) {
    if (flags[i] == NONE) continue;
    task.views[task.view_count] = body->slots[FIRST_TENSOR_SLOT + flags[i]];
    task.views[task.view_count++].run = kernel->inputs[flags[i]].count;
  }
  task.input_count = task.view_count;
  return ARRAY_APPEND(body->list->tasks, task);
}

static bool add_loop(const Scope *around, const Kernel *kernel) {
  const Loop *loop = &kernel->loop;
  Scope body = {around->list, .depth = around->depth + 1, .level = around->level,
                .runs = around->runs * (double)loop->turns};
  if (!scope_open(&body, loop->body, FIRST_TENSOR_SLOT + loop->slot_count)) return false;
  body.slots[SLOT_SCALARS] = around->slots[SLOT_SCALARS];
  body.slots[SLOT_SCALARS].offset += (int64_t)(loop->constants / WORD);
  for (int i = 0; i < loop->slot_count; i++) {
    View *slot = &body.slots[FIRST_TENSOR_SLOT + i];
    *slot = view_of(around, loop->slots[i].access);
    slot->turn_strides[around->depth] = (int64_t)(loop->slots[i].stride / WORD);
  }
  bool is_well = add_bracket(&body, kernel, TASK_OPEN_LOOP);
  const Kernel *kernels = loop->body->kernels;
  for (int i = 0; is_well && i < loop->body->kernel_count; i++) {
    bool is_loop = kernels[i].kind == KIND_LOOP;
    *body.level += i == 0 || is_loop || kernels[i - 1].kind == KIND_LOOP ||
                   kernels[i].level != kernels[i - 1].level;
    is_well = add_results(&body, &kernels[i]) &&
              (is_loop ? add_loop(&body, &kernels[i]) : add_kernel(&body, &kernels[i]));
  }
  return is_well && add_bracket(&body, kernel, TASK_CLOSE_LOOP);
}
// NOLINTEND(misc-no-recursion)

// ---- The plan ----

static bool is_long_reduction(const Kernel *kernel) {
  if (kernel->kind == KIND_PRODUCT) return kernel->product.depth >= LONGEST_RUN;
  return (kernel->op == OP_SUM || kernel->op == OP_ARGMAX) && kernel->axis.length >= LONGEST_RUN;
}

// Each step of a long reduction is a unit, so that the first can join the group that feeds it.
static bool add_units(Work *work, Scope *scope, const Plan *plan, const Kernel *kernel) {
  enum { MOST_STRAIGHT_KERNELS = 400 }; // a driver takes about 10 ms for each
  const Tasks *tasks = &work->list.tasks;
  Unit unit = {task_in(scope, kernel), tasks->count, .refusal = refusal_of(kernel, 0)};
  if (kernel->kind != KIND_LOOP && plan->kernel_count > MOST_STRAIGHT_KERNELS) {
    unit.refusal = "so many kernels would take too long to compile";
  }
  if (!add_results(scope, kernel) || !start_on_operands(scope, &unit.operands, TASK_DISPATCH)) {
    return false;
  }
  if (unit.refusal) return ARRAY_APPEND(work->units, unit);
  bool is_long = is_long_reduction(kernel);
  if (!(kernel->kind == KIND_LOOP ? add_loop(scope, kernel) : add_kernel(scope, kernel)) ||
      (is_long && kernel->op != OP_ARGMAX && !split_long_sum(&work->list))) {
    return false;
  }
  unit.task_count = tasks->count - unit.first_task;
  if (!is_long || unit.task_count == 1) return ARRAY_APPEND(work->units, unit);
  for (int at = unit.first_task; at < tasks->count; at++) {
    if (!ARRAY_APPEND(work->units, ((Unit){tasks->items[at], at, 1, .needs_group = true}))) {
      return false;
    }
  }
  return true;
}

bool list_work(Work *work, const Plan *plan, const SlotFacts *slots, int slot_count) {
  int level = 0;
  Scope scope = {&work->list, .level = &level, .runs = 1};
  if (!scope_open(&scope, plan, slot_count)) return false;
  for (int slot = SLOT_SCALARS; slot < slot_count; slot++) {
    Value *value = scope.slots[slot].value = task_list_add_value(scope.list, slots[slot].words, 0);
    if (!value) return false;
    value->home = slot;
    value->is_aligned = slots[slot].is_aligned;
  }
  Value *scalars = scope.slots[SLOT_SCALARS].value;
  scalars->count = plan->scalar_count + plan->constant_count;
  scalars->known = plan->constants;
  scalars->first_known = plan->scalar_count;
  for (int i = 0; i < plan->kernel_count; i++) {
    if (!add_units(work, &scope, plan, &plan->kernels[i])) return false;
  }
  return true;
}
