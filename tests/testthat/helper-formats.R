# Every format of docs/formats.md. tools/stored-files.R keeps a file of each, and test-formats.R
# opens and damages them.
#
# * `make()` gives an object, and `save(object, path)` writes it.
# * `load(path, target)` gives it back, through a new `target()` if it is loaded into something.
# * `look(object)` gives plain values, which must be the same before and after.
# * `newer(bytes)` gives the file as a later release might write it; `refusal` is in the error.
# * `is_by_user` says that the user calls saveRDS() and readRDS().
stored_format <- function(extension, make, save, load = NULL, look = NULL, target = \() NULL,
                          newer = next_version, refusal = "newer", is_by_user = FALSE) {
  environment()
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
saved_whole <- function(make, look) {
  stored_format(
    "rds", make, saveRDS, \(path, ...) readRDS(path), look,
    newer = \(bytes) raised_after(memDecompress(bytes, "gzip"), "ggRt"), is_by_user = TRUE
  )
}

# `record(object)` is a plain list, which `restore(list, target)` takes.
saved_list <- function(make, record, restore, ...) {
  save <- \(object, path) saveRDS(record(object), path)
  load <- \(path, target) restore(readRDS(path), target)
  stored_format("rds", make, save, load, ..., is_by_user = TRUE)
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
  x <- t(stored_batch())
  suppressMessages(ggml_fit(model, x, t(stored_batch(2)), epochs, batch_size = 6, verbose = 0, ...))
}

stored_compile <- function(model) {
  suppressMessages(ggml_compile(model, "adam", "mse", metrics = NULL, backend = "cpu"))
}

stored_sequential <- function() {
  hidden <- ggml_layer_dense(ggml_model_sequential(), 8, "tanh", input_shape = 4)
  stored_compile(ggml_layer_dense(hidden, 2))
}

stored_functional <- function() {
  x <- ggml_input(4)
  y <- ggml_layer_dense(ggml_layer_add(list(x, ggml_layer_dense(x, 4, "tanh"))), 2)
  stored_compile(ggml_model(x, y))
}

predictions <- function(model) ggml_predict(model, t(stored_batch()), 6L)

model_file <- function(build) {
  stored_format(
    "rds", \() stored_fit(build()), ggml_save_model, \(path, ...) ggml_load_model(path, "cpu"),
    \(model) list(predictions(model), predictions(stored_fit(model, resume = TRUE)))
  )
}

stored_run <- function(n_iter, ...) {
  set.seed(1)
  squares <- \(output, target) mean(output^2)
  dp_train(stored_net, list(stored_batch()), squares, n_gpu = 1, n_iter = n_iter, verbose = 0, ...)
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
  loss <- at_top_level(\(x) mean(net$forward(x)^2), net = net)
  ctx <- ggml_init()
  total <- ggml_new_f32(ctx, 1)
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
    callback = ggml_schedule_step_decay(1, 0.5),
    dataset = ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 2, 1, 4),
    ctx = ctx, total = total,
    graph = ggml_build_forward_expand(ctx, ggml_add_inplace(ctx, total, ggml_sin(ctx, total)))
  )
}

use_objects <- function(saved) {
  x <- stored_batch()
  inputs <- c(rep(list(x), 5L), list(c(2, 0)))
  ggml_graph_compute(saved$ctx, saved$graph)
  list(
    ggml_get_f32(saved$total), ggml_nelements(ggml_opt_dataset_data(saved$dataset)),
    Map(\(layer, x) as.matrix(ag_eval(layer)$forward(x)), saved$layers, inputs),
    lapply(saved$cells, \(cell) lapply(c(cell$forward(x)), as.matrix)),
    replicate(3L, c(saved$step(x = x)$loss, saved$scheduler$step())),
    as.matrix(saved$loader$next_batch()$x), memory_contents(saved$memory),
    saved$model$history$train_loss,
    predictions(stored_fit(saved$model, 2, callbacks = list(saved$callback))),
    replicate(2L, saved$trainer$step(t(x), t(stored_batch(2))))
  )
}

at_top_level <- function(f, ...) `environment<-`(f, list2env(list(...), parent = globalenv()))

