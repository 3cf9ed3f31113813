make_member <- function(i) {
  set.seed(i)
  ag_sequential(ag_linear(3, 8, "tanh"), ag_layer_norm(8), ag_batch_norm(8), ag_linear(8, 2))
}

policy_loss <- function(model) {
  function(x, action, y) {
    logits <- model$forward(x)
    picked <- ag_gather(ag_log_softmax(logits), action)
    features <- rbind(x, logits)[3:4, ]
    ag_mse_loss(features, y) - mean(picked) / ag_sd(x) - ag_entropy(logits, "mean") +
      ag_softmax_cross_entropy_loss(logits, action)
  }
}

test_on(real_devices, "a population trains as its members would alone", {
  rates <- c(0.01, 0.03, 0.002)
  x <- array(draw(3, 18), c(3, 6, 3))
  shared <- list(action = t(c(0, 1, 1, 0, 1, 0)), y = draw(2, 6))
  train <- function(model, lr, x) {
    optimizer <- optimizer_rmsprop(model$parameters(), lr, eps = 1e-3, momentum = 10 * lr)
    step <- ag_capture_step(policy_loss(model), optimizer = optimizer, max_grad_norm = 0.5)
    for (i in 1:3) result <- step(x = x, action = shared$action, y = shared$y)
    result
  }
  population <- ag_population(3, make_member)
  together <- train(population, rates, x)
  expect_identical(dim(together$loss), c(1L, 1L, 3L))
  for (i in if (device == "gpu") 2L else 1:3) {
    alone <- make_member(i)
    expect_close(matrix(train(alone, rates[i], x[, , i])$grad_norm), matrix(together$grad_norm[i]))
    for (part in c("parameters", "buffers")) {
      expect_all_close(ag_member(population, i)[[part]], ag_state_dict(alone)[[part]], 1e-4)
    }
  }
})

test_on(all_devices, "a recurrent population has each member's gradients", {
  make <- function(i) {
    set.seed(i)
    ag_lstm(2, 3)
  }
  steps <- replicate(5, draw(2, 4), simplify = FALSE)
  gradients <- function(model) {
    with_grad_tape({
      state <- NULL
      for (x in steps) state <- model$cell$forward(x, state)
      loss <- sum(state$h)
    })
    grads <- backward(loss)
    norm <- clip_grad_norm(model$parameters(), grads, 0.1)
    c(lapply(model$parameters(), \(p) grads[[as.character(p$id)]][]), list(matrix(norm, 1)))
  }
  last_half <- \(g) matrix(utils::tail(c(g), length(g) / 2), nrow(g))
  second <- lapply(gradients(ag_population(2, make)), last_half)
  expect_all_close(second, gradients(make(2)))
})

test_on(real_devices, "members index, sample and estimate on their own", {
  index <- ag_tensor(array(c(0, 2, 1, 3), c(2, 1, 2)))
  table <- matrix(1:8, 2)
  expected <- array(as.double(table[, c(1, 3, 2, 4)]), c(2, 2, 2))
  expect_identical(as.matrix(ag_take_cols(table, index)), expected)
  buffer <- ag_buffer(2, 4)
  ag_set_rows(buffer, index, expected)
  expect_identical(ag_buffer_read(buffer), table + 0)
  expect_identical(as.matrix(ag_get_rows(buffer, index)), expected)
  expect_identical(as.matrix(ag_take_cols(expected, c(1, 0))), expected[, 2:1, ])
  expect_identical(ag_argmax(expected * c(1, 1, 1, -1)), array(1:0, c(1, 2, 2)))
  expect_close(ag_gather(expected, ag_argmax(expected)), ag_max(expected))
  noise <- as.matrix(ag_sample_normal(array(0, c(2, 3, 2)), c(0, 0), ag_key()))
  expect_length(unique(c(noise)), 12L)
  flags <- matrix(c(0, 1), 2, 2)
  gae <- \(r, gamma) ag_gae(r, r / 2, flags, gamma = gamma, last_value = 1)$advantages
  both <- as.matrix(gae(ag_tensor(expected), ag_tensor(array(c(0.5, 0.9), c(1, 1, 2)))))
  expect_close(both[, , 2L], gae(expected[, , 2L], 0.9))
})

test_that("a population and its optimizer can be stored and restored", {
  population <- ag_population(2, make_member)
  optimizer <- optimizer_adam(population$parameters(), lr = c(0.1, 0.2))
  optimizer$step(backward(with_grad_tape(sum(population$forward(draw())^2))))
  other <- ag_load_state_dict(ag_population(2, \() make_member(9)), ag_state_dict(population))
  expect_identical(ag_state_dict(other), ag_state_dict(unserialize(serialize(population, NULL))))
  resumed <- optimizer_adam(other$parameters(), lr = c(0.1, 0.2))
  resumed$load_state(optimizer$state())
  expect_identical(resumed$state(), optimizer$state())
  expect_output(print(resumed), "lr = 0.1, 0.2")
})

