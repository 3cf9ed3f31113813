# An ONNX graph as a function of tensors, through which gradients reach its weights.

# A file does not say which of its weights were trained, and which are settings, masks or fixed
# scales. That follows from who reads them. These operators take parameters at these inputs.
parameter_inputs <- list(
  Conv = 2:3, ConvTranspose = 2:3, Gemm = 1:3, MatMul = 1:2, Einsum = 1:2, Gather = 1, PRelu = 2,
  Add = 1:2, Mul = 1:2, Sum = 1:3, BatchNormalization = 2:3, InstanceNormalization = 2:3,
  GroupNormalization = 2:3, LayerNormalization = 2:3, RMSNormalization = 2, LSTM = c(2:4, 8),
  GRU = 2:4, RNN = 2:4
)

# These only move their first input, which is a parameter if their result is used as one.
moving_operators <- c(
  "Identity", "Cast", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile",
  "Slice", "Split", "Concat"
)

# To be read by these says nothing about a weight. The last is part of weight normalization.
measuring_operators <- c("Shape", "Size", "ReduceL2")

# By edge, the tensors that the file stores. PyTorch stores equal weights once, and makes the others
# with Identity. Training must let them differ, so each counts as stored.
stored_tensors <- function(graph) {
  stored <- c(graph$weights, vector("list", length(graph$edges) - length(graph$weights)))
  for (node in graph$nodes[graph$ops == "Identity"]) stored[node$outputs] <- stored[node$inputs]
  stored
}

# For each edge, whether one of the `nodes` reads it as a parameter, and none as anything else.
parameter_edges <- function(graph, nodes) {
  is_parameter <- is_setting <- logical(length(graph$edges))
  for (at in rev(nodes)) {
    node <- graph$nodes[[at]]
    op <- graph$ops[at]
    taken <- parameter_inputs[[op]]
    if (op %in% moving_operators && any(is_parameter[node$outputs], na.rm = TRUE)) {
      taken <- if (op == "Concat") seq_along(node$inputs) else 1L
    }
    is_taken <- seq_along(node$inputs) %in% taken
    is_parameter[stats::na.omit(node$inputs[is_taken])] <- TRUE
    is_setting[stats::na.omit(node$inputs[!is_taken])] <- TRUE
  }
  is_parameter & !is_setting
}

# The graph's parameters and running statistics, by name. Each has its `edge`, its `shape`, whether
# it `is_statistic`, whether its first axis `has_units`, and the names of the values that it
# `feeds`.
onnx_parameters <- function(graph, stored) {
  results <- vapply(graph$nodes, \(node) node$outputs[1L], 0)
  computing <- which(lengths(stored[results]) == 0L & !graph$ops %in% measuring_operators)
  reads <- lapply(graph$nodes[computing], `[[`, "inputs")
  readers <- split(rep(computing, lengths(reads)), factor(unlist(reads), seq_along(stored)))
  statistics <- unlist(lapply(reads[graph$ops[computing] == "BatchNormalization"], `[`, 4:5))
  is_parameter <- parameter_edges(graph, computing)
  batch <- fixed_batch(graph)
  found <- Map(stored, seq_along(stored), readers, f = function(weight, edge, at) {
    is_statistic <- edge %in% statistics
    if (is.null(weight) || !(is_statistic || is_parameter[edge])) {
      return(NULL)
    }
    weight$name <- graph$edges[edge]
    if (is_statistic || could_be_trained(weight, graph$ops[at], batch)) {
      is_transposed <- isTRUE(graph$nodes[[at[1L]]]$attributes$transb == 1)
      is_by_unit <- graph$ops[at[1L]] == "Conv" || is_transposed
      list(
        edge = edge, shape = as.double(weight$shape), is_statistic = is_statistic,
        has_units = is_by_unit && length(weight$shape) > 1L, feeds = graph$edges[results[at]]
      )
    }
  })
  Filter(Negate(is.null), stats::setNames(found, graph$edges))
}

# `ops` are its readers. A mask has huge numbers. Unless it is called a weight, a single number in
# arithmetic is a fixed scale, and a matrix of zeros is the first state of a recurrence.
could_be_trained <- function(weight, ops, batch) {
  data <- weight$data
  is_real <- !is_whole_type(onnx_type(weight$type)) && length(data) > 0L
  if (!is_real || !isTRUE(max(abs(range(data))) < 1e4)) {
    return(FALSE)
  }
  if (grepl("weight|bias", weight$name) || any(ops %in% c("Conv", "LSTM", "GRU", "RNN"))) {
    return(TRUE)
  }
  is_scale <- length(data) == 1L && all(ops %in% c("Add", "Mul", "Sum", "Expand"))
  is_state <- length(weight$shape) > 1L && (all(data == 0) || repeats_for_batch(weight, batch))
  !is_scale && !is_state
}

# An exporter may store a copy of a weight for each sample of a fixed batch. If those were trained
# apart, a sample's result would depend on its row.
repeats_for_batch <- function(weight, batch) {
  any(vapply(which(weight$shape == batch & batch > 1), FUN.VALUE = NA, function(axis) {
    copies <- array(weight$data, around(weight$shape, axis))
    all(copies == copies[, rep(1L, batch), , drop = FALSE])
  }))
}

