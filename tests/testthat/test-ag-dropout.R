test_on(all_devices, "the mask is one uniform draw, which the gradient shares", {
  x <- draw()
  uniform <- withr::with_preserve_seed(runif(13))
  mask <- matrix(uniform[1:12] > 0.3, 3) / 0.7
  w <- ag_param(x)
  backward(with_grad_tape(ag_sum(y <- ag_dropout(0.3)$forward(w))))
  expect_all_close(list(y, w$grad), list(x * mask, mask))
  expect_identical(runif(1), uniform[13L])
})

test_on(real_devices, "eval mode and a rate of 0 give the input and draw nothing", {
  x <- ag_tensor(draw())
  layer <- ag_dropout(0.5)
  expect_no_draw({
    expect_identical(ag_eval(layer)$forward(x)$id, x$id)
    layer$rate <- 0
    expect_identical(ag_train(layer)$forward(x)$id, x$id)
  })
})

test_on(all_devices, "one seed fixes every replay, and each draws a new mask", {
  run <- function(threads) {
    local_threads(threads)
    set.seed(7)
    net <- ag_sequential(ag_linear(2, 8), ag_dropout(0.5))
    f <- ag_capture(\(x) net$forward(x), params = net$parameters())
    list(f(x = matrix(1, 2, 16)), f(x = matrix(1, 2, 16)))
  }
  first <- run(1L)
  expect_identical(run(2L), first)
  expect_false(identical(first[[1L]], first[[2L]]))
})

test_on(real_devices, "a captured dropout follows the layer's rate and mode", {
  layer <- ag_dropout(0.5)
  f <- ag_capture(\(x) list(a = layer$forward(x), b = layer$forward(x)))
  x <- matrix(1, 50, 80)
  for (rate in c(0.5, 0.75)) {
    layer$rate <- rate
    masks <- f(x = x)
    expect_setequal(masks$a, c(0, 1 / (1 - rate)))
    expect_close(mean(masks$a == 0), rate, 0.04)
    expect_close(cor(c(masks$a), c(masks$b)), 0, 0.08)
  }
  ag_eval(layer)
  expect_no_draw(expect_identical(f(x = x)$a, x))
  ag_train(layer)
  expect_true(any(f(x = x)$a == 0))
})

test_on(cpu_devices, "a captured step differentiates through the mask that it drew", {
  w <- ag_param(matrix(1, 8, 8))
  layer <- ag_dropout(0.5)
  step <- ag_capture_step(optimizer = optimizer_sgd(list(w), lr = 1), function(x) {
    y <- layer$forward(w * x)
    list(loss = sum(y), y = y)
  })
  for (i in 1:2) {
    w$data <- matrix(1, 8, 8)
    y <- step(x = 1)$y
    expect_close(w, 1 - y)
  }
})

test_on("cpu", "dropout is a layer without parameters, whose rate is in [0, 1)", {
  layer <- ag_dropout(0.25)
  expect_s3_class(layer, c("ag_dropout", "ag_layer"), exact = TRUE)
  expect_identical(list(layer$rate, layer$training, layer$parameters()), list(0.25, TRUE, list()))
  for (bad in list(-0.1, 1, NA, "0.5", c(0, 0))) {
    expect_refusal(ag_dropout(bad), "rate must be")
    layer$rate <- bad
    expect_refusal(layer$forward(1), "rate must be")
  }
})
