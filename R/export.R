#' Export a model to ONNX or to C
#'
#' Both record one forward pass and write it, with the present weights, in single precision.
#' `onnx_export()` writes an ONNX file (opset 17). `ag_export_c()` writes one C99 file that needs
#' only `<math.h>`, allocates nothing and can run in several threads; a comment at its top shows how
#' to call it. The model, the device and the random state are left as they were.
#'
#' In both files a tensor `[features, batch]` is a row-major float array `[batch, features]`. A
#' Keras-like model takes `[batch, ...]` with the axes of its input shape, and gives what
#' [ggml_predict()] gives. Indices are floats too.
#'
#' Lists of inputs and of results may nest. Their entries are named by their path, so a recurrent
#' cell's `state = list(h = )` is the input `state_h`.
#'
#' An [agent][agent_ppo] is exported as the policy of its best member, normalization included. It
#' takes the `observation` as a vector, and gives the best `action`; a label becomes its position,
#' from 1. If the environment has `legal`, that is an input too. An agent with a memory takes
#' `memory` and gives `memory_after`.
#'
#' A [ggml_mlp()] is exported with its preprocessing: see [predict.ggml_mlp()].
#'
#' A model that writes, reads a tensor's value or draws random numbers cannot be exported. R data
#' that it uses is kept as constants.
#'
#' @param model A compiled Keras-like model; an agent; a layer or [ag_sequential()], which is
#'   exported as after [ag_eval()]; a function from [ag_capture()]; or any function of tensors.
#' @param path The file to write.
#' @param inputs Examples, of which only the shapes count: a matrix, or a list of the arguments of
#'   the function. For a Keras-like model, what [ggml_predict()] takes; `NULL` is one sample.
#' @param dynamic Whether the ONNX model takes any batch size: the columns of the first input, and
#'   of all others that have as many. If the graph does not allow that, the size is fixed, with a
#'   warning. In C it is always that of `inputs`.
#' @param name The C function is `<name>_forward`. Letters, digits and `_`, starting with a letter.
#' @return `path`, invisibly.
#' @examples
#' policy <- ag_sequential(ag_linear(4, 16, "tanh"), ag_linear(16, 2))
#' onnx_export(policy, tempfile(fileext = ".onnx"), inputs = rep(0, 4))
#'
#' inputs <- list(x = rep(0, 4), state = list(h = rep(0, 8)))
#' path <- ag_export_c(ag_gru_cell(4, 8), tempfile(fileext = ".c"), inputs, name = "agent")
#' writeLines(readLines(path, 14))
#' @export
onnx_export <- function(model, path, inputs = NULL, dynamic = TRUE) {
  check_path(path)
  check(is_flag(dynamic), dynamic, "TRUE or FALSE")
  list_pass <- if (dynamic) list_for_any_batch else list_for_one_batch
  write_bytes(list(onnx_bytes(with_forward_pass(model, inputs, list_pass))), path)
}

#' @rdname onnx_export
#' @export
ag_export_c <- function(model, path, inputs = NULL, name = "policy") {
  check_path(path)
  is_name <- grepl("\\A[A-Za-z][A-Za-z0-9_]*\\z", if (is.character(name)) name, perl = TRUE)
  check(is_name, name, "a C name of letters, digits and _ that starts with a letter")
  lines <- c_lines(with_forward_pass(model, inputs, list_primitives), name)
  write_bytes(list(charToRaw(paste0(lines, "\n", collapse = ""))), path)
}

# ---- Forward passes ----
#
# Every kind of model becomes a list of
#   run      a function from a flat list of tensors to a tensor or a list of them
#   inputs   the row-major sizes of each, by name, with the batch first
#   notes    lines of text for the file's reader, if there are any

