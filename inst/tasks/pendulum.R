# Swing a pendulum up and hold it there, with a motor that is too weak to lift it at once.
# The angle is 0 at the top.
reset <- function() list(angle = runif(1, -pi, pi), speed = runif(1, -1, 1))

step <- function(state, torque) {
  from_top <- (state$angle + pi) %% (2 * pi) - pi
  cost <- from_top^2 + 0.1 * state$speed^2 + 0.001 * torque^2
  speed <- min(max(state$speed + 0.05 * (15 * sin(state$angle) + 3 * torque), -8), 8)
  list(state = list(angle = state$angle + 0.05 * speed, speed = speed), reward = -cost)
}

observe <- function(state) c(cos(state$angle), sin(state$angle), state$speed)

actions <- list(low = -2, high = 2)
max_steps <- 200
