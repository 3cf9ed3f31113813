# dp_train() in one process against two workers, and what a message costs. docs/clusters.md has the
# results. Run it on two idle cores; mirai is timed too if it is installed.
#
# usage, in the repository's root: Rscript bench/cluster.R [seconds for each figure]
# One process would deal its two replicas to a GPU, so the drivers are hidden.
Sys.setenv(VK_ICD_FILENAMES = "none", VK_DRIVER_FILES = "none")
library(ggmlR)
library(parallel)
source("bench/timing.R")
ag_device("cpu", fast = TRUE)
budget <- as.double(c(commandArgs(trailingOnly = TRUE), 2)[1L])

# `batch` is each of the two replicas' share.
models <- list(
  small = c(width = 64, batch = 64), `small, large batch` = c(width = 64, batch = 8192),
  large = c(width = 1024, batch = 64), `large, large batch` = c(width = 1024, batch = 2048)
)

mlp_maker <- function(width) {
  force(width)
  \() ag_sequential(
    ag_linear(64, width, "relu"), ag_linear(width, width, "relu"), ag_linear(width, 64)
  )
}

# Milliseconds for one of the `count` that `run(count)` does, without what it spends only once.
milliseconds <- function(run) {
  seconds <- \(count) system.time(run(count), gcFirst = FALSE)[["elapsed"]]
  seconds(1L)
  count <- 2L
  while (seconds(count) - seconds(1L) < budget / 6) count <- count * 2L
  1000 * stats::median(replicate(3L, seconds(count + 1L) - seconds(1L))) / count
}

time_training <- function(cluster = NULL) {
  vapply(models, FUN.VALUE = 0, function(model) {
    data <- replicate(2L, ag_tensor(normal(64, model[["batch"]])))
    milliseconds(\(count) dp_train(
      mlp_maker(model[["width"]]), data, ag_mse_loss,
      n_gpu = 2L, n_iter = count, verbose = FALSE, cluster = cluster
    ))
  })
}

# A tensor of that many f32 values, to each of the workers and back.
time_messages <- function(cluster) {
  vapply(c(`4 B` = 1, `40 kB` = 1e4, `4 MB` = 1e6), FUN.VALUE = 0, function(values) {
    tensor <- ag_param(numeric(values))
    milliseconds(\(count) for (i in seq_len(count)) clusterCall(cluster, identity, tensor))
  })
}

clusters <- list(
  `2 socket workers` = \() makeCluster(2L),
  `2 socket workers, no-delay` = function() {
    before <- options(socketOptions = "no-delay")
    on.exit(options(before))
    no_delay <- c("-e", shQuote("options(socketOptions = 'no-delay')"))
    makeCluster(2L, rscript_args = no_delay)
  },
  `2 mirai daemons` = if (requireNamespace("mirai", quietly = TRUE)) \() mirai::make_cluster(2L)
)

training <- messages <- list()
for (threads in 2:1) {
  ggml_set_n_threads(threads)
  training[[sprintf("1 process, %d thread(s)", threads)]] <- time_training()
}
for (name in names(Filter(is.function, clusters))) {
  cluster <- clusters[[name]]()
  training[[name]] <- time_training(cluster)
  messages[[name]] <- time_messages(cluster)
  stopCluster(cluster)
}
cat("Milliseconds for an iteration of dp_train()\n")
print(round(do.call(rbind, training), 2L))
cat("Milliseconds for a tensor to go to both workers and back\n")
print(round(do.call(rbind, messages), 2L))
