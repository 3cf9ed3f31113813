# ---- The network that a model predicts with ----
#
# It is made once and kept here, outside the model, so that saveRDS() of a model holds no recording.
# A model has only a small `cache`, whose finalizer drops the network. Copies of a model share that
# cache, so an entry is used only for a model that still has what the entry was made from.

kept_networks <- new.env(parent = emptyenv())

new_cache <- function() {
  cache <- new.env(parent = emptyenv())
  cache$key <- "none"
  cache$package <- topenv() # R loads it as it reads a saved model, so predict() finds its method
  cache
}

forget_network <- function(cache) {
  if (!is.null(kept_networks[[cache$key]])) rm(list = cache$key, envir = kept_networks)
}

# `fields` is the model without its class, on which `$` is several times as quick.
predicting_network <- function(model, fields = if (is.list(model)) unclass(model)) {
  cache <- fields$compilation$cache
  network <- if (!is.null(cache)) kept_networks[[cache$key]]
  made_from <- list(
    fields$compiled, fields$layers, fields$input_shape, fields$inputs, fields$outputs,
    fields$node_weights, fields$node_weights_data
  )
  if (!is.null(fields$snapshot) && fields$snapshot$is_released) stop_released()
  if (identical(network$made_from, made_from)) network else keep_network(model, made_from)
}

keep_network <- function(model, made_from) {
  check_compiled(model)
  cache <- model$compilation$cache
  graph <- model_graph(model)
  weights <- model_weights(model, graph)
  # What is drawn for a layer without weights is remembered, so that predictions repeat.
  is_drawn <- lengths(weights) == 0L
  layouts <- lapply(graph$steps, \(step) lapply(step$layouts, `[[`, "dims"))
  if (identical(cache$layouts, layouts)) weights[is_drawn] <- cache$drawn[is_drawn]
  network <- new_network(graph, model$compilation$place, weights, copies = FALSE)
  if (!identical(cache$layouts, layouts)) cache$drawn <- vector("list", length(weights))
  cache$drawn[is_drawn] <- network$handles[is_drawn]
  cache$layouts <- layouts

  network$made_from <- made_from
  if (is.null(kept_networks[[cache$key]])) {
    cache$key <- basename(tempfile("network")) # a count would recur in another process
    reg.finalizer(cache, forget_network)
  }
  kept_networks[[cache$key]] <- network
  network
}

# ---- Predicting ----

#' Predict with a model
#'
#' Every row is predicted, whatever the batch size. If the model was fitted on named columns, those
#' of a data frame are matched by name, and others are ignored.
#'
#' @param model A compiled model.
#' @param x A matrix, array or data frame with one sample in each row; for several inputs, a list.
#' @param batch_size How many rows to compute at once.
#' @param matmul_precision `"default"` or `"f32"`. `NULL` is the model's `predict_precision`.
#' @param ... Not used.
#' @return A matrix with a row for each sample, in which an output that is not flat is in storage
#'   order; for several outputs, a list of them. After a fit on a factor, its levels name the
#'   columns.
#'
#'   `ggml_predict_classes()` gives each row's first largest column, counted from 1, or after a fit
#'   on a factor, a factor.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.01) |>
#'   ggml_fit(iris[1:4], iris$Species, epochs = 10, verbose = 0)
#' round(ggml_predict(model, iris[c(1, 150), ]), 2)
#' ggml_predict_classes(model, iris[c(1, 150), ])
#' @export
ggml_predict <- function(model, ...) UseMethod("ggml_predict")

#' @export
ggml_predict.default <- function(model, ...) check_model(model)

#' @rdname ggml_predict
#' @export
ggml_predict.ggml_sequential_model <- function(model, x, batch_size = 32L, matmul_precision = NULL,
                                               ...) {
  if (!missing(...)) chkDots(...)
  if (!missing(batch_size)) as_size(batch_size)
  fields <- unclass(model)
  predict_with(predicting_network(model, fields), fields, x, batch_size, matmul_precision)
}

#' @export
ggml_predict.ggml_functional_model <- ggml_predict.ggml_sequential_model

#' @rdname ggml_predict
#' @export
ggml_predict_classes <- function(model, x, batch_size = 32L) {
  predictions <- ggml_predict(model, x, batch_size)
  levels <- model$class_levels %||% list(NULL)
  if (is.list(predictions)) {
    Map(predicted_classes, predictions, levels)
  } else {
    predicted_classes(predictions, levels[[1L]])
  }
}

predicted_classes <- function(prediction, levels) {
  if (is.null(levels)) {
    return(max.col(prediction, "first"))
  }
  if (ncol(prediction) == 1L) prediction <- cbind(0.5, prediction)
  factor(levels[max.col(prediction, "first")], levels)
}

