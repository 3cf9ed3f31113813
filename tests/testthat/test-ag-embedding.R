test_on(all_devices, "an embedding picks columns, and the gradients of repeats add", {
  index <- c(4, 0, 4, 2)
  layer <- ag_embedding(5, 3)
  reference <- \(p) p$weight[, index + 1]
  for (given in list(index, as.integer(index), matrix(index, 2), ag_tensor(matrix(index, 2)))) {
    layer$weight$grad <- NULL
    expect_differentiable(\() layer$forward(given), reference, layer$parameters(), captured = FALSE)
  }
})

test_on(real_devices, "a captured step takes its indices as an argument", {
  layer <- ag_embedding(3, 2)
  before <- layer$weight$data
  optimizer <- optimizer_sgd(layer$parameters(), lr = 1)
  step <- ag_capture_step(\(i) sum(layer$forward(i)), optimizer = optimizer)
  step(i = c(0, 0))
  step(i = c(2, 0))
  expect_close(layer$weight, before - rep(c(3, 0, 1), each = 2))
})

test_on("cpu", "an embedding starts as one uniform draw", {
  expect_initial(layer <- ag_embedding(16, 3), list(weight = uniform_matrix(3, 16, 0.25)))
  expect_s3_class(layer, c("ag_embedding", "ag_layer"), exact = TRUE)
  expect_equal(c(layer$vocab_size, layer$dim), c(16, 3))
  expect_refusal(ag_embedding(0, 3), "vocab_size must be")
})

test_on(real_devices, "an embedding checks its indices", {
  layer <- ag_embedding(5, 3)
  for (bad in c(-1, 5)) expect_refusal(layer$forward(c(0, bad)), "out of range 0..4")
  expect_refusal(layer$forward(0.5), "whole numbers")
  expect_refusal(layer$forward(NA_integer_), "NA")
  expect_refusal(layer$forward(factor("a")), "factor")
})

test_on("gpu", "indices stay exact under f16", {
  ag_dtype("f16")
  layer <- ag_embedding(2050, 1)
  layer$weight$data <- t(c(numeric(2049), 1))
  expect_close(layer$forward(2049), 1)
  expect_close(ag_capture(layer$forward)(idx = 2049), 1)
})