# Gives `use(pass)`, and undoes what making and running the pass changed.
with_forward_pass <- function(model, inputs, use) {
  if (inherits(model, "ggml_agent")) {
    check(is.null(inputs), inputs, "NULL for an agent")
    return(with_place("f32", {
      policy <- exported_policy(model)
      with_forward_pass(policy$run, policy$inputs, use)
    }))
  }
  force(inputs)
  if (modes()$recording) stop_engine("exporting happens outside the graph", "capture")
  layers <- Filter(is.environment, layers_within(model))
  training <- lapply(layers, `[[`, "training")
  on.exit(Map(\(layer, was) if (!is.null(was)) layer$training <- was, layers, training))
  local_random_state()
  for (layer in layers[lengths(training) > 0L]) layer$training <- FALSE
  pass_of <- if (is_ggml_model(model)) model_pass else function_pass
  pass <- if (is_mlp(model)) mlp_pass(model, inputs) else pass_of(model, inputs)
  c(use(pass), list(notes = pass$notes))
}

# A layer, and the layers in its fields at any depth, each once.
layers_within <- function(model) {
  found <- list()
  visit <- function(x) {
    if (is_layer(x)) {
      if (any(vapply(found, identical, NA, x))) {
        return()
      }
      found <<- c(found, list(x))
    }
    if (is_layer(x) || is_plain_list(x)) {
      lapply(if (is.list(x)) unclass(x) else as.list.environment(x, all.names = TRUE), visit)
    }
  }
  if (is_layer(model)) visit(model)
  found
}

model_pass <- function(model, inputs) {
  network <- predicting_network(model)
  warn_if_unset(network)
  graph <- network$graph
  steps <- graph$steps[graph$inputs]
  batch <- if (is.null(inputs)) 1 else input_sources(model, graph, inputs, "inputs")$x1$rows
  in_storage_order <- function(x, step) {
    order <- c(length(step$shape) + 1L - storage_axes(step$shape), length(step$shape) + 1L)
    if (is.unsorted(order)) permute_axes(x, c(rev(step$shape), ncol(x)), order, nrow(x)) else x
  }
  names <- if (is_sequential(model)) "input" else vapply(steps, `[[`, "", "name")
  list(
    run = function(tensors) {
      values <- run_network(network, Map(in_storage_order, tensors, steps), FALSE)$values
      stats::setNames(values[graph$outputs], output_names(model))
    },
    inputs = stats::setNames(lapply(steps, \(step) c(batch, step$shape)), names)
  )
}

function_pass <- function(model, inputs) {
  if (inherits(model, "ag_captured")) {
    if (!is.null(environment(model)$optimizer)) {
      stop_argument("model is a training step, which cannot be exported; export its forward pass")
    }
    model <- environment(model)$fn
  }
  fn <- if (is_layer(model)) model[["forward"]] else model
  check(is.function(fn), model, "a model, a layer or a function of tensors")
  if (!is_plain_list(inputs) && !is.null(inputs)) inputs <- list(inputs)
  examples <- leaves_of(inputs, "input")
  check(length(examples) > 0L, inputs, "an example of the model's input, or a list of them")
  sizes <- Map(\(x, name) rev(dim(as_plain_matrix(x, name))), examples, names(examples))
  list(
    run = function(tensors) {
      taken <- 0L
      fill <- \(x) if (is_plain_list(x)) lapply(x, fill) else tensors[[taken <<- taken + 1L]]
      do.call(\(...) fn(...), fill(inputs))
    },
    inputs = sizes
  )
}

# The entries of nested lists as one list, named by their paths. `unnamed` starts a path that has no
# name of its own.
leaves_of <- function(x, unnamed, prefix = NULL) {
  labels <- names(x) %||% character(length(x))
  lacks <- is.na(labels) | !nzchar(labels)
  labels[lacks] <- if (length(x) == 1L && is.null(prefix)) unnamed else which(lacks)
  if (!is.null(prefix)) labels <- paste(prefix, labels, sep = "_")
  if (is.null(prefix) && length(x) > 1L) labels[lacks] <- paste(unnamed, labels[lacks], sep = "_")
  parts <- lapply(seq_along(x), function(i) {
    if (is_plain_list(x[[i]])) leaves_of(x[[i]], unnamed, labels[i]) else `names<-`(x[i], labels[i])
  })
  do.call(c, parts)
}
