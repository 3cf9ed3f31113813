#' Attention of low-level tensors
#'
#' Each query is compared with every key, and takes a weighted mean of the keys' values. The scores
#' are `scale` times the dot products of queries and keys, and the weights are `softmax(scores +
#' mask)`. The result is `[dv, heads, queries, batch]`. As in [ag_flash_attention()], the scores
#' are computed block by block; with `logit_softcap` they are all held in memory.
#'
#' @inheritParams ggml_add
#' @param q The queries, `[dk, queries, heads, batch]`.
#' @param k The keys, `[dk, keys, shared heads, batch]`. `heads` must be a multiple of `shared
#'   heads`.
#' @param v The values, `[dv, keys, shared heads, batch]`.
#' @param mask `[keys, queries]`, with `-Inf` where a query must not see a key and 0 elsewhere; or
#'   `NULL`.
#' @param scale The factor of the scores, usually `1 / sqrt(dk)`.
#' @param max_bias As in [ggml_soft_max_ext()].
#' @param logit_softcap Unless 0, it bounds the scores: each becomes `logit_softcap * tanh(score /
#'   logit_softcap)`.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_reshape_2d(ctx, ggml_arange(ctx, 0, 6), 2, 3)
#' y <- ggml_flash_attn_ext(ctx, x, x, x, scale = 0.1)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_flash_attn_ext <- function(ctx, q, k, v, mask = NULL, scale, max_bias = 0, logit_softcap = 0) {
  as_finite_numbers(scale, max_bias, logit_softcap)
  q <- float_in(q)
  k <- weights_in(k)
  v <- weights_in(v)
  fits <- c(
    q$sizes[1L] == k$sizes[1L], q$sizes[5L] == 1, k$sizes[2L] == v$sizes[2L],
    q$sizes[3:5] %% k$sizes[3:5] == 0, q$sizes[3:5] %% v$sizes[3:5] == 0
  )
  require_shapes(fits, "each must be [depth, tokens, heads, batch], to match", q, k, v)
  sources <- c(q, k, v, mask_in(mask, replace(q$sizes, 1L, k$sizes[2L])))
  f <- function(q, k, v, mask = NULL) {
    sizes <- replace(sizes_of(q), 1L, sizes_of(k)[2L])
    for_each_sample <- function(x) {
      own <- sizes_of(x)[4L]
      if (own > 1 && own < sizes[4L]) x <- repeated_along(x, 4L, sizes[4L] / own, TRUE)
      heads_swapped(x)
    }
    attention(
      heads_swapped(q), for_each_sample(k), for_each_sample(v), scale,
      mask = if (!is.null(mask)) mask_for_scores(mask, sizes, max_bias),
      cap = if (logit_softcap != 0) logit_softcap
    )
  }
  computed(ctx, sources, f, c(v$sizes[1L], q$sizes[c(3L, 2L, 4L)]), f32_type())
}

#' Rotary position encoding of low-level tensors
#'
#' Attention by itself does not know the order of the tokens. Rotary position encoding (RoPE) takes
#' the elements of a query or key in pairs, as points in a plane, and turns each pair by an angle
#' that grows with the token's position. A dot product then depends on how far apart two tokens are.
#' Pair `i`, counted from 0, turns by `b * freq_scale * freq_base^(-2 * i / n_dims) / c[i]`. An
#' `_inplace` op overwrites `a`, and its result shares that storage.
#'
#' A model can read longer texts than it was trained on if its pairs turn more slowly. `freq_scale`
#' below 1 slows them all. The method called YaRN spares the fast pairs, which tell near tokens
#' apart; `ext_factor = 1` turns it on.
#'
#' @inheritParams ggml_add
#' @param a Queries or keys, `[d, heads, tokens, batch]`.
#' @param b An I32 tensor with the position of each token.
#' @param n_dims How many of the `d` elements turn, an even number. The rest are copied.
#' @param mode `GGML_ROPE_TYPE_NORM` pairs neighbours. `GGML_ROPE_TYPE_NEOX` pairs element `i` with
#'   `i + n_dims / 2`. The other two constants are refused.
#' @param c A tensor with a divisor for each pair's angle, or `NULL`.
#' @param freq_base The larger it is, the more slowly the later pairs turn.
#' @param freq_scale A factor of every angle.
#' @param ext_factor How far YaRN spares the fast pairs from `freq_scale`: 0 is not at all, 1 is
#'   fully. Unless it is 0, the turned elements are also multiplied by `1 - 0.1 * log(freq_scale)`.
#' @param n_ctx_orig For YaRN, the number of tokens in the texts that the model was trained on.
#' @param beta_fast YaRN spares a pair that makes more than this many full turns in `n_ctx_orig`
#'   tokens.
#' @param beta_slow It slows in full a pair that makes fewer than this many, and in part those in
#'   between.
#' @param attn_factor A factor of the turned elements.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 2, 1, 3)
#' positions <- ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 3)
#' ggml_set_f32(x, rep(c(1, 0), 3))
#' ggml_set_i32(positions, 0:2)
#' y <- ggml_rope(ctx, x, positions, n_dims = 2) # the cosine and sine of 0, 1 and 2
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_rope <- function(ctx, a, b, n_dims, mode = 0L) ggml_rope_ext(ctx, a, b, NULL, n_dims, mode)

