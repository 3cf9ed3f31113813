# PPO on CartPole, until the mean return over 100 episodes is at least 475.
#
# usage: Rscript cartpole.R [cpu|gpu] [seed]
source(system.file("examples", "rl-shared.R", package = "ggmlR"), local = TRUE)
start_example("PPO on CartPole")

envs <- 16L
horizon <- 128L # steps of each environment between updates
minibatch <- 256L
gamma <- 0.99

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

act <- ag_capture(function(state) {
  log_policy <- ag_log_softmax(actor$forward(state))
  action <- ag_sample_categorical(log_policy, ag_key())
  list(action = action, log_p = ag_gather(log_policy, action))
})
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

# Plays `horizon` steps. Time runs down each matrix, and the states' columns are in the same order.
collect <- function() {
  states <- successors <- matrix(0, 4L, horizon * envs)
  actions <- log_ps <- fell <- ended <- matrix(0, horizon, envs)
  for (step in seq_len(horizon)) {
    choice <- act(state = state)
    columns <- step + horizon * (seq_len(envs) - 1L)
    states[, columns] <- state
    successors[, columns] <- state <<- advance(state, c(choice$action))
    actions[step, ] <- choice$action
    log_ps[step, ] <- choice$log_p
    age <<- age + 1L
    fell[step, ] <- has_fallen(state)
    ended[step, ] <- done <- fell[step, ] | age == 500L
    returns <<- c(returns, age[done])
    state[, done] <<- fresh_states(sum(done))
    age[done] <<- 0L
  }
  mget(c("states", "successors", "actions", "log_ps", "fell", "ended"))
}

start <- Sys.time()
for (iteration in 1:300) {
  batch <- collect()
  following <- matrix(value_of(state = batch$successors), horizon)
  gae <- ag_gae(
    rewards = matrix(1 - gamma, horizon, envs), # so that values lie in 0..1
    values = c(value_of(state = batch$states)), terminated = batch$fell, truncated = batch$ended,
    next_values = following, last_value = following[horizon, ], gamma = gamma
  )
  advantages <- c(scale(c(gae$advantages)))
  targets <- c(gae$returns)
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
