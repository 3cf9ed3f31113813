# What models cost beyond the captured functions that they are made of, in time and in memory.
#
# usage: Rscript bench/models.R cpu|gpu [dqn] [wide] [act] [memory]
library(ggmlR)
source("bench/timing.R")

arguments <- commandArgs(trailingOnly = TRUE)
device <- arguments[1L]

layers_of <- function(widths, activation) {
  last <- length(widths) - 1L
  lapply(seq_len(last), \(i) list(widths[i], widths[i + 1L], if (i < last) activation))
}

as_network <- function(layers) ag_sequential(lapply(layers, do.call, what = ag_linear))

as_model <- function(layers) {
  add <- \(model, layer) ggml_layer_dense(model, layer[[2L]], layer[[3L]], layer[[1L]])
  model <- Reduce(add, layers, ggml_model_sequential())
  backend <- if (device == "gpu") "vulkan" else "cpu"
  suppressMessages(ggml_compile(model, loss = "mse", backend = backend, learning_rate = 3e-4))
}

# Each epoch of a fit is followed by as many captured steps, so that both meet the same load on the
# machine. An epoch's time includes its shuffle and its history.
training <- function(workload, widths, batch_size, steps) {
  layers <- layers_of(widths, "relu")
  net <- as_network(layers)
  optimizer <- optimizer_adam(net$parameters(), lr = 3e-4)
  step <- ag_capture_step(function(x, y) ag_mse_loss(net$forward(x), y), NULL, optimizer)
  x <- normal(batch_size * steps, widths[1L])
  y <- normal(batch_size * steps, widths[length(widths)])
  batch <- lapply(list(x, y), \(data) t(data[seq_len(batch_size), ]))
  marks <- NULL
  mark <- function(...) marks <<- c(marks, as.double(Sys.time()))
  alternate <- list(on_epoch_begin = mark, on_epoch_end = function(...) {
    mark()
    for (i in seq_len(steps)) step(x = batch[[1L]], y = batch[[2L]])
    mark()
  })
  ggml_fit(as_model(layers), x, y, 12, batch_size, verbose = 0, callbacks = list(alternate))
  each <- apply(diff(matrix(marks, 3L))[, -1L], 1L, stats::median) / steps * 1e6
  cat(sprintf("%s,%s,%s,%.2f\n", c("ggml_fit", "captured"), device, workload, each), sep = "")
}

acting <- function() {
  layers <- layers_of(c(8, 64, 64, 4), "tanh")
  act <- ag_capture(as_network(layers)$forward)
  model <- as_model(layers)
  column <- normal(8, 1)
  row <- t(column)
  report("captured", device, "act", function() act(x = column))
  report("ggml_predict", device, "act", function() ggml_predict(model, row))
}

# How far a fit raises a new process's resident memory above what R and the data hold. Linux only.
memory <- function(rows) {
  model <- as_model(layers_of(c(128, 256, 8), "relu"))
  megabytes <- callr::r(args = list(model, rows), function(model, n) {
    status <- function(field) {
      as.double(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
    }
    numbers <- \(columns) `dim<-`(stats::runif(n * columns), c(n, columns))
    x <- numbers(128)
    y <- numbers(8)
    ggmlR::ggml_fit(model, x[1:256, ], y[1:256, ], verbose = 0)
    gc()
    writeLines("5", "/proc/self/clear_refs") # resets the peak
    before <- status("VmRSS")
    ggmlR::ggml_fit(model, x, y, epochs = 2, batch_size = 256, verbose = 0)
    c(status("VmHWM") - before, 4 * (length(x) + length(y)) / 2^20)
  })
  text <- "%d rows: the peak grows by %.1f MB; the data is %.1f MB in f32\n"
  cat(sprintf(text, rows, megabytes[1L], megabytes[2L]))
}

workloads <- list(
  dqn = function() training("dqn", c(32, 256, 256, 8), 256, steps = 100),
  wide = function() training("wide", c(784, 1024, 1024, 10), 1024, steps = 4),
  act = acting,
  memory = function() for (rows in c(50000L, 500000L)) memory(rows)
)

options(warn = 2) # no GPU is an error here
set.seed(1)
ag_device(device, fast = TRUE)
ggml_set_n_threads(1)
for (name in if (length(arguments) > 1L) arguments[-1L] else names(workloads)) workloads[[name]]()
