reloaded <- function(x, version = 3L) unserialize(serialize(x, NULL, version = version))

for (version in 2:3) {
  test_on(all_devices, paste("a tensor comes back from format", version, "as a separate one"), {
    w <- ag_param(matrix(3))
    v <- reloaded(w, version)
    backward(with_grad_tape(ag_add(ag_scale(w, 2), ag_scale(v, 5))))
    expect_all_close(list(v, ag_grad(w), ag_grad(v)), list(3, 2, 5))
    expect_true(v$id != w$id)
    w$data <- 4
    expect_all_close(list(v, reloaded(w, version), reloaded(w, version)$grad), list(3, 4, 2))

    values <- draw()
    result <- reloaded(ag_scale(ag_tensor(values, dtype = "f16"), 2), version)
    expect_close(reloaded(result, version), 2 * values, 0)
    expect_identical(list(result$dtype, result$requires_grad), list("f16", FALSE))
  })

  test_on(real_devices, paste("a buffer and its captured function survive format", version), {
    # In an environment of its own, so that the test's is not saved with it.
    saved <- local(envir = new.env(parent = globalenv()), {
      memory <- ag_buffer_write(ag_buffer(1, 3), t(1:3), 0)
      list(memory = memory, read = ag_capture(\(i) ag_get_rows(memory, i), list(memory)))
    })
    expect_close(saved$read(i = 2), 3)
    copy <- reloaded(saved, version)
    ag_buffer_write(copy$memory, 9, 2)
    expect_close(c(copy$read(i = 2), saved$read(i = 2)), c(9, 3))
    ag_buffer_free(saved$memory)
    expect_refusal(ag_buffer_read(reloaded(saved$memory, version)), "freed")
  })
}

test_on(real_devices, "a model saved with its optimizer trains on in a new process with no GPU", {
  saved <- local(envir = new.env(parent = globalenv()), {
    net <- ag_sequential(ag_linear(3, 4, "tanh"), ag_linear(4, 1))
    optimizer <- optimizer_adam(net$parameters(), lr = 0.05)
    step <- ag_capture_step(\(x) mean(net$forward(x)^2), optimizer = optimizer)
    list(net = net, optimizer = optimizer, step = step)
  })
  x <- draw()
  saved$step(x = x)
  paths <- c(withr::local_tempfile(), withr::local_tempfile())
  for (version in 2:3) saveRDS(saved, paths[version - 1L], version = version)
  go_on <- function(saved, x) {
    saved$step(x = x)
    saved$optimizer$step(backward(with_grad_tape(mean(saved$net$forward(x)))))
    c(ag_state_dict(saved$net)$parameters, t = saved$optimizer$t)
  }
  environment(go_on) <- globalenv()
  from_files <- function(paths, go_on, x, fast) {
    ag_device("cpu", fast = fast)
    lapply(paths, \(path) go_on(readRDS(path), x))
  }
  seen <- in_new_process(from_files, paths, go_on, x, device != "cpu", variables = no_driver())
  expected <- go_on(saved, x)
  for (values in seen) expect_all_close(values, expected)
})

test_on("cpu", "a damaged or newer tensor is an error", {
  bytes <- serialize(ag_param(1:4), NULL)
  start <- grepRaw("ggRt", bytes)
  open_with <- \(offset, byte) as.matrix(unserialize(replace(bytes, start + offset, as.raw(byte))))
  expect_refusal(open_with(0L, 0L), "damaged")
  expect_refusal(open_with(4L, 99L), "newer version")
  expect_refusal(open_with(16L, 99L), "damaged")
})
