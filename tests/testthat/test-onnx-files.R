weight_model <- function(weight) pb_model(pb_node("Identity", "w"), weights = list(w = weight))

weight_in <- function(bytes, ...) onnx_run(load_bytes(bytes, ...), list())$y

test_that("every element type is read, raw or listed", {
  bytes <- as.raw(c(0xfe, rep(0xff, 7L)))
  cases <- list(
    list(pb_tensor(bytes[1:2], 2, type = 2), c(254, 255)),
    list(pb_tensor(bytes[1:2], 2, type = 3), c(-2, -1)),
    list(pb_tensor(bytes[1:2], 1, type = 4), 65534),
    list(pb_tensor(bytes[1:4], 1, type = 6), -2),
    list(pb_tensor(bytes, 1, type = 7), -2),
    list(pb_tensor(bytes[1:4], 1, type = 12), 2^32 - 2),
    list(pb_tensor(writeBin(pi, raw(), endian = "little"), 1, type = 11), pi),
    list(pb_tensor(c(0x3c00, 0xc100), type = 10), c(1, -2.5)),
    list(pb_tensor(c(-3, 2^40 + 1), type = 7), c(-3, 2^40 + 1)),
    list(pb_tensor(as.raw(c(0x8f, 7)), 3, type = 22), c(-1, -8, 7)),
    list(pb_tensor(c(0x8f, 7), 3, type = 21), c(15, 8, 7)),
    list(pb_tensor(as.raw(0xe4), 4, type = 26), c(0, 1, -2, -1)),
    list(pb_tensor(c("b", "", "b"), type = 8), c("b", "", "b")),
    list(c(pb(1, as.raw(2)), pb(2, 1), pb(4, f32_bytes(c(0.5, -1)))), c(0.5, -1))
  )
  for (case in cases) expect_identical(weight_in(weight_model(case[[1L]])), case[[2L]])
})

test_that("a damaged file is refused with the cause", {
  good <- weight_model(pb_tensor(1:4))
  cases <- list(
    "holds no ONNX graph" = raw(),
    "Protocol Buffers" = charToRaw("not a model"),
    "past the end" = good[1:30],
    "past the end" = c(as.raw(0x3a), pb_varint(2^52)),
    "more than 64 bits" = as.raw(rep(0xff, 12L)),
    "wrong type" = c(good, pb(7, 1)),
    "is not text" = c(good, pb(2, as.raw(c(65, 0)))),
    "not in UTF-8" = c(good, pb(2, as.raw(0xff))),
    "messages and strings" = pb(7, rep(as.raw(c(0x0a, 0)), 2^21 + 1)),
    "not the 5 values" = weight_model(pb_tensor(c(1, 2), 5)),
    "not the 1000000000 values" = weight_model(pb_tensor(1:2, 1e9)),
    "negative or too large" = weight_model(pb_tensor(1, c(2^31, 2^31))),
    "negative or too large" = weight_model(pb_tensor(1, -1)),
    "not the 3 values" = weight_model(pb_tensor(as.raw(1), 3, type = 22)),
    "not the 2 values" = weight_model(pb_tensor(as.raw(1:2), type = 8)),
    "nested more than 64" = pb_model(Reduce(init = list(), x = 1:22, function(inner, depth) {
      pb_node("If", "x", then_branch = pb_body(inner, "y"))
    })),
    "more than 16 axes" = weight_model(pb_tensor(1, rep(1, 17L)))
  )
  for (i in seq_along(cases)) {
    cause <- names(cases)[i]
    expect_refusal(load_bytes(cases[[i]]), "failed to load", cause, class = "ggmlR_error_file")
  }
  expect_refusal(onnx_load(tempfile()), "No such file")
  expect_refusal(onnx_load(tempdir()), "not a regular file")
})

