row_variances <- function(x) rowMeans((x - rowMeans(x))^2)

affine <- function(x, p) if (length(p) == 0L) x else c(p$gamma) * x + c(p$beta)

standardized <- function(x, mean = rowMeans(x), variance = row_variances(x), eps = 1e-5) {
  (x - c(mean)) / sqrt(c(variance) + eps)
}

column_norms <- list(
  ag_layer_norm = \(x, eps) t(standardized(t(x), eps = eps)),
  ag_rms_norm = \(x, eps) t(t(x) / sqrt(colMeans(x^2) + eps))
)

for (name in names(column_norms)) {
  make <- match.fun(name)

  test_on(all_devices, paste(name, "matches plain R"), {
    reference <- \(eps) \(x, p) affine(column_norms[[name]](x, eps), p)
    layer <- randomized(make(5))
    expect_layer(layer, reference(1e-5), draw(5, 3), captured = device %in% cpu_devices)
    bare <- make(5, eps = 0.5, elementwise_affine = FALSE)
    expect_layer(bare, reference(0.5), draw(5, 3), captured = device == "fast")
    expect_close(make(5)$forward(matrix(0, 5, 2)), matrix(0, 5, 2))
  })

  test_on("cpu", paste(name, "starts as the identity, prints its size and checks it"), {
    expect_initial(layer <- make(4), list(gamma = matrix(1, 4), beta = matrix(0, 4)))
    expect_s3_class(layer, c(name, "ag_layer"), exact = TRUE)
    expect_prints(layer, paste0(name, "(4)"))
    expect_equal(c(layer$normalized_shape, layer$eps), c(4, 1e-5))
    expect_length(make(4, elementwise_affine = FALSE)$parameters(), 0L)
    expect_refusal(layer$forward(diag(3)), "expected 4 features, got 3")
    for (bad in list(0, 1.5, NA, 1:2)) expect_refusal(make(bad), "single positive integer")
  })
}

test_on(all_devices, "a large mean does not swamp the variance", {
  x <- 4096 + matrix(c(-1, 0, 0, 1))
  expect_close(ag_layer_norm(4)$forward(x), t(standardized(t(x))))
  expect_close(ag_batch_norm(1)$forward(t(x)), standardized(t(x)))
})

test_on(all_devices, "batch norm differentiates through the batch's statistics", {
  reference <- \(x, p) affine(standardized(x), p)
  layer <- randomized(ag_batch_norm(3))
  expect_layer(layer, reference, draw(3, 5), captured = device %in% cpu_devices)
})

test_on(all_devices, "in eval mode batch norm uses its running statistics, and keeps them", {
  layer <- ag_eval(randomized(ag_batch_norm(3, eps = 0.5)))
  layer$running_mean <- mean <- draw(3, 1)
  layer$running_var <- variance <- draw(3, 1, 1, 2)
  reference <- \(x, p) affine(standardized(x, mean, variance, 0.5), p)
  expect_layer(layer, reference, draw(3, 5), captured = device == "fast")
  expect_identical(list(layer$running_mean, layer$running_var), list(mean, variance))
})

test_on(all_devices, "running statistics move once in each call, eager or captured", {
  layer <- ag_batch_norm(3, momentum = 0.25)
  forward <- ag_capture(layer$forward)
  idle <- optimizer_sgd(layer$parameters(), lr = 0)
  step <- ag_capture_step(\(x) sum(layer$forward(x)), optimizer = idle)
  mean <- matrix(0, 3)
  variance <- matrix(1, 3)
  for (run in c(layer$forward, forward, forward, if (device %in% cpu_devices) c(step, step))) {
    run(x = x <- draw())
    mean <- 0.75 * mean + 0.25 * rowMeans(x)
    variance <- 0.75 * variance + 0.25 * row_variances(x)
    expect_all_close(list(layer$running_mean, layer$running_var), list(mean, variance))
  }
  ag_eval(layer)
  expect_close(forward(x = x), standardized(x, mean, variance))
  layer$running_mean[] <- 0
  expect_close(forward(x = x), standardized(x, 0, variance))
})

