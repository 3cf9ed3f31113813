#' Join, repeat, pad and generate low-level tensors
#'
#' `ggml_concat()` with `dim = 0` is `rbind()`, and with 1 `cbind()`. `ggml_repeat()` tiles `a` to
#' the shape of `b`, and `ggml_repeat_back()` sums it back to that shape. Padding is zeros, or a
#' reflection that omits the edge. `ggml_roll()` moves element `i` to `i + shift`, wrapping around.
#' `ggml_diag()` makes a vector a diagonal matrix. The masks set the elements with
#' `i0 > n_past + i1` to `-Inf` or 0.
#'
#' `ggml_fill()` has the shape and type of `a`, which it does not read, and every element `c`.
#' `ggml_arange()` excludes `stop`. Element `i` of `ggml_rand()` depends only on `i`, `stream` and
#' the first two numbers of `key`; uniform numbers are the same on every back end.
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @param b The tensor to put after `a`; in the two repeats, one with the result's shape.
#' @param key A tensor whose first two numbers are the seed.
#' @param dim An axis, counted from 0.
#' @param p0,p1,p2,p3 How many elements to add after each axis; in `ggml_pad_reflect_1d()`, before
#'   and after the first.
#' @param lp,rp How many to add before and after each of four axes.
#' @param shift0,shift1,shift2,shift3 How many places the elements move along each axis.
#' @param n_past How many earlier tokens every token may see, besides those up to itself.
#' @param stream A whole number. With the same key, each gives other random numbers.
#' @param start,stop,step The first number, the one to stop before, and the distance between two.
#' @param c The number to fill with.
#' @param dist The distribution.
#' @param dims The result's sizes.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_pad(ctx, ggml_roll(ctx, ggml_arange(ctx, 1, 4), 1), 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_concat <- function(ctx, a, b, dim = 0) {
  axis <- as_codes(0:4, "from 0 to 4", dim) + 1
  a <- movable_in(a)
  b <- movable_in(b)
  require_shapes((a$sizes == b$sizes)[-axis], "the other sizes must be the same", a, b)
  sizes <- replace(a$sizes, axis, a$sizes[axis] + b$sizes[axis])
  moved(ctx, list(a, b), \(x, y) joined(list(x, y), axis), sizes)
}

#' @rdname ggml_concat
#' @export
ggml_repeat <- function(ctx, a, b) {
  a <- movable_in(a)
  b <- node_in(b)
  require_shapes(b$sizes %% a$sizes == 0, "each size of b must be a multiple of a's", a, b)
  moved(ctx, list(a), \(x) expanded(tiled(x, b$sizes), b$sizes), b$sizes)
}

#' @rdname ggml_concat
#' @export
ggml_repeat_back <- function(ctx, a, b) {
  a <- float_in(a)
  b <- node_in(b)
  require_multiples(a, b)
  computed(ctx, list(a), sizes = b$sizes, function(x) {
    for (axis in which(a$sizes > b$sizes)) {
      copies <- c(prod(b$sizes[1:axis]), a$sizes[axis] / b$sizes[axis], prod(a$sizes[-(1:axis)]))
      x <- summed(reshaped(x, copies), 2L)
    }
    x
  })
}

#' @rdname ggml_concat
#' @export
ggml_pad <- function(ctx, a, p0 = 0L, p1 = 0L, p2 = 0L, p3 = 0L) {
  ggml_pad_ext(ctx, a, rp = as_counts(p0, p1, p2, p3))
}

#' @rdname ggml_concat
#' @export
ggml_pad_ext <- function(ctx, a, lp = c(0L, 0L, 0L, 0L), rp = c(0L, 0L, 0L, 0L)) {
  check_each(\(x) are_counts(x, 4L, 0), "four non-negative whole numbers", lp, rp)
  a <- movable_in(a)
  f <- \(x) Reduce(\(x, axis) padded(x, axis, lp[axis], rp[axis]), 1:4, x)
  moved(ctx, list(a), f, a$sizes + c(lp, 0) + c(rp, 0))
}

