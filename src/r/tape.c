// The tapes, and the R objects that they need.
#include "r/glue.h"

// For each tape, innermost first, a pair: the objects that it keeps alive, and the `$grad` fields
// that it has set aside, as (handle . gradient). A pair's tag has eras: for a tape, the one in
// which it began and whether it is a branch's; for a gradient, the tensor's two from before.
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

static SEXP with_eras(SEXP pair, uint64_t first, uint64_t second) {
  PROTECT(pair);
  SET_TAG(pair, Rf_allocVector(REALSXP, 2));
  REAL(TAG(pair))[0] = (double)first;
  REAL(TAG(pair))[1] = (double)second;
  UNPROTECT(1);
  return pair;
}

static uint64_t era_of(SEXP pair, int which) { return (uint64_t)REAL(TAG(pair))[which]; }

// The outermost tape that has not yet set the tensor's gradient aside, or NULL.
static SEXP tape_to_meet(const Tensor *tensor) {
  SEXP found = NULL;
  for (SEXP rest = tapes; CDR(rest) != R_NilValue && era_of(CAR(rest), 0) > tensor->aside_era;
       rest = CDR(rest)) {
    found = CAR(rest);
  }
  return found;
}

SEXP own_gradient(SEXP handle) {
  if (!tape_is_own()) return R_ExternalPtrTag(handle);
  Tensor *tensor = tensor_in(handle);
  for (SEXP met; (met = tape_to_meet(tensor));) {
    SEXP aside = with_eras(Rf_cons(handle, R_ExternalPtrTag(handle)), tensor->aside_era,
                           tensor->gradient_era);
    SETCDR(met, Rf_cons(aside, CDR(met)));
    tensor->aside_era = era_of(met, 0);
    if (era_of(met, 1)) continue;
    R_SetExternalPtrTag(handle, R_NilValue);
    tensor->gradient_era = ++era;
  }
  return R_ExternalPtrTag(handle);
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

SEXP tape_objects(void) { return CAR(tapes); }

void push_tape_objects(bool is_branch) {
  SEXP inner = PROTECT(with_eras(new_pair(), ++era, is_branch));
  SETCDR(tapes, Rf_cons(CAR(tapes), CDR(tapes)));
  SETCAR(tapes, inner);
  UNPROTECT(1);
}

void pop_tape_objects(void) {
  for (SEXP rest = CDAR(tapes); rest != R_NilValue; rest = CDR(rest)) {
    Tensor *tensor = R_ExternalPtrAddr(CAAR(rest));
    if (tensor) {
      tensor->aside_era = era_of(CAR(rest), 0);
      tensor->gradient_era = era_of(CAR(rest), 1);
    }
    R_SetExternalPtrTag(CAAR(rest), CDAR(rest));
  }
  SETCAR(tapes, CADR(tapes));
  SETCDR(tapes, CDDR(tapes));
}

void push_tape(void) {
  push_tape_objects(false);
  if (tape_push()) return;
  pop_tape_objects();
  must(false);
}

void pop_tape(void) {
  tape_pop();
  pop_tape_objects();
}

// In a branch: the tensors whose `$grad` it has changed.
SEXP ffi_changed_gradients(void) {
  SEXP changed = R_NilValue;
  for (SEXP rest = CDAR(tapes); rest != R_NilValue; rest = CDR(rest)) {
    if (R_ExternalPtrTag(CAAR(rest)) != CDAR(rest)) changed = Rf_cons(CAAR(rest), changed);
  }
  return changed;
}

// Whether an op on it would now be recorded for its gradient.
SEXP ffi_is_taped(SEXP x) {
  return Rf_ScalarLogical(tape_is_recording() && !modes.ignores_gradients &&
                          as_tensor(x, "x")->requires_grad);
}

SEXP ffi_zero_grad(SEXP params) {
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
    SET_STRING_ELT(VECTOR_ELT(items, 0), i, item.name ? Rf_mkChar(item.name) : NA_STRING);
    REAL(VECTOR_ELT(items, 1))[i] = (double)item.bytes;
    LOGICAL(VECTOR_ELT(items, 2))[i] = item.is_copy;
    if (item.object) SET_VECTOR_ELT(VECTOR_ELT(items, 3), i, item.object);
  }
  UNPROTECT(1);
  return items;
}
