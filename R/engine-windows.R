# Convolution, pooling and upsampling as both kinds of layer use them: of tensors and of models.
#
# A sample is one column, with its width fastest and its channels slowest. Its shape is c(C, H, W),
# or c(C, L) for a line. A `window` is a list of that `in_shape` and, for each axis after C, of
#   kernel_size, stride, dilation   how it moves
#   padding                         the zeros in front; `out_size` implies those behind
#   out_size                        the result's size

# `padding` is numbers for both ends, "valid" for none, "same" for ceiling(size / stride) positions,
# or "causal" for as many that see nothing later. The caller checks that there is a position.
sliding_window <- function(in_shape, kernel_size, stride, padding, dilation = 1L) {
  size <- in_shape[-1L]
  window <- list(kernel_size = kernel_size, stride = stride, dilation = dilation)
  window <- lapply(window, rep_len, length(size))
  span <- window_span(window$kernel_size, window$dilation)
  if (identical(padding, "valid")) padding <- 0L
  if (is.character(padding)) {
    out_size <- ceiling(size / stride)
    padding <- if (padding == "same") span %/% 2L else span - 1L
  } else {
    out_size <- count_windows(size + 2 * padding, span, stride)
  }
  padding <- rep_len(padding, length(size))
  c(window, list(in_shape = in_shape, padding = padding, out_size = out_size))
}

# A pool's "same" padding is shared between the ends only where windows overlap. As in PyTorch, a
# mean counts padding that was given as numbers; as in Keras, it does not count "same".
pooling_window <- function(in_shape, kernel_size, stride, padding) {
  window <- sliding_window(in_shape, kernel_size, stride, padding)
  if (identical(padding, "same")) {
    window$padding <- pmax(window$kernel_size - window$stride, 0L) %/% 2L
  }
  c(window, list(counts_padding = is.numeric(padding) && any(padding > 0)))
}

# Here the padding is cut from the result. With "same", the result is `stride` times the input.
transposed_window <- function(in_shape, kernel_size, stride, padding, dilation = 1L,
                              output_padding = 0L) {
  is_same <- identical(padding, "same")
  window <- sliding_window(in_shape, kernel_size, stride, if (is_same) 0L else padding, dilation)
  overlap <- window_span(window$kernel_size, window$dilation) - window$stride
  if (is_same) window$padding <- ceiling(pmax(overlap, 0) / 2)
  extra <- if (is_same) 0 else overlap - 2 * window$padding + output_padding
  replace(window, "out_size", list(in_shape[-1L] * as.double(window$stride) + extra))
}

# As the engine's ops take it: in pairs, with the width first. A line has a height of 1.
planes_of <- function(window) {
  pair <- \(values, fill = 1) c(rev(values), fill)[1:2]
  list(
    size = pair(window$in_shape[-1L]), positions = pair(window$out_size),
    kernel = pair(window$kernel_size), stride = pair(window$stride),
    dilation = pair(window$dilation), before = pair(window$padding, 0)
  )
}

# The zeros that the last window needs.
padding_behind <- function(planes) {
  reach <- (planes$positions - 1) * planes$stride + window_span(planes$kernel, planes$dilation)
  pmax(reach - planes$size - planes$before, 0)
}

# The batch as [area, channels, batch].
channel_planes <- function(x, channels) reshaped(x, c(nrow(x) / channels, channels, ncol(x)))

# ---- Convolution ----

# `weight` has a filter in each row.
convolve_columns <- function(x, weight, bias, window, activation = NULL) {
  planes <- planes_of(window)
  filters <- max(1L, NROW(weight))
  name <- sprintf("ag_conv%dd", length(window$out_size))
  channels <- window$in_shape[1L]
  run <- \(op, ...) window_op(name, op, planes, channels, filters, x, weight = weight, ...)
  y <- if (is.null(bias)) run("OP_CONVOLVE") else run("OP_CONVOLUTION", bias = bias)
  if (is.null(activation)) y else .Call(ffi_unary, paste0("ag_", activation), y)
}

