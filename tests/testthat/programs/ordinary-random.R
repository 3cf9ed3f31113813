# Draws a function in ordinary R, with branches, loops and assignments. Source generate.R first.
#
# Its numbers stay small and whole, so no rounding changes its course. `a` and `b` are doubles, `k`
# an integer, `x` a vector of 4, `m` a matrix of 2 x 3, and `s` a list.

ordinary_numbers <- alist(
  a, b, k, 3, x[2], x[AT], m[k %% 2L + 1L, 3], s$n, sum(x), max(m), which.max(x), s$seen[AT],
  NUMBER + NUMBER, NUMBER - NUMBER, (NUMBER * NUMBER) %% 11, NUMBER %/% 3, min(NUMBER, NUMBER),
  if (TEST) NUMBER else NUMBER, helper(NUMBER), sum(VECTOR), bump()
)

ordinary_vectors <- alist(
  x, rev(x), x * NUMBER, pmin(x, NUMBER), ifelse(x > NUMBER, x, NUMBER), c(m[1, ], NUMBER), sort(x),
  cumsum(x), x[order(s$seen)], sapply(x, helper)
)

ordinary_tests <- alist(
  NUMBER > NUMBER, NUMBER %% 2 == 0, TEST && TEST, TEST || TEST, !TEST, any(x == NUMBER), k < 3L
)

ordinary_statements <- alist(
  a <- NUMBER %% 13, b <- NUMBER %% 7 - 3, k <- as.integer(NUMBER %% 9), x <- VECTOR %% 10,
  x[AT] <- NUMBER %% 10, x[x > NUMBER] <- 1, m[, k %% 3L + 1L] <- NUMBER %% 5,
  s$seen[AT] <- NUMBER %% 6, s$n <- (s$n + 1) %% 5
)

ordinary_blocks <- alist(
  if (TEST) BLOCK, if (TEST) BLOCK else BLOCK, for (TURN in 1:2) LOOP, for (TURN in 1:12) LOOP,
  for (TURN in seq_len(k)) LOOP, for (TURN in x) LOOP, switch(k %% 2L + 1L, BLOCK, BLOCK),
  while ((fuel <- fuel - 1) > 0 && TEST) LOOP, if (TEST && TEST) return(list(b, a, k, x, m, s))
)

# Fills in the words in capitals. `room` limits the depth, and `turns` has the loops' variables.
ordinary_code <- function(code, room, turns = list()) {
  from <- \(all, plain) ordinary_code(one_from(if (room > 0) all else all[plain]), room - 1, turns)
  if (is.call(code)) {
    if (identical(code[[1L]], quote(`for`))) {
      code[[2L]] <- as.name(paste0("i", length(turns)))
      turns <- c(turns, code[[2L]])
    }
    return(as.call(lapply(code, ordinary_code, room, turns)))
  }
  block <- function(jumps) {
    choices <- c(ordinary_statements, if (room > 0) ordinary_blocks, jumps)
    as.call(c(quote(`{`), lapply(sample(choices, 3L), ordinary_code, room - 1, turns)))
  }
  switch(deparse(code),
    NUMBER = call("(", from(c(turns, ordinary_numbers), 1:5)),
    VECTOR = call("(", from(ordinary_vectors, 1:2)),
    TEST = call("(", from(ordinary_tests, 1:2)),
    AT = call("+", call("%%", from(c(turns, ordinary_numbers), 1:3), 4), 1),
    BLOCK = block(NULL),
    LOOP = block(rep(alist(if (TEST) break, if (TEST) next, a <- (a + NUMBER) %% 13), 2L)),
    code
  )
}

ordinary_program <- function(room) {
  eval(bquote(function(a, k, x) {
    b <- 1
    m <- matrix(1:6 / 1, 2)
    s <- list(n = 0, seen = numeric(4))
    fuel <- 30
    helper <- \(value) if (value > 4) value - 4 else 2 * value
    bump <- \() b <<- (b + 1) %% 7
    .(ordinary_code(one_from(ordinary_blocks), room))
    .(ordinary_code(quote(BLOCK), room))
    list(a, b, k, x, m, s)
  }))
}
