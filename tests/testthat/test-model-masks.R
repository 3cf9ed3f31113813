# A padded sequence must get what it gets alone. test-torch-cases.R has three such networks too.

lengths_in_test <- c(8, 5, 4)

padded_samples <- function(fill) {
  x <- samples(3, 8, 2)
  replace(x, slice.index(x, 2L) > lengths_in_test, fill)
}

sequence_model <- function(steps, layers, ...) {
  input <- ggml_input(c(steps, 2))
  compiled(ggml_model(input, layers(input)), ...)
}

masked_layers <- list(
  gru = \(x) ggml_layer_gru(x, 2, TRUE, bidirectional = TRUE),
  lstm = \(x) ggml_layer_lstm(ggml_layer_lstm(x, 2, TRUE), 2),
  attention = \(x) ggml_layer_attention(ggml_layer_layer_norm(x), 2, causal = FALSE, rope = TRUE),
  same = \(x) ggml_layer_conv_1d(x, 2, 4, "sigmoid", strides = 2, padding = "same"),
  causal = \(x) ggml_layer_conv_1d(x, 2, 2, padding = "causal", dilation_rate = 2),
  wide = \(x) ggml_layer_conv_1d(x, 2, 2, strides = 2, padding = 2),
  pools = function(x) {
    ggml_layer_upsampling_1d(x) |>
      ggml_layer_average_pooling_1d(3, 2, padding = 1) |>
      ggml_layer_max_pooling_1d(3, 2, padding = "same") |>
      ggml_layer_average_pooling_1d(2, padding = "same")
  },
  joined = function(x) {
    both <- ggml_layer_concatenate(list(x, ggml_layer_activation(x, "sigmoid")), -1)
    ggml_layer_global_max_pooling_1d(ggml_layer_concatenate(list(both, both), 0))
  },
  custom = function(x) {
    ggml_layer_sequence_pooling(ggml_layer_custom(\(ctx, x) x + 1)(ggml_layer_batch_norm(x)))
  }
)

for (name in names(masked_layers)) {
  test_seeded(paste("padding makes no difference:", name), {
    x <- padded_samples(-9.9)
    layers <- masked_layers[[name]]
    model <- with_random_weights(sequence_model(8, \(x) layers(ggml_layer_masking(x, -9.9))))
    weights <- ggml_get_weights(model)
    for (layer in names(weights)) {
      if (!is.null(weights[[layer]]$running_var)) weights[[layer]]$running_var <- 1:2
    }
    together <- predict(ggml_set_weights(model, weights), x)
    for (i in 2:3) {
      alone <- sequence_model(lengths_in_test[i], layers)
      alone <- ggml_set_weights(alone, stats::setNames(weights, names(ggml_get_weights(alone))))
      expected <- predict(alone, x[i, seq_len(lengths_in_test[i]), , drop = FALSE])
      expect_near(together[i, ], c(expected, numeric(ncol(together) - length(expected))))
    }
  })
}

test_seeded("padding in front is passed over, and a sample of nothing else is finite", {
  x <- samples(3, 4, 2)
  x[2, , ] <- rbind(0, 0, x[1, 1:2, ])
  x[1, 3:4, ] <- x[3, , ] <- 0
  model <- sequence_model(4, function(x) {
    x <- ggml_layer_attention(ggml_layer_masking(x), 2)
    ggml_layer_concatenate(list(
      ggml_layer_sequence_pooling(x, "first"), ggml_layer_global_max_pooling_1d(x),
      ggml_layer_sequence_pooling(x), ggml_layer_lstm(x, 2, bidirectional = TRUE)
    ))
  })
  fitted <- quiet_fit(with_random_weights(model), x, samples(3, 10))
  result <- predict(fitted, x)
  expect_near(result[2L, ], result[1L, ])
  expect_identical(result[3L, ], numeric(10))
})

test_seeded("batch normalization measures only the real steps", {
  x <- padded_samples(50)
  layers <- \(x) ggml_layer_batch_norm(ggml_layer_masking(x, 50))
  model <- sequence_model(8, layers, learning_rate = 0)
  fitted <- quiet_fit(model, x, 0 * x, batch_size = 2)
  real <- matrix(x[x != 50], ncol = 2)
  statistics <- ggml_get_weights(fitted)[[1L]]
  expect_near(statistics$running_mean, colMeans(real))
  expect_near(statistics$running_var, colMeans(scale(real, scale = FALSE)^2))
})

