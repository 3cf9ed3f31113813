rebuilt <- list(
  images = function() {
    starting_with(c(4, 6, 2)) |>
      ggml_layer_conv_2d(3, c(3, 1), padding = "same") |>
      ggml_layer_batch_norm() |>
      ggml_layer_activation("relu") |>
      ggml_layer_max_pooling_2d() |>
      ggml_layer_conv_2d_transpose(2, c(2, 3), "silu", strides = 2) |>
      ggml_layer_average_pooling_2d() |>
      ggml_layer_dense(3)
  },
  signals = function() {
    starting_with(c(8, 2)) |>
      ggml_layer_conv_1d(3, 2, dilation_rate = 2, name = "conv") |>
      ggml_layer_batch_norm(name = "norm") |>
      ggml_layer_max_pooling_1d(3) |>
      ggml_layer_flatten() |>
      ggml_layer_layer_norm(name = "flat_norm") |>
      ggml_layer_dense(3, name = "fc") |>
      ggml_layer_rms_norm(name = "rms")
  },
  recurrent = function(reset_after = TRUE) {
    starting_with(3) |>
      ggml_layer_embedding(7, 4, name = "words") |>
      ggml_layer_lstm(2, TRUE, bidirectional = TRUE, name = "lstm") |>
      ggml_layer_lstm(2, TRUE, bidirectional = TRUE, name = "lstm_l1") |>
      ggml_layer_gru(3, bidirectional = TRUE, reset_after = reset_after, name = "gru")
  },
  encoder = function(projection_bias = TRUE) {
    tokens <- ggml_input(3, dtype = "int32")
    encoded <- ggml_layer_embedding(tokens, 7, 4, name = "words") |>
      ggml_layer_positional_embedding(name = "places") |>
      ggml_layer_transformer_block(
        4, 2, 6, "relu", "layer",
        name = "block", projection_bias = projection_bias
      )
    ggml_model(tokens, ggml_layer_sequence_pooling(encoded))
  }
)

state_of <- function(name) from_torch(paste0(name, "/state"))

test_seeded("a model with PyTorch's state computes the same, and its own state loads again", {
  for (name in names(rebuilt)) {
    case <- from_torch(name)
    x <- channels_last(case$x)
    new_model <- \() compiled(rebuilt[[name]]())
    model <- ag_load_torch_state(new_model(), state_of(name))
    expect_near(expect_no_warning(predict(model, x)), case$y)
    path <- safetensors_save(ag_torch_state(model), withr::local_tempfile())
    ggml_save_model(ag_load_torch_state(new_model(), path), path)
    expect_identical(flat_weights(ggml_load_model(path, "cpu")), flat_weights(model))
  }
})

test_seeded("a written state has PyTorch's names, shapes and values", {
  for (name in c("signals", "recurrent", "encoder")) {
    theirs <- state_of(name)
    ours <- ag_torch_state(ag_load_torch_state(compiled(rebuilt[[name]]()), theirs))
    expect_setequal(names(ours), grep("num_batches", names(theirs), value = TRUE, invert = TRUE))
    for (key in names(ours)) {
      # Only the sum of a gate's two biases matters.
      keys <- unique(c(key, sub("bias_ih", "bias_hh", key), sub("bias_hh", "bias_ih", key)))
      expect_equal(NCOL(ours[[key]]), NCOL(theirs[[key]]))
      expect_near(c(Reduce(`+`, ours[keys])), c(Reduce(`+`, theirs[keys])))
    }
  }
  weights <- grep("weight", names(ag_torch_state(compiled(rebuilt$images()))), value = TRUE)
  expect_identical(weights, paste0(c(0, 1, 4, 7), ".weight"))
})

test_seeded("a flattened signal keeps PyTorch's order beside other features", {
  signal <- ggml_input(c(3, 1))
  other <- ggml_input(1)
  flat <- ggml_layer_flatten(ggml_layer_conv_1d(signal, 2, 1, name = "conv"))
  output <- ggml_layer_dense(ggml_layer_concatenate(list(other, flat)), 1, name = "fc")
  state <- list(conv.weight = array(c(1, 10), c(2, 1, 1)), fc.weight = t(1:7))
  model <- ag_load_torch_state(compiled(ggml_model(list(signal, other), output)), state)
  expect_near(c(predict(model, list(t(1:3), matrix(5)))), sum(1:7 * c(5, 1:3, 10 * 1:3)))

  unflattened <- starting_with(6) |> ggml_layer_reshape(c(3, 2)) |> ggml_layer_conv_1d(1, 1)
  expect_warning(ag_torch_state(compiled(unflattened)), "view(channels, steps)", fixed = TRUE)
})

test_seeded("part of a state leaves the other layers untrained, and the model as it was", {
  model <- compiled(rebuilt$signals())
  before <- flat_weights(model)
  state <- state_of("signals")
  state <- state[!startsWith(names(state), "fc")]
  expect_refusal(ag_load_torch_state(model, state), "only the model has {fc.weight")
  loaded <- ag_load_torch_state(model, state, strict = FALSE)
  expect_equal(ag_torch_state(loaded)$conv.weight, state$conv.weight)
  expect_warning(predict(loaded, samples(1, 8, 2)), "weights of \"fc\" were never")
  expect_identical(flat_weights(model), before)
})

test_seeded("a state that a model cannot hold is refused", {
  load <- \(name, ...) ag_load_torch_state(compiled(rebuilt[[name]](...)), state_of(name))
  expect_refusal(load("recurrent", FALSE), "with reset_after = TRUE")
  expect_refusal(load("encoder", FALSE), "in_proj_bias: make it with projection_bias = TRUE")
  state <- state_of("images")
  model <- compiled(rebuilt$images())
  expect_refusal(ag_load_torch_state(model, state["5.weight"], FALSE), "name each layer")
  state$`10.weight` <- t(state$`10.weight`)
  expect_refusal(ag_load_torch_state(model, state), "shape mismatch for 10.weight")
  expect_refusal(ag_torch_state(rebuilt$images()), "compiled first")
})

test_seeded("a bias that PyTorch's module lacks stays 0 and is not written, until a state has it", {
  input <- ggml_input(3)
  for (start in list(starting_with(3), input)) {
    model <- ggml_layer_dense(start, 2, name = "fc")
    model <- compiled(if (is_node(model)) ggml_model(input, model) else model)
    fitted <- \(model) ag_torch_state(quiet_fit(model, samples(8, 3), samples(8, 2)))
    state <- list(fc.weight = samples(2, 3))
    model <- ag_load_torch_state(model, state)
    expect_named(fitted(model), "fc.weight")
    state$fc.bias <- c(0, 0)
    expect_true(all(fitted(ag_load_torch_state(model, state))$fc.bias != 0))
  }
})

test_seeded("a model of one layer reads the file that torch.save() wrote of a bare module", {
  path <- system.file("extdata", "linear.pt", package = "ggmlR")
  for (state in list(path, pth_load(path))) {
    expect_identical(line_weight(ag_load_torch_state(line_model(), state)), pth_load(path)$weight)
  }
})
