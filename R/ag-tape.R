#' Record ops and compute gradients
#'
#' To differentiate a computation, ggmlR must know which ops it did. `with_grad_tape()` evaluates
#' `expr` and notes its ops on a *tape*. `backward()` then goes through the tape from the loss, and
#' adds each leaf's gradient to its `$grad`. A *leaf* is a tensor that needs a gradient and that no
#' op on the tape made, such as an [ag_param()].
#'
#' A tape lasts until the next one begins, or until an optimizer's `$zero_grad()`. It keeps the
#' values that it saw, even if they are overwritten. Inside another tape, `with_grad_tape()` adds to
#' that one, and nothing drops it.
#'
#' `with_no_grad()` evaluates `expr` without noting its ops, so its results need no gradient.
#'
#' `ag_gradients()` gives gradients as tensors, for any tensors on the tape, and leaves `$grad`
#' alone. If it is called inside `with_grad_tape()`, its results can be differentiated again.
#'
#' @param expr Code to evaluate. Its assignments are made in the caller's frame.
#' @param loss A `[1, 1]` tensor.
#' @param wrt What to differentiate by: a tensor or a list of them, which must need a gradient.
#' @return `with_grad_tape()` and `with_no_grad()` give the value of `expr`. `backward()` invisibly
#'   gives an environment with this call's gradient of each leaf `x` under `as.character(x$id)`. The
#'   entries are matrices that are fetched from their device when first read; they may be replaced.
#'   `ag_gradients()` gives a tensor or list like `wrt`, with zeros for those that the loss does not
#'   depend on.
#' @examples
#' w <- ag_param(c(1, 2))
#' with_grad_tape({
#'   slope <- ag_gradients(sum(w^3), w)
#'   penalty <- sum(slope^2)
#' })
#' backward(penalty)
#' ag_grad(w)
#' @export
with_grad_tape <- function(expr) .External2(ffi_with_tape, TRUE)

#' @rdname with_grad_tape
#' @export
with_no_grad <- function(expr) .External2(ffi_with_tape, FALSE)

#' @rdname with_grad_tape
#' @export
backward <- function(loss) invisible(.Call(ffi_backward, loss))

#' @rdname with_grad_tape
#' @export
ag_gradients <- function(loss, wrt) {
  if (is_tensor(wrt)) {
    return(ag_gradients(loss, list(wrt))[[1L]])
  }
  are_tensors <- is.list(wrt) && length(wrt) > 0L && all(vapply(wrt, is_tensor, NA))
  check(are_tensors, wrt, "an ag_tensor or a list of them")
  is_constant <- !vapply(wrt, \(x) x$requires_grad, NA)
  if (any(is_constant)) {
    label <- parameter_labels(wrt)[is_constant][1L]
    stop_argument("wrt %s needs no gradient; set its $requires_grad before it is used", label)
  }
  stats::setNames(.Call(ffi_gradients, loss, wrt), names(wrt))
}

#' What the tape holds
#'
#' Says how much memory the present [tape][with_grad_tape] keeps for the gradients, and for which
#' ops.
#'
#' @param top How many ops to list.
#' @param quiet Whether to print nothing.
#' @return Invisibly a list: the number of `nodes`; `bytes_total`, which is the sum of
#'   `bytes_snapshots` (the ops' results), `bytes_fields` (what an [ag_function()] saved, and the
#'   old values of overwritten tensors) and `bytes_inputs` (operands from outside the tape); and
#'   `by_op`, a data frame of `op` (such as `"matmul"`), `nodes` and `mb`, largest first.
#' @examples
#' w <- ag_param(matrix(1, 100, 100))
#' with_grad_tape(ag_sum(ag_tanh(ag_matmul(w, w))))
#' ag_tape_memory()
#' @export
ag_tape_memory <- function(top = 10L, quiet = FALSE) {
  check(is_count(top, 0), top, "a whole number")
  check(is_flag(quiet), quiet, "TRUE or FALSE")
  items <- .Call(ffi_tape_items)
  is_op <- !is.na(items$op)
  saved <- vapply(items$object, \(hook) if (is.list(hook)) hook$saved_bytes else 0, 0)
  bytes <- list(
    bytes_snapshots = sum(items$bytes[is_op & !items$is_copy]),
    bytes_fields = sum(items$bytes[items$is_copy], saved),
    bytes_inputs = sum(items$bytes[!is_op & !items$is_copy])
  )
  sizes <- split((items$bytes + saved)[is_op], sub("^ag_", "", items$op[is_op]))
  by_op <- data.frame(op = as.character(names(sizes)), nodes = unname(lengths(sizes)))
  by_op$mb <- vapply(sizes, sum, 0, USE.NAMES = FALSE) / 2^20
  by_op <- by_op[order(-by_op$mb), ]
  rownames(by_op) <- NULL
  total <- sum(unlist(bytes))
  if (!quiet) {
    cat(sprintf("Gradient tape: %d nodes, %.2f MB\n", sum(is_op), total / 2^20))
    if (nrow(by_op) > 0L && top > 0L) print(utils::head(by_op, top), digits = 3L, row.names = FALSE)
  }
  invisible(c(list(nodes = sum(is_op), bytes_total = total), bytes, list(by_op = by_op)))
}

# Evaluates `expr` with the user's tape and gradients set aside.
with_own_tape <- function(expr) .External2(ffi_with_own_tape)
