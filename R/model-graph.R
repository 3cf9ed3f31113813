# Both kinds of model become one graph: `steps` in an order in which they can run, and the positions
# of its `inputs` and `outputs` among them. A step has
#   type, name, config, trainable   as the layer was declared; `rules` is its row of layer_types()
#   key                             where the model keeps its weights: a layer's index, a node's id
#   position, parents               its own place among the steps, and those of its inputs
#   owner                           the position of the first step with the same weights
#   inputs, input, shape, layouts   what follows from the shapes
#   last_activation, classes        see final_activation() and class_count()
#   pixels                          see classes_together()

model_graph <- function(model) {
  graph <- if (is_sequential(model)) sequential_graph(model) else functional_graph(model)
  types <- layer_types()
  steps <- graph$steps
  for (i in seq_along(steps)) {
    step <- steps[[i]]
    step$position <- i
    step$rules <- types[[known_name(step$type, names(types), "Unknown layer type")]]
    steps[[i]] <- in_layer(step$name, infer_step(step, steps[step$parents], steps[[step$owner]]))
  }
  graph$steps <- steps
  graph$demands <- input_demands(graph)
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

infer_step <- function(step, parents, owner) {
  step$inputs <- lapply(parents, `[[`, "shape")
  if (length(step$inputs) > 0L) step$input <- step$inputs[[1L]]
  if (step$type == "onnx") step$rules$activates <- !is.null(step$config$activation)
  step$shape <- as.integer(step$rules$shape(step))
  step$layouts <- step$rules$layouts(step)
  for (name in step$config[["frozen_weights"]]) step$layouts[[name]]$is_frozen <- TRUE
  if (step$rules$activates && isTRUE(step$config$activation %in% fusable_activations)) {
    step$fused <- step$config$activation
  }
  if (step$type %in% passing_types) {
    step$last_activation <- final_activation(parents[[1L]])
    if (ends_in_softmax(step)) step$classes <- class_count(parents[[1L]])
    step$pixels <- parents[[1L]][["pixels"]]
  } else if (ends_in_softmax(step) && length(step$shape) == 3L && step$type != "conv_2d") {
    step$classes <- step$shape[3L]
    step$pixels <- channel_area(step$shape)
  }
  if (step$owner != step$position && !identical(weight_dims(step), weight_dims(owner))) {
    stop_shape(
      "its weights are shared, but its inputs are %s and %s",
      shape_label(owner$input), shape_label(step$input)
    )
  }
  step
}

weight_dims <- function(step) lapply(step$layouts, `[[`, "dims")

# In a prediction, these pass on their input's values in their order.
passing_types <- c("flatten", "reshape", "dropout")

# The activation that a step's values last went through; NULL if that says nothing about them.
final_activation <- function(step) {
  step$last_activation %||% if (step$rules$activates) step$config$activation %||% "linear"
}

ends_in_softmax <- function(step) identical(final_activation(step), "softmax")

# How many values of a step's output make one distribution.
class_count <- function(step) {
  step$classes %||% if (ends_in_softmax(step)) fastest_size(step$shape) else prod(step$shape)
}

# Losses take the classes of a distribution to be adjacent, but in an image with a softmax over its
# channels they are `pixels` apart. This reorders a batch, a tensor or a matrix, so that they are.
classes_together <- function(x, step) {
  pixels <- step[["pixels"]]
  if (is.null(pixels)) {
    x
  } else if (is_tensor(x)) {
    transpose_samples(x, pixels)
  } else {
    matrix(aperm(array(x, c(pixels, step$classes, ncol(x))), c(2L, 1L, 3L)), nrow(x))
  }
}

classes_as_stored <- function(x, step) {
  if (is.null(step[["pixels"]])) x else transpose_samples(x, step$classes)
}

# What the layers that read each input, beyond those that only move it, ask of its values:
#   token_limit      one more than the largest index that it may hold; Inf if it is no embedding's
#   is_mask          whether it is an attention's mask
#   may_be_infinite  as -Inf is in such a mask, or in one that is added to logits
input_demands <- function(graph) {
  count <- length(graph$steps)
  token_limit <- rep(Inf, count)
  is_mask <- must_be_finite <- logical(count)
  for (step in rev(graph$steps)) {
    read <- step$parents
    if (step$type %in% c(passing_types, "permute", "concatenate")) {
      token_limit[read] <- pmin(token_limit[read], token_limit[step$position])
      is_mask[read] <- is_mask[read] | is_mask[step$position]
      must_be_finite[read] <- must_be_finite[read] | must_be_finite[step$position]
    } else if (!step$type %in% c("add", "custom")) {
      mask <- if (step$type == "attention") read[-(1:2)]
      is_mask[mask] <- TRUE
      must_be_finite[setdiff(read, mask)] <- TRUE
      token_limit[read] <- pmin(token_limit[read], step$config$vocab_size %||% Inf)
    }
  }
  demands <- list(token_limit = token_limit, is_mask = is_mask, may_be_infinite = !must_be_finite)
  lapply(demands, `[`, graph$inputs)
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
  types <- field_of_each(nodes, "node_type")
  for (node in nodes[types == "input" & !ids %in% field_of_each(model$inputs, "id")]) {
    stop_argument("the outputs need %s, which is not among the inputs", quoted(node_name(node)))
  }
  positions <- \(nodes) match(field_of_each(nodes, "id"), ids)
  parents <- lapply(nodes, `[[`, "parents")
  children <- factor(rep(seq_along(nodes), lengths(parents)), seq_along(nodes))
  parents <- unname(split(positions(do.call(c, parents)), children))
  sharing <- vapply(nodes, sharing_key, "")
  owners <- match(sharing, sharing)
  is_frozen <- vapply(nodes, \(node) isFALSE(node$trainable), NA) |
    ids %in% names(Filter(isFALSE, model$frozen_nodes))
  is_rms <- types == "batch_norm" & vapply(held_weights(model, ids), is_rms_form, NA)[owners]
  configs <- lapply(nodes, `[[`, "config")
  for (i in which(owners %in% owners[ids %in% model$fixed_statistics])) {
    configs[[i]]$fixed_stats <- TRUE
  }
  for (i in which(ids %in% names(model$frozen_weights))) {
    configs[[i]]$frozen_weights <- model$frozen_weights[[ids[i]]]
  }
  steps <- Map(
    list,
    type = replace(types, is_rms, "rms_norm"), name = vapply(nodes, node_name, ""),
    config = configs, trainable = !owners %in% owners[is_frozen], key = ids, parents = parents,
    owner = owners, USE.NAMES = FALSE
  )
  list(steps = steps, inputs = positions(model$inputs), outputs = positions(model$outputs))
}

# In release 0.9.0 and the CRAN package, a functional model's batch_norm was an RMS norm. Weights
# from there have no running statistics, and are right only for that.
is_rms_form <- function(weights) {
  !is.null(weights[["gamma"]]) && !any(c("running_mean", "running_var") %in% names(weights))
}

# An input that no output uses is still one that callers pass.
model_nodes <- function(model) nn_topo_sort(c(model$outputs, model$inputs))

output_names <- function(model) {
  if (is_sequential(model)) "output" else make.unique(vapply(model$outputs, node_name, ""), "_")
}

# Of one forward pass over one sample, in the products with weights.
multiply_adds <- function(graph) {
  sum(vapply(graph$steps, function(step) {
    shape <- if (step$type %in% c("lstm", "gru", "conv_2d_transpose")) step$input else step$shape
    sizes <- vapply(step$layouts, \(layout) layout$transposed * prod(layout$dims), 0)
    sum(sizes) * prod(utils::head(shape, -1L))
  }, 0))
}
