# How traced code finds its functions and variables.
#
# R itself evaluates the user's function, so its names must lead to our code. We run a copy of it in
# a new environment. There each of R's functions is replaced by a *rule*, and each of the user's by
# another such copy; entering() makes both. Nothing outside the function is changed.

# What traced code gets for a value from outside.
entering <- function(x) {
  if (is.function(x)) {
    utils::gethash(tracing$functions, x) %||% utils::sethash(tracing$functions, x, stand_in_for(x))
  } else if (is_tensor(x)) {
    traced_tensor(x)
  } else if (is_branching(x) && length(x) > 0L && any(vapply(x, \(part) !is.atomic(part), NA))) {
    `attributes<-`(lapply(x, entering), attributes(x))
  } else {
    x
  }
}

r_packages <- c("base", "stats", "utils")

stand_in_for <- function(f) {
  if (inherits(f, c("ag_compiled", "ggmlR_rule")) ||
    (is.call(body(f)) && identical(body(f)[[1L]], in_function))) {
    return(f)
  }
  rule <- utils::gethash(rule_table(), f)
  home <- topenv(environment(f) %||% .BaseNamespaceEnv)
  if (!is.null(rule)) {
    rule
  } else if (is_generic_with_rule(f)) {
    as_rule(if_traced(entering(get(f@generic, asNamespace(f@package))), f))
  } else if (is_tensor_function(f)) {
    as_rule(tensor_function(f))
  } else if (isNamespace(home) && environmentName(home) %in% r_packages &&
    !identical(environment(f), definitions_home())) {
    as_rule(for_constants(f))
  } else {
    rehomed(watch(f))
  }
}

# As crossprod() is once Matrix is attached.
is_generic_with_rule <- function(f) {
  inherits(f, "standardGeneric") && f@package %in% r_packages
}

# One of the package's own, or a method of one of its objects.
is_tensor_function <- function(f) {
  identical(environment(f), topenv()) || "object_methods" %in% all.names(body(f))
}

as_rule <- function(f) if (is.primitive(f)) f else structure(f, class = c("ggmlR_rule", "function"))

traced_closure <- function(arguments, body, home) {
  named <- setdiff(names(arguments), "...")
  as.function(c(as.list(arguments), list(as.call(list(in_function, body, named)))), home)
}

names_within <- function(code) {
  names <- if (is.language(code)) all.names(code)
  # all.names() skips the defaults of arguments.
  if (is.pairlist(code) || (is.call(code) && "function" %in% names)) {
    unlist(lapply(code, names_within))
  } else {
    names
  }
}

# A name in a call skips variables that are not functions, so those have a layer of their own.
rehomed <- function(f) {
  home <- environment(f)
  functions <- new.env(parent = emptyenv())
  variables <- new.env(parent = functions)
  bind <- function(name, layer, mode) {
    delayedAssign(name, entering(looked_up(name, home, mode)), assign.env = layer)
  }
  names <- setdiff(c(names_within(formals(f)), names_within(body(f)), "list"), c("", "..."))
  for (name in c(names, paste0(names, "<-"))) {
    if (exists(name, home)) {
      bind(name, variables, "any")
      bind(name, functions, "function")
    }
  }
  traced_closure(formals(f), body(f), variables)
}

looked_up <- function(name, home, mode) {
  is_word <- make.names(name) == name && !identical(home, definitions_home())
  if (is_word) .Call(ffi_guard_library_name, home, as.name(name))
  get(name, home, mode = mode)
}

# As match.fun().
function_for <- function(f) {
  if (is.function(f)) {
    return(entering(f))
  }
  name <- as.character(constant(f, "a function"))
  for (scope in tracing$scopes) {
    found <- if (scope$kind == "function") get0(name, scope$frame, mode = "function")
    if (!is.null(found)) return(found)
  }
  entering(get(name, tracing$home, mode = "function"))
}

# The call that an error shows. It stays the user's while a definition of ours runs.
note_call <- function(call) {
  is_part <- length(call) > 1L && is.name(call[[2L]]) &&
    as.character(call[[2L]]) %in% c("*tmp*", "...")
  if (!tracing$in_definition && !is_part && !is.function(call[[1L]])) tracing$call <- call
}

# ---- Functions without a rule ----

# One of R's own may run now, if its arguments are constants and it has no effect.
for_constants <- function(f) {
  force(f)
  function(...) {
    arguments <- list(...)
    note_call(call <- sys.call())
    made <- tracing$made
    seed <- globalenv()$.Random.seed
    value <- if (!has_traced(arguments)) {
      tryCatch(f(...), error = \(error) if (tracing$made == made) stop(error))
    }
    note_call(call)
    if (has_traced(arguments) || has_traced(value) || tracing$made > made) {
      stop_compile(no_rule_problem)
    }
    if (!identical(seed, globalenv()$.Random.seed)) {
      stop_compile(
        "draws random numbers in a way that has no rule; see ?ag_jit for those that have"
      )
    }
    entering(value)
  }
}

no_rule_problem <- paste(
  "has no rule for computed values. Write it with the functions that ?ag_jit lists, or apply it",
  "outside the compiled function"
)

refusal <- function(problem) {
  force(problem)
  function(...) {
    note_call(sys.call())
    stop_compile(problem)
  }
}

# ---- The package's own functions, which take and give tensors ----

traced_tensor <- function(tensor) {
  .Call(ffi_admit, list(tensor))
  type <- type_of(tensor)
  attributes <- list(dim = as.integer(dim(tensor)[1:2]))
  if (tensor$dtype != "f32" && type != "integer") tensor <- ag_mul(tensor, ag_sum(1))
  traced(
    tensor, if (type == "logical") type else "double", attributes, if (type == "logical") c(0, 1)
  )
}

leaving <- function(x) {
  if (is.function(x)) {
    return(function(...) {
      report_faults()
      value <- leaving(absorbing(TRUE, do.call(x, entering(list(...)))))
      report_faults()
      value
    })
  }
  if (!is_traced(x)) {
    return(if (is_branching(x)) `attributes<-`(lapply(x, leaving), attributes(x)) else x)
  }
  sizes <- dims_of(x) %||% count_of(x)
  if (length(sizes) > 2L) {
    stop_compile("gives a tensor an array of more than two axes; make it a matrix")
  }
  tensor <- tensor_of(x, sizes = sizes)
  if (x$type == "logical") tensor > 0 else tensor
}

absorbing <- function(is_on, expr) {
  before <- .Call(ffi_set_absorbing, is_on)
  on.exit(.Call(ffi_set_absorbing, before))
  expr
}

tensor_function <- function(f) {
  force(f)
  function(...) {
    arguments <- list(...)
    note_call(sys.call())
    if (any(vapply(arguments, is.function, NA))) report_faults()
    writes <- modes()$writes
    arguments <- with_each_leaf(leaving(arguments), gated)
    value <- absorbing(FALSE, do.call(f, arguments))
    if (!is.null(tracing$mask) && modes()$writes > writes) {
      stop_compile(
        "changes a tensor in a computed branch; call it before the branch, or use ag_eval()"
      )
    }
    entering(value)
  }
}

# No gradient comes back through it from a branch that is not taken.
gated <- function(x) {
  is_exposed <- !is.null(tracing$mask) && is_tensor(x) && x$requires_grad
  if (is_exposed) engine_op("a branch", "OP_GATE", x, operand_of(tracing$mask)) else x
}
