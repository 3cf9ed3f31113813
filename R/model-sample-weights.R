# Weights of samples, which multiply each sample's loss. They join a data set as the sources
# weight1, weight2, ... for the outputs that have some.

with_sample_weights <- function(data, model, sample_weight, class_weight) {
  if (is.null(sample_weight) && is.null(class_weight)) {
    return(data)
  }
  if (!is.null(sample_weight) && !is.null(class_weight)) {
    stop_argument("give sample_weight or class_weight, not both")
  }
  graph <- model_graph(model)
  heads <- model_heads(model)
  outputs <- graph$steps[graph$outputs]
  labelled <- labelled_outputs(data)
  weights <- if (is.null(class_weight)) {
    weights_by_output(sample_weight, is_plain_list(sample_weight), heads, labelled, "sample_weight")
  } else {
    class_weights_by_output(class_weight, heads, outputs, labelled)
  }
  for (i in which(!vapply(weights, is.null, NA))) {
    labels <- data[[paste0("y", i)]] %||%
      stop_argument("output %s has weights, but no labels", quoted(heads[[i]]$name))
    weight <- plain_numbers(weights[[i]])
    if (!is.null(class_weight)) {
      levels <- model$class_levels[[i]] %||% if (labels$width > 1L) model$label_names[[i]]
      weight <- weights_by_class(weight, labels, levels, heads[[i]], outputs[[i]])
    }
    data[[paste0("weight", i)]] <- weight_source(weight, labels, heads[[i]]$loss)
  }
  data
}

# An entry for each output. A list that `is_by_output` may leave some out; anything else is for the
# `usual` ones.
weights_by_output <- function(weights, is_by_output, heads, usual, name) {
  outputs <- field_of_each(heads, "name")
  if (!is_by_output) {
    replace(vector("list", length(outputs)), usual, list(weights))
  } else if (is.null(names(weights))) {
    per_output(weights, outputs, name)
  } else {
    unname(check_named_among(weights, outputs, name)[outputs])
  }
}

class_weights_by_output <- function(class_weight, heads, outputs, labelled) {
  is_by_output <- is_plain_list(class_weight) && any(lengths(class_weight) > 1L)
  usual <- labelled[as.logical(Map(has_one_class, heads[labelled], outputs[labelled]))]
  if (length(usual) > 1L && !is_by_output) {
    text <- "several outputs have classes, so class_weight must be a list named by output: %s"
    stop_argument(text, quoted(field_of_each(heads[usual], "name")))
  }
  weights_by_output(class_weight, is_by_output, heads, c(usual, labelled)[1L], "class_weight")
}

has_one_class <- function(head, output) {
  width <- prod(output$shape)
  (head$kind == "classes" && class_count(output) == width) || (head$kind == "flags" && width == 1)
}

weight_source <- function(weight, labels, loss) {
  check(are_numbers(weight) && all(is.finite(weight)), weight, "finite numbers", "sample_weight")
  if (isTRUE(loss$is_joint) && any(weight < 0)) stop_argument("sample_weight must not be negative")
  width <- NCOL(weight)
  if (width > 1L && loss$name != "mse") {
    stop_argument("a matrix of sample_weight only applies to mean_squared_error")
  }
  if (NROW(weight) != labels$rows) {
    rule <- if (width > 1L) "needs one row per sample:" else "length must match the samples:"
    stop_shape("sample_weight %s %.0f, not %.0f", rule, labels$rows, NROW(weight))
  }
  if (!width %in% c(1L, labels$width)) {
    stop_shape("sample_weight needs one column per output: %.0f, not %d", labels$width, width)
  }
  array_source(weight, width, "sample_weight")
}

# Classes are named by their levels, or by their numbers from 0.
weights_by_class <- function(class_weight, labels, levels, head, output) {
  if (!has_one_class(head, output)) {
    stop_argument("class_weight needs y to have one class for each sample; see sample_weight")
  }
  weights <- unlist(class_weight)
  check(are_numbers(weights) && has_all_names(weights), class_weight, "numbers named by class")
  classes <- integer(labels$rows)
  for_each_chunk(labels, function(values, rows) {
    classes[rows] <<- if (labels$width > 1) {
      max.col(t(values), "first")
    } else {
      1L + if (head$kind == "flags") values > 0.5 else pmax(values, 0)
    }
  })
  numbers <- as.character(seq_len(max(class_count(output), 2L)) - 1L)
  if (sum(names(weights) %in% numbers) > sum(names(weights) %in% levels) || is.null(levels)) {
    levels <- numbers
  }
  absent <- setdiff(levels[unique(classes)], names(weights))
  if (length(absent) > 0L) {
    stop_argument("class_weight must cover all classes, but lacks %s", quoted(absent))
  }
  check_named_among(as.list(weights), levels, "class_weight")
  unname(weights[levels])[classes]
}
