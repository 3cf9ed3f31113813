#include "runtime/loop.h"

#include "base/failure.h"
#include "ir/body.h"
#include "runtime/checks.h"
#include "runtime/tape.h"

// A loop that takes longer than about this many nanoseconds can be interrupted.
static const double LONG_WORK = 2e7;

// A parameter that the caller has asked for. Any other is a tensor that the body has used.
typedef struct {
  Tensor *parameter;
  Operand operand;
  Passing passing;
  int entry, next;
} Declared;

typedef struct {
  int position; // among the loop's results
  Shape shape;
  DType label;
} Promised;

struct OpenLoop {
  Builder builder; // first, so that a body's Builder is an OpenLoop
  LoopAttributes attributes;
  bool has_tape, ends_early;
  ARRAY(Declared) declared;
  Tensor *turns_done, *turn; // made when they are first asked for

  // Once it is closed. The operands are retained.
  ARRAY(Operand) operands;
  ARRAY(Tensor *) differentiable;
  ARRAY(Promised) results;
};

static Body *body_of(const OpenLoop *loop) { return loop->attributes.body.recorded; }

// The loop or branch around an open one, or with NULL the innermost; NULL past the last.
static OpenLoop *loop_around(const OpenLoop *loop) {
  Builder *outer = loop ? loop->builder.outer : builder;
  return outer && outer->kind == BUILDS_BODY ? (OpenLoop *)outer : NULL;
}

const Reports *loop_reports(const OpenLoop *loop) { return &loop->builder.reports; }

// ---- Building the body ----

static bool open_tape(OpenLoop *loop, bool is_branch) {
  bool is_recording = tape_is_recording(), ignores_gradients = modes.ignores_gradients;
  if (!(loop->has_tape = tape_push())) return false;
  tape_set_recording(is_recording);
  modes.ignores_gradients = ignores_gradients;
  loop->builder.is_differentiated |= is_recording && !ignores_gradients;
  return !is_branch || tape_copy_outer();
}

static bool add_condition(OpenLoop *loop, Tensor *condition) {
  Batch batch;
  if (!batch_open(&batch, loop->builder.trace.place, false)) return false;
  batch_operand(&batch, condition);
  loop->attributes.condition = 0;
  loop->builder.members = larger(loop->builder.members, condition->shape.members);
  return batch_close(&batch, "branch");
}

OpenLoop *loop_open(Place place, int64_t turns, bool is_reversed, Tensor *condition) {
  if (turns > INT32_MAX) {
    failure_record(FAILURE_ARGUMENT, "a loop has fewer than 2^31 turns");
    return NULL;
  }
  OpenLoop *loop = queue_flush() ? memory_zeroed(1, sizeof *loop) : NULL;
  if (!loop) return NULL;
  loop->builder = (Builder){.kind = BUILDS_BODY, .trace = {.place = place}};
  loop->attributes = (LoopAttributes){{NULL}, turns, is_reversed, NONE, NONE, NONE, false};
  if (builder_open(&loop->builder) && open_tape(loop, condition) &&
      (!condition || add_condition(loop, condition))) {
    loop->builder.runs *= (double)turns;
    return loop;
  }
  loop_free(loop);
  return NULL;
}

static Tensor *declare(OpenLoop *loop, Operand operand, Passing passing, Shape shape) {
  Trace *trace = &loop->builder.trace;
  const Tensor *like = operand.tensor;
  if (!ARRAY_RESERVE(loop->declared, 1)) return NULL;
  if (like && dtype_is_quantized(like->dtype)) {
    failure_record(FAILURE_ARGUMENT, "a quantized tensor cannot change from turn to turn");
    return NULL;
  }
  Tensor *parameter = tensor_new_symbolic(trace->place, &shape, like ? like->label : DTYPE_I32);
  if (!parameter) return NULL;
  bool is_by_turn = passing == PASS_BY_TURN;
  if (like && like->label != DTYPE_I32) {
    parameter->dtype = is_by_turn && like->dtype == DTYPE_I32 ? integers_beside(trace->place.dtype)
                                                              : trace->place.dtype;
    parameter->is_bool = is_by_turn && like->is_bool;
    parameter->requires_grad =
        like->requires_grad || (!is_by_turn && loop->builder.is_differentiated);
  }
  Declared *declared = &loop->declared.items[loop->declared.count++];
  *declared = (Declared){parameter,
                         {like ? tensor_lasting(operand.tensor) : NULL, operand.number},
                         passing,
                         NONE,
                         NONE};
  if (like && !declared->operand.tensor) return NULL;
  declared->entry = trace_input(trace, parameter);
  return declared->entry == NONE ? NULL : parameter;
}

