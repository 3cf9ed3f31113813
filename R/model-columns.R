# From the columns of users' tables to numbers, dates and categories.
#
# Readers of files disagree: a column that read.csv() leaves as text, readr may give as dates, with
# NA for its blanks. So text is judged by what it holds, and all readers lead to the same values.

is_sparse <- function(x) inherits(x, "sparseMatrix")

# A table is a dgCMatrix, or a plain data frame whose columns are all vectors. Columns whose names
# cannot tell them apart are named by their positions, and the table is marked `is_unnamed`.
as_table <- function(x, name) {
  if (inherits(x, "Matrix") && !is_sparse(x)) x <- as.matrix(x)
  holds <- is.data.frame(x) || is_sparse(x) || (is.matrix(x) && is.atomic(x))
  check(holds, x, "a data frame or a matrix", name)
  names <- column_names(x)
  if (is_sparse(x)) {
    x <- Reduce(methods::as, c("dMatrix", "generalMatrix", "CsparseMatrix"), x)
  } else if (is.matrix(x)) {
    x <- list2DF(lapply(seq_len(ncol(x)), \(i) x[, i]), nrow(x))
  }
  if (ncol(x) > 0L) colnames(x) <- names %||% paste0("V", seq_len(ncol(x)))
  if (!is_sparse(x)) x <- list2DF(vector_columns(x), nrow(x))
  attr(x, "is_unnamed") <- is.null(names)
  x
}

# A matrix among the columns, as poly() and scale() give, counts as its own columns.
vector_columns <- function(columns) {
  parts <- Map(as.list(columns), names(columns), f = function(column, name) {
    if (length(dim(column)) != 2L) {
      return(stats::setNames(list(column), name))
    }
    inner <- lapply(seq_len(ncol(column)), \(i) as_plain_frame(column)[, i])
    if (ncol(column) > 1L) name <- paste0(name, ".", column_names(column) %||% seq_along(inner))
    stats::setNames(inner, name[seq_along(inner)])
  })
  do.call(c, c(list(list()), unname(parts)))
}

# ---- Text ----

# The `distinct` strings of a column, and each row's `position` among them. Blanks are NA.
text_of <- function(column) {
  given <- if (is.factor(column)) levels(column) else unique(column)
  position <- if (is.factor(column)) as.integer(column) else match(column, given)
  clean <- trimws(iconv(enc2utf8(given), "UTF-8", "UTF-8", sub = "byte"))
  distinct <- setdiff(clean[tabulate(position, length(given)) > 0L], c(NA, ""))
  if (!is.factor(column)) distinct <- sort(distinct, method = "radix")
  list(distinct = distinct, position = match(clean, distinct)[position])
}

# Logicals count as 0 and 1, and times of day as seconds.
text_as_numbers <- function(text) {
  has_commas <- grepl("^-?[1-9][0-9]{0,2}(,[0-9]{3})+([.][0-9]*)?$", text)
  text[has_commas] <- gsub(",", "", text[has_commas], fixed = TRUE)
  values <- suppressWarnings(as.double(text))
  values[is.na(values)] <- as.logical(text[is.na(values)])
  is_time <- grepl("^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?$", text)
  values[is_time] <- vapply(strsplit(text[is_time], ":", fixed = TRUE), function(parts) {
    sum(as.double(parts) * c(3600, 60, 1)[seq_along(parts)])
  }, 0)
  values
}

seconds_in_day <- 86400

# Dates in the order year, month, day, with or without a time, as days since 1970.
text_as_days <- function(text) {
  pattern <- paste0(
    "^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})",
    "(?:[ T]([0-9:.]+) ?(?:Z|UTC|([-+])([0-9]{2}):?([0-9]{2})?)?)?$"
  )
  is_date <- grepl(pattern, text, perl = TRUE)
  part <- \(groups) sub(pattern, groups, text[is_date], perl = TRUE)
  number <- \(group) text_as_numbers(sub("^$", "0", part(group)))
  zone <- ifelse(part("\\5") == "-", -1, 1) * (3600 * number("\\6") + 60 * number("\\7"))
  seconds <- seconds_in_day * as.double(as.Date(part("\\1-\\2-\\3"), "%Y-%m-%d")) + number("\\4")
  replace(rep(NA_real_, length(text)), is_date, (seconds - zone) / seconds_in_day)
}

text_readers <- list(number = text_as_numbers, date = text_as_days)

# A column with more distinct values than this is unlikely to be a plain set of categories.
few_levels <- 20L

# Whether text is a column of that `kind`, but for some stray cells such as "n/a". A factor of
# numbers is taken to be meant as one, unless it has many, and a stray to explain it.
reads_as <- function(kind, text, is_factor) {
  is_read <- !is.na(text_readers[[kind]](text$distinct))
  counts <- tabulate(text$position, length(is_read))
  strays <- sum(counts[!is_read])
  if (strays == 0L) {
    return(any(is_read) && (!is_factor || kind == "date"))
  }
  are_rare <- strays <= max(1, sum(counts) / 20) && sum(is_read) >= 2L
  are_markers <- sum(is_read) > few_levels * sum(!is_read)
  if (is_factor) are_markers || (are_rare && sum(is_read) > few_levels) else are_markers || are_rare
}

