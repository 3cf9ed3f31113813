#' Read a PyTorch checkpoint
#'
#' `pth_load()` reads the tensors of a file that `torch.save()` wrote, and `pth_catalogue()` lists
#' them without reading their data. Neither needs Python, and nothing that the file names is ever
#' run. So a whole pickled module or a TorchScript archive cannot be read: save its `state_dict()`.
#'
#' **The axes come reversed**, which keeps the data in PyTorch's order: a `Linear` layer's weight is
#' `[in, out]`. `aperm()` gives PyTorch's indexing, as [safetensors_load()] does.
#' [ag_load_torch_state()] and [safetensors_save()] know the result, and turn its axes back.
#'
#' The tensors are those at the top of the file; other entries are left out. If there are none, they
#' are those under `"model_state_dict"`, `"state_dict"` or `"model"`. Complex, sparse and quantized
#' tensors are listed but cannot be read; `names` reads the others.
#'
#' @param path A file of PyTorch 1.6 or later, or for `pth_load()` the `.index.json` of a model in
#'   several such files.
#' @param names The tensors to read, in the order wanted; by default, all.
#' @param key Where the tensors are in a checkpoint of several dicts, such as `"actor"`, or
#'   `c("networks", "actor")` for a dict in a dict.
#' @return `pth_load()` gives a named list of arrays, of class `pth_tensors`. A scalar or a tensor
#'   of one axis is a plain vector. Floats are double and bool is logical. Integers are integer, or
#'   double if a value is too large for that.
#'
#'   `pth_catalogue()` gives a data frame of `name`, `shape` (in PyTorch's order), `dtype`, `n`
#'   (elements), `bytes` and `entry`, which is the data's name in the archive. Both results have the
#'   attribute `"file"`.
#' @examples
#' path <- system.file("extdata", "linear.pt", package = "ggmlR")
#' pth_catalogue(path)
#' pth_load(path, "weight")
#' layer <- ag_load_torch_state(ag_linear(3, 2), path)
#' @export
pth_load <- function(path, names = NULL, key = NULL) {
  check(is.null(names) || is.character(names), names, "NULL or a character vector")
  arrays <- if (is_shard_index(path)) {
    load_shards(path, names, \(shard, names) pth_load(shard, names, key))
  } else {
    checkpoint <- open_checkpoint(path)
    checkpoint_arrays(checkpoint, checkpoint_tensors(checkpoint, key), names)
  }
  structure(arrays, file = normalizePath(path), class = c("pth_tensors", "list"))
}

#' @rdname pth_load
#' @export
pth_catalogue <- function(path, key = NULL) {
  tensors <- checkpoint_tensors(open_checkpoint(path), key)
  column <- \(f, type) vapply(tensors, f, type, USE.NAMES = FALSE)
  shape <- function(tensor) {
    text <- if (length(tensor$sizes) == 0L) "scalar" else sprintf("%.0f", tensor$sizes)
    if (anyNA(tensor$sizes)) NA_character_ else paste(text, collapse = " x ")
  }
  dtype <- column(\(tensor) tensor$dtype, "")
  n <- column(\(tensor) prod(tensor$sizes), 0)
  table <- data.frame(
    name = names(tensors), shape = column(shape, ""), dtype, n, bytes = n * dtype_bytes(dtype),
    entry = column(\(tensor) tensor$entry, "")
  )
  structure(table, file = normalizePath(path))
}

# The class says that the axes are reversed, so a part must keep it.
#' @export
`[.pth_tensors` <- function(x, ...) structure(NextMethod(), class = oldClass(x))

# ---- The archive ----

# The second is how the format before PyTorch 1.6 begins, which pth_load() explains.
is_checkpoint_file <- function(path) {
  starts <- list(c(0x50, 0x4b, 0x03, 0x04), c(0x80, 0x02, 0x8a, 0x0a))
  utils::file_test("-f", path) && list(as.double(file_bytes(path, 0, 4L))) %in% starts
}

