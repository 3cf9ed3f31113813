#' Low-level tensors
#'
#' The low-level `ggml_*` functions describe a computation first, and run it later. Make a
#' [context][ggml_init], make the inputs in it with these functions, and apply ops to them. Then
#' build a [graph][ggml_build_forward_expand] of the result, and compute it as often as you like. To
#' train a network, [ag_tensor()] is shorter.
#'
#' A tensor has a type and up to five sizes. Its first axis varies fastest, as an R array's does, so
#' what these functions call a row is a column in R. It starts as zeros. `ggml_dup_tensor()` copies
#' a tensor's shape and type, not its data.
#'
#' Arithmetic is in single precision, and F16 and BF16 results are rounded to their type. I32 and
#' I64 tensors are stored and moved exactly, but must be cast for arithmetic; so must F64.
#'
#' `ggml_set_output()` keeps a result readable under a scheduler. `ggml_set_param()` and
#' `ggml_set_loss()` are for [gradients][ggml_build_backward_expand].
#'
#' @param ctx A context: see [ggml_init()].
#' @param type A `GGML_TYPE_` constant.
#' @param ne0,ne1,ne2,ne3,ne The number of elements along each axis; in `ne`, as one vector.
#' @param n_dims How many of `ne` to use.
#' @param value The only element.
#' @param tensor A tensor.
#' @param name A name by which [ggml_graph_get_tensor()] finds it.
#' @return A tensor.
#' @seealso [ggml_set_f32()] for data, [ggml_tensor_shape()] for properties, and for ops
#'   [ggml_add()], [ggml_relu()], [ggml_mul_mat()], [ggml_sum()], [ggml_view_1d()], [ggml_cpy()],
#'   [ggml_concat()], [ggml_conv_2d()], [ggml_flash_attn_ext()] and [ggml_ssm_scan()].
#' @examples
#' ctx <- ggml_init()
#' ggml_tensor_shape(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3))
#' @export
ggml_new_tensor <- function(ctx, type = GGML_TYPE_F32, n_dims, ne) {
  as_codes(1:5, "from 1 to 5", n_dims)
  sizes <- if (are_numbers(ne)) ne[seq_len(n_dims)]
  check(are_counts(sizes, n_dims), ne, sprintf("%d positive whole numbers", n_dims))
  new_leaf(ctx, type, sizes)
}

new_leaf <- function(ctx, type, sizes) add_leaf(ctx, element_type(type), sizes)

#' @rdname ggml_new_tensor
#' @format NULL
#' @export
GGML_TYPE_F32 <- 0L

#' @rdname ggml_new_tensor
#' @export
ggml_new_tensor_1d <- function(ctx, type = GGML_TYPE_F32, ne0) new_leaf(ctx, type, as_extents(ne0))

#' @rdname ggml_new_tensor
#' @export
ggml_new_tensor_2d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1) {
  new_leaf(ctx, type, as_extents(ne0, ne1))
}

#' @rdname ggml_new_tensor
#' @export
ggml_new_tensor_3d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2) {
  new_leaf(ctx, type, as_extents(ne0, ne1, ne2))
}

#' @rdname ggml_new_tensor
#' @export
ggml_new_tensor_4d <- function(ctx, type = GGML_TYPE_F32, ne0, ne1, ne2, ne3) {
  new_leaf(ctx, type, as_extents(ne0, ne1, ne2, ne3))
}

#' @rdname ggml_new_tensor
#' @export
ggml_dup_tensor <- function(ctx, tensor) {
  node <- node_in(tensor)
  new_leaf(ctx, node$type$code, node$sizes)
}

new_number <- function(ctx, type, value) {
  # A trial, so that a refusal leaves no tensor in `ctx`.
  if (!is_recording()) set_all(new_leaf(ggml_init(), type, 1), value)
  tensor <- new_leaf(ctx, type, 1)
  give_storage(node_in(tensor), cpu_place(fast = TRUE))
  set_all(tensor, value)
  tensor
}

#' @rdname ggml_new_tensor
#' @export
ggml_new_f32 <- function(ctx, value) new_number(ctx, GGML_TYPE_F32, value)

