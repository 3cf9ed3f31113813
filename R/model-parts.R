#' Parts of a model
#'
#' These take a model apart, and each part keeps its trained weights: to get a hidden layer's
#' values, to split an autoencoder, or to give a fitted model a new *head*, its last layers.
#'
#' A part of a compiled model is compiled too, and can predict at once. If its outputs differ from
#' the model's, it has the default loss. After adding layers, compile it again.
#'
#' The nodes that you built a functional model from have no weights, since a fit gives a new model.
#' Those that you take from the fitted one do: its `$inputs`, its `$outputs`, and the results of
#' `ggml_get_layer()`. A [ggml_model()] that has any of them starts with the fitted weights, for
#' all layers that the two have in common, and what was frozen stays so.
#'
#' @param model A model.
#' @param outputs The layers whose values the part gives, by name or position, or as nodes. By
#'   default the model's own outputs. A sequential model has one.
#' @param inputs The layers whose values the part takes, likewise. They are not in it themselves.
#'   The part also has those of the model's inputs that it still needs.
#' @param index,name A layer's position or its name, but not both.
#' @return `ggml_model_part()` gives a model of the same kind, and `ggml_pop_layer()` one without
#'   the last layer. `ggml_get_layer()` gives a sequential model's layer, which is a list, or a
#'   functional one's node.
#' @seealso [ggml_freeze_weights()], and [ggml_layer_onnx()] to start from an imported model.
#' @examples
#' x <- scale(iris[1:4])
#' autoencoder <- ggml_model_sequential() |>
#'   ggml_layer_dense(2, input_shape = 4, name = "code") |>
#'   ggml_layer_dense(4) |>
#'   ggml_compile(learning_rate = 0.03) |>
#'   ggml_fit(x, x, epochs = 20, verbose = 0)
#' codes <- predict(ggml_model_part(autoencoder, "code"), x)
#' head(predict(ggml_model_part(autoencoder, inputs = "code"), codes), 2)
#'
#' classifier <- ggml_pop_layer(autoencoder) |>
#'   ggml_freeze_weights() |>
#'   ggml_layer_dense(3, activation = "softmax") |>
#'   ggml_compile(learning_rate = 0.03) |>
#'   ggml_fit(x, iris$Species, epochs = 20, verbose = 0)
#' ggml_evaluate(classifier, x, iris$Species)$accuracy
#'
#' # A new head on a functional model.
#' input <- ggml_input(4)
#' output <- ggml_layer_dense(input, 2, name = "code") |> ggml_layer_dense(4)
#' base <- ggml_model(input, output) |>
#'   ggml_compile() |>
#'   ggml_fit(x, x, verbose = 0) |>
#'   ggml_freeze_weights()
#' output <- ggml_get_layer(base, name = "code") |> ggml_layer_dense(3, activation = "softmax")
#' summary(ggml_model(base$inputs, output))
#' @export
ggml_model_part <- function(model, outputs = NULL, inputs = NULL) {
  check_model(model)
  graph <- model_graph(model)
  starts <- if (!is.null(inputs)) step_positions(inputs, model, graph, "inputs")
  ends <- graph$outputs
  if (!is.null(outputs)) ends <- step_positions(outputs, model, graph, "outputs")
  is_kept <- steps_behind(graph, ends, starts)
  if (!all(is_kept[starts]) || any(ends %in% starts)) {
    stop_argument("each of inputs must be a layer that comes before the outputs")
  }
  for (start in starts) warn_of_lost_mask(graph, start)
  starts <- union(starts, graph$inputs[is_kept[graph$inputs]])
  part <- if (is_sequential(model)) {
    sequential_part(model, graph, starts, ends)
  } else {
    functional_part(model, graph, starts, ends)
  }
  known <- match(starts, graph$inputs)
  part$feature_names <- model$feature_names[known]
  part$input_names <- if (!anyNA(known)) model$input_names[known]
  compiled_like(part, model, identical(ends, graph$outputs))
}

#' @rdname ggml_model_part
#' @export
ggml_pop_layer <- function(model) {
  check_model(model)
  if (!is_sequential(model)) {
    if (length(model$outputs) > 1L || length(model$outputs[[1L]]$parents) != 1L) {
      stop_argument("model does not end in a chain of layers; use ggml_model_part()")
    }
    return(ggml_model_part(model, model$outputs[[1L]]$parents))
  }
  count <- length(model$layers)
  if (count == 0L) stop_argument("the model has no layers")
  if (model$compiled && all(lengths(held_weights(model, seq_len(count))) == 0L)) {
    stop_argument("a layer can be removed before a model is compiled, or once it is fitted")
  }
  if (count == 1L) {
    return(ggml_model_sequential())
  }
  part <- model
  part$layers[[count]] <- NULL
  compiled_like(part, model, has_its_outputs = FALSE)
}

