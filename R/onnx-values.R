# What an edge of an ONNX graph carries while the graph is lowered. A value has a `shape` in ONNX's
# order, a `type`, and either `data` on the host, in row-major order, or a `tensor` whose axes are
# the shape reversed. The functions here work on both, so whatever follows from weights and shapes
# alone never reaches the recording. Their axes count from 1, in ONNX's order.
#
# The tensor of an integer type holds the engine's integers. An operator that keeps them exact takes
# exact_tensor(). Any other takes value_tensor(), which gives reals. Integers are then checked to be
# below 2^24 on their way there, and again on their way back, in device_value().
#
# Strings are integers too: positions, from 0, in the attribute "strings" of their type.

# The state of the lowering in progress: see lower_graph().
lowering <- new.env(parent = emptyenv())

# By ONNX's numbers. Floats of every width are computed in f32.
onnx_types <- c(
  "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16",
  "double", "uint32", "uint64", rep(NA, 7L), "uint4", "int4", NA, NA, "uint2", "int2"
)

integer_ranges <- list(
  bool = c(0, 1), uint8 = c(0, 255), int8 = c(-128, 127), uint16 = c(0, 65535),
  int16 = c(-32768, 32767), uint32 = c(0, 2^32 - 1), int32 = c(-2^31, 2^31 - 1),
  uint64 = c(0, Inf), int64 = c(-Inf, Inf), uint4 = c(0, 15), int4 = c(-8, 7), uint2 = c(0, 3),
  int2 = c(-2, 1), string = c(0, Inf),
  position = c(-Inf, Inf) # our own, for indices that have been checked
)

onnx_type <- function(number) {
  type <- onnx_types[match(number, seq_along(onnx_types))]
  if (is.na(type)) stop_argument("element type %.0f is not supported", number)
  type
}

is_whole_type <- function(type) type %in% names(integer_ranges)

is_integer_type <- function(type) type != "bool" && is_whole_type(type)

# The integers of `type` that are exact in a significand of `bits`.
exact_range <- function(type, bits) pmin(pmax(integer_ranges[[type]], 1 - 2^bits), 2^bits - 1)

check_exact <- function(data, type, bits, what) {
  limits <- if (is_whole_type(type)) exact_range(type, bits)
  if (length(limits) && !isTRUE(all(data >= limits[1L], data <= limits[2L], data == trunc(data)))) {
    stop_argument("%s must be whole numbers from %.0f to %.0f", what, limits[1L], limits[2L])
  }
}

bracketed <- function(shape) sprintf("[%s]", toString(sprintf("%.0f", shape)))

# Counts work on the host, in elements, before it is done.
spend <- function(elements) {
  lowering$budget <- lowering$budget - elements
  if (!isTRUE(lowering$budget >= 0)) {
    stop_shape("the model asks for far more constants or steps than its size accounts for")
  }
}

spend_on_steps <- function(steps) spend(1000 * steps)

checked_shape <- function(shape) {
  shape <- as.double(shape)
  is_small <- length(shape) <= 16L && prod(shape[shape > 0]) <= 2^30
  if (!isTRUE(all(is_small, shape >= 0, shape == trunc(shape)))) {
    stop_shape("%s is not a shape of at most 2^30 elements", bracketed(utils::head(shape, 17L)))
  }
  shape
}

new_value <- function(shape, type, data = NULL, tensor = NULL) {
  list2env(list(shape = shape, type = type, data = data, tensor = tensor), parent = emptyenv())
}

# `data` is not evaluated unless the shape is affordable.
host_value <- function(data, shape = length(data), type = "int64") {
  spend(prod(checked_shape(shape)))
  new_value(as.double(shape), type, as.double(data))
}

