# A graph is computed by a `program`: its nodes, recorded once for one `runner`'s place. That is
# a context, a back end or a scheduler. src/r/ggml_calls.c replays it, and calls the functions here.

nodes_needed <- function(roots) in_dependency_order(roots, \(node) node$sources)

graph_nodes <- function(graph) graph$nodes <- graph$nodes %||% nodes_needed(graph$roots)

is_leaf <- function(node) is.null(node$sources)

has_mark <- function(node, mark) mark %in% node$marks

distinct_objects <- function(objects) {
  seen <- utils::hashtab("address")
  for (i in rev(seq_along(objects))) seen[[objects[[i]]]] <- i
  objects[vapply(objects, \(object) seen[[object]], 1L) == seq_along(objects)]
}

fields_of <- function(objects, field) distinct_objects(lapply(objects, `[[`, field))

written_bases <- function(nodes) fields_of(Filter(is_computed, nodes), "base")

drop_program <- function(graph) {
  if (!is.null(graph$program)) ag_capture_free(graph$program$replay)
  graph$program <- NULL
}

compile_graph <- function(graph, runner) {
  is_scheduled <- isTRUE(runner$is_scheduled)
  drop_program(graph)
  allocate_graph(graph, runner$place, is_scheduled)
  graph$program <- new_program(graph_nodes(graph), runner$place, is_scheduled)
}

# A scheduler gives storage to inputs, outputs and roots, and the rest is never written out. Without
# one, inputs must have theirs, and every result gets some.
allocate_graph <- function(graph, place, is_scheduled) {
  nodes <- lapply(graph_nodes(graph), check_alive)
  for (leaf in Filter(is_leaf, nodes)) {
    if (is_scheduled && is.null(leaf$has_lost_storage)) give_storage(leaf, place)
    check_storage(leaf)
  }
  if (is_scheduled) nodes <- c(graph$roots, Filter(\(node) has_mark(node, "output"), nodes))
  for (node in nodes) give_storage(node$base, place)
}

# The `store` that a run at `place` uses for a base. One that lives elsewhere stays there, and gets
# a mirror.
binding_at <- function(base, place) {
  is_mirror <- !base$type$is_quantized && store_place(base) != place
  store <- if (is_packed_matrix(base)) {
    with_place(place, packed_matrix(base))
  } else if (!base$type$is_quantized) {
    if (is_mirror) new_store(base, place) else store_of(base)
  }
  if (has_mark(base, "param")) store$requires_grad <- TRUE
  list(base = base, store = store, is_mirror = is_mirror)
}

mirrors_in <- function(bindings) Filter(\(binding) binding$is_mirror, bindings)

copy_store <- function(from, to) to$data <- from$data

copy_in <- function(mirrors, unused) {
  for (each in mirrors) copy_store(store_of(each$base), each$store)
}

copy_out <- function(mirrors, unused) {
  for (each in mirrors) copy_store(each$store, store_of(each$base))
}

new_program <- function(nodes, place, is_scheduled) {
  written <- Filter(\(base) !is.null(base$place), written_bases(nodes))
  bindings <- lapply(distinct_objects(c(written, Filter(is_leaf, nodes))), binding_at, place)
  contexts <- fields_of(nodes, "owner")
  new_object(
    "program",
    place = place, is_scheduled = is_scheduled,
    contexts = contexts, revisions = vapply(contexts, `[[`, 0, "revision"),
    inbound = Filter(\(mirror) is_leaf(mirror$base), mirrors_in(bindings)),
    outbound = mirrors_in(bindings[seq_along(written)]),
    replay = own_capture(function() record_nodes(nodes, written, new_run(bindings)))
  )
}

# Gives the number of bad indices, if there can be any. With one, the graph's inputs do not change.
record_nodes <- function(nodes, written, run) {
  has_gradients <- any(vapply(nodes, has_mark, NA, "gradient"))
  if (has_gradients) with_grad_tape(run_nodes(nodes, run)) else run_nodes(nodes, run)
  for (base in written) {
    parts <- read_parts(base, run)
    if (is_leaf(base) && !is.null(run$faults)) {
      parts <- Map(ag_where, list(run$faults), stored_parts(base, run), parts)
    }
    store_parts(parts, run$stores[[base]])
  }
  run$faults %||% if (length(written) == 0L) constant_tensor(0)
}

check_faults <- function(faults, unused) {
  if (any(faults > 0)) {
    stop_argument("%.0f of the indices in the graph are out of range (they count from 0)", faults)
  }
}
