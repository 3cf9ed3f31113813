# What the mlr3 learners and the parsnip engine share: a network from a table of features to one
# outcome. `settings` has the learners' parameters, by their names. A fit is a list of `model`,
# `class_names` (for a factor), `n_features` and `feature_names`.

# `build(n_features, n_out)` gives the model; `training_fn` is for an ag_sequential.
fit_table <- function(x, y, settings, weights = NULL, build = NULL, training_fn = NULL) {
  features <- column_names(x)
  x <- feature_matrix(x, NULL, "x")
  y <- checked_outcome(y)
  if (!is.null(settings$seed)) {
    local_random_state()
    ggml_set_seed(settings$seed)
  }
  n_out <- output_count(y)
  model <- if (is.null(build)) default_network(ncol(x), y, settings) else build(ncol(x), n_out)
  fit <- without_divergence(if (is_ggml_model(model)) {
    warn_ignored("unless the model is an ag_sequential", c(
      max_grad_norm = any(is.finite(settings$max_grad_norm)), training_fn = !is.null(training_fn)
    ))
    list(model = fit_network(model, x, y, n_out, settings, weights))
  } else {
    warn_ignored("for an ag_sequential", c(`task weights` = !is.null(weights)))
    fit_autograd(model, x, y, n_out, settings, training_fn)
  })
  fit$class_names <- levels(y)
  c(fit, list(n_features = ncol(x), feature_names = features))
}

warn_ignored <- function(when, is_given) {
  if (any(is_given)) {
    warning(sprintf("ignored %s: %s", when, toString(names(which(is_given)))), call. = FALSE)
  }
}

# The `features` of `x` as a matrix of finite doubles. Columns without names count by position.
feature_matrix <- function(x, features, name) {
  check(length(dim(x)) == 2L, x, "a matrix or data frame", name)
  if (ncol(x) == 0L) stop_argument("%s has no columns", name)
  if (nrow(x) == 0L) stop_argument("%s has no rows", name)
  absent <- setdiff(features, colnames(x))
  if (length(absent) > 0L && !is.null(colnames(x))) {
    stop_argument("missing predictor column %s in %s", quoted(absent), name)
  }
  if (!is.null(features) && !is.null(colnames(x))) x <- as_plain_frame(x)[, features, drop = FALSE]
  values <- as_plain_matrix(x, name)
  if (ncol(values) == ncol(x)) colnames(values) <- column_names(x)
  check_finite(values, name)
}

check_finite <- function(x, name) check_usable(x, name, place_in(x))

# A factor, or a matrix of one column.
checked_outcome <- function(y) {
  if (is.factor(y) && nlevels(y) < 2L) stop_argument("y needs at least two levels")
  if (NCOL(y) != 1L) stop_argument("y must be one outcome, not %d", NCOL(y))
  if (is.factor(y)) y else check_finite(as_plain_matrix(y, "y"), "y")
}

output_count <- function(y) max(nlevels(y), 1L)

default_network <- function(n_features, y, settings) {
  ggml_default_mlp(
    n_features, output_count(y), if (is.factor(y)) "classif" else "regr",
    settings$hidden_layers, settings$activation, settings$dropout
  )
}

fit_network <- function(model, x, y, n_out, settings, weights) {
  graph <- model_graph(model)
  check_output_size(vapply(graph$steps[graph$outputs], \(step) prod(step$shape), 0), n_out)
  model <- suppressMessages(ggml_compile(
    model, settings$optimizer, if (is.factor(y)) "categorical_crossentropy" else "mse",
    backend = as_backend(settings$backend), learning_rate = settings$learning_rate
  ))
  ggml_fit(
    model, x, y, settings$epochs, settings$batch_size, settings$validation_split,
    sample_weight = weights, verbose = settings$verbose, callbacks = settings$callbacks
  )
}

check_output_size <- function(sizes, n_out) {
  if (length(sizes) != 1L || sizes != n_out) {
    stop_shape("model_fn's model must have one output of size %d, not %s", n_out, toString(sizes))
  }
}

# A framework would go on to score a fit that has diverged, so there it is an error.
without_divergence <- function(expr) {
  fit <- muffled("diverged", expr)
  model <- fit$model
  weights <- if (is_ggml_model(model)) ggml_get_weights(model) else ag_state_dict(model)$parameters
  losses <- if (is_ggml_model(model)) model$history$train_loss
  if (!all(is.finite(c(losses, unlist(weights, use.names = FALSE))))) {
    stop_argument("training diverged: scale the data, or lower the learning rate")
  }
  fit
}

prediction_rows <- 1024L

# A vector of numbers, or for classes a matrix of probabilities.
predict_table <- function(fit, new_data) {
  x <- feature_matrix(new_data, fit$feature_names, "new_data")
  model <- fit$model
  is_autograd <- !is_ggml_model(model)
  outputs <- if (is_autograd) predict_autograd(fit, x) else ggml_predict(model, x, prediction_rows)
  if (is.null(fit$class_names)) {
    return(c(outputs))
  }
  if (is_autograd || !gives_probabilities(model)) outputs <- softmax_of_rows(outputs)
  `colnames<-`(outputs / rowSums(outputs), fit$class_names)
}

gives_probabilities <- function(model) {
  graph <- predicting_network(model)$graph
  ends_in_softmax(graph$steps[[graph$outputs]])
}
