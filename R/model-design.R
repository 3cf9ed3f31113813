# A design is what a fit has learned about a table's columns. It turns them into a network's
# features in two steps:
#
# 1. R makes one number of each cell, the *inputs*: a date is its day, and a level its position.
# 2. Tensor ops fill in NA and expand levels and dates to *features*, one batch at a time. So a
#    factor costs one number a row however many levels it has, and an export has this step in it.
#
# It is a list of
#   names, kinds, levels   for each column; see column_kind()
#   zones                  for each column of dates, by name; see column_zone()
#   center, scale          for each column; between the two steps, inputs are standardized by them
#   features               for each kind of feature, a data frame with a row for each: the `input`
#                          that it is made from, and its constants

# `x` has the standardized input of each feature in a row. NaN is the one value unequal to itself.
feature_kinds <- list(
  number = \(x, constants) ag_where(x == x, x, constants$fill),
  # Centred, so that 0 in all of a factor's features is the average of its levels.
  level = function(x, constants) {
    ag_where(x >= 1 & x <= constants$last, (x == constants$code) - constants$share, 0)
  },
  cycle = \(x, constants) ag_where(x == x, cos(x * constants$rate + constants$phase), 0),
  missing = \(x, constants) (x != x) - constants$share
)

# The tensor [features, batch], from one of standardized inputs.
design_features <- function(design, inputs) {
  parts <- Map(design$features, names(design$features), f = function(table, kind) {
    takes_all <- identical(table$input, seq_len(nrow(inputs)))
    x <- if (takes_all) inputs else inputs[table$input, ]
    feature_kinds[[kind]](x, lapply(table[-1L], ag_tensor))
  })
  if (length(parts) == 1L) parts[[1L]] else do.call(rbind, unname(parts))
}

feature_count <- function(design) sum(vapply(design$features, nrow, 1L))

# ---- Learning one ----

# Gives the `design` of the `rows` of a table, and the `inputs` of those rows.
learn_design <- function(table, rows, name) {
  design <- list(names = colnames(table), is_unnamed = attr(table, "is_unnamed"))
  design$kinds <- rep("number", ncol(table))
  design$levels <- vector("list", ncol(table))
  for (i in if (!is_sparse(table)) seq_along(table)) {
    column <- table[[i]]
    label <- column_label(design$names[i], name)
    design$kinds[i] <- column_kind(column, label)
    if (design$kinds[i] == "date") design$zones[design$names[i]] <- list(column_zone(column))
    if (design$kinds[i] == "category") {
      design$levels[[i]] <- text_of(column[rows])$distinct
      warn_of_unread(column, design$levels[[i]], label)
    }
  }
  inputs <- muffled("levels", table_inputs(design, table, name))[, rows, drop = FALSE]
  nonzero <- nonzero_values(inputs)
  spreads <- vapply(nonzero, column_spread, c(center = 0, scale = 0, missing = 0), length(rows))
  spreads[c("center", "scale"), design$kinds == "category"] <- c(0, 1)
  design$center <- unname(spreads["center", ])
  design$scale <- unname(spreads["scale", ])
  each_of <- function(kind, f) {
    do.call(rbind, lapply(which(design$kinds == kind), \(i) f(design, i, inputs[i, ], name)))
  }
  numbers <- which(design$kinds != "category")
  gaps <- which(spreads["missing", ] > 0 & spreads["missing", ] < 1, useNames = FALSE)
  design$features <- Filter(NROW, list(
    number = data.frame(input = numbers, fill = 0 * numbers),
    level = each_of("category", level_features), cycle = each_of("date", cycle_features),
    missing = data.frame(input = unname(gaps), share = unname(spreads["missing", gaps]))
  ))
  if (feature_count(design) == 0L) stop_argument("no column of %s can be learned from", name)
  list(design = design, inputs = inputs)
}

column_label <- function(column, name) sprintf("column \"%s\" of %s", column, name)

# For each input. Dense and sparse data both come this way, so they give the same fit.
nonzero_values <- function(inputs) {
  if (is_sparse(inputs)) {
    inputs <- Matrix::drop0(inputs)
    return(split(inputs@x, factor(inputs@i + 1L, seq_len(nrow(inputs)))))
  }
  lapply(seq_len(nrow(inputs)), \(i) (\(x) x[is.na(x) | x != 0])(inputs[i, ]))
}

# The scale is the standard deviation, but for two kinds of column in which that would blow up the
# rare values: one of two values is scaled by their distance, and one with zeros by the size of the
# rest. A constant has taught nothing, and its infinite scale hides it from predictions.
column_spread <- function(nonzero, count) {
  values <- nonzero[!is.na(nonzero)]
  zeros <- count - length(nonzero)
  known <- length(values) + zeros
  center <- sum(values) / max(known, 1)
  ends <- range(values, if (zeros > 0 || known == 0) 0)
  scale <- if (all(values == ends[1L] | values == ends[2L]) && (zeros == 0 || any(ends == 0))) {
    diff(ends)
  } else {
    sqrt((sum((values - center)^2) + zeros * center^2) / length(values))
  }
  c(center = center, scale = if (scale > 1e-14 * abs(center)) scale else Inf, 1 - known / count)
}

most_levels <- 1000L

