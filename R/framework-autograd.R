# The learners' way with an ag_sequential. Unlike a compiled model it has no device of its own, so
# the fit has a `backend`, "cpu" or "gpu".

fit_autograd <- function(model, x, y, n_out, settings, training_fn) {
  backend <- if (as_backend(settings$backend) == "vulkan") "vulkan" else "cpu"
  if (is.factor(y)) y <- t(factor_source(y, levels(y), n_out, "y")$read(seq_along(y)))
  model <- with_place(choose_place(model, backend), {
    check_output_size(nrow(ag_eval(model)$forward(ag_tensor(t(x[1L, , drop = FALSE])))), n_out)
    (training_fn %||% train_autograd)(ag_train(model), x, y, settings)
  })
  check(inherits(model, "ag_sequential"), model, "an ag_sequential", "the result of training_fn")
  list(model = ag_eval(model), backend = if (backend == "cpu") "cpu" else "gpu")
}

# The default `training_fn`. `y` is one column of numbers, or one-hot classes.
train_autograd <- function(model, x, y, pars) {
  warn_ignored("for an ag_sequential", c(
    validation_split = pars$validation_split > 0, callbacks = length(pars$callbacks) > 0L
  ))
  loss <- if (ncol(y) == 1L) ag_mse_loss else ag_softmax_cross_entropy_loss
  new_optimizer <- if (pars$optimizer == "sgd") optimizer_sgd else optimizer_adam
  step <- own_capture(
    \(x, y) list(loss = loss(model$forward(x), y)),
    params = buffers_of(model), optimizer = new_optimizer(model$parameters(), pars$learning_rate),
    max_grad_norm = if (is.finite(pars$max_grad_norm)) check_norm_limit(pars$max_grad_norm)
  )
  on.exit(ag_capture_free(step))
  x <- t(unname(x))
  y <- t(y)
  take <- \(rows) step(x = x[, rows, drop = FALSE], y = y[, rows, drop = FALSE])
  least <- if (length(buffers_of(model)) > 0L) 2L else 1L # batch normalization needs two samples
  feed <- list(steps = ceiling(ncol(x) / pars$batch_size), train = function(progress) {
    batches <- batches_of(sample.int(ncol(x)), pars$batch_size, least)
    run_batches(\(i) take(batches[[i]]), \(i) length(batches[[i]]), length(batches), progress)
  })
  epochs <- seq_len(pars$epochs)
  verbose <- is_verbose(pars$verbose)
  muffled("diverged", run_epochs(new_run_log(epochs), feed, epochs, list(), new.env(), verbose))
  model
}

predict_autograd <- function(fit, x) {
  forward <- \(rows) as.matrix(fit$model$forward(ag_tensor(t(x[rows, , drop = FALSE]))))
  with_place(choose_place(fit$model, surviving_backend(fit$backend)), {
    t(do.call(cbind, lapply(batches_of(seq_len(nrow(x)), prediction_rows), forward)))
  })
}

# Apart from the learner, so that the function holds neither the task nor its data.
autograd_rebuilder <- function(model_fn, n_features, n_out, pars) {
  arguments <- list(NULL, n_features, n_out, pars)
  force(model_fn)
  function() do.call(model_fn, arguments)
}

rebuild_autograd <- function(rebuild, state) {
  local_random_state() # the weights that it draws are overwritten
  with_place(cpu_place(fast = TRUE), tryCatch(
    ag_eval(ag_load_state_dict(rebuild(), state)),
    error = function(error) {
      why <- conditionMessage(error)
      stop_argument("model_fn must build the same model when its task is NULL, but: %s", why)
    }
  ))
}
