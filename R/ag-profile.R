#' Where a captured function spends its time
#'
#' Times each kernel of the plan that `f` runs for these arguments, recording it first if need be.
#' Parameters, optimizers, buffers and the random state stay as they were.
#'
#' A GPU is timed by its own clock, one kernel at a time. In a replay the kernels of one level run
#' side by side, so there a small plan costs about 2 microseconds for each level, plus the round
#' trip.
#'
#' @param f A captured function. The device must be the fast CPU or a GPU.
#' @param ... Its arguments.
#' @param runs How many runs to take the median of.
#' @return A data frame with a row for each kernel, in the order they run: its `level`, the `ops`
#'   that are fused in it, the `shapes` of its first operands and its result, its time in
#'   `microseconds`, and its `share` of the whole.
#' @examples
#' old <- ag_device("cpu", fast = TRUE)
#' net <- ag_sequential(ag_linear(8, 64, "tanh"), ag_linear(64, 4))
#' ag_profile(ag_capture(net$forward), x = matrix(0, 8, 32))
#' ag_device(old)
#' @export
ag_profile <- function(f, ..., runs = 25L) {
  check(inherits(f, "ag_captured"), f, "a captured function")
  check(is_count(runs) && runs <= 1e4, runs, "a positive whole number up to 10000")
  if (!modes()$fast) {
    stop_argument("the default CPU device has no plan; use ag_device(\"cpu\", fast = TRUE)")
  }
  capture <- environment(f)
  inputs <- checked_inputs(capture, list(...))
  measure <- \() .Call(ffi_profile, capture$recordings, inputs, runs)
  kernels <- replayed(capture, inputs, measure)
  times <- 1e6 * vapply(asplit(kernels$seconds, 1L), stats::median, 0)
  data.frame(
    level = match(kernels$level, unique(kernels$level)), ops = tolower(kernels$ops),
    shapes = kernels$shapes, microseconds = c(times), share = c(times) / sum(times)
  )
}

#' @export
print.ag_captured <- function(x, ...) {
  capture <- environment(x)
  costs <- recording_costs(capture)
  cat(if (is.null(capture$optimizer)) "<captured function>\n" else "<captured training step>\n")
  lines <- sprintf(
    "  %s: %.0f kernels, %.0f dispatches, %.1f kB\n",
    colnames(costs), costs["kernels", ], costs["dispatches", ], costs["bytes", ] / 1000
  )
  cat(lines[!is.na(costs["kernels", ])], sep = "")
  invisible(x)
}

# A column for each recording; NA for one that is out of date.
recording_costs <- function(capture) {
  costs <- c(kernels = 0, dispatches = 0, bytes = 0)
  vapply(capture$recordings, \(recording) .Call(ffi_record_costs, recording), costs)
}
