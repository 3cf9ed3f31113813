# ONNX's recurrent layers.

# A cell makes a step's state from the last one and `input`, which is W x and its bias. `layer` has
# the direction's tensors and its activations `f`.
rnn_cell <- function(layer, input, state) {
  list(h = layer$f[[1L]](input + dense(layer$r, state$h, layer$r_bias)))
}

gru_cell <- function(layer, input, state) {
  size <- nrow(state$h)
  from <- function(h, first, count) {
    rows_of <- \(x) sliced(x, 1L, first * size, count * size)
    dense(rows_of(layer$r), h, rows_of(layer$r_bias))
  }
  recall <- if (!layer$linear_before_reset) \(h) from(h, 2, 1)
  gru_step(
    input, from(state$h, 0, 2 + is.null(recall)), state$h, layer$f[[2L]], layer$f[[1L]],
    order = 2:1, recall = recall
  )
}

# The gates are input, output, forget and candidate.
lstm_cell <- function(layer, input, state) {
  lstm_step(input + dense(layer$r, state$h, layer$r_bias), state$c, layer$f[[2L]], layer$f[[1L]],
    order = c(1L, 3L, 4L, 2L), peepholes = layer$peepholes, output_activation = layer$output
  )
}

recurrent_activation <- function(name, clip = NULL) {
  known <- list(sigmoid = ag_sigmoid, tanh = ag_tanh, relu = ag_relu)
  f <- known[[one_of(tolower(name), names(known), "an activation")]]
  if (is.null(clip)) f else \(x) f(clipped(x, -clip, clip))
}

# Gives every step's output, [hidden, batch, 1, steps], and then the last states. A sequence that
# has ended keeps its states and gives zeros.
run_direction <- function(cell, layer, inputs, state, steps, lengths, backwards) {
  step <- function(inputs, state, turn) {
    new <- cell(layer, inputs[[1L]], state)
    if (is.null(lengths)) {
      return(new)
    }
    is_live <- lengths > turn
    kept <- Map(\(new, old) either(is_live, new, old), new, state)
    c(kept, output = either(is_live, new$h, 0))
  }
  done <- recurrence_over(
    step, list(inputs), state, steps, backwards, wants_turn = !is.null(lengths)
  )
  c(reshaped(done$outputs, c(sizes_of(state$h)[1:2], 1, steps)), unname(done$state))
}

check_shape_is <- function(x, shape, name) {
  if (!is.null(x) && !identical(x$shape, as.double(shape))) {
    stop_shape("%s must be %s, not %s", name, bracketed(shape), bracketed(x$shape))
  }
}

recurrence <- function(cell, gates, default_activations, state_count = 1L) {
  function(x, w, r, bias = NULL, lengths = NULL, initial_h = NULL, initial_c = NULL,
           peepholes = NULL, hidden_size = r$shape[3L], direction = "forward", layout = 0,
           activations = NULL, clip = NULL, linear_before_reset = 0, input_forget = 0) {
    check_rank(x, 3L)
    check(input_forget == 0, input_forget, "0")
    directions <- list(forward = FALSE, reverse = TRUE, bidirectional = c(FALSE, TRUE))
    backwards <- directions[[one_of(direction, names(directions))]]
    count <- length(backwards)
    steps_first <- function(x) if (layout && !is.null(x)) value_permuted(x, c(2, 1, 3)) else x
    x <- steps_first(x)
    check(x$shape[1L] > 0, x$shape[1L], "at least 1", "the number of steps")
    batch <- x$shape[2L]
    rows <- gates * hidden_size
    check_shape_is(w, c(count, rows, x$shape[3L]), "W")
    check_shape_is(r, c(count, rows, hidden_size), "R")
    check_shape_is(bias, c(count, 2 * rows), "B")
    check_shape_is(peepholes, c(count, 3 * hidden_size), "P")
    initial <- lapply(list(initial_h, initial_c)[seq_len(state_count)], steps_first)
    for (state in initial) check_shape_is(state, c(count, batch, hidden_size), "an initial state")
    if (!is.null(lengths)) {
      lengths <- value_tensor(insist_within(lengths, c(0, x$shape[1L]), "a length"), c(1, batch))
    }
    activations <- matrix(activations %||% default_activations, length(default_activations), count)
    results <- lapply(seq_len(count), function(i) {
      own <- function(x, axis, size) {
        if (is.null(x)) expanded(0, size) else sliced(value_tensor(x), axis, i - 1, 1)
      }
      weights <- lapply(list(w, r), \(x) sliced(weight_tensor(x, c(1, 3, 2)), 3L, i - 1, 1))
      biases <- own(bias, 2L, 2 * rows)
      layer <- list(
        r = weights[[2L]], r_bias = sliced(biases, 1L, rows, rows),
        peepholes = if (!is.null(peepholes)) own(peepholes, 2L),
        f = lapply(activations[, i], recurrent_activation, clip),
        output = recurrent_activation(activations[nrow(activations), i]),
        linear_before_reset = linear_before_reset
      )
      columns <- value_tensor(x, c(x$shape[3L], prod(x$shape[1:2])))
      inputs <- dense(weights[[1L]], columns, sliced(biases, 1L, 0, rows))
      state <- stats::setNames(
        lapply(initial, own, 3L, c(hidden_size, batch)), c("h", "c")[seq_len(state_count)]
      )
      run_direction(cell, layer, inputs, state, x$shape[1L], lengths, backwards[i])
    })
    joint <- function(at, steps = NULL) {
      parts <- lapply(results, \(result) result[[at]])
      device_value(joined(parts, 3L), c(steps, count, batch, hidden_size), x$type)
    }
    y <- value_permuted(joint(1L, x$shape[1L]), if (layout) c(3, 1, 2, 4) else 1:4)
    c(y, lapply(1L + seq_len(state_count), \(at) steps_first(joint(at))))
  }
}

recurrent_operators <- list(
  RNN = recurrence(rnn_cell, 1, "tanh"),
  GRU = recurrence(gru_cell, 3, c("sigmoid", "tanh")),
  LSTM = recurrence(lstm_cell, 4, c("sigmoid", "tanh", "tanh"), state_count = 2L)
)
