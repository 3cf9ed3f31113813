# Every format of docs/formats.md. tools/stored-files.R keeps a file of each, and test-formats.R
# opens and damages them.
#
# * `make()` gives an object, and `save(object, path)` writes it.
# * `load(path, target)` gives it back, through a new `target()` if it is loaded into something.
# * `look(object)` gives plain values, which must be the same before and after.
# * `newer(bytes)` gives the file as a later release might write it; `refusal` is in the error.
# * `is_sealed` says that a checksum covers all of the file.
stored_format <- function(extension, make, save, load = NULL, look = NULL, target = \() NULL,
                          newer = next_version, refusal = "newer", is_sealed = extension == "rds") {
  as.list(environment())
}

next_version <- function(bytes) {
  saved <- unserialize(memDecompress(bytes, "gzip"))
  saved$version <- saved$version + 1L
  serialize(saved, NULL)
}

# Adds 1 to the byte after each occurrence of `text`.
raised_after <- function(bytes, text) {
  at <- grepRaw(text, bytes, fixed = TRUE, all = TRUE) + nchar(text)
  replace(bytes, at, as.raw(as.integer(bytes[at]) + 1L))
}

# What users give to saveRDS() carries the version of its tensors.
saved_by_user <- function(make, look) {
  newer <- \(bytes) raised_after(memDecompress(bytes, "gzip"), "ggRt")
  stored_format("rds", make, saveRDS, \(path, ...) readRDS(path), look, newer = newer)
}

stored_batch <- function(rows = 4) matrix(sin(seq_len(rows * 6)), rows)

stored_net <- function() ag_sequential(ag_linear(4, 3, "tanh"), ag_batch_norm(3), ag_linear(3, 2))

stepped <- function(optimizer) {
  squares <- \() Reduce(`+`, lapply(optimizer$params, \(w) sum((w - 1)^2)))
  optimizer$step(backward(with_grad_tape(squares())))
  optimizer$zero_grad()
  optimizer
}

stored_optimizer <- function() optimizer_adam(list(w = ag_param(stored_batch())), lr = 0.1)

trained_net <- function() {
  net <- stored_net()
  net$forward(stored_batch())
  net
}

net_outputs <- function(net) as.matrix(ag_eval(net)$forward(stored_batch()))

stored_fit <- function(model, epochs = 1L, ...) {
  ggml_fit(model, t(stored_batch()), t(stored_batch(2)), epochs, batch_size = 6L, verbose = 0, ...)
}

stored_sequential <- function() {
  ggml_model_sequential() |>
    ggml_layer_dense(8, "tanh", input_shape = 4) |>
    ggml_layer_dense(2) |>
    ggml_compile("adam", "mse", metrics = NULL, backend = "cpu")
}

stored_functional <- function() {
  x <- ggml_input(4)
  y <- ggml_layer_dense(ggml_layer_add(list(x, ggml_layer_dense(x, 4, "tanh"))), 2)
  ggml_compile(ggml_model(x, y), "adam", "mse", metrics = NULL, backend = "cpu")
}

predictions <- function(model) ggml_predict(model, t(stored_batch()))

model_file <- function(build) {
  stored_format(
    "rds", \() stored_fit(build()), ggml_save_model, \(path, ...) ggml_load_model(path, "cpu"),
    \(model) list(predictions(model), predictions(stored_fit(model, resume = TRUE)))
  )
}

add_transition <- function(memory, step) memory$add(step + 1:2, step, -step, step == 2, FALSE, 2:1)

stored_memory_of <- function(steps) {
  memory <- ag_replay_buffer(2, 1, 5, prioritized = TRUE)
  for (step in seq_len(steps)) add_transition(memory, step)
  memory$update_priorities(0:1, c(2, 0.5))
}

memory_contents <- function(memory) {
  add_transition(memory, 9)
  list(as.matrix(memory$gather(0:4)), memory$sampler$priorities(), memory$episode_start)
}

# One of each kind of object that holds the package's closures, which call its internals by name.
stored_objects <- function() {
  net <- stored_net()
  optimizer <- optimizer_adamw(net$parameters(), lr = 0.1)
  loss <- \(x) mean(net$forward(x)^2)
  environment(loss) <- list2env(list(net = net), parent = globalenv())
  list(
    layers = list(
      ag_layer_norm(4), ag_rms_norm(4), ag_dropout(0.5), ag_multihead_attention(4, 2),
      ag_conv2d_layer(1, 1, 2, c(2, 2)), ag_embedding(3, 2)
    ),
    cells = list(ag_gru_cell(4, 2), ag_lstm_cell(4, 2)),
    step = ag_capture_step(loss, optimizer = optimizer, max_grad_norm = 1),
    scheduler = lr_scheduler_cosine(optimizer, 4),
    loader = ag_dataloader(stored_batch(), batch_size = 2, shuffle = FALSE),
    memory = stored_memory_of(3),
    model = stored_fit(stored_sequential(), 2),
    trainer = ggml_trainer(stored_sequential(), 6),
    callback = ggml_schedule_step_decay(1, 0.5)
  )
}

