# The workloads on the CRAN package, in ops that all its releases have.
suppressMessages(library(ggmlR))
source("bench/timing.R")
stopifnot("this is not the CRAN package" = !exists("ag_device_name"))

set.seed(1)
mlp <- function(w, activation) {
  ag_sequential(
    ag_linear(w[1L], w[2L], activation), ag_linear(w[2L], w[3L], activation),
    ag_linear(w[3L], w[4L])
  )
}
actor <- mlp(c(8, 64, 64, 4), "tanh")
critic <- mlp(c(8, 64, 64, 1), "tanh")
params <- c(actor$parameters(), critic$parameters())
names(params) <- seq_along(params)
optimizer <- optimizer_adam(params, lr = 3e-4)
b <- ppo_batch()

report("cran", "cpu", "ppo", function() {
  with_grad_tape({
    x <- ag_tensor(b$x)
    advantage <- ag_tensor(b$advantage)
    p <- ag_softmax(actor$forward(x))
    log_p <- ag_log(p)
    chosen <- ag_sum(ag_mul(log_p, ag_tensor(diag(4)[, b$action + 1])), dim = 2L)
    ratio <- ag_exp(ag_sub(chosen, ag_tensor(b$old)))
    plain <- ag_mul(ratio, advantage)
    gain <- ag_sub(plain, ag_relu(ag_sub(plain, ag_mul(ag_clamp(ratio, 0.8, 1.2), advantage))))
    loss <- ag_add(
      ag_sub(ag_scale(ag_mse_loss(critic$forward(x), b$return), 0.5), ag_mean(gain)),
      ag_scale(ag_mean(ag_sum(ag_mul(p, log_p), dim = 2L)), 0.01)
    )
  })
  grads <- backward(loss)
  clip_grad_norm(params, grads, 0.5)
  optimizer$step(grads)
  optimizer$zero_grad()
  loss$data
})

regression_call <- function(widths, n) {
  net <- mlp(widths, "relu")
  optimizer <- optimizer_adam(net$parameters(), lr = 3e-4)
  x <- normal(widths[1L], n)
  y <- normal(widths[4L], n)
  function() {
    with_grad_tape(loss <- ag_mse_loss(net$forward(ag_tensor(x)), y))
    optimizer$step(backward(loss))
    optimizer$zero_grad()
    loss$data
  }
}

a <- ag_tensor(matrix(1, 16, 16))
report("cran", "cpu", "op", \() ag_add(a, a))
x <- normal(8, 1)
report("cran", "cpu", "act", \() actor$forward(ag_tensor(x))$data)
report("cran", "cpu", "dqn", regression_call(c(32, 256, 256, 8), 256))
report("cran", "cpu", "wide", regression_call(c(784, 1024, 1024, 10), 1024))
a <- ag_tensor(normal(1024, 1024))
report("cran", "cpu", "gemm-f64", \() ag_matmul(a, a)$data[1L])
