#' Trade time for memory in a backward pass
#'
#' The tape keeps every intermediate result until [backward()] has used it, which can take much
#' memory. `ag_checkpoint()` gives `fn(...)` without keeping those inside `fn`. Instead `backward()`
#' runs `fn` again, with the same random numbers, and gives the same gradients as for the plain
#' call. Outside a tape and in a recording it is the plain call.
#'
#' If the second run uses other parameters or gives another result, [backward()] fails. So pass
#' what changes in a loop as an argument: `ag_checkpoint(layer$forward, x)`, and not
#' `ag_checkpoint(function() layer$forward(x))`.
#'
#' @param fn A function that gives one tensor. It may use parameters from outside itself, but must
#'   not switch the device.
#' @param ... Its arguments.
#' @return A tensor.
#' @examples
#' block <- ag_sequential(ag_linear(8, 64, "relu"), ag_linear(64, 8))
#' backward(with_grad_tape(ag_sum(ag_checkpoint(block$forward, matrix(1, 8, 4)))))
#' @export
ag_checkpoint <- function(fn, ...) {
  if (!is.function(fn)) {
    stop_argument("ag_checkpoint() expects a function as fn, not %s", describe(fn))
  }
  now <- modes()
  if (!now$taping || now$ignores_gradients || now$recording) {
    return(fn(...))
  }
  list(...) # what the arguments compute belongs on the caller's tape
  seed <- random_state()
  first <- with_own_tape(with_grad_tape(noted_run(fn(...))))
  gradients_of <- function(gradient, is_outdated) {
    if (is_outdated) stop_argument("a tensor that ag_checkpoint() used has been written since")
    run_again(fn(...), first, seed, gradient)
  }
  # The tape keeps this frame, and so only one copy of the result.
  first$value <- with_hook("ag_checkpoint", first$value, first$operands, 0, gradients_of)
  first$value
}

# On an empty tape: a copy of `value`, and the tensors from outside that get a gradient from it.
noted_run <- function(value) {
  check(is_tensor(value), value, "one ag_tensor", "the value of fn")
  value <- engine_op("ag_checkpoint", "OP_COPY", value)
  list(value = value, operands = Filter(is_tensor, .Call(ffi_tape_items)$object))
}

# Layers leave their running statistics alone while a checkpoint runs them again.
checkpoints <- list2env(list(running_again = FALSE))

run_again <- function(expr, first, seed, gradient) {
  before <- checkpoints$running_again
  on.exit(checkpoints$running_again <- before)
  local_random_state()
  set_random_state(seed)
  checkpoints$running_again <- TRUE
  grads <- backward(with_grad_tape({
    again <- noted_run(expr)
    if (!identical(again$operands, first$operands) || differs(again$value, first$value)) {
      stop_argument(paste(
        "ag_checkpoint(): fn gave another result when it ran again, so a variable, constant or",
        "mode that it reads has changed since; pass what changes as an argument"
      ))
    }
    ag_sum(ag_mul(again$value, gradient))
  }))
  lapply(first$operands, \(operand) grads[[gradient_key(operand)]])
}

# By more than rounding, which a switch of device may change. Only the verdict leaves the device.
differs <- function(a, b) {
  share <- if (b$dtype == "f32") 1e-3 else 3e-2
  !identical(dim(a), dim(b)) ||
    any(as.double(with_no_grad(mean(abs(a - b)) > share * mean(abs(b)))) == 1)
}
