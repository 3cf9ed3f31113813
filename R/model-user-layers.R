#' A layer from your own function
#'
#' Makes a new kind of layer from a function, `forward`. That is differentiated, saved with the
#' model and exported with it. It may be written in either of two ways:
#' * With operators and any `ag_*` function that can be recorded. `x` is then a tensor
#'   `[prod(shape), batch]` in storage order: a sequence has its features fastest, and an image its
#'   width fastest and its channels slowest.
#' * With [low-level ops][ggml_add], such as `ggml_sqr(ctx, x)`. To those, `ctx` is a context, and
#'   `x` has the shape's axes in storage order and then the samples. They take the results of `ag_*`
#'   functions too, but `ag_*` functions do not take theirs.
#'
#' A layer that is put on a list of nodes has several inputs. `x` is then a list of tensors with the
#' same names, and the input's shape, wherever it is passed, is a list of shapes.
#'
#' @param forward A function of `(ctx, x)`. `ctx` has the `input_shape` of a sample, the `weights`
#'   as tensors, the [padding][ggml_layer_masking] `mask` (`NULL`, or a tensor `[steps, batch]` that
#'   is 0 at padding), and whether the model is `training`.
#' @param name The start of the layer's name: the nodes that it makes are `<name>_<number>`.
#' @param output_shape A shape, a function of the input's shape, or `NULL` for the shape of the
#'   (first) input.
#' @param weights The first values of the weights that a fit trains: a named list of vectors, which
#'   become columns, and matrices. Or a function of the input's shape that gives such a list; it may
#'   draw random numbers, and is called anew for each weight. Parameters and layers that `forward`
#'   finds outside itself are not trained, and a fit warns of them.
#' @return A function that adds the layer to a node, a list of nodes or a sequential model, and
#'   takes the exact `name` too. Each use has its own weights; with [ggml_apply()] they are shared.
#' @examples
#' layer_softplus <- ggml_layer_custom(function(ctx, x) ag_softplus(x))
#' x <- ggml_input(3)
#' ggml_model(x, layer_softplus(x))
#'
#' # A learned blend of two inputs
#' layer_blend <- ggml_layer_custom(
#'   function(ctx, x) {
#'     share <- ag_sigmoid(ctx$weights$gate)
#'     share * x$left + (1 - share) * x$right
#'   },
#'   weights = function(shape) list(gate = rnorm(shape$left, sd = 0.1))
#' )
#' y <- ggml_input(3)
#' summary(ggml_model(list(x, y), layer_blend(list(left = x, right = y), name = "blend")))
#' @export
ggml_layer_custom <- function(forward, name = NULL, output_shape = NULL, weights = NULL) {
  check(is.function(forward), forward, "a function")
  arguments <- names(formals(args(forward)))
  if (length(arguments) < 2L && !"..." %in% arguments) {
    stop_argument("forward must take two arguments, ctx and x")
  }
  if (!is.null(output_shape) && !is.function(output_shape)) output_shape <- as_shape(output_shape)
  stem <- check_layer_name(name)
  config <- list(forward = forward, output_shape = output_shape)
  if (!is.null(weights) && !is.function(weights)) weights <- as_first_weights(weights)
  config$weights <- weights
  add <- function(x, name = NULL) {
    if (is_sequential(x)) {
      taken <- field_of_each(x$layers, "name")
      unused <- if (!is.null(stem)) last_of(make.unique(c(taken, stem), sep = "_"))
      return(add_layer(x, "custom", config, name %||% unused, NULL))
    }
    parents <- as_nodes(x)
    new_node("custom", with_input_form(config, x), parents, name %||% next_name(stem %||% "custom"))
  }
  shared <- shared_layer("custom", config, stem %||% "custom", TRUE)
  structure(add, shared = shared, class = c("ggml_custom_layer", "function"))
}

# Notes whether the layer was put on a list, and under which names.
with_input_form <- function(config, x) {
  if (!is_node(x)) config$input_labels <- names(x) %||% character(length(x))
  config
}

# `values` has an entry for each input. The user's functions get it as the nodes were given.
in_input_form <- function(values, step) {
  labels <- step$config$input_labels
  if (is.null(labels)) values[[1L]] else stats::setNames(values, if (any(nzchar(labels))) labels)
}

custom_input_shape <- function(step) in_input_form(step$inputs %||% list(step$input), step)

as_first_weights <- function(weights, name = "weights") {
  check(is_plain_list(weights) && has_distinct_names(weights), weights, "a named list", name)
  Map(weights, names(weights), f = function(values, label) {
    label <- paste0(name, "$", label)
    first <- as_plain_matrix(values, label)
    check(length(first) > 0L && all(is.finite(first)), values, "finite numbers", label)
    if (is.null(dim(values))) c(first) else first
  })
}

custom_layouts <- function(step) {
  make <- function() {
    given <- step$config$weights
    if (is.list(given)) given else as_first_weights(given(custom_input_shape(step)), "weights()")
  }
  if (is.null(step$config$weights)) {
    return(list())
  }
  local_random_state() # this call is only for the shapes
  found <- make()
  Map(found, names(found), f = function(values, name) {
    weight_layout(dim(values) %||% length(values), \(count) c(make()[[name]]))
  })
}

custom_forward <- function(x, w, step, training) {
  batch <- ncol(x[[1L]])
  ctx <- list(
    input_shape = custom_input_shape(step), training = training, weights = w,
    mask = in_input_form(step$masks %||% list(NULL), step)
  )
  sizes <- lapply(step$inputs, \(shape) c(storage_sizes(shape), batch))
  result <- with_lent_context(watch(step$config$forward), ctx, in_input_form(x, step), sizes)
  layer <- quoted(step$name)
  if (!is_tensor(result)) {
    stop_argument("forward of layer %s returned %s, not an ag_tensor", layer, describe(result))
  }
  if (nrow(result) != prod(step$shape) || ncol(result) != batch) {
    stop_shape(
      "forward of layer %s returned %s, but its output_shape needs %.0fx%d",
      layer, shape_text(result), prod(step$shape), batch
    )
  }
  result
}

# A fit trains a copy of the model's own weights, and so never what `forward` finds outside itself.
warn_of_outside_weights <- function(step) {
  forward <- step$config[["forward"]]
  if (step$type != "custom" || is.primitive(forward)) {
    return()
  }
  words <- all.names(code_of(forward))
  own <- c(names(formals(forward)), words[which(words %in% c("<-", "=")) + 1L], names(step$layouts))
  is_trainable <- function(name) {
    found <- tryCatch(get0(name, environment(forward)), error = \(error) NULL) # a missing argument
    held <- if (is_layer(found)) parameters_of(found) else list(found)
    any(vapply(held, \(x) is_tensor(x) && x$requires_grad, NA))
  }
  outside <- Filter(is_trainable, setdiff(words, c(own, "")))
  if (length(outside) > 0L) {
    warn_of("no_gradient", paste(
      "layer %s uses %s from outside, which a fit does not train; to train such values, give them",
      "to ggml_layer_custom() as weights"
    ), quoted(step$name), toString(outside))
  }
}

custom_type <- layer_type(
  shape = function(step) {
    shape <- step$config$output_shape %||% step$input
    as_shape(if (is.function(shape)) shape(custom_input_shape(step)) else shape, "output_shape")
  },
  layouts = custom_layouts,
  forward = custom_forward,
  mask = \(x, step) if (step$shape[1L] == step$input[1L]) same_mask(x, step),
  takes_list = TRUE
)
