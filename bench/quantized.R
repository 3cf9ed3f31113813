# Quantized products beside the f32 product, for a 4096 x 4096 weight.
# usage: Rscript bench/quantized.R [cpu|gpu] [threads]
library(ggmlR)
source("bench/timing.R")

arguments <- commandArgs(trailingOnly = TRUE)
device <- c(arguments, "cpu")[1L]
if (device == "cpu") ag_device("cpu", fast = TRUE) else ag_device("gpu")
if (length(arguments) > 1L) ggml_set_n_threads(as.integer(arguments[2L]))

set.seed(1)
values <- normal(4096, 4096)
weights <- c(list(f32 = ag_param(values)), sapply(c("q8_0", "q4_0"), ag_quantize, x = values))
for (batch in c(1L, 32L)) {
  x <- normal(4096, batch)
  for (type in names(weights)) {
    product <- ag_capture(function(x) ag_matmul(weights[[type]], x))
    report("ggmlR", device, sprintf("%s product at batch %d", type, batch), \() product(x = x))
  }
}
