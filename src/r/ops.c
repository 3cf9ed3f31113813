// The ag_* ops. Each is one call from R: the checks, the result's handle and the launch are here.
#include "r/glue.h"

// How an argument that is not a tensor is read.
typedef enum {
  AS_COLUMN, // a plain vector is one column
  AS_ROW,
  AS_TARGET, // a plain vector takes the first operand's shape
  AS_NUMBER, // it must be one plain number
  AS_BOUND,  // the same, or a tensor
} Reading;

typedef struct {
  const char *name;
  Op op;
  const char *arguments[MAX_OPERANDS];
  Reading readings[MAX_OPERANDS];
} Front;

// clang-format off
static const Front fronts[] = {
    {"ag_add",         OP_ADD,           {"A", "B"}, {0}},
    {"ag_sub",         OP_SUBTRACT,      {"A", "B"}, {0}},
    {"ag_mul",         OP_MULTIPLY,      {"A", "B"}, {0}},
    {"ag_div",         OP_DIVIDE,        {"A", "B"}, {0}},
    {"ag_matmul",      OP_MATMUL,        {"A", "B"}, {0}},
    {"ag_minimum",     OP_MINIMUM,       {"A", "B"}, {0}},
    {"ag_maximum",     OP_MAXIMUM,       {"A", "B"}, {0}},
    {"ag_concat_rows", OP_CONCAT,        {"a", "b"}, {0}},
    {"ag_scale",       OP_MULTIPLY,      {"x", "scalar"}, {AS_COLUMN, AS_NUMBER}},
    {"ag_pow",         OP_POWER,         {"x", "p"}, {AS_COLUMN, AS_NUMBER}},
    {"ag_clamp",       OP_CLAMP,         {"x", "lo", "hi"}, {AS_COLUMN, AS_BOUND, AS_BOUND}},
    {"ag_where",       OP_CHOOSE,        {"cond", "A", "B"}, {AS_ROW}},
    {"ag_mse_loss",    OP_MSE_LOSS,      {"pred", "target"}, {AS_COLUMN, AS_TARGET}},
    {"ag_cross_entropy_loss", OP_CROSS_ENTROPY, {"pred", "target"}, {AS_COLUMN, AS_TARGET}},
    {"ag_huber_loss",  OP_HUBER,         {"pred", "target", "delta"},
                                         {AS_COLUMN, AS_TARGET, AS_NUMBER}},
    {"ag_smooth_l1_loss", OP_SMOOTH_L1,  {"pred", "target", "beta"},
                                         {AS_COLUMN, AS_TARGET, AS_NUMBER}},
    {"ag_entropy",     OP_ENTROPY,       {"logits"}, {0}},
    {"ag_normal_log_prob", OP_NORMAL_LOG_DENSITY, {"x", "mu", "log_std"}, {0}},
    {"ag_logsumexp",   OP_LOG_SUM_EXP,   {"x"}, {0}},
    {"ag_transpose",   OP_PERMUTE,       {"x"}, {0}},
    // R's own operators and functions, where no ag_* function does their job.
    {"-",              OP_NEGATE,        {"the operand"}, {0}},
    {"^",              OP_POWER,         {"the base", "the exponent"}, {0}},
    {">",              OP_GREATER,       {"an operand", "an operand"}, {0}},
    {">=",             OP_GREATER_EQUAL, {"an operand", "an operand"}, {0}},
    {"==",             OP_EQUAL,         {"an operand", "an operand"}, {0}},
    {"sign",           OP_SIGN,          {"x"}, {0}},
    {"floor",          OP_FLOOR,         {"x"}, {0}},
    {"round",          OP_ROUND,         {"x"}, {0}},
    {"expm1",          OP_EXPM1,         {"x"}, {0}},
    {"log1p",          OP_LOG1P,         {"x"}, {0}},
    {"atan",           OP_ATAN,          {"x"}, {0}},
};
// clang-format on

// An op of one operand needs no row above: ag_tanh(x) is OP_TANH.
static Front plain_fronts[OP_COUNT];

