# A large model comes as several files, its shards, and an index such as
# model.safetensors.index.json, whose `weight_map` names the shard of each tensor.

is_shard_index <- function(path) endsWith(check_path(path), ".index.json")

# The index's tensors in its order, or those `names`. `load(path, names)` reads from one shard.
load_shards <- function(path, names, load) {
  index <- shard_index(path)
  rows <- tensor_rows(index, names %||% index$names)
  wanted <- index$names[rows]
  shards <- index$shards[rows]
  parts <- lapply(unique(shards), function(shard) {
    load(file.path(dirname(path), shard), unique(wanted[shards == shard]))
  })
  tensors <- do.call(c, c(list(list()), parts))
  tensors[intersect(wanted, names(tensors))]
}

shard_index <- function(path) {
  failure <- paste("cannot read", quoted(path))
  bytes <- with_file_errors(verb = "read", path = path, {
    if (isTRUE(file.size(path) > 1e8)) stop("it is longer than 100 MB")
    file_bytes(path, 0, file.size(path))
  })
  map <- weight_map_in(bytes) %||% unless_refused("it has no weight_map", failure)
  # The map has the form of a safetensors file's metadata, so that file's parser reads it.
  text <- c(charToRaw('{"__metadata__":'), map, charToRaw("}"))
  header <- checked_header(.Call(ffi_safetensors_header, with_length(text)), failure)
  shards <- as.character(header$values)
  if (any(grepl("^$|[/\\\\]", shards))) unless_refused("a shard is not in its folder", failure)
  list(names = header$keys, shards = shards)
}

# The bytes from its opening brace to its closing one, or NULL.
weight_map_in <- function(bytes) {
  text <- rawToChar(replace(bytes, bytes == 0, as.raw(1)))
  found <- gregexpr('"(?:[^"\\\\]++|\\\\.)*+"?|[{}]', text, perl = TRUE, useBytes = TRUE)
  tokens <- regmatches(text, found)[[1L]]
  opening <- which(tokens == "{" & c("", utils::head(tokens, -1L)) == '"weight_map"')[1L]
  closing <- which(tokens == "}" & seq_along(tokens) > opening)[1L]
  if (!is.na(closing)) bytes[found[[1L]][opening]:found[[1L]][closing]]
}
