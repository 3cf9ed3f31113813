#' Attention and position encodings of low-level tensors
#'
#' `ggml_flash_attn_ext()` applies `softmax(scale * q.k + mask)` to `v`, and gives
#' `[dv, heads, queries, batch]`. The scores are held in memory.
#'
#' `ggml_rope()` turns pair `i` of the first `n_dims` elements by the angle
#' `b * freq_scale * freq_base^(-2 * i / n_dims) / c[i]`. `GGML_ROPE_TYPE_NORM` pairs neighbours,
#' and `GGML_ROPE_TYPE_NEOX` the two halves; the other two modes are refused.
#'
#' `ggml_timestep_embedding()` gives `[dim, N]`: the cosines and then the sines of
#' `timesteps * max_period^(-j / (dim / 2))`.
#'
#' @inheritParams ggml_add
#' @param q,k,v `[dk, queries, heads, batch]`, `[dk, keys, shared heads, batch]` and
#'   `[dv, keys, shared heads, batch]`.
#' @param mask `[keys, queries]`, or `NULL`.
#' @param scale A number.
#' @param max_bias As in [ggml_soft_max_ext()].
#' @param logit_softcap Unless 0, scores become `logit_softcap * tanh(score / logit_softcap)`.
#' @param a `[d, heads, tokens, batch]`.
#' @param b I32 positions, one for each token.
#' @param c A divisor for each pair's frequency, or `NULL`.
#' @param n_dims An even number.
#' @param mode A `GGML_ROPE_TYPE_` constant.
#' @param freq_base,freq_scale,max_period Numbers.
#' @param n_ctx_orig,ext_factor,attn_factor,beta_fast,beta_slow The settings of YaRN.
#' @param timesteps A vector.
#' @param dim The length of an embedding.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_timestep_embedding(ctx, ggml_arange(ctx, 0, 3), 4)
#' y <- ggml_flash_attn_ext(ctx, x, x, x, scale = 0.5)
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
    attention(q, swapped_axes(k), v, product = shared_product, weigh = function(scores) {
      scores <- scores * scale
      if (logit_softcap != 0) scores <- logit_softcap * tanh(scores / logit_softcap)
      masked_softmax(scores, mask, max_bias, attention_weights)
    })
  }
  computed(ctx, sources, f, c(v$sizes[1L], q$sizes[c(3L, 2L, 4L)]), f32_type())
}

#' @rdname ggml_flash_attn_ext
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

#' @rdname ggml_flash_attn_ext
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

#' @rdname ggml_flash_attn_ext
#' @export
ggml_rope_inplace <- function(ctx, a, b, n_dims, mode = 0L) {
  in_place(ggml_rope(ctx, a, b, n_dims, mode))
}

#' @rdname ggml_flash_attn_ext
#' @export
ggml_rope_ext_inplace <- function(ctx, a, b, c = NULL, n_dims, mode = 0L, n_ctx_orig = 0L,
                                  freq_base = 10000, freq_scale = 1, ext_factor = 0,
                                  attn_factor = 1, beta_fast = 32, beta_slow = 1) {
  in_place(ggml_rope_ext(
    ctx, a, b, c, n_dims, mode, n_ctx_orig, freq_base, freq_scale, ext_factor, attn_factor,
    beta_fast, beta_slow
  ))
}

#' @rdname ggml_flash_attn_ext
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

#' @rdname ggml_flash_attn_ext
#' @format NULL
#' @export
GGML_ROPE_TYPE_NORM <- 0L

#' @rdname ggml_flash_attn_ext
#' @format NULL
#' @export
GGML_ROPE_TYPE_NEOX <- 2L

#' @rdname ggml_flash_attn_ext
#' @format NULL
#' @export
GGML_ROPE_TYPE_MROPE <- 8L

#' @rdname ggml_flash_attn_ext
#' @format NULL
#' @export
GGML_ROPE_TYPE_VISION <- 24L
