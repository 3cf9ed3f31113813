# What a fit shows while it runs.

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
