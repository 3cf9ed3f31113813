# Both kinds of model become one graph: `steps` in an order in which they can run, and the positions
# of its `inputs` and `outputs` among them. A step has
#   type, name, config, trainable   as the layer was declared; `rules` is its row of layer_types()
#   key                             where the model keeps its weights: a layer's index, a node's id
#   position, parents               its own place among the steps, and those of its inputs
#   owner                           the position of the first step with the same weights
#   inputs, input, shape, layouts   what follows from the shapes

model_graph <- function(model) {
  graph <- if (is_sequential(model)) sequential_graph(model) else functional_graph(model)
  types <- layer_types()
  for (i in seq_along(graph$steps)) {
    step <- graph$steps[[i]]
    step$position <- i
    step$rules <- types[[known_name(step$type, names(types), "Unknown layer type")]]
    graph$steps[[i]] <- in_layer(step$name, infer_step(step, graph$steps))
  }
  graph$plain_width <- plain_width(graph)
  graph
}

field_of_each <- function(items, field, like = "") vapply(items, `[[`, like, field)

# Puts the layer's name in front of an error.
in_layer <- function(name, expr) {
  tryCatch(expr, ggmlR_error = function(error) {
    error$message <- sprintf("layer %s: %s", quoted(name), error$message)
    error$call <- NULL
    stop(error)
  })
}

infer_step <- function(step, steps) {
  step$inputs <- lapply(steps[step$parents], `[[`, "shape")
  if (length(step$inputs) > 0L) step$input <- step$inputs[[1L]]
  step$shape <- as.integer(step$rules$shape(step))
  step$layouts <- step$rules$layouts(step)
  if (step$rules$activates && isTRUE(step$config$activation %in% fusable_activations)) {
    step$fused <- step$config$activation
  }
  dims <- \(step) lapply(step$layouts, `[[`, "dims")
  if (step$owner != step$position && !identical(dims(step), dims(steps[[step$owner]]))) {
    stop_shape(
      "its weights are shared, but its inputs are %s and %s",
      shape_label(steps[[step$owner]]$input), shape_label(step$input)
    )
  }
  step
}

sequential_graph <- function(model) {
  if (length(model$layers) == 0L) stop_argument("the model has no layers")
  if (is.null(model$input_shape)) stop_argument("the model's first layer needs an input_shape")
  config <- list(shape = as_shape(model$input_shape, "input_shape"))
  input <- list(type = "input", name = "input", config = config, parents = integer(), owner = 1L)
  steps <- Map(function(layer, i) {
    if (layer$type == "embedding" && i > 1L) stop_argument("an embedding must be the first layer")
    list(
      type = if (isTRUE(layer$config$as_rms_norm)) "rms_norm" else layer$type,
      name = layer$name, config = layer$config, trainable = !isFALSE(layer$trainable),
      key = i, parents = i, owner = i + 1L
    )
  }, unname(model$layers), seq_along(model$layers))
  list(steps = c(list(input), steps), inputs = 1L, outputs = length(steps) + 1L)
}

functional_graph <- function(model) {
  nodes <- model_nodes(model)
  ids <- field_of_each(nodes, "id")
  positions <- \(nodes) match(field_of_each(nodes, "id"), ids)
  sharing <- vapply(nodes, \(node) node$layer_id %||% node$id, "")
  is_frozen <- vapply(nodes, \(node) isFALSE(node$trainable), NA) |
    ids %in% names(Filter(isFALSE, model$frozen_nodes))
  steps <- Map(function(node, shared) {
    if (node$node_type == "input" && !node$id %in% field_of_each(model$inputs, "id")) {
      stop_argument("the outputs need %s, which is not among the inputs", quoted(node_name(node)))
    }
    list(
      type = if (node$node_type == "batch_norm") "rms_norm" else node$node_type,
      name = node_name(node), config = node$config, trainable = !shared %in% sharing[is_frozen],
      key = node$id, parents = positions(node$parents), owner = match(shared, sharing)
    )
  }, nodes, sharing)
  list(steps = steps, inputs = positions(model$inputs), outputs = positions(model$outputs))
}

# An input that no output uses is still one that callers pass.
model_nodes <- function(model) nn_topo_sort(c(model$outputs, model$inputs))

output_names <- function(model) {
  if (is_sequential(model)) "output" else make.unique(vapply(model$outputs, node_name, ""), "_")
}

# Of one forward pass over one sample, in the products with weights.
multiply_adds <- function(graph) {
  sum(vapply(graph$steps, function(step) {
    shape <- if (step$type %in% c("lstm", "gru")) step$input else step$shape
    sizes <- vapply(step$layouts, \(layout) layout$transposed * prod(layout$dims), 0)
    sum(sizes) * prod(utils::head(shape, -1L))
  }, 0))
}
