#' Back ends and Vulkan devices
#'
#' A software device, such as Mesa's lavapipe, is counted only where there is no hardware one, and
#' `ggml_backend_init_best()` never picks it: the CPU back end is faster.
#'
#' @param device For `ggml_vulkan_init()`, a GPU's number, counted from 0. For
#'   `ggml_backend_dev_memory()`, a result of `ggml_backend_get_device()`.
#' @param backend A back end.
#' @return `ggml_vulkan_available()` says whether the package was built with Vulkan, even if there
#'   is no device. The `init` functions give a back end. `ggml_backend_dev_memory()` gives the bytes
#'   that are `free` and their `total`.
#' @examples
#' ggml_vulkan_device_count()
#' backend <- ggml_backend_init_best()
#' ggml_backend_dev_memory(ggml_backend_get_device(backend))
#' ggml_backend_free(backend)
#' @export
ggml_vulkan_available <- function() .Call(ffi_vulkan_is_built)

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_count <- function() length(vulkan_devices()$description)

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_init <- function(device = 0L) {
  why_none <- vulkan_devices()$why_none
  if (!is.null(why_none)) stop_engine(paste("No Vulkan devices:", why_none), "device")
  check(is_count(device, 0), device, "a whole number from 0", "Invalid device index: device")
  .Call(ffi_device_memory, as.integer(device)) # opens it, or fails
  new_handle("backend", place = as.integer(device))
}

#' @rdname ggml_vulkan_available
#' @export
ggml_backend_cpu_init <- function() new_handle("backend", place = cpu_place(fast = TRUE))

#' @rdname ggml_vulkan_available
#' @export
ggml_backend_init_best <- function() {
  if (isFALSE(vulkan_devices()$is_software[1L])) ggml_vulkan_init(0L) else ggml_backend_cpu_init()
}

#' @rdname ggml_vulkan_available
#' @export
ggml_backend_free <- function(backend) free_handle(backend, "backend")

#' @rdname ggml_vulkan_available
#' @export
ggml_backend_get_device <- function(backend) {
  new_handle("device", place = object_in(backend, "backend")$place)
}

#' @rdname ggml_vulkan_available
#' @export
ggml_backend_dev_memory <- function(device) {
  .Call(ffi_device_memory, object_in(device, "device")$place)
}
