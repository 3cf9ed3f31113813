#' R's operators and functions on tensors
#'
#' These give tensors, and are differentiable wherever R's function is:
#' * `+ - * / ^ %% %/%`, which *broadcast*: they repeat an axis of size 1 to fit the other operand;
#'   comparisons and `& | !`, which give 0 and 1; and `%*%` from R 4.3, which first allows a method
#'   for it. Before that use [ag_matmul()].
#' * The Math group, except for `signif()`, which has no kernel: apply that to `as.matrix(x)`.
#' * `sum()`, `prod()`, `max()`, `min()` and `range()` of all elements, and `any()` and `all()`,
#'   which give 0 or 1. Their first argument must be a tensor, since R picks the method by it.
#' * `mean()`, `t()`, `rbind()` and `cbind()`. As for matrices, a plain vector is a row in `rbind()`
#'   and a column in `cbind()`, and one number fills it.
#' * `x[i, j]` and `x[i]`, counted from 1 as for a matrix. The result always stays a matrix. The
#'   indices must be plain R values; to index by a tensor, use [ag_gather()] or [ag_take_cols()].
#'
#' `dim()`, `length()`, `as.matrix()` and `as.numeric()` give plain R values, without a gradient. So
#' do `is.na()`, `is.finite()` and the like, except in a recording, where they give tensors.
#'
#' R's other functions, such as `sd()` or `solve()`, work on a tensor's values if they can read
#' them. On a tape that would cut the gradient, so there it is an error that says what to use.
#'
#' A plain vector is a column. Beside a row of the same length it would broadcast to every pair,
#' which gives a warning: write `t(v)`, or `matrix(v)` if that is meant.
#'
#' @name tensor_operators
#' @examples
#' w <- ag_param(matrix(1:4, 2))
#' with_grad_tape(loss <- mean((2 * w[, 1] - 1)^2))
#' backward(loss)
#' ag_grad(w)
NULL

# S3 dispatch defines this in a group method's frame.
utils::globalVariables(".Generic")

is_equal <- function(a, b) .Call(ffi_binary, "==", a, b)

is_true <- function(x) is_equal(is_equal(x, 0), 0)

# The exact remainder of a division that rounds towards 0, and whether rounding down goes further.
truncated_division <- function(a, b) {
  rest <- engine_op("%%", "OP_REMAINDER", a, b)
  list(rest = rest, overshoots = rest * sign(b) < 0)
}

binary_operators <- list(
  `+` = function(a, b) ag_add(a, b),
  `-` = function(a, b) ag_sub(a, b),
  `*` = function(a, b) ag_mul(a, b),
  `/` = function(a, b) ag_div(a, b),
  `^` = function(a, b) .Call(ffi_binary, "^", a, b),
  `%/%` = function(a, b) {
    parts <- truncated_division(a, b)
    whole <- round((a - parts$rest) / b) - parts$overshoots
    # The plain quotient has the sign of a zero, and is the result where there is no remainder.
    ag_detach(ag_where(abs(whole) > 0, whole, a / b * (parts$rest != parts$rest)))
  },
  `%%` = function(a, b) {
    parts <- truncated_division(a, b)
    ag_where(parts$overshoots, parts$rest + b, parts$rest)
  },
  `>` = function(a, b) .Call(ffi_binary, ">", a, b),
  `<` = function(a, b) .Call(ffi_binary, ">", b, a),
  `>=` = function(a, b) .Call(ffi_binary, ">=", a, b),
  `<=` = function(a, b) .Call(ffi_binary, ">=", b, a),
  `==` = is_equal,
  `!=` = function(a, b) is_equal(is_equal(a, b), 0),
  `&` = function(a, b) is_true(a) * is_true(b),
  `|` = function(a, b) ag_maximum(is_true(a), is_true(b))
)

unary_operators <- list(
  `+` = identity,
  `-` = function(x) .Call(ffi_unary, "-", x),
  `!` = function(x) is_equal(x, 0)
)

#' @export
Ops.ag_tensor <- function(e1, e2) {
  if (missing(e2)) unary_operators[[.Generic]](e1) else binary_operators[[.Generic]](e1, e2)
}

multiply_matrices <- function(x, y) ag_matmul(x, y)

# expm1(x) / 2, which overflows only where its result does.
half_expm1 <- function(x) {
  root <- expm1(x / 2)
  root * (root / 2 + 1)
}

# x less whole turns, which keeps the digits of pi * x.
half_turns <- function(x) pi * (x - 2 * round(x / 2))

# Rounds `x` where it is known to be whole, and keeps its gradient.
whole_where <- function(is_whole, x) straight_through(ag_where(is_whole, round(x), x), x)

