#' An environment for an agent
#'
#' Describes a decision problem by a simulator in ordinary R. Write it for one run, or *instance*;
#' an agent plays many side by side. An *episode* starts with `reset()` and goes on by `step()`
#' until it is `done`. An agent learns to choose the actions that give the greatest sum of rewards,
#' the *return*.
#'
#' The functions are compiled with [ag_jit()] and [ag_vmap()], and checked against plain R where
#' they draw no random numbers. They then run in single precision. If they cannot be compiled, they
#' are stepped in R, which is slower but allows anything. There a state may hold any object, if
#' `observe` turns it into numbers. A simulator that keeps its state elsewhere, as in a global
#' variable, is run as a single instance.
#'
#' @section Built-in tasks:
#' `agent_env("name")` gives one of these. Each is a short file to read and copy, in
#' `system.file("tasks", package = "ggmlR")`. The first five behave like those of Python's
#' Gymnasium.
#'
#' | name | the problem | a good return |
#' |---|---|--:|
#' | `cartpole` | balance a pole on a cart | 475 |
#' | `pendulum` | swing a pendulum up, with a real torque | -200 |
#' | `acrobot` | swing two links above a bar | -100 |
#' | `mountain_car` | rock a weak car out of a valley | -110 |
#' | `frozen_lake` | cross slippery ice, past holes | 0.7 |
#' | `inventory` | order stock that takes a week to come | 350 |
#' | `t_maze` | remember a sign until the junction | 1 |
#' | `catch` | catch a falling ball, from pixels | 1 |
#'
#' @param reset A function that gives a first state: numbers or logicals, or a named list of them.
#'   Or the name of a built-in task.
#' @param step A function of a state and an action that gives `list(state = , reward = , done = )`.
#'   `done` may be left out. The state must keep its fields and their shapes.
#' @param actions A vector of numbers or labels to choose from; a named list of such vectors, for
#'   one choice from each; or `list(low = , high = )` for real numbers. `step` gets the value
#'   itself.
#' @param observe A function that gives what the agent sees of a state; by default, all of it. An
#'   array of three axes is an image, with its channels last.
#' @param legal A function that gives, for a state, a logical for each action, or a list of those
#'   for several choices. An illegal action is never chosen.
#' @param max_steps The step at which an episode is cut off. That ends only the simulation: the
#'   agent still values the rewards that would have followed. After `done` there are none.
#' @param compile `NA` compiles the functions if it can; if not, it says why and steps them in R.
#'   With `TRUE` a failure to compile is an error. `FALSE` does not try.
#' @return An environment, for [agent_ppo()], [agent_dqn()], [agent_sac()] or [agent_td3()].
#' @examples
#' walk <- agent_env(
#'   reset = function() runif(1, -5, 5),
#'   step = function(place, move) {
#'     place <- place + if (move == "left") -1 else 1
#'     list(state = place, reward = -1, done = abs(place) < 0.5)
#'   },
#'   actions = c("left", "right"), max_steps = 20
#' )
#' walk
#' @export
agent_env <- function(reset, step, actions, observe = NULL, legal = NULL, max_steps = Inf,
                      compile = NA) {
  if (is.character(reset)) {
    given <- mget(setdiff(names(match.call())[-1L], "reset"), environment())
    return(do.call(agent_env, utils::modifyList(built_in_task(reset), given)))
  }
  takes <- \(f, count) is.function(f) && can_take(f, count)
  check(takes(reset, 0L), reset, "a function without arguments, or the name of a task")
  check(takes(step, 2L), step, "a function of a state and an action")
  check(is.null(observe) || takes(observe, 1L), observe, "NULL or a function of a state")
  check(is.null(legal) || takes(legal, 1L), legal, "NULL or a function of a state")
  check(
    identical(max_steps, Inf) || is_count(max_steps), max_steps, "a positive whole number or Inf"
  )
  check(is.logical(compile) && length(compile) == 1L, compile, "TRUE, FALSE or NA")
  space <- action_space(actions)
  if (space$is_real && !is.null(legal)) stop_argument("legal needs actions that are choices")
  env <- list(
    reset = reset, step = step, observe = observe, legal = legal, actions = space,
    max_steps = max_steps
  )
  local_random_state()
  set.seed(1L)
  structure(tried_out(with_first_state(env), compile), class = "agent_env")
}

can_take <- function(f, count) {
  arguments <- formals(args(f) %||% \(...) NULL)
  is_dots <- names(arguments) == "..."
  needed <- sum(!is_dots & vapply(arguments, \(default) identical(deparse(default), ""), NA))
  needed <= count && (any(is_dots) || length(arguments) >= count)
}

built_in_task <- function(reset) {
  files <- dir(system.file("tasks", package = "ggmlR"), full.names = TRUE)
  names <- tools::file_path_sans_ext(basename(files))
  task <- list2env(list(runif = stats::runif, rpois = stats::rpois), parent = baseenv())
  sys.source(files[names == one_of(reset, names)], task, keep.source = FALSE)
  mget(intersect(names(formals(agent_env)), ls(task)), task)
}

