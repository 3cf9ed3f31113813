// Gradients as tensors, which data-parallel training sends and averages without widening them.
#include "r/glue.h"

// For each parameter, the tensor that an optimizer's step would take from `grads`, or NULL.
SEXP ffi_gradient_tensors(SEXP params, SEXP grads) {
  int count = count_parameters(params);
  SEXP gradients = PROTECT(Rf_allocVector(VECSXP, count));
  for (int i = 0; i < count; i++) {
    SET_VECTOR_ELT(gradients, i, gradient_of(VECTOR_ELT(params, i), grads));
  }
  UNPROTECT(1);
  return gradients;
}

// The way back: an entry for `grads`. Nothing may write to the tensor afterwards.
SEXP ffi_gradient_entry(SEXP gradient) {
  as_tensor(gradient, "a gradient");
  return lazy_matrix(gradient);
}
