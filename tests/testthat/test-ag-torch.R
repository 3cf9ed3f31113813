torch_state <- safetensors_load(fixture("torch-state.safetensors"))
torch <- safetensors_load(fixture("torch-results.safetensors"))

# The model of tools/torch-fixture.py.
torch_twin <- function() {
  list(
    mlp = ag_eval(ag_sequential(
      ag_linear(4, 5, "tanh"), ag_batch_norm(5), ag_dropout(0.5),
      ag_sequential(ag_linear(5, 5), ag_layer_norm(5)), ag_rms_norm(5)
    )),
    conv = ag_conv2d_layer(2, 3, c(3, 2), in_hw = c(4, 5), stride = c(1, 2), padding = 1),
    embedding = ag_embedding(6, 4),
    lstm = ag_lstm(4, 3),
    gru = ag_gru(4, 3),
    cells = list(ag_lstm_cell(4, 3), ag_gru_cell(4, 3)),
    attention = ag_multihead_attention(4, 2, projection_bias = TRUE),
    plain = ag_multihead_attention(4, 2, bias = FALSE),
    gain = ag_param(rep(1, 4))
  )
}

test_on(real_devices, "a PyTorch state dict gives PyTorch's outputs", {
  model <- torch_twin()
  model$mlp$layers[[4L]]$layers[[1L]]$b$data <- 1:5 # the state has no such bias
  ag_load_torch_state(model, fixture("torch-state.safetensors"))
  x <- t(torch$x)
  steps <- lapply(1:2, \(step) t(torch$steps[step, , ]))
  outputs <- list(
    mlp = model$mlp$forward(x * model$gain),
    conv = model$conv$forward(t(torch$images)),
    embedding = model$embedding$forward(c(5, 0, 2)),
    lstm = model$lstm$forward(steps)$state$h,
    gru = model$gru$forward(steps)$state$h,
    lstm_cell = model$cells[[1L]]$forward(x)$h,
    gru_cell = model$cells[[2L]]$forward(x)$h,
    attention = model$attention$forward(x, t(torch$memory)),
    plain = model$plain$forward(x, t(torch$memory))
  )
  for (name in names(outputs)) expect_close(outputs[[name]], t(torch[[name]]), label = name)
})

test_that("the state that goes back is the one that came", {
  state <- ag_torch_state(ag_load_torch_state(torch_twin(), torch_state))
  shared <- intersect(names(state), names(torch_state))
  expect_identical(state[shared], torch_state[shared])
  expect_identical(setdiff(names(torch_state), shared), "mlp.2.num_batches_tracked")
  expect_identical(state[setdiff(names(state), shared)], list(mlp.4.0.bias = array(0, 5)))
})

test_that("names follow the containers", {
  model <- new.env()
  model$self <- model
  relu <- list(forward = ag_relu)
  model$body <- ag_sequential(ag_linear(1, 1, "softmax"), relu, out = ag_rms_norm(1))
  model$body$layers[[4L]] <- ag_linear(1, 1)
  model$body$layers$out$beta$data <- 1
  expected <- c("0.weight", "0.bias", "out.weight", "out.bias", "4.weight", "4.bias")
  expect_named(ag_torch_state(model), paste0("body.", expected))
  expect_named(
    ag_torch_state(ag_multihead_attention(2, 1)),
    c("in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias")
  )
})

test_on("fast", "weights are written in place", {
  layer <- ag_linear(2, 1)
  predict <- ag_capture(function(x) layer$forward(x))
  predict(x = matrix(1:2))
  ag_load_torch_state(layer, list(weight = matrix(3:4, 1), bias = 5))
  expect_close(predict(x = matrix(1:2)), 16)
})

test_that("a state that does not fit changes nothing", {
  model <- torch_twin()
  before <- ag_torch_state(model)
  load <- function(..., into = model) ag_load_torch_state(into, modifyList(torch_state, list(...)))
  expect_refusal(load(gain = NULL, other = 1), "model has {gain}", "state has {other}")
  expect_refusal(load(gain = 1:5), "gain", "[5]", "[4]", class = "ggmlR_error_shape")
  expect_refusal(load(conv.weight = array(0, c(3, 2, 2, 3))), "conv.weight", "[3, 2, 3, 2]")
  expect_refusal(load(gain = c(1:3, NA)), "gain contains NA")
  expect_refusal(load(gain = letters[1:4]), "gain must be a numeric array")
  expect_refusal(load(plain.in_proj_bias = 1:12), "projection_bias = TRUE")
  frozen <- c(model, last = ag_quantize(matrix(1, 1, 32)))
  expect_refusal(load(last = matrix(1, 1, 32), into = frozen), "last is quantized")
  expect_identical(ag_torch_state(model), before)

  partial <- c(before["lstm.weight_ih_l0"], list(gain = 4:1, other = 1))
  ag_load_torch_state(model, partial, strict = FALSE)
  expect_identical(ag_torch_state(model), modifyList(before, list(gain = array(4:1 + 0))))
})

test_that("weights that cannot be reached are an error", {
  hidden <- ag_param(1)
  model <- list(shown = ag_linear(1, 1), parameters = function() list(hidden = hidden))
  expect_refusal(ag_torch_state(model), "\"hidden\" is in no field")
  expect_refusal(ag_torch_state(list(1, "a")), "model must be a layer")
})
