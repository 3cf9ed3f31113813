# Gradients of bounded matrices. One that needs a gradient has an `id`. A variable, which can be
# overwritten, is an environment that holds a `value`.

tape <- list2env(list(is_on = FALSE, calls = list(), last_id = 0L))

new_id <- function() tape$last_id <- tape$last_id + 1L

variable <- function(data, id = NULL) list2env(list(value = c(exactly(data), id = id)))

value_of <- function(x) if (is.list(x)) x else if (is.environment(x)) x$value else exactly(x)

overwrite <- function(x, value) {
  x$value[c("v", "e")] <- value_of(value)[c("v", "e")]
  x
}

sizes <- function(x) dim(value_of(x)$v)

with_tape <- function(is_on, expr) {
  before <- tape$is_on
  if (is_on && !before) tape$calls <- list()
  tape$is_on <- is_on
  on.exit(tape$is_on <- before)
  expr
}

# Each of the `rules` is NULL, or gives its operand's gradient from the result's gradient, the
# result and the operands.
recorded <- function(y, operands, rules) {
  if (!tape$is_on) {
    return(y)
  }
  wanted <- NULL
  for (i in seq_along(rules)) {
    if (!is.null(rules[[i]]) && !is.null(operands[[i]]$id)) wanted <- c(wanted, i)
  }
  if (!is.null(wanted)) {
    y$id <- new_id()
    call <- list(y = y, operands = operands, rules = rules, wanted = wanted)
    tape$calls[[length(tape$calls) + 1L]] <- call
  }
  y
}

differentiable <- function(f, ...) {
  rules <- list(...)
  function(...) {
    operands <- lapply(list(...), value_of)
    recorded(do.call(f, operands), operands, rules)
  }
}

passed_on <- function(g, ...) g

sum_of <- function(terms) {
  if (length(terms) == 1L) {
    return(terms[[1L]])
  }
  recorded(total(terms), terms, rep(list(passed_on), length(terms)))
}

# For each of `wrt`, NULL if the loss does not depend on it.
gradients_of <- function(loss, wrt) {
  terms <- list()
  key <- \(x) as.character(x$id)
  terms[[key(loss)]] <- list(exactly(1))
  for (call in rev(tape$calls)) {
    if (is.null(terms[[key(call$y)]])) next
    arguments <- c(list(sum_of(terms[[key(call$y)]]), call$y), call$operands)
    for (i in call$wanted) {
      x <- call$operands[[i]]
      term <- summed_to(do.call(call$rules[[i]], arguments), dim(x$v))
      terms[[key(x)]] <- c(terms[[key(x)]], list(term))
    }
  }
  lapply(wrt, \(x) if (!is.null(found <- terms[[key(x$value)]])) sum_of(found))
}

# ---- Ops that move elements, in pairs that are each other's gradients ----

stretched_to <- function(x, to) recorded(stretch(x[c("v", "e")], to), list(x), list(passed_on))

summed_to <- function(x, to) {
  from <- dim(x$v)
  if (all(from == to)) {
    return(recorded(x[c("v", "e")], list(x), list(passed_on))) # off the tape, it is no longer `x`
  }
  f <- if (all(to == 1L)) sum else if (to[1L] == from[1L]) rowSums else colSums
  recorded(total(list(x), \(v) array(f(v), to)), list(x), list(\(g, ...) stretched_to(g, from)))
}

taken <- function(x, at) {
  y <- list(v = array(x$v[c(at)], dim(at)), e = array(x$e[c(at)], dim(at)))
  recorded(y, list(x), list(\(g, ...) scattered(g, at, dim(x$v))))
}

scattered <- function(x, at, to) {
  places <- unique(c(at))
  merged <- if (length(places) == length(at)) identity else \(v) rowsum(c(v), c(at), FALSE)
  y <- total(list(x), \(v) replace(array(0, to), places, merged(v)))
  recorded(y, list(x), list(\(g, ...) taken(g, at)))
}

running_sums <- function(x, order = identity) {
  y <- total(list(x), \(v) matrix(order(cumsum(order(v)))))
  other_order <- if (identical(order, rev)) identity else rev
  recorded(y, list(x), list(\(g, ...) running_sums(g, other_order)))
}

positions <- function(sizes) array(seq_len(prod(sizes)), sizes)

# Does to `x` what `f` does to a plain matrix.
moved <- function(x, f) taken(value_of(x), f(positions(sizes(x))))

joined <- function(parts, axis) {
  counts <- vapply(parts, \(x) sizes(x)[axis], 0)
  to <- replace(sizes(parts[[1L]]), axis, sum(counts))
  owners <- rep(seq_along(parts), counts)[slice.index(positions(to), axis)]
  sum_of(lapply(seq_along(parts), function(i) {
    scattered(value_of(parts[[i]]), array(which(owners == i), sizes(parts[[i]])), to)
  }))
}

row_numbers <- function(x) seq_len(sizes(x)[1L]) - 1

counted_from_one <- function(index) c(value_of(index)$v) + 1

set_columns <- function(buffer, at, x) {
  x <- value_of(x)
  buffer$value$v[, at] <- x$v
  buffer$value$e[, at] <- x$e
}

set_field <- function(x, name, value) {
  if (name == "data") overwrite(x, value) else list2env(stats::setNames(list(value), name), x)
}

# Of a sum over all (0), for each row (1) or for each column (2).
kept_sizes <- function(x, dim) replace(sizes(x), 1:2 != dim, 1L)

terms_along <- function(x, dim) prod(sizes(x)[1:2 != dim])

# A whole exponent must stay whole, or a negative base would have no power.
lowered <- function(p) {
  is_whole <- p$v == round(p$v) & abs(p$v) < 2^24
  y <- rounded(p$v - 1, p$e, !is_whole %in% TRUE)
  recorded(y, list(p), list(passed_on))
}

`%||%` <- function(x, otherwise) if (is.null(x)) otherwise else x
