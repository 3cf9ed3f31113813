# ONNX's operators that make constants, and those that rearrange elements in a fixed way.

# Where a slice from `start` to before `end` begins, and how many steps it takes.
slice_range <- function(start, end, step, size) {
  limits <- c(start, end) + size * (c(start, end) < 0)
  lowest <- if (step > 0) 0 else c(0, -1)
  limits <- pmin(pmax(limits, lowest), size - (step < 0))
  c(limits[1L], max(0, ceiling(diff(limits) / step)))
}

value_flipped <- function(x, axis) {
  value_gathered(x, axis, host_value(rev(positions_to(x$shape[axis]))))
}

value_padded <- function(x, axis, before, after, mode, fill) {
  size <- x$shape[axis]
  shape <- checked_shape(replace(x$shape, axis, before + size + after))
  if (mode == "constant") {
    along <- engine_axis(x, axis)
    return(device_value(framed(exact_tensor(x), along, before, after, fill), shape, x$type))
  }
  if (min(before, after) < 0 || size == 0) stop_shape("only mode \"constant\" can cut or fill")
  at <- positions_to(shape[axis]) - before
  value_gathered(x, axis, host_value(switch(mode,
    edge = clipped(at, 0, size - 1),
    wrap = at %% size,
    reflect = reflected(at, size)
  )))
}

# Splits the axes of `x` into `split`, puts those in `order`, and merges them into `shape`.
value_rearranged <- function(x, split, order, shape) {
  value_reshaped(value_permuted(value_reshaped(x, split), order), shape)
}

# Each column's number less each row's, for a matrix of `shape`.
diagonal_numbers <- function(shape) {
  rows <- host_value(positions_to(shape[1L]), c(shape[1L], 1))
  elementwise_operators$Sub(host_value(positions_to(shape[2L]), type = "position"), rows)
}

check_rank <- function(x, ranks) {
  if (!rank_of(x) %in% ranks) stop_shape("an input cannot have the shape %s", bracketed(x$shape))
}

constant_operators <- list(
  Constant = function(value = NULL, value_float = NULL, value_floats = NULL, value_int = NULL,
                      value_ints = NULL) {
    floats <- c(value_float, value_floats)
    data <- c(floats, value_int, value_ints)
    shape <- if (is.null(c(value_float, value_int))) length(data)
    value %||% host_value(data, shape, if (is.null(floats)) "int64" else "float")
  },
  ConstantOfShape = function(shape, value = as_value(0)) {
    value_expanded(value_reshaped(value, NULL), checked_shape(numbers_of(shape)))
  },
  EyeLike = function(x, dtype = NULL, k = 0) {
    check_rank(x, 2L)
    type <- type_or(dtype, x$type)
    value_cast(elementwise_operators$Equal(diagonal_numbers(x$shape), as_value(k, "int64")), type)
  },
  Range = function(start, limit, delta) {
    given <- vapply(c(start, limit, delta), numbers_of, 0)
    count <- checked_shape(max(0, ceiling((given[2L] - given[1L]) / given[3L])))
    insist_exact(host_value(given[1L] + given[3L] * positions_to(count), count, start$type))
  },
  Shape = function(x, start = 0, end = Inf) {
    range <- slice_range(start, end, 1, rank_of(x))
    host_value(x$shape[range[1L] + seq_len(range[2L])])
  },
  Size = function(x) host_value(prod(x$shape), NULL)
)

