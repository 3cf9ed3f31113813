# Matrices with error bounds, in plain R. A correct computation in the current precision gives,
# for each element, a number within `e` of `v`. Where `v` is NaN or infinite, it gives just that.
# An `e` of Inf allows anything: the element depends on a tie, a kink, a pole or an overflow that
# rounding could have taken either way.

# `unit` is twice the worst relative error of one operation, and for doubles twice that again, since
# R rounds too. Results below `tiny` may be flushed to zero.
precisions <- list(
  f32 = list(unit = 2^-23, tiny = 2^-126, huge = 2^128 - 2^104),
  f64 = list(unit = 2^-51, tiny = 2^-1000, huge = .Machine$double.xmax)
)

precision <- new.env()

# The result of `steps` roundings, each of a number up to `size`.
rounded <- function(v, e, steps, size = abs(v), is_open = FALSE) {
  slack <- steps * (precision$unit * size + precision$tiny * (size > 0))
  reach <- max(abs(v) + e + slack)
  if (!is.na(reach) && reach < precision$huge) {
    e <- e + slack
  } else {
    e <- ifelse(is.finite(v), e + slack, 0 * e)
    overflows <- which(abs(v) - e > precision$huge)
    v[overflows] <- v[overflows] * Inf
    e[overflows] <- 0
    e[is.na(e) | (is.finite(v) & abs(v) + e > precision$huge)] <- Inf
  }
  e[is_open] <- Inf
  dim(e) <- dim(v)
  list(v = v, e = e)
}

# Data, which must have few enough digits for either precision.
exactly <- function(v) {
  if (is.null(dim(v))) dim(v) <- c(length(v), 1L)
  size <- abs(v)
  is_ordinary <- all(size < precision$huge & (size > precision$tiny | size == 0))
  if (!anyNA(v) && is_ordinary) list(v = v, e = 0 * size) else rounded(v, 0, size < precision$tiny)
}

roughly <- function(number) rounded(matrix(number), 0, 1)

stretch <- function(x, sizes) {
  own <- dim(x$v)
  if (own[1L] == sizes[1L] && own[2L] == sizes[2L]) {
    return(x)
  }
  each <- if (own[1L] == 1L) sizes[1L] else 1L
  v <- rep(x$v, each = each, length.out = sizes[1L] * sizes[2L])
  e <- rep(x$e, each = each, length.out = length(v))
  dim(v) <- dim(e) <- sizes
  list(v = v, e = e)
}

# `f` for operands that broadcast.
broadcasting <- function(f) {
  function(a, b, c = NULL) {
    sizes <- pmax.int(dim(a$v), dim(b$v), if (is.null(c)) 1L else dim(c$v))
    a <- stretch(a, sizes)
    b <- stretch(b, sizes)
    if (is.null(c)) f(a, b) else f(a, b, stretch(c, sizes))
  }
}

is_same <- function(a, b) ifelse(is.na(a) | is.na(b), is.na(a) & is.na(b), a == b)

distance <- function(a, b) {
  d <- abs(a - b)
  if (anyNA(d)) d[is.na(d)] <- ifelse(is_same(a, b), 0, Inf)[is.na(d)]
  d
}

# How far `f` moves from `v` when its operands move within their bounds. It must be monotonic in
# each of them, or rise no less on the far side of a turning point.
spread <- function(v, f, a, b = NULL) {
  e <- 0 * a$e
  if (is.null(b)) {
    return(e + pmax.int(distance(f(a$v - a$e), v), distance(f(a$v + a$e), v)))
  }
  for (x in if (any(a$e > 0)) list(a$v - a$e, a$v + a$e) else list(a$v)) {
    for (y in if (any(b$e > 0)) list(b$v - b$e, b$v + b$e) else list(b$v)) {
      e <- pmax.int(e, distance(f(x, y), v))
    }
  }
  e + 0 * b$e
}

# ---- Element by element ----

bounded <- function(f, steps) {
  function(a) {
    v <- f(a$v)
    rounded(v, spread(v, f, a), steps)
  }
}

# Vulkan lets exp() lose two more units in the last place for each unit of its argument.
exponential <- function(f, exponent = abs) {
  function(a) {
    v <- f(a$v)
    rounded(v, spread(v, f, a), 5 + 2 * pmin.int(exponent(a$v), 800))
  }
}

below_zero <- function(x) pmax.int(-x, 0)

logistic <- function(x) exp(stats::plogis(x, log.p = TRUE))

softplus <- function(x) -stats::plogis(-x, log.p = TRUE)

rectified <- function(x) replace(x, which(x < 0), 0)

periodic <- function(f) {
  function(a) rounded(f(a$v), a$e, 3, size = 1, is.finite(a$v) & abs(a$v) + a$e > 1e4)
}

negative <- function(a) list(v = -a$v, e = a$e)

