#' LSTM and GRU
#'
#' These layers read a sequence step by step, and keep a *state* that sums up what they have read. A
#' *cell* takes one step, and `ag_lstm()` and `ag_gru()` take a whole sequence. The equations and
#' the parameters (`weight_ih`, `weight_hh`, `bias_ih`, `bias_hh`) are PyTorch's.
#'
#' A cell's `$forward(x, state = NULL, starts = NULL)` takes one step, `[input_size, batch]`, and
#' gives the new state: `list(h, c)` for an LSTM, `list(h)` for a GRU. A `NULL` state is zeros.
#' `starts` marks, with 1 or `TRUE`, the columns whose state is zeroed before the step.
#'
#' A sequence layer's `$forward(xs, state = NULL, starts = NULL, steps = NULL)` takes a list of
#' steps and a `[steps, batch]` matrix or tensor of starts, and gives `list(outputs, state)`. If you
#' give the number of `steps`, `xs` is instead one tensor that has the steps side by side, as in
#' [ag_scan()], and so is `outputs`. In that form a long sequence is recorded as quickly as a short
#' one. The layer's `$cell` has its parameters.
#'
#' For sequences of different lengths, `$forward()` also takes a `mask`, `[steps, batch]`, that is
#' `FALSE` at padding. Such a step leaves the state as it was, and its output is 0.
#'
#' @param input_size,hidden_size The numbers of rows of an input and of the state.
#' @param init How the weights start. `"rl"`: Glorot input weights, an orthogonal block for each
#'   gate, and biases of 0 but for the LSTM's forget gate, at 1. `"torch"`: PyTorch's default.
#' @param bidirectional Whether a second cell, `$reverse_cell`, reads from the last step to the
#'   first. Outputs and states then have `2 * hidden_size` rows, with that cell's below, and the
#'   names of its parameters end in `_reverse`. Such a layer takes no `starts`.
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
ag_lstm <- function(input_size, hidden_size, init = c("rl", "torch"), bidirectional = FALSE) {
  recurrent_layer("lstm", input_size, hidden_size, init, as_switch(bidirectional))
}

#' @rdname ag_lstm_cell
#' @export
ag_gru <- function(input_size, hidden_size, init = c("rl", "torch"), bidirectional = FALSE) {
  recurrent_layer("gru", input_size, hidden_size, init, as_switch(bidirectional))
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
  new_layer(paste0("ag_", kind, "_cell"), "cell", cell_methods, c(sizes, .kind = kind), params)
}

cell_methods <- list(forward = function(self, x, state = NULL, starts = NULL) {
  x <- checked_steps(self, x)
  state <- checked_state(state, cell_types[[self$.kind]]$state, self$hidden_size, ncol(x))
  if (!is.null(starts)) starts <- checked_starts(starts, ncol(x))
  advance_cell(self, dense(self$weight_ih, x, self$bias_ih), state, starts)
})

checked_steps <- function(cell, x) {
  x <- as_tensor(x)
  if (nrow(x) != cell$input_size) {
    stop_shape("expected input_size %d, got %d in x", cell$input_size, nrow(x))
  }
  x
}

advance_cell <- function(cell, from_input, state, starts) {
  if (!is.null(starts)) state <- lapply(state, ag_mul, ag_sub(1, starts))
  cell_types[[cell$.kind]]$step(from_input, dense(cell$weight_hh, state$h, cell$bias_hh), state)
}

