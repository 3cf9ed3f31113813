backends <- c("cpu", "gpu")

logistic <- stats::plogis
soft <- \(x) log1p(exp(x))
tanh_gelu <- \(x) x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
limited <- \(x, low, high) pmin(pmax(x, low), high)
softmax <- \(x) exp(x) / sum(exp(x))
standard <- \(x, eps = 1e-5) (x - mean(x)) / sqrt(mean((x - mean(x))^2) + eps)
down <- function(x, f) {
  values <- apply(matrix(x, nrow(x)), 2L, f)
  array(values, c(length(values) / prod(dim(x)[-1L]), dim(x)[-1L]))
}

test_on(backends, "elementwise ops agree with R", {
  inputs <- list(
    x = 2 * noise(4, 6), y = noise(4, 6), p = exp(noise(4, 6)), v = noise(4), tile = noise(2, 3),
    one = 3, ties = c(-2.5, -0.5, 0, 0.5, 1.5, 2.5, 0.49999997, 8388609, -Inf)
  )
  plain <- list(
    add(x, y) ~ x + y, sub(x, v) ~ x - c(v), mul(x, tile) ~ x * tile[c(1:2, 1:2), c(1:3, 1:3)],
    div(x, p) ~ x / p, scale(x, 3) ~ 3 * x, clamp(x, -1, 0.5) ~ limited(x, -1, 0.5), sqr(x) ~ x^2,
    sqrt(p) ~ sqrt(p), exp(x) ~ exp(x), log(p) ~ log(p), abs(x) ~ abs(x), neg(x) ~ -x,
    ceil(x) ~ ceiling(x), floor(x) ~ floor(x), round(ties) ~ c(-3, -1, 0, 1, 2, 3, 0, ties[8:9]),
    relu(x) ~ pmax(x, 0), gelu(x) ~ tanh_gelu(x), silu(x) ~ x * logistic(x), tanh(x) ~ tanh(x),
    sigmoid(x) ~ logistic(x), softplus(x) ~ soft(x), elu(x) ~ ifelse(x > 0, x, expm1(x)), dup(x) ~ x
  )
  in_place <- lapply(plain, function(case) {
    case[[2L]][[1L]] <- as.name(paste0(case[[2L]][[1L]], "_inplace"))
    case
  })
  expect_ops(device, inputs, c(plain, in_place, list(
    add1(x, one) ~ x + 3, scale_bias(x, 2, -1) ~ 2 * x - 1, expm1(x) ~ expm1(x), sin(y) ~ sin(y),
    cos(y) ~ cos(y), sgn(ties) ~ sign(ties), step(ties) ~ ties > 0, trunc(x) ~ trunc(x),
    round_even(ties) ~ round(ties), gelu_erf(x) ~ x * stats::pnorm(x),
    gelu_quick(x) ~ x * logistic(1.702 * x), hardsigmoid(x) ~ limited((x + 3) / 6, 0, 1),
    hardswish(x) ~ x * limited((x + 3) / 6, 0, 1), leaky_relu(x, 0.2, TRUE) ~ pmax(x, 0.2 * x),
    xielu(x, 0.3, 0.6, 0.5, -0.1) ~
      x / 2 + ifelse(x > 0, soft(0.6) * x^2, (0.5 + soft(0.3)) * (expm1(pmin(x, -0.1)) - x)),
    reglu(x) ~ pmax(x[1:2, ], 0) * x[3:4, ], geglu(x) ~ tanh_gelu(x[1:2, ]) * x[3:4, ],
    swiglu(x) ~ x[1:2, ] * logistic(x[1:2, ]) * x[3:4, ],
    geglu_quick(x) ~ x[1:2, ] * logistic(1.702 * x[1:2, ]) * x[3:4, ],
    glu(x, GGML_GLU_OP_GEGLU_ERF, TRUE) ~ x[3:4, ] * stats::pnorm(x[3:4, ]) * x[1:2, ],
    glu_split(x, y, GGML_GLU_OP_SWIGLU_OAI) ~ x * logistic(1.702 * x) * (y + 1),
    reglu_split(x, y) ~ pmax(x, 0) * y, geglu_split(x, y) ~ tanh_gelu(x) * y,
    swiglu_split(x, y) ~ x * logistic(x) * y,
    swiglu_clamp(x, y, 1) ~ pmin(x, 1) * logistic(pmin(x, 1)) * limited(y, -1, 1)
  )))
})

