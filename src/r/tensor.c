// Making tensors, and their fields.
#include <limits.h>

#include "r/glue.h"

SEXP ffi_tensor(SEXP data, SEXP place, SEXP dtype, SEXP as_parameter) {
  bool is_parameter = LOGICAL(as_parameter)[0];
  follow_fast_option();
  DType label = as_label(dtype);
  data = PROTECT(as_plain_numeric(data, "data"));
  if (dtype == R_NilValue && !is_parameter) label = label_for_data(data, as_place(place));
  Shape shape = shape_of_numeric(data);
  SEXP handle = handle_of_numeric(data, &shape, as_place(place), label,
                                  is_parameter ? ROLE_PARAMETER : ROLE_VALUE);
  tensor_in(PROTECT(handle))->requires_grad = is_parameter;
  // In a builder each run starts from the data, whatever is then written to the tensor.
  if (is_building() && !is_parameter) handle = run_on(handle, OP_COPY, NO_ATTRIBUTES);
  UNPROTECT(2);
  return handle;
}

SEXP ffi_as_matrix(SEXP x) { return matrix_of(as_tensor(x, "x")); }

SEXP ffi_dim(SEXP x) {
  const Shape *shape = &(is_buffer(x) ? tensor_in(x) : as_tensor(x, "x"))->shape;
  SEXP sizes = Rf_allocVector(REALSXP, shape->members == 1 ? 2 : 3);
  REAL(sizes)[XLENGTH(sizes) - 1] = (double)shape->members;
  REAL(sizes)[0] = (double)shape->size[0];
  REAL(sizes)[1] = (double)shape->size[1];
  if (larger(shape->size[0], larger(shape->size[1], shape->members)) > INT_MAX) return sizes;
  sizes = Rf_coerceVector(PROTECT(sizes), INTSXP);
  UNPROTECT(1);
  return sizes;
}

SEXP ffi_sizes(SEXP x) {
  const Shape *shape = &(is_buffer(x) ? tensor_in(x) : as_tensor(x, "x"))->shape;
  SEXP sizes = Rf_allocVector(REALSXP, MAX_AXES);
  for (int axis = 0; axis < MAX_AXES; axis++) REAL(sizes)[axis] = (double)shape->size[axis];
  return sizes;
}

SEXP ffi_members(SEXP x) {
  return Rf_ScalarReal((double)(is_buffer(x) ? tensor_in(x) : as_tensor(x, "x"))->shape.members);
}

// Data of the package's own that no replay needs anew, so that a recording may keep it. R's
// integers stay integers.
SEXP ffi_constant(SEXP values, SEXP sizes) {
  follow_fast_option();
  Shape shape = shape_matrix(1, 1);
  for (int axis = 0; axis < Rf_length(sizes); axis++) shape.size[axis] = (int64_t)REAL(sizes)[axis];
  shape = shape_settled(shape);
  must(shape_check(&shape));
  if (shape_count(&shape) != XLENGTH(values)) {
    stop(FAILURE_SHAPE, "%.0f values do not fill %s", (double)XLENGTH(values),
         shape_text(&shape).text);
  }
  bool are_integers = TYPEOF(values) == INTSXP;
  TensorRole role = is_building() ? ROLE_PARAMETER : ROLE_VALUE;
  SEXP handle =
      PROTECT(handle_new(modes.place, &shape, are_integers ? DTYPE_I32 : DTYPE_F32, role));
  const void *data = are_integers ? (const void *)INTEGER_RO(values) : REAL_RO(values);
  must(tensor_upload(tensor_in(handle), 0, XLENGTH(values), data,
                     are_integers ? DTYPE_I32 : DTYPE_F64));
  UNPROTECT(1);
  return handle;
}

static bool is_named(SEXP name, const char *field) {
  return TYPEOF(name) == STRSXP && XLENGTH(name) == 1 &&
         strcmp(CHAR(STRING_ELT(name, 0)), field) == 0;
}

// Any other field is NULL, as in an environment.
SEXP ffi_field(SEXP x, SEXP name) {
  Tensor *tensor = as_tensor(x, "x");
  SEXP gradient = R_ExternalPtrTag(x);
  if (is_named(name, "data")) return matrix_of(tensor);
  if (is_named(name, "id")) return Rf_ScalarInteger(tensor_id(tensor));
  if (is_named(name, "grad")) return gradient == R_NilValue ? gradient : lazy_matrix(gradient);
  if (is_named(name, "requires_grad")) return Rf_ScalarLogical(tensor->requires_grad);
  if (is_named(name, "device")) return Rf_mkString(tensor->storage.device->is_host ? "cpu" : "gpu");
  if (is_named(name, "dtype")) return Rf_mkString(dtype_name(tensor->label));
  if (is_named(name, "grad_fn") && !tensor->is_leaf) return Rf_mkString("tape");
  return R_NilValue;
}

static void write_numeric(Tensor *tensor, SEXP values) {
  const double *data = REAL_RO(PROTECT(Rf_coerceVector(values, REALSXP)));
  must(tensor_write(tensor, 0, XLENGTH(values), data, DTYPE_F64));
  UNPROTECT(1);
}

