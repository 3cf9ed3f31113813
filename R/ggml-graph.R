#' Low-level graphs
#'
#' An op only describes its result. `ggml_build_forward_expand()` makes a graph of all that a tensor
#' needs, and `ggml_graph_expand()` adds another such tensor, or *root*. The graph's *nodes* are the
#' ops. Nodes run in that order, each after its operands, which matters where one overwrites what
#' another reads. A graph is compiled when it is first computed, and replayed from then on.
#'
#' `ggml_graph_compute()` runs on the CPU and leaves every node readable. A
#' [scheduler][ggml_backend_sched_new] is faster, since it stores only the roots and outputs.
#'
#' @param ctx A context: see [ggml_init()].
#' @param tensor A tensor.
#' @param graph A graph.
#' @param n_threads The most threads to use, or 0 for [ggml_get_n_threads()].
#' @param i A node's number, counted from 0; -1 is the last. Inputs are not nodes.
#' @param name A name given by [ggml_set_name()].
#' @param leafs Another graph or `NULL`; it changes nothing.
#' @param filename Where to write the graph in Graphviz's language.
#' @return A graph, a count or a tensor. `ggml_graph_get_tensor()` gives `NULL` if there is none.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
#' best <- ggml_argmax(ctx, ggml_sqr(ctx, x))
#' graph <- ggml_build_forward_expand(ctx, best)
#' ggml_set_f32(x, c(1, -5, 4, 7, 0, 2))
#' ggml_graph_compute(ctx, graph)
#' ggml_get_i32(best)
#' ggml_graph_print(graph)
#' @export
ggml_build_forward_expand <- function(ctx, tensor) {
  context <- object_in(ctx, "context")
  graph <- new_object("graph", owner = context, roots = list(node_in(tensor)))
  append_to(context, "graphs", graph)
  handle_of(graph)
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_expand <- function(graph, tensor) {
  graph <- object_in(graph, "graph")
  append_to(graph, "roots", node_in(tensor))
  graph$nodes <- graph$ops <- NULL
  drop_program(graph)
  invisible()
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_compute <- function(ctx, graph) {
  .Call(ffi_compute_graph, ctx, "context", graph)
  invisible()
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_compute_with_ctx <- function(ctx, graph, n_threads = 0L) {
  threads <- if (as_offsets(n_threads) > 0) n_threads
  backend <- new_handle("backend", place = place_of(ctx, "context"), threads = threads)
  ggml_backend_graph_compute(backend, graph)
  invisible()
}

op_nodes <- function(graph) {
  graph <- object_in(graph, "graph")
  graph$ops <- graph$ops %||% Filter(Negate(is_leaf), graph_nodes(graph))
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_n_nodes <- function(graph) length(op_nodes(graph))

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_node <- function(graph, i) {
  nodes <- op_nodes(graph)
  count <- length(nodes)
  check(is_count(i, -count) && i < count, i, sprintf("one of the graph's %d nodes, from 0", count))
  handle_of(nodes[[i %% count + 1]])
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_get_tensor <- function(graph, name) {
  check(is_one_string(name), name, "one string")
  handle_of(Find(\(node) node$name == name, graph_nodes(object_in(graph, "graph"))))
}

node_labels <- function(nodes) {
  makers <- unique(lapply(Filter(Negate(is_leaf), nodes), `[[`, "maker"))
  names <- vapply(makers, op_name, "")
  vapply(nodes, FUN.VALUE = "", function(node) {
    op <- if (is_leaf(node)) "input" else names[Position(\(f) identical(f, node$maker), makers)]
    trimws(sprintf("%s [%s] %s %s", op, sizes_text(node$sizes), node$type$name, node$name))
  })
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_print <- function(graph) {
  nodes <- op_nodes(graph)
  inputs <- leaves_in(graph_nodes(object_in(graph, "graph")))
  writeLines(c(
    sprintf("<graph> %d nodes, %d inputs", length(nodes), length(inputs)),
    sprintf("      %s", node_labels(inputs)),
    sprintf("%4d: %s", seq_along(nodes) - 1L, node_labels(nodes))
  ))
}

#' @rdname ggml_build_forward_expand
#' @export
ggml_graph_dump_dot <- function(graph, leafs = NULL, filename) {
  nodes <- graph_nodes(object_in(graph, "graph"))
  numbers <- utils::hashtab("address")
  for (i in seq_along(nodes)) numbers[[nodes[[i]]]] <- i
  edges <- lapply(nodes, function(node) {
    sprintf("  n%d -> n%d;", vapply(node$sources, \(source) numbers[[source]], 1L), numbers[[node]])
  })
  labels <- encodeString(node_labels(nodes), quote = "\"")
  boxes <- sprintf("  n%d [label=%s];", seq_along(nodes), labels)
  lines <- c("digraph {", boxes, unlist(edges), "}")
  write_bytes(list(charToRaw(paste0(enc2utf8(lines), "\n", collapse = ""))), filename)
  invisible()
}
