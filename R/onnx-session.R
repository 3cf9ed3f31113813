# What a loaded model keeps between runs: its device, its constants and its recordings. None of that
# is saved with the model, so one that is read back starts a new session.

onnx_graph_of <- function(model) {
  check(inherits(model, "onnx_model"), model, "a model from onnx_load()")
  held <- .Call(ffi_unwrap, model$ptr)
  check(!is.null(held$onnx_graph), model$ptr, "the pointer that onnx_load() made", "model$ptr")
  held$onnx_graph
}

onnx_session <- function(model) {
  graph <- onnx_graph_of(model)
  session <- .Call(ffi_onnx_session, model$ptr)
  if (is.null(session$programs)) start_session(session, graph)
  session
}

onnx_place <- function(device) {
  if (identical(device, "vulkan")) {
    return(gpu_place())
  }
  if (is.null(device) && has_fast_gpu()) 0L else cpu_place(fast = TRUE)
}

building <- function(what, expr) tryCatch(expr, ggmlR_error = \(error) blame_model(what, error))

# A lack of memory, a lost GPU or an interrupt is no fault of the file's, and keeps its class.
raise_unless_models_fault <- function(problem) {
  if (inherits(problem, paste0("ggmlR_error_", c("memory", "device", "interrupt")))) stop(problem)
}

blame_model <- function(what, problem, is_building = TRUE) {
  raise_unless_models_fault(problem)
  if (is_building) stop_building("%s: %s", what, conditionMessage(problem))
  stop_argument("inference failed: %s: %s", what, conditionMessage(problem))
}

start_session <- function(session, graph) {
  session$graph <- graph
  session$place <- onnx_place(graph$device)
  operators <- onnx_operators()
  for (at in seq_along(graph$nodes)) {
    building(node_text(graph, at), check_node(graph$nodes[[at]], graph$ops[at], operators))
  }
  weights <- building("a weight", lapply(graph$weights, stored_value))
  session$constants <- c(weights, vector("list", length(graph$edges) - length(weights)))
  with_place(session$place, try_lowering(session))
  session$programs <- list()
}

# Lowers the graph for a batch of one and discards the recording: that finds a model's faults and
# uploads its weights, but allocates no result. The nodes that wait can only be tried on real data.
try_lowering <- function(session) {
  graph <- session$graph
  lower <- function() {
    inputs <- lapply(graph$inputs, function(input) {
      shape <- replace(input$shape, is.na(input$shape), 1)
      building("an input", input_value(expanded(0, rev(shape)), shape, input$type))
    })
    lowered <- lower_in_session(session, inputs, may_wait = TRUE)
    session$is_staged <- length(lowered$waiting) > 0L
    stop(errorCondition("", weights = lowered$weights, class = "ggmlR_lowered"))
  }
  weights <- tryCatch(own_capture(lower)(), ggmlR_lowered = \(end) end$weights)
  if (graph$dtype == "f16" && is.numeric(session$place)) {
    for (weight in weights) if (prod(sizes_of(weight)) >= 256) weight$dtype <- "f16"
  }
}

# run_session() checks the range of an input, so the recording need not.
input_value <- function(tensor, shape, type) {
  device_value(if (is_integer_type(type)) as_integers(tensor) else tensor, shape, type)
}

lower_in_session <- function(session, inputs, ...) {
  lowered <- lower_graph(session$graph, session$constants, inputs, ...)
  session$constants <- lowered$constants
  if ("sequence" %in% unlist(lapply(lowered$outputs, \(x) x$type))) {
    stop_building("an output is a sequence, which is not supported")
  }
  lowered
}

# ---- The first stage of a run: a recording ----

# A captured function of the inputs. Recording it notes the nodes that are `waiting`, the inputs
# that those read, and the other `edges` that it must hand on, with their `values`.
new_onnx_program <- function(session, shapes) {
  program <- list2env(list(shapes = shapes), parent = emptyenv())
  program$replay <- own_capture(function(...) {
    graph <- session$graph
    inputs <- Map(input_value, list(...)[-1L], shapes, lapply(graph$inputs, \(x) x$type))
    lowered <- lower_in_session(session, inputs, may_wait = TRUE)
    program$waiting <- lowered$waiting
    read <- edges_awaited(graph, lowered$waiting)
    program$awaited_inputs <- input_edges(graph) %in% read
    written <- unlist(lapply(graph$nodes[node_scopes(graph) == 0L], \(node) node$outputs))
    read <- intersect(read, written)
    edges <- c(graph$outputs, setdiff(read[lengths(lowered$constants[read]) == 0L], graph$outputs))
    program$edges <- edges[lengths(lowered$values[edges]) > 0L]
    tensors <- list()
    program$values <- lapply(lowered$values[program$edges], plain_value, function(x) {
      tensors[[length(tensors) + 1L]] <<- value_column(x)
      NULL
    })
    if (length(tensors) == 0L) list(none = ..1) else stats::setNames(tensors, seq_along(tensors))
  })
  program
}

