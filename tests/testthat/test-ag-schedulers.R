optimizer_at <- function(lr, make = optimizer_sgd) make(list(ag_param(0)), lr = lr)

cosine <- function(a, b, p) b + (a - b) * (1 + cos(pi * p)) / 2

# `rates` starts with the rate before the first call. The optimizer's own is 8.
test_schedule <- function(type, description, rates, ...) {
  name <- paste0("lr_scheduler_", type)
  test_that(paste(name, description), {
    optimizer <- optimizer_at(8)
    scheduler <- match.fun(name)(optimizer, ...)
    counter <- if (type %in% c("step", "cosine")) "last_epoch" else "last_step"
    calls <- length(rates) - 1L
    expect_close(c(optimizer$lr, replicate(calls, scheduler$step())), rates, 1e-12)
    expect_identical(scheduler[[counter]], calls)
    expect_identical(expect_invisible(scheduler$step()), optimizer$lr)
    expect_identical(c(scheduler$get_lr(), scheduler$lr_max), c(optimizer$lr, 8))
    expect_s3_class(scheduler, name)
    expect_prints(scheduler, paste(name, "|"))
  })
}

test_schedule("step", "decays at each multiple", c(8, 8, 0.8, 0.8, 0.08), step_size = 2)
test_schedule("cosine", "stops above lr_min", cosine(8, 2, c(0, 0:3, 3, 3) / 4), 4, lr_min = 2)
test_schedule("cosine", "restarts", c(8, 8, 4, 8, 4, 8, 4, 8), 2, restart = TRUE)
test_schedule(
  "cosine", "lengthens its periods", cosine(8, 0, c(0, 0:1 / 2, 0:2 / 3, 0:3 / 4, 0:2 / 6)),
  T_max = 2, restart = TRUE, T_mult = 1.4
)
test_schedule("cyclic", "repeats a triangle", c(1, 3, 5, 3, 1, 3, 5, 3), 1, 5, 2)
test_schedule("cyclic", "falls at its own pace", c(1, 5, 4, 3, 2, 1, 5), 1, 5, 1, 4)
test_schedule("cyclic", "halves", c(1, 5, 1, 3, 1, 2), 1, 5, 1, mode = "triangular2")
test_schedule("cyclic", "decays", c(1, 3, 1, 1.5), 1, 5, 1, mode = "exp_range", gamma = 0.5)
test_schedule(
  "onecycle", "follows two cosines", c(cosine(0.2, 5, 0:3 / 3), cosine(5, 5e-4, c(1:7, 7) / 7)),
  max_lr = 5, total_steps = 10
)
test_schedule(
  "onecycle", "follows two lines", c(2, 4, 3, 2, 1, 1),
  max_lr = 4, total_steps = 4, pct_start = 0.01, div_factor = 2, final_div_factor = 4,
  anneal_strategy = "linear"
)
test_schedule(
  "warmup_cosine", "warms up", c(2, 5, 8, cosine(8, 1, c(1:3, 3) / 3)),
  warmup_steps = 2, total_steps = 5, lr_min = 1, warmup_start_lr = 2
)
test_schedule("warmup_cosine", "needs no warm-up", c(8, 4, 0, 0), 0, 2)

test_that("lr_scheduler_step decays whatever the rate is now", {
  optimizer <- optimizer_at(8)
  scheduler <- lr_scheduler_step(optimizer, 1, gamma = 0.5)
  optimizer$lr <- 2
  expect_identical(scheduler$step(), 1)
})

test_that("one cycle moves the momentum against the rate", {
  path_of <- function(make, field, ...) {
    optimizer <- optimizer_at(1, make)
    scheduler <- lr_scheduler_onecycle(optimizer, 1, 4, 0.5, ...)
    replicate(6, {
      value <- optimizer[[field]]
      scheduler$step()
      value
    })
  }
  cycle <- c(0.95, 0.9, 0.85, 0.9, 0.95, 0.95)
  expect_close(path_of(optimizer_sgd, "momentum"), cycle, 1e-12)
  expect_close(path_of(optimizer_rmsprop, "momentum"), cycle, 1e-12)
  expect_close(path_of(optimizer_adamw, "beta1"), cycle, 1e-12)
  expect_identical(path_of(optimizer_adam, "beta1", cycle_momentum = FALSE), rep(0.9, 6))
})

test_that("a schedule resumes from its count, or from a file", {
  make <- \() lr_scheduler_cosine(optimizer_at(1), 3, restart = TRUE, T_mult = 2)
  first <- make()
  for (i in 1:10) first$step()
  resumed <- make()
  resumed$last_epoch <- first$last_epoch
  copy <- unserialize(serialize(first, NULL))
  expect_identical(c(resumed$step(), copy$step()), rep(first$step(), 2))
  expect_identical(copy$optimizer$lr, first$get_lr())
  resumed$last_epoch <- NA
  expect_refusal(resumed$step(), "last_epoch must be")
})

test_on(real_devices, "a captured step follows a schedule from one recording", {
  optimizer <- optimizer_at(1)
  w <- optimizer$params[[1L]]
  scheduler <- lr_scheduler_onecycle(optimizer, 1, 5)
  step <- ag_capture_step(\(x) w * x, optimizer = optimizer)
  expected <- list(w = 0, velocity = 0)
  for (i in 1:5) {
    step(x = 1)
    expected <- sgd_rule(expected$w, 1, expected, optimizer)
    scheduler$step()
  }
  expect_close(w, expected$w)
  expect_length(attr(step, "captures"), if (device == "cpu") 0L else 1L)
})

test_that("a bad schedule is refused and leaves the optimizer alone", {
  o <- optimizer_at(8)
  expect_refusal(lr_scheduler_step(list(lr = 1), 1), "optimizer must be")
  expect_refusal(lr_scheduler_step(o, 1, gamma = NA), "gamma must be")
  for (bad in list(0, 1.5, NA, "2", 2:3)) {
    expect_refusal(lr_scheduler_step(o, bad), "step_size must be >= 1")
    expect_refusal(lr_scheduler_cosine(o, bad), "T_max must be >= 1")
    expect_refusal(lr_scheduler_cyclic(o, 1, 2, bad), "step_size_up must be >= 1")
    expect_refusal(lr_scheduler_cyclic(o, 1, 2, 1, bad), "step_size_down must be >= 1")
  }
  expect_refusal(lr_scheduler_cosine(o, 2, T_mult = 0.5), "T_mult must be")
  expect_refusal(lr_scheduler_cyclic(o, 2, 1), "max_lr must be >= base_lr")
  expect_refusal(lr_scheduler_cyclic(o, 1, 2, mode = "saw"), "should be one of")
  expect_refusal(lr_scheduler_onecycle(o, 1, 1), "total_steps must be >= 2")
  for (bad in 0:1) {
    expect_refusal(lr_scheduler_onecycle(o, 1, 9, bad), "pct_start must be in (0, 1)")
  }
  expect_refusal(lr_scheduler_onecycle(o, 1, 9, max_momentum = 1), "max_momentum must be")
  expect_refusal(lr_scheduler_warmup_cosine(o, -1, 5), "warmup_steps must be >= 0")
  expect_refusal(lr_scheduler_warmup_cosine(o, 5, 5), "total_steps must be > warmup_steps")
  expect_identical(c(o$lr, o$momentum), c(8, 0))
})
