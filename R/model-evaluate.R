#' Score a model
#'
#' Scores the predictions for all rows, with the loss that a fit uses.
#'
#' Accuracy is the share of samples whose most probable class is the right one. For a sigmoid, or
#' for several labels at once, it is the share of outputs that are on the right side of 0.5. Numbers
#' have none.
#'
#' @inheritParams ggml_predict
#' @inheritParams ggml_fit
#' @param x A matrix, array or data frame with one sample in each row; for several inputs, a list.
#' @return A list of `loss`, `accuracy` (or `NA`), `n_samples`, and each compiled metric.
#'   With several outputs, `loss` is the weighted total, and each has its own `<name>_loss` and
#'   `<name>_accuracy`.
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
  data <- labelled_data(model, graph, x, y)
  model <- with_labels(model, graph, data)
  check_metrics_suit(model, graph, data)
  data <- with_sample_weights(data, model, sample_weight, class_weight)
  outputs <- outputs_of_rows(network, data[seq_along(graph$inputs)], batch_size)
  warn_if_unset(network)
  heads <- model_heads(model)
  labels <- read_rows(data[-seq_along(graph$inputs)], seq_len(data$x1$rows))
  scored <- scored_outputs(outputs, labels)
  has_levels <- field_of_each(heads, "name")[lengths(model$class_levels) > 0L]
  score <- function(metrics, head, output, scored) {
    has_accuracy <- grepl("crossentropy", head$loss$name) || head$name %in% has_levels ||
      (head$kind != "numbers" && class_count(output) > 1L)
    scores <- scores_of_matrices(metrics, head, output, scored, has_accuracy)
    if (class_count(output) > 1L) scores$accuracy <- scores[["accuracy"]] %||% NA_real_
    scores
  }
  scores <- joined_scores(graph, heads, model$compilation$metrics, scored, score)
  first <- list(
    loss = scores$loss, accuracy = scores[["accuracy"]] %||% NA_real_, n_samples = data$x1$rows
  )
  c(first, scores[setdiff(names(scores), names(first))])
}

# As outputs_of_run(), in matrices with all samples.
outputs_of_rows <- function(network, inputs, batch_size) {
  forward <- network_function(network, "outputs", function(...) {
    outputs_of_run(run_network(network, list(...), training = FALSE), network$graph)
  })
  lapply(predict_rows(forward, inputs, batch_size), t.default)
}
