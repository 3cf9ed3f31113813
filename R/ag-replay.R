#' A replay memory on the device
#'
#' Stores an agent's steps so that it can learn from them again. When it is full, new ones replace
#' the oldest. [agent_dqn()] has such a memory built in; this one is for algorithms of your own.
#'
#' A stored step is a *transition*, and its place, counted from 0, is a *slot*. It is a column of an
#' [ag_buffer()], with the fields `obs` (the observation), `act`, `reward`, `terminated`,
#' `truncated` and `next_obs`, in that order. [ag_gae()] explains the two ways to end an episode.
#'
#' @section Methods:
#' * `$add(obs, act, reward, terminated, truncated, next_obs)` stores one step of all environments,
#'   or several steps one after the other. Here **transitions are rows**: `obs` is `[n_envs,
#'   obs_dim]`. A vector is filled into that shape by column. Tensors may instead have a column for
#'   each, as elsewhere; `reward` is then a row. A refused call changes nothing.
#' * `$sample(batch, beta = 0.4, n = 1, gamma = 0.99)` gives `list(idx, weights)`: slots counted
#'   from 0, drawn as by `sample.int(size, batch, replace = TRUE)` with weights of 1, or by the
#'   [ag_per_sampler()].
#' * With `n`, `$sample()` also gives `transitions`. They are as from `$gather()`, but each spans
#'   `n` steps, or fewer at the end of its episode or of the memory. Its reward is the discounted
#'   sum of those steps' rewards. An extra row, `discount`, is the factor for the value of its
#'   `next_obs`.
#' * `$gather(idx)` gives those transitions as a tensor.
#' * `$field(x, field)` takes one field's rows from that tensor, and `$slice(x, fields)` those of
#'   several neighbouring fields.
#' * `$update_priorities(idx, td_errors)` sets priorities.
#' * `$full()` tells whether every slot is filled. `$free()` releases the memory.
#' * `$save(path, chunk = 65536)` writes a file, with the transitions in single precision. What is
#'   at `path` stays there until the new file is whole.
#'
#' @section In a recording:
#' `$add()`, `$sample()`, `$gather()` and `$update_priorities()` work in [ag_capture()] and
#' [ag_scan()]. There `idx` and `weights` are tensors of one column, drawn with [ag_key()], and
#' after `$add()`, `$size` and `$pos` are tensors too. So `ag_when(memory$size >= 1000, learn())`
#' waits for the memory to fill.
#'
#' @section Fields:
#' The first four arguments; `$buf`; `$sampler` (`NULL` if uniform); `$pos`, the next slot; `$size`,
#' the number of filled slots; `$layout`, with each field's first row `from` (counted from 0), its
#' `n` rows, and all `rows`; `$episode_start`, for each slot the slot where its episode began; and
#' `$cur_start`, the same for each environment's running episode, or `NA`.
#'
#' @param obs_dim,act_dim The lengths of an observation and of an action.
#' @param capacity How many transitions it holds before it overwrites the oldest.
#' @param n_envs The number of environments that step together.
#' @param prioritized Whether it samples by priority.
#' @inheritParams ag_per_sampler
#' @param path A file that `$save()` wrote.
#' @param chunk How many transitions are in R's memory at a time.
#' @return An environment of class `ag_replay_buffer`, with its data on the current device.
#' @examples
#' memory <- ag_replay_buffer(obs_dim = 2, act_dim = 1, capacity = 100)
#' for (i in 1:5) memory$add(c(i, -i), 0, reward = i, FALSE, FALSE, c(i + 1, -i - 1))
#' batch <- memory$gather(memory$sample(3)$idx)
#' memory$field(batch, "reward")
#'
#' path <- memory$save(tempfile())
#' ag_replay_buffer_load(path)
#' unlink(path)
#' @export
ag_replay_buffer <- function(obs_dim, act_dim, capacity, n_envs = 1L, prioritized = FALSE,
                             alpha = 0.6, eps = 1e-6) {
  sizes <- list(obs_dim = obs_dim, act_dim = act_dim, capacity = capacity, n_envs = n_envs)
  for (name in names(Filter(Negate(is_count), sizes))) {
    stop_argument(
      "%s must be positive integers, but %s is %s",
      toString(names(sizes)), name, describe(sizes[[name]])
    )
  }
  check(capacity >= n_envs, capacity, sprintf("at least the number of environments (%d)", n_envs))
  check(is_flag(prioritized), prioritized, "TRUE or FALSE")
  fields <- c(lapply(sizes, as.integer), list(
    buf = ag_buffer(2 * obs_dim + act_dim + 3, capacity),
    sampler = if (prioritized) ag_per_sampler(capacity, alpha, eps),
    layout = transition_layout(as.integer(obs_dim), as.integer(act_dim)), pos = 0L, size = 0L,
    episode_start = rep(NA_integer_, capacity), cur_start = rep(NA_integer_, n_envs)
  ))
  object_with_methods("ag_replay_buffer", fields, "replay", replay_methods)
}

