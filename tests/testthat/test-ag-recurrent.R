# Each takes the blocks of the input's and the state's projections, as functions of their number.
recurrences <- list(
  lstm = function(a, b, state) {
    z <- \(i) a(i) + b(i)
    c <- sigmoid(z(2)) * state$c + sigmoid(z(1)) * tanh(z(3))
    list(h = sigmoid(z(4)) * tanh(c), c = c)
  },
  gru = function(a, b, state) {
    z <- sigmoid(a(2) + b(2))
    list(h = (1 - z) * tanh(a(3) + sigmoid(a(1) + b(1)) * b(3)) + z * state$h)
  }
)

recur <- function(kind, p, x, state = NULL, starts = numeric(ncol(x))) {
  size <- ncol(p$weight_hh)
  if (is.null(state)) state <- list(h = matrix(0, size, ncol(x)), c = matrix(0, size, ncol(x)))
  state <- lapply(state, \(part) part * rep(1 - starts, each = size))
  blocks <- \(gates) \(i) gates[(i - 1) * size + seq_len(size), , drop = FALSE]
  recurrences[[kind]](
    blocks(p$weight_ih %*% x + c(p$bias_ih)), blocks(p$weight_hh %*% state$h + c(p$bias_hh)), state
  )
}

stacked <- function(parts) Reduce(if (is.matrix(parts[[1L]])) rbind else ag_concat_rows, parts)

# Cuts a matrix or a tensor into pairs of rows.
pairs_of <- function(x) lapply(seq(1, nrow(x), 2), \(first) x[first + 0:1, ])

for (kind in names(recurrences)) {
  cell_name <- sprintf("ag_%s_cell", kind)
  sequence_name <- paste0("ag_", kind)
  make_cell <- match.fun(cell_name)
  make_sequence <- match.fun(sequence_name)
  parts <- if (kind == "lstm") c("h", "c") else "h"
  gates <- length(parts) + 2L

  test_on(all_devices, paste(cell_name, "matches plain R, with gradients for its state"), {
    cell <- randomized(make_cell(3, 2))
    state_in <- \(x) stats::setNames(pairs_of(x[-(1:3), ]), parts)
    expect_layer(
      cell, \(x, p) stacked(recur(kind, p, x[1:3, ], state_in(x))), draw(3 + 2 * length(parts), 4),
      \(x) stacked(cell$forward(x[1:3, ], state_in(x))),
      captured = device %in% cpu_devices
    )
  })

  test_on(real_devices, paste(cell_name, "zeroes the state where an episode starts"), {
    cell <- randomized(make_cell(3, 2))
    p <- ag_state_dict(cell)$parameters
    x <- draw()
    state <- sapply(parts, \(part) draw(2, 4), simplify = FALSE)
    starts <- c(1, 0, 0, 1)
    expect_named(cell$forward(x), parts)
    expect_all_close(cell$forward(x), recur(kind, p, x))
    for (given in list(starts, starts == 1, ag_tensor(t(starts)))) {
      expect_all_close(cell$forward(x, state, given), recur(kind, p, x, state, starts))
    }
  })

  test_on(all_devices, paste(sequence_name, "matches plain R through time"), {
    layer <- randomized(make_sequence(2, 3))
    starts <- rbind(c(0, 0), c(0, 1), c(0, 0))
    reference <- function(x, p) {
      state <- NULL
      outputs <- list()
      for (i in 1:3) {
        state <- recur(kind, p, pairs_of(x)[[i]], state, starts[i, ])
        outputs[[i]] <- state$h
      }
      stacked(c(outputs, state))
    }
    forward <- function(x, starts) {
      result <- layer$forward(pairs_of(x), starts = starts)
      stacked(c(result$outputs, result$state))
    }
    x <- draw(6, 2)
    expect_layer(layer, reference, x, \(x) forward(x, starts), captured = FALSE)
    expected <- reference(x, ag_state_dict(layer)$parameters)
    if (device %in% cpu_devices) expect_close(ag_capture(forward)(x = x, starts = starts), expected)

    steps <- pairs_of(x)
    halfway <- layer$forward(steps[1:2])$state
    expect_all_close(layer$forward(steps[3L], halfway)$state, layer$forward(steps)$state)
    expect_identical(layer$cell$parameters(), layer$parameters())
  })

  test_on("cpu", paste(cell_name, "and", sequence_name, "start as stated"), {
    rows <- 4L * gates
    for (name in c(cell_name, sequence_name)) {
      expect_initial(layer <- match.fun(name)(3, 4), list(
        weight_ih = glorot(rows, 3),
        weight_hh = stacked(lapply(seq_len(gates), \(i) orthogonal(4, 4))),
        bias_ih = matrix(kind == "lstm" & seq_len(rows) %in% 5:8),
        bias_hh = matrix(0, rows)
      ))
      columns <- c(weight_ih = 3, weight_hh = 4, bias_ih = 1, bias_hh = 1)
      torch <- \() lapply(columns, uniform_matrix, rows = rows, limit = 0.5)
      expect_initial(match.fun(name)(3, 4, "torch"), torch())
      expect_s3_class(layer, c(name, "ag_layer"), exact = TRUE)
      expect_prints(layer, paste0(name, "(3 -> 4)"))
      expect_equal(c(layer$input_size, layer$hidden_size), c(3, 4))
    }
  })

  test_on("cpu", paste(cell_name, "and", sequence_name, "check their arguments"), {
    layer <- make_sequence(3, 2)
    cell <- layer$cell
    x <- matrix(0, 3, 4)
    expect_no_draw({
      expect_refusal(make_cell(0, 2), "positive whole numbers")
      expect_refusal(make_sequence(3, 1.5), "positive whole numbers")
      expect_refusal(make_cell(3, 2, "he"), "should be one of")
    })
    expect_refusal(cell$forward(diag(4)), "expected input_size")
    for (bad in list(matrix(0, 2, 4), list(), list(h = diag(2), c = diag(2)))) {
      expect_refusal(cell$forward(x, bad), "state must be list(")
    }
    for (bad in list(c(0, 1), c(0, 1, 2, 0), c(0, NA, 0, 0))) {
      expect_refusal(cell$forward(x, starts = bad), "values 0/1")
    }
    expect_refusal(cell$forward(x, starts = ag_tensor(numeric(4))), "starts tensor must be")
    for (bad in list(list(), x)) expect_refusal(layer$forward(bad), "non-empty list")
    expect_refusal(layer$forward(list(x), starts = matrix(0, 2, 4)), "one row per step")
  })
}
