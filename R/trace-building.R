# Rules for functions that only move elements, such as c(), rbind() and matrix().
#
# They share one trick. R's own function is called on arrays that hold the *positions* of the
# elements. Its result then has the right shape and names, and says which element goes where.

# `f(data)`, where `data` is a list of values.
rearranged <- function(f, data) {
  goes_in <- \(x) is.list(x) && (!is.object(x) || has_traced(x))
  parts <- list()
  starts <- 1
  numbered <- with_each_leaf(data, goes_in = goes_in, function(x) {
    if (!is_numbers(usable(x)) && !is.factor(x)) {
      return(x)
    }
    parts[[length(parts) + 1L]] <<- x
    first <- starts[length(starts)]
    starts <<- c(starts, first + count_of(x))
    `attributes<-`(seq.int(first, length.out = count_of(x)), shape_attributes(x))
  })
  result <- f(numbered)
  if (is.character(result)) stop_compile(text_problem)
  if (is.data.frame(result) && !all(vapply(data, \(x) !is.data.frame(x) || has_traced(x), NA))) {
    checked_numbers(result)
  }
  type <- if (!is.list(result)) widest_type(parts)
  with_each_leaf(
    result, goes_in = is.list,
    \(positions) if (is.numeric(positions)) taken(parts, starts, positions, type) else positions
  )
}

# Position 0 stands for a zero, as in diag().
taken <- function(parts, starts, positions, type) {
  attributes <- attributes(positions)
  positions <- as.vector(positions)
  if (length(positions) == 0L) {
    return(`attributes<-`(vector(type %||% "double", 0L), attributes))
  }
  if (anyNA(positions) || any(positions == 0)) {
    last <- starts[length(starts)]
    positions[is.na(positions)] <- last + 1
    positions[positions == 0] <- last
    parts <- c(parts, list(c(FALSE, NA)))
    starts <- c(starts, last + 2)
  }
  owner <- findInterval(positions, starts)
  used <- sort(unique(owner))
  within <- positions - starts[owner]
  type <- type %||% widest_type(parts[used])
  is_whole <- length(used) == 1L && length(within) == count_of(parts[[used]]) &&
    !is.unsorted(within, strictly = TRUE)
  if (is_whole && (!is.factor(parts[[used]]) || type == "integer")) {
    return(
      if (is.factor(parts[[used]])) parts[[used]] else converted(parts[[used]], type, attributes)
    )
  }
  pooled_at <- cumsum(c(0, vapply(parts[used], count_of, 0)))[match(owner, used)] + within
  if (!has_traced(parts[used])) {
    return(converted(unlist(lapply(parts[used], unclass))[pooled_at + 1], type, attributes))
  }
  ranges <- lapply(parts[used], \(x) range_of(if (is.factor(x)) unclass(x) else x))
  tensor <- taken_in_runs(parts, owner, within, type) %||%
    taken_from_pool(parts[used], pooled_at, type)
  traced(tensor, type, attributes, if (all(lengths(ranges) > 0L)) range(ranges))
}

# A slice costs nothing, so a few runs of neighbours are cheaper to join than to gather.
taken_in_runs <- function(parts, owner, within, type) {
  firsts <- which(c(TRUE, diff(within) != 1 | diff(owner) != 0))
  if (length(firsts) > 2L + 2L * length(parts)) {
    return(NULL)
  }
  runs <- Map(firsts, diff(c(firsts, length(owner) + 1L)), f = function(first, count) {
    part <- parts[[owner[first]]]
    if (!is_traced(part)) {
      tensor_of(unclass(part)[within[first] + seq_len(count)], type)
    } else if (count == part$length) {
      tensor_of(part, type)
    } else {
      sliced(tensor_of(part, type), 1L, within[first], count)
    }
  })
  if (length(runs) == 1L) runs[[1L]] else joined(runs, 1L)
}

# Repeating and transposing need no table of positions.
taken_from_pool <- function(parts, at, type) {
  tensors <- lapply(parts, \(x) tensor_of(if (is.factor(x)) as.integer(x) else x, type))
  pool <- if (length(tensors) == 1L) tensors[[1L]] else joined(tensors, 1L)
  count <- nrow(pool)
  times <- length(at) / count
  all <- seq_len(count) - 1
  is_pattern <- \(pattern) times == trunc(times) && all(at == pattern)
  if (is_pattern(all)) {
    expanded(pool, c(count, times))
  } else if (is_pattern(rep(all, each = times))) {
    expanded(t(pool), c(times, count))
  } else if (times == 1 && at[2L] > 0 && count %% at[2L] == 0 &&
    is_pattern(t(matrix(all, at[2L])))) {
    t(reshaped(pool, c(at[2L], count / at[2L])))
  } else {
    gathered(pool, integer_constant(at), 1L)
  }
}

