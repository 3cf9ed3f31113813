# One valid call of every export, S3 method and object's method, by the names of their arguments.
#
# A row applies to the subjects that its pattern matches, and later rows win. An argument that no
# row gives keeps its default. A value may use the others by name, and `...` lists the dots. The
# methods of what `f` gives are the subjects `f()$method`, and `self` is their object.
given <- function(.subjects, ...) list(pattern = .subjects, values = eval(substitute(alist(...))))

values <- function(rows, columns = 1) matrix(seq_len(rows * columns) / 64, rows, columns)

tensor_of <- function(...) ag_tensor(values(...))

# These two are in the context `ctx` of the call that is being made.
floats <- function(..., type = GGML_TYPE_F32, data = c(values(prod(...))), scope = parent.frame()) {
  made <- ggml_new_tensor(scope$ctx, type, length(c(...)), c(...))
  ggml_backend_tensor_set_data(made, data)
  made
}

integers <- function(...) {
  floats(..., type = GGML_TYPE_I32, data = numeric(prod(...)), scope = parent.frame())
}

after <- function(object, action) {
  eval(substitute(action), list(it = object), parent.frame())
  object
}

network <- function() ag_sequential(ag_linear(4, 2))

keras <- function(units = 2) ggml_layer_dense(ggml_model_sequential(), units, input_shape = 4)

compiled <- function(model = keras()) ggml_compile(model, loss = "mse", backend = "cpu")

trained <- function() ggml_fit(compiled(), values(3, 4), values(3, 2), verbose = 0)

functional <- function(input = ggml_input(4)) ggml_model(input, ggml_layer_dense(input, 2))

small_env <- function(actions = 1:2) {
  agent_env(\() 0, \(x, by) list(state = x, reward = 1), actions, max_steps = 2, compile = FALSE)
}

small_agent <- function() fit(agent_ppo(small_env(), 2, envs = 2, horizon = 2), 8, verbose = FALSE)

fixture <- function(...) file.path(getOption("fixtures"), ...)

written <- function(save, ...) after(tempfile(), save(..., it))

