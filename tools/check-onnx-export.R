# Exports the models of tests/testthat/helper-export.R, and has check-onnx-export.py judge the files
# with onnx.checker and onnxruntime: with a dynamic batch at three sizes, and with a fixed one.
#
# usage, from the package's root: Rscript tools/check-onnx-export.R <a python with both packages>
library(ggmlR)
options(warn = 2L) # such as a batch size that had to be fixed
for (helper in Sys.glob("tests/testthat/helper-*.R")) source(helper)
set.seed(1)
folder <- tempfile()

# A line for each array: its sizes, a semicolon, and its elements.
write_arrays <- function(arrays, path) {
  line <- \(x) paste(c(dim(x), ";", sprintf("%.9g", row_major(list(x)))), collapse = " ")
  writeLines(vapply(arrays, line, ""), path)
}

write_case <- function(case, name, dynamic, example, batches) {
  home <- file.path(folder, paste(name, if (dynamic) "dynamic" else "fixed", example, sep = "-"))
  dir.create(home, recursive = TRUE)
  onnx_export(case$model, file.path(home, "model.onnx"), case$inputs(example), dynamic)
  for (batch in batches) {
    x <- case$inputs(batch)
    write_arrays(case$rows(x), file.path(home, paste0(batch, ".inputs")))
    write_arrays(case$expected(x), file.path(home, paste0(batch, ".outputs")))
  }
}

cases <- ggmlR:::muffled(c("untrained", "pairing"), export_cases())
odd <- "a \"name\"\n*/ \u00e9"
cases$names <- tensor_case(
  \(...) stats::setNames(list(..1 + ..2, ..2), c(odd, "v0")),
  \(n) stats::setNames(list(normal_array(2, n), normal_array(2, n)), c(odd, "v_1"))
)
for (name in names(cases)) {
  write_case(cases[[name]], name, TRUE, 1, c(1, 2, 50))
  write_case(cases[[name]], name, TRUE, 4, c(1, 4))
  for (batch in c(1, 3)) write_case(cases[[name]], name, FALSE, batch, batch)
}
quit(status = system2(commandArgs(TRUE)[1L], c("tools/check-onnx-export.py", shQuote(folder))))
