# Turns a graph's nodes into the engine's ops, inside a recording.

stored_value <- function(tensor) {
  type <- onnx_type(tensor$type)
  new_value(checked_shape(tensor$shape), type, tensor$data)
}

node_text <- function(graph, at) sprintf("node %d (%s)", at, graph$ops[at])

# `constants` has the values, by edge, that no input affects. Gives those and the ones found since,
# the `outputs`, the `faults` that a run must count, and the `weights` that were uploaded.
lower_graph <- function(graph, constants, inputs) {
  values <- replace(constants, input_edges(graph), inputs)
  is_constant <- !vapply(constants, is.null, NA)
  budget <- 2^26 + 32 * graph$stored_count
  list2env(list(budget = budget, faults = list(), weights = list()), lowering)
  on.exit(rm(list = ls(lowering), envir = lowering))
  operators <- onnx_operators()
  norms <- foldable_norms(graph)
  fail <- function(problem) blame_model(node_text(graph, lowering$node), problem)
  tryCatch(
    for (at in setdiff(seq_along(graph$nodes), norms)) {
      lowering$node <- at
      node <- graph$nodes[[at]]
      operands <- values[node$inputs]
      if (!is.na(norms[at])) {
        norm <- graph$nodes[[norms[at]]]
        operands <- with_norm_folded(operands, values[norm$inputs[-1L]], norm$attributes, at)
        node$outputs <- norm$outputs
      }
      edges <- node$outputs[!is.na(node$outputs)]
      if (all(is_constant[edges])) next
      results <- lower_node(operators[[graph$ops[at]]], operands, node, graph$opset)
      values[edges] <- results
      is_constant[edges] <- all(is_constant[node$inputs], na.rm = TRUE) &
        vapply(results, is_known, NA)
    },
    # The engine's checks, and R's own, are what finds most faults of a malformed node.
    error = function(problem) {
      if (!inherits(problem, "ggmlR_unknown_value")) fail(problem)
      problem$edge <- node$inputs[vapply(operands, identical, NA, problem$value)][1L]
      problem$node <- at
      stop(problem)
    },
    warning = fail
  )
  c(
    list(outputs = values[graph$outputs], constants = replace(values, !is_constant, list(NULL))),
    mget(c("faults", "weights"), lowering)
  )
}

# Gives a value for each output that is not omitted.
lower_node <- function(operator, operands, node, opset) {
  accepted <- names(formals(operator))
  attributes <- lapply(node$attributes, \(x) if (is.list(x)) stored_value(x) else x)
  unknown <- setdiff(names(attributes), accepted)
  if (length(unknown) > 0L) stop_argument("the attribute %s is not supported", quoted(unknown))
  given <- seq_len(max(0L, which(lengths(operands) > 0L)))
  context <- list(opset = opset, outputs = length(node$outputs))
  arguments <- c(operands[given], attributes, context[names(context) %in% accepted])
  results <- c(do.call(operator, arguments))[which(!is.na(node$outputs))]
  if (!all(vapply(results, is.environment, NA))) stop_argument("an output is not supported")
  results
}

# For each convolution, the batch normalization that alone reads it, if only weights go into both.
foldable_norms <- function(graph) {
  norms <- rep(NA_integer_, length(graph$nodes))
  readers <- tabulate(c(unlist(lapply(graph$nodes, \(node) node$inputs)), graph$outputs))
  results <- vapply(graph$nodes, \(node) c(node$outputs, NA)[1L], 0)
  candidates <- which(graph$ops == "BatchNormalization")
  sources <- match(vapply(graph$nodes[candidates], \(node) node$inputs[1L], 0), results)
  for (i in which(graph$ops[sources] == "Conv")) {
    norm <- graph$nodes[[candidates[i]]]
    weights <- c(graph$nodes[[sources[i]]]$inputs[-1L], norm$inputs[-1L])
    others <- norm$attributes[!names(norm$attributes) %in% c("epsilon", "momentum")]
    is_plain <- length(norm$inputs) == 5L && length(norm$outputs) == 1L &&
      (length(others) == 0L || identical(others, list(training_mode = 0)))
    if (isTRUE(all(is_plain, weights <= length(graph$weights), readers[norm$inputs[1L]] == 1L))) {
      norms[sources[i]] <- candidates[i]
    }
  }
  norms
}

# A convolution's operands with the normalization in them. The weight remembers them.
with_norm_folded <- function(operands, statistics, attributes, at) {
  weight <- operands[[2L]]
  key <- paste("folded for", at)
  if (is.null(weight[[key]])) {
    terms <- do.call(batch_norm_terms, c(statistics, attributes[["epsilon"]] %||% 1e-5))
    bias <- value_affine(operands[3L][[1L]] %||% as_value(0), terms[[1L]], terms[[2L]])
    weight[[key]] <- list(value_affine(weight, along_axis(terms[[1L]], weight, 0)), bias)
  }
  c(operands[1L], weight[[key]])
}
