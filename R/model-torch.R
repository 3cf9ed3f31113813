# A Keras-like model as a PyTorch state dict.
#
# A state dict has the model's numbers in another arrangement. So that one description serves both
# directions, the arranging is done on *positions*: a layer's weights are numbered through, and each
# entry is an array of those numbers. Writing looks them up, and reading assigns to them.

# nolint start: object_name_linter, object_length_linter.

#' Exchange a model's weights with PyTorch
#'
#' These methods of [ag_torch_state()] and [ag_load_torch_state()] take a compiled Keras-like model.
#' A model is a value, so loading gives a new one: **assign the result**.
#'
#' @section Names:
#' Give each layer the `name` of its module, such as `"conv1"` or `"features.0"`. A sequential
#' model's other layers are numbered as in `nn.Sequential`, from 0, and a layer with an activation
#' takes two numbers. If the state numbers its modules differently, they are matched in order,
#' provided that as many of them have weights.
#'
#' @section Layers:
#' | layer | PyTorch module |
#' |---|---|
#' | dense; convolutions | `Linear`; `Conv1d`, `Conv2d`, `ConvTranspose2d` |
#' | batch, layer and RMS norm | `BatchNorm1d` or `BatchNorm2d`, `LayerNorm`, `RMSNorm` |
#' | embedding, positional embedding | `Embedding` |
#' | LSTM; GRU with `reset_after = TRUE` | `LSTM`; `GRU`. The name `rnn_l1` means layer 1 of `rnn` |
#' | attention with `projection_bias = TRUE` | `MultiheadAttention` |
#' | a transformer block with the same | `TransformerEncoderLayer` with `norm_first=True` |
#' | custom and ONNX layers | a module with parameters of those names |
#'
#' A state dict holds no settings, so strides, padding, activations and `eps` are yours to match:
#' `GELU()` is `"gelu_exact"`. If a module was made with `bias=False`, its layer's bias becomes 0.
#' It then stays so in a fit, and is not written. A fit measures the statistics of batch
#' normalization anew, unless you call [ggml_freeze_bn_stats()].
#'
#' @section Data:
#' PyTorch's convolutions have the channels first, and ours last. So its images `x` are
#' `aperm(x, c(1, 3, 4, 2))` here, and its signals `aperm(x, c(1, 3, 2))`. Layers after a
#' `Flatten` get their weights in the order that makes up for that.
#'
#' @param model A compiled model.
#' @inheritParams ag_load_torch_state
#' @return `ag_torch_state()` gives a named list of arrays, for [safetensors_save()].
#'   `ag_load_torch_state()` gives a new model.
#' @examples
#' network <- function(classes) {
#'   ggml_model_sequential() |>
#'     ggml_layer_conv_2d(4, 3, "relu", input_shape = c(8, 8, 1), name = "conv1") |>
#'     ggml_layer_flatten() |>
#'     ggml_layer_dense(classes, name = "fc") |>
#'     ggml_compile()
#' }
#' state <- ag_torch_state(network(10))
#' str(state)
#' copy <- ag_load_torch_state(network(10), safetensors_save(state, tempfile()))
#'
#' # All but the head.
#' other <- ag_load_torch_state(network(3), state[c("conv1.weight", "conv1.bias")], strict = FALSE)
#' @name model_torch_state
#' @export
ag_torch_state.ggml_sequential_model <- function(model) {
  network <- predicting_network(model)
  modules <- Map(torch_entries, torch_modules(model, network$graph), weight_arrays(network))
  entries <- do.call(c, c(list(list()), unname(modules)))
  is_written <- \(entry) !isTRUE(entry$is_extra) || any(entry$values != 0)
  lapply(Filter(is_written, entries), `[[`, "values")
}

