#' Random numbers on the device
#'
#' A [captured function][ag_capture] cannot call `runif()`, since its R code runs only once. It
#' draws from a *key* instead, a seed that is a tensor. `ag_key()` takes a fresh key from R's
#' generator, and in a captured function does so for every run. So [set.seed()] repeats these
#' numbers too.
#'
#' The same key and `stream` always give the same numbers, on every device but for rounding. For
#' independent ones, take another key or another stream. The generator is Philox4x32-10.
#'
#' @param key A result of `ag_key()`, two numbers, or a `[2, 1]` tensor, whose device is then used.
#'   The numbers count in single precision, so one above 2^24 that this rounds gives a warning.
#' @param dist The distribution: uniform on (0, 1), standard Gumbel or standard normal.
#' @param dims The numbers of rows and columns, and for a population, of members.
#' @param stream A whole number; streams of one key are independent.
#' @param device The device, if `key` is not a tensor; by default the current one.
#' @param n How many positions to shuffle.
#' @param members How many independent orders to make, for a population.
#' @return A tensor. `ag_permutation()` gives the positions from 0 to `n - 1` in random order, as a
#'   column.
#' @seealso [ag_sample_categorical()]
#' @examples
#' ag_rand(c(1, 2), "normal", c(2, 3))
#' ag_take_cols(matrix(1:10, 2), ag_permutation(ag_key(), 5))
#' @export
ag_rand <- function(key, dist = c("uniform", "gumbel", "normal"), dims, stream = 0L,
                    device = NULL) {
  dist <- one_of(dist, names(distribution_ops))
  check(are_counts(dims, 2:3), dims, "two positive whole numbers, or three for a population")
  random_tensor(as_key(key, device), dist, dims[1L], dims[2L], stream, c(dims, 1)[3L])
}

#' @rdname ag_rand
#' @export
ag_key <- function() .Call(ffi_key)

#' @rdname ag_rand
#' @export
ag_permutation <- function(key, n, stream = 0L, members = 1L) {
  check(is_count(n), n, "a positive whole number")
  check(is_count(members), members, "a positive whole number")
  key <- as_key(key)
  order <- argsort_columns(random_tensor(key, "uniform", n, 1L, stream, members))
  if (n <= 2^24) {
    return(order)
  }
  # So many of the numbers are tied that the positions would tend to rise. A second order ends that.
  gathered(order, argsort_columns(random_tensor(key, "normal", n, 1L, stream, members)), 1L)
}

#' Draw actions from a policy
#'
#' `ag_sample_categorical()` picks a row of each column, with the probabilities `softmax(x)`. A
#' logit of `-Inf` is never picked. A column with a `NaN`, or with only `-Inf`, is an error; with a
#' key it gives `NaN`.
#'
#' `ag_sample_normal()` gives `mu + exp(log_std) * noise`, and `ag_sample_squashed()` the `tanh` of
#' that. Both can be differentiated. Each member of a population gets noise of its own.
#'
#' @param x Logits, `[actions, batch]`.
#' @param key A key from [ag_key()], which a captured function needs. `NULL` draws from R's
#'   generator directly.
#' @inheritParams ag_rand
#' @param mu,log_std The mean, `[n, batch]`, and the logarithm of the standard deviation, of the
#'   same shape or `[n, 1]`.
#' @return `ag_sample_categorical()` gives positions from 0: a `[1, batch]` tensor with a key, and
#'   an integer vector without. `ag_sample_normal()` gives a tensor. `ag_sample_squashed()` gives a
#'   list of the `action` and its `log_prob`, `[1, batch]`.
#' @seealso [ag_entropy()]
#' @examples
#' ag_sample_categorical(matrix(c(0, -Inf, 0), 3, 8), ag_key())
#' @export
ag_sample_categorical <- function(x, key = NULL, stream = 0L) {
  x <- ag_detach(as_tensor(x))
  noise <- noise_like(x, "gumbel", key, stream)
  # Noise that is added to large logits would be lost in rounding, so they are shifted first.
  shifted <- ag_log_softmax(if (x$dtype == "f32") x else ag_add(x, ag_sum(0)))
  noisy <- ag_where(x > -Inf, shifted + noise, -Inf)
  choice <- ag_argmax(noisy, as_tensor = TRUE)
  # A column with nothing to pick gives 0 too.
  choice <- ag_where(choice > 0 | ag_slice_rows(noisy, 0, 1) > -Inf, choice, NaN)
  if (!is.null(key)) {
    return(choice)
  }
  choice <- as.matrix(choice)
  if (anyNA(choice)) {
    column <- slice.index(choice, 2L)[which.max(is.na(choice))]
    stop_argument("column %d of x has a logit that is NaN, or none that is above -Inf", column)
  }
  if (is.matrix(choice)) as.integer(choice) else array(as.integer(choice), dim(choice))
}

