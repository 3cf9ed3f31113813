# What a loaded model keeps between runs: its device, its constants and its recordings. None of that
# is saved with the model, so one that is read back starts a new session.

onnx_graph_of <- function(model) {
  check(inherits(model, "onnx_model"), model, "a model from onnx_load()")
  held <- .Call(ffi_unwrap, model$ptr)
  check(!is.null(held$onnx_graph), model$ptr, "the pointer that onnx_load() made", "model$ptr")
  held$onnx_graph
}

onnx_session <- function(model) {
  graph <- onnx_graph_of(model)
  session <- .Call(ffi_onnx_session, model$ptr)
  if (is.null(session$programs)) start_session(session, graph)
  session
}

onnx_place <- function(device) {
  if (identical(device, "vulkan")) {
    return(gpu_place())
  }
  if (is.null(device) && has_hardware_gpu()) 0L else cpu_place(fast = TRUE)
}

building <- function(what, expr) tryCatch(expr, ggmlR_error = \(error) blame_model(what, error))

# A lack of memory or a lost GPU is no fault of the file's, and keeps its class.
blame_model <- function(what, problem) {
  if (inherits(problem, c("ggmlR_error_memory", "ggmlR_error_device"))) stop(problem)
  stop_building("%s: %s", what, conditionMessage(problem))
}

start_session <- function(session, graph) {
  session$graph <- graph
  session$place <- onnx_place(graph$device)
  weights <- building("a weight", lapply(graph$weights, stored_value))
  session$constants <- c(weights, vector("list", length(graph$edges) - length(weights)))
  session$is_structural <- rep(FALSE, length(graph$inputs))
  with_place(session$place, try_lowering(session))
  session$programs <- list()
}

# Lowers the graph for a batch of one and discards the recording: that finds a model's faults and
# uploads its weights, but allocates no result. What follows an input that decides a shape can only
# be tried with its real values.
try_lowering <- function(session) {
  graph <- session$graph
  lower <- function() {
    inputs <- lapply(graph$inputs, function(input) {
      shape <- replace(input$shape, is.na(input$shape), 1)
      building("an input", input_value(expanded(0, rev(shape)), shape, input$type))
    })
    lowered <- lower_in_session(session, inputs)
    stop(errorCondition("", weights = lowered$weights, class = "ggmlR_lowered"))
  }
  weights <- tryCatch(
    own_capture(lower)(),
    ggmlR_lowered = \(end) end$weights,
    ggmlR_unknown_value = \(unknown) note_structural(session, unknown)
  )
  if (graph$dtype == "f16" && is.numeric(session$place)) {
    for (weight in weights) if (prod(sizes_of(weight)) >= 256) weight$dtype <- "f16"
  }
}

# run_session() checks the range of an input, so the recording need not.
input_value <- function(tensor, shape, type) {
  device_value(if (is_integer_type(type)) as_integers(tensor) else tensor, shape, type)
}

lower_in_session <- function(session, inputs) {
  lowered <- lower_graph(session$graph, session$constants, inputs)
  session$constants <- lowered$constants
  lowered
}

# From now on, the inputs behind a value that decides a shape stay on the host, and a new value of
# theirs gets a new recording. An input too large to be a few settings is taken to be data.
note_structural <- function(session, unknown) {
  graph <- session$graph
  is_new <- inputs_behind(graph, unknown$edge) & !session$is_structural
  is_data <- vapply(graph$inputs, \(input) anyNA(input$shape) || prod(input$shape) > 64, NA)
  if (!any(is_new) || any(is_new & is_data)) {
    stop_building(
      "%s: %s decides a shape, but is computed from the data",
      node_text(graph, unknown$node), describe(graph$edges[unknown$edge])
    )
  }
  session$is_structural <- session$is_structural | is_new
  NULL
}

# A captured function of the inputs that are data. Recording it fills in `outputs` and `faults`.
new_onnx_program <- function(session, key) {
  program <- list2env(list(key = key), parent = emptyenv())
  program$replay <- own_capture(function(...) {
    inputs <- Map(key$shapes, session$graph$inputs, key$numbers, list(...)[-1L],
      f = function(shape, input, numbers, tensor) {
        if (!is.null(numbers)) {
          return(new_value(shape, input$type, numbers))
        }
        input_value(tensor, shape, input$type)
      }
    )
    lowered <- lower_in_session(session, inputs)
    program$outputs <- lapply(lowered$outputs, \(x) mget(c("shape", "type", "data"), x))
    program$faults <- lapply(lowered$faults, \(fault) fault[-1L])
    computed <- lapply(lowered$outputs, function(x) {
      if (is_known(x)) ..1 else exact_tensor(x, prod(x$shape))
    })
    counts <- joined(c(..1, lapply(lowered$faults, \(fault) fault[[1L]])), 1L)
    stats::setNames(c(computed, counts), seq_len(length(computed) + 1L))
  })
  program
}

program_for <- function(session, key) {
  for (program in session$programs) {
    if (identical(program$key, key)) {
      return(program)
    }
  }
  if (length(session$programs) >= 8L) ag_capture_free(session$programs[[8L]]$replay)
  session$programs <- c(new_onnx_program(session, key), utils::head(session$programs, 7L))
  session$programs[[1L]]
}

# `inputs` are double vectors in the graph's order. Gives each output's `shape` and `data`.
run_session <- function(session, inputs, shapes) {
  graph <- session$graph
  if (!is.null(graph$n_threads)) {
    threads <- ggml_get_n_threads()
    on.exit(ggml_set_n_threads(threads))
    ggml_set_n_threads(graph$n_threads)
  }
  if (is.numeric(session$place) && graph$dtype == "f32") ag_local_mode(matmul_precision = "f32")
  check_integers <- function(at, bits) {
    for (name in names(inputs)[at]) {
      check_exact(inputs[[name]], graph$inputs[[name]]$type, bits, paste("input", quoted(name)))
    }
  }
  check_integers(seq_along(inputs), 64) # the largest int64 is the usual way to slice to the end
  # One that R's integers cannot hold is refused below, unless it turns out to decide a shape.
  exact_inputs <- Map(inputs, graph$inputs, f = function(x, input) {
    if (is_integer_type(input$type)) suppressWarnings(as.integer(x)) else x
  })
  results <- NULL
  while (is.null(results)) {
    is_structural <- session$is_structural
    numbers <- replace(inputs, !is_structural, list(NULL))
    program <- program_for(session, list(shapes = shapes, numbers = numbers))
    # The first argument is a 0, which stands in wherever the recording needs a tensor but no data.
    arguments <- c(0, replace(exact_inputs, is_structural | lengths(inputs) == 0L, 0))
    names(arguments) <- paste0("input", seq_along(arguments))
    results <- tryCatch(
      with_place(session$place, do.call(program$replay, arguments)),
      ggmlR_unknown_value = \(unknown) note_structural(session, unknown)
    )
  }
  check_integers(!is_structural, 31)
  for (fault in program$faults[results[[length(results)]][-1L] > 0]) {
    stop_argument("inference failed: %s: %s", node_text(graph, fault[[1L]]), fault[[2L]])
  }
  outputs <- Map(program$outputs, results[-length(results)], f = function(output, computed) {
    if (!is.null(output$data)) check_exact(output$data, output$type, 53, "an output")
    list(shape = output$shape, data = output$data %||% as.vector(computed))
  })
  stats::setNames(outputs, graph$output_names)
}
