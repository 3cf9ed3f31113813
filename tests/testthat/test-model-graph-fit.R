# outputs = crossprod(w, inputs), on physical batches of 4.
linear_graph <- function(device, w) {
  ctx <- ggml_init()
  inputs <- ggml_new_tensor_2d(ctx, GGML_TYPE_F32, nrow(w), 4)
  weight <- ggml_set_param(tensor_from(ctx, w))
  list(weight = weight, head = list(
    sched = ggml_backend_sched_new(list(backend_for(device))), ctx_compute = ctx, inputs = inputs,
    outputs = ggml_mul_mat(ctx, weight, inputs)
  ))
}

dataset_of <- function(x, y) {
  dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, nrow(x), nrow(y), ncol(x))
  ggml_set_f32(ggml_opt_dataset_data(dataset), x)
  ggml_set_f32(ggml_opt_dataset_labels(dataset), y)
  dataset
}

at_rate <- \(rate) list(on_train_begin = \(logs, state) ggml_opt_set_lr(state$lr_ud, rate, rate))

test_on(c("cpu", "gpu"), "a graph is trained as by gradient descent in R, on logical batches", {
  x <- noise(3, 24)
  y <- noise(2, 24)
  w <- noise(3, 2)
  graph <- linear_graph(device, w)
  history <- do.call(ggml_fit, c(graph$head, list(
    dataset = dataset_of(x, y), optimizer = ggml_opt_optimizer_type_sgd(), nepoch = 2,
    nbatch_logical = 8, val_split = 1 / 3, shuffle = FALSE, callbacks = at_rate(0.1),
    silent = TRUE, weight_decay = 0.5
  )))
  for (batch in rep(list(1:8, 9:16), 2)) {
    w <- w - 0.1 * (tcrossprod(x[, batch], crossprod(w, x[, batch]) - y[, batch]) / 8 + 0.5 * w)
  }
  expect_close(ggml_get_f32(graph$weight), c(w), 1e-5)
  expect_named(history, c("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy"))
  expect_close(history$val_loss[2], mean((crossprod(w, x) - y)[, 17:24]^2), 1e-5)
})

test_that("each loss has its value", {
  x <- matrix(stats::runif(8, 0.1, 0.9), 2)
  y <- 3 * diag(2)[, c(1, 2, 2, 1)]
  cases <- list(
    mean = mean(x), sum = sum(x), mse = mean((x - y)^2), mae = mean(abs(x - y)),
    cross_entropy = -sum(y * log(proportions(exp(x), 2))) / 4,
    weighted_mse = mean(t((x - y)^2) * 1:4), huber = mean(ifelse(y > 0, y - x - 0.5, x^2 / 2)),
    binary_cross_entropy = -mean(y * log(x) + (1 - y) * log(1 - x))
  )
  dataset <- dataset_of(x, y)
  ggml_set_f32(ggml_opt_dataset_weights(dataset), 1:4)
  for (name in names(cases)) {
    code <- get(paste0("ggml_opt_loss_type_", name))()
    settings <- list(dataset, code, nbatch_logical = 4, silent = TRUE)
    history <- do.call(ggml_opt_fit, c(linear_graph("cpu", diag(2))$head, settings))
    expect_close(history$train_loss, cases[[name]], 1e-5, name)
  }
})

test_that("a classifier learns from a generator, until a callback stops it", {
  withr::local_seed(1)
  generator <- function() {
    x <- noise(2, 4)
    list(labels = rbind(x[1, ] > 0, x[1, ] <= 0), inputs = c(x))
  }
  stopper <- list(on_epoch_end = \(epoch, logs, state) state$stop <- epoch == 4)
  history <- do.call(ggml_fit_opt_gen, c(linear_graph("cpu", matrix(0, 2, 2))$head, list(
    generator, 20,
    epochs = 9, initial_epoch = 1, validation_generator = generator, validation_steps = 10,
    loss_type = ggml_opt_loss_type_cross_entropy(), callbacks = list(at_rate(0.1), stopper),
    silent = TRUE
  )))
  expect_identical(history$epoch, 2:4)
  expect_equal(history$steps, rep(20, 3))
  expect_gt(history$val_accuracy[3], 0.85)
})

test_that("what cannot be trained is refused", {
  head <- linear_graph("cpu", diag(2))$head
  dataset <- dataset_of(noise(2, 10), noise(2, 10))
  fit <- function(...) {
    settings <- list(dataset = dataset, nbatch_logical = 4, nepoch = 1, silent = TRUE)
    do.call(ggml_fit_opt, utils::modifyList(c(head, settings), list(...)))
  }
  expect_warning(fit(), "left out")
  dataset <- dataset_of(noise(2, 8), noise(2, 8))
  expect_refusal(fit(nbatch_logical = 12), "do not fill a batch")
  expect_refusal(fit(outputs = ggml_neg(head$ctx_compute, head$inputs)), "no parameter")
  expect_refusal(fit(dataset = dataset_of(noise(2, 8), noise(1, 8))), "labels must be 2x4")
  expect_refusal(fit(loss_type = ggml_opt_loss_type_weighted_mse()), "needs weights")
  ggml_opt_dataset_free(dataset)
  expect_refusal(ggml_opt_dataset_ndata(dataset), "freed")
})

test_that("a logical batch is whole physical ones, and every fit shuffles alike", {
  withr::local_seed(1)
  dataset <- dataset_of(noise(2, 16), noise(2, 16))
  fitted <- function(nbatch_logical, ...) {
    graph <- linear_graph("cpu", diag(2))
    settings <- list(dataset, nepoch = 2, nbatch_logical = nbatch_logical, silent = TRUE, ...)
    do.call(ggml_fit_opt, c(graph$head, settings))
    ggml_get_f32(graph$weight)
  }
  expect_no_draw(single <- fitted(4))
  withr::local_seed(7)
  expect_identical(fitted(1), single)
  expect_identical(fitted(11), fitted(8))
  expect_false(identical(fitted(8), single) || identical(fitted(4, shuffle = FALSE), single))
})
