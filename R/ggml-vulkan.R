#' Vulkan devices
#'
#' A software device, such as Mesa's lavapipe, is counted only where there is no hardware one.
#'
#' `ggml_vulkan_shutdown()` makes the CPU the current device and frees the tensors that nothing
#' refers to. It does not close a GPU: back ends and their tensors stay usable, and up to 5% of its
#' memory stays reserved for reuse. The devices are closed when R exits, so no hard exit is needed.
#'
#' @param device A GPU's number, counted from 0.
#' @param backend A back end.
#' @param hard,status In the CRAN package, whether to end the process at once, and with which
#'   status. Here `hard = TRUE` only warns.
#' @return `ggml_vulkan_available()` is `TRUE`, since every build has Vulkan; to learn whether
#'   there is a GPU, ask `ggml_vulkan_device_count()`.
#'   `ggml_vulkan_init()` gives a back end. `ggml_vulkan_device_memory()` gives a list
#'   of the bytes that are `free` and their `total`. `ggml_vulkan_device_caps()` gives the device's
#'   subgroups, its push constants, and its matrix units if f16 products use them; the other
#'   features are reported as absent, since the kernels do not use them.
#' @examples
#' ggml_vulkan_status()
#' @export
ggml_vulkan_available <- function() TRUE

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_count <- function() gpu_count()

# Opens the device, or fails.
vulkan_place <- function(device) {
  why_none <- vulkan_devices()$why_none
  if (!is.null(why_none)) stop_engine(paste("No Vulkan devices:", why_none), "device")
  check(is_count(device, 0), device, "a whole number from 0", "Invalid device index: device")
  .Call(ffi_device_memory, as.integer(device))
  as.integer(device)
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_init <- function(device = 0L) new_handle("backend", place = vulkan_place(device))

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_free <- function(backend) ggml_backend_free(backend)

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_is_backend <- function(backend) is.numeric(place_of(backend, "backend"))

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_backend_name <- function(backend) ggml_backend_name(backend)

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_description <- function(device = 0L) {
  vulkan_devices()$description[vulkan_place(device) + 1L]
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_memory <- function(device = 0L) {
  as.list(.Call(ffi_device_memory, vulkan_place(device)))
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_caps <- function(device = 0L) {
  traits <- as.list(.Call(ffi_vulkan_traits, vulkan_place(device)))
  edge <- traits$fragment_edge
  list(
    coopmat_support = edge > 0L, coopmat1_fa_support = FALSE, fp16 = edge > 0L, bf16 = FALSE,
    integer_dot_product = FALSE, subgroup_size = traits$subgroup_size,
    subgroup_min_size = traits$subgroup_size, subgroup_max_size = traits$subgroup_size,
    subgroup_no_shmem = FALSE, wavefronts_per_simd = 0L, arch = "OTHER",
    coopmat_m = edge, coopmat_n = edge, coopmat_k = edge,
    supports_256_push_constants = traits$push_constant_bytes >= 256L,
    max_push_constants_size = traits$push_constant_bytes,
    subgroup_shuffle = traits$has_shuffle == 1L, subgroup_vote = traits$has_vote == 1L
  )
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_list_devices <- function() {
  devices <- lapply(gpu_places(), function(index) {
    memory <- ggml_vulkan_device_memory(index)
    name <- ggml_vulkan_device_description(index)
    list(index = index, name = name, free_memory = memory$free, total_memory = memory$total)
  })
  if (length(devices) > 0L) names(devices) <- paste0("device_", gpu_places())
  devices
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_status <- function() {
  devices <- ggml_vulkan_list_devices()
  lines <- vapply(devices, FUN.VALUE = "", function(x) {
    gigabytes <- c(x$free_memory, x$total_memory) / 1e9
    sprintf("[%d] %s: %.2f of %.2f GB free", x$index, x$name, gigabytes[1L], gigabytes[2L])
  })
  cat("Vulkan: AVAILABLE\n")
  cat(sprintf("  %s\n", c(lines, vulkan_devices()$why_none)), sep = "")
  invisible(list(available = TRUE, n_devices = length(devices), devices = devices))
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_shutdown <- function(hard = FALSE, status = 0L) {
  check(is_flag(hard), hard, "TRUE or FALSE")
  if (hard) warn_of("ignored", "a hard exit is not available, and not needed")
  if (ag_default_device() == "gpu") ag_device("cpu")
  collect_garbage(TRUE)
  invisible()
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_hard_exit_available <- function() FALSE
