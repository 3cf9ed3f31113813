#' A fully connected layer
#'
#' Computes `activation(W x + b)` in one kernel. The bias starts at 0.
#'
#' @param in_features,out_features The numbers of rows of the input and of the output.
#' @param activation `NULL`, `"none"`, `"relu"`, `"sigmoid"`, `"tanh"` or `"softmax"`.
#' @param init `"glorot_uniform"`, `"orthogonal"`, a matrix `[out, in]`, or a function of those two
#'   sizes that gives one.
#' @param gain A factor on the weights of the two named initializations.
#' @return A list of the tensors `W` and `b`, the function `forward(x)`, and `params()`, which gives
#'   both tensors.
#' @examples
#' layer <- ag_linear(3, 2, activation = "tanh")
#' layer$forward(matrix(1, 3, 4))
#' @export
ag_linear <- function(in_features, out_features, activation = NULL, init = "glorot_uniform",
                      gain = 1) {
  check(is_count(in_features), in_features, "a positive whole number")
  check(is_count(out_features), out_features, "a positive whole number")
  activations <- c("none", "relu", "sigmoid", "tanh", "softmax")
  activation <- one_of(activation %||% "none", activations, "activation")
  weight <- ag_param(initial_weights(out_features, in_features, init, gain))
  linear_layer(weight, ag_param(matrix(0, out_features, 1L)), activation)
}

# Apart from ag_linear(), so that a saved layer does not also hold its `init`.
linear_layer <- function(weight, bias, activation) {
  affine <- affine_function(weight, bias, if (!activation %in% c("none", "softmax")) activation)
  list(
    W = weight,
    b = bias,
    forward = if (activation == "softmax") function(x) ag_softmax(affine(x)) else affine,
    params = function() list(W = weight, b = bias)
  )
}

#' A chain of layers
#'
#' A layer is any list or environment with a function `forward`, and with `parameters()` or
#' `params()` if it has any. `ag_train()` and `ag_eval()` set `$training` on a model and on every
#' layer in it that is an environment.
#'
#' @param ... Layers, or one list of them.
#' @param model A model or layer.
#' @return An environment with `$layers`, `$training`, `$forward(x)`, and `$parameters()`, which
#'   names each tensor `layer<i>_<name>`. `ag_train()` and `ag_eval()` give `model` invisibly.
#' @examples
#' net <- ag_sequential(ag_linear(4, 16, "relu"), ag_linear(16, 2))
#' names(net$parameters())
#' ag_eval(net)
#' net
#' @export
ag_sequential <- function(...) {
  layers <- list(...)
  if (length(layers) == 1L && is.list(..1) && !is_layer(..1)) layers <- ..1
  for (i in seq_along(layers)) {
    what <- "a list or environment with a function `forward`"
    check(is_layer(layers[[i]]), layers[[i]], what, paste("layer", i))
  }
  self <- new_layer("ag_sequential", list(layers = layers))
  self$forward <- function(x) {
    for (layer in self$layers) x <- layer$forward(x)
    x
  }
  self$parameters <- function() numbered(lapply(self$layers, parameters_of))
  self$.buffers <- function() numbered(lapply(self$layers, buffers_of))
  self
}

# A layer as an environment. `params` become fields too; a NULL one is left out of $parameters().
new_layer <- function(class, fields = list(), params = list()) {
  self <- list2env(c(fields, params), parent = emptyenv())
  names <- names(Filter(Negate(is.null), params))
  self$training <- TRUE
  self$parameters <- function() if (length(names) > 0L) mget(names, self) else list()
  structure(self, class = c(class, "ag_layer"))
}

is_layer <- function(x) (is.list(x) || is.environment(x)) && is.function(x[["forward"]])

# The function that lists a model's parameters, or NULL.
parameter_lister <- function(model) {
  if (is.list(model) || is.environment(model)) {
    lister <- model[["parameters"]]
    if (!is.function(lister)) lister <- model[["params"]]
    if (is.function(lister)) lister
  }
}

parameters_of <- function(model) (parameter_lister(model) %||% list)()

# The tensors of a model that are state but not parameters, such as running statistics.
buffers_of <- function(model) (model[[".buffers"]] %||% list)()

# Joins the layers' named lists into one, with the names layer<i>_<name>.
numbered <- function(by_layer) {
  counts <- lengths(by_layer, use.names = FALSE)
  if (sum(counts) == 0L) {
    return(list())
  }
  entries <- unlist(unname(by_layer), recursive = FALSE)
  labels <- parameter_labels(entries, sequence(counts))
  `names<-`(entries, sprintf("layer%d_%s", rep(seq_along(counts), counts), labels))
}

#' @export
print.ag_sequential <- function(x, ...) {
  mode <- if (x$training) "train" else "eval"
  cat(sprintf("ag_sequential (%d layers, %s mode)\n", length(x$layers), mode))
  for (i in seq_along(x$layers)) {
    layer <- x$layers[[i]]
    kind <- oldClass(layer)[1L] %||% if (is_tensor(layer[["W"]])) "ag_linear" else "layer"
    size <- sum(vapply(parameters_of(layer), length, 0))
    cat(sprintf("  [%d] %s, %.0f parameters\n", i, kind, size))
  }
  invisible(x)
}

#' @rdname ag_sequential
#' @export
ag_train <- function(model) UseMethod("ag_train")

#' @rdname ag_sequential
#' @export
ag_eval <- function(model) UseMethod("ag_eval")

#' @export
ag_train.default <- function(model) set_training(model, TRUE)

#' @export
ag_eval.default <- function(model) set_training(model, FALSE)

#' @export
ag_train.ag_sequential <- function(model) {
  lapply(model$layers, ag_train)
  NextMethod()
}

#' @export
ag_eval.ag_sequential <- function(model) {
  lapply(model$layers, ag_eval)
  NextMethod()
}

set_training <- function(model, training) {
  if (is.environment(model)) model$training <- training
  invisible(model)
}
