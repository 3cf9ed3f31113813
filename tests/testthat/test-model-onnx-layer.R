exported <- function(name, ...) {
  onnx_load(test_path("fixtures", "fine-tuning", paste0(name, ".onnx")), "cpu", ...)
}

on_onnx <- function(onnx, ...) ggml_layer_onnx(ggml_model_sequential(), onnx, ...)

convolved <- "/relu/Relu_output_0"

changed_weights <- function(model, x, y) {
  before <- ggml_get_weights(model)[[1L]]
  after <- ggml_get_weights(quiet_fit(model, x, y, epochs = 1))[[1L]]
  names(before)[!mapply(identical, before, after)]
}

test_backends("an imported model takes the step that PyTorch takes, at any batch size", {
  for (name in c("convolutions", if (backend == "cpu") c("twins", "unrolled"))) {
    case <- from_torch(name)
    model <- compiled(on_onnx(exported(name)), "mse", backend, "sgd", learning_rate = 0.05)
    expect_near(expect_no_warning(predict(model, case$x)), case$y)
    fitted <- quiet_fit(model, case$x, 0 * case$y, epochs = 1, batch_size = 5)
    expect_near(predict(fitted, case$x), case$stepped)
  }
})

test_seeded("a cut model gets a new head, and is fitted, saved and exported", {
  x <- from_torch("convolutions")$x
  trunk <- exported("convolutions", outputs = convolved)
  hidden <- channels_last(predict(trunk, x))
  model <- compiled(on_onnx(trunk, c(4, 6, 2)))
  x <- channels_last(x)
  expect_near(predict(model, x), hidden)

  y <- factor(c("a", "b", "a", "b", "b"))
  model <- ggml_layer_max_pooling_2d(model) |>
    ggml_layer_dense(2, "softmax") |>
    compiled(NULL, learning_rate = 0.05) |>
    quiet_fit(x, y, epochs = 40)
  expect_identical(ggml_evaluate(model, x, y)$accuracy, 1)
  expected <- ggml_predict(model, x)
  path <- withr::local_tempfile()
  ggml_save_model(model, path)
  expect_near(ggml_predict(ggml_load_model(path, "cpu"), x), expected)
  expect_near(ggml_predict(unserialize(serialize(model, NULL)), x), expected)
  onnx_export(model, path, x, dynamic = FALSE)
  expect_near(predict(onnx_load(path, "cpu"), x), unname(expected))
})

test_seeded("weights are frozen by name, by prefix or up to a value, in both kinds of model", {
  case <- from_torch("convolutions")
  input <- ggml_input(c(2, 4, 6))
  onnx <- exported("convolutions")
  named <- \(...) c(t(outer(c(...), c("weight", "bias"), paste, sep = ".")))
  for (model in list(on_onnx(onnx), ggml_model(input, ggml_layer_onnx(input, onnx)))) {
    model <- compiled(model)
    changed <- \(model) changed_weights(model, case$x, 0 * case$y)
    expect_setequal(changed(model), named("conv1", "norm", "conv2", "fc"))
    expect_setequal(changed(ggml_freeze_weights(model, prefix = "conv")), named("norm", "fc"))
    path <- withr::local_tempfile()
    ggml_save_model(ggml_freeze_weights(model, to = convolved), path)
    expect_setequal(changed(ggml_load_model(path, "cpu")), named("conv2", "fc"))
    head_only <- ggml_unfreeze_weights(ggml_freeze_weights(model), layer_names = "y")
    expect_setequal(changed(head_only), named("fc"))
    expect_output(summary(head_only), "Trainable: 99\n")
  }
  expect_refusal(ggml_freeze_weights(model, to = "none"), "neither a layer nor a value")
})

test_seeded("an imported model's weights are a state dict under the file's names", {
  model <- compiled(on_onnx(exported("convolutions"), name = "net"))
  state <- ag_torch_state(model)
  expect_identical(dim(state$net.conv2.weight), c(4L, 3L, 3L, 3L))
  state$net.fc.weight[2L, ] <- 0
  output <- predict(ag_load_torch_state(model, state), samples(2, 2, 4, 6))
  expect_near(output[, 2L], rep(state$net.fc.bias[[2L]], 2))
})

test_seeded("an image whose sides equal its channels passes between layers unchanged", {
  kernel <- pb_tensor(rnorm(4), c(2, 2, 1, 1))
  node <- pb_node("Conv", c("x", "w"))
  onnx <- load_bytes(pb_model(node, list(x = c(1, 2, 2, 2)), list(w = kernel)))
  x <- samples(3, 2, 2, 2)
  twice <- compiled(ggml_layer_onnx(on_onnx(onnx), onnx))
  expect_near(predict(twice, x), channels_last(predict(onnx, predict(onnx, x))))
})

test_seeded("masks, scales and a fixed batch's copies are no weights; inputs go by name", {
  weights <- list(
    mask = pb_tensor(c(0, -1e9)), scale = pb_tensor(0.5), gain = pb_tensor(c(2, 3)),
    copies = pb_tensor(c(1, 2, 1, 2), c(2, 2))
  )
  nodes <- list(
    pb_node("Mul", c("a", "scale"), "p"), pb_node("Mul", c("b", "gain"), "q"),
    pb_node("Sum", c("p", "q", "copies"), "r"), pb_node("Add", c("r", "mask"))
  )
  onnx <- load_bytes(pb_model(nodes, list(a = c(2, 2), b = c(2, 2)), weights))
  inputs <- list(b = ggml_input(2), a = ggml_input(2))
  model <- compiled(ggml_model(inputs, ggml_layer_onnx(inputs, onnx)))
  expect_named(ggml_get_weights(model)[[1L]], "gain")
  expect_near(predict(model, list(a = t(1:2), b = t(3:4)))[1L], 0.5 + 6 + 1)
  expect_refusal(on_onnx(onnx), "list of nodes")
  classes <- load_bytes(pb_model(pb_node("ArgMax", "x", axis = 1L), list(x = c(NA, 2))))
  expect_refusal(on_onnx(classes), "is int64, and has no gradient")
  expect_refusal(ggml_layer_onnx(inputs[1L], onnx), "a node for each input")
  expect_refusal(on_onnx(exported("convolutions", outputs = c(convolved, "y"))), "choose one")
  expect_refusal(compiled(on_onnx(exported("convolutions"), c(6, 4, 2))), "must be (2, 4, 6)")
})

test_seeded("a file's last sigmoid or softmax decides the loss, and gives probabilities", {
  x <- samples(6, 3)
  for (op in c("Sigmoid", "Softmax")) {
    width <- 1 + (op == "Softmax")
    nodes <- list(
      pb_node("MatMul", c("x", "w"), "z"), pb_node(op, "z", "p"), pb_node("Identity", "p")
    )
    weights <- list(w = pb_tensor(rnorm(3 * width), c(3, width)))
    onnx <- load_bytes(pb_model(nodes, list(x = c(NA, 3)), weights))
    model <- compiled(on_onnx(onnx), NULL)
    expect_near(predict(model, x), predict(onnx, x))
    model <- quiet_fit(model, x, gl(2, 3))
    second <- predict(model, x, type = "prob")[, width]
    chances <- c(1 - second[1:3], second[4:6])
    expect_near(ggml_evaluate(model, x, gl(2, 3))$loss, -mean(log(chances)))
  }
})
