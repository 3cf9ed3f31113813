# Rules for sums, extremes, running totals and orders.

without_missing <- function(tensor, filler) ag_where(tensor == tensor, tensor, filler)

# Each argument is reduced by `reduce(tensor, type)`, and then their results are.
summary_rule <- function(name, reduce) {
  force(reduce)
  function(..., na.rm = FALSE) { # nolint: object_name_linter.
    parts <- Filter(\(x) count_of(x) > 0, lapply(list(...), checked_numbers))
    type <- typeof(get(name, baseenv())(vector(widest_type(parts), 1L)))
    neutral <- c(sum = 0, prod = 1, max = -Inf, min = Inf)[[name]]
    if (type == "integer") neutral <- max(min(neutral, 2^31 - 1), 1 - 2^31)
    limits <- summary_range(name, parts)
    # Small whole numbers add up exactly as reals, which is quicker.
    held_as <- if (!is.null(limits) && all(abs(limits) <= 2^24)) "double" else type
    totals <- lapply(parts, function(x) {
      tensor <- tensor_of(x, held_as)
      if (constant(na.rm) && type == "integer" && name != "sum" && length(parts) == 1L) {
        fail_here_where(summed(tensor == tensor, 1L) == 0, "all values are NA")
      }
      reduce(if (constant(na.rm)) without_missing(tensor, neutral) else tensor, held_as)
    })
    traced(
      Reduce(combiner(name, held_as), totals), type,
      range = if (all(lengths(lapply(parts, range_of)) > 0L)) limits
    )
  }
}

summary_range <- function(name, parts) {
  ranges <- lapply(parts, \(x) if (mode_of(x) == "logical") c(0, 1) else range_of(x))
  if (name == "prod" || any(lengths(ranges) == 0L)) {
    return(NULL)
  }
  limits <- if (name == "sum") {
    Reduce(`+`, Map(`*`, ranges, lapply(parts, count_of)))
  } else {
    do.call(paste0("p", name), ranges)
  }
  if (all(abs(limits) < 2^31)) limits
}

combiner <- function(name, type) {
  switch(
    name, sum = if (type == "integer") `%.+%` else ag_add, prod = ag_mul,
    extreme(name == "max", type)
  )
}

total_rule <- function(name) {
  summary_rule(name, function(tensor, type) {
    if (name == "sum" && type != "integer") {
      summed(tensor, 1L)
    } else {
      folded(tensor, combiner(name, type))
    }
  })
}

all_rule <- function(..., na.rm = FALSE) { # nolint: object_name_linter.
  x <- as_logicals(combining_rule(c)(...))
  tensor <- tensor_of(x)
  is_known <- constant(na.rm) || !is.null(range_of(x))
  holds <- summed(tensor == 0, 1L) == 0
  traced(
    if (is_known) holds else engine_op("all", "OP_AND", holds, summed(tensor, 1L) + 1), "logical",
    range = if (is_known) c(0, 1)
  )
}

running_rule <- function(name) {
  force(name)
  function(x) {
    type <- typeof(get(paste0("cum", name), baseenv())(vector(mode_of(checked_numbers(x)), 1L)))
    held_as <- if (mode_of(x) == "logical" && x$length <= 2^24) "double" else type
    tensor <- tensor_of(x, held_as)
    tensor <- if (held_as == "integer") {
      accumulated(tensor, combiner(name, type))
    } else {
      math_functions[[paste0("cum", name)]](tensor)
    }
    traced(tensor, type, attributes_of(x)[intersect("names", names(attributes_of(x)))])
  }
}

running_rules <- lapply(
  c(cumsum = "sum", cumprod = "prod", cummax = "max", cummin = "min"), running_rule
)

# R's own function gives the names, and refuses what is no array.
margin_rule <- function(name) {
  force(name)
  function(x, na.rm = FALSE, dims = 1L) { # nolint: object_name_linter.
    if (is.list(x)) x <- as_matrix_rule(x)
    example <- get(name, baseenv())(example_of(x), dims = constant(dims))
    rows <- prod(dims_of(x)[seq_len(dims)])
    tensor <- tensor_of(x, sizes = c(rows, x$length / rows))
    axis <- if (startsWith(name, "row")) 2L else 1L
    total <- summed(if (constant(na.rm)) without_missing(tensor, 0) else tensor, axis)
    if (endsWith(name, "Means")) {
      total <- total / if (na.rm) summed(tensor == tensor, axis) else x$length / length(example)
    }
    traced(total, "double", attributes(example))
  }
}

# Reals that together order as `x` does. One real cannot hold every integer.
sort_keys <- function(x) {
  if (mode_of(x) != "integer" || !is.null(range_of(x)) && all(abs(range_of(x)) <= 2^24)) {
    return(list(tensor_of(x)))
  }
  tensor <- tensor_of(x, "integer")
  lapply(list(tensor %./% 65536, integer_remainder(tensor, 65536)), as_reals)
}

traced_positions <- function(tensor, count) {
  positions <- traced(tensor, "integer", range = c(0, count - 1))
  arithmetic("+", positions, 1L)
}

order_rule <- function(..., decreasing = FALSE, method = NULL) {
  columns <- lapply(list(...), \(x) if (is_traced(x)) x else xtfrm(x))
  if (!is.null(names(columns)) && "na.last" %in% names(columns)) stop_compile(no_rule_problem)
  if (length(unique(vapply(columns, count_of, 0))) > 1L) {
    stop("argument lengths differ", call. = FALSE)
  }
  signed <- \(x, falls) lapply(sort_keys(x), \(key) if (falls) -key else key)
  order <- NULL
  for (key in rev(unlist(Map(signed, columns, constant(decreasing))))) {
    order <- if (is.null(order)) {
      argsort_columns(key)
    } else {
      gathered(order, argsort_columns(gathered(key, order, 1L)), 1L)
    }
  }
  traced_positions(order, count_of(columns[[1L]]))
}

which_rule <- function(is_larger) {
  force(is_larger)
  function(x) {
    tensor <- tensor_of(x)
    if (is.null(x$range)) fail_here_where(summed(tensor == tensor, 1L) == 0, "all values are NA")
    if (x$type == "integer") {
      best <- total_rule(if (is_larger) "max" else "min")(x, na.rm = TRUE)
      scores <- tensor_of(x, "integer") %.==% best$tensor
    } else {
      scores <- ag_maximum(
        if (is_larger) tensor else -tensor, -3e38 * if (modes()$fast) 1 else 5e269
      )
    }
    at <- argmax_along(scores, 1L)
    names <- computed_names(names(example_of(x)), at)
    with_attributes(traced_positions(at, x$length), if (!is.null(names)) list(names = names))
  }
}

tabulate_rule <- function(bin, nbins) {
  nbins <- if (missing(nbins)) {
    stop_compile("has a length that depends on data; give nbins")
  } else {
    constant(nbins)
  }
  at <- tensor_of(converted(bin, "integer"), "integer") %.-% 1
  counts <- scatter_added(!engine_op("tabulate", "OP_IS_NO_INDEX", at, nbins), at, 1L, nbins)
  traced(counts, "integer", range = c(0, count_of(bin)))
}

reduction_rules <- function() {
  c(
    sapply(c("sum", "prod", "max", "min"), total_rule),
    sapply(c("rowSums", "colSums", "rowMeans", "colMeans"), margin_rule),
    all = all_rule, order = order_rule, tabulate = tabulate_rule,
    which.max = which_rule(TRUE), which.min = which_rule(FALSE)
  )
}