test_that("external data is read from the model's folder, and from nowhere else", {
  outside <- withr::local_tempdir()
  folder <- file.path(outside, "a model")
  dir.create(file.path(folder, "below"), recursive = TRUE)
  dir.create(sibling <- paste0(folder, "2"))
  for (place in c(outside, sibling, file.path(folder, "below"))) {
    writeBin(f32_bytes(1:4), file.path(place, "data"))
  }
  stored_at <- function(location, ...) pb_tensor(c(0, 0), external = c(location = location, ...))
  read <- function(...) weight_in(weight_model(stored_at(...)), folder = folder)
  expect_identical(read("below/data"), c(1, 2))
  expect_identical(read("./below/data", offset = 8, length = 8), c(3, 4))
  escapes <- c("../data", "below/../../data", file.path(outside, "data"), "..\\data", "C:data")
  if (.Platform$OS.type == "unix") {
    file.symlink(c(file.path(outside, "data"), sibling), file.path(folder, c("link", "door")))
    escapes <- c(escapes, "link", "door/data")
  }
  for (location in escapes) expect_refusal(read(location), "must lie inside the model's folder")
  expect_refusal(read("absent"), "no such file")
  expect_refusal(read("below"), "not a regular file")
  expect_refusal(read("below/data", offset = 12), "too short")
  expect_refusal(read("below/data", offset = -1), "not a number of bytes")
  expect_refusal(read("below/data", length = 4), "not that of the tensor's shape")
  weights <- stats::setNames(rep(list(stored_at("below/data")), 9L), c("y", 1:8))
  expect_refusal(load_bytes(pb_model(list(), weights = weights), folder = folder), "4 times over")

  # Files whose names differ only at the end are counted apart, whatever the length of the name.
  for (stem in strrep("w", 1:8)) {
    names <- paste0(stem, 1:9)
    file.copy(file.path(outside, "data"), file.path(folder, names))
    weights <- stats::setNames(lapply(names, stored_at), c("y", 1:8))
    expect_silent(load_bytes(pb_model(list(), weights = weights), folder = folder))
  }
})

test_that("a path may have a tilde, spaces and letters beyond ASCII", {
  home <- withr::local_tempdir()
  name <- if (l10n_info()$`UTF-8`) "mod\u00e8le 1.onnx" else "model 1.onnx"
  writeBin(weight_model(pb_tensor(7)), file.path(home, name))
  run <- function(name) onnx_run(onnx_load(file.path("~", name), "cpu"), list())$y
  expect_identical(in_new_process(run, name, variables = c(HOME = home, R_USER = home)), 7)
})

test_that("a graph that cannot run is refused at load, with the cause", {
  x <- list(x = c(1, 1, 4))
  weights <- lapply(FUN = pb_tensor, list(
    vast = c(1000000L, 1000000L), zero = 0L, one = 1L, most = 16000000L, half = 0.5,
    flat = c(1L, 1L, 1000000000L)
  ))
  ranges <- lapply(c("y", 1:20), pb_node, op = "Range", inputs = c("zero", "most", "one"))
  determinant <- pb_node("Det", "x")
  cases <- list(
    "unsupported operators: DFT, Det, com.example.Relu" = list(
      pb_node("DFT", "x", "a"), pb_node("If", "a", "b", then_branch = pb_body(determinant, "y")),
      pb_node("Relu", "b", domain = "com.example")
    ),
    "\"y\" is read before" = list(pb_node("Relu", "y", "a"), pb_node("Relu", "a")),
    "\"y\" is read before" = pb_node("Relu", "y"),
    "\"y\" is read before" = pb_node("Relu", "x", "z"),
    "\"x\" is defined twice" = pb_node("Relu", "x", c("x", "y")),
    "node 1 (Relu): the attribute \"leak\"" = pb_node("Relu", "x", leak = 0.1),
    "node 1 (Add): its input or attribute \"a\" is missing" = pb_node("Add", c("", "x")),
    "node 1 (Cast): its input or attribute \"to\" is missing" = pb_node("Cast", "x"),
    "node 1 (Shape): it has too many inputs" = pb_node("Shape", rep("x", 4L)),
    "zero point must be an integer" = pb_node("QuantizeLinear", c("x", "half", "half")),
    "casts to and from strings" = pb_node("Cast", "x", to = 8L),
    "node 2 (Neg): its input 1 cannot be a sequence" = list(
      pb_node("SequenceConstruct", "x", "a"), pb_node("Neg", "a")
    ),
    "an output is a sequence" = pb_node("SequenceConstruct", "x"),
    "node 2 (Neg): the attribute \"leak\"" = list(
      pb_node("NonZero", "x", "a"), pb_node("Neg", "a", leak = 0.1)
    ),
    "not distinct axes" = pb_node("Softmax", "x", axis = 3L),
    "2^30 elements" = pb_node("ConstantOfShape", "vast"),
    "2^30 elements" = pb_node("Expand", c("zero", "vast")),
    "2^30 elements" = pb_node("Tile", c("x", "flat")),
    "far more constants" = ranges,
    "far more constants" = pb_node("MaxPool", "x", kernel_shape = I(1e8), pads = c(1e8, 1e8))
  )
  for (i in seq_along(cases)) {
    bytes <- pb_model(cases[[i]], x, weights)
    expect_refusal(load_bytes(bytes), "failed to build", names(cases)[i])
  }
  expect_refusal(load_bytes(pb_model(pb_node("Relu", "x"), x, opset = 99)), "opset must be")
  expect_refusal(load_bytes(pb_model(pb_node("Relu", "x"), list(x = c(1e6, 1e6)))), "2^30")
})
