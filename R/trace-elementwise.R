# Rules for R's arithmetic, comparisons, logic and mathematical functions.

# `f` on the operands' elements, which it gets as `operand_type`, recycled as R does.
mapped <- function(f, operands, type = "double", operand_type = "double", range = NULL) {
  counts <- vapply(operands, \(x) count_of(checked_numbers(x)), 0)
  count <- max(counts)
  if (any(counts == 0)) {
    return(vector(type, 0L))
  }
  if (any(count %% counts != 0)) {
    warn_of("recycled", "longer object length is not a multiple of shorter object length")
  }
  tensor <- do.call(f, lapply(operands, recycled, count, operand_type))
  traced(
    tensor, type,
    common_attributes(operands[counts == count], operands[counts > 1 & counts < count]), range
  )
}

# Each comes from the first of the `longest` operands that has it.
common_attributes <- function(longest, shorter) {
  kept <- NULL
  for (x in longest) {
    if (is.null(attributes_of(x))) next
    own <- shape_attributes(x)
    if (!is.null(own[["dim"]]) && !identical(own[["dim"]], kept[["dim"]] %||% own[["dim"]])) {
      stop("non-conformable arrays", call. = FALSE)
    }
    kept <- c(kept, own[setdiff(names(own), names(kept))])
  }
  for (x in shorter) {
    if (!is.null(dims_of(x))) stop("non-conformable arrays", call. = FALSE)
  }
  if (is.null(kept[["dim"]])) kept else kept[intersect(c("dim", "dimnames"), names(kept))]
}

converted <- function(x, type, attributes = NULL) {
  if (!is_traced(x)) {
    return(`attributes<-`(as.vector(x, type), attributes))
  }
  if (mode_of(x) == type) {
    return(with_attributes(x, attributes))
  }
  if (type != "logical") {
    return(shifted_from(traced(operand_of(x, type), type, attributes, x$range), x, 0))
  }
  tensor <- operand_of(x)
  traced(unless_nan(tensor != 0, tensor), type, attributes, if (!is.null(x$range)) c(0, 1))
}

as_logicals <- function(x) converted(checked_numbers(x), "logical", shape_attributes(x))

unless_nan <- function(value, a, b = a) engine_op("a comparison", "OP_UNLESS_NAN", value, a, b)

# ---- Arithmetic ----

integer_operators <- function() {
  list(`+` = `%.+%`, `-` = `%.-%`, `*` = `%.*%`, `%/%` = `%./%`, `%%` = integer_remainder)
}

arithmetic <- function(name, a, b) {
  if (missing(b)) {
    return(if (name == "-") negated(a) else arithmetic("*", a, 1L))
  }
  if (!is_traced(a) && !is_traced(b) && !is.list(a) && !is.list(b)) {
    return(get(name, baseenv())(a, b))
  }
  operands <- lapply(list(a, b), checked_numbers)
  is_integer <- !name %in% c("/", "^") && mode_of(a) != "double" && mode_of(b) != "double"
  type <- if (is_integer) "integer" else "double"
  f <- if (is_integer) {
    integer_operators()[[name]]
  } else if (name == "^") {
    power
  } else {
    binary_operators[[name]]
  }
  noting_shift(mapped(f, operands, type, type, range_after(name, a, b)), name, a, b)
}

noting_shift <- function(y, name, a, b) {
  if (!is_traced(y) || !name %in% c("+", "-")) {
    y
  } else if (!is_traced(b) && length(b) == 1L) {
    shifted_from(y, a, if (name == "+") b else -b)
  } else if (!is_traced(a) && length(a) == 1L && name == "+") {
    shifted_from(y, b, a)
  } else {
    y
  }
}

# Notes that `y` is `x` plus a whole constant, for the sake of `x[t - 1]` and `t:(t + 2)`.
shifted_from <- function(y, x, amount) {
  if (!is.null(range_of(amount)) && (x$type == y$type || x$type != "double")) {
    y$root <- x$root %||% x
    y$offset <- (x$offset %||% 0) + as.double(amount)
  }
  y
}

# A known range saves a check of an index, or for NA.
range_after <- function(name, a, b) {
  if (name %in% c("/", "^") || is.null((if (is_traced(a)) a else b)$range)) {
    return(NULL)
  }
  a <- range_of(a)
  b <- range_of(b)
  if (is.null(a) || is.null(b) || (name %in% c("%%", "%/%") && b[1L] <= 0)) {
    return(NULL)
  }
  limits <- if (name == "%%") c(0, b[2L] - 1) else range(outer(a, b, name))
  if (all(abs(limits) < 2^31)) limits
}

