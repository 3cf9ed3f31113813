# Times ordinary R under ag_jit(), ag_derivative() and ag_vmap(), beside R's byte code, tensor code
# and, if it is installed, RTMB. compiled.py has JAX's likelihood.
#
# usage: taskset -c 0 Rscript bench/compiled.R
library(ggmlR)
source("bench/timing.R")
set.seed(1)

each <- function(workload, ...) {
  calls <- list(...)
  for (peer in names(calls)) report(peer, "cpu", workload, calls[[peer]])
}

rate <- 2
scaled <- ag_jit(\(x) x * rate)
each("call", ggmlR = \() scaled(1))

fifty_lines <- function() {
  lines <- rep(length.out = 48L, c(
    "a <- a + 0.1 * sin(b) * x[1]", "b <- if (a > 0) b - a^2 else b + 1", "x[2] <- max(a, b)",
    "x <- pmin(x, 3) / sqrt(sum(x^2))"
  ))
  eval(str2lang(paste(c("function(x) {a <- b <- 0", lines, "list(a, b, x)}"), collapse = "\n")))
}
long <- fifty_lines()
each("compile", ggmlR = \() ag_jit(long)(c(1, 2, 3)))

garch <- compiler::cmpfun(function(p, returns) {
  variance <- 1
  total <- 0
  for (t in seq_along(returns)) {
    total <- total + log(variance) + returns[t]^2 / variance
    variance <- p[1] + p[2] * returns[t]^2 + p[3] * variance
  }
  total / 2
})
returns <- rnorm(1e5)
start <- c(0.1, 0.1, 0.8)
value <- ag_jit(garch)
gradient <- ag_derivative(garch)
each("garch", ggmlR = \() value(start, returns), plain = \() garch(start, returns))
each("garch-gradient", ggmlR = \() gradient(start, returns))

regression <- function(rows) {
  x <- normal(rows, 10L)
  y <- rbinom(rows, 1L, 0.5)
  cost <- function(beta) {
    eta <- drop(x %*% beta)
    sum(log1p(exp(eta)) - y * eta)
  }
  beta <- rep(0.1, 10L)
  gradient <- ag_derivative(cost)
  both <- ag_jit(\(beta) list(cost(beta), gradient(beta)))
  workload <- sprintf("regression-%d", rows)
  each(workload, ggmlR = \() both(beta))
  if (requireNamespace("RTMB", quietly = TRUE)) {
    environment(cost) <- list2env(list(x = x, y = y), parent = asNamespace("RTMB"))
    model <- RTMB::MakeADFun(cost, beta, silent = TRUE)
    each(workload, RTMB = \() c(model$fn(beta), model$gr(beta)))
  }
}
regression(1000L)
regression(100000L)

# `pick(state, i)` and `join()` let one text serve one state and a matrix of them.
cartpole <- function(pick, join) {
  function(state, action) {
    sine <- sin(pick(state, 3))
    cosine <- cos(pick(state, 3))
    push <- (20 * action - 10 + 0.05 * pick(state, 4)^2 * sine) / 1.1
    turn <- (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine^2 / 1.1))
    speeds <- join(pick(state, 2), push - 0.05 * turn * cosine / 1.1, pick(state, 4), turn)
    state + 0.02 * speeds
  }
}
ag_device("cpu", fast = TRUE)
states <- normal(4L, 1024L) / 20
actions <- sample(0:1, 1024L, TRUE) + 0
as_row <- t(actions)
one <- cartpole(`[`, c)
mapped <- ag_vmap(one)
tensors <- ag_capture(cartpole(\(state, i) state[i, ], rbind))
each("cartpole",
  ggmlR = \() mapped(states, actions), tensors = \() tensors(states, as_row),
  plain = \() vapply(1:1024, \(i) one(states[, i], actions[i]), numeric(4))
)
