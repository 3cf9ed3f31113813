# ONNX's reductions, and the softmaxes and normalizations that rest on them.

column_products <- function(x) {
  while ((rows <- sizes_of(x)[1L]) > 1) {
    half <- ceiling(rows / 2)
    x <- sliced(x, 1L, 0, half) * framed(sliced(x, 1L, half, rows - half), 1L, 0, rows %% 2, 1)
  }
  x
}

log_sum_exp_on_host <- function(x) {
  top <- max(x, -Inf)
  if (is.finite(top)) top + log(sum(exp(x - top))) else top
}

# Each reduces a vector on the host, and the columns of a tensor.
column_reducers <- list(
  sum = list(sum, \(x) summed(x, 1L)),
  product = list(prod, column_products),
  max = list(\(x) max(x, -Inf), ag_max),
  min = list(\(x) min(x, Inf), \(x) -ag_max(-x)),
  log_sum_exp = list(log_sum_exp_on_host, ag_logsumexp)
)

# The `axes` get size 1.
value_reduced <- function(x, axes, kind) {
  shape <- replace(x$shape, axes, 1)
  reducers <- column_reducers[[kind]]
  # Terms that cancel could hide a partial sum that was rounded.
  if (kind == "sum" && is_whole_type(x$type)) {
    sizes <- value_reduced(value_mapped(abs, list(x), "double"), axes, kind)
    insist_within(sizes, c(0, 2^(if (is_known(x)) 53 else 24) - 1), "an integer sum")
  }
  if (kind == "sum" && !is_known(x) && length(axes) > 0L && all(diff(sort(axes)) == 1)) {
    return(device_value(summed(x$tensor, engine_axis(x, max(axes)), length(axes)), shape, x$type))
  }
  x <- value_permuted(x, c(setdiff(seq_along(shape), axes), sort(axes)))
  sizes <- c(prod(x$shape) / max(1, prod(shape)), prod(shape))
  if (is_known(x)) {
    spend(100 * sizes[2L])
    data <- apply(array(x$data, sizes), 2L, reducers[[1L]])
    return(insist_exact(host_value(data, shape, x$type)))
  }
  device_value(reducers[[2L]](value_tensor(x, sizes)), shape, x$type)
}

value_mean <- function(x, axes) {
  elementwise_operators$Div(value_reduced(x, axes, "sum"), as_value(prod(x$shape[axes])))
}

value_deviation <- function(x, axes) value_mapped(`-`, list(x, value_mean(x, axes)))

value_square <- function(x) value_mapped(\(x) x * x, list(x))

# An operator from `reduce(x, axes)`.
reduction <- function(reduce) {
  function(x, axes = NULL, keepdims = 1, noop_with_empty_axes = 0) {
    axes <- axes_in(axes, rank_of(x))
    if (length(axes) == 0L && !noop_with_empty_axes) axes <- seq_along(x$shape)
    y <- reduce(x, axes)
    if (keepdims) y else value_reshaped(y, y$shape[!seq_along(y$shape) %in% axes])
  }
}

# The reduction to `after(sum(before(x)))`.
summation <- function(before = NULL, after = NULL) {
  through <- function(f, x) if (is.null(f)) x else value_mapped(f, list(x))
  function(x, axes) {
    if (!is.null(after) && is_whole_type(x$type)) stop_argument("%s is not supported", x$type)
    through(after, value_reduced(through(before, x), axes, "sum"))
  }
}

# `f` works down the columns of a tensor. Before opset 13, a row spans every axis from `axis`.
over_rows <- function(x, axis, opset, f) {
  axis <- axis_in(axis %||% if (opset < 13) 1 else -1, rank_of(x))
  if (opset < 13) {
    return(device_value(f(value_tensor(x, around(x$shape, axis:rank_of(x))[-1L])), x$shape, x$type))
  }
  x <- value_swapped(x, axis)
  value_swapped(device_value(f(value_tensor(x)), x$shape, x$type), axis)
}

# Each run of `length` elements gets a mean square of 1, after losing its mean if `centered`.
value_normalized <- function(x, length, epsilon, centered = TRUE) {
  runs <- value_tensor(x, checked_shape(c(length, prod(x$shape) / length)))
  device_value(normalize_columns(runs, epsilon, centered), x$shape, x$type)
}

value_affine <- function(x, scale, bias = NULL) {
  value_mapped(if (is.null(bias)) `*` else \(x, scale, bias) x * scale + bias, c(x, scale, bias))
}

per_channel <- function(x, ...) lapply(list(...), along_axis, x, 1)

