# An agent is plain data. Its `state` is a *snapshot*: a flat named list of arrays, whose third axis
# is the members. R/agent-machine.R turns that into networks and programs.

# Each has `networks(task)`, which builds one member's; `policy(nets, task, x, legal, memory)`,
# which gives functions such as `best()` and `sample()`; and `learner(nets, task)`.
algorithm_of <- function(name) {
  switch(name,
    ppo = list(
      networks = ppo_networks, policy = ppo_policy, learner = ppo_learner, explore = ppo_explore
    ),
    dqn = list(networks = dqn_networks, policy = dqn_policy, learner = dqn_learner),
    sac = list(networks = sac_networks, policy = sac_policy, learner = sac_learner),
    td3 = list(networks = td3_networks, policy = td3_policy, learner = td3_learner)
  )
}

setting_kinds <- list(
  list(
    names = c(
      "members", "envs", "horizon", "epochs", "minibatches", "batch", "capacity", "n_steps",
      "memory"
    ),
    what = "one positive whole number, the same for all members", test = \(x) is_count(x)
  ),
  list(names = "warmup", what = "one whole number from 0", test = \(x) is_count(x, 0)),
  list(
    names = "every", what = "one number from 0.001 to 10000",
    test = \(x) is_number(x) && x >= 1e-3 && x <= 1e4
  ),
  list(names = c("normalize", "prioritized"), what = "TRUE or FALSE", test = \(x) is_flag(x)),
  list(names = "hidden", what = "positive whole numbers", test = \(x) are_counts(x, length(x))),
  list(
    names = "network", what = "a function of inputs and outputs",
    test = \(x) is.function(x) && can_take(x, 2L)
  ),
  list(
    names = c("gamma", "lambda", "tau", "epsilon"), what = "a number from 0 to 1",
    each = \(x) is_share(x)
  ),
  list(
    names = c("clip", "max_grad_norm", "target_kl"), what = "a positive number",
    each = \(x) is_positive(x)
  ),
  list(
    names = c("lr", "entropy", "temperature", "noise"), what = "a number from 0",
    each = \(x) is_finite_number(x) && x >= 0
  ),
  list(names = "delay", what = "a positive whole number", each = \(x) is_count(x))
)

optional_settings <- c("network", "max_grad_norm", "target_kl", "memory", "temperature", "hidden")

# They may be functions of the steps so far.
scheduled_settings <- c("lr", "epsilon")

kinds_by_setting <- do.call(c, lapply(setting_kinds, \(kind) Map(\(name) kind, kind$names)))

checked_setting <- function(value, name, members) {
  kind <- kinds_by_setting[[name]]
  if (is.null(value) && name %in% optional_settings) {
    return(NULL)
  }
  if (is.null(kind$each)) {
    return(check(kind$test(value), value, kind$what, name))
  }
  are_fit <- are_numbers(value) && length(value) %in% c(1L, members) && are_all(value, kind$each)
  as.double(
    check(are_fit, value, paste0(kind$what, if (members > 1) ", or one for each member"), name)
  )
}

setting_at <- function(agent, name, steps) {
  value <- agent$settings[[name]]
  if (!is.function(value)) {
    return(value)
  }
  value <- value(steps)
  # This runs in every round, so the usual case is quick.
  is_usual <- is.double(value) && length(value) == 1L && is.null(attributes(value)) &&
    kinds_by_setting[[name]]$each(value)
  if (is_usual) value else checked_setting(value, name, agent$members)
}

# `frame` is that of agent_ppo() or its kin.
new_agent <- function(algorithm, frame) {
  env <- frame$env
  check(inherits(env, "agent_env"), env, "what agent_env() gives")
  members <- checked_setting(frame$members, "members", 1L)
  names <- setdiff(ls(frame), c("env", "members", "activation"))
  is_default <- \(name) eval(call("missing", as.name(name)), frame)
  defaults <- Filter(is_default, names)
  settings <- Map(mget(names, frame), names, f = function(value, name) {
    is_schedule <- name %in% scheduled_settings && is.function(value)
    if (is_schedule && name %in% defaults) environment(value) <- baseenv()
    checked <- checked_setting(if (is_schedule) value(0) else value, name, members)
    if (is_schedule) value else checked
  })
  settings$activation <- one_of(frame$activation, c("tanh", "relu", "sigmoid"), "activation")
  check_actions(algorithm, env$actions)
  agent <- structure(class = "ggml_agent", list(
    algorithm = algorithm, env = env, members = members,
    settings = fitted_settings(settings, defaults, env, members), steps = 0, wanted_steps = 0,
    is_stopped = logical(members), history = empty_history(members), tag = new_tag()
  ))
  agent$state <- joined_snapshots(lapply(seq_len(members), \(i) first_snapshot(agent)))
  agent$seed <- seed_state(sample.int(.Machine$integer.max, 1L))
  agent
}

seed_state <- function(seed) {
  force(seed)
  local_random_state()
  set.seed(seed)
  random_state()
}

