# Runs the testthat files in the given folders against the installed package. A skip is a failure:
# the scripts that call this have installed a Vulkan device and all else that a test can ask for.
# The files named test-suggests-* need packages that Debian lacks, and are left to tools/check.
#
# usage: Rscript tools/run-tests.R CLAIMS FOLDER...
# Processes that are given the same empty folder CLAIMS share the files between them.
library(ggmlR)
Sys.setenv(PROCESSX_NOTIFY_OLD_SIGCHLD = "true") # or forked children are never reaped

arguments <- commandArgs(trailingOnly = TRUE)
files <- unlist(lapply(arguments[-1L], list.files, "^test-.*[.]R$", full.names = TRUE))
files <- files[!startsWith(basename(files), "test-suggests-")]
stopifnot(length(files) > 0L)

# An acceptance test has a capture clamp its indices, and is older than the warning for that.
is_stray_warning <- function(result, file) {
  is_due <- basename(dirname(file)) == "acceptance" && grepl("is clamped to", result$message)
  inherits(result, "expectation_warning") && !is_due
}

run_file <- function(at) {
  if (!dir.create(file.path(arguments[1L], at), showWarnings = FALSE)) {
    return(integer(3L))
  }
  report <- utils::capture.output(results <- as.data.frame(testthat::test_file(
    files[at], "summary",
    package = "ggmlR", load_package = "installed"
  )))
  warned <- vapply(results$result, \(all) any(vapply(all, is_stray_warning, NA, files[at])), NA)
  failed <- results$failed > 0L | results$error | warned
  cat(sprintf("%-36s %4d tests %6.1f s\n", basename(files[at]), nrow(results), sum(results$real)))
  if (any(failed | results$skipped)) writeLines(report)
  c(sum(!failed & !results$skipped), sum(failed), sum(results$skipped))
}

total <- rowSums(vapply(seq_along(files), run_file, integer(3L)))
cat(sprintf("%d passed, %d failed, %d skipped\n", total[1L], total[2L], total[3L]))
quit(status = as.integer(total[1L] == 0L || sum(total[-1L]) > 0L))
