#' Freeze layers
#'
#' Frozen weights are neither updated nor decayed. Frozen statistics make a batch normalization
#' layer use its stored mean and variance in training too, and keep them; its
#' `gamma` and `beta` still learn unless they are frozen as well.
#'
#' @param model A model.
#' @param from,to A range of a sequential model's layers. A functional model has no ranges: without
#'   names or prefixes, all of it is selected.
#' @param layer_names,prefix Names of layers, and beginnings of names. Either overrides the range.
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

# The indices of a sequential model's layers, or the ids of a functional one's nodes.
selected_layers <- function(model, from, to, layer_names, prefix, ...) {
  check_model(model)
  if (...length() > 0L) { # without this, a misspelt selection would select everything
    extra <- quoted(parameter_labels(list(...)))
    stop_argument("%s is no argument; select by from and to, layer_names or prefix", extra)
  }
  check(are_all(layer_names, is_one_string), layer_names, "NULL or names of layers")
  check(are_all(prefix, is_one_string), prefix, "NULL or strings")
  is_by_name <- length(layer_names) + length(prefix) > 0L
  if (!is_sequential(model)) {
    if (!is_by_name && !isTRUE(all.equal(list(from, to), list(1, 0)))) {
      warn_of("names", "a functional model has no range from..to, so all its layers are selected")
    }
    nodes <- model_nodes(model)
    chosen <- !is_by_name | match_names(vapply(nodes, node_name, ""), layer_names, prefix)
    return(field_of_each(nodes, "id")[chosen])
  }
  count <- length(model$layers)
  if (count == 0L) stop_argument("the model has no layers")
  if (is_by_name) {
    return(which(match_names(field_of_each(model$layers, "name"), layer_names, prefix)))
  }
  if (!is_count(from) || !is_count(to, from) || to > count) {
    text <- "Invalid range for %d layers: from is %s and to is %s"
    stop_argument(text, count, describe(from), describe(to))
  }
  from:to
}

match_names <- function(names, layer_names, prefixes) {
  absent <- setdiff(layer_names, names)
  if (length(absent) > 0L) {
    stop_argument("No layers found with names %s among %s", quoted(absent), quoted(names))
  }
  chosen <- names %in% layer_names
  for (prefix in as.character(prefixes)) {
    starts <- startsWith(names, prefix)
    if (!isTRUE(any(starts))) stop_argument("No layer name starts with %s", quoted(prefix))
    chosen <- chosen | starts
  }
  chosen
}

set_trainable <- function(model, selected, trainable) {
  force(selected)
  if (is_sequential(model)) {
    model$layers[selected] <- lapply(model$layers[selected], replace, "trainable", trainable)
  } else {
    frozen <- model$frozen_nodes %||% list()
    frozen[selected] <- if (!trainable) FALSE
    model$frozen_nodes <- frozen
  }
  model
}

fix_statistics <- function(model, selected, is_fixed) {
  force(selected)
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
  model
}
