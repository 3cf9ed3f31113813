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

test_on(recording_devices, "a recording clamps its indices, and warns of the first", {
  memory <- ag_buffer(1, 6)
  ag_buffer_write(memory, t(1:6), 0)
  f <- ag_capture(\(i) ag_get_rows(memory, i), list(memory))
  expect_warning(rows <- f(i = c(-3, 6, 1e6)), "idx -3 is out", class = "ggmlR_warning_clamped")
  expect_close(rows, t(c(1, 6, 6)))
  expect_close(expect_silent(f(i = c(9, 9, 0))), t(c(6, 6, 1)))
  expect_null(ag_capture(\(x) ag_set_rows(memory, 0, x))(x = 7))
  ag_capture(\(i) ag_set_rows(memory, i, matrix(8)))(i = 1)
  expect_close(ag_buffer_read(memory), t(c(7, 8, 3:6)))
})
