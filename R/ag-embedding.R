#' An embedding table
#'
#' `$forward(idx)` gives the columns of `$weight` at `idx`: a vector, matrix or tensor of indices
#' from 0, read in column order. The gradients of repeated indices add up.
#'
#' @param vocab_size The number of entries.
#' @param dim The length of each.
#' @return A layer.
#' @examples
#' ag_embedding(10, 3)$forward(c(0, 9, 0))
#' @export
ag_embedding <- function(vocab_size, dim) {
  check(is_count(vocab_size), vocab_size, "a positive whole number")
  check(is_count(dim), dim, "a positive whole number")
  weight <- ag_param(uniform_weights(dim, vocab_size, 1 / sqrt(vocab_size)))
  sizes <- list(vocab_size = vocab_size, dim = dim)
  new_layer("ag_embedding", "embedding", embedding_methods, sizes, list(weight = weight))
}

embedding_methods <- list(forward = \(self, idx) take_columns(self$weight, idx, "ag_embedding"))
