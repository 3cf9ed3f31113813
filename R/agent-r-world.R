# A world whose environment is stepped in R: see R/agent-compiled-world.R. What it plays is R's
# matrices, and only the agent's parts are programs.

first_state <- function(env) {
  state <- env$reset()
  if (is.null(env$state)) {
    return(state)
  }
  fitted <- conformed(state, env$state)
  if (is.null(fitted) || anyNA(unlist(fitted))) {
    text <- "reset gave a state with NA, or with other fields or shapes than before: %s"
    stop_engine(sprintf(text, value_text(state)), "environment")
  }
  fitted
}

outcome_in_r <- function(env, state, action) {
  outcomes <- outcomes_in_r(env, list(state), list(action))
  list(state = outcomes$states[[1L]], reward = outcomes$reward, done = outcomes$done)
}

# Checks all results at once, and one by one only if something is unusual.
outcomes_in_r <- function(env, states, actions) {
  step <- env$step
  results <- vector("list", length(states))
  withCallingHandlers(
    for (i in seq_along(states)) results[i] <- list(step(states[[i]], actions[[i]])),
    error = \(e) stop_step(paste("step failed:", conditionMessage(e)), states[[i]], actions[[i]])
  )
  outcomes <- usual_outcomes(results, env$state)
  outcomes %||% usual_outcomes(Map(whole_outcome, results, list(env$state), states, actions), NULL)
}

usual_outcomes <- function(results, example) {
  count <- length(results)
  parts <- unlist(results, recursive = FALSE)
  width <- 2L + (length(parts) == 3L * count)
  if (!is.list(parts) || !identical(names(parts), rep(c("state", "reward", "done")[1:width], count))) {
    return(NULL)
  }
  dim(parts) <- c(width, count)
  reward <- unlist(parts[2L, ], use.names = FALSE)
  done <- if (width == 3L) unlist(parts[3L, ], use.names = FALSE) else logical(count)
  are_fit <- all(lengths(parts[-1L, ]) == 1L) && is.numeric(reward) && is.logical(done) &&
    is.finite(sum(reward * 1, done)) && (is.null(example) || are_like(parts[1L, ], example))
  if (are_fit) list(states = parts[1L, ], reward = as.double(reward), done = done)
}

are_like <- function(values, example) {
  numbers <- unlist(values)
  example <- unlist(example)
  is_numeric_data(numbers) && length(numbers) == length(example) * length(values) &&
    !anyNA(numbers) && identical(names(numbers), rep(names(example), length(values)))
}

# What is `seen` of each state, and which actions are `legal`, in columns.
view_in_r <- function(env, states) {
  columns <- function(name, values, example, is_fit) {
    if (name != "state" && !are_like(values, example)) {
      values <- Map(values, states, f = \(value, state) conformed(value, example) %||% refuse(name, state))
    }
    numbers <- as.double(unlist(values, use.names = FALSE))
    dim(numbers) <- c(length(numbers) / length(states), length(states))
    if (!all(fits <- is_fit(numbers))) refuse(name, states[[which.min(fits)]])
    numbers
  }
  refuse <- function(name, state) {
    problem <- if (name == "legal") "a logical for each action, and allow one" else "finite numbers of one shape"
    stop_engine(sprintf("%s must give %s, but does not for the state %s", sub("state", "step", name), problem, value_text(state)), "environment")
  }
  are_finite <- \(numbers) is.finite(.colSums(numbers, nrow(numbers), ncol(numbers)))
  view <- list(seen = if (is.null(env$observe)) {
    columns("state", states, env$seen, are_finite)
  } else {
    columns("observe", lapply(states, env$observe), env$seen, are_finite)
  })
  if (!is.null(env$legal)) {
    space <- env$actions
    in_order <- \(legal) unname(if (is.list(legal)) unlist(legal[names(space$choices)]) else legal)
    allows_one <- \(x) colSums(rowsum(x, rep(1:space$rows, space$sizes)) > 0) %in% space$rows
    masks <- lapply(lapply(states, env$legal), in_order)
    view$legal <- columns("legal", masks, logical(sum(space$sizes)), allows_one)
  }
  view
}

# `outcomes(states, actions)` may hand the work to others.
r_world <- function(env, task, outcomes = \(...) outcomes_in_r(env, ...)) {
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
    actions <- action_values(env$actions, matrix(choice$safe, ncol = count))
    moved <- outcomes(now$states, actions)
    kept <- list(age = now$age + 1, total = now$total + moved$reward)
    ended <- moved$done | kept$age >= env$max_steps
    goes_on <- !moved$done
    after <- with_columns(before, goes_on, view_in_r(env, moved$states[goes_on]))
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
      act <- utils::gethash(programs, choose) %||% utils::sethash(programs, choose, acting(choose, task))
      in_order_of_time(lapply(seq_len(steps), \(i) step(act)), task)
    },
    program = \(f, params) f,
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
    rows <- if (columns == 1L && !is.null(dim(first))) nrow(first) else length(first) / (columns * task$members)
    values <- as.double(unlist(lapply(turns, `[[`, name), use.names = FALSE))
    if (task$members > 1) {
      values <- aperm(array(values, c(length(first) / task$members, task$members, length(turns))), c(1L, 3L, 2L))
    }
    `dim<-`(values, c(rows, length(values) / (rows * task$members), if (task$members > 1) task$members))
  })
}