Tensor *loop_carry(OpenLoop *loop, Tensor *first, int64_t members) {
  Shape shape = shape_with_members(first->shape, larger(first->shape.members, members));
  return declare(loop, (Operand){first, 0}, PASS_CARRIED, shape);
}

void loop_may_end_early(OpenLoop *loop) { loop->ends_early = !loop->builder.is_differentiated; }

Tensor *loop_sequence(OpenLoop *loop, Tensor *all) {
  int axis = LAST_AXIS;
  while (axis > 1 && all->shape.size[axis] == 1) axis--;
  if (all->shape.size[axis] % loop->attributes.turns != 0) {
    failure_record(FAILURE_SHAPE, "the columns of %s cannot be cut into %.0f equal blocks",
                   shape_text(&all->shape).text, (double)loop->attributes.turns);
    return NULL;
  }
  Shape shape = shape_resized(all->shape, axis, all->shape.size[axis] / loop->attributes.turns);
  return declare(loop, (Operand){all, 0}, PASS_BY_TURN, shape);
}

Tensor *loop_turn(OpenLoop *loop) {
  Trace *trace = &loop->builder.trace;
  if (loop->turn) return loop->turn;
  if (!(loop->turns_done = declare(loop, (Operand){NULL, 0}, PASS_CARRIED, shape_matrix(1, 1)))) {
    return NULL;
  }
  Declared *done = &loop->declared.items[loop->declared.count - 1];
  done->next = trace_call(trace, OP_INTEGER_ADD, (int[]){done->entry, trace_constant(trace, 1)}, 2,
                          NO_ATTRIBUTES);
  if (!loop->attributes.is_reversed) {
    return loop->turn = trace->failed ? NULL : tensor_retain(loop->turns_done);
  }
  Tensor *turn = tensor_new_symbolic(trace->place, &loop->turns_done->shape, DTYPE_I32);
  int terms[] = {trace_constant(trace, (double)loop->attributes.turns - 1), done->entry};
  if (turn && trace_result(trace, trace_call(trace, OP_INTEGER_SUBTRACT, terms, 2, NO_ATTRIBUTES),
                           turn) != NONE) {
    return loop->turn = turn;
  }
  tensor_release(turn);
  return NULL;
}

bool loop_innermost_turn(Tensor **turn) {
  OpenLoop *loop = loop_around(NULL);
  while (loop && loop->attributes.turns == 1) loop = loop_around(loop);
  *turn = loop ? loop_turn(loop) : NULL;
  return *turn || !loop;
}

static int with_number(Trace *trace, Op op, int entry, double number) {
  return trace_call(trace, (int)op, (int[]){entry, trace_constant(trace, number)}, 2,
                    NO_ATTRIBUTES);
}

// Subtracting the count gives each turn its own key. That is exact in f32, since the count and the
// key's parts are below 2^24. In nested loops the key is scrambled between two counts; otherwise
// the turns (1, 2) and (2, 1) would get the same key.
static int key_for_count(Trace *trace, int key, int count, bool is_first) {
  if (!is_first) {
    key = trace_call(trace, OP_UNIFORM, &key, 1, (Attributes){.rows = 2, .columns = 1});
    key = with_number(trace, OP_MULTIPLY, key, LAST_EXACT_IN_F32);
  }
  return trace_call(trace, OP_SUBTRACT, (int[]){key, count}, 2, NO_ATTRIBUTES);
}

