// Describes each step as a kernel, in terms that need no nodes.
#include "base/failure.h"
#include "compile/passes.h"
#include "ir/types.h"

static Access access_of(const Compilation *compilation, const Node *node) {
  Home home = compilation->homes[owner_of(compilation, node)->index];
  Access access = {.slot = home.slot,
                   .dtype = node->dtype,
                   .offset = home.offset + (size_t)node->layout.offset * dtype_bytes(node->dtype),
                   .shape = node->shape,
                   .count = shape_count(&node->shape)};
  memcpy(access.strides, node->layout.strides, sizeof access.strides);
  return access;
}

static int position_of(Node *const *nodes, int count, const Node *node) {
  for (int i = 0; i < count; i++) {
    if (nodes[i] == node) return i;
  }
  return NONE;
}

// Leaves as few axes as the inputs' strides allow; dense inputs need only one.
static void merge_axes(Kernel *kernel, const Shape *shape) {
  Program *program = &kernel->program;
  int kept = 0;
  for (int axis = 0; axis < MAX_AXES; axis++) {
    if (shape->size[axis] == 1) continue;
    bool continues = kept > 0;
    for (int i = 0; continues && i < kernel->input_count; i++) {
      const int64_t *strides = kernel->inputs[i].strides;
      continues = strides[axis] == strides[kept - 1] * program->sizes[kept - 1];
    }
    if (continues) {
      program->sizes[kept - 1] *= shape->size[axis];
      continue;
    }
    for (int i = 0; i < kernel->input_count; i++) {
      kernel->inputs[i].strides[kept] = kernel->inputs[i].strides[axis];
    }
    program->sizes[kept++] = shape->size[axis];
  }
  program->axis_count = (int)larger(kept, 1);
  for (int axis = kept; axis < MAX_AXES; axis++) {
    program->sizes[axis] = 1;
    for (int i = 0; i < kernel->input_count; i++) kernel->inputs[i].strides[axis] = 0;
  }
}

static InputKind kind_of_input(const Program *program, const Access *input) {
  bool is_dense = true, is_uniform = true;
  int64_t dense_stride = 1;
  for (int axis = 0; axis < program->axis_count; axis++) {
    is_dense &= input->strides[axis] == dense_stride;
    is_uniform &= input->strides[axis] == 0;
    dense_stride *= program->sizes[axis];
  }
  return is_uniform ? INPUT_UNIFORM : is_dense ? INPUT_DENSE : INPUT_STRIDED;
}

static bool is_read_after(const Step *step, int member, const Node *node) {
  for (int later = member + 1; later < step->member_count; later++) {
    const Node *reader = step->members[later];
    if (position_of(reader->operands, reader->operand_count, node) != NONE) return true;
  }
  return false;
}

static bool overwrites_live_input(const Kernel *kernel, const Step *step, int member, int output) {
  int slot = kernel->outputs[output].slot;
  for (int i = 0; slot != SLOT_ARENA && i < step->input_count; i++) {
    if (kernel->inputs[i].slot == slot && is_read_after(step, member, step->inputs[i])) return true;
  }
  return false;
}

static void note_carries(Program *program, const Step *step) {
  for (int at = 0; at < program->length; at++) {
    const Node *node = step->members[at], *previous = at > 0 ? step->members[at - 1] : NULL;
    int carried = position_of(node->operands, node->operand_count, previous);
    program->code[at].carried = (uint8_t)(carried == NONE ? MAX_OPERANDS : carried);
    if (carried == NONE) continue;
    program->code[at - 1].is_passed_on =
        position_of(node->operands + carried + 1, node->operand_count - carried - 1, previous) ==
            NONE &&
        position_of(step->outputs, step->output_count, previous) == NONE &&
        !is_read_after(step, at, previous);
  }
}

