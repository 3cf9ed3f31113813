# Tensors of up to six axes, which exist only inside the package: users see matrices. Axes count
# from 1, fastest first, and positions along them from 0.

sizes_of <- function(x) .Call(ffi_sizes, x)

members_of <- function(x) .Call(ffi_members, x)

most_members <- function(tensors) max(1, vapply(tensors, members_of, 0))

# A population's members as the sixth axis, and back.
from_members <- function(x) engine_op("members", "OP_FROM_MEMBERS", x)

to_members <- function(x) engine_op("members", "OP_TO_MEMBERS", x)

# The columns of all members as one matrix.
members_side_by_side <- function(x) {
  if (members_of(x) == 1) x else ag_reshape(from_members(x), nrow(x), -1)
}

zeros <- function(rows, columns, members = 1) {
  to_members(expanded(0, c(rows, columns, 1, 1, 1, members)))
}

all_six <- function(sizes) {
  if (length(sizes) > 6L) stop_shape("a tensor has at most 6 axes, not %d", length(sizes))
  as.double(c(sizes, rep(1, 6L - length(sizes))))
}

# R's data on the current device. A recording keeps it as it is now.
constant_tensor <- function(values, sizes = length(values)) {
  .Call(ffi_constant, as.double(values), all_six(sizes))
}

reshaped <- function(x, sizes) {
  engine_op("reshape", "OP_RESHAPE", x, attributes = list(sizes = sizes))
}

expanded <- function(x, sizes) engine_op("expand", "OP_EXPAND", x, attributes = list(sizes = sizes))

# As aperm().
permuted <- function(x, order) {
  engine_op("permute", "OP_PERMUTE", x, attributes = list(order = union(order, 1:6) - 1))
}

permute_axes <- function(x, sizes, order, nrow) {
  ag_reshape(permuted(reshaped(x, sizes), order), nrow, -1)
}

# An op along an axis. Its other attributes are in `...`.
axis_op <- function(caller, op, operands, axis, ...) {
  stopifnot(axis %in% 1:6)
  .Call(ffi_engine_op, caller, op, operands, list(axis = axis - 1, ...))
}

sliced <- function(x, axis, start, length) {
  axis_op("slice", "OP_SLICE", list(x), axis, start = start, length = length)
}

# Thousands of parts are joined in groups: the gradient of each adds up the lengths before it.
joined <- function(parts, axis, name = "concatenate") {
  if (length(parts) > 1024L) {
    parts <- lapply(split(parts, seq_along(parts) %/% 512L), joined, axis, name)
  }
  axis_op(name, "OP_CONCAT", parts, axis)
}

padded <- function(x, axis, before, after) {
  length <- before + sizes_of(x)[axis] + after
  axis_op("pad", "OP_PAD", list(x), axis, start = before, length = length)
}

# Over `count` axes from `axis`, which get size 1.
summed <- function(x, axis, count = 1) {
  stopifnot(axis + count <= 7)
  axis_op("sum", "OP_SUM", list(x), axis, axis_count = count)
}

argmax_along <- function(x, axis) axis_op("argmax", "OP_ARGMAX", list(x), axis)

# `index` runs along `axis`, has no axes before it, and after it has those of `x` or none. Positions
# are clamped.
gathered <- function(x, index, axis) axis_op("gather", "OP_GATHER", list(x, index), axis)

# The reverse: zeros of that `length`, with each slice of `x` added at its index.
scatter_added <- function(x, index, axis, length) {
  axis_op("scatter", "OP_SCATTER_ADD", list(x, index), axis, length = length)
}

# The positions that put each column in rising order. Ties keep their order, and NaN goes last.
argsort_columns <- function(x) engine_op("argsort", "OP_ARGSORT", x)

# y[t] = gain[t] * y[t - 1] + input[t], or with t + 1 in `reverse`. A gain of 0 stops even NaN.
scanned <- function(gain, input, axis, reverse = FALSE) {
  sizes <- sizes_of(input)
  if (is_tensor(gain)) sizes <- pmax(sizes, sizes_of(gain)) * (sizes > 0)
  operands <- lapply(list(gain, input), expanded, sizes)
  axis_op("recurrence", "OP_RECURRENCE", operands, axis, is_reversed = reverse)
}

# The elements of a column combined by `f`, which is associative: half with half, until one is left.
folded <- function(x, f) {
  odd_ones <- list()
  while ((count <- nrow(x)) > 1L) {
    if (count %% 2L == 1L) odd_ones <- c(sliced(x, 1L, count - 1L, 1), odd_ones)
    half <- count %/% 2L
    x <- f(sliced(x, 1L, 0, half), sliced(x, 1L, half, half))
  }
  Reduce(f, odd_ones, x)
}

# The same for each element and all before it. Each round doubles how far back that reaches.
accumulated <- function(x, f) {
  count <- nrow(x)
  for (reach in 2^(seq_len(ceiling(log2(max(count, 1)))) - 1)) {
    later <- f(sliced(x, 1L, 0, count - reach), sliced(x, 1L, reach, count - reach))
    x <- joined(list(sliced(x, 1L, 0, reach), later), 1L)
  }
  x
}
