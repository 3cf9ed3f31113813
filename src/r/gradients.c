// Gradients as R sees them: matrices that stay on their device until R reads them. An optimizer
// takes the tensor behind one that was never read, and the numbers of any other.
#include <limits.h>
#include <math.h>

#include "r/glue.h"

#include <R_ext/Altrep.h>

static R_altrep_class_t lazy_class;

static R_xlen_t lazy_length(SEXP x) { return shape_count(&tensor_in(R_altrep_data1(x))->shape); }

static const void *lazy_data_if_read(SEXP x) {
  return R_altrep_data2(x) == R_NilValue ? NULL : REAL(R_altrep_data2(x));
}

static void *lazy_data(SEXP x, Rboolean writable) {
  (void)writable;
  if (R_altrep_data2(x) == R_NilValue) {
    R_set_altrep_data2(x, matrix_of(tensor_in(R_altrep_data1(x))));
  }
  return REAL(R_altrep_data2(x));
}

void gradients_start(DllInfo *library) {
  if (!lazy_class.ptr) lazy_class = R_make_altreal_class("lazy_matrix", "ggmlR", library);
  R_set_altrep_Length_method(lazy_class, lazy_length);
  R_set_altvec_Dataptr_method(lazy_class, lazy_data);
  R_set_altvec_Dataptr_or_null_method(lazy_class, lazy_data_if_read);
}

SEXP lazy_matrix(SEXP handle) {
  SEXP matrix = PROTECT(R_new_altrep(lazy_class, handle, R_NilValue));
  Rf_setAttrib(matrix, R_DimSymbol, PROTECT(ffi_dim(handle)));
  UNPROTECT(2);
  return matrix;
}

int tensor_id(Tensor *tensor) {
  static int last_id;
  if (tensor->id == 0 && last_id == INT_MAX) {
    stop(FAILURE_MEMORY, "this process has used up its 2^31 tensor ids");
  }
  if (tensor->id == 0) tensor->id = ++last_id;
  return tensor->id;
}

SEXP gradient_key(Tensor *parameter) {
  char text[16];
  snprintf(text, sizeof text, "%d", tensor_id(parameter));
  return Rf_install(text);
}

// Always a tensor that no R name refers to, so that nothing can write to it.
SEXP as_gradient(SEXP x, const Tensor *parameter) {
  bool is_unread = ALTREP(x) && R_altrep_inherits(x, lazy_class) && !lazy_data_if_read(x);
  x = PROTECT(is_unread ? R_altrep_data1(x) : as_plain_numeric(x, "a gradient"));
  Shape shape = is_unread ? tensor_in(x)->shape : shape_of_numeric(x);
  bool fills = !is_unread && is_vector(x) && XLENGTH(x) == shape_count(&parameter->shape);
  if (!fills && !shape_equal(&shape, &parameter->shape)) {
    stop(FAILURE_SHAPE, "a gradient is %s, but its parameter is %s", shape_text(&shape).text,
         shape_text(&parameter->shape).text);
  }
  if (!is_unread) {
    x = handle_of_numeric(x, &parameter->shape, tensor_place(parameter), DTYPE_F32, ROLE_VALUE);
  }
  UNPROTECT(1);
  return x;
}

SEXP gradient_of(SEXP parameter, SEXP grads) {
  Tensor *tensor = tensor_in(parameter);
  if (grads == R_NilValue) return own_gradient(parameter);
  if (TYPEOF(grads) != ENVSXP || Rf_isObject(grads)) {
    stop(FAILURE_ARGUMENT, "grads must be the environment that backward() returns, not %s",
         describe(grads));
  }
  SEXP key = gradient_key(tensor);
  SEXP entry = R_existsVarInFrame(grads, key) ? Rf_eval(key, grads) : R_NilValue;
  if (entry == R_NilValue) return entry;
  entry = as_gradient(PROTECT(entry), tensor);
  UNPROTECT(1);
  return entry;
}

int count_parameters(SEXP params) {
  if (TYPEOF(params) != VECSXP) {
    stop(FAILURE_ARGUMENT, "params must be a list of ag_tensors, not %s", describe(params));
  }
  for (int i = 0; i < Rf_length(params); i++) {
    if (is_tensor(VECTOR_ELT(params, i))) continue;
    stop(FAILURE_ARGUMENT, "params must be a list of ag_tensors, but element %d is %s", i + 1,
         describe(VECTOR_ELT(params, i)));
  }
  return Rf_length(params);
}

void clear_gradients(SEXP params) {
  for (int i = 0, count = count_parameters(params); i < count; i++) {
    set_gradient(VECTOR_ELT(params, i), R_NilValue);
  }
}

SEXP serials_of(SEXP params) {
  SEXP serials = PROTECT(Rf_allocVector(REALSXP, XLENGTH(params)));
  for (R_xlen_t i = 0; i < XLENGTH(params); i++) {
    double serial = (double)tensor_in(VECTOR_ELT(params, i))->serial;
    REAL(serials)[i] = serial;
  }
  UNPROTECT(1);
  return serials;
}

