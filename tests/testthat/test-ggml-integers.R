large <- c(.Machine$integer.max, -.Machine$integer.max, 16777217L, -1L)
wide <- c(2^53 - 1, -2^31, 2^24 + 1, -2^40 - 1)

first_results <- list(
  narrow = large, wide = wide, index = c(3, 0), column = -2^31, widened = large + 0,
  narrowed = c(NA, NA, 16777217L, NA), real = c(2^53, -2^31, 2^24, -2^40), half = c(3, 0),
  whole = c(2^40 + 2^20, -2, 2^30, 7), cut = c(NA, -2L, 1073741824L, 7L), rows = wide[c(4, 1)],
  padded = c(rbind(wide, 0)), table = c(large[2L], 0, 0, large[1L]), state = large[c(4, 1:3)],
  equal = 2, best = 0L, order = c(1L, 3L, 2L, 0L), scattered = c(9, -2.5, 2^30, 8),
  permuted = c(7, 0, -2.5, -2.5)
)

second_results <- replace(first_results, "state", list(large[c(3:4, 1:2)]))

results_of <- function(program) lapply(program$tensors, ggml_backend_tensor_get_data)

computed_again <- function(program, backend = program$backend) {
  ggml_backend_graph_compute(backend, program$graph)
  results_of(program)
}

saved_again <- function(program) unserialize(serialize(program, NULL))

released_program <- function() readRDS(test_path("fixtures", "ggml-integers-0.9.0.rds"))

test_on(c("cpu", "gpu"), "every op on integers is exact, also after a save", {
  program <- integer_program(device)
  expect_identical(results_of(program), first_results)
  expect_identical(computed_again(saved_again(program)), second_results)
  expect_identical(computed_again(program), second_results)
})

test_on(c("cpu", "gpu"), "the integers that release 0.9.0 saved are read, written and computed", {
  expect_identical(results_of(released_program()), first_results)
  backend <- if (device == "gpu") backend_for(device)
  for (program in list(released_program(), saved_again(released_program()))) {
    expect_identical(computed_again(program, backend %||% program$backend), second_results)
  }
  expect_identical(results_of(saved_again(program)), second_results)
  program <- released_program()
  ggml_backend_tensor_set_data(program$tensors$column, 2^45 + 1)
  ggml_backend_tensor_set_data(program$tensors$index, c(1, 2))
  expect_identical(computed_again(program)$rows, c(2^45 + 1, 2^24 + 1))
  ggml_backend_tensor_set_data(program$tensors$index, c(1, 2^31))
  expect_refusal(computed_again(program), "out of range")
  ctx <- ggml_init()
  copy <- ggml_cont(ctx, released_program()$tensors$wide)
  expect_identical(computed_on(device, ctx, list(copy)), list(wide))
})

test_on(c("cpu", "gpu"), "an I64 is cast to its nearest F32, and is no index beyond 2^31", {
  ctx <- ggml_init()
  values <- c(outer(2^c(30:33, 52) + 2^c(6:9, 28), -1:1, `+`), 2^32 - 1, 2^53, 0, 65)
  values <- c(values, -values)
  x <- tensor_from(ctx, values, GGML_TYPE_I64)
  got <- computed_on(device, ctx, list(ggml_cast(ctx, x, GGML_TYPE_F32), ggml_cont(ctx, x)))
  expect_identical(got, list(as_single(values), values))
  rows <- ggml_get_rows(ctx, tensor_from(ctx, t(1:2)), tensor_from(ctx, 2^31 + 1, GGML_TYPE_I64))
  expect_refusal(computed_on(device, ctx, list(rows)), "out of range")
  expect_refusal(ggml_new_i32(ctx, -2^31), "32-bit")
})

test_on(c("fast", "gpu"), "the last writer is found when positions go in two pieces", {
  index <- c(9L, 1L, 5L, 9L, 4L, 1L, 0L)
  expected <- c(7, 6, 0, 0, 5, 3, 0, 0, 0, 4)
  expect_identical(c(as.matrix(last_writers(integer_constant(index), 10, limit = 4))), expected)
})

test_that("an index reaches beyond 2^24", {
  ctx <- ggml_init()
  x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 2^24 + 4)
  ggml_backend_tensor_set_data(x, c(1, 5, 2), offset = 4 * 2^24)
  best <- ggml_argmax(ctx, ggml_reshape_1d(ctx, x, 2^24 + 4))
  got <- computed_on("cpu", ctx, list(best, ggml_get_rows(ctx, x, best)))
  expect_identical(got, list(16777217L, 5))
  ggml_free(ctx)
})

test_that("a trained graph and a custom layer get their integers exactly", {
  for (type in c(GGML_TYPE_I32, GGML_TYPE_I64)) {
    ctx <- ggml_init()
    x <- ggml_new_tensor_2d(ctx, type, 1, 2)
    wanted <- tensor_from(ctx, matrix(16777217L, 1, 2))
    matches <- ggml_count_equal(ctx, ggml_cast(ctx, x, GGML_TYPE_I32), wanted)
    y <- ggml_mul(ctx, ggml_set_param(tensor_from(ctx, t(c(1, 1)))), ggml_cast(ctx, matches, 0))
    sched <- ggml_backend_sched_new(list(backend_for("cpu")))
    history <- ggml_fit_opt_gen(
      sched, ctx, x, y, \() list(c(2^24, 2^24 + 1)), 1,
      loss_type = ggml_opt_loss_type_mean(), silent = TRUE
    )
    expect_identical(history$train_loss, 1)
    saved <- ggml_view_1d(ctx, released_program()$tensors$narrow, 2, 8)
    layer <- function(ctx, x) {
      given <- ggml_cast(ctx, tensor_from(ctx, c(2^24 + 1, -1), type), GGML_TYPE_I32)
      ggml_count_equal(ctx, given, saved)
    }
    expect_identical(c(ag_capture(\(x) with_lent_context(layer, "ctx", x, 1))(x = 0)), 2)
  }
})
