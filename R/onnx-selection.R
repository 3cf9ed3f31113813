# ONNX's operators that select by the data, so that their sizes or their work follow it. They read
# their operands' numbers, which a recording cannot: there they wait. See lower_graph().

# The positions of the boxes that are kept, from the `candidates` in the order of their scores.
# `low` and `high` have two corners of each box, in a row.
unsuppressed <- function(low, high, candidates, most, overlap_limit) {
  areas <- (high[, 1L] - low[, 1L]) * (high[, 2L] - low[, 2L])
  kept <- integer()
  while (length(candidates) > 0L && length(kept) < most) {
    best <- candidates[1L]
    others <- candidates[-1L]
    shared_side <- function(axis) {
      pmax(0, pmin(high[others, axis], high[best, axis]) - pmax(low[others, axis], low[best, axis]))
    }
    shared <- shared_side(1L) * shared_side(2L)
    overlap <- as_single(shared / (areas[others] + areas[best] - shared))
    kept <- c(kept, best)
    candidates <- others[is.na(overlap) | overlap <= overlap_limit]
  }
  kept
}

suppress_boxes <- function(boxes, scores, most = as_value(0), overlap_limit = as_value(0),
                           score_limit = NULL, center_point_box = 0) {
  check_rank(scores, 3L)
  check_shape_is(boxes, c(scores$shape[c(1L, 3L)], 4), "the boxes")
  setting <- \(x, otherwise) if (length(numbers_of(x)) > 0L) one_number(x) else otherwise
  limits <- c(setting(most, 0), setting(overlap_limit, 0), setting(score_limit, NA))
  corners <- array(numbers_of(boxes), rev(boxes$shape))
  all_scores <- array(numbers_of(scores), rev(scores$shape))
  selected <- lapply(seq_len(scores$shape[1L]), function(batch) {
    pairs <- lapply(list(1:2, 3:4), \(rows) t(matrix(corners[rows, , batch], 2L)))
    if (center_point_box) pairs <- lapply(c(-0.5, 0.5), \(side) pairs[[1L]] + side * pairs[[2L]])
    low <- do.call(pmin, pairs)
    high <- do.call(pmax, pairs)
    lapply(seq_len(scores$shape[2L]), function(class) {
      score <- all_scores[, class, batch]
      candidates <- which(is.na(limits[3L]) | score > limits[3L])
      candidates <- candidates[order(-score[candidates])]
      kept <- unsuppressed(low, high, candidates, limits[1L], limits[2L])
      if (length(kept) > 0L) rbind(batch, class, kept) - 1
    })
  })
  selected <- unlist(selected)
  host_value(selected, c(length(selected) / 3, 3))
}

# ---- RoiAlign ----

# Along one axis of `size`, a box from `start` is cut into `bins`. Each has some samples, and each
# sample two neighbours: the taps. Gives their `positions` and `weights`, a column for each bin.
bin_taps <- function(start, length, bins, samples, size) {
  is_sampled <- samples > 0 || length > 0 # otherwise a bin has no samples, and is 0
  if (samples <= 0) samples <- max(1, ceiling(as_single(length / bins)))
  at <- start + (positions_to(samples * bins) + 0.5) / samples * length / bins
  is_inside <- is_sampled & at >= -1 & at <= size
  at <- clipped(at, 0, size - 1)
  part <- at - floor(at)
  list(
    positions = matrix(rbind(floor(at), pmin(floor(at) + 1, size - 1)), ncol = bins),
    weights = matrix(rbind((1 - part) * is_inside, part * is_inside), ncol = bins)
  )
}

# `pixels` is [channels, the pixels of all images], and the result [channels, bins].
pooled_box <- function(pixels, first, width, across, down, is_max) {
  combined <- \(part, f) aperm(outer(across[[part]], down[[part]], f), c(1L, 3L, 2L, 4L))
  taps <- nrow(across$positions) * nrow(down$positions)
  bins <- ncol(across$positions) * ncol(down$positions)
  spend(taps * bins / 16)
  sizes <- checked_shape(c(sizes_of(pixels)[1L], taps, bins))
  index <- integer_constant(combined("positions", \(x, y) first + y * width + x), c(1, taps * bins))
  weights <- constant_tensor(combined("weights", `*`), c(1, taps, bins))
  terms <- reshaped(gathered(pixels, index, 2L), sizes) * weights
  reshaped(if (is_max) ag_max(permuted(terms, 2L)) else summed(terms, 2L) / (taps / 4), sizes[-2L])
}

align_boxes <- function(x, boxes, batches, output_height = 1, output_width = 1, sampling_ratio = 0,
                        spatial_scale = 1, mode = "avg", coordinate_transformation_mode = NULL,
                        opset) {
  check_rank(x, 4L)
  count <- prod(batches$shape)
  check_shape_is(boxes, c(count, 4), "the boxes")
  is_max <- one_of(mode, c("avg", "max")) == "max"
  modes <- c("half_pixel", "output_half_pixel")
  transformation <- coordinate_transformation_mode %||% modes[1L + (opset < 16)]
  is_shifted <- one_of(transformation, modes, "coordinate_transformation_mode") == modes[1L]
  corners <- matrix(as_single(numbers_of(boxes) * spatial_scale) - 0.5 * is_shifted, 4L)
  if (!all(is.finite(corners))) stop_argument("the corners of a box must be finite")
  images <- numbers_of(insist_within(batches, c(0, x$shape[1L] - 1), "a box's image"))
  bins <- c(as_size(output_width), as_size(output_height))
  size <- x$shape[4:3]
  pooled_boxes <- function() {
    pixels <- value_tensor(value_permuted(x, c(1, 3, 4, 2)), c(x$shape[2L], prod(x$shape[-2L])))
    joined(axis = 3L, lapply(seq_len(count), function(box) {
      sides <- pmax(corners[3:4, box] - corners[1:2, box], if (is_shifted) -Inf else 1)
      taps <- Map(bin_taps, corners[1:2, box], sides, bins, sampling_ratio, size)
      pooled_box(pixels, images[box] * prod(size), size[1L], taps[[1L]], taps[[2L]], is_max)
    }))
  }
  y <- device_value(pooled_boxes(), c(count, rev(bins), x$shape[2L]), x$type)
  value_permuted(y, c(1, 4, 2, 3))
}

true_positions <- function(x) which(!numbers_of(x) %in% 0)

selection_operators <- list(
  NonZero = function(x) {
    found <- true_positions(x)
    shape <- if (rank_of(x) > 0L) x$shape else 1
    positions <- arrayInd(found, rev(shape))[, rev(seq_along(shape))] - 1
    host_value(positions, c(length(shape), length(found)))
  },
  Compress = function(x, condition, axis = NULL) {
    if (is.null(axis)) x <- value_reshaped(x, prod(x$shape))
    indexing_operators$Gather(x, host_value(true_positions(condition) - 1), axis %||% 0)
  },
  NonMaxSuppression = suppress_boxes,
  RoiAlign = align_boxes
)
