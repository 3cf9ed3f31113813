# An ONNX file as a checked graph of plain R data, in which edges are numbered.

onnx_operators <- function() {
  c(
    elementwise_operators, constant_operators, shape_operators, indexing_operators,
    reduction_operators, product_operators, image_operators, recurrent_operators
  )
}

# The last opset whose changes to these operators are known here.
newest_opset <- 27

stop_loading <- function(format, ...) {
  stop_engine(paste("failed to load:", sprintf(format, ...)), "file")
}

stop_building <- function(format, ...) {
  stop_engine(paste("failed to build:", sprintf(format, ...)), "file")
}

field_of <- function(parts, name) vapply(parts, \(part) part[[name]] %||% "", "")

is_standard_domain <- function(domain) domain %in% c("", "ai.onnx")

read_onnx_graph <- function(path, input_shapes, outputs) {
  model <- .Call(ffi_onnx_read, path, dirname(path), FALSE)
  source <- model$graph
  if (length(source$outputs) == 0L) stop_loading("%s holds no ONNX graph", quoted(path))
  texts <- rapply(model, identity, "character", how = "unlist")
  if (!all(validUTF8(as.character(texts)))) stop_loading("%s has names not in UTF-8", quoted(path))
  declared <- field_of(source$inputs, "name")
  if (!is.null(outputs)) source <- pruned_graph(source, outputs)
  unused <- setdiff(declared, field_of(source$inputs, "name"))
  input_shapes <- input_shapes[!names(input_shapes) %in% unused]
  domains <- field_of(source$nodes, "domain")
  ops <- field_of(source$nodes, "op")
  ops <- ifelse(is_standard_domain(domains), ops, paste0(domains, ".", ops))
  missing <- setdiff(ops, names(onnx_operators()))
  if (length(missing) > 0L) stop_building("unsupported operators: %s", toString(missing))
  opsets <- Filter(\(opset) is_standard_domain(opset$domain %||% ""), model$opsets)
  opset <- if (length(opsets) > 0L) opsets[[1L]]$version
  if (!isTRUE(opset %in% seq_len(newest_opset))) {
    stop_building("the opset must be from 1 to %d, not %s", newest_opset, describe(opset))
  }
  weight_names <- field_of(source$weights, "name")
  inputs <- as.list(source$inputs)[!field_of(source$inputs, "name") %in% weight_names]
  graph <- list(
    ir_version = model$ir_version %||% 0, opset = opset, producer = model$producer %||% "",
    name = source$name %||% "", ops = as.character(ops), weights = source$weights,
    stored_count = sum(rapply(source, \(x) as.double(length(x)), "numeric", how = "unlist")),
    inputs = graph_inputs(inputs, input_shapes), unused_inputs = unused,
    output_names = field_of(source$outputs, "name")
  )
  c(graph, numbered_edges(source$nodes, c(weight_names, names(graph$inputs)), graph$output_names))
}

# A graph as the file has it, with other `outputs`, and without what those do not need.
pruned_graph <- function(source, outputs) {
  writes <- lapply(source$nodes, \(node) node$outputs)
  names <- c(field_of(source$weights, "name"), field_of(source$inputs, "name"), unlist(writes))
  if (length(unknown <- setdiff(outputs, setdiff(names, ""))) > 0L) {
    stop_argument(
      "outputs names %s, which the graph does not have; its own outputs are %s",
      quoted(unknown), quoted(field_of(source$outputs, "name"))
    )
  }
  needed <- outputs
  is_needed <- logical(length(writes))
  for (at in rev(seq_along(writes))) {
    is_needed[at] <- any(writes[[at]] %in% needed)
    if (is_needed[at]) needed <- c(needed, setdiff(source$nodes[[at]]$inputs, ""))
  }
  source$nodes <- source$nodes[is_needed]
  source$outputs <- lapply(outputs, \(name) list(name = name))
  for (kind in c("weights", "inputs")) {
    source[kind] <- list(source[[kind]][field_of(source[[kind]], "name") %in% needed])
  }
  source
}

