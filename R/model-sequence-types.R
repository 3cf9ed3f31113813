# The recurrent and attention rows of the table in R/model-layer-types.R.

is_bidirectional <- function(step) isTRUE(step$config$bidirectional)

recurrent_shape <- function(step) {
  steps <- check_sequence(step$input)[1L]
  width <- (1 + is_bidirectional(step)) * step$config$units
  c(if (isTRUE(step$config$return_sequences)) steps, width)
}

# The weights W, U and b of a group of `gates`. The CRAN package starts the matrices as a sawtooth.
gate_layouts <- function(step, suffix, gates) {
  units <- step$config$units
  sawtooth <- function(rows) {
    weight_layout(c(rows, gates * units), \(n) ((seq_len(n) - 1) %% 20 - 10) / 1000, TRUE)
  }
  layouts <- list(sawtooth(step$input[2L]), sawtooth(units), filled(gates * units, 0))
  stats::setNames(layouts, paste0(c("W_", "U_", "b_"), suffix))
}

# `layouts(step)` has the weights of one direction. `cell(w, activate, open)` makes of them a list
# of the `weight` and `bias` for the input, and of `advance(from_input, state)`, which is one step.
recurrent_type <- function(parts, layouts, cell) {
  layer_type(
    shape = recurrent_shape,
    layouts = function(step) {
      own <- layouts(step)
      c(own, if (is_bidirectional(step)) stats::setNames(own, paste0(names(own), "_reverse")))
    },
    forward = function(x, w, step, training) {
      activate <- activation_named(step$config$activation)
      open <- activation_named(step$config$recurrent_activation)
      run_recurrent(x, step, parts, function(reverse) {
        own <- names(layouts(step))
        cell(stats::setNames(w[paste0(own, if (reverse) "_reverse")], own), activate, open)
      })
    },
    mask = same_mask
  )
}

# The input's product does not depend on the state, so it is one product for all steps. A sample's
# steps are in its column, but a loop needs each step's samples together.
run_recurrent <- function(x, step, parts, cell_for) {
  steps <- step$input[1L]
  by_step <- permute_axes(x, c(step$input[2L], steps, ncol(x)), c(1L, 3L, 2L), step$input[2L])
  keeps <- isTRUE(step$config$return_sequences)
  done <- in_each_direction(is_bidirectional(step), function(reverse) {
    cell <- cell_for(reverse)
    recurrence_over(
      \(inputs, state, turn) cell$advance(inputs$x, state),
      list(x = dense(cell$weight, by_step, cell$bias)),
      checked_state(NULL, parts, step$config$units, ncol(x)), steps, reverse, keeps,
      mask = input_mask(step)
    )
  })
  if (keeps) {
    permute_axes(done$outputs, c(step$shape[2L], ncol(x), steps), c(1L, 3L, 2L), prod(step$shape))
  } else {
    done$state$h
  }
}

lstm_type <- recurrent_type(
  parts = c("h", "c"),
  layouts = \(step) gate_layouts(step, "gates", 4L),
  cell = function(w, activate, open) {
    list(weight = w$W_gates, bias = w$b_gates, advance = function(from_input, state) {
      lstm_step(from_input + ag_matmul(w$U_gates, state$h), state$c, activate, open)
    })
  }
)

gru_type <- recurrent_type(
  parts = "h",
  layouts = function(step) {
    own_bias <- if (isTRUE(step$config$reset_after)) list(b_state = filled(step$config$units, 0))
    c(gate_layouts(step, "zh", 2L), gate_layouts(step, "n", 1L), own_bias)
  },
  cell = function(w, activate, open) {
    list(
      weight = joined(list(w$W_zh, w$W_n), 1L), bias = joined(list(w$b_zh, w$b_n), 1L),
      advance = function(from_input, state) {
        from_state <- ag_matmul(w$U_zh, state$h)
        if (is.null(w$b_state)) {
          recall <- \(h) ag_matmul(w$U_n, h)
          gru_step(from_input, from_state, state$h, activate, open, 2:1, recall, takes_new = TRUE)
        } else {
          from_state <- joined(list(from_state, dense(w$U_n, state$h, w$b_state)), 1L)
          gru_step(from_input, from_state, state$h, activate, open, 2:1)
        }
      }
    )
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

# The cosine and sine of each pair's angle, for every head and as many positions as the longer input
# has. They are one column, like a sample, since long runs are quicker than broadcasting short ones.
rotation_tables <- function(step) {
  config <- step$config
  if (!isTRUE(config[["rope"]])) {
    return(list())
  }
  speeds <- rotation_speeds(config$d_model / config$n_heads / 2, config$rope_base)
  positions <- seq_len(max(step$input[1L], context_of(step$inputs)[1L])) - 1
  angles <- matrix(outer(rep(speeds, config$n_heads), positions))
  list(cosines = cos(angles), sines = sin(angles))
}

rotate_samples <- function(x, w) {
  rotated_pairs(x, ag_slice_rows(w$cosines, 0, nrow(x) / 2), ag_slice_rows(w$sines, 0, nrow(x) / 2))
}

attention_forward <- function(x, w, step, training) {
  config <- step$config
  width <- config$d_model
  batch <- ncol(x[[1L]])
  affine <- function(role, x) {
    weight <- w[[paste0("W_", role)]]
    bias <- w[[paste0("b_", role)]]
    if (is.null(bias)) ag_matmul(weight, x) else dense(weight, x, bias)
  }
  project <- function(role, x, rotates = isTRUE(config[["rope"]])) {
    tokens <- affine(role, ag_reshape(x, width, -1))
    if (rotates) ag_reshape(rotate_samples(ag_reshape(tokens, -1, batch), w), width, -1) else tokens
  }
  mixed <- attend(
    project("q", x[[1L]]), project("k", context_of(x)), project("v", context_of(x), FALSE),
    n_heads = config$n_heads, batch = batch, scale = sqrt(config$n_heads / width),
    mask = if (length(x) == 3L) ag_reshape(x[[3L]], step$inputs[[3L]][2L], -1),
    causal = isTRUE(config$causal), dropout = if (training) config$dropout %||% 0 else 0,
    key_mask = context_of(step$masks %||% list(NULL))
  )
  ag_reshape(affine("o", mixed), -1, batch)
}

attention_type <- layer_type(
  shape = attention_shape,
  layouts = function(step) {
    width <- step$config$d_model
    square <- glorot_layout(width, width)
    zeros <- filled(width, 0)
    c(
      list(W_q = square, W_k = square, W_v = square, W_o = square),
      if (!isFALSE(step$config$bias)) list(b_o = zeros),
      if (isTRUE(step$config$projection_bias)) list(b_q = zeros, b_k = zeros, b_v = zeros)
    )
  },
  constants = rotation_tables,
  forward = attention_forward,
  mask = same_mask, takes_list = TRUE
)
