# An example's functions. Sourcing it trains nothing.
load_example <- function(file) {
  example <- new.env()
  source(system.file("examples", file, package = "ggmlR", mustWork = TRUE), example)
  example
}

final_return <- function(curve) c(utils::tail(curve$return, 1L))

test_on("fast", "the example ppo.R learns", {
  local_threads(1L)
  expect_gte(final_return(load_example("ppo.R")$train_ppo()), 475)
})

test_on("fast", "a population of PPO agents learns, each at its own rate", {
  local_threads(1L)
  returns <- final_return(load_example("ppo.R")$train_ppo(3, 50, lr = c(1e-3, 0, 1e-3)))
  expect_gt(min(returns[-2L]), 80)
  expect_lt(returns[2L], 30)
})

test_on("fast", "CartPole in tensor ops is CartPole in R", {
  shared <- load_example("rl-shared.R")
  state <- matrix(runif(80, -0.4, 0.4), 4L) * c(9, 1, 1, 1)
  action <- rep(0:1, 10L)
  successor <- as.matrix(shared$advance(ag_tensor(state), t(action)))
  expect_close(successor, unname(shared$advance(state, action)))
  expect_identical(as.double(shared$has_fallen(ag_tensor(state))), shared$has_fallen(state) + 0)
})

test_that("an example draws the mean of its last episodes, and fails below its goal", {
  shared <- load_example("rl-shared.R")
  curve <- list(steps = 1:4, return = shared$recent_mean(c(0, 10, 30, 8), c(0, 1, 2, 1), 2))
  expect_equal(curve$return, c(NaN, 10, 15, 38 / 3))
  skip_if(interactive(), "the chart goes to the screen")
  withr::local_dir(withr::local_tempdir())
  expect_output(shared$finish_example(curve, 12, "curve.pdf"), "curve.pdf")
  expect_gt(file.size("curve.pdf"), 0)
  expect_output(expect_error(shared$finish_example(curve, 13, "curve.pdf"), "did not reach"))
})
