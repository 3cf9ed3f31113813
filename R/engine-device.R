#' Choose the device and the precision
#'
#' `ag_device()` sets where new tensors live and how captured functions run:
#'
#' | | arithmetic | a captured function |
#' |---|---|---|
#' | `"cpu"`, the default | double | is called afresh each time |
#' | `"cpu", fast = TRUE` | single | is recorded once and replayed |
#' | `"gpu"` | single | is recorded once and replayed |
#'
#' Small networks train faster on the fast CPU than on a GPU, where each replay spends some tens of
#' microseconds on sending the work and waiting for it. Without a GPU, `"gpu"` warns, says why, and
#' uses the fast CPU.
#'
#' An op runs on the GPU if one of its operands is there. Parameters, optimizer state and buffers
#' move to where they are next used, so a switch loses nothing but the digits that single precision
#' cannot hold. Other tensors stay where they were made.
#'
#' @section Choosing a card:
#' [ggml_sitrep()] lists the cards by number, discrete ones first, and `"gpu"` is number 0. To use
#' another, restart R and name it before anything looks for a GPU:
#' `Sys.setenv(GGML_VK_VISIBLE_DEVICES = "1")`. A list such as `"2,0"` keeps several. They are then
#' numbered from 0 in that order.
#'
#' An integrated GPU, one that is part of the processor, is often slower than the CPU. So `"auto"`,
#' where a function offers it, never takes one: ask for `"gpu"`, and compare the times.
#'
#' @param device `"cpu"` or `"gpu"`. Wherever the package takes `"gpu"` or `"vulkan"`, it takes
#'   both.
#' @param fast Whether the CPU computes in single precision and records captures. `NULL` follows
#'   `options(ggmlR.fast = )`, which gives the fast CPU to scripts that do not ask for it.
#' @param dtype How a GPU stores new tensors: `"f32"`, `"f16"` or `"bf16"`. Sums, gradients and
#'   optimizer state are always f32. The CPU remembers the dtype, but keeps its own precision.
#' @return `ag_device()` and `ag_dtype()` return the previous setting invisibly; passing it back
#'   restores it. `ag_default_device()` and `ag_default_dtype()` return the current one.
#'   `ag_device_name()` describes what is in use, in one line.
#' @examples
#' old <- ag_device("cpu", fast = TRUE)
#' ag_device_name()
#' ag_device(old)
#' @export
ag_device <- function(device, fast = NULL) {
  fast <- fast %||% attr(device, "fast", exact = TRUE)
  check(is.null(fast) || is_flag(fast), fast, "TRUE, FALSE or NULL")
  device <- one_device(device, c("cpu", "gpu"))
  before <- modes()
  place <- if (device == "gpu") gpu_place() else cpu_place(fast %||% fast_option())
  .Call(ffi_switch_device, place, device == "cpu" && is.null(fast))
  was_told <- before$device == "cpu" && !before$by_option && before$fast != fast_option()
  invisible(structure(before$device, fast = if (was_told) before$fast))
}

#' @rdname ag_device
#' @export
ag_default_device <- function() modes()$device

#' @rdname ag_device
#' @export
ag_dtype <- function(dtype) {
  before <- modes()$dtype
  .Call(ffi_set_mode, "ag_dtype", one_of(dtype, c("f32", "f16", "bf16")))
  invisible(before)
}

#' @rdname ag_device
#' @export
ag_default_dtype <- function() modes()$dtype

#' @rdname ag_device
#' @export
ag_device_name <- function() {
  now <- modes()
  if (now$device == "gpu") {
    return(sprintf("GPU (%s, Vulkan, %s)", vulkan_devices()$description[1L], now$dtype))
  }
  cpu <- cpu_settings()
  sprintf(
    "CPU (%s, %s, %d thread%s)",
    cpu$instruction_set, cpu_place(now$fast), cpu$threads, if (cpu$threads > 1L) "s" else ""
  )
}

#' The number of CPU threads
#'
#' Threads are used only where the work pays for them, and their number never changes a result.
#' It starts as the number of processors that R may run on, within a container's quota and the
#' variables `OMP_NUM_THREADS` and `OMP_THREAD_LIMIT`. In a worker of parallel, future or mirai it
#' starts as 1, since the other workers need the other processors.
#'
#' @param n_threads The most threads to use, up to 256. No more run than there are processors.
#' @return The number of threads.
#' @examples
#' ggml_set_n_threads(ggml_get_n_threads())
#' @export
ggml_set_n_threads <- function(n_threads) {
  check(is_count(n_threads), n_threads, "a whole number of at least 1")
  invisible(cpu_settings(threads = n_threads)$threads)
}

#' @rdname ggml_set_n_threads
#' @export
ggml_get_n_threads <- function() cpu_settings()$threads

# `$allowed` is how many threads this process could use if it had no other workers beside it.
thread_limits <- new.env(parent = emptyenv())

start_threads <- function() {
  # OMP_NUM_THREADS may list a number for each level of nesting.
  variables <- sub(",.*", "", Sys.getenv(c("OMP_NUM_THREADS", "OMP_THREAD_LIMIT")))
  limits <- suppressWarnings(as.integer(variables))
  if (nzchar(Sys.getenv("_R_CHECK_LIMIT_CORES_"))) limits <- c(limits, 2L)
  thread_limits$allowed <- min(ggml_get_n_threads(), limits[limits > 0L], na.rm = TRUE)
  cpu_settings(threads = if (is_worker_process()) 1L else thread_limits$allowed)
}

# A worker is forked, or is started with a call of its package's main loop.
is_worker_process <- function(command = commandArgs()) {
  is_forked <- isNamespaceLoaded("parallel") && isTRUE(asNamespace("parallel")$isChild())
  is_forked || any(grepl("(work|slave)RSOCK|mirai::daemon\\(", command))
}

modes <- function() .Call(ffi_modes)

cpu_settings <- function(instruction_set = NULL, threads = NULL) {
  .Call(ffi_cpu_settings, instruction_set, threads)
}

# The engine reads the user's choice of cards once, so a later one must not pass in silence.
vulkan_devices <- local({
  variable <- "GGML_VK_VISIBLE_DEVICES"
  chosen <- NULL
  function() {
    before <- chosen
    chosen <<- Sys.getenv(variable)
    if (!is.null(before) && chosen != before) {
      warn_of("no_effect", "The GPUs are chosen already: restart R, and set %s first.", variable)
    }
    .Call(ffi_vulkan_devices)
  }
})

gpu_count <- function() length(vulkan_devices()$description)

# Whether the first GPU is one to take unasked. An integrated one is often slower than the CPU.
has_fast_gpu <- function() {
  found <- vulkan_devices()
  isFALSE(found$is_software[1L] || found$is_integrated[1L])
}

fast_option <- function() isTRUE(getOption("ggmlR.fast"))

# A place, as the engine takes it: "f32" or "f64" for the CPU, or the number of a GPU.
cpu_place <- function(fast) if (fast) "f32" else "f64"

gpu_place <- function() {
  why_none <- vulkan_devices()$why_none
  if (is.null(why_none)) {
    return(0L)
  }
  text <- "No GPU, so the fast CPU is used: %s. ggml_sitrep() says what to install."
  warn_of("no_gpu", text, why_none)
  cpu_place(TRUE)
}

# The place of a tensor that is asked for on `device`; NULL is the current one.
place_for <- function(device) {
  device <- one_device(device, c("cpu", "gpu"))
  if (device == ag_default_device()) {
    NULL
  } else if (device == "gpu") {
    gpu_place()
  } else {
    cpu_place(fast_option())
  }
}
