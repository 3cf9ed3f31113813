# What an off-policy loop pays for its memory and its targets at each step.
#
# usage, in the repository's root: Rscript bench/replay.R
library(ggmlR)
source("bench/timing.R")
ag_device("cpu", fast = TRUE)
time <- function(workload, call) report("ggmlR", "cpu-fast", workload, call)

for (capacity in c(1e4, 1e6)) {
  name <- function(workload) sprintf("%s_%g", workload, capacity)
  memory <- ag_replay_buffer(4, 1, capacity, prioritized = TRUE)
  memory$sampler$load_priorities(runif(capacity))
  obs <- rnorm(4)
  errors <- rnorm(64)
  time(name("add"), \() memory$add(obs, 1, 0.5, FALSE, FALSE, obs))
  time(name("sample64"), \() memory$sample(64))
  time(name("sample_and_update64"), \() memory$update_priorities(memory$sample(64)$idx, errors))
}
uniform <- ag_replay_buffer(1, 1, 1e4, n_envs = 1e4)
do.call(uniform$add, rep(list(numeric(1e4)), 6))
time("uniform_sample64", \() uniform$sample(64))

rewards <- normal(128, 16)
terminated <- rewards > 2
time("gae_128x16", \() ag_gae(rewards, rewards, terminated))

network <- function() ag_sequential(ag_linear(4, 64), ag_linear(64, 64), ag_linear(64, 1))
target <- network()$parameters()
online <- network()$parameters()
time("soft_update", \() ag_soft_update(target, online, 0.005))