#' @rdname model_torch_state
#' @export
ag_load_torch_state.ggml_sequential_model <- function(model, state, strict = TRUE) {
  network <- predicting_network(model)
  if (is.character(state)) state <- read_state_dict(state)
  modules <- numbered_like(torch_modules(model, network$graph), names(state))
  weights <- weight_arrays(network)
  entries <- Map(torch_entries, modules, weights)
  # The state goes into tensors that stand in for the entries, with all checks of a layer's.
  with_place(cpu_place(fast = FALSE), {
    slots <- lapply(entries, lapply, stand_in_slot)
    ag_load_torch_state(structure(do.call(c, unname(slots)), class = "torch_slots"), state, strict)
  })
  is_given <- vapply(entries, \(own) strict || any(names(own) %in% names(state)), NA)
  loaded <- Map(loaded_weights, weights[is_given], entries[is_given], slots[is_given])
  model <- ggml_set_weights(model, loaded)
  for (name in names(loaded)) {
    model <- without_absent_biases(model, modules[[name]], loaded[[name]], entries[[name]], state)
  }
  with_carrying_ends(model)
}

#' @export
ag_torch_state.ggml_functional_model <- ag_torch_state.ggml_sequential_model

#' @export
ag_load_torch_state.ggml_functional_model <- ag_load_torch_state.ggml_sequential_model

# nolint end

# ---- Entries ----

# An entry has its `positions`, at which 0 is no weight of ours. It may have a slot's `is_bias`,
# `is_extra` and `needs`. Where it `is_added` to another entry, it is written as zeros.
torch_entry <- function(positions, ...) list(positions = positions, ...)

bias_entry <- function(positions, ...) torch_entry(positions, is_bias = TRUE, ...)

# A module's entries under their full names, each with its `values` among the layer's `weights`. A
# bias also has the names of the `weights` that it is made of.
torch_entries <- function(module, weights) {
  ends <- cumsum(lengths(weights))
  positions <- Map(\(x, end) structure((end - length(x) + 1L):end, dim = dim(x)), weights, ends)
  arrange <- torch_arrangements[[module$step$type]] %||% \(w, module) lapply(w, torch_entry)
  entries <- in_layer(module$step$name, arrange(positions, module))
  numbers <- c(0, unlist(weights, use.names = FALSE))
  entries <- lapply(entries, function(entry) {
    values <- replace(numbers[entry$positions + 1L], entry$is_added, 0)
    entry$values <- array(values, dim(entry$positions) %||% length(entry$positions))
    if (isTRUE(entry$is_bias)) {
      entry$weights <- names(Filter(\(own) own[1L] %in% entry$positions, positions))
      if (any(entry$weights %in% module$step$config[["frozen_weights"]])) entry$is_extra <- TRUE
    }
    entry
  })
  stats::setNames(entries, paste0(module$name, if (nzchar(module$name)) ".", names(entries)))
}

stand_in_slot <- function(entry) {
  values <- entry$values
  tensor <- if (entry$positions[1L] > 0L) ag_tensor(matrix(values, nrow(values)))
  torch_slot(list(tensor), dim(values), is_bias = isTRUE(entry$is_bias), needs = entry$needs)
}

loaded_weights <- function(weights, entries, slots) {
  numbers <- numeric(sum(lengths(weights)))
  Map(entries, slots, f = function(entry, slot) {
    at <- c(entry$positions)
    for (tensor in slot$tensors) numbers[at] <<- numbers[at] + as.double(tensor)
  })
  Map(\(x, end) numbers[(end - length(x) + 1L):end], weights, cumsum(lengths(weights)))
}

# PyTorch's module would have no place for what they learned, so they are frozen at 0.
without_absent_biases <- function(model, module, weights, entries, state) {
  biases <- \(entries) unlist(lapply(entries, `[[`, "weights"), use.names = FALSE)
  absent <- setdiff(biases(entries), biases(entries[names(entries) %in% names(state)]))
  absent <- Filter(\(name) all(weights[[name]] == 0), absent)
  if (length(absent) == 0L && !any(biases(entries) %in% module$step$config[["frozen_weights"]])) {
    return(model)
  }
  with_frozen_weights(model, module$step$key, \(old) absent)
}

