# Each function is compiled once, and then takes another course in each call.
expect_courses <- function(f, ...) {
  compiled <- ag_jit(f)
  for (x in list(...)) expect_as_r(f, x, compiled = compiled)
}

test_on(real_devices, "branches give what R gives", {
  functions <- list(
    \(x) if (x > 0) log(x) else if (x < -1) sqrt(-x) else 0,
    function(x) {
      if (x > 0) {
        return(list(sign = 1, sizes = c(x, 1)))
      }
      y <- x * 2
      if (y < -2) y <- 0
      list(sign = -1, sizes = c(y, 2))
    },
    function(x) {
      if (x > 0) y <- 1
      if (x > 1) y + 1 else 0
    },
    function(x) {
      total <- 0
      add <- function(amount) total <<- total + amount
      if (x > 0 && add(x) > 1 || add(10) > 10) add(100)
      total
    },
    function(x) {
      state <- list(seen = c(0, 0, 0), inner = list(n = 0L))
      if (x > 0) state$seen[ceiling(x)] <- x else state$inner$n <- 5L
      state
    },
    \(x) switch(1 + (x > 0) + (x > 1), -x, return(7), x^2) + 1,
    \(x) if (x > 0 && x < 3) c(10, 20, 30)[ceiling(x)] else 0,
    \(x) if (x > 9) stop("too large") else x,
    \(x) if (x > 9) no_such_variable else x,
    \(x) if (x > 0) c(chol(matrix(x))) else 0
  )
  for (f in sampled(functions, 3L)) expect_courses(f, 2.5, 0.5, -0.5, -3)
})

# A list of programs is not one function.
# nolint start: cyclocomp_linter.
test_on(real_devices, "loops give what R gives", {
  functions <- list(
    function(n) {
      total <- 0
      for (i in 1:100) total <- total + n * i
      c(total, i)
    },
    function(n) {
      total <- 0L
      for (i in seq_len(n)) for (j in i:n) total <- total + i * j
      total
    },
    function(n) {
      total <- 0L
      for (i in n:3) total <- total * 2L + i
      total
    },
    function(n) {
      found <- -1L
      for (i in 1:50) {
        if (i %% 2L == 0L) next
        if (i * i > n * 20L) break
        found <- i
      }
      c(found, i)
    },
    function(n) {
      for (i in 1:30) for (j in 1:30) if (i * j == n * 11L) return(c(i, j))
      c(0L, 0L)
    },
    function(n) {
      x <- 1
      repeat if ((x <- x * 1.5) > n * 100) break
      x
    }
  )
  for (f in sampled(functions, 3L)) expect_courses(f, 5L, 0L, 1L, 13L)
})

test_on(real_devices, "variables in loops keep what R keeps", {
  functions <- list(
    function(n) {
      path <- matrix(0, 40, 2)
      for (t in 2:40) if (t > n) path[t, ] <- path[t - 1, 2:1] + c(1, t)
      path
    },
    function(n) {
      grown <- c()
      for (i in 1:20) grown <- c(grown, n * i)
      for (i in 21:40) grown[i] <- grown[i - 20] + 1L
      grown
    },
    function(n) {
      kept <- list()
      for (i in 1:20) kept[[i]] <- n + i
      for (name in c("a", "b")) kept[[name]] <- n
      kept
    },
    function(n) {
      x <- n
      for (i in 1:30) {
        if (i == 20) x <- x / 2
        if (i > 1) x <- x + before
        before <- i
      }
      x
    },
    function(n) {
      best <- c(a = 0)
      for (i in 1:30) if (i %% 7L == n) best <- c(a = 1, b = 2, c = 3)[i %% 3L + 1L]
      unname(best)
    },
    function(n) {
      size <- 0
      for (i in 1:30) size <- size + 1
      numeric(size) + n
    },
    function(n) {
      state <- list(x = 0, seen = logical(12))
      while (!all(state$seen[1:(2 + 1)]) && state$x < 50) {
        state$x <- state$x + 1
        state$seen[(state$x * n) %% 12 + 1] <- TRUE
      }
      state
    },
    function(n) {
      x <- c(5, 3, 9, 1, 7, 2, 8, 6, 4, 0) * (n - 3)
      for (i in 2:10) {
        j <- i
        while (j > 1 && x[j - 1] > x[j]) {
          x[c(j - 1, j)] <- x[c(j, j - 1)]
          j <- j - 1
        }
      }
      x
    }
  )
  for (f in sampled(functions, 3L)) expect_courses(f, 5L, 0L, 1L, 13L)
})
# nolint end

