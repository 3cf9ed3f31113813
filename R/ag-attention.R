#' Attention
#'
#' Attention lets each step of a sequence draw on the others. It scores the step's *query* against
#' every *key*, and gives a mean of the *values*, weighted by the softmax of those scores. The
#' features are divided among *heads*, each of which does this by itself.
#'
#' `ag_flash_attention()` computes `V %*% softmax(scale * t(K) %*% Q + mask)` for every head and
#' sample at once. Below, `d` is the number of features, `Sq` that of queries in a sample, and `Skv`
#' that of keys. A sample's steps are adjacent columns, and a head's features are adjacent rows.
#'
#' The scores are computed block by block, and again for the gradient, so memory grows with `Sq +
#' Skv`. All `Skv * Sq` of them are held only for dropout, a mask's gradient, a second derivative,
#' or heads of over 128 features; and where queries are so few that this is faster.
#'
#' `ag_multihead_attention()` is a layer that also *projects* the queries, keys, values and result:
#' it multiplies each by weights that it learns. Its `$forward(q, k = q, v = k, causal_mask = FALSE,
#' key_mask = NULL, batch = 1)` takes `batch` sequences side by side, `[d_model, batch * S]`.
#'
#' @param q Queries, `[d, batch * Sq]`.
#' @param k,v Keys and values, `[d, batch * Skv]`.
#' @param n_heads The number of heads, which must divide `d`.
#' @param scale The factor on the scores; by default, `1 / sqrt(d / n_heads)`.
#' @param mask `[Skv, Sq]`, with keys in rows: logical (`TRUE` may attend) or added to the scores.
#'   A tensor of logical data, or from a comparison, is logical too. A query that may attend to no
#'   key gives 0.
#' @param causal Whether query `j` sees only keys 1 to `j`.
#' @param batch The number of samples.
#' @param key_mask `[Skv, batch]`, with `FALSE` for the keys of each sample that are only padding.
#'   PyTorch's `key_padding_mask` is the opposite.
#' @param d_model The number of rows of the layer's inputs and result.
#' @param dropout The rate of dropout on the attention weights while training.
#' @param bias Whether the output projection has a bias.
#' @param projection_bias Whether the projections of `q`, `k` and `v` have biases, as PyTorch's do.
#' @return A tensor shaped like `q`; or a layer.
#' @examples
#' x <- matrix(rnorm(8 * 5), 8)
#' dim(ag_flash_attention(x, x, x, n_heads = 2, causal = TRUE))
#' dim(ag_multihead_attention(8, 2)$forward(x))
#' @export
ag_flash_attention <- function(q, k, v, n_heads, scale = NULL, mask = NULL, causal = FALSE,
                               batch = 1L, key_mask = NULL) {
  check(is_count(batch), batch, "a positive whole number")
  check(is_flag(causal), causal, "TRUE or FALSE")
  check(is.null(scale) || is_finite_number(scale), scale, "NULL or a single finite number")
  if (causal && !is.null(mask)) stop_argument("give mask or causal = TRUE, not both")
  q <- as_tensor(q)
  k <- as_tensor(k)
  v <- as_tensor(v)
  check_attention_shapes(q, k, v, n_heads, batch)
  if (!is.null(mask)) mask <- checked_mask(mask, c(ncol(k), ncol(q)) / batch)
  key_mask <- as_padding_mask(key_mask, ncol(k) / batch, batch)
  attend(q, k, v, n_heads, batch, scale %||% sqrt(n_heads / nrow(q)), mask, causal, 0, key_mask)
}

#' @rdname ag_flash_attention
#' @export
ag_multihead_attention <- function(d_model, n_heads, dropout = 0.0, bias = TRUE,
                                   projection_bias = FALSE) {
  check(is_count(d_model), d_model, "a positive whole number")
  check_heads(n_heads, d_model)
  check_rate(dropout, "dropout")
  check(is_flag(bias), bias, "TRUE or FALSE")
  check(is_flag(projection_bias), projection_bias, "TRUE or FALSE")
  size <- as.integer(d_model / n_heads)
  fields <- list(
    d_model = d_model, n_heads = n_heads, dropout = dropout, d_k = size, d_v = size,
    scale = 1 / sqrt(size)
  )
  projection <- function(name) ag_param(glorot_weights(d_model, d_model))
  params <- sapply(c("W_q", "W_k", "W_v", "W_o"), projection, simplify = FALSE)
  biases <- c(if (bias) "b_o", if (projection_bias) c("b_q", "b_k", "b_v"))
  params[biases] <- lapply(biases, \(name) ag_param(rep(0, d_model)))
  new_layer("ag_multihead_attention", "attention", attention_methods, fields, params)
}

