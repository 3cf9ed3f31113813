#' Compile ordinary R
#'
#' `ag_jit(f)` gives a function that returns what `f` returns, compiled. `f` is plain R on plain R
#' data, so write and debug it as you always do. The first call compiles it, and so does each call
#' whose arguments have new types, shapes or names.
#'
#' It runs on the current [ag_device()]: in double precision on the default CPU, and in single
#' precision on the fast CPU and on a GPU. Integers are exact on all three.
#'
#' @section Computed values and constants:
#' Some values are worked out afresh in each call, and the others are built into the program.
#' * The *computed* values are the logical, integer and double arguments, also in lists; random
#'   numbers; and all that follows from those. They may change freely from call to call.
#' * The rest are *constants*: arguments that are text, factors, data frames or functions; defaults;
#'   and variables from outside `f`. If one has changed, the next call compiles again. Nearly any of
#'   R's functions may be applied to constants.
#'
#' A program must know the length of every vector. So an argument that sets a length, like `n` in
#' `numeric(n)`, becomes a constant, and each new value of it compiles again. The same happens to a
#' flag such as `verbose = FALSE`, if it turns off code that could not be compiled.
#'
#' @section What compiles:
#' * **Control:** `if`, `&&`, `||`, `switch`, `for`, `while`, `repeat`, `break`, `next`, `return`,
#'   `stop`, `stopifnot`; your own functions; `lapply`, `sapply`, `vapply`, `mapply`, `Map`,
#'   `Reduce`, `replicate`, `do.call`, `with`, `local`.
#' * **Elementwise:** arithmetic, comparisons, and the functions of [the Math group][groupGeneric],
#'   such as `exp` and `round`; `ifelse`, `pmin`, `pmax`, `xor`, `isTRUE`, `atan2`, `is.na`,
#'   `is.finite`, `%in%`, `findInterval`, `as.integer` and the like; `beta`, `choose`, `factorial`
#'   and their logarithms.
#' * **Reductions:** `sum`, `prod`, `min`, `max`, `range`, `any`, `all`, `mean`, `weighted.mean`,
#'   `var`, `sd`, `cov`, `cor`, `median`, `quantile`, `which.max`, `which.min`, `rowSums` and the
#'   like, `apply`, `sweep`, `scale`, `tabulate`, `diff`.
#' * **Building:** `c`, `rep`, `seq`, `matrix`, `array`, `data.frame`, `dim<-`, `names<-`, `drop`,
#'   `t`, `aperm`, `rbind`, `cbind`, `unlist`, `diag`, `outer`, `rev`, `head`, `tail`, `append`,
#'   `replace`, `sort`, `order`.
#' * **Indexing:** `[`, `[[`, `$` and their assignments, with constant or computed positions;
#'   `x[mask] <- number` with a computed mask.
#' * **Linear algebra:** `%*%`, `crossprod`, `tcrossprod`, `solve`, `chol`, `chol2inv`, `backsolve`,
#'   `forwardsolve`, `det`, `determinant`.
#' * **Distributions:** `d*` for norm, lnorm, exp, unif, gamma, chisq, beta, t, cauchy, logis,
#'   weibull, pois, binom, geom and nbinom; `p*` for norm, lnorm, logis, exp and weibull; `q*` for
#'   norm and logis.
#' * **Random numbers:** `r*` for the same as `d*`, and `rmultinom`, `sample` and `sample.int`. They
#'   have R's distributions, but are not the numbers that R would draw. They are made from uniform
#'   numbers of 23 bits. [set.seed()] repeats them.
#'
#' A loop whose variables keep their shapes is compiled once, however many turns it has. If a shape
#' changes, each turn is compiled separately, which takes longer.
#'
#' Where the condition of an `if` is computed, both sides must leave each variable with the same
#' shape. The side that is not taken raises no error, and leaves no `NaN` in a value or a
#' derivative.
#'
#' Anything else is an error of class `ggmlR_error_compile`, which shows the expression and says
#' what to write. The usual causes are a length that depends on data, as in `which()` or `x[x > 0]`;
#' making text; printing; calling C code; and assigning to a variable outside `f`.
#'
#' @section Differences from R:
#' * A computed index that is out of range is an error, where R may give `NA` or lengthen the
#'   vector.
#' * A type cannot depend on data: `if (x > 0) 1L else 0.5` is always a double.
#' * Names that depend on data, as those of `sort(x)`, can be returned, but not used within `f`. If
#'   they change within a long loop or between the instances of [ag_vmap()], the result has none.
#' * Arithmetic keeps `dim` and names, but no other attribute.
#' * `NA` and `NaN` may stand for each other, and no warning is given of either.
#'
#' @section With tensors:
#' Given an [ag_tensor()], which counts as a matrix, the function gives tensors, and can be
#' differentiated on a tape. Such a call runs the R code of `f` again, unless it is inside
#' [ag_capture()]. Within `f`, layers and `ag_*` ops take and give its values.
#'
#' @param f A function.
#' @return A function with the arguments of `f`.
#' @seealso [ag_derivative()], [ag_vmap()], and `vignette("compiling")`.
#' @examples
#' collatz <- ag_jit(function(n) {
#'   steps <- 0L
#'   while (n != 1L) {
#'     n <- if (n %% 2L == 0L) n %/% 2L else 3L * n + 1L
#'     steps <- steps + 1L
#'   }
#'   steps
#' })
#' collatz(27L)
#' try(ag_jit(function(x) which(x > 0))(c(1, -1)))
#' @export
ag_jit <- function(f) new_compiled(f, "jit")

