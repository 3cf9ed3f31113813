# A car is too weak to drive out of a valley, and must rock back and forth (Moore, 1990). Every step
# costs 1. Random actions almost never get out, which makes this a hard task.
reset <- function() list(position = runif(1, -0.6, -0.4), speed = 0)

step <- function(state, push) {
  speed <- min(max(state$speed + 0.001 * push - 0.0025 * cos(3 * state$position), -0.07), 0.07)
  position <- min(max(state$position + speed, -1.2), 0.6)
  if (position <= -1.2 && speed < 0) speed <- 0
  done <- position >= 0.5 && speed >= 0
  list(state = list(position = position, speed = speed), reward = -1, done = done)
}

actions <- c(-1, 0, 1)
max_steps <- 200
