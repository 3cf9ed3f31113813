# ONNX's operators that take or give positions.

# Positions from 0 along an axis of `size`. Negative ones count back from the end.
value_positions <- function(index, size) {
  if (!is_whole_type(index$type)) stop_argument("indices must be integers, not %s", index$type)
  insist_within(index, c(-size, size - 1), "an index")
  exact <- \(at) ag_where(0 %.>% at, at %.+% size, at)
  value_mapped(\(at) at + size * (at < 0), list(index), "position", on_integers = exact)
}

# Row-major positions, from those over the axes before and those along one more of `size`.
longer_positions <- function(flat, at, size) {
  exact <- \(flat, at) (flat %.*% size) %.+% at
  value_mapped(\(flat, at) flat * size + at, list(flat, at), on_integers = exact)
}

# The last axis of `index` holds a position along each axis of `shape`. Gives row-major positions.
flat_positions <- function(index, shape) {
  flat <- value_expanded(as_value(0, "position"), index$shape[-rank_of(index)])
  for (axis in seq_along(shape)) {
    at <- value_positions(value_gathered(index, rank_of(index), as_value(axis - 1)), shape[axis])
    flat <- longer_positions(flat, at, shape[axis])
  }
  flat
}

# The axes of `x` that the tuples of `index` pick from, after `batch_dims` that the two share.
indexed_axes <- function(x, index, batch_dims = 0) {
  check(batch_dims %in% (seq_along(index$shape) - 1), batch_dims, "fewer than the indices' axes")
  depth <- index$shape[rank_of(index)]
  shared <- seq_len(batch_dims)
  if (depth < 1 || batch_dims + depth > rank_of(x) || any(x$shape[shared] != index$shape[shared])) {
    stop_shape("indices of %s do not fit %s", bracketed(index$shape), bracketed(x$shape))
  }
  batch_dims + seq_len(depth)
}

# `x` with `updates` put or added at `index` along `axis`. All three are tensors.
scattered_into <- function(x, index, updates, axis, reduction, type) {
  if (prod(sizes_of(updates)) == 0) {
    return(x)
  }
  size <- sizes_of(x)[axis]
  spread <- function(values) scatter_added(values, index, axis, size)
  flat <- function(tensor, type) device_value(tensor, prod(sizes_of(tensor)), type)
  if (one_of(reduction, c("none", "add")) == "add") {
    if (!is_integer_type(type)) {
      return(x + spread(updates))
    }
    insist_within(flat(spread(abs(updates)), "float"), c(0, 2^24 - 1), "an integer sum")
    return(insist_exact(flat(x %.+% spread(updates), type))$tensor)
  }
  hits <- spread(expanded(1, sizes_of(index)))
  insist(flat(hits, "float"), \(hits) hits <= 1, "an index is repeated")
  placed <- if (is_integer_type(type)) scatter_integers else scatter_added
  either(hits, placed(updates, index, axis, size), x)
}

scatter_elements <- function(x, index, updates, axis = 0, reduction = "none") {
  axis <- axis_in(axis, rank_of(x))
  check_rank(index, rank_of(x))
  if (!identical(index$shape, updates$shape) || any(index$shape[-axis] > x$shape[-axis])) {
    stop_shape("the indices and updates do not fit %s", bracketed(x$shape))
  }
  # The indices may cover only a corner of the other axes, so they are made positions in all of x.
  flat <- as_value(0, "position")
  for (i in seq_along(x$shape)) {
    at <- if (i == axis) value_positions(index, x$shape[i]) else axis_positions(index, i)
    flat <- longer_positions(flat, at, x$shape[i])
  }
  tensors <- lapply(list(x, flat, updates), \(value) exact_tensor(value, prod(value$shape)))
  y <- scattered_into(tensors[[1L]], tensors[[2L]], tensors[[3L]], 1L, reduction, x$type)
  device_value(y, x$shape, x$type)
}

# Each position along an axis of `x`, to broadcast against it.
axis_positions <- function(x, axis) {
  along_axis(host_value(positions_to(x$shape[axis])), x, axis - 1)
}

