# The package's files, written so that a failure never leaves half of one at the user's path.

check_path <- function(path) {
  check(is_one_string(path) && nzchar(path), path, "a single file name")
}

# Gives `expr`, or stops with "cannot <verb> <path>: <why>". R reports a failed rename or a wrong
# checksum only in a warning.
with_file_errors <- function(expr, verb, path, negation = "cannot") {
  outcome <- tryCatch(list(expr), warning = identity, error = identity)
  if (inherits(outcome, "condition")) {
    why <- conditionMessage(outcome)
    stop_engine(sprintf("%s %s %s: %s", negation, verb, quoted(path), why), "file")
  }
  outcome[[1L]]
}

# Has `write` make a file beside `path`. What is at `path` stays there until the new file is whole.
write_atomically <- function(path, write, ...) {
  check_path(path)
  target <- normalizePath(path, mustWork = FALSE) # a link stays a link
  partial <- tempfile(".ggmlR-", dirname(target))
  on.exit(unlink(partial))
  with_file_errors(verb = "write", path = path, ..., expr = {
    file.create(partial)
    if (file.exists(target)) Sys.chmod(partial, file.mode(target), use_umask = FALSE)
    write(partial)
    file.rename(partial, target)
  })
  invisible(path)
}

# `pieces` is a list of raw vectors.
write_bytes <- function(pieces, path) {
  force(pieces)
  write_atomically(path, function(partial) {
    connection <- file(partial, "wb")
    tryCatch(for (piece in pieces) writeBin(piece, connection), finally = close(connection))
    if (file.size(partial) != sum(as.double(lengths(pieces)))) stop("the disk may be full")
  })
}

save_atomically <- function(object, path) {
  force(object)
  # These warn only of packages that a closure may need.
  write_atomically(path, function(file) {
    suppressWarnings(saveRDS(object, file))
    suppressWarnings(readRDS(file)) # R does not report a disk that fills up at the last block
  })
}

# As readRDS(), which accepts many damaged files because it stops before their checksum.
read_saved <- function(path) {
  check_path(path)
  with_file_errors(verb = "read", path = path, {
    if (!utils::file_test("-f", path)) stop("there is no such file")
    read_to_end(path)
    suppressWarnings(readRDS(path))
  })
}

read_to_end <- function(path) {
  connection <- gzfile(path)
  on.exit(close(connection))
  open(connection, "rb")
  while (length(readBin(connection, "raw", 2^20)) > 0L) next
}
