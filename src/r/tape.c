// The tape and backward().
#include <limits.h>

#include "r/glue.h"

// The R objects that the tapes need, as a preserved list of lists: each tape's, innermost first.
static SEXP kept;
static bool fuses_backward = true;
static const char *last_path;

static SEXP own_list(void) {
  if (!kept) R_PreserveObject(kept = Rf_cons(R_NilValue, R_NilValue));
  return kept;
}

// The bytes are kept too, since a handle that moves to the engine lets go of them.
void keep_for_tape(SEXP handle) {
  SEXP list = own_list();
  SETCAR(list, Rf_cons(handle, CAR(list)));
  SETCAR(list, Rf_cons(R_ExternalPtrProtected(handle), CAR(list)));
}

void clear_tape(void) {
  tape_clear();
  SETCAR(own_list(), R_NilValue);
}

SEXP ffi_tape_start(void) {
  clear_tape();
  tape_set_recording(true);
  return R_NilValue;
}

SEXP ffi_tape_stop(void) {
  tape_set_recording(false);
  return R_NilValue;
}

SEXP ffi_tape_push(void) {
  caller = "ag_capture";
  SEXP list = own_list(), outer = Rf_cons(CAR(list), CDR(list));
  must(tape_push());
  SETCAR(list, R_NilValue);
  SETCDR(list, outer);
  return R_NilValue;
}

SEXP ffi_tape_pop(void) {
  SEXP list = own_list(), outer = CDR(list);
  if (outer == R_NilValue) return R_NilValue;
  tape_pop();
  SETCAR(list, CAR(outer));
  SETCDR(list, CDR(outer));
  return R_NilValue;
}

SEXP ffi_zero_grad(SEXP params) {
  caller = "$zero_grad";
  clear_gradients(params);
  clear_tape();
  return R_NilValue;
}

int tensor_id(Tensor *tensor) {
  static int last_id;
  if (tensor->id == 0 && last_id == INT_MAX) {
    stop(FAILURE_MEMORY, "this process has used up its 2^31 tensor ids");
  }
  if (tensor->id == 0) tensor->id = ++last_id;
  return tensor->id;
}

void run_backward(const Leaves *leaves) {
  must(tape_backward(leaves, fuses_backward));
  last_path = fuses_backward ? "graph" : "closures (one kernel for each op)";
}

// `gradient` is not copied: nothing writes to a gradient, so `$grad` and the result can share it.
static SEXP accumulated(SEXP leaf, SEXP gradient) {
  SEXP earlier = R_ExternalPtrTag(leaf);
  if (earlier == R_NilValue) return gradient;
  return run_call(
      &(Call){OP_ADD, (Operand[]){{tensor_in(gradient), 0}, {tensor_in(earlier), 0}}, .count = 2});
}

SEXP ffi_backward(SEXP loss) {
  caller = "backward";
  if (!is_tensor(loss)) {
    stop(FAILURE_ARGUMENT, "backward() requires an ag_tensor, not %s", describe(loss));
  }
  must(check_not_recording("backward()"));
  Leaves leaves;
  must(tape_find_leaves(tensor_in(loss), &leaves));
  SEXP gradients = PROTECT(Rf_allocVector(VECSXP, leaves.count));
  for (int i = 0; i < leaves.count; i++) {
    Leaf *leaf = &leaves.items[i];
    if (!shape_equal(&leaf->shape, &tensor_in(leaf->owner)->shape)) {
      continue; // `$data` was replaced
    }
    SET_VECTOR_ELT(gradients, i, handle_for_result(leaves.place, &leaf->shape, DTYPE_F32));
    leaf->gradient = tensor_in(VECTOR_ELT(gradients, i));
  }
  run_backward(&leaves);

  SEXP grads = PROTECT(R_NewEnv(R_EmptyEnv, TRUE, leaves.count + 1));
  for (int i = 0; i < leaves.count; i++) {
    SEXP gradient = VECTOR_ELT(gradients, i), owner = leaves.items[i].owner;
    if (gradient == R_NilValue) continue;
    SEXP key = gradient_key(tensor_in(owner));
    Rf_defineVar(key, PROTECT(lazy_matrix(gradient)), grads);
    SET_VECTOR_ELT(gradients, i, accumulated(owner, gradient));
    UNPROTECT(1);
  }
  for (int i = 0; i < leaves.count; i++) { // last, so that a failure leaves every `$grad` as it was
    if (VECTOR_ELT(gradients, i) != R_NilValue) {
      R_SetExternalPtrTag(leaves.items[i].owner, VECTOR_ELT(gradients, i));
    }
  }
  UNPROTECT(2);
  return grads;
}

// Gives whether backward passes were fused and how the last one ran; NA leaves the switch alone.
SEXP ffi_backward_mode(SEXP fuses) {
  SEXP result = PROTECT(Rf_mkNamed(VECSXP, (const char *[]){"fused", "path", ""}));
  SET_VECTOR_ELT(result, 0, Rf_ScalarLogical(fuses_backward));
  SET_VECTOR_ELT(result, 1, last_path ? Rf_mkString(last_path) : Rf_ScalarString(NA_STRING));
  if (Rf_asLogical(fuses) != NA_LOGICAL) fuses_backward = Rf_asLogical(fuses);
  UNPROTECT(1);
  return result;
}
