test_seeded("layers are named, found and removed", {
  model <- ggml_default_mlp(4, 3, hidden_layers = 8)
  expect_identical(sapply(model$layers, `[[`, "name"), c("dense_1", "dropout_1", "dense_2"))
  expect_identical(ggml_get_layer(model, name = "dense_2"), ggml_get_layer(model, 3))
  expect_refusal(ggml_get_layer(model), "either index or name")
  expect_refusal(ggml_get_layer(model, 4), "out of range")
  expect_refusal(ggml_get_layer(model, name = "x"), "No layer with name")
  expect_null(ggml_pop_layer(ggml_pop_layer(ggml_pop_layer(model)))$input_shape)
  expect_refusal(ggml_pop_layer(compiled(model)), "compiled")
  expect_identical(compiled(model)$layers[[2]]$output_shape, 8L)
  expect_refusal(ggml_default_mlp(4, 3, dropout = 1), "dropout")
})

test_seeded("summaries show shapes, and count shared weights once", {
  expect_output(print(ggml_model_sequential()), "(no layers)", fixed = TRUE)
  expect_output(
    summary(ggml_freeze_weights(small_mlp(), 1, 1)),
    "dense_1 +dense +\\(5\\) +20.*Total parameters: 32.*Trainable: 12.*Non-trainable: 20"
  )
  input <- ggml_input(3)
  shared <- ggml_dense(3)
  model <- ggml_model(input, ggml_apply(ggml_apply(input, shared), shared))
  expect_output(print(model), "Functional Model.*Total parameters: 12.*Compiled: no")
})

test_seeded("compiling refuses unknown names, and lists the valid ones", {
  model <- small_mlp()
  expect_refusal(compiled(model, optimizer = "adm"), "Unsupported optimizer", "\"sgd\"")
  expect_refusal(compiled(model, "mes"), "Unsupported loss", "\"huber\"")
  expect_refusal(compiled(model, backend = "tpu"), "Unknown backend")
  expect_refusal(compiled(model, c("mse", "mae")), "single output")
  expect_refusal(compiled(model, weight_decay = 2), "weight_decay")
  expect_refusal(compiled(ggml_layer_dense(ggml_model_sequential(), 2)), "input_shape")
  expect_warning(compiled(model, metrics = "recall"), "unsupported metric")
})

test_seeded("\"auto\" takes only a hardware GPU, and only for a large network", {
  used <- function(width) {
    ggml_model_backend(compiled(ggml_layer_dense(starting_with(width), width), backend = "auto"))
  }
  expect_identical(used(1000), "cpu")
  has_hardware <- isFALSE(ggmlR:::vulkan_devices()$is_software[1])
  expect_identical(used(1100), if (has_hardware) "vulkan" else "cpu")
})

test_seeded("a model that was never fitted keeps its predictions, and takes assigned weights", {
  model <- compiled(ggml_layer_dense(starting_with(2), 2))
  expect_warning(first <- ggml_predict(model, diag(2)), "never fitted or set")
  assigned <- model
  assigned$layers[[1]]$weights_data <- list(weight = 1:4, bias = c(0, 10))
  expect_identical(ggml_predict(assigned, diag(2)), matrix(c(1, 2, 13, 14), 2))
  for (same in list(model, unserialize(serialize(model, NULL)))) {
    expect_warning(expect_identical(ggml_predict(same, diag(2)), first), "never fitted or set")
  }
  expect_refusal(ggml_set_weights(model, list(dense_2 = list())), "dense_2", "dense_1")
  expect_refusal(ggml_set_weights(model, list(dense_1 = list(bias = 1))), "the layer expects")
})

test_that("the network that a model predicts with goes when the model does", {
  is_gone <- FALSE
  local({
    # The layer's function holds this frame, and so the model.
    model <- with_random_weights(compiled(ggml_layer_custom(\(ctx, x) 2 * x)(small_mlp())))
    reg.finalizer(predicting_network(model), \(network) is_gone <<- TRUE)
  })
  replicate(3L, gc())
  expect_true(is_gone)
})

test_on(real_devices, "a model is a layer on a tape and in a capture", {
  x <- samples(4, 3)
  y <- samples(4, 2)
  model <- with_random_weights(compiled(small_mlp(), optimizer = "sgd", learning_rate = 0.1))
  expected <- flat_weights(quiet_fit(model, x, y, epochs = 2))
  layer <- ggml_as_layer(model)
  optimizer <- optimizer_sgd(layer$parameters(), lr = 0.1)
  optimizer$step(backward(with_grad_tape(ag_mse_loss(layer$forward(t(x)), t(y)))))
  step <- ag_capture_step(\(x, y) ag_mse_loss(layer$forward(x), y), optimizer = optimizer)
  step(x = t(x), y = t(y))
  expect_near(flat_weights(layer$model()), expected)
})

test_on(c("fast", "gpu", "graph"), "a model neither follows nor changes the device and dtype", {
  x <- samples(6, 3)
  train <- function(backend) {
    model <- compiled(ggml_layer_batch_norm(small_mlp()), backend = backend)
    withr::with_seed(2, quiet_fit(model, x, x[, 1:2], 2, 4, validation_data = list(x, x[, 1:2])))
  }
  ag_dtype("f16")
  before <- ag_device_name()
  fitted <- train("cpu")
  prediction <- ggml_predict(fitted, x)
  if (device != "fast") {
    expect_near(ggml_predict(train("vulkan"), x), prediction, 1e-3)
    expect_near(ggml_predict(compiled(fitted, backend = "vulkan"), x), prediction, 1e-4)
    expect_identical(ggml_predict(fitted, x), prediction)
  }
  expect_identical(ag_device_name(), before)
  ag_dtype("f32")
  use_device("cpu")
  expect_identical(ggml_predict(train("cpu"), x), prediction)
})
