# The same R code runs on tensors and on matrices.
test_as_in_r <- function(name, code, ...) test_op(name, code, code, ...)

test_as_in_r("arithmetic", \(a, b) (a + b) * (a - 2) / b - (-a) + (+b), draw, positive())
test_as_in_r("a number on the left", \(x) 1 - 2 / x + 3 * 2^x, positive())
test_as_in_r("a power of tensors", `^`, positive(), draw)
test_as_in_r("a remainder", \(x) x %% 0.75 + x %/% 0.75)
test_as_in_r("sum, mean and t", \(x) t(x) * sum(x) + mean(x) + sum(x, 2 * x))
if (getRversion() >= "4.3.0") test_as_in_r("a product", `%*%`, any_values(2, 3), draw)
for (name in c("cumsum", "cumprod", "cummax", "cummin", "prod", "max", "min", "range")) {
  test_as_in_r(name, match.fun(name))
}
test_as_in_r("the range of several", \(a, b) range(a, b + 1 / 512, 0.5), draw, any_values(1, 5))
test_as_in_r("gamma below 0", \(x) gamma(x + c(-2.5, -1.5, -0.5)), between(-0.25, 0.25))
test_as_in_r("a logarithm to a base", \(x) log(x, 3), positive())

math_domains <- list(
  abs = draw, exp = draw, expm1 = draw, sin = draw, cos = draw, atan = draw, sinpi = draw,
  cospi = draw, sinh = draw, cosh = draw, tanh = draw, asinh = draw,
  sqrt = positive(), log = positive(), log2 = positive(), log10 = positive(), log1p = positive(),
  tan = between(-1, 1), tanpi = between(-0.25, 0.25), acosh = between(1.25, 3),
  asin = between(-0.75, 0.75), acos = between(-0.75, 0.75), atanh = between(-0.75, 0.75),
  gamma = positive(), lgamma = positive(), digamma = positive(), trigamma = positive()
)
for (name in names(math_domains)) test_as_in_r(name, match.fun(name), math_domains[[name]])

test_as_in_r("a range of rows", \(x) x[2:3, , drop = FALSE])
test_as_in_r("a block", \(x) x[-1, 2:4])
test_as_in_r("scattered rows and columns", \(x) x[c(3, 1, 3), c(TRUE, FALSE)], captured = "cpu")
test_as_in_r("single elements", \(x) x[c(12, 1, 1)], captured = "cpu")
test_as_in_r("a matrix of positions", \(x) x[cbind(c(1, 3), c(4, 2))], captured = "cpu")

test_on(all_devices, "rounding follows R", {
  x <- matrix(c(-2.5, -1.75, -0.5, 0, 0.5, 1.5, 2.25, 3), 2)
  for (f in list(sign, floor, ceiling, trunc, round, \(x) round(x, 1))) {
    expect_close(f(ag_tensor(x)), f(x))
  }
})

# Each `f` gets these arguments as tensors, eagerly and captured, and must give R's numbers to the
# last bit. Any rounding error would make floor() or == wrong.
multiples <- expand.grid(count = c(-41, 0:60), size = c(-7, 1:60, 1234.5, 2^-40, 3 * 2^60))
exact_cases <- list(
  "a quotient" = list(\(x, y) x / y, multiples$count * multiples$size, multiples$size),
  "a quotient by a constant" = list(\(x, y) x / 41, 41 * 1:2000, 0),
  "a mean" = list(\(x, y) mean(x), rep(3, 41), 0),
  "a square root" = list(\(x, y) sqrt(x), (0:4096)^2, 0),
  "half a power" = list(\(x, y) x^y, rep((0:200)^2, 2), rep(c(0.5, 1.5), each = 201)),
  "a power of two" = list(\(x, y) y^x, c(-126:127, 40.5, -41), c(rep(2, 254), 4, -2)),
  "log2()" = list(\(x, y) log2(x), 2^(-126:127), 0),
  "log10()" = list(\(x, y) log10(x), 10^(-10:10), 0),
  "a logarithm to a base" = list(\(x, y) log(x, y), c(9, 49, 1000, 2^29), c(3, 7, 10, 2)),
  "gamma()" = list(\(x, y) gamma(x), 1:9, 0)
)

for (name in names(exact_cases)) {
  test_on(real_devices, paste(name, "that is exact in R is exact"), {
    case <- setNames(exact_cases[[name]], c("f", "x", "y"))
    wanted <- case$f(case$x, case$y)
    expect_close(case$f(ag_tensor(case$x), ag_tensor(case$y)), wanted, 0)
    expect_close(ag_jit(case$f)(case$x, case$y), wanted, 0)
    withr::local_envvar(GGMLR_GPU_GROUPS = "always")
    expect_close(ag_capture(case$f)(x = case$x, y = case$y), wanted, 0)
  })
}

test_on(real_devices, "a result that is rounded to be exact keeps its gradient", {
  expect_close(gradient_at(log2, 8), 1 / (8 * log(2)))
  expect_close(gradient_at(gamma, 4), 6 * digamma(4))
  expect_derivative(\(x) c(factorial(x[1]), choose(x[2], 2), log(x[3], x[1])), c(3, 5, 9))
  expect_derivative(\(n) choose(n, c(5, 4, 2)), c(3, 0, 2))
  expect_as_r(\(n) 1 / choose(n, 5), c(0, 1, 2, 3))
})

test_on(recording_devices, "a quotient and a root are the nearest numbers of f32", {
  x <- as.double(ag_tensor(exp(stats::runif(5000, -20, 20))))
  expect_close(ag_tensor(x) / ag_tensor(rev(x)), as.double(ag_tensor(x / rev(x))), 0)
  expect_close(sqrt(ag_tensor(x)), as.double(ag_tensor(sqrt(x))), 0)
})

