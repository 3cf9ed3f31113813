# A world whose environment is stepped in R: see R/agent-compiled-world.R. What it plays is R's
# matrices, and only the agent's parts are programs.

first_state <- function(env) {
  state <- env$reset()
  if (is.null(env$example)) {
    return(state)
  }
  fitted <- conformed(state, env$example)
  if (is.null(fitted) || anyNA(unlist(fitted))) {
    text <- "reset gave a state with NA, or with other fields or shapes than before: %s"
    stop_engine(sprintf(text, value_text(state)), "environment")
  }
  fitted
}

outcome_in_r <- function(env, state, action) {
  force(action)
  outcomes <- outcomes_in_r(env, list(state), list(action))
  list(state = outcomes$states[[1L]], reward = outcomes$reward, done = outcomes$done)
}

# It checks all results at once, and one by one only if something is unusual.
outcomes_in_r <- function(env, states, actions) {
  step <- env$step
  results <- vector("list", length(states))
  withCallingHandlers(
    for (i in seq_along(states)) results[i] <- list(step(states[[i]], actions[[i]])),
    error = \(e) stop_step(paste("step failed:", conditionMessage(e)), states[[i]], actions[[i]])
  )
  usual_outcomes(results, env$numbers_of_state) %||% {
    results <- Map(whole_outcome, results, list(env$example), states, actions)
    outcomes <- usual_outcomes(results, NULL)
    if (!is.null(env$example)) outcomes$numbers <- unlist(outcomes$states, use.names = FALSE)
    outcomes
  }
}

outcome_fields <- list(c("state", "reward"), c("state", "reward", "done"))

usual_outcomes <- function(results, example) {
  count <- length(results)
  parts <- unlist(results, recursive = FALSE)
  has_done <- length(parts) == 3L * count
  if (!is.list(parts) || !identical(names(parts), rep(outcome_fields[[1L + has_done]], count))) {
    return(NULL)
  }
  dim(parts) <- c(2L + has_done, count)
  states <- parts[1L, ]
  reward <- unlist(parts[2L, ], use.names = FALSE)
  done <- if (has_done) unlist(parts[3L, ], use.names = FALSE) else logical(count)
  numbers <- if (!is.null(example)) numbers_like(states, example)
  are_fit <- all(lengths(parts[-1L, ]) == 1L, is.numeric(reward), is.logical(done)) &&
    is.finite(sum(reward, done, 0)) && is.null(example) == is.null(numbers)
  if (are_fit) list(states = states, numbers = numbers, reward = as.double(reward), done = done)
}

# All numbers of some `values`, if each has as many as the vector `example`, and its names.
numbers_like <- function(values, example) {
  numbers <- unlist(values)
  is_fit <- is_numeric_data(numbers) && length(numbers) == length(example) * length(values) &&
    !anyNA(numbers) && identical(names(numbers), rep(names(example), length(values)))
  if (is_fit) as.double(numbers)
}

# What is `seen` of each state, and which actions are `legal`, in columns.
view_in_r <- function(env, states, numbers = unlist(states, use.names = FALSE)) {
  if (!is.null(env$observe)) numbers <- observed_numbers(env, states)
  seen <- as.double(numbers)
  dim(seen) <- c(env$inputs, length(states))
  if (!is.finite(sum(seen))) stop_view("observe", states[[which.min(is.finite(colSums(seen)))]])
  if (is.null(env$legal)) list(seen = seen) else list(seen = seen, legal = legal_in_r(env, states))
}

observed_numbers <- function(env, states) {
  seen <- lapply(states, env$observe)
  numbers_like(seen, env$numbers_seen) %||% unlist(Map(seen, states, f = function(seen, state) {
    conformed(seen, env$first_seen) %||% stop_view("observe", state)
  }))
}

legal_in_r <- function(env, states) {
  space <- env$actions
  choice <- rep(seq_len(space$rows), space$sizes)
  legal <- vapply(states, FUN.VALUE = double(length(choice)), function(state) {
    legal <- env$legal(state)
    if (is.list(legal)) legal <- unlist(legal[names(space$choices)])
    is_fit <- is_numeric_data(legal) && length(legal) == length(choice) && !anyNA(legal) &&
      all(tabulate(choice[legal != 0], space$rows) > 0L)
    if (is_fit) as.double(legal != 0) else stop_view("legal", state)
  })
  matrix(legal, length(choice))
}

