# Rules that are written in ordinary R, with the arguments of R's own functions. They are traced as
# a user's code is, so whatever in them is constant is worked out beforehand.

# The arguments' names are R's, and a table is not one function.
# nolint start: object_name_linter, cyclocomp_linter.
plain_definitions <- list(
  xor = \(x, y) (x | y) & !(x & y),
  any = \(..., na.rm = FALSE) !all(!c(...), na.rm = na.rm),
  anyNA = \(x, recursive = FALSE) any(is.na(unlist(x))),
  range = \(..., na.rm = FALSE) c(min(..., na.rm = na.rm), max(..., na.rm = na.rm)),
  `%in%` = function(x, table) {
    x <- as.vector(x)
    rowSums(outer(x, as.vector(table), "=="), na.rm = TRUE) > 0 | (anyNA(table) & is.na(x))
  },
  match = function(x, table, nomatch = NA_integer_) {
    is_equal <- outer(as.vector(table), as.vector(x), \(a, b) a == b | is.na(a) & is.na(b))
    is_equal[is.na(is_equal)] <- FALSE
    ifelse(colSums(is_equal) > 0, apply(is_equal, 2L, which.max), as.integer(nomatch))
  },
  findInterval = \(x, vec) as.integer(rowSums(outer(as.vector(x), vec, ">="))),
  replace = function(x, list, values) {
    x[list] <- values
    x
  },
  atan2 = function(y, x) {
    side <- where(y < 0, -pi, pi)
    is_steep <- abs(y) > abs(x)
    where(is_steep, side / 2 - atan(x / y), where(x == 0, 0, atan(y / x) + side * (x < 0)))
  },
  signif = function(x, digits = 6) {
    scale <- 10^(digits - 1 - floor(log10(abs(x))))
    where(x == 0 | !is.finite(x), x, round(x * scale) / scale)
  },
  lbeta = function(a, b) {
    least <- where(a < b, a, b)
    where(least < 0, NaN, lgamma(least) - log_rising(where(a < b, b, a), least))
  },
  beta = \(a, b) exp(lbeta(a, b)),
  lfactorial = \(x) lgamma(x + 1),
  factorial = \(x) gamma(x + 1),
  lchoose = function(n, k) {
    k <- round(k)
    n <- where(n < 0 & k >= 0, k - n - 1, n)
    fewer <- where(n - k < k & k <= n, n - k, k)
    where(k < 0, -Inf, log_rising(n - fewer + 1, fewer) - lgamma(fewer + 1))
  },
  choose = function(n, k) {
    k <- round(k)
    negatives <- where(n < 0, k, pmax(k - floor(n) - 1, 0))
    usual <- exp(lchoose(n, k)) * (1 - 2 * (negatives %% 2))
    # Where that is 0 its logarithm has no slope, so the reflection formula serves.
    reflected <- (2 * (k %% 2) - 1) * sinpi(n) / pi * beta(n + 1, k - n)
    whole_if(where(n == round(n) & n >= 0 & n < k, reflected, usual), n) + 0 # never -0
  },
  mean = function(x, trim = 0, na.rm = FALSE, ...) {
    cut <- floor(length(x) * min(trim, 0.499999))
    if (cut > 0) x <- sort(x)[(cut + 1):(length(x) - cut)]
    sum(as.double(x), na.rm = na.rm) / if (na.rm) sum(!is.na(x)) else length(x)
  },
  weighted.mean = \(x, w = rep(1, length(x))) sum(x * w) / sum(w),
  var = function(x, y = NULL, na.rm = FALSE) {
    if (!is.null(y) || is.matrix(x)) {
      return(if (na.rm) unsupported() else cov(x, y))
    }
    count <- if (na.rm) sum(!is.na(x)) else length(x)
    sum((x - mean(x, na.rm = na.rm))^2, na.rm = na.rm) / (count - 1)
  },
  sd = \(x, na.rm = FALSE) sqrt(var(as.vector(x), na.rm = na.rm)),
  cov = function(x, y = NULL) {
    products <- crossprod(scale(x, scale = FALSE), scale(if (is.null(y)) x else y, scale = FALSE))
    (if (is.matrix(x) || is.matrix(y)) products else products[[1L]]) / (NROW(x) - 1)
  },
  cor = function(x, y = x) {
    r <- cov(scale(x), scale(y))
    if (is.matrix(x) || is.matrix(y)) r else r[[1L]]
  },
  median = function(x, na.rm = FALSE, ...) {
    count <- if (na.rm) sum(!is.na(x)) else length(x)
    middle <- x[order(x)[pmax(c((count + 1L) %/% 2L, count %/% 2L + 1L), 1L)]]
    is_odd <- !na.rm && count %% 2L == 1L
    where(!na.rm && anyNA(x), NA, if (is_odd) middle[[1L]] else mean(middle))
  },
  quantile = function(x, probs = seq(0, 1, 0.25), names = TRUE) {
    x <- sort(x)
    at <- (length(x) - 1) * probs + 1
    values <- x[floor(at)] + (at - floor(at)) * (x[ceiling(at)] - x[floor(at)])
    setNames(values, if (names) names(quantile(0, probs)))
  },
  sort = function(x, decreasing = FALSE, na.last = NA) {
    if (isFALSE(na.last)) unsupported()
    if (is.na(na.last) && anyNA(x)) stop("sort() would drop an NA, and so change the length")
    x[order(x, decreasing = decreasing)]
  },
  rank = function(x) {
    if (anyNA(x)) stop("rank() of NA is not compiled")
    rowSums(outer(x, x, ">") + outer(x, x, "==") / 2) + 0.5
  },
  proportions = \(x) x / sum(x),
  diff = function(x, lag = 1L, differences = 1L, ...) {
    for (i in seq_len(differences)) {
      kept <- seq_len(max(NROW(x) - lag, 0))
      x <- if (is.matrix(x)) {
        x[kept + lag, , drop = FALSE] - x[kept, , drop = FALSE]
      } else {
        x[kept + lag] - x[kept]
      }
    }
    x
  },
  scale = function(x, center = TRUE, scale = TRUE) {
    x <- as.matrix(x)
    if (isTRUE(center)) center <- colMeans(x, na.rm = TRUE)
    if (!isFALSE(center)) x <- x - rep(unname(center), each = nrow(x))
    if (isTRUE(scale)) scale <- sqrt(colSums(x^2, na.rm = TRUE) / pmax(colSums(!is.na(x)) - 1, 1))
    if (!isFALSE(scale)) x <- x / rep(unname(scale), each = nrow(x))
    if (!isFALSE(center)) attr(x, "scaled:center") <- center
    if (!isFALSE(scale)) attr(x, "scaled:scale") <- scale
    x
  },
  seq = function(from = 1, to, by, length.out, along.with) {
    if (!missing(along.with)) length.out <- length(along.with)
    if (missing(length.out) && missing(by)) {
      return(if (!missing(to)) from:to else if (length(from) == 1L) 1:from else seq_along(from))
    }
    steps <- seq_len(if (missing(length.out)) (to - from) %/% by + 1 else length.out) - 1L
    if (missing(by)) by <- if (missing(to) || missing(from)) 1 else (to - from) / max(steps, 1)
    if (missing(from) && !missing(to)) to - rev(steps) * by else from + steps * by
  },
  det = function(x, ...) {
    parts <- determinant(x)
    c(parts$sign * exp(parts$modulus))
  },
  forwardsolve = function(l, x, k = ncol(l), upper.tri = FALSE, transpose = FALSE) {
    backsolve(l, x, k, upper.tri, transpose)
  },
  chol2inv = \(x) tcrossprod(backsolve(x, diag(nrow(x))))
)

