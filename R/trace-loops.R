# Loops. The first turn is traced as straight code, which settles the types and shapes of the
# variables. The rest become one loop of the engine's if those stay as they are; else all unroll.

few_turns <- 8

for_rule <- function(variable, sequence, body) {
  frame <- parent.frame()
  name <- as.character(substitute(variable))
  body <- substitute(body)
  call <- sys.call()
  header <- loop_header(substitute(sequence), frame)
  each <- function(turn) {
    note_call(call)
    set_variable(frame, name, header$element(turn))
    eval(body, frame)
  }
  withCallingHandlers(
    run_loop(call, frame, header$count, header$can_loop, each),
    # With constant ends it could be unrolled.
    ggmlR_error_compile = \(e) if (header$count == Inf) stop(replace(e, "wants_constant", TRUE))
  )
}

while_rule <- function(condition, body) {
  frame <- parent.frame()
  call <- sys.call()
  run_loop(call, frame, Inf, TRUE, function(turn) {
    holds <- eval(call[[2L]], frame)
    note_call(call)
    break_unless(holds)
    eval(call[[3L]], frame)
  })
}

repeat_rule <- function(body) {
  frame <- parent.frame()
  call <- sys.call()
  run_loop(call, frame, Inf, TRUE, \(turn) eval(call[[2L]], frame))
}

break_unless <- function(holds) if_else(holds, NULL, exit_to(innermost_scope("loop")))

# How many turns a `for` has, and the element for each. A range may have computed ends.
loop_header <- function(code, frame) {
  is_range <- is.call(code) && deparse1(code[[1L]]) %in% c(":", "seq_len")
  if (is_range) {
    ends <- lapply(as.list(code)[-1L], eval, frame)
    if (has_traced(ends)) {
      return(computed_range(ends))
    }
  }
  values <- usable(if (is_range) do.call(as.character(code[[1L]]), ends) else eval(code, frame))
  if (is.factor(values)) values <- as.character(values)
  is_run <- is.integer(values) && length(values) > 1L &&
    (is_range || isTRUE(all(diff(values) == 1L))) && values[2L] > values[1L]
  list(count = count_of(values), can_loop = is_numbers(values), element = function(turn) {
    if (is_run) arithmetic("+", turn, values[[1L]] - 1L) else subset_of("[[", values, list(turn))
  })
}

computed_range <- function(ends) {
  list(
    count = Inf, can_loop = TRUE,
    element = \(turn) defined("range_element")(turn, ends, break_unless)
  )
}

# `turn(k)` runs turn k, counted from 1, which may be a traced value.
run_loop <- function(call, frame, count, can_loop, turn) {
  loop <- new_scope("loop")
  list2env(list(call = call, frame = frame, count = count, turn = turn), loop)
  unrolled <- tracing$unrolled
  on.exit(tracing$unrolled <- unrolled)
  tracing$unrolled <- unrolled * min(count, few_turns)
  close_scope(loop, within_scope(loop, {
    done <- 0L
    while (done < count) {
      made <- tracing$made
      done <- done + 1L
      run_turn(loop, done)
      if (can_loop && is_worth_a_loop(loop, done, few_turns / unrolled, tracing$made > made)) {
        tracing$unrolled <- unrolled
        if (is.null(loop$failure <- try_engine_loop(loop, done))) break
        can_loop <- FALSE
      }
      if (!is.null(loop$failure) && cannot_unroll(loop, done)) stop(loop$failure)
    }
    nothing
  }))
  invisible()
}

run_turn <- function(loop, turn) {
  scope <- new_scope("turn")
  close_scope(scope, within_scope(scope, {
    loop$turn(turn)
    nothing
  }))
}

# A loop on constants alone stays in R for a while, so that its results can still be sizes.
is_worth_a_loop <- function(loop, done, few, has_computed) {
  if (!has_computed) {
    done >= 2000L && loop$count > done + 1
  } else if (is.finite(loop$count)) {
    loop$count > max(few, done + 1)
  } else {
    done >= few || length(loop$exits) > 0L
  }
}

