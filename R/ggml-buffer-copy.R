#' Copy a low-level tensor into a buffer
#'
#' Writes a `ggml_*` tensor into adjacent columns of a buffer, without leaving the GPU. The tensor's
#' leading sizes must multiply to the buffer's rows; the others count columns.
#'
#' @inheritParams ag_buffer
#' @param tensor A contiguous F32 tensor: see [ggml_new_tensor()].
#' @param backend The back end that computed it.
#' @param via_host What to do unless both are on one GPU. `"allow"` copies through the host, and
#'   says so once for each reason.
#' @return `buf`, invisibly.
#' @examples
#' x <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 2, 3)
#' ggml_set_f32(x, 1:6)
#' memory <- ag_buffer(2, 4)
#' ag_buffer_copy_from(memory, x, ggml_backend_cpu_init(), 1, via_host = "allow")
#' ag_buffer_read(memory)
#' @export
ag_buffer_copy_from <- function(buf, tensor, backend, col_offset = 0,
                                via_host = c("error", "allow")) {
  via_host <- one_of(via_host, c("error", "allow"))
  ag_buffer_read(buf, col_offset, 0) # checks both
  object_in(backend, "backend")
  node <- node_in(tensor)
  if (node$type$name != "f32") stop_argument("tensor must be f32, not %s", node$type$name)
  if (!node$is_dense) stop_argument("tensor must be contiguous: use ggml_cont()")
  if (!nrow(buf) %in% cumprod(c(1, node$sizes))) {
    stop_shape("tensor, %s, does not split into columns of %d", sizes_text(node$sizes), nrow(buf))
  }
  columns <- node$count / nrow(buf)
  if (col_offset + columns > ncol(buf)) {
    stop_argument(
      "%.0f columns from col_offset %.0f reach outside the buffer, which is %s",
      columns, col_offset, shape_text(buf)
    )
  }
  detour <- why_through_host(check_storage(node$base)$place)
  if (is.null(detour)) {
    values <- ag_reshape(seen_through(store_of(node$base), node), nrow(buf), columns)
    return(ag_set_rows(buf, col_offset + seq_len(columns) - 1, values))
  }
  if (via_host == "error") {
    stop_argument("%s, so the copy would go through the host; see via_host", detour)
  }
  if (is.null(detours_told[[detour]])) message(detour, ", so the copy goes through the host")
  detours_told[[detour]] <- TRUE
  ag_buffer_write(buf, matrix(read_data(node), nrow(buf)), col_offset)
}

detours_told <- new.env(parent = emptyenv())

why_through_host <- function(place) {
  if (ag_default_device() == "cpu") {
    "the current device is the CPU"
  } else if (!is.numeric(place)) {
    "the tensor is in host memory"
  } else if (place != gpu_place()) {
    "the tensor is on another GPU"
  }
}
