# The definition: the masses laid end to end.
expected_draws <- function(priorities, alpha, batch, beta) {
  mass <- ifelse(is.na(priorities), 0, priorities^alpha)
  at <- findInterval((seq_len(batch) - 1 + runif(batch)) * sum(mass) / batch, c(0, cumsum(mass)))
  list(idx = at - 1L, weights = (mass[at] / min(mass[mass > 0]))^-beta)
}

expect_draws <- function(sampler, priorities, batch = 16L, beta = 0.7) {
  seeded <- function(draws) withr::with_seed(batch, list(draws, runif(1)))
  expected <- seeded(expected_draws(priorities, sampler$alpha, batch, beta))
  expect_equal(seeded(sampler$sample(batch, beta)), expected, tolerance = 1e-12)
}

test_that("draws follow the definition through random changes, at any capacity", {
  withr::local_seed(1)
  for (capacity in c(1, 2, 4, 5, 16, 17, 67, 1000)) {
    sampler <- ag_per_sampler(capacity, alpha = 0.7, eps = 0.01)
    priorities <- rep(NA_real_, capacity)
    largest <- 1
    for (round in 1:4) {
      slots <- sample.int(capacity, 5, replace = TRUE) - 1L
      errors <- rnorm(5, sd = 3)
      sampler$update(slots[1:3], errors[1:3])$add(slots[4:5])
      largest <- max(largest, abs(errors[1:3]) + 0.01)
      priorities[slots + 1] <- c(abs(errors[1:3]) + 0.01, largest, largest)
      if (round == 3L) sampler$set_alpha(capacity %% 3)
      expect_draws(sampler, priorities, batch = 3L^(round - 1L))
    }
    expect_identical(sampler$priorities(), priorities)
    expect_identical(sampler$size(), sum(!is.na(priorities)))
  }
})

test_that("sums do not drift, and rounding never picks an empty slot", {
  sampler <- ag_per_sampler(100, alpha = 1)
  sampler$update(c(3, 40), c(1, 2))$update(41, 1e18)$update(41, 1)
  expect_draws(sampler, sampler$priorities())
  root <- which.max(is.finite(sampler$.tree) * sampler$.tree)
  sampler$.tree[root] <- 2 * sampler$.tree[root] # half of the draws now fall past the last mass
  expect_setequal(sampler$sample(64)$idx, c(3L, 40L, 41L))
  expect_identical(ag_per_sampler(9, alpha = 100)$update(7, 0)$sample(2)$idx, c(7L, 7L))
})

test_that("loading replaces the priorities and their maximum", {
  sampler <- ag_per_sampler(4)$update(0:3, rep(50, 4))
  expect_invisible(sampler$load_priorities(c(NA, 0.5, 0.25, NA)))
  expect_identical(sampler$add(3)$priorities(), c(NA, 0.5, 0.25, 0.5))
  sampler$alpha <- 2
  expect_draws(sampler, c(NA, 0.5, 0.25, 0.5))
  expect_identical(sampler$load_priorities(rep(NA, 4))$add(0)$priorities(), c(1, NA, NA, NA))
})

test_that("what the user holds is never changed, and a saved sampler is its own", {
  given <- c(1, 2, NA)
  sampler <- ag_per_sampler(3, eps = 1)$load_priorities(given)
  copy <- unserialize(serialize(sampler, NULL))
  seen <- sampler$update(0, 4)$priorities()
  sampler$update(matrix(1:2, 1), ag_tensor(matrix(c(6, -7), 1)))
  expect_identical(list(given, seen), list(c(1, 2, NA), c(5, 2, NA)))
  expect_identical(sampler$priorities(), c(5, 7, 8))
  expect_draws(copy$add(2), c(1, 2, 2))
  expect_identical(ag_per_sampler(2)$add(0)$priorities(), c(1, NA))
})

test_that("bad input is refused and changes nothing", {
  sampler <- ag_per_sampler(8)
  expect_no_draw(expect_refusal(sampler$sample(1), "empty"))
  expect_invisible(sampler$add(0:2))
  refusals <- alist(
    "capacity must be a positive integer" = ag_per_sampler(1.5),
    "alpha must be" = ag_per_sampler(2, alpha = -1),
    "eps must be a positive number" = ag_per_sampler(2, eps = 0),
    "slots must be in" = sampler$add(c(5, 8)),
    "slots must be in" = sampler$add(NA),
    "slots must be in" = sampler$update(c(5, 0.5), 1:2),
    "slots must be in" = sampler$update(-1, 1),
    "factor" = sampler$add(factor(1)),
    "finite, one per slot" = sampler$update(4:5, c(9, NaN)),
    "finite, one per slot" = sampler$update(4:5, 1),
    "too large" = ag_per_sampler(2, alpha = 2)$update(0, 1e200),
    "batch must be a positive integer" = sampler$sample(0),
    "batch must be a positive integer" = sampler$sample("2"),
    "beta must be" = sampler$sample(1, NA),
    "alpha must be" = sampler$set_alpha(Inf),
    "length capacity" = sampler$load_priorities(1),
    "positive and finite" = sampler$load_priorities(0:7)
  )
  Map(\(call, text) expect_refusal(eval(call), text), refusals, names(refusals))
  expect_identical(sampler$add(0)$priorities(), rep(c(1, NA), c(3, 5)))
  expect_prints(sampler, "<ag_per_sampler> 3 / 8 slots, alpha 0.6, eps 1e-06")
  sampler$.tree <- 1
  expect_refusal(sampler$sample(1), ".tree")
})
