#' Learning-rate schedules
#'
#' A scheduler sets its optimizer's `$lr` at each call of `$step()`. A step from [ag_capture_step()]
#' follows it without being recorded again. Below, `k` counts those calls from 1, and the initial
#' rate is the optimizer's when the scheduler is made.
#'
#' * `lr_scheduler_step()` multiplies the current rate by `gamma` when `step_size` divides `k`.
#' * `lr_scheduler_cosine()` gives the initial rate at `k = 1`, and falls along half a cosine to
#'   just above `lr_min` at `k = T_max`. There it stays, or restarts.
#' * `lr_scheduler_cyclic()` goes in straight lines from `base_lr` to `max_lr` and back, for ever.
#' * `lr_scheduler_onecycle()` rises from `max_lr / div_factor` to `max_lr`, falls to
#'   `max_lr / final_div_factor` at `k = total_steps`, and stays.
#' * `lr_scheduler_warmup_cosine()` rises in a straight line from `warmup_start_lr` to the initial
#'   rate, falls along half a cosine to `lr_min` at `k = total_steps`, and stays.
#'
#' The last three set their starting rate as soon as they are made. For an [ag_population()], the
#' rates and `gamma` may be given for each member.
#'
#' @param optimizer Any optimizer.
#' @param step_size The number of calls from one decay to the next.
#' @param gamma The factor of a decay.
#' @param T_max The number of calls in the first period.
#' @param lr_min The rate at the cosine's end.
#' @param restart Whether a new period follows each one.
#' @param T_mult The factor on the length of each new period.
#' @param base_lr,max_lr The lowest and the highest rate.
#' @param step_size_up,step_size_down The numbers of calls in a rise and in a fall. By default they
#'   are the same.
#' @param mode The height above `base_lr` stays (`"triangular"`), halves after each cycle
#'   (`"triangular2"`), or is multiplied by `gamma^k` (`"exp_range"`).
#' @param total_steps The number of calls in the whole schedule.
#' @param pct_start The share of them in which the rate rises.
#' @param div_factor,final_div_factor What `max_lr` is divided by at the start and at the end.
#' @param anneal_strategy Whether the rise and the fall are half cosines or straight lines.
#' @param cycle_momentum Whether the optimizer's `$momentum`, or Adam's `$beta1`, moves against the
#'   rate: from `max_momentum` to `base_momentum` and back.
#' @param base_momentum,max_momentum The lowest and the highest momentum.
#' @param warmup_steps The number of calls in the rise, which may be 0.
#' @param warmup_start_lr The rate before the rise.
#' @return An environment. `$step()` sets the rate and gives it invisibly, and `$get_lr()` reads it.
#'   The arguments are fields, and `$lr_max` is the initial rate. `k` is in `$last_epoch` for the
#'   first two schedulers and in `$last_step` for the others. To resume, make the optimizer and the
#'   scheduler as at the start, and assign `k`: that sets the rate too.
#' @examples
#' optimizer <- optimizer_adam(list(ag_param(0)), lr = 0.1)
#' scheduler <- lr_scheduler_warmup_cosine(optimizer, warmup_steps = 2, total_steps = 6)
#' replicate(7, scheduler$step())
#' scheduler
#' @export
lr_scheduler_step <- function(optimizer, step_size, gamma = 0.1) {
  check_steps(step_size, 1)
  check_rates(gamma, optimizer)
  new_scheduler("step", optimizer, list(step_size = step_size, gamma = gamma))
}

# nolint start: object_name_linter.
#' @rdname lr_scheduler_step
#' @export
lr_scheduler_cosine <- function(optimizer, T_max, lr_min = 0, restart = FALSE, T_mult = 1) {
  check_steps(T_max, 1)
  check_rates(lr_min, optimizer)
  check(is_flag(restart), restart, "TRUE or FALSE")
  check(is_positive(T_mult) && T_mult >= 1, T_mult, "a number of at least 1")
  settings <- list(T_max = T_max, lr_min = lr_min, restart = restart, T_mult = T_mult)
  new_scheduler("cosine", optimizer, settings)
}
# nolint end

