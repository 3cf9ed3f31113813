# The convolution, pooling and upsampling rows of the table in R/model-layer-types.R. Each serves
# sequences and images alike, and leaves the computing to R/engine-windows.R. `check_input` says
# which of the two a row is for.

# From c(T, F) or c(H, W, C) to the engine's order.
channels_first <- function(shape) c(last_of(shape), utils::head(shape, -1L))

# Applies `f` to a batch with its channels slowest, as an image has them already.
with_channels_slowest <- function(x, step, f) {
  if (length(step$input) == 3L) {
    return(f(x))
  }
  y <- f(transpose_samples(x, step$input[2L]))
  if (length(step$shape) == 1L) y else transpose_samples(y, step$shape[1L])
}

window_shape <- function(window, channels = window$in_shape[1L]) {
  if (any(window$out_size < 1)) {
    span <- shape_label(window_span(window$kernel_size, window$dilation))
    stop_shape("its window %s is larger than its input %s", span, shape_label(window$in_shape[-1L]))
  }
  checked_size(c(window$out_size, channels))
}

checked_size <- function(shape) {
  if (prod(shape) > .Machine$integer.max) {
    stop_shape("its output %s is too large", shape_label(shape))
  }
  shape
}

# ---- Convolution ----

layer_window <- function(input, config, make = sliding_window, ...) {
  dilation <- config$dilation_rate %||% 1L
  make(channels_first(input), config$kernel_size, config$strides, config$padding, dilation, ...)
}

convolution_shape <- function(input, config) {
  window_shape(layer_window(input, config), config$filters)
}

# The kernel has the window's axes, the width first, and then those of `channels`.
convolution_layouts <- function(step, channels = c(last_of(step$input), step$config$filters)) {
  window <- rev(step$config$kernel_size)
  kernel <- uniform_layout(c(window, channels), sqrt(6 / prod(window, last_of(step$input))))
  list(kernel = kernel, bias = filled(step$config$filters, 0))
}

convolve_step <- function(x, w, step) {
  convolve_columns(x, w$kernel, w$bias, layer_window(step$input, step$config), step$fused)
}

convolution_type <- function(check_input) {
  layer_type(
    shape = \(step) convolution_shape(check_input(step$input), step$config),
    layouts = convolution_layouts,
    forward = function(x, w, step, training) {
      with_channels_slowest(x, step, \(x) convolve_step(x, w, step))
    },
    mask = \(x, step) window_mask(step, layer_window(step$input, step$config)),
    activates = TRUE
  )
}

transposed_layer_window <- function(step) {
  layer_window(check_image(step$input), step$config, transposed_window, step$config$output_padding)
}

transposed_convolution_type <- layer_type(
  shape = function(step) {
    size <- transposed_layer_window(step)$out_size
    if (any(size < 1)) stop_shape("its padding would leave an output of %s", shape_label(size))
    checked_size(c(size, step$config$filters))
  },
  layouts = \(step) convolution_layouts(step, c(step$config$filters, last_of(step$input))),
  forward = function(x, w, step, training) {
    window <- transposed_layer_window(step)
    apply_fused(convolve_columns_transposed(x, w$kernel, w$bias, window), step)
  },
  activates = TRUE
)

# ---- Pooling ----

pool_step <- function(x, step, kind, window) {
  with_channels_slowest(x, step, \(x) pool_columns(x, kind, window, input_mask(step)))
}

pooling_type <- function(kind, check_input) {
  window_of <- function(step) {
    config <- step$config
    in_shape <- channels_first(check_input(step$input))
    pooling_window(in_shape, config$pool_size, config$strides, config$padding %||% "valid")
  }
  layer_type(
    shape = \(step) window_shape(window_of(step)),
    forward = \(x, w, step, training) pool_step(x, step, kind, window_of(step)),
    mask = \(x, step) window_mask(step, window_of(step))
  )
}

pool_whole <- function(x, step, kind) {
  in_shape <- channels_first(step$input)
  pool_step(x, step, kind, pooling_window(in_shape, in_shape[-1L], 1L, 0L))
}

global_pooling_type <- function(kind, check_input) {
  layer_type(
    shape = \(step) last_of(check_input(step$input)),
    forward = \(x, w, step, training) pool_whole(x, step, kind)
  )
}

sequence_pooling_type <- layer_type(
  shape = \(step) check_sequence(step$input)[2L],
  forward = function(x, w, step, training) {
    mask <- input_mask(step)
    if (step$config$mode == "mean") {
      pool_whole(x, step, "mean")
    } else if (is.null(mask)) {
      ag_slice_rows(x, 0, step$shape)
    } else {
      first <- reshaped(argmax_along(mask, 1L), c(1, 1, ncol(x)))
      ag_reshape(gathered(reshaped(x, c(rev(step$input), ncol(x))), first, 2L), step$shape, -1)
    }
  }
)

# ---- Upsampling ----

upsampling_type <- function(check_input) {
  layer_type(
    shape = \(step) checked_size(check_input(step$input) * c(step$config$size, 1)),
    forward = function(x, w, step, training) {
      mode <- as_interpolation(step$config$interpolation %||% "nearest")
      with_channels_slowest(x, step, function(x) {
        upsample_columns(x, channels_first(step$input), step$config$size, mode)
      })
    },
    mask = function(x, step) {
      mask <- input_mask(step)
      if (!is.null(mask)) upsample_columns(mask, c(1L, nrow(mask)), step$config$size, "nearest")
    }
  )
}
