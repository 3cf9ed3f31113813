# Each case is `name ~ call`, where tools/torch-cases.py has the name and the inputs.
stored <- read_torch_cases()

pointwise <- c(
  abs ~ abs(x), abs ~ ag_abs(x), abs ~ ggml_abs(ctx, x),
  neg ~ -x, neg ~ ggml_neg(ctx, x),
  sign ~ sign(x), sign ~ ggml_sgn(ctx, x),
  step ~ ggml_step(ctx, x),
  floor ~ floor(x), floor ~ ggml_floor(ctx, x),
  ceil ~ ceiling(x), ceil ~ ggml_ceil(ctx, x),
  trunc ~ trunc(x), trunc ~ ggml_trunc(ctx, x),
  round ~ round(x), round ~ ggml_round_even(ctx, x),
  round_away ~ ggml_round(ctx, x),
  round_to_tens ~ round(x, -1),
  half ~ ggml_cast(ctx, x, GGML_TYPE_F16), half ~ ggml_cast_numeric(ctx, x, GGML_TYPE_F16),
  square ~ x^2, square ~ ggml_sqr(ctx, x),
  cube ~ ag_pow(x, 3),
  inverse ~ ag_pow(x, -1),
  fractional_power ~ ag_pow(x, 1.25),
  zeroth_power ~ ag_pow(x, 0),
  sqrt ~ sqrt(x), sqrt ~ ag_sqrt(x), sqrt ~ ggml_sqrt(ctx, x),
  exp ~ exp(x), exp ~ ag_exp(x), exp ~ ggml_exp(ctx, x),
  expm1 ~ expm1(x), expm1 ~ ggml_expm1(ctx, x),
  log ~ log(x), log ~ ag_log(x), log ~ ggml_log(ctx, x),
  log1p ~ log1p(x), log2 ~ log2(x), log10 ~ log10(x),
  sin ~ sin(x), sin ~ ag_sin(x), sin ~ ggml_sin(ctx, x),
  cos ~ cos(x), cos ~ ag_cos(x), cos ~ ggml_cos(ctx, x),
  tan ~ tan(x), asin ~ asin(x), acos ~ acos(x), atan ~ atan(x),
  sinh ~ sinh(x), cosh ~ cosh(x), asinh ~ asinh(x), acosh ~ acosh(x), atanh ~ atanh(x),
  tanh ~ tanh(x), tanh ~ ag_tanh(x), tanh ~ ggml_tanh(ctx, x),
  relu ~ ag_relu(x), relu ~ ggml_relu(ctx, x),
  sigmoid ~ ag_sigmoid(x), sigmoid ~ ggml_sigmoid(ctx, x),
  silu ~ ag_silu(x), silu ~ ggml_silu(ctx, x),
  softplus ~ ag_softplus(x), softplus ~ ggml_softplus(ctx, x),
  elu ~ ggml_elu(ctx, x),
  leaky_relu ~ ggml_leaky_relu(ctx, x),
  hardsigmoid ~ ggml_hardsigmoid(ctx, x),
  hardswish ~ ggml_hardswish(ctx, x),
  clamp ~ ag_clamp(x, -1, 2), clamp ~ ggml_clamp(ctx, x, -1, 2),
  scale ~ ag_scale(x, -0.5), scale ~ ggml_scale(ctx, x, -0.5),
  scale_and_shift ~ ggml_scale_bias(ctx, x, 0.5, 2),
  add ~ a + b, add ~ ag_add(a, b), add ~ ggml_add(ctx, a, b),
  sub ~ a - b, sub ~ ag_sub(a, b), sub ~ ggml_sub(ctx, a, b),
  mul ~ a * b, mul ~ ag_mul(a, b), mul ~ ggml_mul(ctx, a, b),
  div ~ a / b, div ~ ag_div(a, b), div ~ ggml_div(ctx, a, b),
  pow ~ a^b, remainder ~ a %% b, floor_divide ~ a %/% b,
  minimum ~ ag_minimum(a, b), maximum ~ ag_maximum(a, b),
  eq ~ a == b, ne ~ a != b, gt ~ a > b, ge ~ a >= b, lt ~ a < b, le ~ a <= b,
  logical_and ~ a & b, logical_or ~ a | b, logical_not ~ !x,
  where ~ ag_where(a > 0, a, b),
  detach ~ ag_detach(a) * b
)

