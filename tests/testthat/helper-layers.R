# Checks a layer against `reference(x, parameters)` on matrices: its value, and the gradients of the
# input and of every parameter. A captured check leaves the parameters changed.
expect_layer <- function(layer, reference, x, forward = layer$forward, captured = TRUE) {
  own <- if (is.function(layer[["parameters"]])) layer$parameters() else layer$params()
  tensors <- c(list(ag_param(x)), own)
  expect_differentiable(
    \() forward(tensors[[1L]]), \(values) reference(values[[1L]], values[-1L]), tensors,
    captured = captured
  )
}