open_checkpoint <- function(path) {
  failure <- paste("cannot read", quoted(check_path(path)))
  with_file_errors(normalizePath(path, mustWork = TRUE), "read", path)
  listing <- if (is_checkpoint_file(path)) {
    tryCatch(utils::unzip(path, list = TRUE, unzip = "internal"), error = \(error) NULL)
  }
  pickle <- grep("^[^/]*/data[.]pkl$", listing$Name, value = TRUE, useBytes = TRUE)[1L]
  if (is.na(pickle)) {
    unless_refused(paste("it has no data.pkl:", why_no_pickle(path, listing$Name)), failure)
  }
  checkpoint <- list(
    path = normalizePath(path), failure = failure,
    bytes = stats::setNames(listing$Length, listing$Name),
    folder = sub("data.pkl$", "", pickle, useBytes = TRUE)
  )
  order <- paste0(checkpoint$folder, "byteorder")
  if (order %in% listing$Name && identical(entry_bytes(checkpoint, order, 3), charToRaw("big"))) {
    unless_refused("it was written on a big-endian machine", failure)
  }
  if (checkpoint$bytes[[pickle]] > 1e8) unless_refused("its pickle is longer than 100 MB", failure)
  c(checkpoint, list(pickle = read_pickle(entry_bytes(checkpoint, pickle), failure)))
}

why_no_pickle <- function(path, entries) {
  inner <- grep("[.]pth?$", entries, value = TRUE, useBytes = TRUE)
  if (length(inner) > 0L) { # as Stable-Baselines3 saves an agent
    paste("it is an archive of checkpoints; unzip() it, and read one of", first_names(inner))
  } else if (is_checkpoint_file(path) && file_bytes(path, 0, 1L) == 0x80) {
    "it has the format from before PyTorch 1.6; torch.load() it and torch.save() it again"
  } else {
    "it has been cut short, or is not a zip file of torch.save() from PyTorch 1.6 or later"
  }
}

# unz() searches the whole listing for each entry, which takes seconds for thousands of them. One
# pass that copies out every entry is then quicker, unless the entries are large.
is_quicker_unpacked <- function(checkpoint, count) {
  comparisons <- as.double(count) * length(checkpoint$bytes)
  comparisons > 1e5 && sum(checkpoint$bytes) < min(200 * comparisons, 2^31)
}

# The checkpoint with its entries as files in `folder`, if their names are plain and distinct.
unpacked_into <- function(checkpoint, folder) {
  files <- sub(".*/", "", names(checkpoint$bytes), useBytes = TRUE)
  if (all(grepl("^[.]?[a-z0-9_][a-z0-9_.]*$", files, useBytes = TRUE)) && !anyDuplicated(files)) {
    with_file_errors(verb = "read", path = checkpoint$path, {
      utils::unzip(checkpoint$path, exdir = folder, junkpaths = TRUE, unzip = "internal")
    })
    checkpoint$files <- stats::setNames(file.path(folder, files), names(checkpoint$bytes))
  }
  checkpoint
}

# The first `count` bytes of an entry.
entry_bytes <- function(checkpoint, entry, count = checkpoint$bytes[[entry]]) {
  with_file_errors(verb = "read", path = checkpoint$path, {
    connection <- if (!is.null(checkpoint$files)) {
      file(checkpoint$files[[entry]], "rb", raw = TRUE)
    } else if (grepl(":", entry, fixed = TRUE, useBytes = TRUE)) {
      # unz() cannot open a name with a colon, and torch.save() puts the file's own name in each.
      folder <- tempfile()
      on.exit(unlink(folder, recursive = TRUE))
      file(utils::unzip(checkpoint$path, entry, exdir = folder, junkpaths = TRUE), "rb")
    } else {
      unz(checkpoint$path, entry, "rb")
    }
    bytes <- tryCatch(readBin(connection, "raw", count), finally = close(connection))
    if (length(bytes) < count) stop("its entry ", describe(entry), " is damaged")
    bytes
  })
}

# ---- The tensors that its pickle describes ----

first_names <- function(names) toString(encodeString(utils::head(names, 20L), quote = "\""), 400L)

state_dict_keys <- c("model_state_dict", "state_dict", "model")

