# Whether agents learn at their default settings. It trains ten seeds of each row, as one
# population, and one alone for the time. agents.py does the same in Stable-Baselines3. Prints
# task,algorithm,steps,CPU seconds,goal,seeds that reach it,median return.
#
# usage: taskset -c 0 Rscript bench/agents.R [ROW...]
library(ggmlR)
ggml_set_n_threads(1)
table <- utils::read.csv(strip.white = TRUE, text = "
task,        algorithm, steps,  goal
cartpole,    ppo,       200000, 475
cartpole,    dqn,       100000, 400
acrobot,     ppo,       300000, -100
acrobot,     dqn,       300000, -100
pendulum,    sac,       15000,  -200
pendulum,    td3,       20000,  -200
pendulum,    ppo,       400000, -200
frozen_lake, ppo,       500000, 0.7
t_maze,      ppo,       20000,  0.95
catch,       ppo,       50000,  0.95
catch,       dqn,       20000,  0.95
inventory,   ppo,       500000, NA
")
rows <- as.integer(commandArgs(trailingOnly = TRUE))

# 97% of the best policy that orders up to a fixed stock.
inventory_goal <- function(agent) {
  0.97 * max(vapply(12:17, FUN.VALUE = 0, function(level) {
    rule <- \(state) min(max(level - state$stock - state$ordered, 0), 8)
    with(evaluate(agent, 1000, rule), mean(return[member == 0]))
  }))
}

for (row in split(table, seq_len(nrow(table)))[if (length(rows) > 0L) rows else TRUE]) {
  set.seed(1)
  settings <- c(list(agent_env(row$task)), if (row$task == "t_maze") list(memory = 16))
  train <- function(members) {
    agent <- do.call(paste0("agent_", row$algorithm), c(settings, members = members))
    fit(agent, row$steps, verbose = FALSE)
  }
  seconds <- system.time(alone <- train(1))[[1L]]
  returns <- with(evaluate(train(10), 1000), tapply(return, member, mean))
  goal <- if (is.na(row$goal)) inventory_goal(alone) else row$goal
  cat(sprintf(
    "%s,%s,%.0f,%.2f,%.4g,%d,%.4g\n", row$task, row$algorithm, row$steps, seconds, goal,
    sum(returns >= goal), stats::median(returns)
  ))
}

if (length(rows) == 0L || 1L %in% rows) {
  agent <- agent_ppo(agent_env("cartpole"))
  cat("first update,", system.time(fit(agent, 2048, verbose = FALSE))[[1L]], "s\n")

  # With one epoch, the learning that both share is small.
  in_r <- agent_env("cartpole", compile = FALSE)
  each <- function(env) {
    agent <- fit(agent_ppo(env, epochs = 1), 1e5, verbose = FALSE)
    min(replicate(3L, system.time(fit(agent, 204800, verbose = FALSE))[[1L]])) / 0.2048
  }
  step <- in_r$step
  state <- in_r$reset()
  own <- min(replicate(3L, system.time(for (i in 1:1e6) step(state, 1L))[[1L]]))
  cat("added to a step in R,", round(each(in_r) - each(agent$env) - own, 1L), "us\n")
}
