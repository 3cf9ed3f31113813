#' Freeze layers
#'
#' Frozen weights are neither updated nor decayed. Frozen statistics make a batch normalization
#' layer use its stored mean and variance in training too, and keep them; its
#' `gamma` and `beta` still learn unless they are frozen as well.
#'
#' @param model A model.
#' @param from,to A range of a sequential model's layers. A functional model has no ranges: without
#'   names or prefixes, all of it is selected. In either, `to` may be the name of a layer, or of a
#'   value in an [ONNX layer][ggml_layer_onnx], which selects all that it is computed from.
#' @param layer_names,prefix Names of layers, and beginnings of names. Either overrides the range.
#'   An ONNX layer's weights are selected by their own names, or by those of the values that they go
#'   into directly.
#' @param ... Not used.
#' @return The changed model.
#' @examples
#' summary(ggml_freeze_weights(ggml_default_mlp(4, 3), layer_names = "dense_1"))
#' @export
ggml_freeze_weights <- function(model, from = 1L, to = length(model$layers), layer_names = NULL,
                                prefix = NULL, ...) {
  set_trainable(model, selected_layers(model, from, to, layer_names, prefix, ...), FALSE)
}

#' @rdname ggml_freeze_weights
#' @export
ggml_unfreeze_weights <- function(model, from = 1L, to = length(model$layers), layer_names = NULL,
                                  prefix = NULL, ...) {
  set_trainable(model, selected_layers(model, from, to, layer_names, prefix, ...), TRUE)
}

#' @rdname ggml_freeze_weights
#' @export
ggml_freeze_bn_stats <- function(model, from = 1L, to = length(model$layers), layer_names = NULL,
                                 prefix = NULL, ...) {
  fix_statistics(model, selected_layers(model, from, to, layer_names, prefix, ...), TRUE)
}

#' @rdname ggml_freeze_weights
#' @export
ggml_unfreeze_bn_stats <- function(model, from = 1L, to = length(model$layers), layer_names = NULL,
                                   prefix = NULL, ...) {
  fix_statistics(model, selected_layers(model, from, to, layer_names, prefix, ...), FALSE)
}

# Gives some rows of freezable_parts().
selected_layers <- function(model, from, to, layer_names, prefix, ...) {
  check_model(model)
  if (...length() > 0L) { # without this, a misspelt selection would select everything
    extra <- quoted(parameter_labels(list(...)))
    stop_argument("%s is no argument; select by from and to, layer_names or prefix", extra)
  }
  check(are_all(layer_names, is_one_string), layer_names, "NULL or names of layers")
  check(are_all(prefix, is_one_string), prefix, "NULL or strings")
  if (is_sequential(model) && length(model$layers) == 0L) stop_argument("the model has no layers")
  parts <- freezable_parts(model)
  is_chosen <- if (length(layer_names) + length(prefix) > 0L) {
    match_names(parts$name, layer_names, prefix)
  } else if (is_one_string(to) && isTRUE(all.equal(from, 1))) {
    parts_behind(model, parts, to)
  } else {
    parts$key %in% keys_in_range(model, parts, from, to)
  }
  parts[is_chosen | parts$key %in% parts$key[is_chosen & is.na(parts$weight)], ]
}

# A row for each layer, with its `name` and its `key`, which is its index or its node's id. An ONNX
# layer has more, one for each name that selects a `weight`.
freezable_parts <- function(model) {
  layers <- layers_of_model(model)
  keys <- if (is_sequential(model)) seq_along(layers) else field_of_each(layers, "id")
  names <- names_of_layers(layers)
  inner <- Map(layers, keys, f = function(layer, key) {
    parameters <- layer$config[["onnx"]]$parameters
    names <- Map(c, names(parameters), lapply(parameters, `[[`, "feeds"))
    weight <- rep(names(parameters), lengths(names))
    if (length(names) > 0L) data.frame(key, name = unlist(names, use.names = FALSE), weight)
  })
  whole <- data.frame(key = keys, name = names, weight = NA_character_)
  do.call(rbind, c(list(whole), unname(inner)))
}

