# Losses and metrics, as functions of tensors with one sample in each column.

# The gradient passes all the same, or a sample that is surely wrong would never be corrected.
clip_probability <- function(p) straight_through(ag_clamp(p, 1e-7, 1 - 1e-7), p)

# `each` gives values whose mean is the loss, so that weights can multiply them; `mean` is the
# engine's own form for when there are none. `classes` is the length of one distribution.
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
  binary_crossentropy = list(aliases = "binary_cross_entropy", each = function(p, y, ...) {
    -(y * log(clip_probability(p)) + (1 - y) * log(clip_probability(1 - p)))
  })
)

loss_named <- function(loss) {
  if (is.function(loss)) {
    return(list(name = "custom", each = function(p, y, ...) {
      value <- loss(p, y)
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

accuracy_value <- function(prediction, y, classes) {
  best <- \(x) ag_argmax(ag_reshape(x, classes, -1), as_tensor = TRUE)
  ag_mean(best(prediction) == best(y))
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
  if ("rmse" %in% names(means)) means[["rmse"]] <- sqrt(means[["rmse"]])
  means
}

# For each output, its name, its loss and that loss's weight in the objective.
model_heads <- function(model) {
  outputs <- output_names(model)
  spread <- function(value, name) {
    if (is.function(value)) value <- list(value)
    is_common <- length(value) == 1L && (is.null(names(value)) || is_sequential(model))
    per_output(if (is_common) rep(unname(value), length(outputs)) else value, outputs, name)
  }
  weights <- spread(model$compilation[["loss_weights"]] %||% 1, "loss_weights")
  unname(Map(function(name, loss, weight) {
    check(is_number(weight) && is.finite(weight), weight, "finite numbers", "loss_weights")
    list(name = name, loss = loss_named(loss), weight = weight)
  }, outputs, spread(model$compilation[["loss"]], "loss"), weights))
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
    output <- graph$steps[[graph$outputs[i]]]
    loss <- heads[[i]]$loss
    y <- batch[[paste0("y", i)]]
    classifies <- isTRUE(loss$takes_logits)
    prediction <- ran$values[[output$position]]
    scored <- if (classifies) ran$logits[[output$position]] else prediction
    c(
      list(loss = loss_value(loss, scored, y, batch[["weight"]], class_count(output))),
      if (classifies) list(accuracy = accuracy_value(scored, y, class_count(output))),
      metric_values(metrics, prediction, y)
    )
  }))
}