test_on(backends, "products and reductions agree with R", {
  inputs <- list(
    a = noise(4, 3), b = noise(4, 5), u = noise(2, 3), few = noise(4, 3, 2, 2),
    many = noise(4, 5, 6, 4), experts = noise(4, 3, 5), tokens = noise(4, 2, 3),
    ids = matrix(c(4L, 0L, 1L, 1L, 2L, 3L), 2), others = matrix(c(4L, 1L, 1L, 1L, 2L, 0L), 2),
    tied = cbind(c(1, 3, 3, 0), c(NaN, -2, -1, NaN), -Inf), labels = diag(4)[, 1:3],
    mask = replace(noise(4, 6), 2, -Inf), image = noise(2, 3, 5, 2), scores = noise(4, 3, 3)
  )
  groups <- c(1, 1, 1, 2, 2)
  slopes <- 2^-c(4, 8, 2)
  grouped <- \(image) array_by(dim(image), function(i, j, k, n) {
    peers <- image[, , groups == groups[k], n]
    (image[i, j, k, n] - mean(peers)) / sqrt(mean((peers - mean(peers))^2) + 1e-5)
  })
  expect_ops(device, inputs, list(
    mul_mat(a, b) ~ crossprod(a, b),
    mul_mat(a, many) ~ array(crossprod(a, matrix(many, 4)), c(3, 5, 6, 4)),
    mul_mat(few, many) ~ array_by(c(3, 5, 6, 4), function(i, j, k, l) {
      sum(few[, i, (k + 2) %/% 3, (l + 1) %/% 2] * many[, j, k, l])
    }),
    out_prod(a, u) ~ tcrossprod(a, u), out_prod_rowsum(a, u) ~ cbind(tcrossprod(a, u), rowSums(a)),
    mul_mat_id(experts, tokens, ids) ~
      array_by(c(3, 2, 3), \(i, j, k) sum(experts[, i, ids[j, k] + 1] * tokens[, j, k])),
    sum(many) ~ sum(many), sum_rows(few) ~ down(few, sum), mean(a) ~ down(a, mean),
    cumsum(few) ~ down(few, cumsum), argmax(tied) ~ c(1, 2, 0), argsort(b) ~ down(b, order) - 1,
    argsort(view_1d(tied, 4), GGML_SORT_ORDER_DESC) ~ c(1, 2, 0, 3),
    top_k(b, 2) ~ down(-b, order)[1:2, ] - 1, count_equal(ids, others) ~ 4,
    cross_entropy_loss(a, labels) ~ -sum(labels * log(down(a, softmax))) / 3,
    soft_max(few) ~ down(few, softmax), soft_max_inplace(a) ~ down(a, softmax),
    soft_max_ext(b, mask, 0.5) ~ down(b / 2 + mask[, 1:5], softmax),
    soft_max_ext_inplace(scores, a, 1, 8) ~ down(scores + outer(a, slopes), softmax),
    norm(few) ~ down(few, standard), norm_inplace(a, 0.1) ~ down(a, \(x) standard(x, 0.1)),
    rms_norm(a) ~ down(a, \(x) x / sqrt(mean(x^2) + 1e-5)),
    rms_norm_inplace(a, 1) ~ down(a, \(x) x / sqrt(mean(x^2) + 1)),
    l2_norm(a) ~ down(a, \(x) x / sqrt(sum(x^2))), l2_norm_inplace(a, 100) ~ a / 100,
    group_norm(image, 2) ~ grouped(image), group_norm_inplace(a, 1) ~ standard(a)
  ))
})

