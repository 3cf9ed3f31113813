#' Load an ONNX model
#'
#' Reads a model for inference, with no need for Python, and checks that it can run. An operator
#' that cannot is an error that names every one missing. The model is compiled when it first meets
#' an input shape; after that a run is one call into the engine. Only the nodes whose sizes follow
#' the data, as in a detector, run one by one. A model survives [saveRDS()].
#'
#' Arithmetic is in single precision. Integers are exact below 2^31, and in sums, powers and other
#' operators that compute them as floats, below 2^24; an input or a result beyond that is an error.
#' Random operators follow [set.seed()]. External data must lie in the model's folder or below it.
#'
#' @param path The `.onnx` file.
#' @param device `"cpu"`, or `"vulkan"` for the first GPU. `NULL` takes a discrete card.
#' @param input_shapes A named list of full shapes in ONNX's order, which fixes them. It is needed
#'   for an input that is dynamic in any axis but the batch.
#' @param n_threads The CPU threads for its runs. `NULL` follows [ggml_set_n_threads()].
#' @param dtype `"f16"` makes a GPU store the weights of products and convolutions in half
#'   precision, where they have 256 elements or more, and lets [ag_matmul_precision()] apply.
#' @param outputs The names of the values to compute, in place of the file's own outputs. Any value
#'   of the graph will do, such as a hidden layer's: `onnx_graph_info()` lists them. The model then
#'   has only the operators, weights and inputs that these need.
#' @param model A model from `onnx_load()`.
#' @param producer_of,consumer_of Keep only the nodes that write, or read, the edge of this name.
#' @return
#' * `onnx_load()`: an `onnx_model`, for [onnx_run()] and [predict()][predict.onnx_model].
#' * `onnx_summary()`: a list of the file's versions, names, counts and operators.
#' * `onnx_inputs()`: each input's shape in ONNX's order, with -1 for a dynamic batch.
#' * `onnx_device_info()`: a list that says where the nodes run, which is all on one device.
#' * `onnx_graph_info()`: a data frame with a row for each node.
#' @examples
#' model <- onnx_load(system.file("extdata", "linear.onnx", package = "ggmlR"), "cpu")
#' model
#' onnx_inputs(model)
#' onnx_graph_info(model)
#' hidden <- onnx_load(model$path, "cpu", outputs = "sum")
#' predict(hidden, rbind(c(1, 2, 3)))
#' @export
onnx_load <- function(path, device = NULL, input_shapes = NULL, n_threads = NULL, dtype = "f32",
                      outputs = NULL) {
  check_path(path)
  are_names <- is.character(outputs) && length(outputs) > 0L && !anyNA(outputs)
  check(is.null(outputs) || (are_names && !anyDuplicated(outputs)), outputs, "distinct names")
  if (!is.null(device)) device <- one_device(device, c("cpu", "vulkan"))
  are_shapes <- is.list(input_shapes) && has_all_names(input_shapes) &&
    all(vapply(input_shapes, are_counts, NA, 0:16))
  check(length(input_shapes) == 0L || are_shapes, input_shapes, "a named list of positive sizes")
  check(is.null(n_threads) || is_count(n_threads), n_threads, "NULL or a whole number above 0")
  dtype <- if (one_of(dtype, c("f32", "f16", "fp16", "float16")) == "f32") "f32" else "f16"
  # The folder is the one that was named, even if the file is a link.
  path <- file.path(normalizePath(dirname(path), mustWork = FALSE), basename(path))
  if (!file.exists(path)) stop_loading("%s: No such file or directory", quoted(path))
  graph <- read_onnx_graph(path, as.list(input_shapes), as.vector(outputs))
  graph <- c(graph, list(device = device, n_threads = n_threads, dtype = dtype))
  # R loads the package as it reads a saved model, so predict() finds its method.
  held <- list2env(list(onnx_graph = graph, package = topenv()), parent = emptyenv())
  model <- structure(class = "onnx_model", list(
    ptr = .Call(ffi_wrap, held), path = path,
    ir_version = as.integer(min(abs(graph$ir_version), .Machine$integer.max)),
    opset = as.integer(graph$opset), producer = graph$producer, graph_name = graph$name,
    n_nodes = length(graph$nodes), n_weights = length(graph$weights), ops = unique(graph$ops),
    dtype = dtype
  ))
  onnx_session(model)
  model
}

#' @export
print.onnx_model <- function(x, ...) {
  fields <- c(
    Producer = x$producer, `IR version` = x$ir_version, Opset = x$opset, Nodes = x$n_nodes,
    Weights = x$n_weights, `Weight dtype` = if (x$dtype != "f32") toupper(x$dtype),
    Ops = toString(x$ops)
  )
  cat("ONNX Model: ", encodeString(x$graph_name), "\n", sep = "")
  cat(sprintf("  %s: %s\n", names(fields), encodeString(fields)), sep = "")
  invisible(x)
}

#' @rdname onnx_load
#' @export
onnx_summary <- function(model) {
  onnx_graph_of(model)
  fields <- c(
    ir_version = "ir_version", opset_version = "opset", producer = "producer",
    graph_name = "graph_name", n_nodes = "n_nodes", n_initializers = "n_weights", ops = "ops"
  )
  lapply(fields, \(field) model[[field]])
}

#' @rdname onnx_load
#' @export
onnx_inputs <- function(model) {
  lapply(onnx_graph_of(model)$inputs, \(x) as.integer(replace(x$shape, is.na(x$shape), -1)))
}

#' @rdname onnx_load
#' @export
onnx_device_info <- function(model) {
  is_gpu <- is.numeric(onnx_session(model)$place)
  backend <- if (is_gpu) "Vulkan0" else "CPU"
  list(
    backends = backend, n_backends = 1L, n_splits = 1L, n_nodes = model$n_nodes,
    gpu_ops = model$n_nodes * is_gpu, cpu_ops = model$n_nodes * !is_gpu,
    cpu_only_ops = stats::setNames(integer(), character()), actual_backend = backend
  )
}

#' @rdname onnx_load
#' @export
onnx_graph_info <- function(model, producer_of = NULL, consumer_of = NULL) {
  graph <- onnx_graph_of(model)
  edges <- function(side) {
    lapply(graph$nodes, \(node) replace(graph$edges[node[[side]]], is.na(node[[side]]), ""))
  }
  nodes <- data.frame(index = seq_along(graph$nodes), op_type = graph$ops)
  outputs <- edges("outputs")
  nodes$output <- vapply(outputs, \(names) names[1L], "")
  nodes$outputs <- outputs
  nodes$inputs <- edges("inputs")
  has <- function(lists, edge, name) {
    check(is.null(edge) || is_one_string(edge), edge, "NULL or the name of an edge", name)
    vapply(lists, \(names) all(edge %in% names), NA)
  }
  writes <- has(nodes$outputs, producer_of, "producer_of")
  nodes[writes & has(nodes$inputs, consumer_of, "consumer_of"), ]
}