ops <- c(
  gelu ~ ggml_gelu_erf(ctx, x), gelu_tanh ~ ggml_gelu(ctx, x), # PyTorch's tails lose their digits
  lgamma ~ lgamma(x), gamma ~ gamma(5 * chances), digamma ~ digamma(x), trigamma ~ trigamma(x),
  broadcast ~ (rows + bias) * gains, broadcast ~ ggml_mul(ctx, ggml_add(ctx, rows, bias), gains),
  add_one ~ ggml_add1(ctx, rows, ggml_sum(ctx, bias)),
  sum ~ sum(rows), sum ~ ag_sum(rows), sum ~ ggml_sum(ctx, rows),
  mean ~ mean(rows), mean ~ ag_mean(rows),
  row_sums ~ ag_sum(rows, 1), row_sums ~ ggml_repeat_back(ctx, rows, ggml_arange(ctx, 0, 4)),
  row_means ~ ag_mean(rows, 1),
  column_sums ~ ag_sum(columns, 2), column_sums ~ ggml_sum_rows(ctx, columns),
  column_means ~ ag_mean(columns, 2), column_means ~ ggml_mean(ctx, columns),
  std ~ ag_sd(columns, 2),
  cumsum ~ cumsum(rows), column_cumsum ~ ggml_cumsum(ctx, columns),
  cumprod ~ cumprod(rows), cummax ~ cummax(others), cummin ~ cummin(others),
  max ~ ag_max(columns),
  argmax ~ ag_argmax(columns, TRUE), argmax ~ ggml_argmax(ctx, columns),
  argsort ~ ggml_argsort(ctx, columns),
  argsort_down ~ ggml_argsort(ctx, columns, GGML_SORT_ORDER_DESC),
  top_k ~ ggml_top_k(ctx, rows, 2),
  softmax ~ ag_softmax(columns), softmax ~ ggml_soft_max(ctx, columns),
  masked_softmax ~ ggml_soft_max_ext(ctx, rows, others, 0.5),
  log_softmax ~ ag_log_softmax(columns),
  logsumexp ~ ag_logsumexp(columns),
  norm ~ ggml_norm(ctx, columns),
  rms_norm ~ ggml_rms_norm(ctx, columns),
  l2_norm ~ ggml_l2_norm(ctx, columns),
  group_norm ~ ggml_group_norm(ctx, images, 2),
  reglu ~ ggml_reglu(ctx, rows), geglu ~ ggml_geglu(ctx, rows), swiglu ~ ggml_swiglu(ctx, rows),
  swiglu ~ ggml_glu(ctx, rows, GGML_GLU_OP_SWIGLU),
  split_reglu ~ ggml_reglu_split(ctx, rows, others),
  split_geglu ~ ggml_geglu_split(ctx, rows, others),
  split_swiglu ~ ggml_swiglu_split(ctx, rows, others),
  split_swiglu ~ ggml_glu_split(ctx, rows, others, GGML_GLU_OP_SWIGLU),
  curvature ~ ag_gradients(sum(ag_softmax(tanh(others)) * asin(others / 4)), others),
  same ~ ag_reshape(rows, 2, -1),
  same ~ ggml_cont(ctx, ggml_view_tensor(ctx, rows)), same ~ ggml_dup(ctx, rows),
  same ~ ggml_cpy(ctx, rows, ggml_arange(ctx, 0, 12)),
  same ~ ggml_reshape_1d(ctx, ggml_reshape_2d(ctx, rows, 2, 6), 12),
  same ~ ggml_reshape_3d(ctx, ggml_reshape_4d(ctx, rows, 2, 1, 2, 3), 2, 2, 3),
  same ~ ggml_reshape_3d(ctx, ggml_reshape_5d(ctx, rows, 2, 1, 2, 1, 3), 2, 2, 3),
  same ~ ggml_mul(ctx, rows, ggml_fill(ctx, rows, 1)),
  transpose ~ t(rows), transpose ~ ag_transpose(rows), transpose ~ ggml_transpose(ctx, rows),
  permute ~ ggml_permute(ctx, images, 2, 0, 1, 3),
  slice ~ rows[2:3, ], slice ~ ag_slice_rows(rows, 1, 2),
  slice ~ ggml_view_2d(ctx, rows, 2, 3, 16, 4),
  slice ~ ggml_view_4d(ctx, rows, 1, 2, 1, 3, 4, 4, 16, 4),
  slice ~ ggml_view_5d(ctx, rows, 1, 2, 1, 1, 3, 4, 4, 4, 16, 4),
  take ~ ag_take_cols(rows, picks), take ~ ggml_get_rows(ctx, rows, picks),
  gather ~ ag_gather(rows, classes),
  stack_rows ~ rbind(rows, others), stack_rows ~ ag_concat_rows(rows, others),
  stack_rows ~ ggml_concat(ctx, rows, others),
  stack_columns ~ cbind(rows, wide), stack_columns ~ ag_concat_cols(rows, wide),
  tile ~ ggml_repeat(ctx, bias, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 4, 3)),
  pad ~ ggml_pad(ctx, rows, 1, 2),
  pad_both ~ ggml_pad_ext(ctx, rows, c(2, 1, 0, 0), c(1, 0, 0, 0)),
  reflect ~ ggml_pad_reflect_1d(ctx, rows, 2, 3),
  roll ~ ggml_roll(ctx, rows, 1, -1),
  diag ~ ggml_diag(ctx, bias),
  tril ~ ggml_diag_mask_zero(ctx, rows, 0), future ~ ggml_diag_mask_inf(ctx, rows, 0),
  set_slice ~ ggml_set_2d(ctx, rows, wide, 16, 16),
  set_slice ~ ggml_set(ctx, rows, wide, 16, 48, 48, 16),
  set_slice ~ ggml_set_1d(ctx, rows, wide, 16),
  index_copy ~ ggml_set_rows(ctx, rows, wide, ggml_view_1d(ctx, picks, 2)),
  scatter ~ ggml_scatter_elements(ctx, rows, wide, places),
  scatter_add ~ ggml_scatter_elements(ctx, rows, wide, repeats, reduction = 1),
  count_equal ~ ggml_count_equal(ctx, places, repeats),
  arange ~ ggml_arange(ctx, -1, 0.5, 0.25),
  product ~ ag_matmul(t(rows), wide), product ~ ggml_mul_mat(ctx, rows, wide),
  outer_product ~ ggml_out_prod(ctx, rows, state),
  batched_product ~ ggml_mul_mat(ctx, tokens, memory),
  conv_1d ~ ggml_conv_1d(ctx, line_kernel, lines, 2, 1),
  conv_1d_dw ~ ggml_conv_1d_dw(ctx, ggml_view_3d(ctx, line_kernel, 3, 1, 2, 12, 12), lines),
  conv_2d ~ ggml_conv_2d(ctx, kernel, images, 2, 1, 1, 0, 1, 2),
  conv_2d ~ ag_conv2d(
    ag_reshape(images, 40, 2), t(ag_reshape(kernel, 12, 2)), NULL, c(2, 4, 5), 2:3, 1:2, 0:1, 2:1
  ),
  conv_2d_dw ~ ggml_conv_2d_dw(ctx, plane_kernel, images, 2, 2, 1, 1),
  conv_3d ~ ggml_conv_3d(ctx, cube_kernel, volume, 2),
  conv_3d ~ ggml_conv_3d_direct(ctx, cube_kernel, volume, 1, 0, 1, 2, 1, 2),
  conv_transpose_1d ~ ggml_conv_transpose_1d(ctx, line_kernel, lines, 2, 1),
  conv_transpose_2d ~ ggml_conv_transpose_2d_p0(ctx, kernel, images, 2),
  max_pool_1d ~ ggml_pool_1d(ctx, columns, GGML_OP_POOL_MAX, 4),
  avg_pool_1d ~ ggml_pool_1d(ctx, lines, GGML_OP_POOL_AVG, 2),
  max_pool_2d ~ ggml_pool_2d(ctx, images, GGML_OP_POOL_MAX, 3, 2, 2, 2, 1, 1),
  avg_pool_2d ~ ggml_pool_2d(ctx, images, GGML_OP_POOL_AVG, 3, 2, 2, 2, 1, 1),
  nearest ~ ggml_upscale(ctx, tokens, 2),
  bilinear ~ ggml_upscale(ctx, memory, 2, GGML_SCALE_MODE_BILINEAR),
  bicubic ~ ggml_upscale(ctx, tokens, 2, GGML_SCALE_MODE_BICUBIC),
  attention ~ ag_flash_attention(tokens, memory, memory, 2, batch = 2),
  masked_attention ~ ag_flash_attention(others, wide, wide, 2, mask = mask),
  causal_attention ~ ag_flash_attention(tokens, tokens, tokens, 2, 0.3, causal = TRUE, batch = 2),
  one_head ~ ggml_flash_attn_ext(ctx, others, wide, wide, mask, 0.5)
)

