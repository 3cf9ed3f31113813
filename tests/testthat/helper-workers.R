# Workers until the calling test ends. They have no GPU, unless `variables` is empty.
local_cluster <- function(count, type = "PSOCK", variables = no_driver(), envir = parent.frame()) {
  if (type == "FORK") skip_on_os("windows")
  # Without "no-delay" at both ends, a message may wait 40 ms. Few packages make a quick start.
  quick <- c("--default-packages=stats,utils", "-e", shQuote("options(socketOptions='no-delay')"))
  withr::local_options(socketOptions = "no-delay")
  withr::local_envvar(variables)
  cluster <- switch(type,
    PSOCK = parallel::makePSOCKcluster(count, rscript_args = quick, methods = FALSE, timeout = 120),
    FORK = parallel::makeForkCluster(count, timeout = 120),
    mirai = mirai::make_cluster(count)
  )
  nodes <- if (type == "mirai") list(cluster) else lapply(seq_len(count), \(i) cluster[i])
  withr::defer(for (node in nodes) stop_nodes(node), envir)
  cluster
}

# stopCluster() fails at a dead worker, and leaves its connection open.
stop_nodes <- function(nodes) {
  tryCatch(parallel::stopCluster(nodes), error = \(error) close(nodes[[1L]]$con))
}

# As a user's script has it: what it sends does not take the test's environment along.
in_script <- function(code) eval(substitute(code), new.env(parent = globalenv()))

# ---- What travels ----

# `make()` gives an object, and `use()` gives numbers from it and changes it. Captured functions
# come last, because they attach the package on the worker.
travellers <- in_script({
  x <- matrix(c(0.5, -1, 2, 0.25, 1.5, -0.75), 3)
  rows <- rbind(t(x), t(x) / 2)
  network <- function() {
    ag_sequential(ag_linear(3, 4, "tanh"), ag_batch_norm(4), ag_dropout(0.25), ag_linear(4, 1))
  }
  compiled <- function() {
    backend <- if (ag_default_device() == "gpu") "vulkan" else "cpu"
    model <- ggml_default_mlp(3, 1, "regr", hidden_layers = 4)
    model <- suppressMessages(ggml_compile(model, loss = "mse", metrics = NULL, backend = backend))
    ggml_set_weights(model, ggml_get_weights(model))
  }
  fit_again <- function(model) ggmlR::ggml_fit(model, rows, rows[, 1], batch_size = 4, verbose = 0)
  list(
    result = list(make = \() ag_tensor(x, dtype = "f16") * 2, use = \(y) as.matrix(y + y)),
    parameter = list(make = \() ag_param(x), use = function(w) {
      ggmlR::backward(ggmlR::with_grad_tape(sum(w^2)))
      c(w$data <- w$data / 2, w$grad)
    }),
    quantized = list(
      make = \() ag_quantize(ag_tensor(matrix(sin(1:64), 2)), "q8_0"),
      use = \(w) as.matrix(ggmlR::ag_matmul(w, rep(1, 32)))
    ),
    buffer = list(make = \() ag_buffer_write(ag_buffer(3, 2), x, 0), use = function(buffer) {
      ggmlR::ag_buffer_read(ggmlR::ag_buffer_write(buffer, ggmlR::ag_buffer_read(buffer) + 1, 0))
    }),
    layers = list(
      make = \() ag_sequential(network(), ag_linear(1, 2), ag_layer_norm(2)),
      use = \(net) c(as.matrix(net$forward(x)), net$layers[[1L]]$layers[[2L]]$running_mean)
    ),
    `optimizer and scheduler` = list(
      make = function() {
        w <- ag_param(x)
        optimizer <- optimizer_adam(list(w), lr = 0.1)
        list(w = w, optimizer = optimizer, scheduler = lr_scheduler_step(optimizer, 1, 0.5))
      },
      use = function(all) {
        all$optimizer$step(ggmlR::backward(ggmlR::with_grad_tape(sum(all$w^2))))
        c(all$scheduler$step(), all$w$data, all$optimizer$m[[1L]])
      }
    ),
    `replay buffer` = list(
      make = \() ag_replay_buffer(2, 1, 8, prioritized = TRUE),
      use = function(memory) {
        memory$add(1:2, 0, memory$size, FALSE, FALSE, 3:4)
        memory$update_priorities(0, memory$size)
        as.matrix(memory$gather(memory$sample(4)$idx))
      }
    ),
    `compiled model` = list(make = compiled, use = \(model) stats::predict(model, rows)),
    `fitted model` = list(
      make = \() fit_again(compiled()),
      use = \(model) c(stats::predict(model, rows), stats::predict(fit_again(model), rows))
    ),
    trainer = list(make = \() ggml_trainer(compiled(), 4), use = \(it) it$step(rows, rows[, 1])),
    `ONNX model` = list(
      make = function() {
        device <- if (ag_default_device() == "gpu") "vulkan" else "cpu"
        onnx_load(system.file("extdata", "linear.onnx", package = "ggmlR"), device)
      },
      use = \(model) stats::predict(model, rows)
    ),
    `ggml graph` = list(
      make = function() {
        ctx <- ggml_init()
        a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2)
        ggml_set_f32(a, 1:2)
        list(ctx = ctx, a = a, graph = ggml_build_forward_expand(ctx, ggml_add_inplace(ctx, a, a)))
      },
      use = function(all) {
        ggmlR::ggml_graph_compute(all$ctx, all$graph)
        ggmlR::ggml_get_f32(all$a)
      }
    ),
    capture = list(
      make = function() {
        total <- ag_tensor(x)
        ag_capture(\(x) total$data <- ag_tanh(total + x), list(total))
      },
      use = \(f) f(x = x)
    ),
    `captured step` = list(
      make = function() {
        layer <- ag_linear(3, 1)
        loss <- function(x) ag_mse_loss(layer$forward(x), x[1, ])
        list(layer = layer, step = ag_capture_step(loss, NULL, optimizer_sgd(layer$params()), 1))
      },
      use = \(all) c(unlist(all$step(x = x)), all$layer$W$data)
    )
  )
})

