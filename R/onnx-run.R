#' Run an ONNX model
#'
#' `predict()` takes and gives ordinary arrays, indexed as ONNX indexes them, with the samples along
#' the first axis. `onnx_run()` is the raw form, which rearranges nothing.
#'
#' @param model,object A model from [onnx_load()].
#' @param inputs A named list of each input's numbers in row-major order; `dim` is ignored. A
#'   dynamic batch follows from the length.
#' @param x An array or a data frame, or a named list of them for several inputs. A plain vector is
#'   shaped to fit, as by [array()]. There may be any number of samples. Columns go by position,
#'   since ONNX does not name them; but a data frame may also have a column for each input, by name.
#'   An input of strings takes text or a factor.
#' @param batch_size How many samples a model with a dynamic batch runs at once; 32 by default. A
#'   fixed batch cannot be changed, and a last one that is short is padded.
#' @param ... Not used.
#' @return `onnx_run()` gives a named list of the outputs in row-major order. Their `dim` is the
#'   ONNX shape reversed, without trailing 1s. `predict()` gives an array, or a named list for
#'   several outputs. A classifier from scikit-learn gives its classes as they were named, and a
#'   matrix of their probabilities.
#' @examples
#' model <- onnx_load(system.file("extdata", "linear.onnx", package = "ggmlR"), "cpu")
#' predict(model, rbind(c(1, 0, 0), c(1, 2, 3)))
#' onnx_run(model, list(x = c(1, 0, 0, 1, 2, 3)))
#' @export
onnx_run <- function(model, inputs) {
  session <- onnx_session(model)
  declared <- session$graph$inputs
  inputs <- lapply(in_input_order(inputs, session$graph, "inputs"), as.double)
  shapes <- Map(shape_holding, declared, lengths(inputs), names(declared))
  lapply(run_session(session, inputs, shapes), function(output) {
    sizes <- rev(output$shape)
    sizes <- sizes[seq_len(max(0L, which(sizes != 1)))]
    if (length(sizes) > 1L) {
      return(array(output$data, sizes, if (!is.null(output$labels)) list(output$labels)))
    }
    stats::setNames(output$data, output$labels)
  })
}

# Gives numeric arrays or vectors.
in_input_order <- function(inputs, graph, argument) {
  names <- names(graph$inputs)
  if (!is.list(inputs) || (length(inputs) > 0L && !has_all_names(inputs))) {
    stop_argument("%s must be a list, and its elements must be named: %s", argument, quoted(names))
  }
  inputs <- inputs[!names(inputs) %in% graph$unused_inputs]
  unknown <- names(inputs)[!names(inputs) %in% names | duplicated(names(inputs))]
  if (length(unknown) > 0L) {
    stop_argument(
      "inference failed: %s is unknown or repeated; the inputs are %s",
      quoted(unknown), quoted(names)
    )
  }
  missing <- setdiff(names, names(inputs))
  if (length(missing) > 0L) stop_argument("Missing input: %s", quoted(missing))
  Map(input_numbers, inputs[names], graph$inputs, names)
}

input_numbers <- function(x, declared, name) {
  what <- \() paste("input", quoted(name))
  if (declared$type != "string") {
    return(if (is_numeric_data(x)) x else as_plain_matrix(x, what()))
  }
  if (is.data.frame(x)) x <- as.matrix(x)
  check((is.character(x) || is.factor(x)) && !anyNA(x), x, "text or a factor, without NA", what())
  strings <- attr(declared$type, "strings")
  structure(match(x, strings, length(strings)) - 1, dim = dim(x))
}

shape_holding <- function(input, count, name) {
  shape <- replace(input$shape, is.na(input$shape), count %/% prod(input$shape, na.rm = TRUE))
  if (!isTRUE(prod(shape) == count) || (anyNA(input$shape) && count == 0)) {
    stop_shape(
      "input %s has %.0f values, which do not fill %s", quoted(name), count, bracketed(input$shape)
    )
  }
  checked_shape(shape)
}

