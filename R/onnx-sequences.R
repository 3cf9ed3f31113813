# ONNX's sequences, which exporters write for Python's lists. One is a value that has other values
# as its `parts`, and never reaches the engine.

sequence_value <- function(parts) {
  list2env(list(type = "sequence", parts = parts), parent = emptyenv())
}

sequence_parts <- function(x) {
  if (x$type != "sequence") stop_argument("its first input must be a sequence")
  x$parts
}

# From 1. A negative `position` counts back from the end, and `extra` more are allowed beyond it.
sequence_place <- function(x, position, extra = 0) {
  count <- length(sequence_parts(x))
  at <- one_number(position)
  if (at < -count || at >= count + extra) {
    stop_argument("position %.0f is outside a sequence of %d", at, count)
  }
  at + count * (at < 0) + 1
}

# Joins the `parts` along a new `axis`.
value_stacked <- function(parts, axis) {
  value_joined(lapply(parts, \(x) value_reshaped(x, append(x$shape, 1, axis - 1L))), axis)
}

sequence_operators <- list(
  SequenceEmpty = function(dtype = NULL) sequence_value(list()),
  SequenceConstruct = function(...) sequence_value(list(...)),
  SequenceLength = function(x) as_value(length(sequence_parts(x)), "int64"),
  SequenceAt = function(x, position) x$parts[[sequence_place(x, position)]],
  SequenceErase = function(x, position = as_value(-1)) {
    sequence_value(x$parts[-sequence_place(x, position)])
  },
  SequenceInsert = function(x, part, position = as_value(length(x$parts))) {
    sequence_value(append(x$parts, part, sequence_place(x, position, 1) - 1))
  },
  ConcatFromSequence = function(x, axis, new_axis = 0) {
    if (length(sequence_parts(x)) == 0L) stop_shape("the sequence is empty")
    axis <- axis_in(axis, rank_of(x$parts[[1L]]) + (new_axis != 0))
    if (new_axis) value_stacked(x$parts, axis) else value_joined(x$parts, axis)
  },
  SplitToSequence = function(x, split = NULL, axis = 0, keepdims = 1) {
    size <- x$shape[along <- axis_in(axis, rank_of(x))]
    sizes <- numbers_of(split) %||% 1
    if (is.null(split) || rank_of(split) == 0L) {
      spend_on_steps(count <- ceiling(size / check(sizes >= 1, sizes, "positive", "split")))
      sizes <- diff(pmin(0:count * sizes, size))
    }
    parts <- shape_operators$Split(x, sizes, axis, outputs = length(sizes))
    if (is.null(split) && !keepdims) parts <- lapply(parts, value_reshaped, x$shape[-along])
    sequence_value(parts)
  }
)
