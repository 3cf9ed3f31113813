# ONNX's convolutions, pooling and resizing, as fronts on engine-images.R.

# ONNX lists the slowest axis first, and all the padding in front before all that behind.
onnx_window <- function(x, kernel, strides, dilations, pads, ceil_mode = 0) {
  check_rank(x, intersect(3:5, length(kernel) + 2L))
  counts <- lengths(list(strides, dilations, pads))
  if (any(counts > 0L & counts != c(1L, 1L, 2L) * length(kernel))) {
    stop_shape("the strides, dilations and pads do not fit %d axes", length(kernel))
  }
  pads <- matrix(pads %||% 0, length(kernel), 2L)
  image_window(
    rev(kernel), rev(strides %||% 1), rev(pads[, 1L]), rev(pads[, 2L]), rev(dilations %||% 1),
    ceil_mode != 0
  )
}

spatial_size <- function(x) rev(x$shape[-(1:2)])

# Shares out a `total` of padding. An odd one goes behind if it `is_upper`.
with_padding <- function(window, total, is_upper) {
  window$before <- (pmax(total, 0) + !is_upper) %/% 2
  window$after <- total - window$before
  window
}

auto_pads <- c("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")

# Also counts the work of a window that is taken tap by tap.
auto_padded <- function(window, x, auto_pad) {
  size <- spatial_size(x)
  if (startsWith(one_of(auto_pad, auto_pads), "SAME")) {
    total <- (ceiling(size / window$stride) - 1) * window$stride + window$span - size
    window <- with_padding(window, pmax(total, 0), auto_pad == "SAME_UPPER")
  }
  spend(sum(window_positions(window, size)) * max(window$kernel))
  window
}

# The kernels read a filter from each row, so a known weight is stored that way, and seen as it was.
filter_tensor <- function(weight, kernel_shape, group) {
  rank <- rank_of(weight)
  if (!is.null(kernel_shape) && !identical(kernel_shape, weight$shape[-(1:2)])) {
    stop_shape("kernel_shape is not that of the weight, %s", bracketed(weight$shape))
  }
  if (one_count(group) > 1) spend_on_steps(group + prod(weight$shape[-(1:2)]))
  permuted(weight_tensor(weight, c(2:rank, 1)), c(2:rank, 1))
}

image_value <- function(y, x) device_value(y, rev(sizes_of(y)[seq_along(x$shape)]), x$type)

pooling <- function(kind) {
  function(x, kernel_shape, strides = NULL, dilations = NULL, pads = NULL, auto_pad = "NOTSET",
           ceil_mode = 0, count_include_pad = 0, storage_order = 0) {
    window <- onnx_window(x, kernel_shape, strides, dilations, pads, ceil_mode)
    spend_on_steps(sum(window$kernel))
    window <- auto_padded(window, x, auto_pad)
    image_value(pooled(value_tensor(x), kind, window, count_include_pad != 0), x)
  }
}

# Where each of `length` results lies in an axis of `size`. The rounding is that of f32, so that
# ties between neighbours fall as they do in other runtimes.
source_coordinates <- function(transformation, size, length, scale) {
  at <- positions_to(length)
  centered <- as_single((at + 0.5) / as_single(scale)) - 0.5
  switch(transformation,
    half_pixel = centered,
    half_pixel_symmetric = centered + size / 2 * (1 - length / (scale * size)),
    pytorch_half_pixel = centered * (length > 1),
    tf_half_pixel_for_nn = centered + 0.5,
    asymmetric = as_single(at / as_single(scale)),
    align_corners = if (length > 1) at * (size - 1) / (length - 1) else at,
    stop_argument("coordinate_transformation_mode %s is not supported", describe(transformation))
  )
}

nearest_modes <- list(
  round_prefer_floor = \(x) ceiling(x - 0.5), round_prefer_ceil = identity,
  floor = floor, ceil = ceiling
)

