# R's own functions on tensors. Most know nothing of them: they read the values, which on a tape
# would cut the gradient, or fail in words of their own. The methods here find out when one of them
# is the caller, and then say what to use.

tensor_advice <- c(
  sd = "ag_sd()", var = "ag_sd(x)^2", scale = "(x - ag_mean(x, 2)) / ag_sd(x, 2)",
  colSums = "ag_sum(x, 2)", rowSums = "ag_sum(x, 1)", colMeans = "ag_mean(x, 2)",
  rowMeans = "ag_mean(x, 1)", apply = "ag_sum(), ag_mean() or `[`", sweep = "the operators",
  pmin = "ag_minimum()", pmax = "ag_maximum()", ifelse = "ag_where()", replace = "ag_where()",
  max = "max() with the tensor first", min = "min() with the tensor first",
  prod = "prod() with the tensor first", range = "range() with the tensor first",
  which.max = "ag_argmax()", which.min = "ag_argmax(-x)",
  `%*%` = "ag_matmul()", crossprod = "ag_matmul(t(x), y)", tcrossprod = "ag_matmul(x, t(y))",
  outer = "x * t(y)", matrix = "ag_reshape()", array = "ag_reshape()", as.vector = "x[TRUE]",
  rep = "rbind() or cbind()", norm = "sqrt(sum(x^2))", plogis = "ag_sigmoid()",
  dnorm = "ag_normal_log_prob()", `if` = "ag_where()", sum = "ag_sum()", aperm = "t()"
)

# These fail for a tensor, on a tape or not, after they have asked it one of the questions below.
cannot_read <- c(
  "ifelse", "pmin", "pmax", "colSums", "rowSums", "colMeans", "rowMeans", "cor", "cov", "cov.wt",
  "diag", "rank", "cut", "tabulate", "rowsum", "embed", "t.test", "as.table", "filter"
)

advice_for <- function(name) {
  keeping <- if (name %in% names(tensor_advice)) tensor_advice[[name]] else "ag_* ops"
  sprintf("use %s, or apply it to as.matrix(x), which has no gradient", keeping)
}

is_r_function <- function(f) {
  home <- environment(f)
  !is.null(home) && environmentName(topenv(home)) %in% c("base", "stats")
}

# The name of R's own function that the user called, if that is what led to the method in `frame`.
# One that only applies the user's choice of function, as lapply() does, does not count.
r_caller <- function(frame) {
  appliers <- list(lapply, vapply, mapply, rapply, eapply, Reduce, Filter, eval, do.call)
  parents <- sys.parents()
  found <- NULL
  while (parents[frame] %in% seq_len(frame - 1L) && is_r_function(sys.function(parents[frame]))) {
    frame <- parents[frame]
    if (!any(vapply(appliers, identical, NA, sys.function(frame)))) found <- c(frame, found)
  }
  called <- vapply(found, \(frame) deparse(sys.call(frame)[[1L]])[1L], "")
  names <- sub("[.]default$|^.*::", "", called)
  Find(\(name) !name %in% c("sapply", "Map", "FUN", "replicate", "Find", "Position"), names)
}

# For a method that is about to give R's function an answer on which that fails.
refuse_for_r <- function(frame, among = NULL) {
  name <- r_caller(frame)
  if (!is.null(name) && (is.null(among) || name %in% among)) {
    stop_argument("%s() cannot take a tensor; %s", name, advice_for(name))
  }
}

# R's primitives, and a few functions such as var(), ask a tensor nothing before they fail. Inside a
# tape or a captured function, the engine calls this with such an `error`, to add what to use.
explain_failure <- function(error, unused) {
  if (!inherits(error, "simpleError") || !is.call(error$call)) {
    return()
  }
  name <- sub("^.*::", "", deparse(error$call[[1L]])[1L])
  is_from_r <- exists(name, asNamespace("stats"), inherits = FALSE) || exists(name, baseenv())
  refusals <- paste(collapse = "|", c(
    "externalptr", "is[.]atomic", "on-numeric argument", "requires numeric", "a numeric matrix",
    "interpretable as logical", "is not logical", "type in 'x (&&|[|][|]) y'", "invalid for[(]",
    "requires vector", "NA/NaN argument"
  ))
  if (is_from_r && grepl(refusals, error$message)) {
    said <- gsub("externalptr", "ag_tensor", error$message, fixed = TRUE)
    stop_argument("%s: %s. If a tensor is the cause, %s", name, said, advice_for(name))
  }
}

