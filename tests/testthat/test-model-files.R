as_file <- function(object, envir = parent.frame()) {
  path <- withr::local_tempfile(.local_envir = envir)
  saveRDS(object, path)
  path
}

# Written by tools/cran-model-files.R.
cran_cases <- readRDS(test_path("fixtures", "cran-models.rds"))

for (name in names(cran_cases)) {
  test_that(sprintf("the CRAN package's %s model predicts the same, and again once saved", name), {
    case <- cran_cases[[name]]
    path <- as_file(case$saved)
    model <- suppressMessages(ggml_load_model(path, "cpu"))
    prediction <- ggml_predict(model, case$x)
    expect_near(prediction, case$prediction)
    ggml_save_model(model, path)
    expect_identical(ggml_predict(ggml_load_model(path, "cpu"), case$x), prediction)
  })
}

test_seeded("a loaded model predicts and saves with its latest weights", {
  case <- cran_cases$shared
  loaded <- ggml_load_model(as_file(case$saved), "cpu")
  fitted <- quiet_fit(loaded, case$x, case$prediction + 1, epochs = 5)
  prediction <- ggml_predict(fitted, case$x)
  expect_gt(min(prediction - case$prediction), 0)
  path <- withr::local_tempfile()
  ggml_save_model(fitted, path)
  expect_identical(ggml_predict(ggml_load_model(path), case$x), prediction)
  in_another <- in_new_process(\(path, x) ggml_predict(readRDS(path), x), as_file(fitted), case$x)
  expect_identical(in_another, prediction)
})

test_that("a version 2 batch_norm without statistics is an RMS norm", {
  saved <- cran_cases$dense$saved
  saved$version <- 2L
  saved$compilation[c("weight_decay", "predict_precision")] <- NULL
  saved$layers[[2]]$weights_data[c("running_mean", "running_var")] <- NULL
  old <- ggml_load_model(as_file(saved))
  saved$layers[[2]]$type <- "rms_norm"
  x <- cran_cases$dense$x
  expect_identical(ggml_predict(old, x), ggml_predict(ggml_load_model(as_file(saved)), x))
})

test_that("foreign and damaged files are refused", {
  saved <- cran_cases$dense$saved
  use <- \(saved) ggml_predict(ggml_load_model(as_file(saved)), cran_cases$dense$x)
  with_bias <- function(value, name = "bias") {
    saved$layers[[1]]$weights_data[[name]] <- value
    saved
  }
  expect_refusal(ggml_load_model(tempfile()), "cannot read")
  expect_refusal(use(1:3), "not a file written by")
  expect_refusal(use(replace(saved, "version", 1L)), "ggml_save_weights")
  expect_refusal(use(replace(saved, "version", 5L)), "newer")
  expect_refusal(use(replace(saved, "model_class", "tree")), "Unknown model class")
  expect_refusal(use(with_bias(NULL)), "saved weights lack")
  expect_refusal(use(with_bias(1)), "the layer expects")
  expect_refusal(use(with_bias(rep(NA_real_, 4))), "damaged")
  expect_refusal(use(with_bias(1, "running_mean")), "does not have")
})

test_seeded("a weights file holds every kind of weight", {
  model <- ggml_layer_embedding(starting_with(3), 5, 2) |>
    ggml_layer_lstm(2) |>
    ggml_layer_batch_norm() |>
    compiled()
  source <- with_random_weights(model)
  path <- withr::local_tempfile()
  ggml_save_weights(source, path)
  expect_identical(ggml_get_weights(ggml_load_weights(model, path)), ggml_get_weights(source))
  expect_refusal(ggml_load_weights(compiled(small_mlp()), path), "Architecture mismatch")
  expect_refusal(ggml_load_weights(model, as_file(1)), "Invalid weights file")
})

test_seeded("a file grows only linearly with residual connections", {
  input <- output <- ggml_input(c(2, 2))
  for (i in 1:16) output <- ggml_layer_transformer_block(output, 2)
  model <- with_random_weights(compiled(ggml_model(input, output)))
  path <- withr::local_tempfile()
  ggml_save_model(model, path)
  expect_lt(file.size(path), 2e5)
  expect_identical(ggml_get_weights(ggml_load_model(path)), ggml_get_weights(model))
})

test_that("saveRDS() of a model grows linearly with its residual connections", {
  size_of <- function(blocks) {
    input <- ggml_input(3)
    add_block <- \(x, i) ggml_layer_add(list(x, ggml_layer_dense(x, 3)))
    model <- ggml_model(input, Reduce(add_block, seq_len(blocks), input))
    bytes <- serialize(model, NULL)
    expect_length(nn_topo_sort(unserialize(bytes)$outputs), 1 + 2 * blocks)
    length(bytes)
  }
  expect_lt(size_of(16), 2.2 * size_of(8))
})

test_seeded("a file has the global variables of a custom layer and a loss, and no others", {
  globals <- list(test_gain = 3, test_power = 4, test_data = 1:9, weights = 1:9)
  list2env(globals, globalenv())
  withr::defer(rm(list = names(globals), envir = globalenv()))
  global <- \(f) `environment<-`(f, globalenv())
  amplify <- ggml_layer_custom(global(function(ctx, x) {
    test_data <- x * test_gain
    test_data + length(ctx$weights)
  }))
  loss <- global(\(prediction, y) (prediction - y)^test_power)
  x <- samples(5, 3)
  input <- ggml_input(3)
  for (model in list(amplify(starting_with(3L)), ggml_model(input, amplify(input)))) {
    list2env(globals, globalenv())
    path <- withr::local_tempfile()
    ggml_save_model(compiled(model, loss), path)
    expect_setequal(names(readRDS(path)$globals), c("test_gain", "test_power"))
    list2env(list(test_gain = 0, test_power = 0), globalenv())
    loaded <- suppressMessages(ggml_load_model(path, "cpu"))
    expect_near(predict(loaded, x), 3 * x)
    expect_near(ggml_evaluate(loaded, x, x)$loss / mean((2 * x)^4), 1)
  }
})
