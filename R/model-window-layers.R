# The functions that declare convolution, pooling and upsampling layers.

convolution_config <- function(axes, filters, kernel_size, activation, strides, padding,
                               dilation_rate) {
  list(
    filters = as_size(filters), kernel_size = per_axis(kernel_size, axes),
    strides = per_axis(strides, axes), padding = as_padding(padding, axes, may_be_causal = TRUE),
    activation = as_activation(activation), dilation_rate = per_axis(dilation_rate, axes)
  )
}

# The CRAN package fixes this axis, and few would expect it.
warn_of_softmax_along_width <- function(activation) {
  if (identical(activation, "softmax")) {
    warn_of("pairing", paste(
      "the softmax of a 2-d convolution runs along the width; for one over each pixel's channels,",
      "leave it out and add ggml_layer_activation(\"softmax\")"
    ))
  }
}

#' Convolution layers
#'
#' A convolution slides small filters along the steps of a sequence or over an image, and gives a
#' channel of weighted sums for each. As in PyTorch, the filters are not flipped. A transposed one
#' makes an image larger, as [ag_conv_transpose2d()] does.
#'
#' @inheritParams ggml_layer_dense
#' @param filters The number of output channels.
#' @param kernel_size The size of a filter: one number or, for images, `c(height, width)`.
#' @param strides How far a filter moves from one position to the next, given likewise.
#' @param dilation_rate With `d`, a filter reads every `d`th position. It is given likewise.
#' @param padding One of:
#' * `"valid"`, which adds no zeros.
#' * `"same"`, which gives `ceiling(n / strides)` positions, with half of the kernel's extent,
#'   rounded down, as zeros in front. A transposed convolution gives `n * strides`.
#' * `"causal"`, for sequences, which gives as many. A step then depends on no later one.
#' * One number or `c(height, width)`, as in PyTorch: the zeros at each end. A transposed
#'   convolution cuts as much from each end of its result.
#' @param output_padding What is added to the far end of each side, unless `padding` is `"same"`.
#'   It must be below `strides`.
#' @inherit ggml_layer_dense return
#' @seealso [ggml_layer_max_pooling_2d()]
#' @examples
#' # Conv2d(1, 8, 3, padding = 1), BatchNorm2d(8), ReLU(), MaxPool2d(2), Flatten(), Linear(1568, 10)
#' ggml_model_sequential() |>
#'   ggml_layer_conv_2d(8, 3, padding = 1, input_shape = c(28, 28, 1)) |>
#'   ggml_layer_batch_norm() |>
#'   ggml_layer_activation("relu") |>
#'   ggml_layer_max_pooling_2d(2) |>
#'   ggml_layer_flatten() |>
#'   ggml_layer_dense(10)
#'
#' # An autoencoder. predict() gives its images as an array [N, 28, 28, 1].
#' ggml_model_sequential() |>
#'   ggml_layer_conv_2d(8, 3, "relu", c(28, 28, 1), strides = 2, padding = "same") |>
#'   ggml_layer_conv_2d_transpose(1, 4, "sigmoid", strides = 2, padding = "same")
#' @export
ggml_layer_conv_2d <- function(model, filters, kernel_size, activation = NULL, input_shape = NULL,
                               strides = c(1L, 1L), padding = "valid", name = NULL,
                               trainable = TRUE, dilation_rate = 1L) {
  config <- convolution_config(
    2L, filters, kernel_size, activation, strides, padding, dilation_rate
  )
  warn_of_softmax_along_width(activation)
  add_layer(model, "conv_2d", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_conv_2d
#' @export
ggml_layer_conv_1d <- function(model, filters, kernel_size, activation = NULL, input_shape = NULL,
                               strides = 1L, padding = "valid", name = NULL, trainable = TRUE,
                               dilation_rate = 1L) {
  config <- convolution_config(
    1L, filters, kernel_size, activation, strides, padding, dilation_rate
  )
  add_layer(model, "conv_1d", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_conv_2d
#' @export
ggml_layer_conv_2d_transpose <- function(model, filters, kernel_size, activation = NULL,
                                         input_shape = NULL, strides = c(1L, 1L), padding = "valid",
                                         name = NULL, trainable = TRUE, dilation_rate = 1L,
                                         output_padding = 0L) {
  config <- convolution_config(
    2L, filters, kernel_size, activation, strides, padding, dilation_rate
  )
  config$output_padding <- as_output_padding(output_padding, config$strides)
  is_heeded <- !identical(config$padding, "same") || all(output_padding == 0)
  check(is_heeded, output_padding, "0 with padding = \"same\"")
  add_layer(model, "conv_2d_transpose", config, name, trainable, input_shape)
}

# Gives the function that declares a pool over that many `axes`.
pooling_layer <- function(type, axes) {
  function(model, pool_size = 2L, strides = NULL, name = NULL, trainable = TRUE, padding = "valid",
           input_shape = NULL) {
    size <- per_axis(pool_size, axes)
    config <- list(
      pool_size = size, strides = per_axis(strides %||% size, axes, name = "strides"),
      padding = as_pool_padding(padding, size)
    )
    add_layer(model, type, config, name, trainable, input_shape)
  }
}

global_pooling_layer <- function(type) {
  function(model, name = NULL, trainable = TRUE) add_layer(model, type, list(), name, trainable)
}

#' Pooling and upsampling layers
#'
#' A pool takes the largest value or the mean of each window, along the steps of a sequence (1d) or
#' over an image (2d). A global pool has one window, so it turns `c(T, F)` into `F` values, and
#' `c(H, W, C)` into `C`. Upsampling makes each of those axes `size` times as long.
#'
#' @inheritParams ggml_layer_dense
#' @param pool_size The size of a window: one number or, for images, `c(height, width)`.
#' @param strides How far a window moves from one position to the next, given likewise; by default
#'   `pool_size`.
#' @param size How many times as long each axis becomes, given likewise.
#' @param padding `"valid"` adds nothing. `"same"` gives `ceiling(n / strides)` windows, whose means
#'   are of the data alone. Numbers are as in PyTorch: the positions added at each end, at most half
#'   of `pool_size`, which a mean counts as zeros.
#' @param mode Whether to take the mean of the steps, or the first.
#' @param interpolation `"nearest"` repeats each pixel, and `"bilinear"` interpolates.
#' @inherit ggml_layer_dense return
#' @seealso [ggml_layer_conv_2d()]; [ggml_layer_masking()] for sequences of different lengths.
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_max_pooling_2d(3, strides = 2, padding = 1, input_shape = c(28, 28, 3)) |>
#'   ggml_layer_upsampling_2d(2, "bilinear") |>
#'   ggml_layer_global_average_pooling_2d()
#' @export
ggml_layer_max_pooling_2d <- pooling_layer("max_pooling_2d", 2L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_max_pooling_1d <- pooling_layer("max_pooling_1d", 1L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_average_pooling_2d <- pooling_layer("average_pooling_2d", 2L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_average_pooling_1d <- pooling_layer("average_pooling_1d", 1L)

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_max_pooling_2d <- global_pooling_layer("global_max_pooling_2d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_max_pooling_1d <- global_pooling_layer("global_max_pooling_1d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_average_pooling_2d <- global_pooling_layer("global_average_pooling_2d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_global_average_pooling_1d <- global_pooling_layer("global_average_pooling_1d")

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_sequence_pooling <- function(model, mode = c("mean", "first"), name = NULL) {
  add_layer(model, "sequence_pooling", list(mode = one_of(mode, c("mean", "first"))), name, FALSE)
}

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_upsampling_2d <- function(model, size = 2L, interpolation = c("nearest", "bilinear"),
                                     input_shape = NULL, name = NULL) {
  config <- list(
    size = per_axis(size, 2L), interpolation = one_of(interpolation, c("nearest", "bilinear"))
  )
  add_layer(model, "upsampling_2d", config, name, FALSE, input_shape)
}

#' @rdname ggml_layer_max_pooling_2d
#' @export
ggml_layer_upsampling_1d <- function(model, size = 2L, input_shape = NULL, name = NULL) {
  add_layer(model, "upsampling_1d", list(size = per_axis(size, 1L)), name, FALSE, input_shape)
}
