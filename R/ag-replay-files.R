# A replay buffer's file: a serialized list, then the filled columns as 4-byte floats.

replay_formats <- c("ggmlR.replay_buffer.v1", "rltoolsR.replay_buffer.v1")

replay_sizes <- c("obs_dim", "act_dim", "capacity", "n_envs")

replay_progress <- c("pos", "size", "episode_start", "cur_start")

# Calls `visit(first, count)` for the filled columns, a chunk at a time.
for_filled_columns <- function(header, chunk, visit) {
  chunk <- min(chunk, max(1, 2^27 %/% header$rows)) # writeBin() takes less than 2 GB
  for (first in seq(0, by = chunk, length.out = ceiling(header$size / chunk))) {
    visit(first, min(chunk, header$size - first))
  }
}

save_replay_buffer <- function(memory, path, chunk) {
  check(is_count(chunk), chunk, "a positive integer")
  buf <- table_of(memory)
  sampler <- memory$sampler
  header <- c(
    list(format = replay_formats[1L]), mget(replay_sizes, memory), list(rows = nrow(buf)),
    mget(replay_progress, memory),
    list(
      prioritized = !is.null(sampler), alpha = sampler$alpha, eps = sampler$eps,
      priorities = if (!is.null(sampler)) sampler$priorities(),
      largest_priority = if (!is.null(sampler)) largest_priority(sampler)
    )
  )
  if (!is_replay_header(header)) {
    stop_argument("the replay buffer's fields do not agree with each other, so it would not load")
  }
  bytes <- serialize(header, NULL, version = 2L) # which writes every vector out in full
  write <- function(file) {
    connection <- file(file, "wb")
    on.exit(suppressWarnings(close(connection))) # a jump out of close() would leak it
    writeBin(bytes, connection)
    for_filled_columns(header, chunk, function(first, count) {
      writeBin(c(ag_buffer_read(buf, first, count)), connection, size = 4L)
    })
  }
  write_atomically(path, negation = "could not", function(file) {
    write(file)
    if (file.size(file) != length(bytes) + 4 * header$rows * header$size) stop("it came out short")
  })
}

#' @rdname ag_replay_buffer
#' @export
ag_replay_buffer_load <- function(path, chunk = 65536L) {
  check_path(path)
  check(is_count(chunk), chunk, "a positive integer")
  connection <- with_file_errors(verb = "read", path = path, {
    if (!utils::file_test("-f", path)) stop("there is no such file")
    file(normalizePath(path), "rb", raw = TRUE)
  })
  on.exit(close(connection))
  left <- file.size(path)
  refuse <- function(why) stop_engine(paste(quoted(path), why), "file")
  take <- function(what, count, size) {
    if (count * size > left) refuse("is truncated")
    left <<- left - count * size
    readBin(connection, what, count, size, endian = "big")
  }
  is_serialized <- left >= 2 && identical(take("raw", 2, 1), charToRaw("X\n"))
  header <- if (is_serialized) read_plain_list(take)
  check_not_newer(replay_version(header), 1, "replay buffer")
  if (!is_replay_header(header)) refuse("is not a replay buffer file")
  if (left < 4 * header$rows * header$size) refuse("is truncated")

  settings <- if (isTRUE(header[["prioritized"]])) header[c("prioritized", "alpha", "eps")]
  memory <- do.call(ag_replay_buffer, c(header[replay_sizes], settings))
  list2env(lapply(header[replay_progress], as.integer), memory)
  if (!is.null(settings)) {
    load_priorities(memory$sampler, header$priorities, header[["largest_priority"]])
  }
  for_filled_columns(header, chunk, function(first, count) {
    values <- readBin(connection, "double", header$rows * count, size = 4L)
    if (length(values) < header$rows * count) refuse("is truncated")
    dim(values) <- c(header$rows, count)
    ag_buffer_write(memory$buf, values, first)
  })
  memory
}

