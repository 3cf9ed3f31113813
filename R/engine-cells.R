# Recurrent cells, and the loop over time that every interface runs them in.

# Block `index` of `size` rows, counted from 1.
gate <- function(gates, index, size) ag_slice_rows(gates, (index - 1L) * size, size)

# `order` says which blocks of `gates` are the input, forget, candidate and output gates. With
# `peepholes`, which has the first, second and last of those, the gates also see the cell.
lstm_step <- function(gates, c, activation = ag_tanh, gate_activation = ag_sigmoid, order = 1:4,
                      peepholes = NULL, output_activation = activation) {
  size <- nrow(gates) / 4L
  open <- function(index, c) {
    sum <- gate(gates, order[index], size)
    gate_activation(if (is.null(peepholes)) sum else sum + gate(peepholes, order[index], size) * c)
  }
  c <- ag_add(ag_mul(open(2L, c), c), ag_mul(open(1L, c), activation(gate(gates, order[3L], size))))
  list(h = ag_mul(open(4L, c), output_activation(c)), c = c)
}

# `order` says which blocks are the reset and the update gate; the candidate is the third. The reset
# gate acts on the candidate's product with the state, which is the third block of `from_state`.
# With `recall`, it acts on the state, and `recall()` then makes that product. The update gate
# weighs the old state, unless it `takes_new`.
gru_step <- function(from_input, from_state, h, activation = ag_tanh, gate_activation = ag_sigmoid,
                     order = 1:2, recall = NULL, takes_new = FALSE) {
  size <- nrow(h)
  open <- function(index) {
    gate_activation(gate(from_input, order[index], size) + gate(from_state, order[index], size))
  }
  recalled <- if (is.null(recall)) open(1L) * gate(from_state, 3L, size) else recall(open(1L) * h)
  candidate <- activation(gate(from_input, 3L, size) + recalled)
  ends <- if (takes_new) list(h, candidate) else list(candidate, h)
  list(h = ends[[1L]] + open(2L) * (ends[[2L]] - ends[[1L]]))
}

# Runs `step(inputs, state, turn)` over time. Each of `inputs` has the columns of all `steps` side
# by side, and the step gives the new `state` and optionally an `output`, by default its `h`. The
# result has the last `state` and, if it `keeps` them, the `outputs` side by side. Where `mask`,
# [steps, batch], is 0, a step is padding: it leaves the state as it was, and its output is 0.
recurrence_over <- function(step, inputs, state, steps, reverse = FALSE, keeps = TRUE,
                            wants_turn = FALSE, mask = NULL) {
  turn_of <- function(state, inputs, turn) {
    new <- step(inputs, state, turn)
    unless_padding <- \(new, old) if (is.null(mask)) new else ag_where(inputs$is_real, new, old)
    output <- if (keeps) list(unless_padding(new$output %||% new$h, 0))
    list(Map(unless_padding, new[names(state)], state), output)
  }
  if (!is.null(mask)) inputs$is_real <- ag_reshape(t(mask), 1, -1)
  done <- if (steps == 1) {
    turn_of(state, inputs, 0)
  } else {
    looped(turn_of, state, inputs, steps, reverse = reverse, wants_turn = wants_turn)
  }
  list(outputs = if (keeps) done[[2L]][[1L]], state = done[[1L]])
}

# `run(reverse)` is a recurrence_over(). If `is_bidirectional`, the outputs and the state have those
# of the backward run below those of the forward one.
in_each_direction <- function(is_bidirectional, run) {
  forward <- run(FALSE)
  if (!is_bidirectional) {
    return(forward)
  }
  backward <- run(TRUE)
  stacked <- \(above, below) if (!is.null(above)) joined(list(above, below), 1L)
  list(
    outputs = stacked(forward$outputs, backward$outputs),
    state = Map(stacked, forward$state, backward$state)
  )
}
