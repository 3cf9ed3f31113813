# What a low-level graph costs beside its work. It also runs on the CRAN package.
suppressMessages(library(ggmlR))
source("bench/timing.R")
peer <- if (exists("ag_device_name")) "ggmlR" else "cran"
ggml_set_n_threads(1)

# A swinging pendulum in each of `count` environments, stepped `steps` times in one graph.
time_graph <- function(count, steps) {
  backend <- ggml_backend_cpu_init()
  ggml_backend_cpu_set_n_threads(backend, 1L)
  memory <- ggml_init(no_alloc = TRUE)
  state <- ggml_new_tensor_1d(memory, GGML_TYPE_F32, 2 * count)
  buffer <- ggml_backend_alloc_ctx_tensors(memory, backend)
  on.exit(ggml_backend_buffer_free(buffer))
  ctx <- ggml_init(no_alloc = TRUE)
  views <- lapply(0:1, \(i) ggml_view_1d(ctx, state, count, 4 * count * i))
  angle <- views[[1L]]
  speed <- views[[2L]]
  for (step in seq_len(steps)) {
    pull <- ggml_scale(ctx, ggml_sin(ctx, angle), 0.1)
    speed <- ggml_clamp(ctx, ggml_sub(ctx, speed, pull), -8, 8)
    angle <- ggml_add(ctx, angle, ggml_scale(ctx, speed, 0.05))
  }
  graph <- ggml_build_forward_expand(ctx, ggml_cpy(ctx, angle, views[[1L]]))
  ggml_graph_expand(graph, ggml_cpy(ctx, speed, views[[2L]]))
  sched <- ggml_backend_sched_new(list(backend), parallel = FALSE)
  values <- stats::runif(count)
  time <- \(name, call) report(peer, "cpu", sprintf("%s %d x %d", name, count, steps), call)
  time("set", \() ggml_backend_tensor_set_data(state, values, 4 * count))
  time("compute", \() ggml_backend_sched_graph_compute(sched, graph))
  time("get", \() ggml_backend_tensor_get_data(state, 4 * count, count))
}

time_graph(16L, 1L)
time_graph(1024L, 1L)
time_graph(1024L, 50L)
