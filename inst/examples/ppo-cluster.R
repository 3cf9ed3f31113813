# PPO on CartPole, with the rollouts on workers. Each keeps a copy of the actor and its share of the
# environments. In an iteration the weights go out and the steps come back; this process learns.
#
# usage: Rscript ppo-cluster.R [cpu|gpu] [seed]
source(system.file("examples", "ppo-shared.R", package = "ggmlR"), local = TRUE)

# Any cluster will do whose number of workers divides `envs`, such as mirai::make_cluster(4).
train_on_cluster <- function(cluster) {
  stopifnot(envs %% length(cluster) == 0)
  agent <- new_agent()
  given <- list2env(list(
    actor = agent$actor, weights = agent$actor$parameters(), share = envs / length(cluster)
  ))
  parallel::clusterSetRNGStream(cluster, sample.int(1e9, 1))
  parallel::clusterExport(cluster, c("actor", "share"), given)
  parallel::clusterEvalQ(cluster, {
    source(system.file("examples", "ppo-shared.R", package = "ggmlR"))
    ag_device("cpu", fast = TRUE)
    ggml_set_n_threads(1)
    play <- new_player(actor, share)
    NULL # or the player would be sent back
  })
  train_agent(agent, function() {
    parallel::clusterExport(cluster, "weights", given)
    batches <- parallel::clusterEvalQ(cluster, {
      ag_hard_update(actor, weights) # in place, so the player's recording stays valid
      play()
    })
    do.call(Map, c(cbind, batches))
  })
}

if (sys.nframe() == 0) { # run as a script, not sourced
  start_example("PPO on CartPole with two workers")
  options(socketOptions = "no-delay") # here and there, or each message may wait 40 ms
  no_delay <- c("-e", shQuote("options(socketOptions = 'no-delay')"))
  cluster <- parallel::makeCluster(2, rscript_args = no_delay)
  curve <- tryCatch(train_on_cluster(cluster), finally = parallel::stopCluster(cluster))
  finish_example(curve, goal = 475, "ppo-cluster.pdf")
}