#' @rdname ggml_concat
#' @export
ggml_pad_reflect_1d <- function(ctx, a, p0, p1) {
  a <- movable_in(a)
  last <- a$sizes[1L] - 1
  require_shapes(as_offsets(p0, p1) <= last, "the padding must be less than ne0", a)
  f <- \(x) gathered(x, integer_constant(reflected(seq(-p0, last + p1), last + 1)), 1L)
  moved(ctx, list(a), f, a$sizes + all_five(1 + p0 + p1) - 1)
}

#' @rdname ggml_concat
#' @export
ggml_roll <- function(ctx, a, shift0 = 0L, shift1 = 0L, shift2 = 0L, shift3 = 0L) {
  a <- movable_in(a)
  shifts <- check_each(\(x) is_count(x, -2^31), "a whole number", shift0, shift1, shift2, shift3)
  shifts <- shifts %% a$sizes[1:4]
  moved(ctx, list(a), function(x) {
    for (axis in which(shifts > 0)) {
      kept <- a$sizes[axis] - shifts[axis]
      x <- joined(list(sliced(x, axis, kept, shifts[axis]), sliced(x, axis, 0, kept)), axis)
    }
    x
  })
}

#' @rdname ggml_concat
#' @export
ggml_diag <- function(ctx, a) {
  a <- movable_in(a)
  size <- a$sizes[1L]
  require_shapes(a$sizes[2L] == 1, "ne1 must be 1", a)
  f <- \(x) ag_where(positions_along(size, 1L) == positions_along(size, 2L), x, 0)
  moved(ctx, list(a), f, replace(a$sizes, 2L, size))
}

future_masked <- function(ctx, a, n_past, fill) {
  as_offsets(n_past)
  elementwise(ctx, a, function(x) {
    sizes <- sizes_of(x)
    ag_where(positions_along(sizes[1L], 1L) - positions_along(sizes[2L], 2L) > n_past, fill, x)
  })
}

#' @rdname ggml_concat
#' @export
ggml_diag_mask_inf <- function(ctx, a, n_past) future_masked(ctx, a, n_past, -Inf)

#' @rdname ggml_concat
#' @export
ggml_diag_mask_zero <- function(ctx, a, n_past) future_masked(ctx, a, n_past, 0)

#' @rdname ggml_concat
#' @export
ggml_diag_mask_inf_inplace <- function(ctx, a, n_past) in_place(ggml_diag_mask_inf(ctx, a, n_past))

#' @rdname ggml_concat
#' @export
ggml_fill <- function(ctx, a, c) {
  a <- float_in(a)
  value <- as_numbers(c)
  computed(ctx, list(), \() expanded(constant_tensor(value), a$sizes), a$sizes, a$type)
}

#' @rdname ggml_concat
#' @export
ggml_arange <- function(ctx, start, stop, step = 1) {
  as_finite_numbers(start, stop, step)
  count <- ceiling((stop - start) / step * (1 - 1e-12)) # 0.3 / 0.1 is not quite 3
  check(is_count(count), stop, "beyond start, by fewer than 2^31 times step")
  f <- \() constant_tensor(start + step * (seq_len(count) - 1))
  computed(ctx, list(), f, count, f32_type())
}

#' @rdname ggml_concat
#' @export
ggml_rand <- function(ctx, key, dist = c("uniform", "gumbel", "normal"), dims, stream = 0L) {
  key <- typed_in(key, "f32", "key")
  require_shapes(key$count >= 2, "the key needs two numbers", key)
  dist <- one_of(dist, c("uniform", "gumbel", "normal"))
  check(are_counts(dims, 1:5), dims, "1 to 5 positive whole numbers")
  check(is_count(stream, 0), stream, "a non-negative whole number")
  f <- \(x) random_tensor(sliced(flattened(x), 1L, 0, 2), dist, prod(dims), 1, stream)
  computed(ctx, list(key), f, dims)
}
