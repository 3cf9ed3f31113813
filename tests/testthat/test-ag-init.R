test_on(real_devices, "Glorot weights are one uniform draw for each layer, in order", {
  expected <- withr::with_preserve_seed(list(glorot(4, 3), 2 * glorot(2, 4), runif(1)))
  actual <- list(ag_linear(3, 4)$W, ag_linear(4, 2, gain = 2)$W, runif(1))
  expect_all_close(actual, expected)
})

test_on("cpu", "orthogonal weights are the Q of one normal draw, with R's diagonal positive", {
  expected <- withr::with_preserve_seed(list(2 * orthogonal(5, 3), orthogonal(3, 5), runif(1)))
  tall <- ag_linear(3, 5, init = "orthogonal", gain = 2)
  expect_all_close(list(tall$W, ag_linear(5, 3, init = "orthogonal")$W, runif(1)), expected)
})

test_on("cpu", "given weights are taken as they are", {
  weights <- matrix(1:12, 4, 3)
  expect_no_draw({
    expect_close(ag_linear(3, 4, init = weights)$W, weights)
    expect_close(ag_linear(3, 4, init = \(rows, columns) matrix(1:12, rows, columns))$W, weights)
  })
})

test_on("cpu", "a bad layer is refused before any draw", {
  expect_no_draw({
    for (bad in list(NA, Inf, 1:2, "1")) {
      expect_refusal(ag_linear(3, 4, gain = bad), "gain must be a single finite number")
    }
    expect_refusal(ag_linear(2, 2, init = diag(2), gain = 2), "gain applies to string inits only")
    expect_refusal(ag_linear(3, 4, init = "he"), "init must be")
    expect_refusal(ag_linear(3, 4, init = matrix(0, 3, 4)), "expected 4x3")
    expect_refusal(ag_linear(3, 4, init = matrix(Inf, 4, 3)), "NA, NaN or Inf")
    expect_refusal(ag_linear(3, 4, activation = "swish"), "activation")
    expect_refusal(ag_linear(0, 4), "in_features")
  })
})