test_on(backends, "views, copies and indexing agree with R", {
  inputs <- list(
    x = noise(4, 3), y = noise(4, 2), z = noise(2, 3, 4, 5), v = c(noise(3)), cube = noise(4, 3, 2),
    at = c(2L, 0L), twice = c(1L, 1L), each = matrix(c(2L, 0L, 1L, 1L), 2), line = c(noise(120)),
    spots = matrix(c(3L, -1L, 0L, 1L), 2), square = noise(2, 2), order = c(3L, 0L, 9L, 1L),
    bounds = c(-0.5, 0.5)
  )
  at_strides <- \(sizes, strides, first) array_by(sizes, \(...) {
    inputs$line[first + 1 + sum((c(...) - 1) * strides)]
  })
  expect_ops(device, inputs, list(
    cont(transpose(x)) ~ t(x), transpose(neg(x)) ~ -t(x), view_tensor(x) ~ x,
    cont(permute(z, 2, 0, 3, 1)) ~ aperm(z, c(2, 4, 1, 3)), reshape_1d(x, 12) ~ c(x),
    reshape_2d(x, 2, 6) ~ matrix(x, 2), reshape_3d(x, 2, 3, 2) ~ array(x, c(2, 3, 2)),
    cont(reshape_4d(line, 5, 4, 3, 2)) ~ array(line, 5:2),
    cont(view_1d(view_1d(line, 9, 8), 3, 4)) ~ line[4:6],
    cont(view_2d(x, 2, 3, 16, 8)) ~ x[3:4, ], cont(view_2d(line, 3, 4, 4)) ~ at_strides(3:4, 1, 0),
    cont(transpose(view_2d(x, 1, 3, 16, 4))) ~ x[2, ],
    cont(view_3d(line, 2, 3, 2, 16, 68, 4)) ~ at_strides(c(2, 3, 2), c(1, 4, 17), 1),
    cont(view_4d(z, 1, 2, 3, 4, 8, 24, 96, 4)) ~ z[2, 1:2, 1:3, 1:4, drop = FALSE],
    cont(view_5d(line, 2, 2, 2, 2, 2, 12, 24, 48, 192)) ~
      at_strides(rep(2, 5), c(1, 3, 6, 12, 48), 0),
    cpy(transpose(x), x) ~ matrix(t(x), 4), cast(scale(x, 3), GGML_TYPE_I32) ~ trunc(3 * x),
    cast_numeric(at, GGML_TYPE_F32) ~ at, set_1d(x, v, 8) ~ replace(x, 3:5, v),
    set_2d(x, square, 16, 4) ~ replace(x, c(2, 3, 6, 7), square),
    set(cube, square, 48, 96, 96, 0) ~ replace(cube, c(1, 2, 13, 14), square),
    get_rows(x, at) ~ x[, at + 1],
    get_rows(cube, each) ~ array_by(c(4, 2, 2), \(i, j, k) cube[i, each[j, k] + 1, k]),
    set_rows(x, y, at) ~ cbind(y[, 2], x[, 2], y[, 1]),
    set_rows(x, y, twice) ~ cbind(x[, 1], y[, 2], x[, 3]),
    scatter_elements(x, square, spots) ~ replace(x, 4:6, square[2:4]),
    scatter_elements(x, square, each, 1, 1) ~ x + replace(0 * x, c(9, 2, 5, 6), square),
    concat(x, y, 1) ~ cbind(x, y), concat(x, x) ~ rbind(x, x),
    `repeat`(square, y) ~ rbind(square, square), `repeat`(v, transpose(x)) ~ matrix(v, 3, 4),
    repeat_back(cube, view_1d(v, 2)) ~ rowSums(matrix(cube, 2)),
    pad(x, 1, 2) ~ rbind(cbind(x, 0, 0), 0),
    pad_ext(x, c(1, 0, 0, 0), c(0, 1, 0, 0)) ~ rbind(0, cbind(x, 0)),
    pad_reflect_1d(x, 2, 1) ~ x[c(3, 2, 1:4, 3), ], roll(x, 1, -1) ~ x[c(4, 1:3), c(2, 3, 1)],
    diag(v) ~ diag(v), diag_mask_zero(x, 0) ~ x * (row(x) <= col(x)),
    diag_mask_inf(x, 1) ~ ifelse(row(x) > col(x) + 1, -Inf, x),
    diag_mask_inf_inplace(x, 2) ~ replace(x, 4, -Inf), arange(1, 2, 0.25) ~ 4:7 / 4,
    custom("row_median", list(x), c(1, 3)) ~ down(x, stats::median),
    custom("row_permute", list(x, order), 4:3) ~ rbind(x[c(4, 1), ], 0, x[2, ]),
    custom_inplace(x, "clip_inplace", list(bounds)) ~ limited(x, -0.5, 0.5)
  ))
})