# YaRN leaves alone the pairs that turn more than `fast` times within the `context`, and slows fully
# those that turn less than `slow` times. This is each pair's share of the first treatment.
yarn_ramp <- function(n_dims, context, base, fast, slow) {
  pair_turning <- \(times) n_dims * log(context / (2 * pi * times)) / (2 * log(base))
  low <- max(0, floor(pair_turning(fast)))
  high <- min(n_dims - 1, ceiling(pair_turning(slow)))
  1 - pmin(pmax((seq_len(n_dims / 2) - 1 - low) / max(0.001, high - low), 0), 1)
}

#' @rdname ggml_rope
#' @export
ggml_rope_ext <- function(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L,
                          freq_base = 10000, freq_scale = 1, ext_factor = 0, attn_factor = 1,
                          beta_fast = 32, beta_slow = 1) {
  as_codes(2L * 0:1, "GGML_ROPE_TYPE_NORM or GGML_ROPE_TYPE_NEOX", mode)
  as_counts(n_ctx_orig)
  as_finite_numbers(ext_factor, attn_factor)
  check_each(is_positive, "a positive number", freq_base, freq_scale, beta_fast, beta_slow)
  a <- float_in(a)
  b <- index_in(b)
  pairs <- as_extents(n_dims) / 2
  require_shapes(pairs %% 1 == 0 && n_dims <= a$sizes[1L], "n_dims must be even and fit ne0", a)
  require_shapes(has_sizes(b, a$sizes[3L]) && a$sizes[5L] == 1, "b needs ne2 positions", a, b)
  divisors <- if (!is.null(c)) float_in(c)
  require_shapes(divisors$count >= pairs, "c needs n_dims / 2 elements", c = divisors)
  kept <- ext_factor * yarn_ramp(n_dims, n_ctx_orig, freq_base, beta_fast, beta_slow)
  speeds <- rotation_speeds(pairs, freq_base) * (freq_scale * (1 - kept) + kept)
  gain <- attn_factor * (1 - 0.1 * log(freq_scale) * (ext_factor != 0))
  computed(ctx, c(a, b, divisors), function(x, positions, divisors = NULL) {
    angles <- constant_tensor(speeds) * reshaped(positions, c(1, 1, b$count))
    if (!is.null(divisors)) angles <- angles / sliced(flattened(divisors), 1L, 0, pairs)
    turned <- rotated_pairs(
      sliced(x, 1L, 0, n_dims), gain * cos(angles), gain * sin(angles), mode == GGML_ROPE_TYPE_NEOX
    )
    spliced(x, 1L, 0, turned)
  })
}

#' @rdname ggml_rope
#' @export
ggml_rope_inplace <- function(ctx, a, b, n_dims, mode = 0L) {
  in_place(ggml_rope(ctx, a, b, n_dims, mode))
}

#' @rdname ggml_rope
#' @export
ggml_rope_ext_inplace <- function(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L,
                                  freq_base = 10000, freq_scale = 1, ext_factor = 0,
                                  attn_factor = 1, beta_fast = 32, beta_slow = 1) {
  in_place(ggml_rope_ext(
    ctx, a, b, c, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
    beta_fast, beta_slow
  ))
}

#' Encode time steps as waves, in a low-level tensor
#'
#' Turns each of `N` numbers, such as the steps of a diffusion model, into a column of features. The
#' result is `[dim, N]`: the cosines and then the sines of `timesteps * max_period^(-j / (dim /
#' 2))`, for `j` from 0 to `dim / 2 - 1`.
#'
#' @inheritParams ggml_add
#' @param timesteps A tensor of `N` numbers.
#' @param dim The length of a column. An odd one ends in a zero.
#' @param max_period The larger it is, the longer the slowest wave.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_timestep_embedding(ctx, ggml_arange(ctx, 0, 3), 4)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_timestep_embedding <- function(ctx, timesteps, dim, max_period = 10000L) {
  timesteps <- float_in(timesteps)
  check(is_count(dim, 2), dim, "a whole number of at least 2")
  check(is_positive(max_period), max_period, "a positive number")
  half <- dim %/% 2
  computed(ctx, list(timesteps), sizes = c(dim, timesteps$count), type = f32_type(), function(x) {
    angles <- constant_tensor(rotation_speeds(half, max_period)) * as_row(x)
    padded(joined(list(cos(angles), sin(angles)), 1L), 1L, 0, dim %% 2)
  })
}

#' @rdname ggml_rope
#' @format NULL
#' @export
GGML_ROPE_TYPE_NORM <- 0L

#' @rdname ggml_rope
#' @format NULL
#' @export
GGML_ROPE_TYPE_NEOX <- 2L

#' @rdname ggml_rope
#' @format NULL
#' @export
GGML_ROPE_TYPE_MROPE <- 8L

#' @rdname ggml_rope
#' @format NULL
#' @export
GGML_ROPE_TYPE_VISION <- 24L