use_traveller <- in_script(function(use, object, fast = NULL) {
  if (!is.null(fast)) ggmlR::ag_device("cpu", fast = fast)
  set.seed(1, "Mersenne-Twister")
  seen <- withCallingHandlers(
    use(object),
    ggmlR_warning_no_gpu = \(warning) invokeRestart("muffleWarning")
  )
  list(seen = seen, object = object)
})

# `on_worker(fn, ...)` gives `fn(...)` from another process. What was sent there and came back must
# go on as what stayed does.
expect_all_travel <- function(on_worker) {
  tolerance <- device_tolerance()
  for (name in names(travellers)) {
    use <- travellers[[name]]$use
    object <- use_traveller(use, travellers[[name]]$make())$object
    there <- on_worker(use_traveller, use, object, !is_double_precision())
    expect_close(there$seen, use_traveller(use, object)$seen, tolerance, paste(name, "there"))
    back <- use_traveller(use, there$object)$seen
    expect_close(back, use_traveller(use, object)$seen, tolerance, paste(name, "back"))
  }
}

on_first_worker <- function(cluster) \(fn, ...) parallel::clusterCall(cluster, fn, ...)[[1L]]

# ---- dp_train() ----

# A model that draws and keeps statistics. A worker that has `die_at` set dies in that pass.
noisy_job <- in_script(list(
  make_model = function() {
    ag_sequential(ag_linear(2, 4, "tanh"), ag_batch_norm(4), ag_dropout(0.25), ag_linear(4, 2))
  },
  data = lapply(1:5, \(i) matrix(sin(i * 1:8), 2)),
  loss_fn = function(output, target) {
    left <- getOption("die_at", Inf) - 1
    if (left == 0) tools::pskill(Sys.getpid(), tools::SIGKILL)
    if (is.finite(left)) options(die_at = left)
    ag_mse_loss(output, target)
  },
  n_iter = 7, lr = 0.05, max_norm = 0.5, verbose = FALSE
))

# All that a run leaves behind.
noisy_run <- function(..., seed = 1) {
  withr::local_seed(seed)
  result <- do.call(dp_train, replace(noisy_job, ...names(), list(...)))
  list(ag_state_dict(result$model), result$loss_history, stats::runif(1))
}

# The cluster has two workers, and one is dead afterwards.
expect_survival <- function(cluster) {
  expected <- noisy_run(n_gpu = 2, cluster = cluster)
  path <- withr::local_tempfile()
  doomed <- unlist(parallel::clusterCall(cluster, Sys.getpid))[1L]
  doom <- in_script(\(process) if (Sys.getpid() == process) options(die_at = 6))
  parallel::clusterCall(cluster, doom, doomed)
  expect_refusal(
    noisy_run(cluster = cluster, checkpoint = path, checkpoint_every = 2),
    sprintf("(process %d on %s) died", doomed, Sys.info()[["nodename"]]),
    class = "ggmlR_error_worker"
  )
  expect_identical(readRDS(path)$iteration, 4L)
  expect_refusal(noisy_run(cluster = cluster), "died", class = "ggmlR_error_worker")
  survivor <- structure(list(cluster[[2L]]), class = "cluster")
  resumed <- noisy_run(cluster = survivor, checkpoint = path, resume = TRUE, seed = 2)
  expect_identical(resumed, expected)
}