checked_state <- function(state, parts, size, batch) {
  if (is.null(state)) {
    empty <- expanded(0, c(size, batch))
    return(sapply(parts, \(part) empty, simplify = FALSE))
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

recurrent_layer <- function(kind, input_size, hidden_size, init, bidirectional) {
  cell <- new_cell(kind, input_size, hidden_size, init)
  fields <- list(bidirectional = bidirectional, cell = cell)
  if (bidirectional) fields$reverse_cell <- new_cell(kind, input_size, hidden_size, init)
  fields <- c(fields, mget(c("input_size", "hidden_size"), cell))
  new_layer(paste0("ag_", kind), "sequence", sequence_methods, fields, active = cell$.parameters)
}

# A field of the cell's that the sequence layer shows as its own.
cell_field <- function(name) {
  force(name)
  \(self, value) if (missing(value)) self$cell[[name]] else assign(name, value, self$cell)
}

sequence_methods <- c(
  forward = function(self, xs, state = NULL, starts = NULL, steps = NULL, mask = NULL) {
    cell <- self$cell
    is_list <- is.null(steps)
    check(is_list || is_count(steps), steps, "a positive whole number")
    if (!is_list && is_plain_list(xs)) {
      stop_argument("with steps, xs must be one tensor, not a list")
    }
    x <- if (is_list) steps_side_by_side(cell, xs) else checked_steps(cell, xs)
    steps <- steps %||% length(xs)
    check(ncol(x) %% steps == 0, steps, sprintf("a divisor of the %d columns of xs", ncol(x)))
    batch <- ncol(x) / steps
    mask <- as_padding_mask(mask, steps, batch)
    done <- run_cells(c(cell, self$reverse_cell), x, state, starts, steps, mask)
    if (is_list) {
      done$outputs <- lapply(
        batch * (seq_len(steps) - 1), sliced, x = done$outputs, axis = 2L, length = batch
      )
    }
    done
  },
  parameters = function(self) {
    reverse <- parameters_of(self$reverse_cell)
    names(reverse) <- if (length(reverse) > 0L) paste0(names(reverse), "_reverse")
    c(self$cell$parameters(), reverse)
  },
  sapply(c("weight_ih", "weight_hh", "bias_ih", "bias_hh"), cell_field, simplify = FALSE)
)

# `cells` has one for each direction.
run_cells <- function(cells, x, state, starts, steps, mask) {
  size <- cells[[1L]]$hidden_size
  batch <- ncol(x) / steps
  is_bidirectional <- length(cells) == 2L
  check(!is_bidirectional || is.null(starts), starts, "NULL for a bidirectional layer")
  state <- checked_state(state, cell_types[[cells[[1L]]$.kind]]$state, length(cells) * size, batch)
  starts <- starts_as_row(starts, steps, batch)
  in_each_direction(is_bidirectional, function(reverse) {
    cell <- cells[[1L + reverse]]
    if (is_bidirectional) state <- lapply(state, gate, 1L + reverse, size)
    # The input's product does not depend on the state, so it is one product for all steps.
    inputs <- c(x = dense(cell$weight_ih, x, cell$bias_ih), starts = starts)
    advance <- \(now, state, turn) advance_cell(cell, now$x, state, now$starts)
    recurrence_over(advance, inputs, state, steps, reverse, mask = mask)
  })
}

steps_side_by_side <- function(cell, xs) {
  check(is.list(xs) && !is.data.frame(xs) && length(xs) > 0L, xs, "a non-empty list of steps")
  xs <- lapply(xs, as_tensor)
  sizes <- vapply(xs, sizes_of, double(6L))
  checked_steps(cell, xs[[which.max(sizes[1L, ] != cell$input_size)]])
  if (any(sizes[2L, ] != sizes[2L, 1L])) {
    stop_shape(
      "the steps in xs must have the same number of columns, but have %s",
      toString(unique(sizes[2L, ]))
    )
  }
  joined(unname(xs), 2L)
}

starts_as_row <- function(starts, steps, batch) {
  if (is.null(starts)) {
    return(NULL)
  }
  if (is.data.frame(starts)) starts <- as_plain_matrix(starts, "starts")
  if (is.null(dim(starts)) || nrow(starts) != steps) {
    stop_shape("starts must have one row per step, %d, but is %s", steps, shape_text(starts))
  }
  checked_starts(starts[1L, ], batch)
  if (is_tensor(starts)) {
    ag_reshape(t(starts), 1, -1)
  } else {
    ag_tensor(checked_starts(t(starts), length(starts)))
  }
}
