# A shop sells about 4 items a week at 3 each, and buys them at 1. An order takes a week to come, a
# week on the shelf costs 0.2, and the shelf holds 30. An episode is a year.
reset <- function() list(stock = 10, ordered = 0)

step <- function(state, order) {
  sold <- min(state$stock, rpois(1, 4))
  left <- state$stock - sold
  list(
    state = list(stock = min(left + state$ordered, 30), ordered = order),
    reward = 3 * sold - order - 0.2 * left
  )
}

actions <- 0:8
max_steps <- 52
