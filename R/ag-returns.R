#' Returns, advantages and n-step targets
#'
#' These turn the rewards of an agent's steps into the numbers that it learns from. The *value* of a
#' state is a network's estimate of the rewards that will follow it.
#' * `ag_discounted_returns()` gives each step's *return*: the sum of the rewards in the rest of its
#'   episode, each multiplied by `gamma` for every step that it is later.
#' * `ag_nstep_targets()` sums at most `n` rewards in that way, and adds the discounted value of the
#'   state after them.
#' * `ag_gae()` gives *advantages*: by how much each step did better than its value. These are
#'   generalized advantage estimates, and are not normalized.
#'
#' An episode is *terminated* if nothing follows it. It is *truncated* if it was only cut off, as at
#' a time limit; `next_values` then stands for what would have followed. A step that is both counts
#' as terminated.
#'
#' The layout is `[T, n_envs]`, for `T` steps: **time runs down the rows**. A vector of rewards is
#' one environment, and other vectors are filled into the shape of `rewards` by column.
#'
#' @section On tensors:
#' If `rewards` or `values` is a tensor, `ag_gae()` and `ag_discounted_returns()` compute on its
#' device, give constant tensors, and can be recorded by [ag_capture()]. Every other argument may
#' then be a tensor too. The values of tensors are not checked: any flag but 0 is true. Matrices are
#' computed in double precision on every device.
#'
#' @param rewards The reward of each step.
#' @param values The value of the state before each step.
#' @param terminated,truncated Whether each step ended its episode in that way; logical or 0/1.
#' @param next_values The value of the state after each step. `ag_nstep_targets()` reads it unless
#'   the step is terminated, and the others only if it is truncated. Elsewhere it may be `NA`.
#' @param last_value The value of the state after the last step; one, or one for each environment.
#' @param gamma The discount, from 0 to 1.
#' @param lambda The weight of later steps, from 0 (one step) to 1 (the whole episode).
#' @param turn_sign -1 where two players alternate, else 1; one, or one for each environment.
#' @param n The most rewards that a target sums.
#' @return `[T, n_envs]` matrices or tensors. `ag_gae()` gives a list of `advantages` and `returns`,
#'   which are the advantages plus `values`.
#' @examples
#' rewards <- c(1, 1, 1, 1)
#' terminated <- c(FALSE, TRUE, FALSE, FALSE)
#' ag_gae(rewards, values = c(2, 1, 3, 2), terminated, last_value = 1)
#' ag_discounted_returns(ag_tensor(rewards), terminated, gamma = 0.5)
#' ag_nstep_targets(rewards, next_values = c(1, NA, 2, 1), terminated, n = 2)
#' @export
ag_gae <- function(rewards, values, terminated, truncated = NULL, next_values = NULL,
                   last_value = 0, gamma = 0.99, lambda = 0.95, turn_sign = 1) {
  on_tensors <- is_tensor(rewards) || is_tensor(values)
  steps <- as_steps(rewards, terminated, truncated, next_values, on_tensors)
  values <- by_step(values, "values", dim(steps$rewards)[1:2], on_tensors)
  advantages <- estimate_advantages(steps, values, last_value, gamma, lambda, turn_sign, on_tensors)
  list(advantages = advantages, returns = advantages + values)
}

#' @rdname ag_gae
#' @export
ag_discounted_returns <- function(rewards, terminated, truncated = NULL, next_values = NULL,
                                  last_value = 0, gamma = 0.99, turn_sign = 1) {
  on_tensors <- is_tensor(rewards)
  steps <- as_steps(rewards, terminated, truncated, next_values, on_tensors)
  # Without values and with a lambda of 1, the advantage is the return.
  estimate_advantages(steps, NULL, last_value, gamma, 1, turn_sign, on_tensors)
}

#' @rdname ag_gae
#' @export
ag_nstep_targets <- function(rewards, next_values, terminated, truncated = NULL, gamma = 0.99,
                             n = 1L) {
  on_tensors <- is_recording()
  gamma <- as_share(gamma, "gamma", on_tensors)
  check(is_count(n), n, "a positive integer")
  steps <- as_steps(rewards, terminated, truncated, next_values, on_tensors, reads_all = TRUE)
  if (on_tensors) {
    return(tensor_nstep_targets(steps, gamma, n))
  }
  following <- replace(steps$next_values, steps$terminated != 0, 0)
  targets <- steps$rewards + gamma * following
  # Each round reaches one step further, from the steps that have so many before their end.
  goes_on <- steps$terminated + (steps$truncated %||% 0) == 0 & row(targets) < nrow(targets)
  open <- which(goes_on)
  reach <- 1L
  while (reach < n && length(open) > 0L) {
    targets[open] <- steps$rewards[open] + gamma * targets[open + 1L]
    open <- open[goes_on[open + reach]]
    reach <- reach + 1L
  }
  targets
}

# Each turn reaches one step further.
tensor_nstep_targets <- function(steps, gamma, n) {
  earlier <- nrow(steps$rewards) - 1
  following <- ag_where(steps$terminated, 0, steps$next_values)
  is_last <- seq_len(earlier + 1) > earlier
  has_ended <- ag_add(ag_add(steps$terminated, steps$truncated %||% 0), is_last)
  target_from <- \(later) ag_add(steps$rewards, ag_mul(gamma, later))
  further <- function(targets, ...) {
    next_targets <- padded(sliced(targets[[1L]], 1, 1, earlier), 1, 0, 1)
    list(list(target_from(ag_where(has_ended, following, next_targets))), list())
  }
  turns <- min(n - 1, earlier)
  if (turns == 0) {
    target_from(following)
  } else {
    looped(further, list(target_from(following)), list(), turns)$carries[[1L]]
  }
}

