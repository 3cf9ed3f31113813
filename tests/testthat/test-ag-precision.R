test_on("gpu", "small steps add up in a half-precision target, and under SGD", {
  for (dtype in c("f16", "bf16")) {
    ag_dtype(dtype)
    source <- list(ag_param(1.25))
    targets <- list(ag_param(1), ag_param(1))
    for (i in 1:200) ag_soft_update(targets[1L], source, 0.001)
    blend <- ag_capture(\() if (is.list(ag_soft_update(targets[2L], source, 0.001))) NULL)
    ag_capture_repeat(blend, 200)
    expect_close(sapply(targets, as.numeric), rep(1.25 - 0.25 * 0.999^200, 2), 4e-3)

    w <- ag_param(1)
    optimizer <- optimizer_sgd(list(w), 1e-4)
    for (i in 1:200) optimizer$step(backward(with_grad_tape(sum(w))))
    expect_close(w, 0.98, 4e-3)
  }
})

test_on("gpu", "half precision loses no gradient, target or index", {
  ag_dtype("f16")
  w <- ag_param(2^-13)
  gradient <- \() ag_gradients(with_grad_tape(ag_mse_loss(w * w, 0)), w)
  expect_close(c(as.numeric(gradient()), ag_capture(gradient)()) * 2^37, c(1, 1))
  expect_close(ag_gradients(with_grad_tape(ag_mse_loss(w, matrix(70001.5))), w), -140003)

  table <- ag_param(t(0:4999), dtype = "f32")
  expect_close(ag_take_cols(table, ag_tensor(c(4097, 3))), c(4097, 3))
  expect_close(ag_capture(\(i) ag_take_cols(table, i[2, ]))(i = cbind(1:2, 4096:4097)), c(2, 4097))
  expect_refusal(ag_take_cols(table, ag_tensor(4096) + 1), "do not fit in f16")
  expect_refusal(ag_take_cols(table, ag_tensor(4097, dtype = "f16")), "do not fit in f16")
})

test_on(recording_devices, "long sums keep their terms", {
  count <- 2^20
  table <- ag_embedding(2, 3)
  backward(with_grad_tape(0.1 * sum(table$forward(numeric(count)))))
  expect_close(ag_grad(table$weight), cbind(rep(0.1 * count, 3), 0), 1e-6)
  expect_close(cumsum(ag_tensor(rep(0.1, count)))[count], 0.1 * count, 1e-5)
})

test_on(real_devices, "a target that does not sum to 1 has the gradient of its loss", {
  logits <- ag_param(matrix(rnorm(9), 3))
  target <- cbind(0, c(0, 3, 0), c(1, 1, 0))
  backward(with_grad_tape(ag_softmax_cross_entropy_loss(logits, target)))
  expected <- (sweep(as.matrix(ag_softmax(logits)), 2L, colSums(target), `*`) - target) / 3
  expect_close(ag_grad(logits), expected)
})

test_on(real_devices, "sampling is fair among huge logits, and reports a column with no choice", {
  drawn <- ag_sample_categorical(matrix(c(3e9, -Inf, 3e9, 0), 4, 2000))
  expect_close(tabulate(drawn + 1L, 4L) / 2000, c(0.5, 0, 0.5, 0), 0.05)
  logits <- cbind(c(9, -Inf), c(0, NaN), -Inf, c(-Inf, 0))
  expect_close(ag_sample_categorical(logits, c(1, 2)), c(0, NaN, NaN, 1))
  expect_refusal(ag_sample_categorical(logits), "column 2", "NaN")
})

test_on(real_devices, "a key that single precision rounds warns", {
  draw <- \(key) ag_rand(key, "uniform", c(1, 1))
  captured <- ag_capture(draw)
  expect_silent(list(draw(c(2^24, 0.1)), captured(key = c(2^30, 1))))
  key <- c(1, 2^24 + 1)
  expect_warning(draw(key), "neighbouring keys")
  expect_warning(draw(ag_tensor(key)), "neighbouring keys")
  expect_warning(captured(key = key), "neighbouring keys")
})

test_on("cpu", "an optimizer's state does not linger among the subnormal numbers", {
  skip_if_not(R.version$arch == "x86_64", "other processors are as quick with them")
  w <- ag_param(1)
  optimizer <- optimizer_sgd(list(w), momentum = 0.9)
  optimizer$step(backward(with_grad_tape(w * 1e-307)))
  for (i in 1:30) optimizer$step(backward(with_grad_tape(w * 0)))
  expect_identical(optimizer$velocity[[1L]], matrix(0))
  expect_identical(as.numeric(ag_tensor(1e-307) / 100), 1e-307 / 100)
})

test_on("gpu", "a small slice of an f16 tensor has its values, wherever it starts", {
  values <- matrix(seq_len(33 * 64) %% 1000, 33)
  x <- ag_tensor(values, dtype = "f16")
  for (columns in list(1, 2, 3:5, 63:64)) {
    expect_identical(as.matrix(x[, columns]), values[, columns, drop = FALSE])
    captured <- ag_capture(\() x[, columns] + 1, params = list(x))
    expect_identical(captured(), values[, columns, drop = FALSE] + 1)
  }
})