test_on(real_devices, "huge numbers keep their remainders and their angles", {
  x <- c(-1, 1) * (2^23 + 1) * 2^rep(c(0, 9, 25), each = 2L)
  expect_close(ag_tensor(x) %% 7, x %% 7, 0)
  expect_close(round(ag_tensor(2^127), 5), 2^127, 0)
  expect_close(sinpi(ag_tensor(2^20 + 0.25)), sqrt(0.5))
  angles <- outer(c(-12345677, 16777215), 2^(-24:103)) # every exponent
  for (f in c(sin, cos)) expect_close(f(ag_tensor(angles)), f(angles))
})

test_on(recording_devices, "a recording keeps the order of its sums", {
  f <- ag_capture(\(x, big) list(lost = x + big + -big, undefined = big * big + -(big * big)))
  expect_all_close(f(x = 1, big = 1e30), list(0, NaN))
})

test_on(all_devices, "comparisons and logic give 0 and 1", {
  a <- matrix(c(-1, 0, 0, 2, 3, Inf), 2)
  b <- matrix(c(0, 0, 1, 2, 0, Inf), 2)
  for (operator in list(`<`, `<=`, `>`, `>=`, `==`, `!=`, `&`, `|`)) {
    expect_close(operator(ag_tensor(a), ag_tensor(b)), operator(a, b), 0)
    expect_close(operator(2, ag_tensor(b)), operator(2, b), 0)
  }
  expect_close(!ag_tensor(a), !a, 0)
})

test_on(all_devices, "any() and all() give 0 or 1", {
  for (x in list(c(0, 0, 0), c(0, 0, -2), c(3, -1, 0.5))) {
    expect_close(any(ag_tensor(x)), any(x != 0), 0)
    expect_close(all(ag_tensor(x)), all(x != 0), 0)
  }
})

test_on(real_devices, "functions that pass through 0 keep their digits near it", {
  for (f in list(expm1, log1p, sinh, asinh, atanh, asin, atan, tan)) {
    expect_close(as.double(f(ag_tensor(c(-1e-7, 1e-7)))) * 1e7, c(-1, 1), 1e-5)
    expect_close(gradient_at(f, 0), 1)
  }
})

test_on(real_devices, "indexing always gives a matrix", {
  x <- ag_tensor(matrix(1:12, 3))
  expect_close(x[2, ], t(c(2, 5, 8, 11)))
  expect_close(x[, 2], matrix(4:6))
  expect_close(x[2, 3], matrix(8))
  expect_close(x[], x)
  expect_identical(dim(x[0, ]), c(0L, 4L))
  expect_identical(x[[2, 3]], 8)
})

test_on("cpu", "what tensors cannot do is an error that says what to do", {
  x <- ag_tensor(matrix(1:12, 3))
  expect_refusal(x[4, ], "out of bounds", "4")
  expect_refusal(x[, NA], "out of bounds")
  expect_refusal(x[13], "out of bounds")
  expect_refusal(x[c(-1, 1), ], "an index")
  expect_refusal(x["a", ], "an index")
  expect_refusal(x[1, 1, 1], "two dimensions")
  expect_refusal(x[1, 1] <- 0, "x$data")
  expect_refusal(signif(x), "as.matrix")
  expect_refusal(max(x[0, ]), "at least one element")
  expect_refusal(sum(x, na.rm = TRUE), "na.rm")
  expect_refusal(mean(x, trim = 0.1), "ag_mean")
})

test_on(real_devices, "rbind() and cbind() read vectors as for matrices, and name a misfit", {
  x <- matrix(1:6, 2)
  tensor <- ag_tensor(x)
  expect_close(rbind(7:9, tensor, NULL, 1), rbind(7:9, x, 1))
  expect_close(cbind(TRUE, tensor, 7:8), cbind(1, x, 7:8))
  expect_close(ag_capture(\(x) rbind(x, 1))(x = x), rbind(x, 1))
  expect_refusal(rbind(tensor, NULL, 1:2), "rbind: argument 1 has 3 columns, argument 3 has 2")
  expect_refusal(cbind(tensor, more = t(x)), "argument 1 has 2 rows, argument more has 3")
  expect_refusal(ag_concat_cols(tensor, 1:3), "ag_concat_cols: a has 2 rows, b has 3")
})

test_on(cpu_devices, "asinh() does not overflow, and a matrix of positions is not misread", {
  values <- c(-Inf, -1e30, 0, 2e9)
  expect_close(asinh(ag_tensor(values)), asinh(values))
  expect_refusal(ag_tensor(diag(2))[cbind(0:1, 1:2)], "must count from 1")
})

test_on(real_devices, "an op of a value with itself gives what R does, NaN too", {
  x <- matrix(c(0, Inf, NaN, 2, 3e38))
  both <- \(x) list(a = x / x, b = x - x, c = x * 0)
  for (f in list(\(x) both(ag_tensor(x)), ag_capture(both))) {
    expect_all_close(f(x = x), both(x))
  }
})

test_on(real_devices, "a 0 that a compiler can foresee acts like any other", {
  x <- matrix(c(0, 1, -2, 3, 4))
  y <- matrix(c(Inf, -Inf, NaN, 0, 1))
  uses <- function(x, y, choose = ag_where) {
    zeros <- list(a = x > x, b = abs(x) <= -1, c = 1^x - 1, d = choose(x > 1, 2, 2) - 2)
    unlist(lapply(zeros, \(zero) list(zero * y, y * zero + x, zero / y, y / zero)), FALSE)
  }
  for (policy in c("never", "always")) {
    withr::local_envvar(GGMLR_GPU_GROUPS = policy)
    expect_all_close(ag_capture(\(x, y) uses(x, y))(x = x, y = y), uses(x, y, ifelse))
  }
})
