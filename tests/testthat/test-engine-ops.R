first_maximum <- function(x) t(apply(x, 2L, which.max) - 1)

test_broadcast("ag_add", ag_add, `+`)
test_broadcast("ag_sub", ag_sub, `-`)
test_broadcast("ag_mul", ag_mul, `*`)
test_broadcast("ag_div", ag_div, `/`, positive)
test_broadcast("ag_minimum", ag_minimum, pmin)
test_broadcast("ag_maximum", ag_maximum, pmax)

# The engine's own tests hold each to its meaning, so a new one needs no line here.
for (name in elementwise_fronts()) {
  op <- get(name)
  in_doubles <- function(x) with_place("f64", as.matrix(op(x)))
  test_op(paste(name, "on this device"), op, in_doubles, positive())
}

test_op("ag_matmul", ag_matmul, `%*%`, any_values(3, 5), any_values(5, 2), captured = real_devices)
test_op("ag_matmul of a row and a column", ag_matmul, `%*%`, any_values(1, 7), any_values(7, 1))
test_op("ag_div by a negative tensor", ag_div, `/`, any_values(), between(-3, -0.5))
test_op("ag_div by a number", \(x) ag_div(x, -4), \(x) x / -4)
test_op("ag_scale", \(x) ag_scale(x, -2.5), \(x) x * -2.5)
test_op("ag_pow with 2", \(x) ag_pow(x, 2), \(x) x^2)
test_op("ag_pow with 3", \(x) ag_pow(x, 3), \(x) x^3)
test_op("ag_pow of negative numbers", \(x) ag_pow(x, -1), \(x) 1 / x, between(-3, -0.5))
test_op("ag_pow with a fraction", \(x) ag_pow(x, 1.5), \(x) x^1.5, positive())
test_op("ag_sqrt", ag_sqrt, sqrt, positive())
test_op("ag_exp", ag_exp, exp)
test_op("ag_log", ag_log, log, positive())
test_op("ag_sin", ag_sin, sin)
test_op("ag_cos", ag_cos, cos)
test_op("ag_tanh", ag_tanh, tanh, captured = real_devices)
test_op("ag_relu", ag_relu, \(x) pmax(x, 0))
test_op("ag_abs", ag_abs, abs)
test_op("ag_sigmoid", ag_sigmoid, sigmoid)
test_op("ag_silu", ag_silu, \(x) x * sigmoid(x))
test_op("ag_softplus", ag_softplus, \(x) log1p(exp(x)))
test_op("ag_clamp", \(x) ag_clamp(x, -1, 0.5), \(x) pmin(pmax(x, -1), 0.5))
test_op("ag_clamp from one side", \(x) ag_clamp(x, hi = 0), \(x) pmin(x, 0))
test_op("ag_where", \(a, b) ag_where(a > 0, a, b), \(a, b) ifelse(a > 0, a, b), draw, draw)
test_op("ag_softmax", ag_softmax, softmax)
test_op("ag_log_softmax", ag_log_softmax, log_softmax, captured = real_devices)
test_op("ag_logsumexp", ag_logsumexp, log_sum_exp)
test_op("ag_sum", ag_sum, sum)
test_op("ag_sum of rows", \(x) ag_sum(x, 1), rowSums)
test_op("ag_sum of columns", \(x) ag_sum(x, 2, keepdim = TRUE), \(x) t(colSums(x)))
test_op("ag_mean", ag_mean, mean)
test_op("ag_mean of rows", \(x) ag_mean(x, 1L), rowMeans)
test_op("ag_mean of columns", \(x) ag_mean(x, 2L), \(x) t(colMeans(x)))
test_op("ag_transpose", ag_transpose, t)
test_op("ag_reshape", \(x) ag_reshape(x, 2, 6), \(x) matrix(x, 2, 6))
test_op("ag_reshape with -1", \(x) ag_reshape(ag_transpose(x), -1, 2), \(x) matrix(t(x), 6, 2))
test_op("ag_slice_rows", \(x) ag_slice_rows(x, 1, 2), \(x) x[2:3, ])
test_op("ag_concat_rows", ag_concat_rows, rbind, draw, any_values(2, 4), captured = real_devices)
test_op("ag_max", ag_max, \(x) t(apply(x, 2L, max)), captured = real_devices)
test_op("ag_gather", \(x) ag_gather(x, ag_argmax(-x, TRUE)), \(x) t(apply(x, 2L, min)))
test_op("ag_argmax", \(x) ag_argmax(x, TRUE), first_maximum, differentiable = integer())
test_op("ag_detach", ag_detach, identity, differentiable = integer())
test_op("ag_mse_loss", ag_mse_loss, \(p, y) mean((p - y)^2), draw, draw, differentiable = 1)
test_op(
  "ag_cross_entropy_loss", ag_cross_entropy_loss, \(p, y) -sum(y * log(p)) / 4,
  between(0.125, 1), between(0, 1),
  differentiable = 1
)
test_op(
  "ag_softmax_cross_entropy_loss", \(x, y) ag_softmax_cross_entropy_loss(x, ag_softmax(y)),
  \(x, y) -sum(softmax(y) * log_softmax(x)) / 4, draw, draw,
  differentiable = 1
)

