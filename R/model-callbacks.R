#' Callbacks and learning-rate schedules
#'
#' A callback is a list with any of the functions `on_train_begin(logs, state)`,
#' `on_epoch_begin(epoch, logs, state)`, `on_epoch_end(epoch, logs, state)` and
#' `on_train_end(logs, state)`. At an epoch's end, `logs` has that epoch's entries of the history.
#'
#' `state` is an environment with
#' * `stop`: set it to `TRUE` to end the fit. The other callbacks still see the epoch's end;
#' * `nepoch`, the number of the last epoch;
#' * `lr_ud`, for `ggml_opt_get_lr()` and `ggml_opt_set_lr()`;
#' * `get_weights()` and `set_weights(weights)`, as in [ggml_get_weights()];
#' * `model()`, which gives the model so far, for a checkpoint that a fit can resume from.
#'
#' The built-in callbacks start afresh in each fit, unless it is resumed. A fit that resumes from
#' a checkpoint first runs the callbacks that came after the one that took it, so their order does
#' not matter. The schedules act on the optimizer in use.
#'
#' @param monitor The name of an entry of the history, or Keras's name for it, such as `"loss"` or
#'   `"val_acc"`. If it is missing, the callback warns and does nothing.
#' @param patience How many epochs in a row without improvement make the callback act.
#' @param min_delta An improvement must be larger than this.
#' @param mode Whether to seek the `"min"` or the `"max"`. `"auto"` seeks the minimum of a loss or
#'   of an error such as `"val_mae"`.
#' @param restore_best_weights Whether the fit ends with the weights of its best epoch.
#' @param step_size,gamma The rate is multiplied by `gamma` after every `step_size` epochs.
#' @param eta_min,T_max The rate follows half a cosine, down to `eta_min` after `T_max` epochs; by
#'   default, those of the fit.
#' @param factor,min_lr On a plateau the rate is multiplied by `factor`, but not to below `min_lr`;
#'   a rate that is lower already stays.
#' @param lr_ud `state$lr_ud`.
#' @param adamw_lr,sgd_lr The new rate of each optimizer; `NA` keeps it.
#' @return A callback. `ggml_opt_get_lr()` gives `c(adamw = , sgd = )`.
#' @examples
#' callbacks <- list(
#'   ggml_schedule_cosine_decay(),
#'   ggml_callback_early_stopping(patience = 3, restore_best_weights = TRUE)
#' )
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.02)
#' ggml_fit(model, iris[1:4], iris$Species, 10, validation_split = 0.2, callbacks = callbacks)
#' @export
ggml_callback_early_stopping <- function(monitor = "val_loss", patience = 5, min_delta = 0,
                                         mode = "auto", restore_best_weights = FALSE) {
  judge <- plateau_judge(monitor, patience, min_delta, mode)
  as_switch(restore_best_weights)
  memory <- new.env(parent = emptyenv())
  built_in_callback(
    paste("early stopping", monitor), memory,
    on_epoch_begin = function(epoch, logs, state) {
      # A resumed fit goes on from the last weights, unless the user has set others.
      if (!is.null(memory$last) && are_same_weights(state$get_weights(), memory$weights)) {
        state$set_weights(memory$last)
      }
      memory$last <- NULL
      memory$has_stopped <- FALSE
    },
    on_epoch_end = function(epoch, logs, state) {
      verdict <- judge(logs, memory)
      if (verdict == "improved" && restore_best_weights) memory$weights <- state$get_weights()
      if (verdict == "plateau") {
        say("Early stopping at epoch %d: the best %s was %.4g", epoch, monitor, memory$best)
        state$stop <- memory$has_stopped <- TRUE
      }
    },
    on_train_end = function(logs, state) {
      if (!is.null(memory$weights)) {
        if (!isTRUE(memory$has_stopped)) memory$last <- state$get_weights()
        state$set_weights(memory$weights)
      }
    }
  )
}

