test_that("data goes in and out as a flat vector, from an offset in bytes", {
  x <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 2, 3)
  ggml_backend_tensor_set_data(x, matrix(1:6, 2))
  ggml_backend_tensor_set_data(x, c(0.5, -1), offset = 8)
  expect_identical(ggml_backend_tensor_get_data(x), c(1, 2, 0.5, -1, 5, 6))
  expect_identical(ggml_backend_tensor_get_data(x, offset = 12, n_elements = 2), c(-1, 5))
  expect_refusal(ggml_backend_tensor_set_data(x, 1:7), "do not fit")
  expect_refusal(ggml_backend_tensor_get_data(x, 20, 2), "do not fit")
  expect_refusal(ggml_backend_tensor_get_data(x, 3), "multiple of 4")
})

test_that("a tensor has storage only while its buffer and its context live", {
  ctx <- ggml_init(no_alloc = TRUE)
  x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 2)
  expect_refusal(ggml_backend_tensor_get_data(x), "no backend buffer")
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init())
  expect_identical(ggml_backend_tensor_get_data(x), c(0, 0))
  for (i in 1:2) ggml_backend_buffer_free(buffer)
  expect_refusal(ggml_backend_tensor_get_data(x), "no backend buffer")
  for (i in 1:2) ggml_free(ctx)
  expect_refusal(ggml_backend_tensor_get_data(x), "freed", class = "ggmlR_error_freed")
  expect_refusal(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 1), "freed")
})

test_that("wrong handles and sizes are refused", {
  ctx <- ggml_init()
  expect_refusal(ggml_backend_tensor_get_data(ctx), "Invalid tensor pointer", "context")
  expect_refusal(ggml_backend_tensor_get_data(ag_tensor(1)), "Invalid tensor pointer")
  expect_refusal(ggml_free(NULL), "Invalid context pointer")
  expect_refusal(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 0, 1), "ne0")
  expect_refusal(ggml_init(-1), "mem_size")
})

test_that("a low-level tensor survives being saved", {
  x <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 1, 2)
  ggml_backend_tensor_set_data(x, 1:2)
  expect_identical(ggml_backend_tensor_get_data(unserialize(serialize(x, NULL))), c(1, 2))
})
