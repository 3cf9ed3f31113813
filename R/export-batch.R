# A listing for any batch size. The engine records fixed sizes, so the pass is recorded at several
# batch sizes, and each number that differs among them is written as fixed + per_sample * batch.
#
# Such numbers are "amounts": a matrix with those two rows and a column for each number, so that `+`
# and `-` work on them. The shape [3, batch + 1] is
#   fixed        3  1
#   per_sample   0  1
#
# In such a listing `inputs` and `outputs`, and a node's `shape` and `number`, are amounts. So are
# `start` and `span`, which stand for its attributes `start` and `length`. There are no strides.

# Plain numbers are the same for every batch.
as_amounts <- function(x) if (is.matrix(x)) x else rbind(fixed = x, per_sample = 0 * seq_along(x))

amounts_at <- function(amounts, positions) amounts[, positions, drop = FALSE]

grows <- function(amounts) amounts["per_sample", ] != 0

is_always_one <- function(amounts) amounts["fixed", ] == 1 & !grows(amounts)

at_batch <- function(amounts, batch) unname(amounts["fixed", ] + amounts["per_sample", ] * batch)

# Two give the amounts, and the third checks them. A layer's own sizes are seldom these.
probed_batches <- c(37, 43, 101)

# Its amounts do not grow.
list_for_one_batch <- function(pass) merge_listings(list(list_primitives(pass)))

list_for_any_batch <- function(pass) {
  fixed <- list_for_one_batch(pass)
  batch <- pass$inputs[[1L]][1L]
  pass_at <- function(size) {
    pass$inputs <- lapply(pass$inputs, \(x) if (x[1L] == batch) replace(x, 1L, size) else x)
    pass
  }
  tryCatch(
    {
      listing <- merge_listings(lapply(probed_batches, \(size) list_primitives(pass_at(size))))
      # Small sizes simplify differently, so they are compared only in outline.
      single <- if (batch > 1) tryCatch(list_for_one_batch(pass_at(1)), error = \(error) NULL)
      if (!is.null(single)) the_same(list(outline(listing, 1), outline(single, 1)))
      the_same(list(outline(listing, batch), outline(fixed, batch)))
      listing
    },
    error = function(error) {
      text <- "The batch size is fixed at %.0f. At others: %s"
      warn_of("fixed_batch", text, batch, conditionMessage(error))
      fixed
    }
  )
}

stop_batch_dependent <- function() stop_shape("the model computes something else")

are_same <- function(values) all(vapply(values, identical, NA, values[[1L]]))

the_same <- function(values) if (are_same(values)) values[[1L]] else stop_batch_dependent()

# The amounts that have these `values` at the probed batch sizes.
fit_to_batch <- function(values) {
  if (are_same(values)) {
    return(as_amounts(values[[1L]]))
  }
  the_same(lapply(values, length))
  per_sample <- (values[[2L]] - values[[1L]]) / diff(probed_batches[1:2])
  amounts <- rbind(fixed = values[[1L]] - per_sample * probed_batches[1L], per_sample)
  fits <- at_batch(amounts, probed_batches[3L]) == values[[3L]] & per_sample == round(per_sample)
  if (isTRUE(all(fits))) amounts else stop_batch_dependent()
}

merge_listings <- function(listings) {
  field <- \(items, name) lapply(items, `[[`, name)
  each <- function(name, merge) {
    the_same(lapply(field(listings, name), \(x) list(length(x), names(x))))
    do.call(Map, c(list(\(...) merge(list(...))), field(listings, name)))
  }
  merge_nodes <- function(nodes) {
    node <- the_same(lapply(nodes, `[`, c("op", "operands", "base", "argument")))
    for (name in c("shape", "number")) node[[name]] <- fit_to_batch(field(nodes, name))
    attributes <- field(nodes, "attributes")
    node$start <- fit_to_batch(lapply(attributes, \(given) given$start %||% 0))
    node$span <- fit_to_batch(lapply(attributes, \(given) given$length %||% 0))
    node$attributes <- the_same(lapply(attributes, replace, c("start", "length"), NULL))
    # Data can grow with the batch only if it is one number, such as a state of zeros.
    is_growing <- any(grows(node$shape))
    node$data <- the_same(lapply(field(nodes, "data"), if (is_growing) unique else c))
    if (is_growing && length(node$data) > 1L) stop_batch_dependent()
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