# What the `waiting` nodes and their bodies read. A body's nodes stand just before their owner.
edges_awaited <- function(graph, waiting) {
  outer <- which(node_scopes(graph) == 0L)
  owners <- outer[findInterval(seq_along(graph$nodes) - 1L, outer) + 1L]
  setdiff(unlist(lapply(graph$nodes[owners %in% waiting], edges_read)), NA)
}

# A value as a plain list. `data_of(x)` gives the numbers of one that has none, or of such a part.
plain_value <- function(x, data_of) {
  list(
    shape = x$shape, type = x$type, labels = x$labels,
    data = x$data %||% if (x$type != "sequence") data_of(x),
    parts = lapply(x$parts, plain_value, data_of)
  )
}

program_for <- function(session, shapes) {
  for (program in session$programs) {
    if (identical(program$shapes, shapes)) {
      return(program)
    }
  }
  if (length(session$programs) >= 8L) ag_capture_free(session$programs[[8L]]$replay)
  session$programs <- c(new_onnx_program(session, shapes), utils::head(session$programs, 7L))
  session$programs[[1L]]
}

# Gives the plain values of the program's edges.
replayed_values <- function(program, inputs) {
  # The first argument is a 0, which stands in wherever the recording needs a tensor but no data.
  arguments <- c(0, lapply(inputs, function(x) {
    if (length(x$data) == 0L) 0 else if (is_integer_type(x$type)) as.integer(x$data) else x$data
  }))
  names(arguments) <- paste0("input", seq_along(arguments))
  results <- do.call(program$replay, arguments)
  taken <- 0L
  lapply(program$values, plain_value, \(x) as.vector(results[[taken <<- taken + 1L]]))
}

# ---- The second stage: the nodes whose sizes follow the data, one op at a time ----

# A small value stays on the host, where shapes are worked out.
staged_value <- function(x) {
  if (x$type == "sequence") {
    return(sequence_value(lapply(x$parts, staged_value)))
  }
  value <- new_value(x$shape, x$type, if (x$type == "float") as_single(x$data) else x$data)
  if (length(x$data) > 1024L) value <- new_value(x$shape, x$type, tensor = as_constant(value))
  value$labels <- x$labels
  value
}

run_directly <- function(session, inputs, ...) {
  lowered <- lower_in_session(session, lapply(inputs, staged_value), ...)
  lapply(lowered$outputs, plain_value, numbers_of)
}

run_in_stages <- function(session, inputs) {
  program <- program_for(session, lapply(inputs, \(x) x$shape))
  values <- replayed_values(program, inputs)
  if (length(program$waiting) == 0L) {
    return(values)
  }
  is_read <- program$awaited_inputs
  edges <- c(program$edges, input_edges(session$graph)[is_read])
  run_directly(session, c(values, inputs[is_read]), nodes = program$waiting, edges = edges)
}

plain_input <- function(data, shape, declared, name, bits) {
  check_exact(data, declared$type, bits, paste("input", quoted(name)))
  if (declared$type == "double" && any(is.finite(data) & is.infinite(as_single(data)))) {
    stop_argument("input %s has numbers too large for single precision", quoted(name))
  }
  list(shape = shape, type = declared$type, data = data)
}

# `inputs` are double vectors in the graph's order. Gives the outputs as plain values.
run_session <- function(session, inputs, shapes, records = TRUE) {
  graph <- session$graph
  if (!is.null(graph$n_threads)) {
    threads <- ggml_get_n_threads()
    on.exit(ggml_set_n_threads(threads))
    ggml_set_n_threads(graph$n_threads)
  }
  if (is.numeric(session$place) && graph$dtype == "f32") ag_local_mode(matmul_precision = "f32")
  # The largest int64 is the usual way to slice to the end. Only the host can hold it.
  bits <- if (session$is_staged) 64 else 31
  inputs <- Map(plain_input, inputs, shapes, graph$inputs, names(inputs), bits)
  is_vast <- \(x) is_integer_type(x$type) && any(abs(x$data) >= 2^31)
  if (session$is_staged && any(vapply(inputs, is_vast, NA))) records <- FALSE
  run <- if (records) run_in_stages else run_directly
  outputs <- lapply(with_place(session$place, run(session, inputs)), function(x) {
    if (x$type == "string" && anyNA(x$data <- attr(x$type, "strings")[x$data + 1])) {
      stop_argument("inference failed: an output cannot repeat an input's text")
    }
    if (x$type %in% c("int64", "uint64")) check_exact(x$data, x$type, 53, "an output")
    x
  })
  stats::setNames(outputs, graph$output_names)
}
