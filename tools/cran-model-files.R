# Writes tests/testthat/fixtures/cran-models.rds: small models as the CRAN package saves them, each
# with an input and that package's predictions.
#
# usage: R_LIBS=<a library with the CRAN ggmlR> Rscript tools/cran-model-files.R
library(ggmlR)
set.seed(1)
rows <- 4L
numbers <- function(...) array(round(rnorm(rows * prod(...)), 2), c(rows, ...))
tokens <- function(steps) matrix(sample(0:6, rows * steps, replace = TRUE), rows)

fitted_case <- function(model, x) {
  faster <- list(on_epoch_begin = function(epoch, logs, state) ggml_opt_set_lr(state$lr_ud, 0.1))
  model <- ggml_compile(model, loss = "mse", metrics = NULL, backend = "cpu") |>
    ggml_fit(x, numbers(2), epochs = 4L, batch_size = rows, verbose = 0L, callbacks = list(faster))
  path <- tempfile()
  ggml_save_model(model, path)
  list(saved = readRDS(path), x = x, prediction = ggml_predict(model, x, batch_size = rows))
}

sequential <- function(x, layers) {
  model <- ggml_model_sequential()
  model$input_shape <- dim(x)[-1L]
  fitted_case(ggml_layer_dense(layers(model), 2L), x)
}

functional <- function(x, layers, dtype = "float32") {
  inputs <- lapply(if (is.list(x)) x else list(x), \(x) ggml_input(dim(x)[-1L], dtype = dtype))
  fitted_case(ggml_model(inputs, ggml_layer_dense(do.call(layers, inputs), 2L)), x)
}

cases <- list(
  dense = sequential(numbers(3), function(model) {
    ggml_layer_dense(model, 4L, "relu") |>
      ggml_layer_batch_norm() |>
      ggml_layer_dropout(0.2) |>
      ggml_layer_dense(3L, "silu") |>
      ggml_layer_layer_norm()
  }),
  image = sequential(numbers(6, 5, 2), function(model) {
    ggml_layer_conv_2d(model, 3L, c(3L, 2L), "relu") |>
      ggml_layer_batch_norm() |>
      ggml_layer_max_pooling_2d() |>
      ggml_layer_flatten()
  }),
  image_same = functional(numbers(5, 4, 2), function(x) {
    ggml_layer_conv_2d(x, 2L, 3L, "tanh", padding = "same") |>
      ggml_layer_batch_norm() |>
      ggml_layer_global_average_pooling_2d()
  }),
  conv_1d = sequential(numbers(6, 2), \(x) ggml_layer_flatten(ggml_layer_conv_1d(x, 3L, 3L))),
  lstm = sequential(numbers(4, 2), \(x) ggml_layer_lstm(x, 3L)),
  gru = sequential(numbers(4, 2), \(x) ggml_layer_flatten(ggml_layer_gru(x, 3L, TRUE))),
  transformer = functional(tokens(3), dtype = "int32", function(x) {
    ggml_layer_embedding(x, 7L, 4L) |>
      ggml_layer_positional_embedding() |>
      ggml_layer_transformer_block(4L, 2L, ff_dim = 4L, causal = TRUE) |>
      ggml_layer_sequence_pooling()
  }),
  shared = functional(list(numbers(3), numbers(3)), function(a, b) {
    encoder <- ggml_dense(2L, "tanh")
    ggml_layer_concatenate(list(ggml_apply(a, encoder), ggml_apply(b, encoder)))
  })
)
saveRDS(cases, "tests/testthat/fixtures/cran-models.rds", compress = "xz")
