#' Products of ordinary matrices on a GPU
#'
#' `ggml_matmul()`, `ggml_crossprod()` and `ggml_tcrossprod()` stand in for `%*%`, [crossprod()] and
#' [tcrossprod()]. `ggml_matmul_f64()` is `ggml_matmul(prec = "f64")`. `as_gpu_matrix()` wraps a
#' matrix so that those three base functions use them; the data stays in R's memory, and of two
#' wrapped operands the left one's settings count. None of this involves [ag_device()].
#'
#' Base R computes the product, with no message, if there is no GPU, if the GPU lacks the precision
#' or the memory, or if the data has `NA`, `NaN`, infinities or a scale that the precision cannot
#' hold.
#'
#' @param A,B,x Numeric or logical matrices, data frames or wrapped matrices. A vector is one
#'   column. `B = NULL` stands for `A`.
#' @param device `"cpu"` is base R. `"gpu"` uses the first GPU. `"auto"` does so from 2e7
#'   multiplications on, unless that GPU is integrated, or emulated in software.
#' @param prec The GPU's arithmetic. The error, relative to the largest element of the result, is
#'   near 1e-6 for `"f32"` and 1e-15 for `"f64"`. `"f16"` permits half-precision inputs, as
#'   [ag_matmul_precision()]'s `"default"` does.
#' @return A double matrix with the dimnames that base R gives. `as_gpu_matrix()` gives an S4 object
#'   of class `ggml_matrix` with the slots `data`, `device` and `prec`; `as.matrix()` unwraps it.
#' @examples
#' x <- as.matrix(iris[1:4])
#' ggml_crossprod(x)
#' dim(as_gpu_matrix(x) %*% t(x))
#' @aliases ggml_matrix-class dim,ggml_matrix-method show,ggml_matrix-method
#'   %*%,ggml_matrix,ANY-method %*%,ANY,ggml_matrix-method %*%,ggml_matrix,ggml_matrix-method
#'   crossprod,ggml_matrix-method tcrossprod,ggml_matrix-method
#'   crossprod,ggml_matrix,ANY-method tcrossprod,ggml_matrix,ANY-method
#' @export
ggml_matmul <- function(A, B, device = "auto", prec = "f32") {
  matrix_product(`%*%`, c(FALSE, FALSE), A, as_multiplicand(B), device, prec)
}

#' @rdname ggml_matmul
#' @export
ggml_crossprod <- function(A, B = NULL, device = "auto", prec = "f32") {
  matrix_product(base::crossprod, c(TRUE, FALSE), A, B, device, prec)
}

#' @rdname ggml_matmul
#' @export
ggml_tcrossprod <- function(A, B = NULL, device = "auto", prec = "f32") {
  matrix_product(base::tcrossprod, c(FALSE, TRUE), A, B, device, prec)
}

#' @rdname ggml_matmul
#' @export
ggml_matmul_f64 <- function(A, B, device = "auto") ggml_matmul(A, B, device, "f64")

#' @rdname ggml_matmul
#' @export
as_gpu_matrix <- function(x, device = "auto", prec = "f32") {
  methods::new(
    "ggml_matrix",
    data = as_multiplicand(x), device = one_device(device, product_devices),
    prec = one_of(prec, product_precisions)
  )
}

product_devices <- c("auto", "gpu", "cpu")
product_precisions <- c("f32", "f16", "f64")

# A double matrix that keeps its dimnames, and is not copied if it is one.
as_multiplicand <- function(x) {
  if (inherits(x, "ggml_matrix")) x <- x@data
  if (is.double(x) && is.matrix(x) && !is.object(x)) {
    return(x)
  }
  values <- as_plain_matrix(x, users_name(x))
  dimnames(values) <- dimnames(as.matrix(x))
  values
}

# `in_base` is R's own function for the job; `transposed` says which operands it transposes.
matrix_product <- function(in_base, transposed, a, b, device, prec) {
  device <- one_device(device, product_devices)
  prec <- one_of(prec, product_precisions)
  a <- as_multiplicand(a)
  other <- if (is.null(b)) a else as_multiplicand(b)
  kept <- c(1L + transposed[1L], 2L - transposed[2L]) # the axis of each that the result has
  if (dim(a)[-kept[1L]] != dim(other)[-kept[2L]]) {
    stop_shape("non-conformable arguments: A is %s and B is %s", shape_text(a), shape_text(other))
  }
  if (wants_gpu(device, as.double(length(a)) * dim(other)[kept[2L]])) {
    ag_local_mode(matmul_precision = if (prec == "f16") "default" else "f32")
    result <- .Call(ffi_gpu_product, a, other, transposed, prec == "f64")
    if (!is.null(result)) {
      dimnames(result) <- product_dimnames(a, other, kept)
      return(result)
    }
  }
  in_base(a, if (!is.null(b)) other)
}

wants_gpu <- function(device, multiplications, is_fast = has_fast_gpu()) {
  switch(device,
    cpu = FALSE,
    gpu = TRUE,
    auto = multiplications >= 2e7 && is_fast
  )
}

product_dimnames <- function(a, b, kept) {
  along <- function(x, axis) dimnames(x)[axis] %||% list(NULL)
  both <- c(along(a, kept[1L]), along(b, kept[2L]))
  if (any(lengths(both) > 0L)) both
}

# ---- The wrapper ----

#' @importFrom methods show
#' @exportClass ggml_matrix
#' @exportMethod %*% crossprod tcrossprod dim show
NULL

methods::setClass(
  "ggml_matrix",
  slots = c(data = "matrix", device = "character", prec = "character")
)

methods::setMethod("%*%", c("ggml_matrix", "ANY"), \(x, y) ggml_matmul(x, y, x@device, x@prec))

methods::setMethod("%*%", c("ANY", "ggml_matrix"), \(x, y) ggml_matmul(x, y, y@device, y@prec))

methods::setMethod("%*%", c("ggml_matrix", "ggml_matrix"), \(x, y) x %*% y@data)

# Before R 4.4 these two are not generic, and R would announce at install that it makes them so.
suppressMessages({
  methods::setMethod("crossprod", "ggml_matrix", function(x, y = NULL, ...) {
    ggml_crossprod(x, y, x@device, x@prec)
  })
  methods::setMethod("tcrossprod", "ggml_matrix", function(x, y = NULL, ...) {
    ggml_tcrossprod(x, y, x@device, x@prec)
  })
})

methods::setMethod("dim", "ggml_matrix", \(x) dim(x@data))

methods::setMethod("show", "ggml_matrix", function(object) {
  cat(sprintf(
    "<ggml_matrix> %d x %d  device=%s  prec=%s\n",
    nrow(object), ncol(object), object@device, object@prec
  ))
})

#' @export
as.matrix.ggml_matrix <- function(x, ...) x@data