# Sums kernel * image over one window, whose corner is `first`, with zeros outside the image.
window_sum <- function(kernel, image, first, dilation = 1) {
  at <- t((t(arrayInd(seq_along(kernel), dim(kernel))) - 1) * dilation + first)
  inside <- colSums(t(at) >= 1 & t(at) <= dim(image)) == ncol(at)
  sum(kernel[inside] * image[at[inside, , drop = FALSE]])
}

test_on(backends, "convolutions, pooling and windows agree with R", {
  inputs <- list(
    k1 = noise(3, 2, 4), x1 = noise(7, 2, 3), d1 = noise(3, 1, 2), t1 = noise(3, 4, 2),
    k2 = noise(3, 2, 2, 4), x2 = noise(6, 4, 2, 3), d2 = noise(3, 2, 1, 2), t2 = noise(2, 2, 3, 2),
    k3 = noise(2, 2, 2, 6), x3 = noise(3, 3, 4, 4), grid = noise(2, 3, 4), table = noise(2, 5),
    pair = matrix(c(0, 1))
  )
  plane <- with(inputs, array_by(c(3, 2, 4, 3), function(i, j, f, n) {
    window_sum(k2[, , , f], x2[, , , n], c(2 * i - 2, j, 1), c(1, 2, 1))
  }))
  depthwise <- with(inputs, array_by(c(4, 3, 2, 3), function(i, j, f, n) {
    window_sum(d2[, , 1, f], x2[, , f, n], c(i, j))
  }))
  volume <- with(inputs, array_by(c(2, 2, 3, 3, 2), function(i, j, k, f, n) {
    window_sum(k3[, , , 2 * f - 1:0], x3[, , , 2 * n - 1:0], c(i, j, k, 1))
  }))
  dim(volume) <- c(2, 2, 3, 6)
  expect_ops(device, inputs, list(
    conv_1d(k1, x1, 2, 1) ~
      array_by(c(4, 4, 3), \(i, f, n) window_sum(k1[, , f], x1[, , n], c(2 * i - 2, 1))),
    conv_1d_dw(d1, x1) ~ array_by(c(5, 2, 3), \(i, f, n) sum(d1[, 1, f] * x1[i + 0:2, f, n])),
    conv_2d(k2, x2, 2, 1, 1, 0, 1, 2) ~ plane, conv_2d_direct(k2, x2, 2, 1, 1, 0, 1, 2) ~ plane,
    conv_2d_dw(d2, x2) ~ depthwise, conv_2d_dw_direct(d2, x2) ~ depthwise,
    conv_3d(k3, x3, 2) ~ volume, conv_3d_direct(k3, x3, 1, 0, 1, 2, 2, 3) ~ volume,
    conv_transpose_1d(t1, x1, 3) ~
      array_by(c(21, 4, 3), \(i, f, n) sum(t1[(i - 1) %% 3 + 1, f, ] * x1[(i + 2) %/% 3, , n])),
    conv_transpose_2d_p0(t2, x2, 2) ~ array_by(c(12, 8, 3, 3), function(i, j, f, n) {
      sum(t2[2 - i %% 2, 2 - j %% 2, f, ] * x2[(i + 1) %/% 2, (j + 1) %/% 2, , n])
    }),
    pool_1d(x1, GGML_OP_POOL_MAX, 3) ~ down(x1, \(x) c(max(x[1:3]), max(x[4:6]))),
    pool_2d(x2, GGML_OP_POOL_AVG, 3, 2, 2, 2, 1, 0) ~ array_by(c(3, 2, 2, 3), function(i, j, f, n) {
      window_sum(matrix(1 / 6, 3, 2), x2[, , f, n], 2 * c(i, j) - 2:1)
    }),
    upscale(table, 3) ~ table %x% matrix(1, 3, 3),
    upscale(pair, 2, GGML_SCALE_MODE_BILINEAR) ~ matrix(c(0, 0.25, 0.75, 1), 4, 2),
    upscale(pair, 2, GGML_SCALE_MODE_BICUBIC) ~ matrix(c(-27, 58, 198, 283) / 256, 4, 2),
    win_part(grid, 2) ~ array_by(c(2, 2, 2, 4), function(f, i, j, n) {
      if (i + 2 * (1 - n %% 2) > 3) 0 else grid[f, i + 2 * (1 - n %% 2), j + 2 * (n > 2)]
    }),
    win_unpart(win_part(grid, 2), 3, 4, 2) ~ grid,
    get_rel_pos(table, 3, 3) ~ array_by(c(2, 3, 3), \(f, k, q) table[f, q - k + 3])
  ))
})

