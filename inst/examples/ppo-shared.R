# PPO with CartPole in plain R, in two halves: a player that collects steps, and an agent that
# learns from them. cartpole.R has both in one process, and ppo-cluster.R has players on workers.
source(system.file("examples", "rl-shared.R", package = "ggmlR"), local = TRUE)

envs <- 16L
horizon <- 128L # steps of each environment between updates
minibatch <- 256L
gamma <- 0.99

network <- function(outputs, gain) {
  ag_sequential(
    ag_linear(4, 64, "tanh", init = "orthogonal", gain = sqrt(2)),
    ag_linear(64, 64, "tanh", init = "orthogonal", gain = sqrt(2)),
    ag_linear(64, outputs, init = "orthogonal", gain = gain)
  )
}

# Gives a function that plays `horizon` steps. Time runs down each matrix that it gives, and the
# states' columns are in the same order. `returns` is a row, of the episodes that ended.
new_player <- function(actor, envs) {
  act <- ag_capture(function(state) {
    log_policy <- ag_log_softmax(actor$forward(state))
    action <- ag_sample_categorical(log_policy, ag_key())
    list(action = action, log_p = ag_gather(log_policy, action))
  })
  state <- fresh_states(envs)
  age <- integer(envs)
  function() {
    states <- successors <- matrix(0, 4L, horizon * envs)
    actions <- log_ps <- fell <- ended <- matrix(0, horizon, envs)
    returns <- integer()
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
      returns <- c(returns, age[done])
      state[, done] <<- fresh_states(sum(done))
      age[done] <<- 0L
    }
    returns <- t(returns)
    mget(c("states", "successors", "actions", "log_ps", "fell", "ended", "returns"))
  }
}

# Gives the `actor`, and a function that makes it `learn` from the steps of `envs` environments.
new_agent <- function() {
  actor <- network(2, gain = 0.01)
  critic <- network(1, gain = 1)
  optimizer <- optimizer_adam(c(actor$parameters(), critic$parameters()), lr = 1e-3)
  value_of <- ag_capture(function(state) critic$forward(state))
  update <- ag_capture_step(
    function(state, action, old_log_p, advantage, target) {
      ratio <- exp(ag_gather(ag_log_softmax(actor$forward(state)), action) - old_log_p)
      gain <- ag_minimum(ratio * advantage, ag_clamp(ratio, 0.8, 1.2) * advantage)
      0.5 * ag_mse_loss(critic$forward(state), target) - mean(gain)
    },
    optimizer = optimizer, max_grad_norm = 0.5
  )
  learn <- function(batch) {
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
        update(
          state = batch$states[, i], action = t(batch$actions[c(i)]),
          old_log_p = t(batch$log_ps[c(i)]), advantage = t(advantages[i]), target = t(targets[i])
        )
      }
    }
  }
  list(actor = actor, learn = learn)
}

# Trains until the mean return over 100 episodes is at least 475, and gives the learning curve.
train_agent <- function(agent, play) {
  returns <- scores <- numeric()
  for (iteration in 1:300) {
    batch <- play()
    agent$learn(batch)
    returns <- c(returns, batch$returns)
    scores[iteration] <- score <- mean(utils::tail(returns, 100L))
    is_solved <- length(returns) >= 100L && score >= 475
    if (is_solved || iteration %% 5L == 0L) {
      cat(sprintf("  %7d steps, mean return %5.1f\n", iteration * envs * horizon, score))
    }
    if (is_solved) break
  }
  list(steps = seq_along(scores) * envs * horizon, return = scores)
}
