#' Record a function once and replay it
#'
#' With small tensors, R's own calls take longer than the arithmetic. A *captured* function avoids
#' them. It runs `fn` once and compiles the ops that it did, which makes a *recording*. Later calls
#' *replay* the recording on new data, and run none of the R code of `fn`. A replay gives what a
#' fresh call would, or an error that says why it cannot.
#'
#' Only the fast CPU and a GPU record: see [ag_device()]. The default CPU calls `fn` afresh each
#' time, which is the place to debug it.
#'
#' * `ag_capture()` records whatever `fn` does.
#' * `ag_capture_step()` makes a whole training step from a function that gives a loss. The step
#'   computes the gradients, clips them if asked, and lets the optimizer update.
#' * `ag_capture_repeat()` runs a captured function `n` times, and can be interrupted. If the
#'   function gives `NULL`, the engine does many runs without going back to R.
#'
#' @section What `fn` may do:
#' It may open tapes, and call [backward()], [clip_grad_norm()], [clip_grad_value()],
#' [ag_soft_update()], and the `$step()` of optimizers and schedulers, any number of times. It may
#' keep state with `x$data <- value`, [ag_set_rows()] and an [ag_replay_buffer()], and draw with
#' [ag_key()]. It may loop with [ag_scan()] and branch with [ag_when()]. It may call captured
#' functions and `ag_capture_repeat()`, whose results have no gradient.
#'
#' Gradients stay inside: each call starts with none, and leaves every `$grad` as it was.
#' `clip_grad_norm()` gives its norm as a tensor there.
#'
#' @section When it records again:
#' A replay sees its new arguments, the current values of parameters, buffers and the tensors in
#' `params`, and an optimizer's settings. Everything else that `fn` read from R is a constant of the
#' recording: numbers, matrices, layers and their fields. If one has changed, or an argument has
#' another shape, the call records again. That takes milliseconds, so a function that does it on
#' most calls gives a warning that names the cause. Pass such a value as an argument.
#'
#' Three things are errors, because a replay could not repeat them. Their messages say "outside the
#' graph", which means outside the recording:
#' * reading a tensor's value, as with `as.numeric()`;
#' * using an [ag_tensor()] from outside `fn` that `params` does not list;
#' * R's own random numbers, such as `runif()`.
#'
#' An assignment to a variable outside `fn` happens only while it is recorded, and gives a warning.
#'
#' A switch of device releases every recording. A function that was saved or sent to a
#' [worker][clusters] records again too.
#'
#' @section Errors in a replay:
#' As in code that is not captured, it is an error if a class label or an embedding's index is out
#' of range, or if a gradients' norm is not finite. The replay writes nothing from that point on, so
#' you can examine the state that caused it.
#'
#' [ag_gather()], [ag_get_rows()] and [ag_set_rows()] are different: they use the nearest valid
#' index. They warn of that once, if the index came from an argument. To find where a NaN starts,
#' see `check` in [ag_graph_mode()].
#'
#' @param fn A function of tensors. For `ag_capture()` it gives a tensor, a named list of tensors,
#'   or `NULL` if it only writes. For `ag_capture_step()` it gives the scalar loss, or a named list
#'   with an element `loss`.
#' @param params A list of the tensors that `fn` uses from outside itself. Only those from
#'   [ag_tensor()] need listing; parameters and buffers are found.
#' @param optimizer An optimizer, such as [optimizer_adam()].
#' @param max_grad_norm The limit on the gradients' joint norm, as a number or a tensor, or `NULL`.
#'   With a limit, a norm that is not finite is an error that leaves the weights and the optimizer
#'   as they were. A member of a population skips its step instead, with a warning.
#' @param f A captured function.
#' @param n How many times to run `f`.
#' @param ... Its arguments, the same for each run.
#' @return A function that takes numeric data, by name or by position, and gives what `fn` gives, as
#'   matrices. A step gives the values from before its update; with `max_grad_norm`, as a list that
#'   ends with `grad_norm`. Its first call fixes the names and shapes of its arguments.
#'
#'   `ag_capture_repeat()` gives the results of all runs, side by side. `ag_capture_set()` changes
#'   the limit and `ag_capture_free()` releases the recordings; both give `f` invisibly.
#' @examples
#' old <- ag_device("cpu", fast = TRUE)
#' net <- ag_sequential(ag_linear(1, 16, "tanh"), ag_linear(16, 1))
#' step <- ag_capture_step(
#'   function(x, y) ag_mse_loss(net$forward(x), y),
#'   optimizer = optimizer_adam(net$parameters(), lr = 0.01)
#' )
#' x <- matrix(seq(-2, 2, length.out = 64), 1)
#' for (i in 1:1000) loss <- step(x = x, y = sin(x))
#' ag_capture(net$forward)(x = pi / 2)
#' ag_device(old)
#' @export
ag_capture <- function(fn, params = NULL) new_capture(fn, params, NULL, NULL)

