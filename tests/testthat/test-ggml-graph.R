# One step of CartPole for each column of `state`, in plain R.
cartpole_step <- function(state, action) {
  angle <- state[3, ]
  push <- (20 * action - 10 + 0.05 * state[4, ]^2 * sin(angle)) / 1.1
  turn <- (9.8 * sin(angle) - cos(angle) * push) / (2 / 3 - 0.05 / 1.1 * cos(angle)^2)
  state + 0.02 * rbind(state[2, ], push - 0.05 / 1.1 * turn * cos(angle), state[4, ], turn)
}

# The same as a graph, on a flat `state` that holds each variable for all the carts in turn.
cartpole_graph <- function(ctx, state, action) {
  count <- ggml_nelements(action)
  add <- \(a, b) ggml_add(ctx, a, b)
  mul <- \(a, b) ggml_mul(ctx, a, b)
  times <- \(a, s, b = 0) ggml_scale_bias(ctx, a, s, b)
  now <- lapply(0:3, \(i) ggml_view_1d(ctx, state, count, 4 * count * i))
  sine <- ggml_sin(ctx, now[[3]])
  cosine <- ggml_cos(ctx, now[[3]])
  force <- times(ggml_cast(ctx, action, GGML_TYPE_F32), 20, -10)
  push <- times(add(force, times(mul(ggml_sqr(ctx, now[[4]]), sine), 0.05)), 1 / 1.1)
  inertia <- times(ggml_sqr(ctx, cosine), -0.05 / 1.1, 2 / 3)
  turn <- ggml_div(ctx, ggml_sub(ctx, times(sine, 9.8), mul(cosine, push)), inertia)
  rates <- list(now[[2]], add(push, times(mul(turn, cosine), -0.05 / 1.1)), now[[4]], turn)
  after <- Map(\(x, rate) add(x, times(rate, 0.02)), now, rates)
  fallen <- ggml_set_output(ggml_step(ctx, times(ggml_abs(ctx, after[[3]]), 1, -0.21)))
  writes <- Map(\(x, view) ggml_cpy(ctx, x, view), after, now)
  list(graph = graph_of(ctx, c(fallen, writes)), fallen = fallen, hidden = push)
}

test_on(c("cpu", "gpu"), "a batched CartPole steps in place, whatever the current device", {
  backend <- backend_for(device)
  memory <- ggml_init(no_alloc = TRUE)
  state <- ggml_new_tensor_1d(memory, GGML_TYPE_F32, 4 * 5)
  action <- ggml_new_tensor_1d(memory, GGML_TYPE_I32, 5)
  ggml_backend_alloc_ctx_tensors(memory, backend)
  world <- cartpole_graph(ggml_init(no_alloc = TRUE), state, action)
  sched <- ggml_backend_sched_new(list(backend))
  expected <- noise(4, 5) / 10
  for (i in 1:4) ggml_backend_tensor_set_data(state, expected[i, ], offset = 20 * (i - 1))
  for (step in 1:12) {
    if (step %% 4 == 0) use_device(c("fast", if (has_gpu()) "gpu", "cpu", "cpu")[step / 4])
    chosen <- sample(0:1, 5, replace = TRUE)
    ggml_backend_tensor_set_data(action, chosen)
    expect_identical(ggml_backend_sched_graph_compute(sched, world$graph), 0L)
    expected <- cartpole_step(expected, chosen)
  }
  expect_close(ggml_backend_tensor_get_data(state), c(t(expected)), 1e-4)
  expect_close(ggml_backend_tensor_get_data(state, 40, 5), expected[3, ], 1e-4)
  expect_identical(ggml_backend_tensor_get_data(world$fallen), 1 * (abs(expected[3, ]) > 0.21))
  expect_identical(node_in(state)$store$device, device)
  expect_refusal(ggml_backend_tensor_get_data(world$hidden), "no backend buffer", "ggml_set_output")
})

test_on(c("cpu", "gpu"), "reads and writes of shared storage happen in the graph's order", {
  ctx <- ggml_init()
  x <- tensor_from(ctx, matrix(1:6 + 0, 2))
  y <- tensor_from(ctx, c(10, 20, 30))
  first_row <- ggml_view_2d(ctx, x, 1, 3, 8)
  old_y <- ggml_dup(ctx, y)
  roots <- list(
    old_y, ggml_cpy(ctx, first_row, y), ggml_cpy(ctx, old_y, first_row),
    ggml_neg_inplace(ctx, ggml_view_1d(ctx, x, 2, 4)), ggml_sum(ctx, x)
  )
  expect_identical(computed_on(device, ctx, roots)[[5]], 28)
  expect_identical(lapply(list(x, y), ggml_get_f32), list(c(10, -2, -20, 4, 30, 6), c(1, 3, 5)))
  shift <- ggml_cpy(ctx, ggml_view_1d(ctx, x, 5), ggml_view_1d(ctx, x, 5, 4))
  turn <- ggml_cpy(ctx, ggml_transpose(ctx, x), x)
  expect_identical(computed_on(device, ctx, list(shift, turn))[[2]], c(10, -2, 4, 10, -20, 30))
})