# Turns the pairs of rows `u` and `v` of [d, heads, tokens] by each token's `angles`.
turned <- function(x, u, v, angles, gain = 1) {
  for (token in seq_len(ncol(angles))) {
    z <- gain * (x[u, , token] + 1i * x[v, , token]) * exp(1i * angles[, token])
    x[c(u, v), , token] <- rbind(Re(z), Im(z))
  }
  x
}

test_on(backends, "attention and position encodings agree with R", {
  inputs <- list(
    q = noise(4, 3, 4, 2), k = noise(4, 5, 2, 2), v = noise(2, 5, 2, 2), x = noise(6, 2, 3),
    mask = replace(noise(5, 3), 5, -Inf), at = c(0L, 2L, 3L), slow = c(1, 2), times = c(0.5, 2)
  )
  attention <- \(f) with(inputs, array_by(c(2, 4, 3, 2), function(i, head, token, n) {
    shared <- (head + 1) %/% 2
    sum(v[i, , shared, n] * softmax(f(c(q[, token, head, n] %*% k[, , shared, n]), token, head)))
  }))
  expect_ops(device, inputs, list(
    flash_attn_ext(q, k, v, scale = 0.5) ~ attention(\(score, ...) score / 2),
    flash_attn_ext(q, k, v, mask, 1, 4, 2) ~
      attention(\(score, token, head) 2 * tanh(score / 2) + mask[, token] / 2^head),
    rope(x, at, 4) ~ turned(x, c(1, 3), c(2, 4), outer(c(1, 0.01), at)),
    rope_inplace(x, at, 6, GGML_ROPE_TYPE_NEOX) ~ turned(x, 1:3, 4:6, outer(1e4^(0:-2 / 3), at)),
    rope_ext(x, at, slow, 4, 2, 0, 100, 0.5) ~ turned(x, 1:2, 3:4, outer(c(0.5, 0.025), at)),
    rope_ext_inplace(x, at, NULL, 4, 2, 200, 100, 0.5, 1) ~
      turned(x, 1:2, 3:4, outer(c(1, 0.075), at), 1 + log(2) / 10),
    timestep_embedding(times, 5, 100) ~
      rbind(cos(outer(c(1, 0.1), times)), sin(outer(c(1, 0.1), times)), 0)
  ))
})

# Runs `step(memory, head, token)`, which gives list(y, memory), over two sequences of two tokens.
stepped <- function(start, step) {
  outputs <- array(0, c(3, 2, 4))
  for (token in 1:4) {
    for (head in 1:2) {
      after <- step(start[, , head, (token + 1) %/% 2], head, token)
      outputs[, head, token] <- after[[1L]]
      start[, , head, (token + 1) %/% 2] <- after[[2L]]
    }
  }
  c(outputs, start)
}

