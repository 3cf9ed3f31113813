#' Learners for mlr3
#'
#' `lrn("classif.ggml")` and `lrn("regr.ggml")` train a multilayer perceptron, or a network of your
#' own. They exist once ggmlR and mlr3 are both loaded, in either order.
#'
#' Features may be numbers, logicals, factors, text or dates, may be missing, and are matched by
#' name. They are encoded, imputed and scaled as in [ggml_mlp()], and so is the target. The loss is
#' cross-entropy or the mean squared error. A task's weights count, in early stopping too.
#'
#' @section Parameters:
#' | | initial value | |
#' |---|---|---|
#' | `hidden_layers`, `activation` | `c(128, 64)`, `"relu"` | see [ggml_default_mlp()] |
#' | `dropout` | 0.2 | the share of hidden units dropped at random in training |
#' | `penalty` | 0 | the loss grows by half of it times the sum of the squared weights |
#' | `epochs`, `patience` | unset | see below |
#' | `batch_size` | 32 | see [ggml_fit()] |
#' | `scale` | unset | whether to standardize numbers; by default, unless there is a `model_fn` |
#' | `validation_split`, `callbacks`, `verbose` | 0, none, 0 | see [ggml_fit()] |
#' | `optimizer`, `learning_rate` | `"adam"`, 0.001 | or `"sgd"` |
#' | `max_grad_norm` | `Inf` | clips the gradients of an [ag_sequential()] |
#' | `backend` | `"auto"` | or `"cpu"`, `"gpu"`: see [ggml_compile()] |
#' | `seed` | unset | fixes the fit, and leaves R's random state as it was |
#' | `n_threads` | unset | the most CPU threads; `mlr3::set_threads()` sets it |
#'
#' @section Early stopping and validation:
#' Without `epochs`, the learner stops when the loss on held-out rows no longer falls, and keeps its
#' best epoch. With `epochs` it runs that many, unless there is a `patience` too: the number of
#' epochs to wait for a lower loss.
#'
#' The rows are those of the field `validate`, which `mlr3::set_validate()` sets; without it, the
#' share `validation_split`, or a fifth. With `validate`, `$internal_valid_scores` has `classif.ce`
#' and `classif.logloss`, or `regr.mse` and `regr.rmse`. `$internal_tuned_values` has the best
#' number of `epochs`, so with a `patience` they can be tuned by
#' `to_tune(upper = 500, internal = TRUE)`.
#'
#' @section A network of your own:
#' Set the field `model_fn` to a `function(task, n_features, n_out, pars)`, where `pars` lists the
#' parameters. It gives a sequential or functional model that is not compiled, or an
#' [ag_sequential()]. For classes, outputs without a final softmax layer are logits. For parallel
#' workers, which load ggmlR but do not attach it, write `ggmlR::` before its functions. Unless told
#' otherwise, such a network runs 10 epochs, and gets its numbers as they are, since they may be
#' tokens.
#'
#' An `ag_sequential` maps `[features, rows]` to logits or values. It is trained on shuffled batches
#' by a captured step, so its layers must suit [ag_capture()]; `"auto"` is the CPU. Weights,
#' `validation_split`, `patience`, `penalty` and `callbacks` are ignored, with a warning.
#' The field `training_fn`, a
#' `function(model, x, y, pars)` that gives the trained model, replaces that loop. There `x` and `y`
#' are matrices with a sample in each row, and classes are one-hot.
#'
#' @section The trained learner:
#' `learner$model` is a list of `model`, `class_names` (for classes), `n_features`, `feature_names`,
#' and the preprocessing as `design` and `outcome`; for an `ag_sequential` also `backend` and
#' `ag_rebuild_fn`. The default network has its scaling inside: see `scale` in [mlp_ggml].
#'
#' `$marshal()` turns it into plain data, `$unmarshal()` turns it back, and `$marshaled` tells which
#' it is: see [ggml_marshal_model()]. To unmarshal an `ag_sequential`, `model_fn` is called with
#' `task = NULL`.
#' @examplesIf requireNamespace("mlr3", quietly = TRUE)
#' task <- mlr3::tsk("iris")
#' learner <- mlr3::lrn("classif.ggml", hidden_layers = 16, learning_rate = 0.02)
#' learner$train(task)$predict(task)$confusion
#'
#' learner$model_fn <- function(task, n_features, n_out, pars) {
#'   ggmlR::ag_sequential(ggmlR::ag_linear(n_features, 16, "tanh"), ggmlR::ag_linear(16, n_out))
#' }
#' learner$train(task)$predict(task)$score()
#' @name mlr_learners_ggml
#' @aliases mlr_learners_classif.ggml mlr_learners_regr.ggml
NULL

