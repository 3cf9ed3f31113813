// Optimizer steps. An optimizer is an R environment, read afresh at each step.
#include <limits.h>
#include <math.h>

#include "r/glue.h"

// The columns of an optimizer's `.kept`, a list matrix with a row for each parameter. A tensor in
// it is made, as zeros, when it is first needed.
enum { KEPT_MASTER = MAX_STATES, KEPT_SUM, KEPT_IN_WINDOW, KEPT_COLUMNS };

#define USES(setting) (1U << SETTING_##setting)

static const struct {
  const char *type;
  Op op;
  unsigned settings;
} types[] = {
    {"adam", OP_ADAM, USES(RATE) | USES(BETA1) | USES(BETA2) | USES(EPSILON) | USES(WEIGHT_DECAY)},
    {"adamw", OP_ADAM, USES(RATE) | USES(BETA1) | USES(BETA2) | USES(EPSILON) | USES(WEIGHT_DECAY)},
    {"sgd", OP_SGD, USES(RATE) | USES(MOMENTUM)},
    {"rmsprop", OP_RMSPROP,
     USES(RATE) | USES(ALPHA) | USES(EPSILON) | USES(WEIGHT_DECAY) | USES(MOMENTUM) |
         USES(CENTERED)},
};

// The fields: first those of the settings, in their order.
enum { TYPE = SETTING_COUNT, PARAMS, KEPT, STEPS, WINDOW, CALLS, AVERAGE, FIELD_COUNT };
static const char *const field_names[FIELD_COUNT] = {"lr",
                                                     "momentum",
                                                     "beta1",
                                                     "beta2",
                                                     "alpha",
                                                     "eps",
                                                     "weight_decay",
                                                     "centered",
                                                     ".type",
                                                     "params",
                                                     ".kept",
                                                     "t",
                                                     "accumulate_steps",
                                                     "accum_count",
                                                     "average"};
static SEXP fields[FIELD_COUNT];

void optimizers_start(void) {
  for (int i = 0; i < FIELD_COUNT; i++) fields[i] = Rf_install(field_names[i]);
}

static SEXP field_of(SEXP optimizer, int field) { return Rf_eval(fields[field], optimizer); }

static int count_in(SEXP optimizer, int field, int least) {
  return (int)smaller(as_count(field_of(optimizer, field), field_names[field], least), INT_MAX - 1);
}

static void set_count(SEXP optimizer, int field, int64_t count) {
  Rf_defineVar(fields[field], PROTECT(Rf_ScalarInteger((int)smaller(count, INT_MAX))), optimizer);
  UNPROTECT(1);
}

static double checked_setting(double number, Setting setting) {
  bool is_beta = setting == SETTING_BETA1 || setting == SETTING_BETA2;
  if (!isfinite(number) || number < 0 || (is_beta && number >= 1)) {
    stop(FAILURE_ARGUMENT, "%s must be %s, not %g", field_names[setting],
         is_beta ? "in [0, 1)" : "non-negative and finite", number);
  }
  return number;
}

// A setting is one number, or one for each member of a population.
static void read_setting(SEXP optimizer, Setting setting, StepSettings *step) {
  SEXP value = field_of(optimizer, (int)setting);
  const char *name = field_names[setting];
  if (setting == SETTING_CENTERED || TYPEOF(value) != REALSXP || XLENGTH(value) < 2) {
    step->settings[setting] = setting == SETTING_CENTERED
                                  ? as_flag(value, name)
                                  : checked_setting(as_number(value, name), setting);
    return;
  }
  SEXP params = field_of(optimizer, PARAMS);
  step->members =
      count_parameters(params) ? shape_members(&tensor_in(VECTOR_ELT(params, 0))->shape) : 1;
  if (XLENGTH(value) != step->members) {
    stop(FAILURE_ARGUMENT, "%s must be a single number%s, not %s", name,
         step->members > 1 ? " or one for each member" : "", describe(value));
  }
  step->by_member[setting] = REAL_RO(value);
  for (int64_t i = 0; i < step->members; i++) {
    step->settings[setting] =
        fmax(step->settings[setting], checked_setting(REAL_RO(value)[i], setting));
  }
}

