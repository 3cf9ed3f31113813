# Turns a graph's nodes into engine ops, inside a recording.
#
# The engine's tensors never overlap, while nodes may. So a `run` keeps the `contents` of each base
# as engine tensors, one for each part, and goes through the nodes in order. Reading a node takes
# its window from the present contents; writing one replaces them. No store changes until the end,
# so the engine sees a pure function, and fuses and drops what it can.
#
# An I64 has two parts, as src/r/ggml.c describes, and every other type has one. The nodes that
# release 0.9.0 saved call the functions here by name.

new_run <- function(bindings) {
  stores <- utils::hashtab("address")
  for (binding in bindings) sethash(stores, binding$base, binding$store)
  list2env(list(stores = stores, contents = utils::hashtab("address")), parent = emptyenv())
}

# src/r/ggml_run.c takes the usual node by a shorter way, and calls run_node() for the others.
run_nodes <- function(nodes, run) .Call(ffi_run_nodes, nodes, run)

run_node <- function(node, run) {
  if (!is.null(node$f)) {
    value <- do.call(node$f, lapply(node$sources, read_value, run))
    write_parts(node, run, list(rounded_to(value, node$type)))
  } else if (!is.null(node$compute)) {
    write_parts(node, run, compute_of(node)(run))
  }
}

# A type has `parts` only if release 0.9.0 saved it. The `compute` of that release's
# ggml_count_equal(), its one op that made an I64 of two I32s, would compare them as reals.
compute_of <- function(node) {
  is_outdated <- identical(node$type$parts, 3) &&
    identical(vapply(node$sources, \(source) source$type$name, ""), c("i32", "i32"))
  if (is_outdated) \(run) equal_count(node$sources[[1L]], node$sources[[2L]], run) else node$compute
}

contents_of <- function(base, run) {
  parts <- gethash(run$contents, base)
  if (is.null(parts)) sethash(run$contents, base, parts <- stored_parts(base, run))
  parts
}

stored_parts <- function(base, run) {
  if (base$type$is_quantized) {
    return(list(constant_tensor(dequantized_values(base), base$sizes)))
  }
  parts_in(run$stores[[base]], base)
}

# `x` is laid out as a store.
parts_in <- function(x, node) {
  if (node$type$name != "i64") {
    return(list(reshaped(x, node$sizes)))
  }
  lapply(0:1, \(part) reshaped(sliced(reshaped(x, c(2, node$count)), 1L, part, 1), node$sizes))
}

store_parts <- function(parts, store) {
  together <- if (length(parts) == 1L) parts[[1L]] else joined(lapply(parts, as_row), 1L)
  assign_tensor(store, flattened(together))
}

read_parts <- function(node, run) lapply(contents_of(node$base, run), seen_through, node)

# For an integer, its nearest real.
read_value <- function(node, run) as_real_part(read_parts(node, run))

# As an I32. What does not fit one is missing.
read_integers <- function(node, run) as_integer_part(read_parts(node, run))

write_parts <- function(node, run, parts) {
  parts <- lapply(all_parts(parts, node$type), in_sizes, node$sizes)
  is_whole <- node$is_dense && node$count == node$base$count
  if (!is_whole) parts <- Map(written_through, contents_of(node$base, run), parts, list(node))
  sethash(run$contents, node$base, parts)
}

# Positions from `first` to below `limit`. Those outside count as the run's `faults`.
read_positions <- function(node, run, limit, first = 0) {
  x <- read_integers(node, run)
  faults <- summed(flattened(1 - (x %.>% (first - 1)) * (limit %.>% x)), 1L)
  run$faults <- if (is.null(run$faults)) faults else run$faults + faults
  x
}

# ---- From the parts of one type to those of another ----

# Halves are left to be rounded, and fractions are cut off.
all_parts <- function(parts, type) {
  switch(type$name,
    i32 = list(as_integer_part(parts)),
    i64 = as_wide_parts(parts),
    list(as_real_part(parts))
  )
}

# A quotient by 0 is missing, which is what an I64 with a high part must become.
as_integer_part <- function(parts) {
  if (length(parts) == 1L) as_integers(parts[[1L]]) else parts[[1L]] %./% (parts[[2L]] %.==% 0)
}

as_wide_parts <- function(parts) {
  x <- parts[[1L]]
  if (length(parts) == 2L) {
    return(parts)
  }
  if (type_of(x) == "integer") {
    return(list(as_integers(x), expanded(integer_constant(0), sizes_of(x))))
  }
  high <- trunc(x * 2^-31)
  list(as_integers(x - high * 2^31), as_integers(high))
}

