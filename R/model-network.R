# A network is a model's graph with tensors: the part that runs. It is an environment of
#   graph, place   `place` is NULL for one that follows ag_device()
#   handles        for each step, the weights that it owns
#   tensors        for each step, what its forward function gets: weights and constants
#   captures       its recorded functions, by name

# `weights` has a list of handles or vectors for each step; what it lacks is drawn. Unless the
# network `copies`, it uses the handles' own tensors, and must never write to them.
new_network <- function(graph, place, weights, copies) {
  for (step in graph$steps) {
    names <- step$config[intersect(c("activation", "recurrent_activation"), names(step$config))]
    in_layer(step$name, lapply(names, activation_named))
  }
  network <- list2env(list(graph = graph, place = place, captures = list()), parent = emptyenv())
  in_place_of(network, {
    network$handles <- Map(own_weights, graph$steps, weights, copies)
    network$tensors <- lapply(graph$steps, function(step) {
      constants <- lapply(step$rules$constants(step), state_tensor)
      c(lapply(network$handles[[step$owner]], tensor_behind), constants)
    })
  })
  network
}

in_place_of <- function(network, expr) {
  if (is.null(network$place)) expr else with_place(network$place, expr)
}

own_weights <- function(step, weights, copies) {
  if (step$owner != step$position) {
    return(list())
  }
  Map(function(layout, name) {
    given <- weights[[name]] %||% initial_values(layout)
    is_handle <- is_weight_handle(given)
    if (is_handle && !copies) {
      return(given)
    }
    value <- if (is_handle) tensor_behind(given) else as_engine_matrix(as.double(given), layout)
    is_trained <- step$trainable && !layout$is_statistic
    weight_handle(if (is_trained) ag_param(value) else state_tensor(value), layout)
  }, step$layouts, as.character(names(step$layouts)))
}

model_weights <- function(model, graph) {
  lapply(graph$steps, function(step) {
    if (length(step$layouts) > 0L && step$owner == step$position) stored_weights(model, step)
  })
}

copy_network <- function(network, place = network$place) {
  new_network(network$graph, place, network$handles, copies = TRUE)
}

# Each weight once, named <layer>_<weight>.
network_weights <- function(network) {
  owners <- weight_owners(network$graph)
  by_layer <- Map(function(owner, layer) {
    tensors <- lapply(network$handles[[owner]], tensor_behind)
    stats::setNames(tensors, paste0(layer, "_", names(tensors)))
  }, owners, names(owners))
  Reduce(c, by_layer, list())
}

trained_weights <- function(network) Filter(\(x) x$requires_grad, network_weights(network))

# Gives every step's `values`, and its `logits`, which are those before any softmax.
run_network <- function(network, inputs, training, steps = network$graph$steps) {
  values <- logits <- vector("list", length(network$graph$steps))
  values[network$graph$inputs] <- logits[network$graph$inputs] <- inputs
  for (step in steps) {
    if (step$type == "input") next
    x <- if (step$rules$takes_list) values[step$parents] else values[[step$parents]]
    x <- step$rules$forward(x, network$tensors[[step$position]], step, training)
    activated <- x
    if (step$rules$activates && is.null(step$fused)) {
      activate <- activation_named(step$config$activation)
      activated <- by_columns_of(x, class_count(step), activate)
    }
    values[[step$position]] <- activated
    logits[[step$position]] <- if (ends_in_softmax(step)) x else activated
  }
  list(values = values, logits = logits)
}

ends_in_softmax <- function(step) {
  step$rules$activates && identical(step$config$activation, "softmax")
}

# How many adjacent values of a step's output make one distribution.
class_count <- function(step) {
  if (ends_in_softmax(step)) fastest_size(step$shape) else prod(step$shape)
}

# ---- Recorded functions ----