cannot_unroll <- function(loop, done) {
  if (is.finite(loop$count)) loop$count > 20000 else done > 20000L || length(loop$exits) > 64L
}

# ---- The engine's loop ----

# Gives NULL, or the error that says why the turns after `done` cannot be one loop. Which parts of
# which variables it must carry is guessed from the turns so far, and corrected by trying.
try_engine_loop <- function(loop, done) {
  own <- list2env(list(goes_on = TRUE, fault = tracing$fault), parent = emptyenv())
  new_frame_record(own)
  may_end <- is.infinite(loop$count) || length(loop$exits) > 0L
  own_carry <- \(name, is_carried) new_carry(list(frame = own, name = name), is_carried)
  carries <- c(
    list(own_carry("goes_on", may_end), own_carry("fault", is_traced(own$fault))),
    lapply(loop$changed, guessed_carry, loop)
  )
  names(carries)[1:2] <- paste(frame_record(own)$stamp, c("goes_on", "fault"))
  attempt <- list2env(
    list(loop = loop, done = done, own = own, carries = carries, mask = tracing$mask)
  )
  for (tries in 1:32) {
    attempt$scope <- new_scope("attempt")
    outcome <- tryCatch(
      within_scope(attempt$scope, run_engine_loop(attempt)),
      ggmlR_try_again = identity, ggmlR_error_compile = identity
    )
    if (!inherits(outcome, "condition")) break
    undo_attempt(attempt)
    if (inherits(outcome, "error")) break
  }
  if (inherits(outcome, "condition")) {
    return(if (inherits(outcome, "error")) outcome else unsteady_error(loop, "a variable"))
  }
  returned <- state_of(list(frame = own, name = "returned"))
  if_else(returned$defined, exit_to(attempt$returns_to, returned$value[[1L]]), NULL)
  NULL
}

undo_attempt <- function(attempt) {
  set_states(attempt$scope$changed, lapply(attempt$scope$changed, `[[`, "before"))
  tracing$mask <- attempt$mask
  tracing$fault <- attempt$own$fault
}

try_again <- function() stop(structure(list(), class = c("ggmlR_try_again", "condition")))

# A variable with its `first` state, and for each leaf of that whether the loop carries it.
new_carry <- function(variable, is_carried = FALSE, first = state_of(variable)) {
  leaves <- list_leaves(first, is_state_list)
  is_carried <- rep_len(c(is_carried, FALSE), length(leaves)) & vapply(leaves, can_carry, NA)
  list(
    frame = variable$frame, name = variable$name, first = first, is_carried = is_carried,
    is_temporary = FALSE
  )
}

is_state_list <- function(x) is.list(x) && (!is.object(x) || has_traced(x))

can_carry <- function(x) is_numbers(x) && count_of(x) > 0

# One that began in the loop and is named nowhere else is a temporary, unless a turn reads it first.
guessed_carry <- function(variable, loop) {
  now <- list_leaves(state_of(variable), is_state_list)
  before <- list_leaves(variable$before, is_state_list)
  is_new <- !isTRUE(variable$before$defined) || is_conflict(variable$before$value)
  has_changed <- if (is_new || length(now) != length(before)) {
    vapply(now, is_traced, NA)
  } else {
    !mapply(identical, now, before)
  }
  carry <- new_carry(variable, has_changed)
  uses <- \(code) sum(all.names(code) == variable$name)
  carry$is_temporary <- is_new && identical(variable$frame, loop$frame) &&
    uses(frame_record(loop$frame)$code) == uses(loop$call)
  carry
}

carried_leaves <- function(carry, state = carry$first) {
  list_leaves(state, is_state_list)[carry$is_carried & !carry$is_temporary]
}

