# The networks that the benchmarks share. Each builder gives a function that makes one call as a
# user would: it takes its batch from R matrices and returns its result to R.
source("bench/timing.R")

mlp <- function(widths, activation) {
  last <- length(widths) - 1L
  ag_sequential(lapply(seq_len(last), function(i) {
    init <- normal(widths[i + 1L], widths[i]) / sqrt(widths[i])
    ag_linear(widths[i], widths[i + 1L], if (i < last) activation, init)
  }))
}

act_call <- function(widths = c(8, 64, 64, 4), n = 1L) {
  act <- ag_capture(mlp(widths, "tanh")$forward)
  x <- normal(widths[1L], n)
  function() act(x = x)
}

ppo_call <- function(widths = c(8, 64, 64, 4), n = 64L, captured = TRUE) {
  actor <- mlp(widths, "tanh")
  critic <- mlp(replace(widths, length(widths), 1), "tanh")
  params <- c(actor$parameters(), critic$parameters())
  optimizer <- optimizer_adam(params, lr = 3e-4)
  loss_of <- function(x, action, old, advantage, return) {
    log_p <- ag_log_softmax(actor$forward(x))
    ratio <- ag_exp(ag_sub(ag_gather(log_p, action), old))
    gain <- ag_minimum(ag_mul(ratio, advantage), ag_mul(ag_clamp(ratio, 0.8, 1.2), advantage))
    value_loss <- ag_mse_loss(critic$forward(x), return)
    negative_entropy <- ag_mean(ag_sum(ag_mul(ag_exp(log_p), log_p), dim = 2))
    ag_add(ag_sub(ag_scale(value_loss, 0.5), ag_mean(gain)), ag_scale(negative_entropy, 0.01))
  }
  eager_step <- function(x, action, old, advantage, return) {
    with_grad_tape(loss <- loss_of(ag_tensor(x), action, old, ag_tensor(advantage), return))
    grads <- backward(loss)
    clip_grad_norm(params, grads, 0.5)
    optimizer$step(grads)
    optimizer$zero_grad()
    as.matrix(loss)
  }
  step <- if (captured) ag_capture_step(loss_of, NULL, optimizer, 0.5) else eager_step
  b <- ppo_batch(n, widths[1L], widths[length(widths)])
  function() {
    step(x = b$x, action = b$action, old = b$old, advantage = b$advantage, return = b$return)
  }
}

# An Adam update of `net` on the mean squared error. A `resident` batch is on the device already.
regression_call <- function(widths, n, net = mlp(widths, "relu"), resident = FALSE) {
  optimizer <- optimizer_adam(net$parameters(), lr = 3e-4)
  x <- normal(widths[1L], n)
  y <- normal(widths[length(widths)], n)
  if (resident) {
    batch <- list(ag_tensor(x), ag_tensor(y))
    loss_of <- function() ag_mse_loss(net$forward(batch[[1L]]), batch[[2L]])
    return(ag_capture_step(loss_of, batch, optimizer))
  }
  step <- ag_capture_step(function(x, y) ag_mse_loss(net$forward(x), y), NULL, optimizer)
  function() step(x = x, y = y)
}
