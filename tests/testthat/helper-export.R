# Models to export, for the tests and for tools/check-onnx-export.R. Each has
#   inputs(n)    random inputs for a batch of n
#   rows(x)      those inputs as a flat list of arrays with the batch first
#   expected(x)  its results, likewise, from the engine itself

tensor_case <- function(model, inputs) {
  as_rows <- \(x) lapply(ggmlR:::leaves_of(x, ""), \(leaf) aperm(values_of(leaf)))
  expected <- function(x) {
    forward <- if (is.function(model)) model else ag_eval(model)$forward
    as_rows(list(do.call(forward, rapply(x, ag_tensor, how = "list"))))
  }
  list(model = model, inputs = inputs, rows = as_rows, expected = expected)
}

keras_case <- function(model, inputs) {
  model <- suppressMessages(ggml_compile(model, "sgd", "mse", learning_rate = 0.2, backend = "cpu"))
  expected <- function(x) {
    results <- ggml_predict(model, x)
    if (is.list(results)) results else list(results)
  }
  x <- inputs(8) # a fit moves the biases and the statistics off their first values
  y <- lapply(expected(x), \(result) result + stats::rnorm(length(result)))
  model <- ggml_fit(model, x, unname(y), epochs = 1, batch_size = 4, verbose = 0)
  list(model = model, inputs = inputs, rows = identity, expected = expected)
}

normal_array <- function(...) array(stats::rnorm(prod(...)), c(...))

random_indices <- function(limit, ...) array(sample(limit, prod(...), TRUE) - 1, c(...))

layer_cases <- function() {
  features <- \(count) \(n) list(normal_array(count, n))
  norms <- ag_sequential(
    ag_linear(4, 5), ag_batch_norm(5), ag_dropout(0.5), ag_layer_norm(5), ag_rms_norm(5)
  )
  norms$forward(normal_array(4, 9))
  list(
    dense = tensor_case(
      randomized(ag_sequential(ag_linear(4, 7, "relu"), ag_linear(7, 3, "softmax"))), features(4)
    ),
    norms = tensor_case(randomized(norms), features(4)),
    convolution = tensor_case(
      randomized(ag_conv2d_layer(2, 3, c(3, 2), c(7, 6), c(2, 1), c(1, 2), c(1, 2))), features(84)
    ),
    embedding = tensor_case(ag_embedding(6, 3), \(n) list(random_indices(6, 1, n))),
    lstm_cell = tensor_case(ag_lstm_cell(3, 4, "torch"), function(n) {
      state <- list(h = normal_array(4, n), c = normal_array(4, n))
      list(x = normal_array(3, n), state = state, starts = random_indices(2, 1, n))
    }),
    gru = tensor_case(ag_gru(2, 3, "torch"), \(n) list(xs = c(features(2)(n), features(2)(n)))),
    attention = tensor_case(randomized(ag_multihead_attention(6, 2)), features(6))
  )
}

# Every row of R/export-elementwise.R, on all combinations of some numbers for which it is finite.
# They are exact as floats, and include zeros, ties and halves.
elementwise_case <- function() {
  table <- ggmlR:::elementwise_exports
  numbers <- c(-2.5, -0.75, 0, 2^-10, 0.5, 3)
  grid <- as.list(expand.grid(a = numbers, b = numbers, c = numbers))
  cases <- Map(names(table), table, f = function(op, row) {
    is_used <- vapply(paste0("$", 1:3), grepl, NA, row$c, fixed = TRUE)
    run <- \(operands) do.call(ggmlR:::engine_op, c(list(op, op), unname(operands[is_used])))
    is_finite <- is.finite(values_of(run(lapply(grid, ag_tensor))))
    rows <- which(is_finite & !duplicated(as.data.frame(grid[is_used])))
    stopifnot(length(rows) > 0L)
    \(operands) run(lapply(operands, \(x) x[rows, ]))
  })
  tensor_case(
    \(...) lapply(cases, \(case) case(list(...))),
    \(n) lapply(grid, \(values) matrix(values, length(values), n))
  )
}

