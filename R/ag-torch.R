#' Exchange weights with PyTorch
#'
#' `ag_load_torch_state()` writes a PyTorch *state dict*, its list of named weights, into the
#' matching layers. It checks everything before it writes anything, and writes in place, so
#' optimizers and captured functions stay valid. `ag_torch_state()` gives a model's weights under
#' PyTorch's names and shapes. Both also take [Keras-like models][model_torch_state].
#'
#' | layer | PyTorch module |
#' |---|---|
#' | [ag_linear()] | `Linear`, then its activation if it has one |
#' | [ag_conv1d_layer()], [ag_conv2d_layer()] | `Conv1d`, `Conv2d` |
#' | [ag_conv_transpose2d_layer()], [ag_batch_norm2d()] | `ConvTranspose2d`, `BatchNorm2d` |
#' | [ag_batch_norm()], [ag_layer_norm()], [ag_rms_norm()] | `BatchNorm1d`, `LayerNorm`, `RMSNorm` |
#' | [ag_embedding()] | `Embedding` |
#' | [ag_lstm()], [ag_gru()] | `LSTM`, `GRU`, of one layer |
#' | [ag_lstm_cell()], [ag_gru_cell()] | `LSTMCell`, `GRUCell` |
#' | [ag_multihead_attention()] with `projection_bias = TRUE` | `MultiheadAttention` |
#' | [ag_sequential()] | `Sequential` |
#' | a named list or an environment | a `Module` with those attributes |
#' | a list without names | `ModuleList` |
#' | a tensor | `Parameter` |
#'
#' A sequential's layers are numbered from 0, and an `ag_linear()` with an activation takes two
#' numbers. A layer that was given a name has that name instead. A state dict holds no settings, so
#' strides, `eps` and the number of heads are yours to match. A weight that the model uses in two
#' places needs only one of its names in the state.
#'
#' @param model A layer, or a list or environment of layers and tensors, nested to any depth.
#' @param state The name of a safetensors file, of a file of `torch.save()`, or of the `.index.json`
#'   of several. Or a result of [safetensors_load()] or [pth_load()], or any named list of arrays
#'   with PyTorch's shapes. The arrays of `pth_load()` have their axes reversed, which this function
#'   knows from the list's class. `[` and `names<-` keep that class. If you move the arrays to
#'   another list, `aperm()` them.
#' @param strict If `TRUE`, a name found on one side only is an error, except that a bias that the
#'   state lacks is set to 0. If `FALSE`, all such names are skipped.
#' @return `ag_torch_state()` gives a named list of arrays, for [safetensors_save()].
#'   `ag_load_torch_state()` gives `model` invisibly.
#' @examples
#' network <- function() ag_sequential(ag_linear(4, 8, "relu"), ag_linear(8, 2))
#' state <- ag_torch_state(network())
#' names(state)
#' path <- safetensors_save(state, tempfile())
#' copy <- ag_load_torch_state(network(), path)
#' @export
ag_torch_state <- function(model) UseMethod("ag_torch_state")

#' @export
ag_torch_state.default <- function(model) {
  slots <- torch_slots(model)
  arrays <- lapply(slots, function(slot) {
    if (length(slot$tensors) == 0L) {
      return(array(0, slot$shape))
    }
    values <- do.call(rbind, lapply(slot$tensors, as.matrix))
    aperm(array(values, slot$shape[slot$axes]), order(slot$axes))
  })
  arrays[!mapply(\(slot, values) slot$is_extra && all(values == 0), slots, arrays)]
}

#' @rdname ag_torch_state
#' @export
ag_load_torch_state <- function(model, state, strict = TRUE) UseMethod("ag_load_torch_state")

