// Optimizer steps. An optimizer is an R environment. An eager step reads it afresh, and a recorded
// one is wired to its fields.
#include <limits.h>
#include <math.h>

#include "r/glue.h"

// The columns of an optimizer's `.kept`, a list matrix with a row for each parameter. A tensor in
// it is made, as zeros, when it is first needed.
enum { KEPT_MASTER = MAX_STATES, KEPT_SUM, KEPT_HAS_SUM, KEPT_COLUMNS };

// The fields: first those that hold a setting.
typedef enum {
  LR,
  MOMENTUM,
  BETA1,
  BETA2,
  ALPHA,
  EPS,
  WEIGHT_DECAY,
  CENTERED,
  TYPE,
  PARAMS,
  KEPT,
  STEPS,
  WINDOW,
  CALLS,
  AVERAGE,
  SEEN,
  LIMIT,
  FIELD_COUNT
} Field;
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
                                                     "average",
                                                     ".seen",
                                                     "max_grad_norm"};
static SEXP fields[FIELD_COUNT];

// A setting with a `term` is left out of the update while it is 0.
static const struct {
  Setting setting;
  unsigned use, term;
} settings[CENTERED] = {
    [LR] = {SETTING_RATE, 0, 0},
    [MOMENTUM] = {SETTING_MOMENTUM, FIELD_IS_POSITIVE, WITH_MOMENTUM},
    [BETA1] = {SETTING_FIRST_TAKE, FIELD_IS_COMPLEMENT | FIELD_IS_POSITIVE, 0},
    [BETA2] = {SETTING_SECOND_TAKE, FIELD_IS_COMPLEMENT | FIELD_IS_POSITIVE, 0},
    [ALPHA] = {SETTING_SECOND_TAKE, FIELD_IS_COMPLEMENT, 0},
    [EPS] = {SETTING_EPSILON, 0, 0},
    [WEIGHT_DECAY] = {SETTING_WEIGHT_DECAY, FIELD_IS_POSITIVE, WITH_DECAY},
};

#define HAS(field) (1U << (field))

static const struct {
  const char *type;
  Op op;
  unsigned fields;
} types[] = {
    {"adam", OP_ADAM, HAS(LR) | HAS(BETA1) | HAS(BETA2) | HAS(EPS) | HAS(WEIGHT_DECAY)},
    {"adamw", OP_ADAM, HAS(LR) | HAS(BETA1) | HAS(BETA2) | HAS(EPS) | HAS(WEIGHT_DECAY)},
    {"sgd", OP_SGD, HAS(LR) | HAS(MOMENTUM)},
    {"rmsprop", OP_RMSPROP,
     HAS(LR) | HAS(ALPHA) | HAS(EPS) | HAS(WEIGHT_DECAY) | HAS(MOMENTUM) | HAS(CENTERED)},
};

void optimizers_start(void) {
  for (int i = 0; i < FIELD_COUNT; i++) fields[i] = Rf_install(field_names[i]);
}

static SEXP field_of(SEXP optimizer, Field field) { return Rf_eval(fields[field], optimizer); }

void optimizer_clear_gradients(SEXP optimizer) { clear_gradients(field_of(optimizer, PARAMS)); }

typedef struct {
  OptimizerStep step;
  SEXP self, params, kept;
  SEXP held; // a cell for the handles that `step` needs
  int count;
  int64_t members; // that every parameter has
  Place place;
} Optimizer;

static Tensor *hold(const Optimizer *optimizer, SEXP handle) {
  SETCAR(optimizer->held, Rf_cons(handle, CAR(optimizer->held)));
  return tensor_in(handle);
}

// ---- Reading its fields ----

static double checked(double number, const char *name, unsigned use) {
  bool is_beta = (use & FIELD_IS_COMPLEMENT) && (use & FIELD_IS_POSITIVE);
  if (!isfinite(number) || number < 0 || (is_beta && number >= 1) ||
      ((use & FIELD_IS_COMPLEMENT) && number > 1)) {
    stop_for(name, FAILURE_ARGUMENT, "must be %s, not %g",
             is_beta                     ? "in [0, 1)"
             : use & FIELD_IS_COMPLEMENT ? "in [0, 1]"
                                         : "non-negative and finite",
             number);
  }
  return use & FIELD_IS_COMPLEMENT ? 1 - number : number;
}