# Adding a rounded low part would round an I64 twice. So it is cut into two terms that are exact in
# f32, of which the second has one bit for whether any of the lowest six is set.
as_real_part <- function(parts) {
  low <- parts[[1L]]
  if (length(parts) == 1L) {
    return(as_reals(low))
  }
  upper <- parts[[2L]] * 2^31 + (low %./% 2^29) * 2^29
  lower <- (integer_remainder(low, 2^29) %./% 64) * 64 + 32 * (integer_remainder(low, 64) %.>% 0)
  ag_where(parts[[2L]] %.==% 0, as_reals(low), upper + lower)
}

# R's numbers as the store of an integer type holds them.
stored_integers <- function(values, type) {
  high <- if (type$name == "i64") trunc(c(values) / 2^31)
  as.integer(if (is.null(high)) values else rbind(c(values) - high * 2^31, high))
}

# ---- Windows ----

# As reshaped(), but it makes no op where `x` has those sizes already.
in_sizes <- function(x, sizes) .Call(ffi_in_sizes, x, sizes)

flattened <- function(x) in_sizes(x, prod(sizes_of(x)))

as_row <- function(x) reshaped(x, c(1, prod(sizes_of(x))))

seen_through <- function(x, window) {
  total <- prod(sizes_of(x))
  if (window$is_dense) {
    if (window$count < total) x <- sliced(flattened(x), 1L, window$offset, window$count)
    return(in_sizes(x, window$sizes))
  }
  axes <- intersect(order(window$strides), which(window$sizes > 1))
  sizes <- c(1, window$sizes[axes])
  strides <- c(1, window$strides[axes])
  frame <- c(strides[-1L] / strides[-length(strides)], last_of(sizes))
  if (length(frame) > 5L || !isTRUE(all(frame == trunc(frame), frame >= sizes))) {
    x <- sliced(flattened(x), 1L, window$offset, window$span)
    return(reshaped(gathered(x, integer_constant(element_positions(window)), 1L), window$sizes))
  }
  # Each stride is a multiple of the one before, so the window is a corner of a dense array.
  length <- min(prod(frame), total - window$offset)
  x <- padded(sliced(flattened(x), 1L, window$offset, length), 1L, 0, prod(frame) - length)
  x <- reshaped(x, frame)
  for (axis in seq_along(frame)) x <- sliced(x, axis, 0, sizes[axis])
  taken <- match(1:5, axes) + 1L
  permuted(x, replace(taken, is.na(taken), setdiff(1:6, taken)[seq_len(sum(is.na(taken)))]))
}

written_through <- function(x, value, window) {
  x <- flattened(x)
  value <- flattened(value)
  if (!window$is_dense) {
    origins <- seq_len(window$span) - 1
    origins[element_positions(window) + 1] <- window$span + seq_len(window$count) - 1
    both <- joined(list(sliced(x, 1L, window$offset, window$span), value), 1L)
    value <- gathered(both, integer_constant(origins), 1L)
  }
  spliced(x, 1L, window$offset, value)
}

# `x` with `value` in place of its slices from `start`.
spliced <- function(x, axis, start, value) {
  end <- start + sizes_of(value)[axis]
  rest <- sizes_of(x)[axis] - end
  before <- if (start > 0) list(sliced(x, axis, 0, start))
  joined(c(before, list(value), if (rest > 0) list(sliced(x, axis, end, rest))), axis)
}

# ---- Half precision ----

half_formats <- list(
  f16 = list(bits = 10, smallest = 2^-14, steps = 2^(4:0), largest = 65504),
  bf16 = list(bits = 7, smallest = 2^-126, steps = c(64, 64, 2^(6:0)), largest = 255 * 2^120)
)

# The nearest value of the type, with the gradient of `x`. The power of two below each element is
# found by bisection, since a logarithm is not exact.
rounded_to <- function(x, type) {
  half <- half_formats[[type$name]]
  if (is.null(half)) {
    return(x)
  }
  size <- ag_minimum(abs(x), 255.75 * 2^120) # finite, and still too large for either type
  power <- half$smallest
  for (step in 2^half$steps) power <- ag_where(size >= power * step, power * step, power)
  size <- round(size / power * 2^half$bits) / 2^half$bits * power
  straight_through(sign(x) * ag_where(size > half$largest, Inf, size), x)
}
