# The ggml_* interface hands out classless external pointers. Each wraps an environment, which has
# its `kind`, and may have an `owner` that it does not outlive.

new_handle <- function(kind, ...) {
  .Call(ffi_wrap, list2env(list(kind = kind, is_freed = FALSE, ...), parent = emptyenv()))
}

is_alive <- function(object) !object$is_freed && (is.null(object$owner) || is_alive(object$owner))

object_in <- function(handle, kind, may_be_freed = FALSE) {
  object <- .Call(ffi_unwrap, handle)
  if (!identical(object$kind, kind)) {
    found <- if (is.null(object)) describe(handle) else paste("a", object$kind)
    stop_argument("Invalid %s pointer: it is %s", kind, found)
  }
  if (!may_be_freed && !is_alive(object)) {
    stop_engine(sprintf("Invalid %s pointer: it has been freed", kind), "freed")
  }
  object
}

# Also lets go of the values of the tensors that the object holds.
free_handle <- function(handle, kind) {
  object <- object_in(handle, kind, may_be_freed = TRUE)
  for (tensor in object$tensors) tensor$value <- NULL
  object$tensors <- NULL
  object$is_freed <- TRUE
  invisible()
}
