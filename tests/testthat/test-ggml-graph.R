test_on(c("cpu", "gpu"), "a scheduler computes a graph again for new data", {
  backend <- if (device == "gpu") ggml_vulkan_init(0) else ggml_backend_cpu_init()
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2)
  best <- ggml_set_output(ggml_argmax(ctx, x))
  graph <- ggml_build_forward_expand(ctx, best)
  sched <- ggml_backend_sched_new(list(backend))
  expect_true(ggml_backend_sched_alloc_graph(sched, graph))
  compute <- function(values) {
    ggml_backend_tensor_set_data(x, values)
    expect_identical(ggml_backend_sched_graph_compute(sched, graph), 0L)
    ggml_backend_tensor_get_data(best)
  }
  expect_identical(compute(c(1, 5, 5, 7, 0, 2)), c(1L, 0L))
  expect_identical(compute(c(NaN, -2, -1, NaN, -Inf, NaN)), c(2L, 0L))
  ggml_backend_sched_free(sched)
  expect_refusal(ggml_backend_sched_graph_compute(sched, graph), "freed")
  expect_refusal(ggml_backend_sched_new(list()), "At least one backend")
})
