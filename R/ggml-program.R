# A graph is computed by a `program`: its nodes, recorded once for one `runner`'s place. That is
# a context, a back end or a scheduler. src/r/ggml_calls.c replays it, and calls the functions here.

nodes_needed <- function(roots) .Call(ffi_nodes_needed, roots)

graph_nodes <- function(graph) graph$nodes <- graph$nodes %||% nodes_needed(graph$roots)

is_leaf <- function(node) is.null(node$sources)

has_mark <- function(node, mark) any(node$marks == mark)

# These take all of a graph's nodes at once, since a call of R's for each adds up to seconds.
have_field <- function(objects, field) .Call(ffi_have_field, objects, field)

# Each thing once, told apart by address.
fields_of <- function(objects, field) .Call(ffi_fields_of, objects, field)

leaves_in <- function(nodes) nodes[!have_field(nodes, "sources")]

marked_in <- function(nodes, mark) {
  Filter(\(node) has_mark(node, mark), nodes[have_field(nodes, "marks")])
}

written_bases <- function(nodes) {
  writes <- have_field(nodes, "f")
  writes[!writes] <- have_field(nodes[!writes], "compute")
  fields_of(nodes[writes], "base")
}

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
  nodes <- graph_nodes(graph)
  lapply(nodes[have_field(nodes, "is_freed")], check_alive)
  for (leaf in leaves_in(nodes)) {
    if (is_scheduled && is.null(leaf$has_lost_storage)) give_storage(leaf, place)
    check_storage(leaf)
  }
  if (is_scheduled) nodes <- c(graph$roots, marked_in(nodes, "output"))
  bases <- fields_of(nodes, "base")
  for (base in bases[!have_field(bases, "place")]) give_storage(base, place)
}

# The `store` that a run at `place` uses for a base. One that lives elsewhere stays there, and gets
# a mirror.
binding_at <- function(base, place) {
  is_mirror <- !base$type$is_quantized && store_place(base) != place
  store <- if (!base$type$is_quantized) {
    if (is_mirror) new_store(base, place) else store_of(base)
  } else if (is_packed_matrix(base)) {
    with_place(place, packed_matrix(base))
  }
  if (has_mark(base, "param")) store$requires_grad <- TRUE
  list(base = base, store = store, is_mirror = is_mirror)
}

mirrors_in <- function(bindings) bindings[vapply(bindings, `[[`, NA, "is_mirror")]

copy_store <- function(from, to) .Call(ffi_store_copy, from, to)

copy_in <- function(mirrors, unused) {
  for (each in mirrors) copy_store(store_of(each$base), each$store)
}

copy_out <- function(mirrors, unused) {
  for (each in mirrors) copy_store(each$store, store_of(each$base))
}

new_program <- function(nodes, place, is_scheduled) {
  written <- written_bases(nodes)
  written <- written[have_field(written, "place")]
  is_usual <- .Call(ffi_store_results_at, written, place) # these need no binding
  results <- written[is_usual]
  written <- written[!is_usual]
  bindings <- lapply(unique(c(written, leaves_in(nodes))), binding_at, place)
  contexts <- fields_of(nodes, "owner")
  new_object(
    "program",
    place = place, is_scheduled = is_scheduled, has_integer_stores = TRUE,
    contexts = contexts, revisions = vapply(contexts, `[[`, 0, "revision"),
    inbound = Filter(\(mirror) is_leaf(mirror$base), mirrors_in(bindings)),
    outbound = mirrors_in(bindings[seq_along(written)]),
    replay = own_capture(function() record_nodes(nodes, written, new_run(bindings), results))
  )
}

# Gives the number of bad indices, if there can be any. With one, the graph's inputs do not change.
record_nodes <- function(nodes, written, run, results = list()) {
  has_gradients <- length(marked_in(nodes, "gradient")) > 0L
  if (has_gradients) with_grad_tape(run_nodes(nodes, run)) else run_nodes(nodes, run)
  .Call(ffi_keep_results, results, run)
  for (base in written) {
    parts <- read_parts(base, run)
    if (is_leaf(base) && !is.null(run$faults)) {
      parts <- Map(ag_where, list(run$faults), stored_parts(base, run), parts)
    }
    store_parts(parts, gethash(run$stores, base))
  }
  run$faults %||% if (length(written) + length(results) == 0L) constant_tensor(0)
}

check_faults <- function(faults, unused) {
  if (any(faults > 0)) {
    stop_argument("%.0f of the indices in the graph are out of range (they count from 0)", faults)
  }
}