# `tensor` has the right elements in any sizes. An empty one is never evaluated.
device_value <- function(tensor, shape, type) {
  if (prod(shape <- checked_shape(shape)) == 0) {
    return(new_value(shape, type, numeric()))
  }
  fits <- identical(sizes_of(tensor), all_six(rev(shape)))
  x <- new_value(shape, type, tensor = if (fits) tensor else reshaped(tensor, rev(shape)))
  if (is_integer_type(type) && type_of(x$tensor) != "integer") {
    x$tensor <- as_integers(insist_within(x, exact_range(type, 24), "an integer result")$tensor)
  }
  x
}

is_known <- function(x) !is.null(x$data)

rank_of <- function(x) length(x$shape)

# A result much larger than its operands is cheaper to compute in each run than to keep.
folds <- function(operands, shape) {
  all(vapply(operands, is_known, NA)) &&
    prod(shape) <= max(2^20, vapply(operands, \(x) length(x$data), 0))
}

stop_unknown <- function() {
  problem <- "its sizes follow the data, which a recording cannot read"
  stop(errorCondition(problem, class = "ggmlR_unknown_value"))
}

# The numbers of an attribute, or of an operand that decides a shape.
numbers_of <- function(x) {
  if (!is.environment(x)) {
    return(x)
  }
  x$data %||% if (is_recording()) stop_unknown() else as.double(value_column(x))
}

# `value` is evaluated only once for a known `x`, as long as the numbers that it `rests_on` stay.
remembered <- function(x, key, value, rests_on = list()) {
  if (!all(vapply(c(x, rests_on), is_known, NA))) {
    return(value)
  }
  numbers <- lapply(rests_on, numbers_of)
  if (!identical(x[[key]]$numbers, numbers)) x[[key]] <- list(value = value, numbers = numbers)
  x[[key]]$value
}

one_count <- function(x) check(is_count(numbers_of(x), 0), numbers_of(x), "one number", "a count")

data_for_device <- function(x, bits) {
  check_exact(x$data, x$type, bits, "integers that a device computes with")
  x$data
}

as_constant <- function(x) {
  constant <- if (is_integer_type(x$type)) integer_constant else constant_tensor
  constant(data_for_device(x, 31), rev(x$shape))
}

uploaded <- function(x) {
  spend(length(x$data))
  as_constant(x)
}

exact_tensor <- function(x, sizes = NULL) {
  if (is.null(x$tensor)) x$tensor <- uploaded(x)
  if (is.null(sizes)) x$tensor else reshaped(x$tensor, sizes)
}

value_column <- function(x) exact_tensor(x, prod(x$shape))

value_tensor <- function(x, sizes = NULL) {
  if (!is_integer_type(x$type)) {
    return(exact_tensor(x, sizes))
  }
  if (integer_ranges[[x$type]][2L] >= 2^24) {
    insist_within(x, exact_range(x$type, 24), "an integer that goes through single precision")
  }
  as_reals(exact_tensor(x, sizes))
}

# One known number stays a number, which kernels take at no cost.
value_operand <- function(x) if (length(x$data) == 1L) data_for_device(x, 24) else value_tensor(x)

# The tensor of a product's weight with its axes in `order`. A known one is rearranged only once.
weight_tensor <- function(x, order = seq_along(x$shape)) {
  if (is_whole_type(x$type)) stop_argument("products of %s are not supported", x$type)
  if (!is_known(x)) {
    return(value_tensor(value_permuted(x, order)))
  }
  remembered(x, paste("order", toString(order)), {
    tensor <- uploaded(value_permuted(x, order))
    lowering$weights <- c(lowering$weights, tensor)
    tensor
  })
}

# ---- Axes ----

# From ONNX's numbers, which start at 0 or count back from the end.
axes_in <- function(axes, rank) {
  axes <- numbers_of(axes)
  if (!isTRUE(all(axes >= -rank, axes < rank, axes %% 1 == 0)) || anyDuplicated(axes %% rank)) {
    stop_shape("%s are not distinct axes of %d", bracketed(utils::head(axes, 17L)), rank)
  }
  axes %% rank + 1
}

axis_in <- function(axis, rank) {
  check(length(numbers_of(axis)) == 1L, numbers_of(axis), "one number", "axis")
  axes_in(axis, rank)
}

