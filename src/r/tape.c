// The tapes, and the R objects that they need.
#include "r/glue.h"

// For each tape, innermost first, a pair: the objects that it keeps alive, and the `$grad` fields
// that it has set aside, as (handle . gradient). A pair's tag is the era in which the tape began,
// or in which the gradient did.
static SEXP tapes;

// Counts the times that a tape began or a gradient was started afresh.
static uint64_t era;

static SEXP new_pair(void) { return Rf_cons(R_NilValue, R_NilValue); }

void tapes_start(void) {
  R_PreserveObject(tapes = new_pair());
  SETCAR(tapes, new_pair());
}

bool tape_is_own(void) { return CDR(tapes) != R_NilValue; }

void keep_object_for_tape(SEXP object) { SETCAR(CAR(tapes), Rf_cons(object, CAAR(tapes))); }

// The bytes are kept too, since a handle that moves to the engine lets go of them.
void keep_for_tape(SEXP handle) {
  keep_object_for_tape(handle);
  keep_object_for_tape(R_ExternalPtrProtected(handle));
}

void keep_call_for_tape(const Call *call, SEXP result) {
  if (!tape_is_recording() || !call_needs_gradient(call)) return;
  for (int i = 0; i < call->count; i++) {
    if (call->operands[i].tensor) keep_for_tape(call->operands[i].tensor->owner);
  }
  keep_for_tape(result);
}

void clear_tape(void) {
  tape_clear();
  SETCAR(CAR(tapes), R_NilValue);
}

static SEXP with_era(SEXP pair, uint64_t when) {
  PROTECT(pair);
  SET_TAG(pair, Rf_ScalarReal((double)when));
  UNPROTECT(1);
  return pair;
}

static uint64_t era_of(SEXP pair) { return (uint64_t)REAL(TAG(pair))[0]; }

SEXP own_gradient(SEXP handle) {
  if (!tape_is_own()) return R_ExternalPtrTag(handle);
  Tensor *tensor = tensor_in(handle);
  if (tensor->gradient_era > era_of(CAR(tapes))) return R_ExternalPtrTag(handle);
  SEXP aside = PROTECT(with_era(Rf_cons(handle, R_ExternalPtrTag(handle)), tensor->gradient_era));
  SETCDR(CAR(tapes), Rf_cons(aside, CDAR(tapes)));
  UNPROTECT(1);
  R_SetExternalPtrTag(handle, R_NilValue);
  tensor->gradient_era = ++era;
  return R_NilValue;
}

void set_gradient(SEXP handle, SEXP gradient) {
  PROTECT(gradient);
  Tensor *tensor = tensor_in(handle);
  own_gradient(handle);
  R_SetExternalPtrTag(handle, gradient);
  if (gradient == R_NilValue) tensor->gradient_era = ++era;
  tensor->traits &= ~(unsigned)TRAIT_CLIPPED;
  UNPROTECT(1);
}

void push_tape(void) {
  SEXP inner = PROTECT(with_era(new_pair(), ++era)), outer = Rf_cons(CAR(tapes), CDR(tapes));
  must(tape_push());
  SETCAR(tapes, inner);
  SETCDR(tapes, outer);
  UNPROTECT(1);
}

void pop_tape(void) {
  tape_pop();
  for (SEXP rest = CDAR(tapes); rest != R_NilValue; rest = CDR(rest)) {
    Tensor *tensor = R_ExternalPtrAddr(CAAR(rest));
    if (tensor) tensor->gradient_era = era_of(CAR(rest));
    R_SetExternalPtrTag(CAAR(rest), CDAR(rest));
  }
  SETCAR(tapes, CADR(tapes));
  SETCDR(tapes, CDDR(tapes));
}

// Whether an op on it would now be recorded for its gradient.
SEXP ffi_is_taped(SEXP x) {
  return Rf_ScalarLogical(tape_is_recording() && !modes.ignores_gradients &&
                          as_tensor(x, "x")->requires_grad);
}

SEXP ffi_zero_grad(SEXP params) {
  caller = "$zero_grad";
  must(check_not_listing());
  clear_gradients(params);
  if (!tape_is_recording()) clear_tape();
  return R_NilValue;
}

// Columns with an element for each item of the tape. `object` is its hook, or else the handle of an
// operand from outside that needs a gradient.
SEXP ffi_tape_items(void) {
  TapeItem item;
  int count = 0;
  while (tape_item(count, &item)) count++;
  SEXP items =
      PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"op", "bytes", "is_copy", "object", ""}));
  const SEXPTYPE types[] = {STRSXP, REALSXP, LGLSXP, VECSXP};
  for (int i = 0; i < LENGTH_OF(types); i++) {
    SET_VECTOR_ELT(items, i, Rf_allocVector(types[i], count));
  }
  for (int i = 0; i < count && tape_item(i, &item); i++) {
    SET_STRING_ELT(VECTOR_ELT(items, 0), i, item.label ? Rf_mkChar(item.label) : NA_STRING);
    REAL(VECTOR_ELT(items, 1))[i] = (double)item.bytes;
    LOGICAL(VECTOR_ELT(items, 2))[i] = item.is_copy;
    if (item.object) SET_VECTOR_ELT(VECTOR_ELT(items, 3), i, item.object);
  }
  UNPROTECT(1);
  return items;
}
