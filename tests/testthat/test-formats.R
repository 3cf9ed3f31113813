readable_formats <- Filter(\(format) !is.null(format$load), stored_formats)

kept_files <- function(name) {
  pattern <- sprintf("^%s-[0-9.]+[.]%s$", name, stored_formats[[name]]$extension)
  list.files(test_path("fixtures", "stored"), pattern, full.names = TRUE)
}

bytes_of <- function(path) readBin(path, "raw", file.size(path))

# R reads these files, and the package only what is in them.
is_saved_by_user <- function(name) name %in% c("tensors", "objects", "state-dict", "optimizer-state")

for (name in names(readable_formats)) {
  format <- readable_formats[[name]]

  test_on("cpu", paste("every release's file opens:", name), {
    expect_gt(length(kept_files(name)), 0L)
    for (path in kept_files(name)) {
      seen <- format$look(format$load(path, format$target()))
      expect_equal(seen, dget(paste0(path, ".txt")), tolerance = 1e-4, label = basename(path))
    }
  })

  test_on("cpu", paste("a newer, truncated or damaged file is refused:", name), {
    path <- withr::local_tempfile()
    format$save(format$make(), path)
    bytes <- bytes_of(path)
    target <- format$target()
    before <- if (!is.null(target)) format$look(target)
    opened <- function(bytes, target) {
      writeBin(bytes, path)
      format$load(path, target)
    }
    if (!is.null(format$newer)) {
      expect_refusal(format$look(opened(format$newer(bytes), target)), format$refusal)
    }
    outcome <- function(bytes) {
      tryCatch(list(opened(bytes, target)), ggmlR_error = \(error) "refused", condition = toString)
    }
    if (!is_saved_by_user(name)) {
      count <- length(bytes)
      kept <- unique(c(0:11, sample(count - 1L, 20L), count - 1:12))
      expect_identical(kept[!lapply(kept, \(n) outcome(bytes[seq_len(n)])) %in% "refused"], kept[0L])

      # The first ten bytes of a gzip file hold no data. Without a checksum, changed values load.
      changed <- lapply(c(sample(11:count, 30L), count - 0:7), function(at) {
        outcome(replace(bytes, at, xor(bytes[at], as.raw(sample(255L, 1L)))))
      })
      if (!format$is_sealed) changed <- Filter(Negate(is.list), changed)
      expect_identical(unique(changed), list("refused"))
    }
    if (!is.null(target)) expect_identical(format$look(target), before)
  })
}

# For a process whose files cannot grow past 512 bytes. Prints how each save ended.
save_to_full_disk <- function(names, path) {
  set.seed(1)
  report <- \(code) writeLines(tryCatch(code, ggmlR_error_file = \(error) "refused"))
  for (format in stored_formats[names]) report(toString(format$save(format$make(), path)))

  # The disk fills at each of a file's last bytes, where R does not notice.
  save <- getFromNamespace("save_atomically", "ggmlR")
  for (count in 440:480) report(save(as.raw(sample(255, count, TRUE)), paste0(path, count)))
}

test_that("a disk that fills up is an error, which leaves the previous file and no other", {
  skip_on_cran()
  skip_on_os("windows")
  folder <- withr::local_tempdir()
  path <- file.path(folder, "model")
  writeLines("previous", path)
  names <- Filter(Negate(is_saved_by_user), names(stored_formats))
  script <- withr::local_tempfile(lines = c(
    "library(ggmlR)", deparse(call("source", test_path("helper-formats.R"))),
    deparse(as.call(list(save_to_full_disk, names, path)))
  ))
  rscript <- paste(shQuote(c(file.path(R.home("bin"), "Rscript"), script)), collapse = " ")
  withr::local_envvar(R_LIBS = paste(.libPaths(), collapse = ":"), R_TESTS = "")
  outcomes <- system(paste("trap '' XFSZ; ulimit -f 1;", rscript), intern = TRUE)
  expect_identical(outcomes[seq_along(names)], rep("refused", length(names)))
  expect_identical(readLines(path), "previous")

  saved <- setdiff(outcomes, "refused")
  expect_true(length(saved) %in% 1:40)
  expect_setequal(dir(folder, all.files = TRUE, no.. = TRUE), c("model", basename(saved)))
  for (file in saved) expect_type(read_saved(file), "raw")
})
