# Initial weights. The draws keep the CRAN package's order and count, so that a seeded script gets
# the weights that it always got.

uniform_weights <- function(rows, columns, limit) {
  check_memory(rows * as.double(columns))
  matrix(stats::runif(rows * as.double(columns), -limit, limit), rows, columns)
}

glorot_weights <- function(rows, columns) uniform_weights(rows, columns, sqrt(6 / (rows + columns)))

orthogonal_weights <- function(rows, columns) {
  check_memory(rows * as.double(columns))
  factors <- qr(matrix(stats::rnorm(rows * as.double(columns)), max(rows, columns)))
  signs <- ifelse(diag(qr.R(factors)) < 0, -1, 1)
  q <- qr.Q(factors) * rep(signs, each = max(rows, columns))
  if (rows < columns) t(q) else q
}

initializers <- list(glorot_uniform = glorot_weights, orthogonal = orthogonal_weights)

initial_weights <- function(rows, columns, init, gain) {
  check(is_finite_number(gain), gain, "a single finite number")
  if (is.character(init) && length(init) == 1L && init %in% names(initializers)) {
    return(c(gain) * initializers[[init]](rows, columns))
  }
  is_given <- is.function(init) || is.data.frame(init) || is_numeric_data(init)
  check(is_given, init, paste0(quoted(names(initializers)), ", a function or a matrix"))
  if (gain != 1) stop_argument("gain applies to string inits only")
  weights <- as_plain_matrix(if (is.function(init)) init(rows, columns) else init, "init")
  if (any(dim(weights) != c(rows, columns))) {
    stop_shape("init is %s, expected %dx%d (out x in)", shape_text(weights), rows, columns)
  }
  if (!all(is.finite(weights))) stop_argument("init contains NA, NaN or Inf")
  weights
}
