# The running statistics with which batch normalization predicts.

is_calibrated <- function(step) step$type == "batch_norm" && !isTRUE(step$config$fixed_stats)

calibrated_steps <- function(graph) Filter(is_calibrated, graph$steps)

# Whether a batch of one sample would give some layer a single value to normalize.
needs_two_samples <- function(graph) {
  any(vapply(calibrated_steps(graph), \(step) prod(step$input) == last_of(step$input), NA))
}

check_batch_size <- function(graph, batch_size) {
  if (batch_size == 1L && needs_two_samples(graph)) {
    stop_argument(paste(
      "batch_norm cannot train on a batch of one sample, which is its own mean; use a larger",
      "batch_size, ggml_layer_layer_norm() or ggml_freeze_bn_stats()"
    ))
  }
}

# Padding does not count.
step_moments <- function(step, x) {
  area <- channel_area(step$input)
  rows <- area * last_of(step$input)
  mask <- input_mask(step)
  if (nrow(x) != rows) x <- ag_reshape(x, rows, -1)
  channel_moments(x, area, if (!is.null(mask)) ag_reshape(mask, 1, -1))
}

# For a loop that the user drives, which has no end at which to measure them.
track_statistics <- function(network, step, x) {
  if (is_calibrated(step) && length(x) > last_of(step$input)) {
    statistics <- network$tensors[[step$position]][c("running_mean", "running_var")]
    with_no_grad(Map(move_towards, statistics, step_moments(step, x), 0.1))
  }
}

# ---- Measuring them ----

# So many rows are enough for a measurement that a later one will replace.
sample_rows <- 8192L

# Those `rows` of the `inputs`, which are sources, or the `most` that best stand for them.
calibration_sample <- function(inputs, rows, batch_size, most = Inf) {
  rows <- utils::head(rows[spread_order(length(rows))], most)
  list(inputs = inputs, rows = rows, size = batch_size)
}

# A layer's input depends on the statistics of the layers before it. If all rows go through as one
# batch, normalized by its own statistics, one pass finds them all exactly. Rows that are too many
# for that go in large batches, each of which is spread over all of them.
# `sample` is evaluated only if there is such a layer, and may be NULL.
calibrate <- function(network, sample) {
  steps <- calibrated_steps(network$graph)
  if (length(steps) == 0L || length(sample$rows) == 0L) {
    return(invisible())
  }
  widest <- max(vapply(network$graph$steps, \(step) prod(step$shape), 0))
  count <- length(sample$rows)
  parts <- max(1, min(ceiling(count * widest / 2^22), count %/% max(2, sample$size)))
  batches <- batches_of(sample$rows, ceiling(count / parts), least = 2L)
  measure <- moments_function(network, steps)
  found <- muffled("batch", {
    lapply(batches, \(rows) do.call(measure, read_rows(sample$inputs, rows)))
  })
  for (uses in split(seq_along(steps), field_of_each(steps, "owner", 1L))) {
    gather <- \(at) do.call(cbind, unlist(lapply(found, `[`, at), recursive = FALSE))
    means <- gather(3L * uses - 2L)
    counts <- c(gather(3L * uses))
    shares <- counts / max(sum(counts), 1)
    tensors <- network$tensors[[steps[[uses[1L]]]$position]]
    tensors$running_mean$data <- mean <- means %*% shares
    tensors$running_var$data <- (gather(3L * uses - 1L) + (means - c(mean))^2) %*% shares
  }
  invisible()
}

# It gives the mean and the variance of each step's input, and of how many values they are, in turn.
moments_function <- function(network, steps) {
  network_function(network, "moments_and_counts", function(...) {
    tracks <- network$tracks
    on.exit(network$tracks <- tracks)
    network$tracks <- FALSE
    ran <- run_network(network, list(...), vapply(network$graph$steps, is_calibrated, NA))
    moments <- do.call(c, lapply(steps, function(step) {
      x <- ran$values[[step$parents]]
      step$masks <- ran$masks[step$parents]
      counted <- input_mask(step) %||% constant_tensor(length(x) / last_of(step$input))
      c(step_moments(step, x), list(ag_sum(counted)))
    }))
    stats::setNames(moments, seq_along(moments))
  })
}