StepSettings optimizer_settings(SEXP optimizer, SEXP max_grad_norm) {
  const char *type = CHAR(Rf_asChar(field_of(optimizer, TYPE)));
  int at = 0;
  while (at + 1 < LENGTH_OF(types) && strcmp(types[at].type, type) != 0) at++;
  StepSettings step = {.op = types[at].op,
                       .members = 1,
                       .step = count_in(optimizer, STEPS, 0) + 1,
                       .max_norm = max_grad_norm == R_NilValue ? 0 : Rf_asReal(max_grad_norm),
                       .window = count_in(optimizer, WINDOW, 1),
                       .calls_before = count_in(optimizer, CALLS, 0),
                       .averages = as_flag(field_of(optimizer, AVERAGE), "average")};
  for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
    if ((types[at].settings >> setting) & 1) read_setting(optimizer, setting, &step);
  }
  return step;
}

void optimizer_clear_gradients(SEXP optimizer) { clear_gradients(field_of(optimizer, PARAMS)); }

static bool ends_window(const StepSettings *step) { return step->calls_before + 1 >= step->window; }

bool optimizer_advance(SEXP optimizer, const StepSettings *step, int64_t times) {
  if (step->window > 1 || step->calls_before > 0) {
    set_count(optimizer, CALLS, ends_window(step) ? 0 : step->calls_before + 1);
  }
  if (ends_window(step) && step->op == OP_ADAM) {
    set_count(optimizer, STEPS, count_in(optimizer, STEPS, 0) + times);
  }
  return ends_window(step);
}

void stop_not_finite(void) {
  stop(FAILURE_ARGUMENT, "the gradients' norm is NaN or infinite, so the update was not applied");
}

void check_norm(Tensor *norm) {
  SEXP values = matrix_of(norm);
  for (R_xlen_t i = 0; i < XLENGTH(values); i++) {
    if (!isfinite(REAL(values)[i])) stop_not_finite();
  }
}

// ---- One step ----

typedef struct {
  StepSettings step;
  SEXP self, params, kept;
  int count;
  Place place;
} Optimizer;

static Optimizer open_optimizer(SEXP optimizer, SEXP max_grad_norm) {
  Optimizer opened = {optimizer_settings(optimizer, max_grad_norm),
                      optimizer,
                      field_of(optimizer, PARAMS),
                      field_of(optimizer, KEPT),
                      0,
                      {0}};
  opened.count = count_parameters(opened.params);
  if (TYPEOF(opened.kept) != VECSXP ||
      XLENGTH(opened.kept) != (R_xlen_t)opened.count * KEPT_COLUMNS) {
    stop(FAILURE_ARGUMENT, "an optimizer's params cannot be changed; make a new optimizer");
  }
  for (int i = 0; i < opened.count; i++) {
    place_vote(&opened.place, handle_to_parameter(VECTOR_ELT(opened.params, i)));
  }
  opened.place = place_settle(opened.place);
  if (queue_is_diverted()) opened.step.checks = capture_checks();
  return opened;
}

static R_xlen_t cell(const Optimizer *optimizer, int index, int column) {
  return index + (R_xlen_t)column * optimizer->count;
}

static Tensor *kept_tensor(const Optimizer *optimizer, int index, int column) {
  const Shape *shape = &tensor_in(VECTOR_ELT(optimizer->params, index))->shape;
  SEXP handle = VECTOR_ELT(optimizer->kept, cell(optimizer, index, column));
  if (handle == R_NilValue) {
    handle = handle_new(optimizer->place, shape, DTYPE_F32, ROLE_PARAMETER);
    must(tensor_fill_zeros(tensor_in(handle)));
    SET_VECTOR_ELT(optimizer->kept, cell(optimizer, index, column), handle);
  }
  if (!shape_equal(&as_tensor(handle, "the optimizer's state")->shape, shape)) {
    stop(FAILURE_SHAPE, "parameter %d is now %s, but its optimizer state is %s", index + 1,
         shape_text(shape).text, shape_text(&tensor_in(handle)->shape).text);
  }
  return handle_to_parameter(handle);
}

static bool is_in_window(const Optimizer *optimizer, int index) {
  return VECTOR_ELT(optimizer->kept, cell(optimizer, index, KEPT_IN_WINDOW)) != R_NilValue;
}

