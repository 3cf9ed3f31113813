# test-torch-cases.R has the values and gradients. These are the rest of each layer's promises.

test_on("cpu", "the transposed convolution's layer starts as stated", {
  make <- \(...) ag_conv_transpose2d_layer(4, 3, 2, c(5, 7), 1:2, output_padding = 0:1, ...)
  expect_initial(make(gain = 2), list(weight = 2 * orthogonal(4, 12), bias = matrix(0, 3)))
  shapes <- list(weight = c(4, 12), bias = c(3, 1))
  expect_initial(make(init = "torch"), lapply(shapes, function(dims) {
    uniform_matrix(dims[1L], dims[2L], 1 / sqrt(12))
  }))
  fields <- list(in_shape = c(4, 5, 7), out_shape = c(3, 6, 15), out_features = 270)
  expect_equal(mget(names(fields), make()), fields)
  expect_identical(dim(ag_torch_state(make())$weight), c(4L, 3L, 2L, 2L))
})

test_on("cpu", "shapes, windows and masks that do not fit are refused", {
  x <- draw(8, 3)
  spread <- \(weight = draw(2, 4), ...) ag_conv_transpose2d(x, weight, in_shape = c(2, 2, 2), ...)
  expect_refusal(spread(kernel_size = 2, groups = 2), "groups must be 1")
  expect_refusal(spread(kernel_size = 2, output_padding = 1), "output_padding must be below")
  expect_refusal(spread(kernel_size = 2, padding = 2), "the output would be")
  expect_refusal(spread(kernel_size = 3), "weight must be", "multiple of 9")
  expect_refusal(spread(kernel_size = 2, bias = 1:2), "bias must be 1x1")
  expect_refusal(ag_max_pool(x, c(1, 3, 3), 2), "x must have", "9 rows")
  expect_refusal(ag_max_pool(x, c(1, 8), 2, padding = 2), "padding must be at most half")
  expect_refusal(ag_avg_pool(x, c(1, 8), 2, mask = matrix(TRUE, 3, 8)), "mask must have", "8x3")
  expect_refusal(ag_avg_pool(x, c(1, 8), 2, mask = x), "mask must be TRUE and FALSE")
  expect_refusal(ag_conv2d(x, draw(1, 4), NULL, c(1, 2, 4), 2, padding = "causal"), "padding")
  expect_refusal(ag_batch_norm2d(3)$forward(x), "8 rows", "3 channels")
  expect_refusal(ag_permute(x, c(2, 4), c(1, 1)), "perm must be a permutation")
  both_ways <- ag_gru(8, 2, bidirectional = TRUE)
  expect_refusal(both_ways$forward(x, starts = matrix(0, 3, 1), steps = 3), "starts must be NULL")
})

test_on(cpu_devices, "ag_permute() is aperm() of each column, with any number of axes", {
  for (shape in list(6, 2:4, c(2, 1, 3, 2, 2, 2))) {
    x <- draw(prod(shape), 2)
    perm <- c(seq_along(shape)[-1L], 1L)
    expect_close(ag_permute(x, shape, perm), apply(x, 2L, \(x) aperm(array(x, shape), perm)))
  }
})

test_on("cpu", "a window of nothing but padding is 0, whatever the padding held", {
  x <- ag_param(c(-1, -3, NaN, Inf))
  mask <- c(TRUE, TRUE, FALSE, FALSE)
  for (pool in c(ag_max_pool, ag_avg_pool)) {
    loss <- with_grad_tape(sum(y <- pool(x, c(1, 4), 2, mask = mask)))
    expect_identical(y$data[2L], 0)
    expect_identical(c(ag_gradients(loss, list(x))[[1L]]$data)[3:4], c(0, 0))
  }
})

