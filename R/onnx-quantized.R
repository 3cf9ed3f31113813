# ONNX's quantized operators, and those of the domain com.microsoft that onnxruntime's quantizers
# write. A quantized number stands for (itself - zero) * scale.

# A scale or a zero point, to broadcast against `x`. It has one number, one for each position of
# `axis`, or one for each block of positions.
quantizer_part <- function(part, x, axis, block_size = 0) {
  if (block_size == 0 || prod(part$shape) == 1) {
    return(along_axis(part, x, axis))
  }
  size <- x$shape[axis <- axis_in(axis, rank_of(x))]
  check_shape_is(part, replace(x$shape, axis, ceiling(size / block_size)), "a scale or zero point")
  value_gathered(part, axis, host_value(positions_to(size) %/% block_size))
}

value_centered <- function(x, zero) {
  if (!is_integer_type(x$type)) stop_argument("a quantized input cannot be of type %s", x$type)
  value_mapped(`-`, c(x, zero %||% as_value(0)), "float")
}

# Rounds `steps`, with ties to even, and saturates.
value_quantized <- function(steps, zero) {
  if (!is_integer_type(zero$type)) {
    stop_argument("the zero point must be an integer, not of type %s", zero$type)
  }
  limits <- integer_ranges[[zero$type]]
  quantize <- function(steps, zero) clipped(round(steps) + zero, limits[1L], limits[2L])
  y <- value_mapped(quantize, c(steps, zero), "float")
  if (is_known(y) || limits[2L] >= 2^24) {
    return(value_cast(y, zero$type))
  }
  device_value(as_integers(y$tensor), y$shape, zero$type) # with no check of its range in each run
}

quantize_linear <- function(x, scale, zero = NULL, axis = 1, block_size = 0, output_dtype = 0,
                            saturate = 1, precision = 0) {
  zero <- zero %||% as_value(0, if (output_dtype == 0) "uint8" else onnx_type(output_dtype))
  parts <- lapply(c(scale, zero), quantizer_part, x, axis, block_size)
  value_quantized(value_mapped(`/`, c(x, parts[[1L]]), "float"), parts[[2L]])
}

dequantize_linear <- function(x, scale, zero = NULL, axis = 1, block_size = 0, output_dtype = 0) {
  parts <- lapply(c(scale, zero %||% as_value(0)), quantizer_part, x, axis, block_size)
  type <- if (output_dtype == 0) scale$type else onnx_type(output_dtype)
  value_mapped(\(x, scale, zero) (x - zero) * scale, c(x, parts), type)
}

# Gives bytes, and the scale and zero point that make them span 0 and all of `x`.
quantize_dynamically <- function(x) {
  extreme <- function(kind, bound) {
    y <- value_reshaped(value_reduced(x, seq_along(x$shape), kind), NULL)
    value_mapped(\(y) bound(y, 0), list(y), "float")
  }
  low <- extreme("min", smaller_of)
  range <- value_mapped(`-`, c(extreme("max", larger_of), low))
  scale <- value_mapped(\(range) either(range == 0, 1, range / 255), list(range))
  zero <- quantize_linear(elementwise_operators$Neg(low), scale)
  list(quantize_linear(x, scale, zero), scale, zero)
}

# ---- Products of bytes ----

# `product(x, weight)` of the two less their zero points, as int32. The engine multiplies floats,
# whose sums are exact only below 2^24. So the summed axis, which is `axes` of the two, is cut into
# runs that cannot reach that. Each position of it adds so many `taps`.
exact_sums <- function(product, x, x_zero, weight, weight_zero, axes, taps = 1) {
  if (!all(c(x$type, weight$type) %in% c("uint8", "int8"))) {
    stop_argument("it multiplies uint8 and int8, not %s and %s", x$type, weight$type)
  }
  depth <- x$shape[axes[1L]]
  if (!isTRUE(depth == weight$shape[axes[2L]] && depth > 0)) {
    stop_shape("%s and %s cannot be multiplied", bracketed(x$shape), bracketed(weight$shape))
  }
  parts <- remembered(weight, paste("runs for", lowering$node), rests_on = c(list(), weight_zero), {
    centered <- value_centered(weight, weight_zero)
    largest <- if (is_known(centered)) max(1, abs(centered$data)) else 255
    longest <- 2^24 %/% (255 * largest * taps)
    if (longest < 1) stop_shape("its window is too large for exact sums")
    ends <- floor(seq(0, depth, length.out = ceiling(depth / longest) + 1))
    spend_on_steps(length(ends))
    Map(value_sliced, list(centered), axes[2L], ends[-length(ends)], diff(ends))
  })
  x <- value_centered(x, x_zero)
  lengths <- vapply(parts, \(part) part$shape[axes[2L]], 0)
  sums <- Map(parts, cumsum(lengths) - lengths, lengths, f = function(part, start, length) {
    product(value_sliced(x, axes[1L], start, length), part)
  })
  total <- \() Reduce(`%.+%`, lapply(sums, \(sum) as_integers(sum$tensor)))
  y <- device_value(total(), sums[[1L]]$shape, "int32")
  if (255^2 * depth * taps < 2^31) y else insist_exact(y)
}

