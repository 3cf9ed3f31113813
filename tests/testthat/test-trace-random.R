# The greatest distance between the draws' distribution function and `cdf`, in units that exceed
# 2.2 once in 8,000 samples.
distance <- function(draws, cdf) {
  at <- unique(stats::quantile(draws, 1:199 / 200, type = 1))
  max(abs(stats::ecdf(draws)(at) - cdf(at))) * sqrt(length(draws))
}

test_on(real_devices, "samplers have R's distributions", {
  cases <- list(
    unif = list(c(-1, 3)), norm = list(c(1, 2)), lnorm = list(c(0, 0.5)), exp = list(3),
    gamma = list(c(0.1, 1), c(1, 2), c(400, 3)), beta = list(c(0.5, 0.5), c(2, 30)), t = list(4),
    chisq = list(3), weibull = list(c(2, 3)), logis = list(c(1, 2)), cauchy = list(c(0, 2)),
    pois = list(0.05, 4, 30, 900, 1e6), geom = list(0.2), nbinom = list(c(3, 0.2)),
    binom = list(c(1, 0.3), c(10, 0.9), c(200, 0.4), c(1e6, 0.001), c(1e6, 0.5))
  )
  for (name in sampled(names(cases), 11L)) {
    sampler <- get(paste0("r", name))
    draw <- ag_jit(\(settings) do.call(sampler, c(20000, settings)))
    for (settings in lapply(cases[[name]], as.list)) {
      draws <- draw(settings)
      expect_type(draws, typeof(do.call(sampler, c(1, settings))))
      cdf <- \(q) do.call(paste0("p", name), c(list(q), settings))
      expect_lt(distance(draws, cdf), 2.2, label = paste(name, toString(settings)))
    }
  }
})

test_on(real_devices, "sample() has R's distributions", {
  weights <- c(1, 0, 3, 6)
  ways <- expression(
    sample(4), sample(c(2, 4, 1), 2), sample(4, 3, TRUE), sample.int(4, 1), sample(n, 1),
    sample(4, 2, TRUE, weights), sample(4, 2, prob = weights), c(rmultinom(1, 4, weights))
  )
  for (way in sampled(ways)) {
    f <- as.function(c(formals(\(n) NULL), way))
    shares <- \(draws) apply(rbind(draws), 1L, tabulate, 4L) / 4000
    gap <- shares(ag_vmap(f)(rep(3L, 4000))) - shares(sapply(rep(3L, 4000), f))
    expect_lt(max(abs(gap)), 0.05, label = deparse(way))
  }
  large <- ag_jit(\() sample.int(2e9, 20000, TRUE))()
  expect_lt(distance(large, \(q) q / 2e9), 2.2)
  expect_lt(distance(large %% 8L, \(q) (q + 1) / 8), 2.2)
})

test_on(real_devices, "set.seed() governs the draws, and no two are the same", {
  f <- ag_vmap(function(x) {
    path <- numeric(20)
    for (t in 1:20) for (again in 1:10) path[t] <- path[t] + rnorm(1)
    c(path, rnorm(1), rnorm(1))
  })
  first <- withr::with_seed(1, f(1:200))
  expect_identical(withr::with_seed(1, f(1:200)), first)
  expect_false(any(withr::with_seed(2, f(1:200)) == first))
  expect_equal(var(c(first[1:20, ])), 10, tolerance = 0.1)
  expect_lt(max(abs(cor(t(first))[upper.tri(diag(22))])), 0.3)
})

test_on(real_devices, "impossible parameters give NA, and edges are exact", {
  expect_as_r(\(x) rpois(4, x), c(0, -1, NA, 0))
  expect_as_r(\(x) rbinom(5, c(3, 3, 0, -1, 2), x), c(0, 1, 0.5, 0.5, 2))
  expect_as_r(\(x) c(rnorm(2, 1, x), rgamma(2, x), runif(2, 0, x)), c(0, -1))
})
