# Each layer against plain R on one sample, which is an array in its declared shape.

in_storage_order <- function(x) {
  as.vector(switch(max(1, length(dim(x))), x, t(x), aperm(x, c(2, 1, 3))))
}

sample_of <- function(x, i) array(matrix(x, nrow(x))[i, ], dim(x)[-1L])

plus <- function(x, bias) x + rep(bias, each = nrow(x))

# Predictions must match `reference(sample, ..., weights)`, and a step of SGD the slope of its loss.
expect_model <- function(model, x, reference, backend) {
  model <- compiled(model, "mse", backend, optimizer = "sgd", learning_rate = 1) |>
    with_random_weights()
  inputs <- if (is.list(x)) x else list(x)
  predict_in_r <- function(weights) {
    do.call(rbind, lapply(seq_len(nrow(inputs[[1L]])), function(i) {
      own <- Reduce(c, weights, list())
      in_storage_order(do.call(reference, c(lapply(inputs, sample_of, i), list(w = own))))
    }))
  }
  weights <- ggml_get_weights(model)
  expected <- predict_in_r(weights)
  expect_near(ggml_predict(model, x), expected)
  if (length(weights) == 0L) {
    return()
  }
  y <- samples(nrow(expected), ncol(expected))
  direction <- ggml_get_weights(with_random_weights(model))
  loss_at <- function(shift) {
    moved <- Map(\(a, b) Map(\(a, b) a + shift * b, a, b), weights, direction)
    mean((predict_in_r(moved) - y)^2)
  }
  gradient <- flat_weights(model) - flat_weights(muffled("pairing", quiet_fit(model, x, y)))
  expect_near(sum(gradient * unlist(direction)), (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, 2e-4)
}

# A GPU compiles pipelines for each recording, so only some layers are checked there.
test_layer <- function(name, shape, layer, reference, on_gpu = FALSE) {
  for (backend in backends[c(TRUE, on_gpu)]) {
    test_that(sprintf("%s matches plain R [%s]", name, backend), {
      if (backend == "vulkan") skip_without_gpu()
      withr::local_seed(1)
      shapes <- if (is.list(shape)) shape else list(shape)
      inputs <- lapply(shapes, ggml_input)
      x <- lapply(shapes, \(shape) samples(3, shape))
      expect_model(ggml_model(inputs, do.call(layer, inputs)), x, reference, backend)
    })
  }
}

hard <- function(x) pmin(pmax((x + 3) / 6, 0), 1)
activations_in_r <- list(
  linear = identity, relu = \(x) pmax(x, 0), sigmoid = plogis, tanh = tanh,
  silu = \(x) x * plogis(x), hardsigmoid = hard, hardswish = \(x) x * hard(x),
  gelu = \(x) x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2,
  gelu_exact = \(x) x * pnorm(x), softmax = \(x) exp(x) / rowSums(exp(x))
)

for (name in names(activations_in_r)) {
  test_layer(
    paste("a time-distributed dense layer with", name), c(2, 3),
    \(x) ggml_layer_dense(x, 4, name, time_distributed = TRUE),
    \(x, w) activations_in_r[[name]](plus(x %*% w$weight, w$bias))
  )
}

test_layer(
  "a dense layer on an image", c(2, 3, 2), \(x) ggml_layer_dense(x, 2),
  \(x, w) c(in_storage_order(x) %*% w$weight + w$bias)
)

correlate <- function(x, kernel, bias, strides, same) {
  size <- dim(kernel)[2:1]
  out <- if (same) ceiling(dim(x)[1:2] / strides) else (dim(x)[1:2] - size) %/% strides + 1
  front <- same * (size %/% 2)
  padded <- array(0, dim(x) + c(2 * size, 0))
  padded[front[1] + seq_len(nrow(x)), front[2] + seq_len(ncol(x)), ] <- x
  cells <- expand.grid(h = seq_len(out[1]) - 1, w = seq_len(out[2]) - 1, f = seq_along(bias))
  array(dim = c(out, length(bias)), mapply(function(h, w, f) {
    patch <- padded[h * strides[1] + 1:size[1], w * strides[2] + 1:size[2], , drop = FALSE]
    sum(in_storage_order(patch) * c(kernel[, , , f])) + bias[f]
  }, cells$h, cells$w, cells$f))
}

for (padding in c("valid", "same")) {
  test_layer(
    paste("conv_2d with padding", padding), c(5, 6, 2),
    \(x) ggml_layer_conv_2d(x, 3, c(3, 2), "tanh", strides = c(2, 1), padding = padding),
    \(x, w) tanh(correlate(x, w$kernel, w$bias, c(2, 1), padding == "same")),
    on_gpu = padding == "same"
  )
  test_layer(
    paste("conv_1d with padding", padding), c(7, 2),
    \(x) ggml_layer_conv_1d(x, 3, 4, strides = 2, padding = padding),
    function(x, w) {
      kernel <- array(w$kernel, c(4, 1, 2, 3))
      correlate(array(x, c(1, 7, 2)), kernel, w$bias, c(1, 2), padding == "same")[1, , ]
    }
  )
}

test_layer("max pooling", c(4, 3, 2), \(x) ggml_layer_max_pooling_2d(x, c(2, 1)), function(x, w) {
  pmax(x[c(1, 3), , ], x[c(2, 4), , ])
})
test_layer("global max pooling", c(2, 3, 4), ggml_layer_global_max_pooling_2d, function(x, w) {
  apply(x, 3, max)
})
test_layer(
  "global average pooling", c(2, 3, 4), ggml_layer_global_average_pooling_2d,
  \(x, w) apply(x, 3, mean)
)
test_layer("mean pooling", c(3, 2), ggml_layer_sequence_pooling, \(x, w) colMeans(x))
test_layer("first pooling", c(3, 2), \(x) ggml_layer_sequence_pooling(x, "first"), \(x, w) x[1, ])
test_layer("a positional embedding", c(3, 2), ggml_layer_positional_embedding, \(x, w) x + t(w$pos))
test_layer(
  "reshape", 6, \(x) ggml_layer_permute(ggml_layer_reshape(x, c(-1, 2)), 2:1), \(x, w) matrix(x, 2)
)

for (dims in list(c(2, 3, 1), c(3, 1, 2), c(1, 3, 2))) {
  test_layer(
    paste("permute", toString(dims)), 2:4, \(x) ggml_layer_permute(x, dims), \(x, w) aperm(x, dims)
  )
}

for (axis in c(0, 1, -1)) {
  along <- axis %% 3 + 1
  test_layer(
    paste("concatenate on axis", axis), list(2:4, replace(2:4, along, 1)),
    \(a, b) ggml_layer_concatenate(list(a, b), axis),
    function(a, b, w) {
      last <- c(setdiff(1:3, along), along)
      aperm(array(c(aperm(a, last), aperm(b, last)), dim(a)[last] + c(0, 0, 1)), order(last))
    }
  )
}

test_layer("layer_norm", c(2, 4), ggml_layer_layer_norm, on_gpu = TRUE, function(x, w) {
  centered <- x - rowMeans(x)
  t(t(centered / sqrt(rowMeans(centered^2) + 1e-5)) * w$gamma + w$beta)
})

test_layer("rms_norm on an image", 2:4, ggml_layer_rms_norm, function(x, w) {
  scaled <- sweep(x, c(1, 3), sqrt(apply(x^2, c(1, 3), mean) + 1e-5), "/")
  scaled * rep(w$gamma, each = 6) + rep(w$beta, each = 6)
})

test_layer("lstm", c(5, 2), \(x) ggml_layer_lstm(x, 3, TRUE), on_gpu = TRUE, function(x, w) {
  h <- cell <- numeric(3)
  t(apply(x, 1, function(step) {
    gates <- matrix(step %*% w$W_gates + h %*% w$U_gates + w$b_gates, 3)
    cell <<- plogis(gates[, 2]) * cell + plogis(gates[, 1]) * tanh(gates[, 3])
    h <<- plogis(gates[, 4]) * tanh(cell)
  }))
})

test_layer("gru", c(5, 2), \(x) ggml_layer_gru(x, 3, FALSE, "silu", "hardsigmoid"), function(x, w) {
  h <- numeric(3)
  for (i in 1:5) {
    gates <- matrix(hard(x[i, ] %*% w$W_zh + h %*% w$U_zh + w$b_zh), 3)
    new <- activations_in_r$silu(c(x[i, ] %*% w$W_n + (gates[, 2] * h) %*% w$U_n + w$b_n))
    h <- (1 - gates[, 1]) * h + gates[, 1] * new
  }
  h
})

attend_in_r <- function(x, context, mask, w, rope = FALSE) {
  turn <- function(x) {
    angles <- rope * outer(seq_len(nrow(x)) - 1, 100^-c(0, 0.5))
    turned <- (x[, c(1, 3)] + 1i * x[, c(2, 4)]) * exp(1i * angles)
    cbind(Re(turned), Im(turned))
  }
  heads <- lapply(list(1:4, 5:8), function(head) {
    scores <- turn(x %*% w$W_q[, head]) %*% t(turn(context %*% w$W_k[, head])) / 2 + mask
    activations_in_r$softmax(scores) %*% context %*% w$W_v[, head]
  })
  plus(do.call(cbind, heads) %*% w$W_o, if (is.null(w$b_o)) 0 else w$b_o)
}

test_layer(
  "causal attention with a mask", list(c(3, 8), c(3, 3)),
  \(x, mask) ggml_layer_attention(x, 8, 2, causal = TRUE, mask = mask, bias = FALSE),
  \(x, mask, w) attend_in_r(x, x, ifelse(upper.tri(mask), -Inf, mask), w)
)

test_layer(
  "attention with a context, a mask and rope", list(c(3, 8), c(5, 8), c(3, 5)),
  \(...) ggml_apply(list(...), ggml_attention(8, 2, rope = TRUE, rope_base = 100)),
  \(x, context, mask, w) attend_in_r(x, context, mask, w, rope = TRUE),
  on_gpu = TRUE
)

test_layer("a shared layer", list(3, 3), function(a, b) {
  shared <- ggml_dense(2, "tanh")
  ggml_layer_add(list(ggml_apply(a, shared), ggml_apply(b, shared)))
}, \(a, b, w) c(tanh(a %*% w$weight + w$bias) + tanh(b %*% w$weight + w$bias)))

test_layer("a custom layer", 3, function(x) {
  ggml_layer_custom(\(ctx, x) ag_sum(ag_sin(x), 2), output_shape = 1)(ggml_layer_dense(x, 2))
}, \(x, w) sum(sin(x %*% w$weight + w$bias)))

test_backends("an embedding looks up tokens, and refuses others", {
  model <- ggml_layer_embedding(ggml_model_sequential(), 4, 2, input_shape = 3)
  x <- matrix(c(0L, 3L, 3L, 1L, 0L, 2L), 2)
  expect_model(model, x, \(x, w) t(w$weight[, x + 1]), backend)
  model <- compiled(model)
  expect_refusal(ggml_predict(model, x + 1), "token index out of range")
  expect_refusal(ggml_predict(model, x / 2), "not an integer")
})

test_backends("batch_norm trains on the batch's statistics, and predicts with the data's", {
  x <- samples(10, 2, 3, 2) * 2 + 1
  model <- ggml_layer_batch_norm(starting_with(c(2, 3, 2))) |>
    compiled("mse", backend, learning_rate = 0)
  whole <- quiet_fit(model, x, matrix(0, 10, 12))
  expect_near(whole$history$train_loss, 1, 1e-4)
  fitted <- quiet_fit(model, x, matrix(0, 10, 12), batch_size = 4)
  statistics <- ggml_get_weights(fitted)$batch_norm_1
  expect_near(statistics$running_mean, apply(x, 4, mean))
  expect_near(statistics$running_var, apply(x, 4, \(x) mean((x - mean(x))^2)))
  expect_near(mean(ggml_predict(fitted, x)^2), 1, 1e-4)

  fixed <- quiet_fit(ggml_freeze_bn_stats(model), x, matrix(0, 10, 12))
  expect_near(fixed$history$train_loss, mean(x^2), 1e-4)
  expect_identical(ggml_get_weights(fixed)$batch_norm_1$running_mean, c(0, 0))
})

test_backends("dropout acts only in training, with a new mask for each batch", {
  ones <- matrix(1, 50, 40)
  losses_with <- function(stochastic) {
    model <- compiled(ggml_layer_dropout(starting_with(40), 0.25, stochastic), "mae", backend)
    trainer <- ggml_trainer(model, 50)
    c(trainer$eval(ones, 0 * ones), replicate(3, trainer$step(ones, 0 * ones)))
  }
  expect_near(losses_with(FALSE), rep(1, 4))
  random <- losses_with(TRUE)
  expect_near(random, rep(1, 4), 0.05)
  expect_length(unique(random), 4L)
})

test_seeded("first weights are drawn in storage order", {
  model <- compiled(ggml_layer_dense(starting_with(3), 2))
  set.seed(2)
  weights <- flat_weights(ggml_trainer(model)$model())
  set.seed(2)
  expect_near(weights, c(runif(6, -sqrt(6 / 5), sqrt(6 / 5)), 0, 0))
  lstm <- ggml_get_weights(compiled(ggml_layer_lstm(starting_with(c(2, 3)), 2)))$lstm_1
  expect_near(c(lstm$W_gates), (0:23 %% 20 - 10) / 1000)
})

test_seeded("wrong settings and shapes are refused, with the layer's name", {
  sequence <- ggml_input(c(3, 4))
  flat <- ggml_input(4)
  expect_refusal(ggml_layer_dense(starting_with(2), 2, time_distributed = TRUE), "time_distributed")
  expect_refusal(ggml_layer_dense(flat, 0), "units", "positive integer")
  expect_refusal(ggml_layer_reshape(flat, c(-1, -1)), "at most one -1")
  expect_refusal(ggml_layer_reshape(flat, c(0, 2)), "must be positive")
  expect_refusal(ggml_layer_permute(sequence, c(1, 1)), "permutation")
  expect_refusal(ggml_layer_add(list(flat)), "at least 2")
  expect_refusal(ggml_layer_attention(sequence, 4, 3), "divisible")
  expect_refusal(ggml_layer_attention(sequence, 4, 4, rope = TRUE), "even head width")
  expect_refusal(ggml_layer_attention(list(sequence, flat), 4, causal = TRUE), "self-attention")
  expect_refusal(ggml_apply(list(flat, flat), ggml_dense(2)), "takes a single input")
  expect_refusal(ggml_layer_custom(\(x) x), "two arguments")
  expect_refusal(compiled(ggml_layer_embedding(small_mlp(), 3, 2)), "must be the first layer")

  outputs <- list(
    "shape mismatch" = ggml_layer_add(list(flat, sequence)),
    "out of range" = ggml_layer_concatenate(list(flat, flat), 1),
    "must agree" = ggml_layer_permute(flat, 2:1),
    "cannot infer" = ggml_layer_reshape(flat, c(-1, 3)),
    "element count" = ggml_layer_reshape(flat, c(2, 3)),
    "sequence input" = ggml_layer_sequence_pooling(flat),
    "features" = ggml_layer_attention(sequence, 2),
    "context input" = ggml_layer_attention(sequence, 4, context = flat),
    "mask shape" = ggml_layer_attention(sequence, 4, mask = sequence),
    "returned NULL" = ggml_layer_custom(\(ctx, x) NULL)(flat),
    "Unknown activation \"rellu\": it should be one of" = ggml_layer_dense(flat, 2, "rellu")
  )
  for (text in names(outputs)) {
    model <- compiled(ggml_model(list(flat, sequence), outputs[[text]]))
    x <- list(samples(1, 4), samples(1, 3, 4))
    expect_refusal(ggml_predict(model, x), text, outputs[[text]]$config$name)
  }
})

test_layer(
  "a custom layer of low-level ops", c(2, 3),
  ggml_layer_custom(output_shape = c(2, 1), function(ctx, x) {
    product <- ggml_mul(ctx, ggml_sqr(ctx, x), ggml_reshape_3d(ctx, ag_tanh(x), 3, 2, ncol(x)))
    ggml_sum_rows(ctx, ggml_add1(ctx, product, ggml_new_f32(ctx, 2)))
  }),
  \(x, w) matrix(rowSums(x^2 * tanh(x) + 2)),
  on_gpu = TRUE
)

test_backends("a logical mask hides keys, in a fit too, and numbers that look like one warn", {
  inputs <- list(ggml_input(c(3, 2)), ggml_input(c(3, 3)))
  attended <- ggml_layer_attention(list(mask = inputs[[2]], query = inputs[[1]]), 2, bias = FALSE)
  model <- with_random_weights(compiled(ggml_model(inputs, attended), backend = backend))
  x <- samples(2, 3, 2)
  allowed <- array(cbind(c(TRUE, TRUE, FALSE), c(FALSE, TRUE, FALSE), FALSE), c(3, 3, 2)) |>
    aperm(c(3, 1, 2))
  masked <- predict(model, list(x, allowed))
  expect_near(masked, predict(model, list(x, log(allowed))))
  expect_near(masked[, 5:6], matrix(0, 2, 2))
  x[, 3, ] <- 99
  expect_near(quiet_fit(model, list(x, allowed), masked)$history$train_loss, 0)
  expect_warning(predict(model, list(x, allowed + 0)), "hides nothing")
  expect_refusal(ggml_layer_attention(inputs, 2, context = inputs[[1]]), "context is given twice")
})

test_seeded("dropout drops units by default, and a graph may be of any depth", {
  layer <- ggml_as_layer(compiled(ggml_layer_dropout(starting_with(400), 0.5)))
  expect_setequal(as.numeric(layer$forward(rep(1, 400))), c(0, 2))
  input <- ggml_input(1)
  deep <- Reduce(\(node, i) ggml_layer_flatten(node), 1:3000, input)
  expect_near(predict(compiled(ggml_model(input, deep)), 7), 7)
})

test_seeded("predict() gives an image with its shape", {
  model <- compiled(ggml_layer_upsampling_2d(starting_with(c(2, 3, 2)), c(2, 1)))
  x <- samples(4, 2, 3, 2)
  expect_near(predict(model, x), x[, c(1, 1, 2, 2), , ])
  expect_identical(dim(predict(model, x[1, , , , drop = FALSE])), c(1L, 4L, 3L, 2L))
  expect_near(ggml_predict(model, x)[2L, ], in_storage_order(x[2, c(1, 1, 2, 2), , ]))
  expect_identical(ggml_predict(model, x, flatten = FALSE), predict(model, x))
  expect_identical(predict(model, x, flatten = TRUE), ggml_predict(model, x))
})

test_seeded("a model of window layers is saved whole, and its layers print in one line", {
  model <- starting_with(c(4, 4, 1)) |>
    ggml_layer_conv_2d(2, 2, "gelu_exact", padding = 1, dilation_rate = 2) |>
    ggml_layer_average_pooling_2d() |>
    ggml_layer_conv_2d_transpose(1, 2, strides = 2) |>
    compiled()
  x <- samples(3, 4, 4, 1)
  fitted <- quiet_fit(model, x, x)
  path <- withr::local_tempfile()
  ggml_save_model(fitted, path)
  expect_identical(predict(ggml_load_model(path), x), predict(fitted, x))

  layers <- list(
    ggml_get_layer(fitted, 2), ggml_lstm(3, name = "reader", bidirectional = TRUE),
    ggml_layer_custom(\(ctx, x) x, "mine")
  )
  expect_identical(vapply(layers, \(layer) capture.output(print(layer)), ""), c(
    "<layer> average_pooling_2d(pool_size = 2x2) \"average_pooling_2d_1\" (4, 4, 2) -> (2, 2, 2)",
    "<ggml_layer> lstm(units = 3, activation = \"tanh\", bidirectional = TRUE) \"reader\"",
    "<ggml_layer> custom() \"mine\""
  ))
})

test_seeded("a softmax over channels gives each pixel a class", {
  x <- samples(5, 2, 3, 4)
  shares <- proportions(exp(x), 1:3)
  best <- apply(x, 1:3, which.max)
  tokens <- replace(best, 1:6, 1) - 1
  one_hot <- +(slice.index(x, 4L) == c(tokens) + 1)
  expected <- c(loss = -sum(one_hot * log(shares)) / 5, accuracy = mean(tokens + 1 == best))
  areas <- vapply(1:4, function(i) {
    is_yes <- tokens + 1 == i
    mean(outer(shares[, , , i][is_yes], shares[, , , i][!is_yes], `>`))
  }, 0)
  for (loss in c("categorical_crossentropy", "sparse_categorical_crossentropy")) {
    model <- ggml_layer_activation(starting_with(c(2, 3, 4)), "softmax")
    model <- compiled(model, loss, metrics = "auc")
    scores <- ggml_evaluate(model, x, if (startsWith(loss, "sparse")) tokens else one_hot)
    expect_near(unlist(scores[c("loss", "accuracy", "auc")]), c(expected, mean(areas)))
  }
  expect_near(predict(model, x), shares)
  expect_identical(predict(model, x, type = "class"), best)

  learner <- ggml_layer_conv_2d_transpose(starting_with(c(2, 3, 4)), 4, 1, "softmax")
  fitted <- quiet_fit(compiled(learner, loss, learning_rate = 0.3), x, best - 1, epochs = 60)
  expect_identical(predict(fitted, x, type = "class"), best)
  expect_warning(ggml_conv_2d_layer(2, 1, "softmax"), "along the width")
})
