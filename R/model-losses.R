# Losses and metrics, as functions of tensors with one sample in each column.

# The gradient passes all the same, or a sample that is surely wrong would never be corrected.
clip_probability <- function(p) straight_through(ag_clamp(p, 1e-7, 1 - 1e-7), p)

# `each` gives values whose mean is the loss, so that weights can multiply them; `mean` is the
# engine's own form for when there are none. `classes` is the length of one distribution.
# `of_logits` is `each` for what goes into a sigmoid, which stays exact where that has reached 1.
losses <- list(
  categorical_crossentropy = list(
    aliases = c("crossentropy", "cross_entropy"),
    takes_logits = TRUE,
    each = function(logits, y, classes) {
      ag_sum(surprises(y, by_columns_of(logits, classes, ag_log_softmax)), 2)
    },
    mean = \(logits, y) ag_softmax_cross_entropy_loss(logits, y)
  ),
  mse = list(
    aliases = "mean_squared_error",
    each = \(p, y, ...) (p - y)^2,
    mean = \(p, y) ag_mse_loss(p, y)
  ),
  mae = list(aliases = "mean_absolute_error", each = \(p, y, ...) abs(p - y)),
  huber = list(aliases = "huber_loss", each = \(p, y, ...) ag_huber_loss(p, y, 1, "none")),
  binary_crossentropy = list(
    aliases = "binary_cross_entropy",
    each = \(p, y, ...) -(y * log(clip_probability(p)) + (1 - y) * log(clip_probability(1 - p))),
    of_logits = function(logits, y, ...) {
      surprises(y, -ag_softplus(-logits)) + surprises(1 - y, -ag_softplus(logits))
    }
  )
)

loss_named <- function(loss) {
  if (is.function(loss)) {
    return(list(name = "custom", each = function(p, y, ...) {
      value <- watch(loss)(p, y)
      check(is_tensor(value), value, "an ag_tensor", "the result of the loss function")
    }))
  }
  spellings <- Map(c, names(losses), lapply(losses, `[[`, "aliases"))
  known_name(loss, unlist(spellings, use.names = FALSE), "Unsupported loss")
  name <- names(Filter(\(names) loss %in% names, spellings))
  c(list(name = name), losses[[name]])
}

loss_value <- function(loss, prediction, y, weight, classes) {
  if (is.null(weight) && !is.null(loss$mean) && classes == nrow(y)) {
    return(loss$mean(prediction, y))
  }
  each <- loss$each(prediction, y, classes)
  if (!is.null(weight) && ncol(each) != ncol(y)) {
    stop_argument("with weights, the loss function must give a column for each sample")
  }
  ag_mean(if (is.null(weight)) each else each * weight)
}

# The share of right answers: of classes, or of flags, each of which is a yes or a no.
accuracy_value <- function(prediction, y, classes, are_flags = FALSE) {
  if (are_flags || classes == 1L) {
    return(ag_mean((prediction > 0.5) == (y > 0.5)))
  }
  columns <- \(x) ag_reshape(x, classes, -1)
  best <- \(x) ag_argmax(columns(x), as_tensor = TRUE)
  is_right <- best(prediction) == best(y)
  if (classes == nrow(y)) {
    return(ag_mean(is_right))
  }
  is_labelled <- ag_sum(columns(y), 2) != 0 # a step of a sequence that has no class is padding
  ag_sum(is_right * is_labelled) / ag_maximum(ag_sum(is_labelled), 1)
}

# An output with no activation of its own, such as a custom layer's, may end in a softmax too.
logits_or_logarithms <- function(x) {
  is_distribution <- abs(ag_sum(abs(x), 2) - 1) + abs(ag_sum(x, 2) - 1) < 1e-4
  are_all <- ag_sum(!is_distribution) == 0
  ag_where(are_all, log(clip_probability(ag_where(are_all, x, 1))), x)
}

# Each metric is the mean of a loss; rmse takes its root once all batches are in.
regression_metrics <- c(
  mae = "mae", mean_absolute_error = "mae", mse = "mse", mean_squared_error = "mse", rmse = "mse"
)

metric_values <- function(metrics, prediction, y) {
  chosen <- regression_metrics[intersect(metrics, names(regression_metrics))]
  lapply(chosen, \(loss) loss_value(losses[[loss]], prediction, y, NULL, nrow(y)))
}

finish_metrics <- function(means) {
  for (name in grep("(^|_)rmse$", names(means))) means[[name]] <- sqrt(means[[name]])
  means
}

# For each output, its name, its loss, that loss's weight in the objective, and its kind of labels.
model_heads <- function(model) {
  outputs <- output_names(model)
  spread <- function(value, name) {
    if (is.function(value)) value <- list(value)
    is_common <- length(value) == 1L && (is.null(names(value)) || is_sequential(model))
    per_output(if (is_common) rep(unname(value), length(outputs)) else value, outputs, name)
  }
  weights <- spread(model$compilation[["loss_weights"]] %||% 1, "loss_weights")
  unname(Map(function(name, loss, weight, kind) {
    check(is_number(weight) && is.finite(weight), weight, "finite numbers", "loss_weights")
    list(name = name, loss = loss_named(loss), weight = weight, kind = kind)
  }, outputs, spread(model$compilation[["loss"]], "loss"), weights, model$label_kinds %||% NA))
}

# Joins the scores of the outputs that have labels; with several, each also has entries of its own.
combine_scores <- function(heads, scores) {
  if (length(heads) == 1L) {
    return(scores[[1L]])
  }
  total <- Reduce(`+`, Map(\(head, score) head$weight * score$loss, heads, scores))
  own <- Map(\(head, x) stats::setNames(x, paste0(head$name, "_", names(x))), heads, scores)
  c(list(loss = total), scores[[1L]][names(scores[[1L]]) == "accuracy"], Reduce(c, own))
}

labelled_outputs <- function(data) {
  as.integer(substring(grep("^y[0-9]+$", names(data), value = TRUE), 2L))
}

# The scores of one batch, as named scalar tensors of which the first is the loss.
score_batch <- function(network, heads, metrics, batch, training) {
  graph <- network$graph
  ran <- run_network(network, batch[seq_along(graph$inputs)], training)
  labelled <- labelled_outputs(batch)
  combine_scores(heads[labelled], lapply(labelled, function(i) {
    at <- graph$outputs[i]
    is_scored_on_classes <- grepl("crossentropy", heads[[i]]$loss$name)
    output_scores(
      heads[[i]], graph$steps[[at]], ran$values[[at]], ran$logits[[at]], batch[[paste0("y", i)]],
      batch[["weight"]], metrics, is_scored_on_classes
    )
  }))
}

output_scores <- function(head, output, prediction, logits, y, weight, metrics, has_accuracy) {
  loss <- head$loss
  classes <- class_count(output)
  scored <- prediction
  if (isTRUE(loss$takes_logits) && ends_in_softmax(output)) {
    scored <- logits
  } else if (isTRUE(loss$takes_logits) && is.null(final_activation(output))) {
    scored <- logits_or_logarithms(prediction)
  } else if (!is.null(loss$of_logits) && identical(final_activation(output), "sigmoid")) {
    scored <- logits
    loss$each <- loss$of_logits
  }
  are_flags <- identical(head$kind, "flags")
  ranked <- if (isTRUE(loss$takes_logits)) scored else prediction
  c(
    list(loss = loss_value(loss, scored, y, weight, classes)),
    if (has_accuracy) list(accuracy = accuracy_value(ranked, y, classes, are_flags)),
    metric_values(metrics, prediction, y)
  )
}