test_on(real_devices, "products of awkward sizes are right", {
  for (sizes in list(c(1, 1, 1), c(17, 33, 9), c(65, 129, 67), c(130, 3, 1), c(2, 0, 3))) {
    a <- draw(sizes[1L], sizes[2L])
    b <- draw(sizes[2L], sizes[3L])
    expect_close(ag_matmul(ag_tensor(a), ag_tensor(b)), a %*% b)
  }
})

test_on(all_devices, "matrices, vectors and numbers count as constants", {
  x <- draw()
  expect_close(ag_add(x, ag_tensor(x)), 2 * x)
  expect_close(ag_sub(ag_tensor(x), 1:3), x - 1:3)
  expect_close(ag_mul(2, ag_tensor(x)), 2 * x)
  expect_close(ag_matmul(t(x), ag_tensor(x)), crossprod(x))
  expect_identical(ag_add(x, x)$device, "cpu")
})

test_on(all_devices, "gradients at kinks and ties follow the stated rules", {
  expect_close(gradient_at(ag_relu, -1:1), c(0, 0, 1))
  expect_close(gradient_at(ag_abs, -1:1), c(-1, 0, 1))
  expect_close(gradient_at(ag_sqrt, 0), Inf)
  expect_close(gradient_at(ag_softplus, 0), 0.5)
  expect_close(gradient_at(\(x) ag_clamp(x, -1, 1), -2:2), c(0, 0, 1, 0, 0))
  expect_close(gradient_at(ag_max, c(1, 5, 5)), c(0, 1, 0))
  for (op in list(ag_minimum, ag_maximum)) {
    expect_close(gradient_at(\(x) op(x, matrix(2)), 2), 1)
    expect_close(gradient_at(\(x) op(matrix(2), x), 2), 0)
  }
})

test_on(all_devices, "ag_pow follows R's rules for negative and zero bases", {
  x <- c(-2, -1, 0, 1, 2)
  for (p in c(-2, -1, 0, 0.5, 1, 3, 4)) expect_close(ag_pow(ag_tensor(x), p), x^p)
})

test_on(all_devices, "choosing keeps every digit beside large and infinite values", {
  small <- ag_tensor(rep(1 + 2^-20, 2))
  expect_close(ag_minimum(small, ag_tensor(c(1e30, Inf))), small, 0)
  expect_close(ag_maximum(ag_tensor(c(-1e30, -Inf)), small), small, 0)
  expect_close(ag_where(matrix(TRUE), small, ag_tensor(c(1e30, Inf))), small, 0)
  expect_close(gradient_at(\(x) ag_where(matrix(1), x, matrix(Inf)), 2), 1)
  expect_close(ag_gather(ag_tensor(c(Inf, 2, NaN)), 1), 2)
  expect_close(ag_max(ag_tensor(c(-Inf, 2, NaN))), 2)
})

test_on(all_devices, "ag_where reads a plain vector as one row", {
  a <- draw(3, 3)
  expected <- cbind(a[, 1L], 9, a[, 3L])
  expect_close(ag_where(c(TRUE, FALSE, TRUE), ag_tensor(a), 9), expected)
  expect_close(ag_where(matrix(c(1, 0, 1)), ag_tensor(t(a)), 9), t(expected))
  condition <- ag_param(t(c(1, 0, 1)))
  backward(with_grad_tape(ag_sum(ag_where(condition, ag_param(a), 9))))
  expect_null(condition$grad)
})

test_on(all_devices, "softmax and its kin are stable under masks and large values", {
  x <- cbind(c(-Inf, 1, 2), c(-1e30, 1, 2), c(1e4, 0, -1e4), -1e4, c(0, -100, -200))
  expect_close(ag_softmax(ag_tensor(x)), softmax(x), 1e-5)
  expect_close(ag_logsumexp(ag_tensor(x)), log_sum_exp(x))
  expect_close(ag_log_softmax(ag_tensor(x)), log_softmax(x), 1e-6)
  expect_close(gradient_at(ag_logsumexp, x[, 1:2]), softmax(x[, 1:2]))
})