#' @rdname ag_capture
#' @export
ag_capture_step <- function(fn, params = NULL, optimizer, max_grad_norm = NULL) {
  if (missing(optimizer)) optimizer <- NULL
  check(is_optimizer(optimizer), optimizer, "an optimizer, such as optimizer_adam() gives")
  if (!is.null(max_grad_norm)) check_norm_limit(max_grad_norm)
  new_capture(fn, params, optimizer, max_grad_norm)
}

#' @rdname ag_capture
#' @export
ag_capture_repeat <- function(f, n, ...) {
  check(inherits(f, "ag_captured"), f, "a function returned by ag_capture() or ag_capture_step()")
  check(is_positive(n) && n == trunc(n) && n < 2^53, n, "a positive whole number")
  capture <- environment(f)
  inputs <- checked_inputs(capture, list(...))
  result <- if (is_recording()) {
    step <- \(...) list(list(), call_inline(capture, inputs))
    as_result(looped(step, list(), list(), n, name = "ag_capture_repeat")$kept)
  } else {
    repeat_calls(f, n, inputs)
  }
  if (is.null(result)) invisible() else result
}

# A recording without results is repeated by the engine. Otherwise each run is a call.
repeat_calls <- function(f, n, inputs) {
  capture <- environment(f)
  results <- list()
  while (n > 0) {
    engine_runs <- \() .Call(ffi_repeat, capture$recordings, inputs, n)
    is_silent <- length(results) == 0L && is.null(capture$optimizer)
    done <- if (is_silent && modes()$fast) replayed(capture, inputs, engine_runs) else 0
    if (done == 0 && !is.null(result <- do.call(f, inputs))) {
      results[[length(results) + 1L]] <- result
    }
    n <- n - max(done, 1)
  }
  if (length(results) == 0L) {
    NULL
  } else if (is.list(results[[1L]])) {
    runs_of <- \(name) runs_side_by_side(lapply(results, `[[`, name))
    sapply(names(results[[1L]]), runs_of, simplify = FALSE)
  } else {
    runs_side_by_side(results)
  }
}

runs_side_by_side <- function(matrices) {
  sizes <- c(dim(matrices[[1L]]), 1L)[1:3]
  runs <- aperm(array(unlist(matrices), c(sizes, length(matrices))), c(1L, 2L, 4L, 3L))
  array(runs, c(sizes[1L], sizes[2L] * length(matrices), if (sizes[3L] != 1L) sizes[3L]))
}

#' @rdname ag_capture
#' @export
ag_capture_set <- function(f, max_grad_norm) {
  capture <- if (inherits(f, "ag_captured")) environment(f)
  if (is.null(capture$optimizer)) stop_argument("f is not a function from ag_capture_step()")
  if (!missing(max_grad_norm)) {
    if (is.null(capture$max_grad_norm)) stop_argument("f was made without max_grad_norm")
    capture$max_grad_norm <- check_norm_limit(max_grad_norm)
  }
  invisible(f)
}

#' @rdname ag_capture
#' @export
ag_capture_free <- function(f) {
  if (!inherits(f, "ag_captured")) stop_argument("f is not a captured function: %s", describe(f))
  drop_recordings(environment(f), seq_along(environment(f)$recordings))
  invisible(f)
}

check_norm_limit <- function(max_grad_norm) {
  is_fit <- is_positive(max_grad_norm) || is_tensor(max_grad_norm)
  check(is_fit, max_grad_norm, "a single positive finite number or a tensor")
}

# This call's frame is the capture's state; the functions below get it as `capture`. One that is not
# `public` is the package's own, whose callers need matrices.
new_capture <- function(fn, params, optimizer, max_grad_norm, public = TRUE) {
  check(is.function(fn), fn, "a function")
  is_listable <- function(x) is_tensor(x) || inherits(x, "ag_buffer")
  are_listable <- is.null(params) || (is.list(params) && all(vapply(params, is_listable, NA)))
  check(are_listable, params, "a list of ag_tensors or ag_buffers")
  force(max_grad_norm)
  fixes_shapes <- public & !is.null(optimizer)
  uses_search_path <- is_attached() && identical(topenv(environment(fn)), globalenv())
  capture <- environment()
  captures <- new.env(parent = emptyenv()) # the recordings by name
  recordings <- list() # the same, oldest first
  # Other methods are stubs, but here one would cost a tenth of a short replay. This code is
  # therefore saved with the function, and may use only names that later releases keep, as
  # R/stable-entry.R explains.
  replay <- function(...) {
    result <- .Call(ffi_call_recording, recordings, list(...), optimizer)
    if (is.logical(result)) result <- object_methods$capture$call(capture, list(...))
    if (is.null(result)) invisible() else result
  }
  structure(replay, class = c("ag_captured", "function"), captures = captures)
}

