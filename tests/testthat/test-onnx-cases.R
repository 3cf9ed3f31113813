expect_outcomes <- function(cases, right, ...) {
  skip_if(length(cases) == 0L, "libonnx-testdata is not installed")
  outcomes <- vapply(cases, case_outcome, "", ...)
  expect_identical(names(which(outcomes == "wrong")), character())
  expect_gte(sum(outcomes == "right"), right)
}

every <- function(step, cases) cases[seq_along(cases) %% step == 1L]

test_that("ONNX's node tests are right or refused on the CPU", {
  expect_outcomes(onnx_cases(), 806, "cpu")
})

test_that("they are when their inputs are known at load, too", {
  expect_outcomes(every(2L, onnx_cases()), 406, "cpu", as_constants = TRUE)
})

# Each case costs lavapipe a pipeline or two. tools/onnx-cases runs them all.
test_that("every twelfth of them is right or refused on a GPU", {
  skip_without_gpu()
  expect_outcomes(every(12L, onnx_cases()), 55, "vulkan")
})

test_that("ONNX's tests of PyTorch's layers and operators, in opset 6, are right or refused", {
  expect_outcomes(onnx_cases("pytorch-converted"), 82, "cpu")
  expect_outcomes(onnx_cases("pytorch-operator"), 30, "cpu")
})

test_that("models that other tools exported give the outputs of PyTorch or onnxruntime", {
  for (folder in list.files(test_path("fixtures", "onnx"), full.names = TRUE)) {
    expect_identical(case_outcome(folder, "cpu"), "right", label = basename(folder))
  }
})

test_that("a cap on attention's scores leaves hidden keys hidden", {
  node <- pb_node("Attention", c("x", "x", "x", "mask"), softcap = 0.5)
  model <- load_bytes(pb_model(node, list(x = c(1, 1, 2, 1), mask = c(2, 2)), opset = 23))
  for (hidden in c(-Inf, -3e38, -1e4)) {
    result <- onnx_run(model, list(x = c(2, 3), mask = c(hidden, 0, 0, hidden)))
    expect_identical(c(result$y), c(3, 2))
  }
})

test_that("the remainder of floats is exact, and align_corners follows the result's size", {
  x <- as_single(c(1.37, -2.9, 0.4) * 1e5)
  bytes <- pb_model(pb_node("Mod", c("x", "w"), fmod = 1L), list(x = 3), list(w = pb_tensor(0.3)))
  exact <- x - trunc(x / as_single(0.3)) * as_single(0.3)
  expect_identical(onnx_run(load_bytes(bytes), list(x = x))$y, exact)
  node <- pb_node(
    "Resize", c("x", "", "w"), mode = "linear", coordinate_transformation_mode = "align_corners"
  )
  model <- load_bytes(pb_model(node, list(x = 5), list(w = pb_tensor(1.5))))
  expect_close(onnx_run(model, list(x = 1:5))$y, seq(1, 5, length.out = 7L), 1e-6)
})

test_that("operators and settings that those tests lack match plain R", {
  x <- matrix(c(-2, 0.5, 1, 3, 0, -1, 2, 4), 4) # ONNX's [2, 4]
  weights <- list(scale = pb_tensor(c(1, 2, 3, 4)), pads = pb_tensor(c(0L, 1L, 0L, 2L)))
  by_columns <- function(values) rep(values, each = 4L)
  cases <- list(
    list(pb_node("Gelu", "x"), x * stats::pnorm(x)),
    list(
      pb_node("Gelu", "x", approximate = "tanh"),
      x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
    ),
    list(pb_node("Mish", "x"), x * tanh(log1p(exp(x)))),
    list(pb_node("SiLU", "x"), x * stats::plogis(x)),
    list(pb_node("Swish", "x", alpha = 2), x * stats::plogis(2 * x)),
    list(pb_node("LpNormalization", "x", p = 1L), x / by_columns(colSums(abs(x)))),
    list(
      pb_node("RMSNormalization", c("x", "scale"), epsilon = 0),
      x / by_columns(sqrt(colMeans(x^2))) * 1:4
    ),
    list(
      pb_node("GroupNormalization", c("x", "scale", "scale"), num_groups = 2L, epsilon = 0),
      sign(x - x[c(2, 1, 4, 3), ]) * 1:4 + 1:4
    ),
    list(pb_node("Pad", c("x", "pads"), mode = "wrap"), x[c(4, 1:4, 1:2), ]),
    list(pb_node("Einsum", rep("x", 3L), equation = "ij,kj,kl"), x %*% crossprod(x))
  )
  for (case in cases) {
    model <- load_bytes(pb_model(case[[1L]], list(x = c(2, 4)), weights, opset = 24))
    expect_close(onnx_run(model, list(x = x))$y, case[[2L]], 1e-5)
  }
})
