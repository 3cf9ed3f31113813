two_columns <- function(rows = 200) cbind(a = rnorm(rows), b = rnorm(rows))

one_layer <- function(units, activation = NULL, ...) {
  model <- ggml_layer_dense(starting_with(2), units, activation, name = "line")
  suppressMessages(ggml_compile(model, learning_rate = 0.1, ...))
}

test_seeded("the default loss follows the output, and for plain outputs the labels", {
  x <- two_columns()
  loss_after <- \(model, y) quiet_fit(model, x, y)$compilation$loss
  classes <- factor(x[, 1] > 0)
  expect_identical(loss_after(one_layer(2, "softmax"), classes), "categorical_crossentropy")
  expect_identical(loss_after(one_layer(1, "sigmoid"), classes), "binary_crossentropy")
  expect_identical(loss_after(one_layer(1), x[, 1]), "mse")
  expect_identical(loss_after(one_layer(2), x), "mse")
  expect_identical(loss_after(one_layer(2), classes), "categorical_crossentropy")
  expect_near(predict(quiet_fit(one_layer(2), x, 3 * x, 30), x), unname(3 * x), 0.02)

  path <- withr::local_tempfile()
  ggml_save_model(one_layer(2), path)
  expect_identical(loss_after(ggml_load_model(path), classes), "categorical_crossentropy")

  y <- one_hot(as.integer(classes))
  chosen <- with_random_weights(one_layer(2))
  told <- suppressMessages(ggml_compile(chosen, loss = "categorical_crossentropy"))
  expect_near(ggml_trainer(chosen, 200)$step(x, y), ggml_evaluate(told, x, y)$loss)
})

test_seeded("a pairing that cannot train is refused, and one that barely can is reported", {
  x <- two_columns()
  flags <- unname(x > 0) + 0
  categorical <- "categorical_crossentropy"
  expect_refusal(quiet_fit(one_layer(1, loss = categorical), x, flags[, 1]), "one output")
  expect_refusal(quiet_fit(one_layer(1, "softmax", loss = "mse"), x, flags[, 1]), "always 1")
  expect_refusal(quiet_fit(one_layer(2, "softmax"), x, x), "one-hot", "mse")
  expect_refusal(quiet_fit(one_layer(2, "softmax"), x, flags), "several labels")
  expect_refusal(quiet_fit(one_layer(1, "sigmoid"), x, 2 * flags[, 1] - 1), "from -1 to 1")
  expect_refusal(quiet_fit(one_layer(2, loss = "binary_crossentropy"), x, flags), "sigmoid")
  expect_refusal(ggml_trainer(one_layer(2, "sigmoid"), 200)$step(unname(x), flags + 1), "0 to 1")
  expect_refusal(quiet_fit(one_layer(1), x, x[, 1], class_weight = c(`0` = 1, `1` = 2)), "class")
  expect_warning(quiet_fit(one_layer(1, "tanh"), x, 50 + x[, 1]), "between -1 and 1")
  expect_warning(quiet_fit(one_layer(2, "softmax"), x, plogis(x)), "do not sum to 1")
})

test_backends("accuracy and classes suit one sigmoid, and several labels at once", {
  x <- two_columns()
  flags <- unname(x > 0) + 0L
  for (y in list(flags[, 1], flags)) {
    model <- quiet_fit(one_layer(NCOL(y), "sigmoid", backend = backend), x, y, 10)
    classes <- ggml_predict_classes(model, x)
    expect_identical(c(classes), c(predict(model, x) > 0.5) + 0L)
    expect_identical(dim(classes), dim(y))
    expect_gt(last_of(model$history$train_accuracy), 0.9)
    expect_near(ggml_evaluate(model, x, y)$accuracy, mean(classes == y))
  }
})

test_seeded("numbers have neither accuracy nor classes, and predict() gives each type", {
  x <- two_columns()
  pair <- quiet_fit(one_layer(2), x, x)
  expect_identical(ggml_evaluate(pair, x, x)$accuracy, NA_real_)
  expect_warning(ggml_predict_classes(pair, x), "only its largest output")
  single <- quiet_fit(one_layer(1), x, x[, 1])
  expect_refusal(predict(single, x, type = "class"), "numbers, not classes")
  expect_refusal(predict(single, x, type = "prob"), "no probabilities")
  expect_refusal(predict(single, x, newdata = x), "data once")

  logits <- quiet_fit(one_layer(2), x, factor(x[, 1] > 0, labels = c("no", "yes")))
  odds <- exp(predict(logits, newdata = x))
  expect_near(predict(logits, x, type = "prob"), odds / rowSums(odds))
  expect_identical(predict(logits, x, type = "class"), ggml_predict_classes(logits, x))
})

