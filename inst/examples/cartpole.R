# PPO on CartPole, until the mean return over 100 episodes is at least 475.
#
# usage: Rscript cartpole.R [cpu|gpu] [seed]
library(ggmlR)

arguments <- commandArgs(trailingOnly = TRUE)
ag_device(c(arguments, "cpu")[1L], fast = TRUE)
set.seed(as.integer(c(arguments[-1L], 1L)[1L]))
cat("PPO on CartPole, on the", ag_device_name(), "\n")

envs <- 16L
horizon <- 128L # steps of each environment between updates
minibatch <- 256L
gamma <- 0.99
lambda <- 0.95

# The environment (Barto, Sutton and Anderson, 1983). A state is a column: the cart's position and
# speed, and the pole's angle and its speed.
fresh_states <- function(n) matrix(runif(4L * n, -0.05, 0.05), 4L)

advance <- function(state, action) {
  angle <- state[3L, ]
  push <- (20 * action - 10 + 0.05 * state[4L, ]^2 * sin(angle)) / 1.1
  turn <- (9.8 * sin(angle) - cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * cos(angle)^2 / 1.1))
  state + 0.02 * rbind(state[2L, ], push - 0.05 * turn * cos(angle) / 1.1, state[4L, ], turn)
}

has_fallen <- function(state) abs(state[1L, ]) > 2.4 | abs(state[3L, ]) > 12 * pi / 180

# The agent: two networks, and three captured functions.
network <- function(outputs, gain) {
  ag_sequential(
    ag_linear(4, 64, "tanh", init = "orthogonal", gain = sqrt(2)),
    ag_linear(64, 64, "tanh", init = "orthogonal", gain = sqrt(2)),
    ag_linear(64, outputs, init = "orthogonal", gain = gain)
  )
}
actor <- network(2, gain = 0.01)
critic <- network(1, gain = 1)
optimizer <- optimizer_adam(c(actor$parameters(), critic$parameters()), lr = 1e-3)

log_policy <- ag_capture(function(state) ag_log_softmax(actor$forward(state)))
value_of <- ag_capture(function(state) critic$forward(state))
learn <- ag_capture_step(
  function(state, action, old_log_p, advantage, target) {
    ratio <- exp(ag_gather(ag_log_softmax(actor$forward(state)), action) - old_log_p)
    gain <- ag_minimum(ratio * advantage, ag_clamp(ratio, 0.8, 1.2) * advantage)
    0.5 * ag_mse_loss(critic$forward(state), target) - mean(gain)
  },
  optimizer = optimizer, max_grad_norm = 0.5
)

state <- fresh_states(envs)
age <- integer(envs)
returns <- integer()

# Plays `horizon` steps. Each result has a column for each environment, step after step.
collect <- function() {
  states <- successors <- matrix(0, 4L, envs * horizon)
  actions <- log_ps <- fell <- ended <- matrix(0, envs, horizon)
  for (step in seq_len(horizon)) {
    log_p <- log_policy(state = state)
    action <- as.integer(runif(envs) < exp(log_p[2L, ]))
    columns <- (step - 1L) * envs + seq_len(envs)
    states[, columns] <- state
    successors[, columns] <- state <<- advance(state, action)
    actions[, step] <- action
    log_ps[, step] <- log_p[cbind(action + 1L, seq_len(envs))]
    age <<- age + 1L
    fell[, step] <- has_fallen(state)
    ended[, step] <- done <- fell[, step] | age == 500L
    returns <<- c(returns, age[done])
    state[, done] <<- fresh_states(sum(done))
    age[done] <<- 0L
  }
  mget(c("states", "successors", "actions", "log_ps", "fell", "ended"))
}

# Generalized advantage estimation. Each step earns 1 - gamma, so that values lie in 0..1.
advantages_of <- function(batch, values) {
  future <- c(value_of(state = batch$successors)) * (1 - batch$fell)
  advantages <- (1 - gamma) + gamma * future - values
  for (step in rev(seq_len(horizon - 1L))) {
    carried <- gamma * lambda * (1 - batch$ended[, step]) * advantages[, step + 1L]
    advantages[, step] <- advantages[, step] + carried
  }
  c(advantages)
}

start <- Sys.time()
for (iteration in 1:300) {
  batch <- collect()
  values <- c(value_of(state = batch$states))
  advantages <- advantages_of(batch, values)
  targets <- advantages + values
  advantages <- (advantages - mean(advantages)) / (sd(advantages) + 1e-8)
  for (epoch in 1:8) {
    for (i in asplit(matrix(sample(envs * horizon), minibatch), 2L)) {
      learn(
        state = batch$states[, i], action = t(batch$actions[c(i)]),
        old_log_p = t(batch$log_ps[c(i)]), advantage = t(advantages[i]), target = t(targets[i])
      )
    }
  }
  score <- mean(utils::tail(returns, 100L))
  is_solved <- length(returns) >= 100L && score >= 475
  if (is_solved || iteration %% 5L == 0L) {
    cat(sprintf("  %7d steps, mean return %5.1f\n", iteration * envs * horizon, score))
  }
  if (is_solved) break
}
stopifnot("the mean return did not reach 475" = is_solved)
cat(sprintf("Solved in %.1f s.\n", difftime(Sys.time(), start, units = "secs")))
