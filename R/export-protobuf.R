# Writing ONNX's messages in the wire format of protocol buffers.

# The numbers that onnx.proto gives the fields in use.
onnx_field_numbers <- list(
  model = c(
    ir_version = 1, producer_name = 2, producer_version = 3, doc_string = 6, graph = 7,
    opset_import = 8
  ),
  opset = c(domain = 1, version = 2),
  graph = c(node = 1, name = 2, initializer = 5, input = 11, output = 12),
  node = c(input = 1, output = 2, op_type = 4, attribute = 5),
  attribute = c(name = 1, i = 3, s = 4, ints = 8, type = 20),
  tensor = c(dims = 1, data_type = 2, name = 8, raw_data = 9),
  value_info = c(name = 1, type = 2),
  type = c(tensor_type = 1),
  tensor_type = c(elem_type = 1, shape = 2),
  shape = c(dim = 1),
  dimension = c(dim_value = 1, dim_param = 2)
)

onnx_element_types <- c(float = 1, int64 = 7)

# `x` is not negative.
varint_bytes <- function(x) {
  if (x < 128) as.raw(x) else c(as.raw(x %% 128 + 128), varint_bytes(x %/% 128))
}

# A whole number, a string, or the bytes of a message.
field_bytes <- function(value, number) {
  if (is.numeric(value)) {
    return(c(varint_bytes(8 * number), varint_bytes(value)))
  }
  if (is.character(value)) value <- charToRaw(value)
  c(varint_bytes(8 * number + 2), varint_bytes(length(value)), value)
}

# A field with several values is repeated.
message_bytes <- function(.message, ...) {
  fields <- list(...)
  parts <- Map(function(values, number) {
    lapply(if (is.raw(values)) list(values) else values, field_bytes, number)
  }, fields, onnx_field_numbers[[.message]][names(fields)])
  c(raw(), unlist(parts, use.names = FALSE))
}

attribute_bytes <- function(value, name) {
  if (is.character(value)) {
    message_bytes("attribute", name = name, s = value, type = 3)
  } else if (length(value) == 1L) {
    message_bytes("attribute", name = name, i = value, type = 2)
  } else {
    message_bytes("attribute", name = name, ints = value, type = 7)
  }
}

tensor_bytes <- function(name, values, dims, type) {
  data <- if (type == "float") {
    writeBin(as.double(values), raw(), size = 4L, endian = "little")
  } else {
    as.raw(outer(256^(0:7), values, \(unit, value) floor(value / unit) %% 256))
  }
  message_bytes(
    "tensor",
    dims = dims, data_type = onnx_element_types[[type]], name = name, raw_data = data
  )
}

# `sizes` are amounts. One that grows with the batch has a name in place of a value.
value_info_bytes <- function(name, sizes) {
  dims <- Map(sizes["fixed", ], sizes["per_sample", ], f = function(fixed, per_sample) {
    if (per_sample == 0) {
      return(message_bytes("dimension", dim_value = fixed))
    }
    label <- sprintf("%.0f*batch%+.0f", per_sample, fixed)
    message_bytes("dimension", dim_param = if (per_sample == 1 && fixed == 0) "batch" else label)
  })
  shape <- message_bytes("shape", dim = dims)
  type <- message_bytes("tensor_type", elem_type = onnx_element_types[["float"]], shape = shape)
  message_bytes("value_info", name = name, type = message_bytes("type", tensor_type = type))
}
