# Rules for linear algebra.

matrix_tensor <- function(x, sizes) gated(tensor_of(checked_numbers(x), sizes = sizes))

traced_matrix <- function(tensor, row_names = NULL, column_names = NULL) {
  labels <- if (!is.null(c(row_names, column_names))) list(dimnames = list(row_names, column_names))
  traced(tensor, "double", c(list(dim = as.integer(dim(tensor)[1:2])), labels))
}

axis_names <- function(x, axis) if (length(dims_of(x)) == 2L) attributes_of(x)$dimnames[[axis]]

# A vector is a row or a column, whichever fits. `x` and `y` are multiplied along the `inner` axes.
product_rule <- function(inner) {
  force(inner)
  function(x, y = NULL) {
    operands <- lapply(list(x, y %||% x), checked_numbers)
    shapes <- Map(operands, inner, f = function(x, axis) {
      if (length(dims_of(x)) == 2L) {
        list(dims_of(x))
      } else {
        lapply(list(1:2, 2:1), \(order) c(count_of(x), 1)[order])[if (axis == 1L ||
          all(inner == 2L)) 1:2 else 2:1]
      }
    })
    for (a in shapes[[1L]]) {
      for (b in shapes[[2L]]) {
        if (a[inner[1L]] == b[inner[2L]]) return(product_of(operands, list(a, b), inner))
      }
    }
    stop("non-conformable arguments", call. = FALSE)
  }
}

product_of <- function(operands, sizes, inner) {
  if (any(unlist(sizes) == 0)) {
    return(matrix(0, sizes[[1L]][3L - inner[1L]], sizes[[2L]][3L - inner[2L]]))
  }
  tensors <- Map(matrix_tensor, operands, sizes)
  tensors[inner != 2:1] <- lapply(tensors[inner != 2:1], t)
  traced_matrix(
    do.call(ag_matmul, tensors), axis_names(operands[[1L]], 3L - inner[1L]),
    axis_names(operands[[2L]], 3L - inner[2L])
  )
}

square_size <- function(a) {
  sizes <- dims_of(checked_numbers(a)) %||% c(count_of(a), 1L)
  if (length(sizes) != 2L || sizes[1L] != sizes[2L]) {
    stop("the matrix must be square", call. = FALSE)
  }
  sizes[1L]
}

has_nan <- function(x) summed(x != x, 1L, 2) > 0

# A NaN that the operands did not have means that there is no solution.
solution <- function(op, a, b, problem, is_transposed = FALSE) {
  if (nrow(b) != nrow(a)) stop("the right-hand side does not fit the matrix", call. = FALSE)
  x <- engine_op("solve", op, a, b, attributes = list(is_reversed = is_transposed))
  fail_here_where(
    has_nan(x) * (summed(!(abs(a) < Inf), 1L, 2) + summed(!(abs(b) < Inf), 1L, 2) == 0), problem
  )
  x
}

right_sides <- function(b) matrix_tensor(b, dims_of(b) %||% count_of(b))

solve_rule <- function(a, b, ...) {
  size <- square_size(a)
  if (missing(b)) b <- `colnames<-`(diag(size), axis_names(a, 1L))
  x <- solution(
    "OP_SOLVE", matrix_tensor(a, c(size, size)), right_sides(b), "the system is singular"
  )
  names <- axis_names(a, 2L)
  if (is.null(dims_of(b))) {
    traced(x, "double", if (!is.null(names)) list(names = names))
  } else {
    traced_matrix(x, names, axis_names(b, 2L))
  }
}

# nolint start: object_name_linter.
backsolve_rule <- function(r, x, k = size, upper.tri = TRUE, transpose = FALSE) {
  # nolint end
  size <- square_size(r)
  if (constant(k) != size) {
    stop_compile("solves a part of a system; take that part of the matrix first")
  }
  r <- matrix_tensor(r, c(size, size))
  y <- solution(
    "OP_BACKSOLVE", if (constant(upper.tri)) r else t(r), right_sides(x), "the matrix is singular",
    constant(transpose) == upper.tri
  )
  if (is.null(dims_of(x))) traced(y) else traced_matrix(y)
}

chol_rule <- function(x, pivot = FALSE, ...) {
  if (constant(pivot)) stop_compile(no_rule_problem)
  size <- square_size(x)
  r <- engine_op("chol", "OP_CHOLESKY", matrix_tensor(x, c(size, size)))
  fail_here_where(has_nan(r), "the matrix is not positive definite")
  traced_matrix(r, axis_names(x, 1L), axis_names(x, 2L))
}

determinant_rule <- function(x, logarithm = TRUE, ...) {
  parts <- engine_op("determinant", "OP_LOG_DETERMINANT", matrix_tensor(x, rep(square_size(x), 2L)))
  modulus <- sliced(parts, 1L, 0, 1)
  structure(class = "det", list(
    modulus = traced(
      if (constant(logarithm)) modulus else exp(modulus), "double", list(logarithm = logarithm)
    ),
    sign = traced(sliced(parts, 1L, 1, 1), "integer", range = c(-1, 1))
  ))
}

matrix_rules <- function() {
  list(
    `%*%` = product_rule(2:1), crossprod = product_rule(c(1L, 1L)), tcrossprod = product_rule(
      c(2L, 2L)
    ),
    solve = solve_rule, backsolve = backsolve_rule, chol = chol_rule, determinant = determinant_rule
  )
}
