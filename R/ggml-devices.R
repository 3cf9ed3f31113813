# A device is known by its place. One object stands for each, so that handles can be compared.
devices_seen <- new.env(parent = emptyenv())

place_name <- function(place) if (is.numeric(place)) paste0("Vulkan", place) else "CPU"

device_handle <- function(place) {
  if (!is.null(place)) {
    name <- place_name(place)
    handle_of(devices_seen[[name]] <- devices_seen[[name]] %||% new_object("device", place = place))
  }
}

gpu_places <- function() as.list(seq_len(ggml_vulkan_device_count()) - 1L)

all_places <- function() c(gpu_places(), cpu_place(fast = TRUE))

place_of <- function(handle, kind) object_in(handle, kind)$place

# NULL beyond the end.
entry_at <- function(entries, index) if (as_offsets(index) < length(entries)) entries[[index + 1]]

#' Devices and registries
#'
#' The devices are the GPUs, `"Vulkan0"` and so on, and then `"CPU"`. A registry, `"Vulkan"` or
#' `"CPU"`, holds those of one kind. All are built in, so `ggml_backend_load_all()` only looks for
#' GPUs. A look-up that finds nothing gives `NULL`.
#'
#' @param index A number, counted from 0.
#' @param name A device's name.
#' @param type The value of one of the `ggml_backend_device_type_` functions.
#' @param device A device.
#' @param reg A registry.
#' @return `ggml_backend_dev_memory()` gives the bytes that are `free` and their `total`.
#'   `ggml_backend_dev_get_props()` gives a list of `name`, `description`, `memory_free`,
#'   `memory_total`, `type`, `device_id` and `caps`.
#' @seealso [ggml_backend_cpu_init()], [ggml_vulkan_available()]
#' @examples
#' ggml_backend_dev_count()
#' ggml_backend_dev_memory(ggml_backend_dev_by_name("CPU"))
#' @export
ggml_backend_dev_count <- function() as.double(length(all_places()))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_load_all <- function() {
  vulkan_devices()
  invisible()
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_get <- function(index) device_handle(entry_at(all_places(), index))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_by_name <- function(name) {
  check(is_one_string(name), name, "one string")
  device_handle(Find(\(place) tolower(place_name(place)) %in% tolower(name), all_places()))
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_by_type <- function(type) {
  as_numbers(type)
  places <- if (type == ggml_backend_device_type_cpu()) cpu_place(fast = TRUE) else gpu_places()
  Find(\(device) ggml_backend_dev_type(device) == type, lapply(places, device_handle))
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_name <- function(device) place_name(place_of(device, "device"))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_description <- function(device) {
  place <- place_of(device, "device")
  if (is.numeric(place)) {
    ggml_vulkan_device_description(place)
  } else {
    sprintf("CPU (%s)", cpu_settings()$instruction_set)
  }
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_type <- function(device) {
  place <- place_of(device, "device")
  if (is.numeric(place)) 1L + .Call(ffi_vulkan_traits, place)[["is_integrated"]] else 0L
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_memory <- function(device) .Call(ffi_device_memory, place_of(device, "device"))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_get_props <- function(device) {
  memory <- ggml_backend_dev_memory(device)
  list(
    name = ggml_backend_dev_name(device), description = ggml_backend_dev_description(device),
    memory_free = memory[["free"]], memory_total = memory[["total"]],
    type = ggml_backend_dev_type(device), device_id = "",
    caps = c(async = FALSE, host_buffer = FALSE, buffer_from_host_ptr = FALSE, events = FALSE)
  )
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_cpu <- function() 0L

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_gpu <- function() 1L

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_igpu <- function() 2L

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_device_type_accel <- function() 3L

registry_names <- function() c(if (ggml_vulkan_available()) "Vulkan", "CPU")

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_reg_count <- function() as.double(length(registry_names()))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_reg_get <- function(index) {
  name <- entry_at(registry_names(), index)
  if (!is.null(name)) new_handle("registry", name = name)
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_reg_name <- function(reg) object_in(reg, "registry")$name

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_reg_dev_count <- function(reg) {
  if (ggml_backend_reg_name(reg) == "CPU") 1 else as.double(ggml_vulkan_device_count())
}

#' Vulkan devices
#'
#' A software device, such as Mesa's lavapipe, is counted only where there is no hardware one.
#'
#' `ggml_vulkan_shutdown()` leaves the GPU for the CPU and gives back the memory of all that is no
#' longer in use. The devices themselves are closed when R exits, so no hard exit is needed.
#'
#' @param device A GPU's number, counted from 0.
#' @param backend A back end.
#' @param hard,status A hard exit is not available, and asking for one warns.
#' @return `ggml_vulkan_available()` says whether the package was built with Vulkan, even if there
#'   is no device. `ggml_vulkan_init()` gives a back end. `ggml_vulkan_device_memory()` gives a list
#'   of the bytes that are `free` and their `total`. `ggml_vulkan_device_caps()` gives the device's
#'   subgroups and push constants; the other features are reported as absent, since the kernels do
#'   not use them.
#' @examples
#' ggml_vulkan_status()
#' @export
ggml_vulkan_available <- function() .Call(ffi_vulkan_is_built)

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_device_count <- function() length(vulkan_devices()$description)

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
  list(
    coopmat_support = FALSE, coopmat1_fa_support = FALSE, fp16 = FALSE, bf16 = FALSE,
    integer_dot_product = FALSE, subgroup_size = traits$subgroup_size,
    subgroup_min_size = traits$subgroup_size, subgroup_max_size = traits$subgroup_size,
    subgroup_no_shmem = FALSE, wavefronts_per_simd = 0L, arch = "OTHER",
    coopmat_m = 0L, coopmat_n = 0L, coopmat_k = 0L,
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
  available <- ggml_vulkan_available()
  lines <- vapply(devices, FUN.VALUE = "", function(x) {
    gigabytes <- c(x$free_memory, x$total_memory) / 1e9
    sprintf("[%d] %s: %.2f of %.2f GB free", x$index, x$name, gigabytes[1L], gigabytes[2L])
  })
  cat(if (available) "Vulkan: AVAILABLE\n" else "Vulkan: NOT AVAILABLE\n")
  cat(sprintf("  %s\n", c(lines, vulkan_devices()$why_none)), sep = "")
  invisible(list(available = available, n_devices = length(devices), devices = devices))
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_shutdown <- function(hard = FALSE, status = 0L) {
  check(is_flag(hard), hard, "TRUE or FALSE")
  if (hard) warning("a hard exit is not available, and not needed", call. = FALSE)
  if (ag_default_device() == "gpu") ag_device("cpu")
  collect_garbage(TRUE)
  invisible()
}

#' @rdname ggml_vulkan_available
#' @export
ggml_vulkan_hard_exit_available <- function() FALSE
