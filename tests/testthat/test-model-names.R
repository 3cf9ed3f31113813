two_inputs <- function(names = list(NULL, NULL)) {
  inputs <- lapply(names, \(name) ggml_input(1, name))
  output <- ggml_layer_dense(ggml_layer_concatenate(inputs), 1)
  with_random_weights(compiled(ggml_model(inputs, output)))
}

as_integer64 <- function(low, high = 0L) {
  bytes <- writeBin(c(rbind(as.integer(low), high)), raw(), endian = "little")
  structure(readBin(bytes, 0, length(low), endian = "little"), class = "integer64")
}

test_seeded("a list of inputs is matched by their names, or by those of the first list", {
  x <- list(left = samples(6, 1), right = samples(6, 1))
  named <- two_inputs(list("left", "right"))
  expected <- predict(named, unname(x))
  expect_identical(predict(named, rev(x)), expected)
  expect_near(ggml_as_layer(named)$forward(right = t(x$right), left = t(x$left)), t(expected))
  expect_refusal(predict(named, list(left = x$left, rihgt = x$right)), "rihgt", "\"right\"")

  fitted <- quiet_fit(two_inputs(), x, x$left)
  expect_identical(predict(fitted, rev(x)), predict(fitted, unname(x)))
  expect_warning(predict(fitted, list(p = x$left, q = x$right)), "count by position")
})

test_seeded("columns of x and y, vectors and validation data are matched by name", {
  x <- cbind(a = rnorm(9), b = rnorm(9), c = rnorm(9))
  y <- data.frame(u = rnorm(9), v = rnorm(9, 5))
  model <- quiet_fit(line_model(learning_rate = 0), x, y)
  loss <- ggml_evaluate(model, x, y)$loss
  expect_identical(ggml_evaluate(model, x[, 3:1], as.matrix(y[2:1]))$loss, loss)
  expect_near(quiet_fit(model, x, y[2:1])$history$train_loss, loss)
  expect_near(quiet_fit(model, x, y, validation_data = list(y = y, x = x))$history$val_loss, loss)
  expect_identical(predict(model, x[1, 3:1]), predict(model, x[1, , drop = FALSE]))
  expect_refusal(ggml_evaluate(model, x, data.frame(u = y$u, w = y$v)), "lacks the column \"v\"")
  expect_refusal(predict(model, cbind(x, a = 1)), "\"a\" twice")
  expect_warning(predict(model, `colnames<-`(x, 1:3)), "count by position")

  sequences <- array(x, c(3, 3, 3), list(NULL, NULL, colnames(x)))
  reader <- quiet_fit(compiled(ggml_layer_gru(starting_with(c(3, 3)), 1)), sequences, 1:3)
  expect_identical(predict(reader, sequences[, , 3:1]), predict(reader, sequences))
})

test_seeded("one-hot columns and a factor's levels name the same classes", {
  x <- samples(9, 3)
  classes <- factor(rep(c("p", "q", "q"), 3))
  columns <- cbind(q = classes == "q", p = classes == "p")
  for (y in list(classes, columns)) {
    model <- quiet_fit(line_model(2, "softmax", loss = NULL), x, y)
    expect_identical(ggml_evaluate(model, x, columns), ggml_evaluate(model, x, classes))
  }
  expect_refusal(quiet_fit(model, x, classes, class_weight = c(p = 1, q = 2, r = 3)), "\"r\"")
})

test_seeded("a monitor is found under Keras's name, or reported", {
  x <- samples(20, 3)
  epochs_with <- function(monitor) {
    model <- line_model(2, "softmax", loss = NULL, metrics = "mae", learning_rate = 0)
    stopping <- ggml_callback_early_stopping(monitor, patience = 2, min_delta = 0.01)
    fit <- \() quiet_fit(model, x, gl(2, 10), 9, validation_split = 0.2, callbacks = stopping)
    length(suppressMessages(fit())$history$epochs)
  }
  for (monitor in c("loss", "acc", "val_acc", "val_categorical_accuracy", "mean_absolute_error")) {
    expect_identical(epochs_with(monitor), 3L, label = monitor)
  }
  expect_warning(expect_identical(epochs_with("val_los"), 9L), "\"val_los\" has no value")
  unknown <- list(list(on_batch_end = c))
  expect_refusal(quiet_fit(line_model(), x, x[, 1:2], callbacks = unknown), "on_batch_end")
  expect_refusal(ggml_freeze_weights(line_model(), names = "line"), "\"names\" is no argument")
})

test_seeded("weights are matched by name and shape", {
  model <- line_model()
  assigned <- function(...) {
    model$layers[[1]]$weights_data <- list(...)
    predict(model, diag(3))
  }
  expect_refusal(assigned(weight = matrix(0, 2, 3)), "is 2x3, but the layer expects 3x2")
  expect_refusal(assigned(weights = matrix(0, 3, 2)), "\"weights\"")

  convolution <- function(kernel) {
    with_random_weights(compiled(ggml_layer_conv_2d(starting_with(c(4, 4, 1)), 1, kernel)))
  }
  path <- withr::local_tempfile()
  ggml_save_weights(convolution(2:3), path)
  expect_refusal(ggml_load_weights(convolution(3:2), path), "Architecture mismatch", "kernel")
})

test_that("nodes and shared layers of another process are not taken for this one's", {
  build <- function() {
    input <- ggml_input(1)
    list(input = input, output = ggml_layer_dense(input, 2), layer = ggml_dense(2))
  }
  theirs <- lapply(1:2, \(i) in_new_process(build))
  both <- \(field) lapply(theirs, `[[`, field)
  expect_refusal(ggml_model(both("input"), both("output")), "different R sessions")

  input <- ggml_input(1)
  model <- compiled(ggml_model(input, lapply(both("layer"), ggml_apply, tensor = input)))
  expect_length(ggml_get_weights(model), 2L)
})

test_seeded("an integer64 is converted, or refused", {
  counts <- as_integer64(c(7, -1, NA, 0), c(0L, -1L, 1L, NA))
  expect_identical(ag_tensor(counts)$data, matrix(c(7, -1, 2^32 + 2^31, NA)))
  frame <- list2DF(list(a = as_integer64(1:4), b = 4:1, c = c(0, 1, 0, 1)))
  model <- line_model(1)
  plain <- cbind(1:4, 4:1, frame$c)
  expect_identical(ggml_evaluate(model, frame, frame$a), ggml_evaluate(model, plain, 1:4))
  expect_refusal(optimizer_sgd(list(ag_param(1)), as_integer64(1)), "lr", "integer64")
})

test_that("\"gpu\" and \"vulkan\" are the same", {
  skip_without_gpu()
  local_device("cpu")
  for (name in c("gpu", "vulkan")) {
    expect_identical(ggml_model_backend(compiled(small_mlp(), backend = name)), "vulkan")
    expect_identical(ag_to_device(ag_tensor(1, name), name)$device, "gpu")
    expect_close(ggml_matmul(diag(2), diag(2), name), diag(2))
    expect_false(is.null(ggml_backend_init_by_name(name)))
    expect_silent(onnx_load(system.file("extdata", "linear.onnx", package = "ggmlR"), name))
    ag_device(name)
    expect_identical(ag_device("cpu"), "gpu")
  }
})