test_on(all_devices, "activations do not overflow", {
  x <- matrix(c(-200, 1e-6, 200))
  activations <- \(x) list(tanh = ag_tanh(x), sigmoid = ag_sigmoid(x), softplus = ag_softplus(x))
  for (values in list(activations(ag_tensor(x)), ag_capture(activations)(x = x))) {
    expect_close(values_of(values$tanh) / c(1, 1e-6, 1), c(-1, 1, 1), 1e-5)
    expect_close(values$sigmoid, sigmoid(x))
    expect_close(values$softplus, c(0, log1p(exp(1e-6)), 200))
  }
  expect_close(gradient_at(ag_tanh, x), c(0, 1, 0), 1e-6)
  expect_close(gradient_at(ag_softplus, c(-1000, 1000)), c(0, 1))
  expect_close(gradient_at(ag_silu, c(-1000, 1000)), c(0, 1))
})

test_on(all_devices, "products do not overflow where half precision would", {
  one <- ag_tensor(diag(64))
  for (columns in c(1, 8, 9, 64)) {
    large <- matrix(70001, 64, columns)
    expect_close(ag_matmul(one, ag_tensor(large)), large, 0)
  }
  expect_close(ag_capture(\(x) ag_matmul(one, x), list(one))(x = large), large, 0)
  ag_matmul_precision("default")
  hundreds <- ag_tensor(matrix(100, 64, 64))
  expect_close(ag_matmul(hundreds, hundreds), matrix(640000, 64, 64), 0)
})

test_on(all_devices, "ag_argmax gives the first maximum, counted from 0", {
  x <- ag_tensor(cbind(c(1, 5, 5), c(NaN, 0, NA), -Inf, c(NaN, -Inf, NA), c(1, 2, Inf)))
  expect_identical(ag_argmax(x), c(1L, 1L, 0L, 0L, 2L))
  expect_identical(ag_argmax(x, as_tensor = TRUE)$device, x$device)
})

test_on(all_devices, "ag_gather takes a vector or a tensor, and is differentiable with both", {
  x <- draw()
  index <- c(2, 0, 1, 2)
  for (given in list(index, as.integer(index), ag_tensor(index))) {
    expect_op(\(x) ag_gather(x, given), \(x) t(x[cbind(index + 1, 1:4)]), list(x), captured = FALSE)
  }
})

test_on(recording_devices, "indices that cannot be checked are clamped", {
  x <- matrix(1:6, 3)
  expect_warning(picked <- ag_capture(ag_gather)(x = x, index = c(-3, 1e6)), "clamped")
  expect_close(picked, t(c(1, 6)))
})

test_on(all_devices, "the softmax cross-entropy takes labels in every form", {
  logits <- draw()
  classes <- c(2, 0, 1, 2)
  one_hot <- diag(3)[, classes + 1]
  forms <- list(
    classes, as.integer(classes), t(classes), ag_tensor(t(classes)),
    one_hot, matrix(as.integer(one_hot), 3), ag_tensor(one_hot)
  )
  for (target in forms) {
    loss <- \(x) ag_softmax_cross_entropy_loss(x, target)
    expect_close(loss(ag_tensor(logits)), matrix(-sum(one_hot * log_softmax(logits)) / 4))
    expect_close(gradient_at(loss, logits), (softmax(logits) - one_hot) / 4)
  }
})

test_on(all_devices, "the softmax cross-entropy has no cap, and allows masked classes", {
  expect_close(ag_softmax_cross_entropy_loss(ag_tensor(c(0, -100)), 1), 100)
  for (target in list(0, matrix(c(1, 0, 0)))) {
    loss <- \(x) ag_softmax_cross_entropy_loss(x, target)
    expect_close(loss(ag_tensor(c(0, -Inf, 0))), log(2))
    expect_close(gradient_at(loss, c(0, -Inf, 0)), c(-0.5, 0, 0.5))
  }
})

test_on(all_devices, "the cross-entropy clamps probabilities, and still gives them a gradient", {
  loss <- \(p) ag_cross_entropy_loss(p, matrix(c(1, 0)))
  expect_close(loss(ag_tensor(c(0, 1))), -log(1e-7))
  expect_close(gradient_at(loss, c(0, 1)), c(-1e7, 0))
})

