# `dropped` multiplies the weights of each head.
attention <- function(q, k, v, heads, scale = sqrt(heads / nrow(q)), mask = 0, batch = 1,
                      dropped = rep(list(1), heads)) {
  run <- \(i, count, total) (i - 1) * total / count + seq_len(total / count)
  part <- \(x, head, sample) x[run(head, heads, nrow(x)), run(sample, batch, ncol(x)), drop = FALSE]
  do.call(cbind, lapply(seq_len(batch), function(sample) {
    do.call(rbind, lapply(seq_len(heads), function(head) {
      scores <- scale * crossprod(part(k, head, sample), part(q, head, sample)) + mask
      part(v, head, sample) %*% (softmax(scores) * dropped[[head]])
    }))
  }))
}

causal_mask <- function(keys, queries) ifelse(outer(1:keys, 1:queries, `<=`), 0, -Inf)

projected_attention <- function(q, k, v, p, ...) {
  bias <- if (is.null(p$b_o)) 0 else c(p$b_o)
  p$W_o %*% attention(p$W_q %*% q, p$W_k %*% k, p$W_v %*% v, ...) + bias
}

# `reference` holds the arguments of attention(), and `...` those of ag_flash_attention().
test_attention <- function(name, queries, keys, reference, ..., captured = cpu_devices) {
  settings <- list(...)
  test_op(
    paste("ag_flash_attention", name),
    \(...) do.call(ag_flash_attention, c(list(...), settings)),
    \(...) do.call(attention, c(list(...), reference)),
    any_values(6, queries), any_values(6, keys), any_values(6, keys),
    captured = captured
  )
}

allowed <- cbind(c(FALSE, TRUE, TRUE), c(TRUE, FALSE, FALSE))
additive <- ifelse(allowed, 0, -Inf)

test_attention("with one head", 2, 3, list(1), n_heads = 1)
test_attention("with a scale", 3, 3, list(3, 0.25), n_heads = 3, scale = 0.25)
test_attention(
  "with a causal batch", 6, 6, list(2, mask = causal_mask(3, 3), batch = 2),
  n_heads = 2, causal = TRUE, batch = 2
)
test_attention("with more keys", 2, 5, list(2, mask = causal_mask(5, 2)), 2, causal = TRUE)
test_attention(
  "with a logical mask", 4, 6, list(2, mask = additive, batch = 2),
  n_heads = 2, mask = allowed, batch = 2, captured = "cpu"
)
test_attention(
  "with a mask to add", 2, 3, list(2, mask = additive),
  n_heads = 2, mask = additive, captured = "cpu"
)

test_attention(
  "block by block", 18, 20, list(2, mask = causal_mask(10, 9), batch = 2),
  n_heads = 2, causal = TRUE, batch = 2
)

test_on(recording_devices, "attention holds no scores, forward or backward", {
  x <- ag_param(draw(4, 120))
  step <- ag_capture_step(
    \(seen) ag_mean(ag_flash_attention(x, x, x, 2, key_mask = seen)),
    optimizer = optimizer_sgd(list(x = x))
  )
  kernels <- ag_profile(step, seen = matrix(1:120 < 100), runs = 1)
  expect_identical(grep("attend", kernels$ops, value = TRUE), c("attend", "attend_backward"))
  expect_no_match(kernels$shapes, "120 x 120", fixed = TRUE)
})

test_on(real_devices, "blocks give 0 where all is hidden, and keep NaN to its query", {
  q <- draw(4, 18)
  k <- draw(4, 10)
  attended <- \(q, ...) as.matrix(ag_flash_attention(q, k, k, 2, batch = 2, ...))
  plain <- attention(q, k, k, 2, batch = 2)
  seen <- cbind(rep(TRUE, 5), FALSE)
  expect_close(attended(q, key_mask = seen), cbind(plain[, 1:9], matrix(0, 4, 9)))
  expect_close(attended(replace(q, 1, NaN)), replace(plain, 1:2, NaN))
  expect_close(attended(q * 1e15), attention(q * 1e15, k, k, 2, batch = 2))
  lowest <- matrix(-3.4e38, 5, 9)
  expect_close(attended(q, mask = lowest), attention(q * 0, k, k, 2, batch = 2))
})

