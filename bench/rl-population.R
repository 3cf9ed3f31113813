# Times one iteration of inst/examples/ppo.R for one agent and for a population, then trains that
# population and checks that it learns.
#
# usage: Rscript bench/rl-population.R [cpu|gpu] [members]
source("inst/examples/ppo.R")
source("bench/timing.R")
arguments <- commandArgs(trailingOnly = TRUE)
device <- c(arguments, "gpu")[1L]
members <- as.integer(c(arguments[-1L], 256L)[1L])
ag_device(device, fast = TRUE)
set.seed(1)
message("PPO on CartPole, on the ", ag_device_name())

seconds_since <- function(start) as.double(Sys.time() - start, units = "secs")

# A rate of 0 does the same work, and keeps the agents as they are from round to round.
time_iteration <- function(members) {
  start <- Sys.time()
  iterate <- new_ppo(members)
  iterate(lr = 0)
  message(sprintf("building and recording %d: %.2f s", members, seconds_since(start)))
  line <- utils::capture.output(report("ggmlR", device, paste0("ppo-", members), \() iterate(0)))
  writeLines(line)
  as.double(sub(".*,", "", line))
}
alone <- time_iteration(1L)
ratio <- time_iteration(members) / alone
message(sprintf("%d agents cost %.1f times one (target for 256 on a GPU: 8)", members, ratio))

start <- Sys.time()
returns <- utils::tail(train_ppo(members)$return, 1L)
message(sprintf(
  "training %d: %.1f s; %d reach 475; mean return %.1f, least %.1f",
  members, seconds_since(start), sum(returns >= 475), mean(returns), min(returns)
))
stopifnot("fewer than 9 in 10 members reached 475" = mean(returns >= 475) >= 0.9)
