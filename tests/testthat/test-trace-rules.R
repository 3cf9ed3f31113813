data <- list(
  x = c(0.5, -1.25, 2, 0, 3.5, -0.75), p = c(0.2, 0.9, 0.45, 0.01, 0.5, 0.7), s = 1.5,
  i = c(3L, -2L, 7L, 0L, 3L, 1L), k = 2L, at = c(4L, 1L, 4L), b = c(TRUE, FALSE, TRUE), yes = TRUE,
  odd = c(1, NA, -Inf, Inf, 0, -2), maybe = c(TRUE, NA, FALSE), holes = c(4L, NA, -1L),
  big = c(2147483647L, -2147483647L, 16777217L), v = c(a = 1, b = -2, c = 4),
  m = matrix(c(1, -2, 0.5, 4, 3, -1), 2, dimnames = list(c("r", "s"), c("a", "b", "c"))),
  w = matrix(c(2, 0, 1, -1, 3, 5), 3), q = matrix(c(4, 1, 0.5, 1, 3, -1, 0.5, -1, 5), 3),
  a = array(sin(1:24), 2:4), l = list(one = 1, two = c(2L, 3L), deep = list(z = TRUE))
)
outside <- data.frame(n = c(1, 5, 2), kind = factor(c("u", "w", "u")))

