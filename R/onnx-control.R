# ONNX's branches and loops. Each is first tried as one of the engine's own, which needs sizes that
# stay the same. If that fails, the host reads the condition and runs the body as often as it says;
# in a recording, such a node waits.

# `expr`, or NULL if it cannot be built. A side that is never taken need not even be valid.
attempted <- function(expr) {
  node <- lowering$node
  give_up <- function(problem) {
    raise_unless_models_fault(problem)
    lowering$node <- node
    NULL
  }
  tryCatch(expr, error = give_up, warning = give_up)
}

# Evaluates `expr`, whose results count only where the tensor `runs` is not 0.
where_running <- function(runs, expr) {
  outer <- lowering$runs
  on.exit(lowering$runs <- outer)
  lowering$runs <- runs
  expr
}

flag_tensor <- function(x) value_tensor(value_reshaped(x, NULL)) != 0

one_number <- function(x) numbers_of(value_reshaped(x, NULL))

# The engine passes values in and out of a body as columns.
value_columns <- function(values) {
  lapply(values, \(x) if (x$type == "sequence") stop_unknown() else value_column(x))
}

values_like <- function(columns, values) {
  Map(\(column, x) device_value(column, x$shape, x$type), columns, values)
}

check_alike <- function(values, others) {
  form <- \(values) lapply(unname(values), \(x) list(x$shape, x$type))
  if (!identical(form(values), form(others))) stop_unknown()
}

branch_in_engine <- function(condition, yes, no) {
  side <- function(holds, body) {
    values <- NULL
    runs <- holds * (lowering$runs %||% 1)
    build <- \(...) value_columns(values <<- where_running(runs, body()))
    columns <- run_body_of_loop(build, "If", condition = list(holds))
    values_like(columns, values)
  }
  holds <- flag_tensor(condition)
  sides <- list(side(holds, yes), side(!holds, no))
  check_alike(sides[[1L]], sides[[2L]])
  chosen <- Map(ag_where, list(holds), value_columns(sides[[1L]]), value_columns(sides[[2L]]))
  values_like(chosen, sides[[1L]])
}

# ---- Loops ----

# Runs `step(turn, carries)` at most `count` times, while the loop is `going`. A step gives a list
# of values: whether to go on, the next carries, and as many as it `keeps`. The result has the last
# carries, and then what was kept, with the turns as a first axis.
iterated <- function(step, carries, count, going, keeps) {
  checked_step <- function(turn, carries) {
    made <- step(turn, carries)
    if (length(made) != 1L + length(carries) + keeps || keeps < 0L) {
      stop_argument("the outputs of its body do not match its own")
    }
    is_carry <- seq_along(made[-1L]) <= length(carries)
    list(going = made[[1L]], carries = made[-1L][is_carry], kept = made[-1L][!is_carry])
  }
  if (!is_recording()) {
    count <- as_value(one_number(count), "int64")
    going <- as_value(one_number(going), "bool")
  }
  has_turns <- !isTRUE(count$data < 1) && !isTRUE(going$data == 0)
  done <- if (has_turns) attempted(loop_in_engine(checked_step, carries, count, going, keeps))
  if (is.null(done) && is_recording()) stop_unknown()
  done %||% loop_on_host(checked_step, carries, count$data * going$data, keeps)
}

# The first carry says whether the turn counts. A GPU may take a few more after the last that does.
loop_in_engine <- function(step, carries, count, going, keeps) {
  turns <- min(count$data, .Machine$integer.max)
  is_within <- \(turn) if (is_known(count)) 1 else value_column(count) %.>% turn
  first <- flag_tensor(going) * is_within(0) * (lowering$runs %||% 1)
  kept <- NULL
  turn_of <- function(columns, sequences, turn) {
    runs <- columns[[1L]]
    number <- device_value(turn, NULL, "int64")
    made <- where_running(runs, step(number, values_like(columns[-1L], carries)))
    check_alike(made$carries, carries)
    # What is kept has the number of turns as a size.
    is_counted <- is_known(count) && is_known(going) && isTRUE(made$going$data != 0)
    if (keeps > 0L && !is_counted) stop_unknown()
    kept <<- lapply(made$kept, \(x) list(shape = checked_shape(c(turns, x$shape)), type = x$type))
    goes_on <- runs * flag_tensor(made$going) * is_within(turn %.+% 1)
    carried <- Map(\(new, old) ag_where(runs, new, old), value_columns(made$carries), columns[-1L])
    list(c(goes_on, carried), value_columns(made$kept))
  }
  done <- looped(turn_of, c(first, value_columns(carries)), list(), turns,
    wants_turn = TRUE, ends_early = keeps == 0L, name = "Loop"
  )
  if (isTRUE(count$data > turns)) {
    insist(device_value(done$carries[[1L]], NULL, "bool"), \(x) x == 0, "the loop does not end")
  }
  c(values_like(done$carries[-1L], carries), values_like(done$kept, kept))
}

