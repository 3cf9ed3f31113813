# The workloads in plain R, in double precision on R's BLAS, with gradients written by hand.
source("bench/timing.R")
message("plain R on ", extSoftVersion()[["BLAS"]])

# Weights and biases in turn.
new_network <- function(widths) {
  unlist(recursive = FALSE, lapply(seq_along(widths[-1L]), function(i) {
    list(normal(widths[i + 1L], widths[i]) / sqrt(widths[i]), numeric(widths[i + 1L]))
  }))
}

# The input of each layer, then the output.
forward <- function(p, x, activation) {
  values <- list(x)
  for (i in seq(1L, length(p), 2L)) {
    x <- p[[i]] %*% x + p[[i + 1L]]
    if (i + 1L < length(p)) x <- activation(x)
    values <- c(values, list(x))
  }
  values
}

gradients <- function(p, values, g, slope) {
  for (i in rev(seq(1L, length(p), 2L))) {
    x <- values[[(i + 1L) / 2L]]
    before <- if (i > 1L) crossprod(p[[i]], g) * slope(x)
    p[i + 0:1] <- list(tcrossprod(g, x), rowSums(g))
    g <- before
  }
  p
}

adam_call <- function(p, gradients_of) {
  m <- v <- lapply(p, `*`, 0)
  t <- 0
  function() {
    g <- gradients_of(p)
    t <<- t + 1
    m <<- Map(\(m, g) 0.9 * m + 0.1 * g, m, g)
    v <<- Map(\(v, g) 0.999 * v + 0.001 * g^2, v, g)
    p <<- Map(\(p, m, v) p - 3e-4 / (1 - 0.9^t) * m / (sqrt(v / (1 - 0.999^t)) + 1e-8), p, m, v)
  }
}

regression_call <- function(widths, n) {
  x <- normal(widths[1L], n)
  y <- normal(widths[length(widths)], n)
  adam_call(new_network(widths), function(p) {
    values <- forward(p, x, \(x) x * (x > 0))
    gradients(p, values, 2 * (values[[4L]] - y) / length(y), \(x) x > 0)
  })
}

ppo_call <- function(n = 64L) {
  b <- ppo_batch(n)
  taken <- diag(4)[, b$action + 1]
  slope <- function(x) 1 - x^2
  adam_call(c(new_network(c(8, 64, 64, 4)), new_network(c(8, 64, 64, 1))), function(p) {
    actor <- forward(p[1:6], b$x, tanh)
    critic <- forward(p[7:12], b$x, tanh)
    log_p <- actor[[4L]] - rep(log(colSums(exp(actor[[4L]]))), each = 4L)
    ratio <- exp(colSums(log_p * taken) - b$old)
    is_free <- ratio * b$advantage <= pmin(pmax(ratio, 0.8), 1.2) * b$advantage
    g <- 0.01 * exp(log_p) * (log_p + 1) - taken * rep(is_free * ratio * b$advantage, each = 4L)
    g <- c(
      gradients(p[1:6], actor, (g - exp(log_p) * rep(colSums(g), each = 4L)) / n, slope),
      gradients(p[7:12], critic, (critic[[4L]] - b$return) / n, slope)
    )
    lapply(g, `*`, min(1, 0.5 / (sqrt(sum(vapply(g, \(x) sum(x^2), 0))) + 1e-6)))
  })
}

set.seed(1)
a <- matrix(1, 16, 16)
report("plain", "cpu", "op", \() a + a)
policy <- new_network(c(8, 64, 64, 4))
x <- normal(8, 1)
report("plain", "cpu", "act", \() forward(policy, x, tanh)[[4L]])
report("plain", "cpu", "ppo", ppo_call())
report("plain", "cpu", "dqn", regression_call(c(32, 256, 256, 8), 256))
report("plain", "cpu", "wide", regression_call(c(784, 1024, 1024, 10), 1024))
a <- normal(1024, 1024)
report("plain", "cpu", "gemm-f64", \() (a %*% a)[1L])
