small_net <- function() ag_sequential(ag_linear(3, 4, "tanh"), ag_linear(4, 2))

test_on(real_devices, "a state dict is a plain list of copies", {
  layer <- ag_linear(2, 2, init = diag(2))
  state <- ag_state_dict(layer)
  layer$W$data <- matrix(7, 2, 2)
  expect_identical(state, list(
    format = "ggmlR.ag_state_dict", version = 1L,
    parameters = list(W = diag(2), b = matrix(0, 2, 1)),
    param_dtypes = c(W = "f32", b = "f32"), buffers = list()
  ))
})

test_on(all_devices, "loading writes in place, so recordings see it and earlier ops do not", {
  net <- small_net()
  other <- small_net()
  x <- draw()
  predict <- ag_capture(net$forward)
  before <- predict(x = x)
  queued <- net$forward(x)
  state <- list(parameters = rev(ag_state_dict(other)$parameters))
  expect_identical(expect_invisible(ag_load_state_dict(net, state)), net)
  expect_close(predict(x = x), other$forward(x))
  expect_close(queued, before)
})

test_on("cpu", "loading checks everything before it writes anything", {
  net <- small_net()
  before <- ag_state_dict(net)
  state <- ag_state_dict(small_net())
  load_with <- function(..., strict = TRUE) {
    ag_load_state_dict(net, utils::modifyList(state, list(parameters = list(...))), strict)
  }
  expect_refusal(ag_state_dict(list()), "no parameters()")
  expect_refusal(ag_load_state_dict(net, list(a = 1)), "not a state dict")
  expect_refusal(load_with(layer2_b = NULL), "names differ", "layer2_b")
  expect_refusal(load_with(extra = 1), "names differ", "extra")
  expect_refusal(load_with(layer2_b = diag(2)), "shape mismatch")
  expect_refusal(load_with(layer2_b = matrix(c(1, NA))), "NA, NaN or Inf")
  expect_identical(ag_state_dict(net), before)

  load_with(layer1_W = NULL, extra = 1, strict = FALSE)
  expect_close(net$parameters()$layer1_W, before$parameters$layer1_W, 0)
  expect_close(net$parameters()$layer2_W, state$parameters$layer2_W, 0)
})