# ---- Each type's arrangement ----

convolution_entries <- function(w, module) {
  list(weight = torch_entry(aperm(w$kernel)), bias = bias_entry(w$bias))
}

norm_entries <- function(w, module) {
  w <- lapply(w, \(x) x[module$order %||% TRUE])
  bias <- bias_entry(w$beta, is_extra = module$step$type == "rms_norm")
  statistics <- lapply(w[startsWith(names(w), "running_")], torch_entry)
  c(list(weight = torch_entry(w$gamma), bias = bias), statistics)
}

# `one_direction(w)` gives the entries of a cell.
in_both_directions <- function(one_direction) {
  function(w, module) {
    own <- grep("_reverse$", names(w), value = TRUE, invert = TRUE)
    suffixes <- c("", if (is_bidirectional(module$step)) "_reverse")
    do.call(c, lapply(suffixes, function(suffix) {
      entries <- one_direction(stats::setNames(w[paste0(own, suffix)], own))
      stats::setNames(entries, paste0(names(entries), module$depth %||% "_l0", suffix))
    }))
  }
}

lstm_entries <- function(w) {
  list(
    weight_ih = torch_entry(t(w$W_gates)), weight_hh = torch_entry(t(w$U_gates)),
    bias_ih = bias_entry(w$b_gates), bias_hh = bias_entry(w$b_gates, is_added = TRUE)
  )
}

# Our gates are z, r, and PyTorch's r, z. Only the candidate's two biases are kept apart.
gru_entries <- function(w) {
  if (is.null(w$b_state)) stop_argument("PyTorch's GRU is another: make it with reset_after = TRUE")
  units <- seq_along(w$b_n)
  gates <- c(length(units) + units, units)
  stacked <- \(zr, n) torch_entry(t(cbind(zr[, gates, drop = FALSE], n)))
  list(
    weight_ih = stacked(w$W_zh, w$W_n), weight_hh = stacked(w$U_zh, w$U_n),
    bias_ih = bias_entry(c(w$b_zh[gates], w$b_n)),
    bias_hh = bias_entry(c(w$b_zh[gates], w$b_state), is_added = seq_along(gates))
  )
}

# PyTorch's module has both biases or neither.
attention_entries <- function(w, module) {
  bias <- function(positions, count, needs) {
    is_extra <- is.null(w$b_q) && is.null(w$b_o)
    bias_entry(positions %||% integer(count * nrow(w$W_o)), is_extra = is_extra, needs = needs)
  }
  list(
    in_proj_weight = torch_entry(t(cbind(w$W_q, w$W_k, w$W_v))),
    in_proj_bias = bias(c(w$b_q, w$b_k, w$b_v), 3L, "projection_bias = TRUE"),
    out_proj.weight = torch_entry(t(w$W_o)), out_proj.bias = bias(w$b_o, 1L, "bias = TRUE")
  )
}

# By type of layer. Any other's weights keep their names and shapes.
torch_arrangements <- list(
  dense = function(w, module) {
    weight <- t(w$weight[module$order %||% TRUE, , drop = FALSE])
    list(weight = torch_entry(weight), bias = bias_entry(w$bias))
  },
  conv_1d = convolution_entries,
  conv_2d = convolution_entries,
  conv_2d_transpose = convolution_entries,
  batch_norm = norm_entries,
  layer_norm = norm_entries,
  rms_norm = norm_entries,
  embedding = \(w, module) list(weight = torch_entry(t(w$weight))),
  positional_embedding = \(w, module) list(weight = torch_entry(t(w$pos))),
  lstm = in_both_directions(lstm_entries),
  gru = in_both_directions(gru_entries),
  attention = attention_entries,
  onnx = \(w, module) lapply(w, \(x) torch_entry(if (is.array(x)) aperm(x) else x))
)
