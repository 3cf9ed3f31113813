library(testthat)
library(ggmlR)

# On CRAN: a quick file for each part of the package, in one process.
quick <- c(
  "ag-capture-training", "engine-ops", "formats-gguf", "ggml-graph", "model-trainer", "onnx-model",
  "saved"
)
is_on_cran <- !identical(Sys.getenv("NOT_CRAN"), "true")
if (is_on_cran) ggml_set_n_threads(min(2L, ggml_get_n_threads()))

test_check("ggmlR", filter = if (is_on_cran) paste0("^", quick, "$", collapse = "|"))
