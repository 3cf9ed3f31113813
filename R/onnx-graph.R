# An ONNX file as a checked graph of plain R data, in which edges are numbered.

onnx_operators <- function() {
  c(
    elementwise_operators, constant_operators, shape_operators, indexing_operators,
    reduction_operators, product_operators, image_operators, recurrent_operators,
    attention_operators, loss_operators, random_operators, quantized_operators, ml_operators,
    selection_operators, sequence_operators, control_operators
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
  own_outputs <- field_of(source$outputs, "name")
  if (length(unknown <- setdiff(outputs, defined_names(source))) > 0L) {
    stop_argument(
      "outputs names %s, which the graph does not have; its own outputs are %s",
      quoted(unknown), quoted(own_outputs)
    )
  }
  declared <- field_of(source$inputs, "name")
  source <- flattened_graph(source)
  if (!is.null(outputs)) source <- pruned_graph(source, outputs)
  unused <- setdiff(declared, field_of(source$inputs, "name"))
  opsets <- Filter(\(opset) is_standard_domain(opset$domain %||% ""), model$opsets)
  ops <- supported_ops(source$nodes, own_outputs)
  is_ml_only <- length(ops) > 0L && all(startsWith(ops, "ai.onnx.ml."))
  opset <- if (length(opsets) > 0L) opsets[[1L]]$version else if (is_ml_only) 1
  if (!isTRUE(opset %in% seq_len(newest_opset))) {
    stop_building("the opset must be from 1 to %d, not %s", newest_opset, describe(opset))
  }
  weight_names <- field_of(source$weights, "name")
  inputs <- as.list(source$inputs)[!field_of(source$inputs, "name") %in% weight_names]
  graph <- list(
    ir_version = model$ir_version %||% 0, opset = opset, producer = model$producer %||% "",
    name = source$name %||% "", ops = ops, weights = source$weights,
    stored_count = sum(rapply(source, \(x) as.double(length(x)), "numeric", how = "unlist")),
    inputs = graph_inputs(inputs, input_shapes[!names(input_shapes) %in% unused]),
    unused_inputs = unused, output_names = outputs %||% own_outputs
  )
  sources <- c(weight_names, names(graph$inputs), source$body_inputs)
  with_input_strings(c(graph, numbered_edges(source$nodes, sources, graph$output_names)))
}

# The engine holds a string as its position in a list. For an input, that list has the categories
# that the graph's encoders know, and then NA for all other text.
with_input_strings <- function(graph) {
  known <- lapply(graph$nodes, \(node) node$attributes[c("cats_strings", "keys_strings")])
  type <- structure("string", strings = c(unique(as.character(unlist(known))), NA))
  for (i in which(field_of(graph$inputs, "type") == "string")) graph$inputs[[i]]$type <- type
  graph
}

supported_ops <- function(nodes, output_names) {
  domains <- field_of(nodes, "domain")
  ops <- field_of(nodes, "op")
  ops <- as.character(ifelse(is_standard_domain(domains), ops, paste0(domains, ".", ops)))
  if (length(missing <- setdiff(ops, names(onnx_operators()))) > 0L) {
    stop_building(paste(
      "unsupported operators: %s. They are no obstacle if outputs names only values that do not",
      "need them; the file's own are %s"
    ), toString(missing), quoted(output_names))
  }
  ops
}

defined_names <- function(source) {
  written <- unlist(lapply(source$nodes, \(node) node$outputs))
  setdiff(c(field_of(source$weights, "name"), field_of(source$inputs, "name"), written), "")
}

# A branch or a loop has graphs in its attributes, its bodies, which read what is defined around
# them. Here all become one graph: a body's nodes go before the node that runs them, and have its
# number as their `scope`. That number also goes into the names that the body defines.
flattened_graph <- function(source) {
  scopes <- 0L
  flatten <- function(nodes, scope, renamed) {
    in_running_order(lapply(nodes, function(node) {
      node[c("inputs", "outputs")] <- lapply(node[c("inputs", "outputs")], renamed)
      is_body <- vapply(node$attributes, \(x) !is.null(x$graph), NA)
      inner <- list()
      for (attribute in node$attributes[is_body]) {
        body <- attribute$graph
        number <- scopes <<- scopes + 1L
        own <- defined_names(body)
        inside <- \(x) replace(renamed(x), x %in% own, paste(x[x %in% own], "in body", number))
        weights <- lapply(body$weights, \(weight) replace(weight, "name", inside(weight$name)))
        inputs <- Filter(\(x) !isTRUE(x$name %in% field_of(body$weights, "name")), body$inputs)
        node$bodies[[tolower(attribute$name %||% "unnamed")]] <- list(
          scope = number, inputs = inside(field_of(inputs, "name")),
          outputs = inside(field_of(body$outputs, "name")),
          has_one_axis = vapply(inputs, \(x) length(x$type$tensor$shape$axes) == 1L, NA)
        )
        source$weights <<- c(source$weights, weights)
        source$body_inputs <<- c(source$body_inputs, inside(field_of(inputs, "name")))
        inner <- c(inner, flatten(body$nodes, number, inside))
      }
      node["attributes"] <- list(node$attributes[!is_body])
      c(inner, list(c(node, scope = scope)))
    }))
  }
  nodes <- flatten(source$nodes, 0L, as.character)
  replace(source, "nodes", list(nodes))
}

# The standard asks that a node stand after all that it reads. But onnxruntime runs any order, and
# its quantizers overlook what bodies read. So `blocks`, each a node with those of its bodies, are
# sorted if need be, and joined. A cycle is left for numbered_edges() to report.
in_running_order <- function(blocks) {
  writes <- lapply(blocks, \(block) block[[length(block)]]$outputs)
  reads <- lapply(blocks, \(block) unlist(lapply(block, edges_read)))
  owners <- \(edges) rep(seq_along(blocks), lengths(edges))
  writers <- owners(writes)[match(unlist(reads), unlist(writes), incomparables = "")]
  if (any(writers > owners(reads), na.rm = TRUE)) {
    followers <- split(owners(reads), factor(writers, seq_along(blocks)))
    awaited <- tabulate(unlist(followers), length(blocks))
    order <- which(awaited == 0L)
    done <- 0L
    while ((done <- done + 1L) <= length(order)) {
      for (at in followers[[order[done]]]) {
        if ((awaited[at] <- awaited[at] - 1L) == 0L) order[length(order) + 1L] <- at
      }
    }
    blocks <- blocks[union(order, seq_along(blocks))]
  }
  unlist(blocks, recursive = FALSE)
}

# The edges that a node reads, by name or by number as it has them. Its bodies' outputs count.
edges_read <- function(node) c(node$inputs, unlist(lapply(node$bodies, \(body) body$outputs)))

# Without the nodes, weights and inputs that the `outputs` do not need.
pruned_graph <- function(source, outputs) {
  needed <- new.env(parent = emptyenv())
  key <- \(names) strtrim(encodeString(names), 1000L) # a variable's name is limited
  need <- \(names) for (name in key(names[nzchar(names)])) needed[[name]] <- TRUE
  are_needed <- \(names) vapply(key(names), \(name) nzchar(name) && !is.null(needed[[name]]), NA)
  need(outputs)
  is_needed <- logical(length(source$nodes))
  for (at in rev(seq_along(is_needed))) {
    is_needed[at] <- any(are_needed(source$nodes[[at]]$outputs))
    if (is_needed[at]) need(edges_read(source$nodes[[at]]))
  }
  source["nodes"] <- list(source$nodes[is_needed])
  for (kind in c("weights", "inputs")) {
    source[kind] <- list(source[[kind]][are_needed(field_of(source[[kind]], "name"))])
  }
  source
}

# The weights come first, then the inputs, those of the bodies, and each node's outputs. An omitted
# edge is NA. Since a node may read only what comes before it, there is no cycle.
numbered_edges <- function(nodes, sources, output_names) {
  reads <- lapply(nodes, edges_read)
  writes <- lapply(nodes, \(node) node$outputs)
  edges <- c(sources, unlist(writes))
  repeated <- anyDuplicated(edges, incomparables = "")
  if (repeated > 0L) stop_building("%s is defined twice", describe(edges[repeated]))
  firsts <- length(sources) + cumsum(lengths(writes)) - lengths(writes)
  wanted <- c(unlist(reads, use.names = FALSE), output_names)
  numbers <- match(wanted, edges, incomparables = "")
  readers <- c(rep(seq_along(nodes), lengths(reads)), rep(length(nodes) + 1L, length(output_names)))
  is_defined <- (numbers <= c(firsts, Inf)[readers]) %in% TRUE
  is_omitted <- !nzchar(wanted) & readers <= length(nodes)
  early <- wanted[!is_defined & !is_omitted]
  if (length(early) > 0L) stop_building("%s is read before it is defined", describe(early[1L]))
  numbers <- unname(split(numbers, factor(readers, seq_len(length(nodes) + 1L))))
  numbered <- function(body) {
    replace(body, c("inputs", "outputs"), lapply(body[c("inputs", "outputs")], match, edges))
  }
  nodes <- Map(nodes, numbers[seq_along(nodes)], firsts, f = function(node, read, first) {
    list(
      inputs = read[seq_along(node$inputs)],
      outputs = replace(first + seq_along(node$outputs), !nzchar(node$outputs), NA),
      attributes = node_attributes(node$attributes), bodies = lapply(node$bodies, numbered),
      scope = node$scope
    )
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
    if (is.na(element)) {
      stop_building("input %s is not a tensor of a supported type", quoted(name))
    }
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

input_edges <- function(graph) length(graph$weights) + seq_along(graph$inputs)

# 0 for a node outside all bodies. A graph that an earlier release saved has no others.
node_scopes <- function(graph) vapply(graph$nodes, \(node) node$scope %||% 0L, 0L)