test_on(c("cpu", "gpu"), "integers pass through graphs exactly, and halves are rounded", {
  ctx <- ggml_init()
  large <- c(.Machine$integer.max, -.Machine$integer.max, 16777217L, -1L)
  x <- tensor_from(ctx, matrix(large, 1))
  floats <- c(1 + 2^-11, 1 + 3 * 2^-11, 65519, 65520, 2^-25, 3e-6, -Inf, NaN, 0, 3e38, noise(50))
  halves <- lapply(c(GGML_TYPE_F16, GGML_TYPE_BF16), \(type) tensor_from(ctx, floats, type))
  got <- computed_on(device, ctx, c(
    ggml_cpy(ctx, x, ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 4)), ggml_cast(ctx, x, GGML_TYPE_I64),
    ggml_get_rows(ctx, x, tensor_from(ctx, 3:0)), ggml_cast(ctx, x, GGML_TYPE_F32),
    ggml_count_equal(ctx, x, tensor_from(ctx, matrix(large - c(1L, 0L, 1L, 0L), 1))),
    ggml_cast(ctx, ggml_cast(ctx, tensor_from(ctx, 0.1, GGML_TYPE_F64), 0), GGML_TYPE_F64),
    lapply(halves, \(half) ggml_cast(ctx, tensor_from(ctx, floats), ggml_tensor_type(half)))
  ))
  expect_identical(got[1:5], list(large, large + 0, rev(large), c(2^31, -2^31, 2^24, -1), 2))
  expect_identical(got[[6]], 13421773 / 2^27)
  expect_all_close(got[7:8], lapply(halves, ggml_backend_tensor_get_data), 0)
})

test_on(c("cpu", "gpu"), "an index out of range is an error that changes no input", {
  ctx <- ggml_init()
  table <- tensor_from(ctx, matrix(c(5, 6, 7), 1))
  index <- tensor_from(ctx, 3L)
  count <- ggml_new_f32(ctx, 1)
  graph <- graph_of(ctx, list(ggml_add_inplace(ctx, count, ggml_get_rows(ctx, table, index))))
  backend <- backend_for(device)
  for (bad in c(3, -1)) {
    ggml_set_i32(index, bad)
    expect_refusal(ggml_backend_graph_compute(backend, graph), "out of range")
  }
  ggml_set_i32(index, 2)
  ggml_backend_graph_compute(backend, graph)
  expect_identical(ggml_get_f32(count), 8)
})

test_on(c("cpu", "gpu"), "quantized tensors multiply and give their columns", {
  ctx <- ggml_init()
  x <- noise(256, 2)
  for (type in c(GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q6_K)) {
    weight <- ggml_new_tensor_2d(ctx, type, 256, 3)
    column <- ggml_get_rows(ctx, weight, tensor_from(ctx, 2L))
    product <- ggml_mul_mat(ctx, weight, tensor_from(ctx, x))
    graph <- graph_of(ctx, list(column, product))
    for (values in list(noise(256, 3), noise(256, 3))) {
      ggml_backend_tensor_set_data(weight, ggml_quantize_chunk(type, values, 3, 256))
      stored <- matrix(ggml_backend_tensor_get_data(weight), 256)
      ggml_backend_graph_compute(backend_for(device), graph)
      expect_close(stored, values, 0.5)
      expect_close(ggml_get_f32(column), stored[, 3], 0)
      expect_close(ggml_get_f32(product), c(crossprod(stored, x)), 1e-4)
    }
  }
  expect_refusal(ggml_backend_tensor_set_data(weight, 1), "raw vector")
  expect_refusal(ggml_backend_tensor_set_data(weight, raw(1), ggml_nbytes(weight)), "do not fit")
  expect_refusal(ggml_new_tensor_1d(ctx, GGML_TYPE_Q4_0, 33), "multiple of 32")
})

