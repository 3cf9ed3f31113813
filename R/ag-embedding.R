#' An embedding table
#'
#' An embedding learns a vector for each of a set of things, such as words. The vectors are the
#' columns of `$weight`. `$forward(idx)` gives those at `idx`: a vector, matrix or tensor of indices
#' from 0, read in column order. The gradients of repeated indices add up.
#'
#' @param vocab_size The number of entries.
#' @param dim The length of each.
#' @param padding_idx `NULL`, or the index that pads short sequences. Its entry starts at 0 and gets
#'   no gradient. `idx != padding_idx` is then the mask for later layers: see
#'   [ggml_layer_masking()].
#' @return A layer.
#' @examples
#' ag_embedding(10, 3)$forward(c(0, 9, 0))
#' @export
ag_embedding <- function(vocab_size, dim, padding_idx = NULL) {
  check(is_count(vocab_size), vocab_size, "a positive whole number")
  check(is_count(dim), dim, "a positive whole number")
  is_index <- is.null(padding_idx) || (is_count(padding_idx, 0) && padding_idx < vocab_size)
  check(is_index, padding_idx, sprintf("NULL or an index from 0 to %.0f", vocab_size - 1))
  values <- uniform_weights(dim, vocab_size, 1 / sqrt(vocab_size))
  values[, padding_idx + 1] <- 0
  fields <- list(vocab_size = vocab_size, dim = dim)
  fields$padding_idx <- c(padding_idx)
  new_layer("ag_embedding", "embedding", embedding_methods, fields, list(weight = ag_param(values)))
}

embedding_methods <- list(forward = function(self, idx) {
  entries <- take_columns(self$weight, idx, "ag_embedding")
  if (is.null(self$padding_idx)) {
    return(entries)
  }
  ag_where(ag_reshape(as_operand(idx), 1, -1) == self$padding_idx, ag_detach(entries), entries)
})
