# Philox4x32-10 in plain R, on words held as doubles.
philox_words <- function(key, index, stream) {
  bits <- function(x) readBin(writeBin(x, raw(), size = 4L), "integer") %% 2^32
  xor <- function(a, b) bitwXor(a %/% 2^16, b %/% 2^16) * 2^16 + bitwXor(a %% 2^16, b %% 2^16)
  times <- function(a, b) {
    low <- a * (b %% 2^16)
    high <- a * (b %/% 2^16) + low %/% 2^16
    list(high = high %/% 2^16, low = high %% 2^16 * 2^16 + low %% 2^16)
  }
  key <- c(bits(key[1L]), bits(key[2L]))
  words <- list(index, 0, stream, 0)
  for (round in 1:10) {
    first <- times(0xd2511f53, words[[1L]])
    second <- times(0xcd9e8d57, words[[3L]])
    words <- list(
      xor(xor(second$high, words[[2L]]), key[1L]), second$low,
      xor(xor(first$high, words[[4L]]), key[2L]), first$low
    )
    key <- (key + c(0x9e3779b9, 0xbb67ae85)) %% 2^32
  }
  lapply(words[1:2], \(word) matrix((word %/% 2^9 + 0.5) / 2^23, 5L))
}

test_on(all_devices, "ag_rand() gives Philox's numbers, eager and captured", {
  u <- philox_words(c(3, -0.5), 0:34, 7)
  draw_all <- function(key) {
    kinds <- c("uniform", "gumbel", "normal")
    sapply(kinds, \(dist) ag_rand(key, dist, c(5, 7), 7), simplify = FALSE)
  }
  captured <- ag_capture(draw_all)
  expect_false(identical(captured(key = c(1, 2))$uniform, u[[1L]]))
  for (got in list(lapply(draw_all(c(3, -0.5)), as.matrix), captured(key = c(3, -0.5)))) {
    expect_identical(got$uniform, u[[1L]])
    expect_close(got$gumbel, -log(-log(u[[1L]])))
    expect_close(got$normal, sqrt(-2 * log(u[[1L]])) * cos(2 * pi * u[[2L]]))
  }
})

test_on("gpu", "keys and indices of a recording are not rounded to half precision", {
  table <- ag_buffer(1, 5000)
  ag_buffer_write(table, t(0:4999), 0)
  expected <- as.matrix(ag_rand(c(70001, 4099), dims = c(2, 2)))
  ag_dtype("f16")
  f <- ag_capture(\(key, i) list(u = ag_rand(key, dims = c(2, 2)), x = ag_get_rows(table, i)))
  got <- f(key = t(c(70001, 4099)), i = c(4099, 2049))
  expect_identical(got, list(u = expected, x = t(c(4099, 2049))))
})

test_on(real_devices, "ag_key() follows R's generator, the same captured as not", {
  both <- function() rbind(ag_rand(ag_key(), dims = c(1, 3)), ag_rand(ag_key(), dims = c(1, 3)))
  runs <- lapply(list(\() as.matrix(both()), ag_capture(both)), function(f) {
    set.seed(5)
    list(f(), f(), runif(1))
  })
  expect_identical(runs[[1L]], runs[[2L]])
  expect_length(unique(unlist(runs[[1L]])), 13L)
})

test_on(real_devices, "ag_permutation() gives each order equally often", {
  expect_identical(sort(c(as.matrix(ag_permutation(ag_key(), 1000)))), as.double(0:999))
  orders <- as.matrix(ag_permutation(ag_key(), 3, members = 6000))
  counts <- table(colSums(orders * c(9, 3, 1)))
  expect_length(counts, 6L)
  expect_lt(max(abs(counts - 1000)), 100)
})

test_on(real_devices, "ag_sample_categorical() follows softmax and its masks", {
  logits <- matrix(log(c(0.2, 0, 0.5, 0.3)), 4, 4000)
  plain <- ag_sample_categorical(logits)
  set.seed(1)
  expect_identical(plain, max.col(t(logits - log(-log(runif(16000)))), "first") - 1L)
  keyed <- ag_sample_categorical(logits, c(1, 2), stream = 3)
  noise <- as.matrix(ag_rand(c(1, 2), "gumbel", dim(logits), 3))
  expect_identical(as.matrix(keyed), t(max.col(t(logits + noise), "first") - 1))
  expect_lt(max(abs(tabulate(as.integer(keyed) + 1L) / 4000 - c(0.2, 0, 0.5, 0.3))), 0.025)
})

test_on(all_devices, "normal and squashed samples have their values and gradients", {
  noise <- as.matrix(ag_rand(c(4, 5), "normal", c(3, 4)))
  inputs <- list(draw(), draw(3, 1, -1, 0))
  raw <- function(mu, log_std) mu + exp(c(log_std)) * noise
  density <- function(mu, log_std) {
    u <- raw(mu, log_std)
    t(colSums(dnorm(u, mu, exp(c(log_std)), log = TRUE) - log(1 - tanh(u)^2)))
  }
  check <- function(op, reference) {
    key <- ag_tensor(c(4, 5))
    params <- lapply(inputs, ag_param)
    compute <- \() op(params[[1L]], params[[2L]], key)
    expect_differentiable(compute, \(x) do.call(reference, x), params, captured = FALSE)
  }
  check(ag_sample_normal, raw)
  check(\(...) ag_sample_squashed(...)$action, \(...) tanh(raw(...)))
  check(\(...) ag_sample_squashed(...)$log_prob, density)
  expect_true(all(is.finite(as.matrix(ag_sample_squashed(t(c(-90, 90)), 0)$log_prob))))
  set.seed(2)
  plain <- ag_sample_normal(matrix(1, 2, 3), c(0, 1))
  set.seed(2)
  expect_close(plain, 1 + exp(c(0, 1)) * matrix(rnorm(6), 2))
})

test_that("the random ops name a bad argument", {
  expect_error(ag_rand(c(1, 2), dims = 3), "dims must be", class = "ggmlR_error_argument")
  expect_error(ag_rand(1:3, dims = c(1, 1)), "key must be")
  expect_error(ag_rand(c(1, NA), dims = c(1, 1)), "key contains NA")
  expect_error(ag_rand(c(1, 2), "beta", c(1, 1)), "should be one of")
  expect_error(ag_rand(c(1, 2), dims = c(1, 1), stream = -1), "stream must be")
  expect_error(ag_permutation(c(1, 2), 0), "n must be")
  expect_error(ag_sample_normal(matrix(0, 2, 3), matrix(0, 2, 2)), "log_std is 2x2")
})

test_on(recording_devices, "sampling without a key cannot be recorded", {
  expect_error(ag_capture(\(x) ag_sample_normal(x, x))(x = 1), "outside the graph.*ag_key")
})
