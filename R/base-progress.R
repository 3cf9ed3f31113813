seconds_now <- function() proc.time()[[3L]]

open_bar <- function(title, steps) {
  gauge <- if (is.null(steps)) "{cli::pb_spin} " else "{cli::pb_bar} "
  cli::cli_progress_bar(
    title,
    total = steps %||% NA, format = paste0("{cli::pb_name}", gauge, "{cli::pb_status}"),
    current = FALSE, auto_terminate = FALSE, .auto_close = FALSE
  )
}
