#' Make an agent
#'
#' An agent learns a *policy*, a rule that picks an action for each state, by playing an
#' [agent_env()]. `agent_ppo()` makes an untrained one, for [fit()][fit.ggml_agent]. The defaults
#' are meant to work without tuning, whatever the units of observations, actions and rewards.
#'
#' Its algorithm is proximal policy optimization (PPO). It plays for a while, makes the actions that
#' did better than expected a little more likely, and then discards those steps. Try it first:
#'
#' | | actions | choose it |
#' |---|---|---|
#' | `agent_ppo()` | any | as the most robust, and the quickest for a cheap simulator |
#' | [agent_dqn()] | one choice | if steps are costly; it learns from each many times |
#' | [agent_sac()], [agent_td3()] | real numbers | for the same reason |
#'
#' An agent trains on the device of [ag_device()], always compiled and in single precision. It draws
#' its first weights and a seed of its own when it is made, so call [set.seed()] before that.
#'
#' @section Populations:
#' `members = 32` trains 32 agents at once. To compare settings, give a value for each member to any
#' of `lr`, `gamma`, `max_grad_norm`, `lambda`, `clip`, `entropy` and `target_kl`. A member that
#' diverges is stopped with a warning, and the others go on.
#'
#' @param env An [agent_env()].
#' @param hidden The widths of the networks' hidden layers. An image first passes through
#'   convolutions.
#' @param activation The activation of those layers: `"tanh"`, `"relu"` or `"sigmoid"`.
#' @param network For networks of your own: a function of the numbers of `inputs` and `outputs` that
#'   builds a layer, such as an [ag_sequential()]. It is called for each network that the algorithm
#'   needs, and replaces `hidden` and `activation`.
#' @param lr The learning rate, or a function that gives it for the number of steps so far.
#' @param gamma The discount: a reward that comes `k` steps later counts `gamma^k` times as much.
#' @param envs How many instances of the environment are played side by side.
#' @param max_grad_norm A gradient with a larger norm is scaled down to this. `NULL` is no limit.
#' @param normalize Whether observations and rewards are scaled to about unit size, by statistics of
#'   those seen so far.
#' @param members The number of agents.
#' @param horizon How many steps each instance plays between updates.
#' @param epochs How many times an update passes over those steps.
#' @param minibatches Into how many batches each pass divides them.
#' @param lambda How far an action is judged by the rewards that really followed it (1), and not by
#'   the network's estimate of them (0): see [ag_gae()].
#' @param clip An update gains nothing from changing an action's probability by more than this
#'   share.
#' @param entropy The weight of a bonus for a random policy, which keeps the agent exploring.
#' @param target_kl If given, an update ends once the policy has moved by 1.5 times this
#'   Kullback-Leibler divergence.
#' @param memory For a task in which the agent must remember what it saw: the number of units of an
#'   [LSTM][ag_lstm]. `NULL` is no memory.
#' @return An agent.
#' @seealso `vignette("reinforcement-learning")`
#' @examples
#' set.seed(1)
#' agent <- agent_ppo(agent_env("cartpole")) |> fit(steps = 20000, verbose = FALSE)
#' evaluate(agent, episodes = 10)
#' @export
agent_ppo <- function(env, hidden = c(64, 64), activation = "tanh", network = NULL,
                      lr = function(steps) max(100 / (1e5 + steps), 1e-4), gamma = 0.99, envs = 16,
                      max_grad_norm = 0.5, normalize = TRUE, members = 1, horizon = 64, epochs = 4,
                      minibatches = 8, lambda = 0.93, clip = 0.2, entropy = 0.01, target_kl = NULL,
                      memory = NULL) {
  new_agent("ppo", environment())
}

# Proximal policy optimization (Schulman and others, 2017).

ppo_networks <- function(task) {
  space <- task$actions
  units <- task$memory %||% 0L
  list(
    actor = agent_network(task, score_count(space), gain = 0.01, units),
    critic = agent_network(task, 1L, gain = 0.01, units),
    log_std = if (space$is_real) ag_param(rep(-0.5, space$rows)),
    lstm = if (units > 0L) ag_lstm(task$inputs, units)
  )
}

ppo_distribution <- function(nets, task, features, legal) {
  outputs <- nets$actor$forward(features)
  if (task$actions$is_real) {
    normal_distribution(outputs, nets$log_std)
  } else {
    choice_distribution(task$actions, outputs, legal)
  }
}

# A memory has the LSTM's h above its c.
lstm_state <- function(memory) {
  units <- nrow(memory) / 2
  list(h = memory[1:units, ], c = memory[units + 1:units, ])
}

ppo_policy <- function(nets, task, x, legal, memory) {
  state <- if (!is.null(memory)) nets$lstm$cell$forward(x, lstm_state(memory))
  features <- if (is.null(memory)) x else rbind(x, state$h)
  c(ppo_distribution(nets, task, features, legal), list(
    value = \() nets$critic$forward(features),
    memory_after = if (!is.null(memory)) rbind(state$h, state$c)
  ))
}

ppo_explore <- function(policy, task) {
  action <- policy$sample()
  list(action = action, log_probability = policy$log_probability(action))
}

