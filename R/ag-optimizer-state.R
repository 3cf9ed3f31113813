# An optimizer's state as a plain list, which users keep in their files.

optimizer_state_format <- "ggmlR.ag_opt_state"

state_column <- function(optimizer, name) match(name, optimizer_types[[optimizer$.type]]$states)

states_in_use <- function(optimizer) {
  states <- optimizer_types[[optimizer$.type]]$states
  has_options <- optimizer$.type == "rmsprop"
  if (has_options) states[c(TRUE, any(optimizer$momentum > 0), optimizer$centered)] else states
}

# One matrix for each parameter. The engine makes a state's tensor only when it first needs it.
state_values <- function(optimizer, name) {
  Map(
    \(parameter, kept) if (is.null(kept)) array(0, dim(parameter)) else as.matrix(kept),
    optimizer$params, optimizer$.kept[, state_column(optimizer, name)]
  )
}

# The f32 copy of a weight in half precision, except where the weight has been written since.
master_value <- function(parameter, master) {
  if (is.null(master) || parameter$device != "gpu" || parameter$dtype == "f32") {
    return(NULL)
  }
  weight <- as.matrix(parameter)
  rounded <- as.matrix(ag_tensor(master, "gpu", parameter$dtype))
  ifelse(rounded == weight, as.matrix(master), weight)
}

optimizer_state <- function(optimizer) {
  if (optimizer$accum_count > 0L) {
    warn_of("left_out", "the state is taken mid-accumulation, without the gradients so far")
  }
  masters <- Map(master_value, optimizer$params, optimizer$.kept[, kept_columns[["master"]]])
  list(
    format = optimizer_state_format,
    version = 1L,
    type = optimizer$.type,
    t = as.integer(optimizer$t),
    accum_count = as.integer(optimizer$accum_count),
    names = names(optimizer$params),
    slots = sapply(states_in_use(optimizer), state_values, optimizer = optimizer, simplify = FALSE),
    master = if (optimizer$.type != "sgd" || any(lengths(masters) > 0L)) masters,
    hyper = hyperparameters(optimizer)
  )
}

check_state_header <- function(optimizer, state) {
  if (!is.list(state) || !identical(state[["format"]], optimizer_state_format)) {
    stop_argument("state is not an optimizer state, but %s", describe(state))
  }
  check_not_newer(state[["version"]], 1, "state")
  if (!isTRUE(state[["version"]] == 1)) {
    stop_argument("unsupported state version %s", describe(state[["version"]]))
  }
  if (!identical(state[["type"]], optimizer$.type)) {
    stop_argument("state is for a %s optimizer, not %s", toString(state[["type"]]), optimizer$.type)
  }
  has_steps <- are_counts(state[["t"]], c(1, most_members(optimizer$params)), 0)
  if (!has_steps || !is_count(state[["accum_count"]], 0)) {
    stop_argument("the state's t and accum_count are not counts")
  }
}

check_state_values <- function(values, name, params, may_lack = FALSE) {
  if (length(values) != length(params)) {
    stop_argument(
      "state has %s for %d parameters, optimizer has %d", name, length(values), length(params)
    )
  }
  labels <- sprintf("%s of parameter %s", name, parameter_labels(params))
  for (i in seq_along(params)) {
    value <- values[[i]]
    if (may_lack && is.null(value)) next
    label <- labels[i]
    if (shape_text(value) != shape_text(params[[i]])) {
      stop_shape("%s has shape %s, not %s", label, shape_text(value), shape_text(params[[i]]))
    }
    check_loadable(if (are_numbers(value)) value else NA, label, "is not finite")
  }
}

warn_of_hyperparameters <- function(optimizer, saved) {
  current <- hyperparameters(optimizer)
  names <- union(names(current), names(saved))
  pairs <- sapply(names, simplify = FALSE, function(name) {
    list(current = current[[name]] %||% 0, state = saved[[name]] %||% 0)
  })
  changed <- Filter(\(pair) !isTRUE(all.equal(pair$current, pair$state)), pairs)
  if (length(saved) > 0L && length(changed) > 0L) {
    warning(warningCondition(
      paste("hyperparameters that differ are NOT restored:", toString(names(changed))),
      changed = changed, class = c("ggmlR_opt_hyper_warning", warning_classes("ignored"))
    ))
  }
}

# `values` is like `.kept`. A tensor that exists is written in place, so that recordings stay valid,
# and with zeros if it has no value. Nothing changes unless everything does.
set_kept <- function(optimizer, values, ...) {
  kept <- optimizer$.kept
  owners <- optimizer$params[row(kept)]
  is_given <- !vapply(values, is.null, NA)
  is_held <- vapply(kept, is_tensor, NA)
  for (i in which(is_given & !is_held)) {
    kept[[i]] <- ag_tensor(values[[i]], owners[[i]]$device, "f32")
  }
  kept[!is_held & !is_given] <- list(NULL)
  is_master <- is_given & col(kept) == kept_columns[["master"]]
  suspendInterrupts({
    write_together(c(kept[is_held], owners[is_master]), c(values[is_held], values[is_master]))
    list2env(list(.kept = kept, .seen = NULL, ...), optimizer)
  })
}

load_optimizer_state <- function(optimizer, state) {
  check_state_header(optimizer, state)
  params <- optimizer$params
  check(is.list(state[["slots"]]), state[["slots"]], "a list", "the state's slots")
  states <- optimizer_types[[optimizer$.type]]$states
  # A state that was not in use when the list was made starts at zero.
  required <- if (optimizer$.type == "rmsprop") states[1L] else states
  given <- union(required, intersect(states, names(state$slots)))
  for (name in given) check_state_values(state$slots[[name]], name, params)
  sides <- list(state[["names"]], names(params))
  if (all(lengths(sides) > 0L) && !identical(sides[[1L]], sides[[2L]])) {
    sides <- vapply(sides, toString, "")
    stop_argument("names differ: the state has %s, the optimizer %s", sides[1L], sides[2L])
  }
  masters <- if (length(state[["master"]]) > 0L) state$master else vector("list", length(params))
  check_state_values(masters, "master", params, may_lack = TRUE)
  warn_of_hyperparameters(optimizer, as.list(state[["hyper"]]))

  values <- array(list(), dim(optimizer$.kept))
  for (name in given) values[, match(name, states)] <- state$slots[[name]]
  values[, kept_columns[["master"]]] <- masters
  set_kept(optimizer, values, t = as.integer(state$t), accum_count = as.integer(state$accum_count))
  invisible(TRUE)
}

reset_optimizer <- function(optimizer) {
  set_kept(optimizer, array(list(), dim(optimizer$.kept)), t = 0L, accum_count = 0L)
}
