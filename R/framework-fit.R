# What the mlr3 learners and the parsnip engine share: a network from a table of features to one
# outcome, with the preprocessing and the early stopping of ggml_mlp(). `settings` has the learners'
# parameters, by their names. A fit is a list of `model`, `class_names` (for a factor),
# `n_features`, `feature_names`, and the `design` and the `outcome` that lie around the model.

# `build(n_features, n_out)` gives the model; `training_fn` is for an ag_sequential. `validation` is
# a list of `x`, `y` and any `weights`.
fit_table <- function(x, y, settings, weights = NULL, build = NULL, training_fn = NULL,
                      validation = NULL) {
  if (NCOL(y) != 1L) stop_argument("y must be one outcome, not %d", NCOL(y))
  data <- training_table(x, y, weights, "x", guesses = FALSE)
  if (stops_early(settings) && is.null(validation)) data <- with_counts_as_rows(data)
  if (!is.null(settings$seed)) {
    local_random_state()
    ggml_set_seed(settings$seed)
  }
  around <- list(design = data$design, outcome = data$outcomes[[1L]])
  scale <- settings$scale %||% is.null(build)
  if (!as_switch(scale)) around <- in_own_units(around, data$design$kinds == "number", TRUE)
  x <- feature_matrix(around$design, data$inputs)
  y <- outcome_labels(around$outcome, data$values[[1L]])
  weights <- if (!is.null(weights)) data$weights
  if (!is.null(validation)) validation <- validation_pair(around, validation)
  n_out <- output_count(y)
  model <- if (is.null(build)) default_network(ncol(x), y, settings) else build(ncol(x), n_out)
  fit <- without_divergence(if (is_ggml_model(model)) {
    warn_ignored("unless the model is an ag_sequential", c(
      max_grad_norm = any(is.finite(settings$max_grad_norm)), training_fn = !is.null(training_fn)
    ))
    list(model = fit_network(model, x, y, n_out, settings, weights, validation))
  } else {
    warn_ignored("for an ag_sequential", c(
      `task weights` = !is.null(weights), patience = !is.null(settings$patience),
      penalty = isTRUE(settings$penalty > 0)
    ))
    settings$epochs <- settings$epochs %||% own_epochs
    fit_autograd(model, x, y, n_out, settings, training_fn)
  })
  fit$class_names <- levels(y)
  names <- if (!around$design$is_unnamed) around$design$names
  fit <- c(fit, list(n_features = ncol(x), feature_names = names), around)
  if (scale && is.null(build)) with_scaling_inside(fit) else fit
}

warn_ignored <- function(when, is_given) {
  if (any(is_given)) {
    warn_of("ignored", "ignored %s: %s", when, toString(names(which(is_given))))
  }
}

# With a sample in each row.
feature_matrix <- function(design, inputs) {
  pieces <- map_features(design, inputs, \(features, rows) t(as.matrix(features)))
  x <- do.call(rbind, c(list(matrix(0, 0L, feature_count(design))), pieces))
  are_the_columns <- !design$is_unnamed && identical(names(design$features), "number")
  `colnames<-`(x, if (are_the_columns) design$names)
}

outcome_labels <- function(outcome, y) {
  if (has_classes(outcome)) factor(y, outcome$levels) else cbind(outcome_targets(outcome, y))
}

validation_pair <- function(around, validation) {
  inputs <- new_inputs(around$design, validation$x, "the validation data")
  pair <- list(feature_matrix(around$design, inputs), outcome_labels(around$outcome, validation$y))
  c(pair, if (any(validation$weights > 0)) list(validation$weights / mean(validation$weights)))
}

# ---- Scaling ----

# The fit, with no scaling around its model for those `columns`, and if so chosen for its `outcome`.
in_own_units <- function(fit, columns, outcome) {
  fit$design <- without_scaling(fit$design, columns)
  if (outcome && !has_classes(fit$outcome)) fit$outcome <- list(center = 0, scale = 1)
  fit
}

# Whether single precision keeps enough of a column that is not standardized.
suits_single <- function(spread) {
  abs(spread$center) < 1000 * spread$scale & (spread$scale == Inf | abs(log10(spread$scale)) < 15)
}