# The weights come first, then the inputs, then each node's outputs. An omitted edge is NA. Since a
# node may read only what comes before it, there is no cycle.
numbered_edges <- function(nodes, sources, output_names) {
  reads <- lapply(nodes, \(node) as.character(node$inputs))
  writes <- lapply(nodes, \(node) as.character(node$outputs))
  edges <- c(sources, unlist(writes))
  repeated <- anyDuplicated(edges, incomparables = "")
  if (repeated > 0L) stop_building("%s is defined twice", describe(edges[repeated]))
  firsts <- length(sources) + cumsum(lengths(writes)) - lengths(writes)
  wanted <- c(unlist(reads), output_names)
  numbers <- match(wanted, edges, incomparables = "")
  readers <- c(rep(seq_along(nodes), lengths(reads)), rep(length(nodes) + 1L, length(output_names)))
  is_defined <- (numbers <= c(firsts, Inf)[readers]) %in% TRUE
  is_omitted <- !nzchar(wanted) & readers <= length(nodes)
  early <- wanted[!is_defined & !is_omitted]
  if (length(early) > 0L) stop_building("%s is read before it is defined", describe(early[1L]))
  numbers <- unname(split(numbers, factor(readers, seq_len(length(nodes) + 1L))))
  nodes <- Map(nodes, numbers[seq_along(nodes)], firsts, f = function(node, inputs, first) {
    outputs <- replace(first + seq_along(node$outputs), !nzchar(node$outputs), NA)
    list(inputs = inputs, outputs = outputs, attributes = node_attributes(node$attributes))
  })
  list(edges = edges, nodes = nodes, outputs = numbers[[length(numbers)]])
}

# A writer may leave out a value that is zero or empty; its type's number then says which.
node_attributes <- function(attributes) {
  values <- lapply(attributes, function(x) {
    given <- Filter(Negate(is.null), x[setdiff(names(x), c("name", "type"))])
    if (length(given) > 0L) given[[1L]] else switch(match(x$type %||% 0, 1:3, 4L), 0, 0, "", 0[0])
  })
  stats::setNames(values, tolower(field_of(attributes, "name")))
}

# Each input's type and shape. The batch has size NA: it is the first axis if that is open, or else
# one with the label of another input's batch.
graph_inputs <- function(inputs, input_shapes) {
  names(inputs) <- field_of(inputs, "name")
  unknown <- setdiff(names(input_shapes), names(inputs))
  if (length(unknown) > 0L) {
    stop_argument("input_shapes names %s, not one of %s", quoted(unknown), quoted(names(inputs)))
  }
  types <- lapply(inputs, \(input) input$type$tensor)
  batch_labels <- unlist(lapply(types, \(type) type$shape$axes[1L][[1L]]$label))
  Map(types, names(inputs), f = function(type, name) {
    element <- onnx_types[match(type$element %||% 0, seq_along(onnx_types))]
    if (is.na(element)) stop_building("input %s is not a tensor of a supported type", quoted(name))
    shape <- vapply(type$shape$axes, \(axis) axis$size %||% -1, 0)
    shape[shape < 0] <- NA
    given <- input_shapes[[name]]
    if (!is.null(given)) {
      fits <- length(given) == length(shape) && all(given == shape, na.rm = TRUE)
      if (!fits && !is.null(type$shape)) {
        stop_shape("input_shapes: %s must fit %s", quoted(name), bracketed(shape))
      }
      return(list(type = element, shape = as.double(given)))
    }
    is_batch <- seq_along(shape) == 1L | field_of(type$shape$axes, "label") %in% batch_labels
    if (is.null(type$shape) || sum(is.na(shape)) > 1L || anyNA(shape[!is_batch])) {
      stop_shape("input %s has a dynamic shape; give it in input_shapes", quoted(name))
    }
    list(type = element, shape = shape)
  })
}

# Which of the graph's inputs an edge's numbers depend on.
inputs_behind <- function(graph, edge) {
  is_needed <- seq_along(graph$edges) == edge
  for (at in rev(which(!graph$ops %in% c("Shape", "Size")))) {
    node <- graph$nodes[[at]]
    if (any(is_needed[node$outputs], na.rm = TRUE)) is_needed[node$inputs] <- TRUE
  }
  is_needed[input_edges(graph)]
}

input_edges <- function(graph) length(graph$weights) + seq_along(graph$inputs)
