# Every export, with each argument in turn replaced by bad values. In the folder arguments/, calls.R
# has the valid call that each starts from, and accepted.R the values that need not be refused.

# A row for each call, with its verdict. It draws `count` values for each argument.
sweep_in_new_process <- function(pattern, device, count) {
  skip_on_cran()
  skip_if_not_installed("callr")
  skip_if_not_installed("tibble")
  skip_if_not_installed("SeuratObject")
  if (device == "gpu") skip_without_gpu()
  log <- withr::local_tempfile()
  run <- function(folder, ...) {
    library(ggmlR)
    options(fixtures = file.path(folder, "fixtures"))
    files <- c("calls.R", "subjects.R", "values.R", "accepted.R", "sweep.R")
    for (file in files) source(file.path(folder, "arguments", file))
    sweep(...)
  }
  settings <- devices[[device]][c("device", "fast")]
  arguments <- c(list(normalizePath(test_path()), pattern, count = count, log = log), settings)
  tryCatch(
    callr::r(run, arguments, wd = withr::local_tempdir(), timeout = 1800),
    error = function(error) {
      stop("R died in ", utils::tail(readLines(log), 1L), ": ", conditionMessage(error))
    }
  )
}

# Only tensors and what trains them follow ag_device().
on_tensors <- "^(ag_|backward|c.*_grad_|optimizer_|dp_)|[.]ag_"

sweeps <- list(
  fast = list(pattern = ".", count = 4),
  cpu = list(pattern = on_tensors, count = 4),
  gpu = list(pattern = on_tensors, count = 1)
)

for (device in names(sweeps)) {
  test_that(sprintf("a bad argument is refused by name, and changes nothing [%s]", device), {
    pattern <- sweeps[[device]]$pattern
    count <- if (is_long_run()) Inf else sweeps[[device]]$count
    calls <- sweep_in_new_process(pattern, device, count)
    faults <- utils::head(calls[!calls$verdict %in% c("accepted", "refused"), ], 30L)
    expect_identical(do.call(sprintf, c("%s with %s = <%s>: %s %s", faults)), character())

    exports <- grep(pattern, getNamespaceExports("ggmlR"), value = TRUE)
    functions <- Filter(\(name) is.function(getExportedValue("ggmlR", name)), exports)
    expect_identical(setdiff(c(functions, "optimizer_sgd()$step"), calls$subject), character())
    expect_gt(mean(calls$verdict == "refused"), 0.5)
  })
}