test_on(c("cpu", "gpu"), "gradients pass through views, and can feed an update", {
  ctx <- ggml_init()
  w <- ggml_set_param(tensor_from(ctx, c(1, -2, 3, 0.25)))
  unused <- ggml_set_param(tensor_from(ctx, 1))
  part <- ggml_sqr_inplace(ctx, ggml_clamp(ctx, ggml_view_1d(ctx, w, 3, 4), -5, 1))
  loss <- ggml_set_loss(ggml_sum(ctx, ggml_mul(ctx, part, ggml_step(ctx, unused))))
  expect_refusal(ggml_build_backward_expand(ctx, graph_of(ctx, list(loss))), "_expand_grads()")
  graph <- ggml_build_forward_expand_grads(ctx, w)
  expect_refusal(ggml_build_backward_expand(ctx, graph), "no loss")
  graph <- ggml_build_forward_expand_grads(ctx, loss)
  ggml_build_backward_expand(ctx, graph)
  gradient <- ggml_graph_get_grad(graph, w)
  ggml_graph_expand(graph, ggml_sub_inplace(ctx, w, ggml_scale(ctx, gradient, 0.25)))
  for (i in 1:2) ggml_backend_graph_compute(backend_for(device), graph)
  expect_identical(ggml_get_f32(gradient), c(0, -2, 0, 0.25))
  expect_identical(ggml_get_f32(w), c(1, -0.5, 3, 0.0625))
  expect_identical(ggml_get_f32(ggml_graph_get_grad(graph, unused)), 0)
  expect_null(ggml_graph_get_grad(graph, part))
  ggml_graph_reset(graph)
  expect_identical(ggml_get_f32(gradient), numeric(4))
})

test_that("on the host every node keeps the values of the last computation", {
  ctx <- ggml_init(1)
  chain <- list(ggml_new_f32(ctx, 0))
  for (i in 1:2000) chain[[i + 1]] <- ggml_scale_bias(ctx, chain[[i]], 1, 1)
  graph <- ggml_build_forward_expand(ctx, chain[[2001]])
  ggml_graph_compute_with_ctx(ctx, graph, n_threads = 1)
  ggml_set_f32(chain[[1]], 0.5)
  expect_identical(vapply(chain[c(2, 1501, 2001)], ggml_get_f32, 0), c(1, 1500, 2000))
  ggml_graph_compute(ctx, graph)
  expect_identical(ggml_get_f32(chain[[1501]]), 1500.5)
})

test_that("a graph notices what is freed or marked after it was compiled", {
  memory <- ggml_init(no_alloc = TRUE)
  x <- ggml_new_tensor_1d(memory, GGML_TYPE_F32, 2)
  ctx <- ggml_init(no_alloc = TRUE)
  inner <- ggml_exp(ctx, x)
  graph <- ggml_build_forward_expand(ctx, ggml_neg(ctx, inner))
  expect_refusal(ggml_graph_compute(ctx, graph), "no backend buffer")
  sched <- ggml_backend_sched_new(list(ggml_backend_cpu_init()))
  buffer <- ggml_backend_alloc_ctx_tensors(memory, ggml_backend_cpu_init())
  ggml_backend_sched_graph_compute(sched, graph)
  ggml_set_output(inner)
  ggml_backend_sched_graph_compute(sched, graph)
  expect_identical(ggml_get_f32(inner), c(1, 1))
  ggml_backend_buffer_free(buffer)
  expect_refusal(ggml_backend_sched_graph_compute(sched, graph), "no backend buffer")
  ggml_free(memory)
  expect_refusal(ggml_backend_sched_graph_compute(sched, graph), "Invalid tensor pointer")
  ggml_reset(ctx)
  expect_refusal(ggml_backend_sched_graph_compute(sched, graph), "Invalid graph pointer")
})

test_that("a graph lists, prints and draws its nodes, and survives being saved", {
  ctx <- ggml_init()
  x <- ggml_set_name(tensor_from(ctx, c(1, 2)), "a \"name\"")
  square <- ggml_sqr(ctx, x)
  graph <- ggml_build_forward_expand(ctx, ggml_add(ctx, square, ggml_neg_inplace(ctx, square)))
  expect_identical(ggml_graph_n_nodes(graph), 3L)
  expect_identical(ggml_graph_node(graph, 0), square)
  expect_refusal(ggml_graph_node(graph, 3), "3 nodes")
  expect_identical(ggml_graph_get_tensor(graph, "a \"name\""), x)
  expect_null(ggml_graph_get_tensor(graph, "absent"))
  expect_output(ggml_graph_print(graph), "1: ggml_neg_inplace [2] f32\n   2:", fixed = TRUE)
  path <- withr::local_tempfile()
  ggml_graph_dump_dot(graph, filename = path)
  expected <- c(r"(  n1 [label="input [2] f32 a \"name\""];)", "  n3 -> n4;")
  expect_identical(intersect(readLines(path), expected), expected)
  ggml_graph_compute(ctx, graph)
  copy <- unserialize(serialize(list(ctx = ctx, graph = graph, x = x), NULL))
  ggml_set_f32(copy$x, 3:4)
  ggml_graph_compute(copy$ctx, copy$graph)
  expect_identical(ggml_get_f32(ggml_graph_node(copy$graph, -1)), c(-18, -32))
  expect_identical(ggml_get_f32(ggml_graph_node(graph, -1)), c(-2, -8))
})

