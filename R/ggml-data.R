#' The data of low-level tensors
#'
#' Data goes in and out as a flat vector, first axis fastest, on any back end; a transposed or
#' strided view gives its own elements in its own order. `ggml_backend_tensor_set_data()` converts
#' to the tensor's type and may write just a part. A quantized tensor takes the raw bytes of its
#' blocks, and gives their values. `ggml_set_f32()` and the like need a tensor of the type in their
#' name, and a value for every element. `ggml_cpu_add()` and `ggml_cpu_mul()` compute at once.
#'
#' @param tensor,dst,src,a,b Tensors: see [ggml_new_tensor()]. `ggml_backend_tensor_get_data()` also
#'   reads a model's weights.
#' @param data The numbers to write.
#' @param value One number; `ggml_tensor_set_f32_scalar()` fills the tensor with it.
#' @param offset Where to start, in bytes.
#' @param n_elements How many to read; by default, all the rest.
#' @param i0,i1,i2,i3 An element's position, counted from 0.
#' @return The readers give integers for I32, and otherwise doubles.
#' @examples
#' x <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 2, 3)
#' ggml_set_f32(x, 1:6)
#' ggml_backend_tensor_get_data(x, offset = 8)
#' @export
ggml_set_f32 <- function(tensor, data) set_all(tensor, data, "f32")

set_all <- function(tensor, data, type = node_in(tensor)$type$name) {
  count <- typed_in(tensor, type, "tensor")$count
  if (is.object(data)) data <- as_plain_matrix(data, users_name(data))
  if (length(data) != count) {
    text <- "the length of %s, %.0f, does not match the %.0f elements"
    stop_shape(text, users_name(data), length(data), count)
  }
  ggml_backend_tensor_set_data(tensor, data)
}

get_all <- function(tensor, type) {
  typed_in(tensor, type, "tensor")
  ggml_backend_tensor_get_data(tensor)
}

#' @rdname ggml_set_f32
#' @export
ggml_get_f32 <- function(tensor) get_all(tensor, "f32")

#' @rdname ggml_set_f32
#' @export
ggml_set_i32 <- function(tensor, data) set_all(tensor, data, "i32")

#' @rdname ggml_set_f32
#' @export
ggml_get_i32 <- function(tensor) get_all(tensor, "i32")

#' @rdname ggml_set_f32
#' @export
ggml_backend_tensor_set_data <- function(tensor, data, offset = 0) {
  is_done <- !is.null(.Call(ffi_plain_write, tensor, data, offset))
  if (!is_done) write_data(node_in(tensor), data, offset)
  invisible()
}

#' @rdname ggml_set_f32
#' @export
ggml_backend_tensor_get_data <- function(tensor, offset = 0, n_elements = NULL) {
  values <- .Call(ffi_plain_read, tensor, offset, n_elements)
  if (!is.null(values)) {
    return(values)
  }
  read_data(node_in(tensor), offset, n_elements)
}

read_data <- function(node, offset = 0, count = NULL) {
  if (node$type$is_quantized) {
    return(read_blocks(node, offset, count))
  }
  if (!node$is_dense) node <- packed_copy(node)
  .Call(ffi_store_read, store_of(node$base), node$layout, offset, count)
}

write_data <- function(node, data, offset = 0) {
  if (node$type$is_quantized) {
    write_blocks(node, data, offset)
  } else if (!is.null(node$owner$run) && length(data) == node$count) {
    write_lent(node, data)
  } else if (node$is_dense) {
    .Call(ffi_store_write, store_of(node$base), node$layout, data, offset)
  } else {
    packed <- packed_copy(node)
    write_data(packed, data, offset)
    positions <- node$offset + element_positions(node) + 1
    write_data(node$base, replace(read_data(node$base), positions, read_data(packed)))
  }
  update_model_weight(node$base)
}

scratch_node <- function(type, values, sizes = length(values)) {
  node <- node_in(add_leaf(ggml_init(), type, sizes))
  write_data(node, values)
  node
}

packed_copy <- function(node) {
  scratch_node(node$type, read_data(node$base)[node$offset + element_positions(node) + 1])
}

# ---- Quantized tensors keep their `bytes` in R, and a recording takes them as constants ----

blocks_of <- function(base) check_storage(base)$bytes %||% raw(base$count * base$type$bytes)

