# From users' data, with samples along the first dimension, to batches with one sample in a column.
#
# A source is checked data that has not been copied: its number of `rows`, the `width` of a sample,
# and `read(rows)`, which gives those samples as a matrix [width, length(rows)]. A data set is a
# list of sources named x1, x2, ... for the inputs, y1, y2, ... for the labels, and weights.

new_source <- function(rows, width, read, is_logical = FALSE) {
  list(rows = rows, width = width, read = read, is_logical = is_logical)
}

# Of a matrix that has a sample in each column already.
column_source <- function(values) {
  new_source(ncol(values), nrow(values), \(rows) values[, rows, drop = FALSE], is.logical(values))
}

# The largest number of single precision, in which a model computes.
largest_single <- (2 - 2^-23) * 2^127

# Stops at a number that is missing, or infinite unless that `may_be`. `where(at)` says where the
# element at that position is.
check_usable <- function(x, name, where, may_be_infinite = FALSE) {
  if (anyNA(x)) stop_argument("%s has NA in %s", name, where(which.max(is.na(x))))
  if (!may_be_infinite && length(x) > 0L && max(-min(x), max(x)) > largest_single) {
    at <- which.max(abs(x) > largest_single)
    what <- "a value too large for single precision"
    if (is.infinite(x[at])) what <- "an infinite value"
    stop_argument("%s has %s in %s", name, what, where(at))
  }
  x
}

place_in <- function(x) {
  function(at) {
    at <- arrayInd(at, dim(x))
    column <- if (is.matrix(x)) paste(", column", describe(colnames(x)[at[2L]] %||% at[2L]))
    paste0("row ", at[1L], column)
  }
}

array_source <- function(x, shape, name, may_be_infinite = FALSE) {
  check(is_numeric_data(x), x, "a numeric matrix, array or data frame", name)
  if (is.object(x)) x <- unclass(x) # a class may give `[` another meaning
  if (length(dim(x)) < 2L) x <- matrix(x, ncol = if (length(x) == prod(shape)) length(x) else 1L)
  if (!same_but_for_ones(dim(x)[-1L], shape) || length(dim(x)) > 4L) {
    stop_shape(
      "%s has shape %s, but the model expects %s",
      name, shape_label(dim(x)), shape_label(c("N", shape))
    )
  }
  check_usable(x, name, place_in(x), may_be_infinite)
  order <- c(storage_axes(shape) + 1L, 1L)
  new_source(nrow(x), prod(shape), is_logical = is.logical(x), function(rows) {
    part <- switch(length(dim(x)) - 1L, x[rows, ], x[rows, , ], x[rows, , , ])
    dim(part) <- c(length(rows), shape)
    part <- aperm.default(part, order)
    dim(part) <- c(prod(shape), length(rows))
    part
  })
}

frame_source <- function(x, shape, name, may_be_infinite) {
  for (i in seq_along(x)) {
    column <- sprintf("column %s of %s", quoted(names(x)[i]), name)
    check(is_numeric_data(x[[i]]), x[[i]], "numeric or logical", column)
    row_of <- \(at) sprintf("row %.0f", (at - 1) %% nrow(x) + 1)
    check_usable(x[[i]], column, row_of, may_be_infinite)
  }
  width <- sum(vapply(x, NCOL, 1L))
  if (!same_but_for_ones(width, shape)) {
    stop_shape(
      "%s has shape %s, but the model expects %s",
      name, shape_label(c(nrow(x), width)), shape_label(c("N", shape))
    )
  }
  new_source(nrow(x), width, function(rows) {
    parts <- lapply(x, \(column) if (is.matrix(column)) column[rows, ] else column[rows])
    matrix(as.double(unlist(parts, use.names = FALSE)), width, byrow = TRUE)
  })
}

data_source <- function(x, shape, name, may_be_infinite = FALSE) {
  (if (is.data.frame(x)) frame_source else array_source)(x, shape, name, may_be_infinite)
}

