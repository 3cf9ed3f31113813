# The forward pass of a ggml_mlp(), from one number for each column to the members' mean response.
mlp_pass <- function(model, inputs) {
  design <- model$design
  batch <- if (is.null(inputs)) 1 else ncol(mlp_inputs(model, inputs, "inputs"))
  members <- seq_len(model$settings$members)
  run <- function(tensors) {
    standardized <- (tensors[[1L]] - ag_tensor(design$center)) * ag_tensor(1 / design$scale)
    features <- design_features(design, standardized)
    responses <- lapply(members, function(i) {
      own <- with_each_leaf(model$weights, \(all) ag_tensor(matrix(all[, , i], nrow(all))))
      mlp_responses(model, own, features)
    })
    lapply(Reduce(\(a, b) Map(`+`, a, b), responses), \(total) total / length(members))
  }
  list(run = run, inputs = list(input = c(batch, length(design$names))), notes = mlp_notes(model))
}

# What the caller of an exported model needs to know, as lines of text.
mlp_notes <- function(model) {
  numbered <- \(levels) sprintf("- %d: \"%s\"", seq_along(levels), levels)
  meanings <- c(
    number = "a number", date = "days since 1970-01-01 UTC",
    category = "one of these levels, or 0 for any other"
  )
  design <- model$design
  inputs <- sprintf(
    "input %d, \"%s\": %s", seq_along(design$names), design$names, meanings[design$kinds]
  )
  are_classes <- vapply(model$outcomes, has_classes, NA)
  outputs <- sprintf(
    "output \"%s\": %s", names(are_classes), ifelse(are_classes, "the probabilities of", "a number")
  )
  levels <- c(design$levels, lapply(model$outcomes, `[[`, "levels"))
  lines <- Map(\(line, levels) c(line, numbered(levels)), c(inputs, outputs), levels)
  c("A missing input is NaN.", unlist(lines, use.names = FALSE))
}
