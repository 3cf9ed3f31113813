#' Train a model one batch at a time
#'
#' For loops that you drive yourself, as in reinforcement learning. A trainer has its own copy of
#' the weights, and keeps its optimizer's state between steps.
#'
#' @section Members:
#' * `$step(x, y, sample_weight = NULL)` trains on exactly `batch_size` rows, and gives their loss
#'   from before the update. `$eval()` gives that loss in inference mode, and changes nothing.
#' * `$predict(x, batch_size = NULL, matmul_precision = NULL)` is [ggml_predict()] with the present
#'   weights.
#' * `$model()` gives a model with the present weights.
#' * `$snapshot()` gives such a model too, but one that `$update_target(target, tau = 1)` can move
#'   **in place** to `tau * current + (1 - tau) * target`. Running statistics are copied whole.
#' * `$calibrate_bn(x)` measures batch normalization's statistics on `x`. Steps only move them a
#'   tenth of the way to each batch's.
#' * `$set_lr(lr)` sets the learning rate, and `$n_steps()` counts the calls of `$step()`.
#' * `$free()` releases the trainer without waiting for the garbage collector, as
#'   `ggml_snapshot_free()` does a snapshot and all its copies.
#'
#' @param model A compiled model with one input and one output; for `ggml_snapshot_free()`, a
#'   snapshot.
#' @param batch_size The number of rows in a step.
#' @param nbatch_logical The number of rows whose mean gradient makes one update.
#' @param loss_mask For the loss `"mse"`, the number of columns of `sample_weight`: 1, or the number
#'   of outputs.
#' @param weight_decay By default, the compiled one.
#' @return A list of functions.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(2, 1, "regr", 16, dropout = 0), loss = "mse")
#' trainer <- ggml_trainer(model, batch_size = 8)
#' target <- trainer$snapshot()
#' for (i in 1:100) {
#'   x <- matrix(rnorm(16), 8)
#'   trainer$step(x, rowSums(x))
#'   trainer$update_target(target, tau = 0.05)
#' }
#' ggml_predict(target, diag(2))
#' @export
ggml_trainer <- function(model, batch_size = 32L, nbatch_logical = NULL, loss_mask = NULL,
                         weight_decay = NULL) {
  check_compiled(model)
  batch_size <- as_size(batch_size)
  window <- max(1L, as_size(nbatch_logical %||% batch_size, "nbatch_logical") %/% batch_size)
  weight_decay <- check_weight_decay(weight_decay %||% model$compilation$weight_decay)
  graph <- model_graph(model)
  if (length(graph$inputs) != 1L || length(graph$outputs) != 1L) {
    stop_argument("a trainer needs a model with one input and one output")
  }
  check_loss_mask(loss_mask, model, graph)
  check_batch_size(graph, batch_size)
  if (length(calibrated_steps(graph)) > 0L) {
    warn_of("batch", "batch_norm predicts with statistics that lag the steps: call $calibrate_bn()")
  }
  learner <- new_learner(model, graph, weight_decay, window)
  learner$network$tracks <- TRUE
  if (!is.null(loss_mask)) learner$model$open_losses <- NULL # which is for "mse"
  trainer_members(learner, batch_size, loss_mask)
}

check_loss_mask <- function(loss_mask, model, graph) {
  if (is.null(loss_mask)) {
    return()
  }
  outputs <- prod(graph$steps[[graph$outputs]]$shape)
  holds <- is_number(loss_mask) && loss_mask %in% c(1, outputs)
  check(holds, loss_mask, sprintf("1 or the number of outputs, %.0f", outputs))
  if (model_heads(model)[[1L]]$loss$name != "mse") stop_argument("loss_mask needs the loss \"mse\"")
}

trainer_members <- function(learner, batch_size, loss_mask) {
  scorers <- list(step = batch_function(learner, TRUE), eval = batch_function(learner, FALSE))
  steps <- 0L
  live <- function() learner %||% stop_engine("the trainer has been freed", "freed")
  loss_of <- function(x, y, sample_weight, scorer) {
    batch <- trainer_batch(live(), x, y, batch_size)
    batch$weight <- mask_of(sample_weight, loss_mask, batch_size)
    do.call(scorers[[scorer]], batch)$loss[[1L]]
  }
  structure(class = "ggml_trainer", list(
    step = function(x, y, sample_weight = NULL) {
      loss <- loss_of(x, y, sample_weight, "step")
      steps <<- steps + 1L
      loss
    },
    eval = function(x, y, sample_weight = NULL) loss_of(x, y, sample_weight, "eval"),
    predict = function(x, batch_size = NULL, matmul_precision = NULL) {
      batch_size <- if (is.null(batch_size)) 32L else as_size(batch_size)
      predict_with(live()$network, unclass(learner$model), x, batch_size, matmul_precision)
    },
    model = function() learner_model(live()),
    snapshot = function() new_snapshot(live()),
    update_target = function(target, tau = 1) update_snapshot(target, live()$network, tau),
    calibrate_bn = function(x) {
      inputs <- input_sources(live()$model, learner$network$graph, x)
      if (!is_sequential(learner$model) && length(calibrated_steps(learner$network$graph)) == 0L) {
        stop_argument("the model has no batch-norm statistics to measure")
      }
      calibrate(learner$network, calibration_sample(inputs, seq_len(inputs$x1$rows), batch_size))
    },
    set_lr = function(lr) {
      optimizer <- live()$optimizer
      optimizer$lr <- check_learning_rate(lr)
      invisible()
    },
    n_steps = function() steps,
    free = function() {
      if (!is.null(learner)) free_recordings(learner$network)
      learner <<- scorers <<- NULL
      invisible()
    }
  ))
}

