# Runs the seeded random programs of tests/testthat/programs with the installed package, prints
# those that disagree with the reference, and counts them by device and way to run.
#
# usage: Rscript tools/random-programs.R FIRST COUNT [WORKERS [CAPTURED [GPU [SECONDS [CPU]]]]]
#   CAPTURED  the share of the programs that a GPU captures, at several pipelines each (0.01)
#   GPU       the share that it runs eagerly and in graph mode (1)
#   SECONDS   after which it stops and reports what is done (Inf)
#   CPU       the share that runs on the CPU (1)
# Processes that share a GPU slow each other down: give it a run of its own, with one worker.
library(ggmlR)
source("tests/testthat/programs/run.R", chdir = TRUE)

given <- as.numeric(commandArgs(TRUE))
stopifnot("see the usage in this file" = length(given) %in% 2:7 && !anyNA(given))
settings <- c(first = NA, count = NA, workers = 1, captured = 0.01, gpu = 1, seconds = Inf, cpu = 1)
settings <- as.list(replace(settings, seq_along(given), given))
seeds <- as.integer(seq(settings$first, length.out = settings$count))
ways <- ways_to_run(settings$gpu, settings$captured, settings$cpu)

# The workers are forked before any of them opens the GPU.
work <- function(seeds) {
  if ("gpu" %in% ways$device && ggml_vulkan_device_count() == 0L) {
    stop("there is no GPU: give 0 for CAPTURED and GPU")
  }
  ggml_set_n_threads(2L)
  run_programs(seeds, ways, settings$seconds)
}

# In tens, which have one ggml graph each.
parts <- split(seeds, (seq_along(seeds) - 1L) %/% 10L %% settings$workers)
seconds <- system.time(results <- parallel::mclapply(parts, work, mc.cores = settings$workers))
is_done <- vapply(results, is.list, NA)
for (lost in results[!is_done]) cat("A worker ended early:", format(lost), "\n")

failures <- unlist(lapply(results[is_done], `[[`, "failures"))
cat(utils::head(failures, 20L), "", sep = "\n\n")
print(Reduce(`+`, lapply(results[is_done], `[[`, "counts")))
count <- sum(vapply(results[is_done], `[[`, 0L, "done"))
cat(sprintf("%d of %d programs failed, in %.0f s\n", length(failures), count, seconds[[3L]]))
cat(sub("^# Seed (\\d+).*", "\\1", failures), fill = TRUE)
quit(status = length(failures) > 0L || !all(is_done))