predict_with <- function(network, model, x, batch_size, precision) {
  if (!is.null(precision)) known_name(precision, precisions, "Unknown matmul_precision")
  if (is.numeric(network$place)) { # the CPU has one precision
    ag_local_mode(matmul_precision = precision %||% model$compilation$predict_precision)
  }
  if (is.null(network$forward)) prepare_to_predict(network)
  predictions <- if (is_ready_batch(x, network$graph$plain_width, batch_size)) {
    list(t.default(with_place(network$place, network$captures$predict(x1 = t.default(x)))))
  } else {
    predict_rows(network, input_sources(model, network$graph, x), batch_size)
  }
  for (i in seq_along(model$class_levels)) {
    levels <- model$class_levels[[i]]
    if (is.null(levels)) next
    if (ncol(predictions[[i]]) == 1L) levels <- levels[2L]
    dimnames(predictions[[i]]) <- list(NULL, levels)
  }
  if (length(predictions) == 1L) predictions[[1L]] else predictions
}

# One batch that needs only transposing. A policy that acts on one row at a time comes this way.
is_ready_batch <- function(x, width, batch_size) {
  sizes <- dim(x)
  is.double(x) && length(attributes(x)) == 1L && length(sizes) == 2L && sizes[2L] == width &&
    sizes[1L] > 0L && sizes[1L] <= batch_size && !anyNA(x)
}

# The number of columns of such a batch; -1 if the model takes none.
plain_width <- function(graph) {
  shape <- graph$steps[[graph$inputs[1L]]]$shape
  is_plain <- all(lengths(list(graph$inputs, graph$outputs, shape)) == 1L) &&
    is.null(token_limit(graph, graph$inputs))
  if (is_plain) shape else -1L
}

prepare_to_predict <- function(network) {
  graph <- network$graph
  network$forward <- network_function(network, "predict", function(...) {
    outputs <- run_network(network, list(...), training = FALSE)$values[graph$outputs]
    if (length(outputs) == 1L) outputs[[1L]] else stats::setNames(outputs, seq_along(outputs))
  })
}

read_rows <- function(sources, rows) lapply(sources, \(source) source$read(rows))

predict_rows <- function(network, inputs, batch_size) {
  count <- inputs$x1$rows
  outputs <- network$graph$steps[network$graph$outputs]
  predictions <- lapply(outputs, \(step) matrix(0, count, prod(step$shape)))
  for (rows in batches_of(seq_len(count), batch_size)) {
    batch <- do.call(network$forward, read_rows(inputs, rows))
    if (!is.list(batch)) batch <- list(batch)
    for (i in seq_along(batch)) predictions[[i]][rows, ] <- t.default(batch[[i]])
  }
  predictions
}

#' Score a model
#'
#' Scores the predictions for all rows. Both cross-entropies clip them to `[1e-7, 1 - 1e-7]`.
#'
#' @inheritParams ggml_predict
#' @inheritParams ggml_fit
#' @return A list of `loss`, `accuracy` (`NA` for one column of numbers), `n_samples`, and each
#'   compiled regression metric. With several outputs, `loss` is the weighted total, and each has
#'   its own `<name>_loss` and `<name>_accuracy`.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.01) |>
#'   ggml_fit(iris[1:4], iris$Species, epochs = 10, verbose = 0)
#' ggml_evaluate(model, iris, iris$Species)
#' @export
ggml_evaluate <- function(model, ...) UseMethod("ggml_evaluate")

#' @rdname ggml_evaluate
#' @export
ggml_evaluate.default <- function(model, x, y, batch_size = 32L, sample_weight = NULL,
                                  class_weight = NULL, ...) {
  chkDots(...)
  batch_size <- as_size(batch_size)
  network <- predicting_network(model)
  graph <- network$graph
  data <- labelled_data(model, graph, x, y) |>
    with_sample_weights(model, sample_weight, class_weight)
  predictions <- predict_with(network, model, x, batch_size, NULL)
  if (!is.list(predictions)) predictions <- list(predictions)
  labelled <- labelled_outputs(data)
  heads <- model_heads(model)
  rows <- seq_len(data$x1$rows)
  scores <- combine_scores(heads[labelled], lapply(labelled, function(i) {
    with_place(cpu_place(fast = FALSE), score_predictions(
      ag_tensor(t(predictions[[i]])), ag_tensor(data[[paste0("y", i)]]$read(rows)),
      weight = if (!is.null(data$weight)) ag_tensor(data$weight$read(rows)),
      output = graph$steps[[graph$outputs[i]]], loss = heads[[i]]$loss,
      metrics = model$compilation$metrics, has_levels = !is.null(model$class_levels[[i]])
    ))
  }))
  first <- list(loss = scores$loss, accuracy = scores$accuracy %||% NA_real_, n_samples = max(rows))
  c(first, scores[setdiff(names(scores), names(first))])
}

score_predictions <- function(prediction, y, weight, output, loss, metrics, has_levels) {
  classes <- class_count(output)
  value <- if (isTRUE(loss$takes_logits) && ends_in_softmax(output)) {
    ag_cross_entropy_loss(prediction, if (is.null(weight)) y else y * weight)
  } else {
    loss_value(loss, prediction, y, weight, classes)
  }
  scores <- list(loss = value)
  if (classes > 1L) {
    scores$accuracy <- accuracy_value(prediction, y, classes)
  } else if (has_levels) {
    scores$accuracy <- ag_mean((prediction > 0.5) == y)
  }
  finish_metrics(lapply(c(scores, metric_values(metrics, prediction, y)), as.double))
}