own_capture <- function(fn, params = NULL, optimizer = NULL, max_grad_norm = NULL) {
  new_capture(fn, params, optimizer, max_grad_norm, public = FALSE)
}

drop_recordings <- function(capture, positions) {
  if (length(positions) > 0L) {
    for (recording in capture$recordings[positions]) .Call(ffi_record_free, recording)
    rm(list = names(capture$recordings)[positions], envir = capture$captures)
    capture$recordings <- capture$recordings[-positions]
  }
}

checked_inputs <- function(capture, inputs) {
  given <- names(inputs)[nzchar(names(inputs))]
  if (anyDuplicated(given) || (length(inputs) == 0L && needs_arguments(capture$fn))) {
    stop_argument("a captured function takes fn's positional or named arguments, each name once")
  }
  if (!is_recording()) {
    return(stats::setNames(Map(as_argument, inputs, input_labels(capture, inputs)), names(inputs)))
  }
  if (isFALSE(capture$public)) {
    stop_engine(
      "a model or graph runs outside the graph that is being recorded; see ggml_as_layer()",
      "capture"
    )
  }
  as_input <- \(x, name) if (is_tensor(x)) x else ag_tensor(as_argument(x, name))
  stats::setNames(Map(as_input, inputs, input_labels(capture, inputs)), names(inputs))
}

needs_arguments <- function(fn) {
  defaults <- as.list(formals(args(fn)))
  any(names(defaults) != "..." & vapply(defaults, \(default) identical(deparse(default), ""), NA))
}

# The name of the argument of `fn` that each input is, or its position.
input_labels <- function(capture, inputs) {
  labels <- names(inputs) %||% character(length(inputs))
  if (all(nzchar(labels))) {
    return(labels)
  }
  free <- setdiff(names(formals(args(capture$fn))), labels)
  free <- free[cumsum(free == "...") == 0L]
  unnamed <- which(!nzchar(labels))
  free <- free[seq_along(unnamed)]
  replace(labels, unnamed, ifelse(is.na(free), paste("argument", unnamed), free))
}

# Plain data stays as it is: its tensor knows whether it was logical, and whether it was a vector.
as_argument <- function(x, name) {
  if (is_numeric_data(x) && !is.object(x) && length(dim(x)) <= 3L) {
    return(x)
  }
  values <- as_plain_data(x, name)
  if (is_logical(x)) values == 1 else values
}

argument_shapes <- function(capture, inputs) {
  shapes <- lapply(inputs, \(x) if (length(dim(x)) < 2L) c(length(x), 1L) else as.vector(dim(x)))
  stats::setNames(shapes, if (length(inputs) > 0L) input_labels(capture, inputs))
}

# A list of results as the caller gets it.
as_result <- function(outputs) {
  if (!is.null(names(outputs)) && length(outputs) > 0L) {
    outputs
  } else if (length(outputs) > 0L) {
    outputs[[1L]]
  }
}

# The default CPU device's way to call a captured function.
call_afresh <- function(capture, inputs) {
  as_result(lapply(run_body(capture, lapply(inputs, ag_tensor)), as.matrix))
}

# Inside a recording, its ops join that. No gradient passes, since a call gives plain matrices.
call_inline <- function(capture, tensors) {
  .Call(ffi_admit, capture$params)
  lapply(run_body(capture, lapply(tensors, ag_detach)), ag_detach)
}

call_unrecorded <- function(capture, inputs) {
  inputs <- checked_inputs(capture, inputs)
  if (is_recording()) {
    return(as_result(call_inline(capture, inputs)))
  }
  shapes <- argument_shapes(capture, inputs)
  if (!is.null(capture$fixed_shapes) && !identical(shapes, capture$fixed_shapes)) {
    stop_shape(
      "a step's argument names, order and shapes are fixed by its first call: expected %s, got %s",
      signature_text(capture$fixed_shapes), signature_text(shapes)
    )
  }
  replay <- \() .Call(ffi_call_recording, capture$recordings, inputs, capture$optimizer)
  result <- if (modes()$fast) replayed(capture, inputs, replay) else call_afresh(capture, inputs)
  if (capture$fixes_shapes) capture$fixed_shapes <- shapes
  result
}

capture_methods <- list(call = call_unrecorded)

# The value of `run()`, which is FALSE until the capture has a recording that fits.
replayed <- function(capture, inputs, run) {
  if (isFALSE(result <- run())) {
    record(capture, inputs)
    result <- run()
  }
  if (isFALSE(result)) stop_changed_setting()
  result
}