# These call a function that they are given, which may compute.
applying_definitions <- list(
  outer = function(X, Y, FUN = "*", ...) {
    shape <- \(x) if (is.array(x)) dim(x) else length(x)
    labels <- function(x) {
      if (!is.array(x)) {
        list(names(x))
      } else if (is.null(dimnames(x))) {
        vector("list", length(dim(x)))
      } else {
        dimnames(x)
      }
    }
    values <- match.fun(FUN)(
      rep(as.vector(X), times = length(Y)), rep(as.vector(Y), each = length(X)), ...
    )
    if (identical(FUN, "*")) values <- as.double(values)
    dim(values) <- c(shape(X), shape(Y))
    if (length(unlist(c(labels(X), labels(Y)))) > 0L) dimnames(values) <- c(labels(X), labels(Y))
    values
  },
  Negate = function(f) {
    f <- match.fun(f)
    \(...) !f(...)
  },
  `%o%` = \(X, Y) outer(X, Y),
  sweep = function(x, MARGIN, STATS, FUN = "-", check.margin = TRUE, ...) {
    order <- c(MARGIN, seq_along(dim(x))[-MARGIN])
    match.fun(FUN)(x, aperm(array(STATS, dim(x)[order]), order(order)), ...)
  },
  Reduce = function(f, x, init, right = FALSE, accumulate = FALSE) {
    f <- match.fun(f)
    at <- if (right) rev(seq_along(x)) else seq_along(x)
    if (missing(init)) {
      if (length(x) == 0L) {
        return(if (accumulate) list())
      }
      init <- x[[at[1L]]]
      at <- at[-1L]
    }
    all <- list(init)
    for (i in if (accumulate || is.list(x)) as.list(at) else at) {
      init <- if (right) f(x[[i]], init) else f(init, x[[i]])
      if (accumulate) all[length(all) + 1L] <- list(init)
    }
    if (right) all <- rev(all)
    if (!accumulate) init else if (all(lengths(all) == 1L)) unlist(all, recursive = FALSE) else all
  }
)

