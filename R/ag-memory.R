#' Estimate the memory that training needs
#'
#' A rough figure from the parameters' shapes alone, at the default CPU device's 8 bytes a number.
#' The fast CPU and a GPU need half of it.
#'
#' @param shapes A list with the dimensions of each parameter, or one such vector.
#' @param batch_size The number of samples in a batch.
#' @param optimizer An optimizer, or one of `"sgd_plain"`, `"sgd"`, `"rmsprop"`, `"adam"`,
#'   `"adamw"`, `"rmsprop_momentum"`, `"rmsprop_centered"` and `"rmsprop_momentum_centered"`.
#' @param activation_frac The intermediate results that one sample needs, as a share of the number
#'   of parameters.
#' @param quiet Whether to print nothing.
#' @return Invisibly, a list of `params` (their number); the bytes of `weights`, `gradients`,
#'   `optimizer`, `activations` and their `total`; `bytes_per_scalar`; and a `note`.
#' @examples
#' ag_estimate_training_memory(list(c(512, 784), c(10, 512)), batch_size = 64)
#' @export
ag_estimate_training_memory <- function(shapes, batch_size = 32L, optimizer = "adam",
                                        activation_frac = 0.01, quiet = FALSE) {
  if (is.numeric(shapes) && length(shapes) > 0L) shapes <- list(shapes)
  check(is.list(shapes) && length(shapes) > 0L, shapes, "a non-empty list of dimensions")
  for (shape in shapes) {
    is_shape <- is.numeric(shape) && length(shape) > 0L && all(vapply(shape, is_count, NA))
    check(is_shape, shape, "a vector of whole, positive dimensions", "each shape")
  }
  check(is_count(batch_size), batch_size, "a positive integer")
  is_usable <- is_share(activation_frac) || is_positive(activation_frac)
  check(is_usable, activation_frac, "a number of at least 0")
  check(is_flag(quiet), quiet, "TRUE or FALSE")

  count <- sum(vapply(shapes, prod, 0))
  bytes <- 8 * count * c(
    weights = 1, gradients = 1, optimizer = states_per_weight(optimizer),
    activations = activation_frac[[1L]] * batch_size[[1L]]
  )
  bytes[["total"]] <- sum(bytes)
  note <- "The activations are a guess. The fast CPU and a GPU need half of these bytes."
  if (!quiet) {
    cat(sprintf("Training memory estimate for %.0f parameters\n", count))
    cat(sprintf("  %-12s %10.2f MB\n", names(bytes), bytes / 2^20), note, "\n", sep = "")
  }
  invisible(c(list(params = count), as.list(bytes), list(bytes_per_scalar = 8, note = note)))
}

states_per_weight <- function(optimizer) {
  if (is_optimizer(optimizer)) {
    return(length(states_in_use(optimizer)))
  }
  counts <- c(
    sgd_plain = 0, sgd = 1, rmsprop = 1, adam = 2, adamw = 2, rmsprop_momentum = 2,
    rmsprop_centered = 2, rmsprop_momentum_centered = 3
  )
  if (!is.character(optimizer) || !isTRUE(optimizer %in% names(counts))) {
    stop_argument("unknown optimizer: %s is none of %s", describe(optimizer), quoted(names(counts)))
  }
  counts[[optimizer]]
}

#' A scope for temporary tensors
#'
#' Evaluates `expr`. Scripts for the CRAN package use it to free temporary tensors. Here it does
#' nothing more, since the memory of an unused tensor is reclaimed anyway.
#'
#' @param expr Code to evaluate.
#' @return The value of `expr`.
#' @examples
#' ag_pass_scope(ag_relu(ag_tensor(c(-1, 1))))
#' @export
ag_pass_scope <- function(expr) expr