# Calls `f(values, rows)` on pieces so small that no whole copy of the data is made.
for_each_chunk <- function(source, f) {
  ends <- c(0, batch_ends(source$rows, max(1, 2^16 %/% source$width)))
  for (chunk in seq_along(ends[-1L])) {
    rows <- (ends[chunk] + 1):ends[chunk + 1L]
    f(source$read(rows), rows)
    # R lets garbage grow with the heap, and the heap holds the data.
    if (chunk %% 16L == 0L) collect_garbage(fully = FALSE)
  }
}

# Call it with the model's device in place.
as_buffer <- function(source) {
  buffer <- ag_buffer(source$width, source$rows)
  for_each_chunk(source, \(values, rows) ag_buffer_write(buffer, values, rows[1L] - 1))
  buffer
}

# ---- Inputs ----

check_tokens <- function(source, limit, name) {
  for_each_chunk(source, function(values, rows) {
    if (any(values != trunc(values))) {
      stop_argument("%s has a token index that is not an integer", name)
    }
    outside <- values[values < 0 | values >= limit]
    if (length(outside) > 0L) {
      stop_argument(
        "token index out of range: %s has %s, not in 0..%.0f", name, outside[1L], limit - 1
      )
    }
  })
}

input_sources <- function(model, graph, x, name = "x") {
  x <- input_list(x, model, graph, name)
  demands <- graph$demands %||% input_demands(graph)
  sources <- lapply(seq_along(x), function(i) {
    label <- if (length(x) > 1L) sprintf("%s[[%d]]", name, i) else name
    shape <- graph$steps[[graph$inputs[i]]]$shape
    # Among several inputs, a sample may also be one row of a matrix, in storage order.
    if (length(x) > 1L && length(dim(x[[i]])) == 2L && ncol(x[[i]]) == prod(shape)) {
      shape <- prod(shape)
    }
    matched <- match_columns(plain_numbers(x[[i]]), model$feature_names[[i]], label, shape)
    source <- data_source(matched, shape, label, demands$may_be_infinite[i])
    if (is.finite(demands$token_limit[i])) check_tokens(source, demands$token_limit[i], label)
    if (demands$is_mask[i] && !source$is_logical) {
      warn_if_flags(label_facts(source, 1L), paste("the mask", label))
    }
    source
  })
  check_rows(stats::setNames(sources, paste0("x", seq_along(x))), name)
}

check_rows <- function(sources, name) {
  rows <- vapply(sources, `[[`, 0, "rows")
  if (any(rows != rows[1L])) {
    stop_shape("%s must all have the same number of rows, not %s", name, toString(rows))
  }
  if (rows[1L] == 0) stop_argument("No samples: %s has no rows", name)
  sources
}

# ---- Labels ----

# An entry for each output; NULL where it has no labels.
label_list <- function(model, y, name) {
  outputs <- output_names(model)
  if (is.null(y)) stop_argument("%s is missing", name)
  y <- if (is_plain_list(y)) {
    per_output(y, outputs, name)
  } else {
    c(vector("list", length(outputs) - 1L), list(y))
  }
  lapply(y, function(y) {
    is_wrapped <- is.data.frame(y) && length(y) == 1L && inherits(y[[1L]], c("factor", "Surv"))
    if (is_wrapped) y[[1L]] else y
  })
}

# The shape of one sample's labels.
label_shape <- function(y, loss, output, rows) {
  if (is.factor(y) && (is.null(loss$label_width) || isTRUE(loss$takes_tokens))) {
    return(output$shape)
  }
  if (!is.null(loss$label_width)) {
    width <- loss$label_width(output, loss)
    is_by_pixel <- length(output$shape) == 3L && width %in% output[["pixels"]]
    own <- if (is_by_pixel) output$shape[1:2] else width
    return(if (width == prod(output$shape)) output$shape else own)
  }
  if (loss$name != "custom" || (is.null(dim(y)) && length(y) != rows)) {
    return(output$shape)
  }
  own <- if (is.data.frame(y)) sum(vapply(y, NCOL, 1L)) else if (length(dim(y)) > 1L) dim(y)[-1L]
  if (same_but_for_ones(own, output$shape) || length(own) > 3L) output$shape else own %||% 1L
}

