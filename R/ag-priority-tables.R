# A prioritized sampler in tensors, where it stays once it has been recorded.
#
# The slots are the leaves of a tree in which each node has `fan` children. A table is a row with
# one level's nodes: first the `priorities`, and for each level above them the sums and the least of
# the masses below, up to the root. A mass is a priority to the power alpha.

fan <- 32L

has_tables <- function(sampler) !is.null(.subset2(.subset2(sampler, ".for_programs"), "tables"))

filled_up <- function(values, filler) c(values, rep(filler, -length(values) %% fan))

# In the order: the largest priority, the priorities, and the sums and least of each level in turn.
table_values <- function(sampler) {
  priorities <- filled_up(peek(sampler, ".priorities"), NA)
  values <- list(peek(sampler, ".largest"), priorities)
  masses <- pmax(priorities^sampler$.alpha + 0 * priorities, least_mass)
  sums <- replace(masses, is.na(masses), 0)
  least <- replace(masses, is.na(masses), Inf)
  repeat {
    sums <- colSums(matrix(sums, fan))
    least <- do.call(pmin, asplit(matrix(least, fan), 1L))
    if (length(sums) == 1L) break
    values <- c(values, list(sums <- filled_up(sums, 0), least <- filled_up(least, Inf)))
  }
  c(values, list(sums, c(least)))
}

# A mass that underflows would hide its slot.
least_mass <- 1e-30

tables_of <- function(sampler) {
  state <- program_state(watch(sampler))
  if (is.null(state$tables)) {
    state$tables <- lapply(table_values(sampler), \(row) constant_tensor(row, c(1, length(row))))
    renew_released_sampler(sampler)
  }
  state$tables
}

largest_priority <- function(sampler) {
  if (has_tables(sampler)) as.double(tables_of(sampler)[[1L]]) else sampler$.largest
}

priorities_in_tables <- function(sampler) {
  priorities <- as.double(tables_of(sampler)[[2L]])[seq_len(sampler$capacity)]
  replace(priorities, is.na(priorities), NA)
}

# The sums and the least of the children of `nodes`, which are on `level`, as a column for each. The
# leaves' parents are level 1.
children_of <- function(sampler, tables, level, nodes) {
  blocks <- \(table) gathered(ag_reshape(table, fan, -1), nodes, 2L)
  if (level > 1L) {
    return(lapply(tables[2L * level - 1:0], blocks))
  }
  priorities <- blocks(tables[[2L]])
  masses <- ag_maximum(priorities^sampler$.alpha, least_mass)
  lapply(c(0, Inf), \(empty) ag_where(priorities == priorities, masses, empty))
}

checked_slots <- function(sampler, slots) {
  rule <- sprintf("in 0..%d and whole", sampler$capacity - 1L)
  if (is_tensor(slots) && is_recording()) {
    slots <- members_side_by_side(if (type_of(slots) == "integer") as_integers(slots) else slots)
    is_bad <- engine_op("$update", "OP_IS_NO_INDEX", slots, sampler$capacity)
    stop_where(is_bad, "$update", paste("slots must be", rule))
    return(ag_reshape(slots, 1, -1))
  }
  slots <- c(as_plain_data(slots, "slots"))
  is_bad <- !(slots >= 0 & slots < sampler$capacity & slots == trunc(slots)) %in% TRUE
  check(!any(is_bad), slots[is_bad][1L], rule, "slots")
  as_integers(t(slots))
}

new_priorities <- function(sampler, td_errors, count) {
  errors <- ag_reshape(members_side_by_side(ag_detach(as_exact_tensor(td_errors))), 1, -1)
  problem <- "td_errors must be finite, one per slot"
  if (ncol(errors) != count) {
    stop_argument("%s, but there are %d for %d slots", problem, ncol(errors), count)
  }
  stop_where(!is.finite(errors), "$update", problem)
  abs(errors) + sampler$eps
}

# Without `td_errors`, the slots get the largest priority so far.
set_in_tables <- function(sampler, slots, td_errors = NULL) {
  tables <- tables_of(sampler)
  nodes <- checked_slots(sampler, slots)
  if (length(nodes) == 0L) {
    return()
  }
  priorities <- if (is.null(td_errors)) {
    0 * nodes + tables[[1L]]
  } else {
    new_priorities(sampler, td_errors, ncol(nodes))
  }
  assign_tensor(tables[[1L]], ag_maximum(tables[[1L]], ag_max(t(priorities))))
  assign_columns(tables[[2L]], nodes, priorities)
  for (level in seq_len(length(tables) / 2L - 1L)) {
    nodes <- nodes %./% fan
    children <- children_of(sampler, tables, level, nodes)
    assign_columns(tables[[2L * level + 1L]], nodes, ag_sum(children[[1L]], dim = 2L))
    assign_columns(tables[[2L * level + 2L]], nodes, -ag_max(-children[[2L]]))
  }
}

# One draw from each of `batch` equal parts of the total mass, by a walk down from the root.
draw_from_tables <- function(sampler, batch, beta) {
  check_batch(batch)
  check(is_tensor(beta) || (is_finite_number(beta) && beta >= 0), beta, "a number of at least 0")
  tables <- tables_of(sampler)
  total <- tables[[length(tables) - 1L]]
  stop_where_empty(total == 0)
  within_part <- random_tensor(ag_key(), "uniform", 1L, batch)
  position <- (positions_along(batch, 2L) + within_part) * (total / batch)
  nodes <- expanded(0, c(1, batch))
  for (level in rev(seq_len(length(tables) / 2L - 1L))) {
    masses <- children_of(sampler, tables, level, nodes)[[1L]]
    ends <- scanned(1, masses, 1L)
    # Rounding may take a position past the last child that has any mass.
    child <- ag_minimum(ag_sum(ends <= position, dim = 2L), ag_sum(ends < ends[fan, ], dim = 2L))
    mass <- gathered(masses, child, 1L)
    position <- ag_relu(position - (gathered(ends, child, 1L) - mass))
    nodes <- nodes %.*% fan %.+% child
  }
  draws <- list(idx = t(nodes), weights = t((mass / tables[[length(tables)]])^-beta))
  if (is_recording()) {
    draws
  } else {
    list(idx = as.integer(draws$idx), weights = as.double(draws$weights))
  }
}

# The methods of a sampler that release 0.9.0 saved know only the tree on the host.
renew_released_sampler <- function(sampler) {
  if (!"object_methods" %in% names_in_code(peek(sampler, "add"))) {
    with_methods(sampler, "sampler", sampler_methods[names(sampler_methods) != "alpha"])
  }
}