Tensor *loop_vary_key(Tensor *key) {
  Tensor *varied = result_new(builder->trace.place, &key->shape, DTYPE_F32);
  OpenLoop *loops[DEEPEST_BUILDER];
  int count = 0;
  bool done = varied != NULL;
  for (OpenLoop *loop = loop_around(NULL); done && loop; loop = loop_around(loop)) {
    if (loop->attributes.turns > 1) done = loop_turn(loops[count++] = loop) != NULL;
  }
  Batch batch;
  if (done && (done = batch_open(&batch, builder->trace.place, false))) {
    Trace *trace = batch.trace;
    int given = batch_operand(&batch, key), entry = given;
    while (count-- > 0) {
      int turn = batch_operand(&batch, loops[count]->turn);
      if (loops[count]->attributes.turns > LAST_EXACT_IN_F32) {
        entry = key_for_count(trace, entry,
                              with_number(trace, OP_INTEGER_DIVIDE, turn, LAST_EXACT_IN_F32),
                              entry == given);
        turn = with_number(trace, OP_INTEGER_REMAINDER, turn, LAST_EXACT_IN_F32);
      }
      entry = key_for_count(trace, entry, turn, entry == given);
    }
    trace_result(trace, trace_call(trace, OP_COPY, &entry, 1, NO_ATTRIBUTES), varied);
    done = batch_close(&batch, "key");
  }
  if (done) return varied;
  tensor_release(varied);
  return NULL;
}

// ---- Closing it ----

static bool add_values(OpenLoop *loop, Body *draft, Tensor *const *values, int count) {
  Batch batch;
  if (!ARRAY_RESERVE(loop->results, count) || !ARRAY_RESERVE(draft->outputs, count) ||
      !batch_open(&batch, loop->builder.trace.place, false)) {
    return false;
  }
  Declared *carry = loop->declared.items, *end = carry + loop->declared.count;
  for (int i = 0; i < count; i++) {
    while (carry < end &&
           (carry->passing != PASS_CARRIED || carry->parameter == loop->turns_done)) {
      carry++;
    }
    Shape shape =
        shape_with_members(values[i]->shape, larger(values[i]->shape.members,
                                                    carry < end ? carry->parameter->shape.members
                                                                : loop->builder.members));
    if (carry < end && !shape_equal(&shape, &carry->parameter->shape)) {
      failure_record(FAILURE_SHAPE, "a carry must keep its shape, but it goes from %s to %s",
                     shape_text(&carry->parameter->shape).text, shape_text(&shape).text);
      trace_fail(batch.trace);
    }
    if (carry < end && carry->parameter->label == DTYPE_I32 && values[i]->label != DTYPE_I32) {
      failure_record(FAILURE_ARGUMENT, "a carry that starts as integers must stay so");
      trace_fail(batch.trace);
    }
    int entry = batch_operand(&batch, values[i]);
    entry = values[i]->shape.members == shape.members
                ? trace_call(batch.trace, OP_COPY, &entry, 1, NO_ATTRIBUTES)
                : trace_filled(batch.trace, entry, &shape);
    Promised result = {NONE, shape,
                       dtype_is_quantized(values[i]->label) ? DTYPE_F32 : values[i]->label};
    if (carry < end) {
      if (result.label == DTYPE_I32) result.label = carry->parameter->label;
      carry++->next = entry;
    } else {
      result.shape = shape_of_turns(&shape, loop->attributes.turns);
      if (!shape_check(&result.shape)) trace_fail(batch.trace);
      draft->outputs.items[draft->outputs.count++] = entry;
    }
    loop->results.items[loop->results.count++] = result;
  }
  bool is_long =
      loop->builder.work * (double)loop->attributes.turns > LONG_WORK && loop->attributes.turns > 1;
  if (is_long && !is_listing()) {
    const Report *report = report_of(CHECK_STOPS, 1);
    report ? batch_state(&batch, report->parts[REPORT_SITE]) : trace_fail(batch.trace);
  }
  return batch_close(&batch, "loop");
}

