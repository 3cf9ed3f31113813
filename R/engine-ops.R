# Each op is one call into the engine, which checks the arguments: see src/r/ops.c.
# The CRAN package names some arguments in capitals.
# nolint start: object_name_linter.

#' Arithmetic on tensors
#'
#' All but `ag_matmul()` work element by element, and *broadcast*: an axis of size 1 is repeated to
#' fit the other operands. All are differentiable. On a tie, `ag_minimum()` and `ag_maximum()` give
#' the gradient to `A`; `ag_clamp()` passes it only strictly between the limits; `cond` gets none.
#'
#' @param A,B,x Tensors. A numeric matrix, vector (one column) or number counts as a constant.
#' @param scalar,p The factor and the exponent, as plain numbers.
#' @param lo,hi The lower and the upper limit: plain numbers, or tensors that broadcast.
#' @param cond Where it is `TRUE` or not 0 the result is `A`, and elsewhere `B`. A plain vector is
#'   one row.
#' @return A tensor.
#' @examples
#' x <- ag_tensor(matrix(1:6, 2))
#' ag_add(ag_matmul(diag(2), x), c(10, 20))
#' @export
ag_add <- function(A, B) .Call(ffi_binary, "ag_add", A, B)

#' @rdname ag_add
#' @export
ag_sub <- function(A, B) .Call(ffi_binary, "ag_sub", A, B)

#' @rdname ag_add
#' @export
ag_mul <- function(A, B) .Call(ffi_binary, "ag_mul", A, B)

#' @rdname ag_add
#' @export
ag_div <- function(A, B) .Call(ffi_binary, "ag_div", A, B)

#' @rdname ag_add
#' @export
ag_matmul <- function(A, B) .Call(ffi_binary, "ag_matmul", A, B)

#' @rdname ag_add
#' @export
ag_minimum <- function(A, B) .Call(ffi_binary, "ag_minimum", A, B)

#' @rdname ag_add
#' @export
ag_maximum <- function(A, B) .Call(ffi_binary, "ag_maximum", A, B)

#' @rdname ag_add
#' @export
ag_scale <- function(x, scalar) .Call(ffi_binary, "ag_scale", x, scalar)

#' @rdname ag_add
#' @export
ag_pow <- function(x, p) .Call(ffi_binary, "ag_pow", x, p)

#' @rdname ag_add
#' @export
ag_clamp <- function(x, lo = -Inf, hi = Inf) .Call(ffi_ternary, "ag_clamp", x, lo, hi)

#' @rdname ag_add
#' @export
ag_where <- function(cond, A, B) .Call(ffi_ternary, "ag_where", cond, A, B)

# nolint end

#' Activations and other elementwise functions
#'
#' All are differentiable; `ag_relu()` and `ag_abs()` have gradient 0 at 0. `ag_silu()` is
#' `x * sigmoid(x)`, and `ag_softplus()` is `log(1 + exp(x))` without overflow.
#'
#' @param x A tensor, or numeric data.
#' @return A tensor shaped like `x`.
#' @examples
#' ag_softplus(c(-100, 0, 100))
#' @export
ag_relu <- function(x) .Call(ffi_unary, "ag_relu", x)

#' @rdname ag_relu
#' @export
ag_tanh <- function(x) .Call(ffi_unary, "ag_tanh", x)

#' @rdname ag_relu
#' @export
ag_sigmoid <- function(x) .Call(ffi_unary, "ag_sigmoid", x)

#' @rdname ag_relu
#' @export
ag_silu <- function(x) .Call(ffi_unary, "ag_silu", x)

#' @rdname ag_relu
#' @export
ag_softplus <- function(x) .Call(ffi_unary, "ag_softplus", x)

#' @rdname ag_relu
#' @export
ag_exp <- function(x) .Call(ffi_unary, "ag_exp", x)

#' @rdname ag_relu
#' @export
ag_log <- function(x) .Call(ffi_unary, "ag_log", x)

#' @rdname ag_relu
#' @export
ag_sqrt <- function(x) .Call(ffi_unary, "ag_sqrt", x)

#' @rdname ag_relu
#' @export
ag_abs <- function(x) .Call(ffi_unary, "ag_abs", x)

#' @rdname ag_relu
#' @export
ag_sin <- function(x) .Call(ffi_unary, "ag_sin", x)

#' @rdname ag_relu
#' @export
ag_cos <- function(x) .Call(ffi_unary, "ag_cos", x)

#' Sums, means and softmax
#'
#' `ag_sd()` divides by one less than the count, as [sd()] does, and refuses a single value.
#' `ag_softmax()`, `ag_log_softmax()` and `ag_logsumexp()` work down each column, and are stable:
#' an entry of `-Inf` has probability 0.
#'
#' @param x A tensor, or numeric data.
#' @param dim `NULL` for one value; 1 for one in each row; 2 for one in each column.
#' @param keepdim Changes nothing: a result is always a matrix.
#' @return A tensor.
#' @examples
#' x <- ag_tensor(matrix(1:6, 2))
#' ag_sum(ag_softmax(x), dim = 2)
#' @export
ag_sum <- function(x, dim = NULL, keepdim = FALSE) .Call(ffi_reduce, "ag_sum", x, dim)

