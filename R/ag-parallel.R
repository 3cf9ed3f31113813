#' Data-parallel training
#'
#' Trains copies of one model, each on its own item of `data`, and applies their mean gradient with
#' Adam. The result is that of one model trained on the mean of their losses, except that each
#' replica keeps its own running statistics.
#'
#' One replica trains on the current device. More are dealt out to the GPUs in turn, or stay on the
#' CPU if there is none. Their gradients meet in host memory, so this pays only where an item's
#' work is large beside the model's size.
#'
#' @param make_model A function of no arguments that gives a model with `$forward` and
#'   `$parameters()`. Every replica starts from the first one's weights.
#' @param data A list. An iteration takes its next `n_gpu` items, wrapping around.
#' @param loss_fn A function of the output and the target. Without it, the output is the loss.
#' @param forward_fn A function of a replica and an item. By default, `$forward` of the item.
#' @param target_fn A function that gives an item's target. By default, the item itself.
#' @param n_gpu The number of replicas. By default, that of GPUs, and at least 1.
#' @param n_iter The number of updates.
#' @param lr Adam's learning rate.
#' @param max_norm The largest joint norm of the mean gradients.
#' @param verbose Prints the loss at the first iteration and at every `verbose`th; `TRUE` is 10, and
#'   `FALSE` prints nothing.
#' @return A list of `params` and `model`, which are the first replica's, and `loss_history`, the
#'   mean loss of each iteration.
#' @examples
#' data <- lapply(1:4, \(i) list(x = matrix(i), y = matrix(2 * i)))
#' result <- dp_train(
#'   \() ag_linear(1, 1), data, ag_mse_loss,
#'   forward_fn = \(model, item) model$forward(item$x), target_fn = \(item) item$y,
#'   n_gpu = 1, n_iter = 20, lr = 0.1
#' )
#' @export
dp_train <- function(make_model, data, loss_fn = NULL, forward_fn = NULL, target_fn = NULL,
                     n_gpu = NULL, n_iter = 10L, lr = 1e-3, max_norm = Inf, verbose = 10L) {
  check(is.function(make_model), make_model, "a function")
  is_usable <- is.list(data) && !is.data.frame(data) && length(data) > 0L
  check(is_usable, data, "a non-empty list of items")
  loss_of <- item_loss(loss_fn, forward_fn, target_fn)
  n_gpu <- n_gpu %||% max(1L, ggml_vulkan_device_count())
  check(is_count(n_gpu), n_gpu, "a positive integer")
  check(is_count(n_iter, 0), n_iter, "a non-negative integer")
  check_setting(lr, "lr")
  check(is_number(max_norm) && max_norm > 0, max_norm, "a positive number")
  check(is_flag(verbose) || is_count(verbose, 0), verbose, "TRUE, FALSE or a whole number")
  if (isTRUE(verbose)) verbose <- 10L

  replicas <- lapply(replica_places(n_gpu), new_replica, make_model)
  first <- replicas[[1L]]
  for (replica in replicas[-1L]) ag_hard_update(replica$model, first$model)
  optimizer <- optimizer_adam(first$params, lr)
  history <- numeric(n_iter)
  for (iteration in seq_len(n_iter)) {
    items <- data[((iteration - 1) * n_gpu + seq_len(n_gpu) - 1) %% length(data) + 1]
    # Every GPU has its work before any is waited for.
    passes <- Map(replica_pass, replicas, items, list(loss_of))
    history[iteration] <- mean(vapply(passes, \(pass) mean(as.double(pass$loss)), 0))
    with_place(first$place, {
      grads <- mean_gradients(first$params, passes)
      if (is.finite(max_norm)) clip_grad_norm(first$params, grads, max_norm)
      optimizer$step(grads)
    })
    for (replica in replicas[-1L]) ag_hard_update(replica$params, first$params)
    if (verbose > 0 && (iteration == 1L || iteration %% verbose == 0)) {
      cat(sprintf("[dp_train] iter %d / %d  loss = %.6f\n", iteration, n_iter, history[iteration]))
    }
  }
  list(params = first$params, loss_history = history, model = first$model)
}

item_loss <- function(loss_fn, forward_fn, target_fn) {
  check(is.null(loss_fn) || is.function(loss_fn), loss_fn, "a function or NULL")
  check(is.null(forward_fn) || is.function(forward_fn), forward_fn, "a function or NULL")
  check(is.null(target_fn) || is.function(target_fn), target_fn, "a function or NULL")
  forward_fn <- forward_fn %||% \(model, item) model$forward(as_tensor(item))
  function(model, item) {
    output <- forward_fn(model, item)
    if (is.null(loss_fn)) output else loss_fn(output, (target_fn %||% identity)(item))
  }
}

replica_places <- function(count) {
  gpus <- if (count > 1L) ggml_vulkan_device_count() else 0L
  if (gpus == 0L) vector("list", count) else as.list((seq_len(count) - 1L) %% gpus)
}

# As with_place(), but in the user's dtype.
as_replica <- function(place, expr) {
  dtype <- ag_default_dtype()
  with_place(place, {
    ag_dtype(dtype)
    expr
  })
}

new_replica <- function(place, make_model) {
  model <- as_replica(place, make_model())
  list(place = place, model = model, params = named_parameters(model))
}

# The loss of one item, and the gradient of each parameter or NULL. They are still on the device.
replica_pass <- function(replica, item, loss_of) {
  as_replica(replica$place, with_own_tape({
    loss <- with_grad_tape(loss_of(replica$model, item))
    grads <- backward(loss)
    .Call(ffi_zero_grad, replica$params)
    list(loss = loss, gradients = lapply(replica$params, \(p) grads[[gradient_key(p)]]))
  }))
}

# As backward() gives them. A replica whose loss does not reach a parameter counts as zero.
mean_gradients <- function(params, passes) {
  grads <- new.env(parent = emptyenv())
  for (name in names(params)) {
    given <- Filter(Negate(is.null), lapply(passes, \(pass) pass$gradients[[name]]))
    if (length(given) == 0L) next
    average <- if (length(passes) == 1L) given[[1L]] else Reduce(`+`, given) / length(passes)
    grads[[gradient_key(params[[name]])]] <- average
  }
  grads
}
