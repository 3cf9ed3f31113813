expect_outcomes <- function(cases, right, ...) {
  skip_if(length(cases) == 0L, "libonnx-testdata is not installed")
  outcomes <- vapply(cases, case_outcome, "", ...)
  expect_identical(names(which(outcomes == "wrong")), character())
  expect_gte(sum(outcomes == "right"), right)
}

test_that("ONNX's node tests are right or refused on the CPU", {
  expect_outcomes(onnx_cases(), 701, "cpu")
})

test_that("they are when their inputs are known at load, too", {
  expect_outcomes(onnx_cases()[c(TRUE, FALSE)], 344, "cpu", as_constants = TRUE)
})

# Each case costs lavapipe a pipeline or two. tools/onnx-cases runs them all.
test_that("every twelfth of them is right or refused on a GPU", {
  skip_without_gpu()
  expect_outcomes(onnx_cases()[c(TRUE, logical(11L))], 55, "vulkan")
})

test_that("ONNX's tests of PyTorch's layers, in opset 6, are right or refused", {
  expect_outcomes(onnx_cases("pytorch-converted"), 81, "cpu")
})

test_that("networks exported by PyTorch give its outputs, for any batch", {
  for (folder in list.files(test_path("fixtures", "onnx"), full.names = TRUE)) {
    expect_identical(case_outcome(folder, "cpu"), "right", label = basename(folder))
  }
})
