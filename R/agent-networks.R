# The networks that algorithms ask for, and their updates.

# Without a `gain` for the last layer, the weights are Glorot's. With one they are orthogonal.
agent_network <- function(task, outputs, gain = NULL, more_inputs = 0L) {
  inputs <- task$inputs + more_inputs
  if (!is.null(task$network)) {
    return(checked_network(task$network(inputs, outputs), inputs, outputs))
  }
  dense <- function(inputs, outputs, activation, scale) {
    if (is.null(gain)) {
      return(ag_linear(inputs, outputs, activation))
    }
    ag_linear(inputs, outputs, activation, "orthogonal", scale)
  }
  eyes <- if (!is.null(task$image)) list(image_layer(task$image, more_inputs))
  widths <- c(if (is.null(eyes)) inputs else eyes[[1L]]$outputs, task$hidden)
  last <- length(widths)
  hidden <- Map(dense, widths[-last], widths[-1L], task$activation[last > 1L], sqrt(2)[last > 1L])
  ag_sequential(c(eyes, hidden, list(dense(widths[last], outputs, NULL, gain))))
}

checked_network <- function(network, inputs, outputs) {
  check(is_layer(network), network, "a layer", "what network gives")
  rows <- nrow(with_no_grad(network$forward(ag_tensor(matrix(0, inputs, 2L)))))
  if (rows != outputs) stop_shape("network gave %d outputs where %d are needed", rows, outputs)
  network
}

# Convolutions that halve an image until it is small. Further rows pass by them.
image_layer <- function(sizes, more_inputs) {
  layers <- list()
  pixels <- prod(sizes)
  repeat {
    stride <- if (max(sizes[1:2]) > 8L) 2L else 1L
    filters <- min(8L * 2L^length(layers), 32L)
    layers <- c(layers, ag_conv2d_layer(sizes[3L], filters, 3L, sizes[2:1], stride, padding = 1L))
    sizes <- c((sizes[1:2] - 1L) %/% stride + 1L, filters)
    if (max(sizes[1:2]) <= 8L) break
  }
  list(
    layers = layers, outputs = prod(sizes) + more_inputs,
    parameters = \() ag_sequential(layers)$parameters(),
    forward = function(x) {
      features <- Reduce(\(x, layer) ag_relu(layer$forward(x)), layers, x[1:pixels, ])
      if (more_inputs > 0L) rbind(features, x[pixels + 1:more_inputs, ]) else features
    }
  )
}

# A network and a `target`, which follows it slowly.
with_target <- function(make) {
  online <- make()
  list(online = online, target = ag_hard_update(make(), online))
}

# An optimizer of some networks and parameters. `minimize(loss)` evaluates `loss` on a tape, and
# `only_if` after it.
new_updater <- function(task, ...) {
  parameters <- do.call(c, lapply(list(...), \(x) if (is_tensor(x)) list(x) else parameters_of(x)))
  optimizer <- optimizer_adam(unname(parameters), eps = 1e-6)
  list(optimizer = optimizer, minimize = function(loss, only_if = NULL) {
    optimizer$zero_grad()
    gradients <- backward(with_grad_tape(loss))
    if (!is.null(task$max_grad_norm)) clip_grad_norm(parameters, gradients, task$max_grad_norm)
    step <- \() optimizer$step(gradients, lr = task$lr)
    if (is.null(only_if)) step() else ag_when(only_if, step())
    ag_detach(loss)
  })
}
