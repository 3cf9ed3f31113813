#' Prioritized sampling
#'
#' An agent learns most from the stored steps that it predicts worst. This sampler draws those more
#' often. It has a *priority* for each *slot*, `0` to `capacity - 1`, and draws a slot in proportion
#' to its *mass*, `priority^alpha`. It stores only the priorities; [ag_replay_buffer()] joins it to
#' the data. A slot without a priority is never drawn. A draw or a change takes time logarithmic in
#' `capacity`.
#'
#' @section Methods:
#' * `$add(slots)` gives slots the largest priority ever set, which starts at 1.
#' * `$update(slots, td_errors)` sets their priorities to `abs(td_errors) + eps`, from the errors of
#'   the predictions.
#' * `$sample(batch, beta = 0.4)` gives `list(idx, weights)`. With the masses laid end to end, it
#'   draws once from each of `batch` equal parts, by one `runif(batch)`. Multiply each draw's loss
#'   by its weight, to make up for drawing some slots more often. The weight is
#'   `(mass / smallest mass)^-beta`, so at most 1.
#' * `$set_alpha(alpha)` recomputes every mass.
#' * `$size()` counts the slots with a priority.
#' * `$priorities()` gives all priorities, with `NA` for none, and `$load_priorities(p)` replaces
#'   them.
#'
#' Those that change the sampler give it invisibly. `$capacity`, `$alpha` and `$eps` can be read.
#'
#' @param capacity The number of slots.
#' @param alpha How much priorities count: 0 draws uniformly.
#' @param eps The least priority that `$update()` gives.
#' @return An environment of class `ag_per_sampler`.
#' @examples
#' sampler <- ag_per_sampler(8)
#' sampler$add(0:2)
#' sampler$update(1, td_errors = 10)
#' sampler$sample(4)
#' @export
ag_per_sampler <- function(capacity, alpha = 0.6, eps = 1e-6) {
  check(is_count(capacity), capacity, "a positive integer")
  check(is_positive(eps), eps, "a positive number")
  check_memory(2 * capacity)
  fields <- list(capacity = as.integer(capacity), eps = as.double(eps))
  self <- object_with_methods(
    "ag_per_sampler", fields, "sampler", sampler_methods, active = "alpha"
  )
  lockBinding("capacity", self)
  lockBinding("eps", self)
  build_sampler(self, rep(NA_real_, capacity), alpha, 1)
  self
}

sampler_methods <- list(
  add = \(self, slots) invisible(add_slots(self, slots)),
  update = \(self, slots, td_errors) update_sampler(self, slots, td_errors),
  sample = \(self, batch, beta = 0.4) sample_by_priority(self, batch, beta),
  set_alpha = \(self, alpha) build_sampler(self, self$priorities(), alpha, largest_priority(self)),
  size = \(self) if (has_tables(self)) sum(!is.na(self$priorities())) else as.integer(self$.filled),
  priorities = \(self) if (has_tables(self)) priorities_in_tables(self) else self$.priorities,
  load_priorities = \(self, p) load_priorities(self, p),
  alpha = \(self, value) if (missing(value)) self$.alpha else self$set_alpha(value)
)

# The tree is on the host, until a recording needs it in tensors: see R/ag-priority-tables.R.
uses_tables <- function(sampler) has_tables(sampler) || is_recording()

add_slots <- function(sampler, slots) {
  if (uses_tables(sampler)) {
    set_in_tables(sampler, slots)
  } else {
    .Call(ffi_sampler_add, sampler, slots)
  }
  sampler
}

sample_by_priority <- function(sampler, batch, beta) {
  if (uses_tables(sampler)) {
    draw_from_tables(sampler, batch, beta)
  } else {
    .Call(ffi_sampler_sample, sampler, batch, beta)
  }
}

# Sets every field that starts with a dot: see src/r/priorities.c.
build_sampler <- function(sampler, priorities, alpha, largest) {
  check(is_number(alpha) && is.finite(alpha) && alpha >= 0, alpha, "a number of at least 0")
  .Call(ffi_sampler_build, sampler, priorities, as.double(alpha), largest)
  if (has_tables(sampler)) {
    Map(\(table, values) table$data <- values, tables_of(sampler), table_values(sampler))
  }
  invisible(sampler)
}

update_sampler <- function(sampler, slots, td_errors) {
  if (uses_tables(sampler)) {
    set_in_tables(sampler, slots, td_errors)
  } else {
    .Call(ffi_sampler_update, sampler, slots, td_errors)
  }
  invisible(sampler)
}

load_priorities <- function(sampler, p, largest = NULL) {
  fits <- is_numeric_data(p) && length(p) == sampler$capacity
  check(fits, p, sprintf("a numeric vector of length capacity (%d)", sampler$capacity))
  p <- as.double(p)
  given <- p[!is.na(p) | is.nan(p)]
  bad <- given[!(is.finite(given) & given > 0)]
  check(length(bad) == 0L, bad[1L], "positive and finite, or NA", "the priorities in p")
  known <- c(given, largest)
  build_sampler(sampler, p, sampler$alpha, if (length(known) > 0L) max(known) else 1)
}

#' @export
print.ag_per_sampler <- function(x, ...) {
  cat(sprintf(
    "<ag_per_sampler> %d / %d slots, alpha %g, eps %g\n", x$size(), x$capacity, x$alpha, x$eps
  ))
  invisible(x)
}
