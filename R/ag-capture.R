#' Record a function once and replay it
#'
#' On the fast CPU and on a GPU, a captured function runs `fn` once for each set of argument names
#' and shapes, compiles what it did, and afterwards replays that in one call into the engine, with
#' no R code of `fn`. On the default CPU device it calls `fn` afresh each time.
#'
#' `ag_capture()` records whatever `fn` does. `ag_capture_step()` makes a training step of a loss:
#' it runs `fn` on a tape, differentiates, clips if asked, and updates. `ag_capture_repeat()` runs a
#' function `n` times without returning to R, and gives what `n` calls would. It can be interrupted.
#'
#' @section Training inside a capture:
#' `fn` may open tapes, and call [backward()], [clip_grad_norm()], [clip_grad_value()], any
#' optimizers' `$step()` and [ag_soft_update()], any number of times. It may keep state with
#' `x$data <- tensor` and [ag_set_rows()], and draw with [ag_key()].
#'
#' Gradients stay inside: each call starts with none, and leaves every `$grad` as it was.
#' `clip_grad_norm()` gives its norm as a tensor there. If that is not finite, no step after a
#' clipping is applied from then on, and the call fails.
#'
#' @section What a recording keeps:
#' A replay sees its new arguments, and the current values of parameters, buffers, the tensors in
#' `params`, the optimizer's fields, and the layers' `$training`. Dropout and [ag_key()] draw
#' anew. Plain numbers given to ops and R's control flow are fixed when it is recorded. What would
#' be frozen wrongly is refused with the words "outside the graph": reading a value, R matrices and
#' vectors, unlisted constants, and R's random numbers. Assignments to R's variables and to fields
#' such as `optimizer$lr` happen only while it is recorded: make them, and call [ag_train()] and
#' [ag_eval()], between calls.
#'
#' A switch of device releases every recording; the next call records again. So does a function
#' that was saved or sent to a [worker][clusters].
#'
#' @param fn A function of tensors. For `ag_capture()` it gives a tensor, a named list of tensors,
#'   or `NULL` if it only writes. For `ag_capture_step()` it gives the scalar
#'   loss, or a named list with an element `loss`.
#' @param params The tensors and buffers that `fn` reaches by closure. Only constants need listing.
#' @param optimizer Any optimizer.
#' @param max_grad_norm The limit on the gradients' joint norm, or `NULL`. With a limit, a norm that
#'   is not finite is an error that leaves the weights and the optimizer as they were.
#' @param f A captured function.
#' @param n How many times to run `f`, which must return `NULL`.
#' @param ... Its arguments, the same for each run.
#' @return A function that takes numeric data as named arguments, and gives what `fn` gives, as
#'   matrices. A step's values are from before its update, and the names and shapes of its arguments
#'   are fixed by its first call. With `max_grad_norm` it gives a list that ends with `grad_norm`.
#'
#'   `ag_capture_set()` changes that limit and `ag_capture_free()` releases the recordings; both
#'   give `f` invisibly.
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
  capture <- if (inherits(f, "ag_captured")) environment(f)
  is_forward <- !is.null(capture) && is.null(capture$optimizer)
  check(is_forward, f, "a function returned by ag_capture()")
  check(is_positive(n) && n == trunc(n) && n < 2^53, n, "a positive whole number")
  inputs <- checked_inputs(capture, list(...))
  while (n > 0) {
    if (modes()$fast) {
      n <- n - replayed(capture, inputs, \() .Call(ffi_repeat, capture$recordings, inputs, n))
    } else {
      if (!is.null(call_afresh(capture, inputs)) && n > 1) stop_unrepeatable()
      n <- n - 1
    }
  }
  invisible()
}

stop_unrepeatable <- function(...) {
  stop_argument("only a function that returns NULL can be repeated: its results would be lost")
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
  drop_recordings(environment(f), ls(attr(f, "captures")))
  invisible(f)
}

check_norm_limit <- function(max_grad_norm) {
  check(is_positive(max_grad_norm), max_grad_norm, "a single positive finite number")
}

# This call's frame is the capture's state; the functions below get it as `capture`.
new_capture <- function(fn, params, optimizer, max_grad_norm, fixes_shapes = !is.null(optimizer)) {
  check(is.function(fn), fn, "a function")
  is_listable <- function(x) is_tensor(x) || inherits(x, "ag_buffer")
  are_listable <- is.null(params) || (is.list(params) && all(vapply(params, is_listable, NA)))
  check(are_listable, params, "a list of ag_tensors or ag_buffers")
  force(optimizer)
  force(max_grad_norm)
  force(fixes_shapes)
  uses_search_path <- is_attached() && identical(topenv(environment(fn)), globalenv())
  capture <- environment()
  captures <- new.env(parent = emptyenv()) # the recordings by name; `recordings` lists them for C
  recordings <- list()
  replay <- function(...) {
    result <- .Call(ffi_replay, recordings, list(...), optimizer, max_grad_norm)
    if (is.logical(result)) result <- call_unrecorded(capture, list(...))
    if (is.null(result)) invisible() else result
  }
  structure(replay, class = c("ag_captured", "function"), captures = captures)
}

drop_recordings <- function(capture, names) {
  for (name in names) .Call(ffi_record_free, capture$captures[[name]])
  rm(list = names, envir = capture$captures)
  capture$recordings <- as.list(capture$captures)
}

