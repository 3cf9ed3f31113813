# From a listing to ONNX. ONNX is row-major, so a tensor keeps its elements in order and has its
# axes reversed. Every tensor gets the same rank, which leaves nothing to align. Sizes may depend on
# the batch's: they are the amounts of R/export-batch.R.

# The primitives that are not elementwise, in ONNX's operators, whose named arguments are
# attributes. A rule sees
#   a, b, c, operands      the names of the operands' values; a plain number stands for itself
#   node, x, y             the node, and those of its first two operands
#   axis                   its axis, as one of ONNX
#   start, span, extent(x) its `start` and `length`, and a node's size along that axis, as amounts
# and the functions of new_onnx_writer().
onnx_rules <- alist(
  OP_CONSTANT = real(node$number),
  OP_INPUT = if (!is.null(node$argument)) {
    reshape(names(inputs)[node$argument], dims(node), from = inputs[[node$argument]])
  } else if (any(grows(node$shape))) {
    Expand(node$data, whole(dims(node)))
  } else {
    initializer(node$data, dims(node)["fixed", ], "float")
  },
  OP_RESHAPE = reshape(a, dims(node)),
  OP_EXPAND = Expand(a, whole(dims(node))),
  OP_PERMUTE = Transpose(a, perm = rev(rank - 1 - node$attributes$order[seq_len(rank)])),
  OP_SLICE = Slice(a, whole(start), whole(start + span), whole(axis)),
  OP_MATMUL = MatMul(b, a),
  OP_SUM = ReduceSum(a, whole(max(0, axis - node$attributes$axis_count + 1):axis)),
  OP_SQUARE_SUM = {
    axes <- whole(utils::tail(seq_len(rank) - 1, 5L)) # all but a population's
    Sum(vapply(operands, \(each) ReduceSum(Mul(each, each), axes), ""))
  },
  OP_ARGMAX = as_float(ArgMax(a, axis = axis)),
  OP_LOG_SOFTMAX = LogSoftmax(Max(a, -3e38), axis = axis), # a column of -Inf is uniform
  OP_CONCAT = Concat(operands, axis = axis),
  OP_PAD = {
    pads <- as_amounts(numeric(2 * rank)) # in front of each axis, and then behind each
    pads[, axis + 1] <- start
    pads[, rank + axis + 1] <- span - start - extent(x)
    Pad(a, whole(pads))
  },
  # Max pooling is a gather at a window's argmax, and the two are one operator.
  OP_WINDOW_ARGMAX = {
    w <- node$attributes
    MaxPool(as_images(a, w), kernel_shape = rev(w$kernel), strides = rev(w$stride))
  },
  OP_GATHER = if (y$op == "OP_WINDOW_ARGMAX") {
    reshape(b, dims(node))
  } else if (all(is_always_one(dims(y))[-axis - 1])) {
    Gather(a, reshape(as_index(b, extent(x)), -1), axis = axis)
  } else {
    GatherElements(a, Expand(as_index(b, extent(x)), whole(dims(node))), axis = axis)
  },
  OP_SCATTER_ADD = {
    index <- Expand(as_index(b, span), whole(dims(x)))
    ScatterElements(Expand(0, whole(dims(node))), index, a, axis = axis, reduction = "add")
  },
  OP_CONVOLVE = {
    w <- node$attributes
    images <- Conv(
      as_images(a, w), as_filters(b, w),
      kernel_shape = rev(w$kernel), strides = rev(w$stride), dilations = rev(w$dilation),
      pads = rev(c(pmax(overhang(w), 0), w$padding))
    )
    reshape(images, dims(node))
  },
  OP_CONVOLVE_TO_INPUT = {
    w <- node$attributes
    images <- ConvTranspose(
      reshape(a, c(-1, w$filters, rev(w$result))), as_filters(b, w),
      kernel_shape = rev(w$kernel), strides = rev(w$stride), dilations = rev(w$dilation),
      pads = rev(c(pmax(overhang(w), 0), w$padding)), output_padding = rev(pmax(-overhang(w), 0))
    )
    reshape(images, dims(node))
  }
)

# How far the last window reaches beyond the image. It is negative if some of that is left over.
overhang <- function(w) {
  (w$result - 1) * w$stride + window_span(w$kernel, w$dilation) - w$size - w$padding
}

onnx_bytes <- function(listing) {
  rules <- c(lapply(elementwise_exports, `[[`, "onnx"), onnx_rules)
  check_translated(listing, names(rules), "ONNX")
  if (sum(vapply(listing$nodes, \(node) length(node$data), 0)) > 5e8) {
    stop_argument("model is too large: an ONNX file holds at most 2 GB")
  }
  listing <- with_onnx_names(listing)
  writer <- new_onnx_writer(listing, rules)
  values <- character(length(listing$nodes))
  for (i in seq_along(values)) {
    node <- listing$nodes[[i]]
    operands <- values[node$operands]
    seen <- list(
      a = operands[1L], b = operands[2L], c = operands[3L], operands = operands, node = node,
      x = listing$nodes[node$operands[1L]][[1L]], y = listing$nodes[node$operands[2L]][[1L]],
      axis = writer$rank - 1 - node$attributes$axis, start = node$start, span = node$span,
      extent = \(x) amounts_at(x$shape, node$attributes$axis + 1)
    )
    values[i] <- eval(rules[[node$op]], seen, writer)
  }
  Map(function(result, sizes, name) {
    value <- writer$reshape(values[result], sizes, from = writer$dims(listing$nodes[[result]]))
    writer$add_node("Identity", value, output = name)
  }, listing$results, listing$outputs, names(listing$outputs))

  describe_all <- \(ports) Map(value_info_bytes, names(ports), ports)
  graph <- message_bytes(
    "graph",
    node = writer$nodes, name = "forward", initializer = writer$initializers,
    input = describe_all(listing$inputs), output = describe_all(listing$outputs)
  )
  message_bytes(
    "model",
    ir_version = 8, producer_name = "ggmlR", producer_version = getNamespaceVersion("ggmlR"),
    doc_string = if (!is.null(listing$notes)) enc2utf8(paste(listing$notes, collapse = "\n")),
    graph = graph, opset_import = message_bytes("opset", domain = "", version = 17)
  )
}

