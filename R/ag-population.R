#' Train many networks as one
#'
#' One small network leaves most of a processor idle. A *population* trains `n` networks of the same
#' shape together, such as for several seeds or settings. Each is a *member*.
#'
#' The population is one model, whose tensors hold a matrix for each member. So code written for one
#' network trains them all: every op works member by member, and a tensor without members is shared
#' by all. A loss has a value for each member, and gradients are clipped for each. An optimizer's
#' `lr` and other numbers may be vectors of length `n`, as may a scheduler's rates and `gamma`.
#'
#' In R, a tensor with members is an array `[rows, columns, n]`: that is what `dim()`, `$data` and
#' captured functions give, and what `ag_tensor()` and captured functions take. A number for each
#' member is `array(values, c(1, 1, n))`. Buffers have no members; give each its own columns.
#' The members' layers must have the same settings, such as a dropout rate. Parameters with and
#' without members cannot be clipped by one norm.
#'
#' When gradients are clipped, a member whose norm is not finite skips its step, and a warning names
#' it. The others go on. An optimizer's `$t` then has a count for each member.
#'
#' @param n The number of members.
#' @param make A function that builds one model. If it has an argument, that is the member's number.
#' @param model A population.
#' @param i A member's number, from 1.
#' @param value A state dict, or a model without members, for member `i` to become. What an
#'   optimizer keeps for that member stays as it is.
#' @return `ag_population()` gives a model like those of `make`. `ag_member()` gives one member's
#'   state dict, for [ag_load_state_dict()].
#' @examples
#' nets <- ag_population(3, \() ag_sequential(ag_linear(1, 16, "tanh"), ag_linear(16, 1)))
#' optimizer <- optimizer_adam(nets$parameters(), lr = c(0.001, 0.01, 0.1))
#' step <- ag_capture_step(\(x) ag_mse_loss(nets$forward(x), sin(x)), optimizer = optimizer)
#' for (i in 1:100) loss <- step(x = t(seq(-2, 2, 0.1)))
#' best <- ag_member(nets, which.min(loss))
#' ag_member(nets, which.max(loss)) <- best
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
  check_same_settings(models)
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

# The plain values among the fields of a model's layers, and the variables of their `forward`.
settings_of <- function(model) {
  lapply(c(list(model = model), layers_in(model)), function(layer) {
    home <- if (is_layer(layer)) environment(layer[["forward"]])
    variables <- if (!is.null(home)) intersect(names_in_code(layer[["forward"]]), ls(home))
    fields <- if (is.environment(layer)) plain_fields(layer) else names(layer)
    values <- c(
      sapply(fields, \(name) layer[[name]], simplify = FALSE),
      if (inherits(layer, "ag_linear")) home$self,
      if (length(variables) > 0L) mget(setdiff(variables, names(formals(layer[["forward"]]))), home)
    )
    structure(Filter(is.atomic, values), is_ours = inherits(layer, c("ag_layer", "ag_linear")))
  })
}

first_difference <- function(a, b) {
  Find(\(name) !identical(a[[name]], b[[name]]), union(names(a), names(b)))
}

# The population is built from the first member, with the tensors of all. So a setting in which
# another member differs would be lost. Only our own layers are checked, since a field of a user's
# layer may not matter.
check_same_settings <- function(models) {
  first <- settings_of(models[[1L]])
  for (i in seq_along(models)[-1L]) {
    other <- settings_of(models[[i]])
    layer <- first_difference(first, other)
    if (is.null(layer)) next
    setting <- first_difference(first[[layer]], other[[layer]])
    text <- "make gave member %d another %s in %s than member 1, but only tensors can differ"
    if (!isFALSE(attr(first[[layer]], "is_ours"))) {
      stop_argument(text, i, setting %||% "layer", layer)
    }
    return(warn_of("no_effect", text, i, setting %||% "layer", layer))
  }
}

check_member <- function(model, i) {
  n <- most_members(named_parameters(model))
  check(is_count(i) && i <= n, i, sprintf("a member's number, from 1 to %.0f", n))
}

#' @rdname ag_population
#' @export
ag_member <- function(model, i) {
  check_member(model, i)
  own <- function(x) if (is.matrix(x)) x else matrix(x[, , i], nrow(x), ncol(x))
  state <- ag_state_dict(model)
  for (part in c("parameters", "buffers")) state[[part]] <- lapply(state[[part]], own)
  state
}

#' @rdname ag_population
#' @export
`ag_member<-` <- function(model, i, value) {
  check_member(model, i)
  if (!is.null(parameter_lister(value))) value <- ag_state_dict(value)
  check(is.list(value) && is.list(value[["parameters"]]), value, "a state dict or a model")
  own <- ag_member(model, i)
  values <- c(
    matched_values(own$parameters, value$parameters, strict = TRUE),
    matched_statistics(own$buffers, value[["buffers"]], strict = TRUE)
  )
  tensors <- c(named_parameters(model), buffers_of(model))[names(values)]
  write_together(tensors, Map(tensors, values, f = function(tensor, new) {
    is_shared <- members_of(tensor) == 1
    replace(as.matrix(tensor), (if (is_shared) 0 else i - 1) * length(new) + seq_along(new), new)
  }))
  model
}
