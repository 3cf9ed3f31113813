test_on(real_devices, "a tensor has the stated fields", {
  x <- ag_tensor(matrix(1:6, 2))
  w <- ag_param(1:3)
  expect_s3_class(x, "ag_tensor")
  expect_identical(x$data, matrix(as.double(1:6), 2))
  expect_identical(x[["data"]], as.matrix(x))
  expect_identical(list(dim(w), length(x), as.integer(w)), list(c(3L, 1L), 6L, 1:3))
  expect_identical(c(x$requires_grad, w$requires_grad), c(FALSE, TRUE))
  expect_identical(c(x$device, x$dtype), c(devices[[device]]$device, "f32"))
  expect_type(x$id, "integer")
  expect_true(x$id != w$id)
  expect_null(w$grad)
  expect_null(w$grad_fn)
  expect_null(ag_relu(x)$grad_fn)
  expect_false(is.null(ag_relu(w)$grad_fn))
  expect_true(ag_relu(w)$requires_grad)
  for (field in c("id", "device", "grad_fn")) expect_refusal(x[[field]] <- 1, "cannot be set")
})

test_on(real_devices, "integers, logicals and data frames become plain double matrices", {
  expected <- matrix(c(1, 0, NA, 1), 2)
  inputs <- list(
    matrix(c(1L, 0L, NA, 1L), 2, dimnames = list(c("a", "b"), NULL)),
    matrix(c(TRUE, FALSE, NA, TRUE), 2),
    data.frame(a = 1:0, b = c(NA, TRUE))
  )
  for (data in inputs) {
    expect_close(ag_tensor(data), expected, 0)
    expect_close(ag_add(ag_tensor(0), data), expected, 0)
    expect_close(ag_capture(identity)(x = data), expected, 0)
    expect_identical(names(attributes(as.matrix(ag_param(data)))), "dim")
  }
  expect_identical(dim(as.matrix(ag_tensor(matrix(0, 0, 3)))), c(0L, 3L))
})

test_on("cpu", "data that is not numeric is refused", {
  expect_refusal(ag_tensor(factor(c("a", "b"))), "factor", "as.integer(x) - 1")
  expect_refusal(ag_softmax_cross_entropy_loss(diag(2), factor(c("a", "b"))), "factor")
  expect_refusal(ag_tensor(datasets::iris), "Species")
  for (bad in list("a", NULL, list(1), 1i, array(0, c(2, 2, 2, 2)), sum)) {
    expect_refusal(ag_tensor(bad), "numeric matrix")
  }
  expect_refusal(ag_tensor(1, dtype = "f8"), "should be one of")
  expect_refusal(ag_tensor(1, device = "tpu"), "should be one of")
  expect_refusal(ag_grad(matrix(1)), "must be an ag_tensor")
})

test_on(all_devices, "every name for a tensor sees a write, and earlier results do not", {
  data <- matrix(c(1, 2))
  w <- ag_param(data)
  alias <- w
  doubled <- ag_scale(w, 2)
  w$data <- matrix(c(5, 6))
  expect_close(ag_add(alias, 1), c(6, 7))
  expect_close(doubled, c(2, 4))
  expect_identical(data, matrix(c(1, 2)))
  w$data[2, 1] <- 9
  expect_close(alias, c(5, 9))
  w$data <- diag(3)
  expect_close(alias, diag(3))
})

test_on(real_devices, "$grad and $requires_grad can be assigned", {
  w <- ag_param(c(1, 2))
  w$grad <- matrix(c(10, 20))
  backward(with_grad_tape(ag_sum(w)))
  expect_identical(ag_grad(w), matrix(c(11, 21)))
  expect_refusal(w$grad <- diag(2), "2 x 2", "2 x 1")
  w$grad <- NULL
  w$requires_grad <- FALSE
  muffled("no_gradient", backward(with_grad_tape(ag_sum(w))))
  expect_null(ag_grad(w))
})

test_on(real_devices, "ag_detach keeps the value, device and dtype", {
  w <- ag_param(1:2, dtype = "f16")
  constant <- ag_detach(w)
  expect_close(constant, w, 0)
  expect_identical(c(constant$device, constant$dtype), c(w$device, "f16"))
  expect_false(constant$requires_grad)
  expect_identical(ag_to_device(w, w$device)$id, w$id)
})

test_on("cpu", "the default CPU computes in double whatever the dtype", {
  x <- ag_tensor(pi, dtype = "f16")
  expect_identical(as.double(ag_scale(x, 2)), 2 * pi)
  x$dtype <- "bf16"
  expect_identical(list(x$dtype, as.double(x)), list("bf16", pi))
})

test_on("gpu", "the GPU stores the dtype", {
  expect_identical(as.double(ag_tensor(pi, dtype = "f16")), 3.140625)
  expect_close(ag_tensor(pi, dtype = "bf16"), pi, 2^-8)
  x <- ag_tensor(pi)
  x$dtype <- "f16"
  expect_identical(as.double(x), 3.140625)
  expect_prints(x, "ag_tensor [1x1] [gpu] [f16]\n")
})

test_on("cpu", "printing shows the shape, the value and the gradient", {
  expect_prints(ag_tensor(matrix(1:6, 2)), "ag_tensor [2x3]\n     [,1] [,2] [,3]\n[1,]    1")
  w <- ag_param(3, dtype = "f16")
  w$grad <- 4
  expect_prints(w, paste0(
    "ag_tensor [1x1] [f16] (requires_grad)\n     [,1]\n[1,]    3\n",
    "  grad:\n     [,1]\n[1,]    4"
  ))
  expect_output(str(list(w = w)), "ag_tensor [1x1]", fixed = TRUE)
})

test_on("cpu", "ggml_set_seed is set.seed", {
  expect_identical(expect_invisible(ggml_set_seed(5)), 5L)
  expect_identical(runif(2), withr::with_seed(5, runif(2)))
  expect_no_draw(ggml_set_seed(NULL))
  expect_refusal(ggml_set_seed("a"), "seed must be")
})

test_that("all.equal() compares the values of tensors", {
  expect_true(all.equal(ag_tensor(1:3), ag_param(1:3)))
  expect_type(all.equal(ag_tensor(1:3), ag_tensor(c(1, 2, 4))), "character")
})

test_that("a large matrix enters whole when threads share the work", {
  before <- ggml_get_n_threads()
  withr::defer(ggml_set_n_threads(before))
  ggml_set_n_threads(2)
  x <- matrix(seq_len(601 * 503) / 4, 601)
  expect_identical(as.matrix(ag_tensor(x)), x)
})