test_seeded("each step of a sequence has its class, and one without any is padding", {
  steps <- ggml_input(c(4, 3))
  output <- ggml_layer_dense(steps, 3, "softmax", time_distributed = TRUE, name = "tag")
  model <- ggml_set_weights(compiled(ggml_model(steps, output), NULL), list(
    tag = list(weight = diag(3), bias = numeric(3))
  ))
  x <- samples(5, 4, 3)
  best <- apply(x, 1:2, which.max)
  expect_identical(ggml_predict_classes(model, x), best)
  y <- array(one_hot(c(best), 3), dim(x))
  y[, 4, ] <- 0
  expect_identical(ggml_evaluate(model, x, y)$accuracy, 1)
})

test_seeded("a softmax is not applied twice, whatever follows or computes it", {
  x <- two_columns()
  y <- one_hot(1 + (x[, 1] > 0))
  in_custom <- ggml_layer_custom(\(ctx, x) ggml_soft_max(ctx, x))
  line <- \(...) ggml_layer_dense(starting_with(2), 2, ...)
  for (model in list(ggml_layer_flatten(line("softmax")), in_custom(line()))) {
    model <- with_random_weights(compiled(model, "categorical_crossentropy", learning_rate = 0))
    loss <- -mean(rowSums(y * log(predict(model, x))))
    expect_near(ggml_evaluate(model, x, y)$loss, loss)
    expect_near(quiet_fit(model, x, y)$history$train_loss, loss)
  }
})

test_backends("sharp logits keep their loss and their gradient", {
  x <- cbind(1, 0)
  for (activation in c("sigmoid", "softmax")) {
    weight <- rbind(if (activation == "sigmoid") 60 else c(60, 0), 0)
    y <- t(if (activation == "sigmoid") 0 else 0:1)
    model <- one_layer(ncol(y), activation, optimizer = "sgd", backend = backend) |>
      ggml_set_weights(list(line = list(weight = weight, bias = 0 * y)))
    fitted <- quiet_fit(model, x, y)
    expect_near(c(fitted$history$train_loss, ggml_evaluate(model, x, y)$loss), c(60, 60))
    expect_near(line_weight(fitted)[1L], 59.9)
  }
})

test_seeded("each output's rmse is a root in the history too", {
  input <- ggml_input(2)
  outputs <- lapply(c("p", "q"), \(name) ggml_layer_dense(input, 1, name = name))
  model <- compiled(ggml_model(input, outputs), metrics = "rmse", learning_rate = 0)
  history <- quiet_fit(model, two_columns(), list(rnorm(200, 9), rnorm(200)))$history
  expect_near(history$train_p_rmse, sqrt(history$train_p_loss))
})

test_backends("divergence is reported where it starts", {
  x <- two_columns(8)
  model <- line_model(1, backend = backend, optimizer = "sgd", learning_rate = 1)
  wild <- cbind(1e6 * x, 1)
  expect_warning(fitted <- quiet_fit(model, wild, x[, 1], 50, 4), "at batch [12] of epoch")
  expect_lt(length(fitted$history$epochs), 5L)
  expect_refusal(quiet_fit(model, replace(wild, 11, -Inf), x[, 1]), "infinite", "row 3", "\"b\"")
  expect_refusal(quiet_fit(model, wild, replace(x[, 1], 2, 1e39)), "y has a value too large")
  expect_refusal(predict(model, t(c(1, Inf, 1))), "infinite")
  expect_warning(ggml_trainer(model, 8)$step(1e20 * wild, x[, 1]), "not finite")

  path <- withr::local_tempfile()
  ggml_save_model(model, path)
  broken <- suppressWarnings(Reduce(\(m, i) quiet_fit(m, wild, x[, 1], 9), 1:9, model))
  expect_refusal(ggml_save_model(broken, path), "would not load")
  expect_identical(flat_weights(ggml_load_model(path)), flat_weights(model))
})

test_seeded("weights that were neither fitted nor set are named", {
  model <- compiled(small_mlp())
  first <- ggml_get_weights(model)["dense_1"]
  expect_warning(predict(ggml_set_weights(model, first), diag(3)), "of \"dense_2\" were never")
  expect_warning(ggml_evaluate(model, diag(3), diag(3)[, 1:2]), "never fitted or set")
  expect_silent(predict(with_random_weights(model), diag(3)))
  expect_warning(quiet_fit(ggml_freeze_weights(model), diag(3), diag(3)[, 1:2]), "no trainable")
})