tables <- list(
  operators = expression(
    x + s, x - i, i * k, i / k, x^2, x^3, p^x, p^0.5, p^-1, i^k, 2^i, -x, -i, +b, -b, b + b, b * s,
    x %% 2, x %/% 2, x %% -s, i %% k, i %/% k, i %% -k, i %/% 0L, i %% 0L, x + 1:2, x * b, m + x,
    m * 2, m - m, v + 1, 1 + v, b + v, m + 1:2, a * 2, s + numeric(), x + NULL, odd * 0, odd - odd,
    holes + 1L, holes * s, big - 1L, big + 1L, big %/% 2L, big %% 10L, big * 2L, odd^0, 1^odd,
    x > 0, x <= s, x == 2, x != i, i >= k, i < 1, odd > 0, odd == odd, holes < 0L, m > 0, v < 1,
    big == 16777216L, big > 2147483646, !b, !x, !maybe, b & yes, maybe & b, maybe | b, maybe | NA,
    x & i, b & FALSE, b | TRUE, xor(b, maybe), yes && s > 2, yes || s > 2, !yes || NA, isTRUE(yes),
    isFALSE(yes), isTRUE(b)
  ),
  mathematics = expression(
    abs(x), abs(i), abs(b), sign(x), sign(i), sqrt(x), floor(x), ceiling(x), trunc(x), round(x),
    floor(i), round(i), round(x / 7, 2), signif(x / 7, 2), exp(x), expm1(x), log(x), log1p(p),
    log2(p), log10(p), log(p, 3), log(p, base = s), cos(x), sin(x), tan(x), cospi(x), sinpi(x),
    tanpi(p / 3), acos(p), asin(p), atan(x), cosh(x), sinh(x), tanh(x), acosh(p + 1), asinh(x),
    atanh(p), gamma(p), gamma(x), lgamma(x), lgamma(p * 100), digamma(p), digamma(x), trigamma(p),
    exp(odd), abs(odd), sqrt(m), exp(v), atan2(x, p), atan2(p, x), atan2(x, -s), lbeta(p, s),
    beta(p, 2), lchoose(7, i), choose(7, i), choose(s, 0:4), choose(i, 2), factorial(abs(i)),
    lfactorial(abs(i))
  ),
  elementwise = expression(
    ifelse(x > 0, x, -1), ifelse(b, 1L, 0L), ifelse(maybe, 1L, 2L), ifelse(odd > 0, 1, x),
    ifelse(m > 0, m, 0), ifelse(v > 0, 1, 2), ifelse(yes, x, 0), ifelse(c(TRUE, FALSE), s, 0),
    ifelse(x > 0, log(x), 0), pmin(x, 1), pmax(x, p, 0), pmax(i, 0L), pmin(m, 1), pmax(0, m),
    pmax(v, 0), pmax(odd, 0), pmin(holes, 0L), pmax(holes, 0L), pmax(odd, 0, na.rm = TRUE),
    pmax(holes, 0L, na.rm = TRUE), is.na(odd), is.na(holes), is.na(maybe), is.na(m),
    is.finite(odd), is.finite(holes), is.infinite(odd), anyNA(odd), anyNA(x), i %in% c(3, 1),
    2 %in% x, holes %in% c(NA, 4), findInterval(x, c(-1, 0, 2)), match(holes, c(NA, 4, 4)),
    as.integer(x), as.integer(odd),
    as.integer(maybe), as.numeric(m), as.double(holes), as.logical(odd), as.logical(i),
    as.vector(m), as.vector(v), as.numeric(l[1]), is.numeric(x), is.null(x), is.matrix(m)
  ),
  reductions = expression(
    sum(x), sum(i), sum(b), sum(x, i, 1), sum(odd), sum(holes), sum(holes, na.rm = TRUE), sum(big),
    sum(maybe), sum(x[0]), prod(p), prod(i), max(x), max(i), min(x, 0), max(b), max(odd), max(big),
    min(odd, na.rm = TRUE), min(holes), max(holes), max(holes, na.rm = TRUE), range(x), range(i),
    any(b), all(b), any(maybe), all(maybe), any(maybe & !b), all(maybe | !b), any(x > 9, yes),
    all(maybe, na.rm = TRUE), mean(x), mean(i), mean(b), mean(m), mean(holes, na.rm = TRUE),
    mean(x, trim = 0.2), weighted.mean(x, p), var(x), var(w), var(x, p), sd(x), sd(m), cov(x, p),
    sd(holes, na.rm = TRUE), cor(x, p), cor(w), median(x), median(v), median(i), median(at),
    median(odd), median(holes, na.rm = TRUE), quantile(x), quantile(x, 0.3), which.max(x),
    which.min(x), which.max(i), which.max(b), which.max(odd), which.min(odd), which.min(holes),
    which.max(big), which.max(m), rowSums(m), colSums(m), rowMeans(m), colMeans(w > 0), rowSums(a),
    colSums(a), rowMeans(a, dims = 2), apply(m, 1, sum), apply(m, 2, max), apply(q, 1, range),
    apply(m, 2, \(x) x / sum(x)), apply(a, c(1, 3), mean), apply(a, 3, \(x) x), apply(q, 2, sort),
    apply(w, 1, \(x, y) x[1] * y, y = s), sweep(m, 2, v), sweep(m, 1, rowSums(m), "/"),
    c(scale(w)), c(scale(m, FALSE, v)), tabulate(i, 5), tabulate(at, nbins = 4), cumsum(x),
    cumsum(i), cumsum(b), cumsum(v), cumsum(m), cumsum(holes), cumprod(p), cummax(x), cummin(i),
    cummax(odd), diff(x), diff(i), diff(x, 2), diff(x, differences = 2), diff(w), diff(v)
  ),
  building = expression(
    c(x, s), c(i, b), c(b, 1), c(v, z = s), c(one = s, two = b), c(m), c(l, s), c(NULL, k),
    c(s, NA), rep(s, 3), rep(b, times = 2), rep(v, each = 2), rep(x, length.out = 8),
    rep(b, 1:3), rep_len(i, 4), seq(s, by = 2, length.out = 3), seq(0, s, length.out = 4),
    seq_along(x), seq_len(length(x)), seq(1, length(x), by = 2), numeric(length(x)) + s,
    matrix(x, 2), matrix(x, ncol = 2, byrow = TRUE), matrix(s, 2, 2), matrix(nrow = 3, data = i),
    array(x, c(1, 3, 2)), `dim<-`(x, 3:2), drop(m[1, , drop = FALSE]), t(m), t(x), t(v), aperm(a),
    aperm(a, c(2, 1, 3)), rbind(x, p), cbind(x, i), cbind(1, w), rbind(m, v), cbind(m, z = s),
    unlist(l), unlist(l, use.names = FALSE), diag(q), diag(v), diag(s, 2), diag(3) * s,
    `diag<-`(q, 0), outer(x, p), outer(v, 1:2), outer(i, i, "+"), outer(x, p, \(a, b) a - b),
    b %o% v, rev(x), rev(v), rev(l), head(x, 2), head(x, -1), tail(x, 2), head(w, 2), sort(x),
    sort(i, decreasing = TRUE), sort(big), order(x), order(i), order(i, decreasing = TRUE),
    order(i, -x), order(odd), order(odd, decreasing = TRUE), order(holes), append(x, s, 2),
    replace(x, 2, s), unname(v), setNames(b, c("u", "v", "w")), names(v), dim(a), length(l),
    as.matrix(x), as.list(v), data.frame(x, i), list(x = x, n = 1, text = "fixed"),
    lengths(l), modifyList(l, list(one = s)), outside$n * s, v[outside$kind]
  ),
  indexing = expression(
    x[2], x[c(3, 1, 1)], x[-1], x[-(2:4)], x[0], x[9], x[c(TRUE, FALSE)], x[], x[[2]], v["b"],
    v[["c"]], v[c("c", "a")], v[2:3], m[2, 3], m[1, ], m[, 2], m[, -1], m["r", "b"], m[4],
    m[, 2, drop = FALSE], m[[1, 2]], m[cbind(1:2, 3:2)], m[, c(TRUE, FALSE, TRUE)], a[, , 2],
    a[2, , ], a[1, 2, 3], a[, 2:3, c(4, 1)], q[upper.tri(q)], l$one, l$deep$z, l[["two"]][2],
    l[2], l$absent, x[k], x[[k]], x[at], x[s], x[-k], x[k + 1:2], x[k:(k + 2)], i[k], b[k],
    big[k + 1L], m[k, ], w[k, ], w[, k], w[k, k], q[at - (at > 3), k], a[k, , k], a[, k, at],
    w[k, , drop = FALSE], w[cbind(k, 1:2)], q[cbind(c(k, 1L), c(3L, k))], c(5, 6, 7)[k],
    outside$n[k], outside[k, "n"], `$<-`(outside, "z", s), v[[k]], list(1, s, 3)[[k]], x[which.max(
      x
    )], x[order(p)], x[matrix(at, 1)]
  ),
  names = expression(
    sort(v), which.max(v), v[k], v[-k], rev(sort(v))[1] * 2, c(z = v[k], v[3]), m[, at - 1L +
      (at < 2)],
    m[k, 2:3], as.list(sort(v)), if (s > 1) v[1] else v[2], if (s > 2) v[1] else 0,
    c(z = if (s > 2) v[1] else 0), if (s > 1) sort(v) else v, scale(m), scale(w, FALSE), rank(v)
  ),
  extremes = expression(
    round(c(0.15, 0.25, 0.35) * (s - 0.5), 1)[2], dnbinom(3, size = s * 1e12, mu = 2), lbeta(
      s * 1e12, 2
    ),
    dnbinom(3, size = s * Inf, mu = 2), lchoose(s * 1e9, 3), dt(1, s * 1e9), lchoose(
      200, c(0, 3, 199) * k / 2
    )
  ),
  assignments = lapply(FUN = \(code) call("{", code, as.name(all.vars(code)[1L])), expression(
    x[2] <- s, x[2:3] <- 0, x[-1] <- s, x[c(1, 1)] <- c(s, 9), x[8] <- s, x[] <- s, x[[3]] <- k,
    i[2] <- s, b[1] <- k, x[c(TRUE, FALSE)] <- v, v["b"] <- s, v["new"] <- s, m[1, ] <- v,
    m[, "b"] <- 0, m[2, 3] <- s, m[cbind(1:2, 2:3)] <- s, a[, 2, ] <- s, q[lower.tri(q)] <- v,
    l$one <- x, l$two[2] <- k, l$deep$z <- NULL, l[["new"]] <- s, l[1:2] <- list(s, k),
    x[k] <- 9, x[[k]] <- s, x[at] <- v, x[at] <- s, x[-k] <- 0, i[k] <- s, big[k] <- big[1],
    b[k] <- TRUE, v[k] <- 0, m[k, ] <- v, m[, k] <- 0, w[k, k] <- s, a[k, , k] <- v,
    w[cbind(k, 1:2)] <- 8:9, l$two[k] <- 0L, x[x < 0] <- 0, i[i > 2] <- s, odd[is.na(odd)] <- 0,
    odd[odd > 0] <- 5, m[m > 0] <- NA, w[b, ] <- 0, w[b, k] <- 0, x[b] <- s, names(x) <- 1:6,
    names(v)[2] <- "z", dim(x) <- 2:3, colnames(w) <- c("u", "v"), diag(q) <- diag(q) + s,
    storage.mode(w) <- "integer"
  )),
  algebra = expression(
    m %*% w, m %*% v, v %*% w, v %*% v, v %*% t(v), s %*% v, w %*% c(1, 2), i %*% i, crossprod(w),
    crossprod(m), crossprod(w, v), crossprod(v), tcrossprod(m), tcrossprod(v), tcrossprod(w, w),
    solve(q), solve(q, v), solve(q, w), solve(m[, 1:2]), solve(q[3:1, ]), solve(s), chol(q),
    chol2inv(chol(q)), backsolve(q, v), backsolve(q, w, transpose = TRUE), forwardsolve(q, v),
    forwardsolve(q, w, transpose = TRUE), det(q), det(q[3:1, ]), det(q * 0), determinant(q),
    determinant(-q, logarithm = FALSE)
  ),
  distributions = expression(
    dnorm(x), dnorm(x, s, p, log = TRUE), dnorm(odd), dnorm(m), dnorm(x, sd = -s), dlnorm(x, s, 2),
    dexp(x, s), dunif(x, 0, s), dgamma(x, s, 2), dgamma(x, 1, scale = s), dgamma(x, p, log = TRUE),
    dchisq(x, 3), dbeta(p, s, 2), dbeta(x, 1, s), dt(x, s), dt(x, Inf), dt(x, 30, log = TRUE),
    dcauchy(x, s), dlogis(x, s, 2), dlogis(x * 100, log = TRUE), dweibull(x, s, 2), dweibull(x, 1),
    dpois(i, s), dpois(x, s), dpois(i, 0), dpois(0:3, s, log = TRUE), dbinom(i, 5, p),
    dbinom(i, 3, 1), dbinom(i, 3, 0), dbinom(b, 1, 0.3, log = TRUE), dgeom(i, 0.3),
    dnbinom(i, s, p), dnbinom(i, size = s, mu = 3, log = TRUE), pnorm(x), pnorm(odd),
    pnorm(x * 10, log.p = TRUE), pnorm(x, s, 2, lower.tail = FALSE), plogis(x), plogis(x, s, 2),
    plogis(x * 50, lower.tail = FALSE, log.p = TRUE), pexp(x, s), pweibull(x, s, 2), plnorm(x),
    qnorm(p), qnorm(x), qnorm(p, s, 2, lower.tail = FALSE), qnorm(-p * 50, log.p = TRUE),
    qlogis(p), qlogis(p, s, 2, FALSE)
  ),
  applying = expression(
    lapply(v, \(e) e * 2), lapply(l[1:2], sum), sapply(x, \(e) if (e > 0) e else 0),
    sapply(v, exp), sapply(1:3, \(j) x[j:(j + 1)]), sapply(1:3, \(j) x[1:j]),
    sapply(1:40, \(j) s * j), sapply(1:40, \(j) c(a = s, b = j)), sapply(1:20, \(j) rep(s, j)),
    sapply(1:2, \(j) m * j, simplify = "array"), sapply(rep(x, 5), max, 1),
    vapply(x, \(e) e > 0, NA), vapply(1:2, \(j) m[j, ], numeric(3)), vapply(i, abs, 0),
    Map(`+`, v, b), Map(\(e, f) e * f, l[1:2], s), mapply(\(e, f) e * f, x, p), Reduce(`+`, x),
    Reduce(`+`, x, accumulate = TRUE), Reduce(\(e, f) e / 2 + f, rep(x, 9), 0),
    Reduce(`-`, x, 1, right = TRUE, accumulate = TRUE), Reduce(`%*%`, list(q, q, w)),
    do.call(sum, list(x, s)), do.call("cbind", list(a = x, b = p)), do.call(rbind, Map(c, x, p)),
    with(l, one + two), local(s * 2), replicate(2, s), switch(k, s, 2 * s, 0),
    switch("b", a = 1, b = s), stats::dnorm(x), (\(...) sum(...))(x, s)
  )
)