#' @export
ag_load_torch_state.default <- function(model, state, strict = TRUE) {
  slots <- torch_slots(model)
  check(is_flag(strict), strict, "TRUE or FALSE")
  if (is.character(state)) state <- read_state_dict(state)
  check(is.list(state) && has_distinct_names(state), state, "a named list of arrays or a file name")
  if (inherits(state, "pth_tensors")) state <- in_torch_order(state)
  state <- with_tied_weights(state, names(slots))
  owners <- slot_owners(slots)
  is_given <- owners %in% owners[names(slots) %in% names(state)]
  if (strict) state <- with_zero_biases(state, slots, is_given)
  lacking <- setdiff(names(slots)[!is_given], names(state))
  counters <- grep("(^|[.])num_batches_tracked$", names(state), value = TRUE)
  unused <- setdiff(names(state), c(names(slots), counters))
  if (strict && length(c(lacking, unused)) > 0L) {
    stop_argument(
      "names differ: only the model has {%s}, only the state has {%s}",
      toString(lacking, width = 400L), toString(unused, width = 400L)
    )
  }
  names <- intersect(names(slots), names(state))
  if (length(names) == 0L) warn_of_empty_load(names(slots), names(state))
  values <- Map(slot_values, slots[names], state[names], names)
  warn_of_untied_values(values, owners[match(names, names(slots))])
  joined <- \(lists) do.call(c, unname(lists))
  write_together(joined(lapply(slots[names], `[[`, "tensors")), joined(values))
  invisible(model)
}

# safetensors stores tied weights once, and its metadata has their other names.
with_tied_weights <- function(state, wanted) {
  stored <- stored_names(wanted, names(state), attr(state, "metadata", exact = TRUE))
  is_tied <- stored != wanted
  c(as.list(state), stats::setNames(state[stored[is_tied]], wanted[is_tied]))
}

# For each slot, the position of the first that has the same tensors.
slot_owners <- function(slots) {
  ids <- vapply(slots, \(slot) toString(lapply(slot$tensors, `[[`, "id")), "")
  ifelse(nzchar(ids), match(ids, ids), seq_along(ids))
}

warn_of_untied_values <- function(values, owners) {
  firsts <- match(owners, owners)
  at <- Find(\(i) any(unlist(values[i]) != unlist(values[firsts[i]])), which(duplicated(owners)))
  if (!is.null(at)) {
    text <- "%s and %s are one weight in the model, but differ in the state; it gets the later one"
    warn_of("tied", text, names(values)[firsts[at]], names(values)[at])
  }
}

# A module made with bias=False has its weights in the state, and no bias beside them.
with_zero_biases <- function(state, slots, is_given) {
  modules <- sub("[^.]*$", "", names(slots))
  is_zero <- vapply(slots, `[[`, NA, "is_bias") & !is_given & modules %in% modules[is_given]
  c(state, lapply(slots[is_zero], \(slot) array(0, slot$shape)))
}

# The checked matrix for each tensor of a slot.
slot_values <- function(slot, value, name) {
  value <- plain_numbers(value)
  if (is.data.frame(value) || is_tensor(value)) value <- as_plain_matrix(value, name)
  check(is_numeric_data(value), value, "a numeric array", name)
  shape <- dim(value) %||% length(value)
  is_column <- length(slot$shape) == 1L && all(shape[-1L] == 1L) && shape[1L] == slot$shape
  if (!is_column && !identical(as.double(shape), as.double(slot$shape))) {
    stop_shape(
      "shape mismatch for %s: the state has [%s], the model [%s]%s",
      name, toString(shape), toString(slot$shape),
      if (toString(rev(shape)) == toString(slot$shape)) "; aperm() reverses the axes" else ""
    )
  }
  if (!all(is.finite(value))) stop_argument("%s contains NA, NaN or Inf", name)
  if (length(slot$tensors) == 0L && any(value != 0)) {
    stop_argument("the layer has no place for %s: make it with %s", name, slot$needs)
  }
  if (any(startsWith(vapply(slot$tensors, `[[`, "", "dtype"), "q"))) {
    stop_argument("the model's %s is quantized, and cannot be changed", name)
  }
  stacked <- matrix(aperm(array(value, slot$shape), slot$axes), slot$shape[slot$axes[1L]])
  rows <- nrow(stacked) / length(slot$tensors)
  lapply(seq_along(slot$tensors), \(i) stacked[(i - 1) * rows + seq_len(rows), , drop = FALSE])
}