# The function is saved with its environment, so it names only what stays: see R/stable-entry.R.
new_compiled <- function(f, kind, ...) {
  check(is.function(f), f, "a function")
  arguments <- formals(
    args(f) %||% stop_argument("f must be a function with arguments to read, not a keyword")
  )
  self <- list2env(
    list(
      .f = f, .kind = kind, .settings = list(...), .programs = list(), .attended = list(),
      .most_turns = 32
    ),
    parent = topenv()
  )
  self$.self <- self
  given <- lapply(names(arguments), function(name) {
    if (name == "...") {
      quote(...)
    } else {
      bquote(if (missing(.(as.name(name)))) quote(none) else .(as.name(name)))
    }
  })
  names(given) <- sub("^[.]{3}$", "", names(arguments))
  body <- bquote({
    .arguments <- .(as.call(c(quote(list), given)))
    .result <- .Call(ffi_call_compiled, .programs, .arguments)
    if (is.symbol(.result)) object_methods$compiled$call(.self, .arguments) else .result
  })
  # With the functions in place of their names, a call is quicker, and no argument can hide one.
  used <- c("{", "<-", "if", "missing", "quote", "list", ".Call", "is.symbol")
  body <- with_functions(body, mget(used, baseenv()))
  structure(as.function(c(arguments, body), self), class = c("ag_compiled", "function"))
}

with_functions <- function(code, functions) {
  if (!is.call(code)) {
    return(code)
  }
  if (is.name(code[[1L]])) code[[1L]] <- functions[[as.character(code[[1L]])]] %||% code[[1L]]
  as.call(lapply(code, with_functions, functions))
}

#' @export
print.ag_compiled <- function(x, ...) {
  self <- environment(x)
  count <- length(self$.programs) + length(self$.attended)
  cat(
    sprintf(
      "<ag_%s> compiled for %d signature%s, of\n", self$.kind, count, if (count == 1L) "" else "s"
    )
  )
  print(self$.f, ...)
  invisible(x)
}

# A call that no program fits.
call_compiled <- function(self, arguments) {
  if (isTRUE(tracing$is_on)) {
    return(apply_kind(self, entering(arguments)))
  }
  if (is_recording()) {
    return(call_on_tensors(self, arguments, most_turns = 256))
  }
  has_tensors <- any(vapply(list_leaves(arguments), is_tensor, NA))
  seed <- globalenv()$.Random.seed
  repeat {
    result <- tryCatch(
      if (has_tensors) {
        call_on_tensors(self, arguments, self$.most_turns)
      } else {
        call_on_data(self, arguments)
      },
      ggmlR_error_turns = \(error) if (self$.most_turns >= 2^20) stop(error) else quote(none)
    )
    if (!is.symbol(result)) {
      return(result)
    }
    self$.most_turns <- 4 * self$.most_turns
    self$.attended <- list()
    if (!is.null(seed)) assign(".Random.seed", seed, globalenv())
  }
}