#' @rdname ggml_model_part
#' @export
ggml_get_layer <- function(model, index = NULL, name = NULL) {
  check_model(model)
  if (is.null(index) && is.null(name)) stop_argument("give either index or name")
  if (!is.null(index) && !is.null(name)) stop_argument("give index or name, not both")
  layers <- layers_of_model(model)
  names <- names_of_layers(layers)
  if (is.null(index)) {
    index <- match(known_name(name, names, "No layer with name"), names)
  } else if (!is_count(index) || index > length(names)) {
    stop_argument("index %s is out of range for %d layers", describe(index), length(names))
  }
  layer <- layers[[index]]
  if (is_node(layer)) with_carrying_ends(model, list(layer))$outputs[[1L]] else layer
}

layers_of_model <- function(model) if (is_sequential(model)) model$layers else model_nodes(model)

names_of_layers <- function(layers) {
  vapply(layers, \(layer) if (is_node(layer)) node_name(layer) else layer$name, "")
}

# The positions among the graph's steps of the `chosen` layers.
step_positions <- function(chosen, model, graph, name) {
  steps <- if (is_sequential(model)) graph$steps[-1L] else graph$steps
  names <- field_of_each(steps, "name")
  at <- if (is.character(chosen)) {
    match(chosen, names)
  } else if (is.list(chosen)) {
    match(field_of_each(as_nodes(chosen, name), "id"), lapply(steps, `[[`, "key"))
  } else if (are_numbers(chosen)) {
    match(chosen, seq_along(steps))
  }
  holds <- length(at) %in% seq_len(if (is_sequential(model)) 1L else length(steps)) && !anyNA(at)
  among <- paste("among the model's layers,", toString(quoted(names), width = 300L))
  check(holds && !anyDuplicated(at), chosen, among, name)
  if (is.character(chosen) && sum(names %in% chosen) > length(chosen)) {
    stop_argument("%s has a name that several layers share; give a position or a node", name)
  }
  at + is_sequential(model)
}

# Whether the steps at the positions `ends` need each step, when those at the `starts` are given.
steps_behind <- function(graph, ends, starts = NULL) {
  is_needed <- seq_along(graph$steps) %in% ends
  for (at in setdiff(rev(seq_along(is_needed)), starts)) {
    if (is_needed[at]) is_needed[graph$steps[[at]]$parents] <- TRUE
  }
  is_needed
}

warn_of_lost_mask <- function(graph, start) {
  makes_mask <- \(step) step$type == "masking" || isTRUE(step$config$mask_zero)
  step <- graph$steps[[start]]
  before <- graph$steps[steps_behind(graph, start)]
  if (length(step$shape) == 2L && any(vapply(before, makes_mask, NA))) {
    text <- "the part gets the values of %s without their padding mask, so it reads padding as data"
    warn_of("mask", text, quoted(step$name))
  }
}

sequential_part <- function(model, graph, start, end) {
  model$layers <- model$layers[start:(end - 1L)]
  model$input_shape <- graph$steps[[start]]$shape
  model
}

# The nodes after the `starts` are linked again, to new inputs. They keep their ids, under which the
# model has their weights and says what is frozen.
functional_part <- function(model, graph, starts, ends) {
  nodes <- model_nodes(model)
  for (step in graph$steps[steps_behind(graph, ends, starts)]) {
    node <- nodes[[step$position]]
    nodes[[step$position]] <- if (step$position %in% starts && step$type != "input") {
      ggml_input(step$shape, step$name)
    } else {
      relinked(node, nodes[step$parents])
    }
  }
  owners <- field_of_each(graph$steps[field_of_each(graph$steps, "owner", 1L)], "key")
  part <- model
  part[c("inputs", "outputs")] <- list(nodes[starts], nodes[ends])
  kept <- field_of_each(model_nodes(part), "id")
  weights <- stats::setNames(held_weights(model, owners), field_of_each(graph$steps, "key"))
  part$node_weights <- Filter(length, weights[names(weights) %in% kept])
  part$node_weights_data <- NULL
  with_carrying_ends(part)
}

compiled_like <- function(part, model, has_its_outputs) {
  part[c("history", "training_state", "snapshot", if (!has_its_outputs) label_fields)] <- NULL
  if (!model$compiled) {
    return(part)
  }
  if (has_its_outputs) {
    part$compilation$cache <- new_cache()
    return(part)
  }
  kept <- c("optimizer", "weight_decay", "predict_precision", "learning_rate")
  compile <- \(...) ggml_compile(part, backend = ggml_model_backend(model), ...)
  (do.call(compile, model$compilation[kept]))
}