// R keeps one copy of each string, so a name is found by its address.
static SEXP front_names[LENGTH_OF(fronts)], plain_names[OP_COUNT], op_names[OP_COUNT];

void ops_start(void) {
  for (int i = 0; i < LENGTH_OF(fronts); i++) {
    front_names[i] = PRINTNAME(Rf_install(fronts[i].name));
  }
  for (Op op = 0; op < OP_COUNT; op++) {
    op_names[op] = PRINTNAME(Rf_install(op_table[op].name));
    char name[64];
    snprintf(name, sizeof name, "ag%s", strchr(op_table[op].name, '_'));
    for (char *letter = name; *letter; letter++) {
      if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A'; // tolower() heeds the locale
    }
    plain_names[op] = PRINTNAME(Rf_install(name));
    plain_fronts[op] = (Front){CHAR(plain_names[op]), op, {"x"}, {0}};
  }
}

static const Front *front_named(SEXP name) {
  SEXP wanted = STRING_ELT(name, 0);
  for (int i = 0; i < LENGTH_OF(fronts); i++) {
    if (front_names[i] == wanted) return &fronts[i];
  }
  for (Op op = 0; op < OP_COUNT; op++) {
    if (plain_names[op] == wanted) return &plain_fronts[op];
  }
  stop(FAILURE_ARGUMENT, "there is no op %s", CHAR(wanted));
}

SEXP as_operand(SEXP x, const char *argument, const Shape *vector_shape, Operand *operand) {
  if (is_tensor(x)) {
    *operand = (Operand){tensor_in(x), 0};
    return x;
  }
  x = PROTECT(as_plain_numeric(x, argument));
  SEXP handle = R_NilValue;
  if (XLENGTH(x) == 1 && is_vector(x)) {
    *operand = (Operand){NULL, Rf_asReal(x)};
  } else {
    bool is_reshaped = vector_shape && is_vector(x) && XLENGTH(x) == shape_count(vector_shape);
    Shape shape = is_reshaped ? *vector_shape : shape_of_numeric(x);
    follow_fast_option();
    handle = handle_of_numeric(x, &shape, host_place(), label_for_data(x, modes.place), ROLE_VALUE);
    *operand = (Operand){tensor_in(handle), 0};
  }
  UNPROTECT(1);
  return handle;
}

static _Noreturn void stop_for_call(const Call *call) {
  if (!call->name) must(false);
  stop_after("", last_failure()->kind, "%s: %s", call->name, last_failure()->message);
}

SEXP run_call(Call *call) {
  if (!call_check(call)) stop_for_call(call);
  if (!call->name) call->name = op_table[call->op].name;
  warn_of_pairing(call);
  SEXP result = PROTECT(handle_for_result(call->place, &call->shape, call->result_label));
  inherit_traits(call, tensor_in(result));
  keep_call_for_tape(call, result);
  must(call_run(call, tensor_in(result)));
  if (tensor_in(result)->requires_grad || tensor_in(result)->is_bool) handle_changed(result);
  if (modes.check_mode) check_result(tensor_in(result), call->operands, call->count);
  UNPROTECT(1);
  return result;
}

SEXP reshaped_exactly(SEXP handle, Shape shape) {
  return run_call(&(Call){OP_RESHAPE, &(Operand){tensor_in(handle), 0}, 1,
                          attributes_of_shape(&shape), .is_exact = true});
}

SEXP run_on(SEXP handle, Op op, Attributes attributes) {
  return run_call(&(Call){op, &(Operand){tensor_in(handle), 0}, 1, .attributes = attributes});
}

static void check_same_dtype(const SEXP *given) {
  if (!is_tensor(given[0]) || !is_tensor(given[1])) return;
  DType first = tensor_in(given[0])->label, second = tensor_in(given[1])->label;
  if (first == second || first == DTYPE_I32 || second == DTYPE_I32) return;
  stop(FAILURE_ARGUMENT, "dtypes must match, but a is %s and b is %s", dtype_name(first),
       dtype_name(second));
}