resize <- function(x, roi = NULL, scales = NULL, sizes = NULL, mode = "nearest", axes = NULL,
                   coordinate_transformation_mode = "half_pixel", cubic_coeff_a = -0.75,
                   nearest_mode = "round_prefer_floor", exclude_outside = 0, antialias = 0,
                   extrapolation_value = 0, keep_aspect_ratio_policy = "stretch", opset = 11) {
  if (opset < 11) {
    return(upsample(x, roi, mode))
  }
  mode <- one_of(sub("^bi", "", mode), c("nearest", "linear", "cubic"), "mode")
  if (antialias || keep_aspect_ratio_policy != "stretch") {
    stop_argument("antialias and keep_aspect_ratio_policy are not supported")
  }
  if (mode != "nearest" && is_whole_type(x$type)) stop_argument("%s is not supported", x$type)
  axes <- axes_in(axes %||% (seq_along(x$shape) - 1), rank_of(x))
  sizes <- numbers_of(sizes)
  scales <- if (length(sizes) > 0L) sizes / x$shape[axes] else numbers_of(scales)
  check(length(scales) == length(axes) && all(scales > 0), scales, "positive, one for each axis")
  if (length(sizes) == 0L) sizes <- floor(as_single(x$shape[axes] * scales))
  checked_shape(replace(x$shape, axes, sizes))
  y <- exact_tensor(x)
  for (i in rev(which(scales != 1))) { # the last axis is the slowest to gather: do it while small
    size <- x$shape[axes[i]]
    spend(16 * sizes[i])
    at <- source_coordinates(coordinate_transformation_mode, size, sizes[i], scales[i])
    rounding <- one_of(rep_len(nearest_mode, length(axes))[i], names(nearest_modes), "nearest_mode")
    if (mode == "nearest") at <- nearest_modes[[rounding]](at)
    y <- resized(y, engine_axis(x, axes[i]), at, mode, cubic_coeff_a, exclude_outside != 0)
  }
  image_value(y, x)
}

# Before opset 11 the standard did not say how to round. This is what onnxruntime does.
upsample <- function(x, scales, mode = "nearest") {
  rounding <- ifelse(numbers_of(scales) < 1, "ceil", "floor")
  resize(
    x, NULL, scales,
    mode = mode, coordinate_transformation_mode = "asymmetric", nearest_mode = rounding
  )
}

image_operators <- list(
  Conv = function(x, weight, bias = NULL, kernel_shape = NULL, strides = NULL, dilations = NULL,
                  pads = NULL, auto_pad = "NOTSET", group = 1) {
    window <- onnx_window(x, weight$shape[-(1:2)], strides, dilations, pads)
    window <- auto_padded(window, x, auto_pad)
    filters <- filter_tensor(weight, kernel_shape, group)
    bias <- if (!is.null(bias)) value_tensor(bias)
    image_value(convolved(value_tensor(x), filters, bias, window, group), x)
  },
  ConvTranspose = function(x, weight, bias = NULL, kernel_shape = NULL, strides = NULL,
                           dilations = NULL, pads = NULL, auto_pad = "NOTSET", group = 1,
                           output_padding = 0, output_shape = NULL) {
    window <- onnx_window(x, weight$shape[-(1:2)], strides, dilations, pads)
    size <- spatial_size(x)
    if (startsWith(one_of(auto_pad, auto_pads), "SAME") || !is.null(output_shape)) {
      wanted <- rev(output_shape)[seq_along(size)] %||% (size * window$stride)
      total <- (size - 1) * window$stride + window$span + rev(output_padding) - wanted
      window <- with_padding(window, total, auto_pad == "SAME_UPPER")
    }
    window$after <- window$after - rev(output_padding)
    spend(sum(size) * max(window$kernel))
    filters <- filter_tensor(weight, kernel_shape, group)
    bias <- if (!is.null(bias)) value_tensor(bias)
    image_value(convolved_transposed(value_tensor(x), filters, bias, window, group), x)
  },
  MaxPool = pooling("max"),
  AveragePool = pooling("mean"),
  LRN = function(x, size, alpha = 1e-4, beta = 0.75, bias = 1) {
    check_rank(x, 3:6)
    spend_on_steps(one_count(size))
    spend(x$shape[2L])
    squares <- value_tensor(x, around(x$shape, 2L))^2
    window <- image_window(c(1, size), 1, c(0, (size - 1) %/% 2), c(0, size %/% 2))
    means <- device_value(pooled(squares, "mean", window, TRUE), x$shape, x$type)
    value_mapped(\(x, mean) x / (bias + alpha * mean)^beta, list(x, means))
  },
  Resize = resize,
  Upsample = upsample
)