model_loss <- function(name, prediction, y, weight = NULL) {
  loss_value(loss_named(name), prediction, y, weight, nrow(y))
}

loss_cases <- c(
  mse ~ ag_mse_loss(rows, labels), mse ~ model_loss("mse", rows, labels, 1),
  mae ~ model_loss("mae", rows, labels),
  mean_huber ~ ag_huber_loss(rows, labels), mean_huber ~ model_loss("huber", rows, labels),
  huber ~ ag_huber_loss(a, b, 2, "none"),
  smooth_l1 ~ ag_smooth_l1_loss(a, b, 2, "none"), sharp_l1 ~ ag_smooth_l1_loss(a, b, 0, "none"),
  class_cross_entropy ~ ag_softmax_cross_entropy_loss(rows, t(classes)),
  cross_entropy ~ ag_softmax_cross_entropy_loss(rows, labels),
  cross_entropy ~ ggml_cross_entropy_loss(ctx, rows, labels),
  cross_entropy ~ model_loss("categorical_crossentropy", rows, labels, 1),
  nll ~ ag_cross_entropy_loss(shares, labels),
  binary_cross_entropy ~ model_loss("binary_crossentropy", chances, labels),
  poisson ~ model_loss("poisson", chances, labels),
  cross_entropy ~ model_loss("sparse_categorical_crossentropy", rows, labels, 1),
  entropy ~ ag_entropy(columns),
  normal_log_prob ~ ag_normal_log_prob(rows, others, bias),
  normal_entropy ~ ag_normal_entropy(others)
)

image <- c(4, 5, 2)
steps_of <- function(tokens) list(tokens[, 1:3], tokens[, 4:6])

