#' Train a low-level graph
#'
#' These train every [ggml_set_param()] tensor that `outputs` depends on, in place, with the losses,
#' optimizers and callbacks of [ggml_fit()]. The learning rate starts at 0.001; a callback can
#' change it with [ggml_opt_set_lr()]. The graph computes as many samples at once as `inputs` holds,
#' a *physical batch*. An update may average the gradients of several such batches. `ggml_opt_fit()`
#' is the plain form.
#'
#' @param sched A scheduler: see [ggml_backend_sched_new()].
#' @param ctx_compute The context of the graph's ops.
#' @param inputs,outputs Tensors with the samples on their last axis.
#' @param dataset A data set: see [ggml_opt_dataset_init()].
#' @param loss_type,optimizer The loss and the optimizer, as codes: see [ggml_opt_dataset_init()].
#' @param nepoch,epochs The number of epochs.
#' @param nbatch_logical The number of samples in an update. It is rounded down to whole physical
#'   batches, but is at least one; for a generator, `NULL` is one too.
#' @param val_split The share of the samples to hold out, from the end.
#' @param shuffle,shuffle_all Whether to shuffle the training samples for each epoch, and all the
#'   samples before the split. Every call shuffles in the same way, whatever R's seed is.
#' @param callbacks A list of [callbacks][ggml_callback_early_stopping].
#' @param silent Whether to say nothing.
#' @param loss_mask_ne0 `NULL`, or the rows of the weights that multiply each sample's loss: 1, or
#'   the number of outputs. The weighted loss always uses weights.
#' @param weight_decay As in [ggml_compile()].
#' @param generator,validation_generator Functions that give a physical batch as `list(x, y)` or
#'   `list(inputs =, labels =)`, in the tensors' order and with any `weights` third; or `NULL` at
#'   the end of an epoch.
#' @param steps_per_epoch,validation_steps The most batches in an epoch.
#' @param initial_epoch How many epochs came before.
#' @return A data frame of `epoch`, `train_loss`, `train_accuracy`, `val_loss` and `val_accuracy`,
#'   and for a generator `steps`. `ggml_opt_fit()` gives it invisibly.
#' @examples
#' ctx <- ggml_init()
#' x <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 1, 8)
#' slope <- ggml_set_param(ggml_new_f32(ctx, 0))
#' dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 1, 1, ndata = 64)
#' ggml_set_f32(ggml_opt_dataset_data(dataset), 1:64)
#' ggml_set_f32(ggml_opt_dataset_labels(dataset), 1:64 / 10)
#' sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
#' y <- ggml_mul(ctx, x, slope)
#' ggml_opt_fit(sched, ctx, x, y, dataset, nepoch = 50, nbatch_logical = 8, silent = TRUE)
#' ggml_get_f32(slope)
#' @export
ggml_fit_opt <- function(sched, ctx_compute, inputs, outputs, dataset,
                         loss_type = ggml_opt_loss_type_mse(),
                         optimizer = ggml_opt_optimizer_type_adamw(), nepoch = 10L,
                         nbatch_logical = 32L, val_split = 0, shuffle = TRUE, shuffle_all = shuffle,
                         callbacks = list(), silent = FALSE, loss_mask_ne0 = NULL,
                         weight_decay = 0) {
  check_each(is_flag, "TRUE or FALSE", shuffle, shuffle_all, silent)
  epochs <- seq_len(as_extents(nepoch))
  callbacks <- as_callbacks(callbacks)
  check_fraction(val_split)
  dataset <- object_in(dataset, "dataset")
  tensors <- Filter(Negate(is.null), list(x = dataset$x, y = dataset$y, weight = dataset$weight))
  data <- lapply(tensors, \(tensor) matrix(read_data(node_in(tensor)), ncol = dataset$count))
  size <- node_in(inputs)$count / nrow(data$x)
  require_shapes(size %% 1 == 0, "inputs must hold whole samples", inputs = node_in(inputs))
  learner <- graph_learner(
    sched, ctx_compute, inputs, outputs, loss_type, optimizer, size, nbatch_logical, loss_mask_ne0,
    weight_decay
  )
  nbatch_logical <- learner$window * size
  seed <- 0L
  shuffled <- function(samples, does) {
    shards <- matrix(samples, if (length(samples) %% dataset$shard == 0) dataset$shard else 1)
    if (does) shards <- shards[, with_fixed_seed(seed <<- seed + 1L, sample.int(ncol(shards)))]
    c(shards)
  }
  batches <- dataset$count %/% nbatch_logical
  trained <- floor((1 - val_split) * batches + 1e-9) * nbatch_logical
  if (trained == 0) {
    stop_argument("after val_split, the samples to train on do not fill a batch of nbatch_logical")
  }
  share <- 1 - trained / (batches * nbatch_logical)
  if (share > val_split + 0.1) {
    text <- "val_split takes whole batches of nbatch_logical, which is %.0f%% of the samples"
    warn_of("batch", text, 100 * share)
  }
  if (batches * nbatch_logical < dataset$count) {
    warn_of("left_out", "samples beyond the last whole batch of nbatch_logical are left out")
  }
  samples <- shuffled(seq_len(dataset$count), shuffle_all)[seq_len(batches * nbatch_logical)]
  feed <- function(samples, shuffles) {
    list(steps = length(samples) / size, start = function() {
      order <- matrix(shuffled(samples, shuffles), size)
      \(i) lapply(data, \(x) x[, order[, i], drop = FALSE])
    })
  }
  held_out <- samples[-seq_len(trained)]
  history <- fit_graph(
    learner, feed(samples[seq_len(trained)], shuffle), if (val_split > 0) feed(held_out, FALSE),
    epochs, callbacks, silent
  )
  history[names(history) != "steps"]
}