# A batch normalization, from its operands but the first, as a factor and an offset.
batch_norm_terms <- function(scale, bias, mean, variance, epsilon) {
  factor <- value_mapped(\(scale, variance) scale / sqrt(variance + epsilon), c(scale, variance))
  list(factor, value_mapped(\(bias, mean, factor) bias - mean * factor, c(bias, mean, factor)))
}

group_norm <- function(x, scale, bias, num_groups, epsilon = 1e-5, stash_type = 1) {
  check_rank(x, 2:6)
  y <- value_normalized(x, prod(x$shape[-1L]) / num_groups, epsilon)
  # Opset 18 has a scale and a bias for each group, and later ones for each channel.
  y <- value_reshaped(y, c(x$shape[1L], prod(scale$shape), prod(x$shape[-1L]) / prod(scale$shape)))
  value_reshaped(do.call(value_affine, c(y, per_channel(y, scale, bias))), x$shape)
}

reduction_operators <- c(
  lapply(FUN = reduction, list(
    ReduceSum = summation(), ReduceL1 = summation(abs), ReduceL2 = summation(\(x) x * x, sqrt),
    ReduceSumSquare = summation(\(x) x * x), ReduceLogSum = summation(after = log),
    ReduceMean = value_mean,
    ReduceMax = \(x, axes) value_reduced(x, axes, "max"),
    ReduceMin = \(x, axes) value_reduced(x, axes, "min"),
    ReduceProd = \(x, axes) value_reduced(x, axes, "product"),
    ReduceLogSumExp = \(x, axes) value_cast(value_reduced(x, axes, "log_sum_exp"), x$type)
  )),
  GlobalAveragePool = function(x) value_mean(x, seq_along(x$shape)[-(1:2)]),
  GlobalMaxPool = function(x) value_reduced(x, seq_along(x$shape)[-(1:2)], "max"),
  CumSum = function(x, axis, exclusive = 0, reverse = 0) {
    axis <- axis_in(axis, rank_of(x))
    if (is_whole_type(x$type)) value_reduced(x, axis, "sum") # for its check
    along <- engine_axis(x, axis)
    shift <- (exclusive != 0) * if (reverse) -1 else 1
    y <- scanned(1, framed(value_tensor(x), along, shift, -shift), along, reverse != 0)
    device_value(y, x$shape, x$type)
  },
  Softmax = function(x, axis = NULL, opset) over_rows(x, axis, opset, ag_softmax),
  LogSoftmax = function(x, axis = NULL, opset) over_rows(x, axis, opset, ag_log_softmax),
  BatchNormalization = function(x, scale, bias, mean, variance, epsilon = 1e-5, momentum = 0.9,
                                training_mode = 0, spatial = 1, is_test = 1) {
    if (training_mode || !spatial) stop_argument("only inference, by channel, is supported")
    terms <- batch_norm_terms(scale, bias, mean, variance, epsilon)
    do.call(value_affine, c(x, per_channel(x, terms[[1L]], terms[[2L]])))
  },
  GroupNormalization = group_norm,
  InstanceNormalization = function(x, scale, bias, epsilon = 1e-5) {
    group_norm(x, scale, bias, x$shape[2L], epsilon)
  },
  LayerNormalization = function(x, scale, bias = NULL, axis = -1, epsilon = 1e-5, stash_type = 1,
                                outputs) {
    axes <- axis_in(axis, rank_of(x)):rank_of(x)
    y <- value_affine(value_normalized(x, prod(x$shape[axes]), epsilon), scale, bias)
    if (outputs == 1L) {
      return(y)
    }
    variance <- value_mean(value_square(value_deviation(x, axes)), axes)
    list(y, value_mean(x, axes), value_mapped(\(x) 1 / sqrt(x + epsilon), list(variance)))
  },
  RMSNormalization = function(x, scale, axis = -1, epsilon = 1e-5, stash_type = 1) {
    axes <- axis_in(axis, rank_of(x)):rank_of(x)
    value_affine(value_normalized(x, prod(x$shape[axes]), epsilon, centered = FALSE), scale)
  },
  MeanVarianceNormalization = function(x, axes = c(0, 2, 3)) {
    x <- value_deviation(x, axes <- axes_in(axes, rank_of(x)))
    variance <- value_mean(value_square(x), axes)
    value_mapped(\(x, variance) x / (sqrt(variance) + 1e-9), c(x, variance))
  },
  LpNormalization = function(x, axis = -1, p = 2) {
    check(p %in% 1:2, p, "1 or 2")
    norm <- reduction_operators[[paste0("ReduceL", p)]](x, axis)
    value_mapped(\(x, norm) either(norm == 0, 0, x / norm), c(x, norm))
  }
)
