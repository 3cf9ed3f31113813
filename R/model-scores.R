# Scores are the losses and metrics of a model's outputs: of one batch, or of all rows.

labelled_outputs <- function(data) {
  as.integer(substring(grep("^y[0-9]+$", names(data), value = TRUE), 2L))
}

# What run_network() gave for the outputs, as one list: value1, logits1, any mask1, value2, ...
outputs_of_run <- function(ran, graph) {
  at <- graph$outputs
  numbered <- \(part, name) stats::setNames(part[at], paste0(name, seq_along(at)))
  masks <- Filter(Negate(is.null), numbered(ran$masks, "mask"))
  c(numbered(ran$values, "value"), numbered(ran$logits, "logits"), masks)
}

# What each output with labels in `data` is scored on, under its position: its `value` and `logits`,
# the labels `y`, and any `weight` and padding `mask`. All have a sample in each column. `ran` is
# from outputs_of_run().
scored_outputs <- function(ran, data) {
  labelled <- labelled_outputs(data)
  lapply(stats::setNames(nm = labelled), function(i) {
    scored <- list(value = ran[[paste0("value", i)]], logits = ran[[paste0("logits", i)]])
    scored$y <- data[[paste0("y", i)]]
    scored$mask <- ran[[paste0("mask", i)]]
    scored$weight <- data[[paste0("weight", i)]] %||% data[["weight"]]
    scored
  })
}

# The scores that `f(metrics, head, output, scored)` gives for those outputs, as one list. With
# several, each has entries of its own, and the loss is their weighted total.
joined_scores <- function(graph, heads, metrics, scored, f) {
  at <- as.integer(names(scored))
  own_metrics <- metrics_by_output(metrics, heads)[at]
  scores <- Map(f, own_metrics, heads[at], graph$steps[graph$outputs[at]], scored)
  heads <- heads[at]
  if (length(heads) == 1L) {
    return(scores[[1L]])
  }
  total <- if ("loss" %in% names(scores[[1L]])) {
    list(loss = Reduce(`+`, Map(\(head, score) head$weight * score$loss, heads, scores)))
  }
  own <- Map(heads, scores, f = function(head, score) {
    stats::setNames(score, paste0(head$name, "_", names(score), recycle0 = TRUE))
  })
  c(total, scores[[1L]][names(scores[[1L]]) == "accuracy"], Reduce(c, own))
}

metrics_by_output <- function(metrics, heads) {
  outputs <- field_of_each(heads, "name")
  lapply(outputs, \(output) metrics_of(metrics, output, outputs))
}

# The scores of one batch, as named scalar tensors of which the first is the loss. If some need all
# rows, what those are computed from follows, under names such as "kept.1.value".
score_batch <- function(network, heads, metrics, batch, training) {
  graph <- network$graph
  ran <- run_network(network, batch[seq_along(graph$inputs)], training)
  scored <- scored_outputs(outputs_of_run(ran, graph), batch)
  scores <- joined_scores(graph, heads, metrics, scored, output_scores)
  c(scores, if (needs_all_rows(heads, metrics, training)) unlist(list(kept = scored)))
}

has_joint_loss <- function(heads) any(vapply(heads, \(head) isTRUE(head$loss$is_joint), NA))

needs_all_rows <- function(heads, metrics, training) {
  has_whole_metrics <- any(lengths(lapply(metrics_by_output(metrics, heads), whole_metrics)) > 0L)
  has_whole_metrics || (!training && has_joint_loss(heads))
}

