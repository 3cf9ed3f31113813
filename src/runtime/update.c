#include "runtime/update.h"

#include "base/failure.h"
#include "runtime/tape.h"

// The entries that all parameters share. A condition is NONE if it always holds.
typedef struct {
  Batch batch;
  const OptimizerStep *step;
  int coefficients[MAX_COEFFICIENTS];
  int counts;      // the condition that the call is not skipped
  int ends;        // that it ends the window
  int applies;     // both
  int clip_factor; // or NONE
} Shared;

static int call(Shared *shared, Op op, int a, int b, int c) {
  return trace_call(shared->batch.trace, (int)op, (int[]){a, b, c}, op_table[op].operand_count,
                    NO_ATTRIBUTES);
}

static int constant(Shared *shared, double number) {
  return trace_constant(shared->batch.trace, number);
}

static int both(Shared *shared, int a, int b) {
  return a == NONE ? b : b == NONE ? a : call(shared, OP_MULTIPLY, a, b, NONE);
}

static int or_one(Shared *shared, int condition) {
  return condition == NONE ? constant(shared, 1) : condition;
}

// Writes `value` to `target`, or 0 if the call ends the window. A population's window goes on when
// a member skips the call, so then only `is_members_own` values stay.
static void keep_in_window(Shared *shared, Tensor *target, int value, bool is_members_own) {
  const OptimizerStep *step = shared->step;
  bool skips_members = step->is_allowed || (step->norm && step->norm->shape.members > 1);
  int kept = batch_target(&shared->batch, target);
  if (skips_members && is_members_own) value = call(shared, OP_CHOOSE, shared->counts, value, kept);
  value = call(shared, OP_CHOOSE, shared->ends, constant(shared, 0), value);
  if (!skips_members && shared->counts != NONE) {
    value = call(shared, OP_CHOOSE, shared->counts, value, kept);
  }
  call(shared, OP_ASSIGN, kept, value, NONE);
}

static void add_coefficients(Shared *shared) {
  const OptimizerStep *step = shared->step;
  int arguments[SETTING_COUNT + 1];
  for (int i = 0; i < SETTING_COUNT; i++) {
    arguments[i] = batch_value(&shared->batch, step->settings[i]);
  }
  int number = batch_value(&shared->batch, step->earlier_steps);
  if (step->steps) {
    number = call(shared, OP_ADD, number, batch_target(&shared->batch, step->steps), NONE);
  }
  arguments[SETTING_COUNT] = call(shared, OP_ADD, number, constant(shared, 1), NONE);
  for (int i = 0; i < MAX_COEFFICIENTS; i++) {
    shared->coefficients[i] =
        trace_call(shared->batch.trace, OP_COEFFICIENT, arguments, SETTING_COUNT + 1,
                   (Attributes){.update = step->op, .coefficient = i});
  }
}

// The gradient summed over the window so far.
static int window_total(Shared *shared, const Trainee *trainee) {
  int gradient = trainee->gradient ? batch_operand(&shared->batch, trainee->gradient) : NONE;
  if (!trainee->sum) return gradient;
  int earlier = batch_target(&shared->batch, trainee->sum);
  return trainee->gradient ? call(shared, OP_ADD, earlier, gradient, NONE) : earlier;
}

static void add_clipping(Shared *shared, const int *gradients, int count) {
  int norm = trace_call(shared->batch.trace, OP_NORM, gradients, count, NO_ATTRIBUTES);
  trace_result(shared->batch.trace, norm, shared->step->norm);
  shared->counts = both(shared, shared->counts, call(shared, OP_IS_FINITE, norm, NONE, NONE));
  shared->clip_factor =
      call(shared, OP_CLIP_FACTOR, norm, batch_value(&shared->batch, shared->step->max_norm), NONE);
}

