# Densities, distribution functions and samplers, as definitions: see R/trace-definitions.R.

# The arguments' names are R's, and a table is not one function.
# nolint start: object_name_linter, cyclocomp_linter.
density_definitions <- list(
  dnorm = function(x, mean = 0, sd = 1, log = FALSE) {
    density_from(-0.5 * ((x - mean) / sd)^2 - (log(sd) + log(2 * pi) / 2), log)
  },
  dlnorm = function(x, meanlog = 0, sdlog = 1, log = FALSE) {
    density_from(dnorm(log(x), meanlog, sdlog, TRUE) - log(x), log, x <= 0)
  },
  dexp = \(x, rate = 1, log = FALSE) density_from(log(rate) - rate * x, log, x < 0),
  dunif = function(x, min = 0, max = 1, log = FALSE) {
    density_from(0 * x - log(max - min), log, x < min | x > max)
  },
  dgamma = function(x, shape, rate = 1, scale = 1 / rate, log = FALSE) {
    value <- log_poisson(shape - 1, x / scale, ways = lgamma(shape)) - log(scale)
    density_from(value + nan_unless(shape >= 0), log, x < 0 | x == Inf)
  },
  dchisq = \(x, df, log = FALSE) dgamma(x, df / 2, 0.5, log = log),
  dbeta = function(x, shape1, shape2, log = FALSE) {
    value <- times_log(shape1 - 1, x) + times_log1m(shape2 - 1, x) - lbeta(shape1, shape2)
    density_from(value, log, x < 0 | x > 1)
  },
  dt = function(x, df, log = FALSE) {
    value <- -(df + 1) / 2 * log1p(x^2 / df) - (lbeta(df / 2, 0.5) + log(df) / 2)
    density_from(where(df + 0 * value > 1e10 | df == Inf, dnorm(x, log = TRUE), value), log)
  },
  dcauchy = function(x, location = 0, scale = 1, log = FALSE) {
    density_from(-log1p(((x - location) / scale)^2) - log(pi * scale), log)
  },
  dlogis = function(x, location = 0, scale = 1, log = FALSE) {
    z <- (x - location) / scale
    density_from(-softplus(z) - softplus(-z) - log(scale), log)
  },
  dweibull = function(x, shape, scale = 1, log = FALSE) {
    density_from(
      times_log(shape - 1, x / scale) - (x / scale)^shape + (log(shape) - log(scale)), log,
      x < 0 | x == Inf
    )
  },
  dpois = \(x, lambda, log = FALSE) density_from(log_poisson(x, lambda), log, is_no_count(x)),
  dbinom = function(x, size, prob, log = FALSE) {
    value <- times_log(x, prob) + times_log1m(size - x, prob) + lchoose(size, x)
    if (may_be_large(size)) {
      is_large <- x > 100 & size - x > 100 & prob > 0
      value <- where(is_large, log_binomial(x, size - x, prob, 1 - prob), value)
    }
    density_from(value + nan_unless(!is_no_count(size)), log, is_no_count(x) | x > size)
  },
  dgeom = function(x, prob, log = FALSE) {
    density_from(times_log1m(x, prob) + log(prob), log, is_no_count(x))
  },
  dnbinom = function(x, size, prob, mu, log = FALSE) {
    if (missing(mu)) {
      miss <- 1 - prob
      value <- times_log1m(x, prob) + size * log(prob)
    } else {
      size <- pmin(size, 1e15) # at which it is Poisson's
      miss <- mu / (size + mu)
      prob <- size / (size + mu)
      value <- times_log(x, miss) - size * log1p(mu / size)
    }
    value <- value + log_rising(size, x) - lgamma(x + 1)
    if (may_be_large(x)) {
      large <- log_binomial(x, size, miss, prob) - log1p(x / size)
      value <- where(x > 100 & size > 0 & miss > 0, large, value)
    }
    density_from(value + nan_unless(size > 0), log, is_no_count(x))
  },
  pnorm = function(q, mean = 0, sd = 1, lower.tail = TRUE, log.p = FALSE) {
    z <- (q - mean) / (sd + nan_unless(sd >= 0))
    density_from(log_normal_cdf(if (lower.tail) z else -z), log.p)
  },
  plogis = function(q, location = 0, scale = 1, lower.tail = TRUE, log.p = FALSE) {
    z <- if (missing(location) && missing(scale)) {
      q
    } else {
      (q - location) / (scale + nan_unless(scale >= 0))
    }
    if (!lower.tail) z <- -z
    if (log.p) -softplus(-z) else sigmoid(z)
  },
  pexp = function(q, rate = 1, lower.tail = TRUE, log.p = FALSE) {
    from_hazard(pmax(q, 0) * rate, lower.tail, log.p)
  },
  pweibull = function(q, shape, scale = 1, lower.tail = TRUE, log.p = FALSE) {
    from_hazard((pmax(q, 0) / scale)^shape, lower.tail, log.p)
  },
  plnorm = function(q, meanlog = 0, sdlog = 1, lower.tail = TRUE, log.p = FALSE) {
    pnorm(log(pmax(q, 0)), meanlog, sdlog, lower.tail, log.p)
  },
  # Newton's steps from 26.2.23 of Abramowitz and Stegun. They also give the derivatives.
  qnorm = function(p, mean = 0, sd = 1, lower.tail = TRUE, log.p = FALSE) {
    tails <- log_tails(p, log.p)
    is_low <- tails$low <= tails$high
    tail <- where(is_low, tails$low, tails$high)
    t <- sqrt(-2 * detached(tail))
    z <- (2.515517 + t * (0.802853 + t * 0.010328)) /
      (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for (step in 1:3) {
      reached <- log_normal_cdf(z)
      z <- z - (reached - tail) * exp(reached + z^2 / 2) * sqrt(2 * pi)
    }
    z <- where(tail == -Inf, -Inf, z)
    mean + (sd + nan_unless(sd >= 0)) * where(is_low == lower.tail, z, -z)
  },
  qlogis = function(p, location = 0, scale = 1, lower.tail = TRUE, log.p = FALSE) {
    tails <- log_tails(p, log.p)
    location + (scale + nan_unless(scale >= 0)) *
      if (lower.tail) tails$low - tails$high else tails$high - tails$low
  }
)

sampler_definitions <- list(
  runif = function(n, min = 0, max = 1) {
    for_draws(n, min) + for_draws(n, max - min + nan_unless(max >= min)) * uniform(n)
  },
  rnorm = function(n, mean = 0, sd = 1) {
    for_draws(n, mean) + for_draws(n, sd + nan_unless(sd >= 0)) * normal(n)
  },
  rlnorm = \(n, meanlog = 0, sdlog = 1) exp(rnorm(n, meanlog, sdlog)),
  rexp = \(n, rate = 1) -log(uniform(n)) / for_draws(n, rate + nan_unless(rate >= 0)),
  rweibull = \(n, shape, scale = 1) for_draws(n, scale) * rexp(n)^for_draws(n, 1 / shape),
  rlogis = function(n, location = 0, scale = 1) {
    qlogis(uniform(n), for_draws(n, location), for_draws(n, scale))
  },
  rcauchy = function(n, location = 0, scale = 1) {
    for_draws(n, location) + for_draws(n, scale) * tanpi(uniform(n) - 0.5)
  },
  rgamma = function(n, shape, rate = 1, scale = 1 / rate) {
    exp(log_gamma_draws(n, shape) + log(for_draws(n, scale)))
  },
  rchisq = \(n, df) rgamma(n, df / 2, 0.5),
  rt = \(n, df) normal(n) / sqrt(rgamma(n, df / 2, df / 2)),
  rbeta = \(n, shape1, shape2) sigmoid(log_gamma_draws(n, shape1) - log_gamma_draws(n, shape2)),
  rpois = \(n, lambda) as.integer(binomial_count(uniform(n), for_draws(n, lambda), Inf)),
  rbinom = function(n, size, prob) {
    size <- for_draws(n, size + nan_unless(!is_no_count(size)))
    prob <- for_draws(n, prob)
    rarer <- binomial_count(uniform(n), size * pmin(prob, 1 - prob), size)
    as.integer(rarer + (prob > 0.5) * (size - 2 * rarer))
  },
  rgeom = \(n, prob) as.integer(log(uniform(n)) / log1p(-for_draws(n, prob))),
  rnbinom = function(n, size, prob, mu) {
    rpois(n, rgamma(n, size, scale = if (missing(mu)) (1 - prob) / prob else mu / size))
  },
  rmultinom = function(n, size, prob) {
    left <- rev(cumsum(rev(prob)))
    counts <- matrix(
      0L, length(prob), n, dimnames = if (!is.null(names(prob))) list(names(prob), NULL)
    )
    for (k in seq_along(prob)) {
      counts[k, ] <- rbinom(
        n, size - colSums(counts), if (left[k] > 0) min(prob[k] / left[k], 1) else 0
      )
    }
    counts
  },
  sample = function(x, size, replace = FALSE, prob = NULL) {
    is_count <- length(x) == 1L && is.numeric(x) && (!is_constant(x) || x >= 1)
    n <- if (is_count) x else length(x)
    at <- sample.int(n, if (missing(size)) n else size, replace, prob)
    if (is_count) at else x[at]
  },
  sample.int = function(n, size = n, replace = FALSE, prob = NULL) {
    if (!replace && size > n || n < 1 && size > 0) {
      stop("cannot take a sample larger than the population")
    }
    if (is.null(prob)) {
      return(
        if (replace || size == 1) {
          uniform_positions(size, as.integer(n))
        } else {
          order(normal(n))[seq_len(size)]
        }
      )
    }
    if (length(prob) != n) stop("incorrect number of probabilities")
    if (!isTRUE(all(prob >= 0) && sum(prob > 0) >= if (replace) 1 else size)) {
      stop("invalid probabilities")
    }
    if (!replace && size > 1) {
      return(order(rexp(n) / unname(prob))[seq_len(size)])
    }
    ends <- unname(cumsum(prob))
    passed <- outer(uniform(size) * ends[[n]], ends, ">=") & rep(ends < ends[[n]], each = size)
    known_within(as.integer(rowSums(passed)) + 1L, 1, n)
  }
)

distribution_helpers <- list(
  density_from = function(value, log, is_outside = FALSE) {
    if (!is_constant(is_outside) || !isFALSE(any(is_outside))) {
      value[rep_len(is_outside, length(value))] <- -Inf
    }
    if (log) value else exp(value)
  },
  may_be_large = \(count) !is_constant(count) || !isFALSE(any(count > 100)),
  # Near a large mean the usual terms cancel. Stirling's series takes out what they share.
  log_poisson = function(count, mean, excess = mean - count, ways = lgamma(count + 1)) {
    value <- times_log(count, mean) - mean - ways
    if (!may_be_large(count)) {
      return(value)
    }
    u <- excess / count
    near <- count * (log1p(u) - u) - (log(2 * pi * count) / 2 + stirling_rest(count))
    where(count > 100 & abs(u) < 0.5 & is.finite(u), near, value)
  },
  # Two Poisson counts, given their total, are binomial.
  log_binomial = function(hits, misses, hit, miss) {
    total <- hits + misses
    excess <- misses * hit - hits * miss
    log_poisson(hits, total * hit, excess) + log_poisson(misses, total * miss, -excess) -
      log_poisson(total, total)
  },
  nan_unless = \(holds) where(unname(holds), 0, NaN),
  is_no_count = \(x) x < 0 | x != round(x) | x == Inf,
  times_log = \(a, x) without_nan_at(a * log(x), a == 0 & x == 0),
  times_log1m = \(a, x) without_nan_at(a * log1p(-x), a == 0 & x == 1),
  without_nan_at = function(value, is_zero) {
    if (is_constant(is_zero) && isFALSE(any(is_zero))) value else replace(value, is_zero, 0)
  },
  from_hazard = function(hazard, lower, log) {
    if (!lower) density_from(-hazard, log) else if (log) log(-expm1(-hazard)) else -expm1(-hazard)
  },
  log_tails = function(p, log) {
    if (log) list(low = p, high = log(-expm1(p))) else list(low = log(p), high = log1p(-p))
  },
  for_draws = function(n, x) {
    if (length(x) == 1L) x[[1L]] else rep_len(x, if (length(n) > 1L) length(n) else n)
  },
  # One uniform number has 23 bits, too few for a long range. A second moves on from the first.
  uniform_positions = function(size, n) {
    at <- pmin(as.integer(uniform(size) * n), n - 1L)
    if (!is_constant(n) || n > 1024L) at <- (at - n + as.integer(uniform(size) * min(n, 2^20))) %% n
    known_within(at + 1L, 1, n)
  },
  # Marsaglia and Tsang's method. It accepts 95% or more, so six tries fail less than once in 10^7.
  log_gamma_draws = function(n, shape) {
    shape <- for_draws(n, without_slope(shape + nan_unless(shape >= 0)))
    d <- shape + (shape < 1) - 1 / 3
    log_v <- 0
    for (try in 1:6) {
      x <- normal(n)
      v <- pmax(1 + x / sqrt(9 * d), 0)^3
      log_v <- where(log(uniform(n)) < x^2 / 2 + d * (1 - v + log(v)), log(v), log_v)
    }
    log(d) + log_v + (shape < 1) * log(uniform(n)) / shape
  }
)
# nolint end

draws_rule <- function(distribution) {
  force(distribution)
  function(n) {
    count <- if (count_of(n) > 1) count_of(n) else constant(n, "the number of draws")
    if (count < 1) {
      double()
    } else {
      traced(random_tensor(ag_key(), distribution, trunc(count), 1L, members = tracing$members))
    }
  }
}

op_rule <- function(op) {
  force(op)
  \(...) mapped(\(...) engine_op("a distribution", op, ...), list(...))
}

# What definitions may call beyond R's own functions.
helper_rules <- function() {
  list(
    uniform = draws_rule("uniform"), normal = draws_rule("normal"),
    log_normal_cdf = op_rule("OP_LOG_NORMAL_CDF"), binomial_count = op_rule("OP_BINOMIAL"),
    sigmoid = op_rule("OP_SIGMOID"), softplus = op_rule("OP_SOFTPLUS"), detached = op_rule(
      "OP_DETACH"
    ),
    is_constant = \(x) !has_traced(x), unsupported = \() stop_compile(no_rule_problem),
    whole_if = \(value, x) mapped(\(value, x) whole_where(x == round(x), value), list(value, x)),
    shaped_as = function(x, like) {
      if (count_of(x) == count_of(like)) {
        return(x)
      }
      repeated <- rearranged(\(data) rep_len(data[[1L]], count_of(like)), list(x))
      with_attributes(repeated, shape_attributes(like))
    },
    known_within = function(x, least, most) {
      if (is_traced(x) && !is_traced(most)) {
        x <- traced(x$tensor, x$type, x$attributes, c(least, most))
      }
      x
    },
    without_slope = function(x) {
      if (is_traced(x) && x$tensor$requires_grad && modes()$taping) {
        stop_compile("has no derivative with respect to its shape")
      }
      x
    }
  )
}

definitions <- c(plain_definitions, density_definitions)

calling_definitions <- c(applying_definitions, sampler_definitions)

helper_definitions <- c(plain_helpers, distribution_helpers)