#' @rdname onnx_run
#' @export
predict.onnx_model <- function(object, x, batch_size = NULL, ...) {
  chkDots(...)
  session <- onnx_session(object)
  declared <- session$graph$inputs
  if (!is.list(x) || is.data.frame(x)) x <- as_named_inputs(x, names(declared))
  size <- prediction_batch(declared, batch_size)
  x <- Map(samples_in_columns, in_input_order(x, session$graph, "x"), declared, names(declared))
  count <- unique(vapply(x, ncol, 1L))
  if (length(count) != 1L) stop_shape("the inputs disagree on sample count: %s", toString(count))
  if (count == 0L) stop_shape("No samples in x")
  is_dynamic <- all(vapply(declared, \(input) is.na(input$shape[1L]), NA))
  batches <- lapply(seq(0, count - 1, by = size), function(first) {
    kept <- min(size, count - first)
    taken <- first + pmin(seq_len(if (is_dynamic) kept else size), kept)
    shapes <- lapply(declared, \(input) c(length(taken), input$shape[-1L]))
    outputs <- run_session(session, lapply(x, \(x) as.double(x[, taken])), shapes)
    if (count == length(taken)) outputs else Map(first_samples, outputs, length(taken), kept)
  })
  warn_of_arbitrary_classes(x, batches[[1L]], session$graph)
  is_constant <- lengths(session$constants[session$graph$outputs]) > 0L
  outputs <- Map(names(batches[[1L]]), is_constant, f = function(name, is_constant) {
    output_of_batches(lapply(batches, \(batch) batch[[name]]), name, is_constant)
  })
  if (length(outputs) == 1L) outputs[[1L]] else outputs
}

# A float can say that it is unknown. A class or an action cannot, and looks like any other.
warn_of_arbitrary_classes <- function(inputs, outputs, graph) {
  classes <- Filter(\(output) output$type == "string" || is_whole_type(output$type), outputs)
  expects_na <- any(c("IsNaN", "ai.onnx.ml.Imputer") %in% graph$ops)
  if (length(classes) > 0L && !expects_na && anyNA(inputs, recursive = TRUE)) {
    text <- "x has NA or NaN, which the model does not impute; for those samples, do not trust %s"
    warn_of("diverged", text, quoted(names(classes)))
  }
}

# A data frame may have a column for each input, as a pipeline of scikit-learn wants them.
as_named_inputs <- function(x, names) {
  if (length(names) == 1L) {
    return(stats::setNames(list(x), names))
  }
  if (!is.data.frame(x) || !all(names %in% names(x))) {
    stop_argument("the model has the inputs %s: pass a named list", quoted(names))
  }
  as.list(x)[names]
}

prediction_batch <- function(declared, batch_size) {
  check(is.null(batch_size) || is_count(batch_size), batch_size, "NULL or a whole number above 0")
  if (!all(vapply(declared, \(x) length(x$shape) > 0L && !anyNA(x$shape[-1L]), NA))) {
    stop_shape("predict() needs every input's samples along its first axis; use onnx_run()")
  }
  fixed <- setdiff(vapply(declared, \(input) input$shape[1L], 0), NA)
  if (length(fixed) > 1L) stop_shape("the inputs disagree on batch size: %s", toString(fixed))
  if (length(fixed) == 1L && !is.null(batch_size)) {
    warn_of("ignored", "batch_size is ignored: the model has a fixed batch size of %.0f", fixed)
  }
  c(fixed, batch_size, 32)[1L]
}

# A matrix with each sample, in row-major order, in a column.
samples_in_columns <- function(x, input, name) {
  sample <- input$shape[-1L]
  sizes <- if (length(dim(x)) > 1L) dim(x) else c(length(x) %/% prod(sample), sample)
  fits <- identical(as.double(sizes[-1L][sizes[-1L] != 1]), sample[sample != 1])
  if (!fits || !isTRUE(prod(sizes) == length(x))) {
    stop_shape(
      "input %s must be samples of %s along its first axis, not %s",
      quoted(name), bracketed(sample), describe(x)
    )
  }
  matrix(aperm(array(x, sizes)), prod(sample), sizes[1L])
}

# Notes how many of an output's samples are not padding: NA if it has no first axis of samples.
first_samples <- function(output, size, kept) {
  c(output, list(kept = if (isTRUE(output$shape[1L] == size)) kept else NA))
}

# One output as an array. A constant without an axis of samples, such as a version, is given once.
output_of_batches <- function(parts, name, is_constant) {
  output <- parts[[1L]]
  kept <- unlist(lapply(parts, \(part) part$kept))
  fit <- !anyNA(kept) && all(vapply(parts, \(x) identical(x$shape[-1L], output$shape[-1L]), NA))
  if (!fit && !is_constant) {
    stop_shape(paste(
      "output %s has no first axis of samples; use onnx_run(), or leave it out with",
      "onnx_load(outputs = )"
    ), quoted(name))
  }
  if (fit && length(kept) > 0L) {
    each <- prod(output$shape[-1L])
    output$data <- unlist(lapply(parts, \(part) part$data[seq_len(part$kept * each)]))
    output$shape[1L] <- sum(kept)
  }
  if (length(output$shape) < 2L) {
    return(stats::setNames(output$data, output$labels))
  }
  aperm(array(output$data, rev(output$shape), if (!is.null(output$labels)) list(output$labels)))
}
