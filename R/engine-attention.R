# Attention and rotary position encoding, for every interface.

# `q` and `v` are [depth, tokens, heads, batch], and `k` has its first two axes swapped. Heads and
# samples are the batch axes of two products. The result is [depth, heads, queries, batch].
# `weigh(scores)` turns the scores, [keys, queries, heads, batch], into the weights of the values.
attention <- function(q, k, v, weigh, product = ag_matmul) {
  permuted(product(v, weigh(product(k, q))), c(1L, 3L, 2L))
}

# The softmax of `scores + mask`. A query that may attend to no key gets no weights. If `causal`,
# query j sees only keys 1 to j.
attention_weights <- function(scores, mask = NULL, causal = FALSE) {
  hide_later <- function(x) {
    sizes <- sizes_of(scores)
    ag_where(positions_along(sizes[1L], 1L) > positions_along(sizes[2L], 2L), -Inf, x)
  }
  if (is.null(mask)) {
    return(ag_softmax(if (causal) hide_later(scores) else scores))
  }
  if (causal) mask <- hide_later(mask)
  ag_softmax(scores + mask) * (summed(mask != -Inf, 1L) > 0)
}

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
