# Arrays here are [W, H, C], since W runs fastest; `flip` turns a c(H, W) setting round.
convolution <- function(x, weight, bias, in_shape, kernel_size, stride = 1, padding = 0,
                        dilation = 1) {
  flip <- \(setting) rev(rep_len(setting, 2L))
  size <- flip(in_shape[-1L])
  margin <- flip(padding)
  taps <- Map(\(count, gap) gap * (seq_len(count) - 1), flip(kernel_size), flip(dilation))
  corners <- expand.grid(Map(seq, 1, size + 2 * margin - vapply(taps, max, 0), flip(stride)))
  matrix(ncol = ncol(x), apply(x, 2L, function(image) {
    padded <- array(0, c(size + 2 * margin, in_shape[1L]))
    padded[margin[1L] + seq_len(size[1L]), margin[2L] + seq_len(size[2L]), ] <- image
    patch <- \(w, h) padded[w + taps[[1L]], h + taps[[2L]], ]
    patches <- mapply(patch, corners[[1L]], corners[[2L]])
    t(weight %*% matrix(patches, ncol(weight)) + c(bias))
  }))
}

# A GPU compiles pipelines for each window, so only the most general one runs there.
test_convolution <- function(name, in_shape, kernel, ..., on = cpu_devices) {
  test_op(
    paste("ag_conv2d", name),
    \(x, weight, bias) ag_conv2d(x, weight, bias, in_shape, kernel, ...),
    \(x, weight, bias) convolution(x, weight, bias, in_shape, kernel, ...),
    any_values(prod(in_shape), 2), any_values(3, in_shape[1L] * prod(rep_len(kernel, 2L))),
    any_values(3, 1),
    on = on
  )
}

test_convolution("with its defaults", c(2, 3, 4), 2)
test_convolution("with a 1x1 kernel", c(3, 1, 2), 1)
test_convolution("with a kernel as large as the image", c(1, 2, 3), c(2, 3))
test_convolution("with a stride that skips pixels", c(1, 4, 5), 1, stride = 3, padding = 2)
test_convolution(
  "with settings for each axis", c(2, 4, 5), c(3, 2),
  stride = c(2, 1), padding = c(1, 0), dilation = c(1, 2), on = all_devices
)

test_on(recording_devices, "a convolution takes in its bias and what follows, by each method", {
  # channels, filters, side, kernel, stride: tiles of patches, no patches, and Winograd's cells
  for (sizes in list(c(2, 3, 5, 2, 1), c(9, 29, 9, 3, 2), c(17, 18, 9, 3, 1))) {
    shape <- sizes[c(1L, 3L, 3L)]
    layer <- randomized(ag_conv2d_layer(shape[1L], sizes[2L], sizes[4L], shape[2:3], sizes[5L]))
    x <- ag_param(draw(prod(shape), 3))
    other <- draw(layer$out_features, 3)
    results <- function(other) {
      with_grad_tape({
        loss <- ag_sum(ag_relu(layer$forward(ag_relu(x))) * other)
      })
      list(loss = loss, sum = layer$forward(x) + other, gradient = ag_gradients(loss, x))
    }
    f <- ag_capture(results, params = c(layer$parameters(), x = x))
    expected <- results(other)
    for (i in 1:3) expect_close(f(other = other)[[i]], as.matrix(expected[[i]]))
    ops <- ag_profile(f, other = other, runs = 1)$ops
    expect_setequal(
      grep("convolve", ops, value = TRUE),
      c("convolve, bias, relu", "convolve, bias, add", "convolve_to_input, relu_backward")
    )
  }
})

test_on(cpu_devices, "a convolution does not flip its kernel, and needs no bias", {
  y <- ag_conv2d(ag_tensor(1:6), t(c(1, 10)), in_shape = c(1, 2, 3), kernel_size = c(1, 2))
  expect_close(y, matrix(c(21, 32, 54, 65)))
})

test_on(real_devices, "a convolution larger than a tile is right", {
  x <- draw(3 * 11 * 13, 5)
  weight <- draw(17, 27)
  f <- ag_capture(\(x, weight) ag_conv2d(x, weight, NULL, c(3, 11, 13), 3, padding = 1))
  y <- f(x = x, weight = weight)
  expect_close(y, convolution(x, weight, 0, c(3, 11, 13), 3, padding = 1))
})

test_on(real_devices, "ag_conv2d checks its arguments", {
  x <- ag_tensor(matrix(0, 18, 2))
  good <- list(x = x, weight = matrix(0, 4, 8), in_shape = c(2, 3, 3), kernel_size = 2)
  run <- \(...) do.call(ag_conv2d, utils::modifyList(good, list(...)))
  expect_refusal(run(x = matrix(0, 17, 2)), "x has 17 rows")
  expect_refusal(run(weight = matrix(0, 4, 9)), "weight has 9 columns")
  for (bad in list(matrix(0, 3), matrix(0, 4, 2))) expect_refusal(run(bias = bad), "bias must be")
  for (bad in list(c(3, 3), c(2, 3, 0), NA)) expect_refusal(run(in_shape = bad), "in_shape must be")
  expect_refusal(run(dilation = 3), "the output would be")
  for (name in c("kernel_size", "stride", "padding", "dilation")) {
    for (bad in list(if (name == "padding") -1 else 0, 1.5, NA, 1:3)) {
      expect_refusal(
        do.call(run, stats::setNames(list(bad), name)),
        paste(name, "must be one or two whole numbers")
      )
    }
  }
})

test_on(cpu_devices, "the convolution layer matches plain R", {
  for (bias in c(TRUE, FALSE)) {
    layer <- randomized(ag_conv2d_layer(1, 2, c(2, 3), c(3, 4), 2, 1, bias = bias))
    reference <- \(x, p) convolution(x, p$weight, if (bias) p$bias else 0, c(1, 3, 4), 2:3, 2, 1)
    expect_layer(layer, reference, draw(12, 2))
  }
})

test_on("cpu", "the convolution layer starts as stated", {
  make <- \(...) ag_conv2d_layer(4, 3, 2, c(5, 7), stride = c(1, 2), ...)
  expect_initial(make(), list(weight = sqrt(2) * orthogonal(3, 16), bias = matrix(0, 3)))
  expect_initial(make(gain = 3, bias = FALSE), list(weight = 3 * orthogonal(3, 16)))
  torch <- \() list(weight = uniform_matrix(3, 16, 0.25), bias = uniform_matrix(3, 1, 0.25))
  expect_initial(make(init = "torch", gain = 3), torch())
  expect_initial(make(init = "torch", bias = FALSE), torch()["weight"])

  fields <- list(
    in_channels = 4, out_channels = 3, in_shape = c(4, 5, 7), out_shape = c(3, 4, 3),
    out_features = 36, kernel_size = c(2, 2), stride = 1:2, padding = c(0, 0), dilation = c(1, 1)
  )
  expect_equal(mget(names(fields), make()), fields)
  expect_s3_class(make(), c("ag_conv2d_layer", "ag_layer"), exact = TRUE)
  expect_prints(make(), "ag_conv2d_layer(4 -> 3,")
  expect_no_draw({
    expect_refusal(ag_conv2d_layer(0, 3, 2, c(5, 7)), "positive whole numbers")
    expect_refusal(ag_conv2d_layer(4, 3, 2, 5), "in_hw must be")
    expect_refusal(make(gain = NA), "gain must be")
    expect_refusal(make(init = "he"), "should be one of")
  })
})