shape_operators <- list(
  Identity = function(x) x,
  Reshape = function(x, shape, allowzero = 0) {
    shape <- numbers_of(shape)
    if (!allowzero) shape[shape == 0] <- x$shape[which(shape == 0)]
    is_open <- shape %in% -1
    if (sum(is_open) == 1L) shape[is_open] <- prod(x$shape) %/% prod(shape[!is_open])
    value_reshaped(x, shape)
  },
  Flatten = function(x, axis = 1) {
    if (axis != rank_of(x)) axis <- axis_in(axis, rank_of(x)) - 1
    is_first <- seq_along(x$shape) <= axis
    value_reshaped(x, c(prod(x$shape[is_first]), prod(x$shape[!is_first])))
  },
  Squeeze = function(x, axes = NULL) {
    axes <- if (is.null(axes)) which(x$shape == 1) else axes_in(axes, rank_of(x))
    value_reshaped(x, x$shape[!seq_along(x$shape) %in% axes])
  },
  Unsqueeze = function(x, axes) {
    shape <- rep(1, rank_of(x) + length(numbers_of(axes)))
    value_reshaped(x, replace(shape, !seq_along(shape) %in% axes_in(axes, length(shape)), x$shape))
  },
  Transpose = function(x, perm = rev(seq_along(x$shape)) - 1) {
    value_permuted(x, axes_in(perm, rank_of(x)))
  },
  Trilu = function(x, k = as_value(0, "int64"), upper = 1) {
    check_rank(x, 2:16)
    keeps <- elementwise_operators[[if (upper) "GreaterOrEqual" else "LessOrEqual"]]
    is_kept <- keeps(diagonal_numbers(utils::tail(x$shape, 2L)), value_reshaped(k, NULL))
    value_chosen(is_kept, x, as_value(0, x$type))
  },
  Expand = function(x, shape) value_expanded(x, checked_shape(numbers_of(shape))),
  Tile = function(x, repeats) {
    repeats <- checked_shape(numbers_of(repeats))
    check_rank(x, length(repeats))
    for (axis in which(repeats != 1)) {
      sizes <- rev(around(x$shape, axis))
      copies <- value_expanded(value_reshaped(x, append(sizes, 1, 1L)), c(repeats[axis], 1, 1))
      x <- value_reshaped(copies, replace(x$shape, axis, sizes[2L] * repeats[axis]))
    }
    x
  },
  Concat = function(..., axis) value_joined(list(...), axis_in(axis, rank_of(..1))),
  Split = function(x, split = NULL, axis = 0, num_outputs = outputs, outputs) {
    size <- x$shape[axis <- axis_in(axis, rank_of(x))]
    split <- numbers_of(split) %||% diff(pmin(0:outputs * ceiling(size / num_outputs), size))
    if (length(split) != outputs || sum(split) != size || any(split < 0)) {
      stop_shape("the sizes of %d parts must add up to %.0f", outputs, size)
    }
    Map(\(start, length) value_sliced(x, axis, start, length), cumsum(split) - split, split)
  },
  Slice = function(x, starts, ends, axes = NULL, steps = NULL) {
    axes <- axes_in(axes %||% (seq_along(numbers_of(starts)) - 1), rank_of(x))
    given <- lapply(list(starts, ends, steps %||% rep(1, length(axes))), numbers_of)
    if (any(lengths(given) != length(axes), given[[3L]] == 0)) {
      stop_shape("each axis needs a start, an end and a step other than 0")
    }
    for (i in seq_along(axes)) {
      step <- given[[3L]][i]
      range <- slice_range(given[[1L]][i], given[[2L]][i], step, x$shape[axes[i]])
      x <- if (step == 1) {
        value_sliced(x, axes[i], range[1L], range[2L])
      } else {
        value_gathered(x, axes[i], host_value(range[1L] + step * positions_to(range[2L])))
      }
    }
    x
  },
  Pad = function(x, pads, fill = NULL, axes = NULL, mode = "constant", value = 0) {
    mode <- one_of(mode, c("constant", "edge", "reflect", "wrap"))
    axes <- axes_in(axes %||% (seq_along(x$shape) - 1), rank_of(x))
    pads <- numbers_of(pads)
    check(length(pads) == 2L * length(axes), pads, "two numbers for each axis")
    pads <- matrix(pads, ncol = 2L)
    operand <- if (is_integer_type(x$type)) exact_tensor else value_operand
    if (!is.null(fill)) value <- operand(value_reshaped(fill, NULL))
    for (i in which(rowSums(pads != 0) > 0)) {
      x <- value_padded(x, axes[i], pads[i, 1L], pads[i, 2L], mode, value)
    }
    x
  },
  DepthToSpace = function(x, blocksize, mode = "DCR") {
    check_rank(x, 4L)
    shape <- x$shape * c(1, 1, blocksize, blocksize) / c(1, blocksize^2, 1, 1)
    is_dcr <- one_of(mode, c("DCR", "CRD")) == "DCR"
    channels <- append(c(blocksize, blocksize), shape[2L], 2L * is_dcr)
    order <- if (is_dcr) c(1, 4, 5, 2, 6, 3) else c(1, 2, 5, 3, 6, 4)
    value_rearranged(x, c(shape[1L], channels, x$shape[3:4]), order, shape)
  },
  SpaceToDepth = function(x, blocksize) {
    check_rank(x, 4L)
    shape <- x$shape * c(1, blocksize^2, 1, 1) / c(1, 1, blocksize, blocksize)
    value_rearranged(x, c(x$shape[1:2], rbind(shape[3:4], blocksize)), c(1, 4, 6, 2, 3, 5), shape)
  }
)
