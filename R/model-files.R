#' Save and load models
#'
#' A file is an RDS file of plain lists. It replaces any earlier one only once it is complete, and
#' a model whose training has diverged is refused.
#'
#' `ggml_save_model()` writes the layers, their weights, the compiled settings, the names of columns
#' and classes, and the state that `ggml_fit(resume = TRUE)` needs. It leaves out the history and
#' the device. `ggml_load_model()` also reads the files of the CRAN package. [saveRDS()] works on a
#' model too, and keeps those as well. But only `ggml_save_model()` writes the global variables that
#' a custom layer, loss or metric uses.
#'
#' Of an [agent][agent_ppo] it writes everything, with the global variables that its environment
#' uses.
#'
#' Of a [ggml_mlp()] it writes everything too, with the preprocessing.
#'
#' `ggml_save_weights()` writes only the weights of a sequential model, for one with the same
#' layers.
#'
#' A file can hold R functions, for custom layers and losses: load only files that you trust.
#'
#' @param model A compiled model.
#' @param path The file's name.
#' @param backend See [ggml_compile()].
#' @return The model, invisibly.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3)) |> ggml_fit(iris[1:4], iris$Species, verbose = 0)
#' path <- tempfile(fileext = ".rds")
#' ggml_save_model(model, path)
#' ggml_fit(ggml_load_model(path), iris, iris$Species, resume = TRUE)
#' unlink(path)
#' @export
ggml_save_model <- function(model, path) {
  if (inherits(model, c("ggml_agent", "ggml_mlp"))) {
    save_atomically(if (is_mlp(model)) mlp_record(model) else agent_record(model), path)
    return(invisible(model))
  }
  check_compiled(model)
  saved <- c(
    list(model_class = class(model)[1L]),
    if (is_sequential(model)) sequential_record(model) else functional_record(model),
    list(compilation = model$compilation[intersect(saved_settings, names(model$compilation))]),
    unclass(model)[intersect(saved_fields, names(model))],
    list(version = model_file_version)
  )
  globals <- globals_used(saved[names(saved) %in% fields_with_code])
  save_atomically(c(saved, if (length(globals) > 0L) list(globals = globals)), path)
  invisible(model)
}

model_file_version <- 4L

fields_with_code <- c("layers", "nodes", "compilation")

saved_settings <- c(
  "optimizer", "loss", "metrics", "loss_weights", "weight_decay", "predict_precision",
  "learning_rate", "quantiles"
)

saved_fields <- c(
  "input_names", "feature_names", "label_names", "class_levels", "label_kinds", "open_losses",
  "fixed_statistics", "frozen_weights", "training_state"
)

# For each step, its weights as flat vectors of f32 values; an empty list if it has none yet.
saved_weights <- function(model, graph) {
  Map(function(step, weights) {
    if (length(weights) == 0L) {
      return(list())
    }
    initial <- lapply(step$layouts[setdiff(names(step$layouts), names(weights))], initial_values)
    values <- lapply(c(weights, initial), \(values) as_single(as.double(values)))
    if (anyNA(values, recursive = TRUE)) {
      stop_argument("layer %s has NaN weights, so the file would not load", quoted(step$name))
    }
    values
  }, graph$steps, model_weights(model, graph))
}

sequential_record <- function(model) {
  fields <- c("type", "name", "trainable", "config", "input_shape", "output_shape")
  record <- \(layer, weights) c(layer[fields], list(weights_data = weights))
  weights <- saved_weights(model, model_graph(model))[-1L]
  list(input_shape = as.integer(model$input_shape), layers = Map(record, model$layers, weights))
}

# Parents are written as ids: nested in full, a file would double with each residual connection.
functional_record <- function(model) {
  graph <- model_graph(model)
  weights <- stats::setNames(saved_weights(model, graph), field_of_each(graph$steps, "key"))
  weights <- weights[lengths(weights) > 0L]
  unlinked <- function(node) {
    link <- as.list(.subset2(node, "parents"))
    node <- replace(node, "parents", list(field_of_each(node$parents, "id")))
    replace(node, "origins", list(link[c("origin", "layer")]))
  }
  list(
    nodes = lapply(model_nodes(model), unlinked),
    inputs = lapply(model$inputs, unlinked), outputs = lapply(model$outputs, unlinked),
    node_weights_data = if (length(weights) > 0L) weights, frozen_nodes = model$frozen_nodes
  )
}

#' @rdname ggml_save_model
#' @export
ggml_load_model <- function(path, backend = "auto") {
  saved <- read_saved(path)
  if (is.list(saved) && isTRUE(saved[["model_class"]] %in% c("ggml_agent", "ggml_mlp"))) {
    return(invisible(if (saved$model_class == "ggml_mlp") read_mlp(saved) else read_agent(saved)))
  }
  check_model_file(saved, path)
  has_code <- names(saved) %in% fields_with_code
  saved[has_code] <- with_globals(saved[has_code], saved[["globals"]])
  readers <- list(ggml_sequential_model = read_sequential, ggml_functional_model = read_functional)
  class <- known_name(saved[["model_class"]], names(readers), "Unknown model class")
  settings <- as.list(saved[["compilation"]])
  settings <- Filter(Negate(is.null), settings[intersect(saved_settings, names(settings))])
  model <- readers[[class]](saved)
  compile <- \(...) ggml_compile(model, metrics = settings[["metrics"]], backend = backend, ...)
  model <- do.call(compile, settings[names(settings) != "metrics"])
  for (field in saved_fields) model[[field]] <- saved[[field]]
  invisible(with_carrying_ends(model))
}

