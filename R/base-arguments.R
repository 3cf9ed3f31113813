# An integer64, as database drivers and fread() give, claims to be numeric. But its doubles only
# hold the bits of integers, so it counts only once plain_numbers() has converted it.
are_numbers <- function(x) is.numeric(x) && !(is.object(x) && inherits(x, "integer64"))

is_number <- function(x) are_numbers(x) && length(x) == 1L && !is.na(x)

is_flag <- function(x) is.logical(x) && length(x) == 1L && !is.na(x)

is_count <- function(x, least = 1) {
  is_number(x) && x >= least && x <= .Machine$integer.max && x == trunc(x)
}

is_finite_number <- function(x) is_number(x) && is.finite(x)

is_positive <- function(x) is_number(x) && is.finite(x) && x > 0

is_share <- function(x) is_number(x) && x >= 0 && x <= 1

is_one_string <- function(x) is.character(x) && length(x) == 1L && !is.na(x)

is_tensor <- function(x) inherits(x, "ag_tensor")

are_counts <- function(x, lengths, least = 1) {
  are_numbers(x) && length(x) %in% lengths && all(vapply(x, is_count, NA, least))
}

is_plain_list <- function(x) is.list(x) && !is.data.frame(x)

# Whether `x` is NULL, or a vector or list of which every element passes the `test`.
are_all <- function(x, test) {
  (is.null(x) || is.atomic(x) || is.list(x)) && all(vapply(x, test, NA))
}

has_all_names <- function(x) !is.null(names(x)) && all(nzchar(names(x)) & !is.na(names(x)))

# Stops with "<name> must be <what>, not <value>" unless `holds`.
check <- function(holds, value, what, name = users_name(value)) {
  if (!isTRUE(holds)) stop_argument("%s must be %s, not %s", name, what, describe(value))
  invisible(value)
}

# The same for each argument, under its own name.
check_each <- function(test, what, ...) {
  names <- substitute(list(...))[-1L]
  for (i in seq_len(...length())) check(test(...elt(i)), ...elt(i), what, deparse(names[[i]]))
  as.double(c(...))
}

as_size <- function(x, name = users_name(x)) {
  as.integer(check(is_count(x), x, "a positive integer", name))
}

as_switch <- function(x) check(is_flag(x), x, "TRUE or FALSE")

# As match.arg(), with a classed error that names the argument.
one_of <- function(value, choices, name = users_name(value)) {
  if (identical(value, choices)) {
    return(choices[1L])
  }
  found <- if (is.character(value) && length(value) == 1L) pmatch(value, choices) else NA
  if (is.na(found)) {
    stop_argument("%s should be one of %s, not %s", name, quoted(choices), describe(value))
  }
  choices[found]
}

# As one_of(). The CRAN package calls a GPU "gpu" in some places and "vulkan" in others; each takes
# both.
one_device <- function(value, choices, name = users_name(value)) {
  is_gpu <- is_one_string(value) && value %in% gpu_names
  if (is_gpu) intersect(choices, gpu_names) else one_of(value, choices, name)
}

gpu_names <- c("gpu", "vulkan")

check_parameters <- function(params) {
  holds <- is.list(params) && all(vapply(params, is_tensor, NA))
  check(holds, params, "a list of ag_tensors")
}

has_na <- function(x, unused) anyNA(x)

is_numeric_data <- function(x) are_numbers(x) || is.logical(x)

# Converts an integer64, or such columns of a data frame, and leaves anything else as it is.
plain_numbers <- function(x) {
  if (is.data.frame(x)) {
    return(`attributes<-`(lapply(unclass(x), plain_numbers), attributes(as.data.frame(x))))
  }
  if (!inherits(x, "integer64") || !is.double(x)) {
    return(x)
  }
  bytes <- writeBin(c(unclass(x), use.names = FALSE), raw(), endian = "little")
  halves <- matrix(as.double(readBin(bytes, 0L, 2 * length(x), endian = "little")), 2L)
  halves[is.na(halves)] <- -2^31
  values <- halves[2L, ] * 2^32 + halves[1L, ] %% 2^32
  values[halves[2L, ] == -2^31 & halves[1L, ] == 0] <- NA
  kept <- intersect(c("dim", "dimnames", "names"), names(attributes(x)))
  `attributes<-`(values, attributes(x)[kept])
}

# The engine calls this for anything but a plain vector, matrix or population's array.
as_plain_data <- function(x, name) {
  x <- if (is_tensor(x)) as.matrix(x) else plain_numbers(x)
  is_population <- is_numeric_data(x) && length(dim(x)) == 3L
  if (is_population) array(as.double(x), dim(x)) else as_plain_matrix(x, name)
}

# Users' data as a double matrix with no class. `name` says whose it is, for the error.
as_plain_matrix <- function(x, name) {
  if (is.double(x) && is.matrix(x) && length(attributes(x)) == 1L) {
    return(x)
  }
  x <- plain_numbers(x)
  if (is.data.frame(x)) {
    return(data_frame_as_matrix(x, name))
  }
  if (is_tensor(x) || inherits(x, "Matrix")) x <- as.matrix(x)
  if (is.factor(x)) {
    stop_argument("%s is a factor; for its classes as numbers from 0, use as.integer(x) - 1", name)
  }
  check(is_numeric_data(x) && length(dim(x)) <= 2L, x, "a numeric matrix or vector", name)
  matrix(as.double(x), NROW(x), NCOL(x))
}

data_frame_as_matrix <- function(x, name) {
  bad <- which(!vapply(x, is_numeric_data, NA))
  if (length(bad) > 0L) {
    stop_argument(
      "%s must be a numeric matrix or data frame, but its column %s is of class %s",
      name, quoted(names(x)[bad[1L]]), class(x[[bad[1L]]])[1L]
    )
  }
  columns <- sum(vapply(x, NCOL, 1L))
  matrix(as.double(unlist(lapply(x, as.double), use.names = FALSE)), nrow(x), columns)
}

# Rounded to f32.
as_single <- function(x) readBin(writeBin(as.double(x), raw(), size = 4L), 0, length(x), size = 4L)

# Before R makes `count` doubles, which are then copied twice on their way into a tensor.
check_memory <- function(count) .Call(ffi_check_memory, 24 * count)
