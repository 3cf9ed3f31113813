# Runs the seeded random programs of tests/testthat/programs with the installed package, prints
# those that disagree with the reference, and counts them by device and way to run.
#
# usage: Rscript tools/random-programs.R FIRST COUNT [WORKERS [CAPTURED [GPU]]]
#   CAPTURED  the share of the programs that a GPU captures, at several pipelines each (0.01)
#   GPU       the share that it runs eagerly and in graph mode (1); 0 needs no GPU
library(ggmlR)
source("tests/testthat/programs/run.R", chdir = TRUE)

given <- as.numeric(commandArgs(TRUE))
stopifnot("usage: FIRST COUNT [WORKERS [CAPTURED [GPU]]]" = length(given) %in% 2:5 && !anyNA(given))
settings <- c(first = NA, count = NA, workers = 1, captured = 0.01, gpu = 1)
settings <- as.list(replace(settings, seq_along(given), given))
seeds <- as.integer(seq(settings$first, length.out = settings$count))

# The workers are forked before any of them opens the GPU.
work <- function(seeds) {
  if (settings$gpu > 0 && ggml_vulkan_device_count() == 0L) stop("no GPU: give 0 for GPU")
  ggml_set_n_threads(2L)
  run_programs(seeds, ways_to_run(settings$gpu, settings$captured))
}
parts <- split(seeds, seq_along(seeds) %% settings$workers)
seconds <- system.time(results <- parallel::mclapply(parts, work, mc.cores = settings$workers))
is_done <- vapply(results, is.list, NA)
for (lost in results[!is_done]) cat("A worker ended early:", format(lost), "\n")

failures <- unlist(lapply(results[is_done], `[[`, "failures"))
cat(utils::head(failures, 20L), "", sep = "\n\n")
print(Reduce(`+`, lapply(results[is_done], `[[`, "counts")))
cat(sprintf("%d of %d programs failed, in %.0f s\n", length(failures), length(seeds), seconds[[3L]]))
cat(sub("^# Seed (\\d+).*", "\\1", failures), fill = TRUE)
quit(status = length(failures) > 0L || !all(is_done))