# A training checkpoint may have a tensor, such as the loss, beside its state dict. With
# `prefers_nested` that does not hide the state dict.
checkpoint_tensors <- function(checkpoint, key = NULL, prefers_nested = FALSE) {
  check(is.null(key) || (is.character(key) && !anyNA(key)), key, "NULL or a character vector")
  pickle <- checkpoint$pickle
  entries <- pickled_entries(pickle, pickle$root)
  if (!is.null(pickled_tensor(checkpoint, pickle$root))) entries <- c(tensor = pickle$root)
  for (name in key) {
    check(name %in% names(entries), name, paste("one of", first_names(names(entries))), "key")
    entries <- pickled_entries(pickle, entries[[match(name, names(entries))]])
  }
  nested <- lapply(entries[intersect(state_dict_keys, names(entries))], \(value) {
    pickled_entries(pickle, value)
  })
  for (dict in append(nested, list(entries), if (prefers_nested) length(nested) else 0L)) {
    if (length(dict) > 2^20) unless_refused("a dict has more than 2^20 entries", checkpoint$failure)
    tensors <- Filter(Negate(is.null), lapply(dict, pickled_tensor, checkpoint = checkpoint))
    checked_header(list(names = names(tensors)), checkpoint$failure)
    if (length(tensors) > 0L) {
      return(tensors)
    }
  }
  advice <- if (length(entries) > 0L) {
    sprintf("among %s; key of pth_load() chooses a dict among them", first_names(names(entries)))
  } else {
    "in it; of a whole module, save its state_dict()"
  }
  unless_refused(paste("no tensors found", advice), checkpoint$failure)
}

# The classes of storages, and the dtypes that have none.
torch_dtypes <- c(
  FloatStorage = "f32", DoubleStorage = "f64", HalfStorage = "f16", BFloat16Storage = "bf16",
  LongStorage = "i64", IntStorage = "i32", ShortStorage = "i16", CharStorage = "i8",
  ByteStorage = "u8", BoolStorage = "bool", uint16 = "u16", uint32 = "u32", uint64 = "u64",
  float8_e4m3fn = "f8_e4m3", float8_e5m2 = "f8_e5m2", float8_e4m3fnuz = "f8_e4m3fnuz",
  float8_e5m2fnuz = "f8_e5m2fnuz", float8_e8m0fnu = "f8_e8m0"
)

# NULL for what is no tensor. One that cannot be read has no `dtype`, and its `kind` says why.
pickled_tensor <- function(checkpoint, value) {
  pickle <- checkpoint$pickle
  call <- pickled_call(pickle, value)
  if (startsWith(call$name, "torch._utils._rebuild_parameter")) {
    call <- pickled_call(pickle, call$arguments[1L])
  }
  if (call$name == "torch._tensor._rebuild_from_type_v2") { # it has attributes, or a subclass
    inner <- call$arguments
    call$name <- pickled_name(pickle, inner[1L])
    call$arguments <- pickled_items(pickle, inner[3L])
  }
  version <- match(call$name, paste0("torch._utils._rebuild_tensor", c("", "_v2", "_v3")))
  if (!is.na(version)) {
    strided_tensor(checkpoint, call$arguments, has_own_dtype = version == 3L)
  } else if (startsWith(call$name, "torch._utils._rebuild_")) {
    list(kind = call$name, dtype = NA_character_, sizes = NA_real_, entry = NA_character_)
  }
}

# The `arguments` are a storage, an offset, sizes, strides, two for gradients, maybe a dtype, and
# maybe a dict that marks the tensor as a negated view.
strided_tensor <- function(checkpoint, arguments, has_own_dtype) {
  pickle <- checkpoint$pickle
  storage <- pickled_items(pickle, pickled_items(pickle, arguments[1L], "persistent")[1L])
  kind <- pickled_name(pickle, if (has_own_dtype) arguments[7L] else storage[2L])
  marks <- pickled_items(pickle, arguments[7L + has_own_dtype], "dict")
  if (length(marks) > 0L) kind <- paste("a negated or conjugate view of", kind)
  integers <- function(value) {
    if (!is_pickled(pickle, value, "sequence")) {
      return(NA_real_)
    }
    pickle$integers[pickled_items(pickle, value, most = 64L)]
  }
  list(
    kind = kind, dtype = unname(torch_dtypes[match(kind, paste0("torch.", names(torch_dtypes)))]),
    entry = paste0(checkpoint$folder, "data/", pickle$texts[storage[3L]]),
    offset = pickle$integers[arguments[2L]],
    sizes = integers(arguments[3L]), strides = integers(arguments[4L])
  )
}

