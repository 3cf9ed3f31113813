# Classes and probabilities from a model's predictions, which have a sample in each row.

# `f(prediction, output, head, levels)` gets each output's step and what the model knows of it.
for_each_output <- function(predictions, model, graph, f) {
  results <- Map(
    f, if (is.list(predictions)) predictions else list(predictions), graph$steps[graph$outputs],
    model_heads(model), model$class_levels %||% list(NULL)
  )
  if (is.list(predictions)) results else results[[1L]]
}

predicted_classes <- function(prediction, levels) {
  if (ncol(prediction) == 1L) prediction <- cbind(0.5, prediction)
  factor(levels[max.col(prediction, "first")], levels)
}

softmax_of_rows <- function(logits) {
  shares <- exp(logits - logits[cbind(seq_len(nrow(logits)), max.col(logits, "first"))])
  shares / rowSums(shares)
}

has_probabilities <- function(output, head) {
  isTRUE(final_activation(output) %in% names(usual_losses)) ||
    head$loss$name == "binary_crossentropy"
}

stop_not_classes <- function(output) {
  stop_argument(paste(
    "layer %s predicts numbers, not classes; for a yes or a no from one output, compare the",
    "prediction with a threshold"
  ), quoted(output$name))
}

output_classes <- function(prediction, output, head, levels) {
  classes <- class_count(output)
  if (!is.null(levels)) {
    return(predicted_classes(prediction, levels))
  }
  if (ncol(prediction) == 1L || identical(head$kind, "flags")) {
    if (!has_probabilities(output, head) && !identical(head$kind, "flags")) stop_not_classes(output)
    return(drop_single_column(+(prediction > 0.5)))
  }
  are_apart <- head$loss$name == "binary_crossentropy" && !ends_in_softmax(output)
  if (identical(head$kind, "numbers") || (are_apart && is.na(head$kind))) {
    warn_of("pairing", paste(
      "layer %s was not fitted on one class for each sample, so this is only its largest output;",
      "for several labels at once, compare the prediction with a threshold"
    ), quoted(output$name))
  }
  scores <- matrix(classes_together(t(prediction), output), ncol = classes, byrow = TRUE)
  best <- max.col(scores, "first")
  if (ends_in_softmax(output)) best[rowSums(scores) %in% 0] <- NA # a step that is padding
  drop_single_column(matrix(best, nrow(prediction), byrow = TRUE))
}

drop_single_column <- function(x) if (ncol(x) == 1L) c(x) else x

output_probabilities <- function(prediction, output, head, levels) {
  are_shares <- all(prediction >= 0) && all(abs(rowSums(prediction) - 1) < 1e-4)
  if (isTRUE(head$loss$takes_logits) && !ends_in_softmax(output) && ncol(prediction) > 1L) {
    is_done <- is.null(final_activation(output)) && isTRUE(are_shares)
    if (is_done) prediction else softmax_of_rows(prediction)
  } else if (has_probabilities(output, head)) {
    prediction
  } else {
    stop_argument("layer %s gives no probabilities; use type = \"response\"", quoted(output$name))
  }
}
