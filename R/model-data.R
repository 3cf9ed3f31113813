# From users' data, with samples along the first dimension, to batches with one sample in a column.
#
# A source is checked data that has not been copied: its number of `rows`, the `width` of a sample,
# and `read(rows)`, which gives those samples as a matrix [width, length(rows)]. A data set is a
# list of sources named x1, x2, ... for the inputs, y1, y2, ... for the labels, and `weight`.

new_source <- function(rows, width, read) list(rows = rows, width = width, read = read)

array_source <- function(x, shape, name) {
  check(is_numeric_data(x), x, "a numeric matrix, array or data frame", name)
  if (length(dim(x)) < 2L) x <- matrix(x, ncol = if (length(x) == prod(shape)) length(x) else 1L)
  if (!same_but_for_ones(dim(x)[-1L], shape) || length(dim(x)) > 4L) {
    stop_shape(
      "%s has shape %s, but the model expects %s",
      name, shape_label(dim(x)), shape_label(c("N", shape))
    )
  }
  if (anyNA(x)) stop_missing(x, name)
  order <- c(storage_axes(shape) + 1L, 1L)
  new_source(nrow(x), prod(shape), function(rows) {
    part <- switch(length(dim(x)) - 1L, x[rows, ], x[rows, , ], x[rows, , , ])
    dim(part) <- c(length(rows), shape)
    part <- aperm.default(part, order)
    dim(part) <- c(prod(shape), length(rows))
    part
  })
}

stop_missing <- function(x, name) {
  at <- arrayInd(which.max(is.na(x)), dim(x))
  column <- if (is.matrix(x)) paste(", column", describe(colnames(x)[at[2L]] %||% at[2L])) else ""
  stop_argument("%s has NA in row %d%s", name, at[1L], column)
}