# The plain quotient would make floor(log10(1000)) 2.
log_to_base <- function(x, base) {
  quotient <- ag_log(x) / log(base)
  whole_where(base^round(quotient) == x, quotient)
}

# The formulas keep their digits near 0, and their gradients there and at the ends of the domain.
math_functions <- list(
  abs = function(x) ag_abs(x),
  sqrt = function(x) ag_sqrt(x),
  exp = function(x) ag_exp(x),
  sin = function(x) ag_sin(x),
  cos = function(x) ag_cos(x),
  tanh = function(x) ag_tanh(x),
  sign = function(x) .Call(ffi_unary, "sign", x),
  floor = function(x) .Call(ffi_unary, "floor", x),
  expm1 = function(x) .Call(ffi_unary, "expm1", x),
  log1p = function(x) .Call(ffi_unary, "log1p", x),
  atan = function(x) .Call(ffi_unary, "atan", x),
  round = function(x, digits = 0) {
    check(is_count(digits, -300) && digits <= 300, digits, "a whole number from -300 to 300")
    if (digits == 0) {
      return(.Call(ffi_unary, "round", x))
    }
    scaled <- x * 10^digits # where that overflows, x has no such digits
    # As in R, 0.15 goes to the nearer neighbour, though 0.15 * 10 is exactly 1.5.
    low <- floor(scaled) / 10^digits
    high <- ceiling(scaled) / 10^digits
    gap <- (high - x) - (x - low)
    nearer <- ag_where(gap == 0, round(scaled) / 10^digits, ag_where(gap < 0, high, low))
    ag_where(abs(scaled) < Inf, nearer, ag_detach(x))
  },
  ceiling = function(x) -floor(-x),
  trunc = function(x) ag_where(x < 0, ceiling(x), floor(x)),
  log = function(x, base) if (missing(base)) ag_log(x) else log_to_base(x, base),
  log2 = function(x) log(x, 2),
  log10 = function(x) log(x, 10),
  tan = function(x) sin(x) / cos(x),
  sinpi = function(x) sin(half_turns(x)),
  cospi = function(x) cos(half_turns(x)),
  tanpi = function(x) tan(half_turns(x)),
  sinh = function(x) half_expm1(x) - half_expm1(-x),
  cosh = function(x) 1 + half_expm1(x) + half_expm1(-x),
  asin = function(x) 2 * atan(x / (1 + sqrt(1 - x) * sqrt(1 + x))),
  acos = function(x) 4 * atan(sqrt(1 - x) / (sqrt(2) + sqrt(1 + x))),
  acosh = function(x) {
    near <- ag_minimum(x, 1e9) # beyond, the last term is log(2)
    log(x) + log1p(sqrt(near - 1) * sqrt(near + 1) / near)
  },
  atanh = function(x) (log1p(x) - log1p(-x)) / 2,
  asinh = function(x) {
    side <- 2 * (x >= 0) - 1
    near <- ag_minimum(side * x, 1e9) # beyond, the square may overflow, and a logarithm is exact
    size <- log1p(near + near^2 / (1 + sqrt(1 + near^2))) + log(ag_maximum(1, side * x / 1e9))
    ag_where(x == 0, x, side * size)
  },
  lgamma = function(x) engine_op("lgamma", "OP_LGAMMA", x),
  gamma = function(x) {
    is_whole <- x == floor(x)
    side <- ag_where(x <= 0 & is_whole, NaN, ag_where(x < 0 & floor(x / 2) * 2 != floor(x), -1, 1))
    whole_where(is_whole, exp(lgamma(x)) * side)
  },
  digamma = function(x) engine_op("digamma", "OP_DIGAMMA", x),
  trigamma = function(x) engine_op("trigamma", "OP_POLYGAMMA", x, 1),
  cumsum = function(x) scanned(1, ag_reshape(x, -1, 1), 1L),
  cumprod = function(x) accumulated(ag_reshape(x, -1, 1), ag_mul),
  cummax = function(x) accumulated(ag_reshape(x, -1, 1), ag_maximum),
  cummin = function(x) accumulated(ag_reshape(x, -1, 1), ag_minimum)
)

stop_no_kernel <- function(name) {
  stop_argument("%s() has no kernel for tensors; %s", name, advice_for(name))
}

#' @export
Math.ag_tensor <- function(x, ...) {
  (math_functions[[.Generic]] %||% stop_no_kernel(.Generic))(x, ...)
}

#' @export
Summary.ag_tensor <- function(..., na.rm = FALSE) { # nolint: object_name_linter.
  check(isFALSE(na.rm), na.rm, "FALSE for tensors")
  summary_of(.Generic, list(...))
}