// One number, one for each member of a population, or a tensor. With a tensor, `number` is 0 only
// if the value is for every member.
static Operand as_setting(const Optimizer *optimizer, SEXP value, const char *name, unsigned use) {
  if (is_tensor(value)) {
    Operand given = as_limit(value, name);
    if (use & FIELD_IS_COMPLEMENT) {
      given.tensor = hold(
          optimizer, run_call(&(Call){OP_SUBTRACT, (Operand[]){{NULL, 1}, given}, .count = 2}));
    }
    return (Operand){given.tensor, 1};
  }
  if (!is_plain_numeric(value) || TYPEOF(value) == LGLSXP || XLENGTH(value) < 2) {
    return (Operand){NULL, checked(use & FIELD_IS_WHOLE ? (double)as_count(value, name, 0)
                                                        : as_number(value, name),
                                   name, use)};
  }
  if (XLENGTH(value) != optimizer->members) {
    stop_for(name, FAILURE_ARGUMENT, "must be a single number%s, not %s",
             optimizer->members > 1 ? " or one for each member" : "", describe(value));
  }
  SEXP numbers = PROTECT(Rf_allocVector(REALSXP, XLENGTH(value)));
  copy_numeric(REAL(numbers), DTYPE_F64, value);
  double largest = 0;
  for (R_xlen_t i = 0; i < XLENGTH(value); i++) {
    largest = fmax(largest, REAL(numbers)[i] = checked(REAL(numbers)[i], name, use));
  }
  Shape shape = shape_with_members(shape_scalar(), optimizer->members);
  Tensor *tensor =
      hold(optimizer, handle_of_numeric(numbers, &shape, optimizer->place, DTYPE_F32, ROLE_VALUE));
  UNPROTECT(1);
  return (Operand){tensor, largest};
}

static Operand read_field(const Optimizer *optimizer, SEXP object, Field field, unsigned use,
                          int64_t members) {
  SEXP value = PROTECT(peek_field(object, fields[field]));
  if (is_tensor(value) && is_building()) field_variable(object, fields[field], 0, 1, 1);
  Operand operand = as_setting(optimizer, value, field_names[field], use);
  bool is_left_out = (use & FIELD_IS_POSITIVE) && operand.number == 0;
  if (is_building() && is_left_out) {
    Rf_eval(fields[field], object); // a guard then finds when it is no longer 0
  } else if (is_building() && !is_tensor(value)) {
    SEXP variable = field_variable(object, fields[field], use, 1, members);
    if (variable != R_NilValue) operand.tensor = tensor_in(variable);
  }
  UNPROTECT(1);
  return operand;
}

static void read_counts(Optimizer *optimizer) {
  OptimizerStep *step = &optimizer->step;
  SEXP self = optimizer->self;
  step->window =
      (int)smaller(as_count(field_of(self, WINDOW), field_names[WINDOW], 1), INT_MAX - 1);
  if (step->window > 1 && is_building() && builder->members > 1) {
    stop(FAILURE_CAPTURE, "members count accumulate_steps together, so they cannot step in a "
                          "branch that each decides for itself");
  }
  step->averages = step->window > 1 && as_flag(field_of(self, AVERAGE), field_names[AVERAGE]);
  if (step->window > 1 || !is_building()) {
    step->calls = read_field(optimizer, self, CALLS, FIELD_IS_WHOLE | FIELD_IS_STATE, 1);
  }
  if (step->op != OP_ADAM) return;
  SEXP steps = peek_field(self, fields[STEPS]); // a tensor, if the program makes the optimizer too
  if (!is_tensor(steps)) {
    step->earlier_steps = read_field(optimizer, self, STEPS, FIELD_IS_WHOLE, optimizer->members);
  }
  if (is_building()) {
    step->steps =
        tensor_in(field_variable(self, fields[STEPS], FIELD_IS_TALLY, 1, optimizer->members));
  }
}

