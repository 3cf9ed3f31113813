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
half_cosine <- function(from, to, progress) to + (from - to) * (1 + cospi(at_most(progress, 1))) / 2

straight_line <- function(from, to, progress) from + (to - from) * at_most(progress, 1)

at_most <- function(x, limit) picked(x < limit, x, limit)

# A schedule gives the optimizer's fields after call `k` of a scheduler with the `settings`. `k` is
# a number, or in a recording a tensor. `rate` is the one that call `earlier` has left.

step_schedule <- function(settings, k, rate, earlier) {
  list(lr = rate * settings$gamma^(k %/% settings$step_size - earlier %/% settings$step_size))
}

# The lengths of the periods for as long as they grow, or until no count can reach their end.
cosine_periods <- function(settings) {
  periods <- period <- settings$T_max
  while (sum(periods) < 2^31 && (longer <- round(period * settings$T_mult)) > period) {
    periods <- c(periods, period <- longer)
  }
  periods
}

cosine_schedule <- function(settings, k, ...) {
  elapsed <- k - 1
  period <- settings$T_max
  if (settings$restart) {
    periods <- cosine_periods(settings)
    have_ended <- elapsed >= c(utils::head(cumsum(periods), -1L), Inf)
    period <- period + sum(have_ended * c(diff(periods), 0))
    elapsed <- (elapsed - sum(have_ended * periods)) %% period
  }
  list(lr = half_cosine(settings$lr_max, settings$lr_min, at_most(elapsed, period - 1) / period))
}

cyclic_schedule <- function(settings, k, ...) {
  up <- settings$step_size_up
  period <- up + settings$step_size_down
  elapsed <- k %% period
  height <- picked(elapsed <= up, elapsed / up, 1 - (elapsed - up) / settings$step_size_down)
  decay <- switch(settings$mode,
    triangular = 1,
    triangular2 = 2^-(k %/% period),
    exp_range = settings$gamma^k
  )
  list(lr = settings$base_lr + (settings$max_lr - settings$base_lr) * height * decay)
}

onecycle_schedule <- function(settings, k, ...) {
  curve <- if (settings$anneal_strategy == "cos") half_cosine else straight_line
  up <- max(1, round(settings$pct_start * settings$total_steps))
  down <- max(1, settings$total_steps - up)
  through <- function(first, middle, last) {
    picked(k <= up, curve(first, middle, k / up), curve(middle, last, (k - up) / down))
  }
  peak <- settings$max_lr
  fields <- list(lr = through(peak / settings$div_factor, peak, peak / settings$final_div_factor))
  if (settings$cycle_momentum) {
    name <- if (inherits(settings$optimizer, "ag_optimizer_adam")) "beta1" else "momentum"
    fields[[name]] <- through(settings$max_momentum, settings$base_momentum, settings$max_momentum)
  }
  fields
}

warmup_cosine_schedule <- function(settings, k, ...) {
  up <- settings$warmup_steps
  list(lr = picked(
    k < up, straight_line(settings$warmup_start_lr, settings$lr_max, k / up),
    half_cosine(settings$lr_max, settings$lr_min, (k - up) / (settings$total_steps - up))
  ))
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
  if (is_recording()) {
    stop_engine("a scheduler is made outside the graph; make it before the call", "capture")
  }
  fields <- c(settings, list(
    optimizer = optimizer, lr_max = check_rates(optimizer$lr, optimizer, "lr"), .type = type,
    .settings = names(settings), .count = 0L, .pending = 0L, .rate = optimizer$lr
  ))
  counter <- scheduler_types[[type]]$counter
  methods <- scheduler_methods[c("step", "get_lr", counter)]
  class <- c(paste0("lr_scheduler_", type), "lr_scheduler")
  self <- object_with_methods(class, fields, "scheduler", methods, active = counter)
  if (scheduler_types[[type]]$has_start) apply_schedule(self, 0L)
  self
}

# `.pending` counts the calls in a program's run, until that is over.
count_of_calls <- function(self, value) {
  if (!missing(value)) {
    resume_schedule(self, value)
  } else if (is_recording()) {
    self$.count + self$.pending
  } else {
    self$.count
  }
}

scheduler_methods <- list(
  step = function(self) {
    k <- check_steps(peek(self, ".count"), 0, scheduler_types[[self$.type]]$counter)
    if (is_recording()) {
      record_schedule(watch(self))
    } else {
      self$.count <- apply_schedule(self, k + 1L)
    }
    invisible(self$optimizer$lr)
  },
  get_lr = \(self) self$optimizer$lr,
  last_epoch = count_of_calls,
  last_step = count_of_calls
)

apply_schedule <- function(self, k, earlier = k - 1) {
  fields <- scheduler_types[[self$.type]]$schedule(self, k, self$optimizer$lr, earlier)
  list2env(fields, self$optimizer)
  self$.rate <- self$optimizer$lr
  k
}

# The program works the fields out for its own steps. R does so again afterwards, in double
# precision.
record_schedule <- function(self) {
  optimizer <- self$optimizer
  members <- min(vapply(optimizer$params, members_of, 0), most_members(optimizer$params))
  tensor_of <- function(name) {
    uses <- c("changed", if (name == "beta1") "complement")
    field_tensor(optimizer, name, uses, members = members)
  }
  pending <- field_tensor(self, ".pending", c("state", "whole"))
  earlier <- field_tensor(self, ".count", c("changed", "whole")) + pending
  settings <- lapply(
    mget(c(self$.settings, "lr_max"), self),
    \(x) if (length(x) > 1L) ag_tensor(array(x, c(1L, 1L, length(x))), dtype = "f32") else x
  )
  schedule <- scheduler_types[[self$.type]]$schedule
  fields <- schedule(c(settings, optimizer = optimizer), earlier + 1, tensor_of("lr"), earlier)
  for (name in names(fields)) {
    assign_tensor(tensor_of(name), if (name == "beta1") 1 - fields[[name]] else fields[[name]])
  }
  assign_tensor(pending, pending %.+% 1)
  after_each_run(catch_up_schedule, self)
}

catch_up_schedule <- function(self) {
  if (self$.pending > 0L) {
    self$.count <- apply_schedule(self, self$.count + self$.pending, self$.count)
  }
  self$.pending <- 0L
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
