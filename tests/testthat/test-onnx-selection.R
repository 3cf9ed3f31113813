test_on(recording_devices, "sizes follow the data from run to run, after a recorded first stage", {
  nodes <- list(
    pb_node("Relu", "x", "positive"), pb_node("NonZero", "positive", "found"),
    pb_node("Shape", "found", "k", start = 1L), pb_node("Neg", "x", "negated"),
    pb_node("TopK", c("negated", "k"), c("y", "order"), largest = 0L)
  )
  bytes <- pb_model(nodes, list(x = 2000), outputs = c("y", "found", "positive"))
  model <- load_bytes(bytes, onnx_device(device))
  for (limit in c(1000, 2000, 1997)) {
    x <- sample(2000L) - limit
    result <- lapply(onnx_run(model, list(x = x)), c)
    expected <- list(y = sort(-x[x > 0]), found = which(x > 0) - 1, positive = pmax(x, 0))
    expect_identical(result, expected)
  }
  expect_identical(onnx_session(model)$programs[[1L]]$waiting, c(2L, 3L, 5L))
})

test_that("the largest int64 slices to the end, even after other operators", {
  nodes <- list(pb_node("Identity", "end", "ends"), pb_node("Slice", c("x", "one", "ends")))
  bytes <- pb_model(nodes, list(x = 3, end = 1), list(one = pb_tensor(1L)), types = c(end = 7))
  expect_identical(onnx_run(load_bytes(bytes), list(x = 1:3, end = 2^63))$y, c(2, 3))
})

test_that("operators take an empty selection, and give the shape that they would for one row", {
  weights <- lapply(FUN = pb_tensor, list(
    two = c(1, 2), zero = 0L, one = 1L, twice = c(1, 1, 2, 2), flat = c(0L, 32L),
    pads = c(0L, 0L, 1L, 0L, 0L, 0L, 1L, 0L), half = 0.5, repeats = c(1L, 2L, 1L, 1L)
  ))
  weights$filter <- pb_tensor(rep(1, 4L), c(2, 2, 1, 1))
  weights$matrix <- pb_tensor(rep(1, 12L), c(4, 3))
  weights$bytes <- pb_tensor(rep(1, 12L), c(4, 3), type = 3)
  weights$byte_filter <- pb_tensor(rep(1, 4L), c(2, 2, 1, 1), type = 3)
  cases <- alist(
    Conv("filter"), ConvTranspose("filter"), MaxPool(kernel_shape = 2:3), MatMul("matrix"),
    AveragePool(kernel_shape = 2:3), GlobalAveragePool(), GlobalMaxPool(), Resize("", "twice"),
    Resize("", "twice", mode = "linear"), BatchNormalization("two", "two", "two", "two"),
    InstanceNormalization("two", "two"), LayerNormalization("half"), LRN(size = 1L), Softmax(),
    LogSoftmax(axis = 1L), Softmax(axis = 0L), Hardmax(), Sigmoid(), Gelu(), Clip("half"),
    Pad("pads"), Pad("pads", mode = "edge"), ArgMax(axis = 1L), TopK("one"), CumSum("one"),
    ReduceSum("one"), ReduceMax(axes = I(1L)), ReduceMean(axes = I(1L)), ReduceProd(axes = I(1L)),
    ReduceLogSumExp(axes = I(1L)), Transpose(perm = c(0L, 2L, 3L, 1L)), Reshape("flat"), Flatten(),
    Gather("one", axis = 1L), Slice("zero", "one", "one"), Concat("rows", axis = 1L), Trilu(),
    Tile("repeats"), Cast(to = 7L), GatherElements("indices", axis = 1L), MatMul("rows"),
    ScatterElements("indices", "rows", axis = 1L, reduction = "add"), Attention("rows", "rows"),
    Einsum("rows", equation = "abij,abkj->aik"), SpaceToDepth(blocksize = 2L),
    DynamicQuantizeLinear(), MatMulInteger(from = "quantized", "bytes"),
    ConvInteger(from = "quantized", "byte_filter"), DequantizeLinear(from = "quantized", "half")
  )
  first <- list(
    pb_node("Compress", c("x", "keep"), "rows", axis = 0L),
    pb_node("Cast", "rows", "indices", to = 7L),
    pb_node("QuantizeLinear", c("rows", "half"), "quantized", block_size = 0L)
  )
  for (case in cases) {
    given <- lapply(as.list(case)[-1L], eval)
    is_input <- !nzchar(names(given) %||% character(length(given)))
    inputs <- c(given$from %||% "rows", unlist(given[is_input]))
    attributes <- given[setdiff(names(given), c("", "from"))]
    node <- do.call(pb_node, c(list(as.character(case[[1L]]), inputs), attributes))
    shapes <- list(x = c(1, 2, 4, 4), keep = 1)
    model <- load_bytes(pb_model(c(first, list(node)), shapes, weights, types = c(keep = 9)))
    shape_for <- function(keep) {
      run_session(onnx_session(model), list(x = numeric(32L), keep = keep), shapes)$y$shape
    }
    expect_identical(shape_for(0), c(0, shape_for(1)[-1L]), label = deparse1(case))
  }
})

test_that("reductions over an empty selection give their identities", {
  expected <- c(ReduceSum = 0, ReduceProd = 1, ReduceMax = -Inf, ReduceLogSumExp = -Inf)
  nodes <- lapply(names(expected), \(op) pb_node(op, "some", op))
  nodes <- c(list(pb_node("Compress", c("x", "x"), "some")), nodes)
  model <- load_bytes(pb_model(nodes, list(x = 2), outputs = names(expected)))
  expect_identical(unlist(onnx_run(model, list(x = c(0, 0)))), expected)
})

test_that("NonMaxSuppression has strict limits, prefers the first of equals, and may keep none", {
  inputs <- list(boxes = c(1, 4, 4), scores = c(1, 1, 4), most = 1, overlap = 1, score = 1)
  run <- function(names, ...) {
    model <- load_bytes(pb_model(pb_node("NonMaxSuppression", names), inputs, types = c(most = 7)))
    boxes <- c(0, 0, 1, 2, 1, 1, 0, 0, 5, 5, 6, 6, 0, 0, 1, 2)
    onnx_run(model, list(boxes = boxes, scores = c(0.7, 0.7, 0.3, 0.7), most = 9, ...))$y
  }
  expect_identical(run(names(inputs), overlap = 0.5, score = 0.3), rbind(0, 0, c(0, 1)))
  omitted <- replace(names(inputs), 4:5, "")
  expect_identical(run(omitted, overlap = 1, score = 1), rbind(0, 0, c(0, 2)))
  expect_identical(dim(run(names(inputs)[1:2], overlap = 0, score = 0)), c(3L, 0L))
})

test_that("RoiAlign gives 0 for a box without area, unless the samples are counted out", {
  inputs <- list(x = c(1, 1, 4, 4), boxes = c(3, 4), images = 3)
  run <- function(...) {
    node <- pb_node("RoiAlign", names(inputs), ...)
    model <- load_bytes(pb_model(node, inputs, types = c(images = 7)))
    boxes <- c(1, 1, 3, 3, 2, 1, 2, 3, 1, 3, 3, 1)
    c(onnx_run(model, list(x = rep(5, 16), boxes = boxes, images = numeric(3)))$y)
  }
  expect_identical(run(), c(5, 0, 0))
  expect_identical(run(sampling_ratio = 2), c(5, 5, 5))
})