negated <- function(x) {
  y <- if (mode_of(x) == "double") {
    mapped(unary_operators$`-`, list(x), range = if (!is.null(x$range)) -rev(x$range))
  } else {
    arithmetic("-", 0L, x)
  }
  y$negates <- x
  y
}

# The general power takes many times as long as a few products.
power <- function(a, b) {
  if (identical(a, 1) || identical(b, 0)) { # also for NA
    return(expanded(1, max(NROW(a), NROW(b))))
  }
  if (is_tensor(b) || !b %in% c(-2, -1, 0.5, 1, 3, 4)) {
    return(binary_operators$`^`(a, b))
  }
  switch(
    as.character(b), `-2` = 1 / (a * a), `-1` = 1 / a, `0.5` = sqrt(a), `1` = a, `3` = a * a * a,
    (a * a)^2
  )
}

# ---- Comparisons and logic ----

comparison <- function(name, a, b) {
  operands <- lapply(list(a, b), checked_numbers)
  are_known <- vapply(operands, \(x) if (is_traced(x)) !is.null(x$range) else !anyNA(x), NA)
  is_whole <- \(x) if (is_traced(x)) x$type == "integer" else !is.null(range_of(x))
  are_integers <- is_whole(if (is_traced(a)) a else b) && is_whole(if (is_traced(a)) b else a)
  f <- function(a, b) {
    holds <- if (are_integers) compare_integers(name, a, b) else binary_operators[[name]](a, b)
    if (all(are_known)) holds else unless_nan(holds, a, b)
  }
  mapped(
    f, operands, "logical", if (are_integers) "integer" else "double", if (all(are_known)) c(0, 1)
  )
}

compare_integers <- function(name, a, b) {
  holds <- switch(name, `==` = , `!=` = a %.==% b, `>` = , `<=` = a %.>% b, b %.>% a)
  if (name %in% c("!=", "<=", ">=")) !holds else holds
}

logical_not <- function(x) {
  x <- as_logicals(x)
  if (is_traced(x)) mapped(\(x) 1 - x, list(x), "logical", range = x$range) else !x
}

# A constant that decides it makes the result a constant too.
logical_and <- function(a, b) {
  operands <- lapply(list(a, b), as_logicals)
  for (x in operands) {
    if (is.logical(x) && identical(any(x), FALSE)) {
      return(example_of(operands[[1L]]) & example_of(operands[[2L]]))
    }
  }
  are_known <- all(lengths(lapply(operands, range_of)) > 0L)
  mapped(
    \(a, b) engine_op("&", "OP_AND", a, b), operands, "logical", range = if (are_known) c(0, 1)
  )
}

logical_or <- function(a, b) {
  is_known <- \(x) is_traced(x) && x$type == "logical" && !is.null(x$range)
  if (is_known(a) && (is_known(b) || identical(b, FALSE))) {
    return(mapped(ag_maximum, list(a, b), "logical", range = c(0, 1)))
  }
  logical_not(logical_and(logical_not(a), logical_not(b)))
}

# isTRUE() and isFALSE(), whose answer is never NA.
is_one_logical <- function(truth) {
  function(x) {
    if (!is_traced(x)) {
      return(isTRUE(if (is.logical(x)) x == truth))
    }
    if (x$type != "logical" || x$length != 1L) {
      return(FALSE)
    }
    traced(operand_of(x) == +truth, "logical", range = c(0, 1))
  }
}

