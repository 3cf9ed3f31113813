# The engine as the package's own layers and models use it. All of this can be differentiated and
# recorded.

# Evaluates `expr` with `place` as the current device. Unlike ag_device(), it keeps the recordings.
with_place <- function(place, expr) {
  .External2(ffi_with_place, if (is.numeric(place)) place_at_hand(place) else place)
}

# A model that was compiled for a GPU may have travelled to a process that has none.
place_at_hand <- function(place) {
  if (gpu_count() > 0L) {
    return(place)
  }
  stand_in$place <- stand_in$place %||% gpu_place() # which warns, so only once
}

stand_in <- new.env(parent = emptyenv())

# A row of src/ir/table.def. `caller` is the function that errors should blame.
engine_op <- function(caller, op, ..., attributes = NULL) {
  .Call(ffi_engine_op, caller, op, list(...), attributes)
}

# A tensor that lives and moves as a parameter does, but gets no gradient.
state_tensor <- function(value) {
  tensor <- ag_param(value, dtype = "f32")
  tensor$requires_grad <- FALSE
  tensor
}

assign_tensor <- function(target, value) invisible(.Call(ffi_assign, target, value))

# `columns` is a row of positions from 0.
assign_columns <- function(target, columns, value) {
  invisible(.Call(ffi_assign_columns, target, columns, value))
}

take_columns <- function(table, index, caller = "embedding") .Call(ffi_take_columns, table, index)

# `activation(weight x + bias)`, in one call into the engine.
dense <- function(weight, x, bias, activation = NULL, caller = "ag_linear") {
  .Call(ffi_dense, weight, x, bias, if (!is.null(activation)) paste0("ag_", activation))
}

projected <- function(weight, x, bias) {
  if (is.null(bias)) ag_matmul(weight, x) else dense(weight, x, bias)
}

erf <- function(x) engine_op("erf", "OP_ERF", x)

gelu <- function(x) engine_op("gelu", "OP_GELU", x)

as_tensor <- function(x) if (is_tensor(x)) x else ag_tensor(x)
