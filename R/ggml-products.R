# The product of each matrix of `x` with the consecutive matrices of `y` that share it.
shared_product <- function(x, y) {
  own <- sizes_of(x)
  sizes <- sizes_of(y)
  if (own[4L] > 1 && own[4L] < sizes[4L]) x <- repeated_along(x, 4L, sizes[4L] / own[4L], TRUE)
  batches <- if (own[3L] * own[4L] > 1) c(own[3L], sizes[4L])
  y <- in_sizes(y, c(sizes[1L], prod(sizes[-1L]) / prod(batches), batches))
  in_sizes(ag_matmul(x, y), replace(sizes, 1L, own[1L]))
}

swapped_axes <- function(x) permuted(x, 2:1)

require_product <- function(a, b, axis) {
  rule <- "ne%d must be the same, and b's two batch sizes multiples of a's"
  batches_fit <- c(b$sizes[3:4] %% a$sizes[3:4] == 0, a$sizes[5L] * b$sizes[5L] == 1)
  require_shapes(c(a$sizes[axis] == b$sizes[axis], batches_fit), sprintf(rule, axis - 1L), a, b)
}

#' Products of low-level tensors
#'
#' `ggml_mul_mat()` of `[k, m]` and `[k, n]` is `crossprod(a, b)`, and `ggml_out_prod()` of `[m, k]`
#' and `[n, k]` is `tcrossprod(a, b)`, to which `ggml_out_prod_rowsum()` appends the column
#' `rowSums(a)`. Two further axes hold batches; consecutive matrices of `b` may share one of `a`.
#' In `ggml_mul_mat()`, `a` may be quantized, and a Q8_0 or Q4_0 matrix is never expanded.
#'
#' `ggml_mul_mat_id()` multiplies each column of `b`, `[k, used or 1, tokens]`, by the matrix of
#' `as`, `[k, m, experts]`, that `ids`, `[used, tokens]`, names. It costs as much as using them all.
#'
#' @inheritParams ggml_add
#' @param a,b,as Tensors.
#' @param ids An I32 tensor, counted from 0.
#' @return An F32 tensor.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 6), 3, 2)
#' y <- ggml_mul_mat(ctx, x, x)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' matrix(ggml_get_f32(y), 2)
#' @export
ggml_mul_mat <- function(ctx, a, b) {
  a <- weights_in(a)
  b <- float_in(b)
  require_product(a, b, 1L)
  sizes <- replace(b$sizes, 1L, a$sizes[2L])
  if (is_packed_matrix(a)) {
    return(new_op(ctx, list(a, b), sizes = sizes, type = f32_type(), function(run) {
      list(ag_matmul(run$stores[[a]], as_columns_of(read_value(b, run), a$sizes[1L])))
    }))
  }
  computed(ctx, list(a, b), transposed_product, sizes, f32_type())
}

transposed_product <- function(x, y) shared_product(swapped_axes(x), y)

as_columns_of <- function(x, length) reshaped(x, c(length, prod(sizes_of(x)) / length))

outer_product <- function(ctx, a, b, adds_sums) {
  a <- weights_in(a)
  b <- float_in(b)
  require_product(a, b, 2L)
  f <- \(x, y) shared_product(x, framed(swapped_axes(y), 2L, 0, adds_sums, fill = 1))
  computed(ctx, list(a, b), f, c(a$sizes[1L], b$sizes[1L] + adds_sums, b$sizes[3:4]), f32_type())
}

#' @rdname ggml_mul_mat
#' @export
ggml_out_prod <- function(ctx, a, b) outer_product(ctx, a, b, 0)

#' @rdname ggml_mul_mat
#' @export
ggml_out_prod_rowsum <- function(ctx, a, b) outer_product(ctx, a, b, 1)

#' @rdname ggml_mul_mat
#' @export
ggml_mul_mat_id <- function(ctx, as, b, ids) {
  as <- weights_in(as)
  b <- float_in(b)
  ids <- index_in(ids)
  picks <- ids$sizes[1:2]
  fits <- c(
    has_sizes(as, b$sizes[1L], NA, NA), has_sizes(b, NA, NA, picks[2L]), has_sizes(ids, NA, NA),
    picks[1L] %% b$sizes[2L] == 0
  )
  rule <- "the shapes must be [k, m, experts], [k, used, tokens] and [used, tokens]"
  require_shapes(fits, rule, as, b, ids)
  new_op(ctx, list(as, b, ids), sizes = c(as$sizes[2L], picks), type = f32_type(), function(run) {
    all <- shared_product(t(as_columns_of(read_value(as, run), b$sizes[1L])), read_value(b, run))
    sizes <- c(as$sizes[2:3], picks)
    all <- expanded(tiled(reshaped(all, c(as$sizes[2:3], b$sizes[2:3])), sizes), sizes)
    list(gathered(all, reshaped(read_positions(ids, run, as$sizes[3L]), c(1, 1, picks)), 2L))
  })
}