# A product that overflows may not, if it is fused with an addition.
times <- broadcasting(function(a, b) {
  v <- a$v * b$v
  if (isTRUE(max(abs(v)) < precision$huge)) {
    return(rounded(v, abs(a$v) * b$e + a$e * (abs(b$v) + b$e), 1))
  }
  overflows <- is.finite(a$v) & is.finite(b$v) & abs(v) > precision$huge
  rounded(v, spread(v, `*`, a, b), 1, is_open = overflows)
})

may_be_zero <- function(x) !is.na(x$v) & abs(x$v) <= x$e

# The sign of a zero is not promised, and so neither is that of 1 / 0.
over <- broadcasting(function(a, b) {
  v <- a$v / b$v
  rounded(v, spread(v, `/`, a, b), 3, is_open = may_be_zero(b))
})

# R's own power gives NaN for -Inf, where C's does not.
c_power <- function(x, p) {
  at <- which(x == -Inf & p != round(p))
  replace(x, at, Inf)^p
}

power <- broadcasting(function(a, b) {
  v <- c_power(a$v, b$v)
  is_open <- (may_be_zero(a) & b$v - b$e < 0) | (is.finite(v) & abs(v) > precision$huge / 4) |
    (b$e > 0 & a$v <= a$e) | is.infinite(b$v)
  steps <- 5 + abs(b$v) + 4 * pmin.int(abs(log(abs(v))), 800)
  rounded(v, spread(v, c_power, a, b), steps, is_open = which(is_open))
})

extreme <- function(f) {
  broadcasting(function(a, b) {
    v <- array(f(a$v, b$v), dim(a$v))
    rounded(v, spread(v, f, a, b), 0)
  })
}

comparison <- function(f) {
  broadcasting(function(a, b) {
    v <- f(a$v, b$v)
    e <- a$e + b$e
    list(v = (v & !is.na(v)) + 0, e = replace(e * 0, which(e > 0 & !abs(a$v - b$v) > e | e == Inf), Inf))
  })
}

chosen <- broadcasting(function(condition, a, b) {
  at <- is.na(condition$v) | condition$v != 0
  b$v[at] <- a$v[at]
  b$e[at] <- a$e[at]
  b$e[condition$e == Inf | (condition$e > 0 & may_be_zero(condition))] <- Inf
  b[c("v", "e")]
})

# ---- Sums, in any order ----

finite_size <- function(x) {
  size <- abs(x$v)
  if (!is.finite(max(size))) size[!is.finite(size)] <- 0
  size
}

# Adds up the `terms`, and then some of their elements as `add` does. Adding a zero is exact.
total <- function(terms, add = identity) {
  v <- e <- size <- count <- 0
  for (x in terms) {
    reach <- finite_size(x) + x$e
    v <- v + x$v
    e <- e + x$e
    size <- size + reach
    count <- count + (reach > 0)
  }
  size <- add(size)
  rounded(add(v), add(e), pmax.int(add(count) - 1, 0), size, size > precision$huge)
}

plus <- broadcasting(\(a, b) total(list(a, b)))

product <- function(a, b) {
  left <- finite_size(a)
  right <- finite_size(b) + b$e
  size <- (left + a$e) %*% right
  is_open <- is.na(size) | size > precision$huge
  if (any(is.infinite(a$v), is.infinite(b$v))) {
    is_near_zero <- \(x) may_be_zero(x) & x$e > 0
    meetings <- is.infinite(a$v) %*% is_near_zero(b) + is_near_zero(a) %*% is.infinite(b$v)
    is_open <- is_open | meetings > 0
  }
  rounded(a$v %*% b$v, left %*% b$e + a$e %*% right, ncol(left), size, is_open)
}

# The first maximum of each column, counted from 0. NaN counts as -Inf.
first_maximum <- function(x) {
  v <- replace(x$v, is.na(x$v), -Inf)
  rows <- max.col(t(v), "first")
  best <- rep(rows + nrow(v) * (seq_along(rows) - 1), each = nrow(v))
  e <- x$e + x$e[best]
  is_rival <- e == Inf | (e > 0 & v[best] - v <= e & seq_along(v) != best)
  list(v = t(rows - 1), e = t(ifelse(colSums(is_rival) > 0, Inf, 0)))
}

# Softmax is the same whatever is subtracted from a column, so this needs no bound.
column_maxima <- function(x) exactly(t(apply(x$v, 2L, max)))

finite_or_zero <- function(x) exactly(replace(x$v, !is.finite(x$v), 0))

# Where the largest of a column is infinite, its equals share all of the probability.
below_largest <- function(x) {
  largest <- stretch(column_maxima(x), dim(x$v))
  y <- plus(x, negative(largest))
  y$v[which(is.infinite(x$v) & x$v == largest$v)] <- 0
  y
}

# Whether each of `actual` is allowed.
is_within <- function(actual, x) distance(actual, x$v) <= x$e
