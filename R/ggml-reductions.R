along_rows <- function(ctx, a, f, length = NULL, type = NULL) {
  a <- float_in(a)
  computed(ctx, list(a), f, c(length %||% a$sizes[1L], a$sizes[-1L]), type %||% a$type)
}

#' Sums and means of low-level tensors
#'
#' `ggml_sum_rows()`, `ggml_mean()` and `ggml_cumsum()` work along the first axis, that is down R's
#' columns. The others give one element: `ggml_sum()` the sum of all, `ggml_count_equal()` the
#' number of places where two I32 tensors agree, as an I64, and `ggml_cross_entropy_loss()` the mean
#' loss of the columns.
#'
#' @inheritParams ggml_add
#' @param a A tensor; for the loss, logits with a sample in each column.
#' @param b A tensor of the same shape; for the loss, the true probability of each class.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_sum_rows(ctx, ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 6), 2, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_sum <- function(ctx, a) computed(ctx, list(float_in(a)), \(x) summed(x, 1L, 5), 1)

#' @rdname ggml_sum
#' @export
ggml_sum_rows <- function(ctx, a) along_rows(ctx, a, \(x) summed(x, 1L), 1)

#' @rdname ggml_sum
#' @export
ggml_mean <- function(ctx, a) along_rows(ctx, a, \(x) summed(x, 1L) / nrow(x), 1, f32_type())

#' @rdname ggml_sum
#' @export
ggml_cumsum <- function(ctx, a) along_rows(ctx, a, \(x) scanned(1, x, 1L))

#' Sort a low-level tensor, or find its largest elements
#'
#' These give I32 positions along the first axis, that is down R's columns, counted from 0.
#' `ggml_argmax()` finds the first maximum, with `NaN` counted as `-Inf`, and drops the axis.
#' `ggml_argsort()` gives the positions in sorted order, and keeps ties as they were. `ggml_top_k()`
#' gives those of the `k` largest elements, largest first.
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @param order `GGML_SORT_ORDER_ASC` for smallest first, or `GGML_SORT_ORDER_DESC`.
#' @param k How many to find in each column.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_top_k(ctx, ggml_arange(ctx, 0, 5), 2)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_i32(y)
#' @export
ggml_argmax <- function(ctx, a) {
  a <- float_in(a)
  computed(ctx, list(a), \(x) argmax_along(x, 1L), a$sizes[-1L], i32_type())
}

sorted_positions <- function(ctx, a, is_descending, count) {
  force(is_descending)
  along_rows(ctx, a, \(x) leading_positions(x, count, is_descending), count, i32_type())
}

#' @rdname ggml_argmax
#' @export
ggml_argsort <- function(ctx, a, order = GGML_SORT_ORDER_ASC) {
  as_codes(0:1, "a GGML_SORT_ORDER_ constant", order)
  sorted_positions(ctx, a, order == GGML_SORT_ORDER_DESC, node_in(a)$sizes[1L])
}

#' @rdname ggml_argmax
#' @export
ggml_top_k <- function(ctx, a, k) {
  require_shapes(as_extents(k) <= node_in(a)$sizes[1L], "k must be at most ne0", a = node_in(a))
  sorted_positions(ctx, a, TRUE, k)
}

#' @rdname ggml_sum
#' @export
ggml_count_equal <- function(ctx, a, b) {
  a <- typed_in(a, "i32", "a")
  b <- typed_in(b, "i32", "b")
  require_shapes(a$sizes == b$sizes, "the shapes must be the same", a, b)
  new_op(ctx, list(a, b), \(run) equal_count(a, b, run), 1, element_type(GGML_TYPE_I64))
}

# A sum of reals counts only to 2^24, so more elements are summed in pieces.
equal_count <- function(a, b, run) {
  are_equal <- flattened(read_integers(a, run) %.==% read_integers(b, run))
  counts <- lapply(seq(0, a$count - 1, by = 2^24), function(start) {
    summed(sliced(are_equal, 1L, start, min(2^24, a$count - start)), 1L)
  })
  list(Reduce(`%.+%`, counts))
}

#' @rdname ggml_sum
#' @export
ggml_cross_entropy_loss <- function(ctx, a, b) {
  on_equals(ctx, a, b, sizes = 1, function(logits, labels) {
    summed(surprises(labels, ag_log_softmax(logits)), 1L, 5) / prod(sizes_of(logits)[-1L])
  })
}

#' Softmax of a low-level tensor
#'
#' Turns scores into probabilities that add up to 1 along the first axis, that is down R's columns.
#' `ggml_soft_max_ext()` does so for `a * scale + mask`. An `_inplace` op overwrites `a`, and its
#' result shares that storage.
#'
#' @inheritParams ggml_add
#' @param a A tensor of scores.
#' @param mask A tensor to add, with `-Inf` for what is to get no probability; or `NULL`.
#' @param scale The number to multiply the scores by.
#' @param max_bias Above 0, each head on the third axis multiplies the mask by a slope of its own,
#'   the least of which is `2^-max_bias`. With a mask of negative distances, this is the position
#'   encoding called ALiBi.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_soft_max(ctx, ggml_arange(ctx, 0, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_soft_max <- function(ctx, a) along_rows(ctx, a, ag_softmax)

