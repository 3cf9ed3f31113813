#include "graph/tape.h"

#include "base/failure.h"

// A call's result; or, with OP_INPUT or OP_SCALAR, something from outside the tape.
typedef struct {
  Op op;
  Attributes attributes;
  int first_operand, count;
  Operand held;
  uint64_t serial;
  void *owner;
  bool requires_grad;
  bool is_copy; // the tensor has been written since, and `held` is a copy of its old value

  // For one backward pass.
  bool is_needed, is_reached; // its value is needed; the loss's gradient gets to it
  int entry;
} Value;

typedef struct Tape {
  struct Tape *outer;
  bool is_recording;
  ARRAY(Value) values;
  ARRAY(int) operands;  // of all values, one after the other
  ARRAY(int) arguments; // room for those of one value
  IndexMap value_of;
  ARRAY(Leaf) leaves;
  int loss;
} Tape;

static Tape outermost, *tape = &outermost;

// A tensor that is frozen or thawed on the way is two values, one with a gradient and one without.
static uint64_t key_of(const Tensor *tensor, bool requires_grad) {
  return 2 * tensor->serial + requires_grad;
}

void tape_set_recording(bool on) { tape->is_recording = on; }

bool tape_is_recording(void) { return tape->is_recording; }

void tape_clear(void) {
  while (tape->values.count > 0) {
    tensor_release(tape->values.items[--tape->values.count].held.tensor);
  }
  tape->operands.count = 0;
  index_map_clear(&tape->value_of);
}

bool tape_push(void) {
  Tape *inner = memory_zeroed(1, sizeof *inner);
  if (!inner) return false;
  inner->outer = tape;
  tape = inner;
  return true;
}

static void free_contents(void) {
  tape_clear();
  memory_free(tape->values.items);
  memory_free(tape->operands.items);
  memory_free(tape->arguments.items);
  memory_free(tape->leaves.items);
  index_map_free(&tape->value_of);
  *tape = (Tape){.outer = tape->outer};
}

void tape_pop(void) {
  Tape *inner = tape;
  if (!inner->outer) return;
  free_contents();
  tape = inner->outer;
  memory_free(inner);
}

void tape_shut_down(void) {
  while (tape->outer) tape_pop();
  free_contents();
}

// ---- Recording ----

static Value *operand_of(const Value *value, int index) {
  return &tape->values.items[tape->operands.items[value->first_operand + index]];
}

static int append(Value value, const int *operands, Tensor *tensor) {
  if (!ARRAY_RESERVE(tape->values, 1) || !ARRAY_RESERVE(tape->operands, value.count)) return NONE;
  value.first_operand = tape->operands.count;
  for (int i = 0; i < value.count; i++) tape->operands.items[tape->operands.count++] = operands[i];
  if (tensor) {
    if (!index_map_set(&tape->value_of, key_of(tensor, tensor->requires_grad),
                       tape->values.count)) {
      return NONE;
    }
    value.held.tensor = tensor_retain(tensor);
    value.serial = tensor->serial;
    value.owner = tensor->owner;
    value.requires_grad = tensor->requires_grad;
  }
  tape->values.items[tape->values.count] = value;
  return tape->values.count++;
}

static int value_of(Operand operand) {
  Tensor *tensor = operand.tensor;
  if (!tensor) return append((Value){.op = OP_SCALAR, .held = operand}, NULL, NULL);
  int found = index_map_get(&tape->value_of, key_of(tensor, tensor->requires_grad));
  if (found == NONE) return append((Value){.op = OP_INPUT}, NULL, tensor);
  const Value *old = &tape->values.items[found];
  if (!old->is_copy) return found;
  // The tensor has a new value, but its gradient still adds to that of the old one.
  bool continues = tensor->requires_grad && shape_equal(&tensor->shape, &old->held.tensor->shape);
  return append(continues ? (Value){.op = OP_COPY, .count = 1} : (Value){.op = OP_INPUT}, &found,
                tensor);
}

bool tape_note(const Call *call, Tensor *result) {
  if (!tape->is_recording || !result->requires_grad) return true;
  if (!ARRAY_RESERVE(tape->arguments, call->count)) return false;
  Value value = {.op = call->op, .attributes = call->attributes, .count = call->count};
  for (int i = 0; i < call->count; i++) {
    tape->arguments.items[i] = value_of(call->operands[i]);
    if (tape->arguments.items[i] == NONE) return false;
  }
  return append(value, tape->arguments.items, result) != NONE;
}

