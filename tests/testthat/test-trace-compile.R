test_that("what cannot be compiled shows the expression and what to write", {
  state <- new.env()
  refused <- list(
    "which\\(x > 0\\).*mask" = \(x) which(x > 0), "x\\[x > 0\\].*mask" = \(x) x[x > 0],
    "unique\\(x\\)" = \(x) unique(x), "paste\\(x\\).*text" = \(x) paste(x),
    "numeric\\(x\\[1\\]\\).*constant" = \(x) numeric(x[1]), "print\\(1\\)" = \(x) print(1),
    "besselJ.*no rule" = \(x) besselJ(x, 1), "Sys.time" = \(x) Sys.time(),
    "n <<- 1.*outside" = \(x) n <<- 1, "outside" = \(x) state$n <- x,
    "text" = \(x) if (x[1] > 0) "yes" else "no", "same shape" = \(x) if (x[1] > 0) x else 0,
    "rwilcox" = \(x) rwilcox(1, 2, 3), "tryCatch" = \(x) tryCatch(x, error = identity),
    "names that depend" = \(x) sort(c(a = x[1], b = x[2]))["a"],
    "ifelse" = function(x) {
      x[x > 0] <- x
      x
    },
    "same shape" = function(x) {
      while (sum(x) < 9) x <- c(x, 1)
      x
    },
    "write it as a loop" = down <- \(x) if (x[1] > 0) down(x - 1) else 0
  )
  for (i in seq_along(refused)) {
    expect_error(ag_jit(refused[[i]])(c(1, -1)), names(refused)[i], class = "ggmlR_error_compile")
  }
  expect_error(ag_jit(3), "f must be a function")
})

test_on(real_devices, "a changed variable, helper or constant argument changes the result", {
  rate <- 2
  table <- data.frame(x = c(1, 2))
  settings <- list2env(list(shift = 1))
  helper <- \(x) x * rate
  f <- function(x, how = "sum") helper(match.fun(how)(abs(x) * table$x)) + settings$shift * pi
  compiled <- ag_jit(f)
  changes <- expression(
    NULL, rate <- 3, table$x[2] <- 5, settings$shift <- 2, helper <- \(x) -x, pi <- 3,
    abs <- sqrt
  )
  for (change in changes) {
    eval(change)
    expect_as_r(f, c(1, 4), compiled = compiled)
  }
  expect_as_r(f, c(1, 4), "max", compiled = compiled)
  expect_as_r(f, c(a = 1L, b = 4L), compiled = compiled)
})

test_on("cpu", "arguments arrive as they do in R", {
  expect_as_r(\(x, y = x * 2, ...) sum(x, y, ...), 1:2, z = 4, 5, 6)
  expect_as_r(\(x, y) if (missing(y)) x else y, 1)
  expect_as_r(\(d, by) sum(d$x * (by == "u")), data.frame(x = 1:3), factor(c("u", "v", "u")))
  expect_as_r(\(x, how = c("up", "down")) if (match.arg(how) == "up") x else -x, 1, "down")
  expect_as_r(\(x, f) f(x), 2, \(x) x^2)
  expect_as_r(\(x, y) c(x, y), numeric(), NULL)
  expect_as_r(exp, c(a = 1))
  expect_as_r(\(x) x + 1, array(1:64, rep(2, 6)))
  expect_error(ag_jit(identity)(array(1, rep(1, 7))), "at most 6")
  expect_error(ag_jit(\(x, y) x + y)(1), "\"y\" is missing")
})

test_on("cpu", "a signature is compiled once, and a saved function compiles again", {
  f <- ag_jit(\(x) sum(x))
  for (x in list(1, 2, 1:2, 3:4, 5)) f(x)
  expect_output(print(f), "compiled for 2 signatures")
  expect_identical(unserialize(serialize(f, NULL))(c(1, 2)), 3)
  expect_warning(for (n in 1:20) f(numeric(n)), "compiled again on most calls")
})

test_on(real_devices, "with tensors it gives tensors, and gradients on the tape", {
  layer <- ag_linear(4, 2)
  f <- function(x) {
    cube <- array(layer$forward(x), c(2, 3, 2))
    if (cube[1] < 100) sum(apply(cube, 2, max)^2) else 0
  }
  x <- matrix(sin(1:24), 4)
  plain <- \(w) sum(apply(array(matrix(w, 2) %*% x + c(as.matrix(layer$b)), c(2, 3, 2)), 2, max)^2)
  w <- c(as.matrix(layer$W))
  compiled <- ag_jit(f)
  expect_equal(compiled(x), plain(w), tolerance = trace_tolerance())
  loss <- with_grad_tape(compiled(ag_tensor(x)))
  backward(loss)
  expect_equal(c(as.matrix(layer$W$grad)), c(differences(plain, w)), tolerance = 1e-4)
  layer$W$data <- matrix(w * 2, 2)
  expect_equal(compiled(x), plain(w * 2), tolerance = trace_tolerance())
})

test_on(recording_devices, "it works inside captures and loops, and they inside it", {
  step <- ag_jit(\(x) if (sum(x) > 3) x / 2 else x + 1)
  run <- ag_capture(\(x) ag_scan(\(x, t) list(carry = step(x)), x, n = 5)$carry)
  expect_equal(c(run(x = matrix(c(0, 1)))), c(1, 1.25))
  twice <- ag_capture(\(x) x * 2)
  expect_equal(c(ag_jit(\(x) twice(x = step(x)) + 1)(c(0, 1))), c(3, 5))
  summed <- ag_jit(\(x) ag_scan(\(s, x) list(carry = s + exp(x)), x[1], t(x))$carry)
  expect_equal(c(summed(c(1, 2))), 1 + exp(1) + exp(2), tolerance = 1e-5)
})

