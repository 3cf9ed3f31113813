test_backends("SGD trains on every row, and the history weighs the short batch by its rows", {
  x <- samples(7, 3)
  y <- samples(7, 2)
  model <- line_model(backend = backend, optimizer = "sgd", learning_rate = 0.1, weight_decay = 0.5)
  before <- ggml_predict(model, x)
  weights <- do.call(rbind, ggml_get_weights(model)$line)
  squares <- 0
  for (rows in list(1:4, 5:7)) {
    error <- cbind(x[rows, ], 1) %*% weights - y[rows, ]
    squares <- squares + sum(error^2)
    weights <- 0.95 * weights - 0.1 * crossprod(cbind(x[rows, ], 1), 2 * error / length(error))
  }
  fitted <- quiet_fit(model, x, y, batch_size = 4, shuffle = FALSE)
  expect_near(line_weight(fitted), weights[1:3, ])
  expect_near(ggml_backend_tensor_get_data(fitted$layers[[1]]$weights$weight), c(weights[1:3, ]))
  expect_near(fitted$history$train_loss, squares / 14)
  expect_near(ggml_predict(fitted, x, batch_size = 3), cbind(x, 1) %*% weights)
  expect_identical(ggml_predict(model, x), before)
  expect_identical(ag_default_device(), "cpu")
})

test_seeded("Adam's first step has the size of the compiled rate", {
  model <- line_model(learning_rate = 0.01, weight_decay = 0.5)
  fitted <- quiet_fit(model, samples(4, 3), samples(4, 2))
  expect_near(abs(flat_weights(fitted) - 0.995 * flat_weights(model)), rep(0.01, 8))
})

losses_in_r <- list(
  mean_squared_error = \(p, y) (p - y)^2,
  mae = \(p, y) abs(p - y),
  huber = \(p, y) ifelse(abs(p - y) <= 1, (p - y)^2 / 2, abs(p - y) - 0.5),
  binary_crossentropy = \(p, y) -y * log(p) - (1 - y) * log(1 - p),
  categorical_crossentropy = \(p, y) -rowSums(y * log(p))
)

for (loss in names(losses_in_r)) {
  test_seeded(paste(loss, "is the same in fit, validation and evaluation, and takes weights"), {
    x <- 3 * samples(6, 3)
    y <- one_hot(c(1, 2, 3, 1, 1, 2))
    weight <- runif(6)
    model <- line_model(3, if (grepl("entropy", loss)) "softmax", loss = loss, learning_rate = 0)
    each <- losses_in_r[[loss]](ggml_predict(model, x), y)
    history <- quiet_fit(model, x, y, sample_weight = weight, validation_data = list(x, y))$history
    expect_near(c(history$train_loss, history$val_loss), c(mean(weight * each), mean(each)))
    expect_near(ggml_evaluate(model, x, y)$loss, mean(each))
    by_class <- ggml_evaluate(model, x, y, class_weight = c("2" = 3, "0" = 1, "1" = 2))
    expect_near(by_class$loss, mean(max.col(y) * each))
  })
}

test_seeded("a weighted cross-entropy has the gradient w * (p - y)", {
  x <- samples(4, 3)
  y <- one_hot(c(1, 2, 2, 1))
  model <- line_model(2, "softmax", loss = "crossentropy", optimizer = "sgd", learning_rate = 1)
  step <- line_weight(model) - line_weight(quiet_fit(model, x, y, sample_weight = 1:4))
  expect_near(step, crossprod(x, 1:4 * (ggml_predict(model, x) - y)) / 4)
})

test_seeded("a function can be the loss, and regression metrics are reported", {
  x <- samples(5, 3)
  y <- samples(5, 2)
  model <- line_model(loss = \(p, y) (p - y)^4, metrics = c("mae", "rmse"), learning_rate = 0)
  error <- ggml_predict(model, x) - y
  expected <- c(mean(error^4), mean(abs(error)), sqrt(mean(error^2)))
  expect_near(unlist(ggml_evaluate(model, x, y)[c("loss", "mae", "rmse")]), expected)
  history <- quiet_fit(model, x, y, batch_size = 2)$history
  expect_near(unlist(history[c("train_loss", "train_mae", "train_rmse")]), expected)
  expect_identical(c(history$train_accuracy, history$val_loss), c(NaN, NA))
})

test_seeded("without shuffling, the last rows validate", {
  x <- samples(10, 3)
  y <- samples(10, 2)
  model <- line_model(learning_rate = 0)
  errors <- rowMeans((ggml_predict(model, x) - y)^2)
  for (size in c(4, 5)) {
    fitted <- quiet_fit(model, x, y, batch_size = size, validation_split = 0.3, shuffle = FALSE)
    expect_near(fitted$history$val_loss, mean(errors[8:10]))
  }
})