stop_view <- function(name, state) {
  text <- c(
    observe = "what is observed must be finite numbers of one shape, but is not for the state %s",
    legal = "legal must give a logical for each action and allow one, but does not for the state %s"
  )
  stop_engine(sprintf(text[[name]], value_text(state)), "environment")
}

# `outcomes(states, actions)` may hand the work to others.
r_world <- function(env, task, outcomes = \(...) outcomes_in_r(env, ...)) {
  env <- unclass(env) # which makes `$` quicker
  count <- task$envs * task$members
  shaped <- \(x) `dim<-`(x, c(length(x) / count, task$envs, if (task$members > 1) task$members))
  now <- new.env(parent = emptyenv())
  view <- NULL

  step <- function(choose) {
    before <- view %||% view_in_r(env, now$states)
    inputs <- before
    inputs$memory <- now$memory
    if (task$members > 1) inputs <- lapply(inputs, shaped)
    choice <- do.call(choose, inputs)
    dim(choice$safe) <- c(env$actions$rows, count)
    moved <- outcomes(now$states, action_values(env$actions, choice$safe))
    kept <- list(age = now$age + 1, total = now$total + moved$reward)
    ended <- moved$done | kept$age >= env$max_steps
    after <- if (any(moved$done)) {
      with_columns(before, !moved$done, view_in_r(env, moved$states[!moved$done]))
    } else {
      view_in_r(env, moved$states, moved$numbers)
    }
    played <- c(inputs, choice, kept, list(
      reward = moved$reward, terminated = moved$done, ended = ended, following = after$seen
    ))
    played$legal_following <- after$legal
    if (task$keeps_states) played$state <- unlist(now$states, use.names = FALSE)
    if (any(ended)) {
      moved$states[ended] <- lapply(which(ended), \(i) first_state(env))
      after <- with_columns(after, ended, view_in_r(env, moved$states[ended]))
    }
    now$states <- moved$states
    now$age <- kept$age * !ended
    now$total <- kept$total * !ended
    if (!is.null(choice$memory_after)) {
      now$memory <- matrix(choice$memory_after, ncol = count) * rep(!ended, each = task$memory_rows)
    }
    view <<- after
    played
  }
  programs <- utils::hashtab("address")
  list(
    parts = now,
    play = function(choose, steps) {
      act <- utils::gethash(programs, choose) %||%
        utils::sethash(programs, choose, acting(choose, task))
      in_order_of_time(lapply(seq_len(steps), \(i) step(act)), task)
    },
    program = \(f, params) f, again = \(f, count) for (i in seq_len(count)) f(),
    inside = \(f, params) captured_on_list(f, params),
    each = \(count, f) in_order_of_time(lapply(seq_len(count), \(i) f()), task, 1L),
    start = function(states = NULL) {
      now$states <- rep(states, task$members) %||% lapply(seq_len(count), \(i) first_state(env))
      now$age <- now$total <- numeric(count)
      now$memory <- if (task$memory_rows > 0L) matrix(0, task$memory_rows, count)
      view <<- NULL
    },
    forget_view = \() view <<- NULL
  )
}

# `new` is not evaluated if there are no such columns.
with_columns <- function(view, columns, new) {
  if (all(columns)) {
    return(new)
  }
  for (name in if (any(columns)) names(view)) view[[name]][, columns] <- new[[name]]
  view
}

acting <- function(choose, task) {
  ag_capture(params = task$tensors(), function(seen, legal = NULL, memory = NULL) {
    choice <- choose(seen, legal, memory)
    c(choice, safe = safe_actions(task$actions, choice$action, legal))
  })
}

captured_on_list <- function(f, params) {
  force(f)
  program <- ag_capture(\(...) f(list(...)), params)
  \(played) do.call(program, played)
}

# Joins lists of arrays side by side, member by member.
in_order_of_time <- function(turns, task, columns = task$envs) {
  sapply(setdiff(names(turns[[1L]]), "safe"), simplify = FALSE, function(name) {
    first <- turns[[1L]][[name]]
    rows <- if (columns == 1L && !is.null(dim(first))) {
      nrow(first)
    } else {
      length(first) / (columns * task$members)
    }
    values <- as.double(unlist(lapply(turns, `[[`, name), use.names = FALSE))
    if (task$members > 1) {
      values <- aperm(
        array(values, c(length(first) / task$members, task$members, length(turns))), c(1L, 3L, 2L)
      )
    }
    `dim<-`(
      values, c(rows, length(values) / (rows * task$members), if (task$members > 1) task$members)
    )
  })
}
