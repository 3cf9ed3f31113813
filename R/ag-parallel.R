#' Data-parallel training
#'
#' Spreads the training of one model over several GPUs or machines. Each has a copy of the model, a
#' *replica*, which computes the gradient for its own item of `data`. Adam then applies the mean of
#' those gradients to all.
#'
#' The result is that of one model trained on the mean of the losses, except that each replica keeps
#' its own statistics for batch normalization. It does not depend on where the replicas are, because
#' all their random numbers follow from this session's generator.
#'
#' One replica trains on the current device. More are dealt out to the GPUs in turn, or stay on the
#' CPU if there is none. Their gradients meet on one device, so this pays only where an item's work
#' is large beside the model's size.
#'
#' @section On a cluster:
#' The replicas are dealt out to the workers in turn, and stay there with their items. In each
#' iteration this session sends the weights, receives the gradients, and updates.
#'
#' A worker uses one device: a GPU if it has one and [ag_device()] is `"gpu"` there or here, and
#' else the CPU, in this session's precision. Workers on one machine share out its GPUs and cores.
#' They need this version of ggmlR, and any global variables that the functions use: see [clusters].
#'
#' A worker that dies gives an error of class `ggmlR_error_worker`, which names it. The others stay
#' usable. A checkpoint resumes on any number of workers, or on none.
#'
#' @param make_model A function of no arguments that gives a model with `$forward` and
#'   `$parameters()`. Every replica starts from the first one's weights.
#' @param data A list. An iteration takes its next `n_gpu` items, wrapping around.
#' @param loss_fn A function of the output and the target. Without it, the output is the loss.
#' @param forward_fn A function of a replica and an item. By default, `$forward` of the item.
#' @param target_fn A function that gives an item's target. By default, the item itself.
#' @param n_gpu The number of replicas. By default, that of the checkpoint that is resumed, of the
#'   workers, or of GPUs, and at least 1.
#' @param n_iter The number of updates in all, including those that a resumed checkpoint has done.
#' @param lr Adam's learning rate.
#' @param max_norm The limit on the mean gradients, as in [clip_grad_norm()].
#' @param verbose Prints the loss at the first iteration and at every `verbose`th; `TRUE` is 10, and
#'   `FALSE` prints nothing.
#' @param cluster A result of [parallel::makeCluster()], `parallelly::makeClusterPSOCK()` or
#'   `mirai::make_cluster()`.
#' @param checkpoint A file for the weights, the optimizer's state, the history and the random
#'   state. It must not exist, unless it is resumed. It is replaced only by a whole new one.
#' @param checkpoint_every The number of iterations between checkpoints. The first and the last
#'   iteration write one too.
#' @param resume Whether to go on from `checkpoint`. With the same other arguments, the result is
#'   that of an unbroken run.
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
                     n_gpu = NULL, n_iter = 10L, lr = 1e-3, max_norm = Inf, verbose = 10L,
                     cluster = NULL, checkpoint = NULL, checkpoint_every = 100L, resume = FALSE) {
  check(is.function(make_model), make_model, "a function")
  is_usable <- is.list(data) && !is.data.frame(data) && length(data) > 0L
  check(is_usable, data, "a non-empty list of items")
  loss_of <- item_loss(loss_fn, forward_fn, target_fn)
  check(is.null(n_gpu) || is_count(n_gpu), n_gpu, "a positive integer")
  check(is_count(n_iter, 0), n_iter, "a non-negative integer")
  check_setting(lr, "lr")
  check(is_number(max_norm) && max_norm > 0, max_norm, "a positive number")
  check(is_flag(verbose) || is_count(verbose, 0), verbose, "TRUE, FALSE or a whole number")
  if (isTRUE(verbose)) verbose <- 10L
  check(is.null(cluster) || is_cluster(cluster), cluster, "a cluster with workers, or NULL")
  check(is_count(checkpoint_every), checkpoint_every, "a positive integer")
  saved <- run_to_resume(checkpoint, resume, n_gpu, length(data), n_iter)

  job <- list(
    make_model = make_model, loss_of = loss_of, data = data, dtype = ag_default_dtype(),
    replicas = n_gpu %||% saved$replicas %||% default_replicas(cluster),
    first_random_state = saved$first_random_state %||% random_state()
  )
  if (is.null(cluster)) {
    crew <- local_crew(job)
  } else {
    workers <- new_workers(cluster)
    on.exit(dismiss_workers(workers))
    crew <- cluster_crew(job, workers)
  }
  first <- crew$first
  optimizer <- optimizer_adam(first$params, lr)
  if (!is.null(saved)) restore_run(saved, first, optimizer)
  statistics <- saved$statistics %||% rep(list(statistics_of(first)), job$replicas)
  crew$ask("load_team", writable(first$params), statistics)

  done <- length(saved$loss_history)
  history <- c(saved$loss_history, numeric(n_iter - done))
  for (iteration in done + seq_len(n_iter - done)) {
    history[iteration] <- train_once(crew, optimizer, iteration, job$replicas, max_norm)
    if (!is.null(checkpoint) && is_due(iteration, c(checkpoint_every, n_iter))) {
      save_run(checkpoint, job, crew, optimizer, history[seq_len(iteration)])
    }
    if (verbose > 0 && is_due(iteration, verbose)) {
      cat(sprintf("[dp_train] iter %d / %d  loss = %.6f\n", iteration, n_iter, history[iteration]))
    }
  }
  set_statistics(first, crew$ask("team_statistics")[[1L]])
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

default_replicas <- function(cluster) {
  if (is.null(cluster)) max(1L, gpu_count()) else length(cluster)
}

is_due <- function(iteration, periods) iteration == 1L || any(iteration %% periods == 0)

# Gives the mean loss.
train_once <- function(crew, optimizer, iteration, replicas, max_norm) {
  weights <- crew$first$weights
  seeds <- sample.int(.Machine$integer.max, replicas)
  passes <- crew$ask("team_passes", weights, iteration, seeds)
  loss <- mean(vapply(passes, \(pass) mean(as.double(pass$loss)), 0))
  if (!is.finite(loss)) {
    text <- "the loss is not finite in iteration %d: look at its items, or lower lr"
    stop_argument(text, iteration)
  }
  muffled("diverged", with_place(crew$first$place, {
    grads <- mean_gradients(weights, passes)
    if (is.finite(max_norm)) clip_grad_norm(weights, grads, max_norm)
    optimizer$step(grads)
  }))
  loss
}

# As backward() gives them. A replica whose loss does not reach a parameter counts as zero. The sum
# is in the replicas' order, so its rounding is the same wherever they are.
mean_gradients <- function(weights, passes) {
  grads <- new.env(parent = emptyenv())
  for (i in seq_along(weights)) {
    given <- Filter(Negate(is.null), lapply(passes, \(pass) pass$gradients[[i]]))
    if (length(given) == 0L) next
    given <- lapply(given, ag_to_device, weights[[i]]$device)
    average <- if (length(passes) == 1L) given[[1L]] else Reduce(ag_add, given) / length(passes)
    grads[[gradient_key(weights[[i]])]] <- .Call(ffi_gradient_entry, average)
  }
  grads
}
