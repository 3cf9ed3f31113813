# Variables while a function is traced. Both sides of a computed `if` are run, one after the other,
# so assignments must be undone and merged. Each open scope notes the variables that have been
# assigned in it, with the state that they had before.
#
# A variable's *state* is its value and whether it is `defined`, which may depend on a branch.

# Stands for a value that is never used.
nothing <- new.env(parent = emptyenv())

undefined <- list(value = nothing, defined = FALSE)

# What the trace knows of an environment of traced code. `doubtful` has the states of the variables
# that cannot simply be read, and `traps` a function to call if one is.
new_frame_record <- function(frame, code = NULL) {
  tracing$clock <- tracing$clock + 1
  record <- list2env(list(stamp = tracing$clock, code = code, doubtful = list(), traps = list()))
  utils::sethash(tracing$frames, frame, record)
}

frame_record <- function(frame) {
  utils::gethash(tracing$frames, frame) %||% stop_compile(paste(
    "assigns to a variable outside the compiled function, which a later call would not repeat;",
    "give the value as a result"
  ))
}

state_of <- function(variable) {
  frame <- variable$frame
  doubtful <- frame_record(frame)$doubtful[[variable$name]]
  if (!is.null(doubtful)) {
    return(doubtful)
  }
  is_there <- exists(variable$name, frame, inherits = FALSE) &&
    !identical(do.call(substitute, list(as.name(variable$name), frame)), substitute())
  if (is_there) list(value = frame[[variable$name]], defined = TRUE) else undefined
}

# Call before a variable changes.
note_change <- function(frame, name) {
  record <- frame_record(frame)
  key <- paste(record$stamp, name)
  if (record$stamp < tracing$instances_since) {
    stop_compile("assigns to a variable that all instances share; give the value as a result")
  }
  variable <- NULL
  for (scope in tracing$scopes) {
    if (scope$stamp <= record$stamp || !is.null(scope$changed[[key]])) break
    if (is.null(variable)) {
      variable <- list(frame = frame, name = name)
      variable$before <- state_of(variable)
    }
    scope$changed[[key]] <- variable
  }
  record
}

set_variable <- function(frame, name, value) {
  set_state(list(frame = frame, name = name), list(value = value, defined = TRUE))
}

set_state <- function(variable, state) {
  frame <- variable$frame
  name <- variable$name
  record <- note_change(frame, name)
  is_plain <- isTRUE(state$defined) && !is_conflict(state$value)
  record$doubtful[[name]] <- if (!is_plain) state
  if (is_plain) {
    assign(name, state$value, frame)
  } else {
    delayedAssign(name, read_doubtful(variable, state), assign.env = frame)
  }
  invisible()
}

# Where the variable is not defined, R would look further out.
read_doubtful <- function(variable, state) {
  trap <- frame_record(variable$frame)$traps[[variable$name]]
  if (!is.null(trap)) trap()
  outer <- if (!isTRUE(state$defined)) {
    get0(variable$name, parent.env(variable$frame), ifnotfound = nothing)
  }
  missing <- sprintf("object '%s' not found", variable$name)
  if (isFALSE(state$defined)) {
    return(if (identical(outer, nothing)) stop(missing, call. = FALSE) else outer)
  }
  value <- usable(state$value)
  chosen <- if (!identical(outer, nothing)) merged(state$defined, value, outer)
  if (!is.null(chosen) && !is_conflict(chosen)) {
    return(chosen)
  }
  fail_where(operand_of(state$defined) == 0, missing)
  value
}

states_of <- function(variables) lapply(variables, state_of)

# The states of `variables` at a time when only those in `known` had changed.
states_then <- function(variables, known) {
  Map(\(variable, key) known[[key]] %||% variable$before, variables, names(variables))
}

set_states <- function(variables, states) Map(set_state, variables, states)

# ---- Merging ----