summary_of <- function(name, parts) {
  if (name == "sum") {
    return(Reduce(ag_add, lapply(parts, ag_sum)))
  }
  if (name == "range") {
    return(rbind(summary_of("min", parts), summary_of("max", parts)))
  }
  f <- switch(name, prod = ag_mul, max = , any = ag_maximum, ag_minimum)
  column <- joined(lapply(parts, ag_reshape, -1, 1), 1L)
  if (nrow(column) == 0L) stop_shape("%s() needs at least one element", name)
  folded(if (name %in% c("any", "all")) is_true(column) else column, f)
}

#' @export
mean.ag_tensor <- function(x, ...) {
  if (...length() > 0L) stop_argument("mean() of a tensor takes no other argument; see ag_mean()")
  ag_mean(x)
}

#' @export
t.ag_tensor <- function(x) ag_transpose(x)

# nolint start: object_name_linter.
#' @export
rbind.ag_tensor <- function(..., deparse.level = 1) bound(list(...), 1L, "rbind")

#' @export
cbind.ag_tensor <- function(..., deparse.level = 1) bound(list(...), 2L, "cbind")
# nolint end

# As for matrices: a vector is one row of rbind() or one column of cbind(), and a number fills one.
bound <- function(parts, axis, name) {
  names(parts) <- paste("argument", parameter_labels(parts))
  parts <- parts[!vapply(parts, is.null, NA)]
  sizes <- replace(dim(Find(is_tensor, parts))[1:2], axis, 1L)
  is_vector <- vapply(parts, \(x) is_numeric_data(x) && is.null(dim(x)), NA)
  parts[is_vector] <- lapply(parts[is_vector], function(x) {
    if (length(x) == 1L) expanded(x, sizes) else if (axis == 1L) t(x) else x
  })
  stacked(parts, axis, name)
}

# As joined(), for a user's matrices, which the names of `parts` tell apart.
stacked <- function(parts, axis, name) {
  counts <- vapply(parts, if (axis == 1L) NCOL else NROW, 0)
  odd <- which(counts != counts[1L])[1L]
  if (!is.na(odd)) {
    stop_shape(
      "%s: %s has %.0f %s, %s has %.0f", name, names(parts)[1L], counts[1L],
      c("columns", "rows")[axis], names(parts)[odd], counts[odd]
    )
  }
  joined(parts, axis, name)
}

#' @export
`[.ag_tensor` <- function(x, i, j, ..., drop = FALSE) {
  if (...length() > 0L) stop_argument("a tensor has two dimensions, but more indices were given")
  if (nargs() - (!missing(drop)) > 2L) {
    if (!missing(j)) x <- select_along(x, 2L, j)
    return(if (missing(i)) x else select_along(x, 1L, i))
  }
  if (missing(i)) {
    return(x)
  }
  if (is.numeric(i) && is.matrix(i) && ncol(i) == 2L) {
    if (any(i < 1, na.rm = TRUE)) stop_argument("a matrix of positions must count from 1")
    i <- positions_of(i[, 1L], nrow(x)) + nrow(x) * (positions_of(i[, 2L], ncol(x)) - 1)
  }
  select_along(ag_reshape(x, -1, 1), 1L, i)
}

#' @export
`[<-.ag_tensor` <- function(x, ..., value) { # nolint: object_name_linter.
  refuse_for_r(sys.nframe())
  stop_argument("a tensor cannot be assigned to by parts; use x$data[i, j] <- value")
}

positions_of <- function(index, size) {
  if (is_tensor(index)) {
    stop_argument("an index must be plain data; use ag_where(), ag_gather() or ag_take_cols()")
  }
  is_usable <- is_numeric_data(index) && !(any(index < 0, na.rm = TRUE) && any(index > 0))
  check(is_usable, index, "positions, negated positions or logical", "an index")
  positions <- seq_len(size)[index]
  if (anyNA(positions)) {
    bad <- if (is.logical(index)) NA else index[is.na(index) | abs(index) > size][1L]
    stop_argument("subscript out of bounds: %s is not in 1..%.0f", format(bad), size)
  }
  positions
}

select_along <- function(x, dimension, index) {
  positions <- positions_of(index, dim(x)[dimension])
  count <- length(positions)
  if (count == 0L || all(positions == positions[1L] + seq_len(count) - 1L)) {
    .Call(ffi_slice, x, dimension - 1L, if (count > 0L) positions[1L] - 1 else 0, count, TRUE)
  } else {
    .Call(ffi_select, x, dimension - 1L, positions - 1)
  }
}
