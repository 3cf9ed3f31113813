#' Update a target network
#'
#' A *target network* is a copy that follows a trained network slowly, which keeps the training
#' stable. `ag_soft_update()` sets each parameter of `target` to
#' `tau * source + (1 - tau) * target`, in place. `ag_hard_update()` copies. Both can be recorded by
#' [ag_capture()], and leave optimizers, recordings and tapes valid.
#'
#' Parameters pair by name if both sides are fully named, else by position. If both sides are
#' models, the running statistics of batch norms are copied, whatever `tau` is. The two sides may be
#' on different devices. In a loop that is not captured, lists of parameters are quicker than
#' models, which list theirs at every call.
#'
#' @param target,source Each a model, with a function `parameters` or `params`, or a list of
#'   tensors.
#' @param tau The share of `source`, from 0 to 1. It may be a tensor, with a value for each member
#'   of a population.
#' @return `target`, invisibly.
#' @examples
#' online <- ag_linear(3, 2)
#' target <- ag_linear(3, 2)
#' ag_hard_update(target, online)
#' ag_soft_update(target, online, tau = 0.005)
#' @export
ag_soft_update <- function(target, source, tau) {
  check(
    is_share(tau) || (is_tensor(tau) && length(tau) == members_of(tau)), tau,
    "a number in [0, 1] or a 1 x 1 tensor"
  )
  is_model <- !c(.Call(ffi_are_tensors, target), .Call(ffi_are_tensors, source))
  targets <- if (is_model[1L]) model_tensors(target, "target") else target
  sources <- if (is_model[2L]) model_tensors(source, "source") else source
  sources <- paired_with(targets, sources, "parameters")
  if (identical(targets, sources)) {
    warn_of("no_effect", "target and source are the same tensors, or none; build a second model")
  }
  shares <- rep(list(tau), length(targets))
  if (all(is_model)) {
    statistics <- buffers_of(target)
    targets <- c(targets, statistics)
    sources <- c(sources, paired_with(statistics, buffers_of(source), "running statistics"))
    shares <- c(shares, rep(1, length(statistics)))
  }
  blend_into(targets, sources, shares)
  invisible(target)
}

#' @rdname ag_soft_update
#' @export
ag_hard_update <- function(target, source) ag_soft_update(target, source, 1)

# Makes each target `share * source + (1 - share) * target`, all in one launch.
blend_into <- function(targets, sources, shares) .Call(ffi_blend, targets, sources, shares)

model_tensors <- function(model, name) {
  lister <- parameter_lister(model)
  tensors <- if (!is.null(lister)) lister()
  check(.Call(ffi_are_tensors, tensors), model, "a model or a list of ag_tensors only", name)
  tensors
}

# `sources` in the order of `targets`.
paired_with <- function(targets, sources, what) {
  if (length(targets) != length(sources)) {
    stop_argument("target has %d %s, source has %d", length(targets), what, length(sources))
  }
  is_in_order <- identical(names(targets), names(sources))
  if (is_in_order || !has_all_names(targets) || !has_all_names(sources)) {
    return(sources)
  }
  at <- match(names(targets), names(sources))
  if (anyNA(at) || anyDuplicated(at)) {
    stop_argument(
      "names differ: target has %s, source %s", quoted(names(targets)), quoted(names(sources))
    )
  }
  sources[at]
}
