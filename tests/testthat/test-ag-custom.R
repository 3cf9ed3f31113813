cube_times <- ag_function(
  function(ctx, x, w, power = 3) {
    ctx$save_for_backward(x, w, power)
    w * x^power
  },
  function(ctx, g) {
    x <- ctx$saved[[1L]]
    power <- ctx$saved[[3L]]
    list(x = g * ctx$saved[[2L]] * power * x^(power - 1), w = c(g * x^power))
  }
)

test_op(
  "a chain through two ag_function() ops",
  \(x, w) tanh(x) * cube_times(w = sin(cube_times(x / 2, w)), x = x + w, power = 2) + w,
  \(x, w) tanh(x) * sin(w * (x / 2)^3) * (x + w)^2 + w,
  any_values(), any_values(),
  captured = "cpu"
)

test_on(real_devices, "an ag_function() may be the loss, and may give no gradient", {
  seen <- NULL
  total <- ag_function(
    function(ctx, a, b, c) {
      seen <<- ctx$needs_input_grad
      sum(a, b, c)
    },
    function(ctx, g) list(a = c(g) * c(2, 3), b = NULL)
  )
  a <- ag_param(1:2)
  b <- ag_param(1)
  backward(with_grad_tape(total(a, b, ag_tensor(5))))
  expect_identical(seen, c(a = TRUE, b = TRUE, c = FALSE))
  expect_identical(list(ag_grad(a), b$grad), list(matrix(c(2, 3)), NULL))
})

test_that("ag_function() names what is wrong", {
  x <- ag_param(matrix(1, 2, 2))
  through <- \(back, front = \(ctx, x) x) backward(with_grad_tape(sum(ag_function(front, back)(x))))
  expect_error(ag_function(1, identity), "must be a function")
  expect_error(ag_function(identity, \(ctx, g) g), "forward must take")
  expect_error(ag_function(\(ctx, x) x, identity), "backward must take")
  expect_error(through(\(ctx, g) g, \(ctx, ...) 1), "named argument of forward")
  expect_error(through(\(ctx, g) g, \(ctx, x) "a"), "must return a numeric matrix")
  expect_error(through(\(ctx, g) g), "must return a list")
  expect_error(through(\(ctx, g) list(y = g)), "named after")
  expect_error(through(\(ctx, g) list(x = matrix(1, 1, 4))), "has shape 1x4")
  expect_null(x$grad)
  twice <- \() backward(with_grad_tape(sum(ag_gradients(sum(cube_times(x, x)), x))))
  expect_error(twice(), "ag_function\\(\\) cannot be differentiated again")
  local_device("fast")
  expect_error(ag_capture(\(x) cube_times(x, x))(x = 1), "cannot be recorded by ag_capture")
})

test_on(all_devices, "ag_checkpoint() changes nothing but the tape's size", {
  run <- function(wrap) {
    set.seed(3)
    norm <- ag_batch_norm(4)
    block <- ag_sequential(ag_linear(4, 32, "tanh"), ag_dropout(0.5), ag_linear(32, 4), norm)
    inner <- function(x) block$forward(wrap(block$forward, x))
    with_grad_tape(loss <- sum(wrap(inner, sin(wrap(block$forward, draw(4, 6))))^3))
    bytes <- ag_tape_memory(quiet = TRUE)$bytes_snapshots
    grads <- backward(loss)
    found <- lapply(block$parameters(), \(p) grads[[as.character(p$id)]][])
    list(bytes = bytes, values = c(found, list(norm$running_mean, matrix(runif(1)))))
  }
  plain <- run(\(fn, ...) fn(...))
  saving <- run(ag_checkpoint)
  expect_all_close(saving$values, plain$values, 50 * device_tolerance())
  expect_lt(saving$bytes, plain$bytes / 10)
})

test_that("ag_checkpoint() refuses what it cannot run again", {
  w <- ag_param(2)
  expect_error(ag_checkpoint(3), "expects a function")
  expect_error(with_grad_tape(ag_checkpoint(\() list(w))), "one ag_tensor")
  with_grad_tape(loss <- ag_checkpoint(\() w * w))
  w$data <- 3
  expect_error(backward(loss), "written since")
})

test_on(real_devices, "ag_checkpoint() notices that what fn reads has changed", {
  w <- ag_param(c(0.3, -0.7))
  constant <- ag_tensor(c(1, 2))
  twins <- list(ag_param(1), ag_param(1))
  changes <- alist(
    for (k in 1:2) h <- ag_checkpoint(\(x) sin(k * x), h),
    for (twin in twins) h <- ag_checkpoint(\(x) twin * x, h),
    {
      h <- ag_checkpoint(\(x) constant * x, h)
      constant$data <- c(5, 6)
    }
  )
  for (change in changes) {
    h <- w
    with_grad_tape({
      eval(change)
      loss <- sum(h)
    })
    expect_refusal(backward(loss), "another result when it ran again")
  }
  with_grad_tape({
    h <- tanh(w)
    loss <- sum(ag_checkpoint(\(x) x * ag_checkpoint(\() h * w), h))
  })
  backward(loss)
  expect_close(ag_grad(w), tanh(w$data)^2 + 2 * w$data * tanh(w$data) / cosh(w$data)^2)
})

test_that("a checkpoint keeps its result and nothing else", {
  w <- ag_param(matrix(0.5, 500, 500))
  megabytes <- \() gc()["Vcells", "used"] * 8 / 1e6
  with_grad_tape(NULL)
  before <- megabytes()
  with_grad_tape(ag_checkpoint(\(x) sin(cos(tanh(x))), w))
  expect_lt(megabytes() - before, 3) # each result takes 2
})

test_that("an op's arguments may have any name", {
  op <- ag_function(\(ctx, x, run) run(x), \(ctx, gradient) list(x = gradient))
  expect_close(op(ag_tensor(4), run = sqrt), 2)
})
