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

# A graph of every kind of op on I32 and I64 tensors, and the `tensors` to read afterwards.
# Release 0.9.0 made fixtures/ggml-integers-0.9.0.rds by saving this after one computation.
integer_program <- function(device = "cpu") {
  ctx <- ggml_init()
  large <- c(.Machine$integer.max, -.Machine$integer.max, 16777217L, -1L)
  narrow <- tensor_from(ctx, matrix(large, 1))
  wide <- tensor_from(ctx, matrix(c(2^53 - 1, -2^31, 2^24 + 1, -2^40 - 1), 1), GGML_TYPE_I64)
  index <- tensor_from(ctx, c(3, 0), GGML_TYPE_I64)
  state <- tensor_from(ctx, matrix(large, 1))
  table <- tensor_from(ctx, matrix(0, 1, 4), GGML_TYPE_I64)
  floats <- tensor_from(ctx, c(2^40 + 2^20, -2.5, 2^30, 7))
  tensors <- list(
    narrow = narrow, wide = wide, index = index, column = ggml_view_1d(ctx, wide, 1, 8),
    widened = ggml_cast(ctx, narrow, GGML_TYPE_I64), narrowed = ggml_cast(ctx, wide, GGML_TYPE_I32),
    real = ggml_cast(ctx, wide, GGML_TYPE_F32), half = ggml_cast(ctx, index, GGML_TYPE_F16),
    whole = ggml_cast(ctx, floats, GGML_TYPE_I64), cut = ggml_cast(ctx, floats, GGML_TYPE_I32),
    rows = ggml_get_rows(ctx, wide, index), padded = ggml_pad(ctx, wide, 1),
    table = ggml_set_rows(ctx, table, ggml_view_2d(ctx, narrow, 1, 2, 4), index),
    state = ggml_cpy(ctx, ggml_roll(ctx, state, 0, 1), state),
    equal = ggml_count_equal(ctx, narrow, tensor_from(ctx, matrix(large - c(1L, 0L, 1L, 0L), 1))),
    best = ggml_argmax(ctx, floats), order = ggml_argsort(ctx, floats),
    scattered = ggml_scatter_elements(ctx, floats, tensor_from(ctx, c(8, 9)), index),
    permuted = ggml_custom(ctx, "row_permute", c(floats, tensor_from(ctx, c(3L, 9L, 1L, 1L))), 4)
  )
  program <- list(backend = backend_for(device), graph = graph_of(ctx, tensors), tensors = tensors)
  ggml_backend_graph_compute(program$backend, program$graph)
  program
}
