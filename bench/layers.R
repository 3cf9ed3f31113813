# Times one Adam update of the networks in layers.py, as a captured step, and how recording grows
# with the graph.
#
# usage: Rscript bench/layers.R cpu|gpu [workload ...]
library(ggmlR)
source("bench/timing.R")
set.seed(1)
arguments <- commandArgs(trailingOnly = TRUE)
device <- arguments[1L]
if (device == "gpu") ag_device("gpu") else ag_device("cpu", fast = TRUE)

step_of <- function(layers, forward) {
  optimizer <- optimizer_adam(ag_sequential(layers)$parameters(), lr = 3e-4)
  ag_capture_step(function(x, y) ag_mse_loss(forward(x), y), optimizer = optimizer)
}

# Each builder gives a function that takes one step.
lstm <- function(steps = 128L) {
  layer <- ag_lstm(64, 64, init = "torch")
  step <- step_of(list(layer), function(x) {
    layer$forward(lapply(seq_len(steps), \(i) x[, (i - 1L) * 8L + 1:8]))$state$h
  })
  x <- normal(64, 8 * steps)
  y <- normal(64, 8)
  function() step(x = x, y = y)
}

conv <- function() {
  first <- ag_conv2d_layer(1, 32, 3, c(28, 28), init = "torch")
  second <- ag_conv2d_layer(32, 64, 3, c(26, 26), init = "torch")
  head <- ag_linear(second$out_features, 10)
  step <- step_of(list(first, second, head), function(x) {
    head$forward(ag_relu(second$forward(ag_relu(first$forward(x)))))
  })
  x <- normal(784, 64)
  y <- normal(10, 64)
  function() step(x = x, y = y)
}

nature <- function() {
  layers <- list(
    ag_conv2d_layer(4, 32, 8, c(84, 84), stride = 4, init = "torch"),
    ag_conv2d_layer(32, 64, 4, c(20, 20), stride = 2, init = "torch"),
    ag_conv2d_layer(64, 64, 3, c(9, 9), init = "torch"),
    ag_linear(64 * 7 * 7, 512, "relu"), ag_linear(512, 6)
  )
  step <- step_of(layers, function(x) {
    for (layer in layers[1:3]) x <- ag_relu(layer$forward(x))
    layers[[5L]]$forward(layers[[4L]]$forward(x))
  })
  x <- normal(84 * 84 * 4, 32)
  y <- normal(6, 32)
  function() step(x = x, y = y)
}

transformer <- function() {
  layers <- list(
    norm1 = ag_layer_norm(128), norm2 = ag_layer_norm(128), q = ag_linear(128, 128),
    k = ag_linear(128, 128), v = ag_linear(128, 128), out = ag_linear(128, 128),
    up = ag_linear(128, 512, "relu"), down = ag_linear(512, 128)
  )
  f <- lapply(layers, \(layer) layer$forward)
  step <- step_of(layers, function(x) {
    h <- f$norm1(x)
    x <- x + f$out(ag_flash_attention(f$q(h), f$k(h), f$v(h), n_heads = 4, batch = 16))
    x + f$down(f$up(f$norm2(x)))
  })
  x <- normal(128, 128 * 16)
  y <- normal(128, 128 * 16)
  function() step(x = x, y = y)
}

chosen <- if (length(arguments) > 1L) arguments[-1L] else c("lstm", "conv", "nature", "transformer")
for (name in chosen) report("ggmlR", device, name, get(name)())
if (length(arguments) > 1L) quit()

# Tracing and compiling. A first call also has the system map its working memory, which grows with
# the steps.
recording_time <- function(steps) {
  layer <- ag_lstm(64, 64)
  step <- step_of(list(layer), \(x) layer$forward(x, steps = steps)$state$h)
  inputs <- list(x = normal(64, 8 * steps), y = normal(64, 8))
  start <- Sys.time()
  ggmlR:::record(environment(step), inputs)
  as.double(Sys.time() - start, units = "secs")
}
seconds <- vapply(c(32L, 4096L), \(steps) median(replicate(7L, recording_time(steps))), 0)
message(sprintf(
  "recording an LSTM: %.1f ms for 32 steps, %.1f ms for 4,096; %.1f times (target: at most 2)",
  1e3 * seconds[1L], 1e3 * seconds[2L], seconds[2L] / seconds[1L]
))
