# `settings` has the strides, paddings and dilations of `rank` axes, in that order. `kernel` and
# `image` are the sizes under which `a` and `b` are read.
convolution_op <- function(ctx, a, b, settings, kernel, image, groups = 1, sizes = identity) {
  settings <- matrix(settings, ncol = 3L)
  axes <- seq_len(nrow(settings))
  channels <- length(axes) + 1L
  fits <- c(
    prod(kernel) == a$count, prod(image) == b$count, c(kernel, image) %% 1 == 0,
    kernel[channels] * groups == image[channels]
  )
  require_shapes(fits, "the kernel's axes and channels must fit the data's", a, b)
  window <- image_window(kernel[axes], settings[, 1L], settings[, 2L], dilation = settings[, 3L])
  result <- c(window_positions(window, image[axes]), kernel[channels + 1L], image[channels + 1L])
  f <- \(weight, x) convolved(reshaped(x, image), reshaped(weight, kernel), NULL, window, groups)
  computed(ctx, list(a, b), f, sizes(result), f32_type())
}

line_settings <- function(s0, p0, d0) c(as_extents(s0), as_counts(p0), as_extents(d0))

plane_convolution <- function(ctx, a, b, s0, s1, p0, p1, d0, d1, is_depthwise) {
  settings <- c(as_extents(s0, s1), as_counts(p0, p1), as_extents(d0, d1))
  a <- float_in(a)
  b <- float_in(b)
  groups <- if (is_depthwise) b$sizes[3L] else 1
  require_shapes(a$sizes[4L] %% groups == 0, "there must be a kernel for each channel", a, b)
  convolution_op(ctx, a, b, settings, a$sizes[1:4], b$sizes[1:4], groups)
}

#' Convolution of low-level tensors
#'
#' Slides a kernel over the data, with no bias and no flip. A `_direct` op computes the same as the
#' plain one. Below, `W`, `H` and `D` are the width, height and depth, with `K` for the kernel's and
#' `O` for the result's. `IC` and `OC` count the input and output channels, and `N` the samples.
#'
#' | op | kernel | data | result |
#' |---|---|---|---|
#' | `conv_1d` | `[K, IC, OC]` | `[W, IC, N]` | `[OW, OC, N]` |
#' | `conv_2d` | `[KW, KH, IC, OC]` | `[W, H, IC, N]` | `[OW, OH, OC, N]` |
#' | `conv_3d` | `[KW, KH, KD, IC * OC]` | `[W, H, D, IC * N]` | `[OW, OH, OD, OC * N]` |
#' | `_dw` (depthwise) | `[K..., 1, IC]` | as above | each channel by itself |
#' | `conv_transpose` | `[K..., OC, IC]` | as above | of size `(W - 1) * stride + K` |
#'
#' @inheritParams ggml_add
#' @param a The kernel.
#' @param b The data.
#' @param s0,s1 The strides: how far the kernel moves in a step, along the width and the height.
#' @param p0,p1 How many zeros are added at both ends of those axes.
#' @param d0,d1 The dilations: how far apart the elements lie that the kernel reads.
#' @param s,p,d The same for three axes: one number for all, or one for each.
#' @param stride The stride along both axes.
#' @param IC,n_channels The number of input channels.
#' @param n_channels_out The number of output channels.
#' @param n_batch The number of samples.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' image <- ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 9), 3, 3)
#' kernel <- ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 4), 2, 2)
#' y <- ggml_conv_2d(ctx, kernel, image)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_conv_2d <- function(ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L) {
  plane_convolution(ctx, a, b, s0, s1, p0, p1, d0, d1, FALSE)
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_2d_direct <- ggml_conv_2d

