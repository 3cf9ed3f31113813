#' Fine-tune an ONNX model
#'
#' Makes an imported model a layer, whose weights are parameters like any other layer's. Add a new
#' head, freeze what should stay, and then fit, save or [export][onnx_export] the whole. To drop
#' the old head, load the file with `onnx_load(path, outputs = )`, and a name from
#' [onnx_graph_info()].
#'
#' @section Shapes:
#' The layer takes the data that [predict()][predict.onnx_model] takes, such as images
#' `[N, channels, height, width]`. Given the shape `c(height, width, channels)`, it takes images as
#' the other layers have them. It accepts any batch size, even if the file's is fixed. All other
#' sizes must be known beforehand, so operators such as `NonZero` have to be cut off.
#'
#' @section Weights:
#' [ggml_get_weights()] gives them under the file's names, with their axes reversed. They are the
#' stored numbers that products, convolutions, normalizations, look-ups and sums use. Masks, single
#' numbers, divisors and quantized weights stay as they are. What the file stores once is one
#' weight, and PyTorch's `dynamo=True` does that to small weights that are equal, as in an untrained
#' model.
#'
#' The layer always computes as in inference: it has no dropout, and batch normalization keeps its
#' statistics. Exporters often fold it into the convolution before it. [ggml_freeze_weights()]
#' selects within it, by the names of weights or of values.
#'
#' @param model A sequential model, a node, or for several inputs a list of nodes, in the order of
#'   [onnx_inputs()] or named like them.
#' @param onnx A model from [onnx_load()] with one output. Its device and `dtype` are not used.
#' @param input_shape For the first layer of a sequential model; by default the file's.
#' @param channels_first Whether the output has its channels first. They are then moved to the end,
#'   where pooling and other layers expect them. By default that holds if a convolution or a
#'   pooling gave the output its axes.
#' @inheritParams ggml_layer_dense
#' @inherit ggml_layer_dense return
#' @examples
#' path <- system.file("extdata", "linear.onnx", package = "ggmlR")
#' trunk <- onnx_load(path, "cpu", outputs = "sum")
#' x <- scale(iris[1:3])
#' model <- ggml_model_sequential() |>
#'   ggml_layer_onnx(trunk, trainable = FALSE) |>
#'   ggml_layer_dense(3, activation = "softmax") |>
#'   ggml_compile(learning_rate = 0.05) |>
#'   ggml_fit(x, iris$Species, epochs = 10, verbose = 0)
#'
#' # Then all of it, more gently.
#' model <- ggml_unfreeze_weights(model) |>
#'   ggml_compile(learning_rate = 0.01) |>
#'   ggml_fit(x, iris$Species, epochs = 10, verbose = 0)
#' ggml_evaluate(model, x, iris$Species)$accuracy
#' onnx_export(model, tempfile(fileext = ".onnx"))
#' @export
ggml_layer_onnx <- function(model, onnx, input_shape = NULL, channels_first = NULL, name = NULL,
                            trainable = TRUE) {
  check(inherits(onnx, "onnx_model"), onnx, "a model from onnx_load()")
  check(is.null(channels_first) || is_flag(channels_first), channels_first, "NULL, TRUE or FALSE")
  check_layer_name(name)
  graph <- onnx_graph_of(onnx)
  imported <- with_layer_axes(as_trainable(graph), channels_first)
  weights <- imported$values
  imported$values <- NULL # they are the model's to hold
  if (length(weights) == 0L && as_switch(trainable)) {
    warn_of("no_effect", "onnx has no weights that can be trained: see ?ggml_layer_onnx")
  }
  frozen <- as.list(if (!as_switch(trainable)) names(weights))
  config <- with_own_activation(list(onnx = imported, frozen_weights = frozen))
  if (!is_sequential(model)) {
    parents <- onnx_parents(model, graph)
    config$onnx$follows_layer <- field_of_each(parents, "node_type") != "input"
    node <- new_node("onnx", config, parents, name %||% next_name("onnx"), TRUE)
    return(carrying(node, new_cargo(list(node), list(list(weights = weights)))))
  }
  if (length(graph$inputs) > 1L) {
    text <- "onnx has the inputs %s, so model must be a list of nodes: see ggml_input()"
    stop_argument(text, quoted(names(graph$inputs)))
  }
  config$onnx$follows_layer <- length(model$layers) > 0L
  own_shape <- if (!config$onnx$follows_layer) layer_shape(graph$inputs[[1L]]$shape[-1L])
  model <- append_layer(model, "onnx", config, name, TRUE, input_shape %||% own_shape)
  model$layers[[length(model$layers)]]$weights_data <- weights
  model
}

