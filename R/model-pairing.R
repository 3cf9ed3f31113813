# Whether an output, its loss and its labels suit each other. Labels are of one of three kinds:
#   classes   each sample is one of several classes: a factor, one-hot rows, or probabilities
#   flags     each output is a yes or a no of its own
#   numbers   anything else

# What a model has learned from its labels, which no longer holds once its output is another.
label_fields <- c("label_names", "class_levels", "label_kinds")

usual_losses <- c(
  softmax = "categorical_crossentropy", sigmoid = "binary_crossentropy",
  hardsigmoid = "binary_crossentropy"
)

activation_ranges <- list(
  softmax = c(0, 1), sigmoid = c(0, 1), hardsigmoid = c(0, 1), tanh = c(-1, 1), relu = c(0, Inf),
  silu = c(-0.28, Inf), gelu = c(-0.17, Inf), hardswish = c(-0.375, Inf),
  softplus = c(0, Inf), exponential = c(0, Inf)
)

# For each output, final_activation() or "". A functional model's shape errors wait for its first
# use.
output_activations <- function(model) {
  graph <- tryCatch(model_graph(model), ggmlR_error = \(error) NULL)
  if (is.null(graph)) {
    return(character(length(output_names(model))))
  }
  vapply(graph$steps[graph$outputs], \(step) final_activation(step) %||% "", "")
}

# The `range` of the labels in a source, whether they `are_flags` of 0 and 1, and the range of the
# `sums` of each run of `classes`, with and without those of 0. Any `output` has their layout.
label_facts <- function(source, classes, output = NULL) {
  facts <- list(are_flags = TRUE)
  for_each_chunk(source, function(values, rows) {
    found <- range_and_flags(values)
    sums <- .colSums(classes_together(values, output), classes, length(values) / classes)
    facts <<- list(
      range = range(facts$range, found$range), are_flags = facts$are_flags && found$are_flags,
      are_whole = all(facts$are_whole, abs(sums - 1) < 0.02),
      are_whole_or_none = all(facts$are_whole_or_none, abs(sums - 1) < 0.02 | sums == 0)
    )
  })
  facts$are_shares <- facts$range[1L] >= 0 && facts$range[2L] <= 1
  facts
}

label_kind <- function(facts, loss, classes) {
  if (!is.null(losses[[loss]]$kind)) {
    losses[[loss]]$kind
  } else if (!facts$are_like_output) {
    "numbers"
  } else if (classes > 1L && facts$are_shares && facts$are_whole) {
    "classes"
  } else if (facts$are_flags || loss == "binary_crossentropy") {
    "flags"
  } else {
    "numbers"
  }
}

# The model as it is for the labels in `data`: a loss that was left open is chosen, and the kinds
# and forms of the labels are noted. It stops if a loss cannot learn from them.
with_labels <- function(model, graph, data, prefix = "", heads = model_heads(model)) {
  kinds <- model$label_kinds %||% rep(NA_character_, length(heads))
  for (i in labelled_outputs(data)) {
    output <- graph$steps[[graph$outputs[i]]]
    labels <- data[[paste0("y", i)]]
    name <- label_name(paste0(prefix, "y"), heads, i)
    are_like_output <- labels$width == prod(output$shape)
    facts <- if (are_like_output) {
      label_facts(labels, class_count(output), output)
    } else {
      label_facts(labels, 1L)
    }
    facts$are_like_output <- are_like_output
    loss <- heads[[i]]$loss$name
    if (isTRUE(model$open_losses[i])) {
      if (label_kind(facts, loss, class_count(output)) == "classes") {
        loss <- model$compilation$loss[[i]] <- "categorical_crossentropy"
        model$compilation$loss_spec <- loss_spec(model)
      }
      model$open_losses[i] <- FALSE
    }
    check_pairing(loss, output, facts, name, labels)
    model <- with_label_form(model, i, heads[[i]]$loss, output, labels, name)
    widening <- c("classes", "flags", "numbers")
    seen <- c(kinds[i], label_kind(facts, loss, class_count(output)))
    kinds[i] <- widening[max(match(seen, widening), na.rm = TRUE)]
  }
  model$label_kinds <- kinds
  model
}

# Users' functions get labels in the form of the first since the model was compiled.
with_label_form <- function(model, i, loss, output, labels, name) {
  forms <- as.list(model$compilation[["label_forms"]])
  known <- forms[i][[1L]]
  if (is.null(known)) {
    form <- c(labels$form, list(output = output_form(output)))
    if (loss$name == "custom") form$takes_tensors <- takes_tensors(loss$given, form, labels)
    model$compilation$label_forms <- replace(forms, i, list(form))
  } else if (loss$name == "custom" && prod(known$shape) != labels$width) {
    text <- "%s has %.0f values for each sample, but the loss function has been getting %.0f"
    stop_shape(text, name, labels$width, prod(known$shape))
  }
  model
}

label_name <- function(name, heads, i) {
  if (length(heads) > 1L) sprintf("%s of %s", name, quoted(heads[[i]]$name)) else name
}

# What a loss asks of its output, whatever the labels.
check_output <- function(loss, output) {
  width <- prod(output$shape)
  layer <- sprintf("layer %s has %.0f", quoted(output$name), width)
  if (loss$name == "cox" && width != 1) {
    stop_shape("the loss \"cox\" needs one output, the logarithm of the risk, but %s", layer)
  } else if (loss$name == "quantile" && !length(loss$quantiles) %in% c(1, width)) {
    stop_shape("%d quantiles need as many outputs, but %s", length(loss$quantiles), layer)
  } else if (isTRUE(loss$takes_tokens) && class_count(output) == 1L) {
    stop_shape("sparse categorical cross-entropy needs an output for each class, but %s", layer)
  }
}

