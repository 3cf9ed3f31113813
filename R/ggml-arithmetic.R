# Repeats `x` along `axis`: each slice in turn, or else the whole.
repeated_along <- function(x, axis, times, each = FALSE) {
  sizes <- sizes_of(x)
  split <- axis - each
  around <- c(prod(sizes[seq_len(split)]), 1, prod(sizes[seq_along(sizes) > split]))
  x <- expanded(reshaped(x, around), replace(around, 2L, times))
  reshaped(x, replace(sizes, axis, sizes[axis] * times))
}

# Tiles `x` until it broadcasts to `sizes`.
tiled <- function(x, sizes) {
  own <- sizes_of(x)[seq_along(sizes)]
  for (axis in which(own > 1 & own < sizes)) x <- repeated_along(x, axis, sizes[axis] / own[axis])
  x
}

# Here and in pairwise(), C takes the usual case whole, and gives NULL for any other.
elementwise <- function(ctx, a, f) {
  op <- .Call(ffi_add_elementwise, ctx, list(a), f, served_function())
  if (is.null(op)) computed(ctx, list(float_in(a)), f) else op
}

require_multiples <- function(a, b) {
  require_shapes(a$sizes %% b$sizes == 0, "each size of a must be a multiple of b's", a, b)
}

pairwise <- function(ctx, a, b, f) {
  op <- .Call(ffi_add_elementwise, ctx, list(a, b), f, served_function())
  if (!is.null(op)) {
    return(op)
  }
  a <- float_in(a)
  b <- float_in(b)
  require_multiples(a, b)
  computed(ctx, list(a, b), \(x, y) f(x, tiled(y, a$sizes)))
}

on_equals <- function(ctx, a, b, f, sizes = a$sizes) {
  a <- float_in(a)
  b <- float_in(b)
  require_shapes(a$sizes == b$sizes, "the shapes must be the same", a, b)
  computed(ctx, list(a, b), f, sizes)
}

#' Elementwise arithmetic on low-level tensors
#'
#' `b` is tiled over `a`, whose shape and type the result has. `ggml_add1()` adds a tensor of one
#' element, and `ggml_scale_bias()` gives `s * a + b`. `ggml_step()` is `a > 0`. `ggml_round()`
#' takes ties away from zero, and `ggml_round_even()` to the even neighbour. The result of an
#' `_inplace` op shares and overwrites the storage of `a`.
#'
#' @param ctx A context: see [ggml_init()].
#' @param a,b Tensors; in `ggml_scale_bias()`, `b` is a number.
#' @param s,min_val,max_val Numbers.
#' @return A tensor, which has values once a [graph][ggml_build_forward_expand] has computed it.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
#' y <- ggml_sqrt(ctx, ggml_add(ctx, x, ggml_new_f32(ctx, 1)))
#' ggml_set_f32(x, c(0, 3, 8))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_add <- function(ctx, a, b) pairwise(ctx, a, b, ag_add)

#' @rdname ggml_add
#' @export
ggml_sub <- function(ctx, a, b) pairwise(ctx, a, b, ag_sub)

#' @rdname ggml_add
#' @export
ggml_mul <- function(ctx, a, b) pairwise(ctx, a, b, ag_mul)

#' @rdname ggml_add
#' @export
ggml_div <- function(ctx, a, b) pairwise(ctx, a, b, ag_div)

#' @rdname ggml_add
#' @export
ggml_add1 <- function(ctx, a, b) {
  require_shapes(node_in(b)$count == 1, "b must have one element", b = node_in(b))
  ggml_add(ctx, a, b)
}

#' @rdname ggml_add
#' @export
ggml_scale <- function(ctx, a, s) {
  check(is_number(s), s, "a single number")
  elementwise(ctx, a, \(x) ag_mul(x, s))
}

#' @rdname ggml_add
#' @export
ggml_scale_bias <- function(ctx, a, s, b) {
  as_numbers(s, b)
  elementwise(ctx, a, \(x) ag_add(ag_mul(x, s), b))
}

#' @rdname ggml_add
#' @export
ggml_clamp <- function(ctx, a, min_val, max_val) {
  check(!is.unsorted(as_numbers(min_val, max_val)), max_val, "at least min_val")
  elementwise(ctx, a, \(x) ag_clamp(x, min_val, max_val))
}

