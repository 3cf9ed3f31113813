# `logs` has an entry for each of the first `epochs`.
new_history <- function(logs, epochs) {
  keys <- unique(c(names(epoch_logs(NULL, NULL)), unlist(lapply(logs, names))))
  columns <- sapply(keys, \(key) vapply(logs, \(x) x[[key]] %||% NA_real_, 0), simplify = FALSE)
  structure(c(columns, list(epochs = epochs[seq_along(logs)])), class = "ggml_history")
}

#' The history of a fit
#'
#' `model$history` has, for each epoch of the latest fit, `train_loss`, `train_accuracy`, `val_loss`
#' and `val_accuracy`, the same for each metric and each of several outputs, and
#' `epochs`. A training loss is the mean over the rows, each taken before its batch's update.
#' Accuracy, as [ggml_evaluate()] defines it, is `NaN` unless the loss is a cross-entropy.
#'
#' @param object A fitted model.
#' @param x A history.
#' @param format `"wide"` gives a row for each epoch. `"long"` gives the columns `epoch`, `metric`,
#'   `split` and `value`.
#' @param row.names,optional Not used.
#' @param ... For `plot()`, arguments of [graphics::matplot()].
#' @return A data frame; from `ggml_training_history()`, a tibble if that package is installed.
#'   `plot()` draws a panel for each metric, and gives `x` invisibly.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3)) |>
#'   ggml_fit(iris[1:4], iris$Species, epochs = 5, validation_split = 0.2, verbose = 0)
#' as.data.frame(model$history)
#' plot(model$history)
#' @export
ggml_training_history <- function(object, format = c("wide", "long"), ...) {
  format <- one_of(format, c("wide", "long"))
  history <- (if (is_mlp(object)) object else model_inside(object))$history
  if (is.null(history)) {
    warn_of("untrained", "the model has no training history")
    return(NULL)
  }
  table <- as.data.frame(history, format = format)
  if (requireNamespace("tibble", quietly = TRUE)) tibble::as_tibble(table) else table
}

#' @rdname ggml_training_history
#' @export
as.data.frame.ggml_history <- function(x, row.names = NULL, optional = FALSE, ..., # nolint
                                       format = c("wide", "long")) {
  keys <- grep(if (has_validation(x)) "^(train|val)_" else "^train_", names(x), value = TRUE)
  columns <- unclass(x)[keys]
  if (one_of(format, c("wide", "long")) == "wide") {
    return(data.frame(epoch = x$epochs, columns, check.names = FALSE))
  }
  data.frame(
    epoch = rep(x$epochs, length(keys)),
    metric = rep(sub("^[a-z]+_", "", keys), each = length(x$epochs)),
    split = rep(sub("_.*", "", keys), each = length(x$epochs)),
    value = unlist(columns, use.names = FALSE)
  )
}

has_validation <- function(history) !all(is.na(history$val_loss))

#' @export
print.ggml_history <- function(x, ...) {
  cat(sprintf("Training History (%d epochs)\n", length(x$epochs)))
  final <- unlist(utils::tail(as.data.frame(x)[-1L], 1L))
  cat(sprintf("  Final %s: %.4f\n", sub("_", " ", names(final)), final)[!is.na(final)], sep = "")
  invisible(x)
}

#' @rdname ggml_training_history
#' @export
plot.ggml_history <- function(x, ...) {
  table <- as.data.frame(x, format = "long")
  metrics <- unique(table$metric[is.finite(table$value)])
  if (length(metrics) == 0L) stop_argument("the history has no finite value to plot")
  given <- list(...)
  # A single panel leaves the layout alone, so that it can be one of the user's.
  if (length(metrics) > 1L) {
    before <- graphics::par(
      mfrow = rev(grDevices::n2mfrow(length(metrics))), mar = c(4.1, 4.1, 2.1, 1.1),
      oma = c(0, 0, 2 * !is.null(given[["main"]]), 0)
    )
    on.exit(graphics::par(before))
  }
  for (metric in metrics) {
    plot_metric(x$epochs, table[table$metric == metric, ], replace(given, "main", NULL))
  }
  graphics::title(given[["main"]], outer = length(metrics) > 1L)
  invisible(x)
}

# `rows` are those of one metric in the long table, and `given` the user's arguments of matplot().
plot_metric <- function(epochs, rows, given) {
  splits <- c(train = "training", val = "validation")[unique(rows$split)]
  style <- utils::modifyList(val = given, list(
    type = if (length(epochs) > 30L) "l" else "o", pch = 20, lty = 1, lwd = 1.5,
    col = c("#1F5FA8", "#D55E00"), xlab = "epoch", ylab = rows$metric[1L], xaxt = "n", bty = "l"
  ))
  do.call(graphics::matplot, c(list(epochs, matrix(rows$value, ncol = length(splits))), style))
  ticks <- graphics::axTicks(1L)
  if (is.null(given[["xaxt"]]) && !isFALSE(given[["axes"]])) {
    graphics::axis(1L, unique(round(ticks[abs(ticks - round(ticks)) < 1e-6])))
  }
  # In the margin above the panel, where no curve can be.
  graphics::legend(
    graphics::grconvertX(0.5, "npc"), graphics::grconvertY(1, "npc"), splits,
    col = style$col, lty = style$lty, lwd = style$lwd, xjust = 0.5, yjust = 0, horiz = TRUE,
    bty = "n", xpd = NA, cex = 0.85, seg.len = 1.2, text.width = NA
  )
}