output_scores <- function(metrics, head, output, scored,
                          has_accuracy = grepl("crossentropy", head$loss$name)) {
  loss <- head$loss
  classes <- class_count(output)
  prediction <- taken <- scored$value
  if (isTRUE(loss$takes_logits) && ends_in_softmax(output)) {
    taken <- scored$logits
  } else if (isTRUE(loss$takes_logits) && is.null(final_activation(output))) {
    taken <- logits_or_logarithms(prediction)
  } else if (!is.null(loss$of_logits) && identical(final_activation(output), "sigmoid")) {
    taken <- scored$logits
    loss$each <- loss$of_logits
  } else if (predicts_logarithms(loss, output)) {
    loss$each <- loss$of_logarithms
    prediction <- exp(prediction)
  }
  y <- scored_labels(loss, scored, output)
  emphasis <- if (!is.null(scored$mask)) step_emphasis(scored$mask, nrow(prediction))
  by_class <- \(x) classes_together(x, output)
  for_loss <- if (isTRUE(loss$takes_logits)) by_class else identity
  ranked <- if (isTRUE(loss$takes_logits)) taken else prediction
  are_flags <- identical(head$kind, "flags")
  c(
    list(loss = loss_value(loss, for_loss(taken), for_loss(y), scored$weight, classes, emphasis)),
    if (has_accuracy) {
      list(accuracy = accuracy_value(by_class(ranked), by_class(y), classes, are_flags, emphasis))
    },
    metric_values(metrics, prediction, y, emphasis)
  )
}

predicts_logarithms <- function(loss, output) {
  !is.null(loss$of_logarithms) && (final_activation(output) %||% "linear") == "linear"
}

# Labels like the output are 0 at its padding, as it is. For classes, that means no class.
scored_labels <- function(loss, scored, output) {
  y <- one_hot_if_tokens(loss, as_tensor(scored$y), output)
  is_masked <- !is.null(scored$mask) && nrow(y) == prod(output$shape)
  if (is_masked) without_padding(y, as_tensor(scored$mask)) else y
}

# The token -1 matches no class, and so is padding. A factor is one-hot already.
one_hot_if_tokens <- function(loss, y, output) {
  if (!isTRUE(loss$takes_tokens) || nrow(y) == prod(output$shape)) {
    return(y)
  }
  classes <- as_reals(positions_along(class_count(output), 1L))
  classes_as_stored(ag_reshape(1 * (classes == ag_reshape(y, 1, -1)), -1, ncol(y)), output)
}

# ---- All rows ----

# As output_scores() and the metrics that need all rows, for matrices, in double precision.
scores_of_matrices <- function(metrics, head, output, scored, ...) {
  with_place(cpu_place(fast = FALSE), {
    scores <- output_scores(metrics, head, output, lapply(scored, ag_tensor), ...)
    c(finish_metrics(lapply(scores, as.double)), whole_metric_values(metrics, head, output, scored))
  })
}

# As run_batches(), for a learner's steps. It completes the means with the scores that need all
# rows.
run_scored_batches <- function(learner, take, size, limit, progress, training) {
  metrics <- learner$model$compilation$metrics
  if (!needs_all_rows(learner$heads, metrics, training)) {
    return(run_batches(take, size, limit, progress, training))
  }
  kept <- list()
  take_and_keep <- function(i) {
    scores <- take(i)
    is_kept <- grepl("^kept[.][0-9]+[.]", names(scores))
    if (any(is_kept)) kept[[i]] <<- scores[is_kept]
    scores[!is_kept]
  }
  ran <- run_batches(take_and_keep, size, limit, progress, training)
  if (ran$steps > 0L && !ran$has_diverged) {
    is_redone <- !training && has_joint_loss(learner$heads)
    score <- if (is_redone) scores_of_matrices else whole_metric_values
    graph <- learner$network$graph
    scores <- with_place(cpu_place(fast = FALSE), {
      joined_scores(graph, learner$heads, metrics, joined_batches(kept), score)
    })
    ran$means[names(scores)] <- as.double(scores)
  }
  ran
}

# From what score_batch() kept of each batch, back to the form of scored_outputs().
joined_batches <- function(kept) {
  names <- do.call(rbind, strsplit(names(kept[[1L]]), ".", fixed = TRUE))
  joined <- lapply(seq_len(nrow(names)), \(i) do.call(cbind, lapply(kept, `[[`, i)))
  split(stats::setNames(joined, names[, 3L]), as.integer(names[, 2L]))
}