layer_cases <- c(
  linear ~ layer(ag_linear(4, 2))$forward(rows), linear ~ model(rows, 4, ggml_layer_dense, 2),
  linear_relu ~ layer(ag_linear(4, 2, "relu"))$forward(rows),
  chain ~ layer(ag_sequential(ag_linear(4, 3, "tanh"), ag_linear(3, 2, "sigmoid")))$forward(rows),
  classifier ~ model(others, 4, ggml_layer_dense, 3, "softmax"),
  conv_layer ~ layer(ag_conv2d_layer(2, 2, 2:3, 4:5, 1:2, 0:1, 2:1))$forward(
    ag_reshape(images, 40, 2)
  ),
  same_conv ~ model(images, image, ggml_layer_conv_2d, 1, 3, padding = "same"),
  sequence_conv ~ model(tokens, 3:4, ggml_layer_conv_1d, 2, 2),
  max_pool ~ model(images, image, ggml_layer_max_pooling_2d),
  global_max_pool ~ model(images, image, ggml_layer_global_max_pooling_2d),
  global_avg_pool ~ model(images, image, ggml_layer_global_average_pooling_2d),
  sequence_mean ~ model(tokens, 3:4, ggml_layer_sequence_pooling),
  sequence_transpose ~ model(tokens, 3:4, ggml_layer_permute, 2:1),
  same ~ model(rows, 4, ggml_layer_reshape, c(2, 2)), same ~ model(rows, 3:4, ggml_layer_flatten),
  doubled ~ model(rows, 4, \(node) ggml_layer_add(list(node, node))),
  twice ~ model(rows, 4, \(node) ggml_layer_concatenate(list(node, node))),
  layer_norm ~ layer(ag_layer_norm(4))$forward(rows),
  layer_norm ~ model(rows, 4, ggml_layer_layer_norm),
  rms_layer ~ layer(ag_rms_norm(4))$forward(rows), rms_layer ~ model(rows, 4, ggml_layer_rms_norm),
  batch_norm ~ layer(ag_batch_norm(4))$forward(rows),
  batch_norm_eval ~ layer(ag_eval(ag_batch_norm(4)))$forward(rows),
  image_batch_norm ~ model(images, image, ggml_layer_batch_norm, in_sequence = TRUE),
  embedding ~ layer(ag_embedding(3, 2))$forward(picks),
  embedding ~ model(picks, 3, ggml_layer_embedding, 3, 2),
  lstm_cell ~ layer(ag_lstm_cell(4, 2))$forward(rows, list(h = state, c = 2 * state)),
  gru_cell ~ layer(ag_gru_cell(4, 2))$forward(rows, list(h = state)),
  lstm ~ layer(ag_lstm(4, 2))$forward(steps_of(tokens))$outputs,
  gru ~ layer(ag_gru(4, 2))$forward(steps_of(tokens))$outputs,
  lstm_layer ~ model(tokens, 3:4, ggml_layer_lstm, 2),
  multihead ~ layer(ag_multihead_attention(4, 2))$forward(rows, wide),
  causal_multihead ~ model(tokens, 3:4, ggml_layer_attention, 4, 2, causal = TRUE),
  transformer ~ model(tokens, 3:4, ggml_layer_transformer_block, 4, 2, 3, norm = "layer"),
  linear ~ model(rows, 4, ggml_apply, ggml_dense(2)),
  same_conv ~ model(images, image, ggml_apply, ggml_conv_2d_layer(1, 3, padding = "same")),
  sequence_conv ~ model(tokens, 3:4, ggml_apply, ggml_conv_1d_layer(2, 2)),
  rms_layer ~ model(rows, 4, ggml_layer_rms_norm),
  embedding ~ model(picks, 3, ggml_apply, ggml_embedding(3, 2)),
  lstm_layer ~ model(tokens, 3:4, ggml_apply, ggml_lstm(2)),
  causal_multihead ~ model(tokens, 3:4, ggml_apply, ggml_attention(4, 2, causal = TRUE))
)

# A sample in each column.
by_sample <- function(x) ag_reshape(x, -1, 2)

cnn_of_tensors <- function() {
  ag_sequential(
    ag_conv2d_layer(2, 3, 3, 4:5, padding = 1), ag_batch_norm2d(3), ag_activation("gelu_exact"),
    ag_max_pool_layer(3:5, 2), ag_flatten(), ag_linear(12, 2)
  )
}

cnn_of_nodes <- function(x) {
  ggml_layer_conv_2d(x, 3, 3, padding = 1) |>
    ggml_layer_batch_norm() |>
    ggml_layer_activation("gelu_exact") |>
    ggml_layer_max_pooling_2d() |>
    ggml_layer_dense(2)
}

