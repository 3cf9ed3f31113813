# Data that has names is matched to a model by them: lists to its inputs and outputs, and columns to
# those that it was fitted with. Only data without names counts by position.

# The names along the last dimension, as given. A vector that is one sample of that `shape` has
# some.
last_names <- function(x, shape = NULL) {
  if (length(dim(x)) >= 2L) {
    return(if (is.data.frame(x)) names(x) else dimnames(x)[[length(dim(x))]])
  }
  if (length(x) > 1L && length(x) == prod(shape)) names(x)
}

# The same, if they can tell all columns apart.
column_names <- function(x, shape = NULL) {
  names <- last_names(x, shape)
  if (all(nzchar(names) & !is.na(names)) && !anyDuplicated(names)) names
}

# Whether all of the names `given` that are not empty stand where the `known` ones do.
are_in_place <- function(given, known) {
  length(given) == length(known) && all(given == known | !nzchar(given), na.rm = TRUE)
}

# `x` with the `known` columns in their order. If it `may_differ`, other names are no cause to warn.
match_columns <- function(x, known, name, shape = NULL, may_differ = FALSE) {
  given <- last_names(x, shape)
  if (is.null(known) || is.null(given) || are_in_place(given, known)) {
    return(x)
  }
  absent <- setdiff(known, given)
  if (length(absent) == length(known) && (may_differ || !is.data.frame(x))) {
    text <- "%s has none of the columns %s, which the model was fitted with; they count by position"
    if (!may_differ) warn_of("names", text, name, toString(quoted(known), width = 80L))
    return(x)
  }
  if (length(absent) > 0L) {
    stop_argument("%s lacks the column %s, which the model was fitted with", name, quoted(absent))
  }
  twice <- intersect(known, given[duplicated(given)])
  if (length(twice) > 0L) stop_argument("%s has the column %s twice", name, quoted(twice))
  whole_axes <- lapply(utils::head(dim(x), -1L), seq_len)
  do.call(`[`, c(list(as_plain_frame(x)), whole_axes, list(match(known, given), drop = FALSE)))
}

# Subclasses may give `[` another meaning.
as_plain_frame <- function(x) if (is.data.frame(x)) as.data.frame(x) else x

input_names <- function(graph) field_of_each(graph$steps[graph$inputs], "name")

# An entry for each input, in their order.
input_list <- function(x, model, graph, name) {
  count <- length(graph$inputs)
  if (count == 1L && !is_plain_list(x)) {
    return(list(x))
  }
  holds <- is_plain_list(x) && length(x) == count
  check(holds, x, sprintf("a list with an entry for each of the model's %d inputs", count), name)
  if (count > 1L && any(nzchar(names(x)))) named_inputs(x, model, graph, name) else x
}

# An input is known by its own name, and by that in the first list that the model got.
named_inputs <- function(x, model, graph, name) {
  own <- input_names(graph)
  for (known in list(own, model$input_names)) {
    if (are_in_place(names(x), known)) {
      return(x)
    }
    if (setequal(names(x), known) && !anyDuplicated(known)) {
      return(x[known])
    }
  }
  is_chosen <- !grepl("^input_[0-9]+$", own)
  known <- if (any(is_chosen)) own else model$input_names %||% own
  problem <- sprintf("the names of %s, %s, do not match", name, quoted(names(x)))
  if (any(is_chosen) || any(names(x) %in% c(own, known))) {
    stop_argument("%s the model's inputs %s", problem, quoted(known))
  }
  if (!is.null(model$input_names)) {
    warn_of("names", "%s the model's inputs %s, so they count by position", problem, quoted(known))
  }
  x
}

# `value` has one entry for each output, by position or by name.
per_output <- function(value, outputs, name) {
  if (length(value) != length(outputs)) {
    stop_argument("%s needs one entry per output: %d, not %d", name, length(outputs), length(value))
  }
  if (is.null(names(value))) {
    return(as.list(value))
  }
  # Release 0.9.0 did not number the name of a custom layer, and programs may leave the number out.
  unnumbered <- ifelse(outputs %in% names(value), outputs, sub("_[0-9]+$", "", outputs))
  if (setequal(names(value), unnumbered) && !anyDuplicated(unnumbered)) outputs <- unnumbered
  if (!setequal(names(value), outputs)) {
    stop_argument(
      "the names of %s, %s, do not match model outputs %s",
      name, quoted(names(value)), quoted(outputs)
    )
  }
  unname(as.list(value)[outputs])
}

# A list of inputs and labels in that order, which its names may reverse.
as_x_and_y <- function(pair) {
  roles <- tolower(names(pair) %||% c("", ""))
  is_x <- grepl("^(x|inputs?|features?)($|[._0-9])|[._]x$", roles)
  is_y <- grepl("^(y|labels?|targets?)($|[._0-9])|[._]y$", roles)
  if ((is_y[1L] || is_x[2L]) && !is_x[1L] && !is_y[2L]) rev(pair) else pair
}

# The first data to have names or levels gives them to the model.
with_data_names <- function(model, graph, x, y) {
  keep <- function(known, found) {
    names <- Map(`%||%`, known %||% list(NULL), found)
    if (any(lengths(names) > 0L)) unname(names)
  }
  x <- muffled("names", input_list(x, model, graph, "x")) # the data's own check warns
  if (length(x) > 1L && has_all_names(x) && !identical(names(x), input_names(graph))) {
    model$input_names <- model$input_names %||% names(x)
  }
  y <- label_list(model, y, "y")
  shapes <- \(positions) lapply(graph$steps[positions], `[[`, "shape")
  labels <- Map(\(y, shape) if (!is.factor(y)) column_names(y, shape), y, shapes(graph$outputs))
  # Whichever came first, names of columns or levels, has fixed the order of the classes.
  levels <- Map(y, model$label_names %||% list(NULL), f = function(y, names) {
    if (length(names) > 1L && setequal(names, levels(y))) names else levels(y)
  })
  labels[lengths(model$class_levels) > 0L] <- list(NULL)
  model$feature_names <- keep(model$feature_names, Map(column_names, x, shapes(graph$inputs)))
  model$label_names <- keep(model$label_names, labels)
  model$class_levels <- keep(model$class_levels, levels)
  model
}
