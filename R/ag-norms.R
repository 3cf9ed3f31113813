#' Normalization layers
#'
#' Each computes `gamma * (x - mean) / sqrt(variance + eps) + beta`, and learns `gamma` and `beta`.
#' The variance divides by the count, not by one less. They differ in where the mean and the
#' variance come from:
#' * `ag_layer_norm()` takes them from each sample, down its column. `ag_rms_norm()` does so too,
#'   but takes the mean to be 0.
#' * `ag_batch_norm()` takes them from each feature, along its row, while it trains. It also keeps
#'   moving averages of them, the *running statistics* `$running_mean` and `$running_var`, which can
#'   be assigned. It uses those after [ag_eval()], and with a warning for a batch of one sample.
#'
#' `ag_batch_norm2d()` is batch normalization for each channel of images or lines, which are laid
#' out as for [ag_conv2d()]. Its statistics run over all positions of all samples.
#'
#' @param num_features,normalized_shape The number of rows of the input; for `ag_batch_norm2d()`,
#'   the number of channels.
#' @param eps Added to the variance.
#' @param momentum The share of the running statistics that each batch replaces.
#' @param elementwise_affine Whether the layer has `gamma` and `beta`.
#' @return A layer: an environment with `$forward(x)`, `$parameters()` and `$training`.
#' @examples
#' ag_layer_norm(3)$forward(matrix(c(1, 2, 3, 0, 10, 20), 3))
#' @export
ag_batch_norm <- function(num_features, eps = 1e-5, momentum = 0.1) {
  batch_norm_layer("ag_batch_norm", num_features, eps, momentum)
}

#' @rdname ag_batch_norm
#' @export
ag_batch_norm2d <- function(num_features, eps = 1e-5, momentum = 0.1) {
  batch_norm_layer("ag_batch_norm2d", num_features, eps, momentum)
}

batch_norm_layer <- function(class, num_features, eps, momentum) {
  check(is_count(num_features), num_features, "a single positive integer")
  check_epsilon(eps)
  check(is_share(momentum), momentum, "in [0, 1]")
  fields <- list(num_features = num_features, eps = eps, momentum = momentum)
  fields$.running <- list(
    running_mean = state_tensor(rep(0, num_features)),
    running_var = state_tensor(rep(1, num_features))
  )
  params <- affine_parameters(num_features)
  new_layer(class, "batch_norm", batch_norm_methods, fields, params, names(fields$.running))
}

batch_norm_methods <- list(
  forward = function(self, x) {
    x <- if (inherits(self, "ag_batch_norm2d")) {
      check_channels(x, self$num_features)
    } else {
      check_features(x, self$num_features, "ag_batch_norm")
    }
    area <- nrow(x) / self$num_features
    moments <- self$.running
    if (self$training) {
      if (area > 1 || has_spread(x)) moments <- channel_moments(x, area)
      Map(move_towards, self$.running, moments, self$momentum)
    }
    normalize_channels(x, area, moments, self, self$eps)
  },
  .buffers = \(self) self$.running,
  running_mean = \(self, value) statistic_as_matrix(self, "running_mean", value),
  running_var = \(self, value) statistic_as_matrix(self, "running_var", value)
)

#' @rdname ag_batch_norm
#' @export
ag_layer_norm <- function(normalized_shape, eps = 1e-5, elementwise_affine = TRUE) {
  column_norm("ag_layer_norm", normalized_shape, eps, elementwise_affine, centered = TRUE)
}

#' @rdname ag_batch_norm
#' @export
ag_rms_norm <- function(normalized_shape, eps = 1e-5, elementwise_affine = TRUE) {
  column_norm("ag_rms_norm", normalized_shape, eps, elementwise_affine, centered = FALSE)
}

column_norm <- function(class, normalized_shape, eps, elementwise_affine, centered) {
  check(is_count(normalized_shape), normalized_shape, "a single positive integer")
  check_epsilon(eps)
  check(is_flag(elementwise_affine), elementwise_affine, "TRUE or FALSE")
  fields <- mget(c("normalized_shape", "eps", "elementwise_affine"))
  params <- if (elementwise_affine) affine_parameters(normalized_shape)
  new_layer(class, "column_norm", column_norm_methods, c(fields, .is_centered = centered), params)
}