# A program that differentiates a loop of unknown length may turn out too short, and another's
# result may need finishing. Those are kept apart, to be called only from here.
call_on_data <- function(self, arguments) {
  result <- .Call(ffi_call_compiled, self$.attended, arguments)
  if (!is.symbol(result)) {
    return(finished(result))
  }
  program <- compile_with_sizes(self, arguments)
  needs_r <- program$has_limits || inherits(program$result, "ggmlR_unfinished")
  shelf <- if (needs_r) ".attended" else ".programs"
  self[[shelf]] <- c(kept_programs(self, self[[shelf]]), list(program))
  result <- .Call(ffi_call_compiled, list(program), arguments)
  if (is.symbol(result)) stop_changed_setting() else finished(result)
}

kept_programs <- function(self, programs) {
  calls <- vapply(programs, \(program) .Call(ffi_compiled_calls, program$recording), 0)
  if (sum(calls < 2, na.rm = TRUE) >= 12L && is.null(self$.has_warned)) {
    self$.has_warned <- TRUE
    warn_of("recorded_again", paste(
      "a function is compiled again on most calls, which is slow, because its constants or the",
      "sizes in it keep changing; pass numbers that change as plain arguments"
    ))
  }
  is_kept <- !is.na(calls) & rev(seq_along(calls)) < 32L
  for (program in programs[!is_kept]) .Call(ffi_record_free, program$recording)
  programs[is_kept]
}

is_argument_data <- function(x) is_numeric_data(x) && !is.object(x) && length(x) > 0L

# If it fails for want of a constant, as few single numbers as will do become constants.
compile_with_sizes <- function(self, arguments) {
  leaves <- list_leaves(arguments)
  attempt <- function(is_fixed) {
    marked <- replace(leaves, is_fixed, lapply(leaves[is_fixed], as_fixed))
    tryCatch(compile_program(self, with_leaves(arguments, marked)), ggmlR_error_compile = identity)
  }
  is_single <- vapply(leaves, \(x) is_argument_data(x) && length(x) == 1L, NA)
  is_fixed <- is_single & seq_along(leaves) %in% self$.fixed
  program <- failure <- attempt(is_fixed)
  if (!inherits(failure, "error")) {
    return(program)
  }
  if (!isTRUE(failure$wants_constant)) is_single <- is_single & vapply(leaves, is.logical, NA)
  if (!any(is_single & !is_fixed)) stop(failure)
  if (inherits(program <- attempt(is_fixed <- is_fixed | is_single), "error")) stop(program)
  for (i in which(is_fixed)) {
    if (inherits(freer <- attempt(replace(is_fixed, i, FALSE)), "error")) next
    .Call(ffi_record_free, program$recording)
    program <- freer
    is_fixed[i] <- FALSE
  }
  self$.fixed <- which(is_fixed)
  program
}

as_fixed <- function(x) structure(list(x), class = "ggmlR_fixed")

# In the order that src/r/compiled.c reads. `result` is an example of one.
compile_program <- function(self, arguments) {
  data <- Filter(is_argument_data, list_leaves(arguments))
  result <- is_output <- has_limits <- NULL
  body <- function(tensors) {
    with_own_tape(with_no_grad(with_tracing(self, self$.most_turns, 1, {
      taken <- 0L
      value <- traced_call(self, with_each_leaf(arguments, function(x) {
        if (is_argument_data(x)) {
          traced_argument(tensors[[taken <<- taken + 1L]], x)
        } else {
          entering(if (inherits(x, "ggmlR_fixed")) x[[1L]] else x)
        }
      }))
      value <- unfinished(value)
      leaves <- list_leaves(value, is.list)
      is_output <<- vapply(leaves, is_traced, NA)
      result <<- with_each_leaf(value, example_of, is.list)
      has_limits <<- tracing$has_limits
      lapply(leaves[is_output], \(x) x$tensor)
    })))
  }
  outermost$depth <- sys.nframe()
  built <- .Call(ffi_record, body, lapply(data, as.vector), NULL, environment())
  report_assignments(built[[2L]], "f")
  list(
    recording = built[[1L]], arguments = arguments, result = result, is_output = is_output,
    has_limits = has_limits
  )
}

