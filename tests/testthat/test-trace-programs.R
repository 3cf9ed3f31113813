source(test_path("programs", "generate.R"), local = TRUE)
source(test_path("programs", "ordinary-random.R"), local = TRUE)

test_on(real_devices, "random functions in ordinary R give what R gives", {
  count <- c(cpu = 16, fast = 8, gpu = 2)[[device]] * if (is_long_run()) 40 else 1
  room <- if (device == "gpu" && !is_long_run()) 0 else 2
  for (seed in seq_len(count) + 1000 * match(device, real_devices)) {
    f <- withr::with_seed(seed, ordinary_program(room))
    compiled <- ag_jit(f)
    for (call in 1:4) {
      arguments <- list(sample(12, 1) + 0, sample(0:8, 1), sample(9, 4, TRUE) + 0)
      expect_equal(do.call(compiled, arguments), do.call(f, arguments), label = paste("seed", seed))
    }
  }
})
