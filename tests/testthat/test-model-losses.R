# A linear model whose one step of SGD at the rate 1 subtracts exactly the gradient.
stepping <- function(outputs, ..., activation = NULL) {
  line_model(outputs, activation, optimizer = "sgd", learning_rate = 1, ...)
}

# Checks a fit's loss and gradient, and the evaluation, against `in_r(prediction)`.
expect_loss <- function(model, x, y, in_r, ..., activate = identity) {
  weights <- do.call(rbind, ggml_get_weights(model)$line)
  loss_at <- \(weights) in_r(activate(cbind(x, 1) %*% weights))
  slope <- vapply(seq_along(weights), function(i) {
    nudge <- replace(0 * weights, i, 1e-6)
    (loss_at(weights + nudge) - loss_at(weights - nudge)) / 2e-6
  }, 0)
  fitted <- quiet_fit(model, x, y, batch_size = nrow(x), ...)
  expect_near(fitted$history$train_loss, loss_at(weights))
  expect_near(ggml_evaluate(model, x, y, ...)$loss, loss_at(weights))
  expect_near(c(weights - do.call(rbind, ggml_get_weights(fitted)$line)), slope, 1e-4)
}

breslow <- function(risk, time, status, weight = 1) {
  survivors <- vapply(time, \(at) log(sum((weight * exp(risk))[time >= at])), 0)
  mean(weight * status * (survivors - risk))
}

# As survival::Surv() makes them.
surv <- function(time, status, type = "right") {
  structure(cbind(time = time, status = status), type = type, class = "Surv")
}

test_seeded("the Poisson loss takes a mean, or without an activation its logarithm", {
  x <- samples(6, 3)
  y <- rpois(6, 2)
  in_r <- \(mean) mean(mean - y * log(mean))
  expect_loss(stepping(1, loss = "poisson"), x, y, in_r, activate = exp)
  expect_loss(stepping(1, loss = "poisson", activation = "exponential"), x, y, in_r, activate = exp)
  model <- stepping(1, loss = "poisson", metrics = "mae")
  expect_near(ggml_evaluate(model, x, y)$mae, mean(abs(exp(predict(model, x)) - y)))
  expect_refusal(quiet_fit(model, x, y - 9), "not negative")
  expect_refusal(quiet_fit(line_model(1, "tanh", loss = "poisson"), x, y), "positive mean")
})

test_seeded("the quantile loss fits several quantiles of one outcome, and a file keeps them", {
  x <- samples(3, 3)
  y <- rnorm(3)
  quantiles <- c(0.1, 0.5, 0.8)
  in_r <- \(p) mean(sweep(y < p, 2, quantiles) * (p - y))
  path <- withr::local_tempfile()
  ggml_save_model(stepping(3, loss = "quantile", quantiles = quantiles), path)
  model <- ggml_load_model(path, "cpu")
  expect_loss(model, x, y, in_r)
  expect_near(ggml_trainer(model, 3)$step(x, y), in_r(predict(model, x)))
  expect_refusal(quiet_fit(line_model(2, loss = "quantile", quantiles = quantiles), x, y), "3 quan")
  expect_refusal(line_model(loss = "quantile", quantiles = 90), "quantiles", "between 0 and 1")
  expect_refusal(line_model(loss = "mse", quantiles = 0.9), "needs the loss")
})

test_backends("the Cox loss is Breslow's partial likelihood, with ties and weights", {
  x <- samples(9, 3)
  time <- c(3, 1, 3, 7, 2, 3, 9, 9, 1)
  status <- c(1, 1, 0, 1, 0, 1, 1, 0, 1)
  weight <- runif(9)
  model <- stepping(1, loss = "cox", backend = backend)
  in_r <- \(p) breslow(p, time, status, weight)
  expect_loss(model, x, surv(time, status), in_r, sample_weight = weight)
})