# Whether "1,5" is a number, or which month "01/02/2024" is in, would be a guess. So such text stays
# categories, which is seldom what was meant.
warn_of_unread <- function(column, levels, label) {
  is_figures <- grepl("^[-+$\u00a3\u20ac ]*[0-9][-0-9.,/: ]*[%\u20ac]?$", levels)
  if (is.character(column) && length(levels) > few_levels && mean(is_figures) > 0.9) {
    unread <- levels[is.na(text_as_numbers(levels)) & is.na(text_as_days(levels))]
    warn_of(
      "cells", "%s is text such as %s, and is taken as categories; convert it, or make it a factor",
      label, describe(unread[1L])
    )
  }
}

# ---- Time zones ----

names_a_zone <- function(text) grepl(":[0-9.]+ ?(Z|UTC|[-+][0-9:]+) *$", text, useBytes = TRUE)

# The zone of a column of dates. It is NA if they are only what a calendar and a clock showed.
column_zone <- function(column) {
  if (inherits(column, "POSIXt")) {
    return(c(attr(column, "tzone"), "")[1L])
  }
  if (is_text(column) && any(names_a_zone(unique(column)))) "UTC" else NA_character_
}

# New dates, as the fit's column with that `zone` would have had them: "06:00" is six o'clock there.
in_zone <- function(column, zone) {
  if (is.null(zone) || identical(zone, "UTC")) {
    return(column)
  }
  if (inherits(column, "POSIXt")) {
    clock <- \(times) as.POSIXct(format(times, "%F %T"), "UTC", format = "%F %T")
    return(if (is.na(zone)) clock(column) + as.double(column) %% 1 else column)
  }
  if (is.na(zone) || !(is_text(column) || is_date(column))) {
    return(column)
  }
  text <- text_of(as.character(column))
  seconds <- round(text_as_days(text$distinct) * seconds_in_day)
  at <- which(!is.na(seconds) & !names_a_zone(text$distinct))
  times <- as.POSIXct(format(.POSIXct(seconds[at], "UTC"), "%F %T"), zone, format = "%F %T")
  midnight <- ifelse(grepl(":", text$distinct[at], fixed = TRUE), "", " 00:00")
  text$distinct[at] <- paste0(text$distinct[at], midnight, format(times, "%z"))
  text$distinct[text$position]
}

# ---- Columns ----

is_text <- function(column) is.character(column) || is.factor(column)

is_date <- function(column) inherits(column, c("Date", "POSIXt"))

# "number", "date" or "category". `label` names the column in messages.
column_kind <- function(column, label) {
  if (is_text(column)) {
    text <- text_of(column)
    kind <- Find(\(kind) reads_as(kind, text, is.factor(column)), names(text_readers))
    return(kind %||% "category")
  }
  holds <- is_date(column) || (is_numeric_data(unclass(column)) && length(dim(column)) < 2L)
  check(holds, column, "numbers, logicals, text, a factor or dates", label)
  if (is_date(column)) "date" else "number"
}

# The doubles of a column that is to be of the `kind` "number" or "date".
column_numbers <- function(column, kind, label) {
  values <- if (is_text(column)) {
    numbers_in_text(text_of(column), kind, label)
  } else if (column_kind(column, label) != kind && !all(is.na(column))) {
    stop_argument("%s must hold %ss, as it did in the fit, not %s", label, kind, describe(column))
  } else if (inherits(column, "POSIXt")) {
    as.double(column) / seconds_in_day
  } else if (inherits(column, "difftime")) {
    as.double(column, units = "secs")
  } else {
    as.double(unclass(plain_numbers(column)))
  }
  if (any(is.infinite(values))) {
    stop_argument("%s has an infinite value in row %.0f", label, which.max(is.infinite(values)))
  }
  values
}

numbers_in_text <- function(text, kind, label) {
  values <- text_readers[[kind]](text$distinct)[text$position]
  strays <- which(is.na(values) & !is.nan(values) & !is.na(text$position))
  if (length(strays) == 0L) {
    return(values)
  }
  first <- utils::head(strays, 3L)
  cells <- vapply(text$distinct[text$position[first]], describe, "")
  cells <- toString(sprintf("%s in row %.0f", cells, first))
  if (length(strays) > 3L) cells <- sprintf("%s and %.0f more", cells, length(strays) - 3)
  if (all(is.na(values))) {
    stop_argument("%s must hold %ss, as it did in the fit, but has %s", label, kind, cells)
  }
  warn_of(
    "cells", "%s is text because of %s; it is read as %ss, with NA there", label, cells, kind
  )
  values
}

# Each row's position among the `levels`: NA if it is missing, and 0 if it is none of them. The
# attribute `unseen` has those values. A reader may have made numbers of the levels in new data.
column_codes <- function(column, levels, label) {
  if (is_text(column)) {
    text <- text_of(column)
    found <- match(text$distinct, levels, 0L)
    return(structure(found[text$position], unseen = text$distinct[found == 0L]))
  }
  kind <- column_kind(column, label)
  values <- column_numbers(column, kind, label)
  codes <- match(signif(values, 15L), signif(text_readers[[kind]](levels), 15L), 0L)
  codes[is.na(values)] <- NA
  structure(codes, unseen = unique(as.character(column[which(codes == 0L)])))
}
