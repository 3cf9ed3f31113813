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
  with_file_errors(verb = "write", path = path, ..., expr = {
    target <- link_target(path.expand(path))
    if (.Call(ffi_is_special_file, target)) stop("it is not a regular file")
    with_partial_file(dirname(target), function(partial) {
      if (file.exists(target)) Sys.chmod(partial, file.mode(target), use_umask = FALSE)
      write(partial)
      if (!suppressWarnings(file.rename(partial, target))) {
        collect_garbage(TRUE) # Windows replaces no file that a forgotten handle still has mapped
        file.rename(partial, target)
      }
    })
  })
  invisible(path)
}

# Where a write to `path` lands, so that a link stays a link even if nothing is there yet.
link_target <- function(path) {
  for (i in 1:40) {
    target <- Sys.readlink(path)
    if (is.na(target) || !nzchar(target)) {
      return(normalizePath(path, mustWork = FALSE))
    }
    path <- if (startsWith(target, "/")) target else file.path(dirname(path), target)
  }
  stop("its links go round in a circle")
}

# Calls `use` with an empty file in `folder`, which is gone afterwards. A process that is killed
# leaves its file behind, and the next must find it without listing the folder. So the files are
# numbered, and each belongs to whoever holds its lock, which ends with its process.
with_partial_file <- function(folder, use) {
  numbered <- file.path(folder, paste0(".ggmlR-", 1:32))
  lock_of <- \(partial) .Call(ffi_lock, paste0(partial, ".lock"))
  release <- function(partial, lock) {
    unlink(partial, expand = FALSE)
    if (!is.null(lock)) .Call(ffi_unlock, lock)
  }
  for (left in numbered[file.exists(paste0(numbered, ".lock")) | file.exists(numbered)]) {
    if (!is.null(abandoned <- lock_of(left))) release(left, abandoned)
  }
  for (partial in numbered) if (!is.null(lock <- lock_of(partial))) break
  if (is.null(lock)) partial <- tempfile(".ggmlR-", folder) # as where the file system has no locks
  on.exit(release(partial, lock))
  file.create(partial)
  use(partial)
}

# `pieces` is a list of raw vectors.
write_bytes <- function(pieces, path) {
  force(pieces)
  write_atomically(path, function(partial) {
    connection <- file(partial, "wb")
    tryCatch(
      for (piece in pieces) writeBin(piece, connection),
      finally = suppressWarnings(close(connection))
    )
    if (file.size(partial) != sum(as.double(lengths(pieces)))) stop("the disk may be full")
  })
}

save_atomically <- function(object, path) {
  force(object)
  write_atomically(path, function(file) {
    suppressWarnings(saveRDS(object, file)) # it warns only of packages that a closure may need
    check_gzip(file) # R does not report a disk that fills up at the last block
  })
}

# As readRDS(), which accepts many damaged files because it stops before their checksum.
read_saved <- function(path) {
  check_path(path)
  with_file_errors(verb = "read", path = path, {
    if (!utils::file_test("-f", path)) stop("there is no such file")
    if (identical(file_bytes(path, 0, 2L), as.raw(c(0x1f, 0x8b)))) check_gzip(path)
    suppressWarnings(readRDS(path))
  })
}

file_bytes <- function(path, from, count) {
  connection <- file(normalizePath(path), "rb", raw = TRUE)
  on.exit(close(connection))
  seek(connection, max(0, from))
  readBin(connection, "raw", count)
}

# R compares the checksum when it gets to the end of the data, and says nothing if the file ends
# first. The last four bytes of a whole file have the length of the data.
check_gzip <- function(path) {
  connection <- gzfile(path, "rb")
  on.exit(close(connection))
  count <- 0
  while ((more <- length(readBin(connection, "raw", 2^16))) > 0L) count <- count + more
  last <- file_bytes(path, file.size(path) - 4, 4L)
  if (!identical(last, as.raw(count %/% 256^(0:3) %% 256))) stop("it is cut short or damaged")
}