#' @rdname ag_sample_categorical
#' @export
ag_sample_normal <- function(mu, log_std, key = NULL, stream = 0L) {
  normal_sample(mu, log_std, key, stream)$value
}

#' @rdname ag_sample_categorical
#' @export
ag_sample_squashed <- function(mu, log_std, key = NULL, stream = 0L) {
  sample <- normal_sample(mu, log_std, key, stream)
  raw <- sample$value
  # log(1 - tanh(raw)^2), in a form that stays finite where tanh has reached 1.
  log_slope <- 2 * (log(2) - raw - ag_softplus(-2 * raw))
  log_density <- -0.5 * (sample$noise^2 + log(2 * pi)) - sample$log_std
  list(action = ag_tanh(raw), log_prob = ag_sum(log_density - log_slope, dim = 2L))
}

distribution_ops <- c(uniform = "OP_UNIFORM", gumbel = "OP_GUMBEL", normal = "OP_NORMAL")

as_key <- function(key, device = NULL) {
  if (is_tensor(key)) {
    check(length(key) == 2 * members_of(key), key, "two numbers or a [2, 1] tensor")
    .Call(ffi_use_key, key)
    # An f32 factor keeps a row from being rounded to its label as it turns into a column.
    return(if (nrow(key) == 2L) key else ag_transpose(ag_mul(key, ag_sum(1))))
  }
  check(are_numbers(key) && length(key) == 2L, key, "two numbers or a [2, 1] tensor")
  if (anyNA(key)) stop_argument("key contains NA")
  .Call(ffi_use_key, ag_tensor(as.double(key), device, "f32"))
}

# A key without members of its own deals one run of numbers out to them.
random_tensor <- function(key, dist, rows, columns, stream = 0L, members = 1L) {
  is_stream <- is_number(stream) && stream >= 0 && stream < 2^32 && stream == trunc(stream)
  check(is_stream, stream, "a whole number from 0, below 2^32")
  shares <- if (members_of(key) == 1) members else 1
  attributes <- list(stream = stream, rows = rows, columns = as.double(columns) * shares)
  values <- engine_op("ag_rand", distribution_ops[[dist]], key, attributes = attributes)
  if (shares == 1) values else to_members(reshaped(values, c(rows, columns, 1, 1, 1, shares)))
}

noise_like <- function(x, dist, key, stream, members = members_of(x)) {
  if (!is.null(key)) {
    return(random_tensor(as_key(key, x$device), dist, nrow(x), ncol(x), stream, members))
  }
  if (is_recording()) {
    stop_engine("R's random numbers are outside the graph; sample with key = ag_key()", "capture")
  }
  sizes <- c(nrow(x), ncol(x), members)
  count <- prod(sizes)
  draws <- if (dist == "normal") stats::rnorm(count) else -log(-log(stats::runif(count)))
  ag_tensor(array(draws, sizes), x$device, "f32")
}

normal_sample <- function(mu, log_std, key, stream) {
  mu <- as_tensor(mu)
  log_std <- checked_log_std(log_std, nrow(mu), ncol(mu))
  noise <- noise_like(mu, "normal", key, stream, max(members_of(mu), members_of(log_std)))
  list(value = ag_add(mu, ag_mul(ag_exp(log_std), noise)), noise = noise, log_std = log_std)
}