# Among many levels, one that occurs once could only be learned by heart. The levels without a
# feature act as one. The features are in sorted order, so that of a factor's levels changes
# nothing.
level_features <- function(design, input, codes, name) {
  levels <- design$levels[[input]]
  counts <- tabulate(codes, length(levels))
  kept <- order(levels, method = "radix")
  if (length(levels) > few_levels) {
    kept <- utils::head(kept[order(-counts[kept])], min(most_levels, sum(counts > 1L)))
  }
  if (sum(counts[kept]) < 0.9 * sum(counts)) {
    say(
      "In %s, %d of the %d distinct values are too rare to learn from, and count as one",
      column_label(design$names[input], name), length(levels) - length(kept), length(levels)
    )
  }
  if (length(kept) > 0L) {
    data.frame(input, code = kept, last = length(levels), share = counts[kept] / sum(counts))
  }
}

# Where a date lies in the day, the week and the year, as a point on a circle for each. A cycle
# counts if the data has two turns of it, and does not always fall on the same point.
cycle_features <- function(design, input, days, name) {
  days <- days[!is.na(days)]
  periods <- Filter(x = c(1, 7, 365.2425), function(period) {
    length(days) > 0L && diff(range(days)) >= 2 * period && diff(range(days %% period)) > period / 4
  })
  if (length(periods) > 0L) {
    turns <- rep(2 * pi / periods, each = 2L)
    phase <- (design$center[input] * turns + c(0, pi / 2)) %% (2 * pi)
    data.frame(input, rate = design$scale[input] * turns, phase)
  }
}

# The design, with the `chosen` columns of numbers left in their own units.
without_scaling <- function(design, chosen) {
  numbers <- design$features$number
  if (any(chosen)) design$features$number$fill <- (design$center * chosen)[numbers$input]
  design$center[chosen] <- 0
  design$scale[chosen] <- 1
  design
}

# ---- Using one ----

# The `wanted` columns of `x`. read.csv() makes "a.b" of the name "a b", so either finds the other.
named_columns <- function(x, wanted, name) {
  given <- colnames(x)
  at <- match(wanted, given)
  unclaimed <- replace(make.names(given), at[!is.na(at)], NA)
  at[is.na(at)] <- match(make.names(wanted[is.na(at)]), unclaimed)
  if (anyNA(at)) {
    absent <- toString(quoted(wanted[is.na(at)]), width = 200L)
    stop_argument("missing predictor column %s in %s", absent, name)
  }
  twice <- intersect(given[at], given[duplicated(given)])
  if (length(twice) > 0L) stop_argument("%s has the column %s twice", name, quoted(twice))
  `colnames<-`(as_plain_frame(x)[, at, drop = FALSE], wanted)
}

# The inputs of new data, whose columns count by position only if it or the fit's had no names.
new_inputs <- function(design, x, name) {
  if (is.data.frame(x)) x <- list2DF(vector_columns(x), nrow(x))
  if (!design$is_unnamed && !is.null(colnames(x))) x <- named_columns(x, design$names, name)
  table <- as_table(x, name)
  if (ncol(table) != length(design$names)) {
    text <- "%s has %d columns, but the model expects %d"
    stop_shape(text, name, ncol(table), length(design$names))
  }
  if (is_sparse(table) && any(design$kinds != "number")) table <- as_table(as.matrix(table), name)
  for (i in match(names(design$zones), design$names)) {
    table[[i]] <- in_zone(table[[i]], design$zones[[design$names[i]]])
  }
  table_inputs(design, table, name)
}

# A matrix [inputs, rows], which is sparse if the table is.
table_inputs <- function(design, table, name) {
  if (is_sparse(table)) {
    row <- table@i[is.infinite(table@x)][1L] + 1L
    if (!is.na(row)) stop_argument("%s has an infinite value in row %d", name, row)
    return(Matrix::t(table))
  }
  inputs <- matrix(0, length(table), nrow(table))
  for (i in seq_along(table)) {
    label <- column_label(design$names[i], name)
    if (design$kinds[i] != "category") {
      inputs[i, ] <- column_numbers(table[[i]], design$kinds[i], label)
      next
    }
    inputs[i, ] <- codes <- column_codes(table[[i]], design$levels[[i]], label)
    if (length(attr(codes, "unseen")) > 0L && i %in% design$features$level$input) {
      warn_of(
        "levels", "%s has %s, which the fit did not see; its %d row(s) get the average level",
        label, toString(quoted(attr(codes, "unseen")), width = 80L), sum(codes == 0L, na.rm = TRUE)
      )
    }
  }
  inputs
}

# Those `rows`, standardized in double precision: a time or an account number has more digits than a
# network's single precision.
standardized_rows <- function(design, inputs, rows) {
  values <- if (is_sparse(inputs)) dense_columns(inputs, rows) else inputs[, rows, drop = FALSE]
  (values - design$center) / design$scale
}

# Matrix's own `[` takes time in proportion to the whole matrix.
dense_columns <- function(x, columns) {
  counts <- x@p[columns + 1L] - x@p[columns]
  at <- sequence(counts, x@p[columns] + 1L)
  cells <- cbind(x@i[at] + 1L, rep(seq_along(columns), counts))
  replace(matrix(0, nrow(x), length(columns)), cells, x@x[at])
}

# A list of `f(features, rows)` for runs of rows so short that their features take little memory.
map_features <- function(design, inputs, f) {
  runs <- batches_of(seq_len(ncol(inputs)), max(16, 2^18 %/% max(feature_count(design), 128)))
  with_place(cpu_place(fast = FALSE), lapply(runs, function(rows) {
    f(design_features(design, ag_tensor(standardized_rows(design, inputs, rows))), rows)
  }))
}
