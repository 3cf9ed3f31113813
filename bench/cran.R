# The ppo workload on the CRAN package, in ops that all its releases have.
suppressMessages(library(ggmlR))
source("bench/timing.R")
stopifnot("this is not the CRAN package" = !exists("ag_device_name"))

set.seed(1)
mlp <- function(outputs) {
  ag_sequential(ag_linear(8, 64, "tanh"), ag_linear(64, 64, "tanh"), ag_linear(64, outputs))
}
actor <- mlp(4)
critic <- mlp(1)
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