traced_argument <- function(tensor, x) {
  if (length(dim(x)) > 6L) {
    stop_shape("an argument has %d axes, but at most 6 are compiled", length(dim(x)))
  }
  tensor <- if (is.integer(x)) {
    as_integers(tensor)
  } else if (tensor$dtype == "f32") {
    tensor
  } else {
    ag_mul(tensor, ag_sum(1))
  }
  traced(tensor, typeof(x), shape_attributes(x))
}

# Outside a recording it is a loop of one turn, which gives it checks, keys and a gradient.
call_on_tensors <- function(self, arguments, most_turns) {
  members <- most_members(Filter(is_tensor, list_leaves(arguments)))
  form <- NULL
  body <- function(...) {
    with_tracing(self, most_turns, members, {
      value <- traced_call(self, entering(arguments))
      form <<- with_each_leaf(
        value,
        \(x) if (can_carry(x)) leaving(traced(tensor_of(x), "double", shape_attributes(x))) else x,
        is.list
      )
      Filter(is_tensor, list_leaves(form, is.list))
    })
  }
  tensors <- if (is_recording()) body() else run_body_of_loop(body, "a compiled function")
  taken <- 0L
  with_each_leaf(form, \(x) if (is_tensor(x)) tensors[[taken <<- taken + 1L]] else x, is.list)
}

with_tracing <- function(self, most_turns, members, expr) {
  # R's own compiler would spend longer on each copy of a function than its one run takes.
  level <- compiler::enableJIT(0L)
  on.exit({
    compiler::enableJIT(level)
    rm(list = ls(tracing), envir = tracing)
  })
  by_address <- \() utils::hashtab("address")
  list2env(envir = tracing, list(
    is_on = TRUE, call = quote(f(...)), home = environment(self$.f) %||% globalenv(),
    made = 0, clock = 0, # count traced values, and frames and scopes
    frames = by_address(), functions = by_address(), constants = by_address(), definitions = list(),
    in_definition = FALSE, scopes = list(), fault = 0, messages = character(),
    unrolled = 1, most_turns = most_turns, has_limits = FALSE,
    depth = 0L, members = members, instances_since = 0
  ))
  absorbing(TRUE, expr)
}

traced_call <- function(self, arguments) {
  value <- within_scope(
    new_scope("root"), withCallingHandlers(apply_kind(self, arguments), error = defer_error)
  )
  tracing$mask <- NULL
  report_faults()
  if (identical(value, ended)) {
    return(NULL)
  }
  with_each_leaf(value, goes_in = is.list, function(x) {
    if (is.function(x) || is.language(x)) {
      stop_compile("gives a function or an expression, but a result must be data")
    }
    usable(x)
  })
}

apply_kind <- function(self, arguments) {
  f <- entering(self$.f)
  arguments <- arguments[!vapply(arguments, identical, NA, quote(none))]
  call_f <- \(arguments) do.call(f, if (is.primitive(self$.f)) unname(arguments) else arguments)
  switch(self$.kind,
    jit = call_f(arguments),
    derivative = derivative_of(call_f, arguments, self$.settings$wrt, self$.settings$order),
    vmap = mapped_over(call_f, arguments, self$.settings$over)
  )
}

profile_of_compiled <- function(f, arguments, runs) {
  matched <- as.function(c(formals(f), body(f)[[2L]][[3L]]), baseenv())
  arguments <- do.call(matched, arguments)
  program <- compile_with_sizes(environment(f), arguments)
  on.exit(.Call(ffi_record_free, program$recording))
  data <- lapply(Filter(is_argument_data, list_leaves(program$arguments)), as.vector)
  .Call(ffi_profile, list(program$recording), data, runs)
}