use_objects <- function(saved) {
  x <- stored_batch()
  inputs <- c(rep(list(x), 5L), list(c(2, 0)))
  list(
    Map(\(layer, x) as.matrix(ag_eval(layer)$forward(x)), saved$layers, inputs),
    lapply(saved$cells, \(cell) lapply(c(cell$forward(x)), as.matrix)),
    replicate(3L, c(saved$step(x = x)$loss, saved$scheduler$step())),
    as.matrix(saved$loader$next_batch()$x), memory_contents(saved$memory),
    saved$model$history$train_loss,
    predictions(suppressMessages(stored_fit(saved$model, 2, callbacks = list(saved$callback)))),
    replicate(2L, saved$trainer$step(t(x), t(stored_batch(2))))
  )
}

stored_formats <- list(
  tensors = saved_by_user(
    make = function() {
      parameter <- ag_param(stored_batch())
      backward(with_grad_tape(sum(parameter^2)))
      list(
        parameter, parameter * 2, ag_tensor(c(0.5, -1.25), dtype = "f16"),
        ag_quantize(t(sin(1:32))), ag_population(2, \(...) ag_linear(2, 1))$W,
        ag_buffer_write(ag_buffer(2, 2), cbind(1:2), 1)
      )
    },
    look = function(saved) {
      c(lapply(saved[-6L], \(x) list(format(x), x$data, ag_grad(x))), ag_buffer_read(saved[[6L]]))
    }
  ),
  objects = saved_by_user(stored_objects, use_objects),
  `state-dict` = stored_format(
    "rds", trained_net, \(net, path) saveRDS(ag_state_dict(net), path),
    \(path, net) ag_load_state_dict(net, readRDS(path)), net_outputs, stored_net
  ),
  `optimizer-state` = stored_format(
    "rds", \() stepped(stored_optimizer()), \(optimizer, path) saveRDS(optimizer$state(), path),
    \(path, optimizer) `if`(optimizer$load_state(readRDS(path)), optimizer),
    \(optimizer) mget(c("t", "m", "v"), optimizer), stored_optimizer
  ),
  `ag-model` = stored_format(
    "rds", trained_net, ag_save_model, \(path, ...) ag_load_model(path, stored_net), net_outputs
  ),
  sequential = model_file(stored_sequential),
  functional = model_file(stored_functional),
  weights = stored_format(
    "rds", \() stored_fit(stored_sequential()), ggml_save_weights,
    \(path, model) ggml_load_weights(model, path), predictions, \() stored_fit(stored_sequential())
  ),
  `replay-buffer` = stored_format(
    "bin", \() stored_memory_of(7), \(memory, path) memory$save(path),
    \(path, ...) ag_replay_buffer_load(path), memory_contents,
    newer = \(bytes) raised_after(bytes, "buffer.v")
  ),
  arrays = stored_format(
    "safetensors", \() list(a = stored_batch(), b = stored_batch(14)), safetensors_save,
    \(path, ...) safetensors_load(path), \(arrays) arrays[c("a", "b")],
    newer = NULL
  ),
  export = stored_format(
    "onnx", \() ag_eval(trained_net()), \(net, path) onnx_export(net, path, rep(0, 4)),
    \(path, ...) onnx_load(path, "cpu", list(input = c(6, 4))),
    look = function(net) {
      c(if (is.environment(net)) net_outputs(net) else onnx_run(net, list(input = sin(1:24)))[[1L]])
    },
    newer = \(bytes) replace(bytes, length(bytes), as.raw(99)), refusal = "opset"
  ),
  # These are written for other programs to read.
  source = stored_format("c", stored_net, \(net, path) ag_export_c(ag_eval(net), path, rep(0, 4))),
  graph = stored_format("dot", ggml_init, function(ctx, path) {
    root <- Reduce(\(x, i) ggml_neg(ctx, x), 1:40, ggml_new_f32(ctx, 1))
    ggml_graph_dump_dot(ggml_build_forward_expand(ctx, root), NULL, path)
  })
)
