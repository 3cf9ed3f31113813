#' What is in use, and why the GPU is not
#'
#' Reports the instruction set, the threads, the devices and the precision. If the GPU is not in
#' use, it says why, and what to install. Put its output in a bug report.
#'
#' It opens the first GPU to see that it works, so processes that are forked afterwards, as by
#' `parallel::mclapply()`, cannot use a GPU.
#'
#' @return A list of class `ggmlR_sitrep`:
#' * `version`, `r_version`, `platform`: of the package and of R.
#' * `device`, `arithmetic`, `storage`: `"cpu"` or `"gpu"`, and the dtypes that it computes in and
#'   keeps new tensors in. `records_captures` says whether [ag_capture()] replays.
#' * `instruction_set`, `instruction_sets`, `threads`: the CPU's kernels in use, all those that it
#'   can run, and [ggml_get_n_threads()].
#' * `gpus`: a data frame with the `name` of each usable Vulkan device, `is_software` and
#'   `is_integrated`. [ag_device()] says how to choose one.
#'   `matrix_units` says whether the first one runs f16 products on such units.
#' * `gpu_status`: one of `"in_use"`, `"not_selected"`, `"software_only"`, `"no_loader"`,
#'   `"no_driver"`, `"no_device"`, `"lacks_feature"`, `"bad_choice"`, `"forked"` and `"failed"`.
#' * `why`, `advice`: the cause and the remedy in words, or `NULL` if a real GPU is in use.
#' * `install`: what to install on each system, or `NULL` if that would not help.
#' @examples
#' ggml_sitrep()
#' @export
ggml_sitrep <- function() {
  now <- modes()
  cpu <- cpu_settings()
  found <- vulkan_devices()
  gpus <- data.frame(name = found$description, found[c("is_software", "is_integrated")])
  traits <- tryCatch(ggml_vulkan_device_caps(0L), ggmlR_error = conditionMessage)
  failure <- found$why_none %||% if (is.character(traits)) sub("^[^:]*: ", "", traits)
  status <- gpu_status(failure, gpus$is_software, now$device)
  case <- gpu_cases[[status]]
  arithmetic <- cpu_place(now$fast)
  structure(class = "ggmlR_sitrep", list(
    version = unname(getNamespaceVersion("ggmlR")), r_version = format(getRversion()),
    platform = R.version$platform, device = now$device, arithmetic = arithmetic,
    storage = if (now$device == "gpu") now$dtype else arithmetic, records_captures = now$fast,
    instruction_set = cpu$instruction_set, instruction_sets = cpu$available, threads = cpu$threads,
    gpus = gpus, matrix_units = is.null(failure) && traits$coopmat_support, gpu_status = status,
    why = failure %||% case[["why"]], advice = case[["advice"]], install = case[["install"]]
  ))
}

#' @export
print.ggmlR_sitrep <- function(x, ...) {
  captures <- if (x$records_captures) "are replayed" else "are called afresh"
  notes <- ifelse(x$gpus$is_software, " (software)", "")
  notes[x$gpus$is_integrated] <- " (integrated)"
  notes[seq_len(x$matrix_units)] <- paste(notes[1L], "(matrix units for f16)")
  cards <- paste0(seq_along(notes) - 1L, ": ", x$gpus$name, notes)
  rows <- list(
    "In use" = sprintf(
      "%s, %s arithmetic, %s storage; captures %s",
      toupper(x$device), x$arithmetic, x$storage, captures
    ),
    CPU = sprintf(
      "%s kernels (it can run %s); threads: %d",
      x$instruction_set, toString(x$instruction_sets), x$threads
    ),
    GPUs = if (nrow(x$gpus) > 0L) cards else "none",
    "Why no GPU" = x$why, "What to do" = x$advice
  )
  rows[sprintf("  %s", names(x$install))] <- x$install
  cat(sprintf("ggmlR %s on R %s, %s\n", x$version, x$r_version, x$platform))
  for (label in names(Filter(length, rows))) {
    lines <- strwrap(rows[[label]], max(40L, getOption("width") - 13L))
    cat(sprintf("%-12s %s\n", c(label, character(length(lines) - 1L)), lines), sep = "")
  }
  invisible(x)
}

gpu_status <- function(failure, is_software, device) {
  if (!is.null(failure)) {
    fits <- function(case) !is.null(case$says) && grepl(case$says, failure, fixed = TRUE)
    c(names(Filter(fits, gpu_cases)), "failed")[1L]
  } else if (all(is_software)) {
    "software_only"
  } else if (device == "gpu") {
    "in_use"
  } else {
    "not_selected"
  }
}

gpu_driver <- list(
  advice = "Install or update the GPU's driver, then restart R.",
  install = c(
    Debian = "apt-get install libvulkan1 mesa-vulkan-drivers (for NVIDIA: nvidia-driver)",
    Fedora = "dnf install vulkan-loader mesa-vulkan-drivers (for NVIDIA: RPM Fusion's driver)",
    macOS = "brew install molten-vk vulkan-loader",
    Windows = "the driver from NVIDIA, AMD or Intel, which includes Vulkan"
  )
)

# `says` is a part of the engine's message for that case.
gpu_cases <- list(
  in_use = list(),
  not_selected = list(
    why = "it has not been selected",
    advice = "Call ag_device(\"gpu\"). Small networks are faster on the CPU, with fast = TRUE."
  ),
  software_only = c(gpu_driver, why = "the only Vulkan device is software, slower than the CPU"),
  no_loader = c(gpu_driver, says = "Vulkan loader"),
  no_driver = c(gpu_driver, says = "no Vulkan driver"),
  no_device = c(gpu_driver, says = "no Vulkan device"),
  lacks_feature = c(gpu_driver, says = " lacks "),
  bad_choice = list(
    says = "GGML_VK_VISIBLE_DEVICES",
    advice = "Restart R without that variable, to see the cards and their numbers here."
  ),
  forked = list(
    says = "after a fork",
    advice = "Start workers with parallel::makePSOCKcluster() or mirai::daemons()."
  ),
  failed = gpu_driver
)
