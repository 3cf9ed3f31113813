# Branches, and the ways out of a function, a loop or a turn.
#
# The program has no jumps: it computes both sides of a branch, and chooses between their results.
# `tracing$mask` is true where R would really be running the code that is being traced, or NULL for
# everywhere. A check counts only there.
#
# A *scope* is a side of a branch, a function, a loop or a turn. `return`, `break` and `next` add an
# *exit* to theirs: the mask, the value and the variables at that moment. That path has then
# *ended*, and tracing goes on with the next. When a scope closes, its exits are merged.

ended <- new.env(parent = emptyenv())

new_scope <- function(kind, stamp = tracing$clock <- tracing$clock + 1) {
  list2env(list(kind = kind, stamp = stamp, mask = tracing$mask, changed = list(), leaks = FALSE))
}

# Gives the value of `expr`, or `ended`.
within_scope <- function(scope, expr) {
  outer <- tracing$scopes
  on.exit(tracing$scopes <- outer)
  tracing$scopes <- c(scope, outer)
  delayedAssign("escape", return(ended), assign.env = scope)
  expr
}

end_path <- function() tracing$scopes[[1L]]$escape

# A scope `leaks` if some path has left it for a scope further out.
exit_to <- function(target, value = nothing) {
  for (scope in tracing$scopes) {
    if (identical(scope, target)) break
    if (!is.null(scope$own)) { # an engine's loop must first end, and then go on with this
      scope$returns_to <- target
      set_variable(scope$own, "returned", list(value))
      exit_to(scope)
    }
    scope$leaks <- TRUE
  }
  exit <- list(
    mask = tracing$mask, value = value, states = states_of(target$changed), since = tracing$made
  )
  target$exits <- c(target$exits, list(exit))
  end_path()
}

innermost_scope <- function(kind, frame = NULL) {
  for (scope in tracing$scopes) {
    if (scope$kind == kind && (is.null(frame) || identical(scope$frame, frame))) return(scope)
  }
  stop_compile("has no function or loop to leave")
}

# `value` is what within_scope() gave.
close_scope <- function(scope, value) {
  force(value)
  exits <- rev(scope$exits)
  variables <- scope$changed
  if (identical(value, ended)) {
    if (length(exits) == 0L) end_path()
    value <- exits[[1L]]$value
    set_states(variables, states_then(variables, exits[[1L]]$states))
    tracing$mask <- exits[[1L]]$mask
    exits <- exits[-1L]
  }
  for (exit in exits) {
    merge <- \(then, now) merged(exit$mask, then, now, exit$since)
    set_states(variables, Map(merge, states_then(variables, exit$states), states_of(variables)))
    value <- merge(exit$value, value)
    if (scope$leaks) tracing$mask <- either_mask(tracing$mask, exit$mask)
  }
  if (!scope$leaks) tracing$mask <- scope$mask
  value
}

as_mask <- function(tensor) traced(tensor, "logical", range = c(0, 1))

both_masks <- function(a, b) if (is.null(a)) b else as_mask(operand_of(a) * operand_of(b))

either_mask <- function(a, b) as_mask(ag_maximum(operand_of(a), operand_of(b)))

not_mask <- function(a) as_mask(operand_of(a) == 0)

# `condition` is a mask. `yes` and `no` are not evaluated before their turn.
branch <- function(condition, yes, no) {
  outer <- tracing$mask
  call <- tracing$call
  since <- tracing$made
  first <- run_side(both_masks(outer, condition), yes)
  restored <- Map(
    \(variable, after) with_descendants(variable$before, after, since), first$changed, first$states
  )
  set_states(first$changed, restored)
  since <- tracing$made
  second <- run_side(both_masks(outer, not_mask(condition)), no)
  tracing$call <- call
  sides <- Filter(\(side) !identical(side$value, ended), list(first, second))
  if (length(sides) == 0L) end_path()
  tracing$mask <- if (!first$leaks && !second$leaks) {
    outer
  } else {
    Reduce(either_mask, lapply(sides, `[[`, "mask"))
  }
  if (identical(first$value, ended)) {
    return(second$value)
  }
  variables <- c(
    first$changed, second$changed[setdiff(names(second$changed), names(first$changed))]
  )
  states <- states_then(variables, first$states)
  if (length(sides) == 1L) {
    set_states(variables, states)
    return(first$value)
  }
  set_states(variables, Map(merged, list(condition), states, states_of(variables), since))
  merged(condition, first$value, second$value)
}

run_side <- function(mask, expr) {
  side <- new_scope("side")
  tracing$mask <- mask
  side$value <- within_scope(side, expr)
  side$mask <- tracing$mask
  side$states <- states_of(side$changed)
  side
}

# The mask where a traced `x` is true, as a condition.
as_condition <- function(x) {
  if (count_of(x) != 1) stop("the condition has length > 1", call. = FALSE)
  tensor <- operand_of(x)
  if (is.null(x$range)) fail_here_where(tensor != tensor, "missing value where TRUE/FALSE needed")
  as_mask(if (x$type == "logical") tensor > 0 else tensor != 0)
}

if_else <- function(condition, yes, no) {
  if (is_traced(condition)) branch(as_condition(condition), yes, no) else if (condition) yes else no
}

# An error of R's while a branch is traced is one only for the calls that take it.
defer_error <- function(error) {
  if (is.null(tracing$mask) || inherits(
    error, c("ggmlR_error_compile", "ggmlR_error_memory", "stackOverflowError")
  )) {
    return()
  }
  fail_where(1, conditionMessage(error))
  end_path()
}