#' @rdname ggml_add
#' @export
ggml_sqr <- function(ctx, a) elementwise(ctx, a, \(x) ag_mul(x, x))

#' @rdname ggml_add
#' @export
ggml_sqrt <- function(ctx, a) elementwise(ctx, a, ag_sqrt)

#' @rdname ggml_add
#' @export
ggml_log <- function(ctx, a) elementwise(ctx, a, ag_log)

#' @rdname ggml_add
#' @export
ggml_exp <- function(ctx, a) elementwise(ctx, a, ag_exp)

#' @rdname ggml_add
#' @export
ggml_expm1 <- function(ctx, a) elementwise(ctx, a, expm1)

#' @rdname ggml_add
#' @export
ggml_abs <- function(ctx, a) elementwise(ctx, a, ag_abs)

#' @rdname ggml_add
#' @export
ggml_neg <- function(ctx, a) elementwise(ctx, a, unary_operators$`-`)

#' @rdname ggml_add
#' @export
ggml_sin <- function(ctx, a) elementwise(ctx, a, ag_sin)

#' @rdname ggml_add
#' @export
ggml_cos <- function(ctx, a) elementwise(ctx, a, ag_cos)

#' @rdname ggml_add
#' @export
ggml_sgn <- function(ctx, a) elementwise(ctx, a, sign)

#' @rdname ggml_add
#' @export
ggml_step <- function(ctx, a) elementwise(ctx, a, \(x) x > 0)

#' @rdname ggml_add
#' @export
ggml_floor <- function(ctx, a) elementwise(ctx, a, floor)

#' @rdname ggml_add
#' @export
ggml_ceil <- function(ctx, a) elementwise(ctx, a, ceiling)

#' @rdname ggml_add
#' @export
ggml_trunc <- function(ctx, a) elementwise(ctx, a, trunc)

#' @rdname ggml_add
#' @export
ggml_round <- function(ctx, a) {
  elementwise(ctx, a, \(x) ag_where(abs(x - round(x)) == 0.5, round(x + sign(x) / 2), round(x)))
}

#' @rdname ggml_add
#' @export
ggml_round_even <- function(ctx, a) elementwise(ctx, a, round)

#' @rdname ggml_add
#' @export
ggml_add_inplace <- function(ctx, a, b) in_place(ggml_add(ctx, a, b))

#' @rdname ggml_add
#' @export
ggml_sub_inplace <- function(ctx, a, b) in_place(ggml_sub(ctx, a, b))

#' @rdname ggml_add
#' @export
ggml_mul_inplace <- function(ctx, a, b) in_place(ggml_mul(ctx, a, b))

#' @rdname ggml_add
#' @export
ggml_div_inplace <- function(ctx, a, b) in_place(ggml_div(ctx, a, b))

#' @rdname ggml_add
#' @export
ggml_scale_inplace <- function(ctx, a, s) in_place(ggml_scale(ctx, a, s))

#' @rdname ggml_add
#' @export
ggml_clamp_inplace <- function(ctx, a, min_val, max_val) {
  in_place(ggml_clamp(ctx, a, min_val, max_val))
}

#' @rdname ggml_add
#' @export
ggml_sqr_inplace <- function(ctx, a) in_place(ggml_sqr(ctx, a))

#' @rdname ggml_add
#' @export
ggml_sqrt_inplace <- function(ctx, a) in_place(ggml_sqrt(ctx, a))

#' @rdname ggml_add
#' @export
ggml_exp_inplace <- function(ctx, a) in_place(ggml_exp(ctx, a))

#' @rdname ggml_add
#' @export
ggml_log_inplace <- function(ctx, a) in_place(ggml_log(ctx, a))

#' @rdname ggml_add
#' @export
ggml_abs_inplace <- function(ctx, a) in_place(ggml_abs(ctx, a))

#' @rdname ggml_add
#' @export
ggml_neg_inplace <- function(ctx, a) in_place(ggml_neg(ctx, a))

#' @rdname ggml_add
#' @export
ggml_ceil_inplace <- function(ctx, a) in_place(ggml_ceil(ctx, a))

#' @rdname ggml_add
#' @export
ggml_floor_inplace <- function(ctx, a) in_place(ggml_floor(ctx, a))

#' @rdname ggml_add
#' @export
ggml_round_inplace <- function(ctx, a) in_place(ggml_round(ctx, a))