# Moves the scaling into the first and the last layer of the default network. So a user who takes
# `$model` out of the fit, to predict with it or to export it, has one for the data's own units.
with_scaling_inside <- function(fit) {
  design <- fit$design
  columns <- design$kinds == "number" & suits_single(design)
  weights <- ggml_get_weights(fit$model)
  rows <- which(columns[design$features$number$input])
  slopes <- weights[[1L]]$weight[rows, , drop = FALSE] / design$scale[columns]
  weights[[1L]]$weight[rows, ] <- slopes
  weights[[1L]]$bias <- weights[[1L]]$bias - colSums(slopes * design$center[columns])
  has_outcome <- !has_classes(fit$outcome) && suits_single(fit$outcome)
  if (has_outcome) {
    last <- lapply(last_of(weights), `*`, fit$outcome$scale)
    weights[[length(weights)]] <- replace(last, "bias", last$bias + fit$outcome$center)
  }
  fit$model <- ggml_set_weights(fit$model, weights)
  in_own_units(fit, columns, has_outcome)
}

# ---- Training ----

output_count <- function(y) max(nlevels(y), 1L)

default_network <- function(n_features, y, settings) {
  ggml_default_mlp(
    n_features, output_count(y), if (is.factor(y)) "classif" else "regr",
    settings$hidden_layers, settings$activation, settings$dropout
  )
}

fit_network <- function(model, x, y, n_out, settings, weights, validation) {
  graph <- model_graph(model)
  check_output_size(vapply(graph$steps[graph$outputs], \(step) prod(step$shape), 0), n_out)
  model <- suppressMessages(ggml_compile(
    model, settings$optimizer, if (is.factor(y)) "categorical_crossentropy" else "mse",
    backend = as_backend(settings$backend), learning_rate = settings$learning_rate
  ))
  model$compilation$penalty <- check_learning_rate(settings$penalty %||% 0, "penalty")
  split <- check_rate(settings$validation_split, "validation_split")
  callbacks <- as_callbacks(settings$callbacks)
  if (stops_early(settings)) {
    # A fifth of fewer than ten rows would say nothing.
    if (split == 0 && nrow(x) >= 10L) split <- 0.2
    monitor <- if (split > 0 || !is.null(validation)) "val_loss" else "train_loss"
    patience <- settings$patience %||% usual_patience(nrow(x))
    stopping <- stopping_callback(patience, monitor, is_verbose(settings$verbose))
    callbacks <- c(callbacks, list(stopping))
  }
  model <- ggml_fit(
    model, x, y, settings$epochs %||% most_epochs(nrow(x)), settings$batch_size, split, validation,
    sample_weight = weights, verbose = settings$verbose, callbacks = callbacks
  )
  model$compilation$penalty <- NULL
  model
}

# For a network of the user's own.
own_epochs <- 10L

# A number of epochs is run as it is given, unless there is a patience too.
stops_early <- function(settings) is.null(settings$epochs) || !is.null(settings$patience)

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
    stop_argument("training diverged: lower the learning rate")
  }
  fit
}

prediction_rows <- 1024L

# A vector of numbers, or for classes a matrix of probabilities.
predict_table <- function(fit, new_data) {
  x <- if (is.null(fit$design)) { # a fit from release 0.9.0
    as_plain_matrix(match_columns(new_data, fit$feature_names, "new_data"), "new_data")
  } else {
    feature_matrix(fit$design, new_inputs(fit$design, new_data, "new_data"))
  }
  if (nrow(x) == 0L) stop_argument("new_data has no rows")
  model <- fit$model
  is_autograd <- !is_ggml_model(model)
  outputs <- if (is_autograd) predict_autograd(fit, x) else ggml_predict(model, x, prediction_rows)
  if (is.null(fit$class_names)) {
    return(c(outputs) * (fit$outcome$scale %||% 1) + (fit$outcome$center %||% 0))
  }
  if (is_autograd || !gives_probabilities(model)) outputs <- softmax_of_rows(outputs)
  `colnames<-`(outputs / rowSums(outputs), fit$class_names)
}

gives_probabilities <- function(model) {
  graph <- predicting_network(model)$graph
  ends_in_softmax(graph$steps[[graph$outputs]])
}