# ---- Their data ----

checkpoint_arrays <- function(checkpoint, tensors, names = NULL) {
  rows <- match(names %||% names(tensors), names(tensors))
  if (anyNA(rows)) {
    stop_argument(
      "names has %s, but there is no such tensor among %s; key of pth_load() chooses another dict",
      describe(names[is.na(rows)][1L]), first_names(names(tensors))
    )
  }
  tensors <- tensors[rows]
  entries <- vapply(tensors, `[[`, "", "entry")
  held <- checkpoint$bytes[match(entries, names(checkpoint$bytes))]
  ends <- as.double(Map(storage_end, tensors, names(tensors), held, checkpoint$failure))
  # Tensors may share or repeat their elements, so a small file can describe any number of them.
  counts <- vapply(tensors, \(tensor) prod(tensor$sizes), 0)
  check_memory(sum(counts) / 3 + max(0, counts, ends / 8))
  if (is_quicker_unpacked(checkpoint, length(unique(entries)))) {
    folder <- tempfile()
    on.exit(unlink(folder, recursive = TRUE))
    checkpoint <- unpacked_into(checkpoint, folder)
  }
  for (sharing in split(seq_along(tensors), entries)) {
    bytes <- entry_bytes(checkpoint, entries[sharing[1L]], max(ends[sharing]))
    tensors[sharing] <- lapply(tensors[sharing], tensor_array, bytes)
  }
  tensors
}

# How many bytes of its storage, which has `held`, a tensor needs. Stops unless it can be read.
storage_end <- function(tensor, name, held, failure) {
  refuse <- \(...) unless_refused(paste("the tensor", describe(name), ...), failure)
  if (is.na(tensor$dtype)) {
    refuse("has an unsupported storage,", paste0(describe(tensor$kind), ";"), "names reads others")
  }
  numbers <- c(tensor$offset, tensor$sizes, tensor$strides)
  if (anyNA(numbers) || any(numbers < 0) || length(tensor$sizes) != length(tensor$strides)) {
    refuse("has a bad offset, shape or stride")
  }
  if (length(tensor$sizes) > 8L || any(tensor$sizes >= 2^31, prod(pmax(tensor$sizes, 1)) > 2^48)) {
    refuse("has more than 8 axes, a size above 2^31 - 1, or more than 2^48 elements")
  }
  if (is.na(held)) refuse("has no data in the file")
  end <- (tensor$offset + tensor_span(tensor)) * dtype_bytes(tensor$dtype) * all(tensor$sizes > 0)
  if (end > held) refuse("reaches past the end of its storage")
  end
}

# From its first element to its last.
tensor_span <- function(tensor) {
  if (any(tensor$sizes == 0)) 0 else 1 + sum((tensor$sizes - 1) * tensor$strides)
}

tensor_array <- function(tensor, bytes) {
  span <- tensor_span(tensor)
  first <- if (span > 0) tensor$offset * dtype_bytes(tensor$dtype) else 0
  values <- decode_elements(tensor$dtype, bytes, first, span)
  window <- list(sizes = rev(tensor$sizes), strides = rev(tensor$strides))
  if (span > 1 && !all(window$strides == dense_strides(window$sizes) | window$sizes == 1)) {
    values <- values[element_positions(window) + 1]
  } else if (span == 1) {
    values <- rep(values, prod(window$sizes))
  }
  if (grepl("^[iu]", tensor$dtype) && all(abs(values) < 2^31)) values <- as.integer(values)
  if (length(window$sizes) > 1L) dim(values) <- window$sizes
  values
}

# A state dict from a file of either format, indexed as in PyTorch.
read_state_dict <- function(path, names = NULL) {
  if (is_shard_index(path)) {
    return(load_shards(path, names, read_state_dict))
  }
  if (!is_checkpoint_file(path)) {
    return(safetensors_load(path, names))
  }
  checkpoint <- open_checkpoint(path)
  tensors <- checkpoint_tensors(checkpoint, prefers_nested = TRUE)
  in_torch_order(checkpoint_arrays(checkpoint, tensors, names))
}

in_torch_order <- function(arrays) lapply(arrays, \(x) if (is.array(x)) aperm(x) else x)