// Updates the parameters that have a handle in `gradients`. If it `sums`, the optimizer adds up the
// window's gradients itself, and a parameter counts that had one earlier in the window.
static void update(const Optimizer *optimizer, SEXP gradients, bool sums, Tensor *norm) {
  UpdateRule rule = update_rule(optimizer->step.op, optimizer->step.settings, 1);
  Trainee *trainees = (Trainee *)(void *)R_alloc((size_t)optimizer->count + 1, sizeof(Trainee));
  int count = 0;
  for (int i = 0; i < optimizer->count; i++) {
    SEXP gradient = VECTOR_ELT(gradients, i);
    if (gradient == R_NilValue && !(sums && is_in_window(optimizer, i))) continue;
    Trainee trainee = {.weight = tensor_in(VECTOR_ELT(optimizer->params, i)),
                       .gradient = gradient == R_NilValue ? NULL : tensor_in(gradient),
                       .sum = sums ? kept_tensor(optimizer, i, KEPT_SUM) : NULL};
    for (int state = 0; state < MAX_STATES; state++) {
      if (rule.uses_state[state]) trainee.states[state] = kept_tensor(optimizer, i, state);
    }
    if (dtype_is_half(stored_dtype(optimizer->place, trainee.weight->label))) {
      trainee.master = kept_tensor(optimizer, i, KEPT_MASTER);
    }
    trainees[count++] = trainee;
  }
  must(update_parameters(&optimizer->step, trainees, count, optimizer->place, norm));
  if (queue_is_diverted()) capture_note_step(optimizer->self, &optimizer->step);
  for (int i = 0; !queue_is_diverted() && i < optimizer->count; i++) {
    // accumulate_steps has been set to 1 in the middle of a window.
    if (!sums && is_in_window(optimizer, i)) {
      must(tensor_fill_zeros(kept_tensor(optimizer, i, KEPT_SUM)));
    }
    bool stays = !ends_window(&optimizer->step) &&
                 (is_in_window(optimizer, i) || VECTOR_ELT(gradients, i) != R_NilValue);
    SET_VECTOR_ELT(optimizer->kept, cell(optimizer, i, KEPT_IN_WINDOW),
                   stays ? Rf_ScalarLogical(TRUE) : R_NilValue);
  }
}

// Over a window the optimizer sums the gradients itself. `$grad` is a running sum too, but only
// since it was last cleared. So the optimizer's `.window` keeps, for each parameter, the era of its
// `$grad` at the last call, and the part of the sum that is from before that era.
enum { ERAS, EARLIER_SUMS };

static SEXP window_of(const Optimizer *optimizer) {
  SEXP name = Rf_install(".window");
  if (optimizer->step.calls_before > 0 && R_existsVarInFrame(optimizer->self, name)) {
    return Rf_eval(name, optimizer->self);
  }
  SEXP window = PROTECT(Rf_allocVector(VECSXP, 2));
  double *eras = REAL(SET_VECTOR_ELT(window, ERAS, Rf_allocVector(REALSXP, optimizer->count)));
  for (int i = 0; i < optimizer->count; i++) eras[i] = -1;
  SET_VECTOR_ELT(window, EARLIER_SUMS, Rf_allocVector(VECSXP, optimizer->count));
  Rf_defineVar(name, window, optimizer->self);
  UNPROTECT(1);
  return window;
}

// If the call `adds_grad`, this takes out of each sum what `$grad` is about to add again.
static void follow_window(const Optimizer *optimizer, bool adds_grad) {
  SEXP window = PROTECT(window_of(optimizer)), earlier = VECTOR_ELT(window, EARLIER_SUMS);
  double *eras = REAL(VECTOR_ELT(window, ERAS));
  for (int i = 0; i < optimizer->count; i++) {
    SEXP parameter = VECTOR_ELT(optimizer->params, i);
    SEXP sum = VECTOR_ELT(optimizer->kept, cell(optimizer, i, KEPT_SUM));
    own_gradient(parameter); // inside a captured function, this begins an era
    double era = (double)tensor_in(parameter)->gradient_era;
    bool has_terms = optimizer->step.calls_before > 0 && sum != R_NilValue;
    if (has_terms && era != eras[i]) {
      SET_VECTOR_ELT(earlier, i, run_on(sum, OP_DETACH, NO_ATTRIBUTES));
    } else if (has_terms && adds_grad && VECTOR_ELT(earlier, i) != R_NilValue) {
      assign_to(tensor_in(sum), VECTOR_ELT(earlier, i));
    } else if (has_terms && adds_grad) {
      must(tensor_prepare_write(tensor_in(sum)) && tensor_fill_zeros(tensor_in(sum)));
    }
    eras[i] = era;
  }
  UNPROTECT(1);
}

