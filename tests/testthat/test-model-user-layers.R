blend <- function(name = NULL) {
  ggml_layer_custom(
    \(ctx, x) ag_matmul(ctx$weights$map, x$left) * x$right + ctx$weights$shift, name,
    output_shape = \(shape) shape$right,
    weights = \(shape) list(map = matrix(rnorm(6), shape$right, shape$left), shift = c(0, 0))
  )
}

test_seeded("a custom layer's weights are fitted, saved and read", {
  inputs <- list(left = ggml_input(3), right = ggml_input(2))
  model <- compiled(ggml_model(inputs, blend()(inputs, "blend")), learning_rate = 0.1)
  x <- list(left = samples(40, 3), right = samples(40, 2))
  map <- matrix(1:6 / 4, 2)
  y <- tcrossprod(x$left, map) * x$right + 1
  fitted <- quiet_fit(model, x, y, epochs = 200, batch_size = 40)
  expect_near(ggml_get_weights(fitted)$blend$map, map, 0.01)
  path <- withr::local_tempfile()
  ggml_save_model(fitted, path)
  expect_identical(predict(ggml_load_model(path), x), predict(fitted, x))
  expect_no_draw(capture.output(summary(model)))
})

test_seeded("each use of a custom layer has its own name and weights, unless it is applied", {
  layer <- ggml_layer_custom(\(ctx, x) x * ctx$weights$w, "same", weights = list(w = 1:2))
  input <- ggml_input(2)
  names_in <- \(model) names(ggml_get_weights(compiled(model)))
  twice <- names_in(ggml_model(input, layer(layer(input))))
  expect_match(twice, "^same_[0-9]+$")
  expect_length(unique(twice), 2L)
  expect_identical(names_in(layer(layer(starting_with(2)))), c("same", "same_1"))
  expect_length(names_in(ggml_model(input, ggml_apply(ggml_apply(input, layer), layer))), 1L)

  model <- ggml_model(input, list(layer(input), ggml_layer_dense(input, 1, name = "other")))
  model <- compiled(model, list(other = "mae", same = "mse")) # as it was before names had numbers
  expect_near(muffled("untrained", predict(model, t(c(3, 4))))[[1L]], t(c(3, 8)))
})

test_seeded("low-level ops see each input with its own axes", {
  inputs <- list(ggml_input(c(2, 3)), ggml_input(c(2, 1)))
  layer <- ggml_layer_custom(\(ctx, x) ggml_mul(ctx, x[[1L]], x[[2L]]))
  x <- list(samples(4, 2, 3), samples(4, 2, 1))
  result <- predict(compiled(ggml_model(inputs, layer(inputs))), x, flatten = FALSE)
  expect_near(result, x[[1L]] * c(x[[2L]]))
})

test_seeded("weights that are no named numbers are refused", {
  make <- \(weights) ggml_layer_custom(\(ctx, x) x, weights = weights)
  expect_refusal(make(list(1)), "weights must be a named list")
  expect_refusal(make(list(w = NA)), "weights$w must be finite")
  expect_refusal(compiled(make(\(shape) 1)(starting_with(2))), "custom_1", "weights() must be")
})

test_seeded("a fit warns of parameters that a custom layer finds outside itself", {
  w <- ag_param(1)
  inner <- ag_linear(2, 2)
  fit_with <- function(...) {
    model <- compiled(ggml_layer_custom(...)(ggml_layer_dense(starting_with(2), 2)))
    quiet_fit(model, diag(2), diag(2))
  }
  expect_warning(fit_with(\(ctx, x) inner$forward(x) * w), "uses inner, w from outside")
  expect_no_warning(fit_with(weights = list(w = 1), function(ctx, x) {
    inner <- ctx$weights$w
    x * inner
  }))
})

test_on("fast", "a model with a custom layer makes a population, and prints its sizes", {
  inputs <- list(left = ggml_input(3), right = ggml_input(2))
  model <- compiled(ggml_model(inputs, blend()(inputs)))
  members <- ag_population(2, \() ggml_as_layer(model))
  x <- list(draw(3, 4), draw(2, 4))
  alone <- ag_load_state_dict(ggml_as_layer(model), ag_member(members, 2))
  expect_close(do.call(members$forward, x)$data[, , 2L], do.call(alone$forward, x))
  expect_output(print(alone), "ggml_model_layer(3 & 2 -> 2)", fixed = TRUE)
})
