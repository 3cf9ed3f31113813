#' Choose a model's loss, optimizer and device
#'
#' Compiling again keeps the weights and drops the optimizer's state.
#'
#' @section Choosing a loss:
#' | to predict | the output | `y` | the loss, which is also the default |
#' |---|---|---|---|
#' | one of several classes | a softmax, or logits | a factor, or one-hot | categorical |
#' | yes or no, once or several times | a sigmoid | two levels, or 0 and 1 | binary |
#' | numbers | no activation | numbers | `"mse"` |
#'
#' [Losses and metrics][ggmlR-losses] has those for counts, quantiles, survival times and tokens,
#' and shows how to write your own.
#'
#' Several outputs without an activation may be logits or numbers, so there the first `y` decides.
#' A fit refuses a pairing that cannot train, such as categorical cross-entropy on one output, and
#' warns of labels that the output's activation cannot reach.
#'
#' @section Choosing a device:
#' `"auto"` takes the first GPU only if it is a discrete card and a training step on 32 samples has
#' at least 1e8 multiply-adds, which is about a million dense weights. A smaller step ends sooner on
#' the CPU than a round trip to a GPU does. A model never follows or changes [ag_device()].
#'
#' @param model,object A model.
#' @param optimizer `"adam"` and `"adamw"`, which are the same, or `"sgd"`.
#' @param loss `"categorical_crossentropy"`, `"sparse_categorical_crossentropy"`,
#'   `"binary_crossentropy"`, `"mse"`, `"mae"`, `"huber"`, `"poisson"`, `"quantile"`, `"cox"`, or a
#'   function of the prediction and `y`. Several outputs may have one each, by position or by name.
#'   `NULL` follows each output.
#' @param metrics Any of `"accuracy"`, `"auc"`, `"mae"`, `"mse"` and `"rmse"`, and named functions
#'   of the prediction and `y`. An entry that is named after an output is for that one alone.
#' @param quantiles For the loss `"quantile"`: one probability, or one for each column of the
#'   output.
#' @param backend `"auto"`, `"cpu"`, or `"gpu"`, which is also called `"vulkan"`.
#' @param loss_weights The factor on each output's loss.
#' @param weight_decay Each update first shrinks the weights by `learning_rate * weight_decay`.
#' @param predict_precision `"default"` or `"f32"`: see [ag_matmul_precision()].
#' @param learning_rate The optimizer's rate when a fit starts.
#' @param verbose Whether to give a list of `requested`, `used`, `device` and `fallback`.
#' @return `ggml_compile()` gives the compiled model invisibly, and `ggml_model_backend()` gives
#'   `"cpu"` or `"vulkan"`.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3), learning_rate = 0.01)
#' ggml_model_backend(model)
#' @export
ggml_compile <- function(model, optimizer = "adam", loss = NULL,
                         metrics = c("accuracy"), backend = "auto", loss_weights = NULL,
                         weight_decay = 0, predict_precision = "default", learning_rate = 1e-3,
                         quantiles = 0.5) {
  UseMethod("ggml_compile")
}

#' @export
ggml_compile.default <- function(model, optimizer = "adam", loss = NULL,
                                 metrics = c("accuracy"), backend = "auto", loss_weights = NULL,
                                 weight_decay = 0, predict_precision = "default",
                                 learning_rate = 1e-3, quantiles = 0.5) {
  check_model(model)
  model$open_losses <- NULL
  if (is.null(loss)) {
    loss <- unname(usual_losses[output_activations(model)])
    model$open_losses <- is.na(loss)
    loss[is.na(loss)] <- "mse"
  }
  check(is.function(loss) || is.vector(loss), loss, "a name or a function, or one for each output")
  check(is.null(loss_weights) || is.vector(loss_weights), loss_weights, "NULL or numbers")
  model$compilation <- list(
    optimizer = check_optimizer(optimizer),
    loss = loss,
    metrics = check_metrics(metrics, output_names(model)),
    loss_weights = loss_weights,
    weight_decay = check_weight_decay(weight_decay),
    predict_precision = known_name(predict_precision, precisions, "Unknown predict_precision"),
    learning_rate = check_learning_rate(learning_rate),
    backend_requested = as_backend(backend),
    output_names = if (!is_sequential(model)) output_names(model),
    cache = new_cache()
  )
  if (is_sequential(model)) {
    if (!is.null(loss_weights) || length(loss) > 1L) {
      stop_argument("a sequential model has a single output, so one loss and no loss_weights")
    }
    model <- with_layer_shapes(model)
  }
  model$compilation$loss_spec <- loss_spec(model)
  if (!missing(quantiles)) model$compilation$quantiles <- check_quantiles(quantiles, model)
  model$compilation <- c(model$compilation, device_fields(choose_place(model, as_backend(backend))))
  model$compiled <- TRUE
  model$training_state <- NULL
  announce_backend(model$compilation)
  invisible(model)
}

