# Writes the ONNX parser's fuzzing corpus, and the help pages' model. Run it from the root.
source("tests/testthat/helper-onnx.R")
identity_of <- function(weight) pb_model(pb_node("Identity", "w"), weights = list(w = weight))
types <- c(1:7, 9:13)
widths <- c(4, 1, 1, 2, 2, 4, 8, 1, 2, 8, 4, 8)
raw_weights <- Map(\(type, bytes) pb_tensor(as.raw(1:bytes * 15), 2, type), types, 2 * widths)
names(raw_weights) <- types
corpus <- list(
  attributes = pb_model(
    list(
      pb_node("Constant", NULL, "c", value = pb_tensor(c(1, 2))),
      pb_node("Op", c("x", "c"), f = 0.5, i = -1L, s = "a", ints = 1:2, strings = c("a", "b"))
    ),
    list(x = c(NA, 2))
  ),
  raw = pb_model(list(), weights = raw_weights, outputs = "1"),
  listed = identity_of(pb_tensor(c(15360, 1), type = 10)),
  packed = identity_of(c(pb(1, as.raw(2)), pb(2, 1), pb(4, f32_bytes(1:2)))),
  external = identity_of(pb_tensor(1:2, external = c(location = "raw", offset = 4, length = 16))),
  climbing = identity_of(pb_tensor(1:2, external = c(location = "../onnx/raw"))),
  nibbles = identity_of(pb_tensor(as.raw(c(0x8f, 7)), 3, type = 22)),
  strings = identity_of(pb_tensor(c("a", "b"), type = 8)),
  branch = pb_model(pb_node("If", "x", then_branch = pb_body(list(), "1", "x", raw_weights[1L]))),
  oversized = identity_of(pb_tensor(1, c(2^31, 2^31))),
  truncated = utils::head(identity_of(pb_tensor(1:4)), -12L)
)
for (name in names(corpus)) writeBin(corpus[[name]], file.path("tests/fuzz/corpus/onnx", name))

linear <- pb_model(
  list(pb_node("Gemm", c("x", "weight", "bias"), "sum"), pb_node("Relu", "sum")),
  list(x = c(NA, 3)),
  list(weight = pb_tensor(c(1, 0, 1, 1, 1, -1), c(3, 2)), bias = pb_tensor(c(0, 0.5)))
)
writeBin(linear, "inst/extdata/linear.onnx")
