random_rollout <- function(steps, envs) {
  draw <- function(values) matrix(values, steps, envs)
  count <- steps * envs
  x <- list(
    rewards = draw(rnorm(count)), values = draw(rnorm(count)),
    terminated = draw(runif(count) < 0.2), truncated = draw(runif(count) < 0.2),
    next_values = draw(rnorm(count)), last_value = rnorm(envs), gamma = 0.9, lambda = 0.8,
    turn_sign = rep_len(c(-1, 1), envs)
  )
  x$next_values[x$terminated | !x$truncated] <- NA
  x
}

# The definitions, one step at a time: the advantages, their returns, the discounted returns.
expected_estimates <- function(x) {
  values <- returns <- rbind(x$values, x$last_value)
  advantages <- 0 * values
  for (env in seq_len(ncol(values))) {
    discount <- x$gamma * x$turn_sign[env]
    for (t in rev(seq_len(nrow(x$values)))) {
      after <- function(z) {
        if (x$terminated[t, env]) 0 else if (x$truncated[t, env]) x$next_values[t, env] else z
      }
      goes_on <- !x$terminated[t, env] && !x$truncated[t, env]
      advantages[t, env] <- x$rewards[t, env] + discount * after(values[t + 1, env]) -
        values[t, env] + discount * x$lambda * goes_on * advantages[t + 1, env]
      returns[t, env] <- x$rewards[t, env] + discount * after(returns[t + 1, env])
    }
  }
  lapply(list(advantages, advantages + values, returns), \(y) y[-nrow(y), , drop = FALSE])
}

estimates <- function(...) {
  x <- list(...)
  discounted <- do.call(ag_discounted_returns, x[!names(x) %in% c("values", "lambda")])
  c(ag_gae(...), list(discounted = discounted))
}

test_on(all_devices, "estimates follow their definitions, on matrices and on tensors", {
  for (shape in list(c(1, 1), c(1, 3), c(9, 1), c(33, 5))) {
    x <- random_rollout(shape[1L], shape[2L])
    expected <- expected_estimates(x)
    plain <- do.call(estimates, x)
    expect_true(all(vapply(plain, is.matrix, NA)))
    expect_all_close(plain, expected, tolerance = 1e-12)
    for (names in list(c("rewards", "values"), names(x))) {
      given <- replace(x, names, lapply(x[names], ag_param))
      results <- with_grad_tape(do.call(estimates, given))
      expect_false(any(vapply(results, \(y) y$requires_grad, NA)))
      expect_all_close(results, expected)
    }
  }
})

test_on(recording_devices, "estimates can be recorded", {
  f <- ag_capture(estimates)
  for (round in 1:2) {
    x <- random_rollout(7, 3)
    expect_all_close(do.call(f, x), expected_estimates(x))
  }
})

test_that("an episode's end stops values that are not finite", {
  result <- ag_gae(c(1, 2, Inf), c(0, 0, Inf), c(0, 1, 0), gamma = 0.5, lambda = 1)
  expect_identical(result$advantages[1:2], c(2, 2))
})

test_that("n-step targets follow their definition", {
  withr::local_seed(1)
  x <- random_rollout(20, 4)
  next_values <- replace(x$values, x$terminated, NA)
  target <- function(t, env, n) {
    ends <- which(x$terminated[, env] | x$truncated[, env])
    end <- min(t + n - 1, 20, ends[ends >= t])
    rest <- if (x$terminated[end, env]) 0 else next_values[end, env]
    sum(0.9^(0:(end - t + 1)) * c(x$rewards[t:end, env], rest))
  }
  for (n in c(1, 2, 3, 1e9)) {
    expect_close(
      ag_nstep_targets(x$rewards, next_values, x$terminated, x$truncated, 0.9, n),
      outer(1:20, 1:4, Vectorize(target), n), 1e-12
    )
  }
  expect_identical(ag_nstep_targets(1:2, c(8, 4), c(0, 0), gamma = 0.5, n = 2), cbind(c(3, 4)))
})

test_that("data frames, vectors and integers are read as the matrices are", {
  withr::local_seed(1)
  x <- random_rollout(6, 2)
  other <- list(
    rewards = as.data.frame(x$rewards), values = c(x$values), terminated = as.integer(x$terminated),
    truncated = as.data.frame(x$truncated), next_values = c(x$next_values)
  )
  expect_identical(do.call(estimates, replace(x, names(other), other)), do.call(estimates, x))
})

test_that("bad input is refused", {
  no <- c(FALSE, FALSE)
  refusals <- alist(
    "rewards must be numeric" = ag_gae(c("a", "b"), 1:2, no),
    "values must be numeric" = ag_gae(1:2, data.frame(a = factor(1:2)), no),
    "no steps" = ag_gae(numeric(), numeric(), logical()),
    "values contains NA" = ag_gae(1:2, c(1, NA), no),
    "terminated contains NA" = ag_gae(1:2, 1:2, c(NA, TRUE)),
    "truncated must be logical or 0/1" = ag_gae(1:2, 1:2, no, c(0, 0.5)),
    "values must be 2x3 (time x envs)" = ag_gae(matrix(0, 2, 3), matrix(0, 3, 2), logical(6)),
    "terminated must be 2x1 (time x envs)" = ag_gae(1:2, ag_tensor(1:2), ag_tensor(0)),
    "gamma must be a number in [0, 1]" = ag_discounted_returns(1:2, no, gamma = 2),
    "lambda must be a number in [0, 1]" = ag_gae(1:2, 1:2, no, lambda = NA),
    "truncated steps need next_values" = ag_gae(1:2, 1:2, no, !no),
    "truncated steps need next_values" = ag_gae(ag_tensor(1:2), 1:2, no, ag_tensor(no)),
    "next_values is NA at step 2" = ag_discounted_returns(1:2, no, !no, c(1, NA)),
    "next_values is NA at step 1" = ag_nstep_targets(1:2, c(NA, 1), no),
    "next_values must be numeric" = ag_nstep_targets(1:2, NULL, no),
    "last_value must be" = ag_gae(1:2, 1:2, no, last_value = 1:2),
    "last_value must be" = ag_gae(1:2, 1:2, no, last_value = NA_real_),
    "turn_sign must be 1 or -1" = ag_gae(1:2, 1:2, no, turn_sign = 0),
    "turn_sign must be 1 or -1" = ag_gae(1:2, 1:2, no, turn_sign = NA_real_),
    "n must be a positive integer" = ag_nstep_targets(1:2, 1:2, no, n = 0)
  )
  Map(\(call, text) expect_refusal(eval(call), text), refusals, names(refusals))
  expect_identical(ag_discounted_returns(1:2, !no, !no), cbind(c(1, 2)))
})

test_on(recording_devices, "a recording takes R data as constants", {
  x <- matrix(1:6, 3)
  no <- matrix(FALSE, 3, 2)
  for (f in list(
    \(x) ag_gae(no + 1, x, no, last_value = 1:2)$returns, \(x) ag_discounted_returns(x, no),
    \(x) ag_nstep_targets(rewards = x, next_values = x * 2, terminated = no, n = 2)
  )) {
    expect_close(ag_capture(f)(x), f(x))
  }
})
