# Soft actor-critic on Pendulum. A step of the environment and a whole update (both critics, the
# actor, the temperature and the targets) are one replay, and an episode is one call.
#
# usage: Rscript sac.R [cpu|gpu] [seed]
source(system.file("examples", "rl-shared.R", package = "ggmlR"), local = TRUE)

episode <- 200 # steps; nothing ends an episode sooner
batch <- 100
gamma <- 0.98

# Pendulum, for any number of columns. An action in -1..1 is half of the torque.
new_pendulum <- function(n) {
  angle <- ag_tensor(matrix(0, 1, n))
  speed <- ag_tensor(matrix(0, 1, n))
  list(
    state = list(angle, speed),
    observe = \() rbind(cos(angle), sin(angle), speed),
    reset = function() {
      angle$data <- t(runif(n, -pi, pi))
      speed$data <- t(runif(n, -1, 1))
    },
    step = function(action) {
      cost <- ((angle + pi) %% (2 * pi) - pi)^2 + 0.1 * speed^2 + 0.004 * action^2
      speed$data <- ag_clamp(speed + 0.05 * (15 * sin(angle) + 6 * action), -8, 8)
      angle$data <- angle + 0.05 * speed
      -cost
    }
  )
}

network <- function(inputs, outputs) {
  ag_sequential(ag_linear(inputs, 64, "relu"), ag_linear(64, 64, "relu"), ag_linear(64, outputs))
}

# Gives the actor, and a function that learns from a batch of transitions. Their rows are the
# observation (3), the action, the reward and the next observation (3).
new_sac <- function(lr = 1e-3) {
  actor <- network(3, 2)
  critics <- list(network(4, 1), network(4, 1))
  targets <- list(network(4, 1), network(4, 1))
  Map(ag_hard_update, targets, critics)
  log_alpha <- ag_param(0)
  for_critics <- optimizer_adam(c(critics[[1]]$parameters(), critics[[2]]$parameters()), lr)
  for_actor <- optimizer_adam(actor$parameters(), lr)
  for_alpha <- optimizer_adam(list(log_alpha), lr)

  act <- function(seen) {
    output <- actor$forward(seen)
    ag_sample_squashed(output[1, ], ag_clamp(output[2, ], -5, 2), ag_key())
  }
  soft_value <- function(pair, seen, choice) {
    x <- rbind(seen, choice$action)
    ag_minimum(pair[[1]]$forward(x), pair[[2]]$forward(x)) - exp(log_alpha) * choice$log_prob
  }
  minimize <- function(optimizer, loss) {
    optimizer$zero_grad()
    optimizer$step(backward(with_grad_tape(loss))) # `loss` is evaluated here, on the tape
  }
  update <- function(x) {
    target <- with_no_grad(x[5, ] + gamma * soft_value(targets, x[6:8, ], act(x[6:8, ])))
    error <- function(critic) ag_mse_loss(critic$forward(x[1:4, ]), target)
    minimize(for_critics, error(critics[[1]]) + error(critics[[2]]))
    minimize(for_actor, {
      choice <- act(x[1:3, ])
      -mean(soft_value(critics, x[1:3, ], choice))
    })
    minimize(for_alpha, exp(log_alpha) * mean(1 - ag_detach(choice$log_prob))) # entropy of -1
    Map(ag_soft_update, targets, critics, tau = 0.005)
  }
  list(act = act, best_action = \(seen) tanh(actor$forward(seen)[1, ]), update = update)
}

# After each round of 5 episodes, it tests the policy without its noise on 100 pendulums.
train_sac <- function(rounds = 10) {
  agent <- new_sac()
  pendulum <- new_pendulum(1)
  memory <- ag_buffer(8, rounds * 5 * episode)
  size <- ag_tensor(0)
  play <- function() {
    seen <- pendulum$observe()
    action <- agent$act(seen)$action
    reward <- pendulum$step(action)
    ag_set_rows(memory, size, rbind(seen, action, reward, pendulum$observe()))
    size$data <- size + 1
    NULL
  }
  explore <- ag_capture(play, c(pendulum$state, size))
  learn <- ag_capture(params = c(pendulum$state, size), function() {
    play()
    agent$update(ag_get_rows(memory, floor(size * ag_rand(ag_key(), "uniform", c(batch, 1)))))
    NULL
  })

  tested <- new_pendulum(100)
  total <- ag_tensor(0)
  test <- ag_capture(params = c(tested$state, total), function() {
    total$data <- total + mean(tested$step(agent$best_action(tested$observe())))
    NULL
  })
  returns <- sapply(1:rounds, function(round) {
    for (i in 1:5) {
      pendulum$reset()
      ag_capture_repeat(if (round == 1) explore else learn, episode)
    }
    tested$reset()
    total$data <- 0
    ag_capture_repeat(test, episode)
    as.numeric(total)
  })
  list(steps = 1:rounds * 5 * episode, return = returns)
}

if (sys.nframe() == 0) { # run as a script, not sourced
  start_example("SAC on Pendulum")
  finish_example(train_sac(), goal = -200, "sac.pdf")
}
