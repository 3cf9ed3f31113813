skip_if_not_installed("mlr3", "1.0.0")
withr::local_package("mlr3") # its test helpers expect that
asNamespace("mlr3")$lg$set_threshold("warn")

small_learner <- function(type = "classif", ...) {
  lrn(paste0(type, ".ggml"), hidden_layers = 8L, seed = 1L, ...)
}

own_networks <- list(
  logits = function(task, n_features, n_out, pars) {
    ggml_layer_dense(ggml_model_sequential(), n_out, input_shape = n_features)
  },
  functional = function(task, n_features, n_out, pars) {
    input <- ggml_input(n_features)
    ggml_model(input, ggml_layer_dense(input, n_out, "softmax"))
  },
  autograd = function(task, n_features, n_out, pars) {
    ag_sequential(ag_linear(n_features, 8, "tanh"), ag_linear(8, n_out))
  }
)
own_networks <- lapply(own_networks, `environment<-`, asNamespace("ggmlR"))

test_seeded("both learners pass mlr3's own tests", {
  skip_if_not_installed("mirai")
  helpers <- new.env(parent = asNamespace("mlr3"))
  for (topic in c("autotest", "expectations", "misc")) {
    sys.source(system.file("testthat", sprintf("helper_%s.R", topic), package = "mlr3"), helpers)
  }
  # Without a standing worker, each encapsulated fit would start an R of its own.
  mirai::daemons(1L, dispatcher = FALSE, .compute = "mlr3_encapsulation")
  withr::defer(mirai::daemons(0L, .compute = "mlr3_encapsulation"))
  for (key in learner_keys) {
    learner <- lrn(key, hidden_layers = 32L, learning_rate = 0.02, epochs = 10L)
    helpers$expect_learner(learner, check_man = FALSE)
    result <- helpers$run_autotest(learner)
    expect_true(result, info = result$error)
    differing <- c(
      "x", "y", "weights", "learn_rate", "learning_rate", "stop_iter", "patience", "max_grad_norm",
      "n_threads"
    )
    expect_true(helpers$run_paramtest(learner, ggmlr_parsnip_fit_regr, differing, "train"))
  }
})

test_seeded("each kind of network learns, and is marshaled to another process", {
  task <- tsk("iris")
  learners <- lapply(c(list(default = NULL), own_networks), function(model_fn) {
    learner <- small_learner(epochs = 40L, learning_rate = 0.03, predict_type = "prob")
    learner$model_fn <- model_fn
    learner$train(task)
  })
  expect_false(anyDuplicated(field_of_each(learners, "hash")) > 0L)
  expect_false(anyDuplicated(field_of_each(learners, "phash")) > 0L)
  expected <- lapply(learners, \(learner) learner$predict(task)$prob)
  for (name in names(learners)) {
    learner <- learners[[name]]
    expect_identical(learner$clone(deep = TRUE)$hash, learner$hash)
    expect_lt(learner$predict(task)$score(), 0.15, label = name)
    model <- learner$model
    expect_true(learner$marshal()$marshaled)
    expect_refusal(learner$marshaled <- FALSE, "read-only")
    expect_s3_class(learner$model, exact = TRUE, c(
      "classif_ggml_model_marshaled", "list_marshaled", "marshaled"
    ))
    expect_no_draw(restored <- unmarshal_model(learner$model))
    expect_identical(attributes(restored), attributes(model))
    expect_identical(restored$model$history, model$model$history)
  }
  # There mlr3 loads first, and the learners bring in ggmlR.
  there <- callr::r(args = list(serialize(learners, NULL)), function(bytes) {
    task <- mlr3::tsk("iris")
    predict <- \(learner) learner$unmarshal()$predict(task)$prob
    shares <- lapply(unserialize(bytes), predict)
    keys <- mlr3::mlr_learners$keys()
    unloadNamespace("ggmlR")
    list(shares = shares, removed = setdiff(keys, mlr3::mlr_learners$keys()))
  })
  expect_identical(there, list(shares = expected, removed = c("classif.ggml", "regr.ggml")))
})

