#include "base/failure.h"
#include "runtime/tape_state.h"

// The values from `first` to the tape's `last`, as they are repeated in a trace.
typedef struct {
  Batch batch;
  int first;
  uint64_t stamp;
} Stretch;

static Value *value_at(int position) { return &tape->values.items[position]; }

bool backward_begin(const Tensor *loss) {
  if (shape_count_each(&loss->shape) != 1) {
    return FAIL(FAILURE_SHAPE, "the loss must be a scalar, not %s", shape_text(&loss->shape).text);
  }
  tape->leaves.count = 0;
  tape->place = place_settle(tensor_place(loss));
  tape->loss = tape->last = tape_position(loss);
  for (int at = 0; at < tape->values.count; at++) {
    Value *value = value_at(at);
    value->is_reached = at == tape->loss;
    value->is_wanted = false;
    tensor_release(value->sum);
    value->sum = NULL;
  }
  return true;
}

// A tensor that was written between its uses has several values. Each passes its gradient to the
// one before, so the first has all of it.
static int first_position(const Tensor *tensor) {
  int at = tape_position(tensor);
  while (at != NONE && value_at(at)->op == OP_COPY) {
    int before = operand_position(value_at(at), 0);
    if (value_at(before)->serial != tensor->serial) break;
    at = before;
  }
  return at;
}

bool backward_want(const Tensor *tensor) {
  Leaf leaf = {tensor->serial, tensor->owner, tensor->shape, NULL, first_position(tensor)};
  if (leaf.value != NONE && !shape_equal(&leaf.shape, &value_at(leaf.value)->held.tensor->shape)) {
    leaf.value = NONE;
  }
  if (leaf.value != NONE) value_at(leaf.value)->is_wanted = true;
  return ARRAY_APPEND(tape->leaves, leaf);
}

// ---- One stretch as a trace ----

static int call(Stretch *stretch, int op, int a, int b, Attributes attributes) {
  return trace_call(stretch->batch.trace, op, (int[]){a, b}, b == NONE ? 1 : 2, attributes);
}

static int set_entry(const Stretch *stretch, Value *value, int entry) {
  value->entry_stamp = stretch->stamp;
  return value->entry = entry;
}

// A value from outside the stretch gets an entry of its own to take the gradient for.
static int entry_of(Stretch *stretch, Value *value) {
  if (value->entry_stamp == stretch->stamp) return value->entry;
  int entry = value->op == OP_SCALAR ? batch_number(&stretch->batch, value->held.number)
                                     : batch_operand(&stretch->batch, value->held.tensor);
  if (value->is_reached) {
    int copy = call(stretch, OP_COPY, entry, NONE, NO_ATTRIBUTES);
    entry = trace_known(stretch->batch.trace, copy, entry);
  }
  return set_entry(stretch, value, entry);
}

// Repeats a value's call, with its result marked as known: the compiler sees how it was made, and
// computes only the insides of composites again, where a gradient needs them.
static void repeat_call(Stretch *stretch, Value *value) {
  Trace *trace = stretch->batch.trace;
  int *arguments = tape->arguments.items;
  for (int i = 0; i < value->count; i++) {
    arguments[i] = entry_of(stretch, value_at(operand_position(value, i)));
  }
  // Gradients share one sweep only while their entries follow one another. And a result in half
  // precision may have vanished or overflowed, which would take its gradients with it.
  bool is_computed_again = value->op == ENTRY_GRADIENT || value->op == OP_LOOP ||
                           dtype_is_half(value->held.tensor->dtype);
  int known = is_computed_again ? NONE : batch_operand(&stretch->batch, value->held.tensor);
  int entry = trace_call(trace, value->op, arguments, value->count, value->attributes);
  set_entry(stretch, value, trace_known(trace, entry, known));
}

// Gives the entry whose gradient is the stretch's share: the loss, or else each value weighted by
// the gradient that later stretches found for it.
static int repeat_stretch(Stretch *stretch) {
  int objective = tape->last == tape->loss ? NONE : trace_constant(stretch->batch.trace, 0);
  for (int at = stretch->first; at <= tape->last; at++) {
    Value *value = value_at(at);
    if (!value->is_reached) continue;
    if (value->op != OP_INPUT) repeat_call(stretch, value);
    if (at == tape->loss) objective = entry_of(stretch, value);
    if (!value->sum) continue;
    int weighted = call(stretch, OP_MULTIPLY, entry_of(stretch, value),
                        batch_operand(&stretch->batch, value->sum), NO_ATTRIBUTES);
    int total = call(stretch, OP_SUM, weighted, NONE, ALL_AXES);
    total = call(stretch, OP_FROM_MEMBERS, total, NONE, NO_ATTRIBUTES);
    total = call(stretch, OP_SUM, total, NONE, ALL_AXES);
    objective = call(stretch, OP_ADD, objective, total, NO_ATTRIBUTES);
  }
  return objective;
}