replay_version <- function(header) {
  format <- header[["format"]]
  is_ours <- grepl("^ggmlR[.]replay_buffer[.]v[0-9]+$", format, useBytes = TRUE)
  if (isTRUE(is_ours)) as.double(sub(".*v", "", format))
}

is_replay_header <- function(header) {
  is_one_of_ours <- is.list(header) && isTRUE(header[["format"]] %in% replay_formats) &&
    all(vapply(header[c(replay_sizes, "rows")], is_count, NA)) &&
    all(vapply(header[c("pos", "size")], is_count, NA, least = 0))
  is_one_of_ours && has_consistent_ring(header) && has_consistent_priorities(header)
}

has_consistent_ring <- function(header) {
  are_slots <- function(x, count) {
    is_numeric_data(x) && length(x) == count &&
      all(x >= 0 & x < header$size & x == trunc(x), na.rm = TRUE)
  }
  all(
    header$rows == 2 * header$obs_dim + header$act_dim + 3,
    header$n_envs <= header$capacity,
    header$pos < header$capacity,
    header$size %in% c(header$pos, header$capacity),
    are_slots(header[["episode_start"]], header$capacity),
    are_slots(header[["cur_start"]], header$n_envs)
  )
}

has_consistent_priorities <- function(header) {
  prioritized <- header[["prioritized"]] %||% FALSE
  if (!isTRUE(prioritized)) {
    return(isFALSE(prioritized))
  }
  alpha <- header[["alpha"]]
  p <- header[["priorities"]]
  (is_positive(alpha) || is_count(alpha, 0)) && is_positive(header[["eps"]]) &&
    is_positive(header[["largest_priority"]] %||% 1) && is_numeric_data(p) &&
    length(p) == header$capacity && all(!is.nan(p), p > 0, p < Inf, na.rm = TRUE)
}

# What serialize() wrote after its first two bytes, if that is a named list of plain vectors; else
# NULL. unserialize() would allocate whatever length a damaged file claims, and can run its code.
# `take(what, count, size)` reads as readBin() does.
read_plain_list <- function(take) {
  types <- c(
    symbol = 1L, pair = 2L, string = 9L, logical = 10L, integer = 13L, double = 14L,
    character = 16L, list = 19L, null = 254L
  )
  word <- function() take("integer", 1, 4)
  give_up <- function() stop(errorCondition("not a plain list", class = "ggmlR_not_plain"))
  count <- function(most = Inf) {
    n <- word()
    if (isTRUE(n >= 0L && n <= most)) n else give_up()
  }
  text <- function(bytes) if (all(bytes != 0)) rawToChar(bytes) else give_up()
  item <- function(allowed) {
    flags <- count()
    type <- names(types)[match(flags %% 256L, types)]
    if (!type %in% allowed || (bitwAnd(flags, 512L) > 0L) != (type == "list")) give_up()
    switch(type,
      null = NULL,
      logical = as.logical(take("integer", as.double(count()), 4)),
      integer = take("integer", as.double(count()), 4),
      double = take("double", as.double(count()), 8),
      string = text(take("raw", count(256L), 1)),
      symbol = item("string"),
      character = vapply(seq_len(count(256L)), \(i) item("string"), ""),
      pair = list(tag = item("symbol"), value = item("character"), rest = item("null")),
      list = {
        vectors <- c("null", "logical", "integer", "double", "character")
        values <- lapply(seq_len(count(256L)), \(i) item(vectors))
        attribute <- item("pair")
        if (attribute$tag != "names" || length(attribute$value) != length(values)) give_up()
        stats::setNames(values, attribute$value)
      }
    )
  }
  tryCatch(ggmlR_not_plain = \(condition) NULL, {
    version <- take("integer", 3, 4)[1L] # and two of R's own
    if (!version %in% 2:3) give_up()
    if (version == 3L) take("raw", count(256L), 1) # the writer's encoding
    item("list")
  })
}
