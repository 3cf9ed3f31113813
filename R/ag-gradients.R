#' Clip gradients
#'
#' One very large gradient can undo a long training. Clipping limits the gradients before the
#' optimizer uses them. `clip_grad_norm()` takes all of them as one vector. If its length, the
#' *joint norm* `N`, is above `max_norm`, it multiplies them by `max_norm / (N + 1e-6)`.
#' `clip_grad_value()` limits each element by itself.
#'
#' Both change `grads`, for the listed parameters only, and not `$grad`. So pass `grads` to the
#' optimizer's `$step()`. They work member by member in an [ag_population()].
#'
#' @param params A list of tensors.
#' @param grads The result of [backward()].
#' @param max_norm The largest joint norm: a number or a 1 x 1 tensor, which may have a value for
#'   each member.
#' @param clip_value The largest magnitude of an element, in the same forms.
#' @return Invisibly, what was there before clipping: `N`, or the largest finite magnitude. Inside a
#'   [captured function][ag_capture] it is a tensor.
#' @examples
#' w <- ag_param(c(3, 4))
#' grads <- backward(with_grad_tape(ag_sum(w^2)))
#' print(clip_grad_norm(list(w), grads, 1))
#' optimizer_sgd(list(w), lr = 1)$step(grads)
#' w
#' @export
clip_grad_norm <- function(params, grads, max_norm) {
  invisible(.Call(ffi_clip_grad_norm, params, grads, max_norm))
}

#' @rdname clip_grad_norm
#' @export
clip_grad_value <- function(params, grads, clip_value) {
  check(
    is_positive(clip_value) || is_tensor(clip_value), clip_value,
    "a single positive finite number or a tensor"
  )
  before <- .Call(ffi_clip_grad_value, params, grads, clip_value)
  largest <- ag_sum(0)
  for (gradient in Filter(length, before$gradients)) {
    sizes <- ag_where(engine_op("clip_grad_value", "OP_IS_FINITE", gradient), abs(gradient), 0)
    largest <- ag_maximum(largest, ag_max(t(ag_max(sizes))))
  }
  if (!before$is_captured) largest <- as.matrix(largest)
  invisible(if (is.matrix(largest)) c(largest) else largest)
}

#' Look for bad gradients
#'
#' Finds the parameters whose gradients have `NaN`, infinite or large entries.
#'
#' @inheritParams clip_grad_norm
#' @param action What to do if there are any.
#' @param max_abs The magnitude above which an entry is large, or `NULL`.
#' @return Invisibly, a data frame with a row for each parameter and the columns `param`, `n_nan`,
#'   `n_inf`, `max_abs` and `status`.
#' @examples
#' w <- ag_param(c(0, 4))
#' grads <- backward(with_grad_tape(ag_sum(sqrt(w))))
#' print(check_grad_anomaly(list(w = w), grads, action = "silent"))
#' @export
check_grad_anomaly <- function(params, grads, action = c("warn", "stop", "silent"),
                               max_abs = NULL) {
  action <- one_of(action, c("warn", "stop", "silent"))
  check(is.null(max_abs) || is_number(max_abs), max_abs, "NULL or a single number")
  gradients <- unname(gradients_in(params, grads))
  measure <- function(f, missing) vapply(gradients, \(g) if (is.null(g)) missing else f(g), missing)
  report <- data.frame(
    param = parameter_labels(params),
    n_nan = measure(\(g) sum(is.na(g)), NA_integer_),
    n_inf = measure(\(g) sum(is.infinite(g)), NA_integer_),
    max_abs = measure(\(g) max(0, abs(g[is.finite(g)])), NA_real_)
  )
  report$status <- c("ok", "nan", "inf", "nan+inf")[1 + (report$n_nan > 0) + 2 * (report$n_inf > 0)]
  report$status[which(report$status == "ok" & report$max_abs > max_abs %||% Inf)] <- "large"
  report$status[is.na(report$status)] <- "missing"

  bad <- report[!report$status %in% c("ok", "missing"), ]
  if (nrow(bad) > 0L && action != "silent") {
    findings <- toString(paste0(bad$param, " (", bad$status, ")"))
    message <- paste("gradient anomaly detected:", findings)
    if (action == "stop") stop_argument("%s", message) else warn_engine(message, "anomaly")
  }
  invisible(report)
}

gradient_key <- function(tensor) as.character(tensor$id)

gradients_in <- function(params, grads) {
  check_parameters(params)
  is_plain <- is.environment(grads) && !is.object(grads)
  check(is_plain, grads, "the environment that backward() returns")
  lapply(params, function(parameter) {
    gradient <- grads[[gradient_key(parameter)]]
    if (!is.null(gradient)) as_plain_data(gradient, "a gradient")
  })
}

#' Check gradients against finite differences
#'
#' Compares [backward()] with central differences for each input that needs a gradient. The inputs
#' are changed in place and restored, so `fn` may also use them under other names, as a layer does.
#' The default `eps` suits the double precision of the default CPU device.
#'
#' @param fn A function of `inputs` that gives a scalar tensor.
#' @param inputs A named list of tensors.
#' @param eps How far each element is moved, up and down.
#' @param atol The largest absolute difference that passes.
#' @param verbose Whether to print both gradients.
#' @param quiet Whether to print nothing.
#' @return Whether every input passed, invisibly. One that got no gradient fails.
#' @examples
#' ag_gradcheck(function(x) ag_sum(ag_tanh(x$w)), list(w = ag_param(c(0.3, -1))))
#' @export
ag_gradcheck <- function(fn, inputs, eps = 1e-5, atol = 1e-4, verbose = FALSE, quiet = FALSE) {
  check(is.function(fn), fn, "a function")
  check(is.list(inputs), inputs, "a named list")
  check(is_positive(eps), eps, "a positive number")
  check(is_positive(atol), atol, "a positive number")
  check_each(is_flag, "TRUE or FALSE", verbose, quiet)
  say <- function(...) if (!quiet) cat("[gradcheck] ", ..., "\n", sep = "")
  verdict <- function(passes) if (passes) "PASS" else "FAIL"
  checked <- which(vapply(inputs, \(x) is_tensor(x) && x$requires_grad, NA))
  if (length(checked) == 0L) stop_argument("inputs has no tensor that needs a gradient")
  grads <- with_own_tape({
    loss <- with_grad_tape(fn(inputs))
    backward(check(is_tensor(loss), loss, "an ag_tensor", "fn(inputs)"))
  })

  all_pass <- TRUE
  for (i in checked) {
    analytic <- grads[[gradient_key(inputs[[i]])]]
    numeric <- central_differences(\() fn(inputs), inputs[[i]], eps)
    gap <- if (is.null(analytic)) NA else max(0, abs(analytic - numeric))
    all_pass <- all_pass && isTRUE(gap < atol)
    finding <- if (is.null(analytic)) "no gradient" else sprintf("largest difference %.2e", gap)
    say(parameter_labels(inputs)[i], ": ", verdict(isTRUE(gap < atol)), " (", finding, ")")
    if (verbose && !quiet) print(list(analytic = analytic, numeric = numeric))
  }
  say("overall: ", verdict(all_pass))
  invisible(all_pass)
}

central_differences <- function(loss, tensor, eps) {
  original <- slopes <- tensor$data
  on.exit(tensor$data <- original)
  loss_at <- function(i, step) {
    tensor$data <- replace(original, i, original[i] + step)
    sum(as.double(with_own_tape(loss())))
  }
  for (i in seq_along(original)) slopes[i] <- (loss_at(i, eps) - loss_at(i, -eps)) / (2 * eps)
  slopes
}
