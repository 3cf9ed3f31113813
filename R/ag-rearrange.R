#' Rearrange each sample
#'
#' `ag_permute()` reads each column as an R array of that `shape`, and applies [aperm()] to it. An
#' image `c(C, H, W)` is such an array with the shape `c(W, H, C)`.
#'
#' `ag_flatten()` is a layer that changes nothing, since a sample is one column already. It stands
#' where PyTorch has `Flatten`, so that the layers after it have the same numbers in a state dict.
#'
#' @param x A tensor `[prod(shape), batch]`.
#' @param shape The sizes of a sample's axes, the fastest first.
#' @param perm A permutation of the axes, counted from 1.
#' @return A tensor shaped like `x`; or a layer.
#' @examples
#' ag_permute(1:6, shape = c(2, 3), perm = c(2, 1))
#' @export
ag_permute <- function(x, shape, perm) {
  check(length(shape) > 0L && are_counts(shape, length(shape)), shape, "positive whole numbers")
  is_permutation <- are_counts(perm, length(shape)) && setequal(perm, seq_along(shape))
  check(is_permutation, perm, sprintf("a permutation of the %d axes of shape", length(shape)))
  x <- as_samples(x, shape)
  if (length(shape) > 4L) { # a tensor has too few axes for these and a batch
    return(gathered(x, integer_constant(aperm(array(seq_len(nrow(x)) - 1L, shape), perm)), 1L))
  }
  permute_axes(x, c(shape, ncol(x)), c(perm, length(shape) + 1L), nrow(x))
}

#' @rdname ag_permute
#' @export
ag_flatten <- function() new_layer("ag_flatten", "flatten", flatten_methods)

flatten_methods <- list(forward = \(self, x) ag_reshape(x, NROW(x), -1))
