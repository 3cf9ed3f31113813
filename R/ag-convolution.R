#' Convolution of images
#'
#' Cross-correlation with zero padding. An image is one column, in which the width varies fastest,
#' then the height, then the channel; the result is laid out likewise. `ag_conv2d()` is the op, and
#' `ag_conv2d_layer()` a layer with its own `weight` and `bias`.
#'
#' @param x Images, `[C * H * W, batch]`.
#' @param weight One filter in each row, laid out as an image: `[filters, C * KH * KW]`.
#' @param bias For the op, `[filters, 1]` or `NULL`. For the layer, whether it has one.
#' @param in_shape `c(C, H, W)`.
#' @param kernel_size,stride,padding,dilation One number, or `c(H, W)`.
#' @param in_channels,out_channels The numbers of channels and of filters.
#' @param in_hw `c(H, W)`.
#' @param init `"orthogonal"`, with a bias of 0, or `"torch"` for PyTorch's default.
#' @param gain A factor on the orthogonal weights.
#' @return A tensor; or a layer, whose `$out_shape` and `$out_features` describe its result.
#' @examples
#' layer <- ag_conv2d_layer(1, 4, kernel_size = 3, in_hw = c(8, 8))
#' dim(layer$forward(matrix(0, 64, 5)))
#' @export
ag_conv2d <- function(x, weight, bias = NULL, in_shape, kernel_size, stride = 1L, padding = 0L,
                      dilation = 1L) {
  check(are_counts(in_shape, 3L), in_shape, "three positive whole numbers, c(C, H, W)")
  w <- sliding_window(in_shape, kernel_size, stride, padding, dilation)
  convolve(x, weight, bias, in_shape, w$kernel_size, w$stride, w$padding, w$dilation, w$out_size)
}

#' @rdname ag_conv2d
#' @export
ag_conv2d_layer <- function(in_channels, out_channels, kernel_size, in_hw, stride = 1L,
                            padding = 0L, dilation = 1L, bias = TRUE,
                            init = c("orthogonal", "torch"), gain = sqrt(2)) {
  if (!is_count(in_channels) || !is_count(out_channels)) {
    stop_argument("in_channels and out_channels must be positive whole numbers")
  }
  check(are_counts(in_hw, 2L), in_hw, "two positive whole numbers, c(H, W)")
  check(is_flag(bias), bias, "TRUE or FALSE")
  check(is_finite_number(gain), gain, "a single finite number")
  in_shape <- as.integer(c(in_channels, in_hw))
  window <- sliding_window(in_shape, kernel_size, stride, padding, dilation)
  taps <- in_channels * prod(window$kernel_size)
  values <- if (one_of(init, c("orthogonal", "torch")) == "torch") {
    lapply(c(taps, 1L), uniform_weights, rows = out_channels, limit = 1 / sqrt(taps))
  } else {
    list(c(gain) * orthogonal_weights(out_channels, taps), rep(0, out_channels))
  }
  out_shape <- as.integer(c(out_channels, window$out_size))
  sizes <- list(
    in_channels = in_shape[1L], out_channels = out_shape[1L], in_hw = in_shape[-1L],
    in_shape = in_shape, out_shape = out_shape, out_features = as.integer(prod(out_shape))
  )
  params <- list(weight = ag_param(values[[1L]]), bias = if (bias) ag_param(values[[2L]]))
  new_layer("ag_conv2d_layer", "convolution", convolution_methods, c(sizes, window), params)
}

convolution_methods <- list(forward = function(self, x) {
  convolve(
    x, self$weight, self$bias, self$in_shape,
    self$kernel_size, self$stride, self$padding, self$dilation, self$out_size
  )
})

#' @export
print.ag_conv2d_layer <- function(x, ...) {
  pairs <- mget(c("kernel_size", "stride", "padding", "in_hw"), x)
  settings <- toString(paste(names(pairs), vapply(pairs, paste, "", collapse = "x")))
  cat(sprintf("ag_conv2d_layer(%d -> %d, %s)\n", x$in_channels, x$out_channels, settings))
  invisible(x)
}

# The checked settings as c(H, W) pairs, with the size of the result.
sliding_window <- function(in_shape, kernel_size, stride, padding, dilation) {
  given <- list(kernel_size = kernel_size, stride = stride, padding = padding, dilation = dilation)
  window <- Map(function(value, name) {
    least <- as.integer(name != "padding")
    what <- sprintf("one or two whole numbers of at least %d", least)
    rep_len(as.integer(check(are_counts(value, 1:2, least), value, what, name)), 2L)
  }, given, names(given))
  span <- window_span(window$kernel_size, window$dilation)
  out_size <- count_windows(in_shape[-1L] + 2 * window$padding, span, window$stride)
  if (any(out_size < 1) || max(prod(out_size), prod(in_shape), span) > .Machine$integer.max) {
    stop_shape("the output would be %.0f x %.0f", out_size[1L], out_size[2L])
  }
  c(window, list(out_size = as.integer(out_size)))
}
