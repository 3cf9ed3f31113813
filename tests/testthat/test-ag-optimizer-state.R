for (name in names(optimizer_cases)) {
  test_on(real_devices, paste(name, "continues exactly from a loaded state"), {
    case <- optimizer_cases[[name]]
    batches <- draw_batches(4)
    for (loop in c("$step()", "captured")) {
      first <- case$make(list(w = ag_param(draw())))
      halfway <- as.matrix(train(first, batches[1:2], loop))
      state <- unserialize(serialize(first$state(), NULL))

      # The second has state and a recording of its own, which the load must reach.
      second <- case$make(list(w = ag_param(draw())))
      step <- training_loops[[loop]](second)
      step(x = draw())
      second$params$w$data <- halfway
      expect_true(expect_invisible(second$load_state(state)))
      for (x in batches[3:4]) step(x = x)
      expect_close(second$params$w, train(first, batches[3:4], loop), 0)
    }
  })
}

test_on("cpu", "the state is the stated plain list", {
  params <- list(w = ag_param(1:2))
  zeros <- list(w = matrix(0, 2, 1))
  expect_identical(optimizer_adam(params)$state(), list(
    format = "ggmlR.ag_opt_state", version = 1L, type = "adam", t = 0L, accum_count = 0L,
    names = "w", slots = list(m = zeros, v = zeros), master = list(w = NULL),
    hyper = list(lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8)
  ))
  sgd <- optimizer_sgd(params)
  train(sgd, list(1))
  expect_identical(
    sgd$state()[c("t", "master", "hyper")],
    list(t = 0L, master = NULL, hyper = list(lr = 0.01, momentum = 0))
  )
  expect_identical(optimizer_adamw(params)$state()$hyper$weight_decay, 0.01)
  expect_named(optimizer_rmsprop(params)$state()$slots, "square_avg")
  expect_named(
    optimizer_rmsprop(params, momentum = 0.5, centered = TRUE)$state()$slots,
    c("square_avg", "momentum_buffer", "grad_avg")
  )
})

test_on("cpu", "a state from within a window warns, and keeps its count", {
  make <- \() optimizer_sgd(list(ag_param(1)), accumulate_steps = 3)
  optimizer <- make()
  muffled("no_gradient", optimizer$step())
  expect_warning(state <- optimizer$state(), "mid-accumulation")
  other <- make()
  other$load_state(state)
  expect_identical(other$accum_count, 1L)
})

test_on("cpu", "a bad state is refused and changes nothing", {
  optimizer <- optimizer_adam(list(w = ag_param(draw())))
  earlier <- optimizer$state()
  train(optimizer, draw_batches(2))
  before <- optimizer$state()
  load_with <- \(...) optimizer$load_state(utils::modifyList(earlier, list(...)))
  expect_refusal(optimizer$load_state(1), "not an optimizer state")
  expect_refusal(load_with(format = "other"), "not an optimizer state")
  expect_refusal(load_with(version = 2L), "unsupported state version")
  expect_refusal(load_with(type = "sgd"), "state is for a")
  expect_refusal(load_with(slots = list(v = list(extra = 0))), "parameters, optimizer has")
  expect_refusal(load_with(names = "other"), "names differ")
  expect_refusal(load_with(slots = list(v = list(w = diag(2)))), "has shape")
  expect_refusal(load_with(slots = list(v = list(w = matrix(NaN, 3, 4)))), "not finite")
  expect_refusal(load_with(t = -1), "are not counts")
  expect_refusal(load_with(accum_count = 0.5), "are not counts")
  expect_identical(optimizer$state(), before)
  expect_true(load_with(names = NULL, master = NULL))
  expect_identical(optimizer$state(), earlier)
})

test_on("cpu", "hyperparameters are not restored, and a warning says which differ", {
  params <- list(ag_param(1))
  optimizer <- optimizer_adam(params, lr = 0.5)
  warning <- expect_warning(
    optimizer$load_state(optimizer_adam(params, lr = 0.25)$state()), "NOT restored",
    class = "ggmlR_opt_hyper_warning"
  )
  expect_identical(warning$changed, list(lr = list(current = 0.5, state = 0.25)))
  expect_identical(optimizer$lr, 0.5)
})

test_on("gpu", "f16 training continues exactly from the master copies", {
  ag_dtype("f16")
  batches <- draw_batches(6)
  first <- optimizer_adam(list(ag_param(draw())), lr = 1e-4)
  train(first, batches[1:3])
  second <- optimizer_adam(list(ag_param(draw())), lr = 1e-4)
  second$load_state(first$state())
  expect_close(train(second, batches[4:6]), train(first, batches[4:6]), 0)
  expect_identical(second$state(), first$state())
})