window_cases <- c(
  cnn ~ layer(cnn_of_tensors())$forward(by_sample(pictures)),
  cnn ~ model(pictures, image, cnn_of_nodes, in_sequence = TRUE),
  relu ~ ag_activation("relu")$forward(x), same ~ ag_flatten()$forward(rows),
  gelu ~ ag_gelu(x), gelu_tanh ~ ag_gelu(x, approximate = TRUE),
  linear_relu ~ model(rows, 4, \(node) ggml_layer_activation(ggml_layer_dense(node, 2), "relu")),
  channel_softmax ~ model(pictures, image, ggml_layer_activation, "softmax"),
  image_batch_norm ~ layer(ag_batch_norm2d(2))$forward(by_sample(images)),
  image_batch_norm_eval ~ layer(ag_eval(ag_batch_norm2d(2)))$forward(by_sample(images)),
  conv_1d ~ ag_conv1d(by_sample(lines), t(by_sample(line_kernel)), NULL, c(2, 5), 3, 2, 1),
  causal_conv ~ layer(ag_conv1d_layer(2, 3, 3, 7, 2, "causal", 2))$forward(by_sample(signals)),
  causal_sequence_conv ~ model(
    series, 3:4, ggml_layer_conv_1d, 2, 2, padding = "causal", dilation_rate = 2
  ),
  conv_layer ~ model(
    images, image, ggml_layer_conv_2d, 2, 2:3, strides = 1:2, padding = 0:1, dilation_rate = 2:1
  ),
  dilated_same_conv ~ model(
    pictures, image, ggml_apply, ggml_conv_2d_layer(1, 3, padding = "same", dilation_rate = 1:2)
  ),
  spreading_conv ~ ag_conv_transpose2d(
    by_sample(images), t(by_sample(kernel)), ag_slice_rows(bias, 0, 2), c(2, 4, 5), 2:3, 2:3, 1:0,
    1:2, 2:1
  ),
  transposed_layer ~ layer(ag_conv_transpose2d_layer(2, 3, 2:3, 4:5, 2:3, 0:1, 1:0, 2:1))$forward(
    by_sample(pictures)
  ),
  transposed_layer ~ model(
    pictures, image, ggml_layer_conv_2d_transpose, 3, 2:3,
    strides = 2:3, padding = 0:1, output_padding = 1:0, dilation_rate = 2:1
  ),
  same_transposed ~ model(
    pictures, image, ggml_layer_conv_2d_transpose, 1, 3:4, "tanh", strides = 2, padding = "same"
  ),
  padded_max_pool ~ ag_max_pool(by_sample(images), c(2, 4, 5), 2:3, 2, 1),
  padded_max_pool ~ model(images, image, ggml_layer_max_pooling_2d, 2:3, 2, padding = 1),
  ceiling_max_pool ~ model(pictures, image, ggml_layer_max_pooling_2d, padding = "same"),
  avg_pool_2d ~ ag_avg_pool_layer(c(2, 4, 5), 2:3, 2, 1)$forward(by_sample(images)),
  same_avg_pool ~ model(pictures, image, ggml_layer_average_pooling_2d, 3, 1, padding = "same"),
  avg_pool_1d ~ ag_avg_pool(by_sample(lines), c(2, 5), 2),
  line_max_pool ~ ag_max_pool_layer(c(2, 7), 3, 2, 1)$forward(by_sample(signals)),
  sequence_max_pool ~ model(series, 3:4, ggml_layer_max_pooling_1d, 2, 1),
  sequence_avg_pool ~ model(series, 3:4, ggml_layer_average_pooling_1d, 3, 2, padding = 1),
  sequence_max ~ model(tokens, 3:4, ggml_layer_global_max_pooling_1d),
  sequence_mean ~ model(tokens, 3:4, ggml_layer_global_average_pooling_1d),
  nearest_images ~ ag_upsample(by_sample(pictures), c(2, 4, 5), 2:3),
  bilinear_images ~ model(pictures, image, ggml_layer_upsampling_2d, 2:3, "bilinear"),
  linear_lines ~ ag_upsample_layer(c(2, 7), 3, "linear")$forward(by_sample(signals)),
  repeated_steps ~ model(series, 3:4, ggml_layer_upsampling_1d),
  permute_samples ~ ag_permute(by_sample(pictures), c(5, 4, 2), c(2, 3, 1))
)

# The mask of sequences with these lengths.
of_lengths <- function(...) outer(seq_len(max(...)), c(...), `<=`)

outputs_and_h <- function(done) list(done$outputs, done$state$h)

embedded <- function(node) ggml_layer_embedding(node, 4, 4, mask_zero = TRUE)

mask_cases <- c(
  padded_embedding ~ layer(ag_embedding(3, 2, padding_idx = 2))$forward(picks),
  bidirectional_lstm ~ outputs_and_h(
    layer(ag_lstm(4, 2, bidirectional = TRUE))$forward(series, steps = 3)
  ),
  packed_gru ~ outputs_and_h(
    layer(ag_gru(4, 2, bidirectional = TRUE))$forward(series, steps = 3, mask = of_lengths(2, 3))
  ),
  bidirectional_layer ~ model(series, 3:4, ggml_layer_lstm, 2, TRUE, bidirectional = TRUE),
  padded_multihead ~ layer(ag_multihead_attention(4, 2))$forward(
    series, key_mask = rbind(of_lengths(2, 1), FALSE), batch = 2
  ),
  padded_attention ~ ag_flash_attention(
    series, memory, memory, 2, batch = 2, key_mask = of_lengths(2, 1)
  ),
  masked_max ~ ag_max_pool(by_sample(signals), c(2, 7), 7, mask = of_lengths(7, 3)),
  masked_mean ~ ag_avg_pool(by_sample(signals), c(2, 7), 7, mask = of_lengths(7, 3)),
  phrase_lstm ~ model(phrases, 5, \(node) ggml_layer_lstm(embedded(node), 2, bidirectional = TRUE)),
  phrase_transformer ~ model(phrases, 5, function(node) {
    ggml_layer_transformer_block(embedded(node), 4, 2, 3, norm = "layer") |>
      ggml_layer_sequence_pooling()
  }),
  phrase_cnn ~ model(phrases, 5, function(node) {
    ggml_layer_conv_1d(ggml_layer_masking(embedded(node)), 2, 2) |>
      ggml_layer_max_pooling_1d(2, 1) |>
      ggml_layer_global_average_pooling_1d()
  })
)

layer_cases <- c(layer_cases, window_cases, mask_cases)

# ---- What is not recorded ----

running_statistics <- function(layer, x) {
  layer$forward(x)
  list(layer$running_mean, layer$running_var)
}

gradients_of <- function(w, values) {
  list2env(if (is.null(values)) list() else stats::setNames(list(matrix(values)), w$id))
}

# The weights after each step.
descend <- function(make, slopes, ...) {
  w <- ag_param(seq(-1, 1.75, 0.25))
  optimizer <- make(list(w), 0.1, ...)
  if (is_tensor(slopes)) slopes <- asplit(slopes$data, 2L)
  lapply(slopes, function(slope) {
    optimizer$step(gradients_of(w, slope))
    w$data
  })
}

clipped <- function(clip, slope) {
  w <- ag_param(rep(0, 4))
  gradients <- gradients_of(w, slope$data)
  tryCatch(clip(list(w), gradients, 1.5), ggmlR_error = \(error) NULL)
  as.list(gradients)
}

