rates_under <- function(schedule, optimizer = "adam") {
  rates <- NULL
  watch <- at_epoch_end(function(epoch, logs, state) {
    rates <<- c(rates, ggml_opt_get_lr(state$lr_ud)[[if (optimizer == "sgd") "sgd" else "adamw"]])
  })
  model <- line_model(optimizer = optimizer, learning_rate = 0.1)
  callbacks <- c(watch, list(schedule))
  suppressMessages(quiet_fit(model, samples(4, 3), samples(4, 2), 5, callbacks = callbacks))
  rates
}

test_seeded("schedules move the rate of either optimizer, and start afresh in each fit", {
  cosine <- ggml_schedule_cosine_decay(0.02)
  plateau <- ggml_schedule_reduce_on_plateau("train_loss", 0.1, 1, min_lr = 0.002, min_delta = 99)
  for (optimizer in c("adam", "sgd")) {
    expect_equal(rates_under(ggml_schedule_step_decay(2, 0.5), optimizer), 0.1 / c(1, 1, 2, 2, 4))
    expect_equal(rates_under(cosine, optimizer), 0.02 + 0.04 * (1 + cos(pi * 0:4 / 5)))
    expect_equal(rates_under(plateau, optimizer), c(0.1, 0.1, 0.01, 0.002, 0.002))
  }
})

test_seeded("a callback can set the rate, and stop the fit before later callbacks", {
  model <- line_model()
  halt <- list(on_epoch_begin = function(epoch, logs, state) {
    ggml_opt_set_lr(state$lr_ud, adamw_lr = 0)
    state$stop <- epoch == 3
  })
  seen <- NULL
  later <- list(on_epoch_begin = \(epoch, logs, state) seen <<- c(seen, epoch))
  fitted <- quiet_fit(model, samples(4, 3), samples(4, 2), 9, callbacks = list(halt, later))
  expect_identical(flat_weights(fitted), flat_weights(model))
  expect_identical(list(seen, fitted$history$epochs), list(1:2, 1:2))
})

test_seeded("early stopping waits for `patience` epochs, and can restore the best weights", {
  x <- samples(16, 3)
  model <- ggml_set_weights(line_model(learning_rate = 0.1), list(line = list(weight = rep(0, 6))))
  held_out <- list(x, x[, 1:2] / 2) # training passes its best weights on the way
  for (restores in c(FALSE, TRUE)) {
    stopping <- list(ggml_callback_early_stopping(patience = 3, restore_best_weights = restores))
    expect_message(
      fitted <- quiet_fit(model, x, x[, 1:2], 50, validation_data = held_out, callbacks = stopping),
      "Early stopping"
    )
    losses <- fitted$history$val_loss
    expect_length(losses, which.min(losses) + 3L)
    final <- ggml_evaluate(fitted, x, held_out[[2]])$loss
    expect_near(final, if (restores) min(losses) else losses[length(losses)])
  }
})

test_seeded("a fit resumes from a callback's checkpoint", {
  x <- samples(9, 3)
  checkpoint <- NULL
  keep <- at_epoch_end(\(epoch, logs, state) if (epoch == 2) checkpoint <<- state$model())
  whole <- quiet_fit(line_model(), x, x[, 1:2], 3, 4, callbacks = keep)
  resumed <- quiet_fit(checkpoint, x, x[, 1:2], 1, 4, resume = TRUE)
  expect_identical(flat_weights(resumed), flat_weights(whole))
})

test_seeded("a history prints, plots and becomes a table", {
  model <- compiled(small_mlp(3, "softmax", 4), "crossentropy")
  expect_warning(expect_null(ggml_training_history(model)), "no training history")
  model <- quiet_fit(model, iris[1:4], iris$Species, 3, validation_split = 0.2)
  history <- model$history
  expect_output(print(history), "Training History \\(3 epochs\\).*Final train loss")
  expect_named(
    as.data.frame(history), c("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")
  )
  long <- ggml_training_history(model, "long")
  expect_identical(long$value[long$metric == "loss" & long$split == "val"], history$val_loss)
  withr::local_pdf(NULL)
  expect_identical(plot(history), history)
})

test_that("a history's plot marks whole epochs, and has its legend above the panel", {
  history <- new_history(lapply(3:1, \(loss) list(train_loss = loss, val_loss = 4 - loss)), 1:3)
  withr::local_pdf(NULL)
  grDevices::dev.control("enable")
  plot(history)
  calls <- lapply(grDevices::recordPlot()[[1L]], \(entry) as.list(entry[[2L]]))
  drawn <- \(name) Filter(\(call) identical(call[[1L]]$name, name), calls)
  expect_identical(last_of(drawn("C_axis"))[2:3], list(1L, c(1, 2, 3)))
  expect_gt(min(drawn("C_text")[[1L]][[2L]]$y), graphics::par("usr")[4L])
})