test_on(real_devices, "a loop is compiled once, however long it is", {
  traced <- 0
  counting <- structure(\() traced <<- traced + 1, class = c("ggmlR_rule", "function"))
  f <- ag_jit(function(x) {
    for (i in 1:1000) {
      counting()
      x <- x / 2 + i
    }
    x
  })
  expect_equal(suppressWarnings(f(1)), 1998)
  expect_lte(traced, 3)
})

test_on(real_devices, "what fails in R is an error when the program runs", {
  pick <- ag_jit(\(x, i) x[i])
  for (i in c(0L, 4L, -1L, NA)) expect_error(pick(1:3, i), "subscript out of bounds.*`x\\[i\\]`")
  expect_identical(pick(1:3, 3L), 3L)
  expect_error(ag_jit(\(m, i) m[i, 1])(diag(2), 3), "out of bounds")
  expect_error(ag_jit(\(x, i) `[<-`(x, i, value = 0))(1:3, 4), "out of bounds")
  expect_error(ag_jit(\(x) if (x > 0) 1 else 2)(NA_real_), "missing value where TRUE/FALSE")
  expect_error(ag_jit(\(x) while (x > 0) x <- x - 1)(NA_real_), "missing value")
  expect_error(ag_jit(\(x) if (x > 0) 1)(1:2), "length > 1")
  expect_error(ag_jit(\(x) if (x > 0) stop("no ", x) else 1)(1), "no <x>")
  expect_error(ag_jit(\(x) stopifnot(x > 0, small = x < 3))(1:3), "small")
  expect_error(ag_jit(\(x) if (x > 0) absent else 1)(1), "'absent' not found")
  expect_error(ag_jit(chol)(matrix(c(1, 2, 2, 1), 2)), "not positive definite")
  expect_error(ag_jit(solve)(matrix(0, 2, 2)), "singular")
  expect_error(ag_jit(sort)(c(1, NA)), "would drop an NA")
  forever <- ag_jit(function(x) {
    repeat if ((x <- x + 1) > 50) stop("enough")
  })
  expect_error(forever(0), "enough")
  partly <- ag_jit(function(x) {
    if (x > 0) y <- 1
    y
  })
  expect_identical(partly(1), 1)
  expect_error(partly(-1), "'y' not found")
})

test_on(real_devices, "branches and loops have the slopes that differences give", {
  functions <- list(
    \(x) if (x[1] > 0) sum(sqrt(x)) else sum(log(-x)),
    \(x) if (x[1] < 0) sqrt(-x[2]) / 0 else x[1] * x[2],
    function(x) {
      y <- x[1]
      while (y < 200) y <- y * (1 + x[2] / 20)
      y / 100
    },
    function(x) {
      path <- numeric(30)
      for (t in 2:30) path[t] <- if (path[t - 1] > 0) log(path[t - 1]) else x[t %% 2 + 1] * t / 9
      sum(path)
    },
    function(x) {
      for (i in 1:40) if ((x <- x * c(1.1, 0.9) + sin(rev(x)) / 9)[1] > 4) return(x)
      -x
    }
  )
  for (f in sampled(functions, 3L)) expect_derivative(f, c(0.7, 1.3))
})