# The function that the network keeps under `name`; `fn` is used only the first time. It records
# once for each batch size, and runs on the network's device whatever ag_device() is.
network_function <- function(network, name, fn, buffers = NULL, optimizer = NULL) {
  if (is.null(network$captures[[name]])) {
    params <- c(Reduce(c, network$tensors, list()), buffers)
    network$captures[[name]] <- new_capture(fn, params, optimizer, NULL, fixes_shapes = FALSE)
  }
  captured <- network$captures[[name]]
  place <- network$place
  function(...) with_place(place, captured(...))
}

free_recordings <- function(network) {
  lapply(network$captures, ag_capture_free)
  network$captures <- list()
}

# ---- Batch normalization's statistics ----

calibration_rows <- 1024L

calibrated_steps <- function(graph) {
  Filter(\(step) step$type == "batch_norm" && !isTRUE(step$config$fixed_stats), graph$steps)
}

# Layer by layer, as each one's input depends on the statistics before it. `batches` holds matrices
# of inputs, and is evaluated only if there is such a layer.
calibrate <- function(network, batches) {
  for (step in calibrated_steps(network$graph)) {
    if (length(batches) == 0L) break
    moments <- lapply(batches, input_moments(network, step))
    gather <- \(name) do.call(cbind, lapply(moments, `[[`, name))
    shares <- proportions(vapply(batches, ncol, 1L))
    mean <- gather("mean") %*% shares
    tensors <- network$tensors[[step$position]]
    tensors$running_mean$data <- mean
    tensors$running_var$data <- (gather("variance") + (gather("mean") - c(mean))^2) %*% shares
  }
}

input_moments <- function(network, step) {
  earlier <- network$graph$steps[seq_len(step$parents)]
  moments <- network_function(network, paste("moments", step$position), function(x) {
    input <- run_network(network, list(x), training = FALSE, earlier)$values[[step$parents]]
    stats::setNames(row_moments(channels_as_rows(input, step$input)), c("mean", "variance"))
  })
  function(batch) moments(x = batch)
}

#' Use a model as a layer of tensors
#'
#' Gives a model's forward pass and parameters in the form of an `ag_*` layer, for training loops of
#' your own: it works on a tape, in a captured function and in [ag_sequential()]. The layer has its
#' own copy of the weights, on the current device.
#'
#' @param model A compiled model.
#' @return An environment with
#' * `$forward(x, ...)`, which takes a tensor `[prod(shape), batch]` for each input, and gives one,
#'   or a named list for several outputs;
#' * `$parameters()`, the weights that are not frozen, with dense ones as `[units, inputs]`;
#' * `$training`, which [ag_train()] and [ag_eval()] set, and which starts as `TRUE`;
#' * `$model()`, a model with the layer's present weights.
#' @examples
#' model <- ggml_default_mlp(2, 1, "regr", hidden_layers = 8) |> ggml_compile(loss = "mse")
#' layer <- ggml_as_layer(model)
#' optimizer <- optimizer_adam(layer$parameters())
#' optimizer$step(backward(with_grad_tape(ag_mse_loss(layer$forward(diag(2)), t(1:2)))))
#' predict(layer$model(), diag(2))
#' @export
ggml_as_layer <- function(model) {
  network <- copy_network(predicting_network(model), place = NULL)
  graph <- network$graph
  self <- new_layer("ggml_model_layer")
  self$forward <- function(x, ...) {
    inputs <- c(list(as_tensor(x)), lapply(list(...), as_tensor))
    sizes <- vapply(graph$steps[graph$inputs], \(step) prod(step$shape), 0)
    rows <- vapply(inputs, nrow, 1L, USE.NAMES = FALSE)
    if (!identical(as.double(rows), sizes)) {
      text <- "the inputs from x on have %s rows, but the model takes %s"
      stop_shape(text, toString(rows), toString(sizes))
    }
    outputs <- run_network(network, inputs, watched(self, "training"))$values[graph$outputs]
    if (length(outputs) == 1L) outputs[[1L]] else stats::setNames(outputs, output_names(model))
  }
  self$parameters <- function() trained_weights(network)
  self$model <- function() {
    model$training_state <- NULL
    with_weights(model, graph, copy_network(network, model$compilation$place)$handles)
  }
  self
}
