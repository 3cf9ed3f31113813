weighted_sum_step <- function(optimizer, ...) {
  ag_capture_step(\(x) ag_sum(ag_mul(optimizer$params[[1L]], x)), optimizer = optimizer, ...)
}

test_on(all_devices, "a captured function sees new arguments and current parameters", {
  w <- ag_param(c(1, 2))
  shift <- ag_tensor(10)
  f <- ag_capture(\(x, y) list(z = w * x - y + shift, x = x, w = w), params = list(w, shift))
  expect_s3_class(f, c("ag_captured", "function"), exact = TRUE)
  expect_identical(f(x = 1:2, y = TRUE), list(z = rbind(10, 13), x = rbind(1, 2), w = rbind(1, 2)))
  w$data <- c(3, 4)
  shift$data <- 20
  expect_identical(f(x = c(2, 1), y = 0)$z, rbind(26, 24))
  expect_identical(f(y = 1, x = ag_tensor(c(2, 1)))$z, rbind(25, 23))
})

test_on(recording_devices, "a function is recorded once for each shape", {
  f <- ag_capture(\(x) ag_scale(x, 2))
  for (size in c(2, 3, 2, 3)) expect_close(f(x = diag(size)), 2 * diag(size))
  expect_identical(recording_count(f), 2L)
  expect_prints(f, "<captured function>\n  x [")
  for (i in 1:2) expect_identical(expect_invisible(ag_capture_free(f)), f)
  expect_identical(recording_count(f), 0L)
  expect_close(f(x = diag(2)), 2 * diag(2))
  expect_identical(recording_count(f), 1L)
})

test_on("cpu", "the default CPU calls the function afresh, and refuses nothing", {
  factor <- 2
  f <- ag_capture(\(x) ag_tensor(as.matrix(x) * factor + runif(1)))
  noise <- withr::with_preserve_seed(runif(2))
  expect_close(f(x = 1), 2 + noise[1L])
  factor <- 3
  expect_close(f(x = 1), 3 + noise[2L])
})

test_on(recording_devices, "a recording refuses what it would freeze", {
  w <- ag_param(c(1, 2))
  unlisted <- ag_tensor(c(1, 2))
  memory <- ag_buffer(2, 2)
  frozen <- list(
    \(x) x * sum(as.matrix(x)),
    \(x) x * w$data[1L],
    \(x) x * ag_argmax(x),
    \(x) x + unlisted,
    \(x) x * runif(1),
    \(x) x * ag_buffer_read(memory)[1L],
    \(x) ag_buffer_write(memory, 1:2, 0),
    \(x) w$data <- w$data + 1
  )
  for (fn in frozen) {
    f <- ag_capture(fn, params = list(memory))
    expect_refusal(f(x = c(1, 2)), "outside the graph", class = "ggmlR_error_capture")
    expect_identical(recording_count(f), 0L)
  }
  expect_close(w, c(1, 2), 0)
})

test_on(all_devices, "a failed recording leaves modes, tape and later captures working", {
  w <- ag_param(3)
  loss <- with_grad_tape(ag_sum(w * w))
  fails <- TRUE
  f <- ag_capture(function(x) {
    y <- x * w
    if (fails) stop("broken")
    y
  })
  expect_error(f(x = 2), "broken")
  expect_identical(ag_graph_mode(), devices[[device]]$graph)
  fails <- FALSE
  expect_close(f(x = 2), 6)
  backward(loss)
  expect_close(w$grad, 6)
})

test_on(recording_devices, "a tensor that escapes from a recording has no value", {
  escaped <- NULL
  expect_warning(ag_capture(\(x) escaped <<- ag_scale(x, 2))(x = 1), "assigns to escaped")
  expect_refusal(as.matrix(escaped), "record")
  expect_refusal(as.matrix(ag_relu(escaped)), "record")
})

test_on(real_devices, "bad functions and calls are refused", {
  f <- ag_capture(ag_relu)
  expect_refusal(f(), "named arguments")
  expect_refusal(f(x = 1, x = 2), "named arguments")
  expect_refusal(f(x = "a"), "numeric")
  expect_refusal(f(x = factor("a")), "factor")
  expect_refusal(ag_capture(ag_relu, list(1)), "params must be a list of ag_tensors or ag_buffers")
  expect_refusal(ag_capture(\(x) "1")(x = 1), "must return an ag_tensor")
  expect_refusal(ag_capture(\(x) list(a = x, x))(x = 1), "fully named")
  expect_refusal(ag_capture(\(x) NULL)(x = 1), "wrote nothing")
  expect_refusal(ag_capture_free(sum), "not a captured function")
})

test_on(real_devices, "a step gives its values from before the update", {
  w <- ag_param(3)
  step <- ag_capture_step(\(x) list(loss = w * x, w = w), optimizer = optimizer_sgd(list(w), 1))
  w$grad <- 100
  expect_identical(step(x = 2), list(loss = matrix(6), w = matrix(3)))
  expect_identical(step(x = 2), list(loss = matrix(2), w = matrix(1)))
})

