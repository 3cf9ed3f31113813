# A listing is a forward pass as the engine's primitives, which both exporters translate:
#   inputs, outputs   the row-major sizes of each, by name
#   results           the node that has each output's elements
#   nodes             in the order of computing, each a list of
#     op, operands, at, shape   a row of src/ir/table.def, earlier nodes, attributes, six sizes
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

# The fields of a Window. Pairs are (width, height).
window_of <- function(node) {
  fields <- c("size", "result", "kernel", "stride", "dilation", "padding")
  split(as.double(node$at), c("channels", "filters", rep(fields, each = 2L)))
}

# ---- Any batch size ----
#
# A number that depends on the batch size n as a + b n is kept as the complex a + bi, so that R's
# sums and subscripts work on it as on any other. Such a listing has no use for the strides.

# Two give a and b, and the third checks them. A layer's own sizes are seldom these.
probed_batches <- c(37, 43, 101)

list_for_any_batch <- function(pass) {
  fixed <- list_primitives(pass)
  batch <- pass$inputs[[1L]][1L]
  list_at <- function(size) {
    pass$inputs <- lapply(pass$inputs, \(x) if (x[1L] == batch) replace(x, 1L, size) else x)
    list_primitives(pass)
  }
  tryCatch(
    {
      listing <- merge_listings(lapply(probed_batches, list_at))
      # Small sizes simplify differently, so they are compared only in outline.
      single <- if (batch > 1) tryCatch(list_at(1), error = \(error) NULL)
      if (!is.null(single)) the_same(list(outline(listing, 1), outline(single, 1)))
      the_same(list(outline(listing, batch), outline(fixed, batch)))
      listing
    },
    error = function(error) {
      warning(warningCondition(
        sprintf("The batch size is fixed at %.0f. At others: %s", batch, conditionMessage(error)),
        class = "ggmlR_warning_fixed_batch"
      ))
      fixed
    }
  )
}

stop_batch_dependent <- function() stop_shape("the model computes something else")

the_same <- function(values) {
  if (!all(vapply(values, identical, NA, values[[1L]]))) stop_batch_dependent()
  values[[1L]]
}

at_batch <- function(x, batch) Re(x) + Im(x) * batch

# The numbers a + bi from their values at the probed sizes.
fit_to_batch <- function(values) {
  the_same(lapply(values, length))
  if (identical(values[-1L], values[-3L])) {
    return(values[[1L]])
  }
  slope <- (values[[2L]] - values[[1L]]) / diff(probed_batches[1:2])
  line <- complex(real = values[[1L]] - slope * probed_batches[1L], imaginary = slope)
  if (!isTRUE(all(at_batch(line, probed_batches[3L]) == values[[3L]], slope == round(slope)))) {
    stop_batch_dependent()
  }
  line
}

merge_listings <- function(listings) {
  field <- \(items, name) lapply(items, `[[`, name)
  each <- function(name, merge) {
    the_same(lapply(field(listings, name), \(x) list(length(x), names(x))))
    do.call(Map, c(list(\(...) merge(list(...))), field(listings, name)))
  }
  merge_nodes <- function(nodes) {
    node <- the_same(lapply(nodes, `[`, c("op", "operands", "base", "argument")))
    for (name in c("shape", "at", "number")) node[[name]] <- fit_to_batch(field(nodes, name))
    # Data can grow with the batch only if it is one number, such as a state of zeros.
    node$data <- the_same(lapply(field(nodes, "data"), if (is.complex(node$shape)) unique else c))
    if (is.complex(node$shape) && length(node$data) > 1L) stop_batch_dependent()
    node
  }
  list(
    nodes = each("nodes", merge_nodes), results = the_same(field(listings, "results")),
    inputs = each("inputs", fit_to_batch), outputs = each("outputs", fit_to_batch)
  )
}

# What a listing computes at one batch size, without the ops that an axis of size 1 makes needless.
outline <- function(listing, batch) {
  ops <- vapply(listing$nodes, `[[`, "", "op")
  needless <- paste0("OP_", c("COPY", "RESHAPE", "EXPAND", "SLICE", "SUM", "PAD", "CONSTANT"))
  list(
    ops[!ops %in% needless],
    unique(vapply(listing$nodes[ops == "OP_CONSTANT"], \(node) at_batch(node$number, batch), 0)),
    lapply(listing$nodes[ops == "OP_INPUT"], \(node) c(node$argument, node$data[1L])),
    lapply(listing$outputs, at_batch, batch)
  )
}
