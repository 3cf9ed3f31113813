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
  if (tolower(name) %in% gpu_names) name <- place_name(0L)
  device_handle(Find(\(place) tolower(place_name(place)) %in% tolower(name), all_places()))
}

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_dev_by_type <- function(type) {
  as_counts(type)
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
  if (is.numeric(place)) 1L + vulkan_devices()$is_integrated[place + 1L] else 0L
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

registry_names <- c("Vulkan", "CPU")

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_reg_count <- function() as.double(length(registry_names))

#' @rdname ggml_backend_dev_count
#' @export
ggml_backend_reg_get <- function(index) {
  name <- entry_at(registry_names, index)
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