learner_features <- c(
  "logical", "integer", "numeric", "character", "factor", "ordered", "POSIXct", "Date"
)

learner_keys <- c(classif = "classif.ggml", regr = "regr.ggml")

register_learners <- function(...) {
  if (package_version(getNamespaceVersion("mlr3")) < "0.21") {
    return()
  }
  generics_home <- asNamespace("mlr3")
  for (type in names(learner_keys)) {
    mlr3::mlr_learners$add(learner_keys[[type]], learner_constructor(type))
    class <- paste0(type, "_ggml_model")
    registerS3method("marshal_model", class, marshal_fit, generics_home)
    registerS3method("unmarshal_model", paste0(class, "_marshaled"), unmarshal_fit, generics_home)
  }
}

unregister_learners <- function() {
  mlr3::mlr_learners$remove(intersect(learner_keys, mlr3::mlr_learners$keys()))
}

# The class is made when a learner is, since it needs R6 and mlr3.
learner_constructor <- function(type) {
  force(type)
  function() learner_class(type)$new()
}

learner_class <- function(type) {
  self <- private <- super <- NULL # R6 binds these
  classifies <- type == "classif"
  R6::R6Class(
    if (classifies) "LearnerClassifGGML" else "LearnerRegrGGML",
    inherit = if (classifies) mlr3::LearnerClassif else mlr3::LearnerRegr,
    public = list(
      model_fn = NULL,
      training_fn = NULL,
      initialize = function() {
        super$initialize(
          id = learner_keys[[type]], param_set = learner_parameters(),
          predict_types = c("response", if (classifies) "prob"),
          feature_types = intersect(mlr3::mlr_reflections$task_feature_types, learner_features),
          properties = c(
            "marshal", "weights", "missings", "validation", "internal_tuning",
            if (classifies) c("twoclass", "multiclass")
          ),
          packages = "ggmlR", label = "ggmlR Neural Network", man = "ggmlR::mlr_learners_ggml"
        )
      },
      marshal = function(...) mlr3::learner_marshal(self, ...),
      unmarshal = function(...) mlr3::learner_unmarshal(self, ...)
    ),
    active = list(
      marshaled = function(value) {
        if (!missing(value)) stop_argument("marshaled is read-only: use $marshal() or $unmarshal()")
        mlr3::learner_marshaled(self)
      },
      validate = function(value) {
        if (!missing(value)) private$.validate <- mlr3::assert_validate(value)
        private$.validate
      },
      internal_valid_scores = function() self$state$internal_valid_scores,
      internal_tuned_values = function() self$state$internal_tuned_values,
      hash = function() learner_hash(self, super$hash),
      phash = function() learner_hash(self, super$phash)
    ),
    private = list(
      .validate = NULL,
      .extract_internal_valid_scores = function() self$model$valid_scores,
      .extract_internal_tuned_values = function() self$model$tuned_values,
      .train = function(task) {
        # Before version 1.0, mlr3 left the weights to the task.
        weights_of <- private$.get_weights %||% \(task) task$weights$weight
        with_learner_threads(self, train_learner(self, task, weights_of))
      },
      .predict = function(task) with_learner_threads(self, predict_learner(self, task))
    )
  )
}

learner_defaults <- list(
  batch_size = 32L, optimizer = "adam", backend = "auto", validation_split = 0, penalty = 0,
  dropout = 0.2, verbose = 0L, hidden_layers = c(128L, 64L), activation = "relu",
  callbacks = list(), learning_rate = 1e-3, max_grad_norm = Inf
)

learner_parameters <- function() {
  below_one <- 1 - 1e-7 # paradox has only closed ranges
  parameters <- paradox::ps(
    epochs = paradox::p_int(
      1L,
      tags = c("train", "internal_tuning"), aggr = mean_epochs, in_tune_fn = epochs_to_tune,
      disable_in_tune = list(patience = NULL)
    ),
    patience = paradox::p_int(1L, tags = "train"),
    penalty = paradox::p_dbl(0, tags = "train"),
    scale = paradox::p_lgl(tags = "train"),
    batch_size = paradox::p_int(1L, tags = "train"),
    optimizer = paradox::p_fct(c("adam", "sgd"), tags = "train"),
    backend = paradox::p_fct(c("auto", "cpu", gpu_names), tags = "train"),
    validation_split = paradox::p_dbl(0, below_one, tags = "train"),
    dropout = paradox::p_dbl(0, below_one, tags = "train"),
    verbose = paradox::p_int(0L, 2L, tags = "train"),
    hidden_layers = paradox::p_uty(tags = "train"),
    activation = paradox::p_uty(tags = "train"),
    callbacks = paradox::p_uty(tags = "train"),
    learning_rate = paradox::p_dbl(0, tags = "train"),
    max_grad_norm = paradox::p_dbl(0, tags = "train"),
    seed = paradox::p_int(tags = "train"),
    n_threads = paradox::p_int(1L, tags = c("train", "predict", "threads"))
  )
  parameters$values <- learner_defaults
  parameters
}

