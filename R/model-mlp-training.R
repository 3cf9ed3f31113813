# How ggml_mlp() trains. Its members are a population (see ag_population()): each weight is an
# array [rows, columns, members], and one captured step trains them all on the same batch.
#
# Each member holds out other rows, by giving them no weight. So the members together are a
# cross-validation, which chooses the number of epochs, and yet every row is learned from.

# A member is a linear model, plus a network that learns what the linear model misses.
# `weights` has the `linear` layer, the `hidden` ones, the `output` layer, and the output's `gain`.
mlp_outputs <- function(weights, features, activation, dropout = 0) {
  apply_layer <- \(layer, x, fused = NULL) dense(layer$weight, x, layer$bias, fused)
  linear <- apply_layer(weights$linear, features)
  if (length(weights$hidden) == 0L) {
    return(linear)
  }
  hidden <- features / sqrt(1 + features * features / 9) # so that an outlier stays within 3
  for (layer in weights$hidden) {
    hidden <- if (activation %in% fusable_activations) {
      apply_layer(layer, hidden, activation)
    } else {
      activation_named(activation)(apply_layer(layer, hidden))
    }
    hidden <- drop_out(hidden, dropout)
  }
  linear + weights$gain * apply_layer(weights$output, hidden)
}

# ---- How long and how fast ----

# Small data needs many epochs to make enough steps, and its held-out loss is noisy.
most_epochs <- function(rows) as.integer(min(500, max(20, 2e6 %/% rows)))

usual_patience <- function(rows) as.integer(min(30, max(3, 5e4 %/% rows)))

usual_batch_size <- function(rows) as.integer(min(256, max(32, 2^floor(log2(rows / 16)))))

# Early stopping that ends with the best epoch's weights, and speaks only if `verbose`.
stopping_callback <- function(patience, monitor, verbose) {
  callback <- ggml_callback_early_stopping(monitor, patience, restore_best_weights = TRUE)
  on_epoch_end <- callback$on_epoch_end
  if (!verbose) callback$on_epoch_end <- \(...) suppressMessages(on_epoch_end(...))
  callback
}

# ---- Held-out rows ----

# A logical matrix [rows, members]. The rows stand in a circle, in random order but with each class
# spread evenly, and the members hold out arcs of it that are spaced evenly too.
held_out_rows <- function(data, members, share) {
  count <- length(data$weights)
  check_memory(as.double(count) * members)
  classes <- if (has_classes(data$outcomes[[1L]])) data$targets[1L, ] else double(count)
  shuffled <- sample.int(count)
  within_class <- \(rows) (seq_along(rows) - stats::runif(1L)) / length(rows)
  place <- double(count)
  place[shuffled] <- stats::ave(place, classes[shuffled], FUN = within_class)
  starts <- floor((seq_len(members) - 1) * count / members)
  size <- min(floor(share * count + 1e-9), count - 1)
  outer(rank(place, ties.method = "first") - 1, starts, "-") %% count < size
}

# ---- The first weights ----

# The output layer starts at 0, so a member starts as its linear model.
first_weights <- function(data, settings) {
  new_layer <- function(inputs, outputs, limit = 0) {
    draws <- function(columns) {
      sizes <- c(outputs, columns, settings$members)
      check_memory(prod(sizes))
      array(stats::runif(prod(sizes), -limit, limit), sizes)
    }
    list(weight = draws(inputs), bias = draws(1L))
  }
  sizes <- c(feature_count(data$design), settings$hidden_layers)
  widths <- vapply(data$outcomes, outcome_width, 1L)
  random_layer <- \(inputs, outputs) new_layer(inputs, outputs, 1 / sqrt(inputs))
  weights <- list(
    linear = new_layer(sizes[1L], sum(widths)),
    hidden = Map(random_layer, utils::head(sizes, -1L), sizes[-1L]),
    output = new_layer(last_of(sizes), sum(widths)),
    gain = array(1, c(sum(widths), 1L, settings$members))
  )
  owners <- rep(seq_along(widths), widths)
  for (i in which(widths > 1L)) {
    classes <- factor(data$targets[i, ], seq_len(widths[i]))
    logits <- log(pmax(tapply(data$weights, classes, sum, default = 0), 0.01))
    weights$linear$bias[owners == i, , ] <- logits - mean(logits)
  }
  if (any(widths == 1L) && sizes[1L] <= widest_ridge) {
    ridges <- ridge_regressions(data, which(widths == 1L), settings$penalty)
    for (i in seq_along(ridges)) {
      output <- owners == which(widths == 1L)[i]
      weights$linear$weight[output, , ] <- ridges[[i]]$slopes
      weights$linear$bias[output, , ] <- ridges[[i]]$intercepts
      weights$gain[output, , ] <- ridges[[i]]$error
    }
  }
  weights
}