// Both mistakes leave a loop that runs, and a network that does not learn as it should.
static void warn_of_gradients(SEXP params, SEXP gradients, bool are_from_grad) {
  bool has_any = false, was_clipped = false;
  for (int i = 0; i < Rf_length(params); i++) {
    if (VECTOR_ELT(gradients, i) == R_NilValue) continue;
    has_any = true;
    was_clipped |= (tensor_in(VECTOR_ELT(params, i))->traits & TRAIT_CLIPPED) != 0;
  }
  if (!has_any) call_package("warn_of_idle_step", R_NilValue, R_NilValue);
  if (was_clipped && are_from_grad) {
    warn("unclipped", "clipping changed the result of backward(), but this step takes each $grad, "
                      "which is not clipped; pass that result, as in $step(grads)");
  }
}

SEXP ffi_optimizer_step(SEXP optimizer, SEXP grads) {
  caller = "$step";
  must(check_not_listing());
  check_waiting_loss();
  SEXP params = PROTECT(field_of(optimizer, PARAMS));
  SEXP gradients = PROTECT(ffi_gradient_tensors(params, grads));
  if (count_in(optimizer, CALLS, 0) == 0) warn_of_gradients(params, gradients, grads == R_NilValue);
  Optimizer opened = open_optimizer(optimizer, R_NilValue);
  if (opened.params != params) stop(FAILURE_ARGUMENT, "params changed in the middle of a step");
  bool sums = opened.step.window > 1;
  if (sums) {
    must(check_not_recording("counting accumulate_steps, unless ag_capture_step() does it,"));
    follow_window(&opened, grads == R_NilValue);
  }
  update(&opened, gradients, sums, NULL);
  UNPROTECT(2);
  return Rf_ScalarLogical(queue_is_diverted() || optimizer_advance(optimizer, &opened.step, 1));
}

// The gradients of `loss` for the optimizer's parameters alone.
static SEXP differentiate_for(const Optimizer *optimizer, const Tensor *loss) {
  SEXP gradients = PROTECT(Rf_allocVector(VECSXP, optimizer->count));
  Leaves leaves;
  must(backward_begin(loss));
  find_leaves(&leaves);
  SEXP serials = PROTECT(Rf_allocVector(REALSXP, leaves.count));
  for (int i = 0; i < leaves.count; i++) REAL(serials)[i] = (double)leaves.items[i].serial;
  const int *positions =
      INTEGER(PROTECT(Rf_match(PROTECT(serials_of(optimizer->params)), serials, 0)));
  bool reaches_any = false;
  for (int i = 0; i < leaves.count; i++) {
    if (positions[i] == 0) continue;
    SET_VECTOR_ELT(gradients, positions[i] - 1, gradient_for(&leaves, &leaves.items[i]));
    reaches_any = true;
  }
  if (!reaches_any) {
    stop(FAILURE_ARGUMENT, "the loss depends on none of the optimizer's parameters");
  }
  run_backward(&leaves);
  UNPROTECT(4);
  return gradients;
}

// The rest of a captured step once its function has run. Gives the norm's handle when clipping.
SEXP ffi_train_step(SEXP loss, SEXP optimizer, SEXP max_grad_norm) {
  caller = "ag_capture_step";
  Optimizer opened = open_optimizer(optimizer, max_grad_norm);
  SEXP gradients = PROTECT(differentiate_for(&opened, as_tensor(loss, "the loss")));
  clear_tape(); // so that the update need not copy the weights for it
  Shape scalar = shape_scalar();
  for (int i = 0; i < opened.count; i++) {
    SEXP gradient = VECTOR_ELT(gradients, i);
    if (gradient != R_NilValue) {
      scalar = shape_with_members(scalar, shape_members(&tensor_in(gradient)->shape));
    }
  }
  bool clips = max_grad_norm != R_NilValue;
  SEXP norm = PROTECT(clips ? handle_for_result(opened.place, &scalar, DTYPE_F32) : R_NilValue);
  update(&opened, gradients, opened.step.window > 1, clips ? tensor_in(norm) : NULL);
  if (!queue_is_diverted()) {
    if (clips) check_norm(tensor_in(norm));
    optimizer_advance(optimizer, &opened.step, 1);
    check_loss(tensor_in(loss));
  }
  UNPROTECT(2);
  return norm;
}