// `given` has MAX_OPERANDS entries; those past the last operand are null pointers.
static SEXP run_front(const Front *front, const SEXP *given, Attributes attributes) {
  Operand operands[MAX_OPERANDS] = {{0}};
  Call call = {front->op, operands, 1, attributes, .name = front->name};
  while (call.count < MAX_OPERANDS && given[call.count]) call.count++;
  for (int i = 0; i < call.count; i++) {
    Reading reading = front->readings[i];
    if (reading == AS_BOUND) reading = is_tensor(given[i]) ? AS_COLUMN : AS_NUMBER;
    Shape shape = reading == AS_ROW ? shape_matrix(1, Rf_xlength(given[i])) : shape_scalar();
    if (reading == AS_TARGET && operands[0].tensor) {
      shape = shape_with_members(operands[0].tensor->shape, 1);
    }
    if (reading == AS_NUMBER) operands[i].number = as_number(given[i], front->arguments[i]);
    PROTECT(reading == AS_NUMBER ? R_NilValue
                                 : as_operand(given[i], front->arguments[i], &shape, &operands[i]));
    // On its way to a GPU it would be rounded to its label, and the error with it.
    bool is_given_target = reading == AS_TARGET && !is_tensor(given[i]) && operands[i].tensor;
    if (is_given_target && !modes.place.device->is_host) operands[i].tensor->label = DTYPE_F32;
  }
  if (call.op == OP_POWER && !operands[1].tensor && operands[1].number == 2) {
    call.op = OP_MULTIPLY;
    operands[1] = operands[0];
  } else if (call.op == OP_CLAMP && !operands[1].tensor && !operands[2].tensor &&
             operands[1].number > operands[2].number) {
    stop(FAILURE_ARGUMENT, "lo must not be above hi, but they are %g and %g", operands[1].number,
         operands[2].number);
  } else if (front->readings[0] == AS_ROW && !is_tensor(given[0]) &&
             Rf_asLogical(call_package("has_na", given[0], R_NilValue))) {
    stop_for(front->arguments[0], FAILURE_ARGUMENT, "contains NA");
  } else if (call.op == OP_CONCAT) {
    check_same_dtype(given);
  }
  SEXP result = run_call(&call);
  UNPROTECT(call.count);
  return result;
}

SEXP ffi_unary(SEXP name, SEXP x) {
  const Front *front = front_named(name);
  return run_front(front, (SEXP[MAX_OPERANDS]){x},
                   front->op == OP_PERMUTE ? TRANSPOSED : NO_ATTRIBUTES);
}

SEXP ffi_binary(SEXP name, SEXP a, SEXP b) {
  return run_front(front_named(name), (SEXP[MAX_OPERANDS]){a, b}, NO_ATTRIBUTES);
}

SEXP ffi_ternary(SEXP name, SEXP a, SEXP b, SEXP c) {
  return run_front(front_named(name), (SEXP[]){a, b, c}, NO_ATTRIBUTES);
}

// `dim` names the axis that is kept, counted from 1.
SEXP ffi_reduce(SEXP name, SEXP x, SEXP dim) {
  const Front *front = front_named(name);
  Attributes axes = ALL_AXES;
  if (dim != R_NilValue) {
    double kept = Rf_isNumeric(dim) && !Rf_isLogical(dim) && XLENGTH(dim) == 1 ? Rf_asReal(dim) : 0;
    if (kept != 1 && kept != 2) {
      stop(FAILURE_ARGUMENT, "dim must be NULL, 1 or 2, not %s", describe(dim));
    }
    axes = (Attributes){.axis = kept == 1, .axis_count = 1};
  }
  return run_front(front, (SEXP[MAX_OPERANDS]){x}, axes);
}

// `activation` is NULL or the name of an elementwise op.
SEXP ffi_dense(SEXP weight, SEXP x, SEXP bias, SEXP activation) {
  static const Front dense = {"ag_linear", OP_DENSE, {"W", "x", "b"}, {0}};
  Op op = activation == R_NilValue ? OP_COPY : front_named(activation)->op;
  return run_front(&dense, (SEXP[]){weight, x, bias}, (Attributes){.activation = op});
}

