# A network is a model's graph with tensors: the part that runs. It is an environment of
#   graph, place   `place` is NULL for one that follows ag_device()
#   handles        for each step, the weights that it owns
#   tensors        for each step, what its forward function gets: weights and constants
#   captures       its recorded functions, by name
#   tracks         whether training moves the running statistics; else they are only measured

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
    is_provisional <- length(weights) == 0L
    given <- weights[[name]] %||% initial_values(layout)
    is_handle <- is_weight_handle(given)
    if (is_handle && !copies) {
      return(given)
    }
    value <- if (is_handle) tensor_behind(given) else as_engine_matrix(as.double(given), layout)
    is_trained <- step$trainable && !layout$is_statistic && !isTRUE(layout$is_frozen)
    tensor <- if (is_trained) ag_param(value) else state_tensor(value)
    weight_handle(tensor, layout, is_provisional && !copies)
  }, step$layouts, as.character(names(step$layouts)))
}

model_weights <- function(model, graph) {
  owners <- weight_owners(graph)
  steps <- graph$steps[owners]
  weights <- vector("list", length(graph$steps))
  held <- held_weights(model, unlist(lapply(steps, `[[`, "key")))
  weights[owners] <- Map(checked_weights, held, steps)
  weights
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
  do.call(c, c(list(list()), unname(by_layer)))
}

trained_weights <- function(network) Filter(\(x) x$requires_grad, network_weights(network))

running_statistics <- function(network) {
  weights <- network_weights(network)
  weights[unlist(lapply(network$graph$steps[weight_owners(network$graph)], function(step) {
    field_of_each(step$layouts, "is_statistic", NA)
  }))]
}

# Gives every step's `values`, its `logits`, which are those before a last softmax or sigmoid, and
# its padding mask among the `masks`. `training` may have a value for each step.
run_network <- function(network, inputs, training) {
  steps <- network$graph$steps
  training <- rep_len(training, length(steps))
  values <- logits <- masks <- vector("list", length(steps))
  values[network$graph$inputs] <- logits[network$graph$inputs] <- inputs
  for (step in steps) {
    if (step$type == "input") next
    at <- step$position
    x <- if (step$rules$takes_list) values[step$parents] else values[[step$parents]]
    step$masks <- masks[step$parents]
    if (training[at] && isTRUE(network$tracks)) track_statistics(network, step, x)
    ran <- run_layer(step, x, network$tensors[[at]], training[at])
    values[[at]] <- ran$value
    masks[at] <- list(ran$mask)
    logits[[at]] <- if (!isTRUE(final_activation(step) %in% c("softmax", "sigmoid"))) {
      ran$value
    } else if (step$rules$activates) {
      ran$unactivated
    } else {
      logits[[step$parents]]
    }
  }
  list(values = values, logits = logits, masks = masks)
}

run_layer <- function(step, x, weights, training) {
  # The rules of a network from release 0.9.0 have no mask.
  mask <- if (!is.null(step$rules$mask)) step$rules$mask(x, step)
  cleared <- \(y) if (is.null(mask)) y else without_padding(y, mask)
  value <- unactivated <- cleared(step$rules$forward(x, weights, step, training))
  if (step$rules$activates && is.null(step$fused)) {
    activate <- activation_named(step$config$activation)
    value <- by_columns_of(classes_together(value, step), class_count(step), activate)
    value <- cleared(classes_as_stored(value, step))
  }
  list(value = value, unactivated = unactivated, mask = mask)
}

# ---- Recorded functions ----

# The function that the network keeps under `name`; `fn` is used only the first time. It records
# once for each batch size, and runs on the network's device whatever ag_device() is.
network_function <- function(network, name, fn, buffers = NULL, optimizer = NULL) {
  if (is.null(network$captures[[name]])) {
    params <- c(do.call(c, unname(network$tensors)), list(), buffers)
    network$captures[[name]] <- own_capture(fn, params, optimizer)
  }
  captured <- network$captures[[name]]
  place <- network$place
  function(...) with_place(place, captured(...))
}

free_recordings <- function(network) {
  lapply(network$captures, ag_capture_free)
  network$captures <- list()
}
