#' Make an agent that learns from stored steps, for a choice of actions
#'
#' A deep Q-network (DQN) estimates the return that follows from each action, and the agent takes
#' the action with the highest. It stores its *transitions*, each a state, an action, the reward and
#' the next state, and learns from each many times. So it needs fewer steps than [agent_ppo()], but
#' more time for each.
#'
#' An estimate is trained towards a *target*: the next rewards, plus the estimate for the state
#' after them. That comes from a *target network*, a copy that follows the trained one slowly.
#'
#' What [agent_ppo()] says of devices, seeds and populations holds here too. `tau` and `epsilon` may
#' also have a value for each member.
#'
#' @inheritParams agent_ppo
#' @param batch How many transitions an update learns from.
#' @param every The number of steps for each update. It or `envs` must be a multiple of the other.
#' @param warmup How many steps with random actions come before the first update.
#' @param capacity How many transitions each member stores.
#' @param tau The share of the way that a target network moves to the trained one in each update.
#' @param epsilon The share of actions that are random, or a function that gives it for the number
#'   of steps so far.
#' @param n_steps How many rewards a target sums before it relies on the network.
#' @param prioritized Whether transitions with large errors are learned from more often. Each is
#'   then picked from eight random candidates, by priority.
#' @return An agent, for [fit()][fit.ggml_agent].
#' @examples
#' agent_dqn(agent_env("cartpole")) |> fit(steps = 2000, verbose = FALSE)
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