#' @rdname lr_scheduler_step
#' @export
lr_scheduler_cyclic <- function(optimizer, base_lr, max_lr, step_size_up = 2000L,
                                step_size_down = NULL,
                                mode = c("triangular", "triangular2", "exp_range"), gamma = 1.0) {
  check_rates(base_lr, optimizer)
  check_rates(max_lr, optimizer)
  check(all(max_lr >= base_lr), max_lr, ">= base_lr")
  new_scheduler("cyclic", optimizer, list(
    base_lr = base_lr,
    max_lr = max_lr,
    step_size_up = check_steps(step_size_up, 1),
    step_size_down = check_steps(step_size_down %||% step_size_up, 1, "step_size_down"),
    mode = one_of(mode, c("triangular", "triangular2", "exp_range")),
    gamma = check_rates(gamma, optimizer)
  ))
}

#' @rdname lr_scheduler_step
#' @export
lr_scheduler_onecycle <- function(optimizer, max_lr, total_steps, pct_start = 0.3, div_factor = 25,
                                  final_div_factor = 1e4, anneal_strategy = c("cos", "linear"),
                                  cycle_momentum = TRUE, base_momentum = 0.85,
                                  max_momentum = 0.95) {
  check(is_positive(pct_start) && pct_start < 1, pct_start, "in (0, 1)")
  check(is_positive(div_factor), div_factor, "a positive number")
  check(is_positive(final_div_factor), final_div_factor, "a positive number")
  check(is_flag(cycle_momentum), cycle_momentum, "TRUE or FALSE")
  new_scheduler("onecycle", optimizer, list(
    max_lr = check_rates(max_lr, optimizer),
    total_steps = check_steps(total_steps, 2),
    pct_start = pct_start,
    div_factor = div_factor,
    final_div_factor = final_div_factor,
    anneal_strategy = one_of(anneal_strategy, c("cos", "linear")),
    cycle_momentum = cycle_momentum,
    base_momentum = check_momentum(base_momentum),
    max_momentum = check_momentum(max_momentum)
  ))
}

#' @rdname lr_scheduler_step
#' @export
lr_scheduler_warmup_cosine <- function(optimizer, warmup_steps, total_steps, lr_min = 0,
                                       warmup_start_lr = 0) {
  check_steps(warmup_steps, 0)
  is_longer <- is_count(total_steps) && total_steps > warmup_steps
  check(is_longer, total_steps, "> warmup_steps and a whole number")
  new_scheduler("warmup_cosine", optimizer, list(
    warmup_steps = warmup_steps,
    total_steps = total_steps,
    lr_min = check_rates(lr_min, optimizer),
    warmup_start_lr = check_rates(warmup_start_lr, optimizer)
  ))
}

check_steps <- function(value, least, name = deparse(substitute(value))) {
  check(is_count(value, least), value, sprintf(">= %d and a whole number", least), name)
}

check_rates <- function(value, optimizer, name = deparse(substitute(value))) {
  check_setting(value, name, scheduled_members(optimizer))
  value
}

scheduled_members <- function(optimizer) {
  has_rate <- is.environment(optimizer) && is.numeric(optimizer[["lr"]])
  check(has_rate, optimizer, "an optimizer, such as optimizer_adam() gives")
  most_members(optimizer[["params"]])
}

check_momentum <- function(value, name = deparse(substitute(value))) {
  check(is_number(value) && value >= 0 && value < 1, value, "in [0, 1)", name)
}

# Curves that go from `from` to `to` as `progress` goes from 0 to 1, and then stay.
half_cosine <- function(from, to, progress) to + (from - to) * (1 + cospi(min(progress, 1))) / 2

straight_line <- function(from, to, progress) from + (to - from) * min(progress, 1)

# A schedule gives the optimizer's fields after call `k` of the scheduler `self`.

step_schedule <- function(self, k) {
  list(lr = self$optimizer$lr * if (k %% self$step_size == 0) self$gamma else 1)
}

cosine_schedule <- function(self, k) {
  elapsed <- k - 1
  period <- self$T_max
  while (self$restart && elapsed >= period) {
    longer <- round(period * self$T_mult)
    elapsed <- if (longer == period) elapsed %% period else elapsed - period
    period <- longer
  }
  list(lr = half_cosine(self$lr_max, self$lr_min, min(elapsed, period - 1) / period))
}

