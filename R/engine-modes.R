#' Graph mode and the precision of products
#'
#' A GPU is slow on many small ops that are sent one by one. In *graph mode* they wait in a queue,
#' and so does [backward()]. The queue is compiled and run as a whole when a value is read, a
#' parameter or buffer is written, a captured function is called, or the device or the mode changes.
#' That changes when ops run, never their results. The CPU ignores the mode, since it runs an op in
#' less time than it takes to queue one.
#'
#' `ag_matmul_precision("f32")` guarantees that GPU products use single precision throughout. With
#' `"default"`, two tensors that are stored in f16 may be multiplied in that form. f32 data is not
#' narrowed in either case, since it could overflow.
#'
#' `ag_local_mode()` sets either until the calling function exits.
#'
#' @param on,graph Whether graph mode is on.
#' @param check Whether each op runs as soon as it is queued, so that a failure surfaces at its own
#'   call. A [captured function][ag_capture] then also stops at the first op that gives NaN or an
#'   infinity in the device's own precision, and names it. `NULL` leaves this as it is.
#' @param precision,matmul_precision `"default"` or `"f32"`.
#' @param envir The frame whose exit restores the settings.
#' @return Called without a setting, the current one. Otherwise the previous one, invisibly; for
#'   `ag_local_mode()`, a list of those that it changed.
#' @examples
#' train <- function() {
#'   ag_local_mode(graph = TRUE, matmul_precision = "f32")
#'   ag_graph_mode()
#' }
#' c(train(), ag_graph_mode())
#' @export
ag_graph_mode <- function(on, check = NULL) {
  before <- modes()
  asks <- missing(on)
  if (asks) on <- before$graph
  if (!is_flag(on)) stop_argument("`on` must be TRUE or FALSE, not %s", describe(on))
  check <- check %||% before$check
  if (!is_flag(check)) stop_argument("`check` must be TRUE or FALSE, not %s", describe(check))
  if (on != before$graph || check != before$check) {
    .Call(ffi_set_mode, "ag_graph_mode", c(on, check))
  }
  if (asks) on else invisible(before$graph)
}

precisions <- c("default", "f32")

#' @rdname ag_graph_mode
#' @export
ag_matmul_precision <- function(precision) {
  before <- precisions[1L + modes()$precise]
  if (missing(precision)) {
    return(before)
  }
  .Call(ffi_set_mode, "ag_matmul_precision", one_of(precision, precisions) == "f32")
  invisible(before)
}

#' @rdname ag_graph_mode
#' @export
ag_local_mode <- function(graph = NULL, matmul_precision = NULL, envir = parent.frame()) {
  check(is.null(graph) || is_flag(graph), graph, "TRUE, FALSE or NULL")
  check(is.environment(envir), envir, "an environment")
  if (!is.null(matmul_precision)) one_of(matmul_precision, precisions)
  before <- list()
  if (!is.null(graph)) before$graph <- ag_graph_mode(graph)
  if (!is.null(matmul_precision)) before$matmul_precision <- ag_matmul_precision(matmul_precision)
  restore <- function() {
    if (!is.null(matmul_precision)) ag_matmul_precision(before$matmul_precision)
    if (!is.null(graph)) ag_graph_mode(before$graph)
  }
  do.call(on.exit, list(as.call(list(restore)), add = TRUE, after = FALSE), envir = envir)
  invisible(before)
}