test_on(backends, "recurrences agree with loops in R", {
  vectors <- sapply(c("k", "v", "r", "w", "a", "b"), \(name) noise(3, 2, 4), simplify = FALSE)
  inputs <- c(vectors, list(
    tf = noise(3, 2), state = noise(3, 3, 2, 2), x = noise(3, 2, 2, 2), dt = noise(2, 2, 2),
    decay = -abs(noise(3, 2)), into = noise(3, 1, 2, 2), out = noise(3, 1, 2, 2), ids = 1:0
  ))
  wkv6 <- with(inputs, stepped(state, function(m, h, t) {
    input <- outer(v[, h, t], k[, h, t])
    list((input %*% diag(tf[, h]) + m) %*% r[, h, t], m %*% diag(w[, h, t]) + input)
  }))
  mamba <- with(inputs, stepped(state[, , , 2:1], function(m, h, t) {
    u <- soft(matrix(dt, 2)[h, t])
    m <- m * exp(u * decay[, h]) + u * outer(matrix(into, 3)[, t], array(x, c(3, 2, 4))[, h, t])
    list(matrix(out, 3)[, t] %*% m, m)
  }))
  expect_ops(device, inputs, list(
    rwkv_wkv6(k, v, r, tf, w, state) ~ matrix(wkv6, 6),
    rwkv_output(rwkv_wkv6(k, v, r, tf, w, state), k) ~ matrix(wkv6[1:24], 6),
    rwkv_state(rwkv_wkv6(k, v, r, tf, w, state), k, state) ~ matrix(wkv6[-(1:24)], 6),
    gated_linear_attn(k, v, r, w, state, 0.5) ~ matrix(nrow = 6, stepped(state, function(m, h, t) {
      m <- m %*% diag(w[, h, t]) + outer(v[, h, t], k[, h, t])
      list(m %*% r[, h, t] / 2, m)
    })),
    rwkv_wkv7(r, w, k, v, a, b, state) ~ matrix(nrow = 6, stepped(state, function(m, h, t) {
      m <- w[, h, t] * m + outer(k[, h, t], v[, h, t]) + b[, h, t] %*% (a[, h, t] %*% m)
      list(r[, h, t] %*% m, m)
    })),
    ssm_scan(state, x, dt, decay, into, out, ids) ~ mamba,
    ssm_scan_output(ssm_scan(state, x, dt, decay, into, out, ids), x) ~ array(mamba, dim(x)),
    ssm_scan_state(ssm_scan(state, x, dt, decay, into, out, ids), state, ids) ~
      array(mamba[-(1:24)], dim(state)),
    ssm_conv(k, view_2d(tf, 2, 2, 12)) ~
      array_by(c(2, 2, 4), \(f, i, n) sum(k[i + 0:1, f, n] * tf[1:2, f]))
  ))
})

test_on(backends, "random tensors are those of ag_rand()", {
  expect_ops(device, list(key = c(3, 4, 5)), list(
    rand(key, dims = c(3, 2)) ~ as.matrix(ag_rand(key[1:2], dims = c(3, 2))),
    rand(key, "normal", 5, 2) ~ as.matrix(ag_rand(key[1:2], "normal", c(5, 1), 2))
  ))
})

test_that("bad operands are refused when the op is made, under the op's name", {
  ctx <- ggml_init()
  inputs <- list(x = noise(4, 3), y = noise(3, 4), at = 0:1, cube = noise(4, 3, 2))
  for (case in list(
    add(x, y) ~ c("ggml_add:", "a is 4 x 3, b is 3 x 4"), add1(x, x) ~ "one element",
    sqr(at) ~ c("ggml_sqr: a must be F32", "not I32"), scale(x, "2") ~ "s must be a single number",
    clamp(x, 1, 0) ~ "max_val", swiglu(y) ~ "even", glu(x, 6) ~ "GGML_GLU_OP_",
    mul_mat(x, y) ~ "ne0 must be the same", mul_mat(cube, x) ~ "batch", top_k(x, 5) ~ "at most",
    soft_max_ext(x, y) ~ "mask must cover", reshape_1d(x, 5) ~ "as many elements",
    reshape_1d(transpose(x), 12) ~ "contiguous", view_1d(x, 12, 4) ~ "needs 13 elements",
    view_2d(x, 1, 2, 6) ~ "multiple of 4 bytes", permute(x, 0, 0, 1, 2) ~ "must differ",
    cpy(x, cube) ~ "same number", get_rows(x, x) ~ "I32 or I64", set_rows(x, x, at) ~ "for each",
    set_1d(x, x, 4) ~ "needs 13", concat(x, y) ~ "other sizes", concat(at, x) ~ "other sizes",
    `repeat`(x, y) ~ "multiple", pad(x, -1) ~ "p0", pad_reflect_1d(x, 4, 0) ~ "less than",
    arange(1, 0) ~ "beyond start", cast(arange(0, 32), GGML_TYPE_Q8_0) ~ "cannot quantize",
    cast(at, GGML_TYPE_F64) ~ "F64", conv_2d(cube, x) ~ "channels", conv_2d(x, y) ~ "does not fit",
    pool_1d(x, 2, 2) ~ "GGML_OP_POOL_MAX", flash_attn_ext(x, y, x, scale = 1) ~ "to match",
    rope(cube, at, 3) ~ "even", rope(cube, at, 4, GGML_ROPE_TYPE_MROPE) ~ "mode",
    rwkv_wkv7(x, x, x, y, x, x, x) ~ "v must be 4 x 3", custom("none", ne = 1) ~ "row_median"
  )) {
    expect_refusal(build_case(ctx, case[[2L]], inputs, environment()), eval(case[[3L]]))
  }
})