onnx_parents <- function(model, graph) {
  parents <- as_nodes(model)
  inputs <- names(graph$inputs)
  labels <- if (!is_node(model)) names(model)
  if (length(parents) != length(inputs) || !setequal(labels %||% inputs, inputs)) {
    stop_argument("model must have a node for each input of onnx, which are %s", quoted(inputs))
  }
  parents[match(inputs, labels %||% inputs)]
}

with_layer_axes <- function(trainable, channels_first) {
  is_convolved <- convolved_edges(trainable$graph)
  shape <- output_sample_shape(trainable)
  c(trainable, list(
    shape = layer_shape(shape), rank = length(shape),
    channels_first = channels_first %||% is_convolved[trainable$graph$outputs],
    is_convolved = is_convolved[input_edges(trainable$graph)]
  ))
}

# A last sigmoid or softmax becomes the layer's activation, so that it decides the loss, which then
# gets the logits.
with_own_activation <- function(config) {
  graph <- config$onnx$graph
  writer <- \(edge) Position(\(node) edge %in% node$outputs, graph$nodes)
  at <- writer(graph$outputs)
  while (graph$ops[at] %in% "Identity") at <- writer(graph$nodes[[at]]$inputs)
  is_softmax <- graph$ops[at] %in% "Softmax" && config$onnx$rank == 1L &&
    (graph$nodes[[at]]$attributes$axis %||% 1) %in% c(1, -1)
  if (is_softmax || graph$ops[at] %in% "Sigmoid") {
    config$activation <- tolower(graph$ops[at])
    config$onnx$graph$outputs <- graph$nodes[[at]]$inputs
  }
  config
}

# A layer's sample has one to three axes. Any other is flat.
layer_shape <- function(shape) as.integer(if (length(shape) %in% 1:3) shape else prod(shape))

# A layer's axis for each of ONNX's, for a sample of that `rank`.
onnx_axes <- function(rank, channels_first) {
  if (channels_first) c(rank, seq_len(rank - 1L)) else seq_len(rank)
}

# Those axes for each of a step's inputs. Data has the file's order if its shape allows. Another
# layer's output has its channels last, which matters if both orders fit, as for 8 x 8 x 8.
onnx_input_axes <- function(step) {
  onnx <- step$config$onnx
  inputs <- onnx$graph$inputs
  are_moved <- onnx$follows_layer & onnx$is_convolved
  Map(step$inputs, inputs, names(inputs), are_moved, f = function(shape, input, name, is_moved) {
    wanted <- layer_shape(input$shape[-1L])
    orders <- lapply(c(is_moved, !is_moved), onnx_axes, rank = length(shape))
    Find(\(axes) same_but_for_ones(shape[axes], wanted), orders) %||% stop_shape(
      "its input %s must be %s, not %s", quoted(name), shape_label(wanted), shape_label(shape)
    )
  })
}

# Moves the axes of each sample from one order to another. Both list them fastest first.
with_axes_moved <- function(x, shape, from, to) {
  order <- c(match(to, from), length(shape) + 1L)
  if (is.unsorted(order)) permute_axes(x, c(shape[from], ncol(x)), order, nrow(x)) else x
}

onnx_layer_type <- layer_type(
  shape = function(step) {
    onnx <- step$config$onnx
    onnx_input_axes(step)
    onnx$shape[order(onnx_axes(length(onnx$shape), onnx$channels_first))]
  },
  layouts = function(step) {
    parameters <- step$config$onnx$parameters
    Map(parameters, names(parameters), f = function(parameter, name) {
      lost <- \(count) stop_argument("layer %s has lost %s", quoted(step$name), quoted(name))
      dims <- if (length(parameter$shape) > 0L) rev(parameter$shape) else 1L
      weight_layout(dims, lost, parameter$has_units, parameter$is_statistic)
    })
  },
  forward = function(x, w, step, training) {
    onnx <- step$config$onnx
    inputs <- Map(x, step$inputs, onnx_input_axes(step), f = function(x, shape, axes) {
      with_axes_moved(x, shape, storage_axes(shape), rev(axes))
    })
    weights <- Map(\(w, layout) if (layout$transposed) t(w) else w, w, step$layouts)
    y <- run_with_parameters(onnx, weights, inputs)$tensor
    axes <- onnx_axes(length(step$shape), onnx$channels_first)
    with_axes_moved(y, step$shape, rev(axes), storage_axes(step$shape))
  },
  takes_list = TRUE
)
