normalized_network <- function() ag_sequential(ag_linear(3, 4), ag_batch_norm(4))

test_on(all_devices, "parameters are blended and running statistics copied, in one launch", {
  target <- normalized_network()
  source <- normalized_network()
  source$forward(matrix(rnorm(15), 3))
  wanted <- ag_state_dict(source)
  for (tau in c(0, 0.25, 1)) {
    before <- ag_state_dict(target)$parameters
    ag_launch_count(reset = TRUE)
    expect_identical(expect_invisible(ag_soft_update(target, source, tau)), target)
    expect_identical(ag_launch_count()[["total"]], as.double(ag_default_device() == "gpu"))
    blended <- Map(\(old, new) tau * new + (1 - tau) * old, before, wanted$parameters)
    expect_all_close(target$parameters(), blended)
    expect_identical(ag_state_dict(target)$buffers, wanted$buffers)
  }
  expect_identical(ag_state_dict(target), wanted)
})

test_on(real_devices, "the ends are exact, and all is read before anything is written", {
  a <- ag_tensor(c(NaN, Inf))
  b <- ag_param(c(1, 2))
  ag_soft_update(list(b), list(a), 0)
  ag_hard_update(list(a, b), list(b, a))
  expect_all_close(list(a, b), list(c(1, 2), c(NaN, Inf)), 0)
  expect_identical(c(a$requires_grad, b$requires_grad), c(FALSE, TRUE))
  ag_hard_update(list(y = b, x = a), list(x = ag_tensor(c(4, 8)), y = a))
  ag_soft_update(list(b, b), list(a, a), 0.5) # a shared weight moves once
  expect_all_close(list(a, b), list(c(4, 8), c(2.5, 5)), 0)
})

test_on(all_devices, "a tape and queued ops keep the old values", {
  target <- ag_param(3)
  source <- ag_param(5)
  with_grad_tape({
    loss <- ag_mul(target, target)
    ag_hard_update(list(target), list(source))
  })
  backward(loss)
  expect_all_close(list(loss, target$grad, target), list(9, 6, 5))
  expect_null(source$grad)
})

test_on(real_devices, "an update can be recorded, and keeps recordings valid", {
  target <- ag_param(0)
  source <- ag_param(8)
  f <- ag_capture(function(x) {
    ag_soft_update(list(target), list(source), 0.5)
    target * x
  })
  expect_close(c(f(x = 1), f(x = 1)), c(4, 6))
  ag_hard_update(list(source), list(ag_tensor(0)))
  expect_close(c(f(x = 2), as.matrix(target)), c(6, 3))
  expect_identical(recording_count(f), if (device == "cpu") 0L else 1L)
})

test_on("gpu", "each side keeps its device and dtype", {
  host <- ag_param(c(2, 4), device = "cpu")
  half <- ag_param(c(4, 8), dtype = "f16")
  ag_soft_update(list(host), list(half), 0.5)
  ag_soft_update(list(half), list(host), 0.5)
  expect_identical(c(host$device, half$device, half$dtype), c("cpu", "gpu", "f16"))
  expect_all_close(list(host, half), list(c(3, 6), c(3.5, 7)))
})

test_that("everything is checked before anything is written", {
  a <- ag_param(1)
  b <- ag_param(2)
  normalized <- normalized_network()
  refusals <- alist(
    "tau must be a number in [0, 1]" = ag_soft_update(list(a), list(b), 1.5),
    "ag_tensors only" = ag_hard_update(list(a, a), list(b, 1)),
    "ag_tensors only" = ag_hard_update(a, b),
    "1 parameters, source has 2" = ag_hard_update(list(a), list(b, b)),
    "names differ" = ag_hard_update(list(x = a), list(y = b)),
    "shape mismatch" = ag_hard_update(list(a, b), list(b, ag_param(1:2))),
    "running statistics" = ag_hard_update(normalized, list(params = normalized$parameters))
  )
  refused <- \(call, text) expect_refusal(muffled("no_effect", eval(call)), text)
  Map(refused, refusals, names(refusals))
  expect_close(a, 1)
})
