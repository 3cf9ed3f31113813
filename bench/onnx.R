# Times a ResNet-18 and a transformer encoder beside onnxruntime, on one thread, and checks that the
# outputs agree. The two take turns, and each gets its least CPU time.
#
# usage: Rscript bench/onnx.R FOLDER
#   FOLDER  where `python bench/onnx.py export FOLDER` has written the networks
#   PYTHON  a Python with onnxruntime (conda-forge); default python3
library(ggmlR)
folder <- commandArgs(TRUE)[1L]
floats_in <- function(file) readBin(file, "double", file.size(file) / 4, size = 4L)
cpu_seconds <- function(expr) sum(system.time(expr, gcFirst = FALSE)[c("user.self", "sys.self")])

for (name in c("resnet18", "encoder")) {
  path <- file.path(folder, paste0(name, ".onnx"))
  loading <- cpu_seconds(model <- onnx_load(path, "cpu", n_threads = 1L))
  peer <- c("bench/onnx.py", "time", shQuote(path))
  least <- c(Inf, Inf)
  for (turn in 1:2) {
    theirs <- as.double(system2(Sys.getenv("PYTHON", "python3"), peer, stdout = TRUE))
    inputs <- list(x = floats_in(paste0(path, ".x")))
    expected <- floats_in(paste0(path, ".y"))
    error <- max(abs(onnx_run(model, inputs)[[1L]] - expected)) / max(abs(expected))
    stopifnot(error < 1e-4)
    ours <- min(replicate(5L, cpu_seconds(for (i in 1:10) onnx_run(model, inputs)))) / 10
    least <- pmin(least, c(ours, theirs))
  }
  cat(sprintf(
    "%s: %.1f ms, onnxruntime %.1f ms: %.2f of its speed (target 1); error %.0e; load %.1f s\n",
    name, 1e3 * least[1L], 1e3 * least[2L], least[2L] / least[1L], error, loading
  ))
}
