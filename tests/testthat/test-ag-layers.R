activations <- list(
  none = identity, relu = \(x) pmax(x, 0), sigmoid = sigmoid, tanh = tanh, softmax = softmax
)

for (name in names(activations)) {
  test_on(all_devices, paste("ag_linear with activation", name, "matches plain R"), {
    layer <- ag_linear(3, 5, name, init = draw(5, 3))
    layer$b$data <- draw(5, 1)
    reference <- \(x, p) activations[[name]](p$W %*% x + c(p$b))
    expect_layer(layer, reference, draw(), captured = device %in% cpu_devices)
  })
}

test_on("cpu", "ag_linear is a list whose bias starts at 0", {
  layer <- ag_linear(3, 2)
  expect_true(inherits(layer, "list"))
  expect_named(layer, c("W", "b", "forward", "params", "parameters"))
  expect_identical(layer$params(), list(W = layer$W, b = layer$b))
  expect_close(layer$b, matrix(0, 2, 1), 0)
  expect_close(layer$forward(diag(3)), layer$W)
  expect_refusal(layer$forward(matrix(0, 4, 5)), "ag_linear", "2 x 3", "4 x 5")
})

test_on(all_devices, "ag_sequential chains its layers", {
  net <- ag_sequential(ag_linear(3, 5, "tanh"), list(forward = ag_abs), ag_linear(5, 2))
  reference <- function(x, p) {
    p$layer3_W %*% abs(tanh(p$layer1_W %*% x + c(p$layer1_b))) + c(p$layer3_b)
  }
  expect_layer(net, reference, draw(), captured = device %in% cpu_devices)
})

test_on("cpu", "ag_sequential takes a lone layer, a list of layers, and nested models", {
  layer <- ag_linear(2, 2)
  expect_named(ag_sequential(layer)$parameters(), c("layer1_W", "layer1_b"))
  expect_close(ag_sequential(layer)$forward(diag(2)), layer$W)
  net <- ag_sequential(list(list(forward = ag_relu), ag_sequential(layer)))
  expect_s3_class(net, c("ag_sequential", "ag_layer"), exact = TRUE)
  expect_length(net$layers, 2L)
  expect_identical(net$parameters(), list(layer2_layer1_W = layer$W, layer2_layer1_b = layer$b))
  expect_prints(net, "ag_sequential (2 layers, train mode)\n")
  expect_refusal(ag_sequential(layer, ag_relu), "layer 2")
})

test_on("cpu", "ag_train and ag_eval reach every nested layer", {
  inner <- list2env(list(forward = identity, training = TRUE))
  net <- ag_sequential(ag_linear(2, 2), ag_sequential(inner))
  flags <- \() c(net$training, net$layers[[2L]]$training, inner$training)
  expect_identical(expect_invisible(ag_eval(net)), net)
  expect_identical(flags(), rep(FALSE, 3))
  expect_prints(net, "ag_sequential (2 layers, eval mode)")
  expect_identical(expect_invisible(ag_train(net)), net)
  expect_identical(flags(), rep(TRUE, 3))
  expect_identical(ag_eval(list(a = 1)), list(a = 1))
})

test_on(cpu_devices, "a small network learns XOR", {
  net <- ag_sequential(ag_linear(2, 8, "tanh"), ag_linear(8, 2))
  x <- rbind(c(0, 0, 1, 1), c(0, 1, 0, 1))
  classes <- c(0L, 1L, 1L, 0L)
  step <- ag_capture_step(
    \(x, y) ag_softmax_cross_entropy_loss(net$forward(x), y),
    optimizer = optimizer_adam(net$parameters(), lr = 0.05)
  )
  for (i in 1:100) loss <- step(x = x, y = classes)
  expect_lt(loss, 0.01)
  expect_identical(ag_argmax(net$forward(x)), classes)
})
