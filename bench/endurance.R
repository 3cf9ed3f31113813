# The time of a step and the process's memory over ten million replays and a million eager steps.
# usage: Rscript bench/endurance.R [cpu|gpu] [SHARE OF THOSE COUNTS]
library(ggmlR)
arguments <- commandArgs(trailingOnly = TRUE)
device <- c(arguments, "cpu")[1L]
share <- as.double(c(arguments[-1L], 1)[1L])
ag_device(device, fast = if (device == "cpu") TRUE)

net <- ag_sequential(ag_linear(4, 16, "tanh"), ag_linear(16, 1))
optimizer <- optimizer_adam(net$parameters())
loss <- \(x) mean((net$forward(x) - ag_slice_rows(x, 0, 1))^2)
x <- matrix(stats::rnorm(32), 4)
step <- ag_capture_step(loss, optimizer = optimizer)

eager_step <- function(x) {
  optimizer$step(backward(with_grad_tape(loss(ag_tensor(x)))))
  optimizer$zero_grad()
}

resident_megabytes <- function() {
  as.double(gsub("\\D", "", grep("^VmRSS", readLines("/proc/self/status"), value = TRUE))) / 1024
}

by_tenth <- function(name, count, work) {
  found <- replicate(10L, {
    seconds <- system.time(for (i in seq_len(count / 10)) work(x = x), gcFirst = FALSE)[["elapsed"]]
    c(1e7 * seconds / count, resident_megabytes())
  })
  cat(sprintf("%.0f %s, by tenth\n", count, name))
  cat("  us:", sprintf("%.1f", found[1L, ]), "\n  MB:", sprintf("%.0f", found[2L, ]), "\n")
}

by_tenth("replays", 1e7 * share, step)
by_tenth("eager steps", 1e6 * share, eager_step)