# But for running statistics, which a fit measures again as it ends.
are_same_weights <- function(a, b) {
  trained <- \(layer) if (is.list(layer)) layer[!startsWith(names(layer), "running_")] else layer
  identical(lapply(a, trained), lapply(b, trained))
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_step_decay <- function(step_size = 10, gamma = 0.1) {
  as_size(step_size)
  check_learning_rate(gamma)
  built_in_callback("step decay", NULL, on_epoch_begin = function(epoch, logs, state) {
    if (epoch > 1 && (epoch - 1) %% step_size == 0) {
      reduce_rate(state, epoch, gamma * rate_in_use(state))
    }
  })
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_cosine_decay <- function(eta_min = 0, T_max = NULL) { # nolint: object_name_linter.
  check_learning_rate(eta_min)
  check(is.null(T_max) || is_positive(T_max), T_max, "NULL or a positive number")
  memory <- new.env(parent = emptyenv())
  built_in_callback("cosine decay", memory, on_epoch_begin = function(epoch, logs, state) {
    memory$first_rate <- memory$first_rate %||% rate_in_use(state)
    share <- (1 + cos(pi * (epoch - 1) / T_max %||% state$nepoch)) / 2
    set_rate_in_use(state, eta_min + (memory$first_rate - eta_min) * share)
  })
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_reduce_on_plateau <- function(monitor = "val_loss", factor = 0.5, # nolint
                                            patience = 5, min_lr = 1e-7, min_delta = 1e-4,
                                            mode = "auto") {
  judge <- plateau_judge(monitor, patience, min_delta, mode)
  check(is_share(factor), factor, "a number in [0, 1]")
  check_learning_rate(min_lr)
  memory <- new.env(parent = emptyenv())
  built_in_callback(paste("plateau", monitor), memory, on_epoch_end = function(epoch, logs, state) {
    if (judge(logs, memory) == "plateau") {
      memory$waited <- 0L
      rate <- rate_in_use(state)
      if (rate > min_lr) reduce_rate(state, epoch, max(factor * rate, min_lr))
    }
  })
}

# Gives a function that says "improved", "waiting" or "plateau" of an epoch.
plateau_judge <- function(monitor, patience, min_delta, mode) {
  check(is_one_string(monitor), monitor, "one string")
  check(is_count(patience, 0) || identical(patience, Inf), patience, "a whole number or Inf")
  check(is_finite_number(min_delta), min_delta, "a finite number")
  mode <- one_of(mode, c("auto", "min", "max"))
  function(logs, memory) {
    key <- monitored_key(monitor, names(logs))
    value <- logs[[key]]
    if (!is_number(value)) {
      if (is.null(memory$has_warned)) warn_of_monitor(monitor, logs)
      memory$has_warned <- TRUE
      return("waiting")
    }
    is_error <- grepl("loss|(^|_)(mae|r?mse|error)$", key) && !endsWith(key, "accuracy")
    sign <- if (mode == "min" || (mode == "auto" && is_error)) -1 else 1
    if (is.null(memory$best) || isTRUE(sign * (value - memory$best) > min_delta)) {
      memory$best <- value
      memory$waited <- 0L
      return("improved")
    }
    memory$waited <- memory$waited + 1L
    if (memory$waited >= patience) "plateau" else "waiting"
  }
}

# Keras leaves out "train_", and has two names for some metrics.
monitored_key <- function(monitor, keys) {
  plain <- function(names) {
    endings <- c(acc = "accuracy", mean_absolute_error = "mae", mean_squared_error = "mse")
    for (long in names(endings)) {
      names <- sub(sprintf("(^|_)%s$", long), paste0("\\1", endings[[long]]), names)
    }
    names <- sub("(^|_)(binary|(sparse_)?categorical)_accuracy$", "\\1accuracy", names)
    sub("^train_", "", sub("(^|_)root_mse$", "\\1rmse", names))
  }
  c(intersect(monitor, keys), keys[plain(keys) == plain(monitor)], monitor)[1L]
}

warn_of_monitor <- function(monitor, logs) {
  warn_of(
    "monitor", "the monitor %s has no value, so its callback does nothing; this fit has %s%s",
    quoted(monitor), quoted(names(Filter(is_number, logs))),
    if (is_number(logs[["val_loss"]])) "" else ", and no validation"
  )
}

# Its `kind` finds it again in a resumed fit. Its `memory` is emptied when a fit begins, and saved
# with the model.
built_in_callback <- function(kind, memory, ...) {
  forget <- if (!is.null(memory)) {
    list(on_train_begin = \(...) rm(list = ls(memory), envir = memory))
  }
  structure(c(forget, list(...)), kind = kind, memory = memory)
}

# A user's own callback is known only by its place among the others of the user's.
callback_keys <- function(callbacks) {
  kinds <- vapply(callbacks, \(x) attr(x, "kind") %||% "", "", USE.NAMES = FALSE)
  make.unique(replace(kinds, kinds == "", paste("own of", sum(kinds == ""))))
}

callback_memories <- function(callbacks) {
  stats::setNames(lapply(callbacks, \(x) as.list(attr(x, "memory"))), callback_keys(callbacks))
}

# Release 0.9.0 kept them by position.
restore_callback_memories <- function(callbacks, resumed) {
  memories <- resumed$memories[callback_keys(callbacks)]
  if (length(resumed[["callbacks"]]) == length(callbacks)) memories <- resumed[["callbacks"]]
  for (i in which(lengths(memories) > 0L)) {
    memory <- attr(callbacks[[i]], "memory")
    if (!is.null(memory)) list2env(memories[[i]], memory)
  }
}

say <- function(format, ...) message(sprintf(format, ...))

# ---- Learning rates ----

#' @rdname ggml_callback_early_stopping
#' @export
ggml_opt_get_lr <- function(lr_ud) {
  rates <- object_in(lr_ud, "learning rate")
  replace(rates$values, rates$in_use, rates$optimizer$lr)
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_opt_set_lr <- function(lr_ud, adamw_lr = NA, sgd_lr = NA) {
  values <- ggml_opt_get_lr(lr_ud)
  if (!isTRUE(is.na(adamw_lr))) values[["adamw"]] <- check_learning_rate(adamw_lr)
  if (!isTRUE(is.na(sgd_lr))) values[["sgd"]] <- check_learning_rate(sgd_lr)
  rates <- object_in(lr_ud, "learning rate")
  rates$values <- values
  rates$optimizer$lr <- values[[rates$in_use]]
  invisible()
}

rate_in_use <- function(state) object_in(state$lr_ud, "learning rate")$optimizer$lr

set_rate_in_use <- function(state, rate) {
  optimizer <- object_in(state$lr_ud, "learning rate")$optimizer
  optimizer$lr <- rate
}

reduce_rate <- function(state, epoch, rate) {
  say("LR reduced to %.4g at epoch %d", rate, epoch)
  set_rate_in_use(state, rate)
}

# ---- Running them ----

callback_events <- c("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end")

as_callbacks <- function(callbacks) {
  if (any(names(callbacks) %in% callback_events)) callbacks <- list(callbacks)
  is_callback <- function(x) {
    is_handler <- \(event) is.null(x[[event]]) || is.function(x[[event]])
    (is.list(x) || is.environment(x)) && are_all(callback_events, is_handler)
  }
  holds <- is.null(callbacks) || (is.list(callbacks) && are_all(callbacks, is_callback))
  for (callback in check(holds, callbacks, "a list of callbacks, each a list of functions")) {
    events <- grep("^on_", names(callback), value = TRUE)
    unknown <- setdiff(if (length(events) > 0L) events else names(callback), callback_events)
    if (length(unknown) > 0L) {
      text <- "callbacks has %s, which is none of %s"
      stop_argument(text, quoted(unknown), quoted(callback_events))
    }
  }
  as.list(callbacks)
}

callback_state <- function(learner, last_epoch, current_model) {
  optimizer <- learner$optimizer
  rates <- c(adamw = optimizer$lr, sgd = optimizer$lr)
  list2env(parent = emptyenv(), list(
    stop = FALSE,
    nepoch = last_epoch,
    lr_ud = new_handle(
      "learning rate",
      optimizer = optimizer, in_use = optimizer$.type, values = rates
    ),
    get_weights = \() weight_arrays(learner$network),
    set_weights = \(weights) write_weight_arrays(learner$network, weights),
    model = current_model
  ))
}

# `state$.moment` says how far the callbacks have got with an epoch's event, for a checkpoint.
# Those whose keys are `skipped` have had their turn.
run_callbacks <- function(callbacks, event, state, ..., skipped = NULL) {
  keys <- callback_keys(callbacks)
  for (i in which(!keys %in% skipped)) {
    if (isTRUE(state$stop) && endsWith(event, "begin")) break
    if (startsWith(event, "on_epoch")) {
      state$.moment <- list(event = event, done = keys[1:i], waiting = keys[-(1:i)], logs = ..2)
    }
    if (!is.null(callbacks[[i]][[event]])) callbacks[[i]][[event]](..., state)
  }
  if (event == "on_epoch_end") state$.moment <- NULL
}
