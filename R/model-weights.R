# Weights have two layouts. Users and files see column-major arrays, with a dense weight as
# [in, out]; the engine multiplies by [out, in]. A layout says how to get from one to the other.

weight_layout <- function(dims, draw, transposed = FALSE, is_statistic = FALSE) {
  list(dims = as.integer(dims), draw = draw, transposed = transposed, is_statistic = is_statistic)
}

filled <- function(size, value, ...) weight_layout(size, \(n) rep(value, n), ...)

uniform_layout <- function(dims, limit, transposed = TRUE) {
  weight_layout(dims, \(n) stats::runif(n, -limit, limit), transposed)
}

glorot_layout <- function(inputs, outputs) {
  uniform_layout(c(inputs, outputs), sqrt(6 / (inputs + outputs)))
}

initial_values <- function(layout) {
  check_memory(prod(layout$dims), "the weights")
  layout$draw(prod(layout$dims))
}

as_engine_matrix <- function(values, layout) {
  dims <- layout$dims
  if (layout$transposed) t(matrix(values, ncol = last_of(dims))) else matrix(values, dims[1L])
}

# What a fitted model holds for each weight. Only a snapshot's tensors are ever written again.
weight_handle <- function(tensor, layout) {
  fields <- list(tensor = tensor, dims = layout$dims, transposed = layout$transposed)
  structure(list2env(fields, parent = emptyenv()), class = "ggml_weight")
}

is_weight_handle <- function(x) inherits(x, "ggml_weight")

stop_released <- function() stop_engine("the snapshot has been released", "freed")

tensor_behind <- function(handle) handle$tensor %||% stop_released()

#' @export
as.double.ggml_weight <- function(x, ...) {
  values <- as.matrix(tensor_behind(x))
  as.double(if (x$transposed) t(values) else values)
}

#' @export
print.ggml_weight <- function(x, ...) {
  cat(sprintf("<ggml_weight> %s\n", paste(x$dims, collapse = " x ")))
  invisible(x)
}

# ---- Where a model keeps them ----

# A step's weights by name, as handles or vectors; an empty list if it has none yet. Values that
# were assigned or loaded come before handles, and a fit removes them.
stored_weights <- function(model, step) {
  if (is_sequential(model)) {
    layer <- model$layers[[step$key]]
    handles <- layer[["weights"]]
    given <- layer[["weights_data"]]
  } else {
    handles <- model[["node_weights"]][[step$key]]
    given <- model[["node_weights_data"]][[step$key]]
  }
  given <- Filter(length, as.list(given))
  stored <- c(given, handles[setdiff(names(handles), names(given))])
  check_stored_weights(stored, step)
  stored[intersect(names(step$layouts), names(stored))]
}

check_stored_weights <- function(stored, step) {
  layer <- quoted(step$name)
  surplus <- setdiff(grep("^running_|^b_o$", names(stored), value = TRUE), names(step$layouts))
  if (length(surplus) > 0L) {
    stop_argument("layer %s does not have the saved weight %s", layer, quoted(surplus))
  }
  needed <- names(step$layouts)
  if (!any(startsWith(names(stored) %||% "", "running_"))) {
    needed <- names(Filter(\(layout) !layout$is_statistic, step$layouts))
  }
  if (length(stored) == 0L) needed <- NULL
  for (name in needed) {
    values <- stored[[name]] %||% stop_argument("saved weights lack %s of layer %s", name, layer)
    is_handle <- is_weight_handle(values)
    if (!is_handle && (!is.numeric(values) || anyNA(values))) {
      stop_argument("%s of layer %s is damaged: it must hold numbers and no NA", name, layer)
    }
    count <- if (is_handle) prod(values$dims) else length(values)
    expected <- prod(step$layouts[[name]]$dims)
    if (count != expected) {
      stop_shape(
        "%s of layer %s has %.0f values, but the layer expects %.0f", name, layer, count, expected
      )
    }
  }
}

