#' Tables that stay on the device
#'
#' A buffer is a `[rows, capacity]` table that stays on the device, so that data need not be sent
#' there for every step. It starts as zeros, has no gradient, and moves to the current device when
#' it is used. It is changed in place, and every name for it sees the change.
#'
#' Each item is a column. `ag_buffer_write()` and `ag_buffer_read()` copy adjacent columns from and
#' to R. `ag_set_rows()` and `ag_get_rows()` write and read any **columns**, despite their names,
#' and can be used in a [captured function][ag_capture]. Reads and writes take effect in the order
#' they are made.
#'
#' On a GPU a buffer may take 85% of the free memory, and at most 4 GB. If it has over 2^24 columns,
#' give a captured function its indices as R integers. Doubles become single precision there, which
#' cannot hold such numbers exactly.
#'
#' @param rows,capacity The table's sizes, which are also its fields `$rows` and `$capacity`.
#' @param dtype Only `"f32"`. The default CPU device stores doubles all the same.
#' @param buf A buffer.
#' @param data A numeric matrix with `rows` rows.
#' @param col_offset The first column, counted from 0. Writes never wrap around.
#' @param k The number of columns; by default, all the rest.
#' @param idx Columns, counted from 0: a vector or a tensor. Indices that are on a GPU or in a
#'   recording cannot be checked, so one that is out of range is *clamped*: it becomes the nearest
#'   valid one.
#' @param x A `[rows, length(idx)]` tensor or matrix.
#' @return `ag_buffer()` gives a buffer, `ag_buffer_read()` a matrix and `ag_get_rows()` a tensor.
#'   The writers give `buf` invisibly. `ag_buffer_free()` releases the memory without waiting for
#'   the garbage collector.
#' @examples
#' memory <- ag_buffer(2, 100)
#' ag_buffer_write(memory, matrix(1:6, 2), col_offset = 0)
#' ag_get_rows(memory, c(2, 0))
#' @export
ag_buffer <- function(rows, capacity, dtype = "f32") {
  check(identical(dtype, "f32"), dtype, "\"f32\"")
  .Call(ffi_buffer, rows, capacity)
}

#' @rdname ag_buffer
#' @export
ag_buffer_write <- function(buf, data, col_offset) {
  invisible(.Call(ffi_buffer_write, buf, data, col_offset))
}

#' @rdname ag_buffer
#' @export
ag_buffer_read <- function(buf, col_offset = 0, k = buf$capacity - col_offset) {
  .Call(ffi_buffer_read, buf, col_offset, if (!missing(k)) k)
}

#' @rdname ag_buffer
#' @export
ag_get_rows <- function(buf, idx) .Call(ffi_get_rows, buf, idx)

#' @rdname ag_buffer
#' @export
ag_set_rows <- function(buf, idx, x) invisible(.Call(ffi_set_rows, buf, idx, x))

#' @rdname ag_buffer
#' @export
ag_buffer_free <- function(buf) invisible(.Call(ffi_buffer_free, buf, TRUE))

#' @export
dim.ag_buffer <- function(x) .Call(ffi_dim, x)

#' @export
`$.ag_buffer` <- function(x, name) {
  switch(name,
    rows = nrow(x),
    capacity = ncol(x),
    dtype = "f32",
    core = buffer_core(x)
  )
}

#' @export
`$<-.ag_buffer` <- function(x, name, value) { # nolint: object_name_linter.
  stop_argument("a buffer's field %s cannot be set; write with ag_buffer_write()", quoted(name))
}

#' @export
print.ag_buffer <- function(x, ...) {
  state <- .Call(ffi_buffer_state, x, TRUE)
  where <- if (state$is_freed) "freed" else if (is.null(state$address)) "host" else "device"
  cat(sprintf("<ag_buffer> %d x %d f32 (%s)\n", nrow(x), ncol(x), where))
  invisible(x)
}

buffer_core <- function(buf) {
  live_view(
    buffer = function() buf,
    gen = function() .Call(ffi_buffer_state, buf, FALSE)$generation,
    ptr = function() .Call(ffi_buffer_state, buf, FALSE)$address
  )
}
