#' Train a model
#'
#' Trains on every row, so the last batch may be short. If that would be a single row and the model
#' has batch normalization, the row joins the batch before. The data is checked first, and copied to
#' the model's device once, in single precision; each step is then one call into the engine.
#'
#' A fit continues from the model's weights, or draws them from R's generator if it has none, so
#' [set.seed()] repeats it. An interrupt ends it with a warning, and gives the model so far. So
#' does a loss that is not finite, and the warning says in which batch.
#'
#' @param model A compiled model.
#' @param x A matrix, array or data frame with one sample in each row; for several inputs, a list,
#'   by position or by name. The model keeps the names of the columns, and matches later data by
#'   them.
#' @param y The labels: a factor, or numbers with one sample in each row and classes one-hot. Its
#'   columns are matched by name too. For several outputs, a list, by position or by name; anything
#'   else is for the last output alone. [Some losses][ggmlR-losses] take other labels.
#' @param epochs The number of passes over the data.
#' @param batch_size The number of rows in a step.
#' @param validation_split The share of the rows to validate on, and not to train on.
#' @param validation_data `list(x, y)` or `list(x, y, sample_weight)` to validate on instead.
#' @param class_weight,sample_weight Factors on each sample's loss: named by class (its level, or
#'   its number from 0), or one for each row. With the loss `"mse"`, `sample_weight` may be a matrix
#'   like `y`. Several outputs share them, unless they are in a list that is named by output.
#'   Metrics are not weighted.
#' @param verbose 0 or `FALSE` for silence. Otherwise each epoch gives a message, and a slow one a
#'   progress bar.
#' @param shuffle Whether to shuffle the rows before the split and in each epoch. If not, the last
#'   rows validate.
#' @param callbacks A list of callbacks: see [ggml_callback_early_stopping()].
#' @param generator A source of batches in place of `x` and `y`: see [ggml_fit_generator()].
#' @param resume Whether to go on where the model's last fit ended, with its optimizer's state, its
#'   count of epochs, its split and its random numbers; this sets R's random state. With the same
#'   data and arguments, the two fits then equal one longer one. By default the optimizer is new.
#' @param ... With a `generator`, further arguments of [ggml_fit_generator()].
#' @return The trained model, invisibly. Its `$history` covers this fit: see
#'   [ggml_training_history()].
#' @examples
#' set.seed(1)
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.01)
#' model <- ggml_fit(model, iris[1:4], iris$Species, epochs = 5, validation_split = 0.2)
#' model$history
#' @export
ggml_fit <- function(model, ...) UseMethod("ggml_fit")

#' @export
ggml_fit.default <- function(model, ...) {
  if (missing(model)) {
    return(ggml_fit_opt(...))
  }
  if (!identical(.Call(ffi_unwrap, model)$kind, "scheduler")) check_model(model)
  ggml_fit_opt(model, ...)
}

#' @rdname ggml_fit
#' @export
ggml_fit.ggml_sequential_model <- function(model, x, y, epochs = 1, batch_size = 32,
                                           validation_split = 0.0, validation_data = NULL,
                                           class_weight = NULL, sample_weight = NULL, verbose = 1,
                                           shuffle = TRUE, callbacks = list(), generator = NULL,
                                           ..., resume = FALSE) {
  if (is.null(generator)) {
    chkDots(...)
    return(fit_rows(
      model, x, y, epochs, batch_size, validation_split, validation_data, class_weight,
      sample_weight, verbose, shuffle, callbacks, resume
    ))
  }
  if (!missing(x) || !missing(y)) stop_argument("give x and y or a generator, not both")
  unusable <- Filter(Negate(is.null), list(
    validation_split = if (!isTRUE(validation_split == 0)) validation_split,
    validation_data = validation_data, class_weight = class_weight, sample_weight = sample_weight
  ))
  if (length(unusable) > 0L) {
    stop_argument("%s cannot be used with a generator", toString(names(unusable)))
  }
  ggml_fit_generator(
    model, generator,
    epochs = epochs, batch_size = batch_size, verbose = verbose, callbacks = callbacks,
    resume = resume, ...
  )
}

#' @rdname ggml_fit
#' @export
ggml_fit.ggml_functional_model <- function(model, x, y, epochs = 1L, batch_size = 32L,
                                           validation_split = 0.0, validation_data = NULL,
                                           verbose = 1L, shuffle = TRUE, callbacks = list(), ...,
                                           class_weight = NULL, sample_weight = NULL,
                                           resume = FALSE) {
  ggml_fit.ggml_sequential_model(
    model, x, y, epochs, batch_size, validation_split, validation_data, class_weight, sample_weight,
    verbose, shuffle, callbacks,
    resume = resume, ...
  )
}

