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

test_on(c("cpu", "gpu"), "each type stores what it can hold, and refuses the rest", {
  ctx <- ggml_init(no_alloc = TRUE)
  types <- c(GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F64, GGML_TYPE_I32, GGML_TYPE_I64)
  x <- lapply(types, \(type) ggml_new_tensor_1d(ctx, type, 3))
  buffer <- ggml_backend_alloc_ctx_tensors(ctx, backend_for(device))
  given <- list(c(0.1, 7e4), c(0.1, 257), c(0.1, 1e300), c(2^31 - 1, -2^24 - 1), c(2^53 - 1, -5))
  stored <- replace(given, 1:2, list(c(819 / 8192, Inf), c(205 / 2048, 256)))
  for (i in seq_along(types)) {
    ggml_backend_tensor_set_data(x[[i]], given[[i]], offset = ggml_element_size(x[[i]]))
    expect_identical(as.double(ggml_backend_tensor_get_data(x[[i]])), c(0, stored[[i]]))
  }
  expect_identical(ggml_backend_tensor_get_data(x[[4]], 4, 1), .Machine$integer.max)
  expect_identical(ggml_backend_buffer_get_size(buffer), 3 * 24)
  expect_identical(ggml_backend_buffer_is_host(buffer), device == "cpu")
  expect_refusal(ggml_set_i32(x[[4]], c(1L, NA, 1L)), "NA value")
  expect_refusal(ggml_set_i32(x[[4]], c(1, 0.5, 1)), "whole numbers")
  expect_refusal(ggml_set_i32(x[[4]], c(1, 2^31, 1)), "32-bit")
  expect_refusal(ggml_backend_tensor_set_data(x[[5]], 2^54), "2^53")
  expect_refusal(ggml_set_i32(x[[4]], 1:2), "does not match")
  expect_refusal(ggml_set_i32(x[[4]], factor(1:3)), "factor")
  expect_refusal(ggml_get_f32(x[[4]]), "must be F32")
  expect_refusal(ggml_get_i32(x[[1]]), "must be I32")
  expect_identical(ggml_get_i32_nd(x[[4]], 0), 0L)
  ggml_backend_buffer_clear(buffer)
  expect_identical(ggml_get_i32(x[[4]]), integer(3))
})

test_that("views and single elements reach the storage that they share", {
  ctx <- ggml_init()
  x <- tensor_from(ctx, matrix(1:6 + 0, 2))
  turned <- ggml_transpose(ctx, x)
  expect_identical(ggml_get_f32(turned), c(1, 3, 5, 2, 4, 6))
  ggml_backend_tensor_set_data(turned, c(7, 8), offset = 8)
  ggml_set_f32_nd(turned, 1, 1, value = 9)
  expect_identical(ggml_get_f32(x), c(1, 8, 3, 9, 7, 6))
  expect_identical(ggml_get_f32_nd(x, 0, 2), 7)
  expect_refusal(ggml_get_f32_nd(x, 2), "outside")
  expect_identical(ggml_cpu_add(x, turned) + ggml_cpu_mul(x, x), c(3, 75, 19, 98, 65, 48))
  copy <- ggml_dup_tensor(ctx, x)
  ggml_tensor_copy(copy, x)
  ggml_tensor_set_f32_scalar(ggml_view_1d(ctx, copy, 2), -1)
  ggml_set_zero(ggml_view_2d(ctx, copy, 1, 2, 8, 12))
  expect_identical(ggml_get_f32(copy), c(-1, -1, 3, 0, 7, 0))
  expect_identical(ggml_backend_tensor_get_f32_first(copy), -1)
  count <- ggml_new_i32(ctx, 3)
  ggml_set_i32_nd(count, 0, value = ggml_get_i32(count) + 1)
  expect_identical(ggml_get_i32(count), 4L)
})

