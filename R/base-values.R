# Small things that R itself lacks.

`%||%` <- function(x, fallback) if (is.null(x)) fallback else x

last_of <- function(x) x[[length(x)]]

# Each element's name, or else its position.
parameter_labels <- function(params, positions = seq_along(params)) {
  labels <- names(params) %||% character(length(params))
  is_unnamed <- !nzchar(labels)
  labels[is_unnamed] <- positions[is_unnamed]
  labels
}

# The engine calls this as its tensors pile up: R cannot see how large they are.
collect_garbage <- function(fully, unused) gc(verbose = FALSE, full = fully)

# The runs of `size` rows that cover `rows`. A last one of fewer than `least` joins the one before.
batches_of <- function(rows, size, least = 1L) {
  ends <- batch_ends(length(rows), size, least)
  Map(\(start, end) rows[start:end], c(0, ends)[seq_along(ends)] + 1, ends)
}

batch_ends <- function(count, size, least = 1L) {
  c(seq_len(max(0, count - least) %/% size) * as.double(size), if (count > 0) count)
}

dense_strides <- function(sizes) cumprod(c(1, sizes[-length(sizes)]))

# Of each element of a `window` with sizes and strides, counted from its first.
element_positions <- function(window) {
  steps <- Map(\(size, stride) (seq_len(size) - 1) * stride, window$sizes, window$strides)
  Reduce(\(before, step) c(outer(before, step, `+`)), steps)
}
