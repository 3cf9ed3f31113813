# The parts of the node `a` in another type, as a function of a run.
conversion <- function(a, type) {
  names <- c(a$type$name, type$name)
  are_integers <- names %in% integer_types
  if (type$is_quantized) stop_argument("a graph cannot quantize: use ggml_quantize_chunk()")
  if ("f64" %in% names && (any(are_integers) || names[1L] == names[2L])) {
    stop_argument("a graph computes in F32, so it converts F64 only to and from F32, F16 and BF16")
  }
  function(run) {
    parts <- all_parts(read_parts(a, run), type)
    if (names[1L] == names[2L]) parts else lapply(parts, rounded_to, type)
  }
}

#' Copy, convert and index low-level tensors
#'
#' `ggml_cont()` and `ggml_dup()` make a contiguous copy, and `ggml_cast()` one of another type;
#' fractions are cut off. `ggml_cpy()` writes `a` into the storage of `b`, in its type, and stands
#' for `b`. `ggml_set()` gives a copy of `a` with `b` written into the view that the strides and
#' offset describe.
#'
#' In R's terms, `ggml_get_rows()` is `a[, b + 1]`, and `ggml_set_rows()` does `a[, c + 1] <- b` in
#' the storage of `a`. `ggml_scatter_elements()` is ONNX's ScatterElements. An index out of range is
#' an error when the graph is computed, and leaves the graph's inputs as they were.
#'
#' A graph that writes to a part of a tensor passes over all of it. For a large table that changes
#' by a few columns, use [ag_buffer()].
#'
#' @inheritParams ggml_add
#' @param a The tensor to copy or to read; in the `ggml_set` functions, the one that is changed.
#' @param b In `ggml_cpy()` the target, in `ggml_get_rows()` the indices, and else the new values.
#' @param data,updates The tensor to copy, and the values to put in the copy at `indices`.
#' @param c,indices I32 or I64 tensors, counted from 0; so is `b` in `ggml_get_rows()`.
#' @param type A `GGML_TYPE_` constant.
#' @param nb1,nb2,nb3 The view's strides: the bytes from one position to the next along axes 1 to 3.
#' @param offset The bytes from the start of `a` to the view.
#' @param reduction 0 replaces, and 1 adds.
#' @param axis An axis, counted from 0.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' count <- ggml_new_f32(ctx, 0)
#' step <- ggml_build_forward_expand(ctx, ggml_cpy(ctx, ggml_scale_bias(ctx, count, 1, 1), count))
#' for (i in 1:3) ggml_graph_compute(ctx, step)
#' ggml_get_f32(count)
#' @export
ggml_cpy <- function(ctx, a, b) {
  a <- node_in(a)
  b <- movable_in(b)
  require_shapes(a$count == b$count, "both need the same number of elements", a, b)
  in_place(new_op(ctx, list(a, b), conversion(a, b$type), b$sizes, b$type), b)
}

#' @rdname ggml_cpy
#' @export
ggml_cont <- function(ctx, a) moved(ctx, list(movable_in(a)), identity)

#' @rdname ggml_cpy
#' @export
ggml_dup <- function(ctx, a) ggml_cont(ctx, a)

#' @rdname ggml_cpy
#' @export
ggml_dup_inplace <- function(ctx, a) in_place(ggml_dup(ctx, a))

#' @rdname ggml_cpy
#' @export
ggml_cast <- function(ctx, a, type) {
  a <- node_in(a)
  type <- element_type(type)
  check_blocks(type, a$sizes)
  new_op(ctx, list(a), conversion(a, type), a$sizes, type)
}

#' @rdname ggml_cpy
#' @export
ggml_cast_numeric <- function(ctx, a, type) ggml_cast(ctx, a, type)

set_window <- function(ctx, a, b, offset, ...) {
  a <- movable_in(a)
  b <- movable_in(b)
  window <- window_in_bytes(a$type, b$sizes, offset, ...)
  require_window(window, a)
  moved(ctx, list(a, b), \(x, y) written_through(x, y, window))
}

#' @rdname ggml_cpy
#' @export
ggml_set <- function(ctx, a, b, nb1, nb2, nb3, offset) set_window(ctx, a, b, offset, nb1, nb2, nb3)

#' @rdname ggml_cpy
#' @export
ggml_set_1d <- function(ctx, a, b, offset) ggml_set_2d(ctx, a, b, ggml_tensor_nb(a)[2L], offset)

#' @rdname ggml_cpy
#' @export
ggml_set_2d <- function(ctx, a, b, nb1, offset) {
  ggml_set(ctx, a, b, nb1, ggml_tensor_nb(a)[3L], ggml_tensor_nb(a)[4L], offset)
}

