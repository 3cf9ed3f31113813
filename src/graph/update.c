#include "graph/update.h"

#include "graph/tape.h"

// The scalars after the update rule's coefficients.
enum { MAX_NORM = MAX_COEFFICIENTS, APPLIES, SUM_FACTOR };

void step_scalars(const StepSettings *step, double scalars[STEP_SCALAR_COUNT]) {
  UpdateRule rule = update_rule(step->op, step->settings, step->step);
  memcpy(scalars, rule.coefficients, sizeof rule.coefficients);
  scalars[MAX_NORM] = step->max_norm;
  scalars[APPLIES] = step->calls_before + 1 >= step->window;
  scalars[SUM_FACTOR] = step->averages ? 1.0 / step->window : 1;
}

unsigned step_structure(const StepSettings *step) {
  unsigned terms = update_rule(step->op, step->settings, 1).terms;
  return terms << 2 | (unsigned)(step->window > 1) << 1 | (unsigned)(step->max_norm > 0);
}

typedef struct {
  Batch batch;
  const StepSettings *step;
  UpdateRule rule;
  int scalars[STEP_SCALAR_COUNT];
  int is_finite, clip_factor; // NONE without clipping
  int guard;                  // NONE if the update always applies
} Builder;

static int call(Builder *builder, Op op, int a, int b, int c) {
  int arguments[] = {a, b, c};
  return trace_call(builder->batch.trace, (int)op, arguments, op_table[op].operand_count,
                    NO_ATTRIBUTES);
}

// The gradient summed over the window so far.
static int window_total(Builder *builder, const Trainee *trainee) {
  Batch *batch = &builder->batch;
  int gradient = trainee->gradient ? batch_operand(batch, trainee->gradient) : NONE;
  if (!trainee->sum) return gradient;
  int earlier = batch_target(batch, trainee->sum);
  return trainee->gradient ? call(builder, OP_ADD, earlier, gradient, NONE) : earlier;
}

static void add_clipping(Builder *builder, const int *gradients, int count, Tensor *norm) {
  int size = trace_call(builder->batch.trace, OP_NORM, gradients, count, NO_ATTRIBUTES);
  trace_result(builder->batch.trace, size, norm);
  builder->is_finite = call(builder, OP_IS_FINITE, size, NONE, NONE);
  builder->clip_factor = call(builder, OP_CLIP_FACTOR, size, builder->scalars[MAX_NORM], NONE);
  builder->guard = builder->guard == NONE
                       ? builder->is_finite
                       : call(builder, OP_MULTIPLY, builder->guard, builder->is_finite, NONE);
}

static void add_update(Builder *builder, const Trainee *trainee, int gradient) {
  Batch *batch = &builder->batch;
  int weight = batch_target(batch, trainee->weight), updated = weight;
  if (trainee->master) {
    updated = batch_target(batch, trainee->master);
    trace_call(batch->trace, OP_REFRESH_MASTER, (int[]){updated, weight}, 2,
               (Attributes){{trainee->weight->dtype}});
  }
  if (builder->clip_factor != NONE) {
    gradient = call(builder, OP_MULTIPLY, gradient, builder->clip_factor, NONE);
  }

  int unused = builder->scalars[0];
  int operands[UPDATE_OPERAND_COUNT] = {updated, gradient,
                                        builder->guard == NONE ? unused : builder->guard};
  for (int i = 0; i < MAX_STATES; i++) {
    operands[UPDATE_STATES + i] =
        builder->rule.uses_state[i] ? batch_target(batch, trainee->states[i]) : unused;
  }
  memcpy(&operands[UPDATE_COEFFICIENTS], builder->scalars, MAX_COEFFICIENTS * sizeof(int));
  Attributes terms = {{builder->rule.terms | (builder->guard == NONE ? 0U : WITH_GUARD)}};
  trace_call(batch->trace, (int)builder->step->op, operands, UPDATE_OPERAND_COUNT, terms);
  if (trainee->master) call(builder, OP_ASSIGN, weight, updated, NONE);
}

// The call that ends a window leaves zeros for the next.
static void keep_total(Builder *builder, Tensor *sum, int total) {
  int kept = batch_target(&builder->batch, sum);
  total = call(builder, OP_CHOOSE, builder->scalars[APPLIES],
               trace_constant(builder->batch.trace, 0), total);
  if (builder->is_finite != NONE) total = call(builder, OP_CHOOSE, builder->is_finite, total, kept);
  call(builder, OP_ASSIGN, kept, total, NONE);
}

static void add_step(Builder *builder, const Trainee *trainees, int count, int *entries,
                     Tensor *norm) {
  double scalars[STEP_SCALAR_COUNT];
  step_scalars(builder->step, scalars);
  for (int i = 0; i < STEP_SCALAR_COUNT; i++) {
    builder->scalars[i] = trace_scalar(builder->batch.trace, scalars[i]);
  }

  bool accumulates = builder->step->window > 1;
  int *totals = entries, *gradients = entries + count;
  if (accumulates) builder->guard = builder->scalars[APPLIES];
  for (int i = 0; i < count; i++) {
    gradients[i] = totals[i] = window_total(builder, &trainees[i]);
    if (accumulates) {
      gradients[i] = call(builder, OP_MULTIPLY, totals[i], builder->scalars[SUM_FACTOR], NONE);
    }
  }
  if (builder->step->max_norm > 0) add_clipping(builder, gradients, count, norm);
  for (int i = 0; i < count; i++) {
    add_update(builder, &trainees[i], gradients[i]);
    if (trainees[i].sum) keep_total(builder, trainees[i].sum, totals[i]);
  }
}

bool update_parameters(const StepSettings *step, const Trainee *trainees, int count, Place place,
                       Tensor *norm) {
  if (count == 0) return true;
  for (int i = 0; i < count; i++) {
    if (!tape_before_write(trainees[i].weight)) return false;
  }
  Builder builder = {.step = step,
                     .rule = update_rule(step->op, step->settings, step->step),
                     .is_finite = NONE,
                     .clip_factor = NONE,
                     .guard = NONE};
  int *entries = memory_zeroed(2 * (size_t)count, sizeof(int));
  bool done = entries && batch_open(&builder.batch, place, true);
  if (done) {
    add_step(&builder, trainees, count, entries, norm);
    done = batch_close(&builder.batch, "optimizer step");
  }
  memory_free(entries);
  return done;
}