test_on(real_devices, "derivatives are shaped and named as their argument", {
  f <- \(p, data) sum((data - p$mean)^2 * p$weights)
  p <- list(mean = 1, weights = c(a = 1, b = 2))
  expect_equal(ag_derivative(f)(p, c(3, 5)), list(mean = -20, weights = c(a = 4, b = 16)))
  expect_equal(ag_derivative(f, "data")(p, matrix(3:4, 1)), matrix(c(4, 12), 1))
  g <- \(p) c(u = p[["x"]] * p[["y"]], v = p[["x"]], w = 1)
  expect_equal(ag_derivative(g)(c(x = 2, y = 3)), cbind(x = c(u = 3, v = 1, w = 0), y = c(2, 0, 0)))
  h <- \(p) p[["x"]]^3 * p[["y"]]
  hessian <- cbind(x = c(x = 36, y = 12), y = c(12, 0))
  expect_equal(ag_derivative(h, order = 2)(c(x = 2, y = 3)), hessian)
  expect_equal(ag_derivative(ag_derivative(h))(c(x = 2, y = 3)), hessian)
  expect_equal(ag_derivative(\(x) x * 1:50)(2), matrix(1:50))
  expect_identical(ag_derivative(\(x) 3)(c(1, 2)), c(0, 0))
  expect_equal(ag_derivative(\(x) x * ag_derivative(\(y) x + y)(x))(5), 1)
  expect_error(ag_derivative(f, "q"), "wrt must be among")
  expect_error(ag_derivative(g, order = 2)(c(x = 1, y = 1)), "one number")
})

test_on(real_devices, "a map gives what vapply() gives", {
  steps <- function(n, most = 200L) {
    count <- 0L
    while (n != 1L && count < most) {
      n <- if (n %% 2L == 0L) n %/% 2L else 3L * n + 1L
      count <- count + 1L
    }
    count
  }
  expect_identical(ag_vmap(steps)(1:30), vapply(1:30, steps, 0L))
  expect_identical(ag_vmap(steps, "n")(1:30, 9L), vapply(1:30, steps, 0L, 9L))
  m <- rbind(a = 1:4, b = c(2, 0, -1, 5))
  expect_equal(ag_vmap(\(x) x / x[["a"]])(m), apply(m, 2, \(x) x / x[["a"]]), tolerance = 1e-6)
  expect_equal(ag_vmap(\(x, i) x[[i]])(m, c(2, 1, 2, 1)), c(2, 2, -1, 4))
  expect_equal(
    ag_vmap(\(s) list(sum = s$u + s$v, low = s$u < 2))(list(u = 1:2, v = 3:4)),
    list(sum = c(4L, 6L), low = c(TRUE, FALSE))
  )
  cubes <- array(sin(1:27), c(3, 3, 3)) + c(diag(3, 3))
  inverses <- vapply(1:3, \(i) solve(cubes[, , i]), diag(3))
  expect_equal(ag_vmap(solve)(cubes), inverses, tolerance = trace_tolerance())
  factor_of <- \(x) backsolve(chol(crossprod(x)), 1:3) * det(x)
  expect_equal(ag_vmap(factor_of)(cubes), apply(cubes, 3, factor_of), tolerance = trace_tolerance())
  table <- ag_vmap(\(x, y) ag_vmap(\(y) x * y)(y), "x")
  expect_equal(table(1:3, 1:2), outer(1:2, 1:3))
  expect_equal(ag_vmap(ag_derivative(\(x) x^3))(1:3), 3 * (1:3)^2)
  expect_equal(ag_derivative(\(a) sum(ag_vmap(\(x) if (x > 1) a * x else 0)(1:3)))(2), 5)
  expect_error(ag_vmap(\(i) (1:3)[i])(c(1, 5)), "out of bounds.*instance 2")
  expect_error(ag_vmap(`+`)(1:2, 1:3), "must agree")
})

test_on("cpu", "a single number that gives a size becomes a constant, and no other", {
  walk <- function(start, settings, verbose) {
    path <- numeric(ceiling(settings$time / settings$step))
    for (t in seq_along(path)) path[t] <- start + t * settings$drift
    if (verbose) print(path)
    path
  }
  compiled <- ag_jit(walk)
  for (start in 1:3) {
    for (time in 2:3) {
      settings <- list(time = time, step = 0.5, drift = start / 2)
      expect_as_r(walk, start, settings, FALSE, compiled = compiled)
    }
  }
  expect_output(print(compiled), "2 signatures")
  expect_error(compiled(1L, settings, TRUE), "print", class = "ggmlR_error_compile")
  expect_as_r(\(x, n) sapply(1:n, \(i) x^i), 2, 30)
  expect_as_r(function(n) {
    grown <- NULL
    for (i in 1:n) grown <- c(grown, i)
    grown
  }, 5)
})

test_on("cpu", "a profile lists a compiled function's kernels", {
  expect_identical(ag_profile(ag_jit(\(x, n) sum(exp(x))), 1:5 / 2, n = 2)$ops, c("exp", "sum"))
})
