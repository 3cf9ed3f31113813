# The loop over epochs. A `feed` says where the batches come from:
#   steps                  the number of batches in an epoch, or NULL if it is not known
#   train(progress)        runs one epoch and gives what run_batches() gives
#   validate(progress)     the same for the validation data; NULL if there is none
#   calibration(is_final)  batches of inputs for batch normalization's statistics
#   state                  what a resumed fit needs to feed the same batches

# `take(i)` gives a batch's scores, or NULL if there are no more, and `size(i)` its number of rows.
# The result has the scores' `means` over all rows, and the number of `steps`.
run_batches <- function(take, size, limit, progress) {
  force(progress) # starts its clock
  totals <- rows <- steps <- 0
  report_at <- 1
  while (steps < limit) {
    scores <- take(steps + 1)
    if (is.null(scores)) break
    steps <- steps + 1
    count <- size(steps)
    rows <- rows + count
    totals <- totals + count * unlist(scores)
    if (steps >= report_at) report_at <- steps + progress(steps, finish_metrics(totals / rows))
  }
  list(means = finish_metrics(totals / rows), steps = as.integer(steps))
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

# Trains, and gives the fitted model. `resumed` is the result of state_to_resume().
run_epochs <- function(learner, feed, epochs, callbacks, verbose, resumed) {
  network <- learner$network
  on.exit(free_recordings(network))
  finished <- list()
  last_epoch <- epochs[1L] - 1L
  current_model <- function(network = copy_network(learner$network)) {
    model <- learner_model(learner, network, c(feed$state, list(
      epoch = last_epoch, random_state = random_state(), callbacks = callback_memories(callbacks)
    )))
    model$history <- new_history(finished, epochs)
    model
  }
  state <- callback_state(learner, last_of(epochs), function() {
    calibrate(network, feed$calibration(FALSE))
    current_model()
  })
  resume_optimizer(learner, resumed)
  set_random_state(resumed$random_state)
  progress <- new_progress(verbose, epochs, feed$steps)
  on.exit(progress$clear(), add = TRUE)

  run_epoch <- function(epoch) {
    run_callbacks(callbacks, "on_epoch_begin", state, epoch, list())
    if (isTRUE(state$stop)) {
      return()
    }
    trained <- feed$train(progress$start(epoch))
    if (trained$steps == 0L) {
      state$stop <- TRUE
      return()
    }
    if (!is.null(feed$validate)) calibrate(network, feed$calibration(FALSE))
    logs <- epoch_logs(trained$means, if (!is.null(feed$validate)) feed$validate(pacer())$means)
    finished[[length(finished) + 1L]] <<- logs
    last_epoch <<- epoch
    progress$finish(epoch, logs)
    run_callbacks(callbacks, "on_epoch_end", state, epoch, c(logs, trained$extra_logs))
  }

  run_callbacks(callbacks, "on_train_begin", state, list())
  restore_callback_memories(callbacks, resumed$callbacks)
  was_interrupted <- tryCatch(interrupt = \(condition) TRUE, {
    for (epoch in epochs) if (isTRUE(state$stop)) break else run_epoch(epoch)
    FALSE
  })
  progress$clear()
  state$stop <- FALSE
  run_callbacks(callbacks, "on_train_end", state, list())
  calibrate(network, feed$calibration(!was_interrupted))
  if (was_interrupted) {
    text <- sprintf("the fit was interrupted in epoch %d, and keeps its weights", last_epoch + 1L)
    warning(warningCondition(text, class = "ggmlR_warning_interrupted"))
  }
  # A copy, since a callback may keep `state`, which can write to the learner's weights.
  invisible(current_model())
}
