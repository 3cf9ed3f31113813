# Writes small ONNX files, well formed or not, with no help from the package.

pb_varint <- function(x) {
  groups <- (if (x < 0) -x - 1 else x) %/% 128^(0:9) %% 128
  groups <- if (x < 0) c(127 - groups[1:9], 1) else groups[seq_len(max(1, which(groups > 0)))]
  as.raw(groups + 128 * (seq_along(groups) < length(groups)))
}

# A field for each number, string or raw vector in `values`.
pb <- function(number, values) {
  unlist(lapply(if (is.raw(values)) list(values) else values, function(value) {
    if (is.character(value)) value <- charToRaw(value)
    if (!is.raw(value)) {
      return(c(pb_varint(number * 8), pb_varint(value)))
    }
    c(pb_varint(number * 8 + 2), pb_varint(length(value)), value)
  }), use.names = FALSE)
}

f32_bytes <- function(x) writeBin(as.double(x), raw(), size = 4L, endian = "little")

# `data` is in ONNX's order. Integers make an int64 tensor. `external` has named strings.
pb_tensor <- function(data, shape = length(data), type = if (is.integer(data)) 7 else 1,
                      external = NULL) {
  values <- if (!is.null(external)) {
    c(pb(13, Map(\(key, value) c(pb(1, key), pb(2, value)), names(external), external)), pb(14, 1))
  } else if (is.raw(data) || type == 1) {
    pb(9, if (is.raw(data)) data else f32_bytes(data))
  } else {
    pb(switch(as.character(type), `7` = 7, `8` = 6, 5), data)
  }
  c(pb(1, shape), pb(2, type), values)
}

# An attribute is a graph from pb_body(), a tensor if it is raw, one float if it is a double,
# and a list inside I().
pb_node <- function(op, inputs, outputs = "y", ..., domain = NULL) {
  attributes <- Map(names(list(...)), list(...), f = function(name, value) {
    c(pb(1, name), if (is.list(value)) {
      pb(6, value$graph)
    } else if (is.raw(value)) {
      pb(5, value)
    } else if (is.character(value)) {
      if (length(value) > 1L || inherits(value, "AsIs")) pb(9, value) else pb(4, value)
    } else if (length(value) > 1L || inherits(value, "AsIs")) {
      pb(8, unclass(value))
    } else if (is.integer(value)) {
      pb(3, value)
    } else {
      c(as.raw(0x15), f32_bytes(value))
    })
  })
  c(pb(1, inputs), pb(2, outputs), pb(4, op), pb(5, attributes), pb(7, domain))
}

# `inputs` are shapes with NA for a dynamic axis; `types` has the numbers of those not float.
pb_graph <- function(nodes, inputs = list(), weights = list(), outputs = "y", types = NULL) {
  edges <- Map(names(inputs), inputs, f = function(name, shape) {
    axes <- pb(1, lapply(shape, \(size) if (is.na(size)) pb(2, "batch") else pb(1, size)))
    type <- if (name %in% names(types)) types[[name]] else 1
    c(pb(1, name), pb(2, pb(1, c(pb(1, type), pb(2, as.raw(axes))))))
  })
  weights <- Map(\(name, tensor) c(pb(8, name), tensor), names(weights), weights)
  outputs <- lapply(outputs, pb, number = 1)
  c(pb(1, nodes), pb(2, "net"), pb(5, weights), pb(11, edges), pb(12, outputs))
}

pb_model <- function(..., opset = 17) {
  c(pb(1, 8), pb(2, "tests"), pb(7, pb_graph(...)), pb(8, pb(2, opset)))
}

# The graph of a branch or a loop. Its `inputs` are names.
pb_body <- function(nodes, outputs, inputs = character(), weights = list()) {
  list(graph = pb_graph(nodes, sapply(inputs, \(name) NULL), weights, outputs))
}

load_bytes <- function(bytes, device = "cpu", ..., folder = withr::local_tempdir()) {
  path <- file.path(folder, "model.onnx")
  writeBin(bytes, path)
  onnx_load(path, device, ...)
}

# For the `device` of test_on().
onnx_device <- function(device) if (device == "gpu") "vulkan" else "cpu"

# Whether the last run was one replay, with no node left to wait for the data.
was_one_replay <- function(model) length(onnx_session(model)$programs[[1L]]$waiting) == 0L
