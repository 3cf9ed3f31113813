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

# ---- Progress ----

seconds_now <- function() proc.time()[[3L]]

# Gives a function for run_batches(), which lets R notice an interrupt, calls `show`, and says after
# how many steps to call it again: about ten times a second, so that a quick step pays nothing.
pacer <- function(show = \(steps, means) NULL) {
  started <- seconds_now()
  function(steps, means) {
    Sys.sleep(0)
    show(steps, means)
    max(1, min(4 * steps, floor(0.1 * steps / (seconds_now() - started))))
  }
}

scores_text <- function(scores) {
  scores <- unlist(scores)
  labels <- sub("accuracy$", "acc", names(scores))
  paste(sprintf("%s=%.4g", labels, scores)[!is.na(scores)], collapse = " ")
}

duration_text <- function(seconds) {
  seconds <- ceiling(seconds)
  sprintf("%.0f:%02.0f:%02.0f", seconds %/% 3600, seconds %/% 60 %% 60, seconds %% 60)
}

open_bar <- function(title, steps) {
  gauge <- if (is.null(steps)) "{cli::pb_spin} " else "{cli::pb_bar} "
  cli::cli_progress_bar(
    title,
    total = steps %||% NA, format = paste0("{cli::pb_name}", gauge, "{cli::pb_status}"),
    current = FALSE, auto_terminate = FALSE, .auto_close = FALSE
  )
}

# A line for each epoch, and a bar within an epoch that takes over half a second.
new_progress <- function(verbose, epochs, steps) {
  started <- seconds_now()
  bar <- NULL
  title <- \(epoch) sprintf("Epoch %d/%d", epoch, last_of(epochs))
  time_left <- function(epochs_done) {
    left <- (seconds_now() - started) * (length(epochs) / epochs_done - 1)
    if (isTRUE(left >= 1)) sprintf("(%s left)", duration_text(left))
  }
  show <- function(epoch, step, means) {
    bar <<- bar %||% open_bar(title(epoch), steps)
    left <- time_left(epoch - epochs[1L] + step / steps %||% NA)
    status <- paste(c(left, scores_text(means)), collapse = " ")
    cli::cli_progress_update(set = step, status = status, id = bar, force = TRUE)
  }
  clear <- function() {
    if (!is.null(bar)) cli::cli_progress_done(bar)
    bar <<- NULL
  }
  start <- function(epoch) {
    show_at <- seconds_now() + 0.5
    pacer(function(step, means) {
      if (verbose && seconds_now() >= show_at) {
        show(epoch, step, means)
        show_at <<- seconds_now() + if (cli::is_dynamic_tty()) 0.2 else 5
      }
    })
  }
  finish <- function(epoch, logs) {
    clear()
    if (verbose) {
      parts <- c(title(epoch), scores_text(logs), time_left(epoch - epochs[1L] + 1))
      message(paste(parts, collapse = " "))
    }
  }
  list(start = start, finish = finish, clear = clear)
}
