# Runs `nodes` on the int64 inputs in `...`, whose `dim` is their ONNX shape.
run_integers <- function(device, nodes, ..., types = NULL, outputs = "y", weights = list()) {
  inputs <- list(...)
  shapes <- lapply(inputs, \(x) dim(x) %||% length(x))
  types <- c(types, vapply(inputs, \(x) 7, 0))
  bytes <- pb_model(nodes, shapes, weights, outputs, types)
  lapply(onnx_run(load_bytes(bytes, onnx_device(device)), inputs), c)
}

# Each of the `cases` is a node without its output, and what that should be.
expect_nodes <- function(device, cases, ...) {
  names <- paste0(vapply(cases, \(case) case[[2L]][[2L]], ""), seq_along(cases))
  nodes <- unname(Map(cases, names, f = function(case, name) {
    node <- case[[2L]]
    node$outputs <- name
    eval(node)
  }))
  expected <- lapply(cases, \(case) as.double(eval(case[[3L]], list(...), environment(case))))
  got <- run_integers(device, nodes, ..., outputs = names)
  expect_identical(got, stats::setNames(expected, names))
}

top <- 2^31 - 1

test_on(recording_devices, "integer arithmetic and comparisons are exact to 2^31", {
  a <- c(top - 3, 2^24 + 1, -2^24 - 1, 7 - top, 2^30 + 1, -5)
  b <- c(3, 2^24, -2^24 - 1, 7, -2^29 - 3, 2^30)
  expect_nodes(device, a = a, b = b, s = c(1, 127, -3, -1, 1, 46341), low = -2^24 - 3, list(
    pb_node("Add", c("a", "b")) ~ a + b, pb_node("Sub", c("a", "b")) ~ a - b,
    pb_node("Mul", c("a", "s")) ~ a * s, pb_node("Div", c("a", "b")) ~ trunc(a / b) + 0,
    pb_node("Mod", c("a", "b")) ~ a %% b,
    pb_node("Mod", c("a", "b"), fmod = 1L) ~ a - trunc(a / b) * b,
    pb_node("Neg", "a") ~ -a, pb_node("Abs", "a") ~ abs(a), pb_node("Sign", "a") ~ sign(a),
    pb_node("Max", c("a", "b", "s")) ~ pmax(a, b, s), pb_node("Min", c("a", "b")) ~ pmin(a, b),
    pb_node("Sum", c("a", "b")) ~ a + b, pb_node("Clip", c("a", "low")) ~ pmax(a, low),
    pb_node("Equal", c("a", "b")) ~ a == b, pb_node("Less", c("b", "a")) ~ b < a,
    pb_node("Greater", c("a", "b")) ~ a > b, pb_node("LessOrEqual", c("a", "b")) ~ a <= b,
    pb_node("GreaterOrEqual", c("b", "a")) ~ b >= a,
    pb_node("Cast", "a", to = 6L) ~ a, pb_node("Cast", "a", to = 9L) ~ a != 0,
    pb_node("Cast", "a", to = 1L) ~ as_single(a)
  ))
})

test_on(recording_devices, "operators that move integers keep them exact", {
  x <- c(top, -top, 2^24 + 1, -2^24 - 3)
  expect_nodes(
    device,
    x = x, square = array(x, c(2, 2)), at = c(-1, 1), two = x[1:2] - c(2, -2), one = 2^25 + 1,
    tuples = array(c(1, 0), c(1, 2)), small = c(-5, 5), keep = c(1, 0, 0, 1), types = c(keep = 9),
    weights = list(pads = pb_tensor(1:0), depth = pb_tensor(2L), known = pb_tensor(16777217L)),
    list(
      pb_node("Identity", "x") ~ x, pb_node("Transpose", "square") ~ x[c(1, 3, 2, 4)],
      pb_node("Concat", c("x", "known"), axis = 0L) ~ c(x, 2^24 + 1),
      pb_node("Pad", c("x", "pads", "one")) ~ c(one, x), pb_node("Pad", c("x", "pads")) ~ c(0, x),
      pb_node("Tile", c("x", "depth")) ~ c(x, x), pb_node("Trilu", "square") ~ replace(x, 3, 0),
      pb_node("Where", c("keep", "x", "known")) ~ ifelse(keep, x, 2^24 + 1),
      pb_node("Gather", c("x", "at")) ~ x[c(4, 2)],
      pb_node("GatherElements", c("x", "at")) ~ x[c(4, 2)],
      pb_node("GatherND", c("square", "tuples")) ~ x[3L],
      pb_node("ScatterElements", c("x", "at", "two")) ~ replace(x, c(4, 2), two),
      pb_node("ScatterElements", c("x", "at", "small"), reduction = "add") ~ x + c(0, 5, 0, -5),
      pb_node("ScatterND", c("square", "tuples", "one")) ~ replace(x, 3, one),
      pb_node("OneHot", c("at", "depth", "two")) ~ two[c(1, 2, 1, 2)]
    )
  )
})

test_on(recording_devices, "an integer that would be rounded or overflow is refused", {
  run <- function(op, ..., to = NULL, types = NULL) {
    node <- if (is.null(to)) pb_node(op, ...names()) else pb_node(op, ...names(), to = to)
    run_integers(device, node, ..., types = types)$y
  }
  expect_refusal(run("Add", a = top, b = 1), "an integer result is outside")
  expect_refusal(run("Sub", a = -top, b = 1), "an integer result is outside")
  expect_refusal(run("Mod", a = top, b = 0), "an integer result is outside")
  expect_refusal(run("Neg", a = -2^31), "input \"a\" must be whole numbers")
  for (op in c("ReduceSum", "ReduceMax", "ArgMax", "Relu")) {
    expect_refusal(run(op, a = c(2^24, 2^24 + 1)), "goes through single precision")
  }
  expect_refusal(run("Pow", a = 2^24 + 1, b = 1), "goes through single precision")
  expect_refusal(run("ReduceSum", a = c(2^24 - 1, 2, -5)), "an integer sum")
  expect_refusal(run("ReduceProd", a = c(4097, 4097)), "an integer result is outside")
  expect_refusal(run("Gather", a = 1:3, b = 2^24 + 1), "an index is outside")
  expect_refusal(run("Cast", a = 2^24 + 1, to = 11L), "goes through single precision")
  expect_refusal(run("Cast", a = 2^24 + 1, to = 7L, types = c(a = 11)), "an integer result")
  expect_refusal(run("Cast", a = 2^31, to = 7L, types = c(a = 1)), "an integer result")
  expect_refusal(run("Cast", a = 2^24 + 1, to = 5L), "outside -32768..32767")
  expect_identical(run("Cast", a = c(2^30, -2.5), to = 7L, types = c(a = 1)), c(2^30, -2))
})