# A mask may have columns to spare.
mask_in <- function(mask, sizes) {
  if (is.null(mask)) {
    return(list())
  }
  mask <- float_in(mask)
  fits <- c(mask$sizes[1:2] >= sizes[1:2], mask$sizes[1L] == sizes[1L])
  fits <- c(fits, sizes[3:5] %% mask$sizes[3:5] == 0)
  rule <- "the mask must cover the scores, which are %s"
  require_shapes(fits, sprintf(rule, sizes_text(sizes)), mask)
  list(mask)
}

alibi_slopes <- function(heads, max_bias) {
  power <- 2^floor(log2(heads))
  head <- seq_len(heads)
  2^(-max_bias / power * ifelse(head <= power, head, head - power - 0.5))
}

mask_for_scores <- function(mask, sizes, max_bias) {
  mask <- tiled(sliced(mask, 2L, 0, sizes[2L]), sizes)
  if (max_bias > 0) {
    mask <- mask * constant_tensor(alibi_slopes(sizes[3L], max_bias), c(1, 1, sizes[3L]))
  }
  mask
}

#' @rdname ggml_soft_max
#' @export
ggml_soft_max_ext <- function(ctx, a, mask = NULL, scale = 1, max_bias = 0) {
  as_numbers(scale, max_bias)
  a <- float_in(a)
  f <- function(x, mask = NULL) {
    x <- x * scale
    ag_softmax(if (is.null(mask)) x else x + mask_for_scores(mask, sizes_of(x), max_bias))
  }
  computed(ctx, c(a, mask_in(mask, a$sizes)), f)
}

normalizing_op <- function(ctx, a, eps, f) {
  check(is_number(eps) && eps >= 0, eps, "a non-negative number")
  along_rows(ctx, a, f)
}

#' Normalize a low-level tensor
#'
#' The first three work on each run `x` along the first axis, which is a column in R. An `_inplace`
#' op overwrites `a`, and its result shares that storage.
#'
#' | op | gives |
#' |---|---|
#' | `norm` | `(x - mean(x)) / sqrt(mean((x - mean(x))^2) + eps)` |
#' | `rms_norm` | `x / sqrt(mean(x^2) + eps)` |
#' | `l2_norm` | `x / max(sqrt(sum(x^2)), eps)` |
#' | `group_norm` | as `norm`, where `x` is a group of channels of one image in `[W, H, C, N]` |
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @param eps A small number that prevents a division by 0.
#' @param n_groups Into how many groups the channels are divided. The last may be smaller.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_norm(ctx, ggml_arange(ctx, 0, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_norm <- function(ctx, a, eps = 1e-5) {
  normalizing_op(ctx, a, eps, \(x) normalize_columns(x, eps, TRUE))
}

#' @rdname ggml_norm
#' @export
ggml_rms_norm <- function(ctx, a, eps = 1e-5) {
  normalizing_op(ctx, a, eps, \(x) normalize_columns(x, eps, FALSE))
}

#' @rdname ggml_norm
#' @export
ggml_l2_norm <- function(ctx, a, eps = 1e-5) {
  normalizing_op(ctx, a, eps, \(x) x / ag_maximum(root_of_squares(summed(x * x, 1L)), eps))
}

#' @rdname ggml_norm
#' @export
ggml_group_norm <- function(ctx, a, n_groups, eps = 1e-5) {
  sizes <- node_in(a)$sizes
  width <- ceiling(sizes[3L] / as_extents(n_groups))
  last <- sizes[3L] %% width # the channels of a last, smaller group
  normalizing_op(ctx, a, eps, function(x) {
    in_groups <- function(start, count, width) {
      groups <- as_columns_of(sliced(x, 3L, start, count), sizes[1L] * sizes[2L] * width)
      reshaped(normalize_columns(groups, eps, TRUE), replace(sizes, 3L, count))
    }
    whole <- in_groups(0, sizes[3L] - last, width)
    if (last == 0) whole else joined(list(whole, in_groups(sizes[3L] - last, last, last)), 3L)
  })
}

#' @rdname ggml_soft_max
#' @export
ggml_soft_max_inplace <- function(ctx, a) in_place(ggml_soft_max(ctx, a))

#' @rdname ggml_soft_max
#' @export
ggml_soft_max_ext_inplace <- function(ctx, a, mask = NULL, scale = 1, max_bias = 0) {
  in_place(ggml_soft_max_ext(ctx, a, mask, scale, max_bias))
}

#' @rdname ggml_norm
#' @export
ggml_norm_inplace <- function(ctx, a, eps = 1e-5) in_place(ggml_norm(ctx, a, eps))

#' @rdname ggml_norm
#' @export
ggml_rms_norm_inplace <- function(ctx, a, eps = 1e-5) in_place(ggml_rms_norm(ctx, a, eps))

#' @rdname ggml_norm
#' @export
ggml_l2_norm_inplace <- function(ctx, a, eps = 1e-5) in_place(ggml_l2_norm(ctx, a, eps))

#' @rdname ggml_norm
#' @export
ggml_group_norm_inplace <- function(ctx, a, n_groups, eps = 1e-5) {
  in_place(ggml_group_norm(ctx, a, n_groups, eps))
}

#' @rdname ggml_argmax
#' @format NULL
#' @export
GGML_SORT_ORDER_ASC <- 0L

#' @rdname ggml_argmax
#' @format NULL
#' @export
GGML_SORT_ORDER_DESC <- 1L
