# Convolution, pooling and resizing of tensors [W, (H, (D,)) C, N]. All of this can be
# differentiated and recorded.

# How a window moves over 1 to 3 spatial axes: `kernel` has a size for each, width first, and the
# rest are recycled. `before` and `after` are the padding. With `ceiling`, a last window may reach
# beyond the padding, unless it would start there.
image_window <- function(kernel, stride = 1, before = 0, after = before, dilation = 1,
                         ceiling = FALSE) {
  window <- list(kernel = kernel, stride = stride, before = before, after = after)
  window <- lapply(c(window, list(dilation = dilation)), \(x) rep_len(as.double(x), length(kernel)))
  counts <- unlist(window[c("kernel", "stride", "dilation")])
  if (!length(kernel) %in% 1:3 || !isTRUE(all(counts >= 1, abs(unlist(window)) < 2^30))) {
    stop_shape("a window has 1 to 3 axes, and its sizes, strides and dilations are at least 1")
  }
  c(window, list(span = window_span(window$kernel, window$dilation), ceiling = ceiling))
}

window_span <- function(kernel, dilation) dilation * (kernel - 1) + 1

# How many windows lie wholly within `size`, padding included. It is below 1 if none does.
count_windows <- function(size, span, stride) (size - span) %/% stride + 1

# The number of the window's positions along each axis of an image of `size`.
window_positions <- function(window, size) {
  whole <- size + window$before + window$after
  counts <- count_windows(whole, window$span, window$stride)
  if (window$ceiling) {
    has_rest <- (counts - 1) * window$stride + window$span < whole
    counts <- counts + (has_rest & counts * window$stride < size + window$before)
  }
  if (any(counts < 1, size < 1)) {
    stop_shape("a window of %s does not fit in %s", extent_text(window$span), extent_text(size))
  }
  counts
}

extent_text <- function(sizes) paste(sprintf("%.0f", sizes), collapse = " x ")

# Cross-correlation with zero padding. `weight` is [kernel..., C / groups, filters], `bias` has one
# element for each filter or is NULL, and the result is [positions..., filters, N].
convolved <- function(x, weight, bias, window, groups = 1) {
  rank <- length(window$kernel)
  sizes <- sizes_of(x)
  filters <- sizes_of(weight)[rank + 2L]
  check_filters(weight, window, sizes[rank + 1L] / groups, filters, groups)
  size <- sizes[seq_len(rank)]
  positions <- window_positions(window, size)
  batch <- prod(sizes[-seq_len(rank + 1L)])
  planes <- plane_window(window, size, positions)
  if (rank == 3L) {
    x <- padded_to(reshaped(x, c(prod(size[1:2]), sizes[3:4], batch)), 2L, window, 3L, positions)
    x <- gathered(x, depth_taps(window, positions), 2L)
    x <- reshaped(x, c(prod(size[1:2]), window$kernel[3L], positions[3L], sizes[4L], batch))
    x <- permuted(x, c(1, 2, 4, 3))
  }
  x <- reshaped(x, c(prod(planes$size), planes$depth * sizes[rank + 1L], planes$layers * batch))
  bank <- filter_bank(weight, rank)
  y <- if (groups > 1 && sizes_of(x)[2L] == groups) {
    convolved_by_channel(x, bank, planes)
  } else {
    convolved_planes("OP_CONVOLVE", x, bank, planes, groups)
  }
  if (rank == 3L) {
    y <- permuted(reshaped(y, c(prod(positions[1:2]), filters, positions[3L], batch)), c(1, 3, 2))
  }
  with_channel_bias(reshaped(y, c(positions, filters, batch)), bias, rank)
}

# The gradient of convolved() with respect to its images. `weight` is [kernel..., filters / groups,
# C]. The window's padding is cut from the result; a negative one adds to it.
convolved_transposed <- function(x, weight, bias, window, groups = 1) {
  rank <- length(window$kernel)
  sizes <- sizes_of(x)
  filters <- sizes_of(weight)[rank + 1L] * groups
  check_filters(weight, window, filters / groups, sizes[rank + 1L], groups)
  positions <- sizes[seq_len(rank)]
  whole <- (positions - 1) * window$stride + window$span
  size <- whole - window$before - window$after
  if (any(size < 1, positions < 1)) stop_shape("the result would be %s", extent_text(size))
  batch <- prod(sizes[-seq_len(rank + 1L)])
  planes <- plane_window(window, size, positions)
  x <- reshaped(x, c(prod(planes$positions), planes$layers, sizes[rank + 1L], batch))
  x <- reshaped(permuted(x, c(1, 3, 2)), c(sizes_of(x)[c(1L, 3L)], planes$layers * batch))
  y <- convolved_planes("OP_CONVOLVE_TO_INPUT", x, filter_bank(weight, rank), planes, groups)
  if (rank == 3L) {
    area <- prod(planes$size)
    y <- permuted(reshaped(y, c(area, planes$depth, filters, planes$layers, batch)), c(1, 2, 4, 3))
    y <- reshaped(y, c(area, planes$depth * planes$layers, filters, batch))
    y <- scatter_added(y, depth_taps(window, positions), 2L, whole[3L])
    y <- framed(y, 2L, -window$before[3L], -window$after[3L])
  }
  with_channel_bias(reshaped(y, c(size, filters, batch)), bias, rank)
}

