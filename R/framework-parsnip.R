#' An engine for parsnip
#'
#' `parsnip::mlp()` has the engine `"ggml"`, for classification and regression, once ggmlR and
#' parsnip are both loaded, in either order. It calls the two functions here, which also work alone.
#'
#' `mlp()`'s `hidden_units` is `hidden_layers` here, and may be a vector. `penalty`, `epochs`,
#' `dropout`, `activation` and `learn_rate` keep their names. The others are arguments of
#' `set_engine()`. All six can be tuned, and so can `batch_size`, `stop_iter`, `validation_split`
#' and `optimizer`. parsnip allows only one of `penalty` and `dropout` to be given. Case weights
#' count.
#'
#' The predictors are encoded, imputed and scaled as in [ggml_mlp()], and so is the outcome. With a
#' formula, parsnip itself one-hot codes the factors, for which it must be attached, and leaves
#' training rows with `NA` out. A prediction has a row for each row, with or without `NA`.
#'
#' Without `epochs`, the fit holds out a fifth of the rows, stops when their loss no longer falls,
#' and keeps its best epoch. With `epochs` it runs that many, unless there is a `stop_iter` too.
#'
#' @param x A matrix or data frame.
#' @param y The outcome: a factor, each of whose levels is a class, or numbers.
#' @param epochs The number of passes over the data; `NULL` stops early.
#' @param stop_iter The fit stops after this many epochs without a lower validation loss.
#' @param validation_split The share of the rows to validate on. In a fit that stops early, 0 is
#'   0.2.
#' @param penalty The loss grows by `penalty / 2` times the sum of the squared weights.
#' @param weights A weight for each row.
#' @param scale Whether to standardize the numbers for training. The scaling then becomes part of
#'   the first and the last layer, so `$model` takes and gives the data's own units. Only its
#'   history stays in the scaled ones, and so does a column whose mean is 1,000 standard deviations
#'   from 0.
#' @inheritParams ggml_fit
#' @param hidden_layers,activation The sizes of the hidden layers, and their activation: see
#'   [ggml_default_mlp()].
#' @param dropout The share of hidden units that are dropped at random in training.
#' @param learn_rate The optimizer's rate; `NULL` is 0.001.
#' @param optimizer `"adam"` or `"sgd"`.
#' @param backend `"auto"`, `"cpu"` or `"gpu"`: see [ggml_compile()].
#' @param seed If given, it fixes the fit, and R's random state is left as it was.
#' @param object A result of these functions.
#' @param new_data,newdata A matrix or data frame, whose columns are chosen by name if it has any.
#' @param type `"class"` or `"prob"`; a regression ignores it.
#' @param ... Not used.
#' @return A list of class `ggmlr_parsnip_model`: `model`, `class_names` (for classes),
#'   `n_features`, `feature_names`, the preprocessing as `design` and `outcome`, `mode`, and
#'   `fit_time` in seconds. `predict()` gives a tibble of `.pred_class`, of
#'   `.pred_<level>` for each class, or of `.pred`.
#' @seealso [tidy.ggmlr_parsnip_model()]
#' @examplesIf requireNamespace("parsnip", quietly = TRUE)
#' fitted <- parsnip::mlp("classification", hidden_units = 16, learn_rate = 0.02) |>
#'   parsnip::set_engine("ggml", seed = 1) |>
#'   fit(Species ~ ., iris)
#' predict(fitted, iris[c(1, 150), ], type = "prob")
#' @name mlp_ggml
NULL

parsnip_fitter <- function(mode) {
  function(x, y, hidden_layers = c(128L, 64L), epochs = NULL, dropout = 0.2, activation = "relu",
           learn_rate = NULL, batch_size = 32L, verbose = 0L, validation_split = 0.0,
           callbacks = list(), optimizer = "adam", backend = "auto", seed = NULL, ...,
           penalty = 0, stop_iter = NULL, weights = NULL, scale = TRUE) {
    chkDots(...)
    classifies <- mode == "classification"
    is_outcome <- if (classifies) is.factor else \(y) is_numeric_data(plain_numbers(y))
    holds <- if (is.data.frame(y) && !classifies) are_all(y, is_outcome) else is_outcome(y)
    check(holds, y, if (classifies) "a factor" else "numeric")
    check_weight_count(weights, x)
    check_learning_rate(penalty, "penalty")
    check(is.null(stop_iter) || is_count(stop_iter), stop_iter, "NULL or a positive integer")
    as_switch(scale)
    settings <- as.list(environment())
    settings$learning_rate <- check_learning_rate(learn_rate %||% 1e-3, "learn_rate")
    settings$patience <- stop_iter
    started <- seconds_now()
    fit <- fit_table(x, y, settings, weights)
    fit <- c(fit, list(mode = mode, fit_time = seconds_now() - started))
    structure(fit, class = "ggmlr_parsnip_model")
  }
}

