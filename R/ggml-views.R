new_view <- function(ctx, a, window) {
  a <- node_in(a)
  require_window(window, a$base)
  if (a$type$is_quantized && window$strides[1L] != 1) {
    stop_argument("the first axis of a quantized tensor cannot be moved")
  }
  view <- computed(ctx, list(a), NULL, window$sizes, a$type)
  set_layout(node_in(view), a$base, window)
  view
}

require_window <- function(window, storage) {
  end <- window$offset + window$span
  rule <- "the view needs %.0f elements of storage"
  require_shapes(end <= storage$count, sprintf(rule, end), `a's storage` = storage)
}

# `...` has the strides from the second axis on, in bytes.
window_in_bytes <- function(type, sizes, offset, ...) {
  strides <- c(1, vapply(as_offsets(...), elements_in, 0, type, "each stride"))
  sizes <- all_five(sizes)
  while ((last <- length(strides)) < 5L) strides[last + 1L] <- strides[last] * sizes[last]
  window_on(sizes, strides, elements_in(offset, type))
}

strided_view <- function(ctx, a, sizes, offset, ...) {
  window <- window_in_bytes(node_in(a)$type, sizes, offset, ...)
  window$offset <- window$offset + node_in(a)$offset
  new_view(ctx, a, window)
}

#' Views of low-level tensors
#'
#' A view shares the storage of `a`: it sees what is written there, and a write to it, by
#' [ggml_cpy()] or an `_inplace` op, changes `a`. Reshaping needs a *contiguous* tensor, one whose
#' elements lie in order and without gaps, which [ggml_cont()] makes. `ggml_transpose()` exchanges
#' the first two axes. `ggml_permute()` takes destinations, unlike [aperm()]: axis `i` moves to
#' position `axis<i>`.
#'
#' @inheritParams ggml_add
#' @param a,src A tensor.
#' @param ne0,ne1,ne2,ne3,ne4 The view's sizes.
#' @param nb1,nb2,nb3,nb4 Its strides: the bytes from one position to the next along axes 1 to 4.
#' @param offset Its start within `a`, in bytes.
#' @param axis0,axis1,axis2,axis3 Axes, counted from 0.
#' @return A tensor.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 6)
#' ggml_set_f32(ggml_view_1d(ctx, x, 2, offset = 8), c(7, 8))
#' ggml_get_f32(x)
#' @export
ggml_view_1d <- function(ctx, a, ne0, offset = 0) strided_view(ctx, a, as_extents(ne0), offset)

#' @rdname ggml_view_1d
#' @export
ggml_view_2d <- function(ctx, a, ne0, ne1, nb1, offset = 0) {
  strided_view(ctx, a, as_extents(ne0, ne1), offset, nb1)
}

#' @rdname ggml_view_1d
#' @export
ggml_view_3d <- function(ctx, a, ne0, ne1, ne2, nb1, nb2, offset = 0) {
  strided_view(ctx, a, as_extents(ne0, ne1, ne2), offset, nb1, nb2)
}

#' @rdname ggml_view_1d
#' @export
ggml_view_4d <- function(ctx, a, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset = 0) {
  strided_view(ctx, a, as_extents(ne0, ne1, ne2, ne3), offset, nb1, nb2, nb3)
}

#' @rdname ggml_view_1d
#' @export
ggml_view_5d <- function(ctx, a, ne0, ne1, ne2, ne3, ne4, nb1, nb2, nb3, nb4, offset = 0) {
  strided_view(ctx, a, as_extents(ne0, ne1, ne2, ne3, ne4), offset, nb1, nb2, nb3, nb4)
}

#' @rdname ggml_view_1d
#' @export
ggml_view_tensor <- function(ctx, src) new_view(ctx, src, mget(window_fields, node_in(src)))

reshaping_view <- function(ctx, a, sizes) {
  node <- node_in(a)
  if (!node$is_dense) stop_shape("a must be contiguous to be reshaped: use ggml_cont()")
  rule <- "a must have as many elements as %s"
  require_shapes(prod(sizes) == node$count, sprintf(rule, sizes_text(sizes)), a = node)
  new_view(ctx, a, window_on(all_five(sizes), offset = node$offset))
}

#' @rdname ggml_view_1d
#' @export
ggml_reshape_1d <- function(ctx, a, ne0) reshaping_view(ctx, a, as_extents(ne0))

#' @rdname ggml_view_1d
#' @export
ggml_reshape_2d <- function(ctx, a, ne0, ne1) reshaping_view(ctx, a, as_extents(ne0, ne1))

#' @rdname ggml_view_1d
#' @export
ggml_reshape_3d <- function(ctx, a, ne0, ne1, ne2) {
  reshaping_view(ctx, a, as_extents(ne0, ne1, ne2))
}

#' @rdname ggml_view_1d
#' @export
ggml_reshape_4d <- function(ctx, a, ne0, ne1, ne2, ne3) {
  reshaping_view(ctx, a, as_extents(ne0, ne1, ne2, ne3))
}

#' @rdname ggml_view_1d
#' @export
ggml_reshape_5d <- function(ctx, a, ne0, ne1, ne2, ne3, ne4) {
  reshaping_view(ctx, a, as_extents(ne0, ne1, ne2, ne3, ne4))
}

# The view has the axes of `a` in the order `taken`.
permuting_view <- function(ctx, a, taken) {
  node <- node_in(a)
  new_view(ctx, a, window_on(node$sizes[taken], node$strides[taken], node$offset))
}

#' @rdname ggml_view_1d
#' @export
ggml_permute <- function(ctx, a, axis0, axis1, axis2, axis3) {
  destinations <- as_codes(0:3, "from 0 to 3", axis0, axis1, axis2, axis3)
  if (anyDuplicated(destinations)) stop_argument("axis0, axis1, axis2 and axis3 must differ")
  permuting_view(ctx, a, c(match(0:3, destinations), 5L))
}

#' @rdname ggml_view_1d
#' @export
ggml_transpose <- function(ctx, a) permuting_view(ctx, a, c(2L, 1L, 3:5))
