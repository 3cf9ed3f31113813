#' Quantized weights
#'
#' Quantizing saves memory by rounding weights to a few levels. A quantized tensor takes 9 (`q8_0`)
#' or 5 (`q4_0`) bits for each weight, on every device. As the left operand of [ag_matmul()] it is
#' multiplied as it is, and the other operand keeps its full precision. Any other op, and the
#' gradient that passes back through the product, works on a temporary copy in floating point. It
#' cannot be changed or trained; `ag_param(x)` is a copy that can.
#'
#' @param x A matrix or tensor `[out, in]`, with a multiple of 32 columns.
#' @param type `"q8_0"` or `"q4_0"`.
#' @return An `ag_tensor` on the current device, whose `$dtype` is `type`.
#' @seealso [gguf_tensor()], for the weights in a GGUF file.
#' @examples
#' layer <- ag_linear(64, 3)
#' weight <- ag_quantize(layer$W)
#' x <- matrix(rnorm(64), 64)
#' cbind(as.matrix(ag_matmul(weight, x)), as.matrix(layer$forward(x)))
#' @export
ag_quantize <- function(x, type = c("q8_0", "q4_0")) {
  type <- type_named(one_of(type, c("q8_0", "q4_0")))
  x <- as_plain_matrix(x, "x")
  bytes <- encode_blocks(type, t(x), nrow(x), ncol(x), labels = c("x", "nrow(x)", "ncol(x)"))
  quantized_tensor(bytes, type, ncol(x), nrow(x))
}

# `bytes` has `ne1` rows of `ne0` values. The tensor is `[ne1, ne0]`, as a layer's weight is.
quantized_tensor <- function(bytes, type, ne0, ne1) {
  check(is_count(ne1), ne1, "positive and whole")
  check_whole_blocks(type, ne0, "ne0")
  check_long_enough(bytes, ggml_type_sizef(type) * ne0 * ne1, "bytes")
  .Call(ffi_quantized_tensor, type, bytes, 0, as.integer(c(ne1, ne0)))
}