#' @rdname ggml_new_tensor
#' @export
ggml_new_i32 <- function(ctx, value) new_number(ctx, GGML_TYPE_I32, value)

#' @rdname ggml_new_tensor
#' @export
ggml_set_name <- function(tensor, name) {
  node <- node_in(tensor)
  node$name <- check(is_one_string(name), name, "one string")
  invisible(tensor)
}

marked <- function(tensor, mark) {
  node <- node_in(tensor)
  if (!has_mark(node, mark)) outdate_graphs(node$owner)
  node$marks <- union(node$marks, mark)
  invisible(tensor)
}

#' @rdname ggml_new_tensor
#' @export
ggml_set_input <- function(tensor) marked(tensor, "input")

#' @rdname ggml_new_tensor
#' @export
ggml_set_output <- function(tensor) marked(tensor, "output")

#' @rdname ggml_new_tensor
#' @export
ggml_set_param <- function(tensor) {
  if (!is_leaf(float_in(tensor))) stop_argument("a parameter must be an input, not an op's result")
  marked(tensor, "param")
}

#' @rdname ggml_new_tensor
#' @export
ggml_set_loss <- function(tensor) {
  loss <- float_in(tensor)
  require_shapes(loss$count == 1, "a loss has one element", loss)
  marked(tensor, "loss")
}

#' Properties of low-level tensors
#'
#' @param tensor,a,b Tensors: see [ggml_new_tensor()].
#' @return `ggml_tensor_shape()` gives four sizes, or five if the fifth is above 1, and
#'   `ggml_tensor_nb()` five strides in bytes. `ggml_n_dims()` ignores trailing sizes of 1.
#'   `ggml_nrows()` counts R's columns. `ggml_nbytes()` is the distance that the elements cover.
#'   `ggml_can_repeat()` says whether each size of `b` is a multiple of that of `a`.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_transpose(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 3))
#' ggml_tensor_nb(x)
#' ggml_is_contiguous(x)
#' @export
ggml_tensor_shape <- function(tensor) node_in(tensor)$sizes[seq_len(max(ggml_n_dims(tensor), 4L))]

#' @rdname ggml_tensor_shape
#' @export
ggml_tensor_nb <- function(tensor) {
  node <- node_in(tensor)
  pmax(node$strides, node$type$block * (node$strides > 0)) * node$type$bytes
}

#' @rdname ggml_tensor_shape
#' @export
ggml_tensor_type <- function(tensor) node_in(tensor)$type$code

#' @rdname ggml_tensor_shape
#' @export
ggml_get_name <- function(tensor) node_in(tensor)$name

#' @rdname ggml_tensor_shape
#' @export
ggml_n_dims <- function(tensor) axis_count(node_in(tensor)$sizes)

#' @rdname ggml_tensor_shape
#' @export
ggml_nelements <- function(tensor) node_in(tensor)$count

#' @rdname ggml_tensor_shape
#' @export
ggml_nrows <- function(tensor) prod(node_in(tensor)$sizes[-1L])

#' @rdname ggml_tensor_shape
#' @export
ggml_nbytes <- function(tensor) node_in(tensor)$span * node_in(tensor)$type$bytes

#' @rdname ggml_tensor_shape
#' @export
ggml_element_size <- function(tensor) ggml_type_size(ggml_tensor_type(tensor))

#' @rdname ggml_tensor_shape
#' @export
ggml_is_contiguous <- function(tensor) node_in(tensor)$is_dense

#' @rdname ggml_tensor_shape
#' @export
ggml_is_transposed <- function(tensor) is.unsorted(node_in(tensor)$strides[1:2])

#' @rdname ggml_tensor_shape
#' @export
ggml_is_permuted <- function(tensor) is.unsorted(node_in(tensor)$strides)

#' @rdname ggml_tensor_shape
#' @export
ggml_are_same_shape <- function(a, b) all(node_in(a)$sizes == node_in(b)$sizes)

#' @rdname ggml_tensor_shape
#' @export
ggml_can_repeat <- function(a, b) all(node_in(b)$sizes %% node_in(a)$sizes == 0)
