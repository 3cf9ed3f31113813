# Push a cart left or right, so that the pole on it stays up (Barto, Sutton and Anderson, 1983).
# Every step earns 1, until the pole leans by 12 degrees or the cart leaves its track.
reset <- function() {
  start <- runif(4, -0.05, 0.05)
  list(position = start[1], speed = start[2], angle = start[3], spin = start[4])
}

step <- function(state, action) {
  sine <- sin(state$angle)
  cosine <- cos(state$angle)
  push <- (20 * action - 10 + 0.05 * state$spin^2 * sine) / 1.1
  turn <- (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine^2 / 1.1))
  state <- list(
    position = state$position + 0.02 * state$speed,
    speed = state$speed + 0.02 * (push - 0.05 * turn * cosine / 1.1),
    angle = state$angle + 0.02 * state$spin,
    spin = state$spin + 0.02 * turn
  )
  list(state = state, reward = 1, done = abs(state$position) > 2.4 | abs(state$angle) > pi / 15)
}

actions <- 0:1 # left, right
max_steps <- 500
