# Times trainings that lie near those of whole.R, so that no gain is for one shape alone. Compare a
# run with one under GGMLR_GPU_GROUPS=never, or with an earlier release, which has only "fit".
# Prints one line for each: workload,seconds of the first run,seconds of the second.
#
# usage: Rscript bench/neighbours.R cpu|gpu [workload ...]
library(ggmlR)
arguments <- commandArgs(trailingOnly = TRUE)
ag_device(arguments[1L], fast = TRUE)
set.seed(1)

# Each gives a function that trains.
training <- function(make, task, steps, ...) {
  function() {
    agent <- make(agent_env(task), ...)
    \() fit(agent, steps, verbose = FALSE)
  }
}
small_network <- function() {
  x <- matrix(stats::rnorm(20 * 8192), ncol = 20)
  model <- ggml_model_sequential() |>
    ggml_layer_dense(64, "relu", input_shape = 20) |>
    ggml_layer_dense(64, "relu") |>
    ggml_layer_dense(1) |>
    ggml_compile("adam", "mse", backend = if (arguments[1L] == "gpu") "vulkan" else "cpu")
  \() ggml_fit(model, x, as.matrix(rowSums(x)), epochs = 20, batch_size = 64, verbose = 0)
}
workloads <- list(
  `ppo-32` = training(agent_ppo, "cartpole", 2e5, hidden = c(32, 32)),
  `ppo-128` = training(agent_ppo, "cartpole", 2e5, hidden = c(128, 128)),
  `ppo-256` = training(agent_ppo, "cartpole", 2e5, hidden = c(256, 256)),
  `ppo-three-layers` = training(agent_ppo, "cartpole", 2e5, hidden = c(64, 64, 64)),
  `ppo-8-members` = training(agent_ppo, "cartpole", 2e5, members = 8),
  acrobot = training(agent_ppo, "acrobot", 2e5),
  inventory = training(agent_ppo, "inventory", 2e5),
  `dqn-256` = training(agent_dqn, "cartpole", 2e4, hidden = c(256, 256)),
  `sac-256` = training(agent_sac, "pendulum", 3000, hidden = c(256, 256)),
  fit = small_network
)

for (name in if (length(arguments) > 1L) arguments[-1L] else names(workloads)) {
  train <- workloads[[name]]()
  cat(name, sprintf("%.2f", replicate(2L, system.time(train())[[3L]])), sep = ",")
  cat("\n")
}
