# What an agent can do. Networks see an action as numbers: a position from 0 for each choice, or
# reals from -1 to 1. The user's code sees its values.

# `choices` is a list of vectors, of which there are `sizes`. `rows` is the length of an action.
action_space <- function(actions) {
  is_real <- is.list(actions) && setequal(names(actions), c("low", "high"))
  if (is_real) {
    return(real_space(actions$low, actions$high))
  }
  choices <- if (is.list(actions)) as.list(actions) else list(actions)
  is_choice <- \(x) is.atomic(x) && length(x) > 1L && !anyNA(x) && !anyDuplicated(x)
  is_named <- !is.list(actions) || (has_all_names(actions) && !anyDuplicated(names(actions)))
  check(
    length(choices) > 0L && is_named && all(vapply(choices, is_choice, NA)), actions,
    "two or more different values, a named list of such vectors, or list(low = , high = )"
  )
  choices <- lapply(choices, \(x) if (is.factor(x)) as.character(x) else unname(c(x)))
  list(is_real = FALSE, choices = choices, sizes = lengths(choices), rows = length(choices))
}

real_space <- function(low, high) {
  rows <- max(length(low), length(high))
  are_fit <- are_numbers(low) && are_numbers(high) && all(lengths(list(low, high)) %in% c(1L, rows))
  if (are_fit && has_all_names(low) && setequal(names(low), names(high))) high <- high[names(low)]
  if (!are_fit || rows == 0L || !all(is.finite(c(low, high))) || any(low >= high)) {
    stop_argument("actions needs finite numbers low and high of one length, with low below high")
  }
  list(is_real = TRUE, middle = (low + high) / 2, reach = unname(high - low) / 2, rows = rows)
}

score_count <- function(space) if (space$is_real) space$rows else sum(space$sizes)

# The values of the actions in the columns of a matrix, as a list.
action_values <- function(space, actions) {
  if (space$is_real) {
    values <- space$middle + space$reach * pmin.int(pmax.int(actions, -1), 1)
    if (space$rows == 1L && is.null(names(space$middle))) {
      return(as.list(values))
    }
    values <- matrix(values, space$rows, dimnames = list(names(space$middle), NULL))
    return(lapply(seq_len(ncol(values)), \(i) values[, i]))
  }
  if (is.null(names(space$choices))) {
    return(as.vector(space$choices[[1L]][actions + 1], "list"))
  }
  parts <- Map(\(values, row) values[actions[row, ] + 1], space$choices, seq_len(space$rows))
  .mapply(list, parts, NULL)
}

# Ordinary R for the compiler: `use(value)` for one action. Text cannot be computed, so each label
# is a branch.
action_user <- function(space) {
  if (space$is_real) {
    return(\(action, use) use(space$middle + space$reach * pmin(pmax(action, -1), 1)))
  }
  choices <- space$choices
  from_row <- function(action, use, row = 1L, value = list()) {
    if (row > length(choices)) {
      return(use(if (is.null(names(choices))) value[[1L]] else `names<-`(value, names(choices))))
    }
    own <- choices[[row]]
    go_on <- \(chosen) from_row(action, use, row + 1L, c(value, list(chosen)))
    among <- function(f, first = 1L, last = length(own)) {
      middle <- (first + last) %/% 2L
      if (first == last) {
        f(own[first])
      } else if (isTRUE(action[row] < middle)) {
        among(f, first, middle)
      } else {
        among(f, middle + 1L, last)
      }
    }
    if (is.character(own)) {
      return(among(go_on))
    }
    # A few comparisons are quicker than an index, which must be checked.
    go_on(if (length(own) <= 6L) among(identity) else own[action[row] + 1])
  }
  from_row
}

# The same as a data frame.
action_frame <- function(space, actions) {
  values <- action_values(space, actions)
  names <- names(values[[1L]]) %||% if (space$rows == 1L) {
    "action"
  } else {
    paste0("action", 1:space$rows)
  }
  columns <- lapply(seq_len(space$rows), \(row) unlist(lapply(values, `[[`, row)))
  as.data.frame(stats::setNames(columns, names), optional = TRUE)
}

# ---- Distributions of actions, for a batch ----

rows_by_choice <- function(space) split(seq_len(sum(space$sizes)), rep(1:space$rows, space$sizes))

# No softmax or maximum picks such a score, and it times 0 is still 0.
only_legal <- function(scores, legal) if (is.null(legal)) scores else ag_where(legal, scores, -1e30)

choice_distribution <- function(space, logits, legal) {
  logits <- only_legal(logits, legal)
  scores <- lapply(unname(rows_by_choice(space)), \(rows) logits[rows, ])
  parts <- lapply(scores, ag_log_softmax)
  stacked <- \(f, of = parts) do.call(rbind, lapply(of, f))
  list(
    sample = \() stacked(\(own) ag_sample_categorical(own, ag_key()), scores),
    best = \() stacked(\(part) ag_argmax(part, as_tensor = TRUE)),
    probabilities = \() stacked(exp),
    log_probability = function(action) {
      Reduce(`+`, Map(\(part, row) ag_gather(part, action[row, ]), parts, seq_along(parts)))
    },
    entropy = \() Reduce(`+`, lapply(parts, \(part) -ag_sum(exp(part) * part, dim = 2L)))
  )
}

normal_distribution <- function(mean, log_std) {
  list(
    sample = \() ag_sample_normal(mean, log_std, ag_key()),
    best = \() mean,
    log_probability = \(action) ag_normal_log_prob(action, mean, log_std, "none"),
    entropy = \() sum(log_std + log(2 * pi * exp(1)) / 2)
  )
}

random_actions <- function(task, legal) {
  space <- task$actions
  dims <- c(score_count(space), task$envs, task$members)
  if (space$is_real) {
    return(2 * ag_rand(ag_key(), "uniform", dims) - 1)
  }
  choice_distribution(space, ag_rand(ag_key(), "uniform", dims), legal)$best()
}

# A member that has diverged must not break the simulator for the others.
safe_actions <- function(space, action, legal) {
  if (is.null(legal)) {
    return(ag_where(action == action, action, 0))
  }
  do.call(rbind, Map(unname(rows_by_choice(space)), 1:space$rows, f = function(rows, row) {
    own <- ag_where(action[row, ] == action[row, ], action[row, ], 0)
    ag_where(ag_gather(legal[rows, ], own), own, ag_argmax(legal[rows, ], as_tensor = TRUE))
  }))
}
