linear_weight <- matrix(c(1, 0, 2, -1, 0.5, 3), 3)

linear_model <- function(batch = NA, ...) {
  nodes <- list(pb_node("Gemm", c("x", "w", ""), "sum", transB = 1L), pb_node("Relu", "sum"))
  load_bytes(pb_model(nodes, list(x = c(batch, 3)), list(w = pb_tensor(linear_weight, 2:3))), ...)
}

kernels_of <- function(model) {
  sum(recording_costs(environment(onnx_session(model)$programs[[1L]]$replay))["kernels", ])
}

test_that("a model describes itself", {
  model <- linear_model(dtype = "fp16")
  expect_identical(onnx_summary(model), list(
    ir_version = 8L, opset_version = 17L, producer = "tests", graph_name = "net", n_nodes = 2L,
    n_initializers = 1L, ops = c("Gemm", "Relu")
  ))
  expect_prints(model, paste0(
    "ONNX Model: net\n  Producer: tests\n  IR version: 8\n  Opset: 17\n  Nodes: 2\n  Weights: 1\n",
    "  Weight dtype: F16\n  Ops: Gemm, Relu"
  ))
  expect_identical(onnx_inputs(model), list(x = c(-1L, 3L)))
  expect_identical(onnx_device_info(model)$backends, "CPU")
  expect_identical(onnx_graph_info(model)$inputs, list(c("x", "w", ""), "sum"))
  expect_identical(onnx_graph_info(model, producer_of = "sum")$op_type, "Gemm")
  expect_identical(onnx_graph_info(model, consumer_of = "sum")$output, "y")
  expect_identical(nrow(onnx_graph_info(model, "y", "x")), 0L)
})

test_on(recording_devices, "a model runs any batch, through a switch of device and a save", {
  model <- linear_model(device = onnx_device(device), n_threads = 2L)
  local_threads(1L)
  x <- matrix(stats::rnorm(15), 5)
  expected <- pmax(x %*% linear_weight, 0)
  expect_close(onnx_run(model, list(x = t(x)))$y, t(expected))
  expect_null(dim(onnx_run(model, list(x = 1:3))$y))
  ag_device("cpu")
  for (each in list(model, unserialize(serialize(model, NULL)))) {
    expect_close(predict(each, x, batch_size = 2), expected, 2e-5)
  }
  expect_true(is_double_precision() && ggml_get_n_threads() == 1L)
  expect_identical(onnx_device_info(model)$gpu_ops, 2L * (device == "gpu"))
})

test_that("a GPU can keep weights in half precision", {
  skip_without_gpu()
  weights <- list(w = pb_tensor(rep(1 + 2^-12, 256L), c(256, 1)))
  bytes <- pb_model(pb_node("MatMul", c("x", "w")), list(x = c(1, 256)), weights)
  x <- list(x = c(1e5 + 1, numeric(255L)))
  expect_identical(onnx_run(load_bytes(bytes, "vulkan", dtype = "f16"), x)$y, 1e5 + 1)
  expect_gt(onnx_run(load_bytes(bytes, "vulkan"), x)$y, 1e5 + 20)
})

test_that("what is known at load stays out of the replay, and is uploaded once", {
  statistics <- lapply(list(scale = 2:3, bias = 0:1, mean = 1:2, variance = c(4, 1)), as.double)
  weights <- lapply(statistics, pb_tensor)
  weights$w <- pb_tensor(c(1, 2, 3, 4), c(2, 1, 2))
  model <- load_bytes(pb_model(inputs = list(x = c(NA, 1, 2)), weights = weights, list(
    pb_node("Conv", c("x", "w"), "a"),
    pb_node("BatchNormalization", c("a", names(statistics)), "b", epsilon = 0),
    pb_node("Shape", "b", "shape", end = 2L),
    pb_node("Reshape", c("b", "shape"))
  )))
  expect_close(predict(model, rbind(c(1, 1), c(0, 1))), rbind(c(2, 16), c(1, 7)), 1e-6)
  expect_identical(kernels_of(model), 1) # the convolution, with its bias
  session <- onnx_session(model)
  inputs <- list(new_value(c(1, 1, 2), "float", 1:2))
  expect_length(with_place("f32", lower_in_session(session, inputs))$weights, 0L)
})

