# A *world* is many instances of an environment, one in each column, and an agent that acts in them.
# This one runs inside the engine. R/agent-r-world.R has the other.
#
# Both give what was *played*: a list with a column for each step of each instance, in order of
# time.
#   seen, legal                      before the action
#   action, reward                   and whatever else `choose()` gave
#   terminated, ended                by `done`; by that or `max_steps`
#   following, legal_following       after the action, even if the episode was then cut off
#   age, total                       the episode's steps and rewards so far
#   memory, memory_after             of an agent that has one

# The simulator for one instance, as ordinary R on fields and numbers.
simulator_code <- function(env) {
  form <- state_form(env$example)
  view <- viewer_code(env)
  with_action <- action_user(env$actions)
  like_state <- conformer_code(form)
  fresh <- \() like_state(env$reset())
  outcome <- function(fields, action) {
    state <- form$state_of(fields)
    with_action(action, function(value) {
      result <- env$step(state, value)
      done <- if (is.null(result[["done"]])) FALSE else result[["done"]]
      stopifnot(
        "step gave a reward or done that is not one number" =
          length(result[["reward"]]) == 1L && length(done) == 1L
      )
      list(
        fields = like_state(result[["state"]]), reward = result[["reward"]][[1L]], done = done[[1L]]
      )
    })
  }
  nothing <- list(seen = numeric(env$inputs), legal = rep(TRUE, score_count(env$actions)))
  nothing <- nothing[c(TRUE, !is.null(env$legal))]
  list(
    form = form, start = \(unused) fresh(),
    trial = function(fields, action) {
      c(outcome(fields, action), list(fresh = fresh()), view(form$state_of(fields)))
    },
    look = \(fields) c(view(form$state_of(fields)), list(state = as.double(unlist(fields)))),
    move = function(fields, action, is_last) {
      result <- outcome(fields, action)
      # Single precision would round a larger integer.
      is_large <- Map(\(x) is.integer(x) && !isTRUE(all(abs(x) <= 2^24)), result$fields)
      is_bad <- is.na(do.call(sum, c(result$fields, list(result$done, 0)))) | Reduce(`|`, is_large)
      terminated <- is_bad | isTRUE(as.logical(result$done))
      ended <- terminated | isTRUE(is_last > 0)
      after <- if (terminated) nothing else view(form$state_of(result$fields))
      list(
        fields = if (ended) fresh() else result$fields, reward = if (is_bad) NaN else result$reward,
        terminated = terminated, ended = ended, following = after$seen,
        legal_following = after$legal
      )
    }
  )
}

viewer_code <- function(env) {
  observe <- env$observe
  rows <- if (!is.null(env$legal)) rows_by_choice(env$actions)
  function(state) {
    seen <- as.double(unlist(if (is.null(observe)) state else observe(state)))
    if (is.null(env$legal)) {
      return(list(seen = seen))
    }
    legal <- env$legal(state)
    legal <- as.logical(if (is.list(legal)) unlist(legal[names(env$actions$choices)]) else legal)
    for (own in rows) {
      stopifnot("legal allows no action, or gives NA" = any(legal[own]), !anyNA(legal))
    }
    list(seen = seen, legal = legal)
  }
}

# Gives a state's fields as bare vectors, in the order of the example's.
conformer_code <- function(form) {
  function(state) {
    Map(form$fields_of(state), form$likes, f = function(field, like) {
      stopifnot(
        "a state has other fields or shapes than reset's first" = length(field) == length(like)
      )
      is_named <- length(like) > 1L && !is.null(names(like)) && !is.null(names(field))
      as.vector(if (is_named) field[names(like)] else field)
    })
  }
}

# `play(choose, steps)` moves a world on, where `choose(seen, legal, memory)` gives a list with the
# `action`. The kinds of world differ in how much can be compiled, so each supplies four wrappers
# and compiles what it can: `program()` for code that plays, `inside()` for the work on tensors
# within that, `each()` for a loop around those, and `again()` to call a program many times.
compiled_world <- function(env, task) {
  code <- simulator_code(env)
  as_columns <- function(x) {
    if (is.list(x)) lapply(x, as_columns) else if (!is.null(x)) ag_reshape(x, -1, task$envs)
  }
  mapped <- lapply(code[c("start", "look", "move")], \(f) ag_vmap(f))
  blank <- \(rows) ag_tensor(member_array(0, rows, task$envs, task$members))
  now <- list(fields = lapply(lengths(code$form$likes), blank), age = blank(1), total = blank(1))
  if (task$memory_rows > 0L) now$memory <- blank(task$memory_rows)

  step <- function(now, choose) {
    view <- as_columns(mapped$look(now$fields))
    choice <- choose(view$seen, view$legal, now[["memory"]])
    age <- now$age + 1
    action <- safe_actions(env$actions, choice$action, view$legal)
    moved <- as_columns(mapped$move(now$fields, action, age >= env$max_steps))
    kept <- list(age = age, total = now$total + moved$reward)
    kept$memory <- choice$memory_after %||% now[["memory"]]
    list(
      carry = c(moved["fields"], lapply(kept, \(x) ag_where(moved$ended, 0, x))),
      y = Filter(Negate(is.null), c(view, choice, moved[-1L], kept[1:2], memory = now[["memory"]]))
    )
  }
  list(
    parts = now,
    play = function(choose, steps) {
      run <- if (steps == 1) {
        step(now, choose)
      } else {
        ag_scan(\(now, i) step(now, choose), now, n = steps)
      }
      Map(\(tensor, value) tensor$data <- value, list_leaves(now), list_leaves(run$carry))
      run$y
    },
    program = \(f, params) ag_capture(f, c(params, list_leaves(now))),
    inside = \(f, params) f, again = ag_capture_repeat,
    state_rows = sum(lengths(code$form$likes)),
    each = function(count, f) {
      if (count == 1) f() else ag_scan(\(carry, i) list(y = f()), NULL, n = count)$y
    },
    start = function(states = NULL) {
      fields <- if (is.null(states)) {
        as_columns(mapped$start(now$age))
      } else {
        do.call(
          Map,
          c(
            \(...) member_array(c(...), length(..1), task$envs, task$members),
            lapply(states, code$form$fields_of)
          )
        )
      }
      Map(\(tensor, value) tensor$data <- value, now$fields, fields)
      for (tensor in now[-1L]) tensor$data <- tensor * 0
    }
  )
}

member_array <- function(values, rows, columns, members) {
  array(as.double(values), c(rows, columns, if (members > 1) members))
}
