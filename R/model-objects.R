#' Sequential models
#'
#' A sequential model is a chain of layers. Like every model it is a plain list: each function gives
#' a new model and leaves its argument as it was.
#'
#' Samples run along the first dimension of the data. A shape leaves that dimension out: `F` for a
#' matrix `[N, F]`, `c(T, F)` for sequences `[N, T, F]`, and `c(H, W, C)` for images `[N, H, W, C]`.
#'
#' @param n_features,n_out The numbers of inputs and of outputs.
#' @param task_type `"classif"` ends the model with a softmax, for classes. `"regr"` ends it with no
#'   activation, for numbers.
#' @param hidden_layers The sizes of the hidden layers; it may be empty.
#' @param activation Their activation: see [ggml_layer_dense()].
#' @param dropout The rate of a [ggml_layer_dropout()] after each of them; 0 leaves those out.
#' @return A model that is not compiled.
#' @seealso [ggml_layer_dense()], [ggml_compile()], [ggml_fit()], [ggml_model()]
#' @examples
#' model <- ggml_model_sequential() |>
#'   ggml_layer_dense(16, activation = "relu", input_shape = 4) |>
#'   ggml_layer_dense(3, activation = "softmax")
#' summary(model)
#' @export
ggml_model_sequential <- function() {
  structure(
    list(layers = list(), input_shape = NULL, compiled = FALSE, compilation = list()),
    class = c("ggml_sequential_model", "list")
  )
}

is_sequential <- function(x) inherits(x, "ggml_sequential_model")

is_ggml_model <- function(x) inherits(x, c("ggml_sequential_model", "ggml_functional_model"))

check_model <- function(model) {
  if (inherits(model, "ggml_mlp")) {
    stop_argument("this works on models of declared layers; for a ggml_mlp(), use predict()")
  }
  if (!is_ggml_model(model)) {
    stop_argument("this works on models, but %s is %s", users_name(model), describe(model))
  }
}

check_sequential <- function(model) check(is_sequential(model), model, "a sequential model")

#' @rdname ggml_model_sequential
#' @export
ggml_default_mlp <- function(n_features, n_out, task_type = c("classif", "regr"),
                             hidden_layers = c(128L, 64L), activation = "relu", dropout = 0.2) {
  model <- ggml_model_sequential()
  model$input_shape <- as_size(n_features)
  n_out <- as_size(n_out)
  classifies <- one_of(task_type, c("classif", "regr")) == "classif"
  check(are_all(hidden_layers, is_count), hidden_layers, "positive integers")
  activation_named(activation)
  check_fraction(dropout)
  for (units in hidden_layers) {
    model <- ggml_layer_dense(model, units, activation)
    if (dropout > 0) model <- ggml_layer_dropout(model, dropout)
  }
  ggml_layer_dense(model, n_out, if (classifies) "softmax")
}

append_layer <- function(model, type, config, name, trainable, input_shape) {
  if (isTRUE(config$time_distributed)) {
    stop_argument(paste(
      "time_distributed is for the nodes of a functional model; in a sequential one,",
      "ggml_layer_conv_1d() with a kernel_size of 1 does the same"
    ))
  }
  # Asking each layer for its type again would take time quadratic in their number.
  types <- attr(model$layers, "types")
  if (length(types) != length(model$layers)) types <- field_of_each(model$layers, "type")
  count <- sum(types == type)
  layer <- list(
    type = type, name = name %||% paste0(type, "_", count + 1L), trainable = trainable %||% TRUE,
    config = config, input_shape = NULL, output_shape = NULL, weights = list()
  )
  class(layer) <- c("ggml_sequential_layer", "list")
  if (!is.null(input_shape)) {
    shape <- as_shape(input_shape)
    model$input_shape <- model$input_shape %||% shape
  }
  model$layers <- c(model$layers, list(layer))
  if (length(types) >= 100L) attr(model$layers, "types") <- c(types, type)
  model[label_fields] <- NULL
  model$compiled <- FALSE
  model
}

# ---- Functional models ----

#' Functional models
#'
#' A functional model is a graph. Each *node* stands for an input or for the result of a layer. The
#' graph may branch, join, share weights, and have several inputs and outputs. Start from
#' `ggml_input()`, and pass nodes to the `ggml_layer_*()` functions.
#'
#' @param shape The shape of one sample: see [ggml_model_sequential()].
#' @param name The node's name. Lists of data are matched to inputs and outputs by it, and that of
#'   an output labels the history.
#' @param dtype `"float32"`, or `"int32"` for whole numbers such as token indices.
#' @param inputs,outputs A node or a list of nodes.
#' @return `ggml_input()` gives a node and `ggml_model()` a model. `nn_topo_sort()` lists the nodes
#'   that `outputs` depend on, each once, with parents before their children.
#' @seealso [ggml_apply()] to share weights, [ggml_layer_add()] to join nodes, [ggml_model_part()]
#'   to build on a fitted model.
#' @examples
#' x <- ggml_input(4)
#' residual <- ggml_layer_add(list(x, ggml_layer_dense(x, 4, activation = "relu")))
#' ggml_model(x, ggml_layer_dense(residual, 1))
#' @export
ggml_model <- function(inputs, outputs) {
  labels <- if (!is_node(inputs) && has_all_names(inputs)) names(inputs)
  inputs <- as_nodes(inputs)
  outputs <- as_nodes(outputs)
  for (node in inputs) {
    check(node$node_type == "input", node$node_type, "\"input\"", "the node_type of each input")
  }
  if (anyDuplicated(field_of_each(inputs, "id"))) {
    nn_topo_sort(inputs) # which says so if they only have the same id
    stop_argument("inputs has the same node twice")
  }
  model <- list(inputs = inputs, outputs = outputs, compiled = FALSE, compilation = list())
  model$input_names <- labels
  with_carried_states(structure(model, class = c("ggml_functional_model", "list")))
}

