#' Optimizers
#'
#' An optimizer changes parameters in place, by their gradients, so as to lower a loss. If in doubt,
#' use `optimizer_adam()`.
#'
#' It is an environment. Each setting, such as `$lr`, is a field that you can assign. The next step
#' uses the new value, also in a step from [ag_capture_step()]. With weights stored in half
#' precision, it keeps an f32 copy of each, so that small steps add up.
#'
#' @section Methods:
#' * `$step(grads = NULL, lr = NULL)` updates from the result of [backward()], or else from each
#'   `$grad`. It skips a parameter that has no gradient, warns if none has one, and invisibly gives
#'   whether it updated. `lr` is the rate of this step alone: a number or a 1 x 1 tensor, which may
#'   have a value for each member of a population.
#' * `$zero_grad()` clears every `$grad` and drops the tape.
#' * `$state()` gives a plain list, and `$load_state(state)` restores it, so that training continues
#'   exactly. The settings are not restored: if they differ, it warns with the class
#'   `ggmlR_opt_hyper_warning`.
#'
#' `$params`, `$t`, `$accum_count` and the state (`$velocity`; `$m`, `$v`; `$square_avg`,
#' `$momentum_buffer`, `$grad_avg`) can be read.
#'
#' @param params A list of the parameters to train.
#' @param lr The learning rate. For an [ag_population()], it and the other numbers may be given for
#'   each member.
#' @param momentum The share of the previous direction that is kept.
#' @param beta1,beta2 Adam keeps moving averages of the gradient and of its square. These are the
#'   shares of each that a step keeps.
#' @param alpha The same for RMSprop's average of the square.
#' @param eps A step is divided by the root of that average square, plus this.
#' @param weight_decay AdamW shrinks each weight by `lr * weight_decay`; RMSprop adds
#'   `weight_decay * weight` to its gradient.
#' @param centered Whether RMSprop divides by the gradient's standard deviation instead.
#' @param accumulate_steps How many calls of `$step()` make one update. Each call's gradient counts
#'   once, whether or not `$zero_grad()` follows it.
#' @param average Whether that update takes the mean of their gradients, or the sum.
#' @return An optimizer.
#' @examples
#' w <- ag_param(c(0, 0))
#' optimizer <- optimizer_adam(list(w), lr = 0.1)
#' for (i in 1:200) {
#'   optimizer$step(backward(with_grad_tape(ag_mse_loss(w, c(1, 2)))))
#'   optimizer$zero_grad()
#' }
#' w
#' @export
optimizer_sgd <- function(params, lr = 0.01, momentum = 0.0, accumulate_steps = 1L,
                          average = TRUE) {
  new_optimizer("sgd", params, list(lr = lr, momentum = momentum), accumulate_steps, average)
}

#' @rdname optimizer_sgd
#' @export
optimizer_adam <- function(params, lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8,
                           accumulate_steps = 1L, average = TRUE) {
  settings <- list(lr = lr, beta1 = beta1, beta2 = beta2, eps = eps, weight_decay = 0)
  new_optimizer("adam", params, settings, accumulate_steps, average)
}

#' @rdname optimizer_sgd
#' @export
optimizer_adamw <- function(params, lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8,
                            weight_decay = 0.01, accumulate_steps = 1L, average = TRUE) {
  settings <- list(lr = lr, beta1 = beta1, beta2 = beta2, eps = eps, weight_decay = weight_decay)
  new_optimizer("adamw", params, settings, accumulate_steps, average)
}

#' @rdname optimizer_sgd
#' @export
optimizer_rmsprop <- function(params, lr = 0.01, alpha = 0.99, eps = 1e-8, weight_decay = 0,
                              momentum = 0, centered = FALSE, accumulate_steps = 1L,
                              average = TRUE) {
  settings <- list(
    lr = lr, alpha = alpha, eps = eps, weight_decay = weight_decay, momentum = momentum,
    centered = centered
  )
  new_optimizer("rmsprop", params, settings, accumulate_steps, average)
}

# The states are in the order that src/nn/optimizers.c gives them.
optimizer_types <- list(
  sgd = list(title = "SGD", states = "velocity"),
  adam = list(title = "Adam", states = c("m", "v")),
  adamw = list(title = "AdamW", states = c("m", "v"), parent = "ag_optimizer_adam"),
  rmsprop = list(title = "RMSprop", states = c("square_avg", "momentum_buffer", "grad_avg"))
)

# The columns of `.kept` after the three states: see src/r/optimizer.c.
kept_columns <- c(master = 4L, sum = 5L, has_sum = 6L)

