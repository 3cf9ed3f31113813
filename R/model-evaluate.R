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
#' @return A list of `loss`, `accuracy` (or `NA`), `n_samples`, and each compiled regression metric.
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
  data <- with_sample_weights(data, model, sample_weight, class_weight)
  outputs <- outputs_and_logits(network, data[seq_along(graph$inputs)], batch_size)
  warn_if_unset(network)
  labelled <- labelled_outputs(data)
  heads <- model_heads(model)
  whole <- \(source) if (!is.null(source)) ag_tensor(source$read(seq_len(source$rows)))
  scores <- combine_scores(heads[labelled], lapply(labelled, function(i) {
    output <- graph$steps[[graph$outputs[i]]]
    head <- heads[[i]]
    has_accuracy <- grepl("crossentropy", head$loss$name) || !is.null(model$class_levels[[i]]) ||
      (head$kind != "numbers" && class_count(output) > 1L)
    scores <- with_place(cpu_place(fast = FALSE), lapply(FUN = as.double, output_scores(
      head, output, ag_tensor(t(outputs[[i]])), ag_tensor(t(outputs[[length(heads) + i]])),
      whole(data[[paste0("y", i)]]), whole(data$weight), model$compilation$metrics, has_accuracy
    )))
    if (class_count(output) > 1L) scores$accuracy <- scores$accuracy %||% NA_real_
    finish_metrics(scores)
  }))
  first <- list(
    loss = scores$loss, accuracy = scores$accuracy %||% NA_real_, n_samples = data$x1$rows
  )
  c(first, scores[setdiff(names(scores), names(first))])
}

# A matrix for each output, and then one for the logits of each.
outputs_and_logits <- function(network, inputs, batch_size) {
  at <- network$graph$outputs
  forward <- network_function(network, "evaluate", function(...) {
    ran <- run_network(network, list(...), training = FALSE)
    stats::setNames(c(ran$values[at], ran$logits[at]), seq_len(2L * length(at)))
  })
  predict_rows(network, inputs, batch_size, forward, c(at, at))
}