// `held` is protected.
static Optimizer open_optimizer(SEXP self, SEXP held, SEXP lr) {
  watch(self);
  Optimizer optimizer = {.self = self, field_of(self, PARAMS), field_of(self, KEPT), held};
  optimizer.count = count_parameters(optimizer.params);
  if (TYPEOF(optimizer.kept) != VECSXP ||
      XLENGTH(optimizer.kept) != (R_xlen_t)optimizer.count * KEPT_COLUMNS) {
    stop(FAILURE_ARGUMENT, "an optimizer's params cannot be changed; make a new optimizer");
  }
  optimizer.members = optimizer.count > 0 ? INT64_MAX : 1;
  for (int i = 0; i < optimizer.count; i++) {
    const Tensor *weight = handle_to_parameter(VECTOR_ELT(optimizer.params, i));
    place_vote(&optimizer.place, weight);
    optimizer.members = smaller(optimizer.members, weight->shape.members);
  }
  optimizer.place = place_settle(optimizer.place);

  const char *type = CHAR(Rf_asChar(field_of(self, TYPE)));
  int at = 0;
  while (at + 1 < LENGTH_OF(types) && strcmp(types[at].type, type) != 0) at++;
  OptimizerStep *step = &optimizer.step;
  step->op = types[at].op;
  for (Field field = 0; field < CENTERED; field++) {
    if (!(types[at].fields & HAS(field))) continue;
    Operand value =
        field == LR && lr != R_NilValue
            ? as_setting(&optimizer, lr, "lr", 0)
            : read_field(&optimizer, self, field, settings[field].use, optimizer.members);
    step->settings[settings[field].setting] = value;
    if (value.number != 0) step->terms |= settings[field].term;
  }
  if ((types[at].fields & HAS(CENTERED)) && as_flag(field_of(self, CENTERED), "centered")) {
    step->terms |= WITH_CENTERING;
  }
  read_counts(&optimizer);
  return optimizer;
}

// ---- One step ----

static R_xlen_t cell(const Optimizer *optimizer, int index, int column) {
  return index + (R_xlen_t)column * optimizer->count;
}

static Tensor *kept_tensor(const Optimizer *optimizer, int index, int column) {
  Shape shape = tensor_in(VECTOR_ELT(optimizer->params, index))->shape;
  if (column == KEPT_HAS_SUM) shape = shape_with_members(shape_scalar(), shape.members);
  SEXP handle = VECTOR_ELT(optimizer->kept, cell(optimizer, index, column));
  if (handle == R_NilValue || TYPEOF(handle) == LGLSXP) { // release 0.9.0 kept that flag as TRUE
    SEXP values = PROTECT(handle);
    handle = handle_new(optimizer->place, &shape, DTYPE_F32, ROLE_PARAMETER);
    must(tensor_fill_zeros(tensor_in(handle)));
    for (int64_t i = 0; values != R_NilValue && i < shape.members; i++) {
      must(tensor_upload(tensor_in(handle), i, 1, &(double){1}, DTYPE_F64));
    }
    SET_VECTOR_ELT(optimizer->kept, cell(optimizer, index, column), handle);
    UNPROTECT(1);
  }
  if (!shape_equal(&as_tensor(handle, "the optimizer's state")->shape, &shape)) {
    stop(FAILURE_SHAPE, "parameter %d is now %s, but its optimizer state is %s", index + 1,
         shape_text(&shape).text, shape_text(&tensor_in(handle)->shape).text);
  }
  return handle_to_parameter(handle);
}

// accumulate_steps has been set to 1 in the middle of a window.
static void drop_window(const Optimizer *optimizer) {
  for (int i = 0; i < optimizer->count; i++) {
    for (int column = KEPT_SUM; column <= KEPT_HAS_SUM; column++) {
      if (VECTOR_ELT(optimizer->kept, cell(optimizer, i, column)) != R_NilValue) {
        must(tensor_fill_zeros(kept_tensor(optimizer, i, column)));
      }
    }
  }
}