# The model with `weights` (a list for each step of the graph) as its only weights.
with_weights <- function(model, graph, weights) {
  by_node <- list()
  for (step in graph$steps) {
    if (length(step$layouts) == 0L) next
    if (is_sequential(model)) {
      model$layers[[step$key]]$weights_data <- NULL
      model$layers[[step$key]]$weights <- weights[[step$owner]]
    } else {
      by_node[[step$key]] <- weights[[step$owner]]
    }
  }
  if (!is_sequential(model)) {
    model$node_weights_data <- NULL
    model$node_weights <- by_node
  }
  model$snapshot <- NULL
  if (model$compiled) model$compilation$cache <- new_cache()
  model
}

#' Read and set a model's weights
#'
#' Weights are column-major arrays: a dense layer's `weight` is `[inputs, units]`, a 2-D `kernel`
#' is `[width, height, channels, filters]`, and an embedding is `[dim, vocab_size]`.
#'
#' A model that was never fitted shows the provisional weights that it predicts with. Its first fit
#' draws new ones, unless they have been set.
#'
#' @param model A compiled model.
#' @param weights A list like that from `ggml_get_weights()`. It may leave out layers and weights,
#'   and give a weight as a flat vector.
#' @return `ggml_get_weights()` gives a named list of arrays for each layer that has weights, under
#'   the layer's name. `ggml_set_weights()` gives a new model.
#' @examples
#' model <- ggml_model_sequential() |>
#'   ggml_layer_dense(1, input_shape = 2, name = "line") |>
#'   ggml_compile(loss = "mse") |>
#'   ggml_set_weights(list(line = list(weight = c(2, 3), bias = 1)))
#' ggml_get_weights(model)
#' predict(model, matrix(1, 1, 2))
#' @export
ggml_get_weights <- function(model) weight_arrays(predicting_network(model))

#' @rdname ggml_get_weights
#' @export
ggml_set_weights <- function(model, weights) {
  network <- copy_network(predicting_network(model))
  write_weight_arrays(network, weights)
  with_weights(model, network$graph, network$handles)
}

# The positions of the steps that own weights, under names that are unique.
weight_owners <- function(graph) {
  owns <- \(step) length(step$layouts) > 0L && step$owner == step$position
  owners <- Filter(owns, graph$steps)
  stats::setNames(field_of_each(owners, "position", 1L), make.unique(field_of_each(owners, "name")))
}

weight_arrays <- function(network) {
  as_array <- function(handle) {
    if (length(handle$dims) > 1L) array(as.double(handle), handle$dims) else as.double(handle)
  }
  lapply(weight_owners(network$graph), \(owner) lapply(network$handles[[owner]], as_array))
}

write_weight_arrays <- function(network, weights) {
  owners <- weight_owners(network$graph)
  check_named_among(weights, names(owners), "weights")
  for (layer in names(weights)) {
    step <- network$graph$steps[[owners[[layer]]]]
    given <- check_named_among(weights[[layer]], names(step$layouts), paste0("weights$", layer))
    check_stored_weights(replace(network$handles[[step$position]], names(given), given), step)
    for (name in names(given)) {
      dims <- step$layouts[[name]]$dims
      if (is.array(given[[name]]) && !same_but_for_ones(dim(given[[name]]), dims)) {
        stop_shape(
          "%s of layer %s is %s, but the layer expects %s",
          name, quoted(layer), shape_text(given[[name]]), paste(dims, collapse = "x")
        )
      }
      tensor <- network$tensors[[step$position]][[name]]
      tensor$data <- as_engine_matrix(as.double(given[[name]]), step$layouts[[name]])
    }
  }
}

check_named_among <- function(x, valid, name) {
  check(is.list(x) && (length(x) == 0L || has_all_names(x)), x, "a named list", name)
  unknown <- setdiff(names(x), valid)
  if (length(unknown) > 0L) {
    stop_argument("%s has %s, which is not among %s", name, quoted(unknown), quoted(valid))
  }
  x
}
