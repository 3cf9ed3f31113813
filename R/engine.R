# The engine as the package's own layers and models use it. All of this can be differentiated and
# recorded.

# Evaluates `expr` with `place` as the current device. Unlike ag_device(), it keeps the recordings.
with_place <- function(place, expr) {
  .External2(ffi_with_place, if (is.numeric(place)) place_at_hand(place) else place)
}

# A model that was compiled for a GPU may have travelled to a process that has none.
place_at_hand <- function(place) {
  if (ggml_vulkan_device_count() > 0L) {
    return(place)
  }
  stand_in$place <- stand_in$place %||% gpu_place() # which warns, so only once
}

stand_in <- new.env(parent = emptyenv())

# A row of src/ops/table.def. `name` is the function that errors should blame.
engine_op <- function(name, op, ..., attributes = NULL) {
  .Call(ffi_engine_op, name, op, list(...), attributes)
}

# A layer's field that shapes what it computes: a recording is used only while it keeps its value.
watched <- function(layer, field) .Call(ffi_record_watch, layer, field)

# A tensor that lives and moves as a parameter does, but gets no gradient.
state_tensor <- function(value) {
  tensor <- ag_param(value, dtype = "f32")
  tensor$requires_grad <- FALSE
  tensor
}

assign_tensor <- function(target, value) invisible(.Call(ffi_assign, target, value))

take_columns <- function(table, index, name = "embedding") {
  .Call(ffi_take_columns, name, table, index)
}

# `activation(weight x + bias)` as a function of `x`, which is one call into the engine.
affine_function <- function(weight, bias, activation = NULL) {
  force(weight)
  force(bias)
  fused <- if (!is.null(activation)) paste0("ag_", activation)
  function(x) .Call(ffi_dense, weight, x, bias, fused)
}

dense <- function(weight, x, bias, activation = NULL) affine_function(weight, bias, activation)(x)

erf <- function(x) engine_op("erf", "OP_ERF", x)

gelu <- function(x) engine_op("gelu", "OP_GELU", x)

as_tensor <- function(x) if (is_tensor(x)) x else ag_tensor(x)
