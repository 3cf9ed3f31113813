# Made tests/testthat/fixtures/dp-checkpoint-v1.rds, with version 0.9.0.
#
# usage, in the repository's root: Rscript tools/dp-checkpoint-file.R FILE
library(ggmlR)
source("tests/testthat/helper-workers.R")
invisible(noisy_run(n_gpu = 1, n_iter = 3, checkpoint = commandArgs(trailingOnly = TRUE)))