# Adds an `example` of a state, unless that is not data, and of what is seen.
with_first_state <- function(env) {
  state <- env$reset()
  if (is_state_data(state) && !anyNA(unlist(state))) {
    env$example <- state
  } else if (is.null(env$observe) || is_state_data(state)) {
    stop_argument(
      "reset must give numbers or logicals without NA, or a named list of them, not %s",
      value_text(state)
    )
  }
  env$first_seen <- (env$observe %||% identity)(state)
  is_data <- \(x) is_numeric_data(x) && length(x) > 0L
  check(
    all(vapply(list_leaves(env$first_seen), is_data, NA)), env$first_seen, "numbers",
    "what observe gives"
  )
  env$numbers_seen <- unlist(env$first_seen)
  env$numbers_of_state <- unlist(env$example)
  env$inputs <- length(env$numbers_seen)
  env
}

# Plays a few steps in R, to find faults early and to check the compiled code.
tried_out <- function(env, compile) {
  trials <- list()
  state <- first_state(env)
  for (i in seq_len(min(12L, env$max_steps))) {
    action <- some_action(env, state)
    seed <- random_state()
    outcome <- outcome_in_r(env, state, action_values(env$actions, action)[[1L]])
    draws <- !identical(seed, random_state())
    trials[[i]] <- list(
      state = state, action = action, outcome = outcome, seed = seed, draws = draws
    )
    state <- if (outcome$done) first_state(env) else outcome$state
  }
  verdict <- if (!isFALSE(compile)) tryCatch(compiled_env(env, trials), error = identity)
  if (inherits(verdict, "error")) {
    if (isTRUE(compile)) stop(verdict)
    message("The environment is stepped in R, which is slower: ", conditionMessage(verdict))
  } else if (!is.null(verdict)) {
    return(c(verdict, is_compiled = TRUE, is_single = FALSE))
  }
  c(env, is_compiled = FALSE, is_single = has_hidden_state(env, trials))
}

some_action <- function(env, state) {
  legal <- view_in_r(env, list(state))$legal
  space <- env$actions
  if (space$is_real) {
    return(matrix(stats::runif(space$rows, -1, 1)))
  }
  scores <- stats::runif(score_count(space)) + (legal %||% 0)
  matrix(vapply(rows_by_choice(space), \(rows) which.max(scores[rows]) - 1, 0))
}

# Then the same state, action and random numbers give another outcome.
has_hidden_state <- function(env, trials) {
  repeats <- function(trial) {
    env$reset()
    action <- action_values(env$actions, trial$action)[[1L]]
    identical(with_random_state(trial$seed, outcome_in_r(env, trial$state, action)), trial$outcome)
  }
  !is.null(env$example) && !all(vapply(rev(trials), repeats, NA))
}

# A field that starts as 0L may come to hold 0.5, so its type is widened until it holds all.
compiled_env <- function(env, trials) {
  if (is.null(env$example)) {
    stop_argument("its state is not numbers, logicals or a named list of them")
  }
  repeat {
    code <- simulator_code(env)
    try_step <- ag_jit(code$trial)
    run <- \(trial) with_place("f64", try_step(code$form$fields_of(trial$state), c(trial$action)))
    found <- run(trials[[1L]])
    widened <- Map(code$form$likes, found$fields, found$fresh, f = function(like, ...) {
      `storage.mode<-`(like, widest_type(list(like, ...)))
    })
    if (identical(widened, code$form$likes)) break
    env$example <- with_leaves(env$example, widened)
  }
  for (trial in Filter(\(trial) !trial$draws, trials)) {
    got <- unlist(run(trial)[c("fields", "reward", "done")], use.names = FALSE)
    if (!isTRUE(all.equal(got, as.double(unlist(trial$outcome)), tolerance = 1e-6))) {
      action <- action_values(env$actions, trial$action)[[1L]]
      stop_step("step gives another result once it is compiled", trial$state, action)
    }
  }
  env
}

env_text <- function(env) {
  space <- env$actions
  count <- \(n, thing) sprintf("%d %s%s", n, thing, if (n == 1L) "" else "s")
  seen <- if (is_image(env)) {
    paste("an image of", paste(dim(env$first_seen), collapse = " x "))
  } else {
    count(env$inputs, "number")
  }
  acts <- if (space$is_real) {
    paste("sets", count(space$rows, "real number"))
  } else {
    paste("chooses from", paste(space$sizes, collapse = " x "), "actions")
  }
  sprintf("sees %s, %s; %s", seen, acts, if (env$is_compiled) "compiled" else "stepped in R")
}

is_image <- function(env) length(dim(env$first_seen)) == 3L

#' @export
print.agent_env <- function(x, ...) {
  cat("<environment> ", env_text(x), "\n", sep = "")
  if (is.finite(x$max_steps)) cat(sprintf("  episodes are cut off after %.0f steps\n", x$max_steps))
  invisible(x)
}
