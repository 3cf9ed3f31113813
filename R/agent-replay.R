# What DQN, SAC and TD3 share: a memory of transitions, and the rhythm of playing and learning.

# `update(batch, replay)` learns from one batch, and gives its losses.
off_policy_learner <- function(task, parts, update) {
  replay <- new_replay(task)
  steps <- max(1, round(task$every / task$envs))
  updates <- max(1, round(task$envs / task$every))
  list(
    parts = c(parts, list(replay = replay)), steps = steps,
    turns = ceiling(200 / (steps * task$envs)),
    warmup = max(task$warmup, (task$n_steps %||% 1) * task$envs),
    remember = \(played) replay$add(played),
    after_turn = function(played) {
      replay$add(played)
      learn <- \() update(replay$sample(), replay)
      # Threads share out the members of a loop, unless it writes to what they have in common.
      if (updates * task$members == 1) {
        learn()
      } else {
        ag_scan(\(carry, i) list(y = learn()), NULL, n = updates)$y
      }
    }
  )
}

# A ring of transitions for each member, side by side in one buffer.
new_replay <- function(task) {
  capacity <- task$capacity
  widths <- c(
    seen = task$inputs, action = task$actions$rows, reward = 1, terminated = 1, ended = 1,
    following = task$inputs, legal_following = if (task$has_legal) score_count(task$actions)
  )
  rows <- split(seq_len(sum(widths)), factor(rep(names(widths), widths), names(widths)))
  table <- ag_buffer(sum(widths), capacity * task$members)
  priorities <- if (isTRUE(task$prioritized)) ag_buffer(1, capacity * task$members)
  first <- ag_tensor(member_array((seq_len(task$members) - 1) * capacity, 1, 1, task$members))
  position <- ag_tensor(0)
  size <- ag_tensor(0)
  highest <- ag_tensor(member_array(1, 1, 1, task$members))
  # Where the transition lies that was added so many before the next.
  slot <- \(back) first + (position - back) %% capacity
  transitions <- function(back) {
    columns <- ag_get_rows(table, slot(back))
    lapply(rows, \(own) columns[own, ])
  }

  list(
    rings = list(table = table, priorities = priorities), shared = list(
      position = position, size = size
    ),
    constants = list(first), highest = highest,
    add = function(played) {
      count <- ncol(played$reward)
      slots <- slot(-t(seq_len(count) - 1))
      ag_set_rows(table, slots, do.call(rbind, unname(played[names(rows)])))
      if (!is.null(priorities)) ag_set_rows(priorities, slots, highest + 0 * slots)
      position$data <- (position + count) %% capacity
      size$data <- ag_minimum(size + count, capacity)
      NULL
    },
    sample = function() {
      too_new <- ((task$n_steps %||% 1) - 1) * task$envs
      draws <- ag_rand(
        ag_key(), "uniform", c(if (is.null(priorities)) 1 else 8, task$batch, task$members)
      )
      back <- size - floor(draws * (size - too_new) * (1 - 2^-23))
      picked <- if (is.null(priorities)) {
        list(back = back, weights = 1)
      } else {
        by_priority(back, \(back) ag_get_rows(priorities, slot(back)))
      }
      c(steps_ahead(task, \(steps) transitions(picked$back - steps * task$envs)), picked)
    },
    prioritize = function(batch, errors) {
      if (is.null(priorities)) {
        return()
      }
      new <- (abs(errors) + 1e-3)^0.6
      ag_set_rows(priorities, slot(batch$back), new)
      highest$data <- ag_maximum(0.99 * highest, ag_max(t(new)))
    }
  )
}

# Picks one of the candidates in each column in proportion to its priority. That needs no tree of
# sums, and the weights undo half of the bias.
by_priority <- function(candidates, priority_of) {
  priorities <- ag_reshape(priority_of(ag_reshape(candidates, 1, -1)), nrow(candidates), -1)
  picked <- ag_sample_categorical(log(priorities), ag_key())
  ratio <- ag_mean(priorities, dim = 2L) / ag_gather(priorities, picked)
  list(back = ag_gather(candidates, picked), weights = sqrt(ratio))
}

# Joins each transition to those that follow in its episode, up to `n_steps`. The value of
# `following` then counts by `discount`.
steps_ahead <- function(task, ahead) {
  batch <- ahead(0)
  batch$reward <- task$rewards$scaled(batch$reward, batch$terminated)
  batch$discount <- task$gamma * (1 - batch$terminated)
  for (step in seq_len((task$n_steps %||% 1) - 1)) {
    later <- ahead(step)
    later$reward <- batch$reward + batch$discount *
      task$rewards$scaled(later$reward, later$terminated)
    later$discount <- batch$discount * task$gamma * (1 - later$terminated)
    taken <- setdiff(names(batch), c("seen", "action"))
    batch[taken] <- Map(ag_where, list(batch$ended), batch[taken], later[taken])
  }
  batch[c("seen", "following")] <- lapply(batch[c("seen", "following")], task$observations$scaled)
  batch
}
