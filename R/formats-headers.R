# What the readers of GGUF and safetensors share. src/r/weight_files.c makes their headers.

# Its routines give a string where they refuse.
unless_refused <- function(result, failure, kind = "file") {
  if (is.character(result)) stop_engine(paste0(failure, ": ", result), kind)
  result
}

checked_header <- function(header, failure) {
  unless_refused(header, failure)
  for (names in header[c("keys", "names")]) {
    twice <- anyDuplicated(names)
    if (twice) unless_refused(paste("two entries are named", describe(names[twice])), failure)
  }
  header
}

metadata_of <- function(header) stats::setNames(header$values, header$keys)

tensor_rows <- function(header, names) {
  rows <- match(names, header$names)
  if (anyNA(rows)) stop_argument("the tensor %s was not found", describe(names[is.na(rows)][1L]))
  rows
}
