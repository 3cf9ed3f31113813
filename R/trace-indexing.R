# Rules for `[`, `[[`, `$` and their assignments. Constant indices only move elements, as
# the rules of R/trace-building.R do.

# The arguments in `...`, of which an empty one stays the empty symbol.
index_arguments <- function(...) {
  indices <- as.list(substitute(list(...)))[-1L]
  for (i in seq_along(indices)) {
    if (!identical(indices[[i]], substitute())) indices[i] <- list(...elt(i))
  }
  indices
}

are_traced <- function(indices) vapply(indices, \(index) is_traced(index), NA, USE.NAMES = FALSE)

are_names_among <- function(indices) any(vapply(indices, \(index) is.character(index), NA))

subset_rule <- function(name) {
  force(name)
  function(x, ...) {
    force(x)
    indices <- index_arguments(...)
    note_call(sys.call())
    subset_of(name, x, indices)
  }
}

subset_of <- function(name, x, indices) {
  if (are_names_among(indices)) with_known_names(x)
  extract <- \(x, indices) do.call(name, c(list(x), indices), envir = baseenv())
  if (!any(are_traced(indices))) {
    is_direct <- !is_traced(x) && !(is.data.frame(x) && name == "[" && has_traced(x))
    return(
      if (is_direct) {
        usable(entering(extract(x, indices)))
      } else {
        rearranged(\(data) extract(data[[1L]], indices), list(x))
      }
    )
  }
  if (is.list(x)) {
    return(subset_of_list(name, x, indices))
  }
  found <- locate(checked_numbers(x), indices, extract)
  tensor <- gathered(tensor_of(x, mode_of(x)), found$positions, 1L)
  traced(tensor, mode_of(x), found$attributes, range_of(x))
}

subset_of_list <- function(name, x, indices) {
  if (name == "[[" && length(indices) == 1L) {
    return(alternative_at(indices[[1L]], length(x), \(i) entering(x[[i]])))
  }
  is_cell <- is.data.frame(x) && identical(are_traced(indices), c(TRUE, FALSE))
  if (!is_cell || !is.atomic(indices[[2L]]) || length(indices[[2L]]) != 1L) {
    stop_compile("picks from a list or a data frame by a computed index; use [[ ]], or a column")
  }
  subset_of(name, x[[indices[[2L]]]], indices[1L])
}

field_rule <- function(x, name) {
  name <- as.character(substitute(name))
  if (is_traced(usable(x))) stop("$ operator is invalid for atomic vectors", call. = FALSE)
  usable(entering(do.call(`$`, list(if (is.list(x)) with_known_names(x) else x, name))))
}

# ---- Computed positions ----

# The positions from 0 that a traced `index` means on an axis of `size`, checked.
positions_from <- function(index, size) {
  if (mode_of(index) == "logical") stop_compile(length_problem)
  if (!is.null(index$negates) && index$length == 1) {
    kept <- positions_along(size - 1, 1L)
    return(kept %.+% !(positions_from(index$negates, size) %.>% kept))
  }
  is_shifted <- !is.null(index$range) && !is.null(index$root$range) &&
    index$root$length == index$length
  shift <- (if (is_shifted) index$offset else 0) - 1
  positions <- tensor_of(if (is_shifted) index$root else index, "integer")
  if (shift != 0) positions <- positions %.+% shift
  limits <- index$range
  if (is.null(limits) || limits[1L] < 1 || limits[2L] > size) {
    # R gives NA or nothing there, or lets a vector grow. So does the loop once it is unrolled.
    is_certain <- is_shifted && limits[2L] < 2^29 &&
      identical(tracing$loop_mask, list(tracing$mask))
    if (is_certain) {
      stop_compile("goes beyond the end of a vector; give that its full length before the loop")
    }
    fail_here_where(
      engine_op("[", "OP_IS_NO_INDEX", positions, size),
      sprintf("subscript out of bounds (1..%.0f)", size)
    )
  }
  positions
}