is_verbose <- function(verbose) {
  check(is_flag(verbose) || is_count(verbose, 0), verbose, "a whole number, TRUE or FALSE") > 0
}

# The numbers of that many `epochs`, when some are `done`.
epochs_after <- function(done, epochs) {
  check(is_count(done + as.double(as_size(epochs))), epochs, "so few that the last is below 2^31")
  (done + 1L):(done + epochs)
}

fit_rows <- function(model, x, y, epochs, batch_size, validation_split, validation_data,
                     class_weight, sample_weight, verbose, shuffle, callbacks, resume) {
  check_compiled(model)
  resumed <- state_to_resume(model, resume)
  epochs <- epochs_after(resumed$epoch %||% 0L, epochs)
  batch_size <- as_size(batch_size)
  check_fraction(validation_split)
  verbose <- is_verbose(verbose)
  as_switch(shuffle)
  callbacks <- as_callbacks(callbacks)
  graph <- model_graph(model)
  model <- with_data_names(model, graph, x, y)
  data <- labelled_data(model, graph, x, y)
  model <- with_labels(model, graph, data)
  check_metrics_suit(model, graph, data)
  data <- with_sample_weights(data, model, sample_weight, class_weight)
  held_out <- NULL
  if (!is.null(validation_data)) {
    holds <- is_plain_list(validation_data) && length(validation_data) %in% 2:3
    check(holds, validation_data, "a list of x and y, and perhaps their sample_weight")
    pair <- as_x_and_y(validation_data[1:2])
    validation_split <- 0
    held_out <- labelled_data(model, graph, pair[[1L]], pair[[2L]], "validation ")
    model <- with_labels(model, graph, held_out, "validation ")
    held_out <- with_sample_weights(held_out, model, validation_data[3L][[1L]], NULL)
  }
  trained <- training_row_count(data$x1$rows, validation_split)
  check_batch_size(graph, min(batch_size, trained))

  learner <- new_learner(model, graph)
  set_random_state(resumed$split_state)
  split_state <- random_state()
  rows <- if (shuffle) sample.int(data$x1$rows) else seq_len(data$x1$rows)
  table <- resident_table(learner, data, "training")
  on.exit(table$free())
  inputs <- data[seq_along(graph$inputs)]
  feed <- row_feed(table, inputs, utils::head(rows, trained), batch_size, shuffle)
  feed$state <- list(split_state = split_state)
  if (!is.null(held_out)) {
    held_out_table <- resident_table(learner, held_out, "validation")
    on.exit(held_out_table$free(), add = TRUE)
    feed$validate <- row_scorer(held_out_table, seq_len(held_out$x1$rows), batch_size)
  } else if (trained < length(rows)) {
    feed$validate <- row_scorer(table, rows[-seq_len(trained)], batch_size)
  }
  fit_learner(learner, feed, epochs, callbacks, verbose, resumed)
}

training_row_count <- function(rows, validation_split) {
  count <- floor((1 - validation_split) * rows + 1e-9)
  if (count == 0) {
    stop_argument("validation_split leaves none of the %.0f rows to train on", rows)
  }
  count
}

# A data set in buffers on the learner's device, so that a step's only argument is row numbers.
resident_table <- function(learner, data, name) {
  place <- learner$network$place
  buffers <- with_place(place, lapply(data, as_buffer))
  are_logical <- field_of_each(data, "is_logical", NA)
  fetch <- function(rows) {
    batch <- lapply(buffers, ag_get_rows, rows - 1)
    replace(batch, are_logical, lapply(batch[are_logical], is_true))
  }
  least <- if (needs_two_samples(learner$network$graph)) 2L else 1L
  list(
    run = function(rows, batch_size, training, progress) {
      step <- batch_function(learner, training, name, fetch, buffers)
      ends <- c(0, batch_ends(length(rows), batch_size, least))
      run_scored_batches(
        learner,
        take = \(i) step(rows = rows[(ends[i] + 1):ends[i + 1]]), size = \(i) ends[i + 1] - ends[i],
        limit = length(ends) - 1, progress, training
      )
    },
    free = function() with_place(place, lapply(buffers, ag_buffer_free))
  )
}

row_feed <- function(table, inputs, rows, batch_size, shuffle) {
  list(
    steps = ceiling(length(rows) / batch_size),
    train = function(progress) {
      table$run(if (shuffle) rows[sample.int(length(rows))] else rows, batch_size, TRUE, progress)
    },
    calibration = function(is_final) {
      calibration_sample(inputs, rows, batch_size, if (is_final) Inf else sample_rows)
    }
  )
}

row_scorer <- function(table, rows, batch_size) {
  function(progress) table$run(rows, batch_size, FALSE, progress)
}