# The tensors for those parts of `states`, in the types that the loop carries.
carried_tensors <- function(carries, states = lapply(carries, `[[`, "first")) {
  each <- function(carry, state) {
    Map(\(x, like) tensor_of(x, mode_of(like)), carried_leaves(carry, state), carried_leaves(carry))
  }
  do.call(c, c(list(list()), unname(Map(each, carries, states))))
}

# The reverse. It sets the variables, and gives their states.
set_carried <- function(carries, tensors) {
  taken <- 0L
  lapply(carries, function(carry) {
    leaves <- list_leaves(carry$first, is_state_list)
    for (i in which(carry$is_carried & !carry$is_temporary)) {
      # The last says whether the variable is defined.
      is_flag <- i == length(leaves) || carry$name == "goes_on"
      leaves[[i]] <- traced(
        tensors[[taken <<- taken + 1L]], mode_of(leaves[[i]]), shape_attributes(leaves[[i]]),
        if (is_flag) c(0, 1)
      )
    }
    state <- if (carry$is_temporary) undefined else with_leaves(carry$first, leaves, is_state_list)
    set_state(carry, state)
    state
  })
}

run_engine_loop <- function(attempt) {
  loop <- attempt$loop
  now <- modes()
  # A gradient keeps values of every turn, so it needs a limit on them.
  is_limited <- is.infinite(loop$count) && now$taping && !now$ignores_gradients
  turns <- if (is_limited) {
    tracing$most_turns
  } else {
    min(loop$count - attempt$done, .Machine$integer.max)
  }
  carries <- attempt$carries <- lapply(attempt$carries, with_wider_types)
  step <- function(tensors, sequences, turn) {
    undo_attempt(attempt)
    given <- set_carried(carries, tensors)
    list(run_engine_turn(attempt, given, turn), list())
  }
  results <- looped(step, carried_tensors(carries), list(), turns,
    wants_turn = TRUE, ends_early = carries[[1L]]$is_carried[1L], name = "a loop"
  )
  set_carried(carries, results$carries)
  for (carry in Filter(\(carry) carry$is_temporary, carries)) {
    set_variable(
      carry$frame, carry$name,
      conflict(
        sprintf("reads %s from an earlier run of its loop; set it before the loop", carry$name)
      )
    )
  }
  tracing$mask <- attempt$mask
  tracing$fault <- attempt$own$fault
  if (is_limited) {
    tracing$has_limits <- TRUE
    problem <- "`%s` takes more than the %.0f turns that can be differentiated; use `for`"
    fail_where(
      operand_of(attempt$own$goes_on), sprintf(problem, call_text(loop$call), turns), "turns"
    )
  }
}

# Gives the next values of the carries.
run_engine_turn <- function(attempt, given, turn) {
  loop <- attempt$loop
  own <- attempt$own
  body <- new_scope("loop")
  body$own <- own
  tracing$fault <- own$fault
  outer_mask <- tracing$loop_mask
  on.exit({
    tracing$loop_mask <- outer_mask
    set_traps(attempt, FALSE)
  })
  set_traps(attempt, TRUE)
  outcome <- within_scope(body, {
    break_unless(own$goes_on)
    tracing$loop_mask <- list(tracing$mask)
    first <- traced(turn, "integer", range = c(0, min(loop$count, 2^30) - attempt$done - 1))
    run_turn(loop, arithmetic("+", first, attempt$done + 1L))
    nothing
  })
  goes_on <- if (identical(outcome, ended)) {
    FALSE
  } else if (length(body$exits) > 0L) {
    tracing$mask %||% TRUE
  } else {
    TRUE
  }
  if (identical(outcome, ended) && length(body$exits) == 0L) {
    stop(unsteady_error(loop, "its course"))
  }
  close_scope(body, outcome)
  attempt$returns_to <- body$returns_to
  if (is_traced(tracing$fault) && (is_traced(goes_on) || (goes_on && loop$count == Inf))) {
    goes_on <- both_masks(goes_on, not_mask(tracing$fault))
  }
  set_variable(own, "goes_on", goes_on)
  set_variable(own, "fault", tracing$fault)
  settled_carries(attempt, given)
}