# ---- The loop ----

# `data` is a training_table() with `is_held`. Gives the `weights` of the `best_epoch`, and the
# `history`.
train_members <- function(data, settings) {
  first <- first_weights(data, settings)
  trained <- with_each_leaf(first, ag_param)
  trained$gain <- ag_tensor(first$gain)
  # What predicts is a running average of the weights, over about two epochs. It has less of the
  # steps' noise, as if the rate had been lowered, whichever epoch turns out to be the last.
  averaged <- with_each_leaf(first, ag_param)
  steps <- ceiling(length(data$weights) / settings$batch_size)
  step <- member_step(trained, averaged, min(0.1, max(0.005, 0.5 / steps)), data, settings)
  score <- own_capture(\(...) member_scores(averaged, data, settings$activation, 0, ...))
  on.exit(lapply(list(step, score), ag_capture_free))

  feed <- list(steps = steps, train = member_pass(step, data, settings$batch_size, TRUE))
  callbacks <- list()
  if (any(data$is_held)) {
    feed$validate <- member_pass(score, data, 256L, FALSE)
    callbacks <- list(stopping_callback(settings$patience, "val_loss", settings$verbose))
  }
  tensors <- list_leaves(averaged)
  state <- list2env(list(
    get_weights = \() lapply(tensors, as.matrix),
    set_weights = \(values) write_together(tensors, values)
  ))
  epochs <- seq_len(settings$epochs)
  run <- new_run_log(epochs)
  muffled(c("diverged", "monitor"), { # both end in the error below
    run_epochs(run, feed, epochs, callbacks, state, settings$verbose)
  })
  run_callbacks(callbacks, "on_train_end", state, list())
  as_array <- \(x) array(as.matrix(x), c(nrow(x), ncol(x), settings$members))
  weights <- with_each_leaf(averaged, as_array)
  if (isTRUE(run$has_warned) || !all(is.finite(unlist(weights, use.names = FALSE)))) {
    stop_argument("training diverged: lower the learning_rate or the penalty")
  }
  history <- new_history(run$finished, epochs)
  list(weights = weights, history = history, best_epoch = best_epoch(history))
}

best_epoch <- function(history) c(which.min(history$val_loss), length(history$epochs))[1L]

# The captured training step, which also moves the `averaged` weights by that `share`.
member_step <- function(trained, averaged, share, data, settings) {
  tensors <- list_leaves(trained)
  optimizer <- optimizer_adam(Filter(\(x) x$requires_grad, tensors), settings$learning_rate)
  layers <- c(trained[c("linear", "output")], trained$hidden)
  own_capture(params = tensors, function(...) {
    with_grad_tape({
      scores <- member_scores(trained, data, settings$activation, settings$dropout, ...)
      loss <- with_penalty(scores$loss, lapply(layers, `[[`, "weight"), settings$penalty)
    })
    optimizer$step(backward(loss))
    ag_soft_update(list_leaves(averaged), tensors, share)
    scores
  })
}

# Each member's loss on a batch, summed over the outcomes, and its accuracy on the first one.
member_scores <- function(weights, data, activation, dropout, inputs, targets, row_weights) {
  outputs <- mlp_outputs(weights, design_features(data$design, inputs), activation, dropout)
  outputs <- split_outputs(data$outcomes, outputs)
  targets <- lapply(seq_along(outputs), \(i) ag_slice_rows(targets, i - 1, 1))
  each <- list(loss = Reduce(`+`, Map(outcome_loss, data$outcomes, outputs, targets)))
  if (has_classes(data$outcomes[[1L]])) {
    each$accuracy <- ag_argmax(outputs[[1L]], as_tensor = TRUE) + 1 == targets[[1L]]
  }
  lapply(each, \(values) ag_mean(values * row_weights))
}

# Gives a feed's function for one pass of `run`, over the training rows or else the held-out ones.
member_pass <- function(run, data, batch_size, training) {
  counts <- data$is_held != training
  used <- which(rowSums(counts) > 0)
  weights <- data$weights * counts
  weights <- weights / mean(weights[used, ])
  take <- function(rows) {
    scores <- run(
      inputs = standardized_rows(data$design, data$inputs, rows),
      targets = data$targets[, rows, drop = FALSE],
      row_weights = array(weights[rows, ], c(1L, length(rows), ncol(weights)))
    )
    lapply(scores, \(each) sum(each) / length(each))
  }
  function(progress) {
    rows <- if (training) used[sample.int(length(used))] else used
    batches <- batches_of(rows, batch_size, max(1L, batch_size %/% 2L))
    size <- \(i) length(batches[[i]])
    run_batches(\(i) take(batches[[i]]), size, length(batches), progress, training)
  }
}
