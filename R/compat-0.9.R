# Objects that release 0.9.0 put in saveRDS() files hold closures, which call the package's private
# functions by name. These are the names that nothing else needs any more.

# The step itself now warns.
warn_if_parted <- function(params, grads) NULL

check_has_statistics <- function(model) NULL

calibration_batches <- function(source, rows, batch_size) {
  calibration_sample(list(x1 = source), rows, batch_size)
}

# Such a scheduler keeps its count in a plain field.
advance_schedule <- function(self, calls) {
  counter <- scheduler_types[[self$.type]]$counter
  self[[counter]] <- apply_schedule(self, check_steps(self[[counter]], 0, counter) + calls)
  self$optimizer$lr
}