engine_axis <- function(x, axis) rank_of(x) + 1 - axis

# The engine's sizes [inner, length, outer] for a run of `axes`.
around <- function(shape, axes) {
  at <- seq_along(shape)
  c(prod(shape[at > max(axes)]), prod(shape[axes]), prod(shape[at < min(axes)]))
}

# 0 to `count - 1`.
positions_to <- function(count) {
  spend(count)
  seq_len(count) - 1
}

# ---- Moving elements ----

value_reshaped <- function(x, shape) {
  if (prod(shape <- checked_shape(shape)) != prod(x$shape)) {
    stop_shape("%s cannot be reshaped to %s", bracketed(x$shape), bracketed(shape))
  }
  if (identical(shape, x$shape)) {
    return(x)
  }
  if (is_known(x)) new_value(shape, x$type, x$data) else device_value(x$tensor, shape, x$type)
}

value_permuted <- function(x, order) {
  if (length(order) != rank_of(x)) stop_shape("the order must have all %d axes", rank_of(x))
  if (!is.unsorted(order)) {
    return(x)
  }
  reversed <- rev(engine_axis(x, order))
  if (is_known(x)) {
    return(host_value(aperm(array(x$data, rev(x$shape)), reversed), x$shape[order], x$type))
  }
  device_value(permuted(x$tensor, reversed), x$shape[order], x$type)
}

# Exchanges `axis` with the last, down which the engine's softmax, maximum and sort work.
value_swapped <- function(x, axis) {
  value_permuted(x, replace(seq_along(x$shape), c(axis, rank_of(x)), c(rank_of(x), axis)))
}

with_rank <- function(shape, rank) c(rep(1, rank - length(shape)), shape)

broadcast_shape <- function(shapes) {
  rank <- max(lengths(shapes))
  checked_shape(Reduce(x = lapply(shapes, with_rank, rank), function(a, b) {
    if (any(a != b & a != 1 & b != 1)) {
      stop_shape("%s and %s do not broadcast", bracketed(a), bracketed(b))
    }
    replace(a, a == 1, b[a == 1])
  }))
}

value_expanded <- function(x, shape) {
  shape <- broadcast_shape(list(x$shape, shape))
  if (prod(shape) == prod(x$shape)) {
    return(value_reshaped(x, shape))
  }
  if (!folds(list(x), shape)) {
    return(device_value(expanded(exact_tensor(x), rev(shape)), shape, x$type))
  }
  host_value(expanded_data(x, shape), shape, x$type)
}

expanded_data <- function(x, shape) {
  if (length(x$data) == 1L || prod(shape) %in% c(0, length(x$data))) {
    return(rep_len(x$data, prod(shape)))
  }
  sizes <- rev(with_rank(x$shape, length(shape)))
  index <- Map(\(size, wanted) if (size == 1) rep(1L, wanted) else TRUE, sizes, rev(shape))
  c(do.call(`[`, c(list(array(x$data, sizes)), index)))
}

value_sliced <- function(x, axis, start, length) {
  if (is_known(x)) {
    return(value_gathered(x, axis, host_value(start + positions_to(length))))
  }
  shape <- replace(x$shape, axis, length)
  device_value(sliced(x$tensor, engine_axis(x, axis), start, length), shape, x$type)
}

# The axes of `index`, whose positions have been checked, take the place of `axis`.
value_gathered <- function(x, axis, index) {
  shape <- checked_shape(append(x$shape[-axis], index$shape, axis - 1))
  sizes <- around(x$shape, axis)
  if (folds(list(x, index), shape)) {
    starts <- \() outer(index$data, (seq_len(sizes[3L]) - 1) * sizes[2L], `+`) * sizes[1L]
    taken <- \() x$data[seq_len(sizes[1L]) + rep(starts(), each = sizes[1L])]
    return(host_value(if (prod(shape) > 0) taken(), shape, x$type))
  }
  if (length(index$data) == 1L && !is_known(x)) {
    return(value_reshaped(value_sliced(x, axis, index$data, 1), shape))
  }
  row <- c(1, prod(index$shape))
  device_value(gathered(exact_tensor(x, sizes), exact_tensor(index, row), 2L), shape, x$type)
}