# Which elements of `x` the `indices` mean, and the attributes of what `extract` gives for them.
# Each traced index first stands at 1, and then moves the positions along its axis.
locate <- function(x, indices, extract) {
  is_computed <- are_traced(indices)
  is_index <- !(names(indices) %||% character(length(indices))) %in% c("drop", "exact")
  constant(indices[is_computed & !is_index])
  sizes <- dims_of(x)
  first <- indices[[1L]]
  if (sum(is_index) == 1L && length(sizes) > 1L && identical(dims_of(first)[-1L], length(sizes)) &&
    mode_of(first) != "logical") {
    return(
      list(positions = positions_by_matrix(first, sizes), may_repeat = dims_of(first)[1L] > 1L)
    )
  }
  locate_by_axes(x, indices, extract, is_index)
}

locate_by_axes <- function(x, indices, extract, is_index) {
  is_computed <- are_traced(indices)
  sizes <- if (sum(is_index) == 1L) count_of(x) else dims_of(x)
  if (sum(is_index) != length(sizes)) stop("incorrect number of dimensions", call. = FALSE)
  numbered <- `attributes<-`(seq_len(count_of(x)), shape_attributes(x))
  moves <- Map(positions_from, indices[is_computed], sizes[which(is_computed)])
  indices[is_computed] <- lapply(moves, \(move) rep(1L, nrow(move)))
  base <- extract(numbered, indices)
  if (anyNA(base) || length(base) == 0L) stop("subscript out of bounds", call. = FALSE)
  extents <- if (length(sizes) == 1L) {
    length(base)
  } else {
    dim(do.call(`[`, c(list(numbered), indices[is_index], drop = FALSE)))
  }
  positions <- if (any(base != 1L)) {
    if (length(base) == 1L) base - 1 else integer_constant(base - 1L, extents)
  }
  for (i in seq_along(moves)) {
    axis <- which(is_computed)[i]
    move <- if (axis == 1L) {
      moves[[i]]
    } else {
      reshaped(moves[[i]], c(rep(1, axis - 1L), extents[axis])) %.*% prod(sizes[seq_len(axis - 1L)])
    }
    positions <- if (is.null(positions)) move else positions %.+% move
  }
  may_repeat <- anyDuplicated(c(base)) > 0L
  if (!identical(sizes_of(positions), all_six(extents))) positions <- expanded(positions, extents)
  attributes <- if (is.null(labels_of(base))) {
    shape_attributes(base)
  } else {
    attributes_after(x, indices, extract, moves, which(is_computed))
  }
  positions <- reshaped(positions, length(base))
  list(positions = positions, attributes = attributes, may_repeat = may_repeat)
}

positions_by_matrix <- function(index, sizes) {
  moves <- lapply(seq_along(sizes), function(axis) {
    column <- subset_of("[", index, list(TRUE, axis))
    at <- if (is_traced(column)) {
      positions_from(column, sizes[axis])
    } else {
      integer_constant(vapply(column, \(i) seq_len(sizes[axis])[[i]], 0L) - 1L)
    }
    at %.*% prod(sizes[seq_len(axis - 1L)])
  })
  Reduce(`%.+%`, moves)
}

# ---- Assignments ----

refuse_environment <- function(x) {
  if (is.environment(x) && !is_traced(x)) frame_record(emptyenv())
}

set_field_rule <- function(x, name, value) {
  refuse_environment(x)
  name <- as.character(substitute(name))
  if (is_traced(x)) stop_compile("sets a field of a vector or a tensor; use a list, or [ ]")
  if (is.data.frame(x) && has_traced(list(x, value))) {
    example <- do.call(`$<-`, list(with_each_leaf(x, example_of, is.list), name, example_of(value)))
    if (is.atomic(example_of(value)) && count_of(value) > 0 && is.null(dims_of(value))) {
      value <- subset_of(
        "[", if (is_traced(value)) with_attributes(value, NULL) else unname(value),
        list(rep_len(seq_len(count_of(value)), nrow(x)))
      )
    }
    return(`attributes<-`(do.call(`$<-`, list(unclass(x), name, value)), attributes(example)))
  }
  do.call(`$<-`, list(x, name, value), quote = FALSE)
}