blended <- function(update, target, source, ...) {
  update(list(ag_param(target$data)), list(source), ...)
}

# The optimizer's field at the start, and after each of 12 steps.
schedule <- function(make, ..., field = "lr") {
  optimizer <- optimizer_sgd(list(ag_param(0)), 0.1)
  scheduler <- make(optimizer, ...)
  c(optimizer[[field]], replicate(12L, {
    scheduler$step()
    optimizer[[field]]
  }))
}

# The rate in each of 13 epochs.
epoch_rates <- function(callback, scores = NULL) {
  optimizer <- optimizer_sgd(list(ag_param(0)), 0.1)
  state <- callback_state(list(optimizer = optimizer), 13L, NULL)
  suppressMessages(vapply(1:13, FUN.VALUE = 0, function(epoch) {
    run_callbacks(list(callback), "on_epoch_begin", state, epoch, list())
    on.exit(run_callbacks(list(callback), "on_epoch_end", state, epoch, list(loss = scores[epoch])))
    optimizer$lr
  }))
}

procedures <- c(
  index ~ rows[c(4, 2), c(3, 1, 3)],
  blind_attention ~ ag_flash_attention(labels, labels, labels, 2, mask = matrix(FALSE, 3, 3)),
  running_statistics ~ running_statistics(ag_batch_norm(4), rows),
  dropout ~ sort(unique(as.double(ag_dropout(0.25)$forward(rep(3, 200))))),
  dropout ~ sort(unique(as.double(
    model(ag_tensor(rep(3, 200)), 1, ggml_layer_dropout, 0.25, stochastic = TRUE)
  ))),
  dropped_nan ~ all(is.na(as.double(ag_dropout(0.25)$forward(rep(NaN, 200))))),
  sgd ~ descend(optimizer_sgd, slopes),
  momentum ~ descend(optimizer_sgd, slopes, momentum = 0.9),
  adam ~ descend(optimizer_adam, slopes),
  adamw ~ descend(optimizer_adamw, slopes, 0.5, 0.9, 1e-3),
  late_adam ~ descend(optimizer_adam, list(NULL, sign(slopes$data[, 1L]))),
  rmsprop ~ descend(optimizer_rmsprop, slopes),
  full_rmsprop ~ descend(optimizer_rmsprop, slopes, 0.9, 1e-8, 0.1, 0.5, centered = TRUE),
  lerp ~ blended(ag_soft_update, others, rows, 0.25),
  copy ~ blended(ag_hard_update, others, rows),
  table ~ ag_get_rows(ag_set_rows(ag_buffer(4, 3), c(2, 1, 0), labels), picks),
  same ~ ag_checkpoint(\(tensor) tensor * 1, rows),
  clip_norm ~ clipped(clip_grad_norm, steep),
  clip_value ~ clipped(clip_grad_value, steep),
  step_schedule ~ schedule(lr_scheduler_step, 5, 0.5),
  step_schedule ~ epoch_rates(ggml_schedule_step_decay(5, 0.5)),
  cosine_schedule ~ schedule(lr_scheduler_cosine, 10, 0.01),
  cosine_decay ~ epoch_rates(ggml_schedule_cosine_decay(0.01, 10)),
  restarts ~ schedule(lr_scheduler_cosine, 3, 0.01, TRUE, 2),
  triangular ~ schedule(lr_scheduler_cyclic, 0.1, 1, 2, 3),
  triangular2 ~ schedule(lr_scheduler_cyclic, 0.1, 1, 2, mode = "triangular2"),
  exp_range ~ schedule(lr_scheduler_cyclic, 0.1, 1, 2, mode = "exp_range", gamma = 0.9),
  one_cycle ~ schedule(lr_scheduler_onecycle, 1, 12),
  linear_cycle ~ schedule(lr_scheduler_onecycle, 1, 12, anneal_strategy = "linear"),
  cycled_momentum ~ schedule(lr_scheduler_onecycle, 1, 12, field = "momentum"),
  warmup_cosine ~ schedule(lr_scheduler_warmup_cosine, 4, 12, 0.01, 0.01),
  plateau ~ epoch_rates(ggml_schedule_reduce_on_plateau("loss", 0.5, 2, 0.01), scores$data)
)

# ---- Where we differ, as each help page says ----

# A softmax and its kin, with the largest entries of a column taken as equal even if infinite.
limiting_softmax <- function(x) {
  apply(x, 2L, \(x) proportions(exp(ifelse(x == max(x), 0, x - max(x)))))
}

is_unbounded <- function(x) is.infinite(apply(x, 2L, max))[col(x)]

down_columns <- function(x) colSums(x)[col(x)]

gamma_poles <- function(x) {
  if (!is_double_precision()) x <- as_single(x)
  which(is.finite(x) & x <= 0 & x == floor(x))
}

# PyTorch's `values` of the trigamma function, with more exact ones in their place.
with_trigamma <- function(values, x) {
  at <- setdiff(which(abs(x) > 1e-100 & abs(x) < 1e10), gamma_poles(x))
  exact <- \(x) if (x > 0) trigamma(x) else (pi / sinpi(x - round(x)))^2 - trigamma(1 - x)
  replace(replace(values, at, vapply(x[at], exact, 0)), gamma_poles(x), Inf)
}

