# What ppo.R needs beside its algorithm: CartPole, a command line and a chart.
library(ggmlR)

# CartPole (Barto, Sutton and Anderson, 1983), for R matrices and tensors alike. A state is a
# column: the cart's position and speed, and the pole's angle and its speed. An action is 0 or 1.
# An episode ends when the pole falls, or is cut off after 500 steps; its return is its length.
advance <- function(state, action) {
  sine <- sin(state[3, ])
  cosine <- cos(state[3, ])
  push <- (20 * action - 10 + 0.05 * state[4, ]^2 * sine) / 1.1
  turn <- (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine^2 / 1.1))
  state + 0.02 * rbind(state[2, ], push - 0.05 * turn * cosine / 1.1, state[4, ], turn)
}

has_fallen <- function(state) abs(state[1, ]) > 2.4 | abs(state[3, ]) > 12 * pi / 180

fresh_states <- function(n) matrix(runif(4 * n, -0.05, 0.05), 4)

# The mean return of the last `episodes` episodes, after each round of a training in which `counts`
# episodes ended with returns that sum to `totals`. A round counts whole or not at all.
recent_mean <- function(totals, counts, episodes = 100) {
  totals <- c(0, cumsum(totals))
  counts <- c(0, cumsum(counts))
  from <- pmax(findInterval(counts[-1] - episodes, counts), 1)
  (totals[-1] - totals[from]) / (counts[-1] - counts[from])
}

# Takes the device and the seed from the command line: [cpu|gpu] [seed].
start_example <- function(title) {
  arguments <- commandArgs(trailingOnly = TRUE)
  ag_device(c(arguments, "cpu")[1], fast = TRUE)
  set.seed(as.integer(c(arguments[-1], 1)[1]))
  cat(title, ", on the ", ag_device_name(), "\n", sep = "")
}

# Draws a learning curve, a list of `steps` and `return`, and fails if it ends below the goal.
finish_example <- function(curve, goal, file) {
  if (!interactive()) {
    pdf(file, width = 7, height = 4.5)
    on.exit(dev.off())
    cat("The learning curve is in", file.path(getwd(), file), "\n")
  }
  plot(
    curve$steps, curve$return,
    type = "l", ylim = range(curve$return, goal, na.rm = TRUE),
    xlab = "environment steps", ylab = "mean return"
  )
  abline(h = goal, lty = "dashed")
  score <- tail(c(curve$return), 1)
  cat(sprintf("Mean return %.4g after %.0f steps (goal: %g).\n", score, max(curve$steps), goal))
  if (!isTRUE(score >= goal)) stop("the agent did not reach the goal", call. = FALSE)
}
