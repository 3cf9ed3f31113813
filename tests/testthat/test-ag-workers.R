test_that("everything works on a socket worker with no GPU, and comes back", {
  cluster <- local_cluster(1L)
  on_worker <- on_first_worker(cluster)
  expect_identical(on_worker(ggml_vulkan_device_count), 0L)
  for (device in real_devices) {
    local_device(device)
    on_worker(in_script(\() if ("package:ggmlR" %in% search()) detach("package:ggmlR")))
    expect_all_travel(on_worker)
  }
  expect_identical(on_worker(ggml_model_backend, travellers$`compiled model`$make()), "cpu")

  calls <- in_script({
    f <- ag_capture(\(x) x * (Sys.getpid() %% 1e6))
    \() c(f(x = 1), f(x = 1))
  })
  expect_identical(calls(), rep(Sys.getpid() %% 1e6, 2))
  expect_identical(on_worker(calls), rep(on_worker(Sys.getpid) %% 1e6, 2)) # it records once again

  ctx <- ggml_init(no_alloc = TRUE)
  on_gpu <- in_script(function(ctx, backend) {
    ggmlR::ggml_new_tensor_1d(ctx, ggmlR::GGML_TYPE_F32, 2)
    tryCatch(ggmlR::ggml_backend_alloc_ctx_tensors(ctx, backend), error = identity)
  })
  expect_refusal(stop(on_worker(on_gpu, ctx, ggml_vulkan_init())), class = "ggmlR_error_device")
})

test_on("fast", "everything travels in serialization format 2", {
  on_worker <- on_first_worker(local_cluster(1L))
  relay <- in_script(function(bytes) {
    call <- unserialize(bytes)
    serialize(do.call(call[[1L]], call[-1L]), NULL, version = 2)
  })
  expect_all_travel(\(...) unserialize(on_worker(relay, serialize(list(...), NULL, version = 2))))

  loads_package <- in_script(function(bytes) {
    unloadNamespace("ggmlR")
    unserialize(bytes)
    isNamespaceLoaded("ggmlR")
  })
  for (name in c("result", "parameter", "compiled model", "ONNX model")) {
    bytes <- serialize(travellers[[name]]$make(), NULL, version = 2)
    expect_true(on_worker(loads_package, bytes), label = paste("loading by the", name))
  }
})

test_on("fast", "everything works on a forked worker", {
  expect_all_travel(on_first_worker(local_cluster(1L, "FORK")))
})

test_on("fast", "everything works in a future, and passes its check for pointers as bytes", {
  skip_if_not_installed("future")
  before <- future::plan(future::multisession, workers = I(1L))
  withr::defer(future::plan(before))
  in_future <- in_script(function(fn, ...) {
    arguments <- list(...)
    future::value(future::future(do.call(fn, arguments), seed = TRUE))
  })
  expect_all_travel(in_future)

  withr::local_options(future.globals.onReference = "error")
  expect_error(in_future(as.double, ag_param(3)), "non-exportable reference")
  from_bytes <- in_script(\(bytes) unserialize(bytes)$data)
  expect_identical(in_future(from_bytes, serialize(ag_param(3), NULL)), t(3))
})

test_on("cpu", "what is parted from what it needs says so", {
  on_worker <- on_first_worker(local_cluster(1L))
  condition_from <- in_script(\(fn, ...) tryCatch(fn(...), condition = identity))
  file <- gguf_load(system.file("extdata", "tiny.gguf", package = "ggmlR"))
  expect_identical(on_worker(gguf_metadata, file), gguf_metadata(file))
  expect_refusal(stop(on_worker(condition_from, gguf_tensor, file, "output.bias")), "keep it open")

  w <- ag_param(1)
  step <- in_script(function(w, bytes) {
    unserialize(bytes)$step(ggmlR::backward(ggmlR::with_grad_tape(w * w)))
  })
  parted <- on_worker(condition_from, step, w, serialize(optimizer_sgd(list(w)), NULL))
  expect_s3_class(parted, "ggmlR_warning_parted")
})

test_on("cpu", "a model that arrives is not taken for one that is already there", {
  on_worker <- on_first_worker(local_cluster(1L))
  compiled_here <- in_script(function(base) {
    model <- suppressMessages(ggmlR::ggml_compile(base, loss = "mse"))
    assign("kept", model, globalenv())
    list(model = model, seen = stats::predict(model, diag(2)))
  })
  base <- ggml_default_mlp(2, 1, "regr", hidden_layers = 4)
  other <- on_first_worker(local_cluster(1L))(compiled_here, base)
  on_worker(compiled_here, base)
  expect_identical(on_worker(stats::predict, other$model, diag(2)), other$seen)
})