test_on(real_devices, "attention by blocks has the second derivatives of single queries", {
  k <- ag_param(draw(4, 5))
  q <- ag_param(draw(4, 9))
  penalty_gradients <- function(attended) {
    with_grad_tape({
      first <- ag_gradients(ag_sum(attended()^2), list(q, k))
      penalty <- ag_sum(first[[1L]]^2) + ag_sum(first[[2L]]^2)
    })
    lapply(ag_gradients(penalty, list(q, k)), as.matrix)
  }
  whole <- penalty_gradients(\() ag_flash_attention(q, k, k, 2))
  alone <- \(query) ag_flash_attention(q[, query], k, k, 2)
  apart <- penalty_gradients(\() do.call(cbind, lapply(1:9, alone)))
  for (i in 1:2) expect_close(whole[[i]], apart[[i]])
})

test_on(real_devices, "a recording takes a mask as an argument", {
  q <- draw(4, 2)
  k <- draw(4, 3)
  f <- ag_capture(\(q, k, mask) ag_flash_attention(q, k, k, 2, mask = mask))
  for (mask in list(matrix(0, 3, 2), additive)) {
    expect_close(f(q = q, k = k, mask = mask), attention(q, k, k, 2, mask = mask))
  }
})

test_on("cpu", "ag_flash_attention checks its shapes", {
  x <- matrix(0, 4, 6)
  attend <- \(...) ag_flash_attention(x, x, x, 2, ...)
  expect_refusal(ag_flash_attention(x, x, x, 3), "divide d_model")
  expect_refusal(ag_flash_attention(x, x, x[1:2, ], 2), "share d_model")
  expect_refusal(ag_flash_attention(x, x, x[, 1:2], 2), "share a sequence length")
  for (bad in list(0, 1.5, NA)) expect_refusal(attend(batch = bad), "positive whole")
  expect_refusal(attend(batch = 4), "multiples of")
  expect_refusal(attend(mask = diag(6), causal = TRUE), "not both")
  expect_refusal(attend(mask = 1:36), "to be a matrix")
  expect_refusal(attend(mask = diag(6), batch = 2), "[seq_kv, seq_q]")
})

test_on(all_devices, "the attention layer matches plain R", {
  captured <- device %in% cpu_devices
  layer <- randomized(ag_multihead_attention(4, 2))
  reference <- \(x, p) projected_attention(x, x, x, p, 2, mask = causal_mask(3, 3))
  expect_layer(layer, reference, draw(4, 3), \(x) layer$forward(x, causal_mask = TRUE), captured)

  layer <- ag_multihead_attention(4, 2, bias = FALSE)
  reference <- \(x, p) projected_attention(x[, 1:2], x[, 3:5], x[, 3:5], p, 2)
  expect_layer(layer, reference, draw(4, 5), \(x) layer$forward(x[, 1:2], x[, 3:5]), captured)
})

test_on(real_devices, "attention dropout is one draw for each head, with the queries in rows", {
  layer <- ag_multihead_attention(4, 2, dropout = 0.5)
  p <- ag_state_dict(layer)$parameters
  q <- draw(4, 2)
  k <- draw(4, 3)
  v <- draw(4, 3)
  dropped <- withr::with_preserve_seed(lapply(1:2, \(head) t(matrix(runif(6), 2) > 0.5) * 2))
  expect_close(layer$forward(q, k, v), projected_attention(q, k, v, p, 2, dropped = dropped))
  f <- ag_capture(layer$forward)
  expect_false(identical(f(q = k), f(q = k)))
  ag_eval(layer)
  expect_no_draw(expect_close(f(q = k), projected_attention(k, k, k, p, 2)))
})

test_on("cpu", "the attention layer starts as stated", {
  expect_initial(layer <- ag_multihead_attention(8, 2), list(
    W_q = glorot(8, 8), W_k = glorot(8, 8), W_v = glorot(8, 8), W_o = glorot(8, 8),
    b_o = matrix(0, 8)
  ))
  expect_s3_class(layer, c("ag_multihead_attention", "ag_layer"), exact = TRUE)
  fields <- list(d_model = 8, n_heads = 2, dropout = 0, d_k = 4, d_v = 4, scale = 0.5)
  expect_equal(mget(names(fields), layer), fields)
  expect_no_draw({
    expect_refusal(ag_multihead_attention(8, 3), "divide d_model")
    expect_refusal(ag_multihead_attention(8, 2, dropout = 1), "dropout must be")
  })
})
