// backward(), ag_gradients(), and the R code that a backward pass calls on its way.
#include <math.h>

#include "r/glue.h"

static bool fuses_backward = true;
static const char *last_path;

// A hook is a list of these. Its function gets the gradient of the result and whether an operand
// has been written since, and gives a gradient or NULL for each operand.
enum { HOOK_FUNCTION, HOOK_OPERANDS };

// A copy of `value` whose gradient `hook` works out.
SEXP ffi_hook(SEXP name, SEXP value, SEXP hook) {
  SEXP given = VECTOR_ELT(hook, HOOK_OPERANDS);
  int count = Rf_length(given);
  Operand *operands = (Operand *)(void *)R_alloc((size_t)count + 1, sizeof(Operand));
  for (int i = 0; i < count; i++) operands[i] = (Operand){tensor_in(VECTOR_ELT(given, i)), 0};
  Call call = {OP_ADD, operands, count,
               .name = lasting_text(name)}; // as any op that passes every gradient
  SEXP result = PROTECT(run_on(value, OP_DETACH, NO_ATTRIBUTES));
  Tensor *tensor = tensor_in(result);
  tensor->requires_grad = call_needs_gradient(&call);
  tensor->is_leaf = !tensor->requires_grad;
  handle_changed(result);
  keep_call_for_tape(&call, result);
  if (tape_is_recording()) keep_object_for_tape(hook);
  must(tape_note_hook(&call, tensor, hook));
  UNPROTECT(1);
  return result;
}

void find_leaves(Leaves *leaves) {
  for (must(backward_advance(leaves)); leaves->hook; must(backward_advance(leaves))) {
    SEXP hook = leaves->hook, gradient = PROTECT(handle_sharing(leaves->hook_gradient));
    SEXP call = PROTECT(Rf_lang3(VECTOR_ELT(hook, HOOK_FUNCTION), gradient,
                                 Rf_ScalarLogical(leaves->hook_is_outdated)));
    SEXP given = PROTECT(Rf_eval(call, R_BaseEnv));
    for (int i = 0; i < Rf_length(given); i++) {
      if (VECTOR_ELT(given, i) == R_NilValue) continue;
      const Tensor *operand = tensor_in(VECTOR_ELT(VECTOR_ELT(hook, HOOK_OPERANDS), i));
      must(backward_give(i, tensor_in(PROTECT(as_gradient(VECTOR_ELT(given, i), operand)))));
      UNPROTECT(1);
    }
    UNPROTECT(3);
  }
}

SEXP gradient_for(const Leaves *leaves, Leaf *leaf) {
  SEXP handle = handle_for_result(leaves->place, &leaf->shape, DTYPE_F32);
  leaf->gradient = tensor_in(handle);
  return handle;
}

void run_backward(const Leaves *leaves) {
  must(backward_finish(leaves, fuses_backward));
  for (int i = 0; modes.check_mode && i < leaves->count; i++) {
    if (leaves->items[i].gradient) check_result(leaves->items[i].gradient, NULL, 0);
  }
  last_path = fuses_backward ? "graph" : "closures (one kernel for each op)";
}

// `gradient` is not copied: nothing writes to a gradient, so `$grad` and the result can share it.
static SEXP accumulated(SEXP leaf, SEXP gradient) {
  SEXP earlier = own_gradient(leaf);
  if (earlier == R_NilValue) return gradient;
  return run_call(
      &(Call){OP_ADD, (Operand[]){{tensor_in(gradient), 0}, {tensor_in(earlier), 0}}, .count = 2});
}

void warn_of_loss(const double *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (isfinite(values[i])) continue;
    char whose[48] = "";
    if (count > 1) snprintf(whose, sizeof whose, " of member %.0f", (double)i + 1);
    warn("diverged",
         "the loss%s is %s; look for values in the data that are not finite, or lower the learning "
         "rate",
         whose, isnan(values[i]) ? "NaN" : "not finite");
    return;
  }
}

void check_loss(const Tensor *loss) {
  SEXP values = PROTECT(matrix_of(loss));
  warn_of_loss(REAL_RO(values), XLENGTH(values));
  UNPROTECT(1);
}

// A cell for the handle of a loss that has not been looked at.
static SEXP waiting_loss(void) {
  static SEXP cell;
  if (!cell) R_PreserveObject(cell = Rf_cons(R_NilValue, R_NilValue));
  return cell;
}

void check_waiting_loss(void) {
  if (is_building() || CAR(waiting_loss()) == R_NilValue) return;
  const Tensor *loss = tensor_in(PROTECT(CAR(waiting_loss())));
  SETCAR(waiting_loss(), R_NilValue);
  if (loss->state == TENSOR_READY && loss->storage.device == modes.place.device) check_loss(loss);
  UNPROTECT(1);
}

static void look_at_loss(SEXP loss, const Leaves *leaves) {
  SETCAR(waiting_loss(), R_NilValue);
  if (leaves->count == 0) {
    warn("no_gradient", "the loss has no gradient: it was not computed on the latest tape, or from "
                        "no tensor that needs one");
  } else if (!is_building() && tensor_in(loss)->storage.device->is_host) {
    check_loss(tensor_in(loss));
  } else if (!is_building()) {
    SETCAR(waiting_loss(), loss);
  }
}

// A loss without a value is on no tape, and would pass for a constant.
static void begin_at(const Tensor *loss) {
  must((is_building() || tensor_check_ready(loss)) && backward_begin(loss));
}

SEXP ffi_backward(SEXP loss) {
  must(check_not_listing());
  if (!is_tensor(loss)) {
    stop(FAILURE_ARGUMENT, "backward() requires an ag_tensor as loss, not %s", describe(loss));
  }
  Leaves leaves;
  begin_at(tensor_in(loss));
  find_leaves(&leaves);
  SEXP gradients = PROTECT(Rf_allocVector(VECSXP, leaves.count));
  for (int i = 0; i < leaves.count; i++) {
    Leaf *leaf = &leaves.items[i];
    bool was_replaced =
        !leaf->owner || !shape_equal(&leaf->shape, &tensor_in(leaf->owner)->shape); // by `$data`
    if (!was_replaced) SET_VECTOR_ELT(gradients, i, gradient_for(&leaves, leaf));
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
      set_gradient(leaves.items[i].owner, VECTOR_ELT(gradients, i));
    }
  }
  look_at_loss(loss, &leaves);
  UNPROTECT(2);
  return grads;
}

// `tensors` is a list that is not empty.
SEXP ffi_gradients(SEXP loss, SEXP tensors) {
  begin_at(as_tensor(loss, "loss"));
  for (int i = 0; i < Rf_length(tensors); i++) {
    must(backward_want(tensor_in(VECTOR_ELT(tensors, i))));
  }
  Leaves leaves;
  find_leaves(&leaves);
  SEXP gradients = PROTECT(Rf_allocVector(VECSXP, leaves.count));
  for (int i = 0; i < leaves.count; i++) {
    SET_VECTOR_ELT(gradients, i, gradient_for(&leaves, &leaves.items[i]));
    if (tape_is_recording()) keep_for_tape(VECTOR_ELT(gradients, i));
  }
  run_backward(&leaves);
  must(backward_note(&leaves));
  for (int i = 0; i < leaves.count; i++) handle_changed(VECTOR_ELT(gradients, i));
  UNPROTECT(1);
  return gradients;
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
