#' Read and write safetensors files
#'
#' Arrays are indexed as in PyTorch and NumPy, but from 1: `x[1, 2]` here is `x[0, 1]` there.
#' A tensor with no axes is a plain number. `safetensors_save()` replaces a file only once the new
#' one is whole, and refuses a value that its dtype cannot hold.
#'
#' The float8 types are read as doubles. A tensor of a dtype that cannot be read, such as a complex
#' one, is left out with a warning. Of tied weights, `safetensors.torch.save_model()` stores one and
#' lists the others in the metadata; `names` may ask for any of them.
#'
#' @param path A file name. To read a model in several files, give its `.index.json`.
#' @param names The tensors to read; by default, all.
#' @param tensors A named list of numeric or logical arrays, vectors or `ag_tensor`s.
#' @param dtype How doubles are stored: `"f32"`, `"f64"`, `"f16"` or `"bf16"`. Integers become
#'   `"i32"`, and logicals `"bool"`. An element with a name gives the dtype of that tensor alone,
#'   and may also be `"i8"` to `"i64"` or `"u8"` to `"u64"`.
#' @param metadata `NULL`, or named strings.
#' @return `safetensors_load()` gives a named list of arrays, with any metadata as its attribute
#'   `"metadata"`. bool is logical, an integer type that fits R's is integer, and the rest are
#'   double. `safetensors_save()` gives `path` invisibly.
#' @seealso [ag_load_torch_state()], to put the arrays into layers.
#' @examples
#' path <- tempfile(fileext = ".safetensors")
#' tensors <- list(weight = matrix(rnorm(6), 2), steps = 1000)
#' safetensors_save(tensors, path, dtype = c("f16", steps = "i64"), metadata = c(format = "pt"))
#' safetensors_load(path)
#' @export
safetensors_load <- function(path, names = NULL) {
  check(is.null(names) || is.character(names), names, "NULL or a character vector")
  if (!is_shard_index(path)) {
    return(load_safetensors(path, names))
  }
  load_shards(path, names, \(shard, listed) load_safetensors(shard, listed, !is.null(names)))
}

load_safetensors <- function(path, names, needs_all = !is.null(names)) {
  failure <- paste("cannot read", quoted(path))
  source <- unless_refused(.Call(ffi_open_file, path), failure)
  on.exit(.Call(ffi_close_file, source))
  header <- checked_header(.Call(ffi_safetensors_header, source), failure)
  if (overlaps(header$offsets, header$bytes)) unless_refused("its tensors overlap", failure)
  metadata <- unlist(metadata_of(header))
  wanted <- names %||% header$names
  rows <- tensor_rows(header, stored_names(wanted, header$names, metadata))
  dtypes <- readable_dtypes()[match(header$type_names[rows], toupper(readable_dtypes()))]
  is_read <- !is.na(dtypes)
  if (!all(is_read)) {
    problem <- sprintf(
      "the tensor %s has the dtype %s, which cannot be read",
      describe(wanted[!is_read][1L]), describe(header$type_names[rows][!is_read][1L])
    )
    if (needs_all || !any(is_read)) unless_refused(problem, failure)
    warn_of("file", "%s; %d of %d tensors are left out", problem, sum(!is_read), length(rows))
  }
  tensors <- Map(rows[is_read], dtypes[is_read], f = function(row, dtype) {
    shape <- header$shapes[[row]]
    if (prod(shape) * dtype_bytes(dtype) != header$bytes[row]) {
      problem <- "has data_offsets that do not fit its shape and dtype"
      unless_refused(paste("the tensor", describe(header$names[row]), problem), failure)
    }
    values <- decode_elements(dtype, source, header$offsets[row], prod(shape))
    if (length(shape) > 0L) aperm(`dim<-`(values, rev(shape))) else values
  })
  structure(tensors, names = as.vector(wanted[is_read]), metadata = metadata)
}

# For each of the `names`, itself or the one among those `stored` that the metadata ties it to.
stored_names <- function(names, stored, metadata) {
  ties <- as.character(metadata)[match(names, names(metadata))]
  is_tied <- !names %in% stored & ties %in% stored
  replace(names, is_tied, ties[is_tied])
}

overlaps <- function(offsets, bytes) {
  sorted <- order(offsets, bytes)
  any(diff(offsets[sorted]) < utils::head(bytes[sorted], -1L))
}

