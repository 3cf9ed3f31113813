# PPO on CartPole, until the mean return over 100 episodes is at least 475. The algorithm is in
# ppo-shared.R.
#
# usage: Rscript cartpole.R [cpu|gpu] [seed]
source(system.file("examples", "ppo-shared.R", package = "ggmlR"), local = TRUE)
start_example("PPO on CartPole")

agent <- new_agent()
play <- new_player(agent$actor, envs)
start <- Sys.time()
curve <- train_agent(agent, play)
stopifnot("the mean return did not reach 475" = utils::tail(curve$return, 1L) >= 475)
cat(sprintf("Solved in %.1f s.\n", difftime(Sys.time(), start, units = "secs")))
