# What is called: exports, S3 methods, and the methods of the objects that exports give.

package <- asNamespace("ggmlR")
`%||%` <- package$`%||%`

# A subject has a `name`, and the `parameters` of the function that `callee(scope)` gives. If it
# `dispatches`, another kind of first argument would never reach the package.
new_subject <- function(name, fn, callee = \(scope) fn, dispatches = FALSE, ...) {
  parameters <- as.list(formals(args(fn)))
  list(name = name, parameters = parameters, callee = callee, dispatches = dispatches, ...)
}

exported_subjects <- function() {
  exports <- mget(sort(getNamespaceExports(package), method = "radix"), package, inherits = TRUE)
  functions <- Filter(is.function, exports)
  Map(names(functions), functions, f = function(name, fn) {
    new_subject(name, fn, dispatches = isS4(fn) || !identical(topenv(environment(fn)), package))
  })
}

s3_subjects <- function() {
  table <- getNamespaceInfo(package, "S3methods")
  members <- c(Ops = "+", Math = "round", Summary = "sum")
  Map(table[, 1L], table[, 2L], table[, 3L], f = function(generic, class, name) {
    if (generic %in% names(members)) generic <- members[[generic]]
    new_subject(name, package[[name]], \(scope) get(generic, package), TRUE, class = class)
  })
}

# The function that an export gave, or those in its fields. A callback's are not the user's to call.
method_subjects <- function(maker, result) {
  made <- function(suffix, fn, callee) {
    new_subject(paste0(maker$name, "()", suffix), fn, callee, maker = maker)
  }
  if (is.function(result)) {
    return(list(made("", result, \(scope) scope$self)))
  }
  fields <- if (is.list(result) || is.environment(result)) names(result)
  fields <- sort(grep("^on_|^[.]", fields, value = TRUE, invert = TRUE), method = "radix")
  fields <- Filter(\(field) is.function(result[[field]]), fields)
  lapply(fields, \(field) made(paste0("$", field), result[[field]], \(scope) scope$self[[field]]))
}

# Gives a function that makes the subject's valid call anew: its `callee`, `arguments` and `self`.
call_maker <- function(subject) {
  table <- list()
  if (!is.null(subject$maker)) table$self <- as.call(list(\() run(call_maker(subject$maker)())))
  for (row in valid_calls) {
    if (grepl(row$pattern, subject$name, perl = TRUE)) table[names(row$values)] <- row$values
  }
  names <- intersect(names(subject$parameters), names(table))
  # A name such as `c` or `values` must go on finding the function.
  shared <- Filter(\(name) !exists(name, mode = "function"), setdiff(names(table), "..."))
  function() {
    set.seed(1)
    scope <- list2env(list(its_class = subject$class), parent = globalenv())
    for (name in shared) do.call(delayedAssign, list(name, table[[name]], scope, scope))
    value <- \(name) if (name %in% shared) scope[[name]] else eval(table[[name]], scope)
    spliced <- \(name) if (name == "...") value(name) else stats::setNames(list(value(name)), name)
    arguments <- as.list(do.call(c, lapply(names, spliced)))
    list(callee = subject$callee(scope), arguments = arguments, self = scope$self)
  }
}

run <- function(call) {
  force(call)
  set.seed(2)
  do.call(call$callee, call$arguments)
}

is_required <- function(subject, name) identical(subject$parameters[name][[1L]], substitute())

# The values of all named arguments in a valid call, with the defaults.
good_values <- function(subject, call) {
  goods <- call$arguments
  for (name in setdiff(names(subject$parameters), c(names(goods), "..."))) {
    if (!is_required(subject, name)) goods[name] <- list(eval(subject$parameters[[name]], goods))
  }
  goods[nzchar(names(goods))]
}
