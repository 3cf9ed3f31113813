test_that("rows are shared in proportion, in multiples of 512", {
  ends <- \(...) ggml_vulkan_split_row_ranges(...)$row_high
  expect_identical(
    ggml_vulkan_split_row_ranges(2000, 3),
    list(row_low = c(0, 512, 1024), row_high = c(512, 1024, 2000))
  )
  expect_identical(ends(4096, 2, c(3, 1)), c(3072, 4096))
  expect_identical(ends(4096, 3, c(-1, 1, 1)), c(0, 2048, 4096))
  expect_identical(ends(4096, 2, c(0, 0)), c(2048, 4096))
  expect_identical(ends(100, 2), c(0, 100))
  expect_refusal(ends(100, 0), "must be >= 1")
  expect_refusal(ends(100, 17), "exceeds")
  expect_refusal(ends(100, 2, 1:3), "weights length")
})

# A stage that computes tanh(w x). A new process can run it.
dense_stage <- local(envir = globalenv(), function(device, w, samples) {
  list(device = device, in_shape = c(ncol(w), samples), build = function(ctx, input) {
    weight <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, ncol(w), nrow(w))
    list(
      output = ggml_tanh(ctx, ggml_mul_mat(ctx, weight, input)),
      set_weights = \() ggml_backend_tensor_set_data(weight, t(w))
    )
  })
})

test_that("two devices each get their share, and both start before either is waited for", {
  withr::local_seed(1)
  w <- matrix(rnorm(6 * 4), 6)
  v <- matrix(rnorm(2 * 6), 2)
  x <- matrix(rnorm(5 * 4), 5)
  runs <- on_strict_driver(w, v, x, dense_stage, devices = 2L, work = {
    function(driver, w, v, x, stage) {
      for (device in 0:1) ggml_vulkan_init(device) # which numbers them in the journal
      stages <- \(on, samples) list(stage(on[1L], w, samples), stage(on[2L], v, samples))
      calls <- alist(
        split = ggml_vulkan_split_mul_mat(w, x, weights = 2:1),
        second = ggml_vulkan_split_mul_mat(w, x, device_ids = c(1, 1)),
        replicas = ggml_tp_dp_forward(w, x, list(1, c(0, 0))),
        pipeline = ggml_pp_forward(stages(1:0, 5), t(x), c(2, 5)),
        pipelines = ggml_pp_dp_forward(stages, x, list(0:1, 1:0), 2)
      )
      lapply(calls, function(call) {
        value <- eval(call)
        events <- driver("take_journal", integer(256))
        list(value = value, events = events[events != 0L])
      })
    }
  })
  for (run in runs[1:3]) expect_close(run$value, x %*% t(w), 1e-5)
  expected <- tanh(tanh(x %*% t(w)) %*% t(v))
  expect_close(runs$pipeline$value, c(t(expected)), 1e-5)
  expect_close(runs$pipelines$value, expected, 1e-5)
  expect_identical(attr(runs$split$value, "report"), "Vulkan0: 4 rows of W\nVulkan1: 2 rows of W")

  # A submit is the device's number from 1, and a wait is minus that.
  started_first <- lapply(runs, \(run) unique(run$events[cumsum(run$events < 0L) == 0L]))
  expect_identical(
    started_first, list(split = 1:2, second = 2L, replicas = 2:1, pipeline = 2L, pipelines = 1:2)
  )
  expect_setequal(runs$second$events, c(2L, -2L))
  expect_identical(rle(abs(runs$pipeline$events))$values, 2:1)
})

test_on("gpu", "spare replicas stay idle, and the current modes change nothing", {
  ag_dtype("f16")
  w <- data.frame(a = 1:2, b = c(TRUE, FALSE))
  expect_close(ggml_tp_dp_forward(w, t(c(1 / 3, 1)), list(c(0, 0, 0), 0)), t(c(4, 2) / 3), 1e-6)
  stages <- \(devices, samples) list(dense_stage(devices, diag(2), samples))
  expect_close(ggml_pp_dp_forward(stages, t(1:2), list(0, 0), 2), t(tanh(1:2)), 1e-6)
  expect_identical(list(ag_default_dtype(), ag_graph_mode()), list("f16", FALSE))
})

test_on("gpu", "shares and stages that do not fit are refused", {
  expect_refusal(ggml_vulkan_split_mul_mat(diag(2), diag(3)), "input dimension")
  expect_refusal(ggml_vulkan_split_mul_mat(diag(2), diag(2), device_ids = 16), "device_ids")
  expect_refusal(ggml_tp_dp_forward(diag(2), diag(2), list()), "non-empty list")
  expect_refusal(ggml_pp_dp_forward(1, diag(2), list(0), 2), "must be a function")
  expect_refusal(ggml_pp_forward(list(), 1, 1), "non-empty list")
  stage <- \(build, in_shape = 2) list(device = 0, in_shape = in_shape, build = build)
  expect_refusal(ggml_pp_forward(list(stage(ggml_sqr, 1:3)), 1:6, 6), "in_shape")
  expect_refusal(ggml_pp_forward(list(stage(ggml_sqr)), 1:3, 2), "x has 3")
  expect_refusal(ggml_pp_forward(list(stage(ggml_sum), stage(ggml_sqr)), 1:2, 2), "stage 2")
  expect_refusal(ggml_pp_forward(list(stage(ggml_sqr)), 1:2, 3), "out_shape needs 3")
  expect_refusal(ggml_pp_forward(list(stage(\(ctx, input) 1)), 1:2, 2), "build gives in stage 1")

  table <- ggml_new_tensor_2d(ggml_init(), GGML_TYPE_F32, 1, 3) # on the CPU
  ggml_set_f32(table, 7:9)
  look_up <- stage(\(ctx, input) ggml_get_rows(ctx, table, ggml_cast(ctx, input, GGML_TYPE_I32)))
  expect_identical(ggml_pp_forward(list(look_up), c(2, 0), 2), c(9, 7))
  expect_refusal(ggml_pp_forward(list(look_up), c(3, 0), 2), "out of range")
})