# It is the gradient of the convolution from the result to `x`, whose filters are the rows of
# `weight`: one for each channel of `x`.
convolve_columns_transposed <- function(x, weight, bias, window) {
  planes <- planes_of(window)
  planes[c("size", "positions")] <- planes[c("positions", "size")]
  channels <- ncol(weight) / prod(window$kernel_size)
  y <- window_op(
    "ag_conv_transpose2d", "OP_CONVOLVE_TO_INPUT", planes, channels, nrow(weight), x,
    weight = weight
  )
  if (is.null(bias)) y else ag_reshape(channel_planes(y, channels) + t(bias), nrow(y), -1)
}

# ---- Pooling ----

# The "max" or "mean" of each window. `mask`, [area, batch], is 0 at the positions that count as
# padding does; a window that has no others gives 0.
pool_columns <- function(x, kind, window, mask = NULL) {
  pool <- if (kind == "max") window_maxima else window_means
  if (is.null(mask)) {
    return(pool(x, window))
  }
  channels <- window$in_shape[1L]
  fill <- if (kind == "max") -Inf else 0
  hidden <- ag_where(channel_planes(mask, 1), channel_planes(x, channels), fill)
  y <- channel_planes(pool(ag_reshape(hidden, nrow(x), -1), window), channels)
  share <- channel_planes(window_means(mask, window), 1)
  if (kind == "mean" && !window$counts_padding) y <- y / ag_where(share > 0, share, 1)
  ag_reshape(ag_where(share > 0, y, 0), -1, ncol(x))
}

# Unlike pooled(), this is one op whatever the window's size, and is exported as ONNX's MaxPool.
window_maxima <- function(x, window) {
  planes <- planes_of(window)
  channels <- window$in_shape[1L]
  behind <- padding_behind(planes)
  if (any(planes$before > 0, behind > 0)) {
    wider <- reshaped(x, c(planes$size, channels, ncol(x)))
    for (axis in 1:2) wider <- framed(wider, axis, planes$before[axis], behind[axis], -Inf)
    x <- ag_reshape(wider, -1, ncol(x))
    planes[c("size", "before")] <- list(planes$size + planes$before + behind, c(0, 0))
  }
  window_op("max pooling", "OP_MAX_POOL", planes, channels, channels, x)
}

window_means <- function(x, window) {
  planes <- planes_of(window)
  area <- prod(planes$size)
  means <- if (all(planes$kernel == planes$size, planes$before == 0, planes$positions == 1)) {
    ag_mean(ag_reshape(x, area, -1), dim = 2) # pooled() would add up a term for each tap
  } else {
    taps <- image_window(planes$kernel, planes$stride, planes$before, padding_behind(planes))
    images <- reshaped(x, c(planes$size, nrow(x) / area, ncol(x)))
    pooled(images, "mean", taps, window$counts_padding)
  }
  ag_reshape(means, -1, ncol(x))
}

# ---- Upsampling ----

# Each axis of `in_shape` after C grows by its whole number in `factors`. The `mode` is "nearest",
# or "linear" between the centers of the elements.
upsample_columns <- function(x, in_shape, factors, mode) {
  size <- c(rev(in_shape[-1L]), 1)[1:2]
  factors <- c(rev(factors), 1)[1:2]
  others <- c(in_shape[1L], ncol(x))
  if (mode == "nearest") {
    y <- reshaped(x, c(rbind(1, size), prod(others)))
    y <- expanded(y, c(rbind(factors, size), prod(others)))
  } else {
    y <- reshaped(x, c(size, others))
    for (axis in which(factors > 1)) {
      y <- resized(y, axis, (seq_len(size[axis] * factors[axis]) - 0.5) / factors[axis] - 0.5, mode)
    }
  }
  ag_reshape(y, -1, ncol(x))
}