# The columns of times and events, for the loss "cox".
survival_columns <- function(y, name) {
  type <- if (inherits(y, "Surv")) attr(y, "type") else "right"
  if (!identical(type, "right") || !identical(ncol(y), 2L)) {
    found <- if (identical(type, "right")) describe(y) else paste("a Surv of type", quoted(type))
    text <- "the loss \"cox\" needs Surv(time, status), or those two columns, but %s is %s"
    stop_argument(text, name, found)
  }
  is_reversed <- isTRUE(colnames(y)[2L] == "time" || colnames(y)[1L] %in% c("status", "event"))
  y <- as_plain_matrix(if (is.data.frame(y)) y else unclass(y), name)
  y[, if (is_reversed) 2:1 else 1:2, drop = FALSE]
}

# One-hot, or for a single output 1 for the second of two levels.
factor_source <- function(y, levels, width, name) {
  if (anyNA(y)) stop_argument("%s has NA in row %.0f", name, which.max(is.na(y)))
  if (length(levels) != max(width, 2)) {
    stop_shape("%s has %d levels, but the model has %.0f outputs", name, length(levels), width)
  }
  classes <- match(levels(y), levels)[as.integer(y)]
  if (anyNA(classes)) {
    unknown <- as.character(y[which.max(is.na(classes))])
    stop_argument("%s has the level %s, not one of %s", name, quoted(unknown), quoted(levels))
  }
  new_source(length(y), width, function(rows) {
    if (width == 1) {
      return(t(classes[rows] - 1))
    }
    replace(matrix(0, width, length(rows)), cbind(classes[rows], seq_along(rows)), 1)
  })
}

# `names` are the columns or the levels of the labels that the model was fitted with. The source
# also has the labels' `form`: see R/model-custom-losses.R.
label_source <- function(y, shape, levels, names, name, may_be_infinite) {
  if (is.factor(y)) {
    has_its_levels <- length(names) > 1L && setequal(names, levels(y))
    levels <- levels %||% if (has_its_levels) names else levels(y)
    form <- if (prod(shape) > 1L) list(shape = prod(shape), names = levels)
    return(c(factor_source(y, levels, prod(shape), name), list(form = form)))
  }
  if (length(dim(y)) <= 2L) shape <- prod(shape)
  y <- plain_numbers(if (inherits(y, "Surv")) unclass(y) else y)
  if (prod(shape) > 1L) y <- match_columns(y, names %||% levels, name, shape, is.null(names))
  known <- Find(\(names) length(names) == last_of(shape), list(last_names(y, shape), names))
  form <- if (length(dim(y)) > 1L || prod(shape) > 1L) list(shape = shape, names = known)
  c(data_source(y, shape, name, may_be_infinite), list(form = form))
}

labelled_data <- function(model, graph, x, y, prefix = "", heads = model_heads(model)) {
  name <- paste0(prefix, "y")
  y <- label_list(model, y, name)
  sources <- input_sources(model, graph, x, paste0(prefix, "x"))
  for (i in which(lengths(y) > 0L | seq_along(y) == length(y))) {
    loss <- heads[[i]]$loss
    output <- graph$steps[[graph$outputs[i]]]
    label <- label_name(name, heads, i)
    check_output(loss, output)
    labels <- if (loss$name == "cox") survival_columns(y[[i]], label) else y[[i]]
    sources[[paste0("y", i)]] <- label_source(
      labels, label_shape(labels, loss, output, sources$x1$rows), model$class_levels[[i]],
      model$label_names[[i]], label, loss$name == "custom"
    )
  }
  check_rows(sources, paste0(prefix, "x and y"))
}
