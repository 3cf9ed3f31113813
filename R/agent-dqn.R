#' @rdname agent_ppo
#' @export
agent_dqn <- function(env, hidden = c(64, 64), activation = "relu", network = NULL, lr = 1e-3,
                      gamma = 0.99, envs = 4, max_grad_norm = 10, normalize = TRUE, members = 1,
                      batch = 64, every = 4, warmup = 1000, capacity = 1e5, tau = 0.01,
                      epsilon = function(steps) max(4000 / (4000 + steps), 0.02), n_steps = 3,
                      prioritized = FALSE) {
  new_agent("dqn", environment())
}

# Double Q-learning (van Hasselt, Guez and Silver, 2016). The network gives each action's value.

dqn_networks <- function(task) with_target(\() agent_network(task, score_count(task$actions)))

dqn_policy <- function(nets, task, x, legal, memory) {
  values <- only_legal(nets$online$forward(x), legal)
  best <- \() ag_argmax(values, as_tensor = TRUE)
  probabilities <- function() {
    allowed <- legal %||% (0 * values + 1)
    is_best <- best() == seq_len(nrow(values)) - 1
    task$epsilon * allowed / ag_sum(allowed, dim = 2L) + (1 - task$epsilon) * is_best
  }
  list(
    best = best, probabilities = probabilities, value = \() ag_max(values),
    sample = function() {
      draws <- ag_rand(ag_key(), "uniform", c(nrow(values) + 1, ncol(values), task$members))
      any_one <- ag_argmax(only_legal(draws[-1L, ], legal), as_tensor = TRUE)
      ag_where(draws[1L, ] < task$epsilon, any_one, best())
    }
  )
}

# The online network picks the next action, and the target network values it.
dqn_errors <- function(nets, batch) {
  wanted <- with_no_grad({
    best <- ag_argmax(only_legal(nets$online$forward(batch$following), batch$legal_following), TRUE)
    batch$reward + batch$discount * ag_gather(nets$target$forward(batch$following), best)
  })
  ag_gather(nets$online$forward(batch$seen), batch$action) - wanted
}

dqn_learner <- function(nets, task) {
  updater <- new_updater(task, nets$online)
  off_policy_learner(task, list(updater), function(batch, replay) {
    loss <- updater$minimize({
      errors <- dqn_errors(nets, batch)
      mean(batch$weights * errors^2)
    })
    replay$prioritize(batch, ag_detach(errors))
    ag_soft_update(nets$target, nets$online, task$tau)
    list(value_loss = loss)
  })
}