function_cases <- function() {
  pair <- \(n) list(x = normal_array(3, n), y = normal_array(3, n))
  center <- c(1, -2, 3)
  members <- ag_population(2, \() ag_linear(3, 3, "tanh"))
  list(
    population = tensor_case(inputs = pair, function(x, y) {
      list(members$forward(x), ag_mse_loss(members$forward(x), y))
    }),
    elementwise = elementwise_case(),
    composed = tensor_case(inputs = pair, function(x, y) {
      list(
        log1p(x / 1000) * 1000, expm1(x / 1000) * 1000, ag_silu(x), floor(x) == floor(y),
        ag_where(x > y, x, -1), ag_clamp(x, -Inf, 0.5), sign(x), x
      )
    }),
    axes = tensor_case(inputs = pair, function(x, y) {
      list(
        ag_max(x), ag_argmax(x, as_tensor = TRUE), ag_logsumexp(x), ag_mean(x, dim = 1), ag_sum(x),
        ag_mse_loss(x, y), ag_matmul(t(x), y), x[c(3, 1, 1), ], x[, ncol(x)],
        ag_softmax_cross_entropy_loss(x, ag_argmax(y, as_tensor = TRUE)),
        ggmlR:::padded(x, 2, 1, 2), ag_concat_rows(x, matrix(7, 2, ncol(x))), ag_sub(y, center),
        ag_softmax(ag_where(x > 0.5, y, -Inf))
      )
    })
  )
}

keras_cases <- function() {
  samples <- \(...) \(n) list(normal_array(n, ...))
  image <- function() {
    ggml_model_sequential() |>
      ggml_layer_conv_2d(3, c(2, 3), "relu", c(7, 6, 2), padding = "same") |>
      ggml_layer_batch_norm()
  }
  tokens <- ggml_input(4, "tokens", "int32")
  extra <- ggml_input(2, "extra")
  encoded <- ggml_layer_embedding(tokens, 9, 4) |>
    ggml_layer_transformer_block(4, 2, ff_dim = 5, causal = TRUE, rope = TRUE) |>
    ggml_layer_sequence_pooling()
  both <- ggml_layer_concatenate(list(encoded, extra))
  heads <- list(ggml_layer_dense(both, 3, "softmax"), ggml_layer_dense(both, 1, "gelu"))
  list(
    keras_pooling = keras_case(inputs = samples(7, 6, 2), {
      image() |>
        ggml_layer_max_pooling_2d(c(3, 2), c(2, 1)) |>
        ggml_layer_flatten() |>
        ggml_layer_dropout(0.3, stochastic = TRUE) |>
        ggml_layer_dense(2, "tanh")
    }),
    keras_average = keras_case(ggml_layer_global_average_pooling_2d(image()), samples(7, 6, 2)),
    keras_recurrent = keras_case(inputs = samples(4, 2), {
      ggml_model_sequential() |>
        ggml_layer_conv_1d(3, 2, input_shape = c(4, 2)) |>
        ggml_layer_lstm(4, return_sequences = TRUE) |>
        ggml_layer_gru(2)
    }),
    keras_images = keras_case(inputs = samples(7, 6, 2), {
      ggml_layer_activation(image(), "gelu_exact") |>
        ggml_layer_max_pooling_2d(3, 2, padding = 1) |>
        ggml_layer_conv_2d_transpose(2, 2:3, strides = 3:2, padding = 0:1, output_padding = 1) |>
        ggml_layer_average_pooling_2d(padding = "same") |>
        ggml_layer_upsampling_2d(1:2, "bilinear") |>
        ggml_layer_upsampling_2d(2:1)
    }),
    keras_padded = keras_case(inputs = \(n) list(random_indices(3, n, 5)), {
      phrases <- ggml_input(5, "phrases")
      scaled <- ggml_layer_custom(\(ctx, x) x * ctx$weights$w, weights = list(w = 2))
      read <- ggml_layer_embedding(phrases, 3, 2, mask_zero = TRUE) |>
        ggml_layer_conv_1d(2, 2, padding = "causal", dilation_rate = 2) |>
        ggml_layer_gru(2, return_sequences = TRUE, bidirectional = TRUE) |>
        ggml_layer_attention(4) |>
        ggml_layer_max_pooling_1d(2, 1) |>
        ggml_layer_global_average_pooling_1d()
      ggml_model(phrases, scaled(read))
    }),
    keras_transformer = keras_case(
      ggml_model(list(tokens, extra), heads), \(n) list(random_indices(9, n, 4), normal_array(n, 2))
    )
  )
}

export_cases <- function() c(layer_cases(), function_cases(), keras_cases())

row_major <- function(arrays) unlist(lapply(arrays, aperm), use.names = FALSE)

# In the C locale, as on a bare Debian, R cannot give a function an argument with an accent.
local_utf8 <- function(envir = parent.frame()) {
  if (!l10n_info()[["UTF-8"]]) withr::local_locale(c(LC_CTYPE = "C.UTF-8"), .local_envir = envir)
}
