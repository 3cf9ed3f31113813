# Checks a layer against `reference(x, parameters)` on matrices: its value, and the gradients of the
# input and of every parameter. A captured check leaves the parameters changed.
expect_layer <- function(layer, reference, x, forward = layer$forward, captured = TRUE) {
  own <- if (is.function(layer[["parameters"]])) layer$parameters() else layer$params()
  tensors <- c(list(ag_param(x)), own)
  expect_differentiable(
    \() forward(tensors[[1L]]), \(values) reference(values[[1L]], values[-1L]), tensors,
    captured = captured
  )
}

# So that no parameter hides behind an initial 0 or 1.
randomized <- function(layer) {
  for (parameter in layer$parameters()) parameter$data <- draw(nrow(parameter), ncol(parameter)) / 2
  layer
}

# Initial weights, as the CRAN package defines them.

uniform_matrix <- function(rows, columns, limit) matrix(runif(rows * columns, -limit, limit), rows)

glorot <- function(rows, columns) uniform_matrix(rows, columns, sqrt(6 / (rows + columns)))

# Cholesky's factor is the R of a QR decomposition with a positive diagonal.
orthogonal <- function(rows, columns) {
  tall <- matrix(rnorm(rows * columns), max(rows, columns))
  q <- tall %*% solve(chol(crossprod(tall)))
  if (rows < columns) t(q) else q
}

# `layer` must have the parameters `expected`, and draw just what that expression draws.
expect_initial <- function(layer, expected) {
  after <- withr::with_preserve_seed(list(expected, runif(1)))[[2L]]
  expect_named(layer$parameters(), names(expected))
  expect_all_close(layer$parameters(), expected, 1e-10, "the parameters")
  expect_identical(runif(1), after)
  expect_identical(mget(names(expected), layer), layer$parameters())
  expect_true(layer$training)
}