check_setting <- function(value, name, members = 1) {
  if (members > 1 && is.double(value) && length(value) == members) {
    return(lapply(value, check_setting, name))
  }
  switch(name,
    centered = check(is_flag(value), value, "TRUE or FALSE", name),
    alpha = check(is_share(value), value, "in [0, 1]", name),
    beta1 = ,
    beta2 = check(is_share(value) && value < 1, value, "in [0, 1)", name),
    check(is_share(value) || is_positive(value), value, "non-negative and finite", name)
  )
}

new_optimizer <- function(type, params, settings, accumulate_steps, average) {
  check_parameters(params)
  Map(check_setting, settings, names(settings), most_members(params))
  check(is_count(accumulate_steps), accumulate_steps, "a positive integer")
  check(is_flag(average), average, "TRUE or FALSE")
  repeated <- duplicated(vapply(params, \(parameter) parameter$id, 1L))
  if (any(repeated)) {
    labels <- toString(parameter_labels(params)[repeated])
    warn_of("tied", "a parameter is listed more than once, and is kept once: %s", labels)
    params <- params[!repeated]
  }

  fields <- c(settings, list(
    params = params, t = 0L, accum_count = 0L, accumulate_steps = as.integer(accumulate_steps),
    average = average, .type = type, .settings = names(settings), .seen = NULL,
    .kept = matrix(list(), length(params), max(kept_columns))
  ))
  if (is_recording()) fields <- with_fresh_state(fields)
  states <- optimizer_types[[type]]$states
  methods <- optimizer_methods[c("step", "zero_grad", "state", "load_state", states)]
  class <- c(paste0("ag_optimizer_", type), optimizer_types[[type]]$parent)
  object_with_methods(class, fields, "optimizer", methods, active = states)
}

# An optimizer that a program makes starts afresh in each run, so its state is the program's own.
with_fresh_state <- function(fields) {
  for (column in seq_len(ncol(fields$.kept))) {
    fields$.kept[, column] <- lapply(fields$params, function(x) {
      sizes <- if (column == kept_columns[["has_sum"]]) c(1, 1) else dim(x)
      zeros(sizes[1L], sizes[2L], members_of(x))
    })
  }
  members <- min(vapply(fields$params, members_of, 0), most_members(fields$params))
  replace(fields, c("t", "accum_count"), list(zeros(1, 1, members), zeros(1, 1)))
}

optimizer_methods <- c(
  step = \(self, grads = NULL, lr = NULL) invisible(.Call(ffi_step, self, grads, lr)),
  zero_grad = \(self) invisible(.Call(ffi_zero_grad, self$params)),
  state = \(self) optimizer_state(self),
  load_state = \(self, state) load_optimizer_state(self, state),
  sapply(unique(unlist(lapply(optimizer_types, `[[`, "states"))), simplify = FALSE, function(name) {
    force(name)
    \(self) state_values(self, name)
  })
)

# The engine calls this after an eager step that only some members may have taken.
count_members_steps <- function(optimizer, taken) {
  counts <- as.integer(optimizer$t + c(taken))
  optimizer$t <- if (all(counts == counts[1L])) counts[1L] else counts
}

# The engine calls this.
warn_of_idle_step <- function(...) {
  warn_engine(kind = "no_gradient", "parted", message = paste(
    "none of the optimizer's parameters has a gradient, so the step does nothing. Call backward()",
    "first, on a loss of these very tensors: an optimizer that was saved or sent apart from its",
    "model holds copies, unless both were in one list"
  ))
}

is_optimizer <- function(x) is.environment(x) && isTRUE(x[[".type"]] %in% names(optimizer_types))

hyperparameters <- function(optimizer) {
  settings <- mget(optimizer$.settings, optimizer)
  is_unused <- optimizer$.type != "rmsprop" && isTRUE(settings$weight_decay == 0)
  if (is_unused) settings$weight_decay <- NULL
  settings
}

settings_text <- function(settings) {
  paste(names(settings), "=", vapply(settings, \(value) toString(format(value), width = 30L), ""))
}

print_optimizer <- function(x, ...) {
  cat(
    paste(optimizer_types[[x$.type]]$title, "optimizer"), settings_text(hyperparameters(x)),
    sprintf("params: %d\n", length(x$params)),
    sep = " | "
  )
  invisible(x)
}

#' @export
print.ag_optimizer_sgd <- print_optimizer

#' @export
print.ag_optimizer_adam <- print_optimizer

#' @export
print.ag_optimizer_rmsprop <- print_optimizer
