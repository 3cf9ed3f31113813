# How time and peak memory grow with ten times the work. Each size runs in a process of its own.
# usage: Rscript bench/growth.R [cpu|gpu] [CASE]
library(ggmlR)

chain <- function(x, w, depth) {
  for (i in seq_len(depth)) x <- if (i %% 2L == 0L) tanh(x) else x * w
  sum(x)
}

many_parameters <- \(count) lapply(seq_len(count), \(i) ag_param(c(1, 2)))

total_of <- \(tensors) sum(Reduce(`+`, tensors))

# The usual size of each, and the work at a size `n`.
cases <- list(
  "ops on a tape" = list(1e4, function(n) {
    w <- ag_param(c(1, 1.1))
    backward(with_grad_tape(chain(w, w, n)))
    w$grad + 0
  }),
  "ops in a captured step" = list(1e4, function(n) {
    w <- ag_param(c(1, 1.1))
    ag_capture_step(\(x) chain(x, w, n), optimizer = optimizer_adam(list(w)))(x = 1:2)
  }),
  "steps in a capture" = list(1e3, function(n) {
    w <- ag_param(1)
    optimizer <- optimizer_adam(list(w))
    ag_capture(function() {
      for (i in seq_len(n)) optimizer$step(backward(with_grad_tape(w * w)))
      NULL
    })()
  }),
  "nodes of a ggml graph" = list(1e4, function(n) {
    ctx <- ggml_init(2^30)
    x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2)
    ggml_set_f32(x, 1:2)
    w <- ggml_new_f32(ctx, 1.5)
    for (i in seq_len(n / 4)) {
      x <- ggml_scale(ctx, ggml_mul(ctx, ggml_add(ctx, ggml_neg(ctx, x), w), w), 0.5)
    }
    ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, x))
  }),
  "layers of a model" = list(100, function(n) {
    model <- ggml_default_mlp(4, 2, hidden_layers = rep(8, n), dropout = 0)
    backend <- if (device == "gpu") "vulkan" else "cpu"
    model <- suppressMessages(ggml_compile(model, backend = backend))
    ggml_fit(model, matrix(0, 32, 4), factor(rep(1:2, 16)), epochs = 1, verbose = 0)
  }),
  "batch norms of a model" = list(100, function(n) {
    input <- ggml_input(4)
    output <- Reduce(\(x, i) ggml_layer_batch_norm(ggml_layer_dense(x, 4)), seq_len(n), input)
    backend <- if (device == "gpu") "vulkan" else "cpu"
    model <- suppressMessages(ggml_compile(ggml_model(input, output), backend = backend))
    ggml_fit(model, diag(4), diag(4), verbose = 0)
  }),
  "layers, saved and set" = list(500, function(n) {
    input <- ggml_input(2)
    functional <- ggml_model(input, Reduce(\(x, i) ggml_layer_dense(x, 2), seq_len(n), input))
    for (model in list(functional, ggml_default_mlp(2, 2, "regr", rep(2, n), dropout = 0))) {
      model <- suppressMessages(ggml_compile(ggml_freeze_weights(model), backend = "cpu"))
      ggml_save_model(ggml_set_weights(model, ggml_get_weights(model)), path <- tempfile())
      predict(ggml_load_model(path, "cpu"), diag(2))
    }
  }),
  "models" = list(100, function(n) {
    model <- suppressMessages(ggml_compile(ggml_default_mlp(2, 1, "regr", 4), backend = "cpu"))
    for (i in seq_len(n)) predict(ggml_fit(model, diag(2), 1:2, verbose = 0), diag(2))
  }),
  "layers' states" = list(1e3, function(n) {
    nets <- replicate(2L, ag_sequential(replicate(n, ag_linear(1, 1), simplify = FALSE)))
    ag_soft_update(nets[[1L]], nets[[2L]], 0.5)
    ag_load_model(ag_save_model(nets[[1L]], tempfile()), \() nets[[2L]])
    ag_load_torch_state(nets[[1L]], ag_torch_state(nets[[2L]]))
    optimizer <- optimizer_adam(nets[[1L]]$parameters())
    optimizer$load_state(optimizer$state())
  }),
  "backward() in a capture" = list(2e3, function(n) {
    params <- many_parameters(n)
    optimizers <- lapply(params, \(w) optimizer_sgd(list(w)))
    ag_capture(function() {
      backward(with_grad_tape(sum(do.call(rbind, params))))
      for (optimizer in optimizers) optimizer$step()
      NULL
    })()
  }),
  "parameters, eager" = list(2e3, function(n) {
    params <- many_parameters(n)
    grads <- backward(with_grad_tape(total_of(params)))
    clip_grad_norm(params, grads, 1)
    optimizer_adam(params)$step(grads)
    params[[1L]]$data
  }),
  "parameters, captured" = list(2e3, function(n) {
    params <- many_parameters(n)
    ag_capture_step(\(x) total_of(params) * x, NULL, optimizer_adam(params), 1)(x = 1)
  }),
  "live tensors" = list(2e4, function(n) {
    kept <- many_parameters(n)[c(TRUE, FALSE)]
    gc() # leaves a gap between every two
    lapply(seq_len(n), \(i) ag_param(double(100)))
  }),
  "batch" = list(2e4, function(n) {
    net <- ag_sequential(ag_linear(8, 64, "tanh"), ag_linear(64, 4))
    step <- ag_capture_step(\(x) mean(net$forward(x)), NULL, optimizer_adam(net$parameters()))
    for (i in 1:5) step(x = matrix(1, 8, n))
  })
)

# The most seconds of CPU time at the larger size.
targets <- c("nodes of a ggml graph" = 5)

peak_megabytes <- function() {
  as.double(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024
}

measure <- function(work, size) {
  parallel::mccollect(parallel::mcparallel({
    ag_device(device, fast = if (device == "cpu") TRUE)
    work(size / 10) # loads code and compiles shaders
    before <- peak_megabytes()
    time <- system.time(work(size))
    c(time[["elapsed"]], peak_megabytes() - before, time[["user.self"]] + time[["sys.self"]])
  }))[[1L]]
}

arguments <- commandArgs(trailingOnly = TRUE)
device <- c(arguments, "cpu")[1L]
cat("| grows | size | seconds | at ten times | ratio | MB | at ten times |\n")
for (name in grep(c(arguments[-1L], "")[1L], names(cases), value = TRUE)) {
  size <- cases[[name]][[1L]]
  found <- vapply(c(size, 10 * size), measure, double(3L), work = cases[[name]][[2L]])
  cat(sprintf(
    "| %s | %.0f | %.3f | %.2f | %.1f | %.0f | %.0f |\n", name, size,
    found[1L, 1L], found[1L, 2L], found[1L, 2L] / found[1L, 1L], found[2L, 1L], found[2L, 2L]
  ))
  if (name %in% names(targets)) {
    verdict <- if (found[3L, 2L] <= targets[[name]]) "met" else "MISSED"
    text <- "%s: %.1f s of CPU time (target: at most %g, %s)"
    message(sprintf(text, name, found[3L, 2L], targets[[name]], verdict))
  }
}
