#' Gradients of low-level graphs
#'
#' Mark inputs with [ggml_set_param()] and a scalar with [ggml_set_loss()], make a graph with
#' `ggml_build_forward_expand_grads()`, and add the gradients to it with
#' `ggml_build_backward_expand()`. Each computation then gives them anew, as tensors that further
#' ops may use. Several losses are added up. `ggml_graph_reset()` zeroes the gradients.
#'
#' @inheritParams ggml_build_forward_expand
#' @param graph_size Accepted for compatibility; a graph has no limit.
#' @param node A tensor of the graph.
#' @return `ggml_graph_get_grad()` gives a parameter's gradient, and `NULL` for any other tensor.
#' @examples
#' ctx <- ggml_init()
#' w <- ggml_set_param(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3))
#' loss <- ggml_set_loss(ggml_sum(ctx, ggml_sqr(ctx, w)))
#' graph <- ggml_build_forward_expand_grads(ctx, loss)
#' ggml_build_backward_expand(ctx, graph)
#' ggml_set_f32(w, 1:3)
#' ggml_graph_compute(ctx, graph)
#' ggml_get_f32(ggml_graph_get_grad(graph, w))
#' @export
ggml_build_backward_expand <- function(ctx, graph) {
  object <- object_in(graph, "graph")
  if (is.null(object$gradients)) {
    stop_argument("the graph must come from ggml_build_forward_expand_grads()")
  }
  marked_nodes <- function(mark) {
    nodes <- marked_in(graph_nodes(object), mark)
    if (length(nodes) == 0L) stop_argument("the graph has no %s: see ggml_set_%s()", mark, mark)
    nodes
  }
  params <- marked_nodes("param")
  losses <- marked_nodes("loss")
  # One backward pass serves all of them, so it runs before any is used.
  pass <- new_object("backward pass", params = params, losses = losses)
  for (i in seq_along(params)) {
    gradient <- new_op(ctx, losses, gradient_reader(pass, i), params[[i]]$sizes, f32_type())
    ggml_graph_expand(graph, marked(gradient, "gradient"))
    append_to(object, "gradients", list(of = params[[i]], is = gradient))
  }
  invisible()
}

gradient_reader <- function(pass, i) {
  force(i)
  function(run) {
    run$contents[[pass]] <- run$contents[[pass]] %||% ag_gradients(
      Reduce(ag_add, lapply(pass$losses, read_value, run)),
      lapply(pass$params, \(param) run$stores[[param]])
    )
    run$contents[[pass]][i]
  }
}

#' @rdname ggml_build_backward_expand
#' @export
ggml_build_forward_expand_grads <- function(ctx, tensor, graph_size = 2048L) {
  as_extents(graph_size)
  graph <- ggml_build_forward_expand(ctx, tensor)
  object <- object_in(graph, "graph")
  object$gradients <- list()
  graph
}

#' @rdname ggml_build_backward_expand
#' @export
ggml_graph_get_grad <- function(graph, node) {
  node <- node_in(node)
  Find(\(pair) identical(pair$of, node), object_in(graph, "graph")$gradients, right = TRUE)$is
}

#' @rdname ggml_build_backward_expand
#' @export
ggml_graph_reset <- function(graph) {
  for (pair in object_in(graph, "graph")$gradients) {
    if (!is.null(node_in(pair$is)$place)) ggml_set_zero(pair$is)
  }
  invisible()
}