# `yes` where the traced `condition` holds, and else `no`. `no` was made after the time `since`, by
# code that runs only where the condition fails.
merged <- function(condition, yes, no, since = Inf) {
  if (identical(yes, no) || identical(no, nothing)) {
    yes
  } else if (identical(yes, nothing) || descends(no, yes, since)) {
    no
  } else if (is_numbers(yes) && is_numbers(no)) {
    merged_numbers(condition, yes, no)
  } else if (are_like_lists(yes, no)) {
    `attributes<-`(Map(merged, list(condition), unclass(yes), unclass(no), since), attributes(yes))
  } else if (is_conflict(yes) || is_conflict(no)) {
    if (is_conflict(yes)) yes else no
  } else if (is.character(yes) || is.factor(yes)) {
    conflict(text_problem)
  } else {
    unlike_sides(yes, no)
  }
}

are_like_lists <- function(a, b) {
  is.list(a) && is.list(b) && length(a) == length(b) && length(a) > 0L &&
    identical(attributes(a), attributes(b))
}

unlike_sides <- function(yes, no) {
  shown <- function(x) {
    if (is_numbers(x) && count_of(x) == 1L) {
      "one number"
    } else if (is_branching(x)) {
      sprintf("a list of {%s}", toString(names(x) %||% seq_along(x)))
    } else {
      describe(example_of(x))
    }
  }
  conflict(sprintf(
    "gives %s in one case and %s in another, but both must have the same shape and names", shown(
      yes
    ), shown(no)
  ))
}

merged_numbers <- function(condition, yes, no) {
  count <- count_of(yes)
  if (count != count_of(no) || (count > 1 && !identical(dims_of(yes), dims_of(no)))) {
    return(unlike_sides(yes, no))
  }
  if (count == 0) {
    return(yes)
  }
  type <- widest_type(list(yes, no))
  ranges <- c(range_of(yes), range_of(no))
  form <- merged_form(condition, yes, no)
  tensor <- ag_where(operand_of(condition), operand_of(yes, type), operand_of(no, type))
  traced(tensor, type, form, if (length(ranges) == 4L) range(ranges))
}

# Where only one of two vectors has names, both get them, so that they can still be used.
merged_form <- function(condition, yes, no) {
  forms <- lapply(list(yes, no), shape_attributes)
  are_named <- !vapply(list(yes, no), \(x) is.null(labels_of(x)), NA)
  if (identical(forms[[1L]], forms[[2L]]) || (count_of(yes) > 1 && !all(are_named))) {
    forms[[which.max(lengths(forms))]]
  } else if (is.null(c(dims_of(yes), dims_of(no)))) {
    list(names = merged_names(condition, yes, no))
  } else if (count_of(yes) > 1) {
    with_blanks_where_unlike(forms[[1L]], forms[[2L]])
  }
}

# An assignment to computed positions changes nothing where its branch is not taken. So its result
# needs no merging with its `origin`, which for a long vector would cost a pass over all of it.
descends <- function(x, origin, since) {
  while (is_traced(x) && !is.null(x$origin) && x$stamp > since) {
    if (identical(x <- x$origin, origin)) return(TRUE)
  }
  FALSE
}

# `before`, but with those parts of `after` that descend from it.
with_descendants <- function(before, after, since) {
  if (are_like_lists(before, after)) {
    `attributes<-`(
      Map(with_descendants, unclass(before), unclass(after), since), attributes(before)
    )
  } else if (descends(after, before, since)) {
    after
  } else {
    before
  }
}

# ---- R's own assignments ----

assignment_rule <- function(reaches_out) {
  operator <- if (reaches_out) `<<-` else `<-`
  function(target, value) {
    frame <- home <- parent.frame()
    root <- target <- substitute(target)
    force(value)
    while (is.call(root)) root <- root[[2L]]
    name <- as.character(root)
    note_call(sys.call())
    while (reaches_out && !identical(home, emptyenv())) {
      if (exists(name, home <- parent.env(home), inherits = FALSE)) break
    }
    if (is.call(target)) {
      record <- note_change(home, name)
      eval(as.call(list(operator, target, as.call(list(quote, value)))), frame)
      record$doubtful[[name]] <- NULL
    } else {
      set_variable(home, name, value)
    }
    invisible(value)
  }
}
