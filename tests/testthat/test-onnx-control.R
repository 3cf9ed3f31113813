constants <- lapply(list(one = 1L, limit = 100, true = 1L, zero = 0L), pb_tensor, shape = NULL)
constants$true <- pb_tensor(1, NULL, type = 9)

branch <- function(yes, no, condition = "flag") {
  pb_node("If", condition, then_branch = pb_body(yes, "y"), else_branch = pb_body(no, "y"))
}

# The body reads "turn", "going" and "carry".
loop <- function(inputs, nodes, made, outputs = "y") {
  pb_node("Loop", inputs, outputs, body = pb_body(nodes, made, c("turn", "going", "carry")))
}

load_control <- function(nodes, device = "fast", outputs = "y", ...) {
  inputs <- list(x = 3, flag = 1, count = NULL)
  bytes <- pb_model(nodes, inputs, constants, outputs, c(flag = 9, count = 7))
  load_bytes(bytes, onnx_device(device), ...)
}

run_control <- function(model, x = 1:3, flag = 1, count = 0) {
  onnx_run(model, list(x = x, flag = flag, count = count))
}

test_on(recording_devices, "a branch is the engine's, and only the side that is taken can fail", {
  picking <- list(pb_node("Gather", c("x", "count"), "a"), pb_node("Mul", c("a", "x")))
  model <- load_control(branch(picking, pb_node("Neg", "x")), device)
  expect_identical(run_control(model, count = 1)$y, c(2, 4, 6))
  expect_refusal(run_control(model, count = 7), "node 1 (Gather): an index is outside")
  expect_identical(run_control(model, flag = 0, count = 7)$y, c(-1, -2, -3))
  expect_true(was_one_replay(model))
})

test_that("the sides of a branch may differ in shape, and one that is not taken may be invalid", {
  model <- load_control(branch(pb_node("Concat", c("x", "x"), axis = 0L), pb_node("Neg", "x")))
  expect_identical(run_control(model)$y, c(1, 2, 3, 1, 2, 3))
  expect_identical(run_control(unserialize(serialize(model, NULL)), flag = 0)$y, c(-1, -2, -3))
  model <- load_control(branch(pb_node("Squeeze", c("x", "zero")), pb_node("Neg", "x")))
  expect_identical(run_control(model, flag = 0)$y, c(-1, -2, -3))
  expect_refusal(run_control(model), "inference failed: node 1 (Squeeze)")
})

test_that("nodes may stand in any order, even after a body that reads them", {
  doubling <- list(pb_node("Add", c("b", "b")), pb_node("Abs", "a", "b"))
  nodes <- list(
    branch(doubling, pb_node("Identity", "a")), pb_node("Sub", c("c", "x"), "a"),
    pb_node("Neg", "x", "c")
  )
  for (outputs in list(NULL, "y")) {
    bytes <- pb_model(nodes, list(x = 3, flag = 1), types = c(flag = 9))
    model <- load_bytes(bytes, outputs = outputs)
    expect_identical(onnx_run(model, list(x = 1:3, flag = 1))$y, c(4, 8, 12))
    expect_identical(onnx_run(model, list(x = 1:3, flag = 0))$y, c(-2, -4, -6))
  }
})

test_on(recording_devices, "a loop of the engine's ends when its count or its condition says", {
  doubling <- list(
    pb_node("Gather", c("x", "turn"), "factor"), pb_node("Mul", c("carry", "factor"), "next"),
    pb_node("ReduceMax", "next", "most", keepdims = 0L), pb_node("Less", c("most", "limit"), "more")
  )
  model <- load_control(loop(c("count", "flag", "x"), doubling, c("more", "next")), device)
  x <- c(2, 3, 4)
  for (count in -1:3) {
    expect_identical(run_control(model, x, count = count)$y, x * prod(x[seq_len(max(count, 0))]))
  }
  expect_identical(run_control(model, x, flag = 0, count = 3)$y, x)
  expect_identical(run_control(model, x + 1, count = 2e9)$y, 60 * (x + 1))
  expect_refusal(run_control(model, x, count = 4), "node 1 (Gather): an index is outside")
  expect_true(was_one_replay(model))
})

