# Small composites that several interfaces are made of.

exact_gelu <- function(x) x * (0.5 + 0.5 * erf(x * sqrt(0.5)))

# The branch that is not taken must not overflow, or the gradient would be NaN.
elu <- function(x, alpha = 1) ag_where(x > 0, x, alpha * expm1(ag_minimum(x, 0)))

leaky_relu <- function(x, slope) ag_where(x > 0, x, x * slope)

hard_sigmoid <- function(x) ag_clamp((x + 3) / 6, 0, 1)

# `value`, which passes its gradient to `x` unchanged.
straight_through <- function(value, x) {
  engine_op("straight through", "OP_WITH_DERIVATIVE", value, x, expanded(1, sizes_of(x)))
}

# The root of a sum of squares. At 0 its slope is infinite, and the gradient is taken as 0.
root_of_squares <- function(squares) {
  is_zero <- is_equal(squares, 0)
  ag_where(is_zero, 0, ag_sqrt(ag_where(is_zero, 1, squares)))
}

# The terms of a cross-entropy. A class that `labels` rules out costs nothing, even at -Inf.
surprises <- function(labels, log_p) labels * ag_where(labels == 0 & log_p == -Inf, 0, -log_p)

# As %./%, but it rounds towards 0.
truncated_quotient <- function(a, b) {
  quotient <- a %./% b
  quotient %.+% ((0 %.>% quotient) * (1 - (integer_remainder(a, b) %.==% 0)))
}

# As scatter_added(), for integers of which at most one that is not 0 goes to each position. That op
# adds reals, so each integer goes through it in two halves.
scatter_integers <- function(x, index, axis, length) {
  high <- truncated_quotient(x, 2^16)
  spread <- \(half) scatter_added(half, index, axis, length)
  (spread(high) %.*% 2^16) %.+% spread(x %.-% (high %.*% 2^16))
}

# ---- Positions, which count from 0 ----

# Those of the `count` first elements of each column, once it is sorted.
leading_positions <- function(x, count, is_descending) {
  sliced(argsort_columns(if (is_descending) -x else x), 1L, 0, count)
}

# Mirrors the positions `at`, which are R's numbers, into an axis of `size`.
reflected <- function(at, size) size - 1 - abs(at %% max(1, 2 * size - 2) - (size - 1))
