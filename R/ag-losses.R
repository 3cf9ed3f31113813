#' Losses that are robust to outliers
#'
#' These are quadratic for small errors and linear for large ones. With `d = abs(pred - target)`,
#' the Huber loss is `d^2 / 2` up to `delta`, then `delta * (d - delta / 2)`. The smooth L1 loss is
#' that with `delta = beta`, divided by `beta`. Both `pred` and `target` get a gradient.
#'
#' @param pred,target Tensors or matrices of one shape.
#' @param delta,beta Where the loss turns from quadratic to linear.
#' @param reduction Whether to give the mean of the elements' losses, their sum, or each one.
#' @return A tensor.
#' @examples
#' ag_huber_loss(c(0.5, 3), c(0, 0), reduction = "none")
#' @export
ag_huber_loss <- function(pred, target, delta = 1, reduction = c("mean", "sum", "none")) {
  check(is_positive(delta), delta, "a positive number")
  reduced(.Call(ffi_ternary, "ag_huber_loss", pred, target, delta), reduction, "mean")
}

#' @rdname ag_huber_loss
#' @export
ag_smooth_l1_loss <- function(pred, target, beta = 1, reduction = c("mean", "sum", "none")) {
  check(is_number(beta) && is.finite(beta) && beta >= 0, beta, "a non-negative number")
  reduced(.Call(ffi_ternary, "ag_smooth_l1_loss", pred, target, beta), reduction, "mean")
}

#' Entropies and densities of policies
#'
#' `ag_entropy()` is the entropy of a choice with the probabilities `softmax(logits)`. An action
#' whose logit is `-Inf` adds nothing. The other two give the log density and the entropy of a
#' normal distribution whose rows are independent, and sum over the rows. All can be differentiated
#' by every tensor, and captured.
#'
#' @param logits Scores, `[actions, batch]`.
#' @param reduction Whether to give a value for each column, their mean, or their sum.
#' @param x,mu Values and means, `[n, batch]`.
#' @param log_std The logarithm of the standard deviation, `[n, batch]` or `[n, 1]`.
#' @param batch The number of columns; by default those of `log_std`.
#' @return A tensor.
#' @seealso [ag_sample_categorical()], to draw from these distributions.
#' @examples
#' ag_entropy(c(0, -Inf, 0))
#' ag_normal_log_prob(1, mu = 0, log_std = 0)
#' @export
ag_entropy <- function(logits, reduction = c("none", "mean", "sum")) {
  reduced(.Call(ffi_unary, "ag_entropy", logits), reduction, "none")
}

#' @rdname ag_entropy
#' @export
ag_normal_log_prob <- function(x, mu, log_std, reduction = c("none", "mean", "sum")) {
  if (NROW(x) != NROW(mu)) stop_shape("x is %s, but mu is %s", shape_text(x), shape_text(mu))
  log_std <- checked_log_std(log_std, NROW(mu), max(NCOL(x), NCOL(mu)))
  reduced(.Call(ffi_ternary, "ag_normal_log_prob", x, mu, log_std), reduction, "none")
}

#' @rdname ag_entropy
#' @export
ag_normal_entropy <- function(log_std, batch = NULL, reduction = c("none", "mean", "sum")) {
  check(is.null(batch) || is_count(batch), batch, "NULL or a positive whole number")
  batch <- batch %||% NCOL(log_std)
  log_std <- checked_log_std(log_std, NROW(log_std), batch)
  entropy <- ag_sum(ag_add(log_std, (1 + log(2 * pi)) / 2), dim = 2L)
  reduced(expanded(entropy, replace(sizes_of(entropy), 2L, batch)), reduction, "none")
}

# `usual` is first among the caller's choices.
reduced <- function(x, reduction, usual) {
  choices <- if (usual == "none") c("none", "mean", "sum") else c("mean", "sum", "none")
  switch(one_of(reduction, choices),
    none = x,
    mean = ag_mean(x),
    sum = ag_sum(x)
  )
}

checked_log_std <- function(log_std, rows, columns) {
  log_std <- as_tensor(log_std)
  if (nrow(log_std) != rows || !ncol(log_std) %in% c(1L, columns)) {
    stop_shape("log_std is %s, but must be %dx%d or %dx1", shape_text(log_std), rows, columns, rows)
  }
  log_std
}
