#' Convolution of images and lines
#'
#' A convolution slides small *filters* over an image, and gives a channel of weighted sums for
#' each. As in PyTorch, the filters are not flipped.
#'
#' An image has `C` channels, the height `H` and the width `W`, and a filter the height `KH` and the
#' width `KW`. Each image is one column, in which the width varies fastest, then the height, then
#' the channel; the result is laid out likewise. A *line* is a signal of length `L`, laid out as an
#' image without a height. `ag_conv2d()` and `ag_conv1d()` are ops, and each has a layer with its
#' own `weight` and `bias`.
#'
#' @param x Images, `[C * H * W, batch]`, or lines, `[C * L, batch]`.
#' @param weight One filter in each row, laid out as a sample: `[filters, C * KH * KW]`.
#' @param bias For an op, `[filters, 1]` or `NULL`. For a layer, whether it has one.
#' @param in_shape `c(C, H, W)`, or `c(C, L)` for lines.
#' @param kernel_size The size of a filter: one number or, for images, a height and a width.
#' @param stride How far a filter moves from one position to the next, given likewise.
#' @param dilation With `d`, a filter reads every `d`th pixel. It is given likewise.
#' @param padding The zeros at each end, given likewise. `"valid"` is 0. `"same"` gives
#'   `ceiling(n / stride)` positions. So does `"causal"`, for lines, and a position then depends on
#'   no later one.
#' @param in_channels,out_channels The numbers of channels and of filters.
#' @param in_hw,in_length The size of an image, `c(H, W)`, and the length of a line.
#' @param init How the weights start: `"orthogonal"`, with a bias of 0, or `"torch"` for PyTorch's
#'   default.
#' @param gain A factor on the orthogonal weights.
#' @return A tensor; or a layer, whose `$out_shape` and `$out_features` describe its result.
#' @seealso [ag_max_pool()] for a whole network, [ag_conv_transpose2d()]
#' @examples
#' layer <- ag_conv2d_layer(1, 4, kernel_size = 3, in_hw = c(8, 8))
#' dim(layer$forward(matrix(0, 64, 5)))
#'
#' # Each element plus the one two steps before it
#' ag_conv1d(1:5, t(c(1, 1)), NULL, c(1, 5), 2, padding = "causal", dilation = 2)
#' @export
ag_conv2d <- function(x, weight, bias = NULL, in_shape, kernel_size, stride = 1L, padding = 0L,
                      dilation = 1L) {
  window <- convolution_window(as_in_shape(in_shape, 2L), kernel_size, stride, padding, dilation)
  convolve_columns(x, weight, bias, window)
}

#' @rdname ag_conv2d
#' @export
ag_conv2d_layer <- function(in_channels, out_channels, kernel_size, in_hw, stride = 1L,
                            padding = 0L, dilation = 1L, bias = TRUE,
                            init = c("orthogonal", "torch"), gain = sqrt(2)) {
  in_shape <- image_in_shape(in_channels, out_channels, in_hw)
  window <- convolution_window(in_shape, kernel_size, stride, padding, dilation)
  convolution_layer("ag_conv2d_layer", window, out_channels, bias, init, gain)
}

#' @rdname ag_conv2d
#' @export
ag_conv1d <- function(x, weight, bias = NULL, in_shape, kernel_size, stride = 1L, padding = 0L,
                      dilation = 1L) {
  window <- convolution_window(as_in_shape(in_shape, 1L), kernel_size, stride, padding, dilation)
  convolve_columns(x, weight, bias, window)
}

#' @rdname ag_conv2d
#' @export
ag_conv1d_layer <- function(in_channels, out_channels, kernel_size, in_length, stride = 1L,
                            padding = 0L, dilation = 1L, bias = TRUE,
                            init = c("orthogonal", "torch"), gain = sqrt(2)) {
  in_shape <- c(as_size(in_channels), as_size(in_length))
  window <- convolution_window(in_shape, kernel_size, stride, padding, dilation)
  convolution_layer("ag_conv1d_layer", window, as_size(out_channels), bias, init, gain)
}

