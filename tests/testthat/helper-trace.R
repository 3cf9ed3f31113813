# R itself is the reference for compiled R.

trace_tolerance <- function() if (is_double_precision()) 1e-9 else 2e-4

# A program cannot tell NA from NaN, nor keep -0.
comparable <- function(x) {
  if (is.list(x)) {
    x[] <- lapply(x, comparable)
  } else if (is.double(x)) {
    x[is.na(x)] <- NA
  }
  x
}

types_of <- function(x) rapply(list(x), typeof, how = "list")

expect_as_r <- function(f, ..., compiled = ag_jit(f), label = deparse1(body(f))) {
  wanted <- suppressWarnings(f(...))
  got <- tryCatch(suppressWarnings(compiled(...)), error = conditionMessage)
  expect_equal(comparable(got), comparable(wanted), tolerance = trace_tolerance(), label = label)
  if (!is.character(got)) expect_identical(types_of(got), types_of(wanted), label = label)
}

# Each of `codes` is the body of a function of those `data` that it names.
expect_table_as_r <- function(codes, data, envir = parent.frame()) {
  for (code in codes) {
    used <- data[names(data) %in% all.names(code)]
    f <- as.function(c(lapply(used, \(x) substitute()), code), envir)
    do.call(expect_as_r, c(list(f = f), used))
  }
}

# Central differences, with a column for each element of `x`.
differences <- function(f, x, step = 1e-5) {
  flat <- unlist(x)
  at <- function(i, move) {
    flat[i] <- flat[i] + move
    unlist(f(if (is.list(x)) utils::relist(flat, x) else flat), use.names = FALSE)
  }
  do.call(cbind, lapply(seq_along(flat), \(i) c(at(i, step) - at(i, -step)) / (2 * step)))
}

expect_derivative <- function(f, x, ..., label = deparse1(body(f))) {
  got <- tryCatch(c(unname(unlist(ag_derivative(f)(x, ...)))), error = conditionMessage)
  wanted <- c(suppressWarnings(differences(\(x) f(x, ...), x)))
  expect_equal(got, wanted, tolerance = max(trace_tolerance() * 10, 1e-6), label = label)
}

# A software GPU takes a second for each program, so CI gives it a part of the `cases`.
sampled <- function(cases, every = 12L) {
  if (ag_default_device() != "gpu" || is_long_run()) cases else cases[seq(1L, length(cases), every)]
}