# Each is `names ~ code`. The code sees the inputs, the result's gradient `g`, and PyTorch's `y` and
# `d_NAME`, and changes those into ours.
differences <- c(
  abs ~ (d_x[is.na(x)] <- NaN),
  mae ~ (d_rows[is.na(rows)] <- NaN),
  sharp_l1 ~ (d_a[is.na(a - b)] <- d_b[is.na(a - b)] <- NaN),
  acosh ~ (d_x[is.na(y)] <- NaN),
  remainder ~ (d_b[b %in% 0] <- NaN),
  sign ~ (y[y == 0] <- 0 * x[y == 0]),
  round_away ~ (y[x %in% c(-2.5, -0.5, 0.5, 2.5)] <- c(1, 3, -1, -3)),
  lgamma ~ (d_x[gamma_poles(x)] <- NaN),
  gamma ~ (y[chances == 0] <- d_chances[chances == 0] <- NaN),
  digamma ~ {
    y[gamma_poles(x)] <- NaN
    d_x <- with_trigamma(d_x / g, x) * g
  },
  trigamma ~ {
    y <- with_trigamma(y, x)
    d_x[c(gamma_poles(x), which(x < -2^128))] <- NaN
    d_x[x %in% Inf] <- 0
  },
  cumprod ~ (d_rows[2L] <- sum((g * cumprod(replace(rows, 2L, 1)))[-1L])),
  clamp ~ (d_x[x %in% c(-1, 2)] <- 0),
  floor_divide ~ (y[is.infinite(a)] <- (a / b)[is.infinite(a)]),
  minimum | maximum ~ {
    tied <- which(a == b)
    y[tied] <- a[tied]
    d_a[tied] <- g[tied]
    d_b[tied] <- 0
  },
  hardsigmoid ~ (d_x <- round(d_x * 24) / 24), # PyTorch's slope is 1 / 6 in f32
  hardswish ~ (y[which(x > 3)] <- x[which(x > 3)]),
  silu | gelu ~ if (!is_double_precision()) d_x[abs(x * g) > 2^128 & abs(x) < 2^128] <- NaN,
  std ~ if (!is_double_precision()) {
    y[12:13] <- c(Inf, 0)
    d_columns[45:52] <- 0
  },
  norm ~ if (!is_double_precision()) y[45:48] <- d_columns[45:48] <- 0,
  full_rmsprop ~ if (!is_double_precision()) y[which(slopes > 1e19 & slopes < Inf)] <- NaN,
  argmax ~ (y[5L] <- 2),
  max ~ {
    y[5L] <- 2
    d_columns[17:20] <- c(0, 0, g[5L], 0)
  },
  argsort_down ~ (y[17:20] <- c(2, 0, 3, 1)),
  max_pool_1d ~ (d_columns[17:24] <- rep(g[5:6], each = 4L)),
  max_pool_2d ~ if (anyNA(images)) {
    d_images[c(1L, 3L, 4L)] <- g[c(1L, 2L, 2L)]
  } else if (all(abs(images) <= 1)) {
    d_images[c(28L, 32L, 70L, 74L)] <- c(0, -1.75, 0, 0.25)
  },
  top_k ~ if (anyNA(rows)) y[1:2] <- c(0, 3),
  softmax ~ {
    p <- limiting_softmax(columns)
    y[is_unbounded(columns)] <- p[is_unbounded(columns)]
    d_columns[is_unbounded(columns)] <- (p * (g - down_columns(p * g)))[is_unbounded(columns)]
  },
  log_softmax ~ {
    p <- limiting_softmax(columns)
    y[is_unbounded(columns)] <- log(p)[is_unbounded(columns)]
    d_columns[is_unbounded(columns)] <- (g - p * down_columns(matrix(g, 4L)))[is_unbounded(columns)]
  },
  entropy ~ {
    y[c(7L, 8L, 10L)] <- log(c(1, 2, 4))
    d_columns[is_unbounded(columns)] <- 0
    p <- limiting_softmax(columns)[, 9L]
    d_columns[33:36] <- ifelse(p == 0, 0, -g[9L] * p * (log(p) + y[9L]))
  },
  masked_softmax ~ if (Inf %in% rows) {
    y[1:4] <- c(0, 1, 0, 0)
    d_rows[1:4] <- d_others[1:4] <- 0
  },
  class_cross_entropy ~ if (Inf %in% rows) {
    y <- Inf
    d_rows[1:4] <- c(-1, 1, 0, 0) / 3
  },
  cross_entropy ~ if (any(is.infinite(rows))) {
    y <- -sum((labels * log(limiting_softmax(rows)))[labels > 0]) / 3
    d_rows <- (limiting_softmax(rows) - labels) / 3
  },
  nll ~ if (any(shares < 1e-7, na.rm = TRUE)) {
    y <- -sum(labels * log(pmax(shares, 1e-7))) / 3
    d_shares <- -labels / pmax(shares, 1e-7) / 3
  } else if (1 %in% shares) {
    y <- -sum(labels * log(pmin(shares, 1 - 1e-7))) / 3
    d_shares <- -labels / pmin(shares, 1 - 1e-7) / 3
  },
  binary_cross_entropy ~ if (any(abs(chances - 0.5) == 0.5)) {
    p <- pmin(pmax(cbind(c(chances), 1 - c(chances)), 1e-7), 1 - 1e-7)
    y <- -mean(c(labels) * log(p[, 1L]) + (1 - c(labels)) * log(p[, 2L]))
    d_chances <- ((1 - labels) / p[, 2L] - labels / p[, 1L]) / 12
  },
  dropped_nan ~ (y <- 0),
  running_statistics ~ {
    y[5:8] <- 0.9 + (y[5:8] - 0.9) * 2 / 3
    y <- ifelse(is.finite(y), y, rep(0:1, each = 4L))
  },
  late_adam ~ (y[13:24] <- y[1:12] - 0.1 * sign(slopes[, 1L]) / 1.9 / (1.999^-0.5 + 1e-8)),
  clip_norm ~ if (!isTRUE(sum(steep^2) < if (is_double_precision()) Inf else 2^128)) y <- steep,
  cosine_schedule ~ (y <- y[c(1L, 1:10, 10L, 10L)]),
  restarts ~ (y <- y[c(1L, 1:12)])
)

