# Every layer prints in one line: its class, its sizes, and the settings that tell it from others.

# "name = value" for each of the `settings` that is not NULL. A pair of sizes is written 3x3.
setting_labels <- function(settings) {
  settings <- Filter(Negate(is.null), settings)
  values <- vapply(settings, function(value) {
    if (is.character(value)) quoted(value) else paste(format(value, trim = TRUE), collapse = "x")
  }, "")
  paste(names(settings), "=", values, recycle0 = TRUE)
}

as_call_line <- function(name, arguments) sprintf("%s(%s)", name, toString(arguments))

parameter_total <- function(layer) sum(vapply(parameters_of(layer), length, 0))

# The fields that a layer's line shows, if it has them.
shown_fields <- c(
  "rate", "activation", "n_heads", "kernel_size", "stride", "padding", "scale_factor", "mode",
  "in_hw", "in_length", "padding_idx"
)

# These are left out while they have this value.
usual_settings <- list(dilation = 1, output_padding = 0, dropout = 0, bidirectional = FALSE)

# A layer that changes a size has one of these pairs of fields, and one that keeps it a single one.
size_fields <- list(
  c("in_channels", "out_channels"), c("input_size", "hidden_size"), c("vocab_size", "dim"),
  c("in_shape", "out_shape"), c("in_features", "out_features"), "num_features",
  "normalized_shape", "d_model"
)

layer_line <- function(layer) {
  activation <- linear_activation(layer)
  if (inherits(layer, "ag_linear") || !is.null(activation)) {
    sizes <- sprintf("%d -> %d", NCOL(layer$W), NROW(layer$W))
    shown <- list(activation = if (!identical(activation, "none")) activation)
    return(as_call_line("ag_linear", c(sizes, setting_labels(shown))))
  }
  if (inherits(layer, "ag_sequential")) {
    mode <- if (layer$training) "train" else "eval"
    return(sprintf("ag_sequential (%d layers, %s mode)", length(layer$layers), mode))
  }
  if (!inherits(layer, "ag_layer")) {
    return(oldClass(layer)[1L] %||% "layer")
  }
  fields <- \(names) mget(names, layer, ifnotfound = list(NULL))
  sizes <- Find(\(sizes) all(lengths(sizes) > 0L), lapply(size_fields, fields))
  between <- if (inherits(layer, "ggml_model_layer")) " & " else "x" # it has a size for each input
  sizes <- vapply(sizes, \(size) paste(sprintf("%.0f", size), collapse = between), "")
  unusual <- Map(fields(names(usual_settings)), usual_settings, f = function(value, usual) {
    if (any(value != usual)) value
  })
  settings <- setting_labels(c(fields(shown_fields), unusual))
  if (length(sizes) > 0L) settings <- c(paste(sizes, collapse = " -> "), settings)
  line <- as_call_line(class(layer)[1L], settings)
  norm <- stats::setNames(fields(c("eps", "elementwise_affine")), c("eps", "affine"))
  paste(c(line, setting_labels(norm)), collapse = " | ")
}

#' @export
print.ag_layer <- function(x, ...) {
  writeLines(layer_line(x))
  invisible(x)
}

#' @export
print.ag_linear <- print.ag_layer

#' @export
print.ag_sequential <- function(x, ...) {
  lines <- vapply(x$layers, layer_line, "")
  totals <- vapply(x$layers, parameter_total, 0)
  lines <- sprintf("  [%d] %s, %.0f parameters", seq_along(lines), lines, totals)
  writeLines(c(layer_line(x), lines))
  invisible(x)
}
