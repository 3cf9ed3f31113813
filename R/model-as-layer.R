#' Use a model as a layer of tensors
#'
#' Gives a model's forward pass and parameters in the form of an `ag_*` layer, for training loops of
#' your own: it works on a tape, in a captured function and in [ag_sequential()]. The layer has its
#' own copy of the weights, on the current device.
#'
#' @param model A compiled model.
#' @return An environment with
#' * `$forward(x, ...)`, which takes a tensor `[prod(shape), batch]` for each input, by position or
#'   by name, and gives one, or a named list for several outputs;
#' * `$in_features` and `$out_features`, the rows of each of those tensors;
#' * `$parameters()`, the weights that are not frozen, with dense ones as `[units, inputs]`;
#' * `$training`, which [ag_train()] and [ag_eval()] set, and which starts as `TRUE`. While it is,
#'   batch normalization's statistics follow the batches, as in [ag_batch_norm()];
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
  network$tracks <- TRUE
  graph <- network$graph
  sizes <- \(at) vapply(graph$steps[at], \(step) prod(step$shape), 0)
  new_layer("ggml_model_layer", "model_layer", model_layer_methods, list(
    in_features = sizes(graph$inputs), out_features = sizes(graph$outputs),
    .state = list2env(list(model = model, network = network), parent = emptyenv())
  ))
}

model_layer_methods <- list(
  forward = function(self, x, ...) {
    state <- peek(self, ".state")
    model <- state$model
    graph <- state$network$graph
    inputs <- c(if (!missing(x)) list(x), list(...))
    # An input that is called "x" is told from one by position only by the stub's call.
    is_named_x <- "x" %in% names(sys.call(-1L)) && "x" %in% c(input_names(graph), model$input_names)
    if (is_named_x && length(inputs) > 1L) names(inputs)[1L] <- "x"
    if (length(inputs) == length(graph$inputs)) inputs <- input_list(inputs, model, graph, "x")
    inputs <- lapply(unname(inputs), as_tensor)
    sizes <- vapply(graph$steps[graph$inputs], \(step) prod(step$shape), 0)
    rows <- vapply(inputs, nrow, 1L, USE.NAMES = FALSE)
    if (!identical(as.double(rows), sizes)) {
      text <- "the inputs from x on have %s rows, but the model takes %s"
      stop_shape(text, toString(rows), toString(sizes))
    }
    outputs <- run_network(state$network, inputs, self$training)$values[graph$outputs]
    if (length(outputs) == 1L) outputs[[1L]] else stats::setNames(outputs, output_names(model))
  },
  parameters = \(self) trained_weights(peek(self, ".state")$network),
  .buffers = \(self) running_statistics(peek(self, ".state")$network),
  model = function(self) {
    model <- self$.state$model
    network <- self$.state$network
    model$training_state <- NULL
    with_weights(model, network$graph, copy_network(network, model$compilation$place)$handles)
  }
)
