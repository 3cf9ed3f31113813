# ---- The network that a model predicts with ----
#
# It is made once, and a model's `cache` refers to it weakly: saveRDS() of a model holds no
# recording, and the network goes when the model does, even if a custom layer refers to both. Copies
# of a model share the cache, so it is used only for one that still has what it was made from.

new_cache <- function() {
  cache <- new.env(parent = emptyenv())
  cache$package <- topenv() # R loads it as it reads a saved model, so predict() finds its method
  cache
}

forget_network <- function(cache) cache$network <- NULL

# `fields` is the model without its class, on which `$` is several times as quick.
predicting_network <- function(model, fields = if (is.list(model)) unclass(model)) {
  network <- .Call(ffi_referent, fields$compilation$cache$network)
  made_from <- list(
    fields$compiled, fields$layers, fields$input_shape, fields$inputs, fields$outputs,
    fields$node_weights, fields$node_weights_data, fields$fixed_statistics
  )
  if (!is.null(fields$snapshot) && fields$snapshot$is_released) stop_released()
  if (identical(network$made_from, made_from)) network else keep_network(model, made_from)
}

keep_network <- function(model, made_from) {
  check_compiled(model)
  cache <- model$compilation$cache
  graph <- model_graph(model)
  weights <- model_weights(model, graph)
  # What is drawn for a layer without weights is remembered, so that predictions repeat.
  is_drawn <- lengths(weights) == 0L
  layouts <- lapply(graph$steps, weight_dims)
  if (identical(cache$layouts, layouts)) weights[is_drawn] <- cache$drawn[is_drawn]
  network <- new_network(graph, model$compilation$place, weights, copies = FALSE)
  if (!identical(cache$layouts, layouts)) cache$drawn <- vector("list", length(weights))
  cache$drawn[is_drawn] <- network$handles[is_drawn]
  cache$layouts <- layouts

  network$made_from <- made_from
  owners <- weight_owners(graph)
  network$unset <- names(owners)[vapply(network$handles[owners], is_provisional, NA)]
  cache$network <- .Call(ffi_weak_reference, cache, network)
  network
}

warn_if_unset <- function(network) {
  if (length(network$unset) > 0L) {
    warn_of("untrained", paste(
      "the weights of %s were never fitted or set, so the result means nothing. ggml_fit() gives a",
      "new model: use that one, or for some of its layers ggml_model_part()"
    ), toString(quoted(network$unset), width = 80L))
  }
}

# ---- Predicting ----

#' Predict with a model
#'
#' Every row is predicted, whatever the batch size. If the model was fitted on named columns, those
#' of `x` are matched by name, and others are ignored. Weights that were never fitted or set give a
#' warning.
#'
#' @section Classes:
#' | the output | `ggml_predict_classes()` gives |
#' |---|---|
#' | fitted on a factor | a factor |
#' | one class among several | each row's first largest column, counted from 1 |
#' | a class at each step of a sequence | a matrix of those, with a column for each step |
#' | one sigmoid | 0 or 1, as it is above 0.5 |
#' | several labels at once | a matrix of 0 and 1 |
#' | one number | an error |
#'
#' @param model A compiled model.
#' @param x,newdata A matrix, array or data frame with one sample in each row; for several inputs, a
#'   list, by position or by name.
#' @param batch_size How many rows to compute at once.
#' @param matmul_precision `"default"` or `"f32"`. `NULL` is the model's `predict_precision`.
#' @param type `"response"` for the model's outputs, which is also called `"raw"` and `"numeric"`;
#'   `"prob"` for probabilities, also from logits; or `"class"`, as `ggml_predict_classes()`.
#' @param flatten Whether an image or a sequence comes back as one row, in storage order, and not
#'   with its shape, as in an array `[N, H, W, C]` or `[N, T, F]`. `NULL` flattens sequences only.
#'   That is the default of [predict()][predict.ggml_sequential_model], so use it to get images.
#' @param ... Not used.
#' @return A matrix or array with a row for each sample; for several outputs, a list of them. After
#'   a fit on a factor, its levels name the columns.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.01) |>
#'   ggml_fit(iris[1:4], iris$Species, epochs = 10, verbose = 0)
#' round(ggml_predict(model, iris[c(1, 150), ]), 2)
#' ggml_predict_classes(model, iris[c(1, 150), ])
#' @export
ggml_predict <- function(model, ...) UseMethod("ggml_predict")

#' @export
ggml_predict.default <- function(model, ...) check_model(model)