test_seeded("parameters and weights count", {
  weights_after <- \(...) flat_weights(small_learner(...)$train(tsk("iris"))$model$model)
  first <- weights_after(learning_rate = 0, epochs = 1L)
  expect_identical(weights_after(learning_rate = 0, epochs = 2L), first)
  expect_false(identical(weights_after(epochs = 1L), first))

  task <- as_task_regr(data.frame(x = 1, y = c(0, 4), weight = c(1, 3)), "y")
  task$set_col_roles("weight", "weights_learner")
  learner <- small_learner("regr", epochs = 200L, learning_rate = 0.02, dropout = 0)
  expect_near(learner$train(task)$predict(task)$response, c(3, 3), 0.01)
  learner$use_weights <- "ignore"
  expect_near(learner$train(task)$predict(task)$response, c(2, 2), 0.01)

  learner$param_set$values <- list(epochs = 2L)
  expect_identical(learner$train(task)$model$model$history$epochs, 1:2)
  expect_error(learner$param_set$set_values(dropout = 1), "dropout")
})

test_seeded("early stopping weighs the validation rows as the training ones", {
  task <- as_task_regr(data.frame(x = 1, y = rep(c(0, 10), 100), weight = c(1, 9)), "y")
  task$set_col_roles("weight", "weights_learner")
  learner <- small_learner("regr", epochs = 100L, patience = 5L, learning_rate = 0.01, dropout = 0)
  learner$validate <- 0.3
  expect_near(learner$train(task)$predict(task)$response[1L] / 9, 1, 0.1)
})

test_seeded("awkward tasks give what clean ones do, or an error", {
  data <- data.frame(count = c(1L, 5L, 2L), flag = c(TRUE, FALSE, TRUE))
  data$y <- factor(c("b", "a", "b"), c("a", "b", "c"))
  learner <- small_learner(epochs = 30L, learning_rate = 0.1, dropout = 0, predict_type = "prob")
  predict <- \(data) learner$train(as_task_classif(data, "y"))$predict_newdata(rev(data))
  prediction <- predict(data)
  expect_identical(prediction$response, data$y)
  expect_identical(colnames(prediction$prob), c("a", "b", "c"))
  clean <- transform(data, count = count + 0, flag = flag + 0)
  expect_identical(predict(clean)$prob, prediction$prob)
  gaps <- transform(data, flag = factor(flag), count = c(1L, NA, 2L))
  expect_identical(predict(gaps)$response, data$y)
  expect_refusal(predict(data["y"]), "no columns")
  for (wrong in list("text", \(...) 1, \(...) compiled(small_mlp()))) {
    learner$model_fn <- wrong
    expect_refusal(predict(data), "model_fn")
  }
})

test_seeded("a learner stops on mlr3's validation rows, and reports their scores and its epochs", {
  task <- tsk("mtcars")
  task$internal_valid_task <- 1:10
  learner <- small_learner("regr", epochs = 300L, patience = 3L, learning_rate = 0.03)
  set_validate(learner, "predefined")$train(task)
  losses <- learner$model$model$history$val_loss
  expect_identical(learner$internal_tuned_values, list(epochs = which.min(losses)))
  expect_length(losses, which.min(losses) + 3L)
  error <- learner$predict(task$internal_valid_task)$score(msr("regr.mse"))
  expect_near(learner$internal_valid_scores$regr.mse, error)
  expect_near(min(losses) * mean((task$truth() - mean(task$truth()))^2), error, 1e-4)

  learner$param_set$set_values(epochs = paradox::to_tune(upper = 50L, internal = TRUE))
  parameters <- learner$param_set
  expect_identical(parameters$convert_internal_search_space(parameters$search_space())$epochs, 50L)
  expect_identical(parameters$aggr_internal_tuned_values(list(epochs = list(3, 6)))$epochs, 5L)
  parameters$disable_internal_tuning("epochs")
  expect_null(parameters$values$patience)
})

test_seeded("set_threads() holds while a learner trains", {
  local_threads(1L)
  learner <- set_threads(small_learner(epochs = 1L), 2L)
  seen <- NULL
  learner$model_fn <- function(...) {
    seen <<- ggml_get_n_threads()
    own_networks$logits(...)
  }
  learner$train(tsk("iris"))
  expect_identical(c(seen, ggml_get_n_threads()), 2:1)
})
