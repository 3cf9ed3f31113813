# Metrics are of two sorts. Means over the samples are computed on the device, batch by batch. The
# others, such as AUC and users' functions, are computed in R, from the predictions for all rows.

# Each of these is the mean of a loss; rmse takes its root once all batches are in.
regression_metrics <- c(
  mae = "mae", mean_absolute_error = "mae", mse = "mse", mean_squared_error = "mse", rmse = "mse"
)

metric_names <- c("accuracy", "acc", "auc", "AUC", names(regression_metrics))

# The metrics of one `output` among a model's `outputs`: a list of names and functions, under the
# names that they are reported by. An entry that is named after an output is for that one alone.
metrics_of <- function(metrics, output, outputs) {
  entries <- if (is.function(metrics)) list(metrics) else as.list(metrics)
  labels <- names(entries) %||% character(length(entries))
  found <- Map(entries, labels, f = function(entry, label) {
    if (label %in% outputs) {
      if (label == output) metrics_of(entry, output, NULL)
    } else if (is.function(entry)) {
      stats::setNames(list(entry), if (nzchar(label)) label else "custom")
    } else {
      check(is.character(entry), entry, "names of metrics, or named functions", "metrics")
      as.list(stats::setNames(nm = replace(entry, entry %in% "AUC", "auc")))
    }
  })
  do.call(c, c(list(list()), unname(found)))
}

check_metrics <- function(metrics, outputs) {
  holds <- is.null(metrics) || is.vector(metrics) || is.function(metrics)
  check(holds, metrics, "names of metrics, or named functions")
  chosen <- lapply(outputs, \(output) metrics_of(metrics, output, outputs))
  for (own in chosen) {
    taken <- c("loss", "accuracy", "n_samples", unique(names(Filter(is.character, own))))
    names <- c(unique(taken), names(Filter(is.function, own)))
    if (anyDuplicated(names)) {
      text <- "a function in metrics needs a name of its own, but %s is taken"
      stop_argument(text, quoted(names[anyDuplicated(names)]))
    }
  }
  unknown <- setdiff(unlist(lapply(chosen, Filter, f = is.character)), metric_names)
  if (length(unknown) > 0L) {
    text <- "unsupported metric %s is ignored; use %s, or a function"
    warn_of("ignored", text, quoted(unknown), quoted(metric_names))
  }
  metrics
}

# ---- By batch ----

# The share of right answers: of classes, or of flags, each of which is a yes or a no.
accuracy_value <- function(prediction, y, classes, are_flags = FALSE, emphasis = NULL) {
  if (are_flags || classes == 1L) {
    return(mean_of_real((prediction > 0.5) == (y > 0.5), emphasis))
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

mean_metrics <- function(metrics) {
  intersect(unlist(Filter(is.character, metrics)), names(regression_metrics))
}

metric_values <- function(metrics, prediction, y, emphasis = NULL) {
  chosen <- regression_metrics[if (nrow(prediction) == nrow(y)) mean_metrics(metrics)]
  lapply(chosen, \(loss) loss_value(losses[[loss]], prediction, y, NULL, nrow(y), emphasis))
}

finish_metrics <- function(means) {
  for (name in grep("(^|_)rmse$", names(means))) means[[name]] <- sqrt(means[[name]])
  means
}

# ---- On all rows ----

whole_metrics <- function(metrics) {
  chosen <- Filter(\(metric) is.function(metric) || identical(metric, "auc"), metrics)
  chosen[!duplicated(names(chosen))]
}

# `scored` has matrices: see scored_outputs().
whole_metric_values <- function(metrics, head, output, scored) {
  chosen <- whole_metrics(metrics)
  if (head$kind == "numbers") chosen <- Filter(is.function, chosen)
  Map(chosen, names(chosen), f = function(metric, name) {
    if (!is.function(metric)) {
      return(output_auc(head, output, scored))
    }
    value <- metric(in_rows(scored$value, output_form(output)), in_rows(scored$y, head$form))
    holds <- (is_numeric_data(value) || is_tensor(value)) && length(value) > 0L
    check(holds, value, "numbers", paste("the result of the metric", quoted(name)))
    mean(as.double(value))
  })
}

# The mean over the classes that occur, each against the rest.
output_auc <- function(head, output, scored) {
  classes <- class_count(output)
  by_class <- \(x) matrix(classes_together(as.matrix(x), output), ncol = classes, byrow = TRUE)
  scores <- by_class(scored$logits) # which still differ where a sigmoid has reached 1
  if (ends_in_softmax(output) || isTRUE(head$loss$takes_logits)) scores <- softmax_of_rows(scores)
  labels <- by_class(scored_labels(head$loss, scored, output)) > 0.5
  mask <- scored$mask %||% matrix(1, 1L, ncol(scored$y))
  is_real <- rep(mask != 0, each = length(scores) / length(mask))
  counts <- matrix(is_real, nrow(scores), byrow = TRUE) &
    (head$kind == "flags" | rowSums(labels) > 0) # the others are padding too
  area_of <- \(i) area_under_curve(scores[counts[, i], i], labels[counts[, i], i])
  areas <- vapply(seq_len(classes), area_of, 0)
  mean(areas[!is.nan(areas)])
}

# The chance that a yes scores higher than a no; a tie counts half.
area_under_curve <- function(scores, is_yes) {
  count <- as.double(sum(is_yes))
  above <- sum(rank(scores, na.last = "keep")[is_yes]) - count * (count + 1) / 2
  above / (count * sum(!is_yes))
}