#' @rdname safetensors_load
#' @export
safetensors_save <- function(tensors, path, dtype = "f32", metadata = NULL) {
  check_path(path)
  check(is.list(tensors) && has_distinct_names(tensors), tensors, "a list with distinct names")
  if (inherits(tensors, "pth_tensors")) tensors <- in_torch_order(tensors)
  if ("__metadata__" %in% names(tensors)) stop_argument("no tensor can be named __metadata__")
  are_strings <- are_all(metadata, is_one_string)
  check(are_strings && has_distinct_names(metadata), metadata, "strings with distinct names")
  check_stored_dtypes(dtype, names(tensors))
  entries <- Map(stored_entry, tensors, names(tensors), list(dtype))

  # With the widest elements first, every tensor is aligned.
  bytes <- vapply(entries, \(entry) as.double(length(entry$data)), 0)
  stored <- order(-bytes / vapply(entries, \(entry) max(1, prod(entry$shape)), 0))
  ends <- cumsum(bytes[stored])[order(stored)]
  header <- safetensors_header(entries, ends - bytes, ends, metadata)
  write_bytes(c(list(header), lapply(entries[stored], `[[`, "data")), path)
}

has_distinct_names <- function(x) length(x) == 0L || (has_all_names(x) && !anyDuplicated(names(x)))

check_stored_dtypes <- function(dtype, tensor_names) {
  known <- .Call(ffi_element_names)
  labels <- names(dtype) %||% character(length(dtype))
  are_known <- is.character(dtype) && length(dtype) > 0L && all(dtype %in% known)
  check(are_known, dtype, paste("among", quoted(known)))
  unknown <- setdiff(labels, c("", tensor_names))
  if (length(unknown) > 0L) stop_argument("dtype names %s, which is no tensor", quoted(unknown[1L]))
  check(!anyDuplicated(labels), dtype, "one dtype for all doubles, and one for each name")
}

stored_entry <- function(x, name, dtype) {
  if (is.data.frame(x) || is_tensor(x) || is.factor(x)) x <- as_plain_matrix(x, name)
  check(is_numeric_data(x) && length(dim(x)) <= 8L, x, "a numeric array of at most 8 axes", name)
  for_all <- dtype[!nzchar(names(dtype) %||% "")]
  by_type <- switch(typeof(x), logical = "bool", integer = "i32")
  dtype <- c(dtype[names(dtype) %in% name], by_type, for_all, "f32")[[1L]]
  values <- as.double(if (is.array(x)) aperm(x) else x)
  data <- .Call(ffi_encode_elements, match(dtype, .Call(ffi_element_names)) - 1L, values)
  list(
    dtype = toupper(dtype), shape = dim(x) %||% setdiff(length(x), 1L),
    data = unless_refused(data, paste("cannot store", quoted(name)), "argument")
  )
}

# The header's length, then the header, with spaces up to a multiple of 8 bytes.
safetensors_header <- function(entries, starts, ends, metadata) {
  members <- sprintf(
    '{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}',
    vapply(entries, `[[`, "", "dtype"),
    vapply(entries, \(entry) paste(sprintf("%.0f", entry$shape), collapse = ","), ""), starts, ends
  )
  names(members) <- names(entries)
  if (length(metadata) > 0L) {
    members <- c(`__metadata__` = json_object(vapply(metadata, json_string, "")), members)
  }
  text <- charToRaw(json_object(members))
  text <- c(text, rep(charToRaw(" "), -length(text) %% 8L))
  if (length(text) > 1e8) stop_argument("the names and metadata take more than 100 MB")
  with_length(text)
}

with_length <- function(text) c(writeBin(c(length(text), 0L), raw(), endian = "little"), text)

json_object <- function(members) {
  keys <- vapply(names(members), json_string, "")
  if (any(nchar(keys, "bytes") > 65537L)) stop_argument("a name is longer than 65535 bytes")
  paste0("{", paste(keys, members, sep = ":", collapse = ","), "}")
}

json_string <- function(text) {
  points <- utf8ToInt(if (validEnc(text)) enc2utf8(text) else NA_character_)
  if (anyNA(points)) stop_argument("%s is not valid text", describe(text))
  characters <- intToUtf8(points, multiple = TRUE)
  is_special <- points < 32L | characters %in% c("\"", "\\")
  characters[is_special] <- sprintf("\\u%04x", points[is_special])
  paste0("\"", paste(characters, collapse = ""), "\"")
}
