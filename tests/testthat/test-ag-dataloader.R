joined <- function(batches, name) do.call(cbind, lapply(batches, \(batch) as.matrix(batch[[name]])))

test_on(real_devices, "batches come in order, without the incomplete last one", {
  x <- matrix(1:14, 2)
  loader <- expect_visible(ag_dataloader(x, -x[1L, , drop = FALSE], 3, shuffle = FALSE))
  batches <- list()
  expect_no_draw(while (loader$has_next()) batches <- c(batches, list(loader$next_batch())))
  expect_length(batches, 2L)
  expect_close(joined(batches, "x"), x[, 1:6])
  expect_close(joined(batches, "y"), t(-x[1L, 1:6]))
  expect_identical(batches[[1L]]$y$device, ag_default_device())
  expect_false(batches[[1L]]$x$requires_grad)
  expect_refusal(loader$next_batch(), "No more batches")
  loader$reset()
  expect_close(loader$next_batch()$x, x[, 1:3])
})

test_on("cpu", "each reset is one draw of sample(n), and labels follow their samples", {
  orders <- withr::with_preserve_seed(replicate(3, sample(9)))
  loader <- ag_dataloader(t(1:9), t(11:19), batch_size = 4)
  expect_close(loader$next_batch()$x, orders[1:4, 1L])
  for (pass in 2:3) {
    batches <- loader$epoch()
    expect_close(joined(batches, "x"), orders[1:8, pass])
    expect_close(joined(batches, "y"), orders[1:8, pass] + 10)
  }
})

test_on("cpu", "samples may be rows of a data frame, or elements of a vector", {
  frame <- data.frame(a = 1:4, b = c(TRUE, FALSE))
  batches <- ag_dataloader(frame, 5:8, 1, shuffle = FALSE, col_major = FALSE)$epoch()
  expect_close(joined(batches, "x"), rbind(1:4, c(1, 0)))
  expect_close(joined(batches, "y"), t(5:8))
  expect_close(ag_dataloader(ag_tensor(diag(4)), 5:8, 4, FALSE)$next_batch()$y, t(5:8))
  expect_named(ag_dataloader(diag(4), batch_size = 2)$next_batch(), "x")
})

test_on("cpu", "a loader describes itself, and may have no batch at all", {
  loader <- ag_dataloader(matrix(0, 2, 32), batch_size = 8)
  expect_prints(loader, "ag_dataloader | n=32 | batch_size=8 | n_batches=4 | shuffle=TRUE")
  expect_identical(c(loader$n, loader$batch_size, loader$n_batches()), c(32L, 8L, 4L))
  for (columns in c(0, 31)) {
    expect_warning(loader <- ag_dataloader(matrix(0, 2, columns)), "there is no batch")
    expect_identical(loader$epoch(), list())
  }
})

test_on("cpu", "bad data is refused before any draw", {
  expect_no_draw({
    expect_refusal(ag_dataloader(diag(3), diag(2)), "same number of samples", "3 and 2")
    expect_refusal(ag_dataloader(diag(3), factor(1:3)), "factor")
    expect_refusal(ag_dataloader(datasets::iris), "Species")
    expect_refusal(ag_dataloader(diag(3), batch_size = 0), "batch_size must be")
    expect_refusal(ag_dataloader(diag(3), shuffle = NA), "shuffle must be")
  })
})
