#' Tensor types
#'
#' A quantized type stores values in blocks. A type is known by its number in GGUF files. These have
#' a number and no constant: q5_0 6, q5_1 7, iq4_nl 20, iq4_xs 23, i8 24, i16 25, mxfp4 39.
#'
#' @param type A `GGML_TYPE_` constant or another type's number.
#' @return `ggml_type_size()` gives the bytes of a block, `ggml_blck_size()` its number of values,
#'   and `ggml_type_sizef()` the bytes for each value. `ggml_quant_block_info()` gives a list of
#'   `type_name`, `type_size`, `block_size` and `is_quantized`.
#' @seealso [ggml_quantize_chunk()]
#' @examples
#' ggml_type_name(GGML_TYPE_Q4_K)
#' 8 * ggml_type_sizef(GGML_TYPE_Q4_K)
#' @export
ggml_type_name <- function(type) block_type(type)$type_name

#' @rdname ggml_type_name
#' @export
ggml_type_size <- function(type) as.double(block_type(type)$type_size)

#' @rdname ggml_type_name
#' @export
ggml_blck_size <- function(type) as.double(block_type(type)$block_size)

#' @rdname ggml_type_name
#' @export
ggml_type_sizef <- function(type) ggml_type_size(type) / ggml_blck_size(type)

#' @rdname ggml_type_name
#' @export
ggml_is_quantized <- function(type) ggml_blck_size(type) > 1L

#' @rdname ggml_type_name
#' @export
ggml_quantize_requires_imatrix <- function(type) block_type(type)$needs_importance

#' @rdname ggml_type_name
#' @export
ggml_quant_block_info <- function(type) {
  sizes <- block_type(type)[c("type_name", "type_size", "block_size")]
  c(sizes, is_quantized = ggml_is_quantized(type))
}

# A row of the table in src/formats/blocks.c.
block_type <- function(type) {
  table <- .Call(ffi_block_types)
  is_known <- is_count(type, 0) && !is.na(table$type_name[type + 1])
  check(is_known, type, "a GGML_TYPE_ constant or another type's number")
  lapply(table, `[[`, type + 1)
}

type_named <- function(name) match(name, .Call(ffi_block_types)$type_name) - 1L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_F16 <- 1L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q4_0 <- 2L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q4_1 <- 3L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q8_0 <- 8L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q2_K <- 10L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q3_K <- 11L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q4_K <- 12L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q5_K <- 13L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_Q6_K <- 14L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_I32 <- 26L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_I64 <- 27L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_F64 <- 28L

#' @rdname ggml_type_name
#' @format NULL
#' @export
GGML_TYPE_BF16 <- 30L

multiplies_quantized <- function(type) type %in% c(GGML_TYPE_Q8_0, GGML_TYPE_Q4_0)
