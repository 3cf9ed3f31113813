# On the CPU, threads take tiles of a wide batch's columns through whole stretches of kernels.

tiled_kernels <- function(f, ...) {
  profile <- ag_profile(f, ..., runs = 1L)
  profile$ops[grepl("tiles", profile$shapes)]
}

named_in_order <- function(x) stats::setNames(x, seq_along(x))

# A captured `f` must give what it gives op by op, and the same bits on any number of threads.
expect_tiles_as_ops <- function(f, x, info = NULL) {
  captured <- ag_capture(\(x) named_in_order(f(x)))
  run <- function(threads) {
    local_threads(threads)
    unname(lapply(captured(x), as.matrix))
  }
  alone <- run(1L)
  expect_equal(alone, unname(lapply(f(ag_tensor(x)), as.matrix)), tolerance = 1e-3, info = info)
  expect_identical(run(3L), alone, info = info)
  invisible(captured)
}

test_on("fast", "a tile goes through the forward and backward passes, with any columns left over", {
  net <- ag_sequential(ag_linear(3, 40, "tanh"), ag_linear(40, 70, "relu"), ag_linear(70, 2))
  gradients <- function(x) {
    weights <- x[4, ] - mean(x[4, ])
    loss <- with_grad_tape(mean(ag_log_softmax(net$forward(x[1:3, ]))[1, ] * weights))
    c(list(loss), ag_gradients(loss, net$parameters()))
  }
  for (columns in c(1024, 1153, 40001)) {
    x <- matrix(rnorm(4 * columns), 4)
    tiled <- tiled_kernels(expect_tiles_as_ops(gradients, x), x)
    expect_identical(sum(grepl("matmul", tiled)), 8L)
  }
  expect_length(tiled_kernels(ag_capture(\(x) gradients(x)[[2]]), x[, 1:500]), 0L)
})

test_on("fast", "a sum over all axes joins the tiles that feed it", {
  table <- matrix(rnorm(36), 6)
  weights <- ag_param(table)
  total <- \(index) list(sum(ag_take_cols(weights, index)))
  for (columns in c(1024, 40001)) {
    index <- t(sample(6, columns, replace = TRUE) - 1)
    captured <- expect_tiles_as_ops(total, index)
    expect_identical(tiled_kernels(captured, index), c("gather", "sum"))
    expect_lt(abs(captured(index)[[1L]] - sum(table[, index + 1])), 1e-6 * columns)
  }
})

test_on("fast", "a bad index is found in every thread's share of many", {
  local_threads(3L)
  table <- ag_param(diag(6))
  total <- ag_capture(\(index) sum(ag_take_cols(table, index)))
  good <- rep_len(0:5 + 0, 100003)
  expect_equal(c(total(good)), 100003)
  for (at in c(1, 33334, 33335, 70000, 100003)) {
    for (bad in c(-1, 6, 0.5, NA)) expect_error(total(replace(good, at, bad)), "index")
  }
})

test_on("fast", "a tile does not see what an earlier one has written", {
  start <- matrix(rnorm(16 * 4096), 16)
  state <- ag_tensor(start)
  w <- matrix(rnorm(256), 16)
  shift <- ag_capture(params = list(state), function() {
    state$data <- tanh(ag_matmul(w, state) + state[, 1])
    sum(exp(-state^2))
  })
  shift()
  expect_equal(as.matrix(state), tanh(w %*% start + start[, 1]), tolerance = 1e-4)
})

# Each keeps 6 rows. Some treat columns apart, and others only seem to.
column_steps <- list(
  \(a, b) tanh(a * b),
  \(a, b) ag_matmul(diag(6) + 0.1, a) - b,
  \(a, b) ag_log_softmax(a),
  \(a, b) rbind(a[4:6, ], b[1:2, ], ag_sum(b, dim = 2L) / 6),
  \(a, b) a - ag_mean(b, dim = 1L),
  \(a, b) a / sqrt(1 + mean(b^2)),
  \(a, b) a + b[, 2],
  \(a, b) a * ag_rand(c(1, 2), "uniform", dim(a)) + ag_rand(c(3, 4), "normal", c(1, ncol(a))),
  \(a, b) cbind(a[, -1], b[, 1]),
  \(a, b) a + ag_gather(b, t(seq_len(ncol(b)) %% 6)),
  \(a, b) a + ag_take_cols(b, rev(seq_len(ncol(b))) - 1),
  \(a, b) ag_matmul(tanh(ag_matmul(a, t(b)) / ncol(a)), a),
  \(a, b) ag_reshape(t(a), 6, -1) + b,
  \(a, b) ag_reshape(ag_softmax(ag_reshape(a, 2, -1)), 6, -1) * b,
  \(a, b) t(sin(t(a))) + b[3, ]
)

test_on("fast", "random programs on wide batches give what their ops give", {
  tiled <- 0L
  for (seed in seq_len(if (is_long_run()) 1000L else 15L)) {
    set.seed(seed)
    picks <- lapply(1:10, \(i) c(sample(length(column_steps), 1L), sample(i, 2L, replace = TRUE)))
    w <- ag_param(rep(0.5, 6))
    program <- function(x) {
      loss <- with_grad_tape({
        values <- list(x * w)
        for (pick in picks) {
          values <- c(values, column_steps[[pick[1]]](values[[pick[2]]], values[[pick[3]]]))
        }
        mean(sin(Reduce(`+`, values[-(1:5)]) / 8) + 2)
      })
      c(list(loss, values[[8]]), ag_gradients(loss, list(w)))
    }
    x <- matrix(runif(6 * sample(1024:9000, 1L)), 6)
    tiled <- tiled + length(tiled_kernels(expect_tiles_as_ops(program, x, seed), x))
  }
  expect_gt(tiled, 100L)
})
