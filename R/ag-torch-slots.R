# Where a model keeps each entry of a PyTorch state dict.

# An entry of PyTorch's state dict, with the given `shape`. Put its axes in the order `axes` and
# take the first as rows, and it equals `tensors` one above the other. If the layer lacks the
# tensors, `needs` names the setting that would give it them. An extra entry is one that PyTorch
# does not have; it is left out while it is 0.
torch_slot <- function(tensors, shape = dim(tensors[[1L]]), axes = seq_along(shape),
                       is_bias = FALSE, is_extra = FALSE, needs = NULL) {
  list(
    tensors = Filter(Negate(is.null), tensors), shape = shape, axes = axes, is_bias = is_bias,
    is_extra = is_extra, needs = needs
  )
}

vector_slot <- function(tensor, ...) {
  if (!is.null(tensor)) torch_slot(list(tensor), nrow(tensor), ...)
}

bias_slot <- function(tensor, ...) vector_slot(tensor, is_bias = TRUE, ...)

norm_slots <- function(layer, ...) {
  list(weight = vector_slot(layer$gamma), bias = bias_slot(layer$beta, ...))
}

# The gates are in PyTorch's order already.
recurrent_slots <- function(layer, suffix = "") {
  slots <- list(
    weight_ih = torch_slot(list(layer$weight_ih)), weight_hh = torch_slot(list(layer$weight_hh)),
    bias_ih = bias_slot(layer$bias_ih), bias_hh = bias_slot(layer$bias_hh)
  )
  stats::setNames(slots, paste0(names(slots), suffix))
}

sequence_slots <- function(layer) {
  reverse <- layer$reverse_cell
  c(recurrent_slots(layer, "_l0"), if (!is.null(reverse)) recurrent_slots(reverse, "_l0_reverse"))
}

convolution_slots <- function(layer, channels = c("out_channels", "in_channels")) {
  shape <- c(layer[[channels[1L]]], layer[[channels[2L]]], layer$kernel_size)
  weight <- torch_slot(list(layer$weight), shape, axes = c(1L, length(shape):2))
  list(weight = weight, bias = bias_slot(layer$bias))
}

batch_norm_slots <- function(layer) c(norm_slots(layer), lapply(buffers_of(layer), vector_slot))

# PyTorch's module has both biases or neither.
attention_slots <- function(layer) {
  size <- layer$d_model
  bias <- function(names, needs) {
    tensors <- lapply(names, \(name) layer[[name]])
    is_extra <- is.null(layer$b_q) && is.null(layer$b_o)
    torch_slot(tensors, length(names) * size, is_bias = TRUE, is_extra = is_extra, needs = needs)
  }
  list(
    in_proj_weight = torch_slot(list(layer$W_q, layer$W_k, layer$W_v), c(3 * size, size)),
    in_proj_bias = bias(c("b_q", "b_k", "b_v"), "projection_bias = TRUE"),
    out_proj.weight = torch_slot(list(layer$W_o)),
    out_proj.bias = bias("b_o", "bias = TRUE")
  )
}

slots_by_class <- list(
  ag_linear = \(layer) list(weight = torch_slot(list(layer$W)), bias = bias_slot(layer$b)),
  ag_conv1d_layer = convolution_slots,
  ag_conv2d_layer = convolution_slots,
  ag_conv_transpose2d_layer = \(layer) convolution_slots(layer, c("in_channels", "out_channels")),
  ag_batch_norm = batch_norm_slots,
  ag_batch_norm2d = batch_norm_slots,
  ag_layer_norm = norm_slots,
  ag_rms_norm = \(layer) norm_slots(layer, is_extra = TRUE),
  ag_embedding = function(layer) {
    list(weight = torch_slot(list(layer$weight), rev(dim(layer$weight)), axes = 2:1))
  },
  ag_lstm_cell = recurrent_slots,
  ag_gru_cell = recurrent_slots,
  ag_lstm = sequence_slots,
  ag_gru = sequence_slots,
  ag_multihead_attention = attention_slots
)

# The activation of an ag_linear(), which has no class; NULL for anything else.
linear_activation <- function(x) {
  home <- if (is.list(x) && is.function(x[["params"]])) environment(x[["params"]])
  is_ours <- is.environment(home) && identical(parent.env(home), topenv())
  if (is_ours) (home[["self"]] %||% home)[["activation"]] # release 0.9.0 had no `self`
}

# The parts of a container, under the names that PyTorch would give them.
torch_children <- function(x) {
  widths <- 1L
  if (inherits(x, "ag_sequential")) {
    x <- x$layers
    widths <- vapply(x, \(layer) 1L + isTRUE(linear_activation(layer) != "none"), 1L)
  }
  children <- if (is.environment(x)) as.list.environment(x, sorted = TRUE) else as.list(unclass(x))
  labels <- names(children) %||% character(length(children))
  numbers <- cumsum(rep_len(widths, length(children))) - widths
  stats::setNames(children, ifelse(nzchar(labels), labels, numbers))
}

# `above` has the containers on the way here, since an environment may hold its owner.
slots_within <- function(x, prefix, above = list()) {
  if (is_tensor(x)) {
    slot <- if (ncol(x) == 1L) vector_slot(x) else torch_slot(list(x))
    return(stats::setNames(list(slot), sub("[.]$", "", prefix)))
  }
  if (!(is.list(x) || is.environment(x)) || any(vapply(above, identical, NA, x))) {
    return(list())
  }
  lister <- slots_by_class[[if (is.null(linear_activation(x))) class(x)[1L] else "ag_linear"]]
  if (!is.null(lister)) {
    slots <- Filter(Negate(is.null), lister(x))
    return(stats::setNames(slots, paste0(prefix, names(slots), recycle0 = TRUE)))
  }
  if (inherits(x, "ag_layer") && !inherits(x, "ag_sequential")) {
    return(list()) # any weights that it has are reported as out of reach
  }
  children <- torch_children(x)
  prefixes <- paste0(prefix, names(children), ".", recycle0 = TRUE)
  found <- Map(slots_within, children, prefixes, list(c(above, if (is.environment(x)) list(x))))
  check_all_reached(x, do.call(c, c(list(list()), unname(found))))
}

check_all_reached <- function(container, slots) {
  ids <- function(tensors) vapply(Filter(is_tensor, tensors), `[[`, 1L, "id")
  params <- parameters_of(container)
  is_reached <- ids(params) %in% unlist(lapply(slots, \(slot) ids(slot$tensors)))
  if (!all(is_reached)) {
    stop_argument(
      "the parameter %s is in no field of the model, or in a layer that PyTorch lacks",
      quoted(parameter_labels(params)[!is_reached][1L])
    )
  }
  slots
}

# A Keras-like model lists its slots itself, under the class "torch_slots".
torch_slots <- function(model) {
  is_listed <- inherits(model, "torch_slots")
  slots <- if (is_listed) unclass(model) else if (!is_tensor(model)) slots_within(model, "")
  check(length(slots) > 0L, model, "a layer with weights, or a list or environment of them")
  twice <- anyDuplicated(names(slots))
  if (twice) stop_argument("the model has two weights named %s", quoted(names(slots)[twice]))
  slots
}
