#' Contexts of low-level tensors
#'
#' A context owns tensors and graphs. Its size is a hint, never a limit, and the figures on its
#' memory are those that scripts expect, not what is really allocated. Tensors have storage on the
#' CPU from the start; with `no_alloc = TRUE` they get it from [ggml_backend_alloc_ctx_tensors()] or
#' a scheduler. `ggml_reset()` discards a context's tensors. Using anything that has been freed is
#' an error; freeing it again is not.
#'
#' @param mem_size The context's size in bytes.
#' @param no_alloc Whether new tensors have no storage yet.
#' @param ctx A context.
#' @param expr Code that finds a context in `ctx`, which is freed afterwards.
#' @param ... The sizes of the tensors to come, one vector for each.
#' @param extra_mb Megabytes to add.
#' @param type A `GGML_TYPE_` constant.
#' @param ne0,ne1,ne2,ne3 A tensor's sizes.
#' @return A context, or bytes. `ggml_print_mem_status()` invisibly gives a list of `total`, `used`
#'   and `free`.
#' @seealso [ggml_new_tensor()], [ggml_build_forward_expand()]
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3)
#' ggml_used_mem(ctx)
#' ggml_free(ctx)
#' @export
ggml_init <- function(mem_size = 16 * 1024 * 1024, no_alloc = FALSE) {
  check(is_positive(mem_size), mem_size, "a positive number")
  check(is_flag(no_alloc), no_alloc, "TRUE or FALSE")
  new_handle(
    "context",
    place = cpu_place(fast = TRUE),
    size = as.double(mem_size), no_alloc = no_alloc, tensors = list(), graphs = list(), revision = 0
  )
}

#' @rdname ggml_init
#' @export
ggml_init_auto <- function(..., extra_mb = 10, type = GGML_TYPE_F32, no_alloc = FALSE) {
  bytes <- vapply(list(...), FUN.VALUE = 0, function(sizes) {
    check(are_counts(sizes, 1:5), sizes, "1 to 5 sizes", "each shape")
    ggml_estimate_memory(type, 1) + (prod(sizes) - 1) * ggml_type_sizef(type)
  })
  check(is_finite_number(extra_mb) && extra_mb >= 0, extra_mb, "a non-negative number")
  ggml_init(sum(bytes) + extra_mb * 2^20, no_alloc)
}

#' @rdname ggml_init
#' @export
ggml_with_temp_ctx <- function(mem_size, expr) {
  ctx <- ggml_init(mem_size)
  on.exit(ggml_free(ctx))
  eval(substitute(expr), list(ctx = ctx), parent.frame())
}

empty_context <- function(context) {
  for (graph in context$graphs) drop_program(graph)
  for (node in nodes_of(context)) take_storage(node)
  for (object in c(context$graphs, nodes_of(context))) object$is_freed <- TRUE
  context$tensors <- context$graphs <- list()
  context$tensor_count <- context$shapes <- NULL
}

#' @rdname ggml_init
#' @export
ggml_free <- function(ctx) free_handle(ctx, "context", empty_context)

#' @rdname ggml_init
#' @export
ggml_reset <- function(ctx) {
  empty_context(object_in(ctx, "context"))
  invisible()
}

#' @rdname ggml_init
#' @export
ggml_set_no_alloc <- function(ctx, no_alloc) {
  context <- object_in(ctx, "context")
  context$no_alloc <- check(is_flag(no_alloc), no_alloc, "TRUE or FALSE")
  invisible()
}

#' @rdname ggml_init
#' @export
ggml_get_no_alloc <- function(ctx) object_in(ctx, "context")$no_alloc

#' @rdname ggml_init
#' @export
ggml_get_mem_size <- function(ctx) object_in(ctx, "context")$size

bytes_of <- function(nodes) sum(vapply(nodes, \(node) node$count * node$type$bytes, 0))

#' @rdname ggml_init
#' @export
ggml_used_mem <- function(ctx) {
  context <- object_in(ctx, "context")
  nodes <- nodes_of(context)
  on_host <- Filter(\(node) is_base(node) && is.character(node$place), nodes)
  bytes_of(on_host) + length(nodes) * ggml_tensor_overhead() +
    length(context$graphs) * ggml_graph_overhead()
}

#' @rdname ggml_init
#' @export
ggml_print_mem_status <- function(ctx) {
  bytes <- list(total = ggml_get_mem_size(ctx), used = ggml_used_mem(ctx))
  bytes$free <- max(bytes$total - bytes$used, 0)
  cat("Context memory:", toString(sprintf("%.2f MB %s", unlist(bytes) / 2^20, names(bytes))), "\n")
  invisible(bytes)
}

#' @rdname ggml_init
#' @export
ggml_tensor_overhead <- function() 512

#' @rdname ggml_init
#' @export
ggml_graph_overhead <- function() 4096

#' @rdname ggml_init
#' @export
ggml_estimate_memory <- function(type = GGML_TYPE_F32, ne0, ne1 = 1, ne2 = 1, ne3 = 1) {
  prod(as_extents(ne0, ne1, ne2, ne3)) * ggml_type_sizef(type) + ggml_tensor_overhead() + 256
}