signature_text <- function(shapes) {
  if (length(shapes) == 0L) {
    return("no arguments")
  }
  toString(paste0(names(shapes), " [", vapply(shapes, paste, "", collapse = "x"), "]"))
}

# Recordings for the same shapes differ in something that `fn` read, which may never come back.
most_variants <- 8L

record <- function(capture, inputs) {
  known <- .Call(ffi_survey, capture$recordings, inputs)
  warn_of_changes(capture, known)
  oldest <- utils::head(which(known$fits), 1L - most_variants)
  drop_recordings(capture, c(which(!known$is_current), oldest))
  outermost$depth <- sys.nframe()
  body <- function(tensors) {
    without_draws(run_body(capture, tensors), "fn", "so every replay would get the same ones")
  }
  built <- .Call(ffi_record, body, inputs, capture$params, environment())
  if (report_assignments(built[[2L]], "fn", warns = is.null(capture$has_warned_of_assigning))) {
    capture$has_warned_of_assigning <- TRUE
  }
  signature <- substr(signature_text(argument_shapes(capture, inputs)), 1L, 500L)
  name <- signature
  count <- 0L
  while (!is.null(capture$captures[[name]])) name <- paste0(signature, " #", count <- count + 1L)
  capture$captures[[name]] <- capture$recordings[[name]] <- built[[1L]]
}

warn_of_changes <- function(capture, known) {
  calls <- known$calls[known$fits]
  change <- utils::tail(known$change[known$fits], 1L)
  is_frequent <- length(calls) >= 4L && mean(calls) < 2 && !is.null(change[[1L]])
  if (is_frequent && is.null(capture$has_warned_of_changes)) {
    capture$has_warned_of_changes <- TRUE
    warn_of("recorded_again", paste(
      "a captured function is recorded again on most calls, which is slow, because %s keeps",
      "changing; pass it as an argument, or keep it in a tensor"
    ), deparse1(change[[1L]]))
  }
}

# What a call does, whether it is recorded or run. It gives a list of tensors, which has no names if
# the call gives one matrix or nothing.
run_body <- function(capture, tensors) {
  if (isTRUE(capture$uses_search_path)) attach_package()
  watch(capture$fn)
  body <- if (is.null(capture$optimizer)) run_forward else run_step
  with_own_tape(body(capture, tensors))
}

# By name, so that an error's call shows the arguments' names and not their addresses.
call_fn <- function(capture, tensors) {
  labels <- make.unique(input_labels(capture, tensors))
  arguments <- stats::setNames(lapply(labels, as.name), names(tensors))
  eval(as.call(c(capture$fn, arguments)), stats::setNames(tensors, labels), emptyenv())
}

# On the default device, `fn` gets plain data from what gives tensors in a recording.
as_outputs <- function(value) {
  is_output <- \(x) is_tensor(x) || is_numeric_data(x)
  if (is_output(value)) {
    return(list(as_tensor(value)))
  }
  if (!is.list(value) || length(value) == 0L || !all(vapply(value, is_output, NA))) {
    stop_argument("fn must return an ag_tensor or a named list of them, not %s", describe(value))
  }
  if (!has_all_names(value)) stop_argument("the list that fn returns must be fully named")
  lapply(value, as_tensor)
}

run_forward <- function(capture, tensors) {
  writes <- modes()$writes
  value <- call_fn(capture, tensors)
  is_written_to <- inherits(value, c("ag_buffer", "ag_replay_buffer", "ag_per_sampler"))
  if (!is.null(value) && !is_written_to) {
    return(as_outputs(value))
  }
  if (modes()$writes == writes) stop_argument("fn returned NULL and wrote nothing")
  list()
}

run_step <- function(capture, tensors) {
  value <- with_grad_tape(call_fn(capture, tensors))
  loss <- if (is.list(value)) value[["loss"]] else value
  if (!is_tensor(loss) || length(loss) != members_of(loss)) {
    stop_argument("fn must return the loss, a scalar ag_tensor, or a list with an element `loss`")
  }
  outputs <- as_outputs(value)
  clips <- !is.null(peek(capture, "max_grad_norm"))
  if (clips && "grad_norm" %in% names(outputs)) {
    stop_argument("fn may not return an element grad_norm: the step adds its own")
  }
  # A parameter that is returned must show its value from before the update.
  outputs <- lapply(outputs, \(x) if (is.null(x$grad_fn)) ag_detach(x) else x)
  norm <- .Call(ffi_train_step, loss, capture$optimizer, capture)
  if (clips && is.null(names(outputs))) names(outputs) <- "loss"
  outputs$grad_norm <- norm
  outputs
}