value_joined <- function(parts, axis) {
  first <- parts[[1L]]
  for (part in parts) {
    if (rank_of(part) != rank_of(first) || any(part$shape[-axis] != first$shape[-axis])) {
      stop_shape("%s and %s cannot be joined", bracketed(first$shape), bracketed(part$shape))
    }
  }
  shape <- replace(first$shape, axis, sum(vapply(parts, \(x) x$shape[axis], 0)))
  parts <- Filter(\(x) prod(x$shape) > 0, parts)
  if (folds(parts, shape)) {
    columns <- lapply(parts, \(x) matrix(x$data, ncol = around(shape, axis)[3L]))
    return(host_value(do.call(rbind, columns), shape, first$type))
  }
  device_value(joined(lapply(parts, exact_tensor), engine_axis(first, axis)), shape, first$type)
}

# ---- Computing ----

# `f` on the operands, broadcast. With `also_on_host`, it takes vectors as well as tensors. On a
# device, `on_integers` takes its place if the operands are all integers or bools.
value_mapped <- function(f, operands, type = operands[[1L]]$type, also_on_host = TRUE,
                         on_integers = NULL) {
  shape <- broadcast_shape(lapply(operands, \(x) x$shape))
  if (prod(shape) == 0) {
    return(host_value(NULL, shape, type))
  }
  if (also_on_host && folds(operands, shape)) {
    spend(prod(shape))
    data <- suppressWarnings(do.call(f, lapply(operands, expanded_data, shape)))
    if (type == "bool") data <- data & !is.na(data)
    return(insist_exact(host_value(if (type == "float") as_single(data) else data, shape, type)))
  }
  types <- vapply(operands, \(x) x$type, "")
  if (!is.null(on_integers) && all(is_whole_type(types)) && any(types != "bool")) {
    tensors <- lapply(operands, exact_tensor)
    y <- device_value(expanded(do.call(on_integers, tensors), rev(shape)), shape, type)
    return(insist_exact(y))
  }
  tensors <- lapply(operands, value_operand)
  if (!any(vapply(tensors, is_tensor, NA))) tensors[[1L]] <- value_tensor(operands[[1L]])
  device_value(expanded(do.call(f, tensors), rev(shape)), shape, type)
}

# Stops unless `holds` is true of every element of `x`: now if it can, or else in each run. In a
# loop that may have ended, `lowering$runs` is a tensor that says whether the turn counts.
insist <- function(x, holds, problem) {
  if (is_known(x)) {
    if (!isTRUE(all(holds(x$data)))) stop_argument("%s", problem)
  } else {
    if (is_recording()) {
      node <- node_text(lowering$graph, lowering$node)
      problem <- sprintf("inference failed: %s: %s", node, problem)
    }
    count <- summed(1 - holds(x$tensor), 1L, 6L)
    stop_where((if (is.null(lowering$runs)) count else count * lowering$runs) > 0, NULL, problem)
  }
  x
}

insist_within <- function(x, limits, what) {
  problem <- sprintf("%s is outside %.0f..%.0f", what, limits[1L], limits[2L])
  insist(x, problem = problem, function(x) {
    if (!is_tensor(x) || type_of(x) != "integer") {
      return((x >= limits[1L]) * (x <= limits[2L]) > 0)
    }
    (x %.==% x) - (limits[1L] %.>% x) - (x %.>% limits[2L]) # a missing integer fails all three
  })
}

# An integer result must neither have been rounded or overflowed, nor need to wrap around.
insist_exact <- function(x) {
  if (!is_integer_type(x$type) || x$type == "position") {
    return(x)
  }
  insist_within(x, exact_range(x$type, if (is_known(x)) 53 else 31), "an integer result")
}
