#' Use a trained agent
#'
#' `evaluate()` plays whole episodes with the best actions, and compares them with a policy of your
#' own from the same starts. `agent_rollout()` shows such episodes step by step. `predict()` gives
#' the action for a state. None of them changes the agent.
#'
#' An agent that was made with `memory` acts on what it has seen so far. `predict()` gives what it
#' now remembers as the attribute `"memory"` of the result. Pass that to the next call.
#'
#' @param object,agent An agent.
#' @param episodes How many episodes each member plays. Without `max_steps`, they are cut off after
#'   10,000 steps, with a warning.
#' @param baseline A policy to compare with: a function that gives an action for a state.
#' @param state One state, or a data frame with a row for each, and columns named as by
#'   `agent_rollout()`.
#' @param type The best `"action"`; a `"sample"`, as while exploring; the `"probabilities"` of such
#'   samples, for choices; or the `"value"`, the discounted return that the agent expects.
#' @param member Which member of a population; by default that with the best recent return.
#' @param memory The attribute `"memory"` of the previous prediction, or `NULL` at the start of an
#'   episode.
#' @param newdata Another name for `state`.
#' @param ... Not used.
#' @return `evaluate()` gives a data frame of `member`, `episode`, `return` and `length`, which
#'   prints as means with 95% intervals. The baseline is member 0.
#'
#'   `agent_rollout()` gives a data frame of `episode`, `step`, the state, the action and `reward`.
#'
#'   `predict()` gives an action as `step` gets it. For a data frame it gives a vector, or a data
#'   frame if an action has several parts. Probabilities are a named vector or a matrix.
#' @examples
#' agent <- agent_ppo(agent_env("inventory")) |> fit(20000, verbose = FALSE)
#' evaluate(agent, baseline = function(state) 4)
#' head(agent_rollout(agent))
#' predict(agent, data.frame(stock = 0:5, ordered = 4))
#' @export
evaluate.ggml_agent <- function(object, episodes = 100, # nolint: object_name_linter.
                                baseline = NULL, ...) {
  refuse_dots(...)
  check(is_count(episodes), episodes, "a positive whole number")
  is_policy <- is.null(baseline) || (is.function(baseline) && can_take(baseline, 1L))
  check(is_policy, baseline, "NULL or a function of a state")
  env <- object$env
  seeds <- sample.int(.Machine$integer.max, episodes)
  totals <- \(played) list(return = played$return, length = played$length)
  scores <- totals(play_episodes(object, seeds))
  members <- seq_len(object$members)
  if (!is.null(baseline)) {
    own <- vapply(seeds, \(seed) play_baseline(env, baseline, seed), double(2L))
    scores <- Map(c, scores, list(own[1L, ], own[2L, ]))
    members <- c(members, 0L)
  }
  scores <- data.frame(member = rep(members, each = episodes), episode = seq_len(episodes), scores)
  scores[scores$member %in% which(object$is_stopped), c("return", "length")] <- NA
  structure(scores, class = c("agent_evaluation", "data.frame"))
}

longest_episode <- function(env) if (is.finite(env$max_steps)) env$max_steps else 10000

start_from <- function(env, seed) with_random_state(seed_state(seed), first_state(env))

play_baseline <- function(env, baseline, seed) {
  state <- start_from(env, seed)
  total <- 0
  for (length in seq_len(longest_episode(env))) {
    outcome <- outcome_in_r(env, state, checked_action(env, baseline(state), state))
    total <- total + outcome$reward
    state <- outcome$state
    if (outcome$done) break
  }
  c(total, length)
}

# A baseline must not win by doing what the agent may not.
checked_action <- function(env, action, state) {
  space <- env$actions
  is_allowed <- if (space$is_real) {
    are_numbers(action) && length(action) == space$rows &&
      all(abs(action - space$middle) <= space$reach * (1 + 1e-9))
  } else {
    parts <- if (is.null(names(space$choices))) {
      list(action)
    } else {
      as.list(action)[names(space$choices)]
    }
    # 0.15 is not exactly the fourth of seq(0, 0.5, 0.05).
    at <- unlist(
      Map(\(part, values) match(as.character(part), as.character(values)), parts, space$choices)
    )
    legal <- if (!is.null(env$legal)) view_in_r(env, list(state))$legal
    all(lengths(parts) == 1L) && !anyNA(at) &&
      all(legal[at + cumsum(space$sizes) - space$sizes] == 1)
  }
  if (!isTRUE(is_allowed)) stop_step("baseline gave what is not a legal action", state, action)
  action
}

