huber <- function(a, b, delta) {
  ifelse(abs(a - b) <= delta, (a - b)^2 / 2, delta * (abs(a - b) - delta / 2))
}
both <- list(any_values(), between(-0.9, 0.9))

test_op(
  "ag_huber_loss", \(a, b) ag_huber_loss(a, b, 0.7), \(a, b) mean(huber(a, b, 0.7)),
  both[[1L]], both[[2L]]
)
test_op(
  "ag_smooth_l1_loss", \(a, b) ag_smooth_l1_loss(a, b, 0.7, "none"), \(a, b) huber(a, b, 0.7) / 0.7,
  both[[1L]], both[[2L]]
)
test_op("ag_smooth_l1_loss at 0", \(a) ag_smooth_l1_loss(a, 0, 0, "sum"), \(a) sum(abs(a)))
test_op("ag_entropy", ag_entropy, \(x) t(-colSums(softmax(x) * log_softmax(x))))
test_op(
  "ag_normal_log_prob", ag_normal_log_prob, \(x, mu, s) t(colSums(dnorm(x, mu, exp(c(s)), TRUE))),
  any_values(), any_values(), \() draw(3, 1, 0, 1)
)
test_op(
  "ag_normal_entropy", \(s) ag_normal_entropy(s, 4),
  \(s) matrix(sum(log(2 * pi * exp(1) * exp(s)^2) / 2), 1, 4), any_values(3, 1)
)
test_op("ag_sd", ag_sd, sd)
test_op("ag_sd of rows", \(x) ag_sd(x, dim = 1), \(x) apply(x, 1L, sd))
test_op("ag_concat_cols", ag_concat_cols, cbind, any_values(), any_values(3, 2))
test_op(
  "rbind and cbind", \(a) cbind(rbind(a, NULL, a), rbind(a, -a)),
  \(a) cbind(rbind(a, a), rbind(a, -a))
)
test_op("ag_take_cols", \(x) ag_take_cols(x, c(3, 0, 3)), \(x) x[, c(4, 1, 4)], captured = "cpu")

test_on(real_devices, "the Huber loss of an infinite error has a finite gradient", {
  slopes <- muffled("diverged", gradient_at(\(x) ag_huber_loss(x, 0, 2, "sum"), c(Inf, -Inf)))
  expect_identical(slopes, matrix(c(2, -2)))
})

test_on(real_devices, "equal values have a deviation and gradient of 0", {
  expect_identical(as.double(ag_sd(c(2, 2, 2))), 0)
  expect_identical(gradient_at(ag_sd, c(2, 2, 2)), matrix(0, 3))
})

test_that("the losses name a bad argument", {
  x <- matrix(0, 2, 3)
  expect_error(ag_huber_loss(x, x, 0), "delta must be a positive number")
  expect_error(ag_huber_loss(t(1:3), matrix(1:3)), "differ in shape", class = "ggmlR_error_shape")
  expect_error(ag_smooth_l1_loss(x, x, -1), "beta must be a non-negative number")
  expect_error(ag_entropy(x, "all"), "reduction should be one of")
  expect_error(ag_normal_log_prob(x, x, matrix(0, 1, 3)), "log_std is 1x3")
  expect_error(ag_normal_entropy(x, 5), "log_std is 2x3")
  expect_error(ag_sd(3), "needs two values")
  expect_error(ag_take_cols(x, 3), "out of range 0..2")
})

test_on(all_devices, "masked actions add no entropy and get no gradient", {
  entropy <- function(z) {
    z$requires_grad <- TRUE
    with_grad_tape(h <- ag_entropy(z))
    list(h = h, gradient = ag_gradients(h, z))
  }
  captured <- ag_capture(entropy)
  for (mask in c(-Inf, -1e4, -1e30)) {
    for (got in list(entropy(ag_tensor(c(0, mask, 0))), captured(z = c(0, mask, 0)))) {
      expect_all_close(got, list(h = log(2), gradient = c(0, 0, 0)))
    }
  }
})
