// Scopes: each evaluates the argument `expr` of the R function that calls it, and then undoes a
// setting. R's on.exit() will not do, since an interrupt can land in its code and skip it. They are
// called with .External2(), which passes the frame and leaves an invisible value invisible.
#include "r/glue.h"

static SEXP evaluate(void *frame) {
  static SEXP expr;
  if (!expr) expr = Rf_install("expr");
  return Rf_eval(expr, frame);
}

static SEXP explain(SEXP error, void *unused) {
  (void)unused;
  return call_package("explain_failure", error, R_NilValue);
}

static SEXP evaluate_on_tensors(void *frame) {
  return R_withCallingErrorHandler(evaluate, frame, explain, NULL);
}

typedef struct {
  bool is_recording, ignores_gradients;
} Taping;

static void restore_taping(void *before) {
  tape_set_recording(((Taping *)before)->is_recording);
  modes.ignores_gradients = ((Taping *)before)->ignores_gradients;
}

// It records, or else ignores gradients.
SEXP ffi_with_tape(SEXP call, SEXP primitive, SEXP arguments, SEXP frame) {
  (void)call, (void)primitive;
  Taping before = {tape_is_recording(), modes.ignores_gradients};
  bool records = LOGICAL(CADR(arguments))[0];
  modes.ignores_gradients = !records;
  if (records && !tape_is_recording()) {
    clear_tape();
    tape_set_recording(true);
  }
  return R_ExecWithCleanup(evaluate_on_tensors, frame, restore_taping, &before);
}

static void end_own_tape(void *unused) {
  (void)unused;
  pop_tape();
}

SEXP ffi_with_own_tape(SEXP call, SEXP primitive, SEXP arguments, SEXP frame) {
  (void)call, (void)primitive, (void)arguments;
  push_tape();
  return R_ExecWithCleanup(evaluate_on_tensors, frame, end_own_tape, NULL);
}

SEXP ffi_with_place(SEXP call, SEXP primitive, SEXP arguments, SEXP frame) {
  (void)call, (void)primitive;
  Visit before = visit_begin(CADR(arguments));
  return R_ExecWithCleanup(evaluate, frame, visit_end, &before);
}