test_that("populations name what is wrong", {
  layer <- ag_linear(2, 2)
  expect_error(ag_population(2, \(i) ag_linear(i, 2)), "member 2 other parameters")
  expect_error(ag_population(2, \() layer), "members share one")
  expect_identical(dim(layer$W), c(2L, 2L))
  population <- ag_population(3, \() ag_linear(2, 2))
  expect_error(ag_member(population, 4), "from 1 to 3")
  expect_error(optimizer_sgd(population$params(), c(1, 2)), "lr must be")
  expect_error(population$forward(array(0, c(2, 1, 2))), "2 x 1 x 2 members")
  expect_error(ag_buffer_write(ag_buffer(2, 9), array(0, c(2, 1, 2)), 0), "numeric matrix")
})

test_that("a scheduler gives each member the rates that it would have alone", {
  schedulers <- list(
    \(optimizer, rate) lr_scheduler_step(optimizer, 2, gamma = rate),
    \(optimizer, rate) lr_scheduler_cosine(optimizer, 4, lr_min = rate / 10),
    \(optimizer, rate) lr_scheduler_cyclic(optimizer, 0.01, rate, 2),
    \(optimizer, rate) lr_scheduler_onecycle(optimizer, rate, 6),
    \(optimizer, rate) lr_scheduler_warmup_cosine(optimizer, 2, 6)
  )
  scheduler_of <- function(make, rate) {
    make(optimizer_sgd(list(ag_param(array(0, c(1, 1, length(rate))))), rate), rate)
  }
  rates_of <- function(rate, make) {
    scheduler <- scheduler_of(make, rate)
    replicate(5, scheduler$step())
  }
  for (make in schedulers) {
    expect_identical(rates_of(c(0.1, 0.5), make), t(sapply(c(0.1, 0.5), rates_of, make)))
  }
  expect_output(print(scheduler_of(schedulers[[1L]], c(0.1, 0.5))), "lr = 0.1, 0.5")
  expect_refusal(lr_scheduler_step(optimizer_sgd(list(ag_param(0))), 2, c(0.1, 0.5)), "gamma must")
})

test_on(real_devices, "writing keeps a population's members", {
  norm <- ag_population(2, \() ag_batch_norm(2))
  norm$gamma$data <- c(3, 4)
  expect_close(norm$gamma, array(3:4, c(2, 1, 2)))
  norm$running_mean <- norm$running_mean + 1:4
  expect_close(norm$running_mean, array(1:4, c(2, 1, 2)))
  make <- \() ag_population(2, \() ag_linear(1, 1))
  trained <- dp_train(make, list(1), ag_mse_loss, n_gpu = 1, n_iter = 2, verbose = FALSE)
  expect_lt(diff(trained$loss_history), 0)
})

members <- \(...) array(c(...), c(1, 1, ...length()))

# Each is a layer, and how many rows its input has.
mapped_layers <- list(
  convolution = list(\() ag_conv2d_layer(2, 3, 2, in_hw = c(3, 3)), 18),
  attention = list(\() ag_multihead_attention(4, 2), 4),
  batch_norm = list(\() ag_batch_norm(3), 3),
  layer_norm = list(\() ag_layer_norm(3), 3),
  lstm = list(function() {
    layer <- ag_lstm(2, 3)
    list(forward = \(x) layer$forward(x, steps = 2)$outputs, parameters = layer$parameters)
  }, 2)
)

for (name in names(mapped_layers)) {
  test_on(real_devices, paste("members compute as they would alone:", name), {
    make <- mapped_layers[[name]][[1L]]
    x <- array(rnorm(mapped_layers[[name]][[2L]] * 8), c(mapped_layers[[name]][[2L]], 4, 2))
    pass <- function(model, x) {
      with_grad_tape(loss <- sum(sin(y <- model$forward(ag_tensor(x)))))
      lapply(c(y, ag_gradients(loss, model$parameters())), as.double)
    }
    population <- ag_population(2, make)
    together <- pass(population, x)
    alone <- lapply(1:2, function(i) {
      model <- make()
      ag_load_state_dict(model, ag_member(population, i))
      pass(model, x[, , i])
    })
    expect_all_close(together, do.call(Map, c(c, alone)), 5 * device_tolerance())
  })
}

test_on(real_devices, "ag_member<- sets one member", {
  make <- \(i) ag_linear(1, 1, init = matrix(i))
  nets <- ag_population(3, make)
  ag_member(nets, 1) <- ag_member(nets, 3)
  ag_member(nets, 2) <- make(7)
  expect_close(nets$W, c(3, 7, 3))
  expect_refusal(ag_member(nets, 2) <- ag_linear(2, 1), "W")
})

test_on(real_devices, "hyperparameters may be tensors that differ by member", {
  make <- \() ag_linear(1, 1, init = matrix(1))
  nets <- ag_population(2, make)
  targets <- ag_population(2, make)
  optimizer <- optimizer_sgd(list(nets$W))
  f <- ag_capture(function(lr, limit, tau, high) {
    grads <- backward(with_grad_tape(nets$forward(4)))
    clip_grad_norm(list(nets$W), grads, limit)
    optimizer$step(grads, lr = lr)
    ag_soft_update(targets, nets, tau)
    ag_clamp(nets$W, -1, high)
  })
  expect_close(
    f(members(0.5, 0.125), members(1, 8), members(1, 0.5), members(0, 1)), c(0, 0.5), 1e-5
  )
  expect_all_close(list(nets$W, targets$W), list(c(0.5, 0.5), c(0.5, 0.75)), 1e-5)
})