test_seeded("the labels of padded steps teach nothing", {
  x <- padded_samples(0)
  tagger <- \(x) ggml_layer_dense(ggml_layer_masking(x), 2, "sigmoid", time_distributed = TRUE)
  model <- with_random_weights(sequence_model(8, tagger, "binary_crossentropy"))
  y <- +(x > 0)
  trained_on <- \(y) flat_weights(quiet_fit(model, x, y, epochs = 2, shuffle = FALSE))
  expect_identical(trained_on(y), trained_on(replace(y, x == 0, 1)))
})

test_seeded("losses and metrics are those of the sequences alone", {
  x <- padded_samples(0)
  flags <- replace(+(samples(3, 8, 2) > 0), x == 0, 1)
  tokens <- flags[, , 1L]
  cases <- list(
    list("linear", "mse", samples(3, 8, 2), c("loss", "mae")),
    list("sigmoid", "binary_crossentropy", flags, c("loss", "accuracy")),
    list("softmax", "sparse_categorical_crossentropy", tokens, "loss")
  )
  for (case in cases) {
    tag <- \(x) ggml_layer_dense(x, 2, case[[1L]], time_distributed = TRUE, name = "tag")
    make <- \(...) sequence_model(..., case[[2L]], learning_rate = 0, metrics = "mae")
    model <- with_random_weights(make(8, \(x) tag(ggml_layer_masking(x))))
    y <- array(case[[3L]], c(3, 8, length(case[[3L]]) / 24))
    alone <- vapply(1:3, FUN.VALUE = numeric(length(case[[4L]])), function(i) {
      own <- \(x) x[i, seq_len(lengths_in_test[i]), , drop = FALSE]
      short <- ggml_set_weights(make(lengths_in_test[i], tag), ggml_get_weights(model))
      unlist(ggml_evaluate(short, own(x), own(y))[case[[4L]]])
    })
    expected <- rowMeans(matrix(alone, ncol = 3L))
    expect_near(unlist(ggml_evaluate(model, x, y, batch_size = 2)[case[[4L]]]), expected)
    expect_near(quiet_fit(model, x, y, batch_size = 2)$history$train_loss, expected[1L])
  }
})

test_seeded("accuracy and AUC are of the real steps", {
  x <- padded_samples(0)
  is_real <- x[, , 1L] != 0
  right <- ifelse(is_real, x[, , 2L] > x[, , 1L], 1)
  make <- function(activation, loss) {
    layers <- \(x) ggml_layer_activation(ggml_layer_masking(x), activation)
    sequence_model(8, layers, loss, metrics = "auc")
  }
  scores <- \(...) unlist(ggml_evaluate(...)[c("accuracy", "auc")])
  tagger <- make("softmax", "sparse_categorical_crossentropy")
  expect_near(scores(tagger, x, right), c(1, 1))
  expect_equal(predict(tagger, x, type = "class"), ifelse(is_real, right + 1, NA))
  expect_near(scores(make("sigmoid", "binary_crossentropy"), x, +(x >= 0)), c(1, 1))
})

test_seeded("a loss in ordinary R leaves out the padding, by output or by step", {
  x <- padded_samples(0)
  y <- samples(3, 8, 2)
  weights <- c(1, 2, 3)
  by_sample <- rowSums((x - y)^2 * (x != 0)) / lengths_in_test / 2
  tag <- \(x) ggml_layer_dense(ggml_layer_masking(x), 2, time_distributed = TRUE, name = "tag")
  by_step <- \(p, y) ((p[, , 1] - y[, , 1])^2 + (p[, , 2] - y[, , 2])^2) / 2
  for (loss in list(ag_jit(\(p, y) (p - y)^2), by_step)) {
    model <- sequence_model(8, tag, loss, learning_rate = 0) |>
      ggml_set_weights(list(tag = list(weight = diag(2), bias = c(0, 0))))
    expect_near(ggml_evaluate(model, x, y)$loss, mean(by_sample))
    fitted <- quiet_fit(model, x, y, sample_weight = weights)
    expect_near(fitted$history$train_loss, mean(by_sample * weights))
  }
})

test_seeded("a part that starts after the mask is made says so", {
  model <- starting_with(c(8, 2)) |>
    ggml_layer_masking() |>
    ggml_layer_gru(2, TRUE) |>
    ggml_layer_gru(2) |>
    ggml_layer_dense(1)
  expect_warning(ggml_model_part(model, inputs = 2), "padding mask")
  expect_no_warning(ggml_model_part(model, inputs = 3))
})