test_seeded("the Cox loss validates on all rows, stays finite, and checks its labels", {
  x <- samples(9, 3)
  y <- data.frame(status = rep(c(TRUE, TRUE, FALSE), 3), time = 9:1)
  model <- line_model(1, loss = "cox", learning_rate = 0)
  expected <- breslow(predict(model, x), y$time, y$status)
  history <- quiet_fit(model, x, y, batch_size = 4, validation_data = list(x, y))$history
  expect_near(history$val_loss, expected)
  steep <- quiet_fit(model, 200 * x, y)$history$train_loss
  expect_near(steep, breslow(predict(model, 200 * x), y$time, y$status))
  expect_refusal(quiet_fit(model, x, cbind(1:9, 2)), "status", "has 2")
  expect_refusal(quiet_fit(model, x, 1:9), "Surv(time, status)")
  expect_refusal(quiet_fit(model, x, surv(1:9, 1, "left")), "\"left\"")
  expect_refusal(quiet_fit(line_model(2, loss = "cox"), x, y), "one output")
  expect_refusal(quiet_fit(line_model(1, loss = "cox", metrics = "mae"), x, y), "\"mae\"")
})

tagger <- function(...) {
  steps <- ggml_input(c(4, 3))
  output <- ggml_layer_dense(steps, 5, "softmax", time_distributed = TRUE)
  with_random_weights(compiled(ggml_model(steps, output), ..., learning_rate = 0.1))
}

test_seeded("tokens train as their one-hot rows do, by the built-in loss or one in ordinary R", {
  x <- samples(6, 4, 3)
  tokens <- matrix(sample(-1:4, 24, TRUE), 6)
  dense <- tagger("categorical_crossentropy")
  expected <- quiet_fit(dense, x, outer(tokens, 0:4, `==`), 2)
  in_r <- function(p, y) {
    chosen <- p[cbind(c(row(y)), c(col(y)), pmax(c(y), 0) + 1)]
    rowSums(-log(chosen) * (y >= 0))
  }
  for (loss in list(in_r, "sparse_categorical_crossentropy")) {
    fitted <- quiet_fit(compiled(dense, loss, learning_rate = 0.1), x, tokens, 2)
    expect_near(flat_weights(fitted), flat_weights(expected))
    expect_near(ggml_evaluate(fitted, x, tokens)$loss, ggml_evaluate(expected, x, outer(
      tokens, 0:4, `==`
    ))$loss)
  }
  expect_near(fitted$history$train_accuracy, expected$history$train_accuracy)
  expect_refusal(quiet_fit(fitted, x, tokens + 1), "0 to 4", "has 5")
})

test_seeded("sparse labels may be a factor, and take class weights", {
  x <- samples(5, 3)
  y <- c(0, 2, 1, 2, 0)
  model <- line_model(3, loss = "sparse_categorical_crossentropy")
  surprise <- -log(predict(model, x, type = "prob")[cbind(1:5, y + 1)])
  expect_near(ggml_evaluate(model, x, factor(y))$loss, mean(surprise))
  weighted <- ggml_evaluate(model, x, y, class_weight = c(`0` = 1, `1` = 2, `2` = 3))
  expect_near(weighted$loss, mean((y + 1) * surprise))
})

test_seeded("a loss in ordinary R gets rows, constants and labels of any shape", {
  x <- samples(6, 3)
  y <- rnorm(6)
  floor <- 0.2
  normal <- \(p, y) -dnorm(y, p[, 1], floor + exp(p[, 2]), log = TRUE)
  expect_loss(stepping(2, loss = normal), x, y, \(p) mean(1:6 * normal(p, y)), sample_weight = 1:6)

  times <- surv(c(2, 1, 4, 4, 6, 3), c(1, 0, 1, 1, 0, 1))
  cox <- function(p, y) {
    at_risk <- outer(y[, "time"], y[, "time"], `<=`)
    -mean(y[, "status"] * (p - log(at_risk %*% exp(p))))
  }
  model <- stepping(1, loss = ag_jit(cox))
  expect_loss(model, x, times, \(p) cox(p, unclass(times)))
  expect_near(ggml_trainer(model, 6)$step(x, times), cox(predict(model, x), unclass(times)))
  expect_refusal(quiet_fit(model, x, times, sample_weight = 1:6), "a value for each sample")

  fitted <- quiet_fit(model, x, times)
  reversed <- as.data.frame(unclass(times))[2:1]
  expect_identical(ggml_evaluate(fitted, x, reversed)$loss, ggml_evaluate(fitted, x, times)$loss)
})