as_backend <- function(backend) {
  known_name(backend, c("auto", "cpu", gpu_names), "Unknown backend")
  if (backend == "gpu") "vulkan" else backend
}

check_compiled <- function(model) {
  check_model(model)
  if (!isTRUE(model$compiled)) stop_argument("the model must be compiled first: see ggml_compile()")
}

check_weight_decay <- function(weight_decay) {
  holds <- is_number(weight_decay) && weight_decay >= 0 && weight_decay <= 1
  check(holds, weight_decay, "one number in [0, 1]")
}

check_learning_rate <- function(x, name = deparse(substitute(x))) {
  check(is_number(x) && is.finite(x) && x >= 0, x, "one non-negative number", name)
}

# What users can read of each output's loss.
loss_spec <- function(model) {
  lapply(model_heads(model), function(head) {
    list(name = head$name, loss = head$loss$given %||% head$loss$name, weight = head$weight)
  })
}

check_quantiles <- function(quantiles, model) {
  holds <- are_numbers(quantiles) && length(quantiles) > 0L && all(quantiles > 0 & quantiles < 1)
  check(holds, quantiles, "numbers between 0 and 1")
  is_used <- "quantile" %in% lapply(model_heads(model), \(head) head$loss$name)
  if (!is_used && !identical(quantiles, 0.5)) stop_argument("quantiles needs the loss \"quantile\"")
  as.double(quantiles)
}

check_optimizer <- function(optimizer) {
  known_name(optimizer, c("adam", "adamw", "sgd"), "Unsupported optimizer")
}

with_layer_shapes <- function(model) {
  model$layers[] <- Map(model$layers, model_graph(model)$steps[-1L], f = function(layer, step) {
    replace(layer, c("input_shape", "output_shape"), step[c("input", "shape")])
  })
  model
}

repays_gpu <- function(model) {
  # A functional model's shape errors wait for its first use.
  forward <- tryCatch(multiply_adds(model_graph(model)), ggmlR_error = \(error) 0)
  3 * 32 * forward >= 1e8 # the backward pass costs two forward ones
}

choose_place <- function(model, backend) {
  if (backend == "cpu" || (backend == "auto" && !repays_gpu(model))) {
    return(cpu_place(fast = TRUE))
  }
  devices <- vulkan_devices()
  if (backend == "vulkan" && !is.null(devices$why_none)) {
    stop_engine(paste("the Vulkan backend is not available:", devices$why_none), "device")
  }
  if (backend == "vulkan" || has_fast_gpu()) 0L else cpu_place(fast = TRUE)
}

# The handles own nothing. They are there for scripts that end by freeing them.
device_fields <- function(place) {
  is_gpu <- is.numeric(place)
  list(
    place = place,
    backend_used = if (is_gpu) "vulkan" else "cpu",
    device = if (is_gpu) vulkan_devices()$description[1L] else "cpu",
    backend = new_handle("backend", place = place),
    cpu_backend = if (is_gpu) ggml_backend_cpu_init(),
    sched = new_handle("scheduler", place = place),
    buffer = new_handle("buffer"),
    ctx_weights = ggml_init()
  )
}

announce_backend <- local({
  has_announced <- FALSE
  function(compilation) {
    if (has_announced) {
      return()
    }
    has_announced <<- TRUE
    is_cpu <- compilation$backend_used == "cpu"
    message("Using ", if (is_cpu) "CPU backend" else c("Vulkan GPU backend: ", compilation$device))
  }
})

#' @rdname ggml_compile
#' @export
ggml_model_backend <- function(object, verbose = FALSE) {
  object <- model_inside(object)
  if (!isTRUE(object$compiled)) stop_argument("the model is not compiled")
  settings <- object$compilation
  if (is.numeric(settings$place)) {
    settings <- utils::modifyList(settings, device_fields(place_at_hand(settings$place)))
  }
  if (!as_switch(verbose)) {
    return(settings$backend_used)
  }
  list(
    requested = settings$backend_requested, used = settings$backend_used, device = settings$device,
    fallback = settings$backend_requested != "cpu" && settings$backend_used == "cpu"
  )
}

model_inside <- function(object) {
  if (inherits(object, "ggmlr_parsnip_model")) object <- object[["model"]]
  check_model(object)
  object
}