test_on(cpu_devices, "a refused batch does not poison the running statistics", {
  layer <- ag_batch_norm(1)
  optimizer <- optimizer_adam(layer$parameters())
  step <- ag_capture_step(\(x) sum(layer$forward(x)^2), optimizer = optimizer, max_grad_norm = 1)
  expect_refusal(step(x = t(c(1, NaN))), "update was not applied")
  expect_close(c(layer$running_mean, layer$running_var), c(0, 1))
})

test_on("cpu", "batch norm starts as stated, and checks its sizes", {
  expect_initial(layer <- ag_batch_norm(2), list(gamma = matrix(1, 2), beta = matrix(0, 2)))
  expect_s3_class(layer, c("ag_batch_norm", "ag_layer"), exact = TRUE)
  expect_equal(c(layer$num_features, layer$eps, layer$momentum), c(2, 1e-5, 0.1))
  expect_refusal(layer$forward(diag(3)), "expected 2 features, got 3")
  expect_refusal(layer$running_var <- 1:3, "running_var must be")
  expect_refusal(ag_batch_norm(2, momentum = 2), "momentum must be")
  expect_identical(list(layer$running_mean, layer$running_var), list(matrix(0, 2), matrix(1, 2)))
})

test_on(real_devices, "running statistics travel with state dicts, model files and saveRDS", {
  build <- \() ag_sequential(ag_linear(3, 2), ag_batch_norm(2), ag_sequential(ag_batch_norm(2)))
  environment(build) <- globalenv()
  net <- build()
  net$forward(draw())
  state <- ag_state_dict(ag_eval(net))
  prefixes <- rep(c("layer2_", "layer3_layer1_"), each = 2)
  expect_named(state$buffers, paste0(prefixes, c("running_mean", "running_var")))
  expect_identical(state$buffers$layer2_running_var, net$layers[[2L]]$running_var)
  copies <- list(
    ag_eval(ag_load_state_dict(build(), state)),
    ag_load_model(ag_save_model(net, withr::local_tempfile(), build)),
    unserialize(serialize(net, NULL))
  )
  x <- draw()
  for (copy in copies) {
    expect_identical(ag_state_dict(copy), state)
    expect_close(copy$forward(x), net$forward(x))
    ag_train(copy)$forward(x)
    expect_false(identical(copy$layers[[2L]]$running_var, state$buffers$layer2_running_var))
  }
  expect_identical(ag_state_dict(net), state)
})

test_on("cpu", "bad running statistics are refused before anything is loaded", {
  layer <- ag_batch_norm(2)
  before <- ag_state_dict(layer)
  load_with <- function(variance) {
    changes <- list(parameters = list(beta = matrix(1, 2)), buffers = list(running_var = variance))
    ag_load_state_dict(layer, utils::modifyList(before, changes))
  }
  expect_refusal(load_with(diag(2)), "shape mismatch")
  expect_refusal(load_with(matrix(NaN, 2)), "NA, NaN or Inf")
  expect_identical(ag_state_dict(layer), before)
})

test_on("gpu", "running statistics survive device switches", {
  layer <- ag_batch_norm(1, momentum = 0.5)
  for (name in c("gpu", "cpu", "fast", "gpu")) {
    use_device(name)
    layer$forward(t(c(15, 17)))
  }
  expect_close(layer$running_mean, 15)
})

test_on("gpu", "norms of f16 values do not overflow in their squares", {
  ag_dtype("f16")
  x <- matrix(c(-1000, 1000))
  for (make in c(ag_layer_norm, ag_rms_norm)) expect_close(make(2)$forward(x), c(-1, 1), 2e-3)
  expect_close(ag_batch_norm(1)$forward(t(x)), c(-1, 1), 2e-3)
})
