# A row for each layer or node. Shapes and counts are NA while they cannot be worked out.
layer_table <- function(model) {
  graph <- tryCatch(model_graph(model), ggmlR_error = \(error) NULL)
  if (is_sequential(model)) {
    table <- data.frame(name = field_of_each(model$layers, "name"))
    table$type <- field_of_each(model$layers, "type")
    steps <- graph$steps[-1L]
  } else {
    nodes <- model_nodes(model)
    table <- data.frame(name = vapply(nodes, node_name, ""))
    table$type <- field_of_each(nodes, "node_type")
    steps <- graph$steps
  }
  each <- \(f, missing) if (is.null(steps)) rep(missing, nrow(table)) else vapply(steps, f, missing)
  table$shape <- each(\(step) shape_label(step$shape), "?")
  table$parameters <- each(parameter_count, NA_real_)
  table$trainable <- each(\(step) step$trainable * parameter_count(step, "is_frozen"), NA_real_)
  table
}

# Running statistics are no parameters, and shared weights count once.
parameter_count <- function(step, unless = NULL) {
  is_counted <- \(layout) !any(unlist(layout[c("is_statistic", unless)]))
  sizes <- vapply(Filter(is_counted, step$layouts), \(layout) prod(layout$dims), 0)
  if (step$owner == step$position) sum(sizes) else 0
}

count_text <- function(count) ifelse(is.na(count), "?", sprintf("%.0f", count))

show_layers <- function(table) {
  if (nrow(table) == 0L) {
    return(cat("(no layers)\n"))
  }
  writeLines(paste(
    format(c("Layer", table$name)), format(c("Type", table$type)),
    format(c("Output shape", table$shape)),
    format(c("Parameters", count_text(table$parameters)), justify = "right"),
    sep = "  "
  ))
  cat("Total parameters: ", count_text(sum(table$parameters)), "\n", sep = "")
}

show_model <- function(model, is_summary) {
  field <- \(label, value) cat(label, ": ", value, "\n", sep = "")
  kind <- if (is_sequential(model)) "Sequential" else "Functional"
  cat("ggmlR ", kind, " Model", if (is_summary) " Summary", "\n", sep = "")
  if (!is_sequential(model)) {
    field("Inputs", toString(vapply(model$inputs, node_name, "")))
    field("Outputs", toString(output_names(model)))
  } else if (is_summary) {
    field("Input shape", shape_label(model$input_shape %||% "?"))
  }
  table <- layer_table(model)
  show_layers(table)
  if (is_summary) {
    field("Trainable", count_text(sum(table$trainable)))
    field("Non-trainable", count_text(sum(table$parameters - table$trainable)))
    field("Estimated weight memory", sprintf("%.1f KB", 4 * sum(table$parameters) / 1024))
  }
  field("Compiled", if (model$compiled) "yes" else "no")
  invisible(model)
}

#' @export
print.ggml_sequential_model <- function(x, ...) show_model(x, is_summary = FALSE)

#' @export
print.ggml_functional_model <- print.ggml_sequential_model

#' @export
summary.ggml_sequential_model <- function(object, ...) show_model(object, is_summary = TRUE)

#' @export
summary.ggml_functional_model <- summary.ggml_sequential_model

# ---- Layers, in one line each ----

# A layer's type with those of its settings that say something.
declaration_text <- function(type, config) {
  usual <- list(
    strides = config$pool_size %||% 1, dilation_rate = 1, padding = "valid", output_padding = 0,
    recurrent_activation = "sigmoid", rope_base = 10000, dropout = 0, dtype = "float32"
  )
  usual[c("bias", "stochastic")] <- TRUE
  says_something <- function(value, name) {
    is_setting <- is.atomic(value) && !name %in% c("name", "input_labels")
    is_setting && if (name %in% names(usual)) any(value != usual[[name]]) else !isFALSE(value)
  }
  as_call_line(type, setting_labels(config[as.logical(Map(says_something, config, names(config)))]))
}

print_declaration <- function(x, opening, name, type, config, ending = NULL) {
  parts <- c(opening, declaration_text(type, config), quoted(name), ending)
  writeLines(paste(parts, collapse = " "))
  invisible(x)
}

#' @export
print.ggml_tensor_node <- function(x, ...) {
  print_declaration(x, sprintf("<ggml_tensor_node> %s:", x$id), node_name(x), x$node_type, x$config)
}

#' @export
print.ggml_layer <- function(x, ...) {
  print_declaration(x, "<ggml_layer>", x$name, x$node_type, x$config)
}

#' @export
print.ggml_custom_layer <- function(x, ...) {
  print(attr(x, "shared"))
  invisible(x)
}

#' @export
print.ggml_sequential_layer <- function(x, ...) {
  shapes <- if (!is.null(x$output_shape)) {
    paste(shape_label(x$input_shape), "->", shape_label(x$output_shape))
  }
  print_declaration(x, "<layer>", x$name, x$type, x$config, shapes)
}
