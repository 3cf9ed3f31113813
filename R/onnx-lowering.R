# Turns a graph's nodes into the engine's ops: inside a recording, or else running them at once.

stored_value <- function(tensor) {
  type <- structure(onnx_type(tensor$type), strings = tensor$strings)
  new_value(checked_shape(tensor$shape), type, tensor$data)
}

node_text <- function(graph, at) sprintf("node %d (%s)", at, graph$ops[at])

# `constants` has the values, by edge, that no input affects. Gives those and the ones found since,
# all `values`, the `outputs`, and the `weights` that were uploaded.
#
# A recording cannot read the data, so it cannot hold a node whose sizes follow the data. If such
# nodes `may_wait`, the result lists them and all that follow them as `waiting`. They are then the
# `nodes` of another call, outside the recording, whose `inputs` are the values of those `edges`.
lower_graph <- function(graph, constants, inputs, may_wait = FALSE,
                        nodes = which(node_scopes(graph) == 0L), edges = input_edges(graph)) {
  list2env(envir = lowering, list(
    graph = graph, operators = onnx_operators(), norms = foldable_norms(graph),
    values = replace(constants, edges, inputs), is_constant = lengths(constants) > 0L,
    budget = budget_of(graph), weights = list()
  ))
  on.exit(rm(list = ls(lowering), envir = lowering))
  waiting <- integer()
  fail <- function(problem) blame_model(node_text(graph, lowering$node), problem, is_recording())
  # The engine's checks, and R's own, are what finds most faults of a malformed node.
  tryCatch(error = fail, warning = fail, for (at in setdiff(nodes, lowering$norms)) {
    if (!may_wait) {
      lower_node(at)
    } else {
      tryCatch(lower_node(at), ggmlR_unknown_value = \(unknown) waiting <<- c(waiting, at))
    }
  })
  values <- lowering$values
  list(
    values = values, outputs = values[graph$outputs], waiting = waiting, weights = lowering$weights,
    constants = replace(values, !lowering$is_constant, list(NULL))
  )
}

budget_of <- function(graph) 2^26 + 32 * graph$stored_count

lower_node <- function(at) {
  graph <- lowering$graph
  lowering$node <- at
  node <- graph$nodes[[at]]
  norm <- if (!is.na(lowering$norms[at])) graph$nodes[[lowering$norms[at]]]
  outputs <- (norm %||% node)$outputs
  edges <- outputs[!is.na(outputs)]
  if (all(lowering$is_constant[edges])) {
    return()
  }
  # While a model runs, its user can interrupt it. So only what one node asks for is limited.
  if (!is_recording()) lowering$budget <- budget_of(graph)
  operands <- values_at(node$inputs)
  check_operand_types(operands, graph$ops[at])
  if (!is.null(norm)) {
    operands <- with_norm_folded(operands, values_at(norm$inputs[-1L]), norm$attributes, at)
  }
  operator <- lowering$operators[[graph$ops[at]]]
  results <- c(do.call(operator, c(operands, node_settings(operator, node, graph$opset))))
  results <- results[which(!is.na(outputs))]
  if (!all(vapply(results, is.environment, NA))) stop_argument("an output is not supported")
  lowering$values[edges] <- results
  is_constant <- length(node$bodies) == 0L && all(lowering$is_constant[node$inputs], na.rm = TRUE)
  lowering$is_constant[edges] <- is_constant & vapply(results, is_known, NA)
}

# An omitted edge gives NULL, or at the end nothing.
values_at <- function(edges) {
  values <- lowering$values[edges]
  if (any(lengths(values) == 0L & !is.na(edges))) stop_unknown()
  values[seq_len(max(0L, which(!is.na(edges))))]
}

# An operator's arguments other than its inputs.
node_settings <- function(operator, node, opset) {
  attributes <- lapply(node$attributes, \(x) if (is.list(x)) stored_value(x) else x)
  context <- list(opset = opset, outputs = length(node$outputs))
  wanted <- context[names(context) %in% names(formals(operator))]
  c(attributes, lapply(node$bodies, body_function), wanted)
}