check_actions <- function(algorithm, space) {
  if (algorithm == "dqn" && (space$is_real || space$rows > 1L)) {
    stop_argument("env must have one choice of action for DQN; use agent_ppo()")
  }
  if (algorithm %in% c("sac", "td3") && !space$is_real) {
    stop_argument("env must have real actions for %s; use agent_ppo()", toupper(algorithm))
  }
}

# Defaults give way where settings do not go together. The user's own are refused.
fitted_settings <- function(settings, defaults, env, members) {
  settle <- function(name, holds, instead, what) {
    if (!holds && name %in% defaults) settings[[name]] <<- instead
    check(holds || name %in% defaults, settings[[name]], what, name)
  }
  if (env$is_single) {
    reason <- "1, since env keeps state outside what reset() gives"
    check(members == 1, members, reason)
    if (all(c("envs", "horizon") %in% defaults)) {
      settings$horizon <- settings$horizon * settings$envs
    }
    settle("envs", settings$envs == 1, 1, reason)
  }
  if (!is.null(settings$minibatches)) {
    count <- settings$envs * if (is.null(settings$memory)) settings$horizon else 1
    fits <- \(parts) count %% parts == 0 & settings$envs * settings$horizon > parts
    what <- sprintf("a divisor of %.0f that leaves at least two steps in each", count)
    settle("minibatches", fits(settings$minibatches), max(which(fits(1:8)), 1), what)
  } else {
    ratio <- max(settings$every / settings$envs, settings$envs / settings$every)
    is_whole <- abs(ratio - round(ratio)) < 1e-9
    if ("envs" %in% defaults) settle("envs", is_whole && ratio < Inf, 1, "")
    ratio <- max(settings$every / settings$envs, settings$envs / settings$every)
    settle(
      "every", abs(ratio - round(ratio)) < 1e-9, settings$envs,
      "a multiple or a whole fraction of envs"
    )
    most <- min(2^24 %/% members, 2^23)
    least <- max(settings$every, settings$envs) + (settings$n_steps %||% 1) * settings$envs
    is_fit <- settings$capacity <= most && settings$capacity >= least
    settle(
      "capacity", is_fit, min(most, max(1e5, 4 * least)), sprintf("from %.0f to %.0f", least, most)
    )
  }
  settings
}

swept_settings <- function(agent) {
  is_swept <- function(name) {
    !is.null(kinds_by_setting[[name]]$each) && length(setting_at(agent, name, 0)) > 1L
  }
  Filter(is_swept, names(agent$settings))
}

# Some members, as an agent of their own.
with_members <- function(agent, members) {
  force(members)
  for (name in swept_settings(agent)) {
    agent$settings[[name]] <- local({
      value <- agent$settings[[name]]
      if (is.function(value)) \(steps) value(steps)[members] else value[members]
    })
  }
  agent$state <- lapply(agent$state, \(x) x[, , members, drop = FALSE])
  agent$members <- length(members)
  agent
}

joined_snapshots <- function(snapshots) {
  do.call(Map, c(snapshots, f = function(...) {
    values <- c(...)
    array(values, c(dim(..1)[1:2], sum(vapply(list(...), \(x) dim(x)[3L], 0L))))
  }))
}

#' @export
print.ggml_agent <- function(x, ...) {
  size <- sum(
    vapply(
      x$state[startsWith(names(x$state), "nets") & !grepl("/target/", names(x$state))], length, 0
    )
  ) / x$members
  title <- if (x$members > 1) {
    sprintf("%.0f %s agents", x$members, toupper(x$algorithm))
  } else {
    paste(toupper(x$algorithm), "agent")
  }
  cat(sprintf("<%s> %s\n", title, env_text(x$env)))
  cat(
    sprintf(
      "  %s weights; training is compiled, for the %s\n", big_number(size),
      x$device %||% on_agent_device(ag_device_name())
    )
  )
  if (length(swept_settings(x)) > 0L) cat("  members differ in", toString(swept_settings(x)), "\n")
  returns <- recent_returns(x$history)
  progress <- if (x$steps == 0) "untrained" else paste(big_number(x$steps), "steps")
  if (any(!is.na(returns))) progress <- paste0(progress, "; recent return ", returns_text(returns))
  cat("  ", progress, "\n", sep = "")
  if (any(x$is_stopped)) cat("  diverged and stopped: member", toString(which(x$is_stopped)), "\n")
  invisible(x)
}

big_number <- function(x) formatC(x, format = "f", digits = 0, big.mark = ",")

returns_text <- function(returns) {
  shown <- \(x) format(x, digits = 4L)
  if (all(is.na(returns))) {
    return("not known yet")
  }
  text <- shown(mean(returns, na.rm = TRUE))
  if (length(returns) == 1L) {
    return(text)
  }
  sprintf("%s (best: member %d, %s)", text, which.max(returns), shown(max(returns, na.rm = TRUE)))
}