test_on("cpu", "every node of a long chain can be read, and each shared one runs once", {
  ctx <- ggml_init()
  one <- ggml_new_f32(ctx, 1)
  step <- \(x, i) ggml_add(ctx, ggml_scale(ctx, ggml_add(ctx, x, x), 0.5), one)
  chain <- Reduce(step, 1:2000, one, accumulate = TRUE)
  graph <- ggml_build_forward_expand(ctx, chain[[2001L]])
  ggml_graph_compute(ctx, graph)
  expect_identical(vapply(chain, ggml_get_f32, 0), as.double(1:2001))
  expect_identical(ggml_graph_n_nodes(graph), 6000L)
  ggml_reset(ctx)
  ggml_new_f32(ctx, 1)
  expect_identical(ggml_used_mem(ctx), 4 + ggml_tensor_overhead())
})

test_on("cpu", "a copy keeps what its source held before a later write", {
  ctx <- ggml_init()
  x <- tensor_from(ctx, c(1, 2))
  copy <- ggml_cont(ctx, x)
  ggml_graph_compute(ctx, graph_of(ctx, c(copy, ggml_neg_inplace(ctx, x))))
  expect_identical(lapply(c(copy, x), ggml_get_f32), list(c(1, 2), c(-1, -2)))
})

test_on("cpu", "a graph that release 0.9.0 saved takes new ops", {
  saved <- readRDS(test_path("fixtures", "stored", "objects-0.9.0.rds"))
  twice <- ggml_scale(saved$ctx, ggml_graph_node(saved$graph, -1), 2)
  ggml_graph_expand(saved$graph, twice)
  ggml_graph_compute(saved$ctx, saved$graph)
  expect_close(ggml_get_f32(twice), 2 * (1 + sin(1)), 1e-6)
})

test_on("gpu", "finalizers may free everything as R exits", {
  messages <- withr::local_tempfile()
  in_new_process(messages, fn = function(path) {
    sink(file(path, "w"), type = "message")
    ctx <- ggml_init(no_alloc = TRUE)
    sched <- ggml_backend_sched_new(list(ggml_vulkan_init(0)))
    graph <- ggml_build_forward_expand(ctx, ggml_neg(ctx, ggml_new_f32(ctx, 1)))
    reg.finalizer(globalenv(), onexit = TRUE, function(unused) {
      ggml_backend_sched_free(sched)
      ggml_free(ctx)
      message("freed")
    })
    ggml_backend_sched_graph_compute(sched, graph)
  })
  expect_identical(readLines(messages), "freed")
})

test_that("cross-entropy has the right gradients, also where a class is masked", {
  logits <- cbind(c(1, -Inf, 2), c(900, -900, 0), c(0.3, 0.2, -1))
  log_p <- apply(logits, 2L, \(x) x - max(x) - log(sum(exp(x - max(x)))))
  for (first in list(c(1, 0, 0), c(0, 1, 0))) {
    labels <- cbind(first, c(0, 1, 0), c(0.5, 0, 1.5))
    ctx <- ggml_init()
    params <- lapply(list(logits, labels), \(x) ggml_set_param(tensor_from(ctx, x)))
    loss <- ggml_set_loss(ggml_cross_entropy_loss(ctx, params[[1]], params[[2]]))
    graph <- ggml_build_forward_expand_grads(ctx, loss)
    ggml_build_backward_expand(ctx, graph)
    ggml_graph_compute(ctx, graph)
    gradients <- lapply(params, \(param) 3 * ggml_get_f32(ggml_graph_get_grad(graph, param)))
    expect_equal(3 * ggml_get_f32(loss), -sum((labels * log_p)[labels > 0]), tolerance = 1e-6)
    expect_close(gradients[[1]], c(sweep(exp(log_p), 2L, colSums(labels), `*`) - labels), 1e-5)
    expect_close(gradients[[2]][-2], -log_p[-2], 1e-5)
  }
})

test_that("a back end's device and threads last for one call, even one that fails", {
  local_threads(2)
  ctx <- ggml_init()
  graph <- ggml_build_forward_expand(ctx, ggml_sqr(ctx, ggml_new_f32(ctx, 3)))
  ggml_graph_compute(ctx, graph)
  program <- object_in(graph, "graph")$program
  program$replay <- function() stop("fast is ", modes()$fast, " on ", ggml_get_n_threads())
  expect_error(ggml_graph_compute_with_ctx(ctx, graph, 1), "fast is TRUE on 1")
  expect_equal(list(modes()$fast, ggml_get_n_threads()), list(FALSE, 2))
})