# One episode for each seed and member. With `keeps_steps`, also the list of all that was `played`.
play_episodes <- function(agent, seeds, keeps_steps = FALSE) {
  env <- agent$env
  if (env$is_single && length(seeds) > 1L) {
    return(do.call(Map, c(c, lapply(seeds, \(seed) play_episodes(agent, seed, keeps_steps)))))
  }
  on_agent_device({
    count <- length(seeds)
    signature <- list(count, keeps_steps, agent$steps)
    player <- built_for(agent, "player", signature, \(agent) new_player(agent, count, keeps_steps))
    restore(player$parts, agent$state)
    player$start(lapply(seeds, start_from, env = env))
    is_open <- rep(TRUE, count * agent$members)
    return <- length <- double(length(is_open))
    steps <- list()
    while (any(is_open) && max(length) < longest_episode(env)) {
      played <- player$play()
      stop_at_fault(env, played$fault)
      by_time <- function(x) {
        matrix(
          aperm(array(x, c(count, length(x) / length(is_open), agent$members)), c(1L, 3L, 2L)),
          length(is_open)
        )
      }
      reward <- by_time(played$reward)
      ended <- by_time(played$ended)
      for (time in seq_len(ncol(reward))) {
        return <- return + is_open * reward[, time]
        length <- length + is_open
        is_open <- is_open & !ended[, time]
      }
      if (keeps_steps) steps <- c(steps, list(played[c("state", "action", "reward")]))
    }
    if (any(is_open)) {
      warn_of("cut_off", "episodes were cut off after 10,000 steps; give agent_env() max_steps")
    }
    list(
      return = return, length = length,
      played = list(if (keeps_steps) do.call(Map, c(cbind, steps)))
    )
  })
}

new_player <- function(agent, count, keeps_steps) {
  policy <- trained_policy(agent, count)
  task <- policy$task
  task$keeps_states <- keeps_steps
  world <- new_world(agent$env, task)
  choose <- function(...) {
    now <- policy$at(...)
    c(action = now$best(), memory_after = now$memory_after)
  }
  play <- world$program(params = task$tensors(), function() {
    played <- world$play(choose, if (agent$env$is_compiled) 50L else 1L)
    c(
      played[c("reward", "ended", if (keeps_steps) c("state", "action"))],
      fault = if (agent$env$is_compiled) first_fault(played)
    )
  })
  list(parts = policy$parts, start = world$start, play = play)
}

#' @export
print.agent_evaluation <- function(x, ...) {
  if (!all(c("member", "return", "length") %in% names(x)) || nrow(x) == 0L) {
    return(NextMethod())
  }
  groups <- split(as.data.frame(x), factor(x$member, unique(x$member)))
  table <- t(vapply(groups, FUN.VALUE = double(5L), function(own) {
    count <- nrow(own)
    margin <- if (count > 1L) {
      stats::qt(0.975, count - 1L) * stats::sd(own$return) / sqrt(count)
    } else {
      NA
    }
    c(count, mean(own$return) + c(0, -margin, margin), mean(own$length))
  }))
  is_alone <- sum(names(groups) != "0") == 1L
  labels <- ifelse(
    names(groups) == "0", "baseline", if (is_alone) "agent" else paste("member", names(groups))
  )
  dimnames(table) <- list(labels, c("episodes", "mean return", "95% from", "to", "mean length"))
  print(as.data.frame(table, optional = TRUE), digits = 4L)
  invisible(x)
}

one_member <- function(agent, member) {
  member <- member %||% best_member(agent)
  check(
    is_count(member) && member <= agent$members, member, sprintf("from 1 to %.0f", agent$members)
  )
  if (agent$is_stopped[member]) stop_argument("member %.0f has diverged", member)
  if (agent$members == 1) agent else with_members(agent, member)
}

