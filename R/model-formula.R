# From a formula and its data to outcomes and a table of predictors, by R's model.frame().
#
# The predictors are the formula's variables, such as `log(x)` or `poly(x, 2)`. A network finds
# interactions itself, so `a * b` is `a + b`. To make them again from new data, a model keeps
#   terms     which know what poly() and scale() took from the training data
#   kinds     for each column that the terms read, its formula_kind()
#   zones     for those with dates, their column_zone()
#   factors   those that are factors in a call such as as.integer(x), without their rows

# Gives `x`, the list `y`, `weights`, and that `recipe`. `weights` is the user's expression.
formula_data <- function(formula, data, weights, caller) {
  if (length(formula) != 3L) stop_argument("formula needs an outcome on its left, as in y ~ .")
  home <- environment(formula) %||% caller
  if (is_sparse(data)) {
    return(sparse_formula_data(formula, data, weights, caller))
  }
  if (is.matrix(data)) data <- as_table(data, "data")
  check(is.null(data) || is.data.frame(data), data, "a data frame or a matrix")
  data <- as_plain_frame(data)
  y <- formula_outcomes(formula[[2L]], data, home)
  terms <- predictor_terms(formula, data, weights_column(weights))
  columns <- columns_read(terms, data, NROW(y[[1L]]))
  kinds <- unlist(Map(formula_kind, columns, column_label(names(columns), "data")))
  frame <- predictor_frame(list(terms = terms, kinds = kinds), columns, "data")
  terms <- attr(frame, "terms")
  environment(terms) <- own_environment(terms, names(columns))
  in_calls <- unlist(lapply(Filter(is.call, as.list(attr(terms, "variables"))), all.vars))
  factors <- Filter(is.factor, columns[kinds == "category" & names(columns) %in% in_calls])
  recipe <- list(
    terms = terms, kinds = kinds, factors = lapply(factors, \(column) column[0L]),
    zones = lapply(columns[kinds %in% c("date", "time")], column_zone)
  )
  warn_of_shared_rows(recipe, columns, frame)
  weights <- evaluated(eval(weights, data, caller), "weights")
  list(x = frame, y = y, weights = weights, recipe = recipe)
}

# Only a bare name sets its column aside: with `1 / x`, x is still a predictor.
weights_column <- function(weights) if (is.name(weights)) as.character(weights)

# A variable such as `x - mean(x)` would make a row's prediction depend on the other new rows.
# It shows itself by changing when most rows are taken away.
warn_of_shared_rows <- function(recipe, columns, frame) {
  if (are_all(as.list(attr(recipe$terms, "variables"))[-1L], is.name)) {
    return()
  }
  first_rows <- \(x) utils::head(x, min(100, ceiling(nrow(frame) / 2)))
  part <- tryCatch(
    suppressWarnings(predictor_frame(recipe, lapply(columns, first_rows), "data")),
    error = \(error) NULL
  )
  plain <- \(x) if (is.factor(x)) as.character(x) else as.vector(unclass(x))
  is_same <- \(name) isTRUE(all.equal(plain(part[[name]]), plain(first_rows(frame[[name]]))))
  for (name in Filter(Negate(is_same), names(part))) {
    warn_of(
      "rows", "%s in formula depends on the other rows, so new data would get other values; %s",
      name, "make it a column of data"
    )
  }
}

# What text in this column's place is to become: its column_kind(), or "time" for dates that have
# one.
formula_kind <- function(column, label) {
  if (!is.null(dim(column)) || !(is_text(column) || is_date(column) || is.numeric(column))) {
    return("as it is")
  }
  kind <- column_kind(column, label)
  has_times <- kind == "date" && is_text(column) &&
    any(text_as_days(text_of(column)$distinct) %% 1 > 0, na.rm = TRUE)
  if (has_times || inherits(column, "POSIXt")) "time" else kind
}

# R's own errors, such as for a name that is not found, as the package's.
evaluated <- function(expr, name) {
  result <- tryCatch(list(expr), simpleError = conditionMessage)
  if (is.character(result)) stop_argument("%s cannot be evaluated: %s", name, result)
  result[[1L]]
}

# cbind() would turn factors into their codes, so its arguments are evaluated one by one.
formula_outcomes <- function(left, data, home) {
  is_several <- is.call(left) && identical(left[[1L]], quote(cbind))
  parts <- if (is_several) as.list(left)[-1L] else list(left)
  labels <- names(parts) %||% character(length(parts))
  names(parts) <- ifelse(nzchar(labels), labels, vapply(parts, deparse1, ""))
  lapply(parts, function(part) {
    columns <- as.list(data)[intersect(all.vars(part), names(data))]
    if (is.call(part)) columns <- with_text_read(columns, "data")
    evaluated(eval(part, columns, home), "the outcome of formula on data")
  })
}