static int64_t as_size(SEXP size, const char *argument) {
  return as_number(size, argument) == -1 ? -1 : as_count(size, argument, 0);
}

SEXP ffi_reshape(SEXP x, SEXP nrow, SEXP ncol) {
  Operand operand;
  PROTECT(as_operand(x, "x", NULL, &operand));
  Shape from = operand.tensor ? operand.tensor->shape : shape_scalar();
  Shape shape = shape_matrix(as_size(nrow, "nrow"), as_size(ncol, "ncol"));
  for (int axis = 0; axis < 2; axis++) {
    int64_t other = shape.size[1 - axis];
    if (shape.size[axis] != -1) continue;
    int64_t count = shape_count_each(&from);
    if (other <= 0 || count % other != 0) {
      stop(FAILURE_SHAPE, "%s does not hold the elements of x, which is %s",
           shape_text(&shape).text, shape_text(&from).text);
    }
    shape.size[axis] = count / other;
  }
  SEXP result =
      run_call(&(Call){OP_RESHAPE, &operand, 1, attributes_of_shape(&shape), .name = "ag_reshape"});
  UNPROTECT(1);
  return result;
}

// `[` also slices columns, and may take none.
SEXP ffi_slice(SEXP x, SEXP axis, SEXP from, SEXP n, SEXP for_brackets) {
  bool is_brackets = LOGICAL(for_brackets)[0];
  Attributes window = {.axis = Rf_asInteger(axis),
                       .start = as_count(from, "from", 0),
                       .length = as_count(n, "n", !is_brackets)};
  return run_front(&(Front){is_brackets ? "[" : "ag_slice_rows", OP_SLICE, {"x"}, {0}},
                   (SEXP[MAX_OPERANDS]){x}, window);
}

// Any row of the op table, for the package's own layers, which have checked the attributes.
// `name` is the function that the user called.
SEXP ffi_engine_op(SEXP name, SEXP op_name, SEXP given, SEXP attributes) {
  int count = Rf_length(given);
  Operand *operands = (Operand *)(void *)R_alloc((size_t)count, sizeof(Operand));
  Call call = {0, operands, count, .name = lasting_text(name)};
  while (call.op < OP_COUNT && op_names[call.op] != STRING_ELT(op_name, 0)) call.op++;
  if (call.op == OP_COUNT) stop(FAILURE_ARGUMENT, "there is no op %s", describe(op_name));
  call.attributes = as_attributes(attributes);
  SEXP handles = PROTECT(Rf_allocVector(VECSXP, count));
  for (int i = 0; i < count; i++) {
    SEXP names = Rf_getAttrib(given, R_NamesSymbol);
    const char *argument = names == R_NilValue ? "" : CHAR(STRING_ELT(names, i));
    SET_VECTOR_ELT(
        handles, i,
        as_operand(VECTOR_ELT(given, i), *argument ? argument : "x", NULL, &operands[i]));
  }
  SEXP result = run_call(&call);
  UNPROTECT(1);
  return result;
}

void assign_to(Tensor *target, SEXP value) {
  Operand operands[] = {{target, 0}, {0}};
  PROTECT(as_operand(value, "the value", &target->shape, &operands[1]));
  Call call = {OP_ASSIGN, operands, 2, .name = "assignment"};
  if (target->role == ROLE_VALUE) {
    call.place = is_building() ? modes.place : tensor_place(target);
  }
  must(call_write(&call, 0));
  UNPROTECT(1);
}

SEXP ffi_assign(SEXP target, SEXP value) {
  as_tensor(target, "the target");
  assign_to(handle_to_parameter(target), value);
  return target;
}

// `columns` is a row of positions. Where one comes twice, either value may stay.
SEXP ffi_assign_columns(SEXP target, SEXP columns, SEXP value) {
  Operand operands[] = {{as_tensor(value, "the value"), 0},
                        {as_tensor(columns, "the columns"), 0},
                        {handle_to_parameter(target), 0}};
  must(call_write(&(Call){OP_SET_SLICES, operands, 3, {.axis = 1}, .name = "assignment"}, 2));
  return target;
}
