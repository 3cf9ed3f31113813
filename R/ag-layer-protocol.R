# What makes a layer, ours or a user's. It is a list or an environment with
#   forward                  a function
#   parameters or params     a function that lists its tensors that are trained, if it has any
#   .buffers                 the same for other tensors that it keeps, such as running statistics
#   training                 its mode, if it is an environment
# and any layers that it is made of, as fields or in lists that are.

# A layer as an environment. `params` become fields too; a NULL one is left out of $parameters().
new_layer <- function(class, kind, methods, fields = list(), params = list(),
                      active = character()) {
  listed <- names(Filter(Negate(is.null), params))
  fields <- c(fields, params, list(training = TRUE, .parameters = listed))
  self <- object_with_methods(c(class, "ag_layer"), fields, "layer", layer_methods)
  with_methods(self, kind, methods, active)
}

layer_methods <- list(
  parameters = \(self) if (length(self$.parameters) > 0L) mget(self$.parameters, self) else list()
)

is_layer <- function(x) (is.list(x) || is.environment(x)) && is.function(x[["forward"]])

# The function that lists a model's parameters, or NULL.
parameter_lister <- function(model) {
  if (is.list(model) || is.environment(model)) {
    lister <- model[["parameters"]]
    if (!is.function(lister)) lister <- model[["params"]]
    if (is.function(lister)) lister
  }
}

parameters_of <- function(model) (parameter_lister(model) %||% list)()

# What a model holds that may be a layer or a list of them, by name. Of ours, only a chain has any.
parts_of <- function(model) {
  if (inherits(model, "ag_sequential")) {
    return(stats::setNames(model$layers, sprintf("layer%d", seq_along(model$layers))))
  }
  is_ours <- inherits(model, c("ag_layer", "ag_linear", "data.frame"))
  parts <- if (is_ours || !(is.list(model) || is.environment(model))) {
    list()
  } else if (is.list(model)) {
    unclass(model)
  } else {
    mget(plain_fields(model), model)
  }
  stats::setNames(parts, parameter_labels(parts))[vapply(parts, is.recursive, NA)]
}

# The one walk: every layer in a model at any depth, named by its path, but not the layers inside
# those that it `stops_at`.
layers_in <- function(model, stops_at = \(layer) FALSE, around = list()) {
  around <- c(around, if (is.environment(model)) model) # a layer may know the one that holds it
  parts <- parts_of(model)
  found <- Map(parts, names(parts), f = function(part, name) {
    if (is.environment(part) && (!is_layer(part) || any(vapply(around, identical, NA, part)))) {
      return(list())
    }
    inner <- if (!is_layer(part) || !stops_at(part)) layers_in(part, stops_at, around)
    names(inner) <- if (length(inner) > 0L) paste0(name, "_", names(inner))
    c(if (is_layer(part)) stats::setNames(list(part), name), inner)
  })
  do.call(c, c(list(list()), unname(found)))
}

# The tensors of a model that are state but not parameters, such as running statistics.
buffers_of <- function(model) {
  lists_them <- \(layer) is.function(layer[[".buffers"]])
  if (lists_them(model)) {
    return(model[[".buffers"]]())
  }
  holders <- Filter(lists_them, layers_in(model, stops_at = lists_them))
  by_layer <- Map(holders, names(holders), f = function(layer, path) {
    buffers <- layer[[".buffers"]]()
    stats::setNames(buffers, paste0(path, "_", parameter_labels(buffers), recycle0 = TRUE))
  })
  buffers <- do.call(c, c(list(list()), unname(by_layer)))
  if (length(buffers) > 0L) buffers else list()
}
