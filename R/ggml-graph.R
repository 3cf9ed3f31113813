#' Low-level graphs and schedulers
#'
#' A low-level op only describes its result. `ggml_build_forward_expand()` makes a graph of all that
#' a tensor needs, and a scheduler computes it on its first back end. `ggml_argmax()` gives the
#' position, counted from 0, of the first maximum in each column; `NaN` counts as `-Inf`. Every
#' computed tensor stays readable, so `ggml_set_output()` only checks its argument.
#'
#' @param ctx A context: see [ggml_init()].
#' @param a,tensor A low-level tensor.
#' @param backends A list of back ends, in order of preference.
#' @param parallel,graph_size Accepted for compatibility; they change nothing.
#' @param sched A scheduler.
#' @param graph A graph.
#' @return A handle. `ggml_backend_sched_alloc_graph()` gives `TRUE`, and
#'   `ggml_backend_sched_graph_compute()` the status 0; a failure is an error.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' ggml_backend_tensor_set_data(x, c(1, 5, 5, 7, 0, 2))
#' best <- ggml_argmax(ctx, x)
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' ggml_backend_sched_graph_compute(sched, ggml_build_forward_expand(ctx, best))
#' ggml_backend_tensor_get_data(best)
#' @export
ggml_build_forward_expand <- function(ctx, tensor) {
  needed <- function(tensor) c(unlist(lapply(tensor$sources, needed)), tensor)
  nodes <- unique(needed(object_in(tensor, "tensor")))
  new_handle("graph", owner = object_in(ctx, "context"), nodes = nodes)
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_argmax <- function(ctx, a) {
  a <- object_in(a, "tensor")
  compute <- function(x) ag_transpose(ag_argmax(x, as_tensor = TRUE))
  new_graph_tensor(ctx, c(a$sizes[2L], 1), list(a), compute, is_integer = TRUE)
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_set_output <- function(tensor) {
  object_in(tensor, "tensor")
  invisible(tensor)
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_backend_sched_new <- function(backends, parallel = TRUE, graph_size = 2048) {
  check(is.list(backends), backends, "a list of back ends")
  if (length(backends) == 0L) stop_argument("At least one backend is needed")
  places <- lapply(backends, \(backend) object_in(backend, "backend")$place)
  new_handle("scheduler", place = places[[1L]])
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_backend_sched_alloc_graph <- function(sched, graph) {
  place <- object_in(sched, "scheduler")$place
  for (node in object_in(graph, "graph")$nodes) {
    if (is.null(node$value) && is_alive(node)) give_storage(node, place)
  }
  TRUE
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_backend_sched_graph_compute <- function(sched, graph) {
  place <- object_in(sched, "scheduler")$place
  value_here <- function(tensor) {
    value <- value_of(tensor)
    if (identical(tensor$place, place)) value else .Call(ffi_tensor, value, place, "f32", FALSE)
  }
  for (node in object_in(graph, "graph")$nodes) {
    if (is.null(node$compute)) next
    node$value <- do.call(node$compute, lapply(node$sources, value_here))
    node$place <- place
  }
  0L
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_backend_sched_free <- function(sched) free_handle(sched, "scheduler")