keys_in_range <- function(model, parts, from, to) {
  if (!is_sequential(model)) {
    if (!isTRUE(all.equal(list(from, to), list(1, 0)))) {
      warn_of("names", "a functional model has no range from..to, so all its layers are selected")
    }
    return(parts$key)
  }
  count <- length(model$layers)
  if (!is_count(from) || !is_count(to, from) || to > count) {
    text <- "Invalid range for %d layers: from is %s and to is %s"
    stop_argument(text, count, describe(from), describe(to))
  }
  from:to
}

# Whether the layer or ONNX value of that `name` is computed from each of the `parts`.
parts_behind <- function(model, parts, name) {
  graph <- model_graph(model)
  step <- Find(\(step) name %in% c(step$name, step$config[["onnx"]]$graph$edges), graph$steps) %||%
    stop_argument("to is %s, which is neither a layer nor a value in an ONNX layer", quoted(name))
  is_inside <- step$name != name
  behind <- graph$steps[steps_behind(graph, if (is_inside) step$parents else step$position)]
  is_behind <- parts$key %in% unlist(lapply(behind, `[[`, "key"))
  if (is_inside) {
    inner <- step$config$onnx$graph
    weights <- inner$edges[edges_behind(inner, match(name, inner$edges))]
    is_behind <- is_behind | (parts$key == step$key & parts$weight %in% weights)
  }
  is_behind
}

match_names <- function(names, layer_names, prefixes) {
  absent <- setdiff(layer_names, names)
  if (length(absent) > 0L) {
    among <- toString(quoted(unique(names)), width = 600L)
    stop_argument("No layers found with names %s among %s", quoted(absent), among)
  }
  chosen <- names %in% layer_names
  for (prefix in as.character(prefixes)) {
    starts <- startsWith(names, prefix)
    if (!isTRUE(any(starts))) stop_argument("No layer name starts with %s", quoted(prefix))
    chosen <- chosen | starts
  }
  chosen
}

# An ONNX layer lists its frozen weights, also when it is frozen as a whole.
set_trainable <- function(model, parts, trainable) {
  inner <- parts[!is.na(parts$weight), ]
  change <- if (trainable) setdiff else union
  for (key in unique(inner$key)) {
    chosen <- inner$weight[inner$key == key]
    model <- with_frozen_weights(model, key, \(old) change(old, chosen))
  }
  keys <- unique(parts$key[trainable | is.na(parts$weight)])
  with_carrying_ends(set_layers_trainable(model, keys, trainable))
}

# `change` makes the names of a layer's frozen weights from the old ones.
with_frozen_weights <- function(model, key, change) {
  if (is_sequential(model)) {
    old <- model$layers[[key]]$config[["frozen_weights"]]
    model$layers[[key]]$config$frozen_weights <- as.list(change(unlist(old)))
  } else {
    old <- model$frozen_weights[[key]] %||%
      Find(\(node) node$id == key, model_nodes(model))$config[["frozen_weights"]]
    frozen <- as.list(change(unlist(old)))
    model$frozen_weights <- replace(as.list(model$frozen_weights), key, list(frozen))
  }
  model
}

set_layers_trainable <- function(model, selected, trainable) {
  if (is_sequential(model)) {
    model$layers[selected] <- lapply(model$layers[selected], replace, "trainable", trainable)
  } else {
    frozen <- model$frozen_nodes %||% list()
    frozen[selected] <- if (!trainable) FALSE
    model$frozen_nodes <- frozen
  }
  model
}

fix_statistics <- function(model, parts, is_fixed) {
  selected <- unique(parts$key)
  if (is_sequential(model)) {
    norms <- selected[field_of_each(model$layers[selected], "type") == "batch_norm"]
    for (i in norms) model$layers[[i]]$config$fixed_stats <- is_fixed
  } else {
    steps <- Filter(\(step) step$type == "batch_norm", functional_graph(model)$steps)
    norms <- intersect(selected, field_of_each(steps, "key"))
    model$fixed_statistics <- (if (is_fixed) union else setdiff)(model$fixed_statistics, norms)
  }
  if (length(norms) == 0L) {
    stop_argument("there is no batch_norm layer among those selected, so no batch-norm statistics")
  }
  with_carrying_ends(model)
}