test_seeded("a function is read by rows or by columns, as it was written", {
  x <- samples(6, 3)
  y <- samples(6, 2)
  ways <- list(
    \(p, y) (p[, 1] - y[, 1])^2 + 3 * (p[, 2] - y[, 2])^2,
    \(p, y) (p[1, ] - y[1, ])^2 + 3 * (p[2, ] - y[2, ])^2,
    \(p, y) mean(rowSums(sweep((p - y)^2, 2, c(1, 3), `*`))),
    \(p, y) 2 * c(1, 3) * (p - y)^2,
    \(p, y) ag_sum(c(1, 3) * (p - y)^2, 2),
    \(p, y) matrix(c(2, 6), 2, 6) * (p - y)^2
  )
  for (loss in ways) expect_loss(stepping(2, loss = loss), x, y, \(p) mean((p - y)^2 %*% c(1, 3)))
  expect_warning(quiet_fit(line_model(loss = ag_jit(ways[[4L]])), x, y), "sweep")
  expect_refusal(quiet_fit(line_model(loss = \(p, y) "small"), x, y), "loss function", "numbers")
  expect_error(quiet_fit(line_model(loss = \(p, y) p[y > 0]), x, y), class = "ggmlR_error_compile")
})

pairs_in_order <- function(score, is_yes) {
  mean(sign(outer(score[is_yes], score[!is_yes], `-`)) + 1) / 2
}

test_seeded("AUC and functions are metrics of all rows, whatever the batches", {
  x <- round(samples(30, 3))
  y <- rbinom(30, 1, 0.4)
  metrics <- list("auc", "mae", middle = \(p, y) median(abs(p - y)))
  model <- line_model(1, "sigmoid", loss = NULL, metrics = metrics, learning_rate = 0)
  p <- predict(model, x)
  expected <- c(pairs_in_order(p, y == 1), median(abs(p - y)))
  history <- quiet_fit(model, x, y, batch_size = 4, validation_data = list(x, y))$history
  expect_near(unlist(history[c("train_auc", "train_middle")]), expected)
  expect_near(unlist(history[c("val_auc", "val_middle")]), expected)
  expect_near(unlist(ggml_evaluate(model, x, y)[c("auc", "middle")]), expected)
  generated <- ggml_fit_generator(model, \() list(x, y), 2, batch_size = 30, verbose = 0)
  expect_near(generated$history$train_auc, expected[1L])

  classes <- gl(3, 10)
  model <- line_model(3, loss = "categorical_crossentropy", metrics = "auc")
  p <- predict(model, x, type = "prob")
  each <- vapply(1:3, \(i) pairs_in_order(p[, i], classes == i), 0)
  expect_near(ggml_evaluate(model, x, classes)$auc, mean(each))

  expect_refusal(quiet_fit(line_model(1, metrics = "auc"), x, rnorm(30)), "\"auc\" needs classes")
  expect_refusal(line_model(metrics = list(loss = mean)), "\"loss\" is taken")
  expect_refusal(quiet_fit(line_model(1, metrics = list(word = \(p, y) "a")), x, y), "\"word\"")
})

two_heads <- function(...) {
  input <- ggml_input(3)
  outputs <- list(
    ggml_layer_dense(input, 1, "sigmoid", name = "p"), ggml_layer_dense(input, 1, name = "q")
  )
  with_random_weights(compiled(ggml_model(input, outputs), NULL, learning_rate = 0, ...))
}