set_traps <- function(attempt, are_set) {
  for (key in names(Filter(\(carry) carry$is_temporary || !are_set, attempt$carries))) {
    record <- frame_record(attempt$carries[[key]]$frame)
    record$traps[[attempt$carries[[key]]$name]] <- if (are_set) carry_after_all(attempt, key)
  }
}

carry_after_all <- function(attempt, key) {
  force(key)
  function() {
    attempt$carries[[key]]$is_temporary <- FALSE
    try_again()
  }
}

# If the turn has changed what the loop does not carry, the loop is tried again.
settled_carries <- function(attempt, given) {
  carries <- attempt$carries
  for (key in setdiff(names(attempt$scope$changed), names(carries))) {
    variable <- attempt$scope$changed[[key]]
    carries[[key]] <- new_carry(variable, first = given[[key]] <- variable$before)
  }
  last <- states_of(carries)
  widened <- Map(widened_carry, carries, given, last, list(attempt$loop))
  if (!identical(widened, carries)) {
    attempt$carries <- widened
    try_again()
  }
  carried_tensors(carries, last)
}

widened_carry <- function(carry, given, last, loop) {
  if (carry$is_temporary || identical(given, last)) {
    return(carry)
  }
  if (identical(given$value, nothing) || is_conflict(given$value)) {
    if (is_conflict(last$value)) usable(last$value)
    blank <- \(x) if (is_traced(x)) example_of(x) else x
    first <- list(value = with_each_leaf(last$value, blank, is_state_list), defined = FALSE)
    return(
      new_carry(
        carry, c(vapply(list_leaves(last$value, is_state_list), is_traced, NA), TRUE), first
      )
    )
  }
  outline <- \(state) with_each_leaf(state, \(leaf) NA, is_state_list)
  if (!identical(outline(given), outline(last))) stop(unsteady_error(loop, carry$name))
  first <- list_leaves(carry$first, is_state_list)
  leaves <- lapply(list(given, last), list_leaves, is_state_list)
  for (i in which(!mapply(identical, leaves[[1L]], leaves[[2L]]))) {
    first[[i]] <- widened_leaf(first[[i]], usable(leaves[[2L]][[i]])) %||%
      stop(unsteady_error(loop, carry$name))
    carry$is_carried[i] <- TRUE
  }
  carry$first <- with_leaves(carry$first, first, is_state_list)
  carry
}

# `first` in a type that also holds `last`, and with its names; NULL if their shapes differ.
widened_leaf <- function(first, last) {
  if (!can_carry(first) || !can_carry(last) || count_of(first) != count_of(last)) {
    return(NULL)
  }
  if (!identical(dims_of(first), dims_of(last)) && count_of(first) > 1) {
    return(NULL)
  }
  gains_names <- length(shape_attributes(last)) > length(shape_attributes(first))
  form <- shape_attributes(if (gains_names) last else first)
  form <- with_blanks_where_unlike(form, shape_attributes(last))
  if (!identical(form, shape_attributes(first))) first <- with_attributes(first, form)
  type <- widest_type(list(first, last))
  if (type == mode_of(first)) {
    return(first)
  }
  if (!is_traced(first)) {
    return(converted(first, type, form))
  }
  first <- with_attributes(first, form)
  first$widens_to <- type
  first
}

# That must wait until the loop's body has closed.
with_wider_types <- function(carry) {
  widen <- function(x) {
    if (is_traced(x) && !is.null(x$widens_to)) converted(x, x$widens_to, x$attributes) else x
  }
  carry$first <- with_each_leaf(carry$first, widen, is_state_list)
  carry
}

unsteady_error <- function(loop, name) {
  problem <- sprintf(
    "cannot be unrolled, and %s changes its shape; give that its full length before the loop",
    name
  )
  tryCatch(stop_compile(problem, loop$call), error = identity)
}