attention_methods <- list(forward = function(self, q, k = q, v = k, causal_mask = FALSE,
                                             key_mask = NULL, batch = 1L) {
  check(is_count(batch), batch, "a positive whole number")
  check(is_flag(causal_mask), causal_mask, "TRUE or FALSE")
  queries <- projected(self$W_q, q, self$b_q)
  keys <- projected(self$W_k, k, self$b_k)
  values <- projected(self$W_v, v, self$b_v)
  check_attention_shapes(queries, keys, values, self$n_heads, batch)
  key_mask <- as_padding_mask(key_mask, ncol(keys) / batch, batch)
  rate <- if (self$training) self$dropout else 0
  mixed <- attend(
    queries, keys, values, self$n_heads, batch, self$scale, NULL, causal_mask, rate, key_mask
  )
  projected(self$W_o, mixed, self$b_o)
})

check_heads <- function(n_heads, d_model) {
  check(is_count(n_heads), n_heads, "a positive whole number")
  if (d_model %% n_heads != 0) stop_shape("n_heads (%d) must divide d_model (%d)", n_heads, d_model)
}

check_attention_shapes <- function(q, k, v, n_heads, batch) {
  check_heads(n_heads, nrow(q))
  problem <- if (nrow(k) != nrow(q) || nrow(v) != nrow(q)) {
    "q, k and v must share d_model"
  } else if (ncol(k) != ncol(v)) {
    "k and v must share a sequence length"
  } else if (ncol(q) %% batch != 0 || ncol(k) %% batch != 0) {
    sprintf("the numbers of columns must be multiples of batch (%d)", batch)
  }
  if (!is.null(problem)) {
    stop_shape("%s, but they are %s", problem, toString(vapply(list(q, k, v), shape_text, "")))
  }
}

checked_mask <- function(mask, sizes) {
  if (is.data.frame(mask)) mask <- as.matrix(mask)
  if (!is_tensor(mask) && !(is.matrix(mask) && is_numeric_data(mask))) {
    stop_argument("expected mask to be a matrix, not %s", describe(mask))
  }
  if (any(dim(mask)[1:2] != sizes)) {
    stop_shape("mask is %s, not [seq_kv, seq_q], %dx%d", shape_text(mask), sizes[1L], sizes[2L])
  }
  if (is.logical(mask) && anyNA(mask)) stop_argument("mask contains NA")
  is_at_hand <- !is_tensor(mask) ||
    (mask$device == "cpu" && !mask$requires_grad && !is_recording())
  if (is_at_hand && !is_logical(mask)) warn_if_flags(range_and_flags(as.matrix(mask)), "mask")
  as_tensor(mask)
}

# Logical data, or a tensor that holds some or is the result of a comparison.
range_and_flags <- function(values) {
  list(range = range(values), are_flags = isTRUE(all(values == 0 | values == 1)))
}

warn_if_flags <- function(found, name) {
  if (found$are_flags && found$range[1L] < found$range[2L]) {
    advice <- "so it hides nothing; to attend only where it is 1, give `== 1` of it"
    warn_of("mask", "%s holds 0 and 1, which are added to the scores, %s", name, advice)
  }
}

# attention() for matrices, in which a head is a run of rows and a sample a run of columns.
attend <- function(q, k, v, n_heads, batch, scale, mask = NULL, causal = FALSE, dropout = 0,
                   key_mask = NULL) {
  queries <- ncol(q) / batch
  keys <- ncol(k) / batch
  by_head <- function(x) reshaped(x, c(nrow(x) / n_heads, n_heads, ncol(x) / batch, batch))
  if (!is.null(mask)) {
    if (is_logical(mask)) mask <- ag_where(mask, 0, -Inf)
    mask <- reshaped(mask, c(keys, queries, 1, ncol(mask) / queries))
  }
  if (!is.null(key_mask)) {
    mask <- ag_where(reshaped(key_mask, c(keys, 1, 1, batch)), mask %||% 0, -Inf)
  }
  kept <- NULL
  if (dropout > 0) {
    # The CRAN package draws each head's dropout with the queries in rows.
    members <- most_members(c(q, k, if (is_tensor(mask)) mask))
    uniform <- uniform_like(q, queries, keys * n_heads * batch, members)
    kept <- (t(reshaped(uniform, c(queries, keys, n_heads, batch))) > dropout) / (1 - dropout)
  }
  mixed <- attention(by_head(q), by_head(k), by_head(v), scale, mask, causal, kept = kept)
  ag_reshape(mixed, nrow(q), ncol(q))
}
