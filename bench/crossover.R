# Times an update of 32-w-w-8 ReLU on one CPU thread and on the GPU, and draws where they cross.
#
# usage: Rscript bench/crossover.R > times.csv     on a machine with a GPU
#        Rscript bench/crossover.R times.csv docs/crossover.png
library(ggmlR)
source("bench/networks.R")

measure <- function() {
  options(warn = 2) # no GPU is an error here
  ggml_set_n_threads(1)
  for (device in c("cpu", "gpu")) {
    ag_device(device, fast = TRUE)
    for (batch in c(32, 256)) {
      for (width in 2^(4:10)) {
        report(batch, device, width, regression_call(c(32, width, width, 8), batch))
      }
    }
  }
}

draw <- function(times, picture) {
  times <- utils::read.csv(times, FALSE, col.names = c("batch", "device", "width", "us"))
  labels <- paste0(toupper(times$device), ", batch ", times$batch)
  curves <- tapply(times$us, list(times$width, labels), c)
  widths <- as.integer(rownames(curves))
  style <- list(col = rep(c("#0072b2", "#d55e00"), each = 2L), lty = 1:2, lwd = 2, pch = c(19, 1))
  grDevices::png(picture, 840, 520, res = 110)
  on.exit(grDevices::dev.off())
  graphics::par(mar = c(4, 5, 1, 1), las = 1)
  do.call(graphics::matplot, c(style, list(
    x = widths, y = curves, type = "o", log = "xy", axes = FALSE,
    xlab = "width w of 32-w-w-8", ylab = ""
  )))
  graphics::axis(1, widths)
  graphics::axis(2, 10^(1:4), c("10 us", "100 us", "1 ms", "10 ms"))
  key <- list(x = "topleft", legend = colnames(curves), bty = "n", title = "one Adam update")
  do.call(graphics::legend, c(style, key))
}

files <- commandArgs(trailingOnly = TRUE)
if (length(files) == 0L) measure() else invisible(draw(files[1L], files[2L]))