# The other arguments must be constants.
moving_rule <- function(name, moved = 1L) {
  original <- original_function(name)
  labels <- names(formals(args(original)))[moved]
  function(...) {
    arguments <- list(...)
    given <- names(arguments) %||% character(length(arguments))
    at <- match(labels, given)
    at[is.na(at)] <- which(!nzchar(given))[seq_len(sum(is.na(at)))]
    at <- at[!is.na(at)]
    constant(arguments[setdiff(seq_along(arguments), at)])
    rearranged(\(data) do.call(original, replace(arguments, at, data)), arguments[at])
  }
}

combining_rule <- function(original) {
  function(...) {
    arguments <- list(...)
    is_setting <- (names(arguments) %||% character(length(arguments))) %in%
      c("recursive", "use.names", "deparse.level")
    rearranged(
      \(data) do.call(original, c(data, constant(arguments[is_setting]))), arguments[!is_setting]
    )
  }
}

# A vector that is given by a variable names its row or column.
binding_rule <- function(original) {
  function(...) {
    arguments <- list(...)
    codes <- as.list(substitute(list(...)))[-1L]
    labels <- names(arguments) %||% character(length(arguments))
    is_named <- vapply(codes, is.name, NA) & !nzchar(labels) & (arguments$deparse.level %||% 1) > 0
    names(arguments) <- replace(labels, is_named, as.character(codes[is_named]))
    for (x in arguments) if (is.data.frame(x)) checked_numbers(x)
    do.call(combining_rule(original), arguments)
  }
}

data_frame_rule <- function(...) {
  codes <- as.list(substitute(list(...)))[-1L]
  columns <- list(...)
  labels <- names(columns) %||% character(length(columns))
  is_bare <- !nzchar(labels) & vapply(columns, \(x) is.null(dims_of(x)) && !is.list(x), NA)
  names(columns) <- replace(labels, is_bare, vapply(codes[is_bare], deparse1, ""))
  is_setting <- labels %in% c("row.names", "check.names", "stringsAsFactors")
  rearranged(
    \(data) do.call(data.frame, c(data, constant(columns[is_setting]))), columns[!is_setting]
  )
}

as_matrix_rule <- function(x) moving_rule("as.matrix")(x)

question_rule <- function(name) {
  original <- original_function(name)
  function(x, ...) {
    if (endsWith(name, "names")) with_known_names(x)
    do.call(original, c(list(example_of(x)), constant(list(...))))
  }
}

# `t:(t + 2)` has a known length.
colon_rule <- function(from, to) {
  root <- \(x) if (is_traced(x)) x$root %||% x
  if (!identical(root(from), root(to)) || count_of(from) != 1) {
    constant(list(from, to), "its length")
  }
  arithmetic(
    "+", if (is.null(from$range)) from else converted(from, "integer"),
    0:((to$offset %||% 0) - (from$offset %||% 0))
  )
}

building_rules <- function() {
  list(
    c = combining_rule(c), cbind = binding_rule(cbind), rbind = binding_rule(rbind),
    t = moving_rule("t"), append = moving_rule("append", 1:2), `diag<-` = moving_rule(
      "diag<-", 1:2
    ),
    modifyList = moving_rule("modifyList", 1:2), data.frame = data_frame_rule,
    as.data.frame = moving_rule("as.data.frame"), `:` = colon_rule, length = count_of,
    attr = \(x, ...) attr(example_of(x), ...),
    `attr<-` = function(x, which, value) {
      if (which %in% c("dim", "dimnames", "names", "class")) constant(value)
      if (!is_traced(x) && is.atomic(x)) {
        x <- traced(tensor_of(x, typeof(x)), typeof(x), attributes(x))
      }
      with_attributes(x, attributes(`attr<-`(example_of(x), which, value)))
    },
    lengths = \(x, ...) lengths(if (is.list(x)) lapply(x, example_of) else example_of(x), ...),
    diag = function(x, ...) {
      if (...length() == 0L && count_of(x) == 1 && is.null(dims_of(x))) constant(x, "its size")
      moving_rule("diag")(x, ...)
    }
  )
}