# A tensor's values, for the method that calls this. With `name`, the user's own call is no reason
# to cut the gradient either.
read_for_r <- function(x, name = NULL) {
  if (.Call(ffi_is_taped, x) && !is.null(name <- r_caller(sys.parent()) %||% name)) {
    stop_argument("%s() would cut the gradient of a tensor on the tape; %s", name, advice_for(name))
  }
  .Call(ffi_as_matrix, x)
}

#' @export
as.matrix.ag_tensor <- function(x, ...) read_for_r(x)

#' @export
as.double.ag_tensor <- function(x, ...) {
  values <- read_for_r(x)
  as.double(values)
}

#' @export
as.integer.ag_tensor <- function(x, ...) as.integer(.Call(ffi_as_matrix, x))

#' @export
as.logical.ag_tensor <- function(x, ...) {
  refuse_for_r(sys.nframe(), cannot_read)
  as.logical(.Call(ffi_as_matrix, x))
}

#' @export
as.character.ag_tensor <- function(x, ...) as.character(.Call(ffi_as_matrix, x))

# As a list it is its one element, like any other object that is no vector.
#' @export
as.vector.ag_tensor <- function(x, mode = "any") {
  modes <- c("any", "list", "numeric", "double", "integer", "logical", "character", "complex")
  if (one_of(mode, modes) == "list") {
    return(list(x))
  }
  values <- read_for_r(x, "as.vector")
  as.vector(values, one_of(mode, modes))
}

# The method of a generic that works on the values.
on_values <- function(name) {
  force(name)
  function(x, ...) {
    refuse_for_r(sys.nframe(), cannot_read)
    values <- read_for_r(x, name)
    get(name)(values, ...)
  }
}

#' @export
as.array.ag_tensor <- on_values("as.array")

#' @export
as.data.frame.ag_tensor <- on_values("as.data.frame")

#' @export
rep.ag_tensor <- on_values("rep")

#' @export
diff.ag_tensor <- on_values("diff")

#' @export
unique.ag_tensor <- on_values("unique")

#' @export
duplicated.ag_tensor <- function(x, ...) duplicated(.Call(ffi_as_matrix, x), ...)

#' @export
as.complex.ag_tensor <- on_values("as.complex")

#' @export
aperm.ag_tensor <- function(a, ...) stop_no_kernel("aperm")

#' @importFrom stats quantile
#' @export
quantile.ag_tensor <- on_values("quantile")

#' @export
summary.ag_tensor <- function(object, ...) summary(.Call(ffi_as_matrix, object), ...)

#' @export
xtfrm.ag_tensor <- function(x) c(.Call(ffi_as_matrix, x))

# A recording cannot read values, so there the answer is a tensor.
element_test <- function(on_data, on_tensor) {
  function(x) {
    refuse_for_r(sys.nframe(), cannot_read)
    if (is_recording()) on_tensor(x) else on_data(.Call(ffi_as_matrix, x))
  }
}

#' @export
is.na.ag_tensor <- element_test(is.na, \(x) x != x)

#' @export
is.nan.ag_tensor <- element_test(is.nan, \(x) x != x)

#' @export
is.finite.ag_tensor <- element_test(is.finite, \(x) abs(x) < Inf)

#' @export
is.infinite.ag_tensor <- element_test(is.infinite, \(x) abs(x) == Inf)

#' @export
anyNA.ag_tensor <- function(x, recursive = FALSE) {
  anyNA(.Call(ffi_as_matrix, x), as_switch(recursive))
}

is_not_data <- function(x) {
  if (!identical(topenv(parent.frame()), topenv())) refuse_for_r(sys.nframe(), cannot_read)
  FALSE
}

#' @export
is.array.ag_tensor <- is_not_data

#' @export
is.matrix.ag_tensor <- is_not_data

#' @export
is.numeric.ag_tensor <- is_not_data

# nolint start: object_name_linter.
#' @export
`dim<-.ag_tensor` <- function(x, value) {
  refuse_for_r(sys.nframe())
  stop_argument("the dimensions of a tensor cannot be set; use ag_reshape()")
}

#' @export
`names<-.ag_tensor` <- function(x, value) {
  if (!is.null(value)) stop_argument("a tensor has no names; give them to as.matrix(x)")
  x
}

#' @export
`dimnames<-.ag_tensor` <- `names<-.ag_tensor`
# nolint end
