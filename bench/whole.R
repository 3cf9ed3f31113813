# Whole trainings with the settings of whole.py, which is their peer. Prints the same line:
# workload,agents,compile seconds,run seconds,steps per second,final mean return.
#
# usage: Rscript bench/whole.R cpu|gpu ppo|ppo-wide|sac|dqn [AGENTS]
library(ggmlR)
arguments <- commandArgs(trailingOnly = TRUE)
ag_device(arguments[1L], fast = TRUE)
workload <- arguments[2L]
members <- as.integer(c(arguments[-(1:2)], 1L)[1L])
set.seed(1)

steps <- c(ppo = 153600, `ppo-wide` = 4194304, sac = 10000, dqn = 1e5)[[workload]]
falling <- \(lr) \(done) lr * max(1 - done / steps, 0)
ppo <- function(envs, lr) {
  agent_ppo(agent_env("cartpole"),
    envs = envs, horizon = 32, epochs = 4, minibatches = 4, lambda = 0.95, entropy = 0,
    lr = falling(lr), members = members
  )
}
agent <- switch(workload,
  ppo = ppo(16, 1e-3),
  `ppo-wide` = ppo(2048, 1e-2),
  sac = agent_sac(agent_env("pendulum"),
    batch = 100, gamma = 0.98, tau = 0.005, capacity = steps, max_grad_norm = NULL,
    lr = falling(1e-3), members = members
  ),
  dqn = agent_dqn(agent_env("cartpole"),
    envs = 1, every = 4, lr = falling(2e-3), gamma = 0.98, tau = 0.03, n_steps = 1,
    epsilon = \(done) max(1 - done / 16000, 0.02), max_grad_norm = NULL, members = members
  )
)

# fit() leaves the agent as it was, and only the first compiles. Two short fits tell how long that
# takes: in long ones the machine's noise would hide it.
seconds_for <- \(steps) system.time(trained <<- fit(agent, steps, verbose = FALSE))[[3L]]
trained <- NULL
until_it_learns <- c(ppo = 1024, `ppo-wide` = 131072, sac = 1200, dqn = 1200)[[workload]]
compiling <- -diff(replicate(2L, seconds_for(until_it_learns)))
running <- min(replicate(2L, seconds_for(steps)))
cat(sprintf(
  "%s,%d,%.2f,%.3f,%.0f,%.1f\n", workload, members, compiling, running,
  members * steps / running, mean(evaluate(trained, 10)$return)
))