static bool add_parameter(OpenLoop *loop, Body *draft, BodyParameter parameter, Operand operand) {
  if (!ARRAY_APPEND(draft->parameters, parameter) || !ARRAY_APPEND(loop->operands, operand)) {
    return false;
  }
  tensor_retain(operand.tensor);
  bool is_differentiable = parameter.has_gradient && operand.tensor->requires_grad;
  return !is_differentiable || ARRAY_APPEND(loop->differentiable, operand.tensor);
}

static bool list_parameters(OpenLoop *loop, Body *draft, Tensor *const *values, int count) {
  const Trace *trace = &loop->builder.trace;
  const Declared *declared = loop->declared.items, *end = declared + loop->declared.count;
  const Tensor *failure = failure_in(&outermost_builder()->reports);
  int carries = 0;
  for (const Binding *binding = trace->bindings.items;
       binding < trace->bindings.items + trace->bindings.count; binding++) {
    if (trace->entries.items[binding->entry].op != OP_INPUT) continue;
    Tensor *tensor = binding->tensor;
    BodyParameter parameter = {binding->entry, binding->entry,
                               binding->is_written ? PASS_CARRIED : PASS_WHOLE, tape_holds(tensor)};
    for (int i = 0; i < count; i++) {
      parameter.has_gradient |= values[i]->serial == tensor->serial && tensor->requires_grad;
    }
    Operand operand = {tensor, 0};
    if (declared < end && declared->parameter == tensor) {
      parameter.passing = (int)declared->passing;
      parameter.next = declared->next;
      operand = declared->operand;
      if (declared++->passing == PASS_CARRIED && tensor != loop->turns_done) {
        loop->results.items[carries++].position = draft->parameters.count;
      }
    }
    parameter.has_gradient &= loop->builder.is_differentiated && operand.tensor;
    if (tensor == failure) loop->attributes.failure = draft->parameters.count;
    if (!add_parameter(loop, draft, parameter, operand)) return false;
  }
  if (loop->ends_early) loop->attributes.goes_on = loop->results.items[0].position;
  for (int i = carries; i < count; i++) {
    loop->results.items[i].position = draft->parameters.count + i - carries;
  }
  return true;
}

static void end_body(OpenLoop *loop) {
  if (loop->has_tape) tape_pop();
  loop->has_tape = false;
  builder_close(&loop->builder);
}

bool loop_close(OpenLoop *loop, Tensor *const *values, int count) {
  Trace *trace = &loop->builder.trace;
  Body draft = {0};
  bool done = add_values(loop, &draft, values, count) &&
              list_parameters(loop, &draft, values, count) &&
              ARRAY_RESERVE(draft.entries, trace->entries.count) &&
              ARRAY_RESERVE(draft.arguments, trace->arguments.count);
  for (int i = 0; done && i < trace->entries.count; i++) {
    draft.entries.items[draft.entries.count] = trace->entries.items[i];
    draft.entries.items[draft.entries.count++].slot = NONE;
  }
  for (int i = 0; done && i < trace->arguments.count; i++) {
    draft.arguments.items[draft.arguments.count++] = trace->arguments.items[i];
  }
  done = done && (loop->attributes.body.recorded = body_intern(&draft));
  body_clear(&draft);
  end_body(loop);
  if (builder) builder->work += loop->builder.work * (double)loop->attributes.turns;
  return done;
}

Shape loop_result_shape(const OpenLoop *loop, int index) {
  return loop->results.items[index].shape;
}

DType loop_result_label(const OpenLoop *loop, int index) {
  return loop->results.items[index].label;
}

const Tensor *loop_differentiable_operand(const OpenLoop *loop, int index) {
  return index < loop->differentiable.count ? loop->differentiable.items[index] : NULL;
}

// ---- Running it ----

static Call call_of(const OpenLoop *loop) {
  return (Call){OP_LOOP,
                loop->operands.items,
                loop->operands.count,
                {.loop = loop->attributes},
                "loop",
                .place = loop->builder.trace.place};
}

