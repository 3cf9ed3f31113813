#' Back ends and their buffers
#'
#' A back end computes graphs on a [device][ggml_backend_dev_count], whatever [ag_device()] is.
#' `ggml_backend_init_best()` prefers a GPU, but never a software or an integrated one.
#'
#' `ggml_backend_alloc_ctx_tensors()` gives storage on the back end to each tensor of the context
#' that has none, results included. A tensor stays there: a graph on another back end copies it each
#' time. Computing waits for the result, so `ggml_backend_synchronize()` has nothing to wait for.
#'
#' @param backend A back end.
#' @param device,name,type A device, or its name or type.
#' @param params Accepted for compatibility; it changes nothing.
#' @param n_threads The most threads for this back end, within [ggml_get_n_threads()].
#' @param ctx A context: see [ggml_init()].
#' @param graph A graph: see [ggml_build_forward_expand()].
#' @param buffer A result of `ggml_backend_alloc_ctx_tensors()`.
#' @param value The byte to fill with; only 0.
#' @return The `init` functions give a back end, or `NULL` if there is no such device.
#'   `ggml_backend_graph_compute()` gives the status 0; a failure is an error.
#' @examples
#' backend <- ggml_backend_init_best()
#' ctx <- ggml_init(no_alloc = TRUE)
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' y <- ggml_sqr(ctx, x)
#' buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend)
#' ggml_backend_tensor_set_data(x, 1:3)
#' ggml_backend_graph_compute(backend, ggml_build_forward_expand(ctx, y))
#' ggml_backend_tensor_get_data(y)
#' @export
ggml_backend_cpu_init <- function() new_handle("backend", place = cpu_place(fast = TRUE))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_init_best <- function() {
  if (has_fast_gpu()) ggml_vulkan_init(0L) else ggml_backend_cpu_init()
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_dev_init <- function(device, params = NULL) {
  place <- place_of(device, "device")
  if (is.numeric(place)) ggml_vulkan_init(place) else ggml_backend_cpu_init()
}

backend_if_found <- function(device) if (!is.null(device)) ggml_backend_dev_init(device)

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_init_by_name <- function(name, params = NULL) {
  backend_if_found(ggml_backend_dev_by_name(name))
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_init_by_type <- function(type, params = NULL) {
  backend_if_found(ggml_backend_dev_by_type(type))
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_free <- function(backend) free_handle(backend, "backend")

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_name <- function(backend) place_name(place_of(backend, "backend"))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_get_device <- function(backend) device_handle(place_of(backend, "backend"))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_cpu_set_n_threads <- function(backend, n_threads) {
  if (ggml_vulkan_is_backend(backend)) stop_argument("backend must be a CPU back end")
  backend <- object_in(backend, "backend")
  backend$threads <- as_extents(n_threads)
  invisible()
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_graph_compute <- function(backend, graph) {
  .Call(ffi_compute_graph, backend, "backend", graph)
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_synchronize <- function(backend) accept_handle(backend, "backend")

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_alloc_ctx_tensors <- function(ctx, backend) {
  place <- place_of(backend, "backend")
  nodes <- nodes_of(object_in(ctx, "context"))
  bases <- Filter(\(node) is_base(node) && is.null(node$place), nodes)
  if (length(bases) == 0L) stop_argument("Failed to allocate: no tensor of ctx lacks storage")
  if (bytes_of(bases) > .Call(ffi_device_memory, place)[["total"]]) {
    text <- sprintf("Failed to allocate %.0f MB on %s", bytes_of(bases) / 1e6, place_name(place))
    stop_engine(text, "memory")
  }
  for (base in bases) give_storage(base, place)
  new_handle("buffer", place = place, bases = bases)
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_buffer_free <- function(buffer) {
  free_handle(buffer, "buffer", \(buffer) lapply(buffer$bases, take_storage))
}

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_buffer_get_size <- function(buffer) bytes_of(object_in(buffer, "buffer")$bases)

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_buffer_name <- function(buffer) place_name(place_of(buffer, "buffer"))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_buffer_is_host <- function(buffer) !is.numeric(place_of(buffer, "buffer"))

#' @rdname ggml_backend_cpu_init
#' @export
ggml_backend_buffer_clear <- function(buffer, value = 0L) {
  as_codes(0, "0", value)
  for (base in object_in(buffer, "buffer")$bases) fill_node(base, 0)
  invisible()
}
