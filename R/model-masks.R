# Padding masks. Beside a batch of sequences there may run a tensor [T, batch] that is 0 at the
# steps that are only padding. A layer finds those of its inputs in `step$masks`, and its type's
# `mask` gives that of its output. The network then sets the output to 0 at those steps, so a layer
# that knows nothing of masks still cannot see what the padding held.

#' Sequences of different lengths
#'
#' Pad short sequences at their end, and say which steps are padding: with `mask_zero = TRUE` in
#' [ggml_layer_embedding()] for tokens, or with `ggml_layer_masking()` for numbers. The mask then
#' travels with the data, and each sequence gets the result that it would get alone. A sequence
#' that comes out of the model is 0 at its padding, and the labels there count for no loss or
#' metric. Its class there is `NA`. A loss or metric of your own is handed those steps too. They are
#' left out of a loss that gives a value for each step or each output, but not of one that sums.
#'
#' | layer | what it does with padding |
#' |---|---|
#' | LSTM, GRU | passes over it, in either direction |
#' | attention, transformer block | does not attend to it |
#' | pooling, batch normalization | leaves it out |
#' | convolution | reads it as zeros |
#' | add, concatenate | a step is padding if it is in any input; on axis 0, each keeps its own |
#' | custom | gets `ctx$mask`, which goes on if the output is a sequence of as many steps |
#' | flatten, reshape, permute, dense on the whole sequence | reads it as zeros; the mask ends |
#' | others | pass the mask on |
#'
#' With tensors you hand the mask on yourself: see `padding_idx` in [ag_embedding()], `mask` in
#' [ag_lstm()] and [ag_max_pool()], and `key_mask` in [ag_flash_attention()].
#'
#' @inheritParams ggml_layer_dense
#' @param mask_value A step is padding if all its features have this value.
#' @inherit ggml_layer_dense return
#' @examples
#' model <- ggml_model_sequential() |>
#'   ggml_layer_masking(-1, input_shape = c(4, 1)) |>
#'   ggml_layer_global_average_pooling_1d() |>
#'   ggml_compile(loss = "mse")
#' predict(model, rbind(c(1, 2, 3, 4), c(10, 20, -1, -1)))
#' @export
ggml_layer_masking <- function(model, mask_value = 0, input_shape = NULL, name = NULL) {
  is_usable <- is_number(mask_value) && abs(mask_value) <= largest_single
  config <- list(mask_value = c(check(is_usable, mask_value, "a finite number")))
  add_layer(model, "masking", config, name, FALSE, input_shape)
}

masking_type <- layer_type(
  pass_through, \(step) check_sequence(step$input),
  mask = function(x, step) {
    differs <- ag_reshape(x != step$config$mask_value, step$input[2L], -1)
    ag_reshape(ag_sum(differs, dim = 2) > 0, step$input[1L], -1) * (input_mask(step) %||% 1)
  }
)

input_mask <- function(step, position = 1L) if (!is.null(step$masks)) step$masks[[position]]

without_padding <- function(x, mask) {
  by_columns_of(x, nrow(x) / nrow(mask), \(steps) ag_where(ag_reshape(mask, 1, -1), steps, 0))
}

# For an output of so many `rows`, a factor `by_step`, which makes a mean down a column that of its
# real steps.
step_emphasis <- function(mask, rows) {
  list(by_step = mask * nrow(mask) / ag_maximum(ag_sum(mask, dim = 2), 1), rows = rows)
}

# Values that are not one for each output or each step, such as sums, are taken as they are.
mean_of_real <- function(values, emphasis) {
  by_step <- emphasis$by_step
  if (is.null(by_step) || ncol(values) != ncol(by_step) ||
    !nrow(values) %in% c(nrow(by_step), emphasis$rows)) {
    return(ag_mean(values))
  }
  steps <- nrow(by_step)
  factors <- upsample_columns(by_step, c(1L, steps), nrow(values) / steps, "nearest")
  ag_mean(ag_where(factors > 0, values * factors, 0))
}

# A step is real if it is in all inputs.
common_mask <- function(step) Reduce(ag_mul, Filter(Negate(is.null), step$masks))

concatenated_mask <- function(x, step) {
  if (all(vapply(step$masks, is.null, NA)) || resolve_axis(step$config$axis, step$input) == 2L) {
    return(common_mask(step))
  }
  stack_rows(Map(step$masks, step$inputs, f = function(mask, shape) {
    ag_mul(expanded(1, c(shape[1L], ncol(x[[1L]]))), mask %||% 1)
  }))
}

# A window's position is real if the sequence alone would have it. With "same" or "causal" padding
# that holds if its first step is real. Otherwise the window must also end within the sequence and
# the zeros after it.
window_mask <- function(step, window) {
  mask <- input_mask(step)
  if (is.null(mask)) {
    return(NULL)
  }
  starts <- (seq_len(window$out_size) - 1) * window$stride
  reach <- window_span(window$kernel_size, window$dilation) - 1 - 2 * window$padding
  if (isTRUE(step$config$padding %in% c("same", "causal"))) reach <- 0
  at <- \(steps) gathered(mask, integer_constant(pmax(steps, 0)), 1L)
  if (reach > 0) at(starts) * at(starts + reach) else at(starts + reach)
}