test_seeded("data frames and factors keep their names", {
  model <- compiled(ggml_default_mlp(4, 3, dropout = 0), "crossentropy", learning_rate = 0.01) |>
    quiet_fit(iris[1:4], iris$Species, epochs = 30)
  prediction <- predict(model, iris[1:4])
  expect_identical(colnames(prediction), levels(iris$Species))
  expect_identical(predict(model, rev(iris)), prediction)
  expect_identical(predict(model, as.matrix(iris[4:1])), prediction)
  accuracy <- mean(ggml_predict_classes(model, iris) == iris$Species)
  expect_gt(accuracy, 0.9)
  expect_equal(evaluate(model, iris, relevel(iris$Species, "virginica"))$accuracy, accuracy)

  expect_refusal(predict(model, iris[-2]), "Sepal.Width")
  expect_refusal(predict(model, transform(iris, Petal.Width = "wide")), "Petal.Width", "numeric")
  expect_refusal(predict(model, transform(iris, Petal.Width = NA)), "Petal.Width", "NA")
  expect_refusal(predict(model, matrix(c(1, 2, NA, 4), 1)), "NA in row 1, column 3")
  expect_refusal(predict(model, samples(2, 5)), "(2, 5)", "(N, 4)")
  expect_refusal(predict(model, iris[0, ]), "No samples")
  expect_refusal(evaluate(model, iris, factor(rep("rose", 150))), "rose")
})

test_seeded("a factor of two levels fits one output", {
  model <- compiled(small_mlp(1, "sigmoid", 1), "binary_crossentropy", learning_rate = 0.1)
  x <- c(-2, -1, 1, 2)
  y <- factor(c("no", "no", "yes", "yes"))
  fitted <- quiet_fit(model, x, y, epochs = 20)
  expect_identical(ggml_predict_classes(fitted, x), y)
  expect_identical(ggml_evaluate(fitted, x, y)$accuracy, 1)
})

test_seeded("wrong arguments of a fit are refused", {
  model <- line_model()
  x <- samples(4, 3)
  y <- one_hot(c(1, 2, 1, 2))
  expect_refusal(ggml_fit(small_mlp(), x, y), "compiled")
  expect_refusal(ggml_fit(model, x, y[-1, ]), "same number of rows")
  expect_refusal(ggml_fit(model, x, y, validation_data = x), "validation_data must be a list")
  expect_refusal(ggml_fit(model, x, y, sample_weight = 1:3), "length must match")
  expect_refusal(ggml_fit(model, x, y, sample_weight = x), "one column per")
  expect_refusal(ggml_fit(model, x, y, class_weight = c("0" = 1)), "cover all classes")
  expect_refusal(ggml_fit(model, x, y, class_weight = 1, sample_weight = 1), "not both")
  expect_refusal(ggml_fit(model, x, y, resume = TRUE), "resume")
})

test_seeded("several outputs have their own losses, weights and labels", {
  input <- ggml_input(3)
  outputs <- list(
    ggml_layer_dense(input, 2, "softmax", name = "class"),
    ggml_layer_dense(input, 1, name = "value")
  )
  model <- ggml_model(input, outputs) |>
    compiled(c(value = "mse", class = "crossentropy"), loss_weights = c(2, 3), learning_rate = 0) |>
    with_random_weights()
  x <- samples(5, 3)
  y <- list(value = rnorm(5), class = one_hot(c(1, 2, 2, 1, 1)))
  p <- ggml_predict(model, x)
  each <- c(-sum(y$class * log(p[[1]])) / 5, mean((p[[2]] - y$value)^2))
  expected <- c(sum(2:3 * each), each, mean(max.col(p[[1]]) == max.col(y$class)))
  keys <- c("loss", "class_loss", "value_loss", "class_accuracy")
  expect_near(unlist(ggml_evaluate(model, x, y)[keys]), expected)
  expect_near(unlist(quiet_fit(model, x, y)$history[paste0("train_", keys)]), expected)
  expect_near(quiet_fit(model, x, y$value)$history$train_loss, each[2])
  expect_refusal(ggml_fit(model, x, y[1]), "one entry per output")
  expect_refusal(ggml_fit(model, x, list(a = 1, b = 2)), "do not match model outputs")
})

test_backends("set.seed() repeats a fit, and one resumed from a file equals one never stopped", {
  x <- samples(21, 3)
  y <- samples(21, 2)
  model <- ggml_layer_dense(starting_with(3), 6, "relu") |>
    ggml_layer_batch_norm() |>
    ggml_layer_dropout(0.3, stochastic = TRUE) |>
    ggml_layer_dense(2) |>
    compiled(backend = backend)
  train <- function(model, epochs, ...) {
    schedule <- list(ggml_schedule_cosine_decay(T_max = 4))
    quiet_fit(model, x, y, epochs, 8, validation_split = 0.2, callbacks = schedule, ...)
  }
  whole <- withr::with_seed(2, train(model, 4))
  path <- withr::local_tempfile()
  ggml_save_model(withr::with_seed(2, train(model, 2)), path)
  resumed <- train(ggml_load_model(path, backend), 2, resume = TRUE)
  expect_identical(flat_weights(resumed), flat_weights(whole))
  expect_identical(resumed$history$epochs, 3:4)
  expect_identical(resumed$history$val_loss, whole$history$val_loss[3:4])
})