# A vector of scales or zero points for the left factor has one for each row.
by_row <- function(part) {
  if (is.null(part) || rank_of(part) != 1L) {
    return(part)
  }
  value_reshaped(part, if (part$shape > 1) c(part$shape, 1))
}

integer_product <- function(a, b, a_zero = NULL, b_zero = NULL) {
  exact_sums(value_product, a, by_row(a_zero), b, b_zero, c(rank_of(a), max(1L, rank_of(b) - 1L)))
}

integer_convolution <- function(x, weight, x_zero = NULL, weight_zero = NULL, ..., group = 1) {
  check_rank(x, 3:5)
  # With the groups among the images, the second axis has the channels of one sum.
  regrouped <- \(x, by) value_reshaped(x, c(round(x$shape[1:2] * c(by, 1 / by)), x$shape[-(1:2)]))
  convolve <- \(x, weight) image_operators$Conv(regrouped(x, 1 / group), weight, ..., group = group)
  if (!is.null(weight_zero)) weight_zero <- along_axis(weight_zero, weight, 0)
  taps <- prod(weight$shape[-(1:2)])
  exact_sums(convolve, regrouped(x, as_size(group)), x_zero, weight, weight_zero, c(2L, 2L), taps)
}

# Exact `sums` of products of two with these `scales`, in the result's scale and zero point.
requantized <- function(sums, scales, scale, zero) {
  factor <- elementwise_operators$Div(value_mapped(`*`, scales, "float"), scale)
  value_quantized(value_affine(value_cast(sums, "float"), factor), zero)
}

quantized_gemm <- function(a, a_scale, a_zero, b, b_scale, b_zero, bias = NULL, scale = NULL,
                           zero = NULL, alpha = 1, transa = 0, transb = 0) {
  if (transa) a <- value_permuted(a, 2:1)
  if (transb) b <- remembered(b, "transposed", value_permuted(b, 2:1))
  sums <- do.call(elementwise_operators$Sum, c(integer_product(a, b, a_zero, b_zero), bias, list()))
  scales <- c(value_affine(a_scale, as_value(alpha)), b_scale)
  if (is.null(scale)) {
    return(value_affine(value_cast(sums, "float"), value_mapped(`*`, scales)))
  }
  requantized(sums, scales, scale, zero %||% as_value(0, a$type))
}

# ---- Operators that dequantize, compute in float, and quantize ----

quantized_like <- function(y, x, scale, zero) {
  quantize_linear(y, scale, zero %||% as_value(0, x$type))
}

qlinear_unary <- function(op) {
  passing_to(op, function(x, x_scale, x_zero = NULL, scale, zero = NULL, ..., channels_last = 0) {
    check(channels_last == 0, channels_last, "0")
    y <- lowering$operators[[op]](dequantize_linear(x, x_scale, x_zero), ...)
    quantized_like(y, x, scale, zero)
  })
}

