# The loop over epochs. A `feed` says where the batches come from:
#   steps                  the number of batches in an epoch, or NULL if it is not known
#   train(progress)        runs one epoch and gives what run_batches() gives
#   validate(progress)     the same for the validation data; NULL if there is none
# That of a model also has
#   calibration(is_final)  a calibration_sample() for batch normalization's statistics
#   state                  what a resumed fit needs to feed the same batches

# `take(i)` gives a batch's scores, or NULL if there are no more, and `size(i)` its number of rows.
# The result has the scores' `means` over all rows, and the number of `steps`. While `training`, a
# loss that is not finite ends it, and then it `has_diverged`.
run_batches <- function(take, size, limit, progress, training = TRUE) {
  force(progress) # starts its clock
  totals <- rows <- steps <- 0
  report_at <- 1
  has_diverged <- FALSE
  muffled("diverged", while (steps < limit && !has_diverged) {
    scores <- take(steps + 1)
    if (is.null(scores)) break
    steps <- steps + 1
    count <- size(steps)
    rows <- rows + count
    totals <- totals + count * unlist(scores)
    has_diverged <- training && !is.finite(totals[[1L]])
    if (steps >= report_at) report_at <- steps + progress(steps, finish_metrics(totals / rows))
  })
  means <- finish_metrics(totals / rows)
  list(means = means, steps = as.integer(steps), has_diverged = has_diverged)
}

# The history's entries for one epoch. Accuracy is NaN for a loss that has none.
epoch_logs <- function(trained, validated) {
  labelled <- function(prefix, means) {
    stats::setNames(as.list(means), sprintf("%s_%s", prefix, names(means)))
  }
  logs <- list(train_loss = NA_real_, train_accuracy = NaN, val_loss = NA_real_)
  logs$val_accuracy <- if (is.null(validated)) NA_real_ else NaN
  utils::modifyList(logs, c(labelled("train", trained), labelled("val", validated)))
}

# Callbacks find each output's validation loss even if it has none.
callback_logs <- function(logs, trained) {
  own_losses <- grep("^train_.+_loss$", names(logs), value = TRUE)
  logs[setdiff(sub("^train", "val", own_losses), names(logs))] <- NA_real_
  c(logs, trained$extra_logs)
}

# `run` is an environment that gets the logs of the epochs that have `finished`, and the number of
# the `last_epoch`. `moment` is that of the checkpoint that the fit resumes from.
run_epochs <- function(run, feed, epochs, callbacks, state, verbose, moment = NULL) {
  progress <- new_progress(verbose, epochs, feed$steps)
  on.exit(progress$clear())
  if (identical(moment$event, "on_epoch_end")) {
    skipped <- setdiff(callback_keys(callbacks), moment$waiting)
    run_callbacks(callbacks, "on_epoch_end", state, epochs[1L] - 1L, moment$logs, skipped = skipped)
  }
  begun <- if (identical(moment$event, "on_epoch_begin")) moment$done
  for (epoch in epochs) {
    run_callbacks(callbacks, "on_epoch_begin", state, epoch, list(), skipped = begun)
    begun <- NULL
    trained <- if (!isTRUE(state$stop)) feed$train(progress$start(epoch))
    if (!isTRUE(trained$steps > 0L)) break
    validated <- if (!is.null(feed$validate)) feed$validate(pacer())$means
    logs <- epoch_logs(trained$means, validated)
    run$finished[[length(run$finished) + 1L]] <- c(logs, trained$kept_logs)
    run$last_epoch <- epoch
    progress$finish(epoch, logs)
    report_divergence(run, trained, validated, epoch)
    muffled(if (trained$has_diverged) "monitor", {
      run_callbacks(callbacks, "on_epoch_end", state, epoch, callback_logs(logs, trained))
    })
    if (trained$has_diverged) break
  }
}

report_divergence <- function(run, trained, validated, epoch) {
  if (trained$has_diverged) {
    warn_of("diverged", paste(
      "training diverged, and was stopped: the loss is %s at batch %d of epoch %d. Scale the data,",
      "or lower the learning rate"
    ), format(trained$means[[1L]]), trained$steps, epoch)
  } else if (!is.null(validated) && !is.finite(validated[[1L]]) && is.null(run$has_warned)) {
    warn_of("diverged", "the validation loss is not finite in epoch %d", epoch)
  } else {
    return()
  }
  run$has_warned <- TRUE
}

new_run_log <- function(epochs) {
  list2env(list(finished = list(), last_epoch = epochs[1L] - 1L), parent = emptyenv())
}

# Trains, and gives the fitted model. `resumed` is the result of state_to_resume().
fit_learner <- function(learner, feed, epochs, callbacks, verbose, resumed) {
  network <- learner$network
  on.exit(free_recordings(network))
  if (length(learner$optimizer$params) + length(calibrated_steps(network$graph)) == 0L) {
    warn_of("no_effect", "the model has no trainable weights, so the fit changes nothing")
  }
  lapply(network$graph$steps, warn_of_outside_weights)
  run <- new_run_log(epochs)
  current_model <- function(is_final = FALSE) {
    progress <- c(feed$state, list(
      epoch = run$last_epoch, random_state = random_state(), opening_rate = run$opening_rate,
      memories = callback_memories(callbacks), moment = state$.moment
    ))
    calibrate(network, feed$calibration(is_final))
    # A copy, since a callback may keep `state`, which can write to the learner's weights.
    model <- learner_model(learner, copy_network(network), progress)
    model$history <- new_history(run$finished, epochs)
    model
  }
  state <- callback_state(learner, last_of(epochs), \() current_model())
  begin_training(run, learner, callbacks, state, resumed)
  scored <- feed
  scored$validate <- if (!is.null(feed$validate)) {
    function(progress) {
      calibrate(network, feed$calibration(FALSE))
      feed$validate(progress)
    }
  }
  was_interrupted <- tryCatch(interrupt = \(condition) TRUE, {
    run_epochs(run, scored, epochs, callbacks, state, verbose, resumed$moment)
    FALSE
  })
  state$stop <- FALSE
  run_callbacks(callbacks, "on_train_end", state, list())
  model <- current_model(is_final = !was_interrupted)
  if (was_interrupted) {
    text <- "the fit was interrupted in epoch %d, and keeps its weights"
    warn_of("interrupted", text, run$last_epoch + 1L)
  } else if (is.null(run$has_warned) && !has_finite_weights(network)) {
    warn_of("diverged", "training diverged in its last step: some weights are not finite")
  }
  invisible(model)
}

has_finite_weights <- function(network) {
  are_all(network_weights(network), \(weight) all(is.finite(as.matrix(weight))))
}

# A resumed fit begins as the first did, and then takes up what that left.
begin_training <- function(run, learner, callbacks, state, resumed) {
  optimizer <- learner$optimizer
  compiled_rate <- optimizer$lr
  resume_optimizer(learner, resumed)
  optimizer$lr <- compiled_rate
  run_callbacks(callbacks, "on_train_begin", state, list())
  run$opening_rate <- optimizer$lr
  if (length(resumed) > 0L) {
    # Unless a callback that the first fit did not have has just set the rate.
    if (optimizer$lr %in% c(compiled_rate, resumed$opening_rate)) {
      optimizer$lr <- resumed$learning_rate
    }
    restore_callback_memories(callbacks, resumed)
    set_random_state(resumed$random_state)
  }
}
