#include "graph/update.h"

#include "base/failure.h"
#include "graph/tape.h"

// The scalars that members share. The update rule's coefficients follow, each for every member.
enum { MAX_NORM, APPLIES, SUM_FACTOR, SHARED_COUNT };

int step_scalar_count(const StepSettings *step) {
  return SHARED_COUNT + MAX_COEFFICIENTS * (int)step->members;
}

void step_scalars(const StepSettings *step, double *scalars) {
  scalars[MAX_NORM] = step->max_norm;
  scalars[APPLIES] = step->calls_before + 1 >= step->window;
  scalars[SUM_FACTOR] = step->averages ? 1.0 / step->window : 1;
  for (int64_t member = 0; member < step->members; member++) {
    double own[SETTING_COUNT];
    for (int i = 0; i < SETTING_COUNT; i++) {
      own[i] = step->by_member[i] ? step->by_member[i][member] : step->settings[i];
    }
    UpdateRule rule = update_rule(step->op, own, step->step);
    for (int i = 0; i < MAX_COEFFICIENTS; i++) {
      scalars[SHARED_COUNT + i * step->members + member] = rule.coefficients[i];
    }
  }
}

int64_t step_structure(const StepSettings *step) {
  return step->members << 8 | update_terms(step->settings) << 2 | (step->window > 1) << 1 |
         (step->max_norm > 0);
}

typedef struct {
  Batch batch;
  const StepSettings *step;
  UpdateRule rule;
  int scalars[SHARED_COUNT], coefficients[MAX_COEFFICIENTS];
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

static void require(Builder *builder, int condition) {
  builder->guard = builder->guard == NONE
                       ? condition
                       : call(builder, OP_MULTIPLY, builder->guard, condition, NONE);
}

static void add_clipping(Builder *builder, const int *gradients, int count, Tensor *norm) {
  int size = trace_call(builder->batch.trace, OP_NORM, gradients, count, NO_ATTRIBUTES);
  trace_result(builder->batch.trace, size, norm);
  int total = trace_call(builder->batch.trace, OP_SUM, &size, 1, OVER_MEMBERS);
  builder->is_finite = call(builder, OP_IS_FINITE, total, NONE, NONE);
  builder->clip_factor = call(builder, OP_CLIP_FACTOR, size, builder->scalars[MAX_NORM], NONE);
  require(builder, builder->is_finite);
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
  memcpy(&operands[UPDATE_COEFFICIENTS], builder->coefficients, sizeof builder->coefficients);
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

static void add_scalars(Builder *builder) {
  const StepSettings *step = builder->step;
  Trace *trace = builder->batch.trace;
  double *scalars = memory_zeroed((size_t)step_scalar_count(step), sizeof(double));
  if (!scalars) {
    trace_fail(trace);
    return;
  }
  step_scalars(step, scalars);
  for (int i = 0; i < SHARED_COUNT; i++) builder->scalars[i] = trace_scalar(trace, scalars[i]);
  for (int i = 0; i < MAX_COEFFICIENTS; i++) {
    builder->coefficients[i] = trace_scalars(trace, scalars + SHARED_COUNT + i * step->members,
                                             shape_with_members(shape_scalar(), step->members));
  }
  memory_free(scalars);
}

static void add_step(Builder *builder, const Trainee *trainees, int count, int *entries,
                     Tensor *norm) {
  add_scalars(builder);
  bool accumulates = builder->step->window > 1;
  int *totals = entries, *gradients = entries + count;
  if (accumulates) require(builder, builder->scalars[APPLIES]);
  if (builder->step->checks) {
    require(builder,
            call(builder, OP_GREATER_EQUAL, batch_operand(&builder->batch, builder->step->checks),
                 trace_constant(builder->batch.trace, 0), NONE));
  }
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
  for (int i = 0; i < count; i++) {
    if (step->members > 1 && shape_members(&trainees[i].weight->shape) != step->members) {
      return FAIL(FAILURE_SHAPE,
                  "a hyperparameter has %.0f values, one for each member, but a parameter is %s",
                  (double)step->members, shape_text(&trainees[i].weight->shape).text);
    }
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