// Temporaries share registers, so that a chain's working set stays small.
static void emit_program(Kernel *kernel, const Step *step) {
  Program *program = &kernel->program;
  Node *held[MAX_REGISTERS] = {0};
  for (int i = 0; i < step->input_count; i++) held[i] = step->inputs[i];
  for (int at = 0; at < step->member_count; at++) {
    Node *node = step->members[at];
    Instruction *instruction = &program->code[program->length++];
    for (int i = 0; i < MAX_OPERANDS; i++) { // unused operands repeat the first
      const Node *operand = node->operands[i < node->operand_count ? i : 0];
      instruction->operands[i] = (uint8_t)position_of(held, MAX_REGISTERS, operand);
    }
    int output = position_of(step->outputs, step->output_count, node);
    int target = step->input_count + (output == NONE ? step->output_count : output);
    while (output == NONE && held[target] && is_read_after(step, at, held[target])) target++;
    if (output != NONE && overwrites_live_input(kernel, step, at, output)) {
      program->late_outputs |= 1U << output;
    }
    held[target] = node;
    program->register_count = (int)larger(program->register_count, target + 1);
    instruction->op = (uint8_t)node->op;
    instruction->result = (uint8_t)target;
  }
  note_carries(program, step);
  merge_axes(kernel, &step->members[0]->shape);
  for (int i = 0; i < kernel->input_count; i++) {
    program->input_kinds[i] = (uint8_t)kind_of_input(program, &kernel->inputs[i]);
  }
}

static Product product_of(const Step *step, Access *inputs) {
  const Node *node = step->members[0];
  const int64_t *size = node->shape.size;
  Product product = {
      size[0], size[1], node->operands[0]->shape.size[1], {1, 1}, .epilogue = OP_COPY};
  for (int axis = 2, batch = 0; axis < MAX_AXES; axis++) {
    if (size[axis] == 1) continue;
    for (int i = 0; i < step->input_count; i++) {
      inputs[i].strides[2 + batch] = inputs[i].strides[axis];
    }
    product.batches[batch++] = size[axis];
  }
  // The first addition is a bias if it adds one column to each matrix.
  product.has_bias = step->member_count > 1 && step->members[1]->op == OP_ADD &&
                     step->inputs[2]->shape.size[1] == 1;
  product.has_biases = product.has_bias && inputs[2].count > product.rows;
  const Node *next =
      step->member_count > 1 + product.has_bias ? step->members[1 + product.has_bias] : NULL;
  if (next && next->op != OP_CAST) product.epilogue = next->op;
  product.has_other = step->input_count > 2 + product.has_bias;
  return product;
}

static void emit_window(Kernel *kernel, const Step *step) {
  kernel->window = step->members[0]->attributes.window;
  kernel->has_bias =
      step->member_count == 3 || (step->member_count == 2 && step->members[1]->op == OP_ADD &&
                                  kernel->inputs[2].count != kernel->outputs->count);
  bool has_epilogue = step->member_count > 1 + kernel->has_bias;
  kernel->epilogue = has_epilogue ? step->members[step->member_count - 1]->op : OP_COPY;
}

AxisWork axis_work_of(const Node *node) {
  const Shape *x = &node->operands[0]->shape;
  int first = (int)node->attributes.axis;
  int end = first + (node->op == OP_SUM ? (int)node->attributes.axis_count : 1);
  AxisWork work = {.inner = shape_span(x, 0, first),
                   .length = shape_span(x, first, end),
                   .result_length = shape_span(&node->shape, first, end),
                   .outer = shape_span(x, end, MAX_AXES),
                   .start = node->attributes.start,
                   .is_reversed = node->attributes.is_reversed};
  if (operand_type(node->op, 1) == TYPE_ANY) {
    const Shape *index = &node->operands[1]->shape;
    work.index_stride = shape_span(index, end, MAX_AXES) > 1 ? index->size[first] : 0;
  }
  return work;
}

static Draws draws_of(const Node *node) {
  return (Draws){shape_span(&node->shape, 2, MAX_AXES), shape_span(&node->shape, 0, 2),
                 node->attributes.stream, node->attributes.word, 0};
}

