# Runs the testthat files in the given folders against the installed package. A skip is a failure:
# the scripts that call this have installed a Vulkan device and all else that a test can ask for.
#
# usage: Rscript tools/run-tests.R 0|1 FOLDER...
# It runs the even or the odd files of the first folder, and all those of the rest.
library(ggmlR)

arguments <- commandArgs(trailingOnly = TRUE)
folders <- Filter(dir.exists, arguments[-1L])

run_folder <- function(folder) {
  topics <- gsub("^test-|[.]R$", "", list.files(folder, "^test-.*[.]R$"))
  if (folder == folders[1L]) topics <- topics[seq_along(topics) %% 2L == as.integer(arguments[1L])]
  results <- as.data.frame(testthat::test_dir(
    folder, paste0("^", topics, "$", collapse = "|"),
    reporter = "summary", package = "ggmlR", load_package = "installed", stop_on_failure = FALSE
  ))
  failed <- results$failed > 0L | results$error | results$warning > 0L
  c(passed = sum(!failed & !results$skipped), failed = sum(failed), skipped = sum(results$skipped))
}

counts <- vapply(folders, run_folder, integer(3L))
print(t(counts))
total <- rowSums(counts)
cat(sprintf("%d passed, %d failed, %d skipped\n", total[1L], total[2L], total[3L]))
quit(status = as.integer(total[["passed"]] == 0L || total[["failed"]] + total[["skipped"]] > 0L))