checked_inputs <- function(capture, inputs) {
  needs_none <- length(inputs) == 0L && is.null(formals(capture$fn))
  if (!needs_none && (!has_all_names(inputs) || anyDuplicated(names(inputs)))) {
    stop_argument("a captured function takes one or more named arguments, each name once")
  }
  if (modes()$recording) {
    stop_engine("a captured function runs outside the graph that is being recorded", "capture")
  }
  Map(as_argument, inputs, names(inputs))
}

# Plain data stays as it is: its tensor knows whether it was logical, and whether it was a vector.
as_argument <- function(x, name) {
  if (is_numeric_data(x) && !is.object(x) && length(dim(x)) <= 3L) {
    return(x)
  }
  values <- as_plain_data(x, name)
  if (is_logical(x)) values == 1 else values
}

argument_shapes <- function(inputs) {
  lapply(inputs, \(x) if (length(dim(x)) < 2L) c(length(x), 1L) else as.vector(dim(x)))
}

# The default CPU device's way to call a captured function.
call_afresh <- function(capture, inputs) {
  outputs <- lapply(run_body(capture, lapply(inputs, ag_tensor)), as.matrix)
  if (!is.null(names(outputs))) outputs else if (length(outputs) > 0L) outputs[[1L]]
}

call_unrecorded <- function(capture, inputs) {
  inputs <- checked_inputs(capture, inputs)
  shapes <- argument_shapes(inputs)
  if (!is.null(capture$fixed_shapes) && !identical(shapes, capture$fixed_shapes)) {
    stop_shape(
      "a step's argument names, order and shapes are fixed by its first call: expected %s, got %s",
      signature_text(capture$fixed_shapes), signature_text(shapes)
    )
  }
  replay <- function() {
    .Call(ffi_replay, capture$recordings, inputs, capture$optimizer, capture$max_grad_norm)
  }
  result <- if (modes()$fast) replayed(capture, inputs, replay) else call_afresh(capture, inputs)
  if (capture$fixes_shapes) capture$fixed_shapes <- shapes
  result
}

# The value of `run()`, which is FALSE until the capture has a recording that fits.
replayed <- function(capture, inputs, run) {
  if (isFALSE(result <- run())) {
    record(capture, inputs)
    result <- run()
  }
  if (isFALSE(result)) {
    stop_engine(paste(
      "fn changes a setting after using it, such as a layer's mode with ag_train() or ag_eval().",
      "That happens outside the graph, so a replay would not repeat it; change it between calls"
    ), "capture")
  }
  result
}

signature_text <- function(shapes) {
  if (length(shapes) == 0L) {
    return("no arguments")
  }
  toString(paste0(names(shapes), " [", vapply(shapes, paste, "", collapse = "x"), "]"))
}

record <- function(capture, inputs) {
  signature <- signature_text(argument_shapes(inputs))
  known <- as.character(names(capture$recordings))
  # Recordings for the same shapes differ in a mode or a layer's field, which may never come back.
  are_variants <- startsWith(known, signature)
  is_dropped <- is.na(recording_costs(capture)[1L, ]) | (are_variants & sum(are_variants) >= 8L)
  drop_recordings(capture, known[is_dropped])
  seed <- globalenv()$.Random.seed
  begun <- NULL
  on.exit(if (!is.null(begun)) .Call(ffi_record_free, begun$recording))
  begun <- .Call(ffi_record_begin, inputs, capture$params)
  outputs <- run_body(capture, stats::setNames(begun$tensors, names(inputs)))
  if (!identical(seed, globalenv()$.Random.seed)) {
    stop_engine(paste(
      "fn draws random numbers outside the graph, so every replay would get the same ones;",
      "use key = ag_key(), or pass them as an argument"
    ), "capture")
  }
  .Call(ffi_record_finish, begun$recording, outputs)
  name <- utils::tail(make.unique(c(ls(capture$captures), signature), sep = " #"), 1L)
  capture$captures[[name]] <- begun$recording
  capture$recordings <- as.list(capture$captures)
  begun <- NULL
}

# What a call does, whether it is recorded or run. It gives a list of tensors, which has no names if
# the call gives one matrix or nothing.
run_body <- function(capture, tensors) {
  if (isTRUE(capture$uses_search_path)) attach_package()
  body <- if (is.null(capture$optimizer)) run_forward else run_step
  with_own_tape(body(capture, tensors))
}

# By name, so that an error's call shows the arguments' names and not their addresses.
call_fn <- function(capture, tensors) {
  arguments <- sapply(names(tensors), as.name, simplify = FALSE)
  eval(as.call(c(capture$fn, arguments)), tensors, emptyenv())
}

as_outputs <- function(value) {
  if (is_tensor(value)) {
    return(list(value))
  }
  if (!is.list(value) || length(value) == 0L || !all(vapply(value, is_tensor, NA))) {
    stop_argument("fn must return an ag_tensor or a named list of them, not %s", describe(value))
  }
  if (!has_all_names(value)) stop_argument("the list that fn returns must be fully named")
  value
}

run_forward <- function(capture, tensors) {
  writes <- modes()$writes
  value <- call_fn(capture, tensors)
  if (!is.null(value)) {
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
  clips <- !is.null(capture$max_grad_norm)
  if (clips && "grad_norm" %in% names(outputs)) {
    stop_argument("fn may not return an element grad_norm: the step adds its own")
  }
  # A parameter that is returned must show its value from before the update.
  outputs <- lapply(outputs, \(x) if (is.null(x$grad_fn)) ag_detach(x) else x)
  norm <- .Call(ffi_train_step, loss, capture$optimizer, capture$max_grad_norm)
  if (clips && is.null(names(outputs))) names(outputs) <- "loss"
  outputs$grad_norm <- norm
  outputs
}