// For a new shape or precision. Recordings that use the tensor are made again.
static void replace_storage(SEXP handle, SEXP values, const Shape *shape, DType label) {
  must(check_not_recording("writing host data"));
  Tensor *tensor = handle_to_engine(handle);
  SEXP fresh =
      PROTECT(handle_of_numeric(values, shape, tensor_place(tensor), label, ROLE_PARAMETER));
  must(tensor_replace(tensor, tensor_retain(tensor_in(fresh))));
  UNPROTECT(1);
}

static bool can_assign(const Tensor *target, const Tensor *value) {
  Shape each = shape_with_members(target->shape, 1);
  return (shape_equal(&value->shape, &target->shape) || shape_equal(&value->shape, &each)) &&
         value->storage.device == target->storage.device;
}

// For a tensor that has been given `value`, which is a tensor or plain data.
static void describe_values(Tensor *tensor, SEXP value) {
  unsigned traits = is_tensor(value) ? tensor_in(value)->traits
                    : is_building()  ? 0
                                     : traits_of_data(value, tensor);
  tensor->index_limit = 0;
  tensor->is_bool = is_tensor(value) ? tensor_in(value)->is_bool : TYPEOF(value) == LGLSXP;
  tensor->traits = (tensor->traits & ~(unsigned)TRAIT_ROUNDED) | (traits & TRAIT_ROUNDED);
}

static void set_data(SEXP handle, SEXP value) {
  Tensor *tensor = tensor_in(handle);
  if (is_building() || (is_tensor(value) && can_assign(tensor, tensor_in(value)))) {
    if (is_building()) tensor = handle_to_engine(handle);
    assign_to(tensor, value);
    describe_values(tensor, value);
    return;
  }
  value = PROTECT(as_plain_numeric(value, "the value"));
  Shape shape = shape_of_numeric(value), each = shape_with_members(tensor->shape, 1);
  bool fills = is_vector(value) && XLENGTH(value) == shape_count(&tensor->shape);
  if (fills || shape_equal(&shape, &tensor->shape)) {
    write_numeric(tensor, value);
  } else if (shape_equal(&shape, &each)) {
    assign_to(tensor, value); // every member gets it
  } else {
    replace_storage(handle, value, &shape, tensor->label);
    set_gradient(handle, R_NilValue);
  }
  describe_values(tensor_in(handle), value);
  UNPROTECT(1);
}

static void set_dtype(SEXP handle, DType label) {
  Tensor *tensor = tensor_in(handle);
  if (tensor->storage.device->is_host || label == tensor->label) {
    tensor->generation += label != tensor->label;
    tensor->label = label;
    return;
  }
  Shape shape = tensor->shape;
  replace_storage(handle, PROTECT(matrix_of(tensor)), &shape, label);
  UNPROTECT(1);
}

static void set_requires_grad(SEXP handle, bool on) {
  Tensor *tensor = tensor_in(handle);
  if (on && tensor->is_leaf && tensor->state == TENSOR_READY) tensor = handle_to_parameter(handle);
  tensor->requires_grad = on;
}

SEXP ffi_set_field(SEXP x, SEXP name, SEXP value) {
  const Tensor *tensor = as_tensor(x, "x");
  if (dtype_is_quantized(tensor->dtype)) {
    stop(FAILURE_ARGUMENT, "a quantized tensor cannot be changed; ag_param(x) is a copy that can");
  } else if (tensor->label == DTYPE_I32 && !is_named(name, "grad")) {
    stop(FAILURE_ARGUMENT, "a tensor of integers cannot be changed; x + 0 is a copy that can");
  } else if (is_named(name, "data")) {
    set_data(x, value);
  } else if (is_named(name, "grad")) {
    set_gradient(x, value == R_NilValue ? value : as_gradient(value, tensor));
  } else if (is_named(name, "requires_grad")) {
    set_requires_grad(x, as_flag(value, "$requires_grad"));
  } else if (is_named(name, "dtype")) {
    set_dtype(x, as_label(value));
  } else {
    stop(FAILURE_ARGUMENT, "the field %s cannot be set; data, grad, requires_grad and dtype can",
         describe(name));
  }
  handle_changed(x);
  return x;
}

// The ggml_* interface has classless external pointers where ours has environments.
SEXP ffi_wrap(SEXP object) { return R_MakeExternalPtr(object, R_NilValue, object); }

SEXP ffi_unwrap(SEXP pointer) {
  bool is_ours = TYPEOF(pointer) == EXTPTRSXP && TYPEOF(R_ExternalPtrProtected(pointer)) == ENVSXP;
  return is_ours ? R_ExternalPtrProtected(pointer) : R_NilValue;
}

// `value` lives for as long as the environment `key` does, even if it refers to that. saveRDS()
// leaves it out.
SEXP ffi_weak_reference(SEXP key, SEXP value) {
  return R_MakeWeakRef(key, value, R_NilValue, FALSE);
}

SEXP ffi_referent(SEXP reference) {
  return TYPEOF(reference) == WEAKREFSXP ? R_WeakRefValue(reference) : R_NilValue;
}