#' @rdname evaluate.ggml_agent
#' @export
agent_rollout <- function(agent, episodes = 1, member = NULL) {
  check(inherits(agent, "ggml_agent"), agent, "an agent, such as agent_ppo() gives")
  check(is_count(episodes), episodes, "a positive whole number")
  env <- agent$env
  if (is.null(env$example)) {
    stop_argument("agent has states that are not numbers, so they cannot be listed")
  }
  found <- play_episodes(
    one_member(agent, member), sample.int(.Machine$integer.max, episodes), TRUE
  )
  episode <- rep(seq_len(episodes), found$length)
  step <- sequence(found$length)
  played <- do.call(Map, c(cbind, found$played))
  at <- if (env$is_single) seq_along(step) else (step - 1L) * episodes + episode
  likes <- list_leaves(env$example)
  types <- rep(vapply(likes, typeof, ""), lengths(likes))
  states <- Map(asplit(played$state[, at, drop = FALSE], 1L), types, f = function(values, type) {
    if (isTRUE(all(as.vector(values, type) == values))) as.vector(values, type) else c(values)
  })
  data.frame(
    episode, step, stats::setNames(states, state_columns(env$example)),
    action_frame(env$actions, played$action[, at, drop = FALSE]), reward = played$reward[at]
  )
}

#' @rdname evaluate.ggml_agent
#' @export
predict.ggml_agent <- function(object, state = newdata, type = c(
  "action", "sample", "probabilities", "value"
),
                               member = NULL, memory = NULL, newdata = NULL, ...) {
  refuse_dots(...)
  if (!missing(state) && !is.null(newdata)) stop_argument("give state or newdata, not both")
  type <- one_of(type, c("action", "sample", "probabilities", "value"))
  env <- object$env
  if (type == "probabilities" && env$actions$is_real) {
    stop_argument("type \"probabilities\" needs actions that are choices")
  }
  agent <- one_member(object, member)
  if (agent$steps == 0) warn_of("untrained", "the agent has not been trained; call fit() first")
  view <- view_in_r(env, given_states(env, state))
  found <- on_agent_device({
    policy <- built_for(agent, "policy", agent$steps, trained_policy)
    restore(policy$parts, agent$state)
    task <- policy$task
    memory <- checked_memory(memory, task$memory_rows, ncol(view$seen))
    now <- policy$at(ag_tensor(view$seen), if (task$has_legal) ag_tensor(view$legal), memory)
    lapply(FUN = as.matrix, c(memory = now$memory_after, result = switch(type,
      action = now$best(), sample = now$sample(), probabilities = now$probabilities(),
      value = now$value() * task$rewards$scale + task$rewards$offset
    )))
  })
  structure(
    prediction_of(env$actions, found$result, type, is.data.frame(state)), memory = found$memory
  )
}

checked_memory <- function(memory, rows, count) {
  is_fit <- is.null(memory) || (are_numbers(memory) && length(memory) == rows * count && rows > 0L)
  check(
    is_fit, memory, "NULL, or the attribute \"memory\" of the last prediction for as many states"
  )
  if (rows > 0L) ag_tensor(matrix(memory %||% 0, rows, count))
}

given_states <- function(env, state) {
  if (is.null(env$example)) {
    return(list(state))
  }
  if (is.data.frame(state)) {
    columns <- state_columns(env$example)
    lacking <- setdiff(columns, names(state))
    if (length(lacking) > 0L) stop_argument("state lacks the column %s", quoted(lacking))
    check(nrow(state) > 0L, state, "a data frame with rows")
    numbers <- t(as_plain_matrix(as.data.frame(state)[columns], "state"))
  } else {
    if (is.list(env$example) && is.atomic(state) && has_all_names(state)) state <- as.list(state)
    like <- sprintf("a data frame, or a state like %s", value_text(env$example))
    numbers <- cbind(
      as.double(unlist(conformed(state, env$example) %||% check(FALSE, state, like)))
    )
  }
  if (anyNA(numbers)) stop_argument("state has NA")
  states_from(env$example, numbers)
}

prediction_of <- function(space, result, type, is_table) {
  if (type == "value") {
    return(c(result))
  }
  if (type == "probabilities") {
    labels <- unlist(lapply(space$choices, as.character), use.names = FALSE)
    if (!is.null(names(space$choices))) {
      labels <- paste(rep(names(space$choices), space$sizes), labels, sep = ".")
    }
    result <- `colnames<-`(t(result), labels)
    return(if (is_table) result else result[1L, ])
  }
  if (!is_table) {
    return(action_values(space, result)[[1L]])
  }
  frame <- action_frame(space, result)
  if (ncol(frame) == 1L) frame[[1L]] else frame
}