for (area in names(tables)) {
  test_on(real_devices, paste("compiled R equals R:", area), {
    expect_table_as_r(sampled(tables[[area]]), data)
  })
}

function_of_p <- function(code) as.function(c(formals(\(p) NULL), code))

slopes <- expression(
  lgamma(p), digamma(p), trigamma(p + 1), gamma(p), lbeta(p, 2), atan2(p, p[1] - 0.5), p %% 0.3,
  prod(p), max(p), cumprod(p), cummax(p), sort(p), median(p), sd(p), cor(p, p^2), p[order(p)[2]],
  pmax(p, 0.4), ifelse(p > 0.3, log(p - 0.3), sqrt(0.3 - p)), scale(matrix(p, 3)), outer(p, p),
  replace(p, which.max(p), p[1]^2), replace(p, c(which.max(p), 2L, 2L), p[3:5]^2),
  apply(matrix(p, 2), 2, prod), chol(crossprod(matrix(p, 3)) + diag(2)), det(matrix(p[1:4], 2)),
  solve(matrix(p[1:4], 2), p[5:6]), backsolve(matrix(p[c(1:3, 5)], 2), p[5:6]), pnorm(p, p[1]),
  forwardsolve(matrix(p[c(1:3, 5)], 2), p[5:6], transpose = TRUE), qnorm(p), qlogis(p), p^p,
  dgamma(2, p[1], p), dbeta(p, p[2], 2), dt(p, p[2]), dpois(0:5, p), dbinom(0:5, 5, p),
  dnbinom(0:5, size = p[2], mu = p), dweibull(p, p[2]), dlogis(p), dlnorm(p, 0, p[2])
)