static void add_update(Shared *shared, const Trainee *trainee, int gradient) {
  Batch *batch = &shared->batch;
  const OptimizerStep *step = shared->step;
  int weight = batch_target(batch, trainee->weight), updated = weight, guard = shared->applies;
  if (trainee->master) {
    updated = batch_target(batch, trainee->master);
    trace_call(batch->trace, OP_REFRESH_MASTER, (int[]){updated, weight}, 2,
               (Attributes){.dtype = trainee->weight->label});
  }
  if (shared->clip_factor != NONE) {
    gradient = call(shared, OP_MULTIPLY, gradient, shared->clip_factor, NONE);
  }
  if (!trainee->gradient) guard = both(shared, guard, batch_target(batch, trainee->has_sum));

  int unused = shared->coefficients[0];
  int operands[UPDATE_OPERAND_COUNT] = {updated, gradient, guard == NONE ? unused : guard};
  for (int i = 0; i < MAX_STATES; i++) {
    operands[UPDATE_STATES + i] = update_uses_state(step->op, step->terms, i)
                                      ? batch_target(batch, trainee->states[i])
                                      : unused;
  }
  memcpy(&operands[UPDATE_COEFFICIENTS], shared->coefficients, sizeof shared->coefficients);
  Attributes terms = {.terms = step->terms | (guard == NONE ? 0U : WITH_GUARD)};
  trace_call(batch->trace, (int)step->op, operands, UPDATE_OPERAND_COUNT, terms);
  if (trainee->master) call(shared, OP_ASSIGN, weight, updated, NONE);
}

static void add_step(Shared *shared, const Trainee *trainees, int count, int *entries) {
  const OptimizerStep *step = shared->step;
  Batch *batch = &shared->batch;
  int *totals = entries, *gradients = entries + count, calls = NONE;
  add_coefficients(shared);
  if (step->is_allowed) shared->counts = batch_operand(batch, step->is_allowed);
  if (step->window > 1) {
    calls = call(shared, OP_ADD, batch_value(batch, step->calls), constant(shared, 1), NONE);
    shared->ends = call(shared, OP_GREATER_EQUAL, calls, batch_number(batch, step->window), NONE);
  }
  int share = step->window > 1 && step->averages ? batch_number(batch, 1.0 / step->window) : NONE;
  for (int i = 0; i < count; i++) {
    gradients[i] = both(shared, totals[i] = window_total(shared, &trainees[i]), share);
  }
  if (step->norm) add_clipping(shared, gradients, count);
  shared->applies = both(shared, shared->counts, shared->ends);
  for (int i = 0; i < count; i++) {
    const Trainee *trainee = &trainees[i];
    add_update(shared, trainee, gradients[i]);
    if (!trainee->sum) continue;
    keep_in_window(shared, trainee->sum, totals[i], true);
    keep_in_window(shared, trainee->has_sum,
                   trainee->gradient ? constant(shared, 1) : batch_target(batch, trainee->has_sum),
                   true);
  }
  if (step->is_applied) {
    trace_result(batch->trace, call(shared, OP_COPY, or_one(shared, shared->applies), NONE, NONE),
                 step->is_applied);
  }
  if (step->window > 1 && step->calls.tensor) {
    keep_in_window(shared, step->calls.tensor, calls, false);
  }
  if (step->steps) {
    int steps = batch_target(batch, step->steps);
    call(shared, OP_ASSIGN, steps,
         call(shared, OP_INTEGER_ADD, steps, or_one(shared, shared->applies), NONE), NONE);
  }
}

static bool check_members(const OptimizerStep *step, const Tensor *weight) {
  for (int i = 0; i < SETTING_COUNT + 2; i++) {
    const Tensor *given = i < SETTING_COUNT    ? step->settings[i].tensor
                          : i == SETTING_COUNT ? step->max_norm.tensor
                                               : step->is_allowed;
    if (!given || given->shape.members == 1 || given->shape.members == weight->shape.members) {
      continue;
    }
    return FAIL(FAILURE_SHAPE,
                "a hyperparameter has %.0f values, one for each member, but a parameter is %s",
                (double)given->shape.members, shape_text(&weight->shape).text);
  }
  return true;
}

bool update_parameters(const OptimizerStep *step, const Trainee *trainees, int count, Place place) {
  for (int i = 0; i < count; i++) {
    if (!check_members(step, trainees[i].weight) || !tape_before_write(trainees[i].weight)) {
      return false;
    }
  }
  Shared shared = {.step = step, .counts = NONE, .ends = NONE, .clip_factor = NONE};
  int *entries = memory_zeroed(2 * (size_t)count, sizeof(int));
  bool done = entries && batch_open(&shared.batch, place, true);
  if (done) {
    add_step(&shared, trainees, count, entries);
    done = batch_close(&shared.batch, "optimizer step");
  }
  memory_free(entries);
  return done;
}