#' @rdname ggml_fit_opt
#' @export
ggml_opt_fit <- function(sched, ctx_compute, inputs, outputs, dataset,
                         loss_type = ggml_opt_loss_type_mse(),
                         optimizer = ggml_opt_optimizer_type_adamw(), nepoch = 1,
                         nbatch_logical = 32, val_split = 0, silent = FALSE) {
  invisible(ggml_fit_opt(
    sched, ctx_compute, inputs, outputs, dataset, loss_type, optimizer, nepoch, nbatch_logical,
    val_split,
    silent = silent
  ))
}

#' @rdname ggml_fit_opt
#' @export
ggml_fit_opt_gen <- function(sched, ctx_compute, inputs, outputs, generator, steps_per_epoch = NULL,
                             epochs = 1L, initial_epoch = 0L, validation_generator = NULL,
                             validation_steps = NULL, loss_type = ggml_opt_loss_type_mse(),
                             optimizer = ggml_opt_optimizer_type_adamw(), nbatch_logical = NULL,
                             callbacks = list(), silent = FALSE, loss_mask_ne0 = NULL,
                             weight_decay = 0) {
  check(is.function(generator), generator, "a function")
  check(is_flag(silent), silent, "TRUE or FALSE")
  epochs <- epochs_after(as_counts(initial_epoch), epochs)
  callbacks <- as_callbacks(callbacks)
  size <- node_in(inputs)$sizes[max(ggml_n_dims(inputs), 2L)]
  learner <- graph_learner(
    sched, ctx_compute, inputs, outputs, loss_type, optimizer, size, nbatch_logical %||% size,
    loss_mask_ne0, weight_decay
  )
  feed <- function(stream) {
    list(steps = stream$steps, start = \() \(i) generated_batch(stream))
  }
  training <- new_stream(generator, steps_per_epoch, size)
  validation <- new_stream(validation_generator, validation_steps, size)
  validated <- if (!is.null(validation_generator)) feed(validation)
  fit_graph(learner, feed(training), validated, epochs, callbacks, silent)
}

generated_batch <- function(stream) {
  batch <- stream$generator()
  if (is.null(batch)) {
    return(NULL)
  }
  name <- paste("the result of", stream$name)
  check(is_plain_list(batch) && length(batch) %in% 1:3, batch, "list(x, y) or NULL", name)
  roles <- c(x = 1L, y = 2L, inputs = 1L, labels = 2L, weights = 3L)[names(batch)]
  if (length(roles) == 0L || anyNA(roles)) roles <- seq_along(batch)
  names(batch) <- c("x", "y", "weight")[roles]
  lapply(Filter(Negate(is.null), batch), function(x) {
    x <- as_plain_matrix(if (is.array(x)) c(x) else x, name)
    check(length(x) %% stream$batch_size == 0, x, "whole batches", name)
    matrix(x, ncol = stream$batch_size)
  })
}

# Has the `optimizer`, the `params`, and the recorded functions `train` and `score` of a batch.
# `encode` prepares the batch's `x`, since a recording would round large integers given as doubles.
graph_learner <- function(sched, ctx, inputs, outputs, loss_type, optimizer, size, nbatch_logical,
                          loss_mask_ne0, weight_decay) {
  place <- place_of(sched, "scheduler")
  object_in(ctx, "context")
  loss <- graph_losses[as_codes(0:7, "a ggml_opt_loss_type_ code", loss_type) + 1]
  is_sgd <- ggml_opt_optimizer_name(optimizer) == "sgd"
  window <- max(as_extents(nbatch_logical) %/% size, 1)
  check(is_number(weight_decay) && weight_decay >= 0, weight_decay, "a non-negative number")
  inputs <- movable_in(inputs)
  outputs <- float_in(outputs)
  require_shapes(outputs$count %% size == 0, "outputs must hold a batch", inputs, outputs)
  nodes <- trainable_nodes(inputs, outputs)
  leaves <- lapply(Filter(\(node) is_leaf(node) && !identical(node, inputs), nodes), check_storage)
  bindings <- lapply(leaves, binding_at, place)
  trained <- Filter(\(binding) has_mark(binding$base, "param"), bindings)
  params <- lapply(trained, \(binding) require_type(binding$base, "f32", "a parameter"))
  if (length(params) == 0L) stop_argument("outputs depends on no parameter: see ggml_set_param()")
  weights <- lapply(trained, `[[`, "store")
  optimizer <- with_place(place, if (is_sgd) {
    optimizer_sgd(weights, 1e-3, accumulate_steps = window)
  } else {
    optimizer_adamw(weights, 1e-3, weight_decay = weight_decay, accumulate_steps = window)
  })
  has_integers <- holds_integers(inputs$type)
  score <- function(x, y = NULL, weight = NULL) {
    run <- new_run(bindings)
    write_parts(inputs, run, if (has_integers) parts_in(as_integers(x), inputs) else list(x))
    run_nodes(nodes, run)
    prediction <- ag_reshape(read_value(outputs, run), -1, size)
    weight <- loss_weights_for(loss, weight, loss_mask_ne0)
    c(graph_scores(loss, prediction, y, weight, outputs$sizes[1L]), faults = run$faults)
  }
  train <- function(...) {
    scores <- score(...)
    objective <- scores$loss * if (loss == "sum") window else 1
    if (is_sgd && weight_decay > 0) {
      objective <- objective + weight_decay / 2 * Reduce(ag_add, lapply(weights, \(w) sum(w * w)))
    }
    c(list(loss = objective, own_loss = scores$loss), scores[-1L])
  }
  list(
    place = place, size = size, window = window, optimizer = optimizer, params = params,
    encode = if (has_integers) \(x) stored_integers(x, inputs$type) else identity,
    inbound = mirrors_in(bindings), outbound = mirrors_in(trained),
    score = own_capture(score), train = own_capture(train, optimizer = optimizer)
  )
}

