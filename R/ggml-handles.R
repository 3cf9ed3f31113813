# The ggml_* interface hands out classless external pointers. Each wraps an environment, which has
# its `kind`, and may have an `owner` that it does not outlive.

new_object <- function(kind, ...) {
  list2env(list(kind = kind, is_freed = FALSE, ...), parent = emptyenv())
}

handle_of <- function(object) if (!is.null(object)) .Call(ffi_wrap, object)

new_handle <- function(kind, ...) handle_of(new_object(kind, ...))

# The list is taken out first, or R would copy it each time.
append_to <- function(object, field, item) {
  force(item)
  items <- object[[field]]
  object[[field]] <- NULL
  items[[length(items) + 1L]] <- item
  object[[field]] <- items
}

object_in <- function(handle, kind) .Call(ffi_live_object, handle, kind)

# The engine calls this for a handle that is not a live one of that kind.
stand_in_or_refuse <- function(handle, kind) {
  if (kind == "tensor" && is_weight_handle(handle)) {
    return(weight_node(handle))
  }
  lent_object(handle, kind) %||% refuse_handle(handle, kind)
}

refuse_handle <- function(handle, kind) {
  frame <- engine_caller()
  holds_it <- \(name) identical(sys.frame(frame)[[name]], handle)
  names <- arguments_of(frame)
  name <- name_given_to(Find(holds_it, c(intersect(kind, names), names)), frame)
  if (name == "handle") name <- "it" # which no user gave, such as a tensor in a graph
  object_of_kind(handle, kind, name)
  stop_engine(sprintf("Invalid %s pointer: %s has been freed", kind, name), "freed")
}

# It may have been freed.
object_of_kind <- function(handle, kind, name = users_name(handle)) {
  object <- .Call(ffi_unwrap, handle)
  if (!identical(object$kind, kind)) {
    found <- if (is.null(object$kind)) describe(handle) else paste("a", object$kind)
    stop_argument("Invalid %s pointer: %s is %s", kind, name, found)
  }
  object
}

check_alive <- function(object) object_in(handle_of(object), object$kind)

# `release` gets the object, the first time only.
free_handle <- function(handle, kind, release = identity) {
  object <- object_of_kind(handle, kind)
  if (!object$is_freed) release(object)
  object$is_freed <- TRUE
  invisible()
}

# For a function that has nothing to do here but to check its handle.
accept_handle <- function(handle, kind) {
  object_in(handle, kind)
  invisible()
}

as_numbers <- function(...) check_each(is_number, "a single number", ...)

as_finite_numbers <- function(...) check_each(is_finite_number, "a single finite number", ...)

as_extents <- function(...) check_each(is_count, "a positive whole number", ...)

as_counts <- function(...) check_each(\(x) is_count(x, 0), "a non-negative whole number", ...)

is_offset <- function(x) is_number(x) && x >= 0 && x <= 2^48 && x == trunc(x)

# As as_counts(), where R's integers may be too small.
as_offsets <- function(...) check_each(is_offset, "a non-negative whole number", ...)

as_codes <- function(codes, what, ...) check_each(\(x) is_number(x) && x %in% codes, what, ...)

is_weight_handle <- function(x) inherits(x, "ggml_weight")

# A model's weight is laid out for the engine, so as a tensor it is a copy in the users' layout.
# write_data() passes on what is written to that.
weight_node <- function(weight) {
  node <- scratch_node(f32_type(), as.double(weight), weight$dims)
  node$model_weight <- weight
  node
}

update_model_weight <- function(node) {
  weight <- node$model_weight
  if (!is.null(weight)) {
    tensor <- weight$tensor
    tensor$data <- matrix(read_data(node), nrow(tensor), byrow = weight$transposed)
    weight$is_provisional <- FALSE
  }
  invisible()
}