#' @rdname ggml_cpy
#' @export
ggml_get_rows <- function(ctx, a, b) {
  a <- if (node_in(a)$type$is_quantized) node_in(a) else movable_in(a)
  b <- index_in(b)
  is_shared <- has_sizes(a, NA, NA)
  fits <- b$sizes[5L] == 1 && (is_shared || has_sizes(a, NA, NA, b$sizes[2:4]))
  require_shapes(fits, "a must be a matrix, or have one for each column of b", a, b)
  type <- if (holds_integers(a$type)) a$type else f32_type()
  new_op(ctx, list(a, b), sizes = c(a$sizes[1L], b$sizes[1:4]), type = type, function(run) {
    index <- read_positions(b, run, a$sizes[2L])
    index <- reshaped(index, c(1, if (is_shared) b$count else b$sizes[1:4]))
    lapply(read_parts(a, run), gathered, index, 2L)
  })
}

# For each position up to `length`, which element of that column of `index` is the last to name it,
# counted from 1; 0 if none does. Sorting is stable, so that is the last of a run of equals.
# Sorts and scatters work on reals, so numbers beyond `limit` go through them in two pieces.
last_writers <- function(index, length, limit = 2^24) {
  count <- sizes_of(index)[1L]
  index <- as_integers(index)
  order <- argsort_columns(if (length > limit) integer_remainder(index, limit) else index)
  if (length > limit) {
    order <- gathered(order, argsort_columns(gathered(index, order, 1L) %./% limit), 1L)
  }
  sorted <- gathered(index, order, 1L)
  following <- sliced(framed(sorted, 1L, 0, 1, fill = integer_constant(-1)), 1L, 1, count)
  writers <- ag_where(sorted %.==% following, 0, order %.+% 1)
  (if (count > limit) scatter_integers else scatter_added)(writers, sorted, 1L, length)
}

# `x` with the slices of `y` that `writers` picks along `axis`.
overwritten <- function(x, y, writers, axis) ag_where(writers, gathered(y, writers %.-% 1, axis), x)

#' @rdname ggml_cpy
#' @export
ggml_set_rows <- function(ctx, a, b, c) {
  a <- movable_in(a)
  b <- movable_in(b)
  index <- index_in(c)
  fits <- has_sizes(b, a$sizes[1L], index$sizes[1L], a$sizes[3:4]) && a$sizes[5L] == 1 &&
    all(c(a$sizes[3:4], 1, 1) %% index$sizes[2:5] == 0)
  require_shapes(fits, "b must have columns like a's, one for each of c", a = a, b = b, c = index)
  read_columns <- conversion(b, a$type)
  in_place(new_op(ctx, list(b, index, a), sizes = a$sizes, type = a$type, function(run) {
    writers <- last_writers(read_positions(index, run, a$sizes[2L]), a$sizes[2L])
    writers <- expanded(tiled(writers, a$sizes[2:4]), a$sizes[2:4])
    writers <- reshaped(writers, c(1, a$sizes[2:4]))
    Map(overwritten, read_parts(a, run), read_columns(run), list(writers), 2L)
  }), a)
}

#' @rdname ggml_cpy
#' @export
ggml_scatter_elements <- function(ctx, data, updates, indices, reduction = 0L, axis = 0L) {
  as_codes(0:1, "0 or 1", reduction)
  axis <- as_codes(0:4, "from 0 to 4", axis) + 1
  data <- float_in(data)
  updates <- float_in(updates)
  indices <- index_in(indices)
  fits <- c(updates$sizes == indices$sizes, (updates$sizes <= data$sizes)[-axis])
  rule <- "updates and indices must be alike, and fit in data"
  require_shapes(fits, rule, data, updates, indices)
  length <- data$sizes[axis]
  strides <- dense_strides(data$sizes)
  new_op(ctx, list(data, updates, indices), sizes = data$sizes, type = data$type, function(run) {
    index <- flattened(read_positions(indices, run, length, first = -length))
    others <- element_positions(window_on(updates$sizes, replace(strides, axis, 0)))
    index <- (integer_remainder(index, length) %.*% strides[axis]) %.+% integer_constant(others)
    x <- flattened(read_value(data, run))
    y <- flattened(read_value(updates, run))
    list(rounded_to(type = data$type, if (reduction == 1) {
      x + scatter_added(y, index, 1L, data$count)
    } else {
      overwritten(x, y, last_writers(index, data$count), 1L)
    }))
  })
}
