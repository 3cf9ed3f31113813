# A sign at the start of a corridor says which way to turn at its end (Bakker, 2002). The right turn
# earns 1, and the wrong one costs 1. Without memory an agent can only guess.
corridor <- 6

reset <- function() list(place = 1, sign = sample(c(-1, 1), 1))

step <- function(state, action) {
  turn <- switch(action, left = -1, ahead = 0, right = 1)
  state$place <- state$place + 1
  list(state = state, reward = turn * state$sign, done = turn != 0)
}

observe <- function(state) c(state$sign * (state$place == 1), state$place == corridor)

legal <- function(state) c(TRUE, FALSE, TRUE) == (state$place == corridor)

actions <- c("left", "ahead", "right")