# Names are in UTF-8, and an output gives way to any earlier value of its name.
with_onnx_names <- function(listing) {
  names <- enc2utf8(c(names(listing$inputs), names(listing$outputs)))
  if (!all(validUTF8(names))) stop_argument("the name of an input or output is not valid text")
  while (at <- anyDuplicated(names)) names[at] <- paste0(names[at], "_out")
  names(listing$inputs) <- names[seq_along(listing$inputs)]
  names(listing$outputs) <- names[-seq_along(listing$inputs)]
  listing
}

# Enough for every shape, and for every axis that an op names.
onnx_rank <- function(nodes) {
  along_axis <- paste0("OP_", c("SLICE", "PAD", "CONCAT", "ARGMAX", "GATHER", "SCATTER_ADD"))
  max(vapply(nodes, function(node) {
    named <- if (node$op %in% along_axis) node$attributes$axis + 1
    max(2, which(!is_always_one(node$shape)), which(node$attributes$order != 0:5), named)
  }, 0))
}

# An environment that collects `nodes` and `initializers`, with a function for each operator in the
# `rules`. Its functions give the name of the value that they make.
new_onnx_writer <- function(listing, rules) {
  self <- list2env(list(inputs = listing$inputs, nodes = list(), initializers = list()))
  rank <- self$rank <- onnx_rank(listing$nodes)
  prefix <- "v"
  while (any(startsWith(names(c(listing$inputs, listing$outputs)), prefix))) {
    prefix <- paste0(prefix, "_")
  }
  new_name <- function() paste0(prefix, length(self$nodes) + length(self$initializers))
  made <- new.env(parent = emptyenv())
  once <- function(kind, x, make) {
    key <- paste(c(kind, sprintf("%a", as_amounts(x))), collapse = " ")
    made[[key]] <- made[[key]] %||% make
  }

  add_node <- self$add_node <- function(.operator, ..., output = new_name()) {
    given <- list(...)
    is_attribute <- nzchar(names(given) %||% character(length(given)))
    inputs <- unlist(lapply(given[!is_attribute], \(x) if (is.character(x)) x else self$real(x)))
    bytes <- message_bytes(
      "node",
      input = inputs, output = output, op_type = .operator,
      attribute = Map(attribute_bytes, given[is_attribute], names(given)[is_attribute])
    )
    self$nodes[[length(self$nodes) + 1L]] <- bytes
    output
  }
  operators <- grep("^[A-Z][a-z]", all.names(as.expression(rules)), value = TRUE)
  lapply(operators, \(operator) self[[operator]] <- \(...) add_node(operator, ...))

  self$initializer <- function(values, dims, type) {
    name <- new_name()
    self$initializers[[length(self$initializers) + 1L]] <- tensor_bytes(name, values, dims, type)
    name
  }
  # Amounts or plain numbers. The batch size is read from the first input.
  numbers <- function(x, dims, type) {
    part <- \(row) self$initializer(as_amounts(x)[row, ], dims, type)
    if (!any(grows(as_amounts(x)))) {
      return(part("fixed"))
    }
    batch <- once("batch", 0, {
      add_node("Gather", add_node("Shape", names(self$inputs)[1L]), self$whole(0))
    })
    if (type == "float") batch <- self$as_float(batch)
    add_node("Add", add_node("Mul", batch, part("per_sample")), part("fixed"))
  }
  self$real <- function(x) once("real", x, numbers(x, rep(1, rank), "float"))
  self$whole <- function(x) once("whole", x, numbers(x, ncol(as_amounts(x)), "int64"))

  self$dims <- function(node) amounts_at(node$shape, rank:1)
  self$reshape <- function(x, sizes, from = NULL) {
    sizes <- as_amounts(sizes)
    if (length(from) == length(sizes) && all(from == sizes)) {
      return(x)
    }
    if (sum(grows(sizes)) == 1L) sizes[, grows(sizes)] <- as_amounts(-1) # which ONNX works out
    add_node("Reshape", x, self$whole(sizes))
  }
  self$as_images <- function(x, window) self$reshape(x, c(-1, window$channels, rev(window$size)))
  self$as_filters <- function(x, window) {
    by_filter <- add_node("Transpose", self$reshape(x, c(-1, window$filters)), perm = c(1, 0))
    self$reshape(by_filter, c(window$filters, window$channels, rev(window$kernel)))
  }
  self$as_float <- function(x) add_node("Cast", x, to = onnx_element_types[["float"]])
  # Clamped, as in the engine.
  self$as_index <- function(x, count) {
    clamped <- add_node("Min", add_node("Max", x, 0), count - as_amounts(1))
    add_node("Cast", clamped, to = onnx_element_types[["int64"]])
  }
  self
}
