# Checks of the shapes and windows that users give to convolutions, pools and upsampling.

# `axes` is how many may follow the channels.
as_in_shape <- function(in_shape, axes = 1:2) {
  what <- c("two positive whole numbers, c(C, L)", "three positive whole numbers, c(C, H, W)")
  check(are_counts(in_shape, axes + 1L), in_shape, paste(what[axes], collapse = ", or "))
  as.integer(in_shape)
}

# One whole number for each of 1 or 2 `axes`.
per_axis <- function(x, axes, least = 1L, name = users_name(x)) {
  what <- c("a whole number", "one or two whole numbers")[axes]
  check(are_counts(x, seq_len(axes), least), x, sprintf("%s of at least %d", what, least), name)
  rep_len(as.integer(x), axes)
}

as_padding <- function(padding, axes, may_be_causal = FALSE) {
  words <- c("valid", "same", if (may_be_causal && axes == 1L) "causal")
  if (is.character(padding)) one_of(padding, words) else per_axis(padding, axes, least = 0L)
}

# More would give windows of nothing but padding.
as_pool_padding <- function(padding, size) {
  given <- as_padding(padding, length(size))
  check(is.character(given) || all(2 * given <= size), padding, "at most half of the window")
  given
}

as_output_padding <- function(output_padding, stride) {
  given <- per_axis(output_padding, 2L, least = 0L)
  check(all(given < stride), output_padding, sprintf("below the stride, %s", extent_text(stride)))
  given
}

checked_window <- function(window) {
  span <- window_span(window$kernel_size, window$dilation)
  counts <- c(prod(window$out_size), prod(window$in_shape), span)
  if (any(window$out_size < 1) || max(counts) > .Machine$integer.max) {
    stop_shape(
      "the output would be %s, from an input of %s with a kernel_size of %s",
      extent_text(window$out_size), extent_text(window$in_shape[-1L]),
      extent_text(window$kernel_size)
    )
  }
  window[c("padding", "out_size")] <- lapply(window[c("padding", "out_size")], as.integer)
  window
}

# What a layer with that window says of itself.
with_out_shape <- function(window, out_channels = window$in_shape[1L]) {
  out_shape <- as.integer(c(out_channels, window$out_size))
  c(window, list(out_shape = out_shape, out_features = as.integer(prod(out_shape))))
}

# As as_tensor(), but an error has the user's name for `x`.
as_operand <- function(x, name = users_name(x)) {
  if (is_tensor(x)) x else ag_tensor(as_plain_data(x, name))
}

# `x` as a tensor whose columns have that `shape`.
as_samples <- function(x, shape) {
  x <- as_operand(x)
  if (nrow(x) != prod(shape) || ncol(x) == 0L) {
    text <- "x must have a sample of %s in each column, so %.0f rows, but is %s"
    stop_shape(text, extent_text(shape), prod(shape), shape_text(x))
  }
  x
}

# A padding mask as a tensor [positions, batch] that is 1 where there is data.
as_padding_mask <- function(mask, positions, batch, name = users_name(mask)) {
  if (is.null(mask)) {
    return(NULL)
  }
  flags <- if (is_tensor(mask)) mask else as_plain_data(mask, name)
  if (nrow(flags) != positions || ncol(flags) != batch) {
    text <- "%s must have a row for each position and a column for each sample, %.0fx%.0f, not %s"
    stop_shape(text, name, positions, batch, shape_text(flags))
  }
  check(is_tensor(mask) || all(flags %in% 0:1), mask, "TRUE and FALSE, or 1 and 0", name)
  as_tensor(flags) != 0
}