static bool open_stretch(Stretch *stretch, int first) {
  static uint64_t last_stamp;
  *stretch = (Stretch){.first = first, .stamp = ++last_stamp};
  return batch_open(&stretch->batch, tape->place, false);
}

// ---- Hooks ----

static bool add_to_sum(Value *value, Tensor *gradient) {
  Operand terms[] = {{value->sum, 0}, {gradient, 0}};
  Call addition = {value->sum ? OP_ADD : OP_DETACH,
                   terms + !value->sum,
                   value->sum ? 2 : 1,
                   .name = "backward",
                   .place = tape->place,
                   .is_exact = true};
  Tensor *sum = call_op(&addition);
  if (!sum) return false;
  tensor_release(value->sum);
  value->sum = sum;
  value->is_reached = true;
  return true;
}

// A value keeps its gradient if it is wanted or a leaf, or if it lies before the stretch.
static bool list_keepers(Stretch *stretch) {
  for (int at = stretch->first; at <= tape->last; at++) {
    const Value *value = value_at(at);
    for (int i = 0; value->is_reached && i <= value->count; i++) {
      int position = i < value->count ? operand_position(value, i) : at;
      Value *keeper = value_at(position);
      bool keeps = position < stretch->first || keeper->is_wanted || keeper->op == OP_INPUT;
      if (!keeps || !keeper->is_reached || keeper->entry_stamp != stretch->stamp) continue;
      keeper->entry_stamp = 0; // listed once
      Leaf leaf = {.shape = keeper->held.tensor->shape, .value = position};
      if (!ARRAY_APPEND(tape->leaves, leaf)) return false;
    }
  }
  return true;
}

static bool run_stretch(int first) {
  Stretch stretch;
  if (!open_stretch(&stretch, first)) return false;
  int objective = repeat_stretch(&stretch), wanted = tape->leaves.count;
  if (!list_keepers(&stretch)) trace_fail(stretch.batch.trace);
  Leaf *keepers = tape->leaves.items + wanted;
  int count = tape->leaves.count - wanted;
  tape->leaves.count = wanted;
  for (int i = 0; i < count; i++) {
    int entry =
        call(&stretch, ENTRY_GRADIENT, objective, value_at(keepers[i].value)->entry, NO_ATTRIBUTES);
    keepers[i].gradient = result_new(tape->place, &keepers[i].shape, DTYPE_F32);
    if (!keepers[i].gradient) trace_fail(stretch.batch.trace);
    trace_result(stretch.batch.trace, entry, keepers[i].gradient);
  }
  bool done = batch_close(&stretch.batch, "backward");
  for (int i = 0; i < count; i++) {
    Value *value = value_at(keepers[i].value);
    if (keepers[i].value >= first) { // its earlier sum was part of the objective
      tensor_release(value->sum);
      value->sum = NULL;
    }
    done = done && add_to_sum(value, keepers[i].gradient);
    tensor_release(keepers[i].gradient);
  }
  return done;
}

static bool stop_at_hook(int at, Leaves *leaves) {
  Value *value = value_at(at);
  if (at < tape->last && !run_stretch(at + 1)) return false;
  if (at == tape->loss) {
    if (!(value->sum = call_filled(tape->place, &value->held.tensor->shape, 1))) return false;
  }
  tape->last = at - 1;
  *leaves = (Leaves){.hook = value->hook, .hook_gradient = value->sum};
  for (int i = 0; i < value->count; i++) {
    leaves->hook_is_outdated |= value_at(operand_position(value, i))->is_copy;
  }
  return true;
}

bool backward_give(int operand, Tensor *gradient) {
  Value *value = value_at(operand_position(value_at(tape->last + 1), operand));
  if (!shape_equal(&gradient->shape, &value->held.tensor->shape)) {
    return FAIL(FAILURE_SHAPE, "a gradient has shape %s, but its operand %s",
                shape_text(&gradient->shape).text, shape_text(&value->held.tensor->shape).text);
  }
  return !value->requires_grad || add_to_sum(value, gradient);
}