plain_helpers <- list(
  # As ifelse(), but one test serves all elements.
  where = function(test, yes, no) {
    longest <- list(test, yes, no)[[which.max(c(length(test), length(yes), length(no)))]]
    ifelse(shaped_as(test, longest), yes, no)
  },
  # What Stirling's formula lacks of lgamma(x), for an `x` over 100.
  stirling_rest = \(x) (1 / 12 - (1 / 360 - 1 / (1260 * x^2)) / x^2) / x,
  # lgamma(a + k) - lgamma(a). For a large `a` those cancel, so Stirling's series serves.
  log_rising = function(a, k) {
    far <- (a - 0.5) * log1p(k / a) + k * (log(a + k) - 1) + stirling_rest(a + k) - stirling_rest(a)
    where(a > 100, far, lgamma(a + k) - lgamma(a))
  },
  range_element = function(turn, ends, break_unless) {
    if (length(ends) == 1L) {
      if (ends[[1L]] < 0) stop("the argument of seq_len() must not be negative")
      break_unless(turn <= ends[[1L]])
      return(turn)
    }
    from <- ends[[1L]][[1L]]
    span <- ends[[2L]][[1L]] - from
    break_unless(turn - 1L <= abs(span) + 1e-10)
    from <- if (is_constant(from) && from == round(from)) as.integer(from) else from
    from + (turn - 1L) * if (span < 0) -1L else 1L
  },
  # While the results are numbers of one shape, they fill a matrix, and the loop is the engine's.
  sapply_in_a_loop = function(each, count, names, simplify, simplified) {
    first <- each(1L)
    second <- each(2L)
    is_named_number <- length(first) == 1L && !is.null(c(names(first), names))
    if (is_constant(first) || is.list(first) || length(first) != length(second) ||
      is_named_number) {
      return(simplified(setNames(c(list(first, second), lapply(3:count, each)), names), simplify))
    }
    all <- matrix(first, length(first), count)
    all[, 2L] <- second
    for (i in 3:count) {
      value <- each(i)
      if (is.list(value) || length(value) != length(first)) unsupported()
      all[, i] <- value
    }
    if (length(first) == 1L) {
      return(as.vector(all))
    }
    if (identical(simplify, "array") && is.array(first)) {
      return(array(all, c(dim(first), count)))
    }
    if (!is.null(c(names(first), names))) dimnames(all) <- list(names(first), names)
    all
  }
)
# nolint end
