# Times trainings and single updates on 1 to 16 threads, and draws how much faster they are than on
# one.
#
# usage: Rscript bench/scaling.R > times.csv     on a machine with 16 cores
#        Rscript bench/scaling.R times.csv docs/scaling.png
library(ggmlR)
source("bench/networks.R")

# As in whole.R, but shorter.
training <- function(envs, members, steps) {
  agent <- agent_ppo(agent_env("cartpole"),
    envs = envs, horizon = 32, epochs = 4, minibatches = 4, entropy = 0, members = members
  )
  \() fit(agent, steps, verbose = FALSE)
}

workloads <- list(
  `ppo (64 agents)` = \() training(16, 64, 4096),
  `ppo-wide` = \() training(2048, 1, 2^19),
  `wide update` = \() regression_call(c(784, 1024, 1024, 10), 1024),
  `dqn update` = \() regression_call(c(32, 256, 256, 8), 256)
)

# The quickest of three rounds, in microseconds for each call.
time_of <- function(call) {
  round <- function() {
    start <- Sys.time()
    for (count in seq_len(1e6)) {
      call()
      if ((seconds <- as.double(Sys.time() - start, units = "secs")) > 0.15) break
    }
    seconds / count * 1e6
  }
  min(replicate(3L, round()))
}

measure <- function() {
  ag_device("cpu", fast = TRUE)
  set.seed(1)
  most <- ggml_get_n_threads()
  for (name in names(workloads)) {
    call <- workloads[[name]]()
    for (threads in Filter(\(count) count <= most, 2^(4:0))) {
      ggml_set_n_threads(threads)
      cat(sprintf("%s,%d,%.0f\n", name, threads, time_of(call)))
    }
  }
}

draw <- function(times, picture) {
  times <- utils::read.csv(times, FALSE, col.names = c("workload", "threads", "us"))
  curves <- tapply(times$us, list(times$threads, factor(times$workload, names(workloads))), min)
  threads <- as.integer(rownames(curves))
  style <- list(col = c("#0072b2", "#009e73", "#d55e00", "#cc79a7"), lty = 1, lwd = 2, pch = 15:18)
  grDevices::png(picture, 840, 520, res = 110)
  on.exit(grDevices::dev.off())
  graphics::par(mar = c(4, 4, 1, 1), las = 1)
  do.call(graphics::matplot, c(style, list(
    x = threads, y = t(curves[1L, ] / t(curves)), type = "o", log = "xy", ylim = range(threads),
    axes = FALSE, xlab = "threads", ylab = "times as fast as one thread"
  )))
  graphics::lines(threads, threads, col = "grey", lty = 2)
  for (side in 1:2) graphics::axis(side, threads)
  do.call(graphics::legend, c(style, list(x = "topleft", legend = colnames(curves), bty = "n")))
}

files <- commandArgs(trailingOnly = TRUE)
if (length(files) == 0L) measure() else invisible(draw(files[1L], files[2L]))
