printed <- function(report) gsub(" +", " ", paste(capture.output(print(report)), collapse = " "))

expect_advice <- function(report, status, why, to_install) {
  expect_identical(report$gpu_status, status)
  expect_match(report$why, why)
  expect_named(report$install, c("Debian", "Fedora", "macOS", "Windows"))
  for (text in c(report$why, report$advice, to_install)) {
    expect_match(printed(report), text, fixed = TRUE)
  }
}

test_on(real_devices, "the report says what is in use, and changes nothing", {
  local_threads(1L)
  ag_dtype("f16")
  before <- ag_device_name()
  report <- expect_silent(ggml_sitrep())
  expect_identical(ag_device_name(), before)
  expected <- list(
    cpu = list("cpu", "f64", "f64", FALSE), fast = list("cpu", "f32", "f32", TRUE),
    gpu = list("gpu", "f32", "f16", TRUE)
  )
  facts <- report[c("device", "arithmetic", "storage", "records_captures")]
  expect_identical(unname(facts), expected[[device]])
  expect_identical(nrow(report$gpus), ggml_vulkan_device_count())
  expect_match(printed(report), paste(report$instruction_set, "kernels .* threads: 1 "))
  expect_output(expect_invisible(print(report)), "ggmlR .* on R")
})

test_that("a device that works is in use, not selected, or only software", {
  statuses <- mapply(gpu_status, list(NULL), c(FALSE, FALSE, TRUE), c("gpu", "cpu", "gpu"))
  expect_identical(statuses, c("in_use", "not_selected", "software_only"))
  expect_identical(gpu_status("Vulkan could not start (error -3)", logical(), "cpu"), "failed")
})

report_with <- function(...) in_new_process(\() ggml_sitrep(), variables = c(...))

report_on <- function(driver, ...) {
  report_with(VK_ICD_FILENAMES = driver, VK_DRIVER_FILES = driver, ...)
}

test_that("without a driver, the report says what to install", {
  skip_on_os(c("mac", "windows")) # where a driver may be found by other means
  skip_without_gpu() # the loader may be absent too
  report <- report_with(no_driver())
  expect_identical(nrow(report$gpus), 0L)
  expect_advice(report, "no_driver", "no Vulkan driver", "mesa-vulkan-drivers")
})

test_that("a loader that cannot be opened is named", {
  skip_without_gpu()
  skip_on_os(c("mac", "windows"))
  folder <- withr::local_tempdir()
  file.create(file.path(folder, "libvulkan.so.1"))
  path <- paste(folder, Sys.getenv("LD_LIBRARY_PATH"), sep = ":")
  expect_advice(report_with(R_LD_LIBRARY_PATH = path), "no_loader", "loader", "libvulkan1")
})

test_that("Mesa's drivers give a software device, or none where their hardware is absent", {
  skip_on_cran()
  skip_without_gpu()
  drivers <- vapply(c("lvp", "radeon"), FUN.VALUE = "", function(name) {
    Sys.glob(sprintf("/usr/share/vulkan/icd.d/%s_icd*.json", name))[1L]
  })
  skip_if(anyNA(drivers) || dir.exists("/sys/module/amdgpu"), "it needs Mesa, and no AMD card")
  reports <- lapply(drivers, report_on)
  expect_advice(reports$lvp, "software_only", "software", "molten-vk")
  expect_match(printed(reports$lvp), "GPUs 0: llvmpipe .* \\(software\\)")
  expect_advice(reports$radeon, "no_device", "no Vulkan device", "vulkan-loader")
})

test_that("a device that lacks something is named, with what it lacks", {
  folder <- Sys.getenv("GGMLR_STRICT_DRIVER")
  skip_if(folder == "", "tools/test builds the strict driver")
  report <- report_on(file.path(folder, "strict.json"), GGMLR_DRIVER_IS_OLD = "1")
  expect_advice(report, "lacks_feature", "^llvmpipe .* lacks Vulkan 1.2$", "mesa-vulkan-drivers")
})

test_on("gpu", "in a forked child, the report names the fork", {
  skip_on_os("windows")
  job <- parallel::mcparallel(ggml_sitrep())
  report <- parallel::mccollect(job, wait = FALSE, timeout = 60)[[1L]]
  expect_identical(report$gpu_status, "forked")
  expect_match(printed(report), "Why no GPU the GPU cannot be used after a fork.*mirai")
  expect_null(report$install)
})
