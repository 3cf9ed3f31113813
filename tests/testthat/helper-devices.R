# Graph mode counts as a device of its own here, since it changes how the GPU runs every op.
devices <- list(
  cpu = list(device = "cpu", fast = FALSE, graph = FALSE, tolerance = 1e-12),
  fast = list(device = "cpu", fast = TRUE, graph = FALSE, tolerance = 2e-5),
  gpu = list(device = "gpu", fast = NULL, graph = FALSE, tolerance = 2e-5),
  graph = list(device = "gpu", fast = NULL, graph = TRUE, tolerance = 2e-5)
)

all_devices <- names(devices)
real_devices <- c("cpu", "fast", "gpu")
cpu_devices <- c("cpu", "fast")
recording_devices <- c("fast", "gpu")

has_gpu <- function() ggml_vulkan_device_count() > 0L

skip_without_gpu <- function() skip_if_not(has_gpu(), "no Vulkan device")

use_device <- function(name) {
  ag_device(devices[[name]]$device, fast = devices[[name]]$fast)
  ag_graph_mode(devices[[name]]$graph, check = FALSE)
}

# Until the calling test ends, whatever it switches in between.
local_device <- function(name, envir = parent.frame()) {
  if (devices[[name]]$device == "gpu") skip_without_gpu()
  withr::local_seed(1, .local_envir = envir)
  withr::defer(envir = envir, {
    ag_graph_mode(FALSE, check = FALSE)
    ag_matmul_precision("default")
    ag_dtype("f32")
    ag_device("cpu")
  })
  use_device(name)
  ag_matmul_precision("f32")
}

local_threads <- function(count, envir = parent.frame()) {
  before <- ggml_get_n_threads()
  withr::defer(ggml_set_n_threads(before), envir)
  ggml_set_n_threads(count)
}

# One test for each device in `on`. The code finds the device's name in `device`.
test_on <- function(on, description, code) {
  for (device in on) {
    test <- bquote(test_that(.(sprintf("%s [%s]", description, device)), {
      local_device(device)
      .(substitute(code))
    }))
    eval(test, list(device = device), parent.frame())
  }
}

is_double_precision <- function() grepl("f64", ag_device_name(), fixed = TRUE)

device_tolerance <- function() devices[[if (is_double_precision()) "cpu" else "fast"]]$tolerance

# Gives `fn(...)` from a new R process that has the package attached, and must exit cleanly.
in_new_process <- function(fn, ..., variables = character()) {
  skip_if_not_installed("callr")
  environment(fn) <- globalenv()
  run <- function(fn, arguments) {
    library(ggmlR)
    do.call(fn, arguments)
  }
  output <- withr::local_tempfile()
  process <- callr::r_bg(
    run, list(fn, list(...)),
    stdout = output, stderr = "2>&1", env = c(callr::rcmd_safe_env(), variables)
  )
  process$wait(1000 * if (is_long_run()) 3000 else 200)
  process$kill()
  complaints <- grep("Validation Error|Sanitizer|runtime error", readLines(output), value = TRUE)
  if (process$get_exit_status() != 0L || length(complaints) > 0L) {
    stop("the process ended with status ", process$get_exit_status(), ": ", complaints[1L])
  }
  process$get_result()
}

no_driver <- function() {
  absent <- file.path(tempdir(), "no-such-driver.json")
  c(VK_ICD_FILENAMES = absent, VK_DRIVER_FILES = absent)
}

# As in_new_process(), on one or two `devices` of the driver in tests/driver. `work` gets a function
# that calls the driver, as to set its faults.
on_strict_driver <- function(work, ..., variables = character(), devices = 1L) {
  folder <- Sys.getenv("GGMLR_STRICT_DRIVER")
  skip_if(folder == "", "tools/test builds the strict driver")
  manifests <- file.path(folder, c("strict.json", "second.json")[seq_len(devices)])
  manifests <- paste(manifests, collapse = ":")
  variables <- c(VK_ICD_FILENAMES = manifests, VK_DRIVER_FILES = manifests, variables)
  environment(work) <- globalenv()
  in_new_process(work, folder, list(...), variables = variables, fn = function(work, folder, more) {
    dyn.load(file.path(folder, "strict.so"))
    do.call(work, c(\(fault, count) .C(fault, as.integer(count), PACKAGE = "strict")[[1L]], more))
  })
}
