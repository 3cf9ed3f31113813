// Routines that closures in files of release 0.9.0 call by name. See R/compat-0.9.R.
#include "r/glue.h"

SEXP ffi_replay(SEXP recordings, SEXP inputs, SEXP optimizer, SEXP max_grad_norm) {
  (void)max_grad_norm;
  return ffi_call_recording(recordings, inputs, optimizer);
}

SEXP ffi_optimizer_step(SEXP optimizer, SEXP grads) {
  return ffi_step(optimizer, grads, R_NilValue);
}

SEXP ffi_transitions_add(SEXP self, SEXP parts) {
  return call_package("add_transitions", self, parts);
}

SEXP ffi_transitions_sample(SEXP self, SEXP batch, SEXP beta) {
  SEXP arguments = PROTECT(Rf_allocVector(VECSXP, 2));
  SET_VECTOR_ELT(arguments, 0, batch);
  SET_VECTOR_ELT(arguments, 1, beta);
  SEXP draws = call_package("sample_released_memory", self, arguments);
  UNPROTECT(1);
  return draws;
}
