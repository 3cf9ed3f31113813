# How a functional model passes its weights on to one that is built on its nodes.
#
# A model holds its weights, and its nodes hold none. But the nodes that a user takes from it
# *carry* the `states` of all its nodes, in the link to their parents, and ggml_model() collects
# what its nodes carry. A state has a node's `weights`, and says what is frozen. A model that is
# built on a second one may meet the states of both, and takes those of the later `generation`.

relinked <- function(node, parents = node$parents) {
  link <- .subset2(node, "parents")
  linked_node(unclass(node), parents, origin_of(node), if (is.environment(link)) link$layer)
}

# An environment, which saveRDS() writes once for all nodes.
new_cargo <- function(nodes, states, generation = 0) {
  names(states) <- vapply(nodes, carried_key, "")
  list2env(list(states = states, generation = generation), parent = emptyenv())
}

carried_key <- function(node) paste(sharing_key(node), Filter(is.character, list(origin_of(node))))

carrying <- function(node, cargo) {
  node <- relinked(node)
  assign("cargo", cargo, envir = .subset2(node, "parents"))
  node
}

# The latest first.
cargo_of <- function(nodes) {
  links <- Filter(is.environment, lapply(nodes, .subset2, "parents"))
  cargo <- Filter(Negate(is.null), lapply(links, `[[`, "cargo"))
  cargo[order(-field_of_each(cargo, "generation", 0))]
}

# For whenever a model's weights change, or what is frozen.
with_carrying_ends <- function(model, outputs = model$outputs, after = cargo_of(model$inputs)) {
  if (is_sequential(model)) {
    return(model)
  }
  nodes <- model_nodes(model)
  ids <- field_of_each(nodes, "id")
  states <- Map(
    list,
    weights = held_weights(model, ids), frozen_nodes = as.list(model$frozen_nodes)[ids],
    frozen_weights = as.list(model$frozen_weights)[ids], is_fixed = ids %in% model$fixed_statistics
  )
  cargo <- new_cargo(nodes, states, 1 + max(0, field_of_each(after, "generation", 0)))
  carry <- \(nodes) lapply(nodes, carrying, cargo)
  replace(model, c("inputs", "outputs"), list(carry(model$inputs), carry(outputs)))
}

with_carried_states <- function(model) {
  # Nodes that clash are reported when the model is first used.
  nodes <- tryCatch(model_nodes(model), ggmlR_error = \(error) list())
  cargo <- cargo_of(c(model$outputs, do.call(c, lapply(rev(nodes), `[[`, "parents")), model$inputs))
  if (length(nodes) == 0L || length(cargo) == 0L) {
    return(model)
  }
  offered <- do.call(c, lapply(cargo, `[[`, "states"))
  states <- offered[match(vapply(nodes, carried_key, ""), names(offered))]
  names(states) <- field_of_each(nodes, "id")
  part <- \(name) Filter(Negate(is.null), lapply(states, `[[`, name))
  model$node_weights <- Filter(length, part("weights"))
  model$frozen_nodes <- part("frozen_nodes")
  model$frozen_weights <- part("frozen_weights")
  model$fixed_statistics <- names(Filter(isTRUE, part("is_fixed")))
  with_carrying_ends(model, after = cargo)
}