# A body as a function from a list of values to another.
body_function <- function(body) {
  nodes <- setdiff(which(node_scopes(lowering$graph) == body$scope), lowering$norms)
  owner <- lowering$node
  function(inputs = list()) {
    if (length(inputs) != length(body$inputs)) {
      stop_argument("its body takes %d inputs, not %d", length(body$inputs), length(inputs))
    }
    spend_on_steps(length(nodes))
    lowering$values[body$inputs] <- Map(inputs, body$has_one_axis, f = function(x, has_one_axis) {
      if (has_one_axis && identical(x$shape, numeric())) value_reshaped(x, 1) else x
    })
    for (at in nodes) lower_node(at)
    lowering$node <- owner
    values_at(body$outputs)
  }
}

# ---- What a node may have ----

# The operators that take these types as their first input. Only Loop takes them as another.
operators_by_type <- list(
  string = c(
    "Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Shape",
    paste0("ai.onnx.ml.", c("ArrayFeatureExtractor", "LabelEncoder", "OneHotEncoder"))
  ),
  sequence = c(
    "Identity", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength",
    "ConcatFromSequence"
  )
)

check_operand_types <- function(operands, op) {
  for (i in seq_along(operands)) {
    type <- operands[[i]]$type
    takers <- if (!is.null(type) && op != "Loop") operators_by_type[[type]]
    if (!is.null(takers) && (i > 1L || !op %in% takers)) {
      stop_argument("its input %d cannot be a %s", i, type)
    }
  }
}

# Marks an operator that hands its `...` on to `op`, as that one's attributes.
passing_to <- function(op, operator) structure(operator, passes_to = op)

# Holds a node's inputs and attributes against its operator's arguments.
check_node <- function(node, op, operators) {
  arguments <- formals(operators[[op]])
  passed_to <- attr(operators[[op]], "passes_to")
  accepted <- c(names(arguments), if (!is.null(passed_to)) names(formals(operators[[passed_to]])))
  named <- c(names(node$attributes), names(node$bodies))
  if (length(unknown <- setdiff(named, accepted)) > 0L) {
    stop_argument("the attribute %s is not supported", quoted(unknown))
  }
  rest <- setdiff(names(arguments), c(named, "opset", "outputs"))
  given <- which(!is.na(node$inputs))
  places <- match("...", rest, length(rest) + 1L) - 1L
  if (any(given > places) && (!"..." %in% rest || !is.null(passed_to))) {
    stop_argument("it has too many inputs")
  }
  rest <- setdiff(rest, c(rest[given[given <= places]], "..."))
  missing <- rest[vapply(arguments[rest], \(x) is.name(x) && !nzchar(x), NA)]
  if (length(missing) > 0L) stop_argument("its input or attribute %s is missing", quoted(missing))
}

# ---- Batch normalizations after convolutions ----

# For each convolution, the batch normalization that alone reads it, if only weights go into both.
foldable_norms <- function(graph) {
  norms <- rep(NA_integer_, length(graph$nodes))
  readers <- tabulate(c(unlist(lapply(graph$nodes, edges_read)), graph$outputs))
  results <- vapply(graph$nodes, \(node) c(node$outputs, NA)[1L], 0)
  candidates <- which(graph$ops == "BatchNormalization")
  sources <- match(vapply(graph$nodes[candidates], \(node) node$inputs[1L], 0), results)
  for (i in which(graph$ops[sources] == "Conv")) {
    norm <- graph$nodes[[candidates[i]]]
    weights <- c(graph$nodes[[sources[i]]]$inputs[-1L], norm$inputs[-1L])
    others <- norm$attributes[!names(norm$attributes) %in% c("epsilon", "momentum")]
    is_plain <- length(norm$inputs) == 5L && length(norm$outputs) == 1L &&
      identical(norm$scope, graph$nodes[[sources[i]]]$scope) &&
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
  c(operands[1L], remembered(weight, paste("folded for", at), {
    terms <- do.call(batch_norm_terms, c(statistics, attributes[["epsilon"]] %||% 1e-5))
    bias <- value_affine(operands[3L][[1L]] %||% as_value(0), terms[[1L]], terms[[2L]])
    list(value_affine(weight, along_axis(terms[[1L]], weight, 0)), bias)
  }))
}
