#' Schedulers
#'
#' A scheduler computes a graph on its first back end, which has every op, and gives storage there
#' to the inputs that have none. It is the fastest way to run a graph: of the results that have no
#' storage, only the roots and those marked by [ggml_set_output()] are stored, and can be read
#' afterwards.
#'
#' What it has prepared stays with each graph, so it can alternate between graphs at no cost, and
#' `ggml_backend_sched_reset()` is never needed. A CPU back end is appended to `backends`.
#'
#' @param backends A list of back ends, in order of preference.
#' @param parallel,graph_size Accepted for compatibility; they change nothing.
#' @param sched A scheduler.
#' @param graph A graph: see [ggml_build_forward_expand()].
#' @param tensor A tensor.
#' @param index A back end's number, counted from 0.
#' @return `ggml_backend_sched_alloc_graph()` and `ggml_backend_sched_reserve()` give `TRUE`, and
#'   `ggml_backend_sched_graph_compute()` the status 0; a failure is an error. A graph is never
#'   split between back ends, so the counts of splits and of copies are 1.
#'   `ggml_backend_sched_get_tensor_backend()` gives the first back end, or for an input that lives
#'   on another of them, that one.
#' @examples
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' best <- ggml_argmax(ctx, x)
#' graph <- ggml_build_forward_expand(ctx, best)
#' sched <- ggml_backend_sched_new(list(ggml_backend_init_best()))
#' ggml_backend_sched_alloc_graph(sched, graph)
#' ggml_backend_tensor_set_data(x, c(1, 5, 5, 7, 0, 2))
#' ggml_backend_sched_graph_compute(sched, graph)
#' ggml_backend_tensor_get_data(best)
#' @export
ggml_backend_sched_new <- function(backends, parallel = TRUE, graph_size = 2048) {
  check(is.list(backends), backends, "a list of back ends")
  if (length(backends) == 0L) stop_argument("At least one backend is needed")
  first <- lapply(backends, \(backend) object_in(backend, "backend"))[[1L]]
  backends <- c(backends, ggml_backend_cpu_init())
  new_handle(
    "scheduler",
    owner = first, place = first$place, is_scheduled = TRUE, backends = backends
  )
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_alloc_graph <- function(sched, graph) {
  .Call(ffi_current_program, object_in(sched, "scheduler"), graph)
  TRUE
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_reserve <- function(sched, graph) ggml_backend_sched_alloc_graph(sched, graph)

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_graph_compute <- function(sched, graph) {
  .Call(ffi_compute_graph, sched, "scheduler", graph)
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_reset <- function(sched) accept_handle(sched, "scheduler")

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_synchronize <- function(sched) accept_handle(sched, "scheduler")

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_free <- function(sched) free_handle(sched, "scheduler")

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_n_backends <- function(sched) {
  length(object_in(sched, "scheduler")$backends)
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_backend <- function(sched, index = 0L) {
  entry_at(object_in(sched, "scheduler")$backends, index) %||%
    stop_argument("Backend index %.0f is out of range", index)
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_tensor_backend <- function(sched, tensor) {
  backends <- object_in(sched, "scheduler")$backends
  base <- node_in(tensor)$base
  holds_it <- \(backend) is_leaf(base) && identical(place_of(backend, "backend"), base$place)
  Find(holds_it, backends) %||% backends[[1L]]
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_n_splits <- function(sched) {
  if (isTRUE(object_in(sched, "scheduler")$has_graph)) 1L else 0L
}

#' @rdname ggml_backend_sched_new
#' @export
ggml_backend_sched_get_n_copies <- function(sched) {
  object_in(sched, "scheduler")
  1L
}
