readable_formats <- Filter(\(format) !is.null(format$load), stored_formats)

kept_files <- function(name) {
  pattern <- sprintf("^%s-[0-9.]+[.]%s$", name, stored_formats[[name]]$extension)
  list.files(test_path("fixtures", "stored"), pattern, full.names = TRUE)
}

bytes_of <- function(path) readBin(path, "raw", file.size(path))

for (name in names(readable_formats)) {
  format <- readable_formats[[name]]

  test_on("cpu", paste("every release's file opens:", name), {
    expect_gt(length(kept_files(name)), 0L)
    for (path in kept_files(name)) {
      seen <- format$look(suppressMessages(format$load(path, format$target())))
      expect_equal(seen, dget(paste0(path, ".txt")), tolerance = 1e-4, label = basename(path))
    }
  })

  if (format$is_by_user && is.null(format$newer)) next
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
    if (!format$is_by_user) {
      count <- length(bytes)
      kept <- unique(c(0:11, sample(count - 1L, 20L), count - 1:12))
      expect_identical(unique(lapply(kept, \(n) outcome(bytes[seq_len(n)]))), list("refused"))

      # Some changes leave a gzip file's data as it was. Other formats have no checksum.
      changed <- lapply(c(sample(11:count, 30L), count - 0:7), function(at) {
        damaged <- replace(bytes, at, xor(bytes[at], as.raw(sample(255L, 1L))))
        result <- outcome(damaged)
        is_harmless <- is.list(result) && format$extension == "rds" &&
          identical(memDecompress(damaged, "gzip"), memDecompress(bytes, "gzip"))
        if (is_harmless) "refused" else result
      })
      if (format$extension != "rds") changed <- Filter(Negate(is.list), changed)
      expect_identical(unique(changed), list("refused"))
    }
    if (!is.null(target)) expect_identical(format$look(target), before)
  })
}

# Those in `x`, however deep, that the package made.
closures_in <- function(x, seen = utils::hashtab("address")) {
  if (typeof(x) == "externalptr") x <- .Call(ffi_unwrap, x)
  is_new_frame <- is.environment(x) && !identical(x, topenv(x)) && is.null(seen[[x]])
  if (is_new_frame) {
    seen[[x]] <- TRUE
    x <- lapply(ls(x, all.names = TRUE), \(name) tryCatch(x[[name]], error = \(error) NULL))
  }
  if (typeof(x) == "closure") {
    is_ours <- identical(topenv(environment(x)), asNamespace("ggmlR"))
    return(c(if (is_ours) x, closures_in(environment(x), seen)))
  }
  if (is.list(x)) unlist(lapply(unclass(x), closures_in, seen))
}

test_that("all that the closures of saved objects can call still exists", {
  skip_if_not_installed("codetools")
  paths <- c(kept_files("objects"), kept_files("closures"))
  closures <- unlist(lapply(paths, \(path) closures_in(readRDS(path))))
  expect_gt(length(closures), 50L)
  lost <- \(f) Filter(\(name) !exists(name, environment(f)), codetools::findGlobals(f))
  expect_identical(unique(unlist(lapply(closures, lost), use.names = FALSE)), character())
})

# For a process whose files cannot grow past 512 bytes. Prints how each save ended.
save_to_full_disk <- function(names, folder) {
  set.seed(1)
  report <- \(code) writeLines(tryCatch(code, ggmlR_error_file = \(error) "refused"))
  for (name in names) {
    format <- stored_formats[[name]]
    report(class(format$save(format$make(), file.path(folder, name))))
  }

  # The disk fills at each of a file's last bytes, where R does not notice.
  save <- getFromNamespace("save_atomically", "ggmlR")
  for (count in 440:480) report(save(as.raw(sample(255, count, TRUE)), file.path(folder, count)))
  invisible(gc()) # it warns of a connection that was left open
}

test_that("a disk that fills up is an error, which leaves the previous file and no other", {
  skip_on_cran()
  skip_on_os("windows")
  folder <- withr::local_tempdir()
  names <- names(Filter(\(format) !format$is_by_user, stored_formats))
  paths <- file.path(folder, names)
  for (name in names) {
    kept <- kept_files(name)
    writeBin(if (length(kept) > 0L) bytes_of(kept[1L]) else as.raw(1:9), file.path(folder, name))
  }
  before <- lapply(paths, bytes_of)
  script <- withr::local_tempfile(lines = c(
    "library(ggmlR)", "options(warn = 1)", deparse(call("source", test_path("helper-formats.R"))),
    deparse(as.call(list(save_to_full_disk, names, folder)))
  ))
  rscript <- paste(shQuote(c(file.path(R.home("bin"), "Rscript"), script)), collapse = " ")
  withr::local_envvar(R_LIBS = paste(.libPaths(), collapse = ":"), R_TESTS = "")
  outcomes <- system(paste("trap '' XFSZ; ulimit -f 1;", rscript, "2>&1"), intern = TRUE)
  expect_identical(outcomes[seq_along(names)], rep("refused", length(names)))
  expect_identical(lapply(paths, bytes_of), before)

  saved <- setdiff(outcomes, "refused")
  expect_true(length(saved) %in% 1:40)
  expect_setequal(dir(folder, all.files = TRUE, no.. = TRUE), c(names, basename(saved)))
  for (file in saved) expect_type(read_saved(file), "raw")
})
