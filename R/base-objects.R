# Objects with methods, such as layers and optimizers.
#
# Users keep them in saveRDS() files, and a saved closure goes on calling the same private names in
# every later release. So an object holds only data, and each of its methods is a stub that names
# one thing, the table in R/stable-entry.R. A dropout layer's `$forward(x)` only calls
# `object_methods$dropout$forward(self, x)`.
#
# A method's name, the order of its arguments and the object's fields are then part of the stored
# format. Its code is not. New arguments go last, with a default.

# The stubs for `methods`, which are functions of `self` and more, and are the table's entry `kind`.
method_stubs <- function(self, kind, methods) {
  home <- list2env(list(self = self), parent = topenv())
  Map(names(methods), methods, f = function(name, method) {
    arguments <- formals(method)[-1L]
    entry <- call("$", call("$", quote(object_methods), as.name(kind)), as.name(name))
    as.function(c(arguments, as.call(c(entry, lapply(c("self", names(arguments)), as.name)))), home)
  })
}

# Gives an environment its methods. Those that are `active` become fields that are computed: such a
# method gets `value` when the field is assigned to.
with_methods <- function(self, kind, methods, active = character()) {
  stubs <- method_stubs(self, kind, methods)
  list2env(stubs[!names(stubs) %in% active], self)
  for (name in active) makeActiveBinding(name, stubs[[name]], self)
  self
}

object_with_methods <- function(class, fields, kind, methods, active = character()) {
  self <- list2env(fields, parent = emptyenv())
  structure(with_methods(self, kind, methods, active), class = class)
}

# The names of an environment's fields, without those that are computed.
plain_fields <- function(self) Filter(\(name) !bindingIsActive(name, self), ls(self))

# An object whose fields are computed when they are read.
live_view <- function(...) structure(list(...), class = "ggmlR_view")

#' @export
`$.ggmlR_view` <- function(x, name) if (name %in% names(x)) x[[name]]() # nolint