test_on(all_devices, "bad shapes are errors that name the op and the shapes", {
  x <- ag_tensor(matrix(0, 3, 4))
  for (name in c("add", "sub", "mul", "div", "minimum", "maximum", "matmul", "mse_loss")) {
    op <- match.fun(paste0("ag_", name))
    expect_refusal(op(x, matrix(0, 2, 6)), name, "3 x 4", "2 x 6", class = "ggmlR_error_shape")
  }
  expect_refusal(ag_mul(x, 1:2), "3 x 4", "2 x 1")
  expect_refusal(ag_where(c(1, 0), x, x), "ag_where")
  expect_refusal(ag_reshape(x, 5, 2), "does not hold")
  expect_refusal(ag_reshape(x, 6, 4), "does not hold")
  expect_refusal(ag_reshape(x, -1, 5), "does not hold")
  expect_refusal(ag_reshape(x, -1, -1), "ag_reshape")
  expect_refusal(ag_slice_rows(x, 2, 2), "are outside x")
  expect_refusal(ag_concat_rows(x, matrix(0, 3, 5)), "a has 4 columns, b has 5")
  expect_refusal(ag_softmax_cross_entropy_loss(x, matrix(0, 2, 4)), "2 x 4", "3 x 4")
  expect_close(ag_sum(ag_add(x, 1)), 12)
})

test_on(real_devices, "bad arguments are errors that say what is wrong", {
  x <- ag_tensor(matrix(0, 3, 4))
  for (bad in list(-1, 0.5, NA, "1", 1:2)) {
    expect_refusal(ag_slice_rows(x, bad, 1), "from must be a non-negative whole number")
    expect_refusal(ag_slice_rows(x, 0, bad), "n must be a positive whole number")
    expect_refusal(ag_sum(x, dim = bad), "dim must be")
  }
  expect_refusal(ag_slice_rows(x, 0, 0), "n must be a positive whole number")
  expect_refusal(ag_mean(x, dim = 3), "dim must be")
  expect_refusal(ag_scale(x, 1:2), "scalar must be")
  expect_refusal(ag_clamp(x, 1, 0), "lo must not be above hi")
  expect_refusal(ag_relu("a"), "ag_relu", "numeric")
  expect_refusal(ag_add(x, NULL), "ag_add", "NULL")
  expect_refusal(ag_concat_rows(x, ag_tensor(matrix(0, 1, 4), dtype = "f16")), "dtypes must match")
  expect_refusal(ag_softmax_cross_entropy_loss(x, 0:3), "out of range 0..2")
})

test_on(real_devices, "ag_gather checks its index in the stated order", {
  x <- ag_tensor(matrix(0, 3, 4))
  expect_refusal(ag_gather(x, "a"), "numeric")
  expect_refusal(ag_gather(x, NA_real_), "length 1")
  expect_refusal(ag_gather(x, ag_tensor(0)), "elements")
  expect_refusal(ag_gather(x, c(9, 0.5, NA, 0)), "NA")
  expect_refusal(ag_gather(x, c(9, 0.5, 0, 0)), "whole numbers")
  expect_refusal(ag_gather(x, c(0, 3, 0, 0)), "out of range 0..2")
  expect_refusal(ag_gather(x, c(0, -1, 0, 0)), "out of range 0..2")
})

test_on("gpu", "a position is exact or refused in half precision", {
  x <- ag_tensor(replace(numeric(2050), 2050, 1), dtype = "f16")
  expect_identical(ag_argmax(x), 2049L)
  outcome <- tryCatch(as.double(ag_argmax(x, as_tensor = TRUE)), error = conditionMessage)
  expect_match(as.character(outcome), "^2049$|do not fit")
})

test_that("a condition with NA is refused", {
  expect_error(ag_where(c(NA, TRUE), matrix(1, 1, 2), 0), "cond contains NA")
})

test_on("gpu", "a large f16 product is right with either operand transposed", {
  a <- matrix(sample(-2:2, 136 * 72, TRUE), 136)
  b <- matrix(sample(-2:2, 72 * 248, TRUE), 72)
  x <- lapply(list(a, t(a), b, t(b)), ag_tensor, dtype = "f16")
  products <- ag_capture(params = x, \() list(
    left = ag_matmul(t(x[[2L]]), x[[3L]]), right = ag_matmul(x[[1L]], t(x[[4L]]))
  ))
  expect_all_close(products(), list(left = a %*% b, right = a %*% b), 0)
})
