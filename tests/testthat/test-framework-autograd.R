# The learners' loop for an ag_sequential, which needs no mlr3.
fit_layers <- function(build, x, y, ..., weights = NULL, training_fn = NULL) {
  settings <- replace(learner_defaults, ...names(), list(...))
  fit_table(x, y, settings, weights, build, training_fn)
}

one_layer <- \(n_features, n_out) ag_sequential(ag_linear(n_features, n_out))

test_backends("the captured loop equals a plain one, with clipping and a short last batch", {
  x <- samples(7, 3)
  y <- factor(c(1, 2, 3, 1, 2, 3, 1))
  plain_loop <- function(model, x, y, pars) {
    optimizer <- optimizer_sgd(model$parameters(), pars$learning_rate)
    for (epoch in seq_len(pars$epochs)) {
      for (rows in split(sample.int(7), c(1, 1, 1, 1, 2, 2, 2))) {
        with_grad_tape({
          loss <- ag_softmax_cross_entropy_loss(model$forward(t(x[rows, ])), t(y[rows, ]))
        })
        gradients <- backward(loss)
        clip_grad_norm(model$parameters(), gradients, pars$max_grad_norm)
        optimizer$step(gradients)
        optimizer$zero_grad()
      }
    }
    model
  }
  before <- ag_device_name()
  fits <- lapply(list(NULL, plain_loop), \(loop) fit_layers(
    one_layer, x, y,
    optimizer = "sgd", learning_rate = 0.5, max_grad_norm = 0.3, epochs = 3, batch_size = 4,
    seed = 1, backend = backend, training_fn = loop
  ))
  expect_near(predict_table(fits[[1L]], x), predict_table(fits[[2L]], x))
  weights <- ag_state_dict(fits[[1L]]$model)$parameters
  odds <- exp(t(weights$layer1_W %*% t(x) + c(weights$layer1_b)))
  expect_near(predict_table(fits[[1L]], x), odds / rowSums(odds))
  expect_identical(fits[[1L]]$model$layers[[1L]]$W$device, if (backend == "cpu") "cpu" else "gpu")
  expect_identical(ag_device_name(), before)
})

test_seeded("layers with statistics and dropout learn, predict in eval mode, and are rebuilt", {
  model_fn <- function(task, n_features, n_out, pars) {
    ag_sequential(ag_batch_norm(1), ag_linear(1, 16), ag_dropout(0.1), ag_linear(16, n_out))
  }
  rebuild <- autograd_rebuilder(model_fn, 1, 1, list())
  x <- 50 + samples(1100, 1)
  fit <- fit_layers(\(...) rebuild(), x, c(x) - 50, batch_size = 200, learning_rate = 0.02)
  predictions <- predict_table(fit, x)
  expect_lt(mean((predictions - (x - 50))^2), 0.05)
  expect_no_draw(fit$model <- rebuild_autograd(rebuild, ag_state_dict(fit$model)))
  expect_identical(predict_table(fit, x), predictions)
  expect_refusal(rebuild_autograd(\() one_layer(1, 1), ag_state_dict(fit$model)), "task is NULL")
})

test_seeded("what a kind of model cannot honour is said", {
  x <- samples(5, 2)
  fit <- \(...) fit_layers(x = x, y = 1:5, epochs = 1, ...)
  expect_warning(fit(one_layer, weights = 1:5), "ignored for an ag_sequential: task weights")
  expect_warning(fit(one_layer, validation_split = 0.2), "ignored .* validation_split")
  expect_warning(fit(NULL, max_grad_norm = 1), "ignored .* max_grad_norm")
  expect_warning(fit(NULL, training_fn = identity), "ignored .* training_fn")
  expect_message(fit(one_layer, verbose = 1), "Epoch 1/1 train_loss=")
  expect_refusal(fit(one_layer, max_grad_norm = 0), "max_grad_norm")
  expect_refusal(fit(one_layer, training_fn = \(...) NULL), "the result of training_fn")
  expect_refusal(fit(\(...) one_layer(2, 3)), "one output of size 1, not 3")
  expect_refusal(fit(\(...) small_mlp(3, inputs = 2)), "one output of size 1, not 3")
})
