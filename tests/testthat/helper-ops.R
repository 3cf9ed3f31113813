# Distinct multiples of 1/256, which f32 holds exactly, and none of them whole or half: so no ties,
# and no finite difference across a kink.
draw <- function(rows = 3, columns = 4, from = -2, to = 2) {
  grid <- seq(from * 256 + 1, to * 256 - 1, by = 2) / 256
  matrix(sample(grid, rows * columns, replace = rows * columns > length(grid)), rows, columns)
}

# Operands are described and not drawn, so that each test draws them under its own seed.
any_values <- function(rows = 3, columns = 4) \() draw(rows, columns)
positive <- function(rows = 3, columns = 4) \() draw(rows, columns, 0.25, 3)
between <- function(from, to) \() draw(3, 4, from, to)

stretch <- function(x, rows = 3, columns = 4) {
  x[rep_len(seq_len(nrow(x)), rows), rep_len(seq_len(ncol(x)), columns), drop = FALSE]
}

sigmoid <- function(x) 1 / (1 + exp(-x))
log_sum_exp <- function(x) t(apply(x, 2L, \(z) max(z) + log(sum(exp(z - max(z))))))
log_softmax <- function(x) x - stretch(log_sum_exp(x), nrow(x), ncol(x))
softmax <- function(x) exp(log_softmax(x))

# The slope of `f`, a function of a list of matrices, along every element of each.
finite_differences <- function(f, inputs, step = 1e-6) {
  lapply(seq_along(inputs), function(k) {
    at <- \(i, shift) f(replace(inputs, k, list(replace(inputs[[k]], i, inputs[[k]][i] + shift))))
    slopes <- vapply(seq_along(inputs[[k]]), \(i) (at(i, step) - at(i, -step)) / (2 * step), 0)
    array(slopes, dim(inputs[[k]]))
  })
}

gradient_tolerance <- function() max(1e-7, 5 * device_tolerance())

# The gradient of `sum(op(x))`.
gradient_at <- function(op, x) {
  x <- ag_param(x)
  backward(with_grad_tape(ag_sum(op(x))))
  ag_grad(x)
}

# Checks `op` on tensors against `reference` on matrices.
expect_op <- function(op, reference, inputs, ...) {
  params <- lapply(inputs, ag_param)
  expect_differentiable(\() do.call(op, params), \(x) do.call(reference, x), params, ...)
}

# Checks `compute()` against `reference` of the values of `params`: the value, and the gradient of a
# weighted sum of it for those in `differentiable`. The others must get none.
expect_differentiable <- function(compute, reference, params, differentiable = seq_along(params),
                                  captured = TRUE) {
  inputs <- lapply(params, as.matrix)
  expected <- as.matrix(reference(inputs))
  weights <- draw(nrow(expected), ncol(expected))
  slopes <- finite_differences(\(x) sum(c(weights) * reference(x)), inputs)

  loss <- with_grad_tape(ag_sum(ag_mul(value <- compute(), weights)))
  if (length(differentiable) > 0L) backward(loss) else expect_warning(backward(loss), "no gradient")
  expect_close(value, expected)
  gradients <- unname(lapply(params, ag_grad))
  expect_identical(which(!vapply(gradients, is.null, NA)), as.integer(differentiable))
  expect_all_close(gradients[differentiable], slopes[differentiable], gradient_tolerance())
  if (!captured) {
    return()
  }

  # A first call on other data makes the checked one a replay.
  if (length(differentiable) == 0L) {
    forward <- ag_capture(\(weights) compute(), params)
    forward(weights = 0 * weights)
    return(expect_close(forward(weights = weights), expected, label = "the captured value"))
  }
  step <- ag_capture_step(optimizer = optimizer_sgd(params, lr = 1), function(weights) {
    value <- compute()
    list(loss = ag_sum(ag_mul(value, weights)), value = value)
  })
  step(weights = 0 * weights)
  expect_close(step(weights = weights)$value, expected, label = "the captured value")
  captured_gradients <- Map(\(before, after) before - as.matrix(after), inputs, params)
  expect_all_close(captured_gradients[differentiable], slopes[differentiable], gradient_tolerance())
}

# One line tests an op on every device: eager, in graph mode and captured. `...` describes the
# operands. A GPU compiles pipelines for each capture, so only some ops are captured there.
test_op <- function(name, op, reference, ..., differentiable = NULL, on = all_devices,
                    captured = cpu_devices) {
  operands <- if (...length() > 0L) list(...) else list(any_values())
  if (is.null(differentiable)) differentiable <- seq_along(operands)
  test_on(on, paste(name, "matches plain R"), {
    inputs <- lapply(operands, \(operand) operand())
    expect_op(op, reference, inputs, differentiable, device %in% captured)
  })
}

# The test of an elementwise op of two operands, either of which may be stretched.
test_broadcast <- function(name, op, reference, operand = any_values) {
  test_on(all_devices, paste(name, "broadcasts either operand"), {
    pairs <- list(c(3, 4, 3, 4), c(3, 4, 3, 1), c(1, 4, 3, 4), c(3, 1, 1, 4), c(1, 1, 3, 4))
    for (sizes in pairs) {
      # The shift keeps the two operands from tying.
      inputs <- list(operand(sizes[1L], sizes[2L])(), operand(sizes[3L], sizes[4L])() + 1 / 512)
      expect_op(op, \(a, b) reference(stretch(a), stretch(b)), inputs, captured = device == "fast")
    }
  })
}

# The exported functions that are one elementwise op on `x`, as ag_tanh() is OP_TANH.
elementwise_fronts <- function() {
  names <- paste0("ag_", tolower(sub("^OP_", "", names(elementwise_exports))))
  exported <- intersect(names, getNamespaceExports("ggmlR"))
  Filter(\(name) identical(names(formals(name)), "x"), exported)
}