# As in R, `yes` is evaluated only if some element is true, and `no` if some is false.
ifelse_rule <- function(test, yes, no) {
  call <- sys.call()
  test <- if (is_traced(test)) as_logicals(test) else `storage.mode<-`(test, "logical")
  side <- function(truth, value) {
    is_wanted <- if (is_traced(test)) {
      as_mask(summed(operand_of(test) == truth, 1L) > 0)
    } else {
      any(test == truth, na.rm = TRUE)
    }
    if_else(is_wanted, value, nothing)
  }
  note_call(call)
  sides <- list(side(TRUE, yes), side(FALSE, no))
  is_unused <- vapply(sides, identical, NA, nothing)
  sides[is_unused] <- if (all(is_unused)) NA else sides[!is_unused]
  if (!is_traced(test) && !has_traced(sides)) {
    return(ifelse(test, sides[[1L]], sides[[2L]]))
  }
  note_call(call)
  type <- widest_type(lapply(sides, checked_numbers))
  count <- count_of(test)
  if (!is_traced(test) && any(is_unused) && !anyNA(test) && count_of(sides[[1L]]) == count) {
    return(with_attributes(sides[[1L]], shape_attributes(test)))
  }
  truth <- tensor_of(test)
  tensor <- ag_where(truth, recycled(sides[[1L]], count, type), recycled(sides[[2L]], count, type))
  if (is.null(range_of(test))) {
    tensor <- if (type == "integer") {
      ag_where(truth == truth, as_integers(tensor), as_integers(NA))
    } else {
      unless_nan(tensor, truth)
    }
  }
  traced(tensor, type, shape_attributes(test))
}

# ---- Functions ----

# R says which type comes out.
math_rule <- function(name) {
  force(name)
  function(x, ...) {
    if (name == "log" && ...length() > 0L) {
      return(mapped(log_to_base, list(x, ..1)))
    }
    settings <- constant(list(...))
    type <- typeof(
      suppressWarnings(do.call(name, c(list(vector(mode_of(checked_numbers(x)), 1L)), settings)))
    )
    if (type == "integer" && length(settings) == 0L && name != "sign") {
      return(
        mapped(
          if (name == "abs") \(x) ag_where(0 %.>% x, 0 %.-% x, x) else identity, list(x), type, type
        )
      )
    }
    mapped(\(x) do.call(math_functions[[name]], c(list(x), settings)), list(x), type)
  }
}

# The smaller or larger of two operands of that `type`, with NA for NA.
extreme <- function(is_larger, type) {
  if (type != "integer") {
    return(if (is_larger) ag_maximum else ag_minimum)
  }
  \(a, b) ag_where(ag_maximum(if (is_larger) b %.>% a else a %.>% b, !(b %.==% b)), b, a)
}

parallel_extreme <- function(is_larger) {
  force(is_larger)
  function(..., na.rm = FALSE) { # nolint: object_name_linter.
    operands <- lapply(list(...), checked_numbers)
    type <- widest_type(c(operands, 0L))
    f <- extreme(is_larger, type)
    if (constant(na.rm)) {
      f <- function(a, b) {
        ag_where(
          ag_mul(a != a, 1), b, ag_where(ag_mul(b != b, 1), a, extreme(is_larger, type)(a, b))
        )
      }
    }
    y <- mapped(
      \(...) Reduce(f, list(...)), c(operands[1L], lapply(operands[-1L], with_attributes, NULL)),
      type, type
    )
    ranges <- lapply(operands, range_of)
    if (is_traced(y) && all(lengths(ranges) > 0L)) {
      y$range <- do.call(if (is_larger) pmax else pmin, ranges)
    }
    y
  }
}

element_question <- function(f) \(x) mapped(f, list(x), "logical", range = c(0, 1))

elementwise_rules <- function() {
  list(
    `!` = logical_not, `&` = logical_and, `|` = logical_or,
    isTRUE = is_one_logical(TRUE), isFALSE = is_one_logical(FALSE),
    pmin = parallel_extreme(FALSE), pmax = parallel_extreme(TRUE),
    is.na = element_question(\(x) x != x), is.finite = element_question(\(x) abs(x) < Inf),
    is.infinite = element_question(\(x) abs(x) == Inf),
    is.nan = \(x) stop_compile("tells NaN from NA, which a program cannot; use is.na()"),
    as.double = conversion_rule("double"), as.integer = conversion_rule("integer"),
    as.logical = conversion_rule("logical"),
    as.vector = function(x, mode = "any") {
      if (is.list(x)) {
        x
      } else if (mode == "list") {
        moving_rule("as.list")(x)
      } else {
        converted(x, switch(mode, any = mode_of(x), numeric = "double", mode))
      }
    },
    `storage.mode<-` = function(x, value) {
      converted(x, sub("numeric", "double", value), shape_attributes(x))
    }
  )
}

conversion_rule <- function(type) {
  force(type)
  \(x, ...) converted(if (is.list(x)) moving_rule("unlist")(x) else x, type)
}
