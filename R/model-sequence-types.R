# The recurrent and attention rows of the table in R/model-layer-types.R.

recurrent_shape <- function(step) {
  steps <- check_sequence(step$input)[1L]
  c(if (isTRUE(step$config$return_sequences)) steps, step$config$units)
}

# The weights W, U and b of a group of `gates`. The interface starts the matrices as a sawtooth.
gate_layouts <- function(step, suffix, gates) {
  units <- step$config$units
  sawtooth <- function(rows) {
    weight_layout(c(rows, gates * units), \(n) ((seq_len(n) - 1) %% 20 - 10) / 1000, TRUE)
  }
  layouts <- list(sawtooth(step$input[2L]), sawtooth(units), filled(gates * units, 0))
  stats::setNames(layouts, paste0(c("W_", "U_", "b_"), suffix))
}

# `weight x + bias` at each time step. It does not depend on the state, so it is one product.
project_steps <- function(x, weight, bias, step) {
  split_rows(by_columns_of(x, step$input[2L], \(x) dense(weight, x, bias, NULL)), step$input[1L])
}

zero_state <- function(x, step, parts) checked_state(NULL, parts, step$config$units, ncol(x))

recurrent_output <- function(states, step) {
  if (isTRUE(step$config$return_sequences)) stack_rows(states) else last_of(states)
}

lstm_type <- layer_type(
  shape = recurrent_shape,
  layouts = \(step) gate_layouts(step, "gates", 4L),
  forward = function(x, w, step, training) {
    activate <- activation_named(step$config$activation)
    gate <- activation_named(step$config$recurrent_activation)
    from_input <- project_steps(x, w$W_gates, w$b_gates, step)
    state <- zero_state(x, step, c("h", "c"))
    outputs <- vector("list", length(from_input))
    for (i in seq_along(from_input)) {
      state <- lstm_step(from_input[[i]] + ag_matmul(w$U_gates, state$h), state$c, activate, gate)
      outputs[[i]] <- state$h
    }
    recurrent_output(outputs, step)
  }
)

# Unlike in ag_gru(), r acts before the product, and z weighs the new value.
gru_type <- layer_type(
  shape = recurrent_shape,
  layouts = \(step) c(gate_layouts(step, "zh", 2L), gate_layouts(step, "n", 1L)),
  forward = function(x, w, step, training) {
    activate <- activation_named(step$config$activation)
    gate <- activation_named(step$config$recurrent_activation)
    for_gates <- project_steps(x, w$W_zh, w$b_zh, step)
    for_new <- project_steps(x, w$W_n, w$b_n, step)
    h <- zero_state(x, step, "h")$h
    outputs <- vector("list", length(for_new))
    for (i in seq_along(for_new)) {
      gates <- split_rows(gate(for_gates[[i]] + ag_matmul(w$U_zh, h)), 2L)
      new <- activate(for_new[[i]] + ag_matmul(w$U_n, gates[[2L]] * h))
      outputs[[i]] <- h <- h + gates[[1L]] * (new - h)
    }
    recurrent_output(outputs, step)
  }
)

# ---- Attention. Its inputs are the query, then optionally the context, then optionally a mask ----

context_of <- function(inputs) inputs[[min(2L, length(inputs))]]

attention_shape <- function(step) {
  width <- step$config$d_model
  query <- check_sequence(step$input)
  context <- context_of(step$inputs)
  if (query[2L] != width) stop_shape("its input has %d features, not %d", query[2L], width)
  if (length(context) != 2L || context[2L] != width) {
    stop_shape("its context input is %s, not (steps, %d)", shape_label(context), width)
  }
  if (isTRUE(step$config$causal) && context_of(step$parents) != step$parents[1L]) {
    stop_argument("causal = TRUE is for self-attention, but it has a context")
  }
  pairs <- c(query[1L], context[1L])
  if (length(step$inputs) == 3L && !identical(step$inputs[[3L]], pairs)) {
    stop_shape("its mask shape is %s, not %s", shape_label(step$inputs[[3L]]), shape_label(pairs))
  }
  query
}

# The cosine and sine of each feature's angle, at as many positions as the longer input has.
rotation_tables <- function(step) {
  config <- step$config
  if (!isTRUE(config[["rope"]])) {
    return(list())
  }
  head_width <- config$d_model / config$n_heads
  speeds <- rep(config$rope_base^(-seq(0, head_width - 2, by = 2) / head_width), each = 2L)
  positions <- seq_len(max(step$input[1L], context_of(step$inputs)[1L])) - 1
  angles <- matrix(outer(rep(speeds, config$n_heads), positions))
  list(cosines = cos(angles), sines = sin(angles))
}

rotate_pairs <- function(x, w) {
  quarter_turn <- \(pairs) ag_concat_rows(-ag_slice_rows(pairs, 1, 1), ag_slice_rows(pairs, 0, 1))
  x * ag_slice_rows(w$cosines, 0, nrow(x)) +
    by_columns_of(x, 2L, quarter_turn) * ag_slice_rows(w$sines, 0, nrow(x))
}

attention_forward <- function(x, w, step, training) {
  config <- step$config
  width <- config$d_model
  batch <- ncol(x[[1L]])
  project <- function(weight, x, rotates = isTRUE(config[["rope"]])) {
    tokens <- ag_matmul(weight, ag_reshape(x, width, -1))
    if (rotates) ag_reshape(rotate_pairs(ag_reshape(tokens, -1, batch), w), width, -1) else tokens
  }
  mixed <- attend(
    project(w$W_q, x[[1L]]), project(w$W_k, context_of(x)), project(w$W_v, context_of(x), FALSE),
    n_heads = config$n_heads, batch = batch, scale = sqrt(config$n_heads / width),
    mask = if (length(x) == 3L) ag_reshape(x[[3L]], step$inputs[[3L]][2L], -1),
    causal = isTRUE(config$causal), dropout = if (training) config$dropout %||% 0 else 0
  )
  result <- if (is.null(w$b_o)) ag_matmul(w$W_o, mixed) else dense(w$W_o, mixed, w$b_o, NULL)
  ag_reshape(result, -1, batch)
}

attention_type <- layer_type(
  shape = attention_shape,
  layouts = function(step) {
    width <- step$config$d_model
    square <- glorot_layout(width, width)
    bias <- if (!isFALSE(step$config$bias)) list(b_o = filled(width, 0))
    c(list(W_q = square, W_k = square, W_v = square, W_o = square), bias)
  },
  constants = rotation_tables,
  forward = attention_forward,
  takes_list = TRUE
)
