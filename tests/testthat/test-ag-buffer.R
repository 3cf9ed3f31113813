test_on(real_devices, "a buffer starts as zeros and describes itself", {
  memory <- ag_buffer(3, 10)
  expect_identical(ag_buffer_read(memory), matrix(0, 3, 10))
  expect_identical(list(memory$rows, memory$capacity, memory$dtype), list(3L, 10L, "f32"))
  expect_identical(dim(memory), c(3L, 10L))
  where <- if (device == "gpu") "device" else "host"
  expect_prints(memory, sprintf("<ag_buffer> 3 x 10 f32 (%s)", where))
})

test_on(all_devices, "a buffer follows a plain matrix through random writes and reads", {
  memory <- ag_buffer(2, 9)
  model <- matrix(0, 2, 9)
  reads <- expected <- list()
  for (i in 1:6) {
    columns <- sample(9, 3)
    model[, columns] <- values <- matrix(runif(6), 2)
    ag_set_rows(memory, columns - 1, if (i %% 2 == 0) values else ag_tensor(values))
    columns <- sample(9, 4, replace = TRUE)
    reads[[i]] <- ag_get_rows(memory, if (i %% 2 == 0) ag_tensor(columns - 1) else columns - 1)
    expected[[i]] <- model[, columns]
    model[, i + 0:1] <- values <- matrix(runif(4), 2)
    ag_buffer_write(memory, values, i - 1)
  }
  expect_all_close(reads, expected)
  expect_false(reads[[1L]]$requires_grad)
  expect_close(ag_buffer_read(memory, 2, 3), model[, 3:5])
  expect_close(ag_buffer_read(memory, 7), model[, 8:9])
  expect_identical(dim(ag_buffer_read(memory, 9)), c(2L, 0L))
})

test_on(real_devices, "writes take logicals, vectors, data frames and nothing", {
  memory <- ag_buffer(2, 3)
  expect_identical(expect_invisible(ag_buffer_write(memory, c(TRUE, FALSE), 0)), memory)
  ag_buffer_write(memory, data.frame(a = 3:4), 1)
  ag_buffer_write(memory, matrix(0, 2, 0), 3)
  expect_identical(expect_invisible(ag_set_rows(memory, 2, 5:6)), memory)
  expect_close(ag_buffer_read(memory), c(1, 0, 3:6))
})

test_on(all_devices, "state carries from one replay to the next", {
  counts <- ag_buffer(1, 3)
  count <- ag_capture(params = list(counts), function(i) {
    ag_set_rows(counts, i, ag_get_rows(counts, i) + 1)
    NULL
  })
  for (i in c(0, 2, 2)) expect_null(expect_invisible(count(i = i)))
  ag_buffer_write(counts, 10, 0)
  count(i = 0)
  expect_close(ag_buffer_read(counts), c(11, 0, 2))
})

test_on(recording_devices, "a recording clamps its indices, and takes only tensors", {
  memory <- ag_buffer(1, 6)
  ag_buffer_write(memory, t(1:6), 0)
  run <- \(fn, i) ag_capture(fn, list(memory))(i = i)
  expect_close(run(\(i) ag_get_rows(memory, i), c(-3, 6, 1e6)), t(c(1, 6, 6)))
  expect_refusal(run(\(i) ag_set_rows(memory, 0, i), 0), "must be an ag_tensor")
  expect_refusal(run(\(i) ag_set_rows(memory, i, matrix(1)), 0), "must be an ag_tensor")
})

test_on(all_devices, "a freed buffer is an error everywhere, and earlier reads stay right", {
  memory <- ag_buffer(1, 2)
  ag_buffer_write(memory, t(1:2), 0)
  listed <- ag_capture(\(i) ag_get_rows(memory, i), list(memory))
  unlisted <- ag_capture(\(i) ag_get_rows(memory, i))
  expect_close(listed(i = 0) + unlisted(i = 1), 3)
  earlier <- ag_get_rows(memory, 1)
  for (i in 1:2) expect_null(expect_invisible(ag_buffer_free(memory)))
  uses <- list(
    \() ag_buffer_read(memory), \() ag_buffer_write(memory, 1, 0), \() ag_get_rows(memory, 0),
    \() ag_set_rows(memory, 0, 1), \() listed(i = 0), \() unlisted(i = 0)
  )
  for (use in uses) expect_refusal(use(), "freed", class = "ggmlR_error_freed")
  expect_close(earlier, 2)
  expect_prints(memory, "<ag_buffer> 1 x 2 f32 (freed)")
})

test_on("graph", "a pending read outlives its buffer", {
  pending <- ag_get_rows(ag_buffer_write(ag_buffer(1, 2), t(1:2), 0), 1:0)
  gc()
  expect_close(pending, t(2:1))
})

test_on(real_devices, "bad uses of a buffer are refused and write nothing", {
  memory <- ag_buffer(2, 7)
  for (bad in list(-1, 0.5, NA)) {
    expect_refusal(ag_buffer(bad, 1), "rows", "positive whole number")
    expect_refusal(ag_buffer(1, bad), "capacity", "positive whole number")
    expect_refusal(ag_buffer_write(memory, 1:2, bad), "col_offset")
    expect_refusal(ag_buffer_read(memory, bad), "col_offset")
    expect_refusal(ag_buffer_read(memory, 0, bad), "non-negative whole number")
    expect_refusal(ag_get_rows(memory, bad), "whole numbers in 0..6")
    expect_refusal(ag_set_rows(memory, c(0, bad), diag(2)), "whole numbers in 0..6")
  }
  expect_refusal(ag_buffer(1, 1, "f16"), "f32")
  expect_refusal(ag_buffer_write(memory, 1:3, 0), "has 3 rows")
  expect_refusal(ag_buffer_write(memory, diag(2), 6), "outside the buffer")
  expect_refusal(ag_buffer_write(memory, c("a", "b"), 0), "numeric matrix")
  expect_refusal(ag_buffer_read(memory, 6, 2), "outside the buffer")
  expect_refusal(ag_get_rows(memory, 7), "whole numbers in 0..6")
  expect_refusal(ag_get_rows(memory, numeric()), "idx is empty")
  expect_refusal(ag_set_rows(memory, c(1, 1), diag(2)), "repeated")
  expect_refusal(ag_set_rows(memory, 0:1, diag(3)), "expected 2 x 2")
  expect_refusal(ag_buffer_read(ag_tensor(1)), "not an ag_buffer")
  expect_identical(ag_buffer_read(memory), matrix(0, 2, 7))
})

test_on("gpu", "a GPU refuses inexact indices and a buffer that is too large", {
  expect_refusal(ag_get_rows(ag_buffer(1, 1), ag_tensor(0, dtype = "f16")), "f32 tensor")
  expect_refusal(ag_buffer(2^20, 2^24), "free", class = "ggmlR_error_memory")
})
