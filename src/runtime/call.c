#include "runtime/call.h"

#include "base/failure.h"
#include "ir/types.h"
#include "runtime/tape.h"

// A recording's argument may be stored as integers under the label of a real.
static bool moves_integers(const Call *call) {
  bool has_any = false;
  for (int i = 0; i < call->count; i++) {
    const Tensor *tensor = call->operands[i].tensor;
    if (operand_type(call->op, i) != TYPE_MOVED) continue;
    bool is_integer =
        tensor && (tensor->label == DTYPE_I32 || (call->is_exact && tensor->dtype == DTYPE_I32));
    if (tensor ? !is_integer : !is_whole_number(call->operands[i].number)) return false;
    has_any |= is_integer;
  }
  return has_any;
}

static bool gives_bools(const Call *call) {
  TypeRule rule = result_type(call->op);
  if (rule != TYPE_MOVED && rule != TYPE_LOGIC) return rule == TYPE_BOOL;
  for (int i = 0; i < call->count; i++) {
    const Tensor *tensor = call->operands[i].tensor;
    bool counts = rule == TYPE_LOGIC || operand_type(call->op, i) == TYPE_MOVED;
    if (counts && !(tensor && tensor->is_bool)) return false;
  }
  return true;
}

bool call_check(Call *call) {
  static const Shape scalar = {{1, 1, 1, 1, 1, 1}, 1, 0};
  const Shape *few[MAX_OPERANDS];
  const Shape **shapes =
      call->count <= MAX_OPERANDS ? few : memory_zeroed((size_t)call->count, sizeof(Shape *));
  if (!shapes) return false;
  Place voted = {0};
  unsigned labels = 0;
  for (int i = 0; i < call->count; i++) {
    const Tensor *tensor = call->operands[i].tensor;
    shapes[i] = tensor ? &tensor->shape : &scalar;
    if (!tensor) continue;
    place_vote(&voted, tensor);
    // Indices, conditions and targets do not decide the result's precision.
    if (op_is_differentiable(call->op, i) || call->op == OP_DETACH) labels |= 1U << tensor->label;
  }
  if (call->is_exact) labels = 0;
  if (modes.absorbs && op_can_absorb(call->op)) call->attributes.absorbs = true;
  if (!call->place.device) call->place = place_settle(voted);
  call->result_label = labels == 1U << DTYPE_F16    ? DTYPE_F16
                       : labels == 1U << DTYPE_BF16 ? DTYPE_BF16
                                                    : DTYPE_F32;
  bool fits =
      op_shape(call->op, &(Signature){shapes, call->count, &call->attributes}, &call->shape);
  if (fits && result_type(call->op) != TYPE_REAL) {
    call->gives_bools = gives_bools(call);
    if (gives_integers(call->op, shapes[0], &call->attributes, moves_integers(call))) {
      call->result_label = DTYPE_I32;
    }
  }
  if (shapes != few) memory_free((void *)shapes);
  return fits;
}

static int add_call(Batch *batch, const Call *call, int target) {
  int few[MAX_OPERANDS] = {0};
  int *arguments =
      call->count <= MAX_OPERANDS ? few : memory_zeroed((size_t)call->count, sizeof(int));
  if (!arguments) return trace_fail(batch->trace);
  for (int i = 0; i < call->count; i++) {
    Operand operand = call->operands[i];
    // As data, a number would be a real.
    bool is_integer = !operand.tensor && (call->result_label == DTYPE_I32 ||
                                          operand_type(call->op, i) == TYPE_INTEGER);
    arguments[i] = i == target  ? batch_target(batch, operand.tensor)
                   : is_integer ? trace_constant(batch->trace, operand.number)
                                : batch_value(batch, operand);
  }
  int entry = trace_call(batch->trace, (int)call->op, arguments, call->count, call->attributes);
  if (arguments != few) memory_free(arguments);
  return entry;
}

bool call_needs_gradient(const Call *call) {
  for (int i = 0; !modes.ignores_gradients && i < call->count; i++) {
    const Tensor *tensor = call->operands[i].tensor;
    if (tensor && tensor->requires_grad && op_is_differentiable(call->op, i)) return true;
  }
  return false;
}

bool call_run(const Call *call, Tensor *result) {
  result->requires_grad = call_needs_gradient(call);
  result->is_leaf = !result->requires_grad;
  result->is_bool = call->gives_bools;
  Batch batch;
  if (!batch_open(&batch, call->place, false)) return false;
  int entry = add_call(&batch, call, NONE);
  if (builder && builder->is_differentiated &&
      !result->requires_grad) { // as a tape would leave it out
    entry = trace_call(batch.trace, OP_DETACH, &entry, 1, NO_ATTRIBUTES);
  }
  trace_result(batch.trace, entry, result);
  return batch_close(&batch, call->name) && tape_note(call, result);
}

Tensor *call_op(Call *call) {
  if (!call_check(call)) return NULL;
  Tensor *result = result_new(call->place, &call->shape, call->result_label);
  if (!result || call_run(call, result)) return result;
  tensor_release(result);
  return NULL;
}

bool call_aside(Call *call, Tensor *result) {
  Builder *open = builder;
  builder = NULL;
  bool done = call_check(call) && call_run(call, result);
  builder = open;
  return done;
}

Tensor *call_filled(Place place, const Shape *shape, double number) {
  Tensor *result = result_new(place, shape, DTYPE_F32);
  Batch batch;
  if (result && batch_open(&batch, place, false)) {
    trace_result(batch.trace, trace_filled(batch.trace, batch_number(&batch, number), shape),
                 result);
    if (batch_close(&batch, "fill")) return result;
  }
  tensor_release(result);
  return NULL;
}

// Each member needs memory of its own: a tensor that has members, or its own slices of a table.
static bool check_members(const Call *call, int target) {
  bool is_table = call->op == OP_SET_SLICES;
  const Shape *own = &call->operands[is_table ? 1 : target].tensor->shape;
  int64_t members = larger(call->shape.members, is_table && builder ? builder->members : 1);
  return own->members >= members ||
         FAIL(FAILURE_SHAPE, "%.0f members would write to one place: %s is %s", (double)members,
              is_table ? "idx" : "the tensor", shape_text(own).text);
}

static bool check_written_type(const Call *call, int target) {
  Operand value = call->operands[target == 0];
  return call->operands[target].tensor->label != DTYPE_I32 ||
         (value.tensor ? value.tensor->label == DTYPE_I32 : is_whole_number(value.number)) ||
         FAIL(FAILURE_ARGUMENT, "a tensor of integers cannot be given other numbers");
}

bool call_write(Call *call, int target) {
  Batch batch;
  if (!call_check(call) || !check_members(call, target) || !check_written_type(call, target) ||
      !tape_before_write(call->operands[target].tensor) || !batch_open(&batch, call->place, true)) {
    return false;
  }
  add_call(&batch, call, target);
  return batch_close(&batch, call->name);
}
