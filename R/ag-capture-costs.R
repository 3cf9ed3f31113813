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