estimate_advantages <- function(steps, values, last_value, gamma, lambda, turn_sign, on_tensors) {
  envs <- ncol(steps$rewards)
  last_value <- by_environment(last_value, "last_value", "finite", envs, on_tensors, is.finite)
  turn_sign <- by_environment(turn_sign, "turn_sign", "1 or -1", envs, on_tensors, \(x) x^2 == 1)
  gamma <- as_share(gamma, "gamma", on_tensors)
  lambda <- as_share(lambda, "lambda", on_tensors)
  # In the order of src/nn/returns.h. What is missing is not read.
  operands <- list(
    steps$rewards, steps$terminated, steps$truncated %||% 0, steps$next_values %||% 0,
    values %||% 0, last_value, gamma * turn_sign, lambda
  )
  if (on_tensors) {
    axis_op("ag_gae", "OP_ADVANTAGES", operands, 1L)
  } else {
    .Call(ffi_advantages, operands)
  }
}

# ---- Arguments ----

# The arguments that have an entry for each step, checked as far as they are not tensors.
as_steps <- function(rewards, terminated, truncated, next_values, on_tensors, reads_all = FALSE) {
  rewards <- by_step(rewards, "rewards", NULL, on_tensors)
  shape <- dim(rewards)[1:2]
  if (any(shape == 0L)) stop_shape("rewards is %s (time x envs): no steps", shape_text(rewards))
  terminated <- flags_by_step(terminated, "terminated", shape, on_tensors)
  if (!is.null(truncated)) truncated <- flags_by_step(truncated, "truncated", shape, on_tensors)
  if (reads_all || !is.null(next_values)) {
    next_values <- by_step(next_values, "next_values", shape, on_tensors, allows_na = TRUE)
  }
  if (reads_all || !is.null(truncated)) {
    check_next_values(next_values, if (reads_all) 1 else truncated, terminated)
  }
  list(rewards = rewards, terminated = terminated, truncated = truncated, next_values = next_values)
}

check_next_values <- function(next_values, wanted, terminated) {
  is_read <- if (is_tensor(wanted)) TRUE else wanted > if (is_tensor(terminated)) 0 else terminated
  if (is.null(next_values) && any(is_read)) stop_argument("truncated steps need next_values")
  if (is_tensor(next_values) || is_tensor(wanted) || is_tensor(terminated)) {
    return()
  }
  if (anyNA(next_values[is_read])) {
    at <- which(is.na(next_values) & is_read, arr.ind = TRUE)[1L, ]
    stop_argument("next_values is NA at step %d of environment %d, which reads it", at[1L], at[2L])
  }
}

# A double matrix or a constant tensor, of `shape` if that is given.
by_step <- function(x, name, shape, on_tensors, what = "numeric", allows_na = FALSE) {
  if (on_tensors && is_tensor(x)) {
    x <- ag_detach(x)
  } else {
    x <- plain_numbers(x)
    is_numeric <- is_numeric_data(x) || is_tensor(x) ||
      (is.data.frame(x) && all(vapply(x, is_numeric_data, NA)))
    check(is_numeric, x, what, name)
    x <- as_plain_matrix(x, name)
    if (!allows_na && anyNA(x)) stop_argument("%s contains NA", name)
  }
  sizes <- dim(x)[1:2]
  if (is.null(shape) || all(sizes == shape)) {
    return(x)
  }
  if (sizes[2L] != 1L || sizes[1L] != prod(shape)) {
    stop_shape("%s must be %dx%d (time x envs), not %s", name, shape[1L], shape[2L], shape_text(x))
  }
  if (is_tensor(x)) ag_reshape(x, shape[1L], shape[2L]) else array(x, shape)
}

flags_by_step <- function(x, name, shape, on_tensors) {
  flags <- by_step(x, name, shape, on_tensors, "logical or 0/1")
  if (!is.logical(x) && !is_tensor(flags) && any(is_bad <- flags != (flags > 0))) {
    stop_argument("%s must be logical or 0/1, not %s", name, describe(flags[is_bad][1L]))
  }
  flags
}

# A number, or a row with one for each environment.
by_environment <- function(x, name, what, envs, on_tensors, is_valid) {
  if (is_tensor(x) && !on_tensors) x <- as.matrix(x)
  count <- if (is_tensor(x)) nrow(x) * ncol(x) else length(x)
  fits <- count %in% c(1L, envs) && (is_tensor(x) || (are_numbers(x) && all(is_valid(x))))
  check(fits, x, sprintf("%s: one number, or one per environment (%d)", what, envs), name)
  if (is_tensor(x)) {
    ag_reshape(ag_detach(x), 1, count)
  } else if (count == 1L) {
    as.double(x)
  } else {
    matrix(as.double(x), 1L)
  }
}

as_share <- function(x, name, on_tensors = FALSE) {
  if (on_tensors && is_tensor(x) && length(x) == members_of(x)) {
    return(ag_detach(x))
  }
  if (is_tensor(x) && length(x) == 1L) x <- as.double(x)
  as.double(check(is_share(x), x, "a number in [0, 1]", name))
}
