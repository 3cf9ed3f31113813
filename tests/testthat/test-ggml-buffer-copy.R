tensor_on <- function(backend, values) {
  ctx <- ggml_init(no_alloc = TRUE)
  tensor <- ggml_new_tensor(ctx, GGML_TYPE_F32, length(dim(values)), dim(values))
  ggml_backend_alloc_ctx_tensors(ctx, backend)
  ggml_set_f32(tensor, values)
  tensor
}

test_on(c("gpu", "graph"), "a copy on the GPU takes the values that the tensor has then", {
  backend <- ggml_vulkan_init(0)
  x <- tensor_on(backend, array(1:12, c(2, 2, 3)))
  memory <- ag_buffer(4, 5)
  expect_invisible(ag_buffer_copy_from(memory, x, backend, col_offset = 2))
  ag_buffer_copy_from(memory, ggml_view_1d(ggml_init(), x, 4, 8), backend)
  ggml_set_zero(x)
  expect_close(ag_buffer_read(memory), cbind(3:6, 0, matrix(1:12, 4)), 0)
})

test_on(real_devices, "a copy through the host needs leave, and says so once", {
  backend <- ggml_backend_cpu_init()
  x <- tensor_on(backend, matrix(1:4, 2))
  memory <- ag_buffer(2, 3)
  expect_refusal(ag_buffer_copy_from(memory, x, backend), "through the host")
  rm(list = ls(detours_told), envir = detours_told)
  expect_message(ag_buffer_copy_from(memory, x, backend, 0, "allow"), "through the host")
  expect_silent(ag_buffer_copy_from(memory, x, backend, 1, "allow"))
  expect_close(ag_buffer_read(memory), cbind(1:2, 1:2, 3:4), 0)
  ctx <- ggml_init()
  expect_refusal(ag_buffer_copy_from(memory, x, backend, 2), "outside the buffer")
  expect_refusal(ag_buffer_copy_from(memory, ggml_argmax(ctx, x), backend), "f32")
  expect_refusal(ag_buffer_copy_from(memory, ggml_transpose(ctx, x), backend), "contiguous")
  expect_refusal(ag_buffer_copy_from(ag_buffer(3, 3), x, backend), "does not split into columns")
  expect_refusal(ag_buffer_copy_from(1, x, backend), "not an ag_buffer")
})