# Whether `edge` depends on each of the graph's edges, or is it.
edges_behind <- function(graph, edge) {
  is_needed <- seq_along(graph$edges) == edge
  for (node in rev(graph$nodes)) {
    read <- stats::na.omit(edges_read(node))
    if (any(is_needed[node$outputs], na.rm = TRUE)) is_needed[read] <- TRUE
  }
  is_needed
}

# Whether each edge has the axes of some convolution or pooling, which put the channels first.
convolved_edges <- function(graph) {
  rearranging <- c(
    "Transpose", "Reshape", "Flatten", "Squeeze", "MatMul", "Gemm", "Einsum", "Shape", "Gather"
  )
  is_convolved <- logical(length(graph$edges))
  keeping <- which(!graph$ops %in% rearranging)
  for (at in c(keeping, rev(keeping))) {
    edges <- stats::na.omit(unlist(graph$nodes[[at]][c("inputs", "outputs")]))
    edges <- edges[edges > length(graph$weights)]
    is_convolved[edges] <- grepl("Conv|Pool", graph$ops[at]) || any(is_convolved[edges])
  }
  is_convolved
}

# The size of the batch that the graph insists on, or NA.
fixed_batch <- function(graph) {
  shapes <- lapply(graph$inputs, `[[`, "shape")
  fixed <- setdiff(vapply(shapes, `[`, 0, 1L), NA)
  has_samples <- vapply(shapes, \(shape) length(shape) > 0L && !anyNA(shape[-1L]), NA)
  if (length(shapes) == 0L || !all(has_samples) || length(fixed) > 1L) {
    stop_shape("onnx must have inputs, and all must have the samples along their first axis")
  }
  c(fixed, NA)[1L]
}

# A graph of one output, with its `parameters` and the `fixed` tensors that it stores beside them.
# The parameters' `values` are kept nowhere else.
as_trainable <- function(graph) {
  if (length(graph$outputs) != 1L) {
    text <- "onnx has the outputs %s; choose one with onnx_load(outputs = )"
    stop_argument(text, quoted(graph$output_names))
  }
  stored <- stored_tensors(graph)
  parameters <- onnx_parameters(graph, stored)
  graph$weights <- lapply(graph$weights, `[`, "name")
  list(
    graph = graph, parameters = parameters,
    fixed = replace(stored, vapply(parameters, `[[`, 0L, "edge"), list(NULL)),
    values = lapply(parameters, \(parameter) stored[[parameter$edge]]$data)
  )
}

# Runs a `trainable` graph. `weights` has a tensor for each of its parameters, and `inputs` have a
# sample in each column, in ONNX's order. Gives the output likewise as `tensor`, and one sample's
# `shape`.
#
# A graph with a fixed batch has that size written into its nodes. So it runs as a population, whose
# members each take so many samples.
run_with_parameters <- function(trainable, weights, inputs) {
  graph <- trainable$graph
  count <- ncol(inputs[[1L]])
  batch <- fixed_batch(graph)
  if (is.na(batch)) batch <- count
  members <- ceiling(count / batch)
  inputs <- Map(inputs, graph$inputs, f = function(x, input) {
    if (members * batch > count) x <- gathered(x, positions_along(members * batch, 2L), 2L)
    if (members > 1) x <- to_members(reshaped(x, c(nrow(x), batch, 1, 1, 1, members)))
    input_value(x, c(batch, input$shape[-1L]), input$type)
  })
  constants <- lapply(trainable$fixed, \(tensor) if (!is.null(tensor)) stored_value(tensor))
  Map(weights, trainable$parameters, f = function(tensor, parameter) {
    constants[[parameter$edge]] <<- device_value(tensor, parameter$shape, "float")
  })
  output <- lower_graph(graph, constants, inputs)$outputs[[1L]]
  if (is_whole_type(output$type) || output$type == "sequence") {
    text <- "the output %s is %s, and has no gradient; cut earlier with onnx_load(outputs = )"
    stop_argument(text, quoted(graph$output_names), output$type)
  }
  if (!isTRUE(output$shape[1L] == batch) || is_known(output)) {
    text <- "the output %s is %s, and so has no first axis of samples"
    stop_shape(text, quoted(graph$output_names), bracketed(output$shape))
  }
  size <- prod(output$shape[-1L])
  tensor <- value_tensor(output, c(size, batch))
  if (members > 1) tensor <- reshaped(from_members(tensor), c(size, members * batch))
  list(tensor = sliced(tensor, 2L, 0, count), shape = output$shape[-1L])
}

# One sample's output shape. It comes from a recording that is discarded, and so computes nothing.
output_sample_shape <- function(trainable) {
  trial <- function() {
    weights <- lapply(trainable$parameters, \(parameter) expanded(0, prod(parameter$shape)))
    inputs <- lapply(trainable$graph$inputs, \(input) expanded(0, c(prod(input$shape[-1L]), 7)))
    shape <- run_with_parameters(trainable, weights, inputs)$shape
    stop(errorCondition("", shape = shape, class = "ggmlR_lowered"))
  }
  with_place(cpu_place(fast = TRUE), {
    tryCatch(own_capture(trial)(), ggmlR_lowered = \(end) end$shape)
  })
}
