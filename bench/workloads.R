# Times ggmlR on the workloads of peers.py, as a user calls it: each call takes its batch from R
# matrices and returns its result to R.
#
# usage: Rscript bench/workloads.R cpu|gpu [workload ...]
library(ggmlR)
source("bench/networks.R")

arguments <- commandArgs(trailingOnly = TRUE)
device <- arguments[1L]
time_it <- function(workload, call) report("ggmlR", device, workload, call)

gemm <- function(workload, dtype = "f32") {
  size <- if (device == "gpu") 4096 else 1024
  a <- ag_tensor(normal(size, size), dtype = dtype)
  time_it(workload, function() as.numeric(ag_matmul(a, a)[1L, 1L]))
}

in_double <- function(code) {
  ag_device("cpu", fast = FALSE)
  on.exit(ag_device("cpu", fast = TRUE))
  code
}

workloads <- list(
  op = function() {
    a <- ag_tensor(matrix(1, 16, 16))
    time_it("op", function() ag_add(a, a))
  },
  act = function() time_it("act", act_call()),
  ppo = function() {
    time_it("ppo", ppo_call())
    time_it("ppo-eager", ppo_call(captured = FALSE))
    if (device == "cpu") in_double(time_it("ppo-default", ppo_call()))
  },
  dqn = function() time_it("dqn", regression_call(c(32, 256, 256, 8), 256)),
  wide = function() {
    widths <- c(784, 1024, 1024, 10)
    time_it("wide", regression_call(widths, 1024))
    if (device == "gpu") time_it("wide-resident", regression_call(widths, 1024, resident = TRUE))
  },
  gemm = function() {
    gemm("gemm-f32")
    if (device == "cpu") in_double(gemm("gemm-f64")) else gemm("gemm-f16", "f16")
  }
)

options(warn = 2) # no GPU is an error here
set.seed(1)
ag_device(device, fast = TRUE)
ag_matmul_precision("f32")
message("ggmlR on ", ag_device_name())
for (name in if (length(arguments) > 1L) arguments[-1L] else names(workloads)) workloads[[name]]()
