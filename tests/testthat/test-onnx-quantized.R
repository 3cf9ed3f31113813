test_on(recording_devices, "sums of products of bytes are exact beyond 2^24", {
  depth <- 1201
  a <- matrix(sample(200:255, 2 * depth, TRUE), depth)
  b <- matrix(sample(100:127, 2 * depth, TRUE), depth)
  weights <- list(
    columns = pb_tensor(as.raw(t(b)), c(depth, 2), 3), zeros = pb_tensor(c(-128, -3), type = 3),
    filters = pb_tensor(as.raw(b), c(2, depth, 1), 3), one = pb_tensor(1, NULL, 2),
    image = pb_tensor(c(1L, -1L, 1L))
  )
  nodes <- list(
    pb_node("MatMulInteger", c("a", "columns", "one", "zeros")),
    pb_node("Reshape", c("a", "image"), "channels"),
    pb_node("ConvInteger", c("channels", "filters", "one", "zeros"), "grouped", group = 2L)
  )
  bytes <- pb_model(nodes, list(a = c(2, depth)), weights, c("y", "grouped"), c(a = 2))
  result <- onnx_run(load_bytes(bytes, onnx_device(device)), list(a = a))
  sums <- crossprod(sweep(b, 2L, c(-128, -3)), a - 1)
  expect_identical(lapply(result, c), list(y = c(sums), grouped = diag(sums)))
})

test_that("a zero point that is an input is followed when it changes", {
  nodes <- list(
    pb_node("Compress", c("a", "a"), "b"), pb_node("MatMulInteger", c("b", "w", "", "zero"))
  )
  weights <- list(w = pb_tensor(5:6, c(2, 1), 2))
  model <- load_bytes(pb_model(nodes, list(a = 2, zero = 1), weights, types = c(a = 2, zero = 2)))
  for (zero in 1:2) {
    expect_identical(onnx_run(model, list(a = 1:2, zero = zero))$y, 17 - 3 * zero)
  }
})

test_that("quantizing rounds ties to even and saturates, and zeros stay zeros", {
  nodes <- list(
    pb_node("QuantizeLinear", c("x", "scale"), output_dtype = 3L, block_size = 3L, axis = 0L),
    pb_node("DynamicQuantizeLinear", "x", c("bytes", "step", "zero"))
  )
  weights <- list(scale = pb_tensor(c(2, 0.5)))
  model <- load_bytes(pb_model(nodes, list(x = 5), weights, c("y", "bytes", "zero"), opset = 21))
  expect_identical(onnx_run(model, list(x = c(1, 3, -5, 99, -Inf)))$y, c(0, 2, -2, 127, -128))
  expect_identical(unique(unlist(onnx_run(model, list(x = numeric(5L))))), 0)
})
