#' Train many networks as one
#'
#' A population is one model whose tensors hold a matrix for each of `n` members, such as seeds or
#' hyperparameter settings. Code written for one network trains them all, in the same kernels: every
#' op works member by member, and a tensor without members is shared by all. So a loss has a value
#' for each member, gradients are clipped member by member, and an optimizer's `lr` and other
#' numbers may be vectors of length `n`, as may a scheduler's rates and `gamma`.
#'
#' In R, a tensor with members is an array `[rows, columns, n]`: that is what `dim()`, `$data` and
#' captured functions give, and what `ag_tensor()` and captured functions take. A number for each
#' member is `array(values, c(1, 1, n))`. Buffers have no members; give each its own columns.
#' Convolutions, and attention over a batch, do not take members. Parameters with and without
#' members cannot be clipped by one norm.
#'
#' @param n The number of members.
#' @param make A function that builds one model. If it has an argument, that is the member's number.
#' @param model A population.
#' @param i A member's number, from 1.
#' @return `ag_population()` gives a model like those of `make`. `ag_member()` gives one member's
#'   state dict, for [ag_load_state_dict()].
#' @examples
#' nets <- ag_population(3, \() ag_sequential(ag_linear(1, 16, "tanh"), ag_linear(16, 1)))
#' optimizer <- optimizer_adam(nets$parameters(), lr = c(0.001, 0.01, 0.1))
#' step <- ag_capture_step(\(x) ag_mse_loss(nets$forward(x), sin(x)), optimizer = optimizer)
#' for (i in 1:100) loss <- step(x = t(seq(-2, 2, 0.1)))
#' best <- ag_member(nets, which.min(loss))
#' @export
ag_population <- function(n, make) {
  check(is_count(n), n, "a positive whole number")
  check(is.function(make), make, "a function")
  models <- lapply(seq_len(n), \(i) if (is.null(formals(make))) make() else make(i))
  tensors <- lapply(models, \(model) c(named_parameters(model), buffers_of(model)))
  shapes <- lapply(tensors, lapply, dim)
  for (i in seq_len(n)[-1L]) {
    if (!identical(shapes[[i]], shapes[[1L]])) {
      stop_shape("make gave member %d other parameters than member 1", i)
    }
  }
  ids <- vapply(unlist(tensors), \(tensor) tensor$id, 1L)
  if (length(unique(ids)) < n * length(unique(ids[seq_along(tensors[[1L]])]))) {
    stop_argument("make must build new parameters each time, but members share one")
  }
  if (any(lengths(shapes[[1L]]) > 2L)) stop_argument("make gave a model that has members already")
  stacks <- lapply(seq_along(shapes[[1L]]), function(k) {
    array(unlist(lapply(tensors, \(own) own[[k]]$data)), c(shapes[[1L]][[k]], n))
  })
  Map(function(tensor, stack) tensor$data <- stack, tensors[[1L]], stacks)
  models[[1L]]
}

#' @rdname ag_population
#' @export
ag_member <- function(model, i) {
  n <- most_members(named_parameters(model))
  check(is_count(i) && i <= n, i, sprintf("a member's number, from 1 to %.0f", n))
  own <- function(x) if (is.matrix(x)) x else matrix(x[, , i], nrow(x), ncol(x))
  state <- ag_state_dict(model)
  for (part in c("parameters", "buffers")) state[[part]] <- lapply(state[[part]], own)
  state
}

members_of <- function(x) sizes_of(x)[6L]

most_members <- function(tensors) max(1, vapply(tensors, members_of, 0))
