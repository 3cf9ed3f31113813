functional_norms <- function(...) {
  input <- ggml_input(2)
  hidden <- ggml_layer_dense(ggml_layer_batch_norm(input, name = "first"), 2, "relu", name = "line")
  compiled(ggml_model(input, ggml_layer_batch_norm(hidden, name = "second")), ...)
}

population_variance <- function(x) apply(x, 2L, \(column) mean((column - mean(column))^2))

test_backends("a functional batch_norm predicts with the statistics of all the rows, sorted too", {
  x <- cbind(sort(rnorm(12000, 5)), rep(c(-3, 3), 6000))
  model <- functional_norms(backend = backend, learning_rate = 0)
  fitted <- quiet_fit(model, x, x, batch_size = 3000, shuffle = FALSE)
  weights <- ggml_get_weights(fitted)
  expect_near(weights$first$running_mean, colMeans(x))
  expect_near(weights$first$running_var, population_variance(x))
  hidden <- pmax(scale(x, scale = sqrt(population_variance(x))) %*% weights$line$weight, 0)
  expect_near(weights$second$running_var, population_variance(hidden), 1e-4)

  path <- withr::local_tempfile()
  ggml_save_model(ggml_freeze_bn_stats(fitted, layer_names = "first"), path)
  again <- ggml_get_weights(quiet_fit(ggml_load_model(path), x[1:9, ], x[1:9, ]))
  expect_identical(again$first, weights$first)
  expect_false(identical(again$second, weights$second))
})

test_seeded("rows that are too many for one batch, and a generator's, stand for all of them", {
  x <- matrix(seq(0, 1, length.out = 9000))
  wide <- ggml_layer_dense(ggml_layer_batch_norm(starting_with(1), name = "norm"), 1000)
  model <- compiled(ggml_layer_dense(wide, 1), learning_rate = 0)
  statistics <- \(model) unlist(ggml_get_weights(model)$norm[3:4])
  expect_near(statistics(quiet_fit(model, x, x, 1, 1000, shuffle = FALSE)), c(0.5, 1 / 12), 1e-4)

  taken <- 0
  sorted <- function() {
    taken <<- taken + 1
    rep(list(matrix((taken - runif(100)) / 300)), 2L)
  }
  generated <- ggml_fit_generator(model, sorted, 300, 1, 100, verbose = 0)
  expect_near(statistics(generated), c(0.5, 1 / 12), 0.01)
})

test_seeded("a shared batch_norm pools its uses", {
  norm <- ggml_batch_norm(name = "norm")
  inputs <- list(ggml_input(1), ggml_input(1))
  model <- compiled(ggml_model(inputs, ggml_layer_add(lapply(inputs, ggml_apply, norm))))
  x <- list(samples(30, 1), samples(30, 1) + 8)
  weights <- ggml_get_weights(quiet_fit(model, x, x[[1]]))$norm
  expect_near(weights$running_var, population_variance(matrix(unlist(x))))
})

test_seeded("batch_norm never trains on one sample", {
  x <- samples(9, 2)
  model <- with_random_weights(functional_norms(learning_rate = 0))
  loss_at <- \(size) quiet_fit(model, x, x, batch_size = size, shuffle = FALSE)$history$train_loss
  expect_identical(loss_at(8), loss_at(9))
  expect_refusal(loss_at(1), "one sample")
  expect_refusal(ggml_trainer(model, 1), "one sample")
})

test_seeded("statistics follow a loop that the user drives, and travel in its state", {
  x <- samples(50, 2) + 10
  model <- functional_norms(learning_rate = 0)
  layer <- ggml_as_layer(model)
  expect_warning(trainer <- ggml_trainer(model, 50), "calibrate_bn")
  for (i in 1:100) c(trainer$step(x, x), layer$forward(t(x)))
  for (trained in list(trainer$model(), layer$model())) {
    expect_near(ggml_get_weights(trained)$first$running_mean, colMeans(x), 1e-3)
  }
  copy <- ag_load_state_dict(ggml_as_layer(model), ag_state_dict(layer))
  expect_identical(flat_weights(copy$model()), flat_weights(layer$model()))
})

test_seeded("weights without statistics are the RMS form, unless they only amend a fitted layer", {
  input <- ggml_input(2)
  normed <- ggml_layer_batch_norm(input, name = "norm")
  affine <- list(norm = list(gamma = c(1, 2), beta = c(0, 1)))
  expect_message(old <- ggml_set_weights(compiled(ggml_model(input, normed)), affine), "RMS")
  expect_near(predict(old, t(3:4)), c(3, 8) / sqrt(12.5) + 0:1)
  expect_named(ggml_get_weights(quiet_fit(old, diag(2), diag(2)))$norm, c("gamma", "beta"))

  fitted <- quiet_fit(compiled(ggml_model(input, ggml_layer_dense(normed, 2))), diag(2), diag(2))
  expect_near(ggml_get_weights(ggml_set_weights(fitted, affine))$norm$running_mean, c(0.5, 0.5))
})