# The "max" or "mean" of each window. A mean counts the padding only with `counts_padding`, and
# never what lies beyond it. Both can be taken along one axis at a time.
pooled <- function(x, kind, window, counts_padding = FALSE) {
  sizes <- sizes_of(x)
  positions <- window_positions(window, sizes[seq_along(window$kernel)])
  is_max <- kind == "max"
  for (axis in rev(seq_along(positions))) {
    x <- reshaped(x, c(prod(sizes[seq_len(axis - 1L)]), sizes[axis], prod(sizes[-seq_len(axis)])))
    x <- padded_to(x, 2L, window, axis, positions, if (is_max) -Inf else 0)
    stride <- window$stride[axis]
    x <- reshaped(x, c(sizes_of(x)[1L], stride, sizes_of(x)[2L] / stride, sizes_of(x)[3L]))
    x <- Reduce(if (is_max) ag_maximum else ag_add, tap_views(x, 2L, window, axis, positions))
    if (!is_max) {
      margins <- c(window$before[axis], window$after[axis]) * counts_padding
      limits <- c(-margins[1L], sizes[axis] + margins[2L])
      starts <- (seq_len(positions[axis]) - 1) * stride - window$before[axis]
      taps_below <- function(limit) {
        pmin(pmax(ceiling((limit - starts) / window$dilation[axis]), 0), window$kernel[axis])
      }
      counts <- taps_below(limits[2L]) - taps_below(limits[1L])
      x <- x / constant_tensor(counts, c(1, 1, positions[axis]))
    }
    sizes[axis] <- positions[axis]
  }
  reshaped(x, sizes)
}

# Samples `x` along `axis` at `coordinates`, where element i lies at i, from 0. The `mode` is
# "nearest" (halves go up), "linear", or "cubic" with Keys's coefficient `sharpness`. Beyond the
# ends lie copies of the end elements; or, with `excludes_outside`, nothing.
resized <- function(x, axis, coordinates, mode, sharpness = -0.75, excludes_outside = FALSE) {
  last <- sizes_of(x)[axis] - 1
  along <- function(values) constant_tensor(values, c(rep(1, axis - 1L), length(values)))
  at <- function(positions) gathered(x, along(pmin(pmax(positions, 0), last)), axis)
  if (mode == "nearest") {
    return(at(floor(coordinates + 0.5)))
  }
  positions <- outer(floor(coordinates), if (mode == "linear") 0:1 else -1:2, `+`)
  d <- abs(positions - coordinates)
  weights <- if (mode == "linear") {
    1 - d
  } else {
    near <- ((sharpness + 2) * d - (sharpness + 3)) * d^2 + 1
    ifelse(d <= 1, near, sharpness * (((d - 5) * d + 8) * d - 4))
  }
  if (excludes_outside) {
    weights[positions < 0 | positions > last] <- 0
    weights <- weights / rowSums(weights)
  }
  Reduce(ag_add, lapply(seq_len(ncol(d)), \(tap) at(positions[, tap]) * along(weights[, tap])))
}

# As padded(), with any `fill`. A negative amount cuts.
framed <- function(x, axis, before, after, fill = 0) {
  cut <- pmax(-c(before, after), 0)
  if (any(cut > 0)) x <- sliced(x, axis, cut[1L], sizes_of(x)[axis] - sum(cut))
  added <- pmax(c(before, after), 0)
  if (all(added == 0)) {
    return(x)
  }
  if (identical(fill, 0)) {
    return(padded(x, axis, added[1L], added[2L]))
  }
  margins <- lapply(added, \(count) expanded(fill, replace(sizes_of(x), axis, count)))
  joined(list(margins[[1L]], x, margins[[2L]])[c(added[1L], 1, added[2L]) > 0], axis)
}

check_filters <- function(weight, window, channels, filters, groups) {
  expected <- c(window$kernel, channels, filters)
  if (!isTRUE(all(sizes_of(weight) == all_six(expected), expected >= 1, filters %% groups == 0))) {
    stop_shape(
      "with %.0f group(s), the weight must be %s, not %s",
      groups, extent_text(expected), extent_text(sizes_of(weight)[seq_along(expected)])
    )
  }
}

