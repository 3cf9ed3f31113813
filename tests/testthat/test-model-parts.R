layer_value <- function(model, name, x, activation = tanh) {
  weights <- ggml_get_weights(model)[[name]]
  activation(sweep(x %*% weights$weight, 2, weights$bias, `+`))
}

fitted_chains <- function(x) {
  chain <- function(start) {
    ggml_layer_dense(start, 4, "tanh", name = "first") |>
      ggml_layer_dense(2, "tanh", name = "code") |>
      ggml_layer_dense(3, name = "last")
  }
  input <- ggml_input(3)
  models <- list(chain(starting_with(3)), ggml_model(input, chain(input)))
  lapply(models, \(model) quiet_fit(compiled(model), x, x, epochs = 2))
}

test_seeded("a part of a fitted model predicts with its trained weights, and is saved with them", {
  x <- samples(8, 3)
  for (model in fitted_chains(x)) {
    codes <- layer_value(model, "code", layer_value(model, "first", x))
    expect_near(expect_no_warning(predict(ggml_model_part(model, "code"), x)), codes)
    expect_near(predict(ggml_pop_layer(model), x), codes)
    path <- withr::local_tempfile()
    ggml_save_model(ggml_model_part(model, inputs = "code"), path)
    expect_near(predict(ggml_load_model(path, "cpu"), codes), predict(model, x))
    expect_refusal(ggml_model_part(model, "first", "code"), "comes before the outputs")
    expect_refusal(ggml_model_part(model, "none"), "among the model's layers")
  }
})

test_seeded("a popped model takes a new head and other labels, and leaves the old one alone", {
  x <- samples(20, 3)
  model <- quiet_fit(compiled(small_mlp(2, "softmax"), NULL), x, gl(2, 10), epochs = 2)
  before <- ggml_get_weights(model)
  other <- ggml_layer_dense(ggml_freeze_weights(ggml_pop_layer(model)), 4, "softmax")
  other <- quiet_fit(compiled(other, NULL), x, gl(4, 5, labels = letters[1:4]), epochs = 2)
  expect_identical(ggml_get_weights(other)[[1L]], before[[1L]])
  expect_identical(levels(predict(other, x, type = "class")), letters[1:4])
  expect_identical(ggml_get_weights(model), before)
})

test_seeded("a model on the nodes of a fitted one starts with the latest weights", {
  x <- samples(8, 3)
  first <- fitted_chains(x)[[2L]]
  head <- ggml_layer_dense(ggml_get_layer(first, name = "code"), 1, name = "head")
  second <- compiled(ggml_model(first$inputs, head))
  expect_identical(ggml_get_weights(second)[1:2], ggml_get_weights(first)[1:2])
  expect_warning(predict(second, x), "weights of \"head\" were never")

  second <- quiet_fit(second, x, x[, 1], epochs = 2)
  expect_false(identical(ggml_get_weights(second)$code, ggml_get_weights(first)$code))
  path <- withr::local_tempfile()
  ggml_save_model(second, path)
  for (source in list(second, ggml_load_model(path, "cpu"))) {
    third <- compiled(ggml_model(source$inputs, ggml_get_layer(source, name = "code")))
    expect_identical(ggml_get_weights(third), ggml_get_weights(second)[1:2])
  }
})

test_seeded("what is frozen in a functional model stays so in one that is built on it", {
  x <- samples(8, 3)
  input <- ggml_input(3)
  base <- ggml_model(input, ggml_layer_batch_norm(ggml_layer_dense(input, 2)))
  base <- ggml_freeze_bn_stats(ggml_freeze_weights(quiet_fit(compiled(base), x, x[, 1:2])))
  model <- compiled(ggml_model(base$inputs, ggml_layer_dense(base$outputs[[1L]], 1)))
  trunk_after <- \(model) ggml_get_weights(quiet_fit(model, 2 * x, x[, 1]))[1:2]
  expect_identical(trunk_after(model), ggml_get_weights(base))
  expect_false(identical(trunk_after(ggml_unfreeze_weights(model)), ggml_get_weights(base)))
})

test_seeded("one branch of a shared layer keeps the weights, and only the input that it needs", {
  shared <- ggml_dense(2, "tanh", name = "shared")
  inputs <- list(ggml_input(3), ggml_input(3))
  branches <- lapply(inputs, ggml_apply, shared)
  x <- samples(8, 3)
  model <- compiled(ggml_model(inputs, ggml_layer_add(branches)))
  model <- quiet_fit(model, list(x, -x), x[, 1:2], epochs = 2)
  for (branch in branches) {
    expect_near(predict(ggml_model_part(model, branch), x), layer_value(model, "shared", x))
  }
  expect_refusal(ggml_model_part(model, "shared"), "several layers share")
  expect_refusal(ggml_pop_layer(model), "chain of layers")
})