// ---- The pass ----

bool backward_advance(Leaves *leaves) {
  int deepest = INT32_MAX; // how far back the gradients reach that are differentiated again
  for (int at = tape->last; at >= 0; at--) {
    const Value *value = value_at(at);
    if (!value->is_reached) continue;
    if (value->op == VALUE_OF_HOOK) {
      return at < deepest
                 ? stop_at_hook(at, leaves)
                 : FAIL(FAILURE_ARGUMENT, "a gradient through %s() cannot be differentiated again",
                        value->name);
    }
    if (value->op == ENTRY_GRADIENT) {
      deepest = (int)smaller(deepest, operand_position(value, 1) + 1);
    }
    for (int i = 0; i < value->count; i++) {
      Value *operand = value_at(operand_position(value, i));
      operand->is_reached |= operand->requires_grad && (value->op == ENTRY_GRADIENT ||
                                                        op_is_differentiable((Op)value->op, i));
    }
  }
  bool were_named = tape->leaves.count > 0;
  for (int at = 0; !were_named && at <= tape->loss; at++) {
    const Value *value = value_at(at);
    if (!value->is_reached || value->op != OP_INPUT) continue;
    Leaf leaf = {value->serial, value->owner, value->held.tensor->shape, NULL, at};
    if (!ARRAY_APPEND(tape->leaves, leaf)) return false;
  }
  *leaves = (Leaves){tape->leaves.items, tape->leaves.count, .place = tape->place};
  return true;
}

static bool is_in_last_stretch(const Leaf *leaf) {
  return leaf->value != NONE && leaf->value <= tape->last && value_at(leaf->value)->is_reached;
}

bool backward_finish(const Leaves *leaves, bool fuses) {
  Stretch stretch;
  if (leaves->count == 0) return true;
  if (!open_stretch(&stretch, 0)) return false;
  Trace *trace = stretch.batch.trace;
  if (!fuses) trace->is_unfused = true;
  int objective = repeat_stretch(&stretch);
  for (const Leaf *leaf = leaves->items; leaf < leaves->items + leaves->count; leaf++) {
    if (!leaf->gradient || !is_in_last_stretch(leaf)) continue;
    int entry =
        call(&stretch, ENTRY_GRADIENT, objective, value_at(leaf->value)->entry, NO_ATTRIBUTES);
    trace_result(trace, entry, leaf->gradient);
  }
  for (const Leaf *leaf = leaves->items; leaf < leaves->items + leaves->count; leaf++) {
    if (!leaf->gradient || is_in_last_stretch(leaf)) continue;
    Tensor *sum = leaf->value == NONE ? NULL : value_at(leaf->value)->sum;
    int value = sum ? batch_operand(&stretch.batch, sum) : trace_constant(trace, 0);
    trace_result(trace,
                 sum ? call(&stretch, OP_COPY, value, NONE, NO_ATTRIBUTES)
                     : trace_filled(trace, value, &leaf->shape),
                 leaf->gradient);
  }
  return batch_close(&stretch.batch, "backward");
}

bool backward_all(const Tensor *loss, Tensor *const *tensors, int count, Tensor **gradients,
                  bool fuses) {
  Leaves leaves;
  for (int i = 0; i < count; i++) gradients[i] = NULL;
  if (!backward_begin(loss) || !backward_advance(&leaves)) return false;
  for (Leaf *leaf = leaves.items; leaf < leaves.items + leaves.count; leaf++) {
    int at = 0;
    while (at < count && tensors[at]->serial != leaf->serial) at++;
    if (at == count) continue;
    gradients[at] = leaf->gradient = result_new(leaves.place, &leaf->shape, DTYPE_F32);
    if (!leaf->gradient) return false;
  }
  return backward_finish(&leaves, fuses);
}

bool backward_note(const Leaves *leaves) {
  for (const Leaf *leaf = leaves->items; leaf < leaves->items + leaves->count; leaf++) {
    if (!tape->is_recording || modes.ignores_gradients || leaf->value == NONE ||
        !value_at(leaf->value)->is_reached) {
      continue;
    }
    leaf->gradient->requires_grad = true;
    leaf->gradient->is_leaf = false;
    Value value = {.op = ENTRY_GRADIENT, .count = 2, .name = "ag_gradients"};
    if (tape_append(value, (int[]){tape->loss, leaf->value}, leaf->gradient) == NONE) return false;
  }
  return true;
}