# One filter in each row, as the kernels read them. A weight that is stored so costs no copy.
filter_bank <- function(weight, rank) {
  sizes <- sizes_of(weight)
  reshaped(permuted(weight, rank + 2L), c(sizes[rank + 2L], prod(sizes[seq_len(rank + 1L)])))
}

with_channel_bias <- function(y, bias, rank) {
  if (is.null(bias)) y else y + reshaped(bias, c(rep(1, rank), sizes_of(y)[rank + 1L]))
}

# The kernels know only planes. A line is a plane of height 1. In a volume, the window's `depth`
# counts among the channels, and its positions in depth, the `layers`, among the images.
plane_window <- function(window, size, positions) {
  settings <- c(list(size = size, positions = positions), window[c("kernel", "stride", "dilation")])
  c(lapply(settings, \(x) c(x, 1)[1:2]), list(
    before = c(window$before, 0)[1:2],
    depth = c(window$kernel, 1, 1)[3L], layers = c(positions, 1, 1)[3L]
  ))
}

tap_offsets <- function(window, axis) (seq_len(window$kernel[axis]) - 1) * window$dilation[axis]

depth_taps <- function(window, positions) {
  starts <- (seq_len(positions[3L]) - 1) * window$stride[3L]
  index <- outer(tap_offsets(window, 3L), starts, `+`)
  constant_tensor(index, c(1, length(index)))
}

# Pads axis `at` of `x` to the whole number of strides that the window covers on its `axis`.
padded_to <- function(x, at, window, axis, positions, fill = 0) {
  stride <- window$stride[axis]
  length <- (positions[axis] + max(tap_offsets(window, axis)) %/% stride) * stride
  framed(x, at, window$before[axis], length - window$before[axis] - sizes_of(x)[at], fill)
}

# What each tap reads along the window's `axis`, which `x` has as [stride, steps] from axis `at`.
tap_views <- function(x, at, window, axis, positions) {
  stride <- window$stride[axis]
  lapply(tap_offsets(window, axis), function(offset) {
    sliced(sliced(x, at, offset %% stride, 1), at + 1L, offset %/% stride, positions[axis])
  })
}

# `x` and the result are [area, channels, images].
convolved_planes <- function(op, x, bank, planes, groups) {
  sizes <- sizes_of(x)
  counts <- sizes_of(bank)[2:1] / c(prod(planes$kernel), groups) # of channels and filters
  if (max(prod(planes$size), prod(planes$positions), counts) > .Machine$integer.max) {
    stop_shape("planes of %s are too large", extent_text(pmax(planes$size, planes$positions)))
  }
  share <- sizes[2L] / groups
  made <- if (op == "OP_CONVOLVE") counts[2L] else counts[1L]
  parts <- lapply(seq_len(groups) - 1, function(group) {
    images <- reshaped(sliced(x, 2L, group * share, share), c(sizes[1L] * share, sizes[3L]))
    filters <- sliced(bank, 1L, group * counts[2L], counts[2L])
    y <- window_op("convolution", op, planes, counts[1L], counts[2L], images, weight = filters)
    reshaped(y, c(sizes_of(y)[1L] / made, made, sizes[3L]))
  })
  if (groups == 1) parts[[1L]] else joined(parts, 2L)
}

# Where each filter sees one channel there is no product to speak of: the taps are added up.
convolved_by_channel <- function(x, bank, planes) {
  sizes <- sizes_of(x)
  filters <- sizes_of(bank)[1L]
  x <- reshaped(x, c(sizes[1L], 1, sizes[2:3]))
  x <- expanded(x, c(sizes[1L], filters / sizes[2L], sizes[2:3]))
  x <- reshaped(x, c(planes$size, filters, sizes[3L]))
  for (axis in 1:2) x <- padded_to(x, axis, planes, axis, planes$positions)
  x <- reshaped(x, c(rbind(planes$stride, sizes_of(x)[1:2] / planes$stride), filters, sizes[3L]))
  rows <- tap_views(x, 3L, planes, 2L, planes$positions)
  views <- unlist(lapply(rows, tap_views, 1L, planes, 1L, planes$positions))
  bank <- reshaped(bank, c(1, 1, 1, 1, filters, length(views)))
  Reduce(ag_add, Map(\(view, tap) view * sliced(bank, 6L, tap - 1, 1), views, seq_along(views)))
}

# ---- The engine's window ops, for which an image is a column ----

# `planes` has the pairs of the engine's Window, with the width first. The operands are in `...`.
window_op <- function(name, op, planes, channels, filters, ...) {
  engine_op(name, op, ..., attributes = c(planes[c("size", "kernel", "stride", "dilation")], list(
    channels = channels, filters = filters, result = planes$positions, padding = planes$before
  )))
}