replacement_rule <- function(name) {
  force(name)
  function(x, ..., value) {
    refuse_environment(x)
    indices <- index_arguments(...)
    note_call(sys.call())
    with_replaced(name, x, indices, value)
  }
}

with_replaced <- function(name, x, indices, value) {
  if (are_names_among(indices)) with_known_names(x)
  replace <- \(x, value) do.call(name, c(list(x), indices, list(value = value)), envir = baseenv())
  is_computed <- are_traced(indices)
  if (!any(is_computed)) {
    is_direct <- !has_traced(list(x, value)) ||
      (is_branching(x) && (name == "[[<-" || is.list(value) || is.null(value)))
    return(
      if (is_direct) {
        replace(x, value)
      } else {
        rearranged(\(data) replace(data[[1L]], data[[2L]]), list(x, value))
      }
    )
  }
  if (is.list(x) || is.list(value)) {
    stop_compile("assigns to a list by a computed index; use a vector or a matrix")
  }
  type <- widest_type(lapply(list(x, value), checked_numbers))
  if (any(vapply(indices[is_computed], mode_of, "") == "logical")) {
    return(with_masked(x, indices, value, type))
  }
  found <- locate(
    x, indices, \(x, indices) do.call(sub("<-", "", name), c(list(x), indices), envir = baseenv())
  )
  with_scattered(x, found, value, type)
}

with_scattered <- function(x, found, value, type) {
  positions <- found$positions
  count <- nrow(positions)
  if (count_of(value) == 0 || count %% count_of(value) != 0) {
    stop("number of items to replace is not a multiple of replacement length", call. = FALSE)
  }
  table <- tensor_of(x, type)
  values <- if (count_of(value) == 1) tensor_of(value, type) else recycled(value, count, type)
  if (nrow(values) < count) values <- expanded(values, count)
  if (found$may_repeat) { # the last of equal positions wins, and gets the gradient
    order <- positions_along(count, 1L)
    last <- t(argmax_along((positions %.==% t(positions)) * (order + 1), 1L))
    values <- ag_where(last == order, values, ag_detach(gathered(values, last, 1L)))
  }
  if (!is.null(tracing$mask)) {
    values <- ag_where(
      operand_of(tracing$mask), values,
      old_values(table, positions, if (found$may_repeat) last == order)
    )
  }
  y <- traced(
    axis_op("[<-", "OP_SCATTER_INTO", list(values, positions, table), 1L), type, attributes_of(x)
  )
  if (type == mode_of(x)) y$origin <- x
  y
}

old_values <- function(table, positions, is_last) {
  old <- gathered(table, positions, 1L)
  if (is.null(is_last)) old else ag_where(is_last, old, ag_detach(old))
}

# As in R, a position whose mask is NA stays as it is.
with_masked <- function(x, indices, value, type) {
  if (count_of(value) != 1) {
    stop_compile(
      "assigns as many values as a computed mask picks; write x <- ifelse(mask, values, x)"
    )
  }
  sizes <- if (length(indices) == 1L) count_of(x) else dims_of(x)
  if (length(indices) != length(sizes)) stop("incorrect number of subscripts", call. = FALSE)
  picks <- lapply(seq_along(sizes), function(axis) {
    all <- `names<-`(logical(sizes[axis]), attributes_of(x)$dimnames[[axis]])
    picked <- if (!are_traced(indices[axis])) {
      do.call(`[<-`, c(list(all), indices[axis], value = TRUE))
    } else if (mode_of(indices[[axis]]) == "logical") {
      indices[[axis]]
    } else {
      with_replaced("[<-", all, indices[axis], TRUE)
    }
    if (count_of(picked) > sizes[axis]) stop("subscript out of bounds", call. = FALSE)
    along <- expanded(recycled(picked, sizes[axis]), sizes[axis]) > 0
    reshaped(along, c(rep(1, axis - 1L), sizes[axis]))
  })
  mask <- reshaped(Reduce(ag_mul, picks), count_of(x))
  traced(ag_where(mask, operand_of(value, type), tensor_of(x, type)), type, attributes_of(x))
}