#' @rdname ggml_model
#' @export
ggml_input <- function(shape, name = NULL, dtype = "float32") {
  dtype <- known_name(dtype, c("float32", "int32"), "Unknown dtype")
  new_node("input", list(shape = as_shape(shape), dtype = dtype), list(), name)
}

#' @rdname ggml_model
#' @export
nn_topo_sort <- function(outputs) {
  in_dependency_order(as_nodes(outputs), \(node) node$parents, \(node) node$id, function(a, b) {
    if (!identical(origin_of(a), origin_of(b)) || node_name(a) != node_name(b)) {
      stop_argument(
        "two nodes from different R sessions have the id %s; build the model in one, and give %s",
        quoted(a$id), "their weights with ggml_set_weights()"
      )
    }
  })
}

# Ids are counted in each process, so it takes their origin as well to tell nodes and layers apart.
this_origin <- function() paste(basename(tempdir()), Sys.getpid())

origin_of <- function(node) {
  link <- .subset2(node, "parents")
  if (is.environment(link)) link$origin %||% link
}

# Nodes that share their weights have the same.
sharing_key <- function(node) {
  link <- .subset2(node, "parents")
  if (is.null(node$layer_id)) {
    node$id
  } else {
    paste(node$layer_id, if (is.environment(link)) link$layer)
  }
}

is_node <- function(x) inherits(x, "ggml_tensor_node")

node_name <- function(node) node$config[["name"]] %||% node$id

as_nodes <- function(x, name = users_name(x)) {
  nodes <- if (is_node(x)) list(x) else x
  holds <- is.list(nodes) && length(nodes) > 0L && all(vapply(nodes, is_node, NA))
  check(holds, x, "a ggml_tensor_node or a list of them", name)
  unname(nodes)
}

name_counters <- new.env(parent = emptyenv())

next_name <- function(prefix) {
  name_counters[[prefix]] <- (name_counters[[prefix]] %||% 0L) + 1L
  paste0(prefix, "_", name_counters[[prefix]])
}

# Keeps later ids clear of those of nodes that another R session made.
reserve_ids <- function(nodes) {
  ids <- unlist(lapply(nodes, \(node) c(node$id, node$layer_id)))
  for (kind in c("node", "layer")) {
    taken <- grep(sprintf("^%s_[0-9]{1,9}$", kind), ids, value = TRUE)
    name_counters[[kind]] <- max(0L, name_counters[[kind]], as.integer(sub(".*_", "", taken)))
  }
}

# The others are named after their parent.
counted_types <- c(
  "input", "add", "concatenate", "lstm", "gru", "attention", "custom",
  "global_max_pooling_2d", "global_average_pooling_2d"
)

check_layer_name <- function(name) {
  is_name <- is.character(name) && length(name) == 1L && !is.na(name) && nzchar(name)
  check(is.null(name) || is_name, name, "NULL or one string")
}

new_node <- function(type, config, parents, name, trainable = NULL, layer = NULL) {
  check_layer_name(name)
  reserve_ids(parents)
  config$name <- name %||%
    if (type %in% counted_types) next_name(type) else paste0(type, "_", parents[[1L]]$id)
  node <- list(
    id = next_name("node"), node_type = type, layer_id = layer$layer_id, trainable = trainable,
    config = config
  )
  linked_node(Filter(Negate(is.null), node), parents, this_origin(), layer$origin)
}

# The parents are kept in an environment, which saveRDS() writes once. As a plain list they would be
# written once for each path to them, and every residual connection doubles the paths.
linked_node <- function(fields, parents, origin, layer_origin) {
  link <- list(nodes = parents, origin = origin, layer = layer_origin)
  fields$parents <- list2env(link, parent = emptyenv())
  structure(fields, class = "ggml_tensor_node")
}

#' @export
`[[.ggml_tensor_node` <- function(x, i, ...) {
  field <- .subset2(x, i)
  if (is.environment(field)) field$nodes else field
}

#' @export
`$.ggml_tensor_node` <- function(x, name) x[[name]]