test_that("a tensor reports its layout", {
  ctx <- ggml_init()
  x <- ggml_set_input(ggml_set_name(ggml_new_tensor_3d(ctx, GGML_TYPE_F16, 2, 3, 4), "x"))
  moved <- ggml_permute(ctx, x, 0, 2, 1, 3)
  blocks <- ggml_new_tensor_4d(ctx, GGML_TYPE_Q8_0, 64, 2, 1, 1)
  for (case in list(
    ggml_tensor_shape(moved) ~ c(2, 4, 3, 1), ggml_tensor_nb(moved) ~ c(2, 12, 4, 48, 48),
    ggml_tensor_shape(ggml_new_tensor(ctx, 0, 5, 1:5)) ~ 1:5 + 0, ggml_n_dims(x) ~ 3L,
    ggml_nelements(x) ~ 24, ggml_nrows(x) ~ 12, ggml_nbytes(x) ~ 48, ggml_get_name(x) ~ "x",
    ggml_tensor_nb(blocks) ~ c(34, 68, 136, 136, 136), ggml_nbytes(blocks) ~ 136,
    ggml_is_contiguous(moved) ~ FALSE, ggml_is_permuted(moved) ~ TRUE, ggml_is_permuted(x) ~ FALSE,
    ggml_is_transposed(moved) ~ FALSE, ggml_is_transposed(ggml_transpose(ctx, x)) ~ TRUE,
    ggml_are_same_shape(x, moved) ~ FALSE, ggml_can_repeat(ggml_view_1d(ctx, x, 2), x) ~ TRUE
  )) {
    expect_identical(eval(case[[2L]]), eval(case[[3L]]), label = deparse1(case[[2L]]))
  }
})

test_that("a context counts its memory without limiting it", {
  ctx <- ggml_init_auto(c(10, 10), extra_mb = 0)
  expect_identical(ggml_get_mem_size(ctx), ggml_estimate_memory(GGML_TYPE_F32, 10, 10))
  x <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1e4)
  ggml_set_no_alloc(ctx, TRUE)
  expect_true(ggml_get_no_alloc(ctx))
  ggml_sqr(ctx, x)
  expect_output(status <- ggml_print_mem_status(ctx), "MB used")
  expect_identical(status[-1L], list(used = 4e4 + 2 * ggml_tensor_overhead(), free = 0))
  ggml_reset(ctx)
  expect_identical(ggml_used_mem(ctx), 0)
  expect_refusal(ggml_nelements(x), "Invalid tensor pointer")
  expect_refusal(ggml_get_f32(ggml_with_temp_ctx(1, ggml_new_f32(ctx, 1))), "freed")
  view <- ggml_with_temp_ctx(1, ggml_view_tensor(ggml_init(), ggml_new_f32(ctx, 1)))
  expect_refusal(ggml_get_f32(view), "freed")
})

test_that("the library tests itself and tells the time", {
  expect_output(expect_true(ggml_test()), ggml_version())
  ggml_time_init()
  expect_equal(ggml_time_ms() / 1000, as.double(Sys.time()), tolerance = 1e-6)
  expect_identical(ggml_cpu_features()$neon, cpu_settings()$instruction_set == "neon")
  local_threads(2)
  ggml_set_omp_threads(1)
  expect_identical(ggml_get_n_threads(), 1L)
})

test_that("a file's pointer is not taken for a handle", {
  pointer <- .Call(ffi_wrap, new.env())
  expect_refusal(ggml_get_f32(pointer), "Invalid tensor pointer")
  expect_refusal(ggml_free(pointer), "Invalid context pointer")
})

test_that("code that is passed for a handle is not run", {
  expect_refusal(ggml_nelements(quote(stop("was run"))), "Invalid tensor pointer")
})

test_that("ggml_fill() does not read its operand, and a view may have five axes", {
  ctx <- ggml_init(no_alloc = TRUE)
  unallocated <- ggml_new_tensor_2d(ctx, GGML_TYPE_F16, 2, 3)
  filled <- ggml_reshape_5d(ctx, ggml_fill(ctx, unallocated, 1 / 3), 1, 2, 1, 1, 3)
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, filled))
  expect_identical(ggml_tensor_shape(filled), c(1, 2, 1, 1, 3))
  expect_identical(ggml_backend_tensor_get_data(filled), rep(1365 / 4096, 6))
})
