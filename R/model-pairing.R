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
  silu = c(-0.28, Inf), gelu = c(-0.17, Inf), hardswish = c(-0.375, Inf)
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
# `sums` of each run of `classes`, with and without those of 0.
label_facts <- function(source, classes) {
  facts <- list(are_flags = TRUE)
  for_each_chunk(source, function(values, rows) {
    found <- range_and_flags(values)
    sums <- .colSums(values, classes, length(values) / classes)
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
  if (loss == "categorical_crossentropy" || (classes > 1L && facts$are_shares && facts$are_whole)) {
    "classes"
  } else if (facts$are_flags || loss == "binary_crossentropy") {
    "flags"
  } else {
    "numbers"
  }
}

# The model as it is for the labels in `data`: a loss that was left open is chosen, and the kinds of
# labels are noted. It stops if a loss cannot learn from them.
with_labels <- function(model, graph, data, prefix = "", heads = model_heads(model)) {
  kinds <- model$label_kinds %||% rep(NA_character_, length(heads))
  for (i in labelled_outputs(data)) {
    output <- graph$steps[[graph$outputs[i]]]
    facts <- label_facts(data[[paste0("y", i)]], class_count(output))
    loss <- heads[[i]]$loss$name
    if (isTRUE(model$open_losses[i])) {
      if (label_kind(facts, loss, class_count(output)) == "classes") {
        loss <- model$compilation$loss[[i]] <- "categorical_crossentropy"
      }
      model$open_losses[i] <- FALSE
    }
    check_pairing(loss, output, facts, label_name(paste0(prefix, "y"), heads, i))
    widening <- c("classes", "flags", "numbers")
    seen <- c(kinds[i], label_kind(facts, loss, class_count(output)))
    kinds[i] <- widening[max(match(seen, widening), na.rm = TRUE)]
  }
  model$label_kinds <- kinds
  model
}

label_name <- function(name, heads, i) {
  if (length(heads) > 1L) sprintf("%s of %s", name, quoted(heads[[i]]$name)) else name
}

check_pairing <- function(loss, output, facts, name) {
  activation <- final_activation(output) %||% ""
  if (class_count(output) == 1L && activation == "softmax") {
    stop_argument("a softmax over one output is always 1; for two classes use a sigmoid")
  }
  spread <- sprintf("%s goes from %g to %g", name, facts$range[1L], facts$range[2L])
  reach <- activation_ranges[[activation]] %||% c(-Inf, Inf)
  if (loss == "categorical_crossentropy") {
    check_categorical(output, facts, name, spread)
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
