# Tensors of integers, which are exact to 2^31 on every device. They serve as indices and counts.
# Ops that move elements keep them so; all others, but for those here, take them as reals.

# As typeof(): "logical", "integer" or "double".
type_of <- function(x) if (is_tensor(x)) .Call(ffi_type_of, x) else typeof(x)

is_logical <- function(x) type_of(x) == "logical"

as_reals <- function(x) if (type_of(x) == "integer") engine_op("as.double", "OP_TO_REAL", x) else x

# R's data is converted on the host, where it is still exact.
as_integers <- function(x) {
  if (!is_tensor(x)) {
    return(integer_constant(x, dim(x) %||% length(x)))
  }
  engine_op("as.integer", "OP_TO_INTEGER", x)
}

integer_constant <- function(values, sizes = length(values)) {
  .Call(ffi_constant, as.integer(values), all_six(sizes))
}

# The operators with a dot work on integers. A result beyond 2^31, or a quotient by 0, is NA. Plain
# numbers must be single.
integer_op <- function(op) {
  force(op)
  function(a, b) engine_op("integer arithmetic", op, a, b)
}

`%.+%` <- integer_op("OP_INTEGER_ADD")
`%.-%` <- integer_op("OP_INTEGER_SUBTRACT")
`%.*%` <- integer_op("OP_INTEGER_MULTIPLY")
`%./%` <- integer_op("OP_INTEGER_DIVIDE")
`%.>%` <- integer_op("OP_INTEGER_GREATER")
`%.==%` <- integer_op("OP_INTEGER_EQUAL")
integer_remainder <- integer_op("OP_INTEGER_REMAINDER")

integer_minimum <- function(a, b) ag_where(a %.>% b, b, a)

# The positions on an axis of `length`, from 0, as a tensor that broadcasts along the others.
positions_along <- function(length, axis) {
  integer_constant(seq_len(length) - 1L, c(rep(1, axis - 1L), length))
}
