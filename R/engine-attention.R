# Attention and rotary position encoding, for every interface.

# `q`, `k`, `v` and the result are [depth, heads, tokens, batch]; neighbouring heads of `q` may
# share one of `k` or `v`. The scores are [keys, queries, heads, batch]. Each becomes
# `cap * tanh(score / cap)`, then has `mask` added, and after the softmax is multiplied by `kept`. A
# query that may attend to no key gives 0. If `causal`, query j sees only keys 1 to j.
attention <- function(q, k, v, scale, mask = NULL, causal = FALSE, cap = NULL, kept = NULL) {
  attributes <- list(
    is_causal = causal, has_mask = !is.null(mask), is_capped = !is.null(cap), drops = !is.null(kept)
  )
  engine_op(
    "attention", "OP_ATTENTION", q, k, v, mask %||% 0, scale, cap %||% 0, kept %||% 0,
    attributes = attributes
  )
}

# Between [depth, tokens, heads, batch] and the order that attention() has.
heads_swapped <- function(x) permuted(x, c(1L, 3L, 2L))

# The angle by which each of `pairs` turns from one position to the next.
rotation_speeds <- function(pairs, base) base^((1 - seq_len(pairs)) / pairs)

# Turns the pairs of rows of `x`, which has up to four axes, by the angles that have these cosines
# and sines: a row for each pair. A pair is two neighbours, or with `pairs_halves` one of each half.
rotated_pairs <- function(x, cosines, sines, pairs_halves = FALSE) {
  axis <- if (pairs_halves) 2L else 1L
  with_pair_axis <- function(y, size) {
    sizes <- sizes_of(y)
    reshaped(y, c(append(sizes[1L] / size, size, axis - 1L), sizes[2:4]))
  }
  pairs <- with_pair_axis(x, 2)
  u <- sliced(pairs, axis, 0, 1)
  v <- sliced(pairs, axis, 1, 1)
  cosines <- with_pair_axis(cosines, 1)
  sines <- with_pair_axis(sines, 1)
  reshaped(joined(list(u * cosines - v * sines, u * sines + v * cosines), axis), sizes_of(x))
}
