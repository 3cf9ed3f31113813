#' A replay memory on the device
#'
#' A ring of transitions in one [ag_buffer()]. A transition is a column with the fields `obs`,
#' `act`, `reward`, `terminated`, `truncated` and `next_obs`, in that order. A training step needs
#' only the sampled indices from R: a captured function can gather and slice the batch itself.
#'
#' @section Methods:
#' * `$add(obs, act, reward, terminated, truncated, next_obs)` stores one step of all environments.
#'   Here **environments are rows**: `obs` is `[n_envs, obs_dim]`. A vector is filled into that
#'   shape by column. A refused call changes nothing.
#' * `$sample(batch, beta = 0.4)` gives `list(idx, weights)`: slots counted from 0, drawn as by
#'   `sample.int(size, batch, replace = TRUE)` with weights of 1, or by the [ag_per_sampler()].
#' * `$gather(idx)` gives those transitions as a tensor. To record it, list `$buf` in `params`.
#' * `$field(x, field)` takes one field's rows from that tensor, and `$slice(x, fields)` those of
#'   several neighbouring fields.
#' * `$update_priorities(idx, td_errors)` sets priorities.
#' * `$full()` tells whether every slot is filled. `$free()` releases the memory.
#' * `$save(path, chunk = 65536)` writes a file, with the transitions in single precision. What is
#'   at `path` stays there until the new file is whole.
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
  self <- list2env(lapply(sizes, as.integer), parent = emptyenv())
  self$buf <- ag_buffer(2 * obs_dim + act_dim + 3, capacity)
  self$sampler <- if (prioritized) ag_per_sampler(capacity, alpha, eps)
  self$layout <- transition_layout(self$obs_dim, self$act_dim)
  self$pos <- self$size <- 0L
  self$episode_start <- rep(NA_integer_, capacity)
  self$cur_start <- rep(NA_integer_, n_envs)

  self$add <- function(obs, act, reward, terminated, truncated, next_obs) {
    parts <- list(obs, act, reward, terminated, truncated, next_obs)
    invisible(.Call(ffi_transitions_add, self, parts))
  }
  self$sample <- function(batch, beta = 0.4) .Call(ffi_transitions_sample, self, batch, beta)
  self$gather <- function(idx) ag_get_rows(self$buf %||% stop_replay_freed(), idx)
  self$field <- function(x, field) {
    field_rows(self$layout, x, check(is_one_string(field), field, "one field's name"))
  }
  self$slice <- function(x, fields) field_rows(self$layout, x, fields)
  self$update_priorities <- function(idx, td_errors) {
    sampler <- self$sampler %||% stop_argument("the replay buffer is not prioritized")
    update_sampler(sampler, idx, td_errors)
    invisible(self)
  }
  self$full <- function() self$size == self$capacity
  self$free <- function() {
    if (!is.null(self$buf)) ag_buffer_free(self$buf)
    self$buf <- NULL
    invisible(self)
  }
  self$save <- function(path, chunk = 65536L) save_replay_buffer(self, path, chunk)
  class(self) <- "ag_replay_buffer"
  self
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