test_seeded("frozen weights are neither updated nor decayed", {
  input <- ggml_input(3)
  functional <- ggml_model(input, ggml_layer_dense(ggml_layer_dense(input, 4, name = "dense_1"), 2))
  for (model in list(small_mlp(), functional)) {
    model <- with_random_weights(compiled(model, weight_decay = 0.5))
    frozen <- ggml_freeze_weights(model, prefix = "dense_1")
    moved <- function(model) {
      fitted <- quiet_fit(model, samples(4, 3), samples(4, 2))
      unname(!mapply(identical, ggml_get_weights(fitted), ggml_get_weights(model)))
    }
    expect_identical(moved(frozen), c(FALSE, TRUE))
    expect_identical(moved(ggml_unfreeze_weights(frozen)), c(TRUE, TRUE))
    expect_identical(muffled("no_effect", moved(ggml_freeze_weights(model))), c(FALSE, FALSE))
    expect_refusal(ggml_freeze_weights(model, layer_names = "x"), "No layers found with names")
  }
  expect_refusal(ggml_freeze_weights(small_mlp(), 2, 3), "Invalid range")
  expect_refusal(ggml_freeze_bn_stats(small_mlp()), "no batch_norm layer")
  expect_refusal(ggml_freeze_bn_stats(functional), "no batch-norm statistics")
})

test_seeded("a fit reports each epoch, or nothing", {
  model <- line_model(2, "softmax", loss = "crossentropy")
  x <- samples(4, 3)
  y <- one_hot(c(1, 2, 1, 2))
  expect_message(
    ggml_fit(model, x, y, validation_split = 0.5),
    "Epoch 1/1 train_loss=.* train_acc=.* val_loss=.* val_acc="
  )
  expect_silent(quiet_fit(model, x, y))
  slow <- function() {
    Sys.sleep(0.3)
    list(x, y)
  }
  shown <- capture_messages(ggml_fit_generator(model, slow, 3, batch_size = 4))
  expect_match(shown[1], "Epoch 1/1 .* loss=.* acc=")
})

test_seeded("an interrupt ends a fit with a model that works", {
  skip_on_os("windows") # where any signal ends the process
  x <- samples(64, 3)
  y <- x[, 1:2]
  interrupt <- at_epoch_end(function(epoch, logs, state) {
    if (epoch == 3) tools::pskill(Sys.getpid(), tools::SIGINT)
  })
  model <- line_model()
  expect_warning(
    fitted <- quiet_fit(model, x, y, epochs = 1000, callbacks = interrupt),
    class = "ggmlR_warning_interrupted"
  )
  expect_identical(fitted$history$epochs, 1:3)
  expect_lt(ggml_evaluate(fitted, x, y)$loss, ggml_evaluate(model, x, y)$loss)
})

batches_from <- function(x, y, size) {
  done <- 0
  function() {
    rows <- done + seq_len(size)
    done <<- if (done < nrow(x)) done + size else 0
    if (done > 0) list(x[rows, ], y[rows, ])
  }
}

test_seeded("a generator trains as the same rows do", {
  x <- samples(12, 3)
  y <- samples(12, 2)
  model <- ggml_layer_batch_norm(small_mlp()) |> compiled()
  from_rows <- withr::with_seed(2, {
    quiet_fit(model, x, y, 2, 4, validation_data = list(x, y), shuffle = FALSE)
  })
  generated <- withr::with_seed(2, quiet_fit(
    model,
    generator = batches_from(x, y, 4), validation_generator = batches_from(x, y, 4),
    epochs = 2, batch_size = 4, initial_epoch = 5
  ))
  expect_near(flat_weights(generated), flat_weights(from_rows))
  expect_near(generated$history$val_loss, from_rows$history$val_loss)
  expect_identical(generated$history$epochs, 6:7)

  run <- \(...) ggml_fit_generator(model, ..., verbose = 0)
  blank <- batches_from(0 * x, y, 4)
  zeros <- run(batches_from(x, y, 4), batch_size = 4, calibration_generator = blank)
  expect_near(ggml_get_weights(zeros)$batch_norm_1$running_var, c(0, 0))
  expect_warning(run(batches_from(x, y, 4), 5, batch_size = 4), "returned NULL after 3")
  expect_warning(run(\() NULL), "returned NULL on the first step")
  expect_refusal(run(batches_from(x, y, 4)), "full batches")
  expect_refusal(ggml_fit(model, x, generator = \() NULL), "not both")
  expect_refusal(ggml_fit(model, generator = \() NULL, validation_split = 0.1), "validation_split")
})
