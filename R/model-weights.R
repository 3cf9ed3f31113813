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
  check_memory(prod(layout$dims))
  layout$draw(prod(layout$dims))
}

as_engine_matrix <- function(values, layout) {
  dims <- layout$dims
  if (layout$transposed) t(matrix(values, ncol = last_of(dims))) else matrix(values, dims[1L])
}

# What a fitted model holds for each weight. Only a snapshot's tensors are ever written again. One
# `is_provisional` if it was drawn only because a prediction needed it.
weight_handle <- function(tensor, layout, is_provisional = FALSE) {
  fields <- list(
    tensor = tensor, dims = layout$dims, transposed = layout$transposed,
    is_provisional = is_provisional
  )
  structure(list2env(fields, parent = emptyenv()), class = "ggml_weight")
}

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

# For each of the layers' `keys`, its weights by name, as handles or vectors; an empty list if it
# has none yet. Values that were assigned or loaded come before handles, and a fit removes them.
held_weights <- function(model, keys) {
  field <- function(of_layer, of_model) {
    if (is_sequential(model)) {
      return(lapply(model$layers[keys], `[[`, of_layer))
    }
    unname(as.list(model[[of_model]])[match(keys, names(model[[of_model]]))])
  }
  both <- function(handles, given) {
    given <- Filter(length, as.list(given))
    c(given, handles[setdiff(names(handles), names(given))])
  }
  Map(both, field("weights", "node_weights"), field("weights_data", "node_weights_data"))
}

checked_weights <- function(stored, step) {
  check_stored_weights(stored, step)
  stored[intersect(names(step$layouts), names(stored))]
}

check_stored_weights <- function(stored, step) {
  layer <- quoted(step$name)
  surplus <- setdiff(names(stored), c(names(step$layouts), "h0", "c0", "mask")) # the CRAN package's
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
    check_weight(values, step$layouts[[name]]$dims, sprintf("%s of layer %s", name, layer))
  }
}

check_weight <- function(values, dims, label) {
  is_handle <- is_weight_handle(values)
  if (!is_handle && (!are_numbers(values) || anyNA(values))) {
    stop_argument("%s is damaged: it must hold numbers and no NA", label)
  }
  given <- if (is_handle) values$dims else dim(values)
  count <- prod(given %||% length(values))
  if (count != prod(dims)) {
    stop_shape("%s has %.0f values, but the layer expects %.0f", label, count, prod(dims))
  }
  if (length(given) > 1L && !same_but_for_ones(given, dims)) {
    sizes <- vapply(list(given, dims), paste, "", collapse = "x")
    stop_shape("%s is %s, but the layer expects %s", label, sizes[1L], sizes[2L])
  }
}

# The model with `weights` (a list for each step of the graph) as its only weights.
with_weights <- function(model, graph, weights) {
  steps <- Filter(\(step) length(step$layouts) > 0L, graph$steps)
  keys <- unlist(lapply(steps, `[[`, "key"))
  weights <- weights[field_of_each(steps, "owner", 1L)]
  if (is_sequential(model)) {
    model$layers[keys] <- Map(model$layers[keys], weights, f = function(layer, own) {
      layer$weights_data <- NULL
      layer$weights <- own
      layer
    })
  } else {
    model$node_weights_data <- NULL
    model$node_weights <- stats::setNames(weights, keys)
    model <- with_carrying_ends(model)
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
#' A model that was never fitted shows provisional weights. It predicts with those, and warns that
#' it does. Its first fit draws new ones, unless they have been set.
#'
#' @param model A compiled model.
#' @param weights A list like that from `ggml_get_weights()`. It may leave out layers and weights,
#'   and give a weight as a flat vector. A functional model's batch normalization that gets `gamma`
#'   and `beta` but no running statistics becomes the RMS norm: see [ggml_layer_batch_norm()].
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
  source <- predicting_network(model)
  network <- copy_network(source)
  write_weight_arrays(network, weights)
  owners <- weight_owners(network$graph)
  handles <- network$handles
  for (owner in owners[!names(owners) %in% names(weights)]) {
    if (is_provisional(source$handles[[owner]])) {
      for (each in handles[[owner]]) each$is_provisional <- TRUE
    }
  }
  for (owner in if (!is_sequential(model)) rms_form_owners(source, weights)) {
    layer <- quoted(network$graph$steps[[owner]]$name)
    say("Layer %s got no running statistics, so it is the RMS norm that its weights fit", layer)
    handles[[owner]] <- handles[[owner]][c("gamma", "beta")]
  }
  with_weights(model, network$graph, handles)
}

is_provisional <- function(handles) any(vapply(handles, \(x) isTRUE(x$is_provisional), NA))

# A layer that has statistics of its own keeps them, unless `weights` is a whole model's list.
rms_form_owners <- function(network, weights) {
  owners <- weight_owners(network$graph)
  given <- weights[names(owners)]
  is_whole <- all(lengths(given) > 0L)
  owners[as.logical(Map(owners, given, f = function(owner, given) {
    network$graph$steps[[owner]]$type == "batch_norm" && is_rms_form(given) &&
      (is_whole || is_provisional(network$handles[[owner]]))
  }))]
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
  Map(weights, names(weights), owners[names(weights)], f = function(given, layer, owner) {
    step <- network$graph$steps[[owner]]
    given <- lapply(check_named_among(given, names(step$layouts), paste0("weights$", layer)), \(x) {
      if (is.data.frame(x)) as_plain_matrix(x, layer) else plain_numbers(x)
    })
    check_stored_weights(replace(network$handles[[owner]], names(given), given), step)
    for (name in names(given)) {
      tensor <- network$tensors[[owner]][[name]]
      tensor$data <- as_engine_matrix(as.double(given[[name]]), step$layouts[[name]])
    }
  })
  invisible()
}

check_named_among <- function(x, valid, name) {
  check(is.list(x) && (length(x) == 0L || has_all_names(x)), x, "a named list", name)
  unknown <- setdiff(names(x), valid)
  if (length(unknown) > 0L) {
    stop_argument("%s has %s, which is not among %s", name, quoted(unknown), quoted(valid))
  }
  twice <- anyDuplicated(names(x))
  if (twice) stop_argument("%s has %s twice", name, quoted(names(x)[twice]))
  x
}