frame_source <- function(x, shape, name) {
  for (i in seq_along(x)) {
    column <- sprintf("column %s of %s", quoted(names(x)[i]), name)
    check(is_numeric_data(x[[i]]), x[[i]], "numeric or logical", column)
    if (anyNA(x[[i]])) {
      stop_argument("%s has NA in row %.0f", column, (which.max(is.na(x[[i]])) - 1) %% nrow(x) + 1)
    }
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

data_source <- function(x, shape, name) {
  if (is.data.frame(x)) frame_source(x, shape, name) else array_source(x, shape, name)
}

# The runs of `size` rows that cover `rows`.
batches_of <- function(rows, size) {
  starts <- seq.int(1, by = size, length.out = ceiling(length(rows) / size))
  lapply(starts, \(start) rows[start:min(start + size - 1, length(rows))])
}

# Calls `f(values, rows)` on pieces so small that no whole copy of the data is made.
for_each_chunk <- function(source, f) {
  size <- max(1, 2^16 %/% source$width)
  for (chunk in seq_len(ceiling(source$rows / size))) {
    rows <- ((chunk - 1) * size + 1):min(chunk * size, source$rows)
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

column_names <- function(x) {
  names <- if (length(dim(x)) == 2L) colnames(x)
  if (all(nzchar(names) & !is.na(names)) && !anyDuplicated(names)) names
}

# The columns of a matrix that has none of the names count by position.
match_columns <- function(x, features, name) {
  given <- column_names(x)
  absent <- setdiff(features, given)
  if (length(absent) > 0L && (is.data.frame(x) || any(features %in% given))) {
    stop_argument("%s lacks the column %s, which the model was fitted with", name, quoted(absent))
  }
  is_reordered <- length(features) > 0L && length(absent) == 0L && !identical(given, features)
  if (is_reordered) as_plain_frame(x)[, features, drop = FALSE] else x
}

# Subclasses may give `[` another meaning.
as_plain_frame <- function(x) if (is.data.frame(x)) as.data.frame(x) else x

input_list <- function(x, graph, name) {
  count <- length(graph$inputs)
  if (count == 1L && !is_plain_list(x)) {
    return(list(x))
  }
  holds <- is_plain_list(x) && length(x) == count
  check(holds, x, sprintf("a list with an entry for each of the model's %d inputs", count), name)
}

# One more than the largest index that an input may hold; NULL if no embedding reads it.
token_limit <- function(graph, position) {
  readers <- Filter(\(step) step$type == "embedding" && step$parents == position, graph$steps)
  if (length(readers) > 0L) min(vapply(readers, \(step) step$config$vocab_size, 0))
}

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
  x <- input_list(x, graph, name)
  sources <- lapply(seq_along(x), function(i) {
    label <- if (length(x) > 1L) sprintf("%s[[%d]]", name, i) else name
    matched <- match_columns(x[[i]], model$feature_names[[i]], label)
    source <- data_source(matched, graph$steps[[graph$inputs[i]]]$shape, label)
    limit <- token_limit(graph, graph$inputs[i])
    if (!is.null(limit)) check_tokens(source, limit, label)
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

# `value` has one entry for each output, by position or by name.
per_output <- function(value, outputs, name) {
  if (length(value) != length(outputs)) {
    stop_argument("%s needs one entry per output: %d, not %d", name, length(outputs), length(value))
  }
  if (is.null(names(value))) {
    return(as.list(value))
  }
  if (!setequal(names(value), outputs)) {
    stop_argument(
      "the names of %s, %s, do not match model outputs %s",
      name, quoted(names(value)), quoted(outputs)
    )
  }
  unname(as.list(value)[outputs])
}

# An entry for each output; NULL where it has no labels.
label_list <- function(model, y, name) {
  outputs <- output_names(model)
  if (is.null(y)) stop_argument("%s is missing", name)
  y <- if (is_plain_list(y)) {
    per_output(y, outputs, name)
  } else {
    c(vector("list", length(outputs) - 1L), list(y))
  }
  lapply(y, \(y) if (is.data.frame(y) && length(y) == 1L && is.factor(y[[1L]])) y[[1L]] else y)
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

label_source <- function(y, shape, levels, name) {
  if (is.factor(y)) {
    return(factor_source(y, levels %||% levels(y), prod(shape), name))
  }
  data_source(y, if (length(dim(y)) > 2L) shape else prod(shape), name)
}

labelled_data <- function(model, graph, x, y, prefix = "") {
  name <- paste0(prefix, "y")
  y <- label_list(model, y, name)
  sources <- input_sources(model, graph, x, paste0(prefix, "x"))
  for (i in which(lengths(y) > 0L | seq_along(y) == length(y))) {
    shape <- graph$steps[[graph$outputs[i]]]$shape
    label <- if (length(y) > 1L) sprintf("%s of %s", name, quoted(output_names(model)[i])) else name
    sources[[paste0("y", i)]] <- label_source(y[[i]], shape, model$class_levels[[i]], label)
  }
  check_rows(sources, paste0(prefix, "x and y"))
}

# The first data to have column names or levels gives them to the model.
with_data_names <- function(model, graph, x, y) {
  keep <- function(known, found) {
    names <- Map(`%||%`, known %||% list(NULL), found)
    if (any(lengths(names) > 0L)) unname(names)
  }
  model$feature_names <- keep(model$feature_names, lapply(input_list(x, graph, "x"), column_names))
  model$class_levels <- keep(model$class_levels, lapply(label_list(model, y, "y"), levels))
  model
}

# ---- Weights of samples ----

with_sample_weights <- function(data, model, sample_weight, class_weight) {
  if (is.null(sample_weight) && is.null(class_weight)) {
    return(data)
  }
  if (!is_sequential(model)) {
    stop_argument("sample_weight and class_weight are not supported for functional models")
  }
  if (!is.null(sample_weight) && !is.null(class_weight)) {
    stop_argument("give sample_weight or class_weight, not both")
  }
  weight <- sample_weight %||% weights_by_class(class_weight, data$y1, model$class_levels[[1L]])
  c(data, list(weight = weight_source(weight, data$y1, model_heads(model)[[1L]]$loss)))
}

weight_source <- function(weight, labels, loss) {
  check(is.numeric(weight) && all(is.finite(weight)), weight, "finite numbers", "sample_weight")
  width <- NCOL(weight)
  if (width > 1L && loss$name != "mse") {
    stop_argument("a matrix of sample_weight only applies to mean_squared_error")
  }
  if (NROW(weight) != labels$rows) {
    rule <- if (width > 1L) "needs one row per sample:" else "length must match the samples:"
    stop_shape("sample_weight %s %.0f, not %.0f", rule, labels$rows, NROW(weight))
  }
  if (!width %in% c(1L, labels$width)) {
    stop_shape("sample_weight needs one column per output: %.0f, not %d", labels$width, width)
  }
  array_source(weight, width, "sample_weight")
}

# Classes are named by their levels, or by their numbers from 0.
weights_by_class <- function(class_weight, labels, levels) {
  weights <- unlist(class_weight)
  check(is.numeric(weights) && has_all_names(weights), class_weight, "numbers named by class")
  classes <- integer(labels$rows)
  for_each_chunk(labels, function(values, rows) {
    classes[rows] <<- if (labels$width == 1) 1L + (values > 0.5) else max.col(t(values), "first")
  })
  if (!all(names(weights) %in% levels)) levels <- as.character(seq_len(max(classes)) - 1L)
  absent <- setdiff(levels[unique(classes)], names(weights))
  if (length(absent) > 0L) {
    stop_argument("class_weight must cover all classes, but lacks %s", quoted(absent))
  }
  unname(weights[levels])[classes]
}
