resumable <- function() {
  model <- ggml_layer_dropout(ggml_layer_batch_norm(ggml_layer_dense(starting_with(3), 4)), 0.2)
  with_random_weights(compiled(ggml_layer_dense(model, 2), learning_rate = 0.05))
}

test_seeded("a checkpoint resumes exactly, whichever callback takes it and whenever", {
  x <- samples(21, 3)
  y <- samples(21, 2)
  fit <- function(model, ...) {
    suppressMessages(quiet_fit(model, x, y, batch_size = 5, validation_split = 0.2, ...))
  }
  schedules <- list(
    list(on_train_begin = \(logs, state) ggml_opt_set_lr(state$lr_ud, 0.1)),
    ggml_schedule_step_decay(3, 0.5), ggml_schedule_reduce_on_plateau(patience = 1, min_delta = 9),
    list(on_epoch_end = \(epoch, logs, state) {
      ggml_opt_set_lr(state$lr_ud, runif(1, 0.9, 1) * ggml_opt_get_lr(state$lr_ud)[[1L]])
    }),
    ggml_callback_early_stopping(patience = 9, restore_best_weights = TRUE)
  )
  for (event in c("on_epoch_begin", "on_epoch_end")) {
    for (position in 0:5) {
      saved <- NULL
      keep <- function(epoch, logs, state) {
        if (epoch == 4 - (event == "on_epoch_end")) saved <<- state$model()
      }
      callbacks <- append(schedules, list(stats::setNames(list(keep), event)), position)
      unbroken <- fit(resumable(), 6, callbacks = callbacks)
      resumed <- fit(saved, 3, callbacks = callbacks, resume = TRUE)
      expect_identical(flat_weights(resumed), flat_weights(unbroken))
    }
  }
})

test_seeded("a fit that ended on its best weights resumes from its last", {
  x <- samples(20, 3)
  worsening <- list(x, -x[, 1:2])
  callbacks <- list(ggml_callback_early_stopping(patience = 9, restore_best_weights = TRUE))
  fit <- function(model, ...) {
    quiet_fit(model, x, x[, 1:2], ..., validation_data = worsening, callbacks = callbacks)
  }
  model <- resumable()
  unbroken <- withr::with_seed(2, fit(model, 8))
  resumed <- fit(withr::with_seed(2, fit(model, 5)), 3, resume = TRUE)
  expect_identical(resumed$history$val_loss, unbroken$history$val_loss[6:8])
  expect_identical(flat_weights(resumed), flat_weights(unbroken))
})

test_seeded("a generator's fit resumes exactly, also after drawing for the statistics", {
  batches <- \() list(samples(6, 3), samples(6, 2))
  model <- resumable()
  for (steps in list(NULL, 2)) {
    fit <- function(model, ...) {
      ggml_fit_generator(model, batches, 4, ...,
        batch_size = 6, calibration_steps = steps, verbose = 0
      )
    }
    unbroken <- withr::with_seed(2, fit(model, 3))
    resumed <- fit(withr::with_seed(2, fit(model, 1)), 2, resume = TRUE)
    expect_identical(flat_weights(resumed), flat_weights(unbroken))
  }
})

test_seeded("every callback sees the last epoch, and a plateau never raises the rate", {
  rates <- NULL
  callbacks <- c(
    list(
      ggml_callback_early_stopping("loss", 2, 9),
      ggml_schedule_reduce_on_plateau("loss", 0.5, 1, 0.1, 9)
    ),
    at_epoch_end(\(epoch, logs, state) rates <<- c(rates, ggml_opt_get_lr(state$lr_ud)[[1L]]))
  )
  suppressMessages(quiet_fit(line_model(), diag(3), diag(3)[, 1:2], 9, callbacks = callbacks))
  expect_identical(rates, rep(1e-3, 3L))
})

test_that("assigning a scheduler's count leaves the optimizer as that many calls would", {
  schedules <- alist(
    lr_scheduler_step(optimizer, 2, 0.5), lr_scheduler_cosine(optimizer, 3, restart = TRUE),
    lr_scheduler_cyclic(optimizer, 0.1, 1, 3), lr_scheduler_onecycle(optimizer, 1, 9),
    lr_scheduler_warmup_cosine(optimizer, 2, 9)
  )
  for (call in schedules) {
    make <- \() eval(call, list(optimizer = optimizer_adam(list(ag_param(1)), 0.1)))
    unbroken <- make()
    for (k in 0:7) {
      resumed <- make()
      resumed[[intersect(c("last_epoch", "last_step"), names(resumed))]] <- k
      expect_equal(hyperparameters(resumed$optimizer), hyperparameters(unbroken$optimizer))
      expect_equal(resumed$step(), unbroken$step())
    }
  }
})
