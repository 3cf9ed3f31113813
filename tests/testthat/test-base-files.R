files_in <- function(folder) list.files(folder, all.files = TRUE, no.. = TRUE)

test_that("a file is replaced whole, and keeps its permissions and links", {
  skip_on_os("windows")
  folder <- withr::local_tempdir()
  path <- file.path(folder, "model.rds")
  link <- file.path(folder, "latest.rds")
  expect_identical(expect_invisible(save_atomically(1, path)), path)
  Sys.chmod(path, "600")
  file.symlink(path, link)
  save_atomically(list(a = 2), link)
  expect_identical(readRDS(path), list(a = 2))
  expect_identical(read_saved(link), list(a = 2))
  expect_identical(format(file.mode(path)), "600")
  expect_setequal(files_in(folder), c("model.rds", "latest.rds"))
})

test_that("a path that cannot be written is an error that leaves nothing behind", {
  folder <- withr::local_tempdir()
  dir.create(file.path(folder, "taken"))
  for (path in file.path(folder, c("taken", "absent/model.rds"))) {
    expect_refusal(save_atomically(1, path), "cannot write", path, class = "ggmlR_error_file")
  }
  expect_identical(files_in(folder), "taken")
  for (bad in list(NULL, NA_character_, "", c("a", "b"), 1)) {
    expect_refusal(save_atomically(1, bad), "path must be")
    expect_refusal(read_saved(bad), "path must be")
  }
})

test_that("the old file survives a write that fails halfway", {
  folder <- withr::local_tempdir()
  path <- save_atomically("old", file.path(folder, "model.rds"))
  failures <- list(
    loud = \(object, file) stop("error writing to connection"),
    silent = \(object, file) writeBin(utils::head(serialize(object, NULL), -2L), file)
  )
  for (failure in failures) {
    failing_save <- save_atomically
    environment(failing_save) <- list2env(list(saveRDS = failure), parent = asNamespace("ggmlR"))
    expect_refusal(failing_save("new", path), "cannot write")
    expect_identical(read_saved(path), "old")
    expect_identical(files_in(folder), "model.rds")
  }
})

test_that("a missing, truncated or damaged file is an error", {
  path <- withr::local_tempfile()
  expect_unreadable <- function(path) {
    expect_silent(expect_refusal(read_saved(path), "cannot read", path, class = "ggmlR_error_file"))
  }
  expect_unreadable(path)
  expect_unreadable(tempdir())
  save_atomically(sqrt(1:2000), path)
  bytes <- readBin(path, "raw", file.size(path))
  middle <- length(bytes) %/% 2L
  connections <- nrow(showConnections(all = TRUE))
  flipped <- replace(bytes, middle, xor(bytes[middle], as.raw(4)))
  for (damaged in list(raw(), bytes[1:middle], flipped, charToRaw("x,y\n1,2\n"))) {
    writeBin(damaged, path)
    expect_unreadable(path)
  }
  expect_identical(nrow(showConnections(all = TRUE)), connections)
})

test_that("files of every compression are read", {
  path <- withr::local_tempfile()
  for (compress in list(FALSE, "gzip", "bzip2", "xz")) {
    saveRDS(1:3, path, compress = compress)
    expect_identical(read_saved(path), 1:3)
  }
})

test_that("a link stays a link, and a pipe is refused", {
  skip_on_os("windows")
  withr::local_dir(withr::local_tempdir())
  dir.create("runs")
  file.symlink(c("runs/latest", "model"), c("link", "runs/latest"))
  save_atomically(1, "link")
  expect_identical(readRDS("runs/model"), 1)
  expect_identical(Sys.readlink(c("link", "runs/latest")), c("runs/latest", "model"))
  close(fifo("pipe", "w+"))
  expect_refusal(save_atomically(1, "pipe"), "not a regular file")
})

test_that("what a killed save left goes at the next, but not what a running one has", {
  skip_on_os("windows")
  folder <- withr::local_tempdir()
  contents <- \() dir(folder, all.files = TRUE, no.. = TRUE)
  die <- function(folder) {
    kill <- \(partial) tools::pskill(Sys.getpid(), tools::SIGKILL)
    getFromNamespace("write_atomically", "ggmlR")(file.path(folder, "first"), kill)
  }
  expect_error(in_new_process(die, folder), "status")
  expect_gt(length(contents()), 0L)
  write_atomically(file.path(folder, "second"), function(partial) {
    writeLines("whole", partial)
    save_atomically(1, file.path(folder, "third"))
  })
  expect_identical(contents(), c("second", "third"))
  expect_identical(readLines(file.path(folder, "second")), "whole")
})