ppo_values <- function(nets, x, memory) {
  if (!is.null(memory)) x <- rbind(x, nets$lstm$cell$forward(x, lstm_state(memory))$h)
  nets$critic$forward(x)
}

# The value of the state that follows a step is that of the next step, but for the `last` step and
# where an episode `is_cut_off`. Unless episodes are short, that happens at most once in a horizon.
ppo_following <- function(nets, task, played, is_cut_off) {
  value_at <- function(columns) {
    picked <- \(x) if (is.null(x) || is.null(columns)) x else ag_take_cols(x, columns)
    x <- task$observations$scaled(picked(played$following))
    t(ag_reshape(ppo_values(nets, x, picked(played$memory_after)), task$envs, -1))
  }
  if (task$max_steps < task$horizon) {
    values <- value_at(NULL)
    return(list(cut_off = values, last = values[task$horizon, ]))
  }
  time <- ag_argmax(is_cut_off, as_tensor = TRUE)
  times <- t(rbind(time, 0 * time + task$horizon - 1))
  values <- value_at(ag_reshape(times * task$envs + (seq_len(task$envs) - 1), 1, -1))
  list(cut_off = ag_where(is_cut_off, values[1L, ], 0), last = values[2L, ])
}

# What was played, with the advantage of each action and the value to learn for each state.
ppo_samples <- function(nets, task, played) {
  by_time <- \(row) t(ag_reshape(row, task$envs, task$horizon))
  as_row <- \(x) ag_reshape(t(x), 1, -1)
  x <- task$observations$scaled(played$seen)
  terminated <- by_time(played$terminated)
  ended <- by_time(played$ended)
  following <- ppo_following(nets, task, played, ended - terminated)
  estimates <- ag_gae(
    by_time(task$rewards$scaled(played$reward, played$terminated)),
    by_time(ppo_values(nets, x, played[["memory"]])), terminated, ended, following$cut_off,
    following$last, task$gamma, task$lambda
  )
  c(
    played[intersect(c("legal", "action", "log_probability"), names(played))],
    list(x = x, advantage = as_row(estimates$advantages), value = as_row(estimates$returns)),
    if (!is.null(nets$lstm)) list(starts = played$age == 1)
  )
}

# With a `memory`, the batch is whole sequences, and the LSTM runs through them again from there.
ppo_losses <- function(nets, task, batch, memory) {
  features <- batch$x
  if (!is.null(memory)) {
    starts <- t(ag_reshape(batch$starts, -1, task$horizon))
    remembered <- nets$lstm$forward(features, lstm_state(memory), starts, task$horizon)$outputs
    features <- rbind(features, remembered)
  }
  policy <- ppo_distribution(nets, task, features, batch$legal)
  log_ratio <- policy$log_probability(batch$action) - batch$log_probability
  ratio <- exp(log_ratio)
  advantage <- batch$advantage - mean(batch$advantage)
  # Until a reward has been found, advantages are the critic's noise, which must not be blown up.
  advantage <- advantage / sqrt(mean(advantage^2) + if (task$normalize) 1e-4 else 1e-16)
  clipped <- ag_clamp(ratio, 1 - task$clip, 1 + task$clip)
  list(
    policy_loss = -mean(ag_minimum(ratio * advantage, clipped * advantage)),
    value_loss = ag_mse_loss(nets$critic$forward(features), batch$value),
    entropy = mean(policy$entropy()), kl = mean(ratio - 1 - log_ratio)
  )
}

ppo_learner <- function(nets, task) {
  updater <- do.call(new_updater, c(list(task), Filter(Negate(is.null), nets)))
  has_memory <- !is.null(nets$lstm)
  learn <- function(played) {
    samples <- ppo_samples(nets, task, played)
    # `picked` are steps, or with a memory instances.
    minibatch <- function(goes_on, picked) {
      times <- t(seq_len(task$horizon) - 1) * task$envs
      columns <- if (has_memory) ag_reshape(t(picked) + times, 1, -1) else picked
      batch <- lapply(samples, ag_take_cols, columns)
      memory <- if (has_memory) ag_take_cols(played$memory, picked)
      updater$minimize(
        {
          losses <- ppo_losses(nets, task, batch, memory)
          bonus <- if (identical(task$entropy, 0)) 0 else task$entropy * losses$entropy
          losses$policy_loss + 0.5 * losses$value_loss - bonus
        },
        only_if = if (!is.null(task$target_kl)) {
          goes_on <- goes_on * (losses$kl <= 1.5 * task$target_kl)
        }
      )
      list(carry = goes_on, y = lapply(losses, ag_detach))
    }
    # A random order for each epoch. Threads sort them side by side.
    count <- task$envs * if (has_memory) 1 else task$horizon
    orders <- argsort_columns(ag_rand(ag_key(), "uniform", c(count, task$epochs, task$members)))
    ag_scan(minibatch, 1, ag_reshape(orders, 1, -1), n = task$epochs * task$minibatches)$y
  }
  list(parts = list(updater), steps = task$horizon, turns = 1, warmup = 1, after_round = learn)
}
