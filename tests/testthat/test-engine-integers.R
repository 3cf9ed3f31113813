test_on(real_devices, "integers stay exact through moves, loops and captures", {
  large <- c(2^31 - 1, 2^24 + 1, -2^24 - 3, NA)
  reversed <- function(x) gathered(as_integers(x), as_integers(3:0), 1L) %.-% 1
  expect_identical(as.double(reversed(large)), rev(large) - 1)
  expect_identical(c(ag_capture(reversed)(as.integer(large))), rev(large) - 1)
  count_up <- \(carries, ...) list(list(carries[[1L]] %.+% 1), list())
  counted <- looped(count_up, list(as_integers(2^24)), list(), 3)$carries[[1L]]
  expect_identical(as.double(counted), 2^24 + 3)
  expect_identical(as.double(unserialize(serialize(counted, NULL)) %.+% 2), 2^24 + 5)
  expect_true(is.na(as_integers(2^31 - 1) %.+% 1))
  expect_refusal(counted$data <- 0.5, "a tensor of integers cannot be changed")
})

test_on(recording_devices, "an integer argument counts as the same doubles", {
  w <- ag_param(matrix(0.5, 1, 2))
  f <- ag_capture(function(x) {
    x$requires_grad <- TRUE
    halved <- ag_scan(\(carry, turn) list(carry = carry / 2), t(x), n = 2)$carry
    loss <- with_grad_tape(ag_matmul(w, x * x) + x[1L, ])
    list(halved = halved, slope = ag_gradients(loss, list(x))[[1L]], both = rbind(x, 0.5))
  })
  expected <- list(halved = t(c(0.75, 1.25)), slope = c(4, 5), both = c(3, 5, 0.5))
  expect_all_close(f(c(3L, 5L)), expected)
  expect_close(f(c(0.5, 1))$slope, c(1.5, 1))
})

test_on("fast", "positions beyond 2^24 are exact, and refused where f32 has carried them", {
  last <- 2^24 + 1
  x <- padded(ag_tensor(c(7, 0)), 1L, last, 0)
  expect_identical(ag_argmax(x), as.integer(last))
  expect_close(ag_max(x), 7, 0)
  take <- ag_capture(\(i) ag_gather(x, i), list(x))
  expect_close(c(as.double(ag_gather(x, last)), take(as.integer(last))), c(7, 7), 0)
  expect_refusal(ag_capture(\(i) ag_gather(x, i), list(x))(last), "give them as R integers")
})
