# The values that a quantized matrix stands for.
rounded_weights <- function(values, type) {
  blocks <- get(paste0("quantize_", type))(t(values), nrow(values), ncol(values))
  matrix(get(paste0("dequantize_row_", type))(blocks, length(values)), nrow(values), byrow = TRUE)
}

test_on(all_devices, "products, their gradients and other ops see the rounded values", {
  values <- matrix(rnorm(19 * 64), 19)
  for (type in c("q8_0", "q4_0")) {
    weight <- ag_quantize(values, type)
    expected <- rounded_weights(values, type)
    expect_identical(as.matrix(weight), expected)
    for (batch in c(1, 9)) {
      x <- ag_param(matrix(rnorm(64 * batch), 64))
      with_grad_tape(loss <- ag_sum(y <- ag_matmul(weight, x)))
      backward(loss)
      expect_close(y, expected %*% x$data)
      expect_close(x$grad, matrix(colSums(expected), 64, batch))
    }
    expect_close(ag_matmul(weight, t(weight)), tcrossprod(expected))
    expect_close(ag_matmul(ag_detach(weight), t(weight)), tcrossprod(expected))
    expect_close(weight[2:3, 33:34] + 1, expected[2:3, 33:34] + 1)
  }
})

test_on(recording_devices, "a product is captured, and a parameter before it learns", {
  weight <- ag_quantize(matrix(rnorm(64), 2))
  product <- ag_capture(function(x) ag_matmul(weight, x))
  for (i in 1:2) {
    x <- matrix(rnorm(96), 32)
    expect_close(product(x = x), weight$data %*% x)
  }
  shift <- ag_param(rep(0, 32))
  loss <- function(x) ag_sum(ag_matmul(weight, x + shift))
  step <- ag_capture_step(loss, optimizer = optimizer_sgd(list(shift), lr = 1))
  for (i in 1:2) step(x = x)
  expect_close(shift, -2 * 3 * colSums(weight$data))
})

test_that("it stays small when it is saved and when the device changes", {
  local_device("gpu")
  weight <- ag_quantize(matrix(rnorm(32 * 256), 32), "q4_0")
  values <- weight$data
  x <- matrix(rnorm(256))
  for (device in c("cpu", "gpu", "fast", "cpu")) {
    use_device(device)
    expect_close(ag_matmul(weight, ag_tensor(x)), values %*% x)
    expect_identical(c(weight$device, weight$dtype), c(devices[[device]]$device, "q4_0"))
    saved <- serialize(weight, NULL)
    expect_lt(length(saved), length(values) * 5 / 8 + 500)
    expect_identical(unserialize(saved)$data, values)
  }
  columns <- grepRaw("ggRt", saved) + 24L
  saved[columns + 0:1] <- as.raw(c(255, 0))
  expect_refusal(unserialize(saved)$data, "damaged")
})

test_on(real_devices, "it cannot be changed", {
  weight <- ag_quantize(matrix(1:32, 1))
  before <- weight$data
  expect_refusal(weight$data <- diag(2), "cannot be changed")
  expect_refusal(weight$requires_grad <- TRUE, "cannot be changed")
  expect_refusal(assign_tensor(weight, before), "cannot be changed")
  expect_refusal(ag_embedding(40, 2)$forward(weight), "quantized")
  expect_refusal(ag_tensor(1, dtype = "q8_0"), "dtype should be")
  expect_refusal(ag_matmul(weight, diag(3)), "1 x 32 and 3 x 3")
  expect_refusal(ag_quantize(diag(3)), "ncol(x)", "multiple of 32")
  expect_identical(ag_param(weight)$data, before)
})
