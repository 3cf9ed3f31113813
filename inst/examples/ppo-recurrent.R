# PPO with an LSTM, on a task that needs memory. An episode shows 4 to 10 random symbols out of 4,
# and marks the first and the last. At the last, naming the first earns 1. A policy without memory
# can only guess, and so has a mean return of 0.25.
#
# usage: Rscript ppo-recurrent.R [cpu|gpu] [seed]
source(system.file("examples", "rl-shared.R", package = "ggmlR"), local = TRUE)

envs <- 32
horizon <- 20 # steps of each environment between updates; episodes run on across them
hidden <- 32

# Gives a function that steps all environments. It tells the rewards, and what is seen next: a
# column for each, with the symbol in rows 1 to 4, and the two marks in rows 5 and 6.
new_task <- function() {
  first <- left <- numeric(envs)
  function(action) {
    done <- left == 0
    reward <- done & action + 1 == first
    symbol <- sample(4, envs, replace = TRUE)
    first[done] <<- symbol[done]
    left <<- ifelse(done, sample(3:9, envs, replace = TRUE), left - 1)
    list(reward = reward, done = done, seen = rbind(diag(4)[, symbol], done, left == 0))
  }
}

new_agent <- function() {
  lstm <- ag_lstm(6, hidden)
  actor <- ag_linear(hidden, 4, init = "orthogonal", gain = 0.01)
  critic <- ag_linear(hidden, 1)
  optimizer <- optimizer_adam(ag_sequential(lstm, actor, critic)$parameters(), lr = 0.01)

  # `seen` has the columns of one step after another. The first mark clears the LSTM's state.
  think <- function(seen, h, c) {
    steps <- lapply(seq(0, ncol(seen) - 1, envs), \(from) seen[, from + 1:envs])
    run <- lstm$forward(steps, list(h = h, c = c), starts = t(ag_reshape(seen[5, ], envs, -1)))
    features <- do.call(cbind, run$outputs)
    list(logits = actor$forward(features), value = critic$forward(features), state = run$state)
  }
  act <- ag_capture(function(seen, h, c) {
    thought <- think(seen, h, c)
    action <- ag_sample_categorical(thought$logits, ag_key())
    log_p <- ag_gather(ag_log_softmax(thought$logits), action)
    append(thought$state, list(action = action, log_p = log_p, value = thought$value))
  })
  learn <- ag_capture_step(
    function(seen, h, c, action, old_log_p, advantage, target) {
      thought <- think(seen, h, c)
      ratio <- exp(ag_gather(ag_log_softmax(thought$logits), action) - old_log_p)
      gain <- ag_minimum(ratio * advantage, ag_clamp(ratio, 0.8, 1.2) * advantage)
      entropy <- ag_entropy(thought$logits, "mean")
      0.5 * ag_mse_loss(thought$value, target) - mean(gain) - 0.05 * entropy
    },
    optimizer = optimizer, max_grad_norm = 0.5
  )
  list(act = act, learn = learn)
}

train_recurrent <- function(iterations = 60) {
  agent <- new_agent()
  step <- new_task()
  now <- step(0)
  state <- list(h = matrix(0, hidden, envs), c = matrix(0, hidden, envs))
  counts <- totals <- numeric(iterations)

  for (i in 1:iterations) {
    start <- state # learning runs the LSTM again from here
    played <- vector("list", horizon)
    for (t in 1:horizon) {
      choice <- agent$act(seen = now$seen, h = state$h, c = state$c)
      state <- choice[c("h", "c")]
      following <- step(c(choice$action))
      played[[t]] <- c(choice, now["seen"], following[c("reward", "done")])
      now <- following
    }
    by_time <- function(name) do.call(rbind, lapply(played, `[[`, name))
    as_row <- function(x) matrix(t(x), 1)
    gae <- ag_gae(
      by_time("reward"), by_time("value"), by_time("done"),
      last_value = agent$act(seen = now$seen, h = state$h, c = state$c)$value,
      gamma = 0.9, lambda = 0.5
    )
    batch <- c(start, list(
      seen = do.call(cbind, lapply(played, `[[`, "seen")), action = as_row(by_time("action")),
      old_log_p = as_row(by_time("log_p")), target = as_row(gae$returns),
      advantage = as_row(gae$advantages - mean(gae$advantages)) / sd(gae$advantages)
    ))
    for (epoch in 1:4) do.call(agent$learn, batch)
    counts[i] <- sum(by_time("done"))
    totals[i] <- sum(by_time("reward"))
  }
  list(steps = 1:iterations * horizon * envs, return = recent_mean(totals, counts, episodes = 500))
}

if (sys.nframe() == 0) { # run as a script, not sourced
  start_example("Recurrent PPO on a task that needs memory")
  finish_example(train_recurrent(), goal = 0.9, "ppo-recurrent.pdf")
}
