random_array <- function(sizes) array(stats::rnorm(prod(sizes)), sizes)

tensor_of <- function(x) constant_tensor(x, dim(x))

flat <- function(x) reshaped(x, prod(sizes_of(x)))

# Row [position, tap] gives the pixel that is read, from 1; NA in the padding.
pixels_read <- function(window, size) {
  grid <- function(sizes) as.matrix(expand.grid(lapply(sizes, seq_len))) - 1
  corners <- t(grid(window_positions(window, size))) * window$stride - window$before
  matrix(ncol = prod(window$kernel), apply(grid(window$kernel), 1L, function(tap) {
    at <- corners + tap * window$dilation
    at[at < 0 | at >= size] <- NA
    colSums(at * cumprod(c(1, size))[seq_along(size)]) + 1
  }))
}

plain_convolution <- function(x, weight, window, groups) {
  rank <- length(window$kernel)
  read <- pixels_read(window, dim(x)[1:rank])
  x <- array(x, c(prod(dim(x)[1:rank]), dim(x)[-(1:rank)]))
  weight <- matrix(weight, ncol = dim(weight)[rank + 2L])
  share <- dim(x)[2L] / groups
  c(sapply(seq_len(dim(x)[3L]), \(image) sapply(seq_len(ncol(weight)), function(filter) {
    channels <- (filter - 1) %/% (ncol(weight) / groups) * share + seq_len(share)
    patches <- matrix(x[c(read), channels, image], nrow(read))
    replace(patches, is.na(patches), 0) %*% weight[, filter]
  })))
}

convolution_cases <- list(
  list(size = 10, window = image_window(3, 2, 2, 1, 2), channels = 2, filters = 3, groups = 1),
  list(size = c(7, 6), window = image_window(3:2, 2:1, 1:0, 1:2), channels = 4, filters = 6),
  list(size = c(7, 6), window = image_window(3:2, 2:1, 1, 1:0, 1:2), channels = 2, filters = 4),
  list(size = 5:3, window = image_window(c(2, 3, 2), c(1, 1, 2), 1, 0), channels = 4, filters = 2)
)

test_on(real_devices, "convolutions match a plain one, and the transposed one is the gradient", {
  for (case in convolution_cases) {
    groups <- case$groups %||% 2
    x <- random_array(c(case$size, case$channels, 2))
    weight <- random_array(c(case$window$kernel, case$channels / groups, case$filters))
    bias <- stats::rnorm(case$filters)
    input <- ag_param(c(x))
    area <- prod(window_positions(case$window, case$size))
    expected <- plain_convolution(x, weight, case$window, groups) + rep(bias, each = area)
    g <- stats::rnorm(length(expected))
    with_grad_tape({
      images <- reshaped(input, dim(x))
      y <- convolved(images, tensor_of(weight), ag_tensor(bias), case$window, groups)
      loss <- sum(flat(y) * g)
    })
    expect_close(flat(y), expected)
    backward(loss)
    back <- constant_tensor(g, sizes_of(y))
    back <- convolved_transposed(back, tensor_of(weight), NULL, case$window, groups)
    expect_close(flat(back), ag_grad(input))
  }
})

test_on(cpu_devices, "wide layers are right with every instruction set and number of threads", {
  before <- cpu_settings()
  withr::defer(cpu_settings(before$instruction_set, before$threads))
  cases <- list(
    list(x = c(19, 17, 20, 2), window = image_window(c(3, 3), 1:2, 1, 2:1), filters = 29),
    list(x = c(7, 5, 11, 1), window = image_window(3:2, 2, -1, 3, 2), filters = 530)
  )
  for (case in cases) {
    x <- random_array(case$x)
    weight <- random_array(c(case$window$kernel, case$x[3L], case$filters)) / 8
    expected <- plain_convolution(x, weight, case$window, 1)
    for (set in before$available) {
      results <- lapply(c(1L, 3L), function(threads) {
        cpu_settings(set, threads)
        as.matrix(flat(convolved(tensor_of(x), tensor_of(weight), NULL, case$window)))
      })
      expect_close(results[[1L]], expected)
      expect_identical(results[[1L]], results[[2L]])
    }
  }
})

test_on(real_devices, "pooling matches a plain one", {
  windows <- list(
    image_window(3, 2, 1), image_window(3:2, 2, 1:0, 0, 1:2, ceiling = TRUE),
    image_window(c(2, 2, 2), 3, 1)
  )
  for (window in windows) {
    size <- c(7, 6, 5)[seq_along(window$kernel)]
    x <- random_array(c(size, 2, 2))
    read <- pixels_read(window, size)
    for (kind in c("max", "mean")) {
      planes <- matrix(x, prod(size))
      expected <- apply(planes, 2L, \(p) apply(matrix(p[read], nrow(read)), 1L, kind, na.rm = TRUE))
      expect_close(flat(pooled(tensor_of(x), kind, window)), c(expected))
    }
  }
  window <- image_window(3, 2, 1, ceiling = TRUE)
  expect_close(pooled(constant_tensor(1:4), "mean", window, counts_padding = TRUE), c(1, 3, 2))
})

test_on(real_devices, "resizing interpolates", {
  x <- constant_tensor((0:5)^2, c(1, 6))
  expect_close(resized(x, 2L, c(-1, 1.5, 2.4, 9), "nearest"), c(0, 4, 4, 25))
  expect_close(resized(x, 2L, c(-1, 1.5, 2.25, 9), "linear"), c(0, 2.5, 5.25, 25))
  expect_close(resized(x, 2L, c(1.5, 2.25), "cubic", sharpness = -0.5), c(1.5, 2.25)^2)
})

test_that("windows and weights that do not fit are refused", {
  x <- constant_tensor(1:8, c(4, 2))
  expect_refusal(image_window(2, 0), "at least 1")
  expect_refusal(pooled(x, "max", image_window(5)), "a window of 5 does not fit in 4")
  expect_refusal(convolved(x, x, NULL, image_window(3)), "must be 3 x 2 x 1, not 4 x 2 x 1")
})

test_on("gpu", "a window too large for a software GPU's loops is refused", {
  largest <- \(side) ag_max_pool(seq_len(side^2), c(1, side, side), side)
  expect_close(largest(244), 244^2)
  if (vulkan_devices()$is_software[1L]) {
    expect_refusal(as.matrix(largest(257)), "too large for a software GPU")
  } else {
    expect_close(largest(257), 257^2)
  }
})
