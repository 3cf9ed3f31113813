two_layers <- function() ag_sequential(ag_linear(2, 3, "tanh"), ag_linear(3, 2))

# One model, trained on the mean of each iteration's losses.
trained_alone <- function(data, replicas, iterations, max_norm) {
  model <- two_layers()
  optimizer <- optimizer_adam(model$parameters(), lr = 0.05)
  items <- matrix(rep_len(seq_along(data), replicas * iterations), replicas)
  history <- apply(items, 2L, function(at) {
    loss <- with_grad_tape({
      Reduce(`+`, lapply(data[at], \(x) ag_mse_loss(model$forward(x), x))) / replicas
    })
    grads <- backward(loss)
    clip_grad_norm(model$parameters(), grads, max_norm)
    optimizer$step(grads)
    as.double(loss)
  })
  list(params = model$parameters(), loss_history = history)
}

test_on(real_devices, "replicas train as one model does on their mean loss", {
  data <- replicate(4, matrix(rnorm(6), 2), simplify = FALSE)
  before <- ag_device_name()
  for (case in list(c(1, Inf), c(1, 0.1), c(3, 0.1))) {
    expected <- withr::with_seed(2, trained_alone(data, case[1L], 3, case[2L]))
    result <- withr::with_seed(2, expect_silent(dp_train(
      two_layers, data, ag_mse_loss,
      n_gpu = case[1L], n_iter = 3, lr = 0.05, max_norm = case[2L], verbose = FALSE
    )))
    expect_all_close(result$params, expected$params, 1e-4)
    expect_close(result$loss_history, expected$loss_history, 1e-4)
    expect_identical(result$model$parameters(), result$params)
    expect_identical(ag_device_name(), before)
  }
})

test_that("an item may reach only some parameters, and progress is printed", {
  make_model <- function() {
    params <- list(a = ag_param(1), b = ag_param(1), unused = ag_param(1))
    list(parameters = \() params)
  }
  lines <- utils::capture.output(result <- dp_train(
    make_model, list("a", "b"),
    forward_fn = \(model, name) model$parameters()[[name]] * 2,
    n_gpu = 2, n_iter = 5, lr = 0.1, verbose = 2
  ))
  expect_all_close(result$params, list(0.5, 0.5, 1), 1e-4)
  expect_identical(lines, sprintf(
    "[dp_train] iter %d / 5  loss = %.6f", c(1, 2, 4), result$loss_history[c(1, 2, 4)]
  ))
})

test_that("bad input is refused, and the device is as it was", {
  before <- ag_device_name()
  data <- list(c(1, 2))
  refusals <- alist(
    "make_model must be" = dp_train(two_layers(), data),
    "data must be" = dp_train(two_layers, list()),
    "target_fn must be" = dp_train(two_layers, data, target_fn = 1),
    "n_gpu must be" = dp_train(two_layers, data, n_gpu = 0),
    "max_norm must be" = dp_train(two_layers, data, max_norm = NA),
    "no parameters()" = dp_train(list, data),
    "must be a scalar" = dp_train(two_layers, data, n_gpu = 2)
  )
  Map(\(call, text) expect_refusal(eval(call), text), refusals, names(refusals))
  expect_identical(ag_device_name(), before)
})