# The body of a traced function. Its arguments are evaluated now, so that each is under the right
# mask.
in_function <- function(body, arguments, frame = parent.frame(), code = substitute(body)) {
  for (name in arguments) {
    if (!eval(as.call(list(missing, as.name(name))), frame)) usable(frame[[name]])
  }
  if (length(tracing$scopes) > deepest_scopes) {
    stop_compile("calls itself with no end that is known beforehand; write it as a loop")
  }
  scope <- new_scope("function", new_frame_record(frame, code)$stamp)
  scope$frame <- frame
  close_scope(scope, within_scope(scope, body))
}

deepest_scopes <- 48L

in_new_frame <- function(code, frame) in_function(eval(code, frame), NULL, frame, code)

short_circuit_rule <- function(operator, decisive) {
  function(a, b) {
    call <- sys.call()
    if (is_traced(a)) {
      note_call(call)
      truth <- operand_of(as_logicals(a))
      b <- branch(as_mask(truth != decisive), b, nothing)
      if (identical(b, nothing)) b <- decisive
    } else if (identical(operator(a, !decisive), decisive)) {
      return(decisive)
    } else if (!is_traced(b)) {
      return(operator(a, b))
    }
    note_call(call)
    if (count_of(a) != 1 || count_of(b) != 1) {
      stop("an operand of && or || has length > 1", call. = FALSE)
    }
    with_attributes((if (decisive) logical_or else logical_and)(a, b), NULL)
  }
}

# A message cannot show a computed value, so it shows the code for it.
stop_rule <- function(..., call. = TRUE, domain = NULL) { # nolint: object_name_linter.
  codes <- as.list(substitute(list(...)))[-1L]
  parts <- lapply(seq_along(codes), function(i) {
    part <- tryCatch(...elt(i), ggmlR_error_compile = \(error) nothing)
    if (identical(part, nothing) || has_traced(part)) {
      sprintf("<%s>", deparse1(codes[[i]]))
    } else {
      part
    }
  })
  do.call(stop, c(parts, if (!inherits(parts[1L][[1L]], "condition")) list(call. = FALSE)))
}

stopifnot_rule <- function(...) {
  codes <- as.list(substitute(list(...)))[-1L]
  for (i in seq_along(codes)) {
    value <- ...elt(i)
    message <- c(setdiff(names(codes)[i], ""), paste(deparse1(codes[[i]]), "is not TRUE"))[1L]
    if (is_traced(value) && mode_of(value) == "logical") {
      fail_where(operand_of(value) != 1, message)
    } else if (!is.logical(value) || !isTRUE(all(value))) {
      stop(message, call. = FALSE)
    }
  }
}

switch_rule <- function(EXPR, ...) { # nolint: object_name_linter.
  if (!is_traced(EXPR)) {
    return(switch(EXPR, ...))
  }
  note_call(sys.call())
  alternative_at(EXPR, ...length(), \(i) ...elt(i))
}

# `alternative(i)` for the traced `index`, which counts from 1 to `count`.
alternative_at <- function(index, count, alternative) {
  if (count_of(index) != 1) stop_compile("picks several alternatives by computed positions")
  at <- positions_from(index, count)
  among <- function(first, last) {
    middle <- (first + last) %/% 2
    if (first == last) {
      alternative(first)
    } else {
      branch(as_mask(middle %.>% at), among(first, middle), among(middle + 1, last))
    }
  }
  among(1, count)
}

# These get their arguments unevaluated.
syntax_rules <- function() {
  list(
    `<-` = assignment_rule(FALSE), `=` = assignment_rule(FALSE), `<<-` = assignment_rule(TRUE),
    `if` = function(condition, yes, no = NULL) {
      if (is_traced(condition)) note_call(sys.call())
      if_else(condition, yes, no)
    },
    `&&` = short_circuit_rule(`&&`, FALSE), `||` = short_circuit_rule(`||`, TRUE),
    `for` = for_rule, `while` = while_rule, `repeat` = repeat_rule,
    `break` = \() exit_to(innermost_scope("loop")),
    `next` = \() exit_to(innermost_scope("turn")),
    return = function(value = NULL) {
      force(value)
      exit_to(innermost_scope("function", parent.frame()), value)
    },
    `function` = function(arguments, body, ...) {
      traced_closure(substitute(arguments), substitute(body), parent.frame())
    },
    `::` = function(package, name) {
      entering(getExportedValue(as.character(substitute(package)), as.character(substitute(name))))
    },
    with = function(data, expr) {
      fields <- entering(as.list(data))
      in_new_frame(
        substitute(expr), list2env(fields[nzchar(names(fields))], parent = parent.frame())
      )
    },
    local = \(expr) in_new_frame(substitute(expr), new.env(parent = parent.frame())),
    switch = switch_rule, stop = stop_rule, stopifnot = stopifnot_rule, ifelse = ifelse_rule,
    `$` = field_rule, `$<-` = set_field_rule, `[` = subset_rule("["), `[[` = subset_rule("[["),
    `[<-` = replacement_rule("[<-"), `[[<-` = replacement_rule("[[<-"),
    replicate = function(n, expr, simplify = "array") {
      each <- traced_closure(formals(\(...) NULL), substitute(expr), parent.frame())
      sapply_rule(integer(constant(n)), each, simplify = simplify)
    }
  )
}