replay_methods <- list(
  add = function(self, obs, act, reward, terminated, truncated, next_obs) {
    invisible(add_transitions(self, list(obs, act, reward, terminated, truncated, next_obs)))
  },
  sample = function(self, batch, beta = 0.4, n = NULL, gamma = 0.99) {
    draws <- sample_slots(self, batch, beta)
    if (is.null(n)) draws else c(draws, transitions_ahead(self, draws$idx, n, gamma))
  },
  gather = \(self, idx) ag_get_rows(table_of(self), idx),
  field = function(self, x, field) {
    field_rows(self$layout, x, check(is_one_string(field), field, "one field's name"))
  },
  slice = \(self, x, fields) field_rows(self$layout, x, fields),
  update_priorities = function(self, idx, td_errors) {
    sampler <- self$sampler %||% stop_argument("the replay buffer is not prioritized")
    update_sampler(sampler, idx, td_errors)
    invisible(self)
  },
  full = \(self) self$size == self$capacity,
  free = function(self) {
    if (!is.null(self$buf)) ag_buffer_free(self$buf)
    self$buf <- NULL
    invisible(self)
  },
  save = \(self, path, chunk = 65536L) save_replay_buffer(self, path, chunk)
)

table_of <- function(memory) memory$buf %||% stop_replay_freed()

add_transitions <- function(memory, parts) {
  if (is_recording()) {
    record_transitions(watch(memory), parts_as_columns(memory, parts))
    return(memory)
  }
  if (any(vapply(parts, is.object, NA)) && any(vapply(parts, is_tensor, NA))) {
    parts <- lapply(parts_as_columns(memory, parts), \(part) t(as.matrix(part)))
  }
  sampler <- .subset2(memory, "sampler")
  slots <- .Call(ffi_add_transitions, memory, parts, has_tables(sampler))
  if (!is.null(slots)) sampler$add(slots)
  memory
}

sample_slots <- function(memory, batch, beta) {
  sampler <- .subset2(memory, "sampler")
  if (!is.null(sampler)) {
    sample_by_priority(sampler, batch, beta)
  } else if (is_recording()) {
    record_uniform_draws(watch(memory), batch)
  } else {
    .Call(ffi_sample_slots, memory, batch)
  }
}

stop_replay_freed <- function() stop_engine("the replay buffer has been freed", "freed")

transition_layout <- function(obs_dim, act_dim) {
  n <- c(
    obs = obs_dim, act = act_dim, reward = 1L, terminated = 1L, truncated = 1L, next_obs = obs_dim
  )
  list(from = cumsum(n) - n, n = n, rows = sum(n))
}

field_rows <- function(layout, x, fields) {
  known <- names(layout$n)
  at <- if (is.character(fields)) match(fields, known)
  if (length(at) != 1L || is.na(at)) {
    check(length(fields) > 0L && are_all(fields, is_one_string), fields, "one or more field names")
    at <- which(known %in% vapply(fields, one_of, "", known, "field"))
    if (any(diff(at) > 1L)) stop_argument("the fields %s are not adjacent", quoted(known[at]))
  }
  if (NROW(x) != layout$rows) {
    stop_shape("x must have a transition's %d rows, but is %s", layout$rows, shape_text(x))
  }
  ag_slice_rows(x, layout$from[[at[1L]]], sum(layout$n[at]))
}

#' @export
print.ag_replay_buffer <- function(x, ...) {
  cat(
    sprintf(
      "<ag_replay_buffer> %d / %d transitions, obs %d, act %d, %d env(s)",
      x$size, x$capacity, x$obs_dim, x$act_dim, x$n_envs
    ),
    if (!is.null(x$sampler)) sprintf(", prioritized (alpha %g)", x$sampler$alpha), "\n",
    sep = ""
  )
  invisible(x)
}
