#' Quantize and dequantize vectors
#'
#' These make and read the blocks that GGUF files hold. A row is `n_per_row` adjacent values, and
#' must fill whole blocks: of 256 values for the `_K` types and `iq4_xs`, and of 32 for the others.
#'
#' Without an `imatrix`, `q4_0`, `q4_1`, `q5_0`, `q5_1` and `q8_0` follow the usual rounding rule,
#' and give the bytes that other programs give. Otherwise the scales are searched for the least
#' squared error, so the bytes may differ from another program's, and are read the same way.
#'
#' No type has a table to prepare, so `ggml_quantize_init()` and `ggml_quantize_free()` do nothing.
#'
#' @param type A quantized or plain type: see [ggml_type_name()].
#' @param src,src_data Finite numbers, row after row.
#' @param nrows,n_rows,n_per_row The number of rows, and their length.
#' @param imatrix `NULL`, or `n_per_row` weights on the squared error at each position of a row.
#' @param raw_data A raw vector of blocks.
#' @param n_elements The number of values.
#' @return A raw vector of blocks, or a double vector.
#' @seealso [ag_quantize()], to multiply by quantized weights.
#' @examples
#' x <- rnorm(256)
#' blocks <- quantize_q4_K(x, 1, 256)
#' length(blocks)
#' sd(dequantize_row_q4_K(blocks, 256) - x)
#' @export
ggml_quantize_chunk <- function(type, src, nrows, n_per_row) {
  encode_blocks(type, src, nrows, n_per_row, labels = c("src", "nrows", "n_per_row"))
}

#' @rdname ggml_quantize_chunk
#' @export
ggml_quantize_init <- function(type) {
  ggml_type_name(type)
  invisible()
}

#' @rdname ggml_quantize_chunk
#' @export
ggml_quantize_free <- function() invisible()

# `labels` are the caller's names for the values, the number of rows and their length.
encode_blocks <- function(type, values, rows, length, imatrix = NULL,
                          labels = c("src_data", "n_rows", "n_per_row")) {
  if (is.data.frame(values) || is_tensor(values)) values <- as_plain_matrix(values, labels[1L])
  check(is_numeric_data(values), values, "a numeric vector", labels[1L])
  check(is_count(rows), rows, "positive and whole", labels[2L])
  check_whole_blocks(type, length, labels[3L])
  check_long_enough(values, as.double(rows) * length, labels[1L])
  if (!is.null(imatrix)) {
    is_usable <- is_numeric_data(imatrix) && length(imatrix) == length &&
      all(is.finite(imatrix) & imatrix >= 0)
    check(is_usable, imatrix, sprintf("a numeric vector of %.0f weights, none negative", length))
    imatrix <- as.double(imatrix) / max(imatrix, .Machine$double.xmin)
  }
  .Call(ffi_encode_blocks, type, as.double(values), rows, length, imatrix)
}

decode_blocks <- function(type, raw_data, n_elements) {
  check(is.raw(raw_data), raw_data, "a raw vector")
  check_whole_blocks(type, n_elements, "n_elements")
  check_long_enough(raw_data, n_elements * ggml_type_sizef(type), "raw_data")
  .Call(ffi_decode_blocks, type, raw_data, 0, n_elements)
}

check_whole_blocks <- function(type, count, name) {
  size <- ggml_blck_size(type)
  check(is_count(count), count, "positive and whole", name)
  what <- sprintf("a multiple of %d, the block size of %s", size, ggml_type_name(type))
  check(count %% size == 0, count, what, name)
}

check_long_enough <- function(x, needed, name) {
  if (length(x) < needed) {
    stop_shape("%s is too short: its length is %.0f, and %.0f are needed", name, length(x), needed)
  }
}

quantizer <- function(name) {
  function(src_data, n_rows, n_per_row, imatrix = NULL) {
    encode_blocks(type_named(name), src_data, n_rows, n_per_row, imatrix)
  }
}

dequantizer <- function(name) {
  function(raw_data, n_elements) decode_blocks(type_named(name), raw_data, n_elements)
}

#' @rdname ggml_quantize_chunk
#' @export
quantize_row_q4_0_ref <- function(src_data, n_elements) {
  encode_blocks(GGML_TYPE_Q4_0, src_data, 1, n_elements, labels = c("src_data", "", "n_elements"))
}

# nolint start: object_name_linter.

#' @rdname ggml_quantize_chunk
#' @export
quantize_q4_0 <- quantizer("q4_0")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q4_0 <- dequantizer("q4_0")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q4_1 <- quantizer("q4_1")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q4_1 <- dequantizer("q4_1")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q5_0 <- quantizer("q5_0")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q5_0 <- dequantizer("q5_0")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q5_1 <- quantizer("q5_1")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q5_1 <- dequantizer("q5_1")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q8_0 <- quantizer("q8_0")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q8_0 <- dequantizer("q8_0")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q2_K <- quantizer("q2_K")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q2_K <- dequantizer("q2_K")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q3_K <- quantizer("q3_K")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q3_K <- dequantizer("q3_K")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q4_K <- quantizer("q4_K")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q4_K <- dequantizer("q4_K")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q5_K <- quantizer("q5_K")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q5_K <- dequantizer("q5_K")

#' @rdname ggml_quantize_chunk
#' @export
quantize_q6_K <- quantizer("q6_K")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_q6_K <- dequantizer("q6_K")

#' @rdname ggml_quantize_chunk
#' @export
quantize_iq4_nl <- quantizer("iq4_nl")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_iq4_nl <- dequantizer("iq4_nl")

#' @rdname ggml_quantize_chunk
#' @export
quantize_iq4_xs <- quantizer("iq4_xs")

#' @rdname ggml_quantize_chunk
#' @export
dequantize_row_iq4_xs <- dequantizer("iq4_xs")

# nolint end