# For each row along the last axis of `x`, the elements at the positions in that row of `index`.
value_picked <- function(x, index) {
  device_value(gathered(exact_tensor(x), exact_tensor(index), 1L), index$shape, x$type)
}

position_of_extreme <- function(sign) {
  function(x, axis = 0, keepdims = 1, select_last_index = 0) {
    size <- x$shape[axis <- axis_in(axis, rank_of(x))]
    if (select_last_index) x <- value_flipped(x, axis)
    at <- argmax_along(sign * value_tensor(x), engine_axis(x, axis))
    shape <- if (keepdims) replace(x$shape, axis, 1) else x$shape[-axis]
    device_value(if (select_last_index) (size - 1) %.-% at else as_integers(at), shape, "int64")
  }
}

indexing_operators <- list(
  ArgMax = position_of_extreme(1),
  ArgMin = position_of_extreme(-1),
  Hardmax = function(x, axis = NULL, opset) {
    over_rows(x, axis, opset, function(rows) {
      argmax_along(rows, 1L) %.==% integer_constant(positions_to(sizes_of(rows)[1L]))
    })
  },
  TopK = function(x, k, axis = -1, largest = 1, sorted = 1) {
    x <- value_swapped(x, axis <- axis_in(axis, rank_of(x)))
    shape <- replace(x$shape, rank_of(x), k <- one_count(k))
    leading <- \() as_integers(leading_positions(value_tensor(x), k, largest != 0))
    order <- device_value(leading(), shape, "int64")
    lapply(list(value_picked(x, order), order), value_swapped, axis)
  },
  OneHot = function(index, depth, values, axis = -1) {
    axis <- axis_in(axis, rank_of(index) + 1L)
    depth <- one_count(trunc(numbers_of(depth)))
    index <- value_reshaped(index, append(index$shape, 1, axis - 1))
    classes <- host_value(positions_to(depth), c(depth, rep(1, rank_of(index) - axis)))
    values <- lapply(0:1, \(at) value_gathered(value_reshaped(values, 2), 1L, as_value(at)))
    exact <- \(at, class) ag_where(0 %.>% at, at %.+% depth, at) %.==% class
    is_on <- value_mapped(c(index, classes), "bool", on_integers = exact, f = function(at, class) {
      trunc(at) + depth * (trunc(at) < 0) == class
    })
    value_chosen(is_on, values[[2L]], values[[1L]])
  },
  Gather = function(x, index, axis = 0) {
    axis <- axis_in(axis, rank_of(x))
    value_gathered(x, axis, value_positions(index, x$shape[axis]))
  },
  GatherElements = function(x, index, axis = 0) {
    axis <- axis_in(axis, rank_of(x))
    check_rank(index, rank_of(x))
    if (any(index$shape[-axis] > x$shape[-axis])) {
      stop_shape("indices of %s do not fit %s", bracketed(index$shape), bracketed(x$shape))
    }
    for (i in seq_along(x$shape)[-axis]) x <- value_sliced(x, i, 0, index$shape[i])
    index <- value_positions(index, x$shape[axis])
    value_swapped(value_picked(value_swapped(x, axis), value_swapped(index, axis)), axis)
  },
  GatherND = function(x, index, batch_dims = 0) {
    axes <- indexed_axes(x, index, batch_dims)
    sizes <- around(x$shape, axes)
    flat <- flat_positions(index, x$shape[axes])
    at <- exact_tensor(flat, c(1, prod(flat$shape) / sizes[3L], sizes[3L]))
    shape <- c(flat$shape, x$shape[-seq_len(max(axes))])
    device_value(gathered(exact_tensor(x, sizes), at, 2L), shape, x$type)
  },
  Scatter = scatter_elements,
  ScatterElements = scatter_elements,
  ScatterND = function(x, index, updates, reduction = "none") {
    sizes <- around(x$shape, axes <- indexed_axes(x, index))
    flat <- flat_positions(index, x$shape[axes])
    count <- prod(flat$shape)
    y <- scattered_into(
      exact_tensor(x, sizes), exact_tensor(flat, c(1, count)),
      exact_tensor(updates, c(sizes[1L], count)), 2L, reduction, x$type
    )
    device_value(y, x$shape, x$type)
  }
)
