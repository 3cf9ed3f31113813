#' A model's values as a plain list
#'
#' A *state dict* is a list of a model's values, by name. Use it to keep them, or to copy them to
#' another model of the same shape. `ag_load_state_dict()` checks everything before it writes
#' anything, and writes in place, so optimizers and captured functions stay valid.
#'
#' @param model A list or environment with a function `parameters` or `params`.
#' @param state A result of `ag_state_dict()`. Only its `parameters` are needed.
#' @param strict If `FALSE`, names found on one side only are skipped, with a warning if that is
#'   all of them.
#' @return `ag_state_dict()` gives a list of `format`, `version`, `parameters` (named matrices),
#'   `param_dtypes` and `buffers` (running statistics). `ag_load_state_dict()` gives `model`
#'   invisibly.
#' @examples
#' online <- ag_linear(3, 2)
#' target <- ag_linear(3, 2)
#' ag_load_state_dict(target, ag_state_dict(online))
#' @export
ag_state_dict <- function(model) {
  params <- named_parameters(model)
  list(
    format = "ggmlR.ag_state_dict",
    version = 1L,
    parameters = lapply(params, as.matrix),
    param_dtypes = vapply(params, \(parameter) parameter$dtype, ""),
    buffers = lapply(buffers_of(model), as.matrix)
  )
}

#' @rdname ag_state_dict
#' @export
ag_load_state_dict <- function(model, state, strict = TRUE) {
  params <- named_parameters(model)
  check(is_flag(strict), strict, "TRUE or FALSE")
  if (!is.list(state) || !is.list(state[["parameters"]])) {
    stop_argument("state is not a state dict: it has no list `parameters`")
  }
  check_not_newer(state[["version"]], 1, "state")
  values <- matched_values(params, state$parameters, strict)
  buffers <- buffers_of(model)
  statistics <- matched_statistics(buffers, state[["buffers"]], strict)
  if (length(c(values, statistics)) == 0L && length(params) > 0L) {
    warn_of_empty_load(names(params), names(state$parameters))
  }
  write_together(c(params[names(values)], buffers[names(statistics)]), c(values, statistics))
  invisible(model)
}

warn_of_empty_load <- function(wanted, given) {
  warn_of(
    "no_effect", "nothing is loaded, since no names match: the model has {%s}, the state has {%s}",
    toString(wanted, width = 200L), toString(given, width = 200L)
  )
}

# A state of `parameters` alone is allowed, but one from ag_state_dict() should have them all.
matched_statistics <- function(buffers, given, strict) {
  differing <- union(setdiff(names(buffers), names(given)), setdiff(names(given), names(buffers)))
  if (strict && !is.null(given) && length(differing) > 0L) {
    warn_of(
      "names", "only one of the model and the state has the running statistics {%s}",
      toString(differing, width = 200L)
    )
  }
  matched_values(buffers, as.list(given), strict = FALSE)
}

# Values that a load takes: all are finite, or those of some members of a population are.
check_loadable <- function(value, name, problem = "contains NA, NaN or Inf") {
  if (all(is.finite(value))) {
    return(value)
  }
  are_sound <- if (length(dim(value)) == 3L) colSums(!is.finite(value), dims = 2L) == 0 else FALSE
  if (!any(are_sound)) stop_argument("%s %s", name, problem)
  warn_of("diverged", "%s %s in member %s", name, problem, toString(which(!are_sound), width = 60L))
  value
}

# Before a save, which may not succeed unless its file opens again.
check_savable <- function(values) {
  problem <- "contains NA, NaN or Inf, so the file would not load"
  if (any(vapply(values, \(value) length(dim(value)) == 3L, NA))) problem <- "is not finite"
  Map(check_loadable, values, parameter_labels(values), problem)
}

# As `$data <-` for each tensor, but neither an error nor an interrupt can leave some unwritten.
# A value of NULL stands for zeros.
write_together <- function(tensors, values) {
  counts <- vapply(tensors, \(tensor) prod(dim(tensor)), 0)
  stopifnot(counts == lengths(values) | vapply(values, is.null, NA))
  as_doubles <- \(value) if (is.null(value) || is.double(value)) value else as.double(value)
  .Call(ffi_write_together, as.list(tensors), lapply(values, as_doubles))
}

named_parameters <- function(model) {
  if (is.null(parameter_lister(model))) {
    stop_argument("model has no parameters() or params() function; it is %s", describe(model))
  }
  params <- check_parameters(parameters_of(model))
  labels <- as.character(parameter_labels(params))
  if (anyDuplicated(labels)) {
    stop_argument("the model has two parameters named %s", quoted(labels[anyDuplicated(labels)]))
  }
  stats::setNames(params, labels)
}

# The checked matrices in `values` that have a target of the same name.
matched_values <- function(targets, values, strict) {
  names(values) <- parameter_labels(values)
  if (strict && !setequal(names(targets), names(values))) {
    stop_argument(
      "names differ: only the model has {%s}, only the state has {%s}",
      toString(setdiff(names(targets), names(values))),
      toString(setdiff(names(values), names(targets)))
    )
  }
  if (anyDuplicated(names(values))) {
    stop_argument("the state has %s twice", quoted(names(values)[anyDuplicated(names(values))]))
  }
  common <- intersect(names(targets), names(values))
  Map(values[common], targets[common], common, f = function(value, target, name) {
    value <- as_plain_data(value, name)
    if (shape_text(value) != shape_text(target)) {
      stop_shape(
        "shape mismatch for %s: the state has %s, the model %s",
        name, shape_text(value), shape_text(target)
      )
    }
    check_loadable(value, name)
  })
}