test_that("a normalization is folded into a weight of over a million numbers", {
  nodes <- list(
    pb_node("Conv", c("x", "w"), "a"), pb_node("BatchNormalization", c("a", rep("s", 4L)))
  )
  weights <- list(w = pb_tensor(rep(1, 2^20 + 2), c(2, 2^19 + 1, 1)), s = pb_tensor(c(1, 4)))
  model <- load_bytes(pb_model(nodes, list(x = c(1, 2^19 + 1, 1)), weights))
  expect_close(onnx_run(model, list(x = c(5, numeric(2^19))))$y, c(5, 6), 1e-4)
})

test_that("an input that decides a shape is followed when it changes", {
  inputs <- list(x = 12, shape = 2)
  model <- load_bytes(pb_model(pb_node("Reshape", names(inputs)), inputs, types = c(shape = 7)))
  for (rows in c(2, 3, 4, 6, 2, -2:-8, 3)) {
    given <- list(x = 1:12, shape = c(rows, -1))
    y <- tryCatch(onnx_run(model, given)$y, ggmlR_error = \(error) NULL)
    expect_identical(y, if (rows > 0) matrix(as.double(1:12), ncol = rows))
  }
})

test_on(recording_devices, "integers are exact or refused, and so are indices", {
  run <- function(op, a, b, type = 7) {
    inputs <- list(a = length(a), b = length(b))
    bytes <- pb_model(pb_node(op, c("a", "b")), inputs, types = c(a = type, b = type))
    onnx_run(load_bytes(bytes, onnx_device(device)), list(a = a, b = b))$y
  }
  a <- c(2^24 - 1, 49, -49, 6, -7)
  b <- c(3, 49, 7, -3, 2)
  expect_identical(run("Div", a, b), trunc(a / b))
  expect_identical(run("Mul", 4095, 4097), 2^24 - 1)
  expect_refusal(run("Mul", 46341, 46341), "node 1 (Mul): an integer result is outside")
  expect_refusal(run("Mul", 16, 16, type = 2), "outside 0..255")
  expect_refusal(run("Mul", 2^31, 0), "input \"a\" must be whole numbers")
  expect_refusal(run("Mul", 1, 0.5), "input \"b\" must be whole numbers")
  expect_refusal(run("Div", 1, 0), "an integer result")
  expect_identical(run("Gather", 4:6, c(-1, 0)), c(6, 4))
  expect_refusal(run("Gather", 4:6, 3), "an index is outside -3..2")
})

test_that("predict() cuts samples into a fixed batch, and keeps ONNX's order of axes", {
  nodes <- list(pb_node("Sub", c("a", "b")), pb_node("Transpose", "y", "z", perm = c(0, 2, 1)))
  model <- load_bytes(pb_model(nodes, list(a = 2:4, b = c(2, 1, 4)), outputs = c("y", "z")))
  a <- array(as.double(1:60), c(5, 3, 4))
  b <- matrix(1:20, 5)
  y <- sweep(a, c(1, 3), b)
  expect_identical(predict(model, list(b = b, a = a)), list(y = y, z = aperm(y, c(1, 3, 2))))
  expect_identical(predict(model, list(a = c(a), b = as.data.frame(b)))$y, y)
  expect_warning(predict(model, list(a = a, b = b), batch_size = 5), "fixed batch size")
  expect_refusal(predict(model, a), "pass a named list")
  expect_refusal(predict(model, list(a, b)), "must be named")
  expect_refusal(predict(model, list(a = a)), "Missing input: \"b\"")
  expect_refusal(predict(model, list(a = a, b = b[-1L, ])), "disagree on sample count")
  expect_refusal(predict(model, list(a = aperm(a, c(1, 3, 2)), b = b)), "samples of [3, 4]")
  expect_refusal(predict(linear_model(), matrix(0, 0, 3)), "No samples")
  uneven <- load_bytes(pb_model(nodes[1L], list(a = 2, b = 1)))
  expect_refusal(predict(uneven, list(a = 1, b = 1)), "disagree on batch size")
  total <- load_bytes(pb_model(pb_node("ReduceSum", "x"), list(x = 2)))
  expect_identical(predict(total, 1:2), 3)
  expect_refusal(predict(total, 1:3), "no first axis of samples")
})

