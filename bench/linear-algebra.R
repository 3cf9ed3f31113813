# Products of ordinary matrices, transfers included, beside base R with whichever BLAS it has.
# Prints product,rows,depth,columns,way,milliseconds,gflops,error; the error is relative to the
# largest element of base R's result.
#
# usage: Rscript bench/linear-algebra.R [the largest side, 2048 by default]
library(ggmlR)
set.seed(1)
largest <- as.integer(c(commandArgs(TRUE), 2048L)[1L])
if (ggml_vulkan_device_count() == 0L) stop("there is no GPU to measure")
cat("#", ggmlR:::vulkan_devices()$description[1L], "beside", extSoftVersion()[["BLAS"]], "\n")

# The median of up to 7 calls after the first, which counts only if it takes seconds.
measure <- function(call) {
  once <- function() {
    start <- Sys.time()
    result <<- call()
    as.double(Sys.time() - start, units = "secs")
  }
  result <- NULL
  first <- once()
  seconds <- if (first > 3) first else stats::median(replicate(min(7, ceiling(2 / first)), once()))
  list(seconds = seconds, result = result)
}

compare <- function(name, product, a, b, sizes) {
  base <- measure(\() product(a, b, "cpu"))
  for (way in c("base", "f32", "f64")) {
    launches <- ggmlR:::ag_launch_count()
    run <- if (way == "base") base else measure(\() product(a, b, "gpu", way))
    if (way != "base" && ggmlR:::ag_launch_count() == launches) way <- paste(way, "(fell back)")
    cat(sprintf(
      "%s,%s,%s,%.2f,%.1f,%.1e\n", name, paste(as.integer(sizes), collapse = ","), way,
      run$seconds * 1e3, 2e-9 * prod(sizes) / run$seconds,
      max(abs(run$result - base$result)) / max(abs(base$result))
    ))
  }
}

normal <- function(rows, columns) matrix(stats::rnorm(rows * columns), rows)

for (side in 2^(7:log2(largest))) {
  compare("matmul", ggml_matmul, normal(side, side), normal(side, side), rep(side, 3L))
}
long <- 100 * largest
compare("crossprod", ggml_crossprod, normal(long, 100), NULL, c(100, long, 100))
compare("tcrossprod", ggml_tcrossprod, normal(largest, 200), NULL, c(largest, 200, largest))
compare("matmul", ggml_matmul, normal(long, 100), normal(100, 1), c(long, 100, 1))