column_norm_methods <- list(forward = function(self, x) {
  x <- check_features(x, self$normalized_shape, class(self)[1L])
  scale_and_shift(self, normalize_columns(x, self$eps, self$.is_centered))
})

check_epsilon <- function(eps) {
  check(is_finite_number(eps) && eps >= 0, eps, "a non-negative number")
}

check_features <- function(x, count, name) {
  x <- as_tensor(x)
  if (nrow(x) != count) stop_shape("%s: expected %d features, got %d in x", name, count, nrow(x))
  x
}

check_channels <- function(x, count) {
  x <- as_operand(x)
  if (nrow(x) %% count != 0 || nrow(x) == 0L) {
    stop_shape("ag_batch_norm2d: the %d rows of x are not %d channels of one size", nrow(x), count)
  }
  x
}

affine_parameters <- function(count) {
  check_memory(2 * count)
  list(gamma = ag_param(rep(1, count)), beta = ag_param(rep(0, count)))
}

scale_and_shift <- function(layer, x) {
  if (is.null(layer$gamma)) x else engine_op("norm", "OP_MULTIPLY_ADD", x, layer$gamma, layer$beta)
}

# One sample is its own mean, so its result would be `beta` whatever it was.
has_spread <- function(x) {
  if (ncol(x) == 1L) {
    warn_of("batch", paste(
      "batch normalization got one sample while training, and uses its running statistics;",
      "call ag_eval() before predicting"
    ))
  }
  ncol(x) != 1L
}

# A batch that is not finite leaves the statistic as it was: no later one could mend it.
move_towards <- function(statistic, target, share) {
  if (checkpoints$running_again) {
    return()
  }
  moved <- statistic * (1 - share) + ag_detach(target) * share
  is_finite <- engine_op("ag_batch_norm", "OP_IS_FINITE", moved)
  assign_tensor(statistic, ag_where(is_finite, moved, statistic))
}

# A field that reads and writes a tensor as a plain matrix.
statistic_as_matrix <- function(layer, name, value) {
  tensor <- layer$.running[[name]]
  if (missing(value)) {
    return(as.matrix(tensor))
  }
  if (length(value) != length(tensor)) {
    stop_shape("%s must be %s, not %s", name, shape_text(tensor), shape_text(value))
  }
  tensor$data <- c(as_plain_data(value, name))
}

normalize_columns <- function(x, eps, centered) {
  engine_op("norm", "OP_NORMALIZE", x, eps, attributes = list(is_centered = centered))
}

# ---- Batch normalization, for layers of both kinds ----
#
# In a column of `x`, each channel is a run of `area` values. Moments are columns, [channels, 1].

# The mean and the variance of each channel. `mask` is for an area of 1: a row that is 0 for the
# columns to leave out.
channel_moments <- function(x, area = 1, mask = NULL) {
  if (x$dtype != "f32") x <- ag_add(x, ag_sum(0)) # an f32 operand: squares overflow in f16
  count <- area * ncol(x)
  average <- if (area > 1) {
    x <- channel_planes(x, nrow(x) / area)
    \(x) summed(summed(x, 1L), 3L) / count
  } else if (is.null(mask)) {
    \(x) ag_mean(x, dim = 1L)
  } else {
    \(x) ag_sum(ag_where(mask, x, 0), dim = 1L) / ag_maximum(ag_sum(mask), 1)
  }
  mean <- average(x)
  moments <- list(mean = mean, variance = average(ag_pow(ag_sub(x, mean), 2)))
  if (area > 1) lapply(moments, t) else moments
}

# `affine` has `gamma` and `beta`.
normalize_channels <- function(x, area, moments, affine, eps) {
  if (area == 1) {
    return(scale_and_shift(affine, normalize_rows(x, moments[[1L]], moments[[2L]], eps)))
  }
  planes <- channel_planes(x, nrow(x) / area)
  y <- normalize_rows(planes, t(moments[[1L]]), t(moments[[2L]]), eps)
  ag_reshape(scale_and_shift(list(gamma = t(affine$gamma), beta = t(affine$beta)), y), nrow(x), -1)
}

normalize_rows <- function(x, mean, variance, eps) {
  ag_mul(ag_sub(x, mean), ag_div(1, ag_sqrt(ag_add(variance, eps))))
}
