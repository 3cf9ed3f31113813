// Writes to many tensors at once, which happen whole or not at all. R has made the pairs.
#include "r/glue.h"

SEXP ffi_are_tensors(SEXP x) {
  bool holds = TYPEOF(x) == VECSXP;
  for (R_xlen_t i = 0; holds && i < XLENGTH(x); i++) holds = is_tensor(VECTOR_ELT(x, i));
  return Rf_ScalarLogical(holds);
}

static void check_shapes(SEXP targets, SEXP sources, int index) {
  const Shape *target = &tensor_in(VECTOR_ELT(targets, index))->shape;
  const Shape *source = &tensor_in(VECTOR_ELT(sources, index))->shape;
  if (shape_equal(target, source)) return;
  stop(FAILURE_SHAPE, "shape mismatch for tensor %d: target has %s, source %s", index + 1,
       shape_text(target).text, shape_text(source).text);
}

// Two lists of tensors, and for each pair the share of the source: a number or a tensor.
SEXP ffi_blend(SEXP targets, SEXP sources, SEXP shares) {
  follow_fast_option();
  int pairs = Rf_length(targets), count = 0;
  for (int i = 0; i < pairs; i++) check_shapes(targets, sources, i);
  // This may replace a handle's tensor, so it comes before any is kept.
  for (int i = 0; i < pairs; i++) handle_to_parameter(VECTOR_ELT(targets, i));
  Blend *blends = (Blend *)(void *)R_alloc((size_t)pairs + 1, sizeof(Blend));
  for (int i = 0; i < pairs; i++) {
    SEXP given = VECTOR_ELT(shares, i);
    Operand share =
        is_tensor(given) ? (Operand){tensor_in(given), 0} : (Operand){NULL, Rf_asReal(given)};
    if (!share.tensor && share.number == 0) continue;
    blends[count++] =
        (Blend){tensor_in(VECTOR_ELT(targets, i)), tensor_in(VECTOR_ELT(sources, i)), share};
  }
  must(blend_tensors(blends, count));
  return R_NilValue;
}

// Each value is a double vector with as many elements as its target, or NULL for zeros.
SEXP ffi_write_together(SEXP targets, SEXP values) {
  for (R_xlen_t i = 0; i < XLENGTH(targets); i++) {
    if (VECTOR_ELT(values, i) != R_NilValue) {
      REAL_RO(VECTOR_ELT(values, i)); // a lazy one is read now
    }
    Tensor *target = tensor_in(VECTOR_ELT(targets, i));
    if (dtype_is_quantized(target->dtype)) {
      stop(FAILURE_ARGUMENT, "a quantized tensor cannot be changed");
    }
    must(tensor_prepare_write(target));
    target->index_limit = 0;
  }
  for (R_xlen_t i = 0; i < XLENGTH(targets); i++) {
    SEXP value = VECTOR_ELT(values, i);
    Tensor *target = tensor_in(VECTOR_ELT(targets, i));
    must(tensor_write(target, 0, shape_count(&target->shape),
                      value == R_NilValue ? NULL : REAL_RO(value), DTYPE_F64));
  }
  return R_NilValue;
}