# The positions in its base of `length` bytes of a node, from `offset`.
block_bytes <- function(node, offset, length) {
  if (!node$is_dense) stop_argument("a quantized tensor must be contiguous to be read or written")
  size <- node$count * node$type$bytes
  if (as_offsets(offset) + length > size) {
    stop_shape("%.0f bytes from byte %.0f do not fit a tensor of %.0f", length, offset, size)
  }
  node$offset * node$type$bytes + offset + seq_len(length)
}

write_blocks <- function(node, data, offset) {
  check(is.raw(data), data, "a raw vector, for a quantized tensor")
  base <- node$base
  base$bytes <- replace(blocks_of(base), block_bytes(node, offset, length(data)), data)
  outdate_graphs(base$owner)
}

# Products read such a tensor as it is.
is_packed_matrix <- function(node) {
  multiplies_quantized(node$type$code) && is_base(node) && has_sizes(node, NA, NA)
}

packed_matrix <- function(base) {
  quantized_tensor(blocks_of(base), base$type$code, base$sizes[1L], base$sizes[2L])
}

dequantized_values <- function(node) {
  bytes <- blocks_of(node$base)[block_bytes(node, 0, node$count * node$type$bytes)]
  decode_blocks(node$type$code, bytes, node$count)
}

read_blocks <- function(node, offset, count) {
  first <- elements_in(offset, node$type)
  read_data(scratch_node(f32_type(), dequantized_values(node)), 4 * first, count)
}

elements_in <- function(bytes, type, name = users_name(bytes)) {
  unit <- type$bytes * type$block
  holds <- is_offset(bytes) && bytes %% unit == 0
  check(holds, bytes, sprintf("a non-negative multiple of %.0f bytes", unit), name)
  bytes / unit * type$block
}

# ---- Conveniences ----

#' @rdname ggml_set_f32
#' @export
ggml_backend_tensor_get_f32_first <- function(tensor) as.double(read_data(node_in(tensor), 0, 1))

fill_node <- function(node, value) {
  if (node$type$is_quantized && value == 0) {
    return(write_data(node, raw(node$count * node$type$bytes)))
  }
  write_data(node, rep(value, node$count))
}

#' @rdname ggml_set_f32
#' @export
ggml_tensor_set_f32_scalar <- function(tensor, value) {
  fill_node(typed_in(tensor, "f32", "tensor"), as_numbers(value))
  invisible()
}

#' @rdname ggml_set_f32
#' @export
ggml_set_zero <- function(tensor) {
  fill_node(node_in(tensor), 0)
  invisible()
}

#' @rdname ggml_set_f32
#' @export
ggml_tensor_copy <- function(dst, src) {
  src <- read_data(node_in(src))
  set_all(dst, src)
}

# One element of a tensor, as a node of its own.
element_at <- function(tensor, position) {
  node <- typed_in(tensor, c(float_types, integer_types, "f64"), "tensor")
  if (any(position >= node$sizes[1:4])) {
    text <- "the position (i0, i1, i2, i3) = (%s) is outside %s"
    stop_shape(text, toString(position), sizes_text(node$sizes))
  }
  offset <- node$offset + sum(position * node$strides[1:4])
  set_layout(new_object("tensor", type = node$type), node$base, window_on(1, offset = offset))
}

#' @rdname ggml_set_f32
#' @export
ggml_get_f32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0) {
  as.double(read_data(element_at(tensor, as_offsets(i0, i1, i2, i3))))
}

#' @rdname ggml_set_f32
#' @export
ggml_get_i32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0) {
  as.integer(ggml_get_f32_nd(tensor, i0, i1, i2, i3))
}

#' @rdname ggml_set_f32
#' @export
ggml_set_f32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value) {
  element <- element_at(tensor, as_offsets(i0, i1, i2, i3))
  set_all(handle_of(element), value)
  update_model_weight(element$base)
}

#' @rdname ggml_set_f32
#' @export
ggml_set_i32_nd <- function(tensor, i0, i1 = 0, i2 = 0, i3 = 0, value) {
  ggml_set_f32_nd(tensor, i0, i1, i2, i3, value)
}

combined_now <- function(a, b, operator) {
  a <- float_in(a)
  b <- float_in(b)
  require_shapes(a$count == b$count, "both need the same number of elements", a, b)
  read_data(scratch_node(f32_type(), operator(read_data(a), read_data(b))))
}

#' @rdname ggml_set_f32
#' @export
ggml_cpu_add <- function(a, b) combined_now(a, b, `+`)

#' @rdname ggml_set_f32
#' @export
ggml_cpu_mul <- function(a, b) combined_now(a, b, `*`)