cyclic_schedule <- function(self, k) {
  up <- self$step_size_up
  period <- up + self$step_size_down
  elapsed <- k %% period
  height <- if (elapsed <= up) elapsed / up else 1 - (elapsed - up) / self$step_size_down
  decay <- switch(self$mode,
    triangular = 1,
    triangular2 = 2^-(k %/% period),
    exp_range = self$gamma^k
  )
  list(lr = self$base_lr + (self$max_lr - self$base_lr) * height * decay)
}

onecycle_schedule <- function(self, k) {
  curve <- if (self$anneal_strategy == "cos") half_cosine else straight_line
  up <- max(1, round(self$pct_start * self$total_steps))
  down <- max(1, self$total_steps - up)
  through <- function(first, middle, last) {
    if (k <= up) curve(first, middle, k / up) else curve(middle, last, (k - up) / down)
  }
  peak <- self$max_lr
  fields <- list(lr = through(peak / self$div_factor, peak, peak / self$final_div_factor))
  if (self$cycle_momentum) {
    name <- if (inherits(self$optimizer, "ag_optimizer_adam")) "beta1" else "momentum"
    fields[[name]] <- through(self$max_momentum, self$base_momentum, self$max_momentum)
  }
  fields
}

warmup_cosine_schedule <- function(self, k) {
  up <- self$warmup_steps
  if (k < up) {
    return(list(lr = straight_line(self$warmup_start_lr, self$lr_max, k / up)))
  }
  list(lr = half_cosine(self$lr_max, self$lr_min, (k - up) / (self$total_steps - up)))
}

# `counter` is the field that holds k. A schedule that `has_start` also applies at k = 0.
scheduler_types <- list(
  step = list(schedule = step_schedule, counter = "last_epoch", has_start = FALSE),
  cosine = list(schedule = cosine_schedule, counter = "last_epoch", has_start = FALSE),
  cyclic = list(schedule = cyclic_schedule, counter = "last_step", has_start = TRUE),
  onecycle = list(schedule = onecycle_schedule, counter = "last_step", has_start = TRUE),
  warmup_cosine = list(schedule = warmup_cosine_schedule, counter = "last_step", has_start = TRUE)
)

new_scheduler <- function(type, optimizer, settings) {
  self <- list2env(settings, parent = emptyenv())
  self$optimizer <- optimizer
  self$lr_max <- check_rates(optimizer$lr, optimizer, "lr")
  self$.type <- type
  self$.settings <- names(settings)
  self$.count <- 0L
  self$.rate <- optimizer$lr
  makeActiveBinding(scheduler_types[[type]]$counter, env = self, function(value) {
    if (missing(value)) self$.count else resume_schedule(self, value)
  })
  self$step <- function() {
    if (modes()$recording) stop_engine("a scheduler steps outside the graph", "capture")
    k <- check_steps(self$.count, 0, scheduler_types[[type]]$counter)
    self$.count <- apply_schedule(self, k + 1L)
    invisible(self$optimizer$lr)
  }
  self$get_lr <- function() self$optimizer$lr
  if (scheduler_types[[type]]$has_start) apply_schedule(self, 0L)
  structure(self, class = c(paste0("lr_scheduler_", type), "lr_scheduler"))
}

apply_schedule <- function(self, k) {
  list2env(scheduler_types[[self$.type]]$schedule(self, k), self$optimizer)
  self$.rate <- self$optimizer$lr
  k
}

# Leaves the optimizer as `k` calls would have.
resume_schedule <- function(self, k) {
  optimizer <- self$optimizer
  self$.count <- k
  if (!is_count(k, 0)) {
    return() # the next step says so
  }
  if (self$.type != "step") {
    apply_schedule(self, if (self$.type == "cosine") max(k, 1L) else k)
  } else if (identical(optimizer$lr, self$.rate)) { # else the user has restored the rate
    self$.rate <- optimizer$lr <- self$lr_max * self$gamma^(k %/% self$step_size)
  }
}

#' @export
print.lr_scheduler <- function(x, ...) {
  fields <- c(mget(c(x$.settings, scheduler_types[[x$.type]]$counter), x), list(lr = x$get_lr()))
  cat(class(x)[1L], settings_text(fields), sep = " | ")
  cat("\n")
  invisible(x)
}
