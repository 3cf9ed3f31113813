test_on(real_devices, "ag_when() gives the value of the branch that is taken", {
  f <- ag_capture(\(x) ag_when(x > 0, list(a = x, b = 1), list(b = x * 2, a = -1)))
  expect_all_close(f(3)[c("a", "b")], list(3, 1))
  expect_all_close(f(-3)[c("a", "b")], list(-1, -6))
  expect_identical(ag_when(0, stop("not taken"), "no"), "no")
})

test_on(real_devices, "a step that is not taken leaves weights, moments and count alone", {
  trained <- function(steps, on) {
    w <- ag_param(c(1, -2))
    optimizer <- optimizer_adam(list(w), lr = 0.1)
    step <- \() optimizer$step(backward(with_grad_tape(sum(w^2))))
    f <- ag_capture(\(go) ag_when(go, step()))
    for (go in steps) if (on) f(go) else step()
    c(list(w, optimizer$t), optimizer$state()[c("m", "v")] |> unlist(recursive = FALSE))
  }
  expect_all_close(trained(c(0, 1, 0, 0, 1), TRUE), trained(1:2, FALSE))
})

test_on(real_devices, "no NaN leaves a branch that is not taken", {
  w <- ag_param(2)
  f <- ag_capture(function(x) {
    y <- with_grad_tape(ag_when(x > 0, w * log(x * w), w * x))
    list(y = y, slope = ag_gradients(y, w))
  })
  expect_all_close(f(-3), list(-6, -3))
  expect_all_close(f(3), list(2 * log(6), log(6) + 1))
})

test_on(real_devices, "each member of a population decides for itself", {
  nets <- ag_population(3, \() ag_linear(1, 1, init = matrix(1)))
  optimizer <- optimizer_adam(nets$parameters(), lr = 0.25)
  f <- ag_capture(\(go) ag_when(go, optimizer$step(backward(with_grad_tape(nets$forward(1))))))
  for (go in list(c(1, 0, 1), c(0, 0, 1))) f(array(go, c(1, 1, 3)))
  expect_close(nets$W, c(0.75, 1, 0.5), 1e-5)
  expect_close(optimizer$t, c(1, 0, 2))

  shared <- ag_param(0)
  mixed <- array(c(1, 0, 1), c(1, 1, 3))
  expect_refusal(ag_capture(\(go) ag_when(go, shared$data <- shared + 1))(mixed), "they share")
  optimizer$accumulate_steps <- 2
  expect_refusal(f(mixed), "accumulate_steps together")
})

test_on("fast", "ag_when() names what it cannot do", {
  expect_refusal(ag_when(ag_tensor(1:2), 1), "condition must be a 1 x 1 tensor")
  expect_refusal(ag_capture(\(x) ag_when(x, rbind(x, x), cbind(x, x)))(1), "2x1 in yes", "1x2")
  expect_refusal(ag_capture(\(x) ag_when(x, list(a = x), list(b = x)))(1), "yes gives", "no gives")
  leaks <- function(x) {
    gain <- 1
    ag_when(x > 0, gain <- 2)
    x * gain
  }
  expect_refusal(ag_capture(leaks)(1), "gain was assigned in a branch")
})