test_on("cpu", "a bidirectional layer starts each direction from its own rows of the state", {
  layer <- ag_lstm(2, 3, bidirectional = TRUE)
  x <- draw(2, 4)
  state <- list(h = draw(6, 4), c = draw(6, 4))
  one_step <- \(cell, rows) cell$forward(x, lapply(state, \(part) part[rows, ]))$c
  expected <- rbind(one_step(layer$cell, 1:3), one_step(layer$reverse_cell, 4:6))
  expect_close(layer$forward(list(x), state)$state$c, expected)
  expect_identical(names(ag_torch_state(layer))[5L], "weight_ih_l0_reverse")
})

autoencoder <- function() {
  ag_sequential(
    ag_conv2d_layer(1, 2, 3, c(4, 4), padding = "same"), ag_batch_norm2d(2), ag_activation("relu"),
    ag_max_pool_layer(c(2, 4, 4), 3, 2, 1), ag_upsample_layer(c(2, 2, 2), 2, "bilinear"),
    ag_avg_pool_layer(c(2, 4, 4), 2), ag_flatten(), ag_conv_transpose2d_layer(2, 1, 2, c(2, 2), 2)
  )
}

test_on("fast", "the layers train in a captured step, are saved, and make a population", {
  x <- draw(16, 5)
  nets <- ag_population(2, autoencoder)
  alone <- ag_load_state_dict(autoencoder(), ag_member(nets, 2))
  losses <- lapply(list(nets, alone), function(net) {
    optimizer <- optimizer_sgd(net$parameters(), 0.1)
    step <- ag_capture_step(\(x) ag_mse_loss(net$forward(x), x), optimizer = optimizer)
    vapply(1:4, \(i) last_of(step(x = x)), 0)
  })
  expect_close(losses[[1L]], losses[[2L]])
  expect_lt(losses[[2L]][4L], losses[[2L]][1L])
  expected <- ag_eval(alone)$forward(x)
  expect_close(unserialize(serialize(alone, NULL))$forward(x), expected)
  loaded <- ag_load_torch_state(autoencoder(), ag_torch_state(alone))
  expect_close(ag_eval(loaded)$forward(x), expected)
})

test_on("cpu", "every layer prints in one line", {
  layers <- c(autoencoder()$layers, list(
    ag_linear(4, 2, "relu"), ag_dropout(0.25), ag_embedding(100000, 4, 0), ag_batch_norm(3),
    ag_layer_norm(3, elementwise_affine = FALSE), ag_multihead_attention(8, 2), ag_gru_cell(2, 3),
    ag_lstm(2, 3, bidirectional = TRUE), ag_conv1d_layer(1, 2, 2, 9, 1, "causal", 4)
  ))
  expect_identical(vapply(layers, \(layer) capture.output(print(layer)), ""), c(
    "ag_conv2d_layer(1 -> 2, kernel_size = 3x3, stride = 1x1, padding = 1x1, in_hw = 4x4)",
    "ag_batch_norm2d(2) | eps = 1e-05",
    "ag_activation(activation = \"relu\")",
    "ag_max_pool_layer(2x4x4 -> 2x2x2, kernel_size = 3x3, stride = 2x2, padding = 1x1)",
    "ag_upsample_layer(2x2x2 -> 2x4x4, scale_factor = 2x2, mode = \"linear\")",
    "ag_avg_pool_layer(2x4x4 -> 2x2x2, kernel_size = 2x2, stride = 2x2, padding = 0x0)",
    "ag_flatten()",
    paste(
      "ag_conv_transpose2d_layer(2 -> 1, kernel_size = 2x2, stride = 2x2, padding = 0x0,",
      "in_hw = 2x2)"
    ),
    "ag_linear(4 -> 2, activation = \"relu\")",
    "ag_dropout(rate = 0.25)",
    "ag_embedding(100000 -> 4, padding_idx = 0)",
    "ag_batch_norm(3) | eps = 1e-05",
    "ag_layer_norm(3) | eps = 1e-05 | affine = FALSE",
    "ag_multihead_attention(8, n_heads = 2)",
    "ag_gru_cell(2 -> 3)",
    "ag_lstm(2 -> 3, bidirectional = TRUE)",
    "ag_conv1d_layer(1 -> 2, kernel_size = 2, stride = 1, padding = 4, in_length = 9, dilation = 4)"
  ))
})
