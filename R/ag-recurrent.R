#' LSTM and GRU
#'
#' The equations and the parameters (`weight_ih`, `weight_hh`, `bias_ih`, `bias_hh`) are PyTorch's.
#'
#' A cell's `$forward(x, state = NULL, starts = NULL)` takes one step, `[input_size, batch]`, and
#' gives the new state: `list(h, c)` for an LSTM, `list(h)` for a GRU. A `NULL` state is zeros.
#' `starts` marks, with 1 or `TRUE`, the columns whose state is zeroed before the step.
#'
#' A sequence layer's `$forward(xs, state = NULL, starts = NULL)` takes a list of steps and a
#' `[steps, batch]` matrix or tensor of starts, and gives `list(outputs, state)`. Its `$cell` shares
#' its parameters.
#'
#' @param input_size,hidden_size The numbers of rows of an input and of the state.
#' @param init `"rl"`: Glorot input weights, an orthogonal block for each gate, and biases of 0 but
#'   for the LSTM's forget gate, at 1. `"torch"`: PyTorch's default.
#' @return A layer.
#' @examples
#' lstm <- ag_lstm(3, 8)
#' steps <- replicate(5, matrix(rnorm(6), 3, 2), simplify = FALSE)
#' dim(lstm$forward(steps)$state$h)
#' @export
ag_lstm_cell <- function(input_size, hidden_size, init = c("rl", "torch")) {
  new_cell("lstm", input_size, hidden_size, init)
}

#' @rdname ag_lstm_cell
#' @export
ag_gru_cell <- function(input_size, hidden_size, init = c("rl", "torch")) {
  new_cell("gru", input_size, hidden_size, init)
}

#' @rdname ag_lstm_cell
#' @export
ag_lstm <- function(input_size, hidden_size, init = c("rl", "torch")) {
  new_sequence_layer("ag_lstm", ag_lstm_cell(input_size, hidden_size, init))
}

#' @rdname ag_lstm_cell
#' @export
ag_gru <- function(input_size, hidden_size, init = c("rl", "torch")) {
  new_sequence_layer("ag_gru", ag_gru_cell(input_size, hidden_size, init))
}

# Block `index` of `size` rows, counted from 1.
gate <- function(gates, index, size) ag_slice_rows(gates, (index - 1L) * size, size)

lstm_step <- function(gates, c, activation = ag_tanh, gate_activation = ag_sigmoid) {
  size <- nrow(gates) / 4L
  open <- function(index) gate_activation(gate(gates, index, size))
  c <- ag_add(ag_mul(open(2L), c), ag_mul(open(1L), activation(gate(gates, 3L, size))))
  list(h = ag_mul(open(4L), activation(c)), c = c)
}

gru_step <- function(from_input, from_state, h) {
  size <- nrow(h)
  open <- function(index) ag_sigmoid(gate(from_input, index, size) + gate(from_state, index, size))
  candidate <- ag_tanh(gate(from_input, 3L, size) + open(1L) * gate(from_state, 3L, size))
  list(h = candidate + open(2L) * (h - candidate))
}

cell_types <- list(
  lstm = list(
    gates = 4L, state = c("h", "c"), bias = c(0, 1, 0, 0),
    step = function(from_input, from_state, state) lstm_step(from_input + from_state, state$c)
  ),
  gru = list(
    gates = 3L, state = "h", bias = c(0, 0, 0),
    step = function(from_input, from_state, state) gru_step(from_input, from_state, state$h)
  )
)

recurrent_weights <- function(type, inputs, size, init) {
  rows <- type$gates * as.double(size)
  if (init == "torch") {
    return(lapply(c(inputs, size, 1L, 1L), uniform_weights, rows = rows, limit = 1 / sqrt(size)))
  }
  list(
    glorot_weights(rows, inputs),
    do.call(rbind, lapply(seq_len(type$gates), \(i) orthogonal_weights(size, size))),
    rep(type$bias, each = size),
    rep(0, rows)
  )
}

new_cell <- function(kind, input_size, hidden_size, init) {
  if (!is_count(input_size) || !is_count(hidden_size)) {
    stop_argument("input_size and hidden_size must be positive whole numbers")
  }
  type <- cell_types[[kind]]
  values <- recurrent_weights(type, input_size, hidden_size, one_of(init, c("rl", "torch")))
  params <- lapply(values, ag_param)
  names(params) <- c("weight_ih", "weight_hh", "bias_ih", "bias_hh")
  sizes <- list(input_size = as.integer(input_size), hidden_size = as.integer(hidden_size))
  self <- new_layer(paste0("ag_", kind, "_cell"), sizes, params)
  self$forward <- function(x, state = NULL, starts = NULL) {
    x <- as_tensor(x)
    if (nrow(x) != input_size) {
      stop_shape("expected input_size %d, got %d in x", input_size, nrow(x))
    }
    state <- checked_state(state, type$state, hidden_size, ncol(x))
    if (!is.null(starts)) {
      keep <- ag_sub(1, checked_starts(starts, ncol(x)))
      state <- lapply(state, ag_mul, keep)
    }
    from_state <- dense(self$weight_hh, state$h, self$bias_hh)
    type$step(dense(self$weight_ih, x, self$bias_ih), from_state, state)
  }
  self
}

checked_state <- function(state, parts, size, batch) {
  if (is.null(state)) {
    zeros <- expanded(0, c(size, batch))
    return(sapply(parts, \(part) zeros, simplify = FALSE))
  }
  fits <- function(part) !is.null(part) && NROW(part) == size && NCOL(part) == batch
  if (!is_plain_list(state) || !all(vapply(state[parts], fits, NA))) {
    stop_shape("state must be list(%s), each %dx%d", toString(paste(parts, "= ")), size, batch)
  }
  lapply(state[parts], as_tensor)
}

checked_starts <- function(starts, batch) {
  if (is_tensor(starts)) {
    if (nrow(starts) != 1L || ncol(starts) != batch) {
      stop_shape("a starts tensor must be 1x%d, not %s", batch, shape_text(starts))
    }
    return(starts)
  }
  is_usable <- is_numeric_data(starts) && length(starts) == batch && all(starts %in% 0:1)
  matrix(check(is_usable, starts, sprintf("%d logicals or values 0/1", batch)), 1L)
}

new_sequence_layer <- function(class, cell) {
  sizes <- mget(c("input_size", "hidden_size"), cell)
  self <- new_layer(class, c(sizes, cell = cell), cell$parameters())
  self$forward <- function(xs, state = NULL, starts = NULL) {
    check(is.list(xs) && !is.data.frame(xs) && length(xs) > 0L, xs, "a non-empty list of steps")
    if (is.data.frame(starts)) starts <- as_plain_matrix(starts, "starts")
    if (!is.null(starts) && (is.null(dim(starts)) || nrow(starts) != length(xs))) {
      stop_shape("starts must have one row per step, %d, but is %s", length(xs), shape_text(starts))
    }
    outputs <- vector("list", length(xs))
    for (step in seq_along(xs)) {
      state <- cell$forward(xs[[step]], state, if (!is.null(starts)) starts[step, ])
      outputs[[step]] <- state$h
    }
    list(outputs = outputs, state = state)
  }
  self
}

print_recurrent <- function(x, ...) {
  cat(sprintf("%s(%d -> %d)\n", class(x)[1L], x$input_size, x$hidden_size))
  invisible(x)
}

#' @export
print.ag_lstm_cell <- print_recurrent

#' @export
print.ag_gru_cell <- print_recurrent

#' @export
print.ag_lstm <- print_recurrent

#' @export
print.ag_gru <- print_recurrent
