# The plain numbers of safetensors files and PyTorch checkpoints, by our names for their dtypes.

# The value of each byte. `nan` and `infinite` list the bytes that are no ordinary number.
float8_values <- function(fraction_bits, bias, nan, infinite = NULL) {
  exponent <- 0:127 %/% 2^fraction_bits
  fraction <- 0:127 %% 2^fraction_bits / 2^fraction_bits
  size <- ((exponent > 0) + fraction) * 2^(pmax(exponent, 1) - bias)
  size[infinite + 1] <- Inf
  replace(c(size, -size), nan + 1, NaN)
}

float8_types <- list(
  f8_e4m3 = float8_values(3, 7, nan = c(127, 255)),
  f8_e5m2 = float8_values(2, 15, nan = c(125:127, 253:255), infinite = 124),
  f8_e4m3fnuz = float8_values(3, 8, nan = 128),
  f8_e5m2fnuz = float8_values(2, 16, nan = 128),
  f8_e8m0 = c(2^(-127:127), NaN)
)

readable_dtypes <- function() c(.Call(ffi_element_names), names(float8_types))

# A name's first number counts the bits.
dtype_bytes <- function(dtype) {
  as.double(sub("^[a-z]+([0-9]+).*", "\\1", sub("bool", "u8", dtype))) / 8
}

# `count` elements from a byte `offset` of a raw vector or an open file.
decode_elements <- function(dtype, source, offset, count) {
  if (dtype %in% names(float8_types)) {
    return(float8_types[[dtype]][decode_elements("u8", source, offset, count) + 1L])
  }
  type <- match(dtype, .Call(ffi_element_names)) - 1L
  .Call(ffi_decode_elements, type, source, offset, count * dtype_bytes(dtype))
}
