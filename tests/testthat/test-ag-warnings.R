# Training that goes on, but not as it was meant to.

test_on(all_devices, "a loss that is not finite warns by the time of its step", {
  w <- ag_param(1)
  optimizer <- optimizer_sgd(list(w), 0)
  expect_warning(optimizer$step(backward(with_grad_tape(w + NaN))), "the loss is NaN")
  step <- ag_capture_step(\(x) list(x = x, loss = w + x), optimizer = optimizer)
  expect_silent(step(x = 1))
  expect_warning(step(x = Inf), "the loss is not finite")
  grads <- backward(with_grad_tape(sqrt(w - 1)))
  expect_refusal(clip_grad_norm(list(w), grads, 1), "norm is infinite")
})

test_on("cpu", "work that does nothing warns", {
  net <- ag_linear(1, 1)
  optimizer <- optimizer_sgd(net$params())
  expect_warning(optimizer$step(), "none of the optimizer's parameters has a gradient")
  expect_warning(ag_soft_update(net, net, 0.5), "the same tensors")
  state <- list(parameters = list(layer1_W = matrix(1)))
  expect_warning(ag_load_state_dict(net, state, strict = FALSE), "no names match")
  expect_warning(ag_load_torch_state(net, list(w = 1), strict = FALSE), "no names match")
  norm <- ag_batch_norm(1)
  expect_warning(ag_load_state_dict(norm, ag_state_dict(ag_layer_norm(1))), "running_mean")

  grads <- backward(with_grad_tape(100 * net$forward(1)))
  clip_grad_norm(net$params(), grads, 1)
  expect_silent(optimizer$step(grads))
  expect_warning(optimizer$step(), "not clipped")
})

test_on(real_devices, "each call's gradient counts once in a window, however it is cleared", {
  ways <- expand.grid(rep(list(c("grads", "grad", "grads, clear", "grad, clear")), 3L))
  for (way in asplit(as.matrix(ways), 1L)) {
    w <- ag_param(0)
    optimizer <- optimizer_sgd(list(w), 1, accumulate_steps = 3, average = FALSE)
    for (i in rep(1:3, 2L)) {
      grads <- backward(with_grad_tape(w * 10^i))
      if (optimizer$step(if (startsWith(way[i], "grads")) grads) || endsWith(way[i], "clear")) {
        optimizer$zero_grad()
      }
    }
    expect_close(w, -2220, label = toString(way))
  }
})

test_on(real_devices, "batch normalization of one sample uses its running statistics", {
  norm <- ag_batch_norm(2, eps = 0)
  norm$running_mean <- 1:2
  expect_warning(expect_close(norm$forward(c(5, 9)), c(4, 7)), "one sample")
  expect_close(norm$running_var, c(1, 1))
})

test_on("cpu", "a transition that is not finite warns, unless nothing reads that part", {
  memory <- ag_replay_buffer(1, 1, 4, n_envs = 2)
  expect_silent(memory$add(1:2, 1:2, 1:2, c(TRUE, FALSE), 0:1, c(NA, 1)))
  expect_warning(memory$add(1:2, 1:2, c(1, NaN), 0:1, 0:1, 1:2), "reward .* in environment 2")
})

test_on("cpu", "a save that succeeds opens again", {
  path <- withr::local_tempfile()
  build <- \() ag_population(2, \() ag_linear(1, 1))
  nets <- build()
  nets$W$data <- array(c(NaN, 3), c(1, 1, 2))
  expect_warning(ag_save_model(nets, path), "member 1")
  nets$W$data <- array(Inf, c(1, 1, 2))
  expect_refusal(ag_save_model(nets, path), "W is not finite")
  expect_warning(expect_identical(ag_load_model(path, build)$W$data[2], 3), "member 1")

  memory <- ag_replay_buffer(1, 1, 4, prioritized = TRUE)
  add <- \(memory) memory$add(1, 1, 1, 0, 0, 1)
  add(memory)$update_priorities(0, 9)$update_priorities(0, 1)
  loaded <- ag_replay_buffer_load(memory$save(path))
  expect_identical(add(loaded)$sampler$priorities(), add(memory)$sampler$priorities())
  memory$pos <- 7L
  expect_refusal(memory$save(path), "would not load")

  unlink(path)
  train <- function(items, ...) {
    line <- \() ag_linear(1, 1)
    dp_train(line, items, ag_mse_loss, n_gpu = 1, n_iter = 2, verbose = 0, checkpoint = path, ...)
  }
  expect_refusal(train(list(1, NaN)), "iteration 2")
  expect_true(all(is.finite(train(list(1, 2), resume = TRUE)$loss_history)))
})