test_on(real_devices, "rules have the slopes that differences give", {
  for (code in sampled(slopes)) expect_derivative(function_of_p(code), data$p + 0.06)
})

test_on("cpu", "rules have the second derivatives that differences give", {
  for (code in slopes) {
    f <- function_of_p(bquote(sum(sin(.(code)))))
    wanted <- differences(ag_derivative(f), data$p + 0.05)
    got <- ag_derivative(f, order = 2)(data$p + 0.05)
    expect_equal(got, wanted, tolerance = 1e-4, label = deparse1(code))
  }
})

test_on(real_devices, "densities keep their digits at large counts", {
  # Every number here is exact in f32.
  for (large in c(2^8, 2^20, if (is_double_precision()) 2^46)) {
    k <- c(a = large + sqrt(large), b = large - 3, c = large / 4, d = 5, e = 0)
    densities <- list(
      \(k, n) dpois(k, n, log = TRUE), \(k, n) dgamma(2 * n, k + 1, scale = 2, log = TRUE),
      \(k, n) dbinom(k, 4 * n, 0.25, log = TRUE), \(k, n) dnbinom(k, 2.5, mu = n, log = TRUE),
      \(k, n) dnbinom(k, n, 0.5, log = TRUE)
    )
    for (f in densities) {
      expect_named(got <- ag_jit(f)(k, large), names(f(k, large)))
      expect_lt(max(abs(got / f(k, large) - 1)), 10 * trace_tolerance(), label = deparse1(body(f)))
    }
  }
  cost <- \(p) sum(dpois(c(3, 950), p[1], TRUE), dnbinom(c(0, 7, 990), p[2], mu = p[1], log = TRUE))
  expect_equal(ag_derivative(cost)(c(1000, 4)), c(differences(cost, c(1000, 4))), tolerance = 1e-3)
})