valid_calls <- list(
  # ---- Tensors ----
  given(".",
    x = tensor_of(4, 3), A = x, B = tensor_of(4, 3), a = x, b = B, pred = x, target = B, logits = x,
    mu = B, log_std = tensor_of(4), data = values(4, 3), tensor = x, cond = ag_tensor(x > 0.1),
    expr = 1, path = "file", key = values(2), dims = c(4, 3), n = 2, seed = 1, n_threads = 1,
    ... = list()
  ),
  given("^ag_(matmul|scale|pow)$", B = tensor_of(3, 2), scalar = 0.5, p = 0.5),
  given("^ag_(reshape|slice_rows|sum|mean|sd)$", nrow = 6, ncol = 2, from = 0, dim = 1),
  given("^ag_(gather|take_cols)$", index = c(0, 1, 2)),
  given("^ag_quantize$", x = values(2, 32)),
  given("^ag_(tensor|param|to_device|rand|load_model)$", device = "cpu", dtype = "f32"),
  given("^ag_(device|dtype)$", device = "cpu", fast = TRUE, dtype = "f16"),
  given("_mode$|_precision$",
    on = TRUE, check = TRUE, graph = TRUE, precision = "f32", matmul_precision = "f32",
    envir = new.env()
  ),
  given("^ag_normal_entropy$", batch = 3),
  given("^ag_conv2d$",
    weight = tensor_of(2, 4), bias = tensor_of(2), in_shape = c(1, 2, 2), kernel_size = 2
  ),
  given("^ag_flash", q = x, k = x, v = x, n_heads = 2, scale = 0.5, mask = values(3, 3)),
  given("[.]ag_tensor$",
    e1 = x, e2 = B, target = x, current = B, object = x, name = "data", value = values(4, 3)
  ),
  given("^\\[[.]ag_tensor$", i = c(1, 3), j = c(1, 2)),
  given("^\\[\\[(<-)?[.]ag_tensor$", i = "data"),
  given("^[rc]bind[.]", ... = list(x, B = B)),
  given("^Summary[.]", ... = list(x, x = B)),
  given("^Math[.]", ... = list(digits = 0)),
  given("^(ggml_(matmul|t?crossprod)|as_gpu_matrix)", A = values(3, 3), B = A, x = A),
  given("^t?crossprod$|^show$|[.]ggml_matrix$", x = as_gpu_matrix(y), y = values(3, 3), object = x),

  # ---- Layers ----
  given("^ag_",
    in_features = 4, out_features = 2, activation = "relu", num_features = 4, normalized_shape = 4,
    d_model = 4, input_size = 4, hidden_size = 2, vocab_size = 4, rate = 0.5, model = network(),
    source = network(), tau = 0.5, make = network, i = 1, model_fn = network
  ),
  given("^ag_embedding", dim = 2, idx = c(0, 1, 2)),
  given("^ag_multihead", n_heads = 2, q = x, k = x, v = x),
  given("^ag_(conv.*_layer|conv1d|conv_transpose2d|(max|avg)_pool|upsample)",
    in_channels = 1, out_channels = 2, kernel_size = 2, in_hw = c(2, 2), in_length = 4,
    in_shape = c(1, 4), stride = 1, mask = values(4, 3) > 0.05
  ),
  given("^ag_conv1d$", weight = tensor_of(2, 2), bias = tensor_of(2)),
  given(
    "^ag_conv_transpose2d$",
    weight = tensor_of(1, 8), bias = tensor_of(2), in_shape = c(1, 2, 2)
  ),
  given("^ag_permute$", shape = c(2, 2), perm = c(2, 1)),
  given("^ag_(lstm|gru)", state = list(h = values(2, 3), c = values(2, 3)), starts = c(0, 1, 0)),
  given("^ag_(lstm|gru)\\(", xs = list(x, x), starts = matrix(0, 2, 3)),
  given("^ag_sequential$", ... = list(layer = ag_linear(4, 2))),
  given("^ag_(hard|soft)_update$", target = network()),
  given("^ag_member<-$", value = ag_state_dict(network())),
  given("<-[.]ag_linear$", x = ag_linear(4, 2), name = "b", value = ag_param(1:2), ... = list("b")),
  given("^\\[<-[.]ag_linear$", value = list(ag_param(1:2))),
  given("^ag_load_state_dict", state = ag_state_dict(network())),
  given("^ag_load_torch_state", state = ag_torch_state(network())),
  given("^ag_load_model$", path = written(ag_save_model, network())),
  given("^ag_function", forward = \(ctx, x) x, backward = \(ctx, gradient) list(x = gradient)),
  given("^ag_checkpoint$", fn = ag_relu, ... = list(x)),
  given("^ag_estimate", shapes = list(c(4, 3))),
  given("^ag_dataloader", x = values(4, 3), y = values(2, 3), batch_size = 1),

  # ---- Training ----
  given("^(ag_(grad|capture|profile)|backward|c.*_grad_|optimizer_|lr_scheduler_)",
    w = ag_param(values(4, 3)), params = list(w), loss = with_grad_tape(sum(w * w)), wrt = w,
    grads = backward(loss), max_norm = 0.5, clip_value = 0.5, max_abs = 0.5, max_grad_norm = 0.5,
    optimizer = optimizer_adam(params), state = self$state(), fn = \(x) sum(x * w),
    f = ag_capture(fn, params)
  ),
  given("^optimizer_.*step$", lr = 0.5),
  given("^ag_gradcheck$", fn = \(inputs) ag_sum(inputs$w), inputs = list(w = ag_param(1))),
  given("^ag_profile$", f = after(ag_capture(fn, params), ag_device(ag_default_device(), TRUE))),
  given("^ag_scan$",
    f = \(carry, x) list(carry = carry + x, y = carry), init = tensor_of(4), xs = x, n = 3
  ),
  given("^ag_(jit|derivative|vmap)", f = \(x) x, x = 1:2),
  given("[.]ag_compiled$", x = ag_jit(identity)),
  given("^ag_when$", condition = ag_tensor(1), yes = x, no = B),
  given("^ag_capture_set", f = ag_capture_step(fn, params, optimizer, 1)),
  given("^ag_capture.*\\(\\)$|^ag_capture_repeat$|^ag_profile$", ... = list(x = values(4, 3))),
  given("^ag_capture_repeat$",
    f = local({
      buf <- ag_buffer(4, 3)
      ag_capture(\(x) after(NULL, ag_set_rows(buf, ag_sum(0), x[, 1])), list(buf))
    })
  ),
  given("^lr_scheduler_",
    step_size = 2, T_max = 2, base_lr = 0.1, max_lr = 0.5, step_size_down = 2, total_steps = 10,
    warmup_steps = 0
  ),
  given("^dp_train$",
    make_model = network, data = list(values(4, 3)), loss_fn = \(output, target) sum(output),
    forward_fn = \(model, item) model$forward(item), target_fn = identity, n_gpu = 1, n_iter = 1,
    checkpoint = "file"
  ),

  # ---- Reinforcement learning ----
  given("buffer|^ag_[gs]et_rows$|sampler",
    rows = 4, capacity = 3, buf = ag_buffer(4, 3), col_offset = 0, idx = c(0, 1, 2), obs_dim = 2,
    act_dim = 1, prioritized = TRUE, obs = values(1, 2), act = values(1), reward = values(1),
    terminated = matrix(0), truncated = matrix(0), next_obs = obs, batch = 2, slots = idx,
    td_errors = values(3), p = values(3), alpha = 0.5, field = "obs", fields = "obs",
    memory = after(ag_replay_buffer(2, 1, 3, 3, TRUE), it$add(1:6, 1:3, 1:3, !1:3, !1:3, 1:6))
  ),
  given("^ag_per_sampler\\(", self = after(ag_per_sampler(3), it$add(0:2))),
  given("^ag_replay_buffer\\(", self = memory, x = tensor_of(8, 3)),
  given("^ag_replay_buffer\\(\\)\\$add", self = ag_replay_buffer(2, 1, 3)),
  given("^ag_replay_buffer_load$", path = written(memory$save)),
  given("^ag_buffer_copy_from$",
    ctx = ggml_init(), tensor = floats(4, 3), backend = ggml_backend_cpu_init(), via_host = "allow"
  ),
  given("^ag_(gae|discounted_returns|nstep_targets)$",
    rewards = values(4, 3), values = rewards, next_values = rewards, terminated = 0 * rewards,
    truncated = terminated
  ),

  # ---- Graphs ----
  given("^ggml_(?!matmul|t?crossprod|as_layer)",
    ctx = ggml_init(), a = floats(4, 3), b = floats(4, 3), tensor = a, src = a, dst = b, node = a,
    graph = ggml_build_forward_expand(ctx, ggml_add(ctx, ggml_set_name(a, "a"), b)), name = "a",
    backend = ggml_backend_cpu_init(), backends = list(backend), type = GGML_TYPE_F32, index = 0,
    sched = ggml_backend_sched_new(backends), reg = ggml_backend_reg_get(0), no_alloc = FALSE,
    unallocated = after(ggml_init(1, TRUE), ggml_new_tensor_1d(it, type, 1)),
    buffer = ggml_backend_alloc_ctx_tensors(unallocated, backend),
    mem_size = 2^20, n_dims = 2, ne = c(4, 3), ne0 = 4, ne1 = 3, ne2 = 1, ne3 = 1, ne4 = 1,
    nb1 = 16, nb2 = 48, nb3 = 48, nb4 = 48, offset = 0, i = 0, i0 = 0, value = matrix(1), op = 0,
    k0 = 2, k1 = 2, n_past = 0, n_groups = 1, scale_factor = 2, p0 = 0, p1 = 0, n_elements = 2,
    filename = "file", optimizer_type = 0, scale = 0.5, limit = 0.5, min_val = 0.25, max_val = 0.5
  ),
  given("^ggml_backend_dev_(?!by)", device = ggml_backend_dev_by_name("CPU")),
  given("^ggml_backend_(dev|init)_by_name$", name = "CPU"),
  given("^ggml_backend_alloc", ctx = unallocated),
  given("^ggml_backend_buffer_clear$", value = 0),
  given("^ggml_init_auto$", ... = list(shape = c(4, 3))),
  given("^ggml_[gs]et_i32", tensor = integers(4, 3), data = matrix(1, 4, 3)),
  given("^ggml_(add1|set_loss)$", b = floats(1), tensor = b),
  given("^ggml_build_backward|^ggml_graph_(get_grad|reset)$",
    graph = ggml_build_forward_expand_grads(ctx, ggml_set_loss(ggml_sum(ctx, ggml_set_param(a))))
  ),
  given("^ggml_(scale|xielu)", s = 0.5, alpha_n = 0.5, alpha_p = 0.5, beta = 0.5, eps = 0.5),
  given("^ggml_scale_bias$", b = 0.5),
  given("^ggml_fill$", c = 0.5),
  given("^ggml_(top_k|arange|timestep)", k = 2, start = 0.5, stop = 2.5, timesteps = a, dim = 2),
  given("^ggml_permute$", axis0 = 1, axis1 = 0, axis2 = 2, axis3 = 3),
  given("^ggml_(reshape_1d|diag)$", a = floats(4)),
  given("^ggml_rand$", key = floats(2)),
  given("^ggml_count_equal$", a = integers(4), b = integers(4)),
  given("^ggml_[gs]et_rows$", c = integers(3)),
  given("^ggml_get_rows$|^ggml_rope", b = integers(1)),
  given("^ggml_rope_ext", c = floats(1), n_ctx_orig = 8, ext_factor = 0.5),
  given("^ggml_scatter", data = a, updates = b, indices = integers(4, 3)),
  given("^ggml_mul_mat_id$", as = floats(4, 3, 2), ids = integers(3)),
  given("^ggml_soft_max_ext", mask = b),
  given("^ggml_flash", q = a, k = a, v = a, mask = floats(3, 3)),
  given("^ggml_conv_", IC = 1, n_channels = 1, n_batch = 1, n_channels_out = 1),
  given("^ggml_conv_1d_dw$", a = floats(2, 1, 3)),
  given("^ggml_conv_transpose_1d$", a = floats(2, 2, 3)),
  given("^ggml_(win_|get_rel_pos)", w = 2, w0 = 2, h0 = 2, qh = 2, kh = 2),
  given("^ggml_win_unpart$", a = floats(3, 2, 2)),
  given("^ggml_custom", name = "clip_inplace", args = list(a, floats(2))),
  given("^ggml_custom_inplace$", args = list(floats(2))),
  given("^ggml_ssm_conv$", sx = a, c = floats(2, 3)),
  given("^ggml_ssm_scan",
    s = floats(2, 2), x = floats(2), dt = floats(1), A = floats(1), B = x, C = x, ids = integers(1),
    result = floats(6)
  ),
  given("^ggml_(rwkv|gated)",
    k = floats(2), v = k, r = k, q = k, g = k, w = k, a = k, b = k, tf = k, td = k,
    state = floats(4), result = floats(6)
  ),
  given("^ggml_(opt_|fit_opt)",
    type_data = 0, type_label = 0, ne_datapoint = 4, ne_label = 3, ndata = 2,
    dataset = after(ggml_opt_dataset_init(0, 0, 4, 3, 2), ggml_opt_dataset_weights(it, 3)),
    inputs = floats(4, 2), outputs = ggml_mul_mat(ctx, ggml_set_param(a), inputs), nepoch = 1,
    ctx_compute = ctx, nbatch_logical = 2, loss_mask_ne0 = 3, ne0 = 3, adamw_lr = 0.5, sgd_lr = 0.5,
    generator = \() list(values(4, 2), values(3, 2), values(3, 2)), steps_per_epoch = 1,
    validation_generator = generator, validation_steps = 1,
    lr_ud = ggmlR:::callback_state(list(optimizer = optimizer_sgd(list())), 1, NULL)$lr_ud
  ),
  given("^ggml_(vulkan_split|[tp]p_)",
    W = values(2, 3), X = values(4, 3), x = X, replicas = list(0), nrows = 4, n_devices = 1,
    make_stages = \(on, count) list(list(device = on, in_shape = c(3, count), build = ggml_sqr)),
    stages = make_stages(0, 4), out_shape = c(3, 4), out_ncol = 3
  ),

  # ---- Models ----
  given("^ggml_(?!conv_.d(_d|$)|timestep|concat)",
    model = keras(), units = 2, activation = "tanh", input_shape = 4, filters = 2, kernel_size = 2,
    strides = 1, shape = 4, rate = 0.5, vocab_size = 4, dim = 2, d_model = 4, ff_dim = 2,
    n_features = 4, n_out = 2, T_max = 2.5, input = ggml_input(3:4), tensors = list(input, input)
  ),
  given("^ggml_layer_", model = ggml_model_sequential(), x = input, dims = c(2, 1)),
  given("^ggml_layer_(attention|transformer)", context = input, mask = ggml_input(c(3, 3))),
  given("^ggml_layer_custom", forward = \(ctx, x) x, output_shape = c(3, 4)),
  given("^ggml_apply$", tensor = input, layer = ggml_dense(2)),
  given("^(ggml_model|nn_topo_sort)$", inputs = ggml_input(4), outputs = ggml_layer_gru(inputs, 2)),
  given("^ggml_get_layer$", index = 1, name = NULL),
  given("freeze", model = ggml_layer_batch_norm(keras()), to = 2),
  given("^ggml_(compile|load_model)", backend = "cpu"),
  given("^(ggml_)?(fit(?!_opt)|evaluate|predict|trainer|as_layer|[gs]et_weights|save|load|model_b)",
    model = compiled(), object = model, x = values(3, 4), y = values(3, 2), batch_size = 3,
    weights = ggml_get_weights(model), matmul_precision = "f32", nbatch_logical = 3,
    loss_mask = 1, weight_decay = 0.5, target = self$snapshot(), lr = 0.5, sample_weight = values(3)
  ),
  given("^(ggml_)?fit[.]", validation_data = list(x, y)),
  given("^ggml_fit_generator$",
    generator = \() list(x, y), steps_per_epoch = 1, validation_generator = generator,
    validation_steps = 1, calibration_generator = generator, calibration_steps = 1
  ),
  given("^(ggml_fit|fit|ggml_evaluate|evaluate)$", ... = list(x = x, y = y)),
  given("^ggml_predict$", ... = list(x = x)),
  given("predict[.]ggml_", type = "response"),
  given("^ggml_as_layer\\(", x = tensor_of(4, 3)),
  given("^ggml_load_model$", path = written(ggml_save_model, model)),
  given("^ggml_load_weights$", path = written(ggml_save_weights, model)),
  given("^ggml_snapshot_free$", model = ggml_trainer(compiled())$snapshot()),
  given("^ggml_training_history$", object = trained()),
  given("^compile$|^(compile|summary|print)[.]ggml_seq", object = keras(), x = object),
  given("[.]ggml_functional_model$", model = compiled(functional()), object = model),
  given("^print[.]ggml_functional_model$", x = model),
  given("^ggml_fit[.]default$",
    model = sched, inputs = floats(4, 32),
    ... = list(
      ctx_compute = ctx, inputs = inputs, outputs = ggml_mul_mat(ctx, ggml_set_param(a), inputs),
      dataset = ggml_opt_dataset_init(0, 0, 4, 3, 32)
    )
  ),

  given("marshal", model = compiled(), x = ggml_marshal_model(model), backend = "cpu"),
  given("^ggml_mlp$",
    formula = V1 ~ ., data = values(5, 3), weights = values(5), hidden_layers = 2, members = 2,
    epochs = 1, patience = 1, batch_size = 5, activation = "relu", backend = "cpu", x = NULL,
    y = NULL
  ),
  given("[.]ggml_mlp$",
    newdata = values(5, 2), object = ggml_mlp(newdata, values(5), hidden_layers = 2, epochs = 1),
    x = object, type = "response", ... = list()
  ),
  given("parsnip",
    x = values(4, 2), y = values(4), hidden_layers = 2, epochs = 1, learn_rate = 0.5
  ),
  given("parsnip_fit_classif", y = gl(2, 2)),
  given("[.]ggmlr_parsnip_model$",
    new_data = values(4, 2), x = ggmlr_parsnip_fit_classif(new_data, gl(2, 2), 2, 1), object = x
  ),

  # ---- Single cells ----
  given("^RunGGML|^ggml_(task|run|result|ops_registry|extract|inject)|[.]ggml_(task|result)$",
    object = values(3, 4), x = object, matrix = object, embedding = object, op = "embed",
    n_components = 2, params = list(n_components = 2), task = ggml_task(op, object, params),
    backend = "cpu", device = "cpu", key = "GGML_", result = ggml_result(values(80, 2)),
    genes = NULL, cells = NULL, dims = NULL
  ),
  given("^ggml_inject", x = SeuratObject::pbmc_small),
  given("^print[.]ggml_task$", x = task),
  given("^print[.]ggml_result$", x = result),

  # ---- Files ----
  given("quantize_(?!requires)",
    src_data = values(256), src = src_data, n_rows = 1, nrows = 1, n_per_row = 256,
    imatrix = src_data, n_elements = 256, raw_data = raw(512), type = GGML_TYPE_Q8_0
  ),
  given("gguf",
    path = fixture("types.gguf"), raw = readBin(path, "raw", 1e6), x = gguf_load(path),
    name = gguf_tensor_names(x)[1L]
  ),
  given("^safetensors_save$", tensors = list(w = values(4, 3)), metadata = list(author = "me")),
  given("^safetensors_load$", path = written(safetensors_save, list(w = 1)), names = "w"),
  given("pth_", path = system.file("extdata", "linear.pt", package = "ggmlR"), key = NULL),
  given("^pth_load$", names = "bias"),
  given("[.]pth_tensors$", x = pth_load(path)),
  given("onnx",
    saved = written(onnx_export, compiled()), model = onnx_load(saved), object = model,
    inputs = list(input = values(1, 4)), x = values(3, 4), batch_size = 3, producer_of = "input",
    consumer_of = "input"
  ),
  given("^onnx_load$", path = saved, device = "cpu", input_shapes = list(input = c(1, 4))),
  given("^ggml_layer_onnx$", onnx = onnx_load(saved), model = ggml_model_sequential()),
  given("^ggml_model_part$", model = ggml_layer_dense(keras(), 2), outputs = 2, inputs = 1),
  given("torch_state[.]ggml_seq", model = compiled()),
  given("torch_state[.]ggml_", state = ag_torch_state(model)),
  given("^(onnx_export|ag_export_c)$", model = network(), inputs = list(values(4, 3))),

  # ---- The objects of other S3 methods ----
  given("[.]ag_buffer$", x = buf, name = "rows", value = 1),
  given("[.]ag_captured$", x = ag_capture(identity)),
  given("[.]ag_layer$", x = ag_dropout(0.5)),
  given("[.]ggml_layer$", x = ggml_dense(2)),
  given("[.]ggml_custom_layer$", x = ggml_layer_custom(\(ctx, x) x)),
  given("[.]ggml_sequential_layer$", x = keras()$layers[[1L]]),
  given("[.]ag_dataloader$", x = ag_dataloader(1)),
  given("[.]ag_optimizer_", x = match.fun(sub("ag_", "", its_class))(list())),
  given("[.]ag_per_sampler$", x = ag_per_sampler(1)),
  given("[.]ag_replay_buffer$", x = memory),
  given("[.]ag_sequential$", x = network()),
  given("[.]lr_scheduler$", x = lr_scheduler_step(optimizer_sgd(list()), 1)),
  given("[.]ggmlR_ag_state$", x = readRDS(written(ag_save_model, network()))),
  given("[.]ggmlR_sitrep$", x = ggml_sitrep()),
  given("[.]ggmlR_view$", x = ggmlR:::.ag_defer, name = "labels"),
  given("[.]ggml_history$", x = trained()$history),
  given("[.]ggml_weight$", x = trained()$layers[[1L]]$weights$bias),
  given("[.]ggml_tensor_node$", x = ggml_input(4), i = "id", name = i),
  given("[.]ggml_trainer$", x = ggml_trainer(compiled())),
  given("^print[.]onnx_model$", x = model),

  # ---- Agents ----
  given("^agent_|[.]ggml_agent$",
    env = small_env(), hidden = 2, agent = small_agent(), object = agent, x = agent, steps = 4,
    verbose = FALSE, episodes = 2, state = matrix(0), type = "action", ... = list()
  ),
  given("^agent_env$",
    reset = \() 0, step = \(x, by) list(state = x, reward = 1), actions = c(0.5, 1), max_steps = 2,
    compile = FALSE
  ),
  given("^agent_(sac|td3)$", env = small_env(list(low = 0, high = 1))),
  given("[.]agent_env$", x = small_env()),
  given("[.]agent_evaluation$", x = evaluate(small_agent(), 2))
)