trainer_batch <- function(learner, x, y, batch_size) {
  if (is_plain_list(x) && length(x) == 1L) x <- x[[1L]]
  if (!is.null(dim(x)) && nrow(x) != batch_size) stop_batch_size(batch_size, nrow(x), "x")
  graph <- learner$network$graph
  widths <- c(graph$plain_width, prod(graph$steps[[graph$outputs]]$shape))
  head <- learner$heads[[1L]]
  if (is.null(head$loss$label_width)) y <- labels_as_rows(y, batch_size, widths[2L])
  is_ready <- has_plain_labels(head, widths[2L]) && is_ready_batch(x, widths[1L], batch_size) &&
    is_ready_batch(y, widths[2L], batch_size)
  if (is_ready && nrow(y) == batch_size) {
    batch <- list(x1 = t.default(x), y1 = t.default(y))
    # Once the labels have been seen to be any numbers, no later ones can change or break anything.
    if (!takes_any_number(learner)) {
      take_labels(learner, learner$model, list(y1 = column_source(batch$y1)))
    }
    return(batch)
  }
  if (!is_plain_list(y) && !is.null(dim(y)) && nrow(y) != batch_size) {
    stop_batch_size(batch_size, nrow(y), "y")
  }
  data <- batch_data(learner, x, y)
  if (data$x1$rows != batch_size) stop_batch_size(batch_size, data$x1$rows, "x")
  read_rows(data, seq_len(batch_size))
}

# Whether labels have been seen, and they are like the output.
has_plain_labels <- function(head, width) {
  !is.null(head$form) && is.null(head$loss$label_width) && prod(head$form$shape) == width
}

# A vector that fills the batch becomes a matrix. One row keeps its names.
labels_as_rows <- function(y, rows, width) {
  fills <- are_numbers(y) && is.null(dim(y)) && length(y) == rows * width
  if (!fills) y else if (rows == 1L) t(y) else matrix(y, rows)
}

takes_any_number <- function(learner) {
  head <- learner$heads[[1L]]
  identical(head$kind, "numbers") && head$loss$name != "poisson"
}

stop_batch_size <- function(batch_size, rows, name) {
  stop_shape("the trainer takes batches of exactly %d rows, but %s has %d", batch_size, name, rows)
}

mask_of <- function(sample_weight, loss_mask, batch_size) {
  if (is.null(sample_weight)) {
    return(NULL)
  }
  if (is.null(loss_mask)) stop_argument("sample_weight needs a trainer made with a loss_mask")
  holds <- are_numbers(sample_weight) && all(is.finite(sample_weight)) &&
    NROW(sample_weight) == batch_size && length(sample_weight) == batch_size * loss_mask
  check(holds, sample_weight, sprintf("%dx%.0f finite numbers", batch_size, loss_mask))
  t(matrix(sample_weight, batch_size))
}

#' @export
print.ggml_trainer <- function(x, ...) {
  cat(sprintf("<ggml_trainer> %d step(s) taken\n", x$n_steps()))
  invisible(x)
}

# ---- Snapshots ----

new_snapshot <- function(learner) {
  network <- copy_network(learner$network)
  model <- with_weights(learner$model, network$graph, network$handles)
  model$training_state <- NULL
  model$snapshot <- list2env(parent = emptyenv(), list(
    is_released = FALSE,
    handles = unlist(network$handles), layout = weight_signature(network)
  ))
  model
}

weight_signature <- function(network) lapply(unlist(network$handles), `[[`, "dims")

update_snapshot <- function(target, network, tau) {
  check(is_number(tau) && tau >= 0 && tau <= 1, tau, "one number in [0, 1]")
  snapshot <- if (is_ggml_model(target)) target$snapshot
  check(isFALSE(snapshot$is_released), target, "a live snapshot from $snapshot()")
  # The tensors are paired once, and kept with the snapshot's own network so that they go with it.
  blending <- predicting_network(target)
  if (!identical(blending$follows, network)) {
    if (!identical(snapshot$layout, weight_signature(network))) {
      stop_shape("target must have the same weights as the trainer's model")
    }
    blending$follows <- network
    blending$blend <- blend_function(network, lapply(snapshot$handles, tensor_behind))
  }
  if (tau > 0) with_place(network$place, blending$blend(tau = tau))
  invisible(target)
}

blend_function <- function(network, targets) {
  sources <- lapply(unlist(network$handles), tensor_behind)
  is_statistic <- startsWith(as.character(names(targets)), "running_")
  \(tau) blend_into(targets, sources, as.list(replace(rep(tau, length(targets)), is_statistic, 1)))
}

#' @rdname ggml_trainer
#' @export
ggml_snapshot_free <- function(model) {
  snapshot <- if (is_ggml_model(model)) model$snapshot
  if (is.null(snapshot)) stop_argument("model is not a snapshot, but %s", describe(model))
  for (handle in snapshot$handles) handle$tensor <- NULL
  snapshot$is_released <- TRUE
  forget_network(model$compilation$cache)
  invisible()
}
