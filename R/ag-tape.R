#' Record ops and compute gradients
#'
#' `with_grad_tape()` drops the previous tape and evaluates `expr`, in the caller's frame, while
#' recording. `backward()` differentiates a scalar over that tape, as one compiled plan, and adds
#' each gradient to its tensor's `$grad`. The tape lasts until the next one or an optimizer's
#' `$zero_grad()`, and keeps the values that it saw even if they are overwritten. Tapes do not nest.
#'
#' Gradients are given for leaves: the tensors that need one and that no op on the tape made.
#'
#' @param expr Code to evaluate.
#' @param loss A `[1, 1]` tensor.
#' @return `with_grad_tape()` gives the value of `expr`. `backward()` invisibly gives an environment
#'   with this call's gradient of each leaf `x` under `as.character(x$id)`. The entries are matrices
#'   that are fetched from their device when first read; they may be replaced.
#' @examples
#' w <- ag_param(c(1, 2))
#' with_grad_tape(loss <- ag_sum(ag_pow(w, 2)))
#' backward(loss)
#' ag_grad(w)
#' @export
with_grad_tape <- function(expr) {
  .Call(ffi_tape_start)
  on.exit(.Call(ffi_tape_stop))
  expr
}

#' @rdname with_grad_tape
#' @export
backward <- function(loss) invisible(.Call(ffi_backward, loss))

# Evaluates `expr` with the user's tape set aside.
with_own_tape <- function(expr) {
  .Call(ffi_tape_push)
  on.exit(.Call(ffi_tape_pop))
  expr
}
