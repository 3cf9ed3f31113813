# ggml_* ops on an engine tensor, for a custom layer. While the layer's function runs, its `ctx`
# stands for a context, and each ag_tensor for a node of that context. The graph that the function
# builds then turns into engine ops, as any other does.

lending <- new.env(parent = emptyenv())

# Gives `f(ctx, x)`, or its value if that is a node. `x` is a tensor or a list of them, and `sizes`
# has the sizes of each as a node.
with_lent_context <- function(f, ctx, x, sizes) {
  before <- lending$loan
  on.exit(lending$loan <- before)
  lent <- list(ctx = ctx, inputs = c(list(), x), sizes = if (is.list(sizes)) sizes else list(sizes))
  loan <- lending$loan <- list2env(lent, parent = emptyenv())
  result <- f(ctx, x)
  if (identical(.Call(ffi_unwrap, result)$kind, "tensor")) lent_value(loan, result) else result
}

open_loan <- function(loan) {
  if (is.null(loan$context)) {
    loan$context <- object_in(ggml_init(), "context")
    loan$context$run <- new_run(list())
    loan$nodes <- utils::hashtab("address")
  }
  loan$context
}

# What `handle` stands for, or NULL.
lent_object <- function(handle, kind) {
  loan <- lending$loan
  if (kind == "context" && !is.null(loan) && identical(handle, loan$ctx)) {
    return(open_loan(loan))
  }
  if (kind != "tensor" || is.null(loan) || !is_tensor(handle)) {
    return(NULL)
  }
  context <- open_loan(loan)
  if (is.null(loan$nodes[[handle]])) {
    at <- Position(\(input) identical(input, handle), loan$inputs)
    sizes <- if (is.na(at)) dim(handle) else loan$sizes[[at]]
    node <- loan$nodes[[handle]] <- node_in(add_leaf(handle_of(context), f32_type(), sizes))
    context$run$contents[[node]] <- list(reshaped(handle, sizes))
  }
  loan$nodes[[handle]]
}

# A recording cannot write data, so what a leaf of such a context is given becomes a constant.
write_lent <- function(node, data) {
  data <- as_plain_matrix(c(data), "data")
  values <- if (holds_integers(node$type)) {
    integer_constant(stored_integers(data, node$type))
  } else {
    rounded_to(constant_tensor(data), node$type)
  }
  write_parts(node, node$owner$run, parts_in(values, node))
}

lent_value <- function(loan, tensor) {
  run <- open_loan(loan)$run
  root <- node_in(tensor)
  nodes <- nodes_needed(list(root))
  for (leaf in Filter(\(node) is_leaf(node) && is.null(run$contents[[node]]), nodes)) {
    if (!leaf$type$is_quantized) run$stores[[leaf]] <- store_of(leaf)
  }
  run_nodes(nodes, run)
  value <- read_value(root, run)
  if (!is.null(run$faults)) value <- ag_where(run$faults, NaN, value) # an index was out of range
  samples <- last_of(loan$sizes[[1L]])
  has_samples_last <- (root$count / samples) %in% cumprod(c(1, root$sizes))
  if (has_samples_last) ag_reshape(value, -1, samples) else ag_reshape(value, root$sizes[1L], -1)
}
