# ONNX's own test cases, from Debian's libonnx-testdata. tools/onnx-cases uses this too.

onnx_cases <- function(suite = "node") {
  folder <- file.path(Sys.getenv("ONNX_TEST_DATA", "/usr/share/libonnx-testdata/data"), suite)
  folders <- list.files(folder, full.names = TRUE)
  stats::setNames(folders, basename(folders))
}

case_tensors <- function(folder, kind) {
  files <- list.files(file.path(folder, "test_data_set_0"), kind, full.names = TRUE)
  lapply(files[order(nchar(files), files)], \(file) .Call(ffi_onnx_read, file, folder, TRUE))
}

# The tolerances are those of ONNX's own runner, but for f32's error in sums that cancel.
is_expected <- function(output, expected) {
  slack <- 1e-5 + 1e-3 * abs(expected$data) * !is_whole_type(onnx_type(expected$type))
  identical(output$shape, expected$shape) && length(output$data) == length(expected$data) &&
    isTRUE(if (is.character(output$data)) {
      identical(output$data, expected$strings)
    } else {
      all(ifelse(
        is.finite(expected$data), abs(output$data - expected$data) <= slack,
        paste(output$data) == paste(expected$data)
      ))
    })
}

# Cases whose numbers cannot judge us. onnxruntime disagrees with the first two kinds, as we do; the
# second wraps around where the standard says to saturate. The third holds NumPy's random numbers.
unjudged_cases <- paste(
  "resize_downsample_scales_(linear|cubic)_align_corners$", "qlinearmatmul_.D_int8", "bernoulli",
  sep = "|"
)

# "right", "wrong", "unjudged", or "refused: " and why. With `as_constants` nothing is recorded and
# small inputs stay on the host, so that the case tests what is computed while a model is built.
case_outcome <- function(folder, device, as_constants = FALSE) {
  tryCatch(ggmlR_error = \(error) paste("refused:", conditionMessage(error)), {
    session <- onnx_session(onnx_load(file.path(folder, "model.onnx"), device))
    inputs <- stats::setNames(case_tensors(folder, "input"), names(session$graph$inputs))
    shapes <- lapply(inputs, \(x) x$shape)
    inputs <- lapply(inputs, \(x) if (length(x$strings) > 0L) x$strings else x$data)
    inputs <- in_input_order(inputs, session$graph, "inputs")
    outputs <- run_session(session, inputs, shapes, records = !as_constants)
    expected <- case_tensors(folder, "output")
    is_right <- length(outputs) == length(expected) && all(mapply(is_expected, outputs, expected))
    if (grepl(unjudged_cases, basename(folder))) "unjudged" else if (is_right) "right" else "wrong"
  })
}
