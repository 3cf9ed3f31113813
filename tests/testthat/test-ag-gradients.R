# Parameters, and an environment as backward() gives it, with these gradients.
with_gradients <- function(...) {
  gradients <- list(...)
  params <- lapply(gradients, \(gradient) ag_param(numeric(max(1L, length(gradient)))))
  reached <- lengths(gradients) > 0L
  grads <- muffled("diverged", backward(with_grad_tape({
    Reduce(`+`, Map(\(w, gradient) sum(w * gradient), params[reached], gradients[reached]))
  })))
  list(params = params, grads = grads, read = \(name) grads[[as.character(params[[name]]$id)]])
}

test_on(all_devices, "clip_grad_norm scales the listed gradients together", {
  given <- with_gradients(a = c(3, 0), b = -4, none = NULL, unlisted = 100)
  listed <- given$params[1:3]
  expect_close(expect_invisible(clip_grad_norm(listed, given$grads, 10)), 5)
  expect_close(given$read("a"), c(3, 0), 0)
  expect_close(clip_grad_norm(listed, given$grads, 1), 5)
  expect_close(c(given$read("a"), given$read("b")), c(3, 0, -4) / (5 + 1e-6))
  expect_close(given$read("unlisted"), 100)
  expect_close(listed$a$grad, c(3, 0))
  optimizer_sgd(listed, lr = 1)$step(given$grads)
  expect_close(listed$b, 4 / (5 + 1e-6))
})

test_on(real_devices, "clip_grad_norm refuses a norm that is NaN", {
  given <- with_gradients(a = c(1, NaN))
  expect_refusal(clip_grad_norm(given$params, given$grads, 1), "NaN")
  expect_refusal(clip_grad_norm(given$params, NULL, 1), "grads must be")
  expect_refusal(clip_grad_norm(list(1), given$grads, 1), "params must be")
})

test_on(real_devices, "clip_grad_value clamps each element", {
  given <- with_gradients(a = c(3, -0.5, -Inf), none = NULL)
  expect_identical(expect_invisible(clip_grad_value(given$params, given$grads, 1)), 3)
  expect_close(given$read("a"), matrix(c(1, -0.5, -1)))
  expect_close(given$params$a$grad, c(3, -0.5, -Inf))
  expect_identical(clip_grad_value(given$params["none"], given$grads, 1), 0)
  for (bad in list(0, -1, Inf, NA, 1:2, "1")) {
    expect_refusal(clip_grad_value(given$params, given$grads, bad), "single positive finite number")
  }
})

test_on(real_devices, "check_grad_anomaly reports each parameter", {
  given <- with_gradients(
    fine = 1, none = NULL, both = c(NaN, Inf, 2), nan = c(NaN, 50), inf = -Inf, large = -20
  )
  check <- \(params, ...) check_grad_anomaly(params, given$grads, ...)
  expect_identical(expect_invisible(check(given$params, "silent", max_abs = 10)), data.frame(
    param = names(given$params),
    n_nan = c(0L, NA, 1L, 1L, 0L, 0L),
    n_inf = c(0L, NA, 1L, 0L, 1L, 0L),
    max_abs = c(1, NA, 2, 50, 0, 20),
    status = c("ok", "missing", "nan+inf", "nan", "inf", "large")
  ))
  expect_warning(check(given$params), "gradient anomaly detected.*both.*nan.*inf")
  expect_refusal(check(given$params, "stop"), "gradient anomaly detected", "both")
  expect_identical(expect_silent(check(unname(given$params[c(1, 2, 6)])))$param, c("1", "2", "3"))
  expect_refusal(check(given$params, "shout"), "should be one of")
})

test_on("cpu", "ag_gradcheck passes right gradients and restores its inputs", {
  before <- draw()
  w <- ag_param(before)
  by_closure <- \(inputs) ag_sum(ag_tanh(w) * inputs$x)
  inputs <- list(w = w, x = ag_tensor(draw()))
  expect_output(expect_true(ag_gradcheck(by_closure, inputs)), "\\[gradcheck\\] w: PASS")
  expect_true(expect_silent(ag_gradcheck(by_closure, inputs, quiet = TRUE)))
  expect_output(ag_gradcheck(by_closure, inputs, verbose = TRUE), "[,4]", fixed = TRUE)
  expect_identical(w$data, before)
})

test_on("cpu", "ag_gradcheck fails wrong and missing gradients", {
  inputs <- list(w = ag_param(1:2), unused = ag_param(1))
  halved <- \(inputs) ag_sum(inputs$w * ag_detach(inputs$w))
  expect_output(expect_false(ag_gradcheck(halved, inputs["w"])), "w: FAIL")
  expect_output(expect_false(ag_gradcheck(\(inputs) ag_sum(inputs$w), inputs)), "unused: FAIL")
})

test_on(real_devices, "clip_grad_value can be recorded, and keeps NaN and members apart", {
  w <- ag_param(array(0, c(3, 1, 2)))
  optimizer <- optimizer_sgd(list(w), lr = 1)
  train <- ag_capture(function(x) {
    grads <- backward(with_grad_tape(sum(w * x)))
    largest <- clip_grad_value(list(w, w), grads, 1)
    optimizer$step(grads)
    largest
  })
  train(x = array(0, c(3, 1, 2)))
  largest <- muffled("diverged", train(x = array(c(3, -0.5, -Inf, NaN, -2, 0), c(3, 1, 2))))
  expect_close(largest, c(3, 2))
  expect_close(w, c(-1, 0.5, 1, NaN, 1, 0))
})
