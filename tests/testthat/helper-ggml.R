backend_for <- function(device) ggml_backend_init_by_name(if (device == "gpu") "Vulkan0" else "CPU")

# A tensor with the sizes and the data of an R array. Integers make an I32.
tensor_from <- function(ctx, values, type = NULL) {
  type <- type %||% if (is.integer(values)) GGML_TYPE_I32 else GGML_TYPE_F32
  sizes <- dim(values) %||% length(values)
  tensor <- ggml_new_tensor(ctx, type, length(sizes), sizes)
  ggml_backend_tensor_set_data(tensor, c(values))
  tensor
}

graph_of <- function(ctx, roots) {
  graph <- ggml_build_forward_expand(ctx, roots[[1L]])
  for (root in roots[-1L]) ggml_graph_expand(graph, root)
  graph
}

# Computes the `roots` as one graph, and gives their data.
computed_on <- function(device, ctx, roots) {
  sched <- ggml_backend_sched_new(list(backend_for(device)))
  ggml_backend_sched_graph_compute(sched, graph_of(ctx, roots))
  lapply(roots, ggml_backend_tensor_get_data)
}

# The same engine ops on the GPU, one at a time: a recording would build a pipeline for each.
computed_eagerly <- function(roots) {
  nodes <- nodes_needed(lapply(roots, node_in))
  bindings <- lapply(Filter(is_leaf, nodes), binding_at, 0L)
  copy_in(bindings)
  run <- new_run(bindings)
  run_nodes(nodes, run)
  lapply(roots, \(root) as.double(read_value(node_in(root), run)))
}

# Each of the `cases` is `call ~ expected`. The call's functions lack their prefix and context,
# and each use of one of the `inputs` is a new tensor; on the right they are R's arrays.
build_case <- function(ctx, call, inputs, envir) {
  if (is.name(call) && as.character(call) %in% names(inputs)) {
    return(tensor_from(ctx, inputs[[as.character(call)]]))
  }
  if (!is.call(call)) {
    return(eval(call, envir))
  }
  arguments <- lapply(as.list(call)[-1L], \(x) build_case(ctx, x, inputs, envir))
  name <- paste0("ggml_", call[[1L]])
  if (exists(name)) do.call(name, c(ctx, arguments)) else do.call(eval(call[[1L]]), arguments)
}

without_last_ones <- function(sizes) as.double(sizes[seq_len(max(which(sizes > 1), 1L))])

expect_ops <- function(device, inputs, cases, tolerance = 2e-5) {
  ctx <- ggml_init()
  on.exit(ggml_free(ctx))
  roots <- lapply(cases, \(case) build_case(ctx, case[[2L]], inputs, environment(case)))
  values <- if (device == "gpu") computed_eagerly(roots) else computed_on(device, ctx, roots)
  for (i in seq_along(cases)) {
    expected <- eval(cases[[i]][[3L]], inputs, environment(cases[[i]]))
    label <- deparse1(cases[[i]][[2L]])
    shape <- without_last_ones(dim(expected) %||% length(expected))
    is_alike <- identical(without_last_ones(ggml_tensor_shape(roots[[i]])), shape)
    if (!is_alike) fail(paste(label, "has the shape", toString(ggml_tensor_shape(roots[[i]]))))
    expect_close(values[[i]], c(expected), tolerance, label)
  }
}

noise <- function(...) array(stats::rnorm(prod(...)), c(...))

# The array of `sizes` whose elements are `f` of their positions, counted from 1.
array_by <- function(sizes, f) {
  array(apply(arrayInd(seq_len(prod(sizes)), sizes), 1L, \(at) do.call(f, as.list(at))), sizes)
}