# ---- The tests ----

# The same case for each op's `_inplace` or `_direct` form, if that takes the same arguments.
twins_of <- function(cases) {
  unlist(lapply(cases, function(case) {
    op <- deparse1(case[[3L]][[1L]])
    twin <- intersect(paste0(op, c("_inplace", "_direct")), getNamespaceExports("ggmlR"))
    if (length(twin) == 1L && identical(formals(twin), formals(op))) {
      case[[3L]][[1L]] <- as.name(twin)
      case
    }
  }))
}

pointwise <- c(pointwise, twins_of(pointwise))
ops <- c(ops, twins_of(ops))

# A software GPU would take minutes to build the recordings' pipelines.
captures_on <- function(device) {
  device == "fast" || (device == "gpu" && !vulkan_devices()$is_software[1L])
}

test_on(real_devices, "elementwise ops agree with PyTorch", {
  for (case in pointwise) expect_torch_case(case, stored, differences, captures_on(device), TRUE)
})

test_on(real_devices, "other ops, losses and layers agree with PyTorch", {
  for (case in c(ops, loss_cases, layer_cases)) {
    expect_torch_case(case, stored, differences, captures_on(device))
  }
})

test_on(real_devices, "optimizers, clipping and schedules agree with PyTorch", {
  for (case in procedures) expect_torch_case(case, stored, differences, FALSE)
})

all_cases <- c(pointwise, ops, loss_cases, layer_cases, procedures)
case_names <- vapply(all_cases, \(case) as.character(case[[2L]]), "")
names_used <- lapply(all_cases, \(case) all.names(case[[3L]]))

test_that("the script and this file have the same cases", {
  expect_setequal(case_names, names(stored$case))
  expect_identical(setdiff(differing_names(differences), case_names), character())
})

test_that("whatever PyTorch also has is compared", {
  exports <- getNamespaceExports("ggmlR")
  takes_context <- \(name) identical(names(formals(name))[1L], "ctx")
  candidates <- c(
    grep("^(ag|optimizer|lr_scheduler|clip_grad|ggml_layer|ggml_schedule)_", exports, value = TRUE),
    Filter(takes_context, grep("^ggml_", exports, value = TRUE)),
    names(c(math_functions, binary_operators, unary_operators))
  )
  not_ops <- c(
    "^ag_(buffer|capture|dataloader|default|device|dtype|estimate|export|function|grad$|gradcheck)",
    "^ag_(graph_mode|load|local_mode|matmul_precision|member|param|pass_scope|population|profile)",
    "^ag_(per_sampler|quantize|replay|save|state_dict|tape|to_device|torch_state|train)",
    "^ag_(scan|when|jit|derivative|vmap)$",
    "^ggml_(backend|build|custom|dup_tensor|free|graph|new|print|reset|used_mem|.et_no_alloc)",
    "^ggml_(get_mem_size|layer_custom|layer_onnx)"
  )
  lacking <- c(
    "sinpi", "cospi", "tanpi", "ag_discounted_returns", "ag_gae", "ag_nstep_targets",
    "ggml_gelu_quick", "ggml_geglu_quick", "ggml_swiglu_clamp", "ggml_xielu", "ggml_mul_mat_id",
    "ggml_out_prod_rowsum", "ggml_win_part", "ggml_win_unpart", "ggml_get_rel_pos",
    "ggml_timestep_embedding", "ggml_gated_linear_attn", "ggml_layer_positional_embedding",
    "ggml_layer_gru", # its reset gate acts before the product
    grep("^ggml_(rope|rwkv|ssm)|^ag_(key|permutation|sample)|_rand$", exports, value = TRUE)
  )
  candidates <- candidates[!grepl(paste(not_ops, collapse = "|"), candidates)]
  expect_setequal(setdiff(candidates, c(unlist(names_used), elementwise_fronts())), lacking)
  first_arguments <- lapply(loss_cases, \(case) case[[3L]][[2L]])
  compared <- unlist(Filter(is.character, first_arguments))
  expect_setequal(setdiff(names(losses), compared), c("quantile", "cox")) # PyTorch has neither
})

test_that("a function that differs says so on its help page", {
  pages <- vapply(tools::Rd_db("ggmlR"), \(page) paste(as.character(page), collapse = ""), "")
  pages <- pages[grepl("\\section{Differences from PyTorch}", pages, fixed = TRUE)]
  is_stated <- \(name) any(grepl(sprintf("\\alias{%s}", name), pages, fixed = TRUE))
  for (i in which(case_names %in% differing_names(differences))) {
    topics <- intersect(names_used[[i]], getNamespaceExports("ggmlR"))
    if ("model_loss" %in% names_used[[i]]) topics <- "ggml_compile"
    expect_true(is_stated(c(topics, "tensor_operators")[1L]), label = deparse1(all_cases[[i]]))
  }
})
