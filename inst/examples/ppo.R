# PPO with CartPole in tensor ops: an iteration, from playing to the last update, is one replay.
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

  # One step of all environments. It gives a column for each, with the state in rows 1 to 4, then
  # action 5, log-probability 6, successor 7 to 10, fell 11, done 12 and age 13.
  play <- function() {
    log_policy <- ag_log_softmax(actor$forward(state))
    action <- ag_sample_categorical(log_policy, ag_key())
    successor <- advance(state, action)
    fell <- has_fallen(successor)
    done <- fell | age == 499
    transitions <- rbind(state, action, ag_gather(log_policy, action), successor, fell, done, age)
    state$data <- ag_where(done, 0.1 * ag_rand(ag_key(), "uniform", dim(state)) - 0.05, successor)
    age$data <- ag_where(done, 0, age + 1)
    transitions
  }

  # The rows of a batch: state (4), action, its log-probability, advantage and the critic's target.
  learn <- function(batch) {
    advantage <- (batch[7, ] - mean(batch[7, ])) / (ag_sd(batch[7, ]) + 1e-8)
    optimizer$zero_grad()
    grads <- backward(with_grad_tape({
      ratio <- exp(ag_gather(ag_log_softmax(actor$forward(batch[1:4, ])), batch[5, ]) - batch[6, ])
      gain <- ag_minimum(ratio * advantage, ag_clamp(ratio, 0.8, 1.2) * advantage)
      0.5 * ag_mse_loss(critic$forward(batch[1:4, ]), batch[8, ]) - mean(gain)
    }))
    clip_grad_norm(parameters, grads, 0.5)
    optimizer$step(grads)
  }

  iterate <- ag_capture(params = list(state, age), function() {
    size <- horizon * envs
    # Stacked and reshaped, each environment's steps are neighbouring columns.
    played <- ag_reshape(do.call(rbind, lapply(1:horizon, \(step) play())), -1, size)
    by_time <- function(row) ag_reshape(row, horizon, envs)
    fell <- by_time(played[11, ])
    following <- by_time(critic$forward(played[7:10, ]))
    gae <- ag_gae(
      rewards = (1 - gamma) * !fell, # so that values lie in 0..1
      values = by_time(critic$forward(played[1:4, ])), terminated = fell,
      truncated = by_time(played[12, ]), next_values = following,
      last_value = following[horizon, ], gamma = gamma
    )
    batch <- rbind(played[1:6, ], ag_reshape(gae$advantages, 1, -1), ag_reshape(gae$returns, 1, -1))
    for (epoch in 1:epochs) {
      order <- ag_permutation(ag_key(), size, members = members)
      for (from in seq(0, size - 1, minibatch)) {
        learn(ag_take_cols(batch, ag_slice_rows(order, from, minibatch)))
      }
    }
    list(count = sum(played[12, ]), total = sum(played[12, ] * (played[13, ] + 1)))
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
