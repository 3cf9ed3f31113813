# Each algorithm's gradients, against differences of its loss in plain R. The networks are linear,
# and after one step Adam's first moment is a tenth of the gradient.

line <- function(actions, ...) {
  agent_env(
    \() c(0, 0), \(state, action) list(state = state, reward = 0), actions, ..., compile = FALSE
  )
}

learner_for <- function(make, env, ...) {
  agent <- make(env, hidden = NULL, normalize = FALSE, max_grad_norm = NULL, gamma = 0.9, ...)
  policy <- new_policy(agent)
  for (part in policy$parts) part$data <- matrix(rnorm(length(part), sd = 0.5), nrow(part))
  learner <- algorithm_of(agent$algorithm)$learner(policy$nets, policy$task)
  c(learner, nets = list(policy$nets))
}

weights_of <- function(net) unlist(lapply(net$parameters(), as.matrix), use.names = FALSE)

linear <- function(weights, x) matrix(weights, ncol = nrow(x) + 1L) %*% rbind(x, 1)

expect_gradient <- function(updater, loss, weights) {
  moments <- unlist(updater$optimizer$state()$slots$m)
  expect_equal(10 * moments, c(differences(loss, weights)), tolerance = 1e-5)
}

# The normal numbers of the second and third keys after `seed`: the first picks the batch.
noise_after <- function(seed, count) {
  withr::with_seed(
    seed, replicate(3L, as.matrix(ag_rand(ag_key(), "normal", c(1, count))))
  )[, , 2:3]
}

test_on("cpu", "PPO's update is the clipped loss, with masks and truncation", {
  ppo <- learner_for(agent_ppo, line(1:3, legal = \(state) !logical(3)),
    envs = 1, horizon = 6, epochs = 1, minibatches = 1, lambda = 0.8, entropy = 0.1
  )
  played <- list(
    seen = matrix(rnorm(12), 2), action = t(c(0, 1, 2, 0, 1, 0)), reward = t(rnorm(6)),
    log_probability = t(log(runif(6, 0.2, 0.6))), legal = matrix(
      replace(rep(1, 18), c(2, 7), 0), 3
    ),
    terminated = t(1:6 == 2), ended = t(1:6 %in% c(2, 4))
  )
  played$following <- cbind(played$seen[, 2], 9, played$seen[, 4], 3, played$seen[, 6], -1)
  start <- c(weights_of(ppo$nets$actor), weights_of(ppo$nets$critic))
  value <- linear(start[10:12], played$seen)
  surprise <- played$reward + 0.9 * linear(start[10:12], played$following) * (1 - played$terminated)
  advantage <- surprise - value
  for (t in 5:1) advantage[t] <- advantage[t] + 0.72 * advantage[t + 1] * !played$ended[t]
  loss <- function(weights) {
    odds <- exp(linear(weights[1:9], played$seen)) * played$legal
    p <- sweep(odds, 2, colSums(odds), "/")
    ratio <- p[cbind(c(played$action) + 1, 1:6)] / exp(c(played$log_probability))
    scaled <- c(scale(c(advantage))) * sqrt(6 / 5)
    gain <- mean(pmin(ratio * scaled, pmin(pmax(ratio, 0.8), 1.2) * scaled))
    error <- mean((linear(weights[10:12], played$seen) - advantage - value)^2)
    0.5 * error - gain + 0.1 * sum(p * log(p), na.rm = TRUE) / 6
  }
  ppo$after_round(lapply(played, ag_tensor))
  expect_gradient(ppo$parts[[1L]], loss, start)
})

test_on("cpu", "DQN's update is double Q-learning over n steps, up to an episode's end", {
  endings <- list(none = c(0, 0), cut_off = c(0, 1), done = c(1, 1))
  for (ending in endings) {
    dqn <- learner_for(agent_dqn, line(1:3, legal = \(state) !logical(3)),
      envs = 1, every = 3, n_steps = 3, batch = 2, tau = 0.25
    )
    played <- list(
      seen = matrix(rnorm(6), 2), action = t(2:0), reward = t(c(1, 2, 4)),
      terminated = t(c(0, ending[1L], 0)), ended = t(c(0, ending[2L], 0)),
      following = matrix(rnorm(6), 2), legal_following = 1 - diag(3)
    )
    start <- weights_of(dqn$nets$online)
    target <- weights_of(dqn$nets$target)
    steps <- 3 - ending[2L]
    last <- played$following[, steps, drop = FALSE]
    best <- which.max(replace(linear(start, last), steps, -Inf))
    future <- linear(target, last)[best] * (1 - ending[1L])
    wanted <- sum(played$reward[1:steps] * 0.9^(1:steps - 1)) + 0.9^steps * future
    dqn$after_turn(lapply(played, ag_tensor))
    expect_gradient(dqn$parts[[1L]], \(w) (linear(w, played$seen)[3L, 1L] - wanted)^2, start)
    expect_equal(weights_of(dqn$nets$target), 0.75 * target + 0.25 * weights_of(dqn$nets$online))
  }
})