# Release 0.9.0 computed this batch_norm as an RMS norm.
stored_normalized <- function() {
  x <- ggml_input(4, "x")
  hidden <- ggml_layer_batch_norm(ggml_layer_dense(x, 3, name = "first"), name = "norm")
  stored_compile(ggml_model(x, ggml_layer_dense(hidden, 2, name = "last")))
}

# One of each layer type, since a trainer keeps the functions that compute them.
stored_zoo <- function() {
  x <- ggml_input(4)
  image <- ggml_layer_conv_2d(ggml_layer_reshape(x, c(2, 2, 1)), 2, 2, "gelu", padding = "same")
  steps <- ggml_layer_positional_embedding(ggml_layer_reshape(x, c(2, 2))) |>
    ggml_layer_conv_1d(2, 1) |>
    ggml_layer_transformer_block(2, rope = TRUE, causal = TRUE) |>
    ggml_layer_permute(2:1)
  parts <- list(
    ggml_layer_flatten(ggml_layer_max_pooling_2d(image)), ggml_layer_global_max_pooling_2d(image),
    ggml_layer_global_average_pooling_2d(image), ggml_layer_sequence_pooling(steps),
    ggml_layer_lstm(steps, 2), ggml_layer_gru(steps, 2), ggml_layer_layer_norm(x),
    ggml_layer_custom(at_top_level(\(ctx, x) x * ctx$input_shape))(ggml_layer_dropout(x, 0, TRUE))
  )
  stored_compile(ggml_model(x, ggml_layer_dense(ggml_layer_concatenate(parts), 2)))
}

# The kinds of object that stored_objects() lacks.
stored_closures <- function() {
  normed <- ggml_layer_batch_norm(ggml_layer_dense(ggml_model_sequential(), 2, input_shape = 4))
  trainer <- suppressWarnings(ggml_trainer(stored_compile(normed), 6))
  w <- ag_param(1:2)
  rates <- \() optimizer_sgd(list(w), 0.1, momentum = 0.5)
  nets <- ag_population(2, \() ag_linear(4, 2, "softmax"))
  list(
    sequences = list(ag_gru(4, 2), ag_lstm(4, 2)), nets = nets, w = w,
    optimizer = optimizer_rmsprop(list(w)), forward = ag_capture(nets$forward),
    schedulers = list(
      lr_scheduler_step(rates(), 2), lr_scheduler_cyclic(rates(), 0.1, 1, 2),
      lr_scheduler_onecycle(rates(), 1, 6), lr_scheduler_warmup_cosine(rates(), 2, 6)
    ),
    sampler = ag_per_sampler(4)$add(0:2),
    op = ag_function(at_top_level(\(ctx, x) 2 * x), at_top_level(\(ctx, g) list(x = 2 * g))),
    normalized = stored_fit(stored_normalized(), 3), zoo = ggml_trainer(stored_zoo(), 6),
    layer = ggml_as_layer(stored_fit(stored_zoo())),
    trainer = trainer, target = trainer$snapshot(),
    add_layer = ggml_layer_custom(at_top_level(\(ctx, x) -x)),
    callbacks = list(
      ggml_schedule_cosine_decay(), ggml_schedule_reduce_on_plateau("train_loss", 0.5, 1, 0, 9),
      ggml_callback_early_stopping("train_loss", 3, 9, restore_best_weights = TRUE)
    )
  )
}

use_closures <- function(saved) {
  x <- stored_batch()
  y <- t(stored_batch(2))
  optimizer <- saved$optimizer
  optimizer$step(backward(with_grad_tape(sum(saved$op(saved$w)))))
  optimizer$load_state(optimizer$state())
  saved$trainer$step(t(x), y)
  saved$trainer$calibrate_bn(t(x))
  saved$trainer$update_target(saved$target, 0.5)
  longer <- stored_compile(saved$add_layer(saved$normalized$outputs[[1L]]) |>
    ggml_model(inputs = saved$normalized$inputs))
  list(
    lapply(saved$sequences, \(layer) as.matrix(layer$forward(list(x, -x))$state$h)),
    saved$forward(x = x), saved$w$data, lapply(saved$schedulers, \(s) replicate(3L, s$step())),
    saved$sampler$update(1, 3)$set_alpha(1)$priorities(),
    predictions(saved$normalized), length(nn_topo_sort(longer$outputs)),
    predictions(stored_fit(saved$normalized, 9, callbacks = saved$callbacks)),
    replicate(2L, saved$zoo$step(t(x), y)), saved$zoo$eval(t(x), y), saved$zoo$predict(t(x)),
    as.matrix(saved$layer$forward(x)), predictions(saved$layer$model()),
    predictions(saved$target), predictions(saved$trainer$model())
  )
}