#' @rdname ggml_predict
#' @export
ggml_predict.ggml_sequential_model <- function(model, x, batch_size = 32L, matmul_precision = NULL,
                                               ..., newdata, type = "response", flatten = TRUE) {
  if (!missing(...)) chkDots(...)
  if (missing(x) == missing(newdata)) stop_argument("give the data once, as x or as newdata")
  if (missing(x)) x <- newdata
  if (!missing(batch_size)) as_size(batch_size)
  if (!missing(type)) type <- one_of(type, c("response", "raw", "numeric", "prob", "class"))
  fields <- unclass(model)
  network <- predicting_network(model, fields)
  predictions <- predict_with(network, fields, x, batch_size, matmul_precision)
  warn_if_unset(network)
  predictions <- switch(type,
    prob = for_each_output(predictions, model, network$graph, output_probabilities),
    class = for_each_output(predictions, model, network$graph, output_classes),
    predictions
  )
  if (isTRUE(flatten)) predictions else with_output_shapes(predictions, network$graph, flatten)
}

with_output_shapes <- function(predictions, graph, flatten) {
  check(is.null(flatten) || is_flag(flatten), flatten, "TRUE, FALSE or NULL")
  shaped <- function(rows, position) {
    shape <- graph$steps[[position]]$shape
    is_shaped <- length(shape) == 3L || (length(shape) == 2L && isFALSE(flatten))
    if (NCOL(rows) %in% graph$steps[[position]][["pixels"]]) shape <- shape[1:2] # a class for each
    if (!is_shaped || !is.matrix(rows) || ncol(rows) != prod(shape)) {
      return(rows)
    }
    aperm(array(rows, c(nrow(rows), storage_sizes(shape))), c(1L, order(storage_axes(shape)) + 1L))
  }
  outputs <- graph$outputs
  if (is.list(predictions)) Map(shaped, predictions, outputs) else shaped(predictions, outputs)
}

#' @export
ggml_predict.ggml_functional_model <- ggml_predict.ggml_sequential_model

#' @rdname ggml_predict
#' @export
ggml_predict_classes <- function(model, x, batch_size = 32L) {
  ggml_predict(model, x, batch_size, type = "class")
}

predict_with <- function(network, model, x, batch_size, precision) {
  if (!is.null(precision)) known_name(precision, precisions, "Unknown matmul_precision")
  if (is.numeric(network$place)) { # the CPU has one precision
    ag_local_mode(matmul_precision = precision %||% model$compilation$predict_precision)
  }
  if (is.null(network$forward)) prepare_to_predict(network)
  predictions <- if (is_ready_batch(x, network$graph$plain_width, batch_size)) {
    list(t.default(with_place(network$place, network$captures$predict(x1 = t.default(x)))))
  } else {
    unname(predict_rows(network$forward, input_sources(model, network$graph, x), batch_size))
  }
  for (i in seq_along(model$class_levels)) {
    levels <- model$class_levels[[i]]
    if (is.null(levels)) next
    if (ncol(predictions[[i]]) == 1L) levels <- levels[2L]
    dimnames(predictions[[i]]) <- list(NULL, levels)
  }
  if (length(predictions) == 1L) predictions[[1L]] else predictions
}

# One batch that needs only transposing. A policy that acts on one row at a time comes this way.
is_ready_batch <- function(x, width, batch_size) {
  sizes <- dim(x)
  is.double(x) && length(attributes(x)) == 1L && length(sizes) == 2L && sizes[2L] == width &&
    sizes[1L] > 0L && sizes[1L] <= batch_size && !anyNA(x) && max(x, -x) <= largest_single
}

# The number of columns of such a batch; -1 if the model takes none.
plain_width <- function(graph) {
  shape <- graph$steps[[graph$inputs[1L]]]$shape
  is_plain <- all(lengths(list(graph$inputs, graph$outputs, shape)) == 1L) &&
    graph$demands$token_limit == Inf
  if (is_plain) shape else -1L
}

prepare_to_predict <- function(network) {
  graph <- network$graph
  network$forward <- network_function(network, "predict", function(...) {
    outputs <- run_network(network, list(...), training = FALSE)$values[graph$outputs]
    if (length(outputs) == 1L) outputs[[1L]] else stats::setNames(outputs, seq_along(outputs))
  })
}

read_rows <- function(sources, rows) lapply(sources, \(source) source$read(rows))

# A matrix with a row for each sample, for each of the results of `forward`.
predict_rows <- function(forward, inputs, batch_size) {
  count <- inputs$x1$rows
  predictions <- NULL
  for (rows in batches_of(seq_len(count), batch_size)) {
    batch <- do.call(forward, read_rows(inputs, rows))
    if (!is.list(batch)) batch <- list(batch)
    if (is.null(predictions)) predictions <- lapply(batch, \(result) matrix(0, count, nrow(result)))
    for (i in seq_along(batch)) predictions[[i]][rows, ] <- t.default(batch[[i]])
  }
  predictions
}
