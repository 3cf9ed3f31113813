# An algorithm by hand: PPO with CartPole in tensor ops, where an iteration, from playing to the
# last update, is one replay. agent_ppo() does this for any environment.
# The same code trains one agent or a population, as in train_ppo(members = 8).
#
# usage: Rscript ppo.R [cpu|gpu] [seed]
source(system.file("examples", "rl-shared.R", package = "ggmlR"), local = TRUE)

envs <- 16
horizon <- 32 # steps of each environment in an iteration
epochs <- 4
minibatch <- 128
gamma <- 0.99

networks <- function(members, outputs, gain) {
  ag_population(members, \() ag_sequential(
    ag_linear(4, 64, "tanh", init = "orthogonal", gain = sqrt(2)),
    ag_linear(64, 64, "tanh", init = "orthogonal", gain = sqrt(2)),
    ag_linear(64, outputs, init = "orthogonal", gain = gain)
  ))
}

# Gives a function that runs one iteration at a learning rate, and tells how many episodes ended in
# it and the sum of their returns.
new_ppo <- function(members) {
  actor <- networks(members, 2, gain = 0.01)
  critic <- networks(members, 1, gain = 1)
  parameters <- c(actor$parameters(), critic$parameters())
  optimizer <- optimizer_adam(parameters)
  state <- ag_tensor(array(fresh_states(envs * members), c(4, envs, members)))
  age <- ag_tensor(array(0, c(1, envs, members)))

  # One step of all environments. Each value that it keeps has a column for each of them.
  play <- function(carry, turn) {
    log_policy <- ag_log_softmax(actor$forward(carry$state))
    action <- ag_sample_categorical(log_policy, ag_key())
    successor <- advance(carry$state, action)
    fell <- has_fallen(successor)
    age <- carry$age + 1
    done <- fell | age == 500
    fresh <- 0.1 * ag_rand(ag_key(), "uniform", dim(successor)) - 0.05
    list(
      carry = list(state = ag_where(done, fresh, successor), age = ag_where(done, 0, age)),
      y = list(
        state = carry$state, action = action, log_probability = ag_gather(log_policy, action),
        successor = successor, fell = fell, done = done, age = age
      )
    )
  }

  # ag_scan() puts the steps side by side, and ag_gae() wants a row for each step.
  with_targets <- function(played) {
    by_time <- \(row) t(ag_reshape(row, envs, horizon))
    as_row <- \(x) ag_reshape(t(x), 1, -1)
    following <- by_time(critic$forward(played$successor))
    gae <- ag_gae(
      rewards = (1 - gamma) * !by_time(played$fell), # so that values lie in 0..1
      values = by_time(critic$forward(played$state)), terminated = by_time(played$fell),
      truncated = by_time(played$done), next_values = following,
      last_value = following[horizon, ], gamma = gamma
    )
    targets <- list(advantage = as_row(gae$advantages), value = as_row(gae$returns))
    c(played[c("state", "action", "log_probability")], targets)
  }

  learn <- function(batch) {
    advantage <- (batch$advantage - mean(batch$advantage)) / (ag_sd(batch$advantage) + 1e-8)
    grads <- backward(with_grad_tape({
      log_policy <- ag_log_softmax(actor$forward(batch$state))
      ratio <- exp(ag_gather(log_policy, batch$action) - batch$log_probability)
      gain <- ag_minimum(ratio * advantage, ag_clamp(ratio, 0.8, 1.2) * advantage)
      0.5 * ag_mse_loss(critic$forward(batch$state), batch$value) - mean(gain)
    }))
    clip_grad_norm(parameters, grads, 0.5)
    optimizer$step(grads)
    NULL
  }

  learn_epoch <- function(samples) {
    order <- t(ag_permutation(ag_key(), horizon * envs, members = members))
    learn_from <- \(carry, columns) learn(lapply(samples, ag_take_cols, columns))
    ag_scan(learn_from, init = NULL, xs = order, n = horizon * envs / minibatch)
    NULL
  }

  iterate <- ag_capture(params = list(state, age), function() {
    played <- ag_scan(play, init = list(state = state, age = age), n = horizon)
    state$data <- played$carry$state
    age$data <- played$carry$age
    samples <- with_targets(played$y)
    ag_scan(\(carry, epoch) learn_epoch(samples), init = NULL, n = epochs)
    list(count = sum(played$y$done), total = sum(played$y$done * played$y$age))
  })
  function(lr) {
    optimizer$lr <- lr
    iterate()
  }
}

# The learning rate, one or one for each member, falls to 0. The curve has a column for each member.
train_ppo <- function(members = 1, iterations = 300, lr = 1e-3) {
  iterate <- new_ppo(members)
  counts <- totals <- matrix(0, iterations, members)
  for (i in 1:iterations) {
    ended <- iterate(lr * (1 - (i - 1) / iterations))
    counts[i, ] <- ended$count
    totals[i, ] <- ended$total
  }
  returns <- sapply(1:members, \(member) recent_mean(totals[, member], counts[, member]))
  list(steps = 1:iterations * horizon * envs, return = returns)
}

if (sys.nframe() == 0) { # run as a script, not sourced
  start_example("PPO on CartPole in tensor ops")
  finish_example(train_ppo(), goal = 475, "ppo.pdf")
}