#' @rdname ggml_conv_2d
#' @export
ggml_conv_2d_dw <- function(ctx, a, b, s0 = 1L, s1 = 1L, p0 = 0L, p1 = 0L, d0 = 1L, d1 = 1L) {
  plane_convolution(ctx, a, b, s0, s1, p0, p1, d0, d1, TRUE)
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_2d_dw_direct <- ggml_conv_2d_dw

#' @rdname ggml_conv_2d
#' @export
ggml_conv_1d <- function(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L) {
  a <- float_in(a)
  b <- float_in(b)
  convolution_op(ctx, a, b, line_settings(s0, p0, d0), a$sizes[1:3], b$sizes[1:3])
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_1d_dw <- function(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L) {
  a <- float_in(a)
  b <- float_in(b)
  kernel <- c(a$sizes[1L], 1, b$sizes[2L])
  convolution_op(ctx, a, b, line_settings(s0, p0, d0), kernel, b$sizes[1:3], b$sizes[2L])
}

volume_convolution <- function(ctx, a, b, s, p, d, channels, filters = NULL, images = NULL) {
  check_each(\(x) are_counts(x, c(1L, 3L)), "one or three positive whole numbers", s, d)
  check(are_counts(p, c(1L, 3L), 0), p, "one or three non-negative whole numbers")
  a <- float_in(a)
  b <- float_in(b)
  convolution_op(
    ctx, a, b, vapply(list(s, p, d), rep_len, numeric(3L), 3L),
    kernel = c(a$sizes[1:3], channels, filters %||% (a$sizes[4L] / channels)),
    image = c(b$sizes[1:3], channels, images %||% (b$sizes[4L] / channels)),
    sizes = \(result) c(result[1:3], result[4L] * result[5L])
  )
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_3d <- function(ctx, a, b, IC, s = 1L, p = 0L, d = 1L) {
  volume_convolution(ctx, a, b, s, p, d, as_extents(IC))
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_3d_direct <- function(ctx, a, b, s = 1L, p = 0L, d = 1L, n_channels, n_batch,
                                n_channels_out) {
  as_extents(n_channels, n_batch, n_channels_out)
  volume_convolution(ctx, a, b, s, p, d, n_channels, n_channels_out, n_batch)
}

transposed_convolution <- function(ctx, a, b, rank, stride, padding = 0, dilation = 1) {
  a <- float_in(a)
  b <- float_in(b)
  axes <- seq_len(rank)
  fits <- has_sizes(a, rep(NA, rank + 1L), b$sizes[rank + 1L]) && axis_count(b$sizes) <= rank + 2L
  require_shapes(fits, "the kernel's last axis must be the data's channels", a, b)
  window <- image_window(a$sizes[axes], stride, padding, dilation = dilation)
  size <- (b$sizes[axes] - 1) * stride + window$span - 2 * padding
  require_shapes(size >= 1, "the padding must leave something", a, b)
  f <- \(weight, x) convolved_transposed(x, weight, NULL, window)
  computed(ctx, list(a, b), f, c(size, a$sizes[rank + 1L], b$sizes[rank + 2L]), f32_type())
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_transpose_1d <- function(ctx, a, b, s0 = 1L, p0 = 0L, d0 = 1L) {
  transposed_convolution(ctx, a, b, 1L, as_extents(s0), as_counts(p0), as_extents(d0))
}

#' @rdname ggml_conv_2d
#' @export
ggml_conv_transpose_2d_p0 <- function(ctx, a, b, stride = 1L) {
  transposed_convolution(ctx, a, b, 2L, as_extents(stride))
}

pooling_op <- function(ctx, a, op, window) {
  kind <- c("max", "mean")[as_codes(0:1, "GGML_OP_POOL_MAX or GGML_OP_POOL_AVG", op) + 1]
  a <- float_in(a)
  axes <- seq_along(window$kernel)
  sizes <- replace(a$sizes, axes, window_positions(window, a$sizes[axes]))
  computed(ctx, list(a), \(x) pooled(x, kind, window, counts_padding = TRUE), sizes, f32_type())
}

#' Pooling of low-level tensors
#'
#' Slides a window along the first axis, or the first two, and keeps the largest element or the mean
#' at each place. A mean counts the padding as zeros.
#'
#' @inheritParams ggml_add
#' @param a A tensor, such as images `[W, H, C, N]`.
#' @param op `GGML_OP_POOL_MAX` or `GGML_OP_POOL_AVG`.
#' @param k0,k1 The window's width and height.
#' @param s0,s1 How far it moves in a step along each. By default windows do not overlap.
#' @param p0,p1 How many elements of padding are added at both ends of each axis.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' image <- ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 16), 4, 4)
#' y <- ggml_pool_2d(ctx, image, GGML_OP_POOL_MAX, 2, 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_pool_1d <- function(ctx, a, op, k0, s0 = k0, p0 = 0L) {
  pooling_op(ctx, a, op, image_window(as_extents(k0), as_extents(s0), as_counts(p0)))
}

#' @rdname ggml_pool_1d
#' @export
ggml_pool_2d <- function(ctx, a, op, k0, k1, s0 = k0, s1 = k1, p0 = 0, p1 = 0) {
  pooling_op(ctx, a, op, image_window(as_extents(k0, k1), as_extents(s0, s1), as_counts(p0, p1)))
}

#' Enlarge the images in a low-level tensor
#'
#' Stretches the first two axes, which are the width and the height.
#'
#' @inheritParams ggml_add
#' @param a A tensor, such as images `[W, H, C, N]`.
#' @param scale_factor How many times as long each of the two becomes, a whole number.
#' @param mode `GGML_SCALE_MODE_NEAREST` repeats each element. `GGML_SCALE_MODE_BILINEAR` and
#'   `GGML_SCALE_MODE_BICUBIC` interpolate between two and four neighbours along each axis.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_upscale(ctx, ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 4), 2, 2), 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_upscale <- function(ctx, a, scale_factor, mode = 0L) {
  mode <- c("nearest", "linear", "cubic")[as_codes(0:2, "a GGML_SCALE_MODE_ constant", mode) + 1]
  a <- float_in(a)
  sizes <- a$sizes * all_five(rep(as_extents(scale_factor), 2L))
  stretch <- \(x, axis) resized(x, axis, (seq_len(sizes[axis]) - 0.5) / scale_factor - 0.5, mode)
  computed(ctx, list(a), \(x) Reduce(stretch, 1:2, x), sizes)
}

#' Cut an image into windows for attention, in low-level tensors
#'
#' Some vision transformers attend only within square windows of an image. `ggml_win_part()` cuts
#' `[C, W, H]` into `[C, w, w, windows]`, with zeros past the edges, and `ggml_win_unpart()` undoes
#' that.
#'
#' `ggml_get_rel_pos()` looks up an embedding for each distance between a query `q` and a key `k`:
#' `result[, k, q] = a[, q - k + kh - 1]`, counted from 0.
#'
#' @inheritParams ggml_add
#' @param a The image, the windows, or `2 * kh - 1` embeddings in columns.
#' @param w The side of a window.
#' @param w0,h0 The width and height of the image before it was cut.
#' @param qh,kh The numbers of queries and keys, which must be equal.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' image <- ggml_reshape_3d(ctx, ggml_arange(ctx, 0, 16), 1, 4, 4)
#' y <- ggml_win_part(ctx, image, 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_win_part <- function(ctx, a, w) {
  a <- movable_in(a)
  require_shapes(has_sizes(a, NA, NA, NA), "a must be [C, W, H]", a)
  counts <- ceiling(a$sizes[2:3] / as_extents(w))
  moved(ctx, list(a), sizes = c(a$sizes[1L], w, w, prod(counts)), function(x) {
    for (axis in 2:3) x <- padded(x, axis, 0, -a$sizes[axis] %% w)
    permuted(reshaped(x, c(a$sizes[1L], rbind(w, counts))), c(1, 2, 4, 3))
  })
}

#' @rdname ggml_win_part
#' @export
ggml_win_unpart <- function(ctx, a, w0, h0, w) {
  a <- movable_in(a)
  counts <- ceiling(as_extents(w0, h0) / as_extents(w))
  require_shapes(has_sizes(a, NA, w, w, prod(counts)), "a must be [C, w, w, windows]", a)
  moved(ctx, list(a), sizes = c(a$sizes[1L], w0, h0), function(x) {
    x <- permuted(reshaped(x, c(a$sizes[1:3], counts)), c(1, 2, 4, 3))
    sliced(sliced(reshaped(x, c(a$sizes[1L], w * counts)), 2L, 0, w0), 3L, 0, h0)
  })
}

#' @rdname ggml_win_part
#' @export
ggml_get_rel_pos <- function(ctx, a, qh, kh) {
  a <- movable_in(a)
  check(as_extents(qh) == as_extents(kh), qh, "equal to kh")
  require_shapes(has_sizes(a, NA, 2 * kh - 1), "a must have 2 * kh - 1 columns", a)
  f <- \(x) gathered(x, as_row(positions_along(kh, 2L) - positions_along(kh, 1L) + kh - 1), 2L)
  moved(ctx, list(a), f, c(a$sizes[1L], kh, qh))
}

#' @rdname ggml_pool_1d
#' @format NULL
#' @export
GGML_OP_POOL_MAX <- 0L

#' @rdname ggml_pool_1d
#' @format NULL
#' @export
GGML_OP_POOL_AVG <- 1L

#' @rdname ggml_upscale
#' @format NULL
#' @export
GGML_SCALE_MODE_NEAREST <- 0L

#' @rdname ggml_upscale
#' @format NULL
#' @export
GGML_SCALE_MODE_BILINEAR <- 1L

#' @rdname ggml_upscale
#' @format NULL
#' @export
GGML_SCALE_MODE_BICUBIC <- 2L
