for (name in names(optimizer_cases)) {
  case <- optimizer_cases[[name]]

  test_on(all_devices, paste(name, "follows its formula in every kind of loop"), {
    start <- draw()
    batches <- draw_batches(4)
    expected <- reference_training(case, start, batches)
    for (loop in names(training_loops)) {
      optimizer <- case$make(list(w = ag_param(start)))
      expect_close(train(optimizer, batches, loop), expected$w, label = loop)
      for (slot in case$slots) expect_close(optimizer[[slot]]$w, expected[[slot]], label = slot)
    }
  })

  test_on(real_devices, paste(name, "accumulates over every call of a window"), {
    start <- draw()
    batches <- draw_batches(7)
    for (loop in names(training_loops)) {
      for (average in c(TRUE, FALSE)) {
        optimizer <- case$make(list(ag_param(start)), accumulate_steps = 3, average = average)
        expected <- reference_training(case, start, batches, 3L, if (average) 3 else 1)
        expect_close(train(optimizer, batches, loop), expected$w, label = loop)
        expect_identical(optimizer$accum_count, 1L)
      }
    }
  })

  test_on(real_devices, paste(name, "skips a parameter without a gradient"), {
    for (loop in names(training_loops)) {
      idle <- ag_param(2)
      train(case$make(list(ag_param(draw()), idle)), draw_batches(1), loop)
      expect_close(idle, 2, 0)
    }
  })
}

test_on(real_devices, "$step says whether it updated, and clears nothing", {
  w <- ag_param(0)
  optimizer <- optimizer_adam(list(w), accumulate_steps = 2)
  w$grad <- 1
  expect_false(expect_invisible(optimizer$step()))
  optimizer$zero_grad()
  expect_null(w$grad)
  expect_identical(c(optimizer$accum_count, optimizer$t), c(1L, 0L))
  w$grad <- 1
  expect_true(expect_invisible(optimizer$step()))
  expect_identical(c(optimizer$accum_count, optimizer$t), c(0L, 1L))
  expect_close(w$grad, 1)
})

test_on(all_devices, "$step uses what a script has put in the gradients", {
  w <- ag_param(c(0, 0))
  optimizer <- optimizer_sgd(list(w), lr = 1)
  grads <- backward(with_grad_tape(ag_sum(w)))
  key <- as.character(w$id)
  grads[[key]][2L] <- 5
  optimizer$step(grads)
  expect_close(w, c(-1, -5))
  expect_close(w$grad, c(1, 1))
  assign(key, matrix(c(-1, -5)), envir = grads)
  optimizer$step(grads)
  expect_close(w, c(0, 0))
  assign(key, diag(2), envir = grads)
  expect_refusal(optimizer$step(grads), "2 x 2", "2 x 1")
  expect_refusal(optimizer$step(list()), "grads must be")
})

test_on(real_devices, "every hyperparameter is read at each step", {
  changes <- list(
    `SGD with momentum` = list(lr = 0.5, momentum = 0.25),
    AdamW = list(lr = 0.5, beta1 = 0.25, beta2 = 0.5, eps = 0.5, weight_decay = 0.5),
    `centered RMSprop` = list(lr = 0.5, alpha = 0.5, eps = 0.5, weight_decay = 0.5, momentum = 0.25)
  )
  start <- draw()
  x <- draw()
  for (name in names(changes)) {
    case <- optimizer_cases[[name]]
    first <- reference_training(case, start, list(x))
    changed <- utils::modifyList(case$settings, changes[[name]])
    for (loop in training_loops) {
      optimizer <- case$make(list(ag_param(start)))
      step <- loop(optimizer)
      step(x = x)
      list2env(changes[[name]], optimizer)
      step(x = x)
      expect_close(optimizer$params[[1L]], case$rule(first$w, first$w * x, first, changed, 2)$w)
    }
  }
})

test_on("gpu", "steps below the spacing of f16 add up in a master copy", {
  ag_dtype("f16")
  for (make in list(optimizer_adam, \(...) optimizer_rmsprop(..., alpha = 0))) {
    for (is_captured in c(FALSE, TRUE)) {
      w <- ag_param(1)
      optimizer <- make(list(w), lr = 1e-4)
      loss <- \(x) ag_sum(w * x)
      eager <- \(x) optimizer$step(backward(with_grad_tape(loss(x))))
      step <- if (is_captured) ag_capture_step(loss, optimizer = optimizer) else eager
      for (i in 1:20) step(x = 1)
      expect_close(w, 0.998, 2^-11)
      expect_close(optimizer$state()$master[[1L]], 0.998, 1e-5)
      w$data <- 3
      step(x = 1)
      expect_close(optimizer$state()$master[[1L]], 3 - 1e-4, 1e-5)
    }
  }
})

test_on("cpu", "a repeated parameter is kept once", {
  w <- ag_param(0)
  expect_warning(optimizer <- optimizer_sgd(list(a = w, b = w), lr = 1), "listed more than once")
  w$grad <- 1
  optimizer$step()
  expect_named(optimizer$params, "a")
  expect_close(w, -1)
})

test_on("cpu", "optimizers have the stated classes and print one line", {
  params <- list(ag_param(0), ag_param(0))
  sgd <- optimizer_sgd(params, lr = 0.05)
  expect_prints(sgd, "SGD optimizer | lr = 0.05 | momentum = 0 | params: 2")
  expect_prints(optimizer_adam(params), "Adam optimizer | lr = 0.001 |")
  expect_prints(optimizer_adamw(params), "AdamW optimizer | lr = 0.001 |")
  expect_prints(optimizer_rmsprop(params), "RMSprop optimizer | lr = 0.01 |")
  expect_s3_class(sgd, "ag_optimizer_sgd")
  expect_s3_class(optimizer_adamw(params), c("ag_optimizer_adamw", "ag_optimizer_adam"), TRUE)
  expect_s3_class(optimizer_rmsprop(params), "ag_optimizer_rmsprop")
})

test_on("cpu", "bad settings are refused", {
  params <- list(ag_param(0))
  for (bad in list(0, 1.5, NA, "2")) {
    expect_refusal(
      optimizer_sgd(params, accumulate_steps = bad), "accumulate_steps must be a positive integer"
    )
  }
  expect_refusal(optimizer_adamw(params, weight_decay = -1), "weight_decay must be")
  expect_refusal(optimizer_rmsprop(params, alpha = 2), "alpha must be in [0, 1]")
  for (name in c("lr", "eps", "weight_decay", "momentum")) {
    arguments <- stats::setNames(list(params, -1), c("params", name))
    expect_refusal(do.call(optimizer_rmsprop, arguments), paste(name, "must be non-negative"))
  }
  expect_refusal(optimizer_adam(list(1)), "params must be")
  optimizer <- optimizer_adam(params)
  optimizer$lr <- NA
  expect_refusal(muffled("no_gradient", optimizer$step()), "lr must be")
  expect_identical(optimizer$t, 0L)
})
