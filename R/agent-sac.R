#' Make an agent that learns from stored steps, for real actions
#'
#' Both algorithms train an *actor*, a network that gives an action, against two *critics*, networks
#' that estimate the return of a state and an action. Like [agent_dqn()] they learn from each step
#' many times, which suits a simulator that is slow.
#'
#' They differ in how they explore. Soft actor-critic, `agent_sac()`, rewards the actor for staying
#' random. Twin delayed policy gradients, `agent_td3()`, adds noise to the actor's action.
#'
#' What [agent_ppo()] says of devices, seeds and populations holds here too. `tau`, `temperature`,
#' `delay` and `noise` may also have a value for each member.
#'
#' @inheritParams agent_dqn
#' @param temperature The reward for each unit of the policy's entropy, or `NULL` to tune it in
#'   training.
#' @param delay How many times the critics are updated for each update of the actor.
#' @param noise The standard deviation of the noise, on a scale where actions go from -1 to 1.
#' @return An agent, for [fit()][fit.ggml_agent].
#' @examples
#' agent_sac(agent_env("pendulum")) |> fit(steps = 1200, verbose = FALSE)
#' @export
agent_sac <- function(env, hidden = c(64, 64), activation = "relu", network = NULL, lr = 1e-3,
                      gamma = 0.99, envs = 1, max_grad_norm = 10, normalize = TRUE, members = 1,
                      batch = 128, every = 1, warmup = 1000, capacity = 1e5, tau = 0.01,
                      temperature = NULL) {
  new_agent("sac", environment())
}

# Soft actor-critic (Haarnoja and others, 2018).

# Two networks that each value a state and an action. The lower counts, since errors lean high.
new_critics <- function(task) {
  lapply(1:2, \(i) with_target(\() agent_network(task, 1L, more_inputs = task$actions$rows)))
}

lower_value <- function(critics, which, x, action) {
  input <- rbind(x, action)
  ag_minimum(critics[[1L]][[which]]$forward(input), critics[[2L]][[which]]$forward(input))
}

critics_loss <- function(critics, batch, wanted) {
  error <- \(critic) ag_mse_loss(critic$online$forward(rbind(batch$seen, batch$action)), wanted)
  error(critics[[1L]]) + error(critics[[2L]])
}

sac_networks <- function(task) {
  list(
    actor = agent_network(task, 2L * task$actions$rows), critics = new_critics(task),
    log_temperature = ag_param(log(0.1))
  )
}

sac_policy <- function(nets, task, x, ...) {
  outputs <- nets$actor$forward(x)
  rows <- seq_len(task$actions$rows)
  draw <- \() ag_sample_squashed(outputs[rows, ], ag_clamp(outputs[-rows, ], -5, 2), ag_key())
  best <- \() tanh(outputs[rows, ])
  list(
    draw = draw, sample = \() draw()$action, best = best,
    value = \() lower_value(nets$critics, "online", x, best())
  )
}

sac_learner <- function(nets, task) {
  critics <- nets$critics
  for_critics <- new_updater(task, critics[[1L]]$online, critics[[2L]]$online)
  for_actor <- new_updater(task, nets$actor, nets$log_temperature)
  off_policy_learner(task, list(for_critics, for_actor), function(batch, replay) {
    temperature <- if (is.null(task$temperature)) {
      exp(ag_detach(nets$log_temperature))
    } else {
      task$temperature / task$rewards$scale
    }
    soft_value <- function(which, x, drawn) {
      lower_value(critics, which, x, drawn$action) - temperature * drawn$log_prob
    }
    wanted <- with_no_grad({
      drawn <- sac_policy(nets, task, batch$following)$draw()
      batch$reward + batch$discount * soft_value("target", batch$following, drawn)
    })
    value_loss <- for_critics$minimize(critics_loss(critics, batch, wanted))
    for_actor$minimize({
      drawn <- sac_policy(nets, task, batch$seen)$draw()
      policy_loss <- -mean(soft_value("online", batch$seen, drawn))
      entropy <- -mean(ag_detach(drawn$log_prob))
      # The temperature rises while the entropy is below -1 for each number of an action.
      policy_loss + nets$log_temperature * (entropy + task$actions$rows)
    })
    for (critic in critics) ag_soft_update(critic$target, critic$online, task$tau)
    list(policy_loss = ag_detach(policy_loss), value_loss = value_loss, entropy = entropy)
  })
}
