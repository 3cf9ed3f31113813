# Weight files written by hand, so that they can be wrong.

fixture <- function(name) test_path("fixtures", name)

bytes_of_file <- function(path) readBin(path, "raw", file.size(path))

file_with <- function(bytes, envir = parent.frame()) {
  path <- withr::local_tempfile(.local_envir = envir)
  writeBin(bytes, path)
  path
}

little_endian <- function(numbers, size) {
  as.raw(outer(256^(seq_len(size) - 1), numbers, \(place, x) floor(x / place) %% 256))
}

u32 <- function(...) little_endian(c(...), 4)

u64 <- function(...) little_endian(c(...), 8)

counted <- function(text) {
  bytes <- if (is.raw(text)) text else charToRaw(text)
  c(u64(length(bytes)), bytes)
}

gguf_tensor_entry <- function(sizes, type = 0, offset = 0, name = "t") {
  c(counted(name), u32(length(sizes)), u64(sizes), u32(type), u64(offset))
}

gguf_bytes <- function(keys = list(), tensors = list(), data = raw(64), version = 3,
                       counts = c(length(tensors), length(keys))) {
  header <- c(charToRaw("GGUF"), u32(version), u64(counts), unlist(keys), unlist(tensors))
  c(header, raw(-length(header) %% 32), data)
}

# Single quotes in `header` stand for double ones.
safetensors_bytes <- function(header, data = raw(4)) {
  bytes <- charToRaw(header)
  c(counted(replace(bytes, bytes == charToRaw("'"), charToRaw("\""))), data)
}