// Updates the parameters that have a handle in `gradients`. In a window, so are those that had one
// earlier. A recording cannot know which those will be, so it takes all that can have one.
static void update(const Optimizer *optimizer, SEXP gradients) {
  const OptimizerStep *step = &optimizer->step;
  Trainee *trainees = (Trainee *)(void *)R_alloc((size_t)optimizer->count + 1, sizeof(Trainee));
  int count = 0;
  for (int i = 0; i < optimizer->count; i++) {
    SEXP gradient = VECTOR_ELT(gradients, i);
    Trainee trainee = {tensor_in(VECTOR_ELT(optimizer->params, i)),
                       .gradient = gradient == R_NilValue ? NULL : tensor_in(gradient)};
    bool may_have_sum = VECTOR_ELT(optimizer->kept, cell(optimizer, i, KEPT_SUM)) != R_NilValue ||
                        (is_building() && trainee.weight->requires_grad);
    if (!trainee.gradient && !(step->window > 1 && may_have_sum)) continue;
    if (step->window > 1) {
      trainee.sum = kept_tensor(optimizer, i, KEPT_SUM);
      trainee.has_sum = kept_tensor(optimizer, i, KEPT_HAS_SUM);
    }
    for (int state = 0; state < MAX_STATES; state++) {
      if (update_uses_state(step->op, step->terms, state)) {
        trainee.states[state] = kept_tensor(optimizer, i, state);
      }
    }
    if (dtype_is_half(stored_dtype(optimizer->place, trainee.weight->label))) {
      trainee.master = kept_tensor(optimizer, i, KEPT_MASTER);
    }
    trainees[count++] = trainee;
  }
  must(update_parameters(step, trainees, count, optimizer->place));
  if (step->window == 1 && step->calls.number > 0) drop_window(optimizer);
}

static void set_count(SEXP optimizer, Field field, SEXP count) {
  Rf_defineVar(fields[field], PROTECT(count), optimizer);
  UNPROTECT(1);
}

// After an eager step: gives whether it ended its window. A recorded one counts for itself.
static bool count_step(const Optimizer *optimizer) {
  const OptimizerStep *step = &optimizer->step;
  bool ends = step->calls.number + 1 >= step->window;
  if (step->window > 1 || step->calls.number > 0) {
    set_count(optimizer->self, CALLS, Rf_ScalarInteger(ends ? 0 : (int)step->calls.number + 1));
  }
  if (!ends || step->op != OP_ADAM) return ends;
  if (step->is_applied || step->earlier_steps.tensor) {
    call_package("count_members_steps", optimizer->self,
                 PROTECT(step->is_applied ? matrix_of(step->is_applied) : Rf_ScalarReal(1)));
    UNPROTECT(1);
  } else {
    set_count(optimizer->self, STEPS,
              Rf_ScalarInteger((int)fmin(step->earlier_steps.number + 1, INT_MAX)));
  }
  return true;
}

static SEXP new_flag(const Optimizer *optimizer, int64_t members) {
  Shape shape = shape_with_members(shape_scalar(), members);
  SEXP handle = handle_for_result(optimizer->place, &shape, DTYPE_F32);
  hold(optimizer, handle);
  return handle;
}

