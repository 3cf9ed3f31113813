#' Read a GGUF file
#'
#' `gguf_load()` checks the file's header and maps the file into memory, so a tensor is read only
#' when it is asked for. The file stays open until `gguf_free()` or the garbage collector closes it.
#'
#' The types that can be read are f64, f32, f16, bf16, the integers, q8_0, q4_0, q4_1, q5_0, q5_1,
#' q2_K to q6_K, iq4_nl, iq4_xs and mxfp4. A tensor of another type is listed, but has no data.
#'
#' @param path A file name.
#' @param raw A raw vector that holds a whole file.
#' @param meta_only If `TRUE`, the tensors' data cannot be read, and need not be there.
#' @param x A result of `gguf_load()` or `gguf_load_raw()`.
#' @param name The name of a tensor.
#' @return
#' * `gguf_load()`, `gguf_load_raw()`: a list of class `gguf`, with `ptr`, `path`, `version`,
#'   `n_tensors`, `n_kv` and `meta_only`.
#' * `gguf_metadata()`: a named list. Arrays of strings, f32 and i32 are vectors, and other arrays a
#'   text such as `"<array[3] of u8>"`. A string with a NUL in it is `NA`.
#' * `gguf_tensor_ne()`: the sizes, fastest axis first, without trailing ones.
#' * `gguf_tensor_info()`: a list of `name`, `shape` (those sizes), `type` and `size_bytes`.
#' * `gguf_tensor_data()`: a double array of those sizes. A layer's weight is `[in, out]` here.
#' * `gguf_tensor()`: an `ag_tensor` on the current device, ready to be the left operand of
#'   [ag_matmul()]. So a weight is `[out, in]`; a vector is one column. q8_0 and q4_0 matrices stay
#'   quantized: see [ag_quantize()].
#' @examples
#' model <- gguf_load(system.file("extdata", "tiny.gguf", package = "ggmlR"))
#' gguf_metadata(model)$general.name
#' gguf_tensor_info(model, "output.weight")
#' ag_matmul(gguf_tensor(model, "output.weight"), rep(1, 64)) + gguf_tensor(model, "output.bias")
#' gguf_free(model)
#' @export
gguf_load <- function(path, meta_only = FALSE) {
  check(is_flag(meta_only), meta_only, "TRUE or FALSE")
  failure <- paste("Failed to load GGUF from", quoted(check_path(path)))
  source <- unless_refused(.Call(ffi_open_file, path), failure)
  new_gguf(source, normalizePath(path), meta_only, failure)
}

#' @rdname gguf_load
#' @export
gguf_load_raw <- function(raw, meta_only = FALSE) {
  check(is.raw(raw), raw, "a raw vector")
  check(is_flag(meta_only), meta_only, "TRUE or FALSE")
  new_gguf(raw, NA_character_, meta_only, "Failed to load GGUF from memory")
}

new_gguf <- function(source, path, meta_only, failure) {
  file <- new.env(parent = emptyenv())
  on.exit(if (is.null(file$source)) .Call(ffi_close_file, source))
  header <- file$header <- checked_header(.Call(ffi_gguf_header, source, !meta_only), failure)
  if (!meta_only) file$source <- source
  structure(class = "gguf", list(
    ptr = .Call(ffi_wrap, file), path = path, version = header$version,
    n_tensors = length(header$names), n_kv = length(header$keys), meta_only = meta_only
  ))
}

# The environment that has the `header`, and the `source` of the data if that can be read.
gguf_state <- function(x) {
  file <- if (inherits(x, "gguf") && is.list(x)) .Call(ffi_unwrap, x[["ptr"]])
  file %||% stop_argument("Expected a gguf object as x, not %s", describe(x))
}

gguf_header <- function(x) {
  gguf_state(x)$header %||% stop_engine("the gguf object x is already freed", "freed")
}

# The header's row for one tensor.
gguf_entry <- function(x, name) {
  header <- gguf_header(x)
  check(is_one_string(name), name, "a single string")
  row <- tensor_rows(header, name)
  sizes <- c(header$shapes[[row]], 1L)
  list(
    type = header$types[row], shape = sizes[seq_len(max(1L, which(sizes != 1L)))],
    axes = length(sizes) - 1L, offset = header$offsets[row], bytes = header$bytes[row]
  )
}

gguf_source <- function(x) {
  gguf_state(x)$source %||% stop_argument("x was loaded with meta_only = TRUE, so it has no data")
}

#' @rdname gguf_load
#' @export
gguf_metadata <- function(x) metadata_of(gguf_header(x))

#' @rdname gguf_load
#' @export
gguf_tensor_names <- function(x) gguf_header(x)$names

#' @rdname gguf_load
#' @export
gguf_tensor_ne <- function(x, name) gguf_entry(x, name)$shape

#' @rdname gguf_load
#' @export
gguf_tensor_info <- function(x, name) {
  entry <- gguf_entry(x, name)
  type <- ggml_type_name(entry$type)
  list(name = name, shape = entry$shape, type = type, size_bytes = entry$bytes)
}

#' @rdname gguf_load
#' @export
gguf_tensor_data <- function(x, name) {
  entry <- gguf_entry(x, name)
  values <- .Call(ffi_decode_blocks, entry$type, gguf_source(x), entry$offset, prod(entry$shape))
  dim(values) <- entry$shape
  values
}

#' @rdname gguf_load
#' @export
gguf_tensor <- function(x, name) {
  entry <- gguf_entry(x, name)
  sizes <- c(entry$shape, 1L)
  if (length(entry$shape) > 2L) {
    stop_shape("%s has %d axes; gguf_tensor_data() reads it", quoted(name), length(entry$shape))
  }
  is_matrix <- entry$axes > 1L
  if (is_matrix && multiplies_quantized(entry$type)) {
    return(.Call(ffi_quantized_tensor, entry$type, gguf_source(x), entry$offset, sizes[2:1]))
  }
  values <- matrix(gguf_tensor_data(x, name), sizes[1L], sizes[2L])
  state_tensor(if (is_matrix) t(values) else values)
}

#' @rdname gguf_load
#' @export
gguf_free <- function(x) {
  file <- gguf_state(x)
  .Call(ffi_close_file, file$source)
  file$source <- file$header <- NULL
  invisible()
}

#' @export
print.gguf <- function(x, ...) {
  cat(sprintf("GGUF file: %s\n", if (is.na(x$path)) "<memory>" else basename(x$path)))
  cat(sprintf("  Version:  %d\n  Tensors:  %d\n", x$version, x$n_tensors))
  cat(sprintf("  Metadata: %d key-value pairs\n", x$n_kv))
  if (x$meta_only) cat("  Loaded with meta_only = TRUE, so the tensors have no data\n")
  invisible(x)
}
