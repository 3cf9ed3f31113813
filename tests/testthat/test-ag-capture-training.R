# An actor, a critic with a target, and state of their own: all that one update of SAC or TD3 does.
new_agent <- function() {
  set.seed(4)
  network <- \(inputs) ag_sequential(ag_linear(inputs, 8, "tanh"), ag_linear(8, 1))
  actor <- network(2)
  critic <- network(3)
  target <- network(3)
  memory <- ag_tensor(draw(2, 20))
  rounds <- ag_tensor(0)
  optimizers <- list(
    optimizer_adam(actor$parameters(), 0.01), optimizer_rmsprop(critic$parameters(), momentum = 0.5)
  )
  update <- function(scale) {
    order <- ag_permutation(ag_key(), 20)
    for (half in 0:1) {
      x <- ag_take_cols(memory, ag_slice_rows(order, 10 * half, 10))
      act <- \() rbind(x, ag_sample_squashed(actor$forward(x), -scale, ag_key())$action)
      y <- with_no_grad(scale + 0.9 * target$forward(act()))
      optimizers[[2L]]$zero_grad()
      backward(with_grad_tape(ag_huber_loss(critic$forward(ag_detach(act())), y)))
      optimizers[[2L]]$step()
      grads <- backward(with_grad_tape(-mean(critic$forward(act()))))
      clip_grad_norm(actor$parameters(), grads, 0.1)
      optimizers[[1L]]$step(grads)
    }
    ag_soft_update(target, critic, 0.25)
    rounds$data <- rounds + 1
    NULL
  }
  list(
    eager = \(scale) update(ag_tensor(scale)), captured = ag_capture(update, list(memory, rounds)),
    optimizers = optimizers, critic = critic, state = function() {
      tensors <- c(actor$parameters(), critic$parameters(), target$parameters(), rounds)
      c(lapply(tensors, as.matrix), list(matrix(optimizers[[1L]]$t), matrix(runif(1))))
    }
  )
}

test_on(real_devices, "a capture that trains equals its plain code, called or repeated", {
  train <- function(three_times) {
    agent <- new_agent()
    three_times(agent)
    agent$optimizers[[1L]]$lr <- 0.05
    three_times(agent)
    agent$state()
  }
  plain <- train(\(agent) for (i in 1:3) agent$eager(0.5))
  called <- train(\(agent) for (i in 1:3) agent$captured(scale = 0.5))
  expect_all_close(called, plain, 10 * device_tolerance())
  expect_identical(train(\(agent) ag_capture_repeat(agent$captured, 3, scale = 0.5)), called)
})

test_on(cpu_devices, "gradients stay inside a capture", {
  agent <- new_agent()
  weight <- agent$critic$parameters()[[1L]]
  weight$grad <- matrix(1e6, 8, 3)
  agent$captured(scale = 0.5)
  expect_identical(ag_grad(weight), matrix(1e6, 8, 3))
  expect_null(agent$critic$parameters()[[2L]]$grad)
})

test_on(real_devices, "a repeat stops training at the first norm that is not finite", {
  w <- ag_param(0)
  left <- ag_tensor(7)
  optimizer <- optimizer_adam(list(w), lr = 0.1)
  f <- ag_capture(params = list(left), function() {
    for (i in 1:2) {
      grads <- backward(with_grad_tape(w * (left / left)))
      clip_grad_norm(list(w), grads, 5)
      optimizer$step(grads)
      left$data <- left - 1
    }
  })
  expect_error(muffled("diverged", ag_capture_repeat(f, 10)), "update was not applied")
  expect_identical(optimizer$t, 7L)
  expect_equal(as.double(w), -0.7, tolerance = 1e-5)
  left$data <- 5
  f()
  expect_identical(optimizer$t, 9L)
})

test_on(real_devices, "a repeat carries state, and checks its arguments", {
  counter <- ag_buffer(1, 2)
  add <- ag_capture(function(i, by) {
    ag_set_rows(counter, i, ag_get_rows(counter, i) + by)
    NULL
  })
  expect_invisible(expect_null(ag_capture_repeat(add, 300, i = 1, by = 2)))
  ag_capture_repeat(add, 200, i = 0, by = -1)
  expect_identical(ag_buffer_read(counter), t(c(-200, 600)))
  expect_error(ag_capture_repeat(identity, 2), "returned by ag_capture")
  expect_error(ag_capture_repeat(add, 1.5, i = 0, by = 1), "positive whole number")
  ag_capture_repeat(add, 2, 0, 100)
  expect_identical(ag_buffer_read(counter), t(c(0, 600)))
})

test_on("fast", "a recording cannot write to an argument", {
  expect_error(ag_capture(\(x) x$data <- x + 1)(x = 1), "assigns to an argument")
})

test_on(recording_devices, "a function that changes a mode after using it is refused", {
  layer <- ag_dropout(0)
  state <- ag_param(0)
  f <- ag_capture(function(x) {
    state$data <- if (layer$training) x else -x
    layer$training <- !layer$training
    NULL
  })
  expect_refusal(f(x = 1), "changes a setting", "outside the graph")
  expect_refusal(ag_capture_repeat(f, 2, x = 1), "changes a setting")
  expect_refusal(ag_profile(f, x = 1), "changes a setting")
  expect_close(state, 0)
})

test_on(real_devices, "a function that sets a mode before using it leaves it as a call would", {
  layer <- ag_dropout(0.5)
  f <- ag_capture(function(x) {
    on.exit(ag_train(layer))
    ag_eval(layer)$forward(x)
  })
  for (i in 1:3) {
    expect_close(f(x = 1:8), 1:8)
    expect_true(layer$training)
    ag_eval(layer)
  }
})

test_on(cpu_devices, "a replay trains the parameters that the optimizer has now", {
  a <- ag_param(0)
  b <- ag_param(0)
  optimizer <- optimizer_sgd(list(a), lr = 1)
  step <- ag_capture_step(\(x) (a + b) * x, optimizer = optimizer)
  step(x = 1)
  optimizer$params <- list(b)
  step(x = 2)
  expect_close(rbind(a, b), c(-1, -2))
})