// `$grad` sums gradients until it is cleared, and an optimizer that accumulates steps sums them
// too, so one could count twice. `.seen` therefore has each `$grad` and its era as they were at the
// last call, and only what has come since is added.
static void take_new_parts(const Optimizer *optimizer, SEXP gradients, bool are_from_grad) {
  SEXP self = optimizer->self;
  SEXP fresh = PROTECT(Rf_allocVector(VECSXP, 2 * (R_xlen_t)optimizer->count));
  if (!R_existsVarInFrame(self, fields[SEEN])) Rf_defineVar(fields[SEEN], R_NilValue, self);
  SEXP seen = is_building() ? own_field(self, fields[SEEN], fresh) : field_of(self, SEEN);
  if (XLENGTH(fresh) != Rf_xlength(seen)) Rf_defineVar(fields[SEEN], seen = fresh, self);
  for (R_xlen_t i = 0; i < optimizer->count; i++) {
    SEXP parameter = VECTOR_ELT(optimizer->params, i), now = own_gradient(parameter),
         earlier = VECTOR_ELT(seen, 2 * i);
    double era = (double)tensor_in(parameter)->gradient_era;
    bool has_begun = is_building() || optimizer->step.calls.number > 0;
    if (are_from_grad && has_begun && now != R_NilValue && earlier != R_NilValue &&
        Rf_asReal(VECTOR_ELT(seen, 2 * i + 1)) == era) {
      Operand whole = {tensor_in(now), 0};
      Operand rest = {
          hold(optimizer, run_call(&(Call){OP_SUBTRACT, (Operand[]){whole, {tensor_in(earlier), 0}},
                                           .count = 2})),
          0};
      SET_VECTOR_ELT(gradients, i,
                     run_call(&(Call){OP_CHOOSE, (Operand[]){optimizer->step.calls, rest, whole},
                                      .count = 3}));
    }
    SET_VECTOR_ELT(seen, 2 * i, now);
    SET_VECTOR_ELT(seen, 2 * i + 1, Rf_ScalarReal(era));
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

// Gives whether the call has ended its window: as a tensor, if only the program will know.
SEXP ffi_step(SEXP self, SEXP grads, SEXP lr) {
  must(check_not_listing());
  check_waiting_loss();
  SEXP params = PROTECT(peek_field(self, fields[PARAMS]));
  SEXP gradients = PROTECT(ffi_gradient_tensors(params, grads)),
       calls = peek_field(self, fields[CALLS]);
  if (is_tensor(calls) || Rf_asReal(calls) == 0) {
    warn_of_gradients(params, gradients, grads == R_NilValue);
  }
  Optimizer optimizer = open_optimizer(self, PROTECT(Rf_cons(R_NilValue, R_NilValue)), lr);
  if (optimizer.params != params) stop(FAILURE_ARGUMENT, "params changed in the middle of a step");
  OptimizerStep *step = &optimizer.step;
  if (step->window > 1) take_new_parts(&optimizer, gradients, grads == R_NilValue);
  SEXP is_finite = Rf_getAttrib(grads, Rf_install("is_finite")), result = Rf_ScalarLogical(TRUE);
  if (is_tensor(is_finite) && optimizer.members > 1) step->is_allowed = tensor_in(is_finite);
  if (is_building() ? step->window > 1 : step->is_allowed != NULL) {
    step->is_applied =
        tensor_in(result = new_flag(&optimizer, step->is_allowed ? optimizer.members : 1));
  }
  update(&optimizer, gradients);
  if (!is_building()) result = Rf_ScalarLogical(count_step(&optimizer));
  UNPROTECT(3);
  return result;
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
SEXP ffi_train_step(SEXP loss, SEXP self, SEXP capture) {
  Optimizer optimizer = open_optimizer(self, PROTECT(Rf_cons(R_NilValue, R_NilValue)), R_NilValue);
  OptimizerStep *step = &optimizer.step;
  SEXP gradients = PROTECT(differentiate_for(&optimizer, as_tensor(loss, "the loss"))),
       norm = R_NilValue;
  clear_tape(); // so that the update need not copy the weights for it
  if (peek_field(capture, fields[LIMIT]) != R_NilValue) {
    int64_t members = 1;
    for (int i = 0; i < optimizer.count; i++) {
      if (VECTOR_ELT(gradients, i) != R_NilValue) {
        members = larger(members, tensor_in(VECTOR_ELT(gradients, i))->shape.members);
      }
    }
    step->max_norm = read_field(&optimizer, capture, LIMIT, 0, 1);
    step->norm = tensor_in(norm = new_flag(&optimizer, members));
    if (members > 1 && !is_building()) step->is_applied = tensor_in(new_flag(&optimizer, members));
  }
  update(&optimizer, gradients);
  bool is_population = step->norm && step->norm->shape.members > 1;
  if (is_population && !is_building()) count_step(&optimizer); // first, since a warning may jump
  if (step->norm) check_norm(step->norm);
  if (!is_population && !is_building()) {
    count_step(&optimizer);
    check_loss(tensor_in(loss));
  }
  UNPROTECT(2);
  return norm;
}