// A handle or NULL for each parameter. One that is listed again has NULL there.
static SEXP listed_gradients(SEXP params, SEXP grads) {
  int count = count_parameters(params);
  if (grads == R_NilValue) {
    stop(FAILURE_ARGUMENT, "grads must be the environment that backward() returns, not NULL");
  }
  SEXP gradients = PROTECT(Rf_allocVector(VECSXP, count));
  SEXP are_repeated = PROTECT(Rf_duplicated(PROTECT(serials_of(params)), FALSE));
  for (int i = 0; i < count; i++) {
    if (LOGICAL(are_repeated)[i]) continue;
    SET_VECTOR_ELT(gradients, i, gradient_of(VECTOR_ELT(params, i), grads));
  }
  UNPROTECT(3);
  return gradients;
}

// Runs `op` with each gradient as its first operand, and puts the result in `grads`.
static void replace_gradients(SEXP params, SEXP gradients, SEXP grads, Op op, Operand *operands) {
  for (int i = 0; i < Rf_length(params); i++) {
    if (VECTOR_ELT(gradients, i) == R_NilValue) continue;
    operands[0] = (Operand){tensor_in(VECTOR_ELT(gradients, i)), 0};
    SEXP result = PROTECT(run_call(&(Call){op, operands, .count = op_table[op].operand_count}));
    SEXP key = gradient_key(tensor_in(VECTOR_ELT(params, i)));
    Rf_defineVar(key, PROTECT(lazy_matrix(result)), grads);
    tensor_in(VECTOR_ELT(params, i))->traits |= TRAIT_CLIPPED;
    UNPROTECT(2);
  }
}

Operand as_limit(SEXP x, const char *argument) {
  if (!is_tensor(x)) {
    double limit = as_number(x, argument);
    if (limit < 0) stop_for(argument, FAILURE_ARGUMENT, "must not be negative, but is %g", limit);
    return (Operand){NULL, limit};
  }
  if (shape_count_each(&tensor_in(x)->shape) != 1) {
    stop_for(argument, FAILURE_SHAPE, "must be 1 x 1, not %s",
             shape_text(&tensor_in(x)->shape).text);
  }
  return (Operand){tensor_in(x), 0};
}

// The members whose norm is finite, which a step with these `grads` is to know.
static void note_finite_members(SEXP grads, SEXP norm) {
  SEXP name = Rf_install("is_finite"), earlier = Rf_getAttrib(grads, name);
  SEXP is_finite = PROTECT(run_on(norm, OP_IS_FINITE, NO_ATTRIBUTES));
  if (earlier != R_NilValue) {
    is_finite = run_call(&(Call){
        OP_MULTIPLY, (Operand[]){{tensor_in(is_finite), 0}, {tensor_in(earlier), 0}}, .count = 2});
  }
  Rf_setAttrib(grads, name, PROTECT(is_finite));
  UNPROTECT(2);
}

SEXP ffi_clip_grad_norm(SEXP params, SEXP grads, SEXP max_norm) {
  int count = count_parameters(params), found = 0;
  Operand limit = as_limit(max_norm, "max_norm");
  SEXP gradients = PROTECT(listed_gradients(params, grads));
  Operand *operands = (Operand *)(void *)R_alloc((size_t)count + 1, sizeof(Operand));
  operands[0] = (Operand){NULL, 0}; // the norm of no gradients
  for (int i = 0; i < count; i++) {
    if (VECTOR_ELT(gradients, i) != R_NilValue) {
      operands[found++] = (Operand){tensor_in(VECTOR_ELT(gradients, i)), 0};
    }
  }
  SEXP norm = PROTECT(run_call(&(Call){OP_NORM, operands, .count = (int)larger(found, 1)}));
  Tensor *size = tensor_in(norm);
  SEXP values = PROTECT(tape_is_own() ? R_NilValue : matrix_of(size));
  bool is_number = values != R_NilValue && size->shape.members == 1;
  if (!is_number || limit.tensor ||
      !(REAL(values)[0] <= limit.number)) {                         // else nothing is to be done
    if (!is_number || !isfinite(REAL(values)[0])) check_norm(size); // spares a GPU a second read
    if (size->shape.members > 1) note_finite_members(grads, norm);
    SEXP factor =
        PROTECT(run_call(&(Call){OP_CLIP_FACTOR, (Operand[]){{size, 0}, limit}, .count = 2}));
    replace_gradients(params, gradients, grads, OP_MULTIPLY,
                      (Operand[]){{0}, {tensor_in(factor), 0}});
    UNPROTECT(1);
  }
  SEXP result = is_number ? Rf_ScalarReal(REAL(values)[0]) : values == R_NilValue ? norm : values;
  UNPROTECT(3);
  return result;
}

// Gives the gradients from before, and whether a captured function is running.
SEXP ffi_clip_grad_value(SEXP params, SEXP grads, SEXP clip_value) {
  Operand limit = as_limit(clip_value, "clip_value"), least = {NULL, -limit.number};
  SEXP negated = PROTECT(limit.tensor ? run_on(clip_value, OP_NEGATE, NO_ATTRIBUTES) : R_NilValue);
  if (limit.tensor) least.tensor = tensor_in(negated);
  SEXP result = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"gradients", "is_captured", ""}));
  SEXP gradients = SET_VECTOR_ELT(result, 0, listed_gradients(params, grads));
  SET_VECTOR_ELT(result, 1, Rf_ScalarLogical(tape_is_own()));
  replace_gradients(params, gradients, grads, OP_CLAMP, (Operand[]){{0}, least, limit});
  UNPROTECT(2);
  return result;
}
