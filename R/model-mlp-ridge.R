# Gradient descent is slow to find the last digits of a linear fit. So for an outcome that is a
# number, ggml_mlp() starts from a ridge regression, and its network learns in units of the error
# that this leaves.
#
# All that a regression needs of its rows is their `products`: the weighted cross products of the
# features, a column of ones, and the outcomes.

# The time grows with the cube of the number of features.
widest_ridge <- 500L

# For each of the `outcomes`: the `slopes` [features, members], the `intercepts`, and the held-out
# `error`. All members take the ridge for which that is least.
ridge_regressions <- function(data, outcomes, penalty) {
  products <- member_products(data, outcomes)
  one <- feature_count(data$design) + 1L
  solvers <- lapply(products$held, \(held) ridge_solver(products$all - held, one))
  judges <- if (any(data$is_held)) products$held else rep(list(products$all), length(solvers))
  judged_weight <- sum(vapply(judges, \(judge) judge[one, one], 0))
  ridges <- penalty / 2 * length(data$weights) + 10^seq(-3, 4, 0.5)
  lapply(one + seq_along(outcomes), function(y) {
    columns <- c(seq_len(one), y)
    fits <- lapply(ridges, \(ridge) vapply(solvers, \(solve) solve(y, ridge), double(one)))
    squared_errors <- vapply(fits, function(coefficients) {
      residuals <- asplit(rbind(coefficients, -1), 2L)
      sum(mapply(\(r, judge) sum(r * judge[columns, columns] %*% r), lapply(residuals, c), judges))
    }, 0)
    best <- fits[[which.min(squared_errors)]]
    error <- sqrt(max(min(squared_errors) / judged_weight, 1e-12))
    list(slopes = best[-one, ], intercepts = best[one, ], error = error)
  })
}

# The products of `all` rows, and for each member those of the rows that it has `held` out.
member_products <- function(data, outcomes) {
  all <- 0
  held <- rep(list(0), ncol(data$is_held))
  map_features(data$design, data$inputs, function(features, rows) {
    values <- rbind(as.matrix(features), 1, data$targets[outcomes, rows, drop = FALSE])
    values <- values * rep(sqrt(data$weights[rows]), each = nrow(values))
    all <<- all + cross_products(values)
    held <<- Map(held, seq_along(held), f = function(sum, member) {
      sum + cross_products(values[, data$is_held[rows, member], drop = FALSE])
    })
    NULL
  })
  list(all = all, held = held)
}

# The engine's product is many times as fast as the BLAS that R comes with.
cross_products <- function(x) if (ncol(x) > 0L) as.matrix(ag_matmul(x, t(x))) else tcrossprod(x)

# Gives a function for the slopes and the intercept of column `y`. The features stand before the
# column of ones, which is number `one`. One decomposition serves every `ridge`.
ridge_solver <- function(products, one) {
  x <- seq_len(one - 1L)
  means <- products[, one] / products[one, one]
  centred <- products - products[one, one] * tcrossprod(means)
  parts <- eigen(centred[x, x, drop = FALSE], symmetric = TRUE)
  function(y, ridge) {
    along <- crossprod(parts$vectors, centred[x, y]) / (pmax(parts$values, 0) + ridge)
    slopes <- c(parts$vectors %*% along)
    c(slopes, means[y] - sum(means[x] * slopes))
  }
}