check_weight_count <- function(weights, x) {
  if (is.data.frame(x) && length(weights) > nrow(x)) {
    stop_argument(paste(
      "weights must be a number for each row, but there are %.0f for %.0f. With a formula, parsnip",
      "leaves out the rows with NA but not their weights: use fit_xy() or a workflow"
    ), length(weights), nrow(x))
  }
}

#' @rdname mlp_ggml
#' @export
ggmlr_parsnip_fit_classif <- parsnip_fitter("classification")

#' @rdname mlp_ggml
#' @export
ggmlr_parsnip_fit_regr <- parsnip_fitter("regression")

#' @rdname mlp_ggml
#' @export
predict.ggmlr_parsnip_model <- function(object, new_data, type = "class", ..., newdata) {
  chkDots(...)
  if (!missing(newdata)) {
    if (!missing(new_data)) stop_argument("give new_data or newdata, not both")
    new_data <- newdata
  }
  if (object$mode == "classification") type <- one_of(type, c("class", "prob"))
  tibble::as_tibble(prediction_columns(object, new_data, type))
}

prediction_columns <- function(fit, new_data, types) {
  predictions <- predict_table(fit, new_data)
  if (fit$mode == "regression") {
    return(list(.pred = predictions))
  }
  classes <- list(.pred_class = predicted_classes(predictions, fit$class_names))
  shares <- stats::setNames(as.data.frame(predictions), paste0(".pred_", fit$class_names))
  c(if ("class" %in% types) classes, if ("prob" %in% types) as.list(shares))
}

#' @export
print.ggmlr_parsnip_model <- function(x, ...) {
  cat(sprintf("ggmlR network for %s, on %d features\n", x$mode, x$n_features))
  show_layers(layer_table(x$model))
  invisible(x)
}

# ---- The engine's entries in parsnip's tables ----

engine_modes <- list(
  classification = list(fit = "ggmlr_parsnip_fit_classif", types = c("class", "prob")),
  regression = list(fit = "ggmlr_parsnip_fit_regr", types = "numeric")
)

# The dials parameter of each tunable argument, where it has another name or needs another range:
# dials' own would drop nearly all units, and take rates at which nothing is learned.
engine_parameters <- function() {
  list(
    hidden_units = list(range = c(8L, 128L)), penalty = list(range = c(-6, -1)),
    epochs = list(range = c(10L, 200L)), dropout = list(range = c(0, 0.5)),
    activation = list(values = setdiff(names(activations), "softmax")),
    learn_rate = list(range = c(-3.5, -1.5)), batch_size = list(range = c(4, 8)),
    stop_iter = list(), validation_split = list(fun = "validation_set_prop", range = c(0.1, 0.3)),
    optimizer = list(fun = "activation", values = c("adam", "sgd"))
  )
}

register_engine <- function(...) {
  for (mode in names(engine_modes)) register_engine_mode(mode)
  for (name in names(engine_parameters())) {
    # parsnip removes from set_engine() each argument whose own name it is told here.
    own_name <- if (name %in% names(formals(parsnip::mlp))) name else paste0(".", name)
    parsnip::set_model_arg(
      "mlp", "ggml", name, sub("hidden_units", "hidden_layers", own_name, fixed = TRUE),
      func = utils::modifyList(list(pkg = "dials", fun = name), engine_parameters()[[name]]),
      has_submodel = FALSE
    )
  }
}

register_engine_mode <- function(mode) {
  parsnip::set_model_engine("mlp", mode, "ggml")
  parsnip::set_dependency("mlp", "ggml", "ggmlR", mode)
  parsnip::set_fit("mlp", mode, "ggml", list(
    interface = "data.frame", protect = c("x", "y", "weights"),
    func = c(pkg = "ggmlR", fun = engine_modes[[mode]]$fit), defaults = list()
  ))
  parsnip::set_encoding("mlp", mode, "ggml", list(
    predictor_indicators = "one_hot", compute_intercept = FALSE, remove_intercept = TRUE,
    allow_sparse_x = FALSE
  ))
  for (type in engine_modes[[mode]]$types) {
    parsnip::set_pred("mlp", mode, "ggml", type, list(
      pre = NULL, post = if (type != "prob") only_column, func = c(fun = "predict"),
      args = list(object = quote(object$fit), new_data = quote(new_data), type = type)
    ))
  }
}

only_column <- function(results, object) results[[1L]]

# parsnip has no function for this.
unregister_engine <- function() {
  for (name in paste0("mlp", c("", "_args", "_encoding", "_fit", "_pkgs", "_predict"))) {
    table <- parsnip::get_from_env(name)
    parsnip::set_env_val(name, table[table$engine != "ggml", ])
  }
}
