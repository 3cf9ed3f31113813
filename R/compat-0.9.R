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

# A layer's fields are now guarded as any other is.
watched <- function(layer, field) layer[[field]]

sample_released_memory <- function(memory, arguments) {
  sample_slots(memory, arguments[[1L]], arguments[[2L]])
}

# A model holds the `forward` of its recurrent layers, which went through time in R.
split_rows <- function(x, count) {
  rows <- nrow(x) / count
  lapply(rows * (seq_len(count) - 1), \(start) ag_slice_rows(x, start, rows))
}

project_steps <- function(x, weight, bias, step) {
  split_rows(by_columns_of(x, step$input[2L], \(x) dense(weight, x, bias)), step$input[1L])
}

zero_state <- function(x, step, parts) checked_state(NULL, parts, step$config$units, ncol(x))

recurrent_output <- function(states, step) {
  if (isTRUE(step$config$return_sequences)) stack_rows(states) else last_of(states)
}

# The tables of its attention layers have each angle twice.
rotate_pairs <- function(x, w) {
  once <- \(table) t(ag_slice_rows(ag_reshape(table, 2, -1), 0, 1))
  rotate_samples(x, lapply(w[c("cosines", "sines")], once))
}

# Its convolutions and pools passed the parts of a window one by one.
convolve <- function(x, weight, bias, in_shape, kernel_size, stride, padding, dilation, out_size,
                     activation = NULL) {
  window <- mget(c("in_shape", "kernel_size", "stride", "padding", "dilation", "out_size"))
  convolve_columns(x, weight, bias, window, activation)
}

max_pool <- function(x, in_shape, size, stride) {
  window_maxima(x, pooling_window(in_shape, size, stride, 0L))
}

row_moments <- function(x) channel_moments(x)

window_counts <- function(sizes, window, strides) count_windows(sizes, window, strides)

column_means <- function(x) ag_mean(x, dim = 2)

column_maxima <- function(x) ag_gather(x, ag_argmax(ag_where(x == x, x, Inf), as_tensor = TRUE))