test_on(all_devices, "a replay does not freeze the optimizer's scalars", {
  w <- ag_param(matrix(0))
  optimizer <- optimizer_adam(list(w), lr = 0.1)
  step <- weighted_sum_step(optimizer)
  path <- vapply(c(0.1, 0.1, 0.01), FUN.VALUE = 0, function(rate) {
    optimizer$lr <- rate
    step(x = 1)
    as.double(w)
  })
  expect_close(path, c(-0.1, -0.2, -0.21), 1e-5)
  expect_identical(optimizer$state()$t, 3L)
})

test_on(real_devices, "ordinary steps may come between captured ones", {
  case <- optimizer_cases$AdamW
  start <- draw()
  batches <- draw_batches(4)
  optimizer <- case$make(list(ag_param(start)))
  steps <- lapply(training_loops[c("captured", "$step()")], \(loop) loop(optimizer))
  Map(\(step, x) step(x = x), steps, batches)
  expect_close(optimizer$params[[1L]], reference_training(case, start, batches)$w)
})

test_on(real_devices, "a step follows a parameter that is frozen later", {
  w <- ag_param(1)
  v <- ag_param(1)
  step <- ag_capture_step(\(x) (w + v) * x, optimizer = optimizer_sgd(list(w, v), lr = 1))
  step(x = 1)
  v$requires_grad <- FALSE
  step(x = 1)
  expect_all_close(list(w, v), list(-1, 0))
})

test_on(real_devices, "a step clips by the joint norm, whose limit can be changed", {
  w <- ag_param(c(0, 0))
  step <- weighted_sum_step(optimizer_sgd(list(w), lr = 1), max_grad_norm = 1)
  result <- step(x = c(3, 4))
  expect_named(result, c("loss", "grad_norm"))
  expect_close(result$grad_norm, matrix(5))
  expect_close(w, -c(3, 4) / (5 + 1e-6))
  expect_identical(expect_invisible(ag_capture_set(step, 10)), step)
  ag_capture_set(step)
  step(x = c(3, 4))
  expect_close(w, -c(3, 4) / (5 + 1e-6) - c(3, 4))
})

test_on(all_devices, "a bad batch does not poison the weights", {
  w <- ag_param(matrix(1))
  optimizer <- optimizer_adam(list(w))
  fresh <- optimizer$state()
  step <- weighted_sum_step(optimizer, max_grad_norm = 0.5)
  for (bad in c(3 / sd(3), Inf)) expect_refusal(step(x = bad), "update was not applied")
  expect_close(w, 1, 0)
  expect_identical(optimizer$state(), fresh)
  step(x = 1)
  expect_close(w, 0.999, 1e-6)
})

test_on(real_devices, "a step's arguments are fixed by its first call", {
  w <- ag_param(1)
  step <- ag_capture_step(\(...) w * sum(...), optimizer = optimizer_sgd(list(w), lr = 1))
  step(a = 1, b = 1)
  expect_refusal(step(a = 1:2, b = 1), "shapes are fixed")
  expect_refusal(step(b = 1, a = 1), "shapes are fixed")
  expect_refusal(step(a = 1, c = 1), "shapes are fixed")
  expect_close(w, -1)
})

test_on(real_devices, "bad steps are refused", {
  w <- ag_param(1:2)
  optimizer <- optimizer_adam(list(w))
  run <- \(fn, ...) ag_capture_step(fn, optimizer = optimizer, ...)(x = 1)
  clipping <- weighted_sum_step(optimizer, max_grad_norm = 1)
  for (bad in list(0, -1, Inf, NA, 1:2, "1")) {
    expect_refusal(weighted_sum_step(optimizer, max_grad_norm = bad), "positive finite")
    expect_refusal(ag_capture_set(clipping, bad), "positive finite")
  }
  expect_refusal(ag_capture_step(ag_sum), "optimizer must be")
  expect_refusal(run(\(x) list(value = sum(w))), "must return the loss")
  expect_refusal(run(\(x) w * x), "must return the loss")
  expect_refusal(run(ag_sum), "depends on none of the optimizer's parameters")
  expect_refusal(run(\(x) list(loss = sum(w), grad_norm = x), max_grad_norm = 1), "grad_norm")
  expect_refusal(ag_capture_set(ag_capture(ag_relu), 1), "not a function from ag_capture_step")
  expect_refusal(ag_capture_set(weighted_sum_step(optimizer), 1), "without max_grad_norm")
  expect_identical(list(as.double(w), optimizer$t), list(c(1, 2), 0L))
})

test_on("gpu", "an index reaches a recording exactly under f16", {
  memory <- ag_buffer(1, 2050)
  ag_buffer_write(memory, t(1:2), 2048)
  ag_dtype("f16")
  expect_close(ag_capture(\(i) ag_get_rows(memory, i), list(memory))(i = 2049), 2)
})
