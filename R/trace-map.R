#' Apply ordinary R to many instances at once
#'
#' Write `f` for one *instance*, such as one run of a simulation. `ag_vmap(f)` is a compiled
#' function that runs it for many. It takes the instances from the last axis of each argument: the
#' elements of a vector, the columns of a matrix, and so on. If an argument is a list, each of its
#' parts is divided in that way. A data frame is not divided; give `as.list()` of it for an instance
#' in each row.
#'
#' Every instance takes its own branches and draws its own random numbers. [ag_jit()] says what `f`
#' may contain.
#'
#' @param f A function.
#' @param over The arguments to map over, by name or position; by default all that are numbers. All
#'   instances share the others.
#' @return A function with the arguments of `f`. Its results gain a last axis, as with [vapply()]: a
#'   number becomes a vector, and a vector a matrix. A list stays a list of those.
#' @examples
#' walk <- function(start, drift) start + cumsum(rnorm(5, drift))
#' ag_vmap(walk, over = "start")(c(0, 10, 20), drift = 1)
#' @export
ag_vmap <- function(f, over = NULL) {
  check(is.function(f), f, "a function")
  new_compiled(f, "vmap", over = if (!is.null(over)) argument_names(f, over, "over"))
}

# Instances are the members of a population. In a map within a map, the inner ones vary fastest.

# `tensor` with a member for each instance. It has those of an outer map, or none.
with_instances <- function(tensor) {
  members <- members_of(tensor)
  if (members == tracing$members) {
    return(tensor)
  }
  count <- nrow(tensor)
  repeated <- expanded(
    reshaped(from_members(tensor), c(count, 1, members)),
    c(count, tracing$members / members, members)
  )
  to_members(reshaped(repeated, c(count, 1, 1, 1, 1, tracing$members)))
}

for_each_instance <- function(tensor) {
  if (members_of(tensor) == 1) tensor else with_instances(tensor)
}

# `f(split, join)` traces one of `count` instances. `split(x, attributes)` gives it its share of the
# elements of `x`, and `join(y)` gives the elements of all instances' `y`, as a value outside.
over_instances <- function(count, f) {
  report_faults()
  outer <- mget(c("depth", "members", "instances_since", "mask"), tracing, ifnotfound = list(NULL))
  inner <- list(
    depth = outer$depth + 1L, members = outer$members * count, instances_since = tracing$clock + 1
  )
  on.exit(list2env(c(outer, fault = 0), tracing))
  outside <- function(expr) {
    list2env(outer[names(inner)], tracing)
    on.exit(list2env(inner, tracing))
    expr
  }
  regrouped <- function(tensor, members) {
    to_members(reshaped(from_members(tensor), c(length(tensor) / members, 1, 1, 1, 1, members)))
  }
  split <- function(x, attributes) {
    tensor <- outside(with_instances(tensor_of(x, mode_of(x))))
    traced(regrouped(tensor, inner$members), mode_of(x), attributes, range_of(x))
  }
  join <- function(y) {
    tensor <- regrouped(with_instances(tensor_of(y, mode_of(y))), outer$members)
    outside(traced(tensor, mode_of(y), range = range_of(y)))
  }
  list2env(inner, tracing)
  value <- within_scope(new_scope("map"), f(split, join))
  # A report that the members of a population shared would keep them from running apart.
  if (outer$members > 1 && is_traced(tracing$fault)) {
    fault <- ag_max(join(tracing$fault)$tensor)
    outside(tracing$fault <- traced(fault))
  }
  report_faults()
  if (identical(value, ended)) end_path() else value
}

last_size <- function(x) utils::tail(dims_of(x) %||% count_of(x), 1L)

# The attributes of one instance of `x`.
instance_attributes <- function(x) {
  sizes <- utils::head(dims_of(x), -1L)
  labels <- utils::head(attributes_of(x)$dimnames, -1L)
  has_labels <- !is.null(unlist(labels))
  if (length(sizes) > 1L) {
    c(list(dim = sizes), if (has_labels) list(dimnames = labels))
  } else if (has_labels) {
    list(names = labels[[1L]])
  }
}

# The reverse.
stacked_attributes <- function(y, count) {
  if (count_of(y) == 1 && is.null(dims_of(y))) {
    return(NULL)
  }
  labels <- attributes_of(y)$dimnames %||%
    if (!is.null(attributes_of(y)$names)) list(attributes_of(y)$names)
  c(
    list(dim = as.integer(c(dims_of(y) %||% count_of(y), count))),
    if (!is.null(labels)) list(dimnames = c(labels, list(NULL)))
  )
}

mapped_over <- function(call_f, arguments, over) {
  for (name in over) as_one_vector(arguments[[name]], name)
  has_numbers <- \(x) any(vapply(list_leaves(x), is_numbers, NA))
  is_mapped <- if (is.null(over)) vapply(arguments, has_numbers, NA) else names(arguments) %in% over
  leaves <- Filter(is_numbers, list_leaves(arguments[is_mapped]))
  counts <- unique(vapply(leaves, last_size, 0))
  if (length(counts) == 0L) {
    stop_shape(paste(
      "no argument has numbers to map over. A data frame counts as a constant: give",
      "as.list(data), or t(data) for a column for each instance"
    ))
  }
  if (length(counts) > 1L || counts == 0) {
    stop_shape(
      "the arguments in `over` (%s) must agree in the size of their last axis, but have %s",
      toString(names(arguments)[is_mapped]), toString(sprintf("%.0f", counts))
    )
  }
  over_instances(counts, function(split, join) {
    arguments[is_mapped] <- with_each_leaf(
      arguments[is_mapped], \(x) if (is_numbers(x)) split(x, instance_attributes(x)) else x
    )
    value <- call_f(arguments)
    if (is.data.frame(value)) value <- as.list(value)
    with_each_leaf(value, goes_in = is.list, function(y) {
      if (!is_numbers(usable(y))) {
        return(
          if (is.null(y)) y else stop_compile("gives each instance something other than numbers")
        )
      }
      with_attributes(if (count_of(y) == 0) y else join(y), stacked_attributes(y, counts))
    })
  })
}
