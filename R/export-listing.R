# A listing is a forward pass as the engine's primitives, which both exporters translate:
#   inputs, outputs   the row-major sizes of each, by name
#   results           the node that has each output's elements
#   nodes             in the order of computing, each a list of
#     op, operands, shape       a row of src/ir/table.def, earlier nodes, and six sizes
#     attributes                by their names in that table. Axes count from 0
#     base, offset, strides     where its elements are: a view's are in another node's memory
#     number                    an OP_CONSTANT's value
#     argument or data          the input that an OP_INPUT is, or the values that it holds

list_primitives <- function(pass) {
  if (anyDuplicated(names(pass$inputs))) {
    stop_argument("the inputs must differ in name, but are %s", quoted(names(pass$inputs)))
  }
  listing <- with_place("f32", with_own_tape(record_listing(pass)))
  if (any(vapply(listing$nodes, \(node) any(node$shape == 0), NA), unlist(pass$inputs) == 0)) {
    stop_shape("a model with an empty input or tensor cannot be exported")
  }
  listing
}

record_listing <- function(pass) {
  outputs <- NULL
  run <- function(tensors) {
    value <- without_draws(pass$run(unname(tensors)), "the model", "which cannot be exported")
    outputs <<- leaves_of(if (is_plain_list(value)) value else list(value), "output")
    holds <- length(outputs) > 0L && all(vapply(outputs, is_tensor, NA))
    check(holds, value, "an ag_tensor or a list of them", "the model's result")
    outputs
  }
  examples <- lapply(pass$inputs, \(sizes) matrix(FALSE, prod(sizes[-1L]), sizes[1L]))
  outermost$depth <- sys.nframe()
  listing <- .Call(ffi_list, run, examples, environment())
  sizes <- lapply(outputs, function(output) {
    sizes <- sizes_of(output) * c(1, 1, 1, 1, 1, members_of(output))
    rev(sizes[sizes != 1 | 1:6 <= 2L])
  })
  c(listing, list(inputs = pass$inputs, outputs = sizes))
}

check_translated <- function(listing, known, language) {
  absent <- setdiff(vapply(listing$nodes, `[[`, "", "op"), known)
  if (length(absent) > 0L) {
    ops <- quoted(tolower(sub("OP_", "", absent, fixed = TRUE)))
    stop_argument("model uses the operation %s, which has no translation to %s", ops, language)
  }
}