qlinear_binary <- function(op) {
  function(a, a_scale, a_zero = NULL, b, b_scale, b_zero = NULL, scale, zero = NULL) {
    operands <- c(dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
    quantized_like(do.call(elementwise_operators[[op]], operands), a, scale, zero)
  }
}

# onnxruntime's LSTM with quantized weights, which rounds its inputs and states to bytes as well.
quantized_lstm <- function(x, w, r, bias = NULL, lengths = NULL, initial_h = NULL, initial_c = NULL,
                           peepholes = NULL, w_scale, w_zero, r_scale, r_zero, ...) {
  rounded <- \(x) do.call(dequantize_linear, quantize_dynamically(x))
  widened <- function(weight, ...) {
    remembered(weight, "widened", rests_on = list(...), {
      parts <- lapply(list(...), \(x) value_reshaped(x, c(x$shape[1L], prod(x$shape[-1L]), 1)))
      value_affine(value_centered(value_permuted(weight, c(1, 3, 2)), parts[[2L]]), parts[[1L]])
    })
  }
  cell <- function(layer, input, state) {
    state$h <- rounded(device_value(state$h, rev(sizes_of(state$h)[1:2]), "float"))$tensor
    lstm_cell(layer, input, state)
  }
  recurrence(cell, 4, c("sigmoid", "tanh", "tanh"), state_count = 2L)(
    rounded(x), widened(w, w_scale, w_zero), widened(r, r_scale, r_zero), bias, lengths, initial_h,
    initial_c, peepholes, ...
  )
}

# A product with `n` columns of `k` weights. They have a few `bits` each, packed into bytes from the
# lowest up, and a scale and a zero point for each block.
packed_product <- function(a, b, scales, zeros = NULL, groups = NULL, bias = NULL, k, n, bits = 4,
                           block_size, accuracy_level = 0) {
  check(bits %in% c(2, 4, 8), bits, "2, 4 or 8")
  if (!is.null(groups)) stop_argument("g_idx is not supported")
  unpacked <- function(x, count) {
    places <- 2^seq(0, 7, by = bits)
    shape <- c(n, length(places) * prod(x$shape) / n)
    digits <- host_value(rep(numbers_of(x), each = length(places)) %/% places %% 2^bits, shape)
    check(shape[2L] >= count, shape[2L], sprintf("at least %.0f", count), "a packed row's length")
    value_sliced(digits, 2L, 0, count)
  }
  weight <- remembered(b, "unpacked", rests_on = c(scales, zeros, list()), {
    blocks <- c(n, ceiling(k / block_size))
    zeros <- if (is.null(zeros)) {
      as_value(2^(bits - 1))
    } else if (zeros$type == "uint8") {
      unpacked(zeros, blocks[2L])
    } else {
      value_reshaped(zeros, blocks)
    }
    dequantize_linear(unpacked(b, k), value_reshaped(scales, blocks), zeros, 1, block_size)
  })
  do.call(elementwise_operators$Sum, c(value_product(a, weight, 2:1), bias, list()))
}

microsoft_operators <- c(
  lapply(FUN = qlinear_unary, c(
    QLinearSigmoid = "Sigmoid", QLinearLeakyRelu = "LeakyRelu", QLinearSoftmax = "Softmax",
    QLinearAveragePool = "AveragePool", QLinearGlobalAveragePool = "GlobalAveragePool"
  )),
  lapply(c(QLinearAdd = "Add", QLinearMul = "Mul"), qlinear_binary),
  QLinearConcat = function(scale, zero, ..., axis) {
    triples <- unname(split(list(...), (seq_len(...length()) - 1L) %/% 3L))
    parts <- lapply(triples, do.call, what = dequantize_linear)
    quantize_linear(value_joined(parts, axis_in(axis, rank_of(..1))), scale, zero)
  },
  QLinearWhere = function(condition, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero) {
    sides <- c(dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero))
    quantize_linear(value_chosen(condition, sides[[1L]], sides[[2L]]), scale, zero)
  },
  QuantizeLinear = quantize_linear, DequantizeLinear = dequantize_linear, QGemm = quantized_gemm,
  DynamicQuantizeLSTM = passing_to("LSTM", quantized_lstm), MatMulNBits = packed_product
)

quantized_operators <- c(
  stats::setNames(microsoft_operators, paste0("com.microsoft.", names(microsoft_operators))),
  QuantizeLinear = quantize_linear,
  DequantizeLinear = dequantize_linear,
  DynamicQuantizeLinear = quantize_dynamically,
  MatMulInteger = integer_product,
  ConvInteger = passing_to("Conv", integer_convolution),
  QLinearMatMul = function(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero) {
    sums <- integer_product(a, b, a_zero, b_zero)
    requantized(sums, c(by_row(a_scale), b_scale), by_row(scale), by_row(zero))
  },
  QLinearConv = passing_to("Conv", function(x, x_scale, x_zero, weight, weight_scale, weight_zero,
                                            scale, zero, bias = NULL, ...) {
    sums <- integer_convolution(x, weight, x_zero, weight_zero, ...)
    if (!is.null(bias)) sums <- elementwise_operators$Add(sums, along_axis(bias, sums, 1))
    requantized(sums, c(x_scale, along_axis(weight_scale, sums, 1)), scale, zero)
  })
)
