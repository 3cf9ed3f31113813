# Double DQN with prioritized replay on CartPole. The environment is plain R; the transitions stay
# on the device, and an update gets only their indices and weights.
#
# usage: Rscript dqn.R [cpu|gpu] [seed]
source(system.file("examples", "rl-shared.R", package = "ggmlR"), local = TRUE)

envs <- 16
batch <- 128
gamma <- 0.98

observe <- function(state) state * c(1, 1, 10, 1) # the angle is small, but matters most

network <- function() {
  ag_sequential(ag_linear(4, 64, "relu"), ag_linear(64, 64, "relu"), ag_linear(64, 2))
}

# Gives a function that makes one update from a sample of `memory`, and tells the errors in it.
new_learner <- function(online, memory) {
  target <- ag_hard_update(network(), online)
  optimizer <- optimizer_adam(online$parameters(), lr = 2e-3)
  ag_capture(params = list(memory$buf), function(idx, weights) {
    x <- memory$gather(idx)
    field <- function(name) memory$field(x, name)
    # The online network picks the next action, and the target network values it.
    best <- ag_argmax(online$forward(field("next_obs")), as_tensor = TRUE)
    future <- ag_gather(target$forward(field("next_obs")), best)
    wanted <- field("reward") + gamma * (1 - field("terminated")) * future
    grads <- backward(with_grad_tape({
      value <- ag_gather(online$forward(field("obs")), field("act"))
      mean(weights * ag_huber_loss(value, wanted, reduction = "none"))
    }))
    optimizer$step(grads)
    ag_soft_update(target, online, tau = 0.03)
    value - wanted
  })
}

# Trains until the mean return of the last 100 episodes reaches the goal.
train_dqn <- function(goal = 400, rounds = 30000) {
  online <- network()
  memory <- ag_replay_buffer(4, 1, capacity = 1e5, n_envs = envs, prioritized = TRUE)
  best_action <- ag_capture(\(seen) ag_argmax(online$forward(seen), as_tensor = TRUE))
  learn <- new_learner(online, memory)
  state <- fresh_states(envs)
  age <- numeric(envs)
  steps <- returns <- numeric()

  for (round in 1:rounds) {
    explores <- runif(envs) < max(0.02, 1 - round / 1000)
    action <- ifelse(explores, runif(envs) < 0.5, c(best_action(seen = observe(state))))
    successor <- advance(state, action)
    age <- age + 1
    fell <- has_fallen(successor)
    # Small rewards keep the values near the size of a new network's outputs.
    memory$add(t(observe(state)), action, rep(0.1, envs), fell, age == 500, t(observe(successor)))

    drawn <- memory$sample(batch, beta = min(1, 0.4 + round / 10000))
    memory$update_priorities(drawn$idx, learn(idx = drawn$idx, weights = t(drawn$weights)))

    state <- successor
    done <- fell | age == 500
    if (any(done)) {
      returns <- c(returns, age[done])
      steps <- c(steps, rep(round * envs, sum(done)))
      state[, done] <- fresh_states(sum(done))
      age[done] <- 0
      if (mean(tail(returns, 100)) >= goal) break
    }
  }
  list(steps = steps, return = recent_mean(returns, rep(1, length(returns))))
}

if (sys.nframe() == 0) { # run as a script, not sourced
  start_example("DQN with prioritized replay on CartPole")
  finish_example(train_dqn(), goal = 400, "dqn.pdf")
}