#' @rdname ag_sum
#' @export
ag_mean <- function(x, dim = NULL, keepdim = FALSE) .Call(ffi_reduce, "ag_mean", x, dim)

#' @rdname ag_sum
#' @export
ag_sd <- function(x, dim = NULL) {
  x <- as_tensor(x)
  squares <- ag_sum(ag_pow(ag_sub(x, ag_mean(x, dim)), 2), dim)
  count <- length(x) / length(squares)
  if (!isTRUE(count >= 2)) {
    stop_shape("x is %s: a standard deviation needs two values", shape_text(x))
  }
  root_of_squares(ag_div(squares, count - 1))
}

#' @rdname ag_sum
#' @export
ag_softmax <- function(x) .Call(ffi_unary, "ag_softmax", x)

#' @rdname ag_sum
#' @export
ag_log_softmax <- function(x) .Call(ffi_unary, "ag_log_softmax", x)

#' @rdname ag_sum
#' @export
ag_logsumexp <- function(x) .Call(ffi_unary, "ag_logsumexp", x)

#' Reshape, transpose, slice, stack and select
#'
#' All are differentiable. Inside a captured function or a gradient, the first three copy nothing.
#'
#' @param x,a,b Tensors, or numeric data. To stack rows, `a` and `b` need the same dtype.
#' @param nrow,ncol The new sizes, filled in column order. One may be -1.
#' @param from,n The first row, counted from 0, and the number of rows.
#' @param index Columns, counted from 0: a vector or a tensor.
#' @return A tensor.
#' @examples
#' x <- ag_reshape(1:6, 3, -1)
#' ag_concat_rows(ag_slice_rows(x, 2, 1), x)
#' @export
ag_reshape <- function(x, nrow, ncol) .Call(ffi_reshape, x, nrow, ncol)

#' @rdname ag_reshape
#' @export
ag_transpose <- function(x) .Call(ffi_unary, "ag_transpose", x)

#' @rdname ag_reshape
#' @export
ag_slice_rows <- function(x, from, n) .Call(ffi_slice, x, 0L, from, n, FALSE)

#' @rdname ag_reshape
#' @export
ag_concat_rows <- function(a, b) .Call(ffi_binary, "ag_concat_rows", a, b)

#' @rdname ag_reshape
#' @export
ag_concat_cols <- function(a, b) stacked(list(a = a, b = b), 2L, "ag_concat_cols")

#' @rdname ag_reshape
#' @export
ag_take_cols <- function(x, index) take_columns(as_tensor(x), index, "ag_take_cols")

#' Pick one entry of each column
#'
#' `ag_argmax()` finds the first maximum; `NaN` and `NA` count as `-Inf`. `ag_max()` is the entry
#' that it picks, and `ag_gather()` the entry at `index`. The picked entry gets all of the gradient.
#'
#' @param x A tensor `[n, batch]`, or numeric data.
#' @param as_tensor Whether to give a tensor, which a captured function can record.
#' @param index One row for each column, counted from 0: a vector or a tensor. A bad index is
#'   clamped if it is on a GPU or in a recording: see [ag_capture()].
#' @return A `[1, batch]` tensor. `ag_argmax()` gives an integer vector, counted from 0, unless
#'   `as_tensor` is `TRUE`; for an [ag_population()] that is an array `[1, batch, members]`.
#' @examples
#' q <- ag_tensor(matrix(c(1, 5, 5, 7, 0, 2), 3))
#' ag_gather(q, ag_argmax(q))
#' @export
ag_argmax <- function(x, as_tensor = FALSE) .Call(ffi_argmax, x, as_tensor)

#' @rdname ag_argmax
#' @export
ag_max <- function(x) .Call(ffi_unary, "ag_max", x)

#' @rdname ag_argmax
#' @export
ag_gather <- function(x, index) .Call(ffi_gather, x, index)

#' Losses
#'
#' `ag_mse_loss()` is the mean of the squared errors of all elements. The cross-entropies are
#' `-sum(target * log(p))` divided by the number of columns, where `p` is `pred` clamped to
#' `[1e-7, 1 - 1e-7]`, or the softmax of `logits`. Only the first argument gets a gradient.
#'
#' @param pred,logits A tensor with one sample in each column.
#' @param target Shaped like the first argument. For `ag_softmax_cross_entropy_loss()` it may
#'   instead hold one class for each column, counted from 0.
#' @return A `[1, 1]` tensor.
#' @examples
#' ag_softmax_cross_entropy_loss(matrix(0, 4, 3), c(0, 3, 1))
#' @export
ag_mse_loss <- function(pred, target) .Call(ffi_binary, "ag_mse_loss", pred, target)

#' @rdname ag_mse_loss
#' @export
ag_cross_entropy_loss <- function(pred, target) {
  .Call(ffi_binary, "ag_cross_entropy_loss", pred, target)
}

#' @rdname ag_mse_loss
#' @export
ag_softmax_cross_entropy_loss <- function(logits, target) {
  .Call(ffi_softmax_cross_entropy, logits, target)
}
