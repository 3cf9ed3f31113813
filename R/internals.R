# The private names that programs and tests written for the CRAN package reach. Each is a view of
# the engine's real state; nothing in the package relies on them.

# nolint start: object_name_linter.
.ag_data <- function(t) if (is_tensor(t)) as.matrix(t) else t

.ag_as_matrix <- function(x) matrix(x, nrow(x), ncol(x))

ag_launch_count <- function(reset = FALSE) c(total = .Call(ffi_launch_count, reset))

.ag_defer_len <- function() length(.Call(ffi_queue)$labels)

# Off, a backward pass runs one kernel for each op.
ag_backward_graph <- function(on = TRUE) invisible(.Call(ffi_backward_mode, on)$fused)

ag_backward_path <- function() .Call(ffi_backward_mode, NA)$path

.ag_defer <- live_view(labels = function() .Call(ffi_queue)$labels)

.ag_device_state <- live_view(backend = function() {
  if (ag_default_device() == "gpu") ggml_vulkan_init(0L)
})

.ag_buffer_reg <- live_view(orphans = function() {
  count <- .Call(ffi_queue)$orphans
  list2env(stats::setNames(as.list(seq_len(count)), seq_len(count)))
})

.ag_buffer_collect <- function(core) invisible(.Call(ffi_buffer_free, core$buffer, FALSE))
# nolint end
