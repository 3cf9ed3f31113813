# A shape describes one sample: F, c(T, F) or c(H, W, C). Between layers a batch is a tensor
# [prod(shape), batch], whose columns are in storage order.

# A shape's axes from fastest to slowest: F; F, T; or W, H, C.
storage_axes <- function(shape) switch(length(shape), 1L, c(2L, 1L), c(2L, 1L, 3L))

storage_sizes <- function(shape) shape[storage_axes(shape)]

fastest_size <- function(shape) storage_sizes(shape)[1L]

# How many adjacent values belong to one channel.
channel_area <- function(shape) if (length(shape) == 3L) prod(shape[1:2]) else 1

shape_label <- function(shape) sprintf("(%s)", toString(shape))

same_but_for_ones <- function(a, b) identical(as.integer(a[a != 1]), as.integer(b[b != 1]))

as_shape <- function(shape, name = deparse(substitute(shape))) {
  check(are_counts(shape, 1:3), shape, "one to three positive integers", name)
  as.integer(shape)
}

check_sequence <- function(shape) {
  if (length(shape) != 2L) {
    stop_shape("it needs a sequence input (steps, features), not %s", shape_label(shape))
  }
  shape
}

check_image <- function(shape) {
  if (length(shape) != 3L) {
    stop_shape("it needs an image input (height, width, channels), not %s", shape_label(shape))
  }
  shape
}

resolve_reshape <- function(target, shape) {
  known <- prod(target[target != -1L])
  if (any(target == -1L)) {
    if (prod(shape) %% known != 0) {
      stop_shape("cannot infer the -1 of %s from %s", shape_label(target), shape_label(shape))
    }
    target[target == -1L] <- prod(shape) / known
  }
  if (prod(target) != prod(shape)) {
    stop_shape("%s and %s differ in element count", shape_label(target), shape_label(shape))
  }
  target
}

# From an axis counted from 0, or from the end if negative.
resolve_axis <- function(axis, shape) {
  if (axis >= length(shape) || axis < -length(shape)) {
    stop_shape("axis %d is out of range for %s", axis, shape_label(shape))
  }
  axis %% length(shape) + 1L
}

check_same_shapes <- function(shapes, but_for = integer()) {
  first <- shapes[[1L]]
  for (shape in shapes) {
    if (length(shape) != length(first) || !all(which(shape != first) %in% but_for)) {
      stop_shape("shape mismatch between %s and %s", shape_label(first), shape_label(shape))
    }
  }
  first
}

# ---- Views of a batch ----

# Applies `f` to a matrix with `rows` rows, and puts each sample back in one column.
by_columns_of <- function(x, rows, f) {
  if (nrow(x) == rows) f(x) else ag_reshape(f(ag_reshape(x, rows, -1)), -1, ncol(x))
}

# Transposes each sample, which is read as a matrix with `rows` rows.
transpose_samples <- function(x, rows) {
  permute_axes(x, c(rows, nrow(x) / rows, ncol(x)), c(2L, 1L, 3L), nrow(x))
}

# The batch with one row for each channel, which is the last entry of `shape`.
channels_as_rows <- function(x, shape) {
  if (length(shape) == 3L) x <- transpose_samples(x, prod(shape[1:2]))
  ag_reshape(x, last_of(shape), -1)
}

by_channel <- function(x, shape, f) {
  result <- ag_reshape(f(channels_as_rows(x, shape)), nrow(x), -1)
  if (length(shape) == 3L) transpose_samples(result, shape[3L]) else result
}

stack_rows <- function(pieces) joined(pieces, 1L)
