# ONNX's attention and rotary position encoding.

# [batch, tokens, heads * depth] as [batch, tokens, heads, depth].
with_head_axis <- function(x, heads, name) {
  check(is_count(heads) && x$shape[3L] %% heads == 0, heads, "a divisor of the last axis", name)
  value_reshaped(x, c(x$shape[1:2], heads, x$shape[3L] / heads))
}

heads_first <- function(x, heads, name) {
  check_rank(x, 3:4)
  if (rank_of(x) == 4L) x else value_permuted(with_head_axis(x, heads, name), c(1, 3, 2, 4))
}

# What is added to scores of `shape`: the mask's numbers, and -Inf where a key is hidden. Keys
# beyond the mask's end are. The first query may see `past` keys before its own.
attention_bias <- function(shape, mask, key_counts, is_causal, past) {
  bias <- as_value(0)
  hiding <- function(is_hidden) value_chosen(is_hidden, as_value(-Inf), bias)
  if (!is.null(mask)) {
    bias <- if (mask$type == "bool") hiding(elementwise_operators$Not(mask)) else mask
    short <- shape[4L] - bias$shape[rank_of(bias)]
    is_short <- isTRUE(short > 0 && short < shape[4L] - 1) # a single column is broadcast
    if (is_short) bias <- value_padded(bias, rank_of(bias), 0, short, "constant", -Inf)
  }
  if (is_causal) {
    ahead <- diagonal_numbers(shape[3:4])
    bias <- hiding(elementwise_operators$Greater(ahead, as_value(past, "int64")))
  }
  if (!is.null(key_counts)) {
    counts <- value_reshaped(key_counts, c(shape[1L], 1, 1, 1))
    bias <- hiding(elementwise_operators$LessOrEqual(counts, host_value(positions_to(shape[4L]))))
  }
  bias
}

# attention() for values of [batch, heads, tokens, depth].
value_attended <- function(q, k, v, scale, bias, causal) {
  x <- lapply(c(q, k, v), \(x) heads_swapped(value_tensor(x)))
  y <- attention(x[[1L]], x[[2L]], x[[3L]], scale, if (!is.null(bias)) value_tensor(bias), causal)
  device_value(heads_swapped(y), c(q$shape[1:3], v$shape[4L]), q$type)
}

attention_operator <- function(q, k, v, mask = NULL, past_key = NULL, past_value = NULL,
                               key_counts = NULL, is_causal = 0, q_num_heads = NULL,
                               kv_num_heads = NULL, scale = NULL, softcap = 0,
                               qk_matmul_output_mode = 0, softmax_precision = NULL) {
  is_flat <- rank_of(q) == 3L
  q <- heads_first(q, q_num_heads, "q_num_heads")
  k <- value_joined(c(past_key, heads_first(k, kv_num_heads, "kv_num_heads")), 3L)
  v <- value_joined(c(past_value, heads_first(v, kv_num_heads, "kv_num_heads")), 3L)
  # The heads that share their keys become one head with more queries.
  grouped <- function(x) {
    value_reshaped(x, c(x$shape[1L], k$shape[2L], prod(x$shape[2:3]) / k$shape[2L], x$shape[4L]))
  }
  if (q$shape[2L] %% k$shape[2L] != 0) stop_shape("the keys' heads must divide the queries'")
  shape <- c(q$shape[1:3], k$shape[3L])
  scores <- value_reshaped(value_product(grouped(q), k, c(1, 2, 4, 3)), shape)
  scale <- scale %||% (1 / sqrt(q$shape[4L]))
  scores <- value_affine(scores, as_value(scale))
  bias <- attention_bias(shape, mask, key_counts, is_causal, past_key$shape[3L] %||% 0)
  masked <- value_reshaped(elementwise_operators$Add(scores, bias), shape)
  # The standard caps the masked scores, which would show hidden keys again. So they are spared.
  # Exporters hide a key with -Inf, or with a number from -1e4 down.
  cap <- \(x, bias) either(bias <= -1e4, x, softcap * tanh(x / softcap))
  capped <- if (softcap > 0) value_mapped(cap, c(masked, bias)) else masked
  can_see_none <- !is.null(mask) || !is.null(key_counts) # such a query gets no weights
  weights <- over_rows(capped, -1, 13, function(x) {
    if (can_see_none) ag_where(summed(x != -Inf, 1L) > 0, ag_softmax(x), 0) else ag_softmax(x)
  })
  # The scores above are computed only if the cap needs them, or the model uses the last output.
  y <- if (softcap > 0 || any(c(shape, q$shape) == 0)) {
    value_reshaped(value_product(grouped(weights), v), c(shape[1:3], v$shape[4L]))
  } else {
    is_biased <- can_see_none || (is_causal && !is.null(past_key))
    value_attended(q, k, v, scale, if (is_biased) bias, causal = is_causal && !is_biased)
  }
  if (is_flat) {
    y <- value_rearranged(y, y$shape, c(1, 3, 2, 4), c(shape[c(1L, 3L)], prod(y$shape[c(2L, 4L)])))
  }
  check(qk_matmul_output_mode %in% 0:3, qk_matmul_output_mode, "from 0 to 3")
  list(y, k, v, list(scores, masked, capped, weights)[[qk_matmul_output_mode + 1]])
}

rotary_operator <- function(x, cosines, sines, positions = NULL, interleaved = 0, num_heads = NULL,
                            rotary_embedding_dim = 0) {
  check_rank(x, 3:4)
  y <- if (rank_of(x) == 3L) with_head_axis(x, num_heads, "num_heads") else x
  depth <- y$shape[4L]
  turned <- if (rotary_embedding_dim == 0) depth else rotary_embedding_dim
  check(turned %% 2 == 0 && turned > 0 && turned <= depth, turned, "even", "the depth that turns")
  angles <- lapply(list(cosines, sines), function(table) {
    if (!is.null(positions)) table <- indexing_operators$Gather(table, positions)
    check_rank(table, 3L)
    if (table$shape[3L] < turned / 2) stop_shape("the cosines and sines are too few")
    table <- value_sliced(table, 3L, 0, turned / 2)
    value_tensor(table, rev(append(table$shape, 1, if (rank_of(x) == 3L) 2L else 1L)))
  })
  first <- value_sliced(y, 4L, 0, turned)
  rotated <- \() rotated_pairs(value_tensor(first), angles[[1L]], angles[[2L]], !interleaved)
  rest <- value_sliced(y, 4L, turned, depth - turned)
  value_reshaped(value_joined(c(device_value(rotated(), first$shape, x$type), rest), 4L), x$shape)
}

attention_operators <- list(Attention = attention_operator, RotaryEmbedding = rotary_operator)