# Stops unless the `rows` of all labels are whole numbers from `least` to `most`.
check_whole_labels <- function(labels, rows, least, most, complaint) {
  for_each_chunk(labels, function(values, samples) {
    values <- values[rows, ]
    wrong <- values[values < least | values > most | values != trunc(values)]
    if (length(wrong) > 0L) stop_argument("%s has %g", complaint, wrong[1L])
  })
}

check_pairing <- function(loss, output, facts, name, labels) {
  activation <- final_activation(output) %||% ""
  if (class_count(output) == 1L && activation == "softmax") {
    stop_argument("a softmax over one output is always 1; for two classes use a sigmoid")
  }
  spread <- sprintf("%s goes from %g to %g", name, facts$range[1L], facts$range[2L])
  reach <- activation_ranges[[activation]] %||% c(-Inf, Inf)
  if (loss == "categorical_crossentropy") {
    check_categorical(output, facts, name, spread)
  } else if (loss == "sparse_categorical_crossentropy") {
    last <- class_count(output) - 1
    complaint <- sprintf("the classes are 0 to %.0f, and -1 is padding, but %s", last, name)
    check_whole_labels(labels, TRUE, -1, last, complaint)
  } else if (loss == "cox") {
    complaint <- paste("a status is 1 for an event and 0 for a censored time, but", name)
    check_whole_labels(labels, 2L, 0, 1, complaint)
  } else if (loss == "poisson") {
    check_poisson(output, facts, spread, reach)
  } else if (loss == "binary_crossentropy" && !facts$are_shares) {
    stop_argument("binary cross-entropy needs labels from 0 to 1, or a factor, but %s", spread)
  } else if (loss == "binary_crossentropy" && nzchar(activation) && any(reach != 0:1)) {
    text <- "binary cross-entropy needs probabilities, but layer %s has the activation %s, not %s"
    stop_argument(text, quoted(output$name), quoted(activation), quoted("sigmoid"))
  } else if (loss != "custom" && any(facts$range * c(-1, 1) > reach * c(-1, 1))) {
    text <- "%s, but an output with the activation %s stays between %g and %g"
    warn_of("pairing", text, spread, quoted(activation), reach[1L], reach[2L])
  }
}

check_poisson <- function(output, facts, spread, reach) {
  if (facts$range[1L] < 0) {
    stop_argument("the loss \"poisson\" needs counts, which are not negative, but %s", spread)
  } else if (reach[1L] < 0 && reach[1L] > -Inf) {
    stop_argument(
      "the loss \"poisson\" needs a positive mean, but layer %s has the activation %s; use %s",
      quoted(output$name), quoted(final_activation(output)), quoted("exponential")
    )
  }
}

# A metric that suits no output would be left out without a word.
check_metrics_suit <- function(model, graph, data) {
  at <- labelled_outputs(data)
  heads <- model_heads(model)
  metrics <- metrics_by_output(model$compilation$metrics, heads)[at]
  is_unsuited <- \(asks, suits) any(asks) && !any(asks & suits)
  asks_auc <- vapply(metrics, \(own) identical(own[["auc"]], "auc"), NA)
  if (is_unsuited(asks_auc, field_of_each(heads[at], "kind") != "numbers")) {
    stop_argument("the metric \"auc\" needs classes in y: a factor, one-hot rows, or 0 and 1")
  }
  widths <- vapply(graph$steps[graph$outputs[at]], \(step) prod(step$shape), 0)
  are_tokens <- vapply(heads[at], \(head) isTRUE(head$loss$takes_tokens), NA)
  are_alike <- are_tokens | widths == field_of_each(data[paste0("y", at)], "width", 0)
  means <- lapply(metrics, mean_metrics)
  if (is_unsuited(lengths(means) > 0L, are_alike)) {
    stop_argument("the metric %s needs y to have the output's shape", quoted(unlist(means)[1L]))
  }
}

check_categorical <- function(output, facts, name, spread) {
  if (class_count(output) == 1L) {
    stop_argument(paste(
      "categorical cross-entropy is always 0 on one output; use the loss \"mse\" for a number, or",
      "a sigmoid and \"binary_crossentropy\" for two classes"
    ))
  } else if (!facts$are_shares) {
    advice <- "for numbers use no activation and the loss \"mse\""
    text <- "categorical cross-entropy needs a factor or one-hot rows, but %s; %s"
    stop_argument(text, spread, advice)
  } else if (facts$are_flags && !facts$are_whole_or_none) {
    stop_argument(paste(
      "categorical cross-entropy needs one class for each sample, but %s has several in a row;",
      "for several labels at once use a sigmoid and \"binary_crossentropy\""
    ), name)
  } else if (!facts$are_whole_or_none || facts$range[2L] == 0) {
    warn_of("pairing", "the rows of %s do not sum to 1, as categorical cross-entropy expects", name)
  } else if (isTRUE(final_activation(output) %in% c("sigmoid", "hardsigmoid", "tanh"))) {
    text <- "categorical cross-entropy takes the outputs as logits, which %s confines; use %s"
    warn_of("pairing", text, quoted(final_activation(output)), quoted("softmax"))
  }
}
