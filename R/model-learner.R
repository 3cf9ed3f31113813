# A learner is a model in training: a network with its own copy of the weights, and an optimizer.
# ggml_fit(), ggml_fit_generator() and ggml_trainer() differ only in how they feed it batches.

new_learner <- function(model, graph, weight_decay = model$compilation$weight_decay, window = 1L) {
  settings <- model$compilation
  network <- new_network(graph, settings$place, model_weights(model, graph), copies = TRUE)
  weights <- trained_weights(network)
  rate <- settings$learning_rate
  is_sgd <- check_optimizer(settings$optimizer) == "sgd"
  optimizer <- if (is_sgd) {
    optimizer_sgd(weights, rate, accumulate_steps = window)
  } else {
    optimizer_adamw(weights, rate, weight_decay = weight_decay, accumulate_steps = window)
  }
  list2env(parent = emptyenv(), list(
    model = model, network = network, optimizer = optimizer, heads = model_heads(model),
    # Under plain SGD a penalty's gradient is exactly a decay of the weights. The frameworks set a
    # penalty of their own, which spares the biases.
    penalty = settings$penalty %||% if (is_sgd) weight_decay else 0,
    penalized = if (!is.null(settings$penalty)) weights[!endsWith(names(weights), "_bias")]
  ))
}

# Gives a recorded function that scores a batch, and if `training` also updates the weights. `fetch`
# turns its arguments into the batch's tensors; `name` tells apart functions with different ones.
batch_function <- function(learner, training, name = "given", fetch = list, buffers = NULL) {
  network <- learner$network
  weights <- learner$optimizer$params
  updates <- training && length(weights) > 0L
  body <- function(...) {
    metrics <- learner$model$compilation$metrics
    scores <- score_batch(network, learner$heads, metrics, fetch(...), training)
    if (!updates || learner$penalty == 0) {
      return(scores)
    }
    loss <- with_penalty(scores$loss, learner$penalized %||% weights, learner$penalty)
    c(list(loss = loss, own_loss = scores$loss), scores[-1L])
  }
  optimizer <- if (updates) learner$optimizer
  run <- network_function(network, paste(name, training), body, buffers, optimizer)
  if (updates && learner$penalty > 0) \(...) without_penalty(run(...)) else run
}

with_penalty <- function(loss, weights, penalty) {
  if (penalty == 0) {
    return(loss)
  }
  loss + penalty / 2 * Reduce(ag_add, lapply(weights, \(weight) ag_sum(weight * weight)))
}

without_penalty <- function(scores) c(list(loss = scores$own_loss), scores[-(1:2)])

# A model with the learner's present weights and its optimizer's state.
learner_model <- function(learner, network = copy_network(learner$network), progress = NULL) {
  model <- with_weights(learner$model, network$graph, network$handles)
  optimizer <- learner$optimizer
  model$training_state <- if (optimizer$accum_count == 0L) {
    c(list(optimizer = optimizer$state(), learning_rate = optimizer$lr), progress)
  }
  model
}

# What an earlier fit left for this one; an empty list unless it is to `resume`.
state_to_resume <- function(model, resume) {
  if (!as_switch(resume)) {
    return(list())
  }
  model$training_state %||%
    stop_argument("resume = TRUE needs a model that was fitted since it was last compiled")
}

resume_optimizer <- function(learner, state) {
  if (length(state) > 0L) {
    learner$optimizer$lr <- state$learning_rate
    with_place(learner$network$place, learner$optimizer$load_state(state$optimizer))
  }
}

# For labels that come a batch at a time. What they settle changes the step, which is recorded
# again.
take_labels <- function(learner, model, data) {
  labelled <- with_labels(model, learner$network$graph, data, heads = learner$heads)
  settled <- \(model) list(model$label_kinds, model$compilation[["label_forms"]])
  if (!identical(settled(labelled), settled(model))) {
    learner$heads <- model_heads(labelled)
    lapply(learner$network$captures, ag_capture_free)
  }
  learner$model <- labelled
}
