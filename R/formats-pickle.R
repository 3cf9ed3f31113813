# A pickle as src/formats/pickle.h describes it. A value is known by its position. These take NA for
# a value that is not there, so a caller can look deep into a damaged pickle and check once.

read_pickle <- function(bytes, failure) {
  pickle <- unless_refused(.Call(ffi_read_pickle, bytes), failure)
  pickle$items <- pickle$items[order(pickle$holders)]
  pickle$counts <- tabulate(pickle$holders, length(pickle$kinds))
  pickle$starts <- cumsum(pickle$counts) - pickle$counts
  pickle
}

is_pickled <- function(pickle, value, kind) pickle$kinds[value] %in% kind

# The first items of a `value`; none unless it is of that `kind`.
pickled_items <- function(pickle, value, kind = "sequence", most = 16L) {
  count <- if (is_pickled(pickle, value, kind)) min(pickle$counts[value], most) else 0L
  pickle$items[pickle$starts[value] + seq_len(count)]
}

# Such as "collections.OrderedDict".
pickled_name <- function(pickle, value) {
  paste(pickle$texts[pickled_items(pickle, value, "global")], collapse = ".")
}

pickled_call <- function(pickle, value) {
  items <- pickled_items(pickle, value, "call")
  list(name = pickled_name(pickle, items[1L]), arguments = pickled_items(pickle, items[2L]))
}

# The values in a dict under their keys, or in a list under their positions from 0. A subclass of
# dict, such as OrderedDict, is a call whose result was then filled.
pickled_entries <- function(pickle, value) {
  items <- pickled_items(pickle, value, c("sequence", "dict", "call"), Inf)
  if (is_pickled(pickle, value, "sequence")) {
    return(stats::setNames(items, seq_along(items) - 1L))
  }
  if (is_pickled(pickle, value, "call")) items <- items[-(1:2)]
  pairs <- matrix(items[seq_len(length(items) %/% 2L * 2L)], 2L)
  numbers <- pickle$integers[pairs[1L, ]]
  keys <- ifelse(is.na(numbers), pickle$texts[pairs[1L, ]], sprintf("%.0f", numbers))
  stats::setNames(pairs[2L, ], keys)[!is.na(keys)]
}
