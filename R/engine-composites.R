# Small composites that both the ggml_* interface and ONNX's operators are made of.

exact_gelu <- function(x) x * (0.5 + 0.5 * erf(x * sqrt(0.5)))

# The branch that is not taken must not overflow, or the gradient would be NaN.
elu <- function(x, alpha = 1) ag_where(x > 0, x, alpha * expm1(-ag_relu(-x)))

leaky_relu <- function(x, slope) ag_where(x > 0, x, x * slope)

# ---- Positions, which count from 0 and are held in f32 ----

check_positions <- function(count) {
  if (count > 2^24) stop_shape("positions are exact only up to 2^24, but %.0f are needed", count)
}

# Those on an axis of `length`, as a tensor that broadcasts along the others.
positions_along <- function(length, axis) {
  check_positions(length)
  constant_tensor(seq_len(length) - 1, c(rep(1, axis - 1L), length))
}

# Those of the `count` first elements of each column, once it is sorted.
leading_positions <- function(x, count, is_descending) {
  sliced(argsort_columns(if (is_descending) -x else x), 1L, 0, count)
}

# Mirrors the positions `at`, which are R's numbers, into an axis of `size`.
reflected <- function(at, size) size - 1 - abs(at %% max(1, 2 * size - 2) - (size - 1))
