#' Tensors
#'
#' `ag_tensor()` makes a constant and `ag_param()` a parameter, which gets a gradient. A tensor is a
#' matrix with one sample in each column. Unlike a matrix it is not copied by `<-`: every name for
#' it sees an update. It survives [saveRDS()], and comes back on the CPU as a separate tensor.
#'
#' @section Fields:
#' * `$data`: the value as a matrix. Assigning a matrix or tensor writes in place; in an
#'   [ag_population()], one member's shape is written to every member.
#' * `$grad`: `NULL`, or the gradient that [backward()] has accumulated. Can be assigned.
#' * `$requires_grad`: assign `FALSE` to freeze a parameter.
#' * `$dtype`: `"f32"`, `"f16"` or `"bf16"`. Can be assigned.
#' * `$device`, `$id`, and `$grad_fn`, which is `NULL` unless an op made the tensor and it needs a
#'   gradient.
#'
#' @param data A numeric or logical matrix, a data frame of such columns, or a vector, which becomes
#'   one column.
#' @param device,dtype See [ag_device()]. `NULL` is the current setting.
#' @param x,tensor A tensor.
#' @return A tensor; `ag_grad()` gives a matrix or `NULL`. `ag_detach()` gives a copy that needs no
#'   gradient. `ag_to_device()` gives `tensor` if it is on `device`, and else a copy there, through
#'   which no gradient goes back.
#' @seealso [tensor_operators] for arithmetic and `[`.
#' @examples
#' w <- ag_param(matrix(1:6, 2))
#' w$data <- w$data / 2
#' w
#' @export
ag_tensor <- function(data, device = NULL, dtype = NULL) {
  .Call(ffi_tensor, data, if (!is.null(device)) place_for(device), dtype, FALSE)
}

#' @rdname ag_tensor
#' @export
ag_param <- function(data, device = NULL, dtype = NULL) {
  .Call(ffi_tensor, data, if (!is.null(device)) place_for(device), dtype, TRUE)
}

#' @rdname ag_tensor
#' @export
ag_grad <- function(x) {
  gradient <- .Call(ffi_field, x, "grad")
  if (!is.null(gradient)) array(gradient, dim(gradient))
}

#' @rdname ag_tensor
#' @export
ag_detach <- function(x) .Call(ffi_unary, "ag_detach", x)

#' @rdname ag_tensor
#' @export
ag_to_device <- function(tensor, device) {
  check(is_tensor(tensor), tensor, "an ag_tensor")
  if (tensor$device == one_device(device, c("cpu", "gpu"))) {
    return(tensor)
  }
  .Call(ffi_tensor, tensor, place_for(device), tensor$dtype, tensor$requires_grad)
}

#' Seed the random numbers
#'
#' The same as [set.seed()]: R's generator is the package's only random state.
#'
#' @param seed One whole number. `NULL` does nothing.
#' @return The seed as an integer, invisibly.
#' @examples
#' ggml_set_seed(1)
#' @export
ggml_set_seed <- function(seed) {
  if (is.null(seed)) {
    return(invisible())
  }
  check(is_count(seed, -.Machine$integer.max), seed, "a single integer")
  set.seed(seed)
  invisible(as.integer(seed))
}

#' @export
`$.ag_tensor` <- function(x, name) .Call(ffi_field, x, name)

#' @export
`[[.ag_tensor` <- function(x, i, ...) {
  if (is.character(i)) {
    return(.Call(ffi_field, x, i))
  }
  value <- element_of(read_for_r(x), list(i, ...))
  if (.Call(ffi_is_taped, x)) {
    warn_of("no_gradient", paste(
      "`[[` gives a plain number, without the tensor's gradient; use `[` to keep that, or",
      "as.numeric() to read a value"
    ))
  }
  value
}

element_of <- function(values, positions) {
  sizes <- if (length(positions) == 1L) length(values) else dim(values)
  fits <- length(positions) == length(sizes) && are_all(positions, is_count)
  if (!fits || any(unlist(positions) > sizes)) {
    stop_argument("i must be a field's name or a position in the %s tensor", shape_text(values))
  }
  do.call(`[[`, c(list(values), positions))
}

#' @export
`$<-.ag_tensor` <- function(x, name, value) .Call(ffi_set_field, x, name, value) # nolint

#' @export
`[[<-.ag_tensor` <- function(x, i, value) .Call(ffi_set_field, x, i, value) # nolint

#' @method all.equal ag_tensor
#' @export
all.equal.ag_tensor <- function(target, current, ...) {
  all.equal(as.matrix(target), if (is_tensor(current)) as.matrix(current) else current, ...)
}

#' @export
dim.ag_tensor <- function(x) .Call(ffi_dim, x)

#' @export
length.ag_tensor <- function(x) prod(sizes_of(x), members_of(x))

#' @export
format.ag_tensor <- function(x, ...) {
  paste0(
    "ag_tensor [", shape_text(x), "]",
    if (x$device == "gpu") " [gpu]",
    if (x$dtype != "f32") paste0(" [", x$dtype, "]"),
    if (x$requires_grad) " (requires_grad)"
  )
}

#' @export
print.ag_tensor <- function(x, ...) {
  cat(format(x), "\n", sep = "")
  print(as.matrix(x), ...)
  gradient <- ag_grad(x)
  if (!is.null(gradient)) {
    cat("  grad:\n")
    print(gradient, ...)
  }
  invisible(x)
}

#' @importFrom utils str
#' @export
str.ag_tensor <- function(object, ...) cat(" ", format(object), "\n", sep = "")
