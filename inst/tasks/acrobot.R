# Two links hang from a bar, with a motor only between them. Swing the tip a link's length above the
# bar (Sutton, 1996). Every step before that costs 1.
# The state is the two joints' angles, and then their speeds.
reset <- function() runif(4, -0.1, 0.1)

rates <- function(s, torque) {
  inertia <- 3.5 + cos(s[2])
  coupling <- 1.25 + 0.5 * cos(s[2])
  lower <- 4.9 * sin(s[1] + s[2])
  upper <- 14.7 * sin(s[1]) + lower - sin(s[2]) * s[4] * (0.5 * s[4] + s[3])
  second <- (torque + coupling / inertia * upper - 0.5 * s[3]^2 * sin(s[2]) - lower) /
    (1.25 - coupling^2 / inertia)
  c(s[3], s[4], -(coupling * second + upper) / inertia, second)
}

step <- function(s, torque) {
  # One step of Runge and Kutta, 0.2 seconds long.
  k1 <- rates(s, torque)
  k2 <- rates(s + 0.1 * k1, torque)
  k3 <- rates(s + 0.1 * k2, torque)
  k4 <- rates(s + 0.2 * k3, torque)
  s <- s + 0.2 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
  fastest <- c(4, 9) * pi
  s <- c((s[1:2] + pi) %% (2 * pi) - pi, pmin(pmax(s[3:4], -fastest), fastest))
  done <- -cos(s[1]) - cos(s[1] + s[2]) > 1
  list(state = s, reward = if (done) 0 else -1, done = done)
}

observe <- function(s) c(cos(s[1]), sin(s[1]), cos(s[2]), sin(s[2]), s[3:4])

actions <- c(-1, 0, 1)
max_steps <- 500
