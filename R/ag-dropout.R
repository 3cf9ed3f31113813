#' Dropout
#'
#' While training, zeroes each element with probability `rate` and divides the rest by `1 - rate`.
#' After [ag_eval()] it passes its input through. [set.seed()] repeats its choices, and each replay
#' of a captured function makes new ones.
#'
#' @param rate A number in `[0, 1)`. The field `$rate` can be assigned.
#' @return A layer.
#' @examples
#' ag_dropout(0.5)$forward(matrix(1, 2, 4))
#' @export
ag_dropout <- function(rate) {
  new_layer("ag_dropout", "dropout", dropout_methods, list(rate = check_rate(rate)))
}

dropout_methods <- list(forward = \(self, x) if (self$training) drop_out(x, self$rate) else x)

check_rate <- function(rate, name = "rate") {
  check(is_number(rate) && rate >= 0 && rate < 1, rate, "in [0, 1)", name)
}

# Uniform numbers, on the device of the tensor `like`.
uniform_like <- function(like, rows = nrow(like), columns = ncol(like),
                         members = members_of(like)) {
  if (is_recording()) {
    return(random_tensor(ag_key(), "uniform", rows, columns, members = members))
  }
  sizes <- c(rows, columns, members)
  ag_tensor(array(stats::runif(prod(sizes)), sizes), like$device, "f32")
}

drop_out <- function(x, rate) {
  if (check_rate(rate) == 0) {
    return(x)
  }
  x <- as_tensor(x)
  ag_where(uniform_like(x) > rate, ag_scale(x, 1 / (1 - rate)), 0)
}