# mlr3 takes learners with one hash for the same, and its own hash knows nothing of these fields.
learner_hash <- function(learner, inherited) {
  code <- lapply(list(learner$model_fn, learner$training_fn), deparse)
  digest::digest(list(inherited, code), "xxhash64")
}

mean_epochs <- function(x) as.integer(ceiling(mean(unlist(x))))

epochs_to_tune <- function(domain, param_vals) {
  if (is.null(param_vals$patience)) stop_argument("to tune epochs internally, set patience too")
  as_size(domain$upper, "the upper limit of epochs")
}

with_learner_threads <- function(learner, expr) {
  before <- ggml_get_n_threads()
  on.exit(ggml_set_n_threads(before))
  ggml_set_n_threads(learner$param_set$values$n_threads %||% before)
  expr
}

train_learner <- function(learner, task, weights_of) {
  pars <- learner$param_set$get_values(tags = "train")
  pars <- replace(learner_defaults, names(pars), pars)
  model_fn <- learner$model_fn
  training_fn <- learner$training_fn
  check_builder(model_fn)
  if (!is.null(model_fn) && is.null(pars$patience)) pars$epochs <- pars$epochs %||% own_epochs
  check(is.null(training_fn) || is.function(training_fn), training_fn, "NULL or a function")
  build <- function(n_features, n_out) {
    model <- with_place(cpu_place(fast = TRUE), model_fn(task, n_features, n_out, pars))
    holds <- if (is_ggml_model(model)) !model$compiled else inherits(model, "ag_sequential")
    check(holds, model, "a model that is not compiled, or an ag_sequential", "model_fn's result")
  }
  rows_of <- function(part) {
    y <- part$truth()
    if (is.factor(y)) y <- factor(y, task$class_names)
    list(x = part$data(cols = task$feature_names), y = y, weights = weights_of(part))
  }
  data <- rows_of(task)
  validation <- if (!is.null(learner$validate)) rows_of(task$internal_valid_task)
  fit <- fit_table(
    data$x, data$y, pars, data$weights, if (!is.null(model_fn)) build, training_fn, validation
  )
  if (!is.null(validation)) {
    predictions <- muffled("levels", predict_table(fit, validation$x))
    fit$valid_scores <- validation_scores(predictions, validation$y)
  }
  if (is_ggml_model(fit$model) && stops_early(pars)) {
    fit$tuned_values <- list(epochs = best_epoch(fit$model$history))
  }
  if (!is_ggml_model(fit$model)) {
    fit$ag_rebuild_fn <- autograd_rebuilder(model_fn, fit$n_features, output_count(data$y), pars)
  }
  structure(fit, class = paste0(learner$task_type, "_ggml_model"))
}

# Under the names of mlr3's measures.
validation_scores <- function(predictions, y) {
  if (!is.factor(y)) {
    return(list(regr.mse = mean((predictions - y)^2), regr.rmse = sqrt(mean((predictions - y)^2))))
  }
  list(
    classif.ce = mean(predicted_classes(predictions, levels(y)) != as.character(y)),
    classif.logloss = mean(surprises_at(predictions, as.integer(y)))
  )
}

predict_learner <- function(learner, task) {
  fit <- learner$model
  predictions <- predict_table(fit, task$data(cols = fit$feature_names))
  if (is.null(fit$class_names)) {
    return(list(response = predictions))
  }
  response <- list(response = predicted_classes(predictions, fit$class_names))
  c(response, if (learner$predict_type == "prob") list(prob = predictions))
}

marshal_fit <- function(model, inplace = FALSE, ...) {
  fit <- unclass(model)
  if (is_ggml_model(fit$model)) {
    fit$history <- fit$model$history
    fit$model <- ggml_marshal_model(fit$model)
  } else {
    fit$model <- ag_state_dict(fit$model)
  }
  structure(
    list(marshaled = fit, packages = c("mlr3", "ggmlR")),
    class = c(paste0(class(model)[1L], "_marshaled"), "list_marshaled", "marshaled")
  )
}

unmarshal_fit <- function(model, inplace = FALSE, ...) {
  fit <- model$marshaled
  if (is.null(fit$ag_rebuild_fn)) {
    fit$model <- suppressMessages(ggml_unmarshal_model(fit$model))
    fit$model$history <- fit$history
    fit$history <- NULL
  } else {
    fit$model <- rebuild_autograd(fit$ag_rebuild_fn, fit$model)
  }
  structure(fit, class = sub("_marshaled$", "", class(model)[1L]))
}
