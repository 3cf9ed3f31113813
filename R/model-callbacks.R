#' Callbacks and learning-rate schedules
#'
#' A callback is a list with any of the functions `on_train_begin(logs, state)`,
#' `on_epoch_begin(epoch, logs, state)`, `on_epoch_end(epoch, logs, state)` and
#' `on_train_end(logs, state)`. At an epoch's end, `logs` has that epoch's entries of the history.
#'
#' `state` is an environment with
#' * `stop`: set it to `TRUE` to end the fit at once;
#' * `nepoch`, the number of the last epoch;
#' * `lr_ud`, for `ggml_opt_get_lr()` and `ggml_opt_set_lr()`;
#' * `get_weights()` and `set_weights(weights)`, as in [ggml_get_weights()];
#' * `model()`, which gives the model so far, for a checkpoint that a fit can resume from.
#'
#' The built-in callbacks start afresh in each fit, unless it is resumed. The schedules act on the
#' optimizer in use.
#'
#' @param monitor The name of an entry of the history. Epochs in which it is missing are skipped.
#' @param patience How many epochs in a row without improvement make the callback act.
#' @param min_delta An improvement must be larger than this.
#' @param mode Whether to seek the `"min"` or the `"max"`. `"auto"` seeks the minimum of a loss or
#'   of an error such as `"val_mae"`.
#' @param restore_best_weights Whether the fit ends with the weights of its best epoch.
#' @param step_size,gamma The rate is multiplied by `gamma` after every `step_size` epochs.
#' @param eta_min,T_max The rate follows half a cosine, down to `eta_min` after `T_max` epochs; by
#'   default, those of the fit.
#' @param factor,min_lr On a plateau the rate is multiplied by `factor`, but not to below `min_lr`.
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
  remembering_callback(
    memory,
    on_epoch_end = function(epoch, logs, state) {
      verdict <- judge(logs, memory)
      if (verdict == "improved" && restore_best_weights) memory$weights <- state$get_weights()
      if (verdict == "plateau") {
        say("Early stopping at epoch %d: the best %s was %.4g", epoch, monitor, memory$best)
        state$stop <- TRUE
      }
    },
    on_train_end = function(logs, state) {
      if (!is.null(memory$weights)) state$set_weights(memory$weights)
    }
  )
}

#' @rdname ggml_callback_early_stopping
#' @export
ggml_schedule_step_decay <- function(step_size = 10, gamma = 0.1) {
  as_size(step_size)
  check_learning_rate(gamma)
  list(on_epoch_begin = function(epoch, logs, state) {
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
  remembering_callback(memory, on_epoch_begin = function(epoch, logs, state) {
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
  check_learning_rate(factor)
  check_learning_rate(min_lr)
  memory <- new.env(parent = emptyenv())
  remembering_callback(memory, on_epoch_end = function(epoch, logs, state) {
    if (judge(logs, memory) == "plateau") {
      memory$waited <- 0L
      reduce_rate(state, epoch, max(factor * rate_in_use(state), min_lr))
    }
  })
}

# Gives a function that says "improved", "waiting" or "plateau" of an epoch.
plateau_judge <- function(monitor, patience, min_delta, mode) {
  check(is_one_string(monitor), monitor, "one string")
  check(is_count(patience, 0) || identical(patience, Inf), patience, "a whole number or Inf")
  check(is_finite_number(min_delta), min_delta, "a finite number")
  mode <- one_of(mode, c("auto", "min", "max"))
  seeks_min <- mode == "min" || (mode == "auto" && grepl("loss|_(mae|r?mse|error)$", monitor))
  sign <- if (seeks_min) -1 else 1
  function(logs, memory) {
    value <- logs[[monitor]]
    if (!is_number(value)) {
      return("waiting")
    }
    if (is.null(memory$best) || isTRUE(sign * (value - memory$best) > min_delta)) {
      memory$best <- value
      memory$waited <- 0L
      return("improved")
    }
    memory$waited <- memory$waited + 1L
    if (memory$waited >= patience) "plateau" else "waiting"
  }
}

# A callback's `memory` is emptied when a fit begins, and saved when it ends.
remembering_callback <- function(memory, ...) {
  forget <- function(logs, state) rm(list = ls(memory), envir = memory)
  structure(list(on_train_begin = forget, ...), memory = memory)
}

callback_memories <- function(callbacks) lapply(callbacks, \(x) as.list(attr(x, "memory")))

restore_callback_memories <- function(callbacks, memories) {
  if (length(memories) != length(callbacks)) {
    return()
  }
  for (i in seq_along(callbacks)) {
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
  as.list(check(holds, callbacks, "a list of callbacks, each a list of functions"))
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

run_callbacks <- function(callbacks, event, state, ...) {
  for (callback in callbacks) {
    if (isTRUE(state$stop)) break
    if (!is.null(callback[[event]])) callback[[event]](..., state)
  }
}