// To the tape, an operand that the body only reads without a gradient is a constant.
static bool note_loop(OpenLoop *loop, Tensor *whole) {
  Call call = call_of(loop);
  bool *were_needed = memory_zeroed((size_t)call.count, sizeof(bool));
  if (!were_needed) return false;
  for (int i = 0; i < call.count; i++) {
    were_needed[i] = call.operands[i].tensor && call.operands[i].tensor->requires_grad;
  }
  for (int i = 0; i < call.count; i++) {
    if (were_needed[i]) call.operands[i].tensor->requires_grad = false;
  }
  for (int i = 0; i < loop->differentiable.count; i++) {
    loop->differentiable.items[i]->requires_grad = true;
  }
  bool done = tape_note(&call, whole);
  for (int i = 0; i < call.count; i++) {
    if (were_needed[i]) call.operands[i].tensor->requires_grad = true;
  }
  memory_free(were_needed);
  return done;
}

static bool add_loop(OpenLoop *loop, Tensor *const *results, int *arguments, bool writes) {
  Call call = call_of(loop);
  const Body *body = body_of(loop);
  Batch batch;
  if (!batch_open(&batch, call.place, writes)) return false;
  for (int i = 0; i < call.count; i++) {
    bool is_state = body_writes(&body->parameters.items[i]);
    arguments[i] = is_state ? batch_state(&batch, call.operands[i].tensor)
                            : batch_value(&batch, call.operands[i]);
  }
  call.attributes.loop.writes = true;
  int entry = trace_call(batch.trace, OP_LOOP, arguments, call.count, call.attributes);
  for (int i = 0; i < loop->results.count; i++) {
    int result = trace_call(batch.trace, OP_RESULT, &entry, 1,
                            (Attributes){.position = loop->results.items[i].position});
    if (builder && builder->is_differentiated && !results[i]->requires_grad) {
      result = trace_call(batch.trace, OP_DETACH, &result, 1, NO_ATTRIBUTES);
    }
    trace_result(batch.trace, result, results[i]);
  }
  return batch_close(&batch, call.name);
}

bool loop_run(OpenLoop *loop, Tensor *const *results) {
  const Body *body = body_of(loop);
  Tensor *whole =
      tensor_new_symbolic(loop->builder.trace.place, &(Shape){{1, 1, 1, 1, 1, 1}, 1, 0}, DTYPE_F32);
  int *arguments = memory_zeroed((size_t)loop->operands.count, sizeof(int));
  bool done = whole && arguments, writes = false;
  if (done) whole->requires_grad = loop->differentiable.count > 0 && !modes.ignores_gradients;
  for (int i = 0; done && i < loop->results.count; i++) {
    results[i]->requires_grad = whole->requires_grad && results[i]->label != DTYPE_I32;
    results[i]->is_leaf = !results[i]->requires_grad;
  }
  done = done && note_loop(loop, whole);
  for (int i = 0; done && i < loop->operands.count; i++) {
    if (!body_writes(&body->parameters.items[i])) continue;
    writes = true;
    done = tape_before_write(loop->operands.items[i].tensor);
  }
  done = done && add_loop(loop, results, arguments, writes);
  for (int i = 0; done && i < loop->results.count; i++) {
    Call pick = {OP_RESULT,
                 &(Operand){whole, 0},
                 1,
                 {.position = loop->results.items[i].position},
                 .name = "loop"};
    done = tape_note(&pick, results[i]);
  }
  memory_free(arguments);
  tensor_release(whole);
  return done;
}

void loop_free(OpenLoop *loop) {
  if (!loop) return;
  end_body(loop);
  for (int i = 0; i < loop->declared.count; i++) {
    tensor_release(loop->declared.items[i].parameter);
    tensor_release(loop->declared.items[i].operand.tensor);
  }
  for (int i = 0; i < loop->operands.count; i++) tensor_release(loop->operands.items[i].tensor);
  tensor_release(loop->turn);
  builder_free(&loop->builder);
  body_release(body_of(loop));
  memory_free(loop->declared.items);
  memory_free(loop->operands.items);
  memory_free((void *)loop->differentiable.items);
  memory_free(loop->results.items);
  memory_free(loop);
}
