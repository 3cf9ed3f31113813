#' A fully connected layer
#'
#' Computes `activation(W x + b)` in one kernel. The bias starts at 0.
#'
#' @param in_features,out_features The numbers of rows of the input and of the output.
#' @param activation `NULL`, `"none"`, `"relu"`, `"sigmoid"`, `"tanh"` or `"softmax"`.
#' @param init How `W` starts: `"glorot_uniform"`, `"orthogonal"`, a matrix `[out, in]`, or a
#'   function of those two sizes that gives one.
#' @param gain A factor on the weights of the two named initializations.
#' @return A list of the tensors `W` and `b`, the function `forward(x)`, and `parameters()`, which
#'   gives both tensors and is also called `params()`.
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

# A list, so its methods have their own copy of its fields.
linear_layer <- function(weight, bias, activation) {
  fused <- if (!activation %in% c("none", "softmax")) paste0("ag_", activation)
  self <- list(W = weight, b = bias, activation = activation, fused = fused)
  structure(
    c(self[1:2], method_stubs(self, "linear", linear_methods)), class = c("ag_linear", "list")
  )
}

linear_methods <- list(
  forward = function(self, x) {
    y <- .Call(ffi_dense, self$W, x, self$b, self$fused)
    if (self$activation == "softmax") ag_softmax(y) else y
  },
  params = \(self) self[1:2],
  parameters = \(self) self[1:2]
)

# The methods of `layer` that the user has not replaced, made to use its present weights.
with_own_weights <- function(layer) {
  fields <- unclass(layer)
  for (name in intersect(names(linear_methods), names(fields))) {
    self <- if (is.function(fields[[name]])) environment(fields[[name]])$self
    if (!identical(names(self)[1:3], c("W", "b", "activation"))) next
    self[c("W", "b")] <- fields[c("W", "b")]
    fields[name] <- method_stubs(self, "linear", linear_methods[name])
  }
  structure(fields, class = oldClass(layer))
}

# nolint start: object_name_linter.
#' @export
`[[<-.ag_linear` <- function(x, ..., value) with_own_weights(NextMethod())

#' @export
`[<-.ag_linear` <- `[[<-.ag_linear`

#' @export
`$<-.ag_linear` <- function(x, name, value) with_own_weights(NextMethod())
# nolint end

#' A chain of layers
#'
#' `ag_sequential()` makes a layer that applies several in turn. A layer is any list or environment
#' with a function `forward`, and with `parameters()` or `params()` if it has parameters.
#'
#' Dropout and batch normalization act differently in training and in prediction. `ag_train()` and
#' `ag_eval()` switch between the two, by setting `$training` on a model and on every layer in it
#' that is an environment.
#'
#' A layer of your own should keep its inner layers as fields, or in lists that are fields. That is
#' where those two functions look, and where saving and [ag_population()] find running statistics.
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
  new_layer("ag_sequential", "sequential", sequential_methods, list(layers = layers))
}

sequential_methods <- list(
  forward = function(self, x) {
    # On an object with a class, `$` looks for a method for as long as a small layer takes to run.
    for (layer in .subset2(self, "layers")) {
      forward <- .subset2(layer, "forward") %||% layer$forward
      x <- forward(x)
    }
    x
  },
  parameters = \(self) numbered(lapply(self$layers, parameters_of))
)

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

#' @rdname ag_sequential
#' @export
ag_train <- function(model) UseMethod("ag_train")

#' @rdname ag_sequential
#' @export
ag_eval <- function(model) UseMethod("ag_eval")

#' @export
ag_train.default <- function(model) set_training(model, TRUE, ag_train)

#' @export
ag_eval.default <- function(model) set_training(model, FALSE, ag_eval)

# A layer with a method of its own for the `generic` is left to that.
set_training <- function(model, training, generic) {
  prefix <- if (training) "ag_train." else "ag_eval."
  has_method <- function(layer) {
    names <- paste0(prefix, setdiff(oldClass(layer), c("list", "ag_layer")), recycle0 = TRUE)
    any(
      names %in% names(topenv()[[".__S3MethodsTable__."]]), vapply(names, exists, NA, globalenv())
    )
  }
  if (is.environment(model)) model$training <- training
  for (layer in layers_in(model, stops_at = has_method)) {
    if (has_method(layer)) generic(layer) else if (is.environment(layer)) layer$training <- training
  }
  invisible(model)
}
