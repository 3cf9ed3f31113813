# A replay buffer's methods in tensor ops, which a recording can hold.

# What an object keeps for programs. No probe reaches it, so it can be filled while one is recorded.
program_state <- function(object) {
  if (!exists(".for_programs", object, inherits = FALSE)) {
    object$.for_programs <- new.env(parent = emptyenv())
  }
  peek(object, ".for_programs")
}

# The parts of `$add()` as tensors with a column for each transition. Members are more environments.
parts_as_columns <- function(memory, parts) {
  widths <- memory$layout$n
  members <- most_members(Filter(is_tensor, parts))
  tensors <- Map(\(part, name) tensors_in(part, name)[[1L]], parts, names(widths))
  count <- max(vapply(tensors, \(part) nrow(part) * ncol(part), 0) / widths)
  are_columns <- is_tensor(parts[[3L]]) && nrow(parts[[3L]]) == 1L
  if ((count * members) %% memory$n_envs != 0 || count == 0 || count * members > memory$capacity) {
    stop_shape(
      "shapes do not match: %s transitions are not whole steps of %d environments within %d slots",
      format(count * members), memory$n_envs, memory$capacity
    )
  }
  Map(tensors, widths, names(widths), f = function(part, width, name) {
    sizes <- dim(part)[1:2]
    as_given <- all(sizes == c(width, count)) && (are_columns || width != count)
    part <- if (as_given) {
      part
    } else if (prod(sizes) == 1 && width == 1) {
      expanded(part, c(1, count))
    } else if (all(sizes == c(count, width)) || all(sizes == c(count * width, 1))) {
      t(ag_reshape(part, count, width))
    } else {
      stop_shape("shapes do not match: %s is %s, not %.0fx%d", name, shape_text(part), count, width)
    }
    if (members > 1) part <- with_no_grad(part + zeros(1, 1, members))
    members_side_by_side(ag_detach(part))
  })
}

# The slots `offset` after `first`, in a ring. No sum passes its size, so none overflows.
ring_slots <- function(first, offset, size) integer_remainder(first %.-% size %.+% offset, size)

counted_up <- function(count, more, most) integer_minimum(count, most - more) %.+% more

record_transitions <- function(memory, parts) {
  table <- table_of(memory)
  capacity <- memory$capacity
  count <- ncol(parts[[1L]])
  for (at in 4:5) {
    if (!is_logical(parts[[at]])) {
      is_bad <- parts[[at]] != (parts[[at]] > 0)
      stop_where(is_bad, "$add", paste(names(memory$layout$n)[at], "must be logical or 0/1"))
    }
  }
  pos <- field_tensor(memory, "pos", c("state", "whole"))
  size <- field_tensor(memory, "size", c("state", "whole"))
  slots <- ring_slots(pos, positions_along(count, 2L), capacity)
  ag_set_rows(table, slots, joined(unname(parts), 1L))
  record_episodes(memory, slots, parts[[4L]] + parts[[5L]] > 0)
  if (!is.null(memory$sampler)) add_slots(memory$sampler, slots)
  assign_tensor(pos, ring_slots(pos, count, capacity))
  assign_tensor(size, counted_up(size, count, capacity))
}

# `$episode_start` is too long to pass through each run. The program keeps a copy, from which R
# takes the slots that were filled.
record_episodes <- function(memory, slots, is_done) {
  state <- program_state(memory)
  if (is.null(state$starts)) {
    state$starts <- integer_constant(integer(memory$capacity), c(1, memory$capacity))
    state$filled <- 0L
  }
  by_step <- \(x) ag_reshape(x, memory$n_envs, -1)
  steps <- ncol(slots) / memory$n_envs
  running <- field_tensor(memory, "cur_start", c("state", "whole", "NA"), rows = memory$n_envs)
  starts <- ag_where(running < 0, by_step(slots)[, 1L], running)
  if (steps > 1) {
    goes_on <- cbind(0, !by_step(is_done)[, -steps])
    age <- scanned(goes_on, goes_on, 2L) # in steps, since the episode's first in this call
    first <- t(positions_along(steps, 2L) %.-% age)
    starts <- t(gathered(t(joined(list(starts, by_step(slots)[, -1L]), 2L)), first, 1L))
  }
  assign_columns(state$starts, slots, ag_reshape(starts, 1, -1))
  assign_tensor(running, ag_where(by_step(is_done)[, steps], -1, starts[, steps]))
  filled <- field_tensor(state, "filled", c("state", "whole"))
  assign_tensor(filled, counted_up(filled, ncol(slots), memory$capacity))
  after_each_run(catch_up_episodes, memory)
}

catch_up_episodes <- function(memory) {
  state <- memory$.for_programs
  if (state$filled > 0L) {
    slots <- (memory$pos - seq_len(state$filled)) %% memory$capacity
    memory$episode_start[slots + 1L] <- as.integer(take_columns(state$starts, slots))
    state$filled <- 0L
  }
}

check_batch <- function(batch) check(is_count(batch), batch, "a positive integer")

stop_where_empty <- function(is_empty) {
  stop_where(is_empty, "$sample", "there is nothing to draw: every slot is empty")
}

# A uniform number has 23 bits, too few for a large memory. So one picks a slot roughly, and a
# second moves on from there by up to 2^20.
record_uniform_draws <- function(memory, batch) {
  size <- as_integers(field_tensor(memory, "size", "whole") %||% memory$size)
  stop_where_empty(size == 0)
  draws <- random_tensor(ag_key(), "uniform", check_batch(batch), 2L)
  below <- \(limit, column) integer_minimum(as_integers(draws[, column] * limit), limit %.-% 1)
  idx <- ring_slots(below(size, 1L), below(integer_minimum(size, 2^20), 2L), size)
  list(idx = idx, weights = expanded(1, batch))
}

# The transitions at `idx`, each joined to the next of its environment for up to `n` steps.
transitions_ahead <- function(memory, idx, n, gamma) {
  check(is_count(n), n, "a positive integer")
  gamma <- as_share(gamma, "gamma", on_tensors = TRUE)
  pos <- if (is_recording()) field_tensor(memory, "pos", "whole") else as_integers(memory$pos)
  slots <- ag_reshape(as_integers(idx), 1, -1)
  later <- ring_slots(pos, (memory$capacity - 1) %.-% slots, memory$capacity) # added since
  first <- memory$gather(slots)
  ends <- c("terminated", "truncated", "next_obs")
  ahead <- function(now, sequences, turn) {
    goes_on <- now$later >= memory$n_envs & ag_sum(now$end[1:2, ], dim = 2L) == 0
    slots <- ag_where(goes_on, ring_slots(now$slots, memory$n_envs, memory$capacity), now$slots)
    next_ones <- memory$gather(slots)
    list(list(
      slots = slots, later = ag_where(goes_on, now$later %.-% memory$n_envs, now$later),
      end = memory$slice(next_ones, ends),
      reward = now$reward + ag_where(goes_on, now$discount * memory$field(next_ones, "reward"), 0),
      discount = ag_where(goes_on, now$discount * gamma, now$discount)
    ), list())
  }
  now <- list(
    slots = slots, later = later, end = memory$slice(first, ends),
    reward = memory$field(first, "reward"), discount = 0 * slots + gamma
  )
  if (n > 1) now <- looped(ahead, now, list(), min(n, memory$capacity) - 1)$carries
  list(
    transitions = rbind(memory$slice(first, c("obs", "act")), now$reward, now$end),
    discount = now$discount
  )
}

as_exact_tensor <- function(x) if (is_tensor(x)) x else ag_tensor(x, dtype = "f32")
