# Each product, with how to turn plain factors `a` and `b` into its operands.
products <- list(
  matmul = list(ours = ggml_matmul, base = `%*%`, left = identity, right = identity),
  crossprod = list(ours = ggml_crossprod, base = base::crossprod, left = t, right = identity),
  tcrossprod = list(ours = ggml_tcrossprod, base = base::tcrossprod, left = identity, right = t)
)

# The fallback to base R is silent, so a test must show where the work was done.
expect_launches <- function(code, count) {
  before <- ag_launch_count()
  force(code)
  expect_equal(unname(ag_launch_count() - before), count)
  code
}

test_on("gpu", "products agree with base R at awkward sizes", {
  sizes <- list(c(1, 1, 1), c(1, 9, 70), c(65, 1, 3), c(67, 41, 130), c(3, 523, 2))
  for (size in sizes) {
    a <- draw(size[1L], size[2L]) / sqrt(size[2L])
    b <- draw(size[2L], size[3L])
    for (product in products) {
      for (prec in c("f32", "f64")) {
        result <- expect_launches(product$ours(product$left(a), product$right(b), "gpu", prec), 1)
        expect_close(result, a %*% b, c(f32 = 2e-5, f64 = 5e-14)[[prec]])
      }
    }
  }
  # Deeper than the loops of one invocation may be on a software device.
  expect_identical(expect_launches(ggml_crossprod(rep(1, 7e4), NULL, "gpu", "f64"), 1), matrix(7e4))
})

test_on("gpu", "the precision is the one asked for", {
  x <- matrix(1 + 2^-40)
  expect_identical(ggml_matmul(x, 1, "gpu"), matrix(1))
  expect_identical(expect_launches(ggml_matmul_f64(x, 1, "gpu"), 1), x)
  x <- draw(20, 7)
  expect_close(ggml_crossprod(x, device = "gpu", prec = "f16"), t(x) %*% x, 1e-2)
  expect_close(ggml_tcrossprod(x, device = "gpu", prec = "f64"), x %*% t(x), 1e-14)
})

test_on("gpu", "unusual data gives exactly what base R gives", {
  whole <- matrix(c(1, 2, 3, 4), 2)
  named <- structure(whole, dimnames = list(p = c("a", "b"), q = c("c", "d")))
  cases <- list(
    replace(whole, 2, NA), replace(whole, 2, NaN), replace(whole, 1:2, c(Inf, -Inf)), 0 * whole,
    whole * 2^100, whole * 2^-100, whole * 2^200, matrix(c(1L, NA, 3L, 4L), 2), matrix(1:4, 2),
    whole > 2, named, unname(named), `rownames<-`(whole, 1:2), `colnames<-`(named, NULL),
    data.frame(u = 1:2, v = c(TRUE, FALSE)), data.frame(u = 1:2, v = 3:4, row.names = c("r", "s"))
  )
  for (x in cases) {
    for (product in products) {
      for (y in list(x, named)) {
        expected <- product$base(as.matrix(x), as.matrix(y))
        results <- lapply(c("f32", "f64"), \(prec) product$ours(x, y, "gpu", prec))
        expect_true(identical(results, list(expected, expected)), label = deparse1(x))
      }
    }
  }
  for (size in list(c(0, 2, 3), c(2, 0, 3), c(2, 3, 0))) {
    a <- matrix(1, size[1L], size[2L])
    b <- matrix(1, size[2L], size[3L])
    expect_identical(ggml_matmul(a, b, "gpu"), a %*% b)
  }
  column <- c(a = 1, b = 2)
  expect_identical(ggml_tcrossprod(column, device = "gpu"), tcrossprod(as.matrix(column)))
})

test_on(c("cpu", "graph"), "the device, its modes and its queued work are left alone", {
  skip_without_gpu()
  pending <- ag_tensor(diag(2)) * 3
  before <- modes()
  expect_identical(ggml_matmul_f64(diag(2), 1:2, "gpu"), cbind(c(1, 2)))
  expect_identical(ggml_matmul(diag(2), 1:2, "gpu", "f16"), cbind(c(1, 2)))
  expect_identical(modes(), before)
  expect_close(pending, diag(2) * 3)
})

test_that("auto takes only a hardware GPU, for large products", {
  expect_true(wants_gpu("auto", 2e7, is_fast = TRUE))
  expect_false(wants_gpu("auto", 2e7 - 1, is_fast = TRUE))
  expect_false(wants_gpu("auto", 1e12, is_fast = FALSE))
  x <- draw(5, 5)
  expect_identical(expect_launches(ggml_matmul(x, x, "cpu"), 0), x %*% x)
  without <- in_new_process(\(x) ggml_matmul(x, x, "gpu"), x, variables = no_driver())
  expect_identical(without, x %*% x)
})

test_on("gpu", "a wrapped matrix multiplies with its own settings", {
  x <- matrix(1:6 + 0, 2)
  on_gpu <- as_gpu_matrix(x, "gpu")
  on_cpu <- as_gpu_matrix(t(x), "cpu")
  expect_identical(expect_launches(on_gpu %*% on_cpu, 1), x %*% t(x))
  expect_identical(expect_launches(on_cpu %*% on_gpu, 0), t(x) %*% x)
  expect_identical(expect_launches(t(x) %*% on_gpu, 1), t(x) %*% x)
  expect_identical(expect_launches(crossprod(on_gpu), 1), t(x) %*% x)
  expect_identical(expect_launches(tcrossprod(on_gpu, x), 1), x %*% t(x))
  expect_identical(list(dim(on_gpu), as.matrix(on_gpu)), list(dim(x), x))
  expect_output(print(on_gpu), "<ggml_matrix> 2 x 3  device=gpu  prec=f32", fixed = TRUE)
})

test_that("bad operands and settings are named", {
  expect_refusal(ggml_matmul(diag(2), diag(3)), "non-conformable", "2x2", "3x3")
  expect_refusal(ggml_crossprod(diag(2), 1:3), "non-conformable")
  expect_refusal(ggml_matmul(diag(2), NULL), "B must be a numeric matrix")
  expect_refusal(ggml_crossprod(iris), "Species")
  expect_refusal(ggml_matmul(1, 1, "tpu"), "device should be one of")
  expect_refusal(as_gpu_matrix(1, prec = "f8"), "prec should be one of")
})