test_on(recording_devices, "an endless loop does not run in a branch that is not taken", {
  endless <- loop(c("", "true", "x"), pb_node("Neg", "carry", "next"), c("going", "next"))
  model <- load_control(branch(endless, pb_node("Abs", "x")), device)
  expect_identical(run_control(model, flag = 0)$y, c(1, 2, 3))
})

test_that("what a loop keeps has as many rows as it took turns", {
  adding <- list(pb_node("Add", c("carry", "x"), "next"), pb_node("Less", c("turn", "one"), "more"))
  for (going in c("going", "more")) {
    nodes <- loop(c("count", "", "x"), adding, c(going, "next", "carry"), c("last", "y"))
    model <- load_control(nodes, outputs = c("last", "y"))
    for (count in c(0, 2, 5)) {
      turns <- if (going == "more") min(count, 2) else count
      expected <- list(last = (turns + 1) * 1:3, y = outer(1:3, seq_len(turns)))
      expect_identical(run_control(model, count = count), expected)
    }
  }
})

test_that("a scan follows its axes and directions, and a body's names are its own", {
  body <- pb_body(pb_node("Add", c("x", "item")), c("y", "y"), c("x", "item"))
  scan <- pb_node(
    "Scan", c("first", "x"), c("last", "y"),
    body = body, num_scan_inputs = 1L, scan_input_axes = I(-1L), scan_input_directions = I(1L),
    scan_output_axes = I(1L), scan_output_directions = I(1L)
  )
  bytes <- pb_model(scan, list(x = c(2, 4)), list(first = pb_tensor(c(0, 100))), c("last", "y"))
  model <- load_bytes(bytes)
  result <- predict(model, rbind(1:4, 5:8))
  sums <- rbind(c(10, 9, 7, 4), c(126, 121, 115, 108))
  expect_identical(result, list(last = sums[, 1L], y = sums))
  expect_true(was_one_replay(model))
  expect_identical(predict(load_bytes(bytes, outputs = "last"), rbind(1:4, 5:8)), result$last)
  expect_refusal(load_bytes(bytes, outputs = "item"), "outputs names")
})

test_on(recording_devices, "random numbers follow set.seed(), and differ by run, node and turn", {
  drawing <- pb_node("RandomUniformLike", "x", "drawn", low = 2, high = 4)
  nodes <- list(
    pb_node("RandomNormal", NULL, "a", shape = I(4000L), mean = 1, scale = 3, seed = 1),
    pb_node("RandomNormalLike", "a", "b"), pb_node("Bernoulli", "chances", "coins"),
    pb_node("Multinomial", "logits", "classes", sample_size = 4000L),
    loop(c("turns", "", "x"), drawing, c("going", "carry", "drawn"), c("", "uniform"))
  )
  weights <- list(
    chances = pb_tensor(rep(0.2, 4000L)), turns = pb_tensor(50L, NULL),
    logits = pb_tensor(c(log(c(1, 3, 0)) + 1000, -Inf, -Inf, 0), 2:3)
  )
  outputs <- c("a", "b", "coins", "classes", "uniform")
  model <- load_bytes(pb_model(nodes, list(x = 2), weights, outputs), onnx_device(device))
  run <- \() onnx_run(model, list(x = 1:2))
  drawn <- withr::with_seed(1L, list(run(), run()))
  expect_identical(withr::with_seed(1L, run()), drawn[[1L]])
  expect_false(any(mapply(identical, drawn[[1L]], drawn[[2L]])))
  with(drawn[[1L]], {
    expect_close(c(mean(a), stats::sd(a), stats::cor(a, b)), c(1, 3, 0), 0.15)
    expect_close(c(mean(coins), colMeans(classes), max(classes[, 1L])), c(0.2, 0.75, 2, 1), 0.03)
    expect_true(all(uniform >= 2, uniform <= 4, !anyDuplicated(c(uniform))))
  })
  model <- load_bytes(pb_model(pb_node("Multinomial", "x"), list(x = 1:2)), onnx_device(device))
  expect_refusal(onnx_run(model, list(x = c(NA, 1))), "a logit that is NaN")
})