#' Transposed convolution
#'
#' PyTorch's `conv_transpose2d()`, which makes an image larger: each input pixel adds a copy of the
#' kernel to the result. Images are laid out as for [ag_conv2d()]. A side of `n` becomes
#' `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.
#'
#' @inheritParams ag_conv2d
#' @param x Images, `[C * H * W, batch]`.
#' @param weight `[C, OC * KH * KW]` for `OC` output channels, with `KW` fastest.
#' @param bias For the op, `[OC, 1]` or `NULL`. For the layer, whether it has one.
#' @param in_shape `c(C, H, W)`.
#' @param in_hw The size of an input image, `c(H, W)`.
#' @param in_channels,out_channels The numbers of channels, `C` and `OC`.
#' @param kernel_size The size of the kernel: one number, or a height and a width.
#' @param stride How far apart the copies of neighbouring pixels are, given likewise.
#' @param dilation How far apart the elements of each copy are, given likewise.
#' @param padding,output_padding What is cut from both ends of each side, and what is added to its
#'   far end. `output_padding` must be below `stride`.
#' @param groups It must be 1: the channels cannot be divided into groups.
#' @inherit ag_conv2d return
#' @examples
#' layer <- ag_conv_transpose2d_layer(3, 1, kernel_size = 4, c(8, 8), stride = 2, padding = 1)
#' layer$out_shape
#' dim(layer$forward(matrix(0, 3 * 64, 5)))
#' @export
ag_conv_transpose2d <- function(x, weight, bias = NULL, in_shape, kernel_size, stride = 1L,
                                padding = 0L, output_padding = 0L, dilation = 1L, groups = 1L) {
  check(is_number(groups) && groups == 1, groups, "1")
  in_shape <- as_in_shape(in_shape, 2L)
  window <- spreading_window(in_shape, kernel_size, stride, padding, output_padding, dilation)
  weight <- as_operand(weight)
  taps <- prod(window$kernel_size)
  if (nrow(weight) != in_shape[1L] || ncol(weight) %% taps != 0 || ncol(weight) == 0L) {
    text <- "weight must be [C, OC * KH * KW], so %d by a multiple of %.0f, not %s"
    stop_shape(text, in_shape[1L], taps, shape_text(weight))
  }
  if (!is.null(bias)) {
    bias <- as_operand(bias)
    if (nrow(bias) != ncol(weight) / taps || ncol(bias) != 1L) {
      stop_shape("bias must be %.0fx1, not %s", ncol(weight) / taps, shape_text(bias))
    }
  }
  convolve_columns_transposed(as_samples(x, in_shape), weight, bias, window)
}

#' @rdname ag_conv_transpose2d
#' @export
ag_conv_transpose2d_layer <- function(in_channels, out_channels, kernel_size, in_hw, stride = 1L,
                                      padding = 0L, output_padding = 0L, dilation = 1L, bias = TRUE,
                                      init = c("orthogonal", "torch"), gain = 1) {
  in_shape <- image_in_shape(in_channels, out_channels, in_hw)
  window <- spreading_window(in_shape, kernel_size, stride, padding, output_padding, dilation)
  convolution_layer("ag_conv_transpose2d_layer", window, out_channels, bias, init, gain)
}

convolution_layer <- function(class, window, out_channels, bias, init, gain) {
  check(is_flag(bias), bias, "TRUE or FALSE")
  check(is_finite_number(gain), gain, "a single finite number")
  is_transposed <- class == "ag_conv_transpose2d_layer"
  channels <- c(out_channels, window$in_shape[1L])
  dims <- (if (is_transposed) rev(channels) else channels) * c(1, prod(window$kernel_size))
  values <- if (one_of(init, c("orthogonal", "torch")) == "torch") {
    Map(uniform_weights, c(dims[1L], out_channels), c(dims[2L], 1), 1 / sqrt(dims[2L]))
  } else {
    list(c(gain) * orthogonal_weights(dims[1L], dims[2L]), rep(0, out_channels))
  }
  fields <- c(with_out_shape(window, out_channels), list(
    in_channels = window$in_shape[1L], out_channels = as.integer(out_channels)
  ))
  fields[[if (length(window$out_size) == 2L) "in_hw" else "in_length"]] <- window$in_shape[-1L]
  params <- list(weight = ag_param(values[[1L]]), bias = if (bias) ag_param(values[[2L]]))
  if (is_transposed) {
    new_layer(class, "transposed_convolution", transposed_convolution_methods, fields, params)
  } else {
    new_layer(class, "convolution", convolution_methods, fields, params)
  }
}

# A layer has the fields of its window.
convolution_methods <- list(forward = \(self, x) convolve_columns(x, self$weight, self$bias, self))

transposed_convolution_methods <- list(forward = function(self, x) {
  convolve_columns_transposed(as_samples(x, self$in_shape), self$weight, self$bias, self)
})

image_in_shape <- function(in_channels, out_channels, in_hw) {
  if (!is_count(in_channels) || !is_count(out_channels)) {
    stop_argument("in_channels and out_channels must be positive whole numbers")
  }
  check(are_counts(in_hw, 2L), in_hw, "two positive whole numbers, c(H, W)")
  as.integer(c(in_channels, in_hw))
}

convolution_window <- function(in_shape, kernel_size, stride, padding, dilation) {
  axes <- length(in_shape) - 1L
  checked_window(sliding_window(
    in_shape, per_axis(kernel_size, axes), per_axis(stride, axes),
    as_padding(padding, axes, may_be_causal = TRUE), per_axis(dilation, axes)
  ))
}

spreading_window <- function(in_shape, kernel_size, stride, padding, output_padding, dilation) {
  stride <- per_axis(stride, 2L)
  output_padding <- as_output_padding(output_padding, stride)
  window <- transposed_window(
    in_shape, per_axis(kernel_size, 2L), stride, per_axis(padding, 2L, least = 0L),
    per_axis(dilation, 2L), output_padding
  )
  c(checked_window(window), list(output_padding = output_padding))
}