loop_on_host <- function(step, carries, count, keeps) {
  kept <- list()
  turn <- 0
  while (turn < count) {
    made <- step(as_value(turn, "int64"), carries)
    carries <- made$carries
    turn <- turn + 1
    if (keeps > 0L) kept[[turn]] <- made$kept
    if (one_number(made$going) == 0) break
  }
  if (turn == 0 && keeps > 0L) {
    return(c(carries, kept_of_no_turn(step, carries, keeps)))
  }
  c(carries, lapply(seq_len(keeps), \(at) value_stacked(lapply(kept, `[[`, at), 1L)))
}

# A turn that does not count still shows the shapes, unless it fails for want of data.
kept_of_no_turn <- function(step, carries, keeps) {
  made <- attempted(where_running(0, step(as_value(0, "int64"), carries)))
  lapply(made$kept %||% rep(c(as_value(0)), keeps), \(x) host_value(NULL, c(0, x$shape), x$type))
}

scan_operator <- function(..., body, num_scan_inputs, scan_input_axes = 0,
                          scan_input_directions = 0, scan_output_axes = 0,
                          scan_output_directions = 0, opset, outputs) {
  if (opset < 9) stop_argument("its form before opset 9 is not supported")
  check(num_scan_inputs %in% seq_len(...length()), num_scan_inputs, "from 1 to the inputs' number")
  is_state <- seq_len(...length()) <= ...length() - num_scan_inputs
  inputs <- Map(list(...)[!is_state], scan_input_axes, f = function(x, axis) {
    axis <- axis_in(axis, rank_of(x))
    value_permuted(x, c(axis, seq_along(x$shape)[-axis]))
  })
  reversed <- \(x, is_reversed) if (is_reversed) value_flipped(x, 1L) else x
  inputs <- Map(reversed, inputs, scan_input_directions)
  count <- unique(vapply(inputs, \(x) x$shape[1L], 0))
  if (length(count) > 1L) stop_shape("its inputs disagree on the turns: %s", toString(count))
  always <- as_value(1, "bool")
  step <- \(turn, states) c(always, body(c(states, lapply(inputs, value_gathered, 1L, turn))))
  keeps <- outputs - sum(is_state)
  done <- iterated(step, list(...)[is_state], as_value(count, "int64"), always, keeps)
  kept <- Map(reversed, utils::tail(done, keeps), rep_len(scan_output_directions, keeps))
  kept <- Map(kept, rep_len(scan_output_axes, keeps), f = function(x, axis) {
    value_permuted(x, append(seq_along(x$shape)[-1L], 1L, axis_in(axis, rank_of(x)) - 1L))
  })
  c(done[seq_len(sum(is_state))], kept)
}

control_operators <- list(
  If = function(condition, then_branch, else_branch) {
    is_open <- is_recording() && !is_known(condition)
    done <- if (is_open) attempted(branch_in_engine(condition, then_branch, else_branch))
    done %||% if (one_number(condition) != 0) then_branch() else else_branch()
  },
  Loop = function(count = NULL, going = NULL, ..., body, outputs) {
    always <- as_value(1, "bool")
    step <- \(turn, carries) body(c(turn, always, carries))
    count <- count %||% as_value(2^63, "int64")
    iterated(step, list(...), count, going %||% always, outputs - ...length())
  },
  Scan = scan_operator
)
