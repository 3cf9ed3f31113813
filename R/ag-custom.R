#' An op with a gradient of your own
#'
#' Use this where the gradient that you want does not follow from the ops, or where no ops can
#' compute the value. You write both in plain R, on matrices.
#'
#' That has three costs: the data is copied from the device and back, the op cannot be
#' [captured][ag_capture], and its gradient cannot be differentiated again.
#'
#' @param forward A function of `ctx` and the op's arguments, in which tensors arrive as matrices.
#'   It gives a numeric matrix or vector. `ctx` is a fresh environment, in which to keep what
#'   `backward` will need. `ctx$save_for_backward(...)` appends to the list `ctx$saved`, and
#'   `ctx$needs_input_grad` says which tensor arguments need a gradient.
#' @param backward A function of that `ctx` and the result's gradient. It gives a list of gradients,
#'   named after the tensor arguments; an entry may be `NULL` or left out.
#' @return The op: a function of `forward`'s arguments after the first. Its result is on the device
#'   of its first tensor.
#' @examples
#' straight_through <- ag_function(
#'   function(ctx, x) sign(x),
#'   function(ctx, gradient) list(x = gradient)
#' )
#' w <- ag_param(c(-2, 3))
#' backward(with_grad_tape(ag_sum(straight_through(w))))
#' ag_grad(w)
#' @export
ag_function <- function(forward, backward) {
  check(is.function(forward), forward, "a function")
  check(is.function(backward), backward, "a function")
  takes_two <- function(f) length(formals(f)) >= 2L || identical(names(formals(f)), "...")
  if (length(formals(forward)) < 2L) stop_argument("forward must take ctx and at least one input")
  if (!takes_two(backward)) stop_argument("backward must take ctx and the result's gradient")
  # The body holds functions and not names, which the op's own arguments could hide.
  run <- function(call, frame) {
    call[[1L]] <- list
    run_custom(forward, backward, eval(call, frame))
  }
  body <- bquote(.(run)(base::match.call(), base::parent.frame()))
  as.function(c(formals(forward)[-1L], body))
}

run_custom <- function(forward, backward, arguments) {
  if (is_recording()) {
    stop_engine("an ag_function() runs R code, so it cannot be recorded by ag_capture", "capture")
  }
  are_tensors <- vapply(arguments, is_tensor, NA)
  tensors <- arguments[are_tensors]
  if (sum(names(tensors) %in% names(formals(forward))) < length(tensors)) {
    stop_argument("each tensor must be a named argument of forward, and not part of its `...`")
  }
  ctx <- new.env(parent = emptyenv())
  ctx$saved <- list()
  ctx$save_for_backward <- function(...) ctx$saved <- c(ctx$saved, list(...))
  ctx$needs_input_grad <- vapply(tensors, \(x) x$requires_grad, NA)
  arguments[are_tensors] <- lapply(tensors, as.matrix)
  value <- do.call(forward, c(list(ctx), arguments), quote = TRUE)
  if (!are_numbers(value) || length(dim(value)) > 3L) {
    stop_argument("forward must return a numeric matrix or vector, not %s", describe(value))
  }
  first <- if (length(tensors) > 0L) tensors[[1L]]
  value <- ag_tensor(value, first$device, first$dtype)
  saved_bytes <- 8 * sum(lengths(Filter(is.numeric, c(ctx$saved, as.list(ctx)))))
  on.exit(rm(arguments, value)) # the tape keeps this frame, and needs neither copy
  with_hook("ag_function", value, tensors, saved_bytes, function(gradient, is_outdated) {
    checked_gradients(backward(ctx, as.matrix(gradient)), tensors)
  })
}

checked_gradients <- function(gradients, tensors) {
  if (!is.list(gradients)) stop_argument("backward must return a list, not %s", describe(gradients))
  if (sum(names(gradients) %in% names(tensors)) < length(gradients)) {
    known <- quoted(names(tensors))
    stop_argument("backward's list must be named after forward's tensors: %s", known)
  }
  Map(names(tensors), tensors, f = function(name, tensor) {
    gradient <- gradients[[name]]
    fills <- is.null(dim(gradient)) && length(gradient) == length(tensor)
    if (!is.null(gradient) && !fills && shape_text(gradient) != shape_text(tensor)) {
      stop_shape(
        "the gradient of %s has shape %s, not %s", name, shape_text(gradient), shape_text(tensor)
      )
    }
    gradient
  })
}

# A copy of `value` for which a backward pass calls `gradients_of`: see src/r/backward.c.
with_hook <- function(name, value, operands, saved_bytes, gradients_of) {
  .Call(ffi_hook, name, value, list(on_own_tape(gradients_of), operands, saved_bytes = saved_bytes))
}

on_own_tape <- function(f) {
  force(f)
  function(...) with_own_tape(f(...))
}
