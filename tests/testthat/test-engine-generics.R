square <- matrix(c(4, 1, 1, 3), 2)

test_on(real_devices, "R's functions read a tensor, but cut no gradient", {
  readers <- alist(
    solve(w), chol(w), scale(w), apply(w, 1, sum), sd(w), as.vector(w), rep(w, 2), quantile(w),
    matrix(w, 1), diff(w), svd(w)$d, prcomp(w)$sdev, lapply(list(w), solve)[[1L]]
  )
  for (call in readers) {
    w <- ag_param(square)
    expect_close(c(eval(call)), c(eval(call, list(w = square))), 1e-5, deparse(call))
    expect_refusal(with_grad_tape(eval(call)), "gradient", "as.matrix")
    expect_silent(with_grad_tape(with_no_grad(eval(call))))
  }
  expect_refusal(with_grad_tape(sd(w)), "sd()", "ag_sd()")
  expect_identical(with_grad_tape(lapply(list(w), as.matrix)), list(square))
  expect_warning(with_grad_tape(w[[1]]), "without the tensor's gradient")
})

test_on("cpu", "one that cannot take a tensor says what to use", {
  w <- ag_param(square)
  advice <- alist(
    ag_minimum = pmin(w, 2), ag_maximum = pmax(0, w), ag_where = ifelse(w > 1, w, 0),
    ag_mean = colMeans(w), ag_sum = rowSums(w), ag_reshape = `dim<-`(w, 4),
    as.matrix = cor(w), ag_where = w[w > 1]
  )
  Map(\(call, text) expect_refusal(eval(call, list(w = w)), text), advice, names(advice))

  # These ask a tensor nothing, so only a tape or a capture can add to R's message.
  on_tape <- alist(
    ag_sd = var(w), ag_matmul = crossprod(w), ag_argmax = which.max(w), ag_sum = sum(1, w),
    ag_where = if (w[1] > 0) 1, ag_normal_log_prob = dnorm(w), `tensor first` = max(1, w)
  )
  for (i in seq_along(on_tape)) {
    f <- as.function(c(formals(\(w) NULL), on_tape[[i]]), globalenv())
    expect_refusal(with_grad_tape(f(w)), names(on_tape)[i])
    expect_refusal(ag_capture(f)(w = square), names(on_tape)[i])
  }
  expect_error(with_grad_tape(stop("non-numeric argument, mine")), "^non-numeric argument, mine$")
})

test_on(real_devices, "missing and infinite values are found, in a capture too", {
  values <- c(1, NaN, -Inf)
  for (test in list(is.na, is.nan, is.finite, is.infinite)) {
    expect_identical(c(test(ag_tensor(values))), test(values))
    chosen <- ag_capture(\(x) ag_where(test(x), 1, 0))(x = values)
    expect_identical(c(chosen == 1), test(values))
  }
  expect_true(anyNA(ag_tensor(values)))
})

test_on(real_devices, "a plain vector beside a row of its length warns", {
  row <- ag_tensor(t(1:3))
  expect_warning(row - 1:3, "every pair")
  expect_warning(row * (1 - ag_tensor(1:3)), "every pair")
  expect_warning(ag_capture(\(q, r) q - 0.9 * r)(q = t(1:3), r = 1:3), "every pair")
  expect_silent(list(row - matrix(1:3), row - 1:2, row - t(1:3), ag_tensor(diag(3)) - 1:3))
})

test_on(real_devices, "a mask stays logical as a tensor, an argument or a comparison", {
  x <- ag_param(matrix(rnorm(6), 2))
  allowed <- upper.tri(diag(3), diag = TRUE)
  attend_to <- \(mask) ag_flash_attention(x, x, x, 1, mask = mask)
  expected <- ag_flash_attention(x, x, x, 1, causal = TRUE)
  saved <- unserialize(serialize(ag_tensor(allowed), NULL))
  for (mask in list(saved, t(ag_tensor(t(allowed))), ag_tensor(allowed + 0) != 0 & TRUE)) {
    expect_close(attend_to(mask), expected, 2e-5)
  }
  captured <- ag_capture(attend_to)
  for (mask in list(log(allowed), allowed, saved)) {
    expect_close(captured(mask = mask), expected, 2e-5)
  }
  expect_warning(attend_to(allowed + 0), "hides nothing")
})
