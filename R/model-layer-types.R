# The table of layer types. Each is a list of functions of a graph's `step`, which has the layer's
# `config`, the `input` shape, all the `inputs`' shapes and, once `shape` has run, its own `shape`:
#   shape(step)                    the output's shape, or an error
#   layouts(step)                  the weights, in the order in which they are drawn and saved
#   constants(step)                matrices that `forward` finds beside the weights
#   forward(x, w, step, training)  the output; `x` is a list if the type `takes_list`
# A type that `activates` applies step$fused itself; the network applies any other activation.

layer_type <- function(forward, shape = \(step) step$input, layouts = \(step) list(),
                       constants = \(step) list(), takes_list = FALSE, activates = FALSE) {
  as.list(environment())
}

activations <- list(
  linear = identity,
  relu = function(x) ag_relu(x),
  sigmoid = function(x) ag_sigmoid(x),
  tanh = function(x) ag_tanh(x),
  silu = function(x) ag_silu(x),
  gelu = function(x) gelu(x),
  hardsigmoid = hard_sigmoid,
  hardswish = function(x) x * hard_sigmoid(x),
  softplus = function(x) ag_softplus(x),
  exponential = function(x) exp(x),
  softmax = function(x) ag_softmax(x)
)

# A sigmoid stays apart, since a loss may want what goes into it.
fusable_activations <- c("relu", "tanh")

activation_named <- function(name) {
  activations[[known_name(name %||% "linear", names(activations), "Unknown activation")]]
}

# As one_of(), but exact, and with the interface's own words in front.
known_name <- function(value, choices, complaint) {
  if (!is.character(value) || length(value) != 1L || !value %in% choices) {
    stop_argument("%s %s: it should be one of %s", complaint, describe(value), quoted(choices))
  }
  value
}

# ---- Products ----

dense_width <- function(step) {
  if (isTRUE(step$config$time_distributed)) check_sequence(step$input)[2L] else prod(step$input)
}

dense_type <- layer_type(
  shape = \(step) c(if (isTRUE(step$config$time_distributed)) step$input[1L], step$config$units),
  layouts = function(step) {
    units <- step$config$units
    list(weight = glorot_layout(dense_width(step), units), bias = filled(units, 0))
  },
  forward = function(x, w, step, training) {
    by_columns_of(x, dense_width(step), \(x) dense(w$weight, x, w$bias, step$fused))
  },
  activates = TRUE
)

convolution_shape <- function(input, config) {
  sizes <- utils::head(input, -1L)
  c(window_counts(sizes, config$kernel_size, config$strides, config$padding), config$filters)
}

convolution_layouts <- function(step) {
  patch <- c(rev(step$config$kernel_size), last_of(step$input))
  filters <- step$config$filters
  list(kernel = uniform_layout(c(patch, filters), sqrt(6 / prod(patch))), bias = filled(filters, 0))
}

# `x` has its channels slowest. A sequence counts as an image of height 1.
convolve_step <- function(x, w, step, training) {
  pair <- \(sizes) utils::tail(c(1L, sizes), 2L)
  kernel <- pair(step$config$kernel_size)
  convolve(
    x, w$kernel, w$bias,
    in_shape = c(last_of(step$input), pair(utils::head(step$input, -1L))),
    kernel = kernel, stride = pair(step$config$strides),
    padding = if (step$config$padding == "same") kernel %/% 2L else c(0L, 0L),
    dilation = c(1L, 1L), out_size = pair(utils::head(step$shape, -1L)), activation = step$fused
  )
}

conv_1d_type <- layer_type(
  shape = \(step) convolution_shape(check_sequence(step$input), step$config),
  layouts = convolution_layouts,
  forward = function(x, w, step, training) {
    transpose_samples(convolve_step(transpose_samples(x, step$input[2L]), w, step), step$shape[1L])
  },
  activates = TRUE
)

conv_2d_type <- layer_type(
  shape = \(step) convolution_shape(check_image(step$input), step$config),
  layouts = convolution_layouts,
  forward = convolve_step,
  activates = TRUE
)

# ---- Pooling ----

max_pooling_type <- layer_type(
  shape = function(step) {
    sizes <- check_image(step$input)[1:2]
    c(window_counts(sizes, step$config$pool_size, step$config$strides), step$input[3L])
  },
  forward = function(x, w, step, training) {
    max_pool(x, step$input[c(3L, 1L, 2L)], step$config$pool_size, step$config$strides)
  }
)

column_means <- function(x) ag_mean(x, dim = 2)

# Unlike ag_max(), it passes NaN on.
column_maxima <- function(x) ag_gather(x, ag_argmax(ag_where(x == x, x, Inf), as_tensor = TRUE))

global_pooling_type <- function(pool) {
  layer_type(
    shape = \(step) check_image(step$input)[3L],
    forward = \(x, w, step, training) by_columns_of(x, prod(step$input[1:2]), pool)
  )
}

sequence_pooling_type <- layer_type(
  shape = \(step) check_sequence(step$input)[2L],
  forward = function(x, w, step, training) {
    if (step$config$mode == "first") {
      return(ag_slice_rows(x, 0, step$shape))
    }
    by_columns_of(transpose_samples(x, step$shape), step$input[1L], column_means)
  }
)

# ---- Normalization ----

affine_layouts <- function(step) {
  list(gamma = filled(last_of(step$input), 1), beta = filled(last_of(step$input), 0))
}

