test_that("the estimate counts weights, gradients, states and activations", {
  expect_output(
    estimate <- expect_invisible(ag_estimate_training_memory(list(c(10, 9), 10), 50)),
    "Training memory estimate"
  )
  expect_equal(estimate[names(estimate) != "note"], list(
    params = 100, weights = 800, gradients = 800, optimizer = 1600, activations = 400,
    total = 3600, bytes_per_scalar = 8
  ))
  states <- function(optimizer) {
    expect_silent(ag_estimate_training_memory(c(1, 1), optimizer = optimizer, quiet = TRUE))
  }
  params <- list(ag_param(1))
  optimizers <- list(
    "sgd_plain", "sgd", "rmsprop_centered", "rmsprop_momentum_centered", optimizer_adamw(params),
    optimizer_rmsprop(params), optimizer_rmsprop(params, momentum = 0.5)
  )
  expect_identical(vapply(optimizers, \(x) states(x)$optimizer, 0), 8 * c(0:3, 2, 1, 2))
  expect_refusal(ag_estimate_training_memory(list()), "non-empty list")
  expect_refusal(ag_estimate_training_memory(list(c(2, 0))), "positive dimensions")
  expect_refusal(ag_estimate_training_memory(2, optimizer = "lion"), "unknown optimizer")
})

test_on(all_devices, "a scope's result outlives it, also in a recording", {
  f <- ag_capture(\(x) ag_pass_scope(ag_pass_scope(x * 2) + 1))
  expect_close(f(x = 3), 7)
  expect_close(ag_pass_scope(ag_relu(ag_tensor(c(-1, 2)))), c(0, 2))
})
