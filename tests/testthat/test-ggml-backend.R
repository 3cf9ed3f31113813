test_that("a back end reports its memory until it is freed", {
  for (backend in c(ggml_backend_init_best(), if (has_gpu()) ggml_vulkan_init(0))) {
    memory <- ggml_backend_dev_memory(ggml_backend_get_device(backend))
    expect_named(memory, c("free", "total"))
    expect_true(memory[["free"]] > 0 && memory[["free"]] <= memory[["total"]])
    for (i in 1:2) ggml_backend_free(backend)
    expect_refusal(ggml_backend_get_device(backend), "freed")
  }
})

test_on("gpu", "only the devices that are counted can be opened", {
  expect_true(ggml_vulkan_available())
  expect_refusal(ggml_vulkan_init(-1), "Invalid device index")
  expect_refusal(ggml_vulkan_init(ggml_vulkan_device_count()), "Invalid device index")
})