test_seeded("a functional model takes weights and metrics, for all outputs or for some", {
  x <- samples(6, 3)
  y <- list(p = factor(c("a", "b", "b", "a", "b", "b")), q = rnorm(6))
  model <- two_heads(metrics = list("auc", q = list(bias = \(p, y) p - y)))
  predicted <- predict(model, x)
  p <- -dbinom(y$p == "b", 1, predicted[[1L]], log = TRUE)
  q <- (predicted[[2L]] - y$q)^2
  own <- c("train_p_loss", "train_q_loss")
  losses_with <- \(...) unlist(quiet_fit(model, x, y, ...)$history[own])
  expect_near(losses_with(sample_weight = 1:6), c(mean(1:6 * p), mean(1:6 * q)))
  expect_near(losses_with(sample_weight = list(q = 1:6)), c(mean(p), mean(1:6 * q)))
  by_class <- c(mean(c(5, 2)[y$p] * p), mean(q))
  expect_near(losses_with(class_weight = c(b = 2, a = 5)), by_class)
  expect_near(losses_with(class_weight = list(p = c(b = 2, a = 5))), by_class)
  expect_near(ggml_evaluate(model, x, y, sample_weight = 1:6)$loss, mean(1:6 * (p + q)))

  history <- quiet_fit(model, x, y, validation_data = list(x, y, 6:1))$history
  expect_near(history$val_loss, mean(6:1 * (p + q)))
  expect_near(history$val_q_bias, mean(predicted[[2L]] - y$q))
  expect_identical(grep("train.*(auc|bias)", names(history), value = TRUE), c(
    "train_p_auc", "train_q_bias"
  ))
  expect_refusal(losses_with(sample_weight = list(r = 1:6)), "sample_weight", "\"r\"")
  expect_refusal(losses_with(class_weight = list(q = c(a = 1, b = 2))), "one class for each")
})

test_seeded("callbacks get each output's validation loss, and the compiled settings are readable", {
  model <- two_heads(loss_weights = c(1, 3))
  expect_identical(vapply(model$compilation$loss_spec, `[[`, 0, "weight"), c(1, 3))
  seen <- NULL
  x <- samples(4, 3)
  y <- list(c(0, 1, 1, 0), rnorm(4))
  fitted <- quiet_fit(model, x, y, callbacks = at_epoch_end(\(epoch, logs, state) seen <<- logs))
  expect_identical(c(seen$val_p_loss, seen$val_q_loss), c(NA_real_, NA_real_))
  expect_null(fitted$history$val_p_loss)
  model$compilation$optimizer <- "lion"
  expect_refusal(quiet_fit(model, x, y), "Unsupported optimizer", "lion")
})

test_seeded("among several inputs, a sequence or an image may be a matrix in storage order", {
  inputs <- list(ggml_input(c(4, 3)), ggml_input(c(2, 3, 2)))
  output <- ggml_layer_dense(ggml_layer_concatenate(lapply(inputs, ggml_layer_flatten)), 1)
  model <- with_random_weights(compiled(ggml_model(inputs, output)))
  x <- list(samples(5, 4, 3), samples(5, 2, 3, 2))
  flat <- list(matrix(aperm(x[[1L]], c(1, 3, 2)), 5), matrix(aperm(x[[2L]], c(1, 3, 2, 4)), 5))
  expect_identical(predict(model, flat), predict(model, x))
})

test_seeded("ggml_* functions read and write a model's weight as any tensor", {
  model <- line_model()
  weight <- model$layers[[1L]]$weights$weight
  expect_equal(ggml_nelements(weight), 6)
  expect_equal(ggml_tensor_shape(weight), c(3, 2, 1, 1))
  before <- predict(model, diag(3)) - line_weight(model)
  ggml_backend_tensor_set_data(weight, 1:6)
  ggml_set_f32_nd(weight, 0, 1, value = 9)
  expect_identical(ggml_get_f32(weight), c(1, 2, 3, 9, 5, 6))
  expect_near(predict(model, diag(3)), before + c(1, 2, 3, 9, 5, 6))
})
