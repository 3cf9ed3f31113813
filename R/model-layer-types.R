# The table of layer types. Each is a list of functions of a graph's `step`, which has the layer's
# `config`, the `input` shape, all the `inputs`' shapes and, once `shape` has run, its own `shape`:
#   shape(step)                    the output's shape, or an error
#   layouts(step)                  the weights, in the order in which they are drawn and saved
#   constants(step)                matrices that `forward` finds beside the weights
#   forward(x, w, step, training)  the output; `x` is a list if the type `takes_list`
#   mask(x, step)                  the output's padding mask or NULL: see R/model-masks.R
# A type that `activates` applies step$fused itself; the network applies any other activation.

layer_type <- function(forward, shape = \(step) step$input, layouts = \(step) list(),
                       constants = \(step) list(), mask = \(x, step) NULL, takes_list = FALSE,
                       activates = FALSE) {
  as.list(environment())
}

# The `mask` of a layer that works on each step of a sequence apart.
same_mask <- function(x, step) if (length(step$shape) == 2L) input_mask(step)

# A sigmoid stays apart, since a loss may want what goes into it.
fusable_activations <- c("relu", "tanh")

activation_named <- function(name) {
  activations[[known_name(name %||% "linear", names(activations), "Unknown activation")]]
}

# As one_of(), but exact, and with the CRAN package's own words in front.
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
  mask = same_mask, activates = TRUE
)

# ---- Activations ----

apply_fused <- function(x, step) activation_named(step$fused)(x)

activation_type <- layer_type(
  \(x, w, step, training) apply_fused(x, step),
  mask = same_mask, activates = TRUE
)

# ---- Normalization ----

affine_layouts <- function(step) {
  list(gamma = filled(last_of(step$input), 1), beta = filled(last_of(step$input), 0))
}

norm_type <- function(centered) {
  layer_type(layouts = affine_layouts, mask = same_mask, forward = function(x, w, step, training) {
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
    area <- channel_area(step$input)
    by_columns_of(x, area * last_of(step$input), function(x) {
      uses_batch <- training && !isTRUE(step$config$fixed_stats) && (area > 1 || has_spread(x))
      moments <- if (uses_batch) step_moments(step, x) else list(w$running_mean, w$running_var)
      normalize_channels(x, area, moments, w, step$config$eps)
    })
  },
  mask = same_mask
)

dropout_type <- layer_type(mask = same_mask, function(x, w, step, training) {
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
  forward = \(x, w, step, training) ag_reshape(take_columns(w$weight, x), -1, ncol(x)),
  mask = \(x, step) if (isTRUE(step$config$mask_zero)) x != 0
)

positional_embedding_type <- layer_type(
  shape = \(step) check_sequence(step$input),
  layouts = \(step) list(pos = weight_layout(rev(step$input), \(n) stats::rnorm(n, sd = 0.02))),
  forward = \(x, w, step, training) x + ag_reshape(w$pos, -1, 1),
  mask = same_mask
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
  mask = \(x, step) concatenated_mask(x, step), takes_list = TRUE
)

# A function, since the types of other files are defined after this one is read.
layer_types <- function() {
  list(
    input = layer_type(pass_through, \(step) as.integer(step$config$shape)),
    dense = dense_type,
    activation = activation_type,
    conv_1d = convolution_type(check_sequence),
    conv_2d = convolution_type(check_image),
    conv_2d_transpose = transposed_convolution_type,
    max_pooling_1d = pooling_type("max", check_sequence),
    max_pooling_2d = pooling_type("max", check_image),
    average_pooling_1d = pooling_type("mean", check_sequence),
    average_pooling_2d = pooling_type("mean", check_image),
    global_max_pooling_1d = global_pooling_type("max", check_sequence),
    global_max_pooling_2d = global_pooling_type("max", check_image),
    global_average_pooling_1d = global_pooling_type("mean", check_sequence),
    global_average_pooling_2d = global_pooling_type("mean", check_image),
    sequence_pooling = sequence_pooling_type,
    upsampling_1d = upsampling_type(check_sequence),
    upsampling_2d = upsampling_type(check_image),
    masking = masking_type,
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
      mask = \(x, step) common_mask(step), takes_list = TRUE
    ),
    concatenate = concatenate_type,
    custom = custom_type,
    onnx = onnx_layer_type,
    lstm = lstm_type,
    gru = gru_type,
    attention = attention_type
  )
}
