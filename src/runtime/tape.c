#include "ir/body.h"
#include "runtime/tape_state.h"

static Tape outermost;
Tape *tape = &outermost;

// A tensor that is frozen or thawed on the way is two values, one with a gradient and one without.
static uint64_t key_of(const Tensor *tensor, bool requires_grad) {
  return 2 * tensor->serial + requires_grad;
}

void tape_set_recording(bool on) { tape->is_recording = on; }

bool tape_is_recording(void) { return tape->is_recording; }

void tape_clear(void) {
  while (tape->values.count > 0) {
    const Value *value = &tape->values.items[--tape->values.count];
    tensor_release(value->held.tensor);
    tensor_release(value->sum);
    if (value->op == OP_LOOP) body_release(value->attributes.loop.body.recorded);
  }
  tape->operands.count = 0;
  index_map_clear(&tape->value_of);
}

bool tape_push(void) {
  Tape *inner = memory_zeroed(1, sizeof *inner);
  if (!inner) return false;
  inner->outer = tape;
  inner->outer_ignores_gradients = modes.ignores_gradients;
  modes.ignores_gradients = false;
  tape = inner;
  return true;
}

bool tape_copy_outer(void) {
  const Tape *outer = tape->outer;
  for (int at = 0; at < outer->values.count; at++) {
    Value value = outer->values.items[at];
    value.sum = NULL;
    bool has_key = value.held.tensor != NULL;
    if ((has_key && !index_map_set(&tape->value_of, 2 * value.serial + value.requires_grad, at)) ||
        tape_append(value, outer->operands.items + value.first_operand, NULL) == NONE) {
      tape_clear();
      return false;
    }
    tensor_retain(value.held.tensor);
  }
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
  modes.ignores_gradients = inner->outer_ignores_gradients;
  free_contents();
  tape = inner->outer;
  memory_free(inner);
}

void tape_shut_down(void) {
  while (tape->outer) tape_pop();
  free_contents();
}

// ---- Recording ----

int tape_position(const Tensor *tensor) {
  return index_map_get(&tape->value_of, key_of(tensor, true));
}

int tape_append(Value value, const int *operands, Tensor *tensor) {
  if (!ARRAY_RESERVE(tape->values, 1) || !ARRAY_RESERVE(tape->operands, value.count) ||
      !ARRAY_RESERVE(tape->arguments, value.count)) {
    return NONE;
  }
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
  if (value.op == OP_LOOP) value.attributes.loop.body.recorded->references++;
  tape->values.items[tape->values.count] = value;
  return tape->values.count++;
}

bool tape_holds(const Tensor *tensor) { return tape_position(tensor) != NONE; }

static int value_of(Operand operand) {
  Tensor *tensor = operand.tensor;
  if (!tensor) return tape_append((Value){.op = OP_SCALAR, .held = operand}, NULL, NULL);
  int found = index_map_get(&tape->value_of, key_of(tensor, tensor->requires_grad));
  if (found == NONE) return tape_append((Value){.op = OP_INPUT}, NULL, tensor);
  const Value *old = &tape->values.items[found];
  if (!old->is_copy) return found;
  // The tensor has a new value, but its gradient still adds to that of the old one.
  bool continues = tensor->requires_grad && shape_equal(&tensor->shape, &old->held.tensor->shape);
  return tape_append(continues ? (Value){.op = OP_COPY, .count = 1} : (Value){.op = OP_INPUT},
                     &found, tensor);
}

bool tape_note_hook(const Call *call, Tensor *result, void *hook) {
  if (!tape->is_recording || !result->requires_grad) return true;
  if (!ARRAY_RESERVE(tape->arguments, call->count)) return false;
  for (int i = 0; i < call->count; i++) {
    int position = value_of(call->operands[i]);
    if (position == NONE) return false;
    tape->arguments.items[i] = position;
  }
  Value value = {.op = hook ? VALUE_OF_HOOK : (int)call->op,
                 .attributes = call->attributes,
                 .count = call->count,
                 .name = call->name,
                 .hook = hook};
  return tape_append(value, tape->arguments.items, result) != NONE;
}

bool tape_note(const Call *call, Tensor *result) { return tape_note_hook(call, result, NULL); }

static bool keep_old_value(Value *value) {
  Tensor *tensor = value->held.tensor;
  Place place = place_settle(tensor_place(tensor));
  Tensor *copy = result_new(place, &tensor->shape, tensor->label);
  bool done = copy && queue_copy(copy, tensor, place, "copy for the tape");
  tensor_release(done ? tensor : copy);
  if (done) value->held.tensor = copy;
  value->is_copy = done;
  return done;
}

bool tape_before_write(Tensor *tensor) {
  // A recorded write does not happen yet: outer tapes get their copies when it is replayed.
  for (Tape *each = tape; each; each = is_building() ? NULL : each->outer) {
    for (int requires_grad = 0; requires_grad < 2; requires_grad++) {
      int found = index_map_get(&each->value_of, key_of(tensor, requires_grad));
      if (found == NONE || each->values.items[found].is_copy) continue;
      if (!keep_old_value(&each->values.items[found])) return false;
    }
  }
  return true;
}

bool tape_item(int index, TapeItem *item) {
  if (index >= tape->values.count) return false;
  const Value *value = &tape->values.items[index];
  *item = (TapeItem){value->name, value->held.tensor ? value->held.tensor->storage.bytes : 0,
                     value->is_copy,
                     value->op == OP_INPUT && value->requires_grad ? value->owner : value->hook};
  return true;
}