one_step <- list(
  seen = cbind(c(0.3, -1)), action = 0.4, reward = 2, terminated = 0, ended = 1,
  following = cbind(c(1, 0.5))
)

critic_weights <- function(nets, which) c(sapply(nets$critics, \(pair) weights_of(pair[[which]])))

both_values <- function(weights, x, action) {
  input <- rbind(x[, rep(1L, length(action)), drop = FALSE], action)
  list(linear(weights[1:4], input), linear(weights[5:8], input))
}

expect_critics_gradient <- function(learner, start, future) {
  loss <- function(weights) {
    sum(sapply(both_values(weights, one_step$seen, 0.4), \(q) mean((c(q) - 2 - 0.9 * future)^2)))
  }
  expect_gradient(learner$parts[[1L]], loss, start)
}

test_on("cpu", "SAC's update is that of the soft values, and tunes the temperature", {
  sac <- learner_for(agent_sac, line(list(low = -1, high = 1)), batch = 5)
  start <- c(weights_of(sac$nets$actor), as.double(sac$nets$log_temperature))
  critics <- lapply(c("online", "target"), critic_weights, nets = sac$nets)
  noise <- noise_after(7, 5)
  soft <- function(actor, critics, x, noise) {
    outputs <- linear(actor, x)
    raw <- outputs[1L] + exp(outputs[2L]) * noise
    log_p <- dnorm(raw, outputs[1L], exp(outputs[2L]), log = TRUE) - log(1 - tanh(raw)^2)
    list(
      value = do.call(pmin, both_values(critics, x, tanh(raw))) - exp(start[7L]) * log_p,
      log_p = log_p
    )
  }
  withr::with_seed(7, sac$after_turn(lapply(one_step, ag_tensor)))
  future <- soft(start[1:6], critics[[2L]], one_step$following, noise[, 1L])$value
  expect_critics_gradient(sac, critics[[1L]], future)
  now <- \(actor) soft(actor, critic_weights(sac$nets, "online"), one_step$seen, noise[, 2L])
  loss <- \(w) -mean(now(w[1:6])$value) + w[7L] * (1 - mean(now(start[1:6])$log_p))
  expect_gradient(sac$parts[[2L]], loss, start)
})

test_on("cpu", "TD3's update smooths its target, and delays the actor", {
  td3 <- learner_for(agent_td3, line(list(low = -1, high = 1)), batch = 5, lr = 0)
  actors <- lapply(td3$nets$actor, weights_of)
  critics <- lapply(c("online", "target"), critic_weights, nets = td3$nets)
  withr::with_seed(7, td3$after_turn(lapply(one_step, ag_tensor)))
  noise <- pmin(pmax(0.2 * noise_after(7, 5)[, 1L], -0.5), 0.5)
  action <- pmin(pmax(c(tanh(linear(actors$target, one_step$following))) + noise, -1), 1)
  future <- do.call(pmin, both_values(critics[[2L]], one_step$following, action))
  expect_critics_gradient(td3, critics[[1L]], future)
  expect_identical(lapply(td3$nets$actor, weights_of), actors)
  expect_equal(td3$parts[[2L]]$optimizer$t, 0)

  td3$after_turn(lapply(one_step, ag_tensor))
  loss <- \(w) -both_values(critics[[1L]], one_step$seen, c(tanh(linear(w, one_step$seen))))[[1L]]
  expect_gradient(td3$parts[[2L]], loss, actors$online)
})

test_on("cpu", "running statistics are those of all that was seen", {
  scaler <- observation_scaler(list(normalize = TRUE, inputs = 3L))
  seen <- rbind(rnorm(40, 300, 3), rnorm(40, 0, 1e-6) * 1:40, 5)
  for (batch in 0:3) scaler$update(ag_tensor(seen[, 10 * batch + 1:10]))
  wanted <- rbind(t(scale(t(seen[1:2, ]))) * sqrt(40 / 39), 0)
  expect_equal(
    as.matrix(scaler$scaled(ag_tensor(seen))), wanted, tolerance = 1e-5, ignore_attr = TRUE
  )
})

test_on("cpu", "priorities favour large errors, and the weights lean against that", {
  picked <- by_priority(ag_tensor(matrix(1:2, 2, 4000)), \(at) at^2)
  expect_equal(mean(as.double(picked$back) == 2), 0.8, tolerance = 0.03)
  expect_equal(as.double(picked$weights), sqrt(2.5) / as.double(picked$back))
})
