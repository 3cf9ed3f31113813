# How much should a shop order each week? It sells about 4 items a week at 3 each, and buys them at
# 1. An order takes a week to come, and a week on the shelf costs 0.2.
#
# usage: Rscript shop.R [cpu|gpu]
library(ggmlR)
ag_device(c(commandArgs(trailingOnly = TRUE), "cpu")[1])
set.seed(1)

shop <- agent_env(
  reset = function() list(stock = 10, ordered = 0),
  step = function(state, order) {
    sold <- min(state$stock, rpois(1, 4))
    left <- state$stock - sold
    list(
      state = list(stock = min(left + state$ordered, 30), ordered = order),
      reward = 3 * sold - order - 0.2 * left
    )
  },
  actions = 0:8, max_steps = 52
)
agent <- agent_ppo(shop) |> fit(steps = 2e5)
print(agent)

cat("\nA year's profit, beside always ordering 4:\n")
scores <- evaluate(agent, baseline = function(state) 4)
print(scores)
stopifnot("the agent did not beat that" = diff(tapply(scores$return, scores$member, mean)) > 0)

pdf("shop.pdf", width = 7, height = 4.5)
plot(agent)
invisible(dev.off())
cat("The learning curve is in", file.path(getwd(), "shop.pdf"), "\n")