# Terms of the variables that the right side uses. A `.` leaves out the columns that are
# `set_aside`.
predictor_terms <- function(formula, data, set_aside) {
  set_aside <- setdiff(set_aside, all.vars(formula))
  if ("." %in% all.vars(formula) && !is.null(data) && is.null(column_names(data))) {
    stop_argument("the columns of data need names that differ, for the . in formula")
  }
  terms <- evaluated(stats::terms(formula, data = data[setdiff(names(data), set_aside)]), "formula")
  if (!is.null(attr(terms, "offset"))) stop_argument("an offset in formula is not supported")
  if (length(attr(terms, "term.labels")) == 0L) stop_argument("formula has no predictors")
  is_used <- rowSums(attr(terms, "factors")[-1L, , drop = FALSE]) > 0
  variables <- as.list(attr(terms, "variables"))[-(1:2)][is_used]
  if (any(vapply(variables, \(x) is.call(x) && identical(x[[1L]], quote(`|`)), NA))) {
    stop_argument("formula has a random effect; give its group as a factor instead")
  }
  right <- Reduce(\(sum, variable) call("+", sum, variable), variables)
  evaluated(stats::terms(stats::as.formula(call("~", right), environment(formula))), "formula")
}

# The columns of `data` that the terms read, and any variable from outside it that has as many rows.
columns_read <- function(terms, data, rows) {
  names <- all.vars(terms)
  columns <- lapply(names, \(name) data[[name]] %||% get0(name, environment(terms)))
  if (any(vapply(columns, is_sparse, NA))) {
    stop_argument("formula cannot name a sparse matrix; give that as x, and the outcome as y")
  }
  is_column <- vapply(columns, \(x) !is.function(x) && !is.null(x) && NROW(x) == rows, NA)
  stats::setNames(columns, names)[is_column]
}

# Text that holds numbers or dates becomes those before a function such as log() sees it.
with_text_read <- function(columns, name, kinds = NULL) {
  for (column in names(columns)) {
    label <- column_label(column, name)
    kind <- kinds[[column]] %||% formula_kind(columns[[column]], label)
    if (is_text(columns[[column]]) && kind %in% c("number", "date", "time")) {
      values <- column_numbers(columns[[column]], sub("time", "date", kind), label)
      columns[[column]] <- switch(kind,
        number = values,
        date = .Date(values),
        time = .POSIXct(round(values * seconds_in_day, 3L), "UTC")
      )
    }
  }
  columns
}

predictor_frame <- function(recipe, columns, name) {
  columns <- lapply(with_text_read(as.list(columns), name, recipe$kinds), function(column) {
    if (inherits(column, "POSIXlt")) as.POSIXct(column) else plain_numbers(column)
  })
  evaluated(
    stats::model.frame(recipe$terms, columns, na.action = stats::na.pass),
    paste("formula on", name)
  )
}

# The predictors of new data.
recipe_frame <- function(recipe, data, name) {
  if (is_plain_list(data) && has_all_names(data)) data <- evaluated(list2DF(data), name)
  if (is_sparse(data)) data <- as.matrix(data)
  if (is.matrix(data)) data <- as_table(data, name)
  check(is.data.frame(data), data, "a data frame", name)
  columns <- named_columns(data, names(recipe$kinds), name)
  predictor_frame(recipe, as_in_fit(as.list(columns), recipe, name), name)
}

# A function in a formula must see the fit's levels and time zone, or "high" would get another
# number, and a time another hour.
as_in_fit <- function(columns, recipe, name) {
  for (column in names(recipe$zones)) {
    zone <- recipe$zones[[column]]
    columns[[column]] <- in_zone(columns[[column]], zone)
    times <- with_text_read(columns[column], name, recipe$kinds)[[1L]]
    has_zone <- inherits(times, "POSIXt") && !is.na(zone)
    columns[[column]] <- if (has_zone) .POSIXct(as.double(times), zone) else times
  }
  for (column in names(recipe$factors)) {
    known <- recipe$factors[[column]]
    values <- as.character(columns[[column]])
    unseen <- setdiff(values, c(levels(known), NA))
    if (length(unseen) > 0L) {
      text <- "%s has %s, which the fit did not see; formula gets it as a last level"
      warn_of("levels", text, column_label(column, name), toString(quoted(unseen), width = 80L))
    }
    columns[[column]] <- factor(values, c(levels(known), unseen), ordered = is.ordered(known))
  }
  columns
}

# A formula's environment may hold the whole data, which would be saved with the model. This one has
# only the functions and constants that the terms name.
own_environment <- function(terms, columns) {
  own <- new.env(parent = baseenv())
  for (name in setdiff(all.names(attr(terms, "predvars")), columns)) {
    mode <- if (name %in% all.vars(terms)) "any" else "function"
    value <- get0(name, environment(terms), mode)
    if (!identical(value, get0(name, baseenv()))) own[[name]] <- value
  }
  own
}

# model.frame() takes no sparse matrix, so here the right side can only be all other columns.
sparse_formula_data <- function(formula, data, weights, caller) {
  if (!identical(formula[[3L]], quote(.))) {
    stop_argument("with sparse data, the right side of formula must be a single .")
  }
  names <- colnames(data) %||% character(ncol(data))
  is_aside <- names %in% c(all.vars(formula[[2L]]), weights_column(weights))
  aside <- as.data.frame(as.matrix(data[, is_aside | names %in% all.vars(weights), drop = FALSE]))
  list(
    x = data[, !is_aside, drop = FALSE],
    y = formula_outcomes(formula[[2L]], aside, environment(formula) %||% caller),
    weights = evaluated(eval(weights, aside, caller), "weights")
  )
}