check_model_file <- function(saved, path) {
  version <- if (is.list(saved)) saved[["version"]]
  if (is_number(version) && version < 2) {
    stop_argument("%s is from ggml_save_weights(): read it with ggml_load_weights()", quoted(path))
  }
  if (!is_number(version) || is.null(saved[["model_class"]])) {
    stop_argument("%s is not a file written by ggml_save_model()", quoted(path))
  }
  check_not_newer(version, model_file_version, "model file")
}

read_sequential <- function(saved) {
  model <- ggml_model_sequential()
  for (layer in saved[["layers"]]) {
    weights <- layer[["weights_data"]]
    # Before it had running statistics, this layer was an RMS norm.
    if (identical(layer$type, "batch_norm") && is_rms_form(weights)) {
      layer$config$as_rms_norm <- TRUE
    }
    model <- append_layer(model, layer$type, layer$config, layer$name, layer$trainable, NULL)
    if (length(weights) > 0L) model$layers[[length(model$layers)]]$weights_data <- weights
  }
  model["input_shape"] <- list(saved[["input_shape"]])
  model
}

read_functional <- function(saved) {
  linked <- utils::hashtab()
  with_ids <- \(ids) lapply(ids, \(id) linked[[id]] %||% stop_argument("the file lacks %s", id))
  unknown <- basename(tempfile("file")) # the origin of nodes from a file that records none
  nodes <- saved[["nodes"]] %||% nn_topo_sort(c(saved$outputs, saved$inputs))
  for (node in nodes) {
    ids <- if (is.list(node$parents)) field_of_each(node$parents, "id") else node$parents
    fields <- unclass(node)[names(node) != "origins"]
    origins <- node$origins
    linked[[node$id]] <- linked_node(
      fields, with_ids(ids), origins[["origin"]] %||% unknown, origins[["layer"]]
    )
  }
  reserve_ids(nodes)
  find <- \(nodes) with_ids(field_of_each(nodes, "id"))
  model <- ggml_model(find(saved$inputs), find(saved$outputs))
  model$node_weights_data <- saved[["node_weights_data"]]
  model$frozen_nodes <- saved[["frozen_nodes"]]
  model
}

#' @rdname ggml_save_model
#' @export
ggml_save_weights <- function(model, path) {
  check_sequential(model)
  check_compiled(model)
  record <- sequential_record(model)
  architecture <- list(
    input_shape = record$input_shape, n_layers = length(record$layers),
    layer_configs = lapply(record$layers, `[`, c("type", "config", "input_shape", "output_shape"))
  )
  weights <- lapply(record$layers, `[[`, "weights_data")
  save_atomically(list(weights = weights, architecture = architecture, version = 1L), path)
  invisible(model)
}

#' @rdname ggml_save_model
#' @export
ggml_load_weights <- function(model, path) {
  check_sequential(model)
  check_compiled(model)
  saved <- read_saved(path)
  if (!is.list(saved) || !is.list(saved[["weights"]]) || !is.list(saved[["architecture"]])) {
    stop_argument("Invalid weights file: %s is not from ggml_save_weights()", quoted(path))
  }
  check_not_newer(saved[["version"]], 1, "weights file")
  theirs <- field_of_each(saved$architecture$layer_configs, "type")
  ours <- field_of_each(model$layers, "type")
  if (!identical(theirs, ours) || length(saved$weights) > length(ours)) {
    stop_argument(
      "Architecture mismatch: the file has the layers %s, the model %s",
      toString(theirs), toString(ours)
    )
  }
  filled <- which(lengths(saved$weights) > 0L)
  if (length(filled) == 0L) warn_of("no_effect", "%s has no weights to load", quoted(path))
  model <- with_norm_forms(model, saved, filled)
  steps <- model_graph(model)$steps[-1L]
  for (i in filled) {
    given <- Filter(Negate(is.null), saved$weights[[i]])
    check_stored_weights(given, steps[[i]])
    check_same_layout(saved$architecture$layer_configs[[i]], steps[[i]])
    kept <- as.list(model$layers[[i]][["weights_data"]])
    model$layers[[i]]$weights_data <- replace(kept, names(given), given)
  }
  model$compilation$cache <- new_cache()
  model$training_state <- NULL
  invisible(model)
}

# A file's weights are flat, so only the layer that they came from has their shape.
check_same_layout <- function(saved, step) {
  theirs <- list(config = saved$config, input = saved$input_shape)
  theirs$layouts <- if (!is.null(theirs$input)) step$rules$layouts(theirs)
  for (name in intersect(names(theirs$layouts), names(step$layouts))) {
    dims <- c(shape_label(theirs$layouts[[name]]$dims), shape_label(step$layouts[[name]]$dims))
    if (dims[1L] != dims[2L]) {
      text <- "Architecture mismatch: %s of layer %s is %s in the file, but %s in the model"
      stop_shape(text, name, quoted(step$name), dims[1L], dims[2L])
    }
  }
}

# Makes each batch_norm among the `filled` layers the kind of norm that the file's was.
with_norm_forms <- function(model, saved, filled) {
  for (i in filled[field_of_each(model$layers[filled], "type") == "batch_norm"]) {
    layer <- model$layers[[i]]
    was_rms <- isTRUE(saved$architecture$layer_configs[[i]]$config$as_rms_norm)
    if (was_rms != isTRUE(layer$config$as_rms_norm)) {
      layer$config$as_rms_norm <- if (was_rms) TRUE
      layer[c("weights", "weights_data")] <- list(list(), NULL)
    } else if (!was_rms && is_rms_form(saved$weights[[i]])) {
      text <- "the file has no running statistics for layer %s; fit the model to measure them"
      warn_of("names", text, quoted(layer$name))
    }
    model$layers[[i]] <- layer
  }
  model
}