# A walk along a line, in which the agent is paid for staying near 0.
stored_agent <- function() {
  walk <- agent_env(
    at_top_level(\() list(at = runif(1, -3, 3))),
    at_top_level(function(state, move) {
      list(state = list(at = state$at + if (move == "up") 1 else -1), reward = -abs(state$at))
    }),
    c("down", "up"),
    max_steps = 8
  )
  fit(agent_ppo(walk, hidden = 4, envs = 4, horizon = 8), 64, verbose = FALSE)
}

use_agent <- function(agent) {
  values <- \(agent) predict(agent, data.frame(at = c(-2, 1)), type = "value")
  list(values(agent), learns_on = values(fit(agent, 32, verbose = FALSE)) != values(agent))
}

stored_formats <- list(
  tensors = saved_whole(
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
  objects = saved_whole(stored_objects, use_objects),
  closures = saved_whole(stored_closures, use_closures),
  `state-dict` = saved_list(
    trained_net, ag_state_dict, \(state, net) ag_load_state_dict(net, state),
    look = net_outputs, target = stored_net
  ),
  `optimizer-state` = saved_list(
    \() stepped(stored_optimizer()), \(optimizer) optimizer$state(),
    \(state, optimizer) if (optimizer$load_state(state)) optimizer,
    look = \(optimizer) mget(c("t", "m", "v"), optimizer), target = stored_optimizer
  ),
  `ag-model` = stored_format(
    "rds", trained_net, ag_save_model, \(path, ...) ag_load_model(path, stored_net), net_outputs
  ),
  sequential = model_file(stored_sequential),
  functional = model_file(stored_functional),
  normalized = model_file(stored_normalized),
  mlp = stored_format(
    "rds", \() ggml_mlp(Species ~ ., iris[1:30 * 5, ], hidden_layers = 3, members = 2, epochs = 2),
    ggml_save_model, \(path, ...) ggml_load_model(path),
    \(model) as.matrix(predict(model, iris[c(1, 51), ], type = "prob"))
  ),
  agent = stored_format(
    "rds", stored_agent, ggml_save_model, \(path, ...) ggml_load_model(path), use_agent
  ),
  `weight-list` = saved_list(
    \() stored_fit(stored_normalized(), 3), ggml_get_weights,
    \(weights, ...) ggml_set_weights(stored_normalized(), weights),
    look = predictions, newer = NULL
  ),
  weights = stored_format(
    "rds", \() stored_fit(stored_sequential()), ggml_save_weights,
    \(path, model) ggml_load_weights(model, path), predictions, \() stored_fit(stored_sequential())
  ),
  marshaled = saved_list(
    \() stored_fit(stored_sequential()), ggml_marshal_model, \(x, ...) ggml_unmarshal_model(x),
    look = predictions
  ),
  checkpoint = stored_format(
    "rds", \() stored_run(4),
    \(run, path) stored_run(2 + file.exists(path), checkpoint = path, resume = file.exists(path)),
    load = function(path, ...) {
      copy <- withr::local_tempfile()
      file.copy(path, copy, copy.mode = FALSE)
      stored_run(4, checkpoint = copy, resume = TRUE)
    },
    look = \(run) list(run$loss_history, net_outputs(run$model))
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
  `onnx-model` = stored_format(
    "rds", function() {
      model <- onnx_load(system.file("extdata", "linear.onnx", package = "ggmlR"), "cpu")
      replace(model, "path", "linear.onnx")
    },
    saveRDS, \(path, ...) readRDS(path), \(model) predict(model, stored_batch()[, 1:3]),
    newer = NULL, is_by_user = TRUE
  ),
  # These are written for other programs to read.
  source = stored_format("c", stored_net, \(net, path) ag_export_c(ag_eval(net), path, rep(0, 4))),
  graph = stored_format("dot", ggml_init, function(ctx, path) {
    root <- Reduce(\(x, i) ggml_neg(ctx, x), 1:40, ggml_new_f32(ctx, 1))
    ggml_graph_dump_dot(ggml_build_forward_expand(ctx, root), NULL, path)
  })
)