norm_type <- function(centered) {
  layer_type(layouts = affine_layouts, forward = function(x, w, step, training) {
    normalize <- \(x) normalize_columns(x, step$config$eps, centered)
    x <- by_columns_of(x, fastest_size(step$input), normalize)
    by_channel(x, step$input, \(x) scale_and_shift(w, x))
  })
}

batch_norm_type <- layer_type(
  layouts = function(step) {
    statistic <- \(value) filled(last_of(step$input), value, is_statistic = TRUE)
    c(affine_layouts(step), list(running_mean = statistic(0), running_var = statistic(1)))
  },
  forward = function(x, w, step, training) {
    by_channel(x, step$input, function(x) {
      uses_batch <- training && !isTRUE(step$config$fixed_stats) && has_spread(x)
      moments <- if (uses_batch) row_moments(x) else list(w$running_mean, w$running_var)
      scale_and_shift(w, normalize_rows(x, moments[[1L]], moments[[2L]], step$config$eps))
    })
  }
)

dropout_type <- layer_type(function(x, w, step, training) {
  if (training && !isFALSE(step$config$stochastic)) drop_out(x, step$config$rate) else x
})

# ---- Tables ----

embedding_type <- layer_type(
  shape = function(step) {
    if (length(step$input) != 1L) {
      stop_shape("it needs a flat input of token indices, not %s", shape_label(step$input))
    }
    c(step$input, step$config$dim)
  },
  layouts = function(step) {
    dims <- c(step$config$dim, step$config$vocab_size)
    list(weight = uniform_layout(dims, 0.05, transposed = FALSE))
  },
  forward = \(x, w, step, training) ag_reshape(take_columns(w$weight, x), -1, ncol(x))
)

positional_embedding_type <- layer_type(
  shape = \(step) check_sequence(step$input),
  layouts = \(step) list(pos = weight_layout(rev(step$input), \(n) stats::rnorm(n, sd = 0.02))),
  forward = \(x, w, step, training) x + ag_reshape(w$pos, -1, 1)
)

# ---- Rearranging and joining ----

pass_through <- function(x, w, step, training) x

permute_type <- layer_type(
  shape = function(step) {
    dims <- step$config$dims
    if (length(dims) != length(step$input)) {
      stop_shape(
        "dims %s and the input %s must agree in length", shape_label(dims), shape_label(step$input)
      )
    }
    step$input[dims]
  },
  forward = function(x, w, step, training) {
    axes <- storage_axes(step$input)
    order <- c(match(step$config$dims[axes], axes), length(axes) + 1L)
    permute_axes(x, c(storage_sizes(step$input), ncol(x)), order, nrow(x))
  }
)

concatenate_type <- layer_type(
  shape = function(step) {
    axis <- resolve_axis(step$config$axis, step$input)
    check_same_shapes(step$inputs, but_for = axis)
    replace(step$input, axis, sum(vapply(step$inputs, `[`, 1L, axis)))
  },
  forward = function(x, w, step, training) {
    # The joined axis and those faster than it form the rows that are stacked.
    inner <- seq_len(match(resolve_axis(step$config$axis, step$input), storage_axes(step$input)))
    as_rows <- \(x, shape) ag_reshape(x, prod(storage_sizes(shape)[inner]), -1)
    ag_reshape(stack_rows(Map(as_rows, x, step$inputs)), prod(step$shape), -1)
  },
  takes_list = TRUE
)

custom_type <- layer_type(
  shape = function(step) {
    shape <- step$config$output_shape %||% step$input
    as_shape(if (is.function(shape)) shape(step$input) else shape, "output_shape")
  },
  forward = function(x, w, step, training) {
    ctx <- list(input_shape = step$input, training = training)
    forward <- watch(step$config$forward)
    result <- with_lent_context(forward, ctx, x, c(storage_sizes(step$input), ncol(x)))
    layer <- quoted(step$name)
    if (!is_tensor(result)) {
      stop_argument("forward of layer %s returned %s, not an ag_tensor", layer, describe(result))
    }
    if (any(dim(result) != c(prod(step$shape), ncol(x)))) {
      stop_shape(
        "forward of layer %s returned %s, but its output_shape needs %.0fx%d",
        layer, shape_text(result), prod(step$shape), ncol(x)
      )
    }
    result
  }
)

# A function, since the types of R/model-sequence-types.R are defined after this file is read.
layer_types <- function() {
  list(
    input = layer_type(pass_through, \(step) as.integer(step$config$shape)),
    dense = dense_type,
    conv_1d = conv_1d_type,
    conv_2d = conv_2d_type,
    max_pooling_2d = max_pooling_type,
    global_max_pooling_2d = global_pooling_type(column_maxima),
    global_average_pooling_2d = global_pooling_type(column_means),
    sequence_pooling = sequence_pooling_type,
    rms_norm = norm_type(centered = FALSE),
    layer_norm = norm_type(centered = TRUE),
    batch_norm = batch_norm_type,
    dropout = dropout_type,
    embedding = embedding_type,
    positional_embedding = positional_embedding_type,
    flatten = layer_type(pass_through, \(step) prod(step$input)),
    reshape = layer_type(pass_through, \(step) resolve_reshape(step$config$shape, step$input)),
    permute = permute_type,
    add = layer_type(
      \(x, w, step, training) Reduce(ag_add, x), \(step) check_same_shapes(step$inputs),
      takes_list = TRUE
    ),
    concatenate = concatenate_type,
    custom = custom_type,
    lstm = lstm_type,
    gru = gru_type,
    attention = attention_type
  )
}