trainable_nodes <- function(inputs, outputs) {
  nodes <- lapply(nodes_needed(list(outputs)), check_alive)
  if (!is_leaf(inputs) || !any(vapply(nodes, identical, NA, inputs))) {
    stop_argument("inputs must be an input that outputs depends on")
  }
  if (any(vapply(written_bases(nodes), \(base) is_leaf(base) && !identical(base, inputs), NA))) {
    stop_argument("a graph that overwrites its parameters or constants cannot be trained")
  }
  nodes
}

loss_weights_for <- function(loss, weight, loss_mask_ne0) {
  if (is.null(loss_mask_ne0) && loss != "weighted_mse") {
    return(NULL)
  }
  if (is.null(weight)) stop_argument("the loss needs weights: see ggml_opt_dataset_weights()")
  if (!is.null(loss_mask_ne0)) as_codes(nrow(weight), "the rows of the weights", loss_mask_ne0)
  weight
}

graph_scores <- function(name, prediction, y, weight, classes) {
  if (name %in% c("mean", "sum")) {
    return(list(loss = match.fun(name)(prediction * (weight %||% 1))))
  }
  if (!identical(dim(y), dim(prediction))) {
    stop_shape("a batch of labels must be %s, like the outputs", shape_text(prediction))
  }
  loss <- losses[[sub("weighted_", "", name)]]
  c(
    loss = loss_value(loss, prediction, y, weight, classes),
    accuracy = if (isTRUE(loss$takes_logits)) accuracy_value(prediction, y, classes)
  )
}

# A feed has its `steps`, or NULL, and `start()`, which gives the function that makes batch i.
run_feed <- function(learner, feed, trains, progress) {
  batch_at <- feed$start()
  step <- if (trains) learner$train else learner$score
  take <- function(i) {
    batch <- batch_at(i)
    if (!is.null(batch)) {
      batch$x <- learner$encode(batch$x)
      scores <- with_place(learner$place, do.call(step, batch))
      check_faults(scores$faults)
      scores$faults <- NULL
      if (trains) without_penalty(scores) else scores
    }
  }
  copy_in(learner$inbound)
  on.exit(copy_out(learner$outbound))
  run_batches(take, \(i) learner$size, feed$steps %||% Inf, progress, trains)
}

fit_graph <- function(learner, training, validation, epochs, callbacks, silent) {
  state <- callback_state(learner, last_of(epochs), \() stop_argument("a graph is not a model"))
  state$get_weights <- \() lapply(learner$params, read_data)
  state$set_weights <- \(weights) invisible(Map(write_data, learner$params, weights))
  on.exit(lapply(learner[c("train", "score")], ag_capture_free))
  feed <- list(steps = training$steps, train = function(progress) {
    trained <- run_feed(learner, training, TRUE, progress)
    if (trained$steps == 0L) {
      warn_of("generator", "generator returned NULL on the first step of an epoch")
    }
    c(trained, list(extra_logs = trained["steps"], kept_logs = trained["steps"]))
  })
  feed$validate <- if (!is.null(validation)) {
    function(progress) {
      validated <- run_feed(learner, validation, FALSE, progress)
      if (validated$steps > 0L) validated
    }
  }
  run <- new_run_log(epochs)
  run_callbacks(callbacks, "on_train_begin", state, list())
  run_epochs(run, feed, epochs, callbacks, state, !silent)
  state$stop <- FALSE
  run_callbacks(callbacks, "on_train_end", state, list())
  history <- unclass(new_history(run$finished, epochs))
  data.frame(epoch = history$epochs, history[names(history) != "epochs"])
}
