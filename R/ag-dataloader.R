#' Batches from a data set
#'
#' Cuts the samples into batches of constant tensors `[features, batch_size]`, made on the device
#' that is current when they are asked for. An incomplete last batch is dropped, so every batch fits
#' one recording of [ag_capture_step()].
#'
#' @section Methods:
#' * `$has_next()` says whether a batch is left, and `$next_batch()` gives it as `list(x =, y =)`.
#' * `$reset()` rewinds, and shuffles anew. A new loader is ready without it.
#' * `$epoch()` resets, and gives all the batches as a list.
#' * `$n_batches()` counts them.
#'
#' @param x A numeric matrix or data frame. A plain vector has one value for each sample.
#' @param y The labels, in the same layout, or `NULL`. Without labels a batch has no `y`.
#' @param batch_size The number of samples in a batch.
#' @param shuffle Whether each pass takes the samples in a new random order.
#' @param col_major Whether samples are the columns of `x` and `y`. Give `FALSE` if they are the
#'   rows, as in most data frames.
#' @return An environment with the methods below, and the fields `$n` (the number of samples),
#'   `$batch_size`, `$shuffle` and `$order`, which has this pass's samples in turn.
#' @examples
#' loader <- ag_dataloader(iris[1:4], as.integer(iris$Species) - 1, 50, col_major = FALSE)
#' net <- ag_linear(4, 3)
#' step <- ag_capture_step(
#'   function(x, y) ag_softmax_cross_entropy_loss(net$forward(x), y),
#'   optimizer = optimizer_adam(net$params(), lr = 0.05)
#' )
#' for (epoch in 1:50) for (batch in loader$epoch()) loss <- step(x = batch$x, y = batch$y)
#' loss
#' @export
ag_dataloader <- function(x, y = NULL, batch_size = 32L, shuffle = TRUE, col_major = TRUE) {
  check(is_count(batch_size), batch_size, "a positive whole number")
  check(is_flag(shuffle), shuffle, "TRUE or FALSE")
  check(is_flag(col_major), col_major, "TRUE or FALSE")
  data <- list(x = samples_as_columns(x, "x", col_major))
  if (!is.null(y)) data$y <- samples_as_columns(y, "y", col_major)
  if (!is.null(y) && ncol(data$y) != ncol(data$x)) {
    stop_shape(
      "x and y must have the same number of samples, but have %d and %d %s",
      ncol(data$x), ncol(data$y), if (col_major) "columns (see col_major)" else "rows"
    )
  }
  if (ncol(data$x) < batch_size) {
    warn_of(
      "no_effect", "x has %d samples in its %s, fewer than batch_size, so there is no batch",
      ncol(data$x), if (col_major) "columns (see col_major)" else "rows"
    )
  }
  new_dataloader(data, as.integer(batch_size), shuffle)
}

samples_as_columns <- function(data, name, col_major) {
  values <- as_plain_matrix(data, name)
  if (is.logical(data)) storage.mode(values) <- "logical"
  if (col_major && length(dim(data)) == 2L) values else t(values)
}

new_dataloader <- function(data, batch_size, shuffle) {
  fields <- list(n = ncol(data$x), batch_size = batch_size, shuffle = shuffle, .data = data)
  self <- object_with_methods("ag_dataloader", fields, "loader", loader_methods)
  self$reset()
  self
}

loader_methods <- list(
  reset = function(self) {
    self$order <- if (self$shuffle) sample.int(self$n) else seq_len(self$n)
    self$.taken <- 0L
    invisible(self)
  },
  n_batches = \(self) self$n %/% self$batch_size,
  has_next = \(self) self$n - self$.taken >= self$batch_size,
  next_batch = function(self) {
    if (is_recording()) {
      stop_engine("a loader moves on outside the graph; pass its batch as an argument", "capture")
    }
    if (!self$has_next()) stop_argument("No more batches; call $reset() to start again")
    samples <- self$order[self$.taken + seq_len(self$batch_size)]
    batch <- lapply(self$.data, \(values) ag_tensor(values[, samples, drop = FALSE]))
    self$.taken <- self$.taken + self$batch_size
    batch
  },
  epoch = function(self) {
    self$reset()
    lapply(seq_len(self$n_batches()), \(i) self$next_batch())
  }
)

#' @export
print.ag_dataloader <- function(x, ...) {
  cat(sprintf(
    "ag_dataloader | n=%d | batch_size=%d | n_batches=%d | shuffle=%s\n",
    x$n, x$batch_size, x$n_batches(), x$shuffle
  ))
  invisible(x)
}