test_that("predict() gives a constant once, and takes inputs from a data frame's columns", {
  inputs <- list(a = c(NA, 1), b = c(NA, 1))
  weights <- list(version = pb_tensor(3))
  bytes <- pb_model(pb_node("Sub", c("a", "b")), inputs, weights, c("version", "y"))
  result <- predict(load_bytes(bytes), data.frame(other = "x", b = 1:5, a = 9), batch_size = 2)
  expect_identical(result, list(version = 3, y = cbind(9 - 1:5)))
})

test_that("only the batch may be dynamic, and input_shapes fixes any axis", {
  bytes <- pb_model(pb_node("Relu", "x"), list(x = c(NA, NA, 2)))
  expect_refusal(load_bytes(bytes), "\"x\" has a dynamic shape", "input_shapes")
  expect_identical(onnx_inputs(load_bytes(bytes, input_shapes = list(x = 4:2))), list(x = 4:2))
  expect_refusal(load_bytes(bytes, input_shapes = list(x = 1:3)), "must fit [NA, NA, 2]")
  expect_refusal(load_bytes(bytes, input_shapes = list(z = 1)), "names \"z\"")
})

test_that("any values can be the outputs, and what they do not need is no obstacle", {
  nodes <- list(
    pb_node("Neg", "x", "a"), pb_node("Unheard", c("a", "other", "w"), "b"), pb_node("Abs", "a")
  )
  inputs <- list(x = c(NA, 2), other = c(NA, NA))
  bytes <- pb_model(nodes, inputs, list(w = pb_tensor(1)), c("b", "y"))
  expect_refusal(load_bytes(bytes), "Unheard")
  model <- load_bytes(bytes, outputs = c("y", "a"))
  expect_identical(c(model$ops, model$n_weights), c("Neg", "Abs", "0"))
  expect_identical(onnx_run(model, list(x = 1:2, other = 0)), list(y = c(1, 2), a = c(-1, -2)))
  expect_identical(predict(load_bytes(bytes, outputs = "a"), diag(2)), -diag(2))
  expect_refusal(load_bytes(bytes, outputs = "z"), "outputs names \"z\"", "\"b\", \"y\"")
  expect_refusal(load_bytes(bytes, outputs = c("a", "a")), "outputs must be distinct names")
})

test_that("bad arguments are refused", {
  model <- linear_model(2)
  expect_refusal(onnx_run(model, list(x = 1:5)), "5 values, which do not fill [2, 3]")
  expect_refusal(onnx_run(model, list(x = 1:6, z = 1)), "inference failed: \"z\"")
  expect_refusal(onnx_run(model, list(x = factor(1:6))), "factor")
  expect_refusal(onnx_run(model, 1:6), "must be a list")
  expect_warning(predict(model, 1:6, batchsize = 3), "batchsize")
  expect_refusal(onnx_inputs(list()), "a model from onnx_load()")
  expect_refusal(onnx_run(replace(model, "ptr", 1), list()), "model$ptr")
  expect_refusal(linear_model(device = "cuda"), "device should be one of")
  expect_refusal(linear_model(dtype = "int8"), "dtype should be one of")
  expect_refusal(linear_model(n_threads = 0), "n_threads")
  expect_refusal(linear_model(input_shapes = list(1)), "input_shapes")
  expect_identical(onnx_inputs(linear_model(2, input_shapes = numeric())), onnx_inputs(model))
})
