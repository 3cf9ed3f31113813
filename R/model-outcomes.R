# What is predicted from a table. An outcome is a list of its `levels` if it has classes, or else
# its `center` and `scale`. One that `is_flag` came as the numbers 0 and 1: it is learned as two
# classes, and predicted as a number. Its *targets* are its classes' positions, or standardized.

outcome_width <- function(outcome) max(length(outcome$levels), 1L)

has_classes <- function(outcome) !is.null(outcome$levels)

# A factor, or doubles.
outcome_values <- function(column, label) {
  if (is.logical(column)) {
    return(factor(column, c(FALSE, TRUE)))
  }
  kind <- column_kind(column, label)
  text <- if (is_text(column)) text_of(column)
  if (!is_text(column) && kind == "date") {
    stop_argument("%s holds dates; for a regression, give them as numbers", label)
  }
  is_codes <- is_text(column) && length(text$distinct) <= few_levels &&
    !anyNA(text_as_numbers(text$distinct))
  if (kind == "number" && !is_codes) {
    return(column_numbers(column, kind, label))
  }
  if (is.factor(column)) {
    return(factor(column, setdiff(levels(column), "")))
  }
  if (length(text$distinct) > max(few_levels, length(column) / 2)) {
    stop_argument(
      "%s is text with %d distinct values in %d rows, such as %s, which are too many for classes",
      label, length(text$distinct), length(column), describe(text$distinct[1L])
    )
  }
  warn_of_unread(column, text$distinct, label)
  factor(text$distinct[text$position])
}

new_outcome <- function(values, label, finds_flags) {
  if (is.factor(values)) {
    if (nlevels(values) < 2L) stop_argument("%s needs at least two levels", label)
    return(c(list(levels = levels(values)), if (is.ordered(values)) list(is_ordered = TRUE)))
  }
  if (finds_flags && setequal(values, 0:1)) {
    return(list(levels = c("0", "1"), is_flag = TRUE))
  }
  spread <- sqrt(mean((values - mean(values))^2))
  list(center = mean(values), scale = if (spread > 0) spread else 1)
}

outcome_targets <- function(outcome, values) {
  if (has_classes(outcome)) {
    return(match(values, outcome$levels))
  }
  (values - outcome$center) / outcome$scale
}

# What a fit needs of the predictors `x` and the outcomes `y`, for the rows that it can use: the
# `design` and its `inputs`, the `outcomes` with their `values` and `targets` [outcomes, rows],
# and the `given_weights`, also as `weights` with a mean of 1. `name` is the user's for `x`.
# Unless it `guesses`, exactly the factors are classes.
training_table <- function(x, y, weights, name, guesses = TRUE) {
  table <- as_table(x, name)
  if (ncol(table) == 0L) stop_argument("%s has no columns to predict from", name)
  if (inherits(y, "Matrix")) y <- as.matrix(y)
  check(is.atomic(y) && !is.null(y) || (is.list(y) && has_all_names(y)), y, "one or more outcomes")
  y <- if (is.list(y)) as.list(y) else list(y = y)
  if (any(vapply(y, inherits, NA, "Surv"))) {
    stop_argument("y is a survival time, which needs a loss of its own: see ggml_compile()")
  }
  y <- vector_columns(y)
  labels <- ifelse(names(y) == "y", "y", paste("the outcome", names(y)))
  as_given <- \(y, label) if (is.factor(y)) y else column_numbers(y, "number", label)
  values <- Map(if (guesses) outcome_values else as_given, y, labels)
  check_row_counts(values, nrow(table), name)
  weights <- as_case_weights(weights, nrow(table))
  rows <- usable_rows(values, weights)
  values <- lapply(values, `[`, rows)
  outcomes <- Map(new_outcome, values, labels, guesses)
  c(learn_design(table, rows, name), list(
    outcomes = outcomes, values = values,
    targets = do.call(rbind, unname(Map(outcome_targets, outcomes, values))),
    weights = weights[rows] / mean(weights[rows]), given_weights = weights[rows]
  ))
}

most_counted_rows <- 2000

# In a table of counts, such as as.data.frame(Titanic), a row stands for many cases. Held out whole,
# it would be the opposite of what the other rows with its predictors teach, and a fit would stop at
# once. So such a row becomes several that share its weight.
with_counts_as_rows <- function(data) {
  counts <- data$given_weights
  if (length(counts) >= most_counted_rows || all(counts == counts[1L])) {
    return(data)
  }
  cells <- signif(as.vector(sin(seq_len(nrow(data$inputs))) %*% data$inputs), 12L)
  if (any(counts %% 1 != 0)) {
    are_shares <- are_all(data$outcomes, has_classes) &&
      !anyDuplicated(cbind(cells, t(data$targets)))
    counts <- if (are_shares) counts / min(counts) else 1
  }
  if (all(counts == 1) || mean(cells %in% cells[duplicated(cells, NA)]) <= 0.5) {
    return(data)
  }
  copies <- ceiling(counts * min(1, most_counted_rows / sum(counts)))
  rows <- rep(seq_along(copies), copies)
  for (name in c("inputs", "targets")) data[[name]] <- data[[name]][, rows, drop = FALSE]
  data$values <- lapply(data$values, `[`, rows)
  data$weights <- (data$weights / copies)[rows] * mean(copies)
  data
}

check_row_counts <- function(values, count, name) {
  if (count == 0L) stop_argument("%s has no rows", name)
  for (rows in setdiff(lengths(values), count)) {
    stop_shape("%s and y must have the same number of rows, not %.0f and %.0f", name, count, rows)
  }
}

# The rows that can be learned from: those with a positive weight, and no NA among the `values` of
# their outcomes.
usable_rows <- function(values, weights) {
  is_known <- Reduce(`&`, lapply(values, Negate(is.na)))
  rows <- which(is_known & weights > 0)
  if (length(rows) == 0L) stop_argument("no row has both a known outcome y and positive weights")
  if (!all(is_known)) say("Left out %.0f row(s) whose outcome is NA", sum(!is_known))
  rows
}

# Case weights, also of tidymodels' classes, as doubles.
as_case_weights <- function(weights, count) {
  if (is.null(weights)) {
    return(rep(1, count))
  }
  values <- plain_numbers(weights)
  if (inherits(weights, "hardhat_case_weights")) values <- unclass(weights)
  check(is_numeric_data(values) && length(values) == count, weights, "a number for each row")
  wrong <- which(!is.finite(values) | values < 0)[1L]
  if (!is.na(wrong)) {
    stop_argument("weights must be finite and not negative; row %d has %s", wrong, values[wrong])
  }
  as.double(values)
}

# For each outcome, the rows of a network's output that are its own.
split_outputs <- function(outcomes, outputs) {
  widths <- vapply(outcomes, outcome_width, 1L)
  Map(\(width, end) ag_slice_rows(outputs, end - width, width), widths, cumsum(widths))
}

# From an outcome's outputs to its probabilities, or to its own units.
outcome_response <- function(outcome, outputs) {
  if (has_classes(outcome)) ag_softmax(outputs) else outputs * outcome$scale + outcome$center
}

# Each sample's cross-entropy or squared error.
outcome_loss <- function(outcome, outputs, targets) {
  if (!has_classes(outcome)) {
    return((outputs - targets)^2)
  }
  -ag_sum((targets == ag_tensor(seq_along(outcome$levels))) * ag_log_softmax(outputs), 2)
}
