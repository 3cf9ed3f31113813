#' Where a captured or compiled function spends its time
#'
#' Such a function runs as a list of *kernels*, each of which does one or more of its operations.
#' `ag_profile()` times each kernel for the given arguments, and compiles `f` first if need be.
#' Parameters, optimizers, buffers and the random state stay as they were.
#'
#' A GPU is timed by its own clock, one kernel at a time. A real call can take less than their sum:
#' kernels that do not depend on each other form a *level*, and run side by side. For small kernels,
#' expect about 2 microseconds for each level, plus the time to send the work and wait for it.
#'
#' A GPU can also run many small kernels, and whole loops, as one program: a *group*. That has one
#' row, whose `ops` count its kernels. Its `shapes` say how many *workgroups*, or teams of threads,
#' share its work. For a kernel or loop that is in no group, they say why.
#'
#' On the CPU, kernels on a wide batch may run together, one *tile* of its columns at a time. Their
#' `shapes` then give the number of tiles.
#'
#' @param f A function from [ag_jit()], [ag_derivative()] or [ag_vmap()], or from [ag_capture()].
#'   For the latter the device must be the fast CPU or a GPU.
#' @param ... Its arguments.
#' @param runs How many runs to take the median of.
#' @return A data frame with a row for each kernel, in the order they run: its `level`, the `ops`
#'   that it does, the `shapes` of its first operands and its result, its time in `microseconds`,
#'   and its `share` of the whole.
#' @examples
#' old <- ag_device("cpu", fast = TRUE)
#' net <- ag_sequential(ag_linear(8, 64, "tanh"), ag_linear(64, 4))
#' ag_profile(ag_capture(net$forward), x = matrix(0, 8, 32))
#' ag_device(old)
#' @export
ag_profile <- function(f, ..., runs = 25L) {
  check(inherits(f, c("ag_captured", "ag_compiled")), f, "a captured or compiled function")
  check(is_count(runs) && runs <= 1e4, runs, "a positive whole number up to 10000")
  measure <- if (inherits(f, "ag_compiled")) profile_of_compiled else profile_of_capture
  kernels <- measure(f, list(...), runs)
  times <- 1e6 * vapply(asplit(kernels$seconds, 1L), stats::median, 0)
  data.frame(
    level = match(kernels$level, unique(kernels$level)), ops = tolower(kernels$ops),
    shapes = kernels$shapes, microseconds = c(times), share = c(times) / sum(times)
  )
}

profile_of_capture <- function(f, arguments, runs) {
  if (!modes()$fast) {
    stop_argument("the default CPU device has no plan; use ag_device(\"cpu\", fast = TRUE)")
  }
  capture <- environment(f)
  inputs <- checked_inputs(capture, arguments)
  replayed(capture, inputs, \() .Call(ffi_profile, capture$recordings, inputs, runs))
}
