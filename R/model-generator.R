#' Train a sequential model from a generator
#'
#' For data that does not fit in memory, or that is made as it is needed.
#'
#' @inheritParams ggml_fit
#' @param generator,validation_generator Functions without arguments. Each call gives `list(x, y)`
#'   with exactly `batch_size` rows, or `NULL` to end the epoch. They must rewind themselves.
#' @param steps_per_epoch,validation_steps The most batches to take in an epoch.
#' @param initial_epoch The number of epochs that came before; with `resume`, by default the
#'   model's own count.
#' @param calibration_generator,calibration_steps Where batch normalization's final statistics come
#'   from: by default `generator`, and as many batches as an epoch has, or enough for 1024 rows.
#'   With neither, they come from batches that are spread over the last epoch, up to 8192 rows.
#' @inherit ggml_fit return
#' @examples
#' batches <- function() {
#'   x <- matrix(rnorm(64), 32)
#'   list(x, x[, 1] - x[, 2])
#' }
#' model <- ggml_compile(ggml_default_mlp(2, 1, "regr", 16, dropout = 0), loss = "mse")
#' ggml_fit_generator(model, batches, steps_per_epoch = 50, epochs = 3)
#' @export
ggml_fit_generator <- function(model, generator, steps_per_epoch = NULL, epochs = 1L,
                               batch_size = 32L, initial_epoch = 0L, validation_generator = NULL,
                               validation_steps = NULL, calibration_generator = NULL,
                               calibration_steps = NULL, verbose = 1, callbacks = list(),
                               resume = FALSE) {
  check_sequential(model)
  check_compiled(model)
  resumed <- state_to_resume(model, resume)
  if (missing(initial_epoch)) initial_epoch <- resumed$epoch %||% 0L
  check(is_count(initial_epoch, 0), initial_epoch, "a non-negative integer")
  epochs <- epochs_after(initial_epoch, epochs)
  batch_size <- as_size(batch_size)
  verbose <- is_verbose(verbose)
  callbacks <- as_callbacks(callbacks)
  check(is.function(generator), generator, "a function")
  training <- new_stream(generator, steps_per_epoch, batch_size)
  validation <- new_stream(validation_generator, validation_steps, batch_size)
  calibration <- new_stream(calibration_generator, calibration_steps, batch_size)
  if (!is.null(calibration_generator) || !is.null(calibration_steps)) {
    calibration$generator <- calibration_generator %||% generator
  }
  graph <- model_graph(model)
  check_batch_size(graph, batch_size)
  learner <- new_learner(model, graph)
  feed <- generator_feed(learner, training, validation, calibration)
  fit_learner(learner, feed, epochs, callbacks, verbose, resumed)
}

new_stream <- function(generator, steps, batch_size) {
  name <- deparse(substitute(generator))
  check(is.null(generator) || is.function(generator), generator, "a function", name)
  if (!is.null(steps)) as_size(steps, deparse(substitute(steps)))
  list(generator = generator, steps = steps, batch_size = batch_size, name = name)
}

# One batch of the learner's data, as matrices.
batch_data <- function(learner, x, y) {
  graph <- learner$network$graph
  model <- with_data_names(learner$model, graph, x, y)
  data <- labelled_data(model, graph, x, y, heads = learner$heads)
  take_labels(learner, model, data)
  if (is.null(model$compilation[["label_forms"]])) check_metrics_suit(learner$model, graph, data)
  data
}

next_batch <- function(learner, stream) {
  batch <- stream$generator()
  if (is.null(batch)) {
    return(NULL)
  }
  holds <- is_plain_list(batch) && length(batch) == 2L
  check(holds, batch, "list(x, y) or NULL", paste("the result of", stream$name))
  batch <- as_x_and_y(batch)
  if (NROW(batch[[1L]]) != stream$batch_size) {
    stop_shape(
      "%s must give full batches of %d rows, not %d",
      stream$name, stream$batch_size, NROW(batch[[1L]])
    )
  }
  read_rows(batch_data(learner, batch[[1L]], batch[[2L]]), seq_len(stream$batch_size))
}

run_stream <- function(learner, stream, training, progress, observe = \(batch, i) batch) {
  step <- batch_function(learner, training)
  take <- function(i) {
    batch <- next_batch(learner, stream)
    if (!is.null(batch)) do.call(step, observe(batch, i))
  }
  size <- \(i) stream$batch_size
  ran <- run_scored_batches(learner, take, size, stream$steps %||% Inf, progress, training)
  if (ran$steps == 0L) {
    warn_of("generator", "%s returned NULL on the first step of an epoch", stream$name)
    ran$means <- NULL
  } else if (ran$steps < stream$steps %||% 0L && !ran$has_diverged) {
    text <- sprintf("%s returned NULL after %d of %d steps", stream$name, ran$steps, stream$steps)
    warn_engine(text, "generator")
  }
  c(ran, list(extra_logs = ran["steps"]))
}

generator_feed <- function(learner, training, validation, calibration) {
  is_normalized <- length(calibrated_steps(learner$network$graph)) > 0L
  seen <- new_reservoir(training$batch_size)
  steps <- 0L
  keep <- function(batch, i) {
    if (is_normalized) seen$offer(batch$x1, i)
    steps <<- i
    batch
  }
  list(
    steps = training$steps,
    train = \(progress) run_stream(learner, training, TRUE, progress, keep),
    validate = if (!is.null(validation$generator)) {
      \(progress) run_stream(learner, validation, FALSE, progress)
    },
    calibration = function(is_final) {
      is_drawn <- is_final && !is.null(calibration$generator)
      (if (is_drawn) draw_sample(learner, calibration, steps)) %||% seen$sample()
    }
  )
}

# Keeps some of a run of batches whose length is not known, spread over all of it. They have up to
# `sample_rows` rows, or if those are wide, down to an eighth of that. Batch 1 starts a new run.
new_reservoir <- function(batch_size) {
  kept <- ranks <- NULL
  list(
    offer = function(inputs, i) {
      if (i == 1L) kept <<- ranks <<- NULL
      rows <- sample_rows * min(1, max(1 / 8, 1024 / nrow(inputs)))
      slot <- if (length(kept) * batch_size < rows) length(kept) + 1L else which.max(ranks)
      if (!isTRUE(spread_rank(i) > ranks[slot])) {
        kept[slot] <<- list(inputs)
        ranks[slot] <<- spread_rank(i)
      }
    },
    sample = function() {
      source <- if (length(kept) > 0L) column_source(do.call(cbind, kept))
      if (!is.null(source)) calibration_sample(list(x1 = source), seq_len(source$rows), batch_size)
    }
  )
}

draw_sample <- function(learner, stream, epoch_steps) {
  drawn <- new_reservoir(stream$batch_size)
  for (i in seq_len(stream$steps %||% max(epoch_steps, ceiling(1024 / stream$batch_size)))) {
    batch <- next_batch(learner, stream)
    if (is.null(batch) && i == 1L) batch <- next_batch(learner, stream) # it was at its end
    if (is.null(batch)) break
    drawn$offer(batch$x1, i)
  }
  drawn$sample()
}
