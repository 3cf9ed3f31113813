# test-programs.R nests loops at random.
running_sum <- function(carry, x) list(carry = carry + x, y = carry + x)

test_on(all_devices, "a scan gives its last carry, and each turn's y in the order of xs", {
  forwards <- ag_scan(running_sum, init = 0, xs = t(1:5))
  expect_all_close(forwards, list(15, t(cumsum(1:5))))
  expect_close(ag_scan(running_sum, 0, t(1:5), reverse = TRUE)$y, t(c(15, 14, 12, 9, 5)))
  expect_close(ag_scan(running_sum, t(c(0, 0)), t(1:6), n = 3)$y, t(c(1, 2, 4, 6, 9, 12)))
  expect_close(ag_scan(running_sum, 0, n = 4)$y, t(c(0, 1, 3, 6)))
  expect_null(ag_scan(\(carry, x) list(carry = carry * 2), 1, n = 3)$y)
})

test_on(real_devices, "carries, xs and y may be named lists, in any order", {
  swap <- function(carry, x) {
    list(
      y = list(both = carry$a + carry$b), carry = list(b = carry$a * x$gain, a = carry$b + x$add)
    )
  }
  result <- ag_scan(swap, list(a = 1, b = 2), list(add = t(c(10, 20)), gain = t(c(3, 5))))
  expect_named(result$carry, c("a", "b"))
  expect_all_close(c(result$carry, result$y), list(23, 60, t(c(3, 15))))
})

test_on(real_devices, "a scan has the first and second gradients of R's own loop", {
  w <- ag_param(matrix(rnorm(4), 2))
  xs <- ag_param(matrix(rnorm(10), 2))
  first <- ag_param(c(0.5, -0.5))
  cell <- \(h, x) tanh(ag_matmul(w, h) + x)
  gradients <- function(states) {
    with_grad_tape({
      slope <- ag_gradients(sum(states()^2), w)
      penalty <- sum(slope^2)
    })
    c(slope, ag_gradients(penalty, list(w, xs, first)))
  }
  columns <- \() lapply(1:5, \(t) xs[, t])
  expect_all_close(
    gradients(\() ag_scan(\(h, x) list(carry = cell(h, x), y = cell(h, x)), first, xs)$y),
    gradients(\() do.call(cbind, Reduce(cell, columns(), first, accumulate = TRUE)[-1L])),
    10 * device_tolerance()
  )
})

test_on(real_devices, "a scan that steps an optimizer is as many eager steps", {
  trained <- function(loop) {
    w <- ag_param(c(1, -2))
    optimizer <- optimizer_adam(list(w), lr = 0.1)
    scheduler <- lr_scheduler_step(optimizer, 3, 0.5)
    loop(function(...) {
      optimizer$step(backward(with_grad_tape(sum(w^2))))
      scheduler$step()
      NULL
    })
    list(w, optimizer$t, optimizer$lr, scheduler$last_epoch)
  }
  expect_all_close(trained(\(f) ag_scan(f, NULL, n = 10)), trained(\(f) for (i in 1:10) f()))
})

test_on(real_devices, "each turn and each call draws its own numbers, which the seed decides", {
  draw <- \(...) list(y = ag_rand(ag_key(), dims = c(1, 1)))
  nested <- ag_capture(\() ag_scan(\(...) list(y = ag_scan(draw, NULL, n = 5)$y), NULL, n = 4)$y)
  draws <- withr::with_seed(3, c(nested(), nested()))
  expect_length(unique(draws), 40L)
  expect_identical(withr::with_seed(3, c(nested(), nested())), draws)
})

test_on(recording_devices, "a loop's program does not grow with its turns", {
  kernels <- \(n) nrow(ag_profile(ag_capture(\(x) ag_scan(running_sum, x, n = n)$y), 1, runs = 1))
  expect_identical(kernels(200), kernels(20))
})

test_on(real_devices, "a bad label stops a loop at its turn, and nothing is written after it", {
  w <- ag_param(c(0, 0, 0))
  turns <- ag_param(0)
  learn <- function(carry, label) {
    loss <- ag_softmax_cross_entropy_loss(w, label)
    turns$data <- turns + 1
    list(y = loss)
  }
  f <- ag_capture(\(labels) ag_scan(learn, NULL, labels)$y)
  expect_refusal(f(t(c(0, 1, 7, 2))), "7 in turn 3")
  expect_close(turns, 2)
})

test_on("fast", "ag_scan() names what it cannot do", {
  expect_refusal(ag_scan(running_sum, 0), "n must be", "no xs")
  expect_refusal(ag_scan(running_sum, 0, t(1:5), n = 2), "xs has 5 columns", "multiple of n = 2")
  expect_refusal(ag_scan(\(carry, x) carry + x, 0, n = 2), "list(carry = , y = )")
  expect_refusal(ag_scan(\(a, x) list(carry = rbind(a, x)), 0, n = 2), "from 1x1 to 2x1")
  expect_refusal(ag_scan(\(a, x) list(carry = a + as.double(x)), 0, n = 2), "outside the graph")
  expect_refusal(ag_scan(\(a, x) list(carry = a + runif(1)), 0, n = 2), "random numbers")
  calls <- 0
  counting <- function(carry, x) list(carry = carry + (calls <<- calls + 1))
  expect_warning(ag_scan(counting, 0, n = 3), "assigns to calls")
})

test_on(real_devices, "captured functions nest, and a repeat gives every run's results", {
  count <- ag_param(0)
  advance <- ag_capture(function(by) {
    count$data <- count + by
    count * 1
  })
  expect_close(ag_capture_repeat(advance, 3, 2), t(c(2, 4, 6)))
  twice <- ag_capture(\(by) list(one = advance(by), more = ag_capture_repeat(advance, 2, by)))
  expect_all_close(twice(1), list(7, t(8:9)))
  expect_all_close(ag_capture_repeat(twice, 2, 10), list(t(c(19, 49)), t(c(29, 39, 59, 69))))
})
