#' Pooling and upsampling
#'
#' The pools take the largest value or the mean of each window, in every channel. They are PyTorch's
#' `MaxPool1d`, `MaxPool2d`, `AvgPool1d` and `AvgPool2d`, as `in_shape` is that of a line or of an
#' image. A window as large as the sample gives a global pool. Upsampling is PyTorch's `Upsample`
#' with a whole `scale_factor`. Each op has a layer, for [ag_sequential()].
#'
#' @inheritParams ag_conv2d
#' @param kernel_size The size of a window: one number or, for images, a height and a width.
#' @param stride How far a window moves from one position to the next, given likewise.
#' @param scale_factor How many times as long each side becomes, given likewise.
#' @param padding The positions added at each end, at most half of `kernel_size`; a mean counts them
#'   as zeros. Or `"same"`, for `ceiling(n / stride)` windows whose means are of the data alone.
#' @param mask `NULL`, or `[positions, batch]` with `FALSE` where a sample is only padding. Those
#'   positions are left out, unless `padding` is a number above 0: then a mean counts them as zeros
#'   too. A window that has no other positions gives 0. A window of nothing else is 0.
#' @param mode `"nearest"` repeats each value. `"linear"`, also called `"bilinear"`, interpolates.
#' @return A tensor; or a layer, whose `$out_shape` and `$out_features` describe its result. A
#'   pool's `$forward(x, mask = NULL)` takes a mask too.
#' @examples
#' ag_max_pool(c(1, 5, 2, 4), in_shape = c(1, 4), kernel_size = 2)
#' ag_avg_pool(c(1, 5, 9, 9), c(1, 4), 4, mask = c(TRUE, TRUE, FALSE, FALSE))
#' ag_upsample(c(0, 4), c(1, 2), 2, mode = "linear")
#'
#' # The layers have PyTorch's numbers, so ag_load_torch_state() can fill this network.
#' convolution <- ag_conv2d_layer(1, 8, 3, c(28, 28), padding = 1)
#' pool <- ag_max_pool_layer(convolution$out_shape, 2)
#' ag_sequential(
#'   convolution, ag_batch_norm2d(8), ag_activation("relu"), pool,
#'   ag_flatten(), ag_linear(pool$out_features, 10)
#' )
#' @export
ag_max_pool <- function(x, in_shape, kernel_size, stride = kernel_size, padding = 0L, mask = NULL) {
  pool_samples(x, "max", pool_window(in_shape, kernel_size, stride, padding), mask)
}

#' @rdname ag_max_pool
#' @export
ag_avg_pool <- function(x, in_shape, kernel_size, stride = kernel_size, padding = 0L, mask = NULL) {
  pool_samples(x, "mean", pool_window(in_shape, kernel_size, stride, padding), mask)
}

#' @rdname ag_max_pool
#' @export
ag_upsample <- function(x, in_shape, scale_factor = 2L, mode = "nearest") {
  upsampling_methods$forward(upsampling_fields(in_shape, scale_factor, mode), x)
}

#' @rdname ag_max_pool
#' @export
ag_max_pool_layer <- function(in_shape, kernel_size, stride = kernel_size, padding = 0L) {
  pool_layer("ag_max_pool_layer", "max", pool_window(in_shape, kernel_size, stride, padding))
}

#' @rdname ag_max_pool
#' @export
ag_avg_pool_layer <- function(in_shape, kernel_size, stride = kernel_size, padding = 0L) {
  pool_layer("ag_avg_pool_layer", "mean", pool_window(in_shape, kernel_size, stride, padding))
}

#' @rdname ag_max_pool
#' @export
ag_upsample_layer <- function(in_shape, scale_factor = 2L, mode = "nearest") {
  fields <- upsampling_fields(in_shape, scale_factor, mode)
  new_layer("ag_upsample_layer", "upsampling", upsampling_methods, fields)
}

pool_window <- function(in_shape, kernel_size, stride, padding) {
  in_shape <- as_in_shape(in_shape)
  axes <- length(in_shape) - 1L
  size <- per_axis(kernel_size, axes)
  stride <- per_axis(stride, axes)
  checked_window(pooling_window(in_shape, size, stride, as_pool_padding(padding, size)))
}

pool_samples <- function(x, kind, window, mask) {
  x <- as_samples(x, window$in_shape)
  pool_columns(x, kind, window, as_padding_mask(mask, prod(window$in_shape[-1L]), ncol(x)))
}

pool_layer <- function(class, kind, window) {
  new_layer(class, "pooling", pooling_methods, c(with_out_shape(window), .kind = kind))
}

pooling_methods <- list(forward = \(self, x, mask = NULL) pool_samples(x, self$.kind, self, mask))

# PyTorch has a word for a line and one for an image.
as_interpolation <- function(mode) {
  if (one_of(mode, c("nearest", "linear", "bilinear")) == "nearest") "nearest" else "linear"
}

upsampling_fields <- function(in_shape, scale_factor, mode) {
  in_shape <- as_in_shape(in_shape)
  factors <- per_axis(scale_factor, length(in_shape) - 1L)
  fits <- prod(in_shape, factors) <= .Machine$integer.max
  check(fits, scale_factor, "so small that a result has under 2^31 rows")
  with_out_shape(list(
    in_shape = in_shape, scale_factor = factors, mode = as_interpolation(mode),
    out_size = in_shape[-1L] * factors
  ))
}

upsampling_methods <- list(forward = function(self, x) {
  upsample_columns(as_samples(x, self$in_shape), self$in_shape, self$scale_factor, self$mode)
})
