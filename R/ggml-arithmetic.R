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

#' Add, subtract, multiply and divide low-level tensors
#'
#' These work element by element. The result has the shape and type of `a`. A smaller `b` is
#' repeated along each axis until it is as large as `a`, so each size of `a` must be a multiple of
#' that of `b`. `ggml_add1()` takes only a `b` of one element. An `_inplace` op overwrites `a`, and
#' its result shares that storage.
#'
#' @param ctx A context: see [ggml_init()].
#' @param a,b Tensors.
#' @return A tensor, which has values once a [graph][ggml_build_forward_expand] has computed it.
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_add(ctx, ggml_arange(ctx, 0, 6), ggml_arange(ctx, 10, 12))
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

#' Scale or bound a low-level tensor by numbers
#'
#' `ggml_scale()` gives `s * a`, and `ggml_scale_bias()` gives `s * a + b`. `ggml_clamp()` moves
#' each element that lies outside two bounds to the nearer one. An `_inplace` op overwrites `a`, and
#' its result shares that storage.
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @param s The number to multiply by.
#' @param b The number to add afterwards.
#' @param min_val,max_val The lower and the upper bound.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_clamp(ctx, ggml_scale(ctx, ggml_arange(ctx, 0, 5), 10), 5, 25)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_scale <- function(ctx, a, s) {
  check(is_number(s), s, "a single number")
  elementwise(ctx, a, \(x) ag_mul(x, s))
}

#' @rdname ggml_scale
#' @export
ggml_scale_bias <- function(ctx, a, s, b) {
  as_numbers(s, b)
  elementwise(ctx, a, \(x) ag_add(ag_mul(x, s), b))
}

#' @rdname ggml_scale
#' @export
ggml_clamp <- function(ctx, a, min_val, max_val) {
  check(!is.unsorted(as_numbers(min_val, max_val)), max_val, "at least min_val")
  elementwise(ctx, a, \(x) ag_clamp(x, min_val, max_val))
}

#' Mathematical functions of low-level tensors
#'
#' Each applies a function to every element, and most are named as in R. `ggml_sqr()` is `a^2`,
#' `ggml_neg()` is `-a`, and `ggml_sgn()` is `sign(a)`. `ggml_step()` is 1 where `a > 0`, and 0
#' elsewhere. An `_inplace` op overwrites `a`, and its result shares that storage.
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_sqrt(ctx, ggml_arange(ctx, 0, 5))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_sqr <- function(ctx, a) elementwise(ctx, a, \(x) ag_mul(x, x))

#' @rdname ggml_sqr
#' @export
ggml_sqrt <- function(ctx, a) elementwise(ctx, a, ag_sqrt)

#' @rdname ggml_sqr
#' @export
ggml_log <- function(ctx, a) elementwise(ctx, a, ag_log)

#' @rdname ggml_sqr
#' @export
ggml_exp <- function(ctx, a) elementwise(ctx, a, ag_exp)

#' @rdname ggml_sqr
#' @export
ggml_expm1 <- function(ctx, a) elementwise(ctx, a, expm1)

#' @rdname ggml_sqr
#' @export
ggml_abs <- function(ctx, a) elementwise(ctx, a, ag_abs)

#' @rdname ggml_sqr
#' @export
ggml_neg <- function(ctx, a) elementwise(ctx, a, unary_operators$`-`)

#' @rdname ggml_sqr
#' @export
ggml_sin <- function(ctx, a) elementwise(ctx, a, ag_sin)

#' @rdname ggml_sqr
#' @export
ggml_cos <- function(ctx, a) elementwise(ctx, a, ag_cos)

#' @rdname ggml_sqr
#' @export
ggml_sgn <- function(ctx, a) elementwise(ctx, a, sign)

#' @rdname ggml_sqr
#' @export
ggml_step <- function(ctx, a) elementwise(ctx, a, \(x) x > 0)

#' Round a low-level tensor
#'
#' `ggml_floor()` rounds down, `ggml_ceil()` up, and `ggml_trunc()` towards zero. The other two take
#' the nearest whole number, and differ only half way: `ggml_round()` goes away from zero, and
#' `ggml_round_even()` to the even neighbour, as R's `round()` does. An `_inplace` op overwrites
#' `a`, and its result shares that storage.
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_round(ctx, ggml_arange(ctx, -1.5, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_floor <- function(ctx, a) elementwise(ctx, a, floor)

#' @rdname ggml_floor
#' @export
ggml_ceil <- function(ctx, a) elementwise(ctx, a, ceiling)

#' @rdname ggml_floor
#' @export
ggml_trunc <- function(ctx, a) elementwise(ctx, a, trunc)

#' @rdname ggml_floor
#' @export
ggml_round <- function(ctx, a) {
  elementwise(ctx, a, \(x) ag_where(abs(x - round(x)) == 0.5, round(x + sign(x) / 2), round(x)))
}

#' @rdname ggml_floor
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

#' @rdname ggml_scale
#' @export
ggml_scale_inplace <- function(ctx, a, s) in_place(ggml_scale(ctx, a, s))

#' @rdname ggml_scale
#' @export
ggml_clamp_inplace <- function(ctx, a, min_val, max_val) {
  in_place(ggml_clamp(ctx, a, min_val, max_val))
}

#' @rdname ggml_sqr
#' @export
ggml_sqr_inplace <- function(ctx, a) in_place(ggml_sqr(ctx, a))

#' @rdname ggml_sqr
#' @export
ggml_sqrt_inplace <- function(ctx, a) in_place(ggml_sqrt(ctx, a))

#' @rdname ggml_sqr
#' @export
ggml_exp_inplace <- function(ctx, a) in_place(ggml_exp(ctx, a))

#' @rdname ggml_sqr
#' @export
ggml_log_inplace <- function(ctx, a) in_place(ggml_log(ctx, a))

#' @rdname ggml_sqr
#' @export
ggml_abs_inplace <- function(ctx, a) in_place(ggml_abs(ctx, a))

#' @rdname ggml_sqr
#' @export
ggml_neg_inplace <- function(ctx, a) in_place(ggml_neg(ctx, a))

#' @rdname ggml_floor
#' @export
ggml_ceil_inplace <- function(ctx, a) in_place(ggml_ceil(ctx, a))

#' @rdname ggml_floor
#' @export
ggml_floor_inplace <- function(ctx, a) in_place(ggml_floor(ctx, a))

#' @rdname ggml_floor
#' @export
ggml_round_inplace <- function(ctx, a) in_place(ggml_round(ctx, a))