static Matrices matrices_of(const Node *node) {
  return (Matrices){node->operands[0]->shape.size[0],
                    node->operand_count == 2 ? node->shape.size[1] : 0,
                    shape_span(&node->shape, 2, MAX_AXES), node->attributes.is_reversed};
}

static Attention attention_of(const Node *node) {
  const int64_t *q = node->operands[ATTEND_Q]->shape.size,
                *v = node->operands[ATTEND_V]->shape.size;
  return (Attention){
      q[0], v[0], q[1], q[2], v[2], q[3], node->attributes.is_causal, node->attributes.has_mask};
}

// Fails if an index of this kernel might have been rounded on its way there.
static bool check_positions(const Kernel *kernel) {
  const AxisWork *axis = &kernel->axis;
  bool gives = result_type(kernel->op) == TYPE_POSITION;
  if (kernel->kind != KIND_AXIS || (!gives && operand_type(kernel->op, 1) != TYPE_ANY)) return true;
  DType dtype = gives ? kernel->outputs->dtype : kernel->inputs[1].dtype;
  int64_t count = gives || kernel->op == OP_GATHER ? axis->length : axis->result_length;
  if (dtype == DTYPE_F32 && count > LAST_EXACT_IN_F32) {
    return FAIL(
        FAILURE_SHAPE,
        "indices up to %.0f do not fit in f32, which is exact up to 2^24; give them as R integers",
        (double)count - 1);
  }
  return dtype != DTYPE_I32 || count <= INT32_MAX ||
         FAIL(FAILURE_SHAPE, "indices up to %.0f do not fit in 32 bits", (double)count - 1);
}

static bool emit_kernel(Compilation *compilation, const Step *step, Kernel *kernel) {
  const Node *node = step->members[0];
  size_t count = (size_t)step->input_count + (size_t)step->output_count;
  Access *accesses = region_zeroed(compilation->lasting, count, sizeof(Access));
  if (!accesses) return false;
  kernel->kind = node_kind(node);
  kernel->op = node->op;
  kernel->level = step->level;
  kernel->inputs = accesses;
  kernel->outputs = accesses + step->input_count;
  kernel->input_count = step->input_count;
  kernel->output_count = step->output_count;
  for (int i = 0; i < step->input_count; i++) *accesses++ = access_of(compilation, step->inputs[i]);
  for (int i = 0; i < step->output_count; i++) {
    *accesses++ = access_of(compilation, step->outputs[i]);
  }
  if (kernel->kind == KIND_ELEMENTWISE) emit_program(kernel, step);
  if (kernel->kind == KIND_PRODUCT) kernel->product = product_of(step, kernel->inputs);
  if (kernel->kind == KIND_WINDOW) emit_window(kernel, step);
  if (kernel->kind == KIND_AXIS || kernel->kind == KIND_QUANTIZED) {
    kernel->axis = axis_work_of(node);
  }
  for (int i = 0; (node->op == OP_CONCAT || node->op == OP_PAD) && i < step->input_count; i++) {
    kernel->inputs[i].outer_step = layout_outer_step(step->inputs[i], node->attributes.axis);
  }
  if (kernel->kind == KIND_RANDOM) kernel->draws = draws_of(node);
  if (kernel->kind == KIND_MATRIX) kernel->matrices = matrices_of(node);
  if (kernel->kind == KIND_ATTENTION) kernel->attention = attention_of(node);
  return check_positions(kernel) && (!step->stretch || emit_tiles(compilation, step, kernel));
}

