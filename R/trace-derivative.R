#' The derivative of ordinary R
#'
#' Gives a compiled function with the arguments of `f`, which computes a derivative of `f` exactly,
#' by automatic differentiation. [ag_jit()] says what `f` may contain. Loops and branches are
#' differentiated along the path that a call takes, and random numbers count as fixed noise. So
#' `rnorm(1, mean)` has the derivative 1 by `mean`, but a whole number such as `rpois(1, rate)` has
#' the derivative 0, although its mean depends on `rate`.
#'
#' @param f A function that gives numbers.
#' @param wrt The argument to differentiate by: its position or its name. It may be a list.
#' @param order 1, or 2 for the Hessian, the matrix of second derivatives. For that, `f` must give
#'   one number.
#' @return A function with the arguments of `f`. It gives:
#' * the gradient, if `f` gives one number. It has the shape and names of the argument `wrt`.
#' * the Jacobian, if `f` gives several. It has a row for each of them, and a column for each
#'   element of the argument, in the order of `unlist()`.
#' * the Hessian, for `order = 2`, with its rows and columns in that order.
#' @examples
#' banana <- function(p) (1 - p[1])^2 + 100 * (p[2] - p[1]^2)^2
#' fit <- optim(c(-1, 1), ag_jit(banana), ag_derivative(banana), method = "BFGS")
#' ag_derivative(banana, order = 2)(fit$par)
#' @export
ag_derivative <- function(f, wrt = 1, order = 1) {
  check(is.function(f), f, "a function")
  check(is_count(order) && order <= 2, order, "1 or 2")
  check(length(wrt) == 1L, wrt, "one argument's name or position")
  new_compiled(f, "derivative", wrt = argument_names(f, wrt, "wrt"), order = order)
}

argument_names <- function(f, chosen, name) {
  known <- names(formals(args(f) %||% identity))
  found <- if (is.character(chosen)) {
    match(chosen, known)
  } else if (are_counts(chosen, seq_along(known))) {
    chosen
  } else {
    NA
  }
  is_known <- length(found) > 0L && !anyNA(known[found]) && !anyNA(found) &&
    !"..." %in% known[found]
  check(
    is_known, chosen,
    sprintf("among the arguments of f (%s), by name or position", toString(setdiff(known, "..."))),
    name
  )
  known[found]
}

as_one_vector <- function(x, what) {
  if (length(list_leaves(x)) == 0L || !all(
    vapply(list_leaves(x), \(leaf) is_numbers(usable(leaf)), NA)
  )) {
    stop_argument("%s must be numbers or a list of them, not %s", what, describe(example_of(x)))
  }
  if (is.list(x)) rearranged(\(data) unlist(data[[1L]]), list(x)) else x
}

derivative_of <- function(call_f, arguments, wrt, order) {
  x <- arguments[[wrt]]
  flat <- as_one_vector(x, wrt)
  # It is a value of its own, so that what `f` reads of the same from outside stays fixed.
  like_x <- function(tensor) {
    taken <- 0
    with_each_leaf(x, function(leaf) {
      taken <<- taken + count_of(leaf)
      if (count_of(leaf) == 0) {
        leaf
      } else {
        traced(
          sliced(tensor, 1L, taken - count_of(leaf), count_of(leaf)), "double",
          shape_attributes(leaf)
        )
      }
    })
  }
  differentiate <- function() {
    point <- engine_op("ag_derivative", "OP_COPY", with_instances(tensor_of(flat)))
    point$requires_grad <- TRUE
    y <- as_one_vector(call_f(replace(arguments, wrt, list(like_x(point)))), "the result of f")
    if (order == 2 && count_of(y) != 1) {
      stop_argument("for order = 2, f must give one number, not %.0f", count_of(y))
    }
    values <- with_instances(tensor_of(y))
    is_gradient <- order == 1 && count_of(y) == 1
    tensor <- if (is_gradient) {
      slope(values, point)
    } else {
      jacobian(if (order == 2) slope(values, point) else values, point)
    }
    list(
      tensor = tensor, is_gradient = is_gradient,
      rows = attributes_of(if (order == 2) flat else y)$names
    )
  }
  is_nested <- modes()$taping
  found <- if (is_nested) {
    with_grad_tape(differentiate())
  } else {
    with_own_tape(with_grad_tape(differentiate()))
  }
  tensor <- if (is_nested) found$tensor else ag_detach(found$tensor)
  if (found$is_gradient) {
    like_x(tensor)
  } else {
    traced_matrix(tensor, found$rows, attributes_of(flat)$names)
  }
}

# The gradient of one number.
slope <- function(y, x) {
  if (y$requires_grad) ag_gradients(y, x) else with_instances(expanded(0, nrow(x)))
}

# One backward pass gives one row. If there are many rows, it is cheaper to go by columns. The
# gradient of a weighted sum of `y` is linear in the weights, so differentiating that by the weights
# gives a column.
jacobian <- function(y, x) {
  rows_of <- \(y, x) joined(lapply(seq_len(nrow(y)) - 1, \(i) slope(sliced(y, 1L, i, 1), x)), 2L)
  if (nrow(y) <= 4 * nrow(x) + 8) {
    return(t(rows_of(y, x)))
  }
  weights <- engine_op("ag_derivative", "OP_COPY", with_instances(expanded(1, nrow(y))))
  weights$requires_grad <- TRUE
  rows_of(slope(summed(weights * y, 1L), x), weights)
}
