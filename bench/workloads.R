# Times ggmlR on the workloads of peers.py, as a user calls it: each call takes its batch from R
# matrices and returns its result to R.
#
# usage: Rscript bench/workloads.R cpu|gpu [workload ...]
library(ggmlR)
source("bench/timing.R")

arguments <- commandArgs(trailingOnly = TRUE)
device <- arguments[1L]
time_it <- function(workload, call) report("ggmlR", device, workload, call)

mlp <- function(widths, activation) {
  last <- length(widths) - 1L
  ag_sequential(lapply(seq_len(last), function(i) {
    init <- normal(widths[i + 1L], widths[i]) / sqrt(widths[i])
    ag_linear(widths[i], widths[i + 1L], if (i < last) activation, init)
  }))
}

ppo <- function(workload, captured) {
  actor <- mlp(c(8, 64, 64, 4), "tanh")
  critic <- mlp(c(8, 64, 64, 1), "tanh")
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
  b <- ppo_batch()
  time_it(workload, function() {
    step(x = b$x, action = b$action, old = b$old, advantage = b$advantage, return = b$return)
  })
}

regression <- function(workload, widths, n, resident = FALSE) {
  net <- mlp(widths, "relu")
  optimizer <- optimizer_adam(net$parameters(), lr = 3e-4)
  x <- normal(widths[1L], n)
  y <- normal(widths[length(widths)], n)
  if (resident) {
    batch <- list(ag_tensor(x), ag_tensor(y))
    loss_of <- function(unused) ag_mse_loss(net$forward(batch[[1L]]), batch[[2L]])
    step <- ag_capture_step(loss_of, batch, optimizer)
    time_it(workload, function() step(unused = 0))
  } else {
    step <- ag_capture_step(function(x, y) ag_mse_loss(net$forward(x), y), NULL, optimizer)
    time_it(workload, function() step(x = x, y = y))
  }
}

gemm <- function(workload, dtype = "f32") {
  size <- if (device == "gpu") 4096 else 1024
  a <- ag_tensor(normal(size, size), dtype = dtype)
  time_it(workload, function() as.numeric(ag_matmul(a, a)[1L, 1L]))
}

in_double <- function(code) {
  ag_device("cpu", fast = FALSE)
  on.exit(ag_device("cpu", fast = TRUE))
  code
}

workloads <- list(
  op = function() {
    a <- ag_tensor(matrix(1, 16, 16))
    time_it("op", function() ag_add(a, a))
  },
  act = function() {
    act <- ag_capture(mlp(c(8, 64, 64, 4), "tanh")$forward)
    x <- normal(8, 1)
    time_it("act", function() act(x = x))
  },
  ppo = function() {
    ppo("ppo", captured = TRUE)
    ppo("ppo-eager", captured = FALSE)
    if (device == "cpu") in_double(ppo("ppo-default", captured = TRUE))
  },
  dqn = function() regression("dqn", c(32, 256, 256, 8), 256),
  wide = function() {
    regression("wide", c(784, 1024, 1024, 10), 1024)
    if (device == "gpu") regression("wide-resident", c(784, 1024, 1024, 10), 1024, resident = TRUE)
  },
  gemm = function() {
    gemm("gemm-f32")
    if (device == "cpu") in_double(gemm("gemm-f64")) else gemm("gemm-f16", "f16")
  }
)

options(warn = 2) # no GPU is an error here
set.seed(1)
ag_device(device, fast = TRUE)
ag_matmul_precision("f32")
message("ggmlR on ", ag_device_name())
for (name in if (length(arguments) > 1L) arguments[-1L] else names(workloads)) workloads[[name]]()