// The body's constants follow those that the plan has so far.
static bool emit_loop(Compilation *compilation, const Step *step, const BodyPlans *plans,
                      Kernel *kernel) {
  const Plan *body = plans->whole;
  Plan *plan = compilation->plan;
  const LoopAttributes *attributes = &step->members[0]->attributes.loop;
  const Function *source = attributes->body.function;
  size_t bytes = dtype_bytes(plan->place.dtype),
         most = (size_t)step->input_count + (size_t)step->output_count;
  Loop *loop = &kernel->loop;
  *loop = (Loop){body,
                 attributes->turns,
                 attributes->is_reversed,
                 (int)attributes->condition,
                 (int)attributes->failure,
                 (int)attributes->goes_on,
                 (size_t)(plan->scalar_count + plan->constant_count) * bytes,
                 region_zeroed(compilation->lasting, most, sizeof(LoopSlot)),
                 0,
                 region_zeroed(compilation->lasting, FIRST_TENSOR_SLOT + most, sizeof(Storage)),
                 NULL,
                 NULL};
  if (!loop->slots || !loop->storages) return false;
  memcpy(plan->constants + (size_t)plan->constant_count * bytes, body->constants,
         (size_t)body->constant_count * bytes);
  plan->constant_count += body->constant_count;
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    bool is_input = i < step->input_count;
    if (!is_input && changed_operand(step->outputs[i - step->input_count]) != NONE) continue;
    const Access *access = &kernel->inputs[i]; // the outputs follow
    bool moves = !is_input || source->parameters.items[i].passing == PASS_BY_TURN;
    loop->slots[loop->slot_count++] =
        (LoopSlot){access, moves ? (size_t)(access->count / loop->turns) * bytes : 0};
  }
  plan->kernels_in_all += body->kernels_in_all;
  plan->kernel_runs += (double)loop->turns * body->kernel_runs;
  return plans->slice_turns == 0 || emit_groups(compilation, step, plans, loop);
}

static bool make_room_for_constants(Compilation *compilation, const BodyPlans *bodies) {
  Plan *plan = compilation->plan;
  int count = plan->constant_count;
  for (int i = 0; i < compilation->steps.count; i++) {
    count += bodies[i].whole ? bodies[i].whole->constant_count : 0;
  }
  if (count == plan->constant_count) return true;
  char *constants = region_zeroed(compilation->lasting, (size_t)count, sizeof(double));
  if (constants) {
    plan->constants =
        memcpy(constants, plan->constants, (size_t)plan->constant_count * sizeof(double));
  }
  return constants != NULL;
}

// Working memory lies after the values. Levels take turns with it.
static void place_scratch(Plan *plan) {
  const Device *device = plan->place.device;
  size_t start = plan->arena_bytes, next = start;
  for (int i = 0; i < plan->kernel_count; i++) {
    Kernel *kernel = &plan->kernels[i];
    if (i > 0 && kernel->level != kernel[-1].level) next = start;
    kernel->scratch = next;
    size_t bytes = kernel->kind == KIND_LOOP && !device->is_host
                       ? kernel->loop.body->arena_bytes
                       : device->scratch_bytes(device, kernel);
    next += (size_t)round_up((int64_t)bytes, CACHE_LINE);
    if (next > plan->arena_bytes) plan->arena_bytes = next;
  }
}

bool pass_emit(Compilation *compilation, const BodyPlans *bodies) {
  Plan *plan = compilation->plan;
  plan->kernels =
      region_zeroed(compilation->lasting, (size_t)compilation->steps.count, sizeof(Kernel));
  if (!plan->kernels || !make_room_for_constants(compilation, bodies)) return false;
  for (int i = 0; i < compilation->steps.count; i++) {
    const Step *step = compilation->steps.items[i];
    if (!bodies[i].whole && shape_count(&step->outputs[0]->shape) == 0) continue;
    Kernel *kernel = &plan->kernels[plan->kernel_count++];
    if (!emit_kernel(compilation, step, kernel) ||
        (bodies[i].whole && !emit_loop(compilation, step, &bodies[i], kernel))) {
      return false;
    }
  }
  plan->kernels_in_all += plan->kernel_count;
  plan->kernel_runs += plan->kernel_count;
  place_scratch(plan);
  return true;
}