static bool keep_old_value(Value *value) {
  Tensor *tensor = value->held.tensor;
  Place place = place_settle(tensor_place(tensor));
  Tensor *copy = result_new(place, &tensor->shape, tensor->label);
  Batch batch;
  bool done = copy && batch_open(&batch, place, false);
  if (done) {
    int source = batch_operand(&batch, tensor);
    trace_result(batch.trace, trace_call(batch.trace, OP_COPY, &source, 1, NO_ATTRIBUTES), copy);
    done = batch_close(&batch, "copy for the tape");
  }
  tensor_release(done ? tensor : copy);
  if (done) value->held.tensor = copy;
  value->is_copy = done;
  return done;
}

bool tape_before_write(Tensor *tensor) {
  // A recorded write does not happen yet: outer tapes get their copies when it is replayed.
  for (Tape *each = tape; each; each = queue_is_diverted() ? NULL : each->outer) {
    for (int requires_grad = 0; requires_grad < 2; requires_grad++) {
      int found = index_map_get(&each->value_of, key_of(tensor, requires_grad));
      if (found == NONE || each->values.items[found].is_copy) continue;
      if (!keep_old_value(&each->values.items[found])) return false;
    }
  }
  return true;
}

// ---- Backward ----

bool tape_find_leaves(const Tensor *loss, Leaves *leaves) {
  if (shape_count(&loss->shape) != 1) {
    return FAIL(FAILURE_SHAPE, "the loss must be a scalar, not %s", shape_text(&loss->shape).text);
  }
  Value *values = tape->values.items;
  tape->leaves.count = 0;
  tape->loss = index_map_get(&tape->value_of, key_of(loss, true));
  for (int at = 0; at <= tape->loss; at++) {
    values[at].is_needed = values[at].is_reached = at == tape->loss;
  }
  for (int at = tape->loss; at >= 0; at--) {
    const Value *value = &values[at];
    if (!value->is_reached) continue;
    for (int i = 0; i < value->count; i++) {
      Value *operand = operand_of(value, i);
      operand->is_needed = true;
      operand->is_reached |= operand->requires_grad && op_is_differentiable(value->op, i);
    }
  }
  for (int at = 0; at <= tape->loss; at++) {
    const Value *value = &values[at];
    if (!value->is_reached || value->op != OP_INPUT) continue;
    Leaf leaf = {value->serial, value->owner, value->held.tensor->shape, NULL, at};
    if (!ARRAY_APPEND(tape->leaves, leaf)) return false;
  }
  *leaves = (Leaves){tape->leaves.items, tape->leaves.count, place_settle(tensor_place(loss))};
  return true;
}

// Repeats a value's call in the trace, with its result marked as known: the compiler sees how it
// was made, and computes only the insides of composites again, where a gradient needs them.
static int replay_value(Batch *batch, const Value *value) {
  if (value->op == OP_SCALAR) return batch_number(batch, value->held.number);
  int known = batch_operand(batch, value->held.tensor);
  if (!value->is_reached) return known;
  int *arguments = tape->arguments.items;
  for (int i = 0; i < value->count; i++) arguments[i] = operand_of(value, i)->entry;
  int entry = value->op == OP_INPUT ? trace_call(batch->trace, OP_COPY, &known, 1, NO_ATTRIBUTES)
                                    : trace_call(batch->trace, (int)value->op, arguments,
                                                 value->count, value->attributes);
  return trace_known(batch->trace, entry, known);
}

bool tape_backward(const Leaves *leaves, bool fuses) {
  if (leaves->count == 0) return true;
  Batch batch;
  if (!batch_open(&batch, leaves->place, false)) return false;
  if (!fuses) batch.trace->is_unfused = true;
  Value *values = tape->values.items;
  for (int at = 0; at <= tape->loss; at++) {
    if (values[at].is_needed) values[at].entry = replay_value(&batch, &values[at]);
  }
  for (int i = 0; i < leaves->count; i++) {
    const Leaf *leaf = &leaves->items[i];
    if (!leaf->gradient) continue;
    int arguments[] = {values[tape->loss].entry, values[leaf->value].entry};
    int entry = trace_call(batch.trace, ENTRY_GRADIENT, arguments, 2, NO_ATTRIBUTES);
    trace_result(batch.trace, entry, leaf->gradient);
  }
  return batch_close(&batch, "backward");
}
