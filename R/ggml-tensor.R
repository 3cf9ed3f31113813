#' Low-level contexts and tensors
#'
#' A context owns tensors. A tensor's first axis varies fastest, as an R matrix's does, and its data
#' goes in and out as a flat vector. In a context made with `no_alloc = TRUE`, tensors get their
#' storage from `ggml_backend_alloc_ctx_tensors()` or from a scheduler. Using a handle after it or
#' its context has been freed is an error; freeing it again is not.
#'
#' @param mem_size A hint, never a limit.
#' @param no_alloc Whether new tensors have no storage yet.
#' @param ctx A context.
#' @param type `GGML_TYPE_F32`.
#' @param ne0,ne1 The numbers of rows and columns.
#' @param backend A back end: see [ggml_backend_cpu_init()].
#' @param buffer A result of `ggml_backend_alloc_ctx_tensors()`.
#' @param tensor A low-level tensor. `ggml_backend_tensor_get_data()` also reads a model's weights.
#' @param data Numbers.
#' @param offset Where to start, in bytes.
#' @param n_elements How many to read; by default, all the rest.
#' @return A handle; for `ggml_backend_tensor_get_data()` a vector, of integers if the tensor holds
#'   positions.
#' @seealso [ggml_build_forward_expand()]
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3)
#' ggml_backend_tensor_set_data(x, 1:6)
#' ggml_backend_tensor_get_data(x, offset = 8)
#' ggml_free(ctx)
#' @export
ggml_init <- function(mem_size = 16 * 1024 * 1024, no_alloc = FALSE) {
  check(is_positive(mem_size), mem_size, "a positive number")
  check(is_flag(no_alloc), no_alloc, "TRUE or FALSE")
  new_handle("context", no_alloc = no_alloc, tensors = list())
}

#' @rdname ggml_init
#' @export
ggml_free <- function(ctx) free_handle(ctx, "context")

#' @rdname ggml_init
#' @format NULL
#' @export
GGML_TYPE_F32 <- 0L # nolint: object_name_linter.

#' @rdname ggml_init
#' @export
ggml_new_tensor_2d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1) {
  check(is_number(type) && type == GGML_TYPE_F32, type, "GGML_TYPE_F32")
  check(is_count(ne0), ne0, "a positive whole number")
  check(is_count(ne1), ne1, "a positive whole number")
  new_graph_tensor(ctx, c(ne0, ne1))
}

# `compute` makes the tensor's value from the values of `sources`.
new_graph_tensor <- function(ctx, sizes, sources = list(), compute = NULL, is_integer = FALSE) {
  context <- object_in(ctx, "context")
  handle <- new_handle(
    "tensor",
    owner = context, sizes = sizes, sources = sources, compute = compute, is_integer = is_integer
  )
  tensor <- object_in(handle, "tensor")
  if (!context$no_alloc) give_storage(tensor, cpu_place(fast = TRUE))
  context$tensors[[length(context$tensors) + 1L]] <- tensor
  handle
}

give_storage <- function(tensor, place) {
  tensor$value <- .Call(ffi_tensor, array(0, tensor$sizes), place, "f32", FALSE)
  tensor$place <- place
}

#' @rdname ggml_init
#' @export
ggml_backend_alloc_ctx_tensors <- function(ctx, backend) {
  place <- object_in(backend, "backend")$place
  tensors <- Filter(\(tensor) is.null(tensor$value), object_in(ctx, "context")$tensors)
  for (tensor in tensors) give_storage(tensor, place)
  new_handle("buffer", tensors = tensors)
}

#' @rdname ggml_init
#' @export
ggml_backend_buffer_free <- function(buffer) free_handle(buffer, "buffer")

value_of <- function(tensor) {
  if (!is_alive(tensor)) stop_engine("Invalid tensor pointer: it has been freed", "freed")
  tensor$value %||% stop_argument("the tensor has no backend buffer; allocate its context first")
}

# The number of elements before `offset`, once `count` of them are known to fit from there.
elements_before <- function(tensor, offset, count) {
  check(is_number(offset) && offset >= 0 && offset %% 4 == 0, offset, "a multiple of 4 bytes")
  if (offset / 4 + count > prod(tensor$sizes)) {
    size <- prod(tensor$sizes)
    stop_shape("%.0f elements from byte %.0f do not fit a tensor of %.0f", count, offset, size)
  }
  offset / 4
}

#' @rdname ggml_init
#' @export
ggml_backend_tensor_set_data <- function(tensor, data, offset = 0) {
  tensor <- object_in(tensor, "tensor")
  data <- as_plain_matrix(if (is.array(data)) c(data) else data, "data")
  .Call(ffi_write_elements, value_of(tensor), elements_before(tensor, offset, length(data)), data)
  invisible()
}

#' @rdname ggml_init
#' @export
ggml_backend_tensor_get_data <- function(tensor, offset = 0, n_elements = NULL) {
  tensor <- if (is_weight_handle(tensor)) as_graph_tensor(tensor) else object_in(tensor, "tensor")
  check(is.null(n_elements) || is_count(n_elements, 0), n_elements, "NULL or a whole number")
  first <- elements_before(tensor, offset, n_elements %||% 0)
  count <- n_elements %||% (prod(tensor$sizes) - first)
  values <- as.double(value_of(tensor))[first + seq_len(count)]
  if (tensor$is_integer) as.integer(values) else values
}

as_graph_tensor <- function(weight) {
  list(sizes = weight$dims, value = weight, is_integer = FALSE, is_freed = FALSE)
}
