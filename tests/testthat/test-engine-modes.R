test_on(real_devices, "a mode is read, and set with the previous one given back", {
  expect_false(expect_invisible(ag_graph_mode(TRUE)))
  expect_true(expect_visible(ag_graph_mode()))
  expect_identical(expect_invisible(ag_matmul_precision("default")), "f32")
  expect_identical(expect_visible(ag_matmul_precision()), "default")
})

test_on("cpu", "a bad call changes no mode", {
  for (bad in list(NA, 1, "yes", c(TRUE, TRUE))) {
    expect_refusal(ag_graph_mode(bad, check = TRUE), "TRUE or FALSE")
    expect_refusal(ag_graph_mode(TRUE, check = bad), "`check`")
    expect_refusal(ag_local_mode(bad, "default"), "TRUE, FALSE or NULL")
  }
  expect_refusal(ag_matmul_precision("f64"), "should be one of")
  expect_refusal(ag_local_mode(TRUE, "f64"), "should be one of")
  expect_identical(list(ag_graph_mode(), ag_matmul_precision()), list(FALSE, "f32"))
  expect_false(ggmlR:::modes()$check)
})

test_on("cpu", "ag_local_mode restores on any exit, before earlier handlers", {
  seen <- NULL
  run <- function(then) {
    on.exit(seen <<- list(ag_graph_mode(), ag_matmul_precision()))
    changed <- ag_local_mode(graph = TRUE, matmul_precision = "default")
    then(list(changed, ag_graph_mode(), ag_matmul_precision()))
  }
  changed <- list(graph = FALSE, matmul_precision = "f32")
  expect_identical(run(identity), list(changed, TRUE, "default"))
  expect_identical(seen, unname(changed))
  seen <- NULL
  expect_error(run(\(x) stop("broken")), "broken")
  expect_identical(seen, unname(changed))
  expect_identical((\() ag_local_mode(graph = TRUE))(), list(graph = FALSE))
})

test_on("graph", "the queue runs at each of the stated events, and not before", {
  w <- ag_param(1)
  w$grad <- 0
  memory <- ag_buffer(1, 1)
  events <- list(
    as.matrix, ag_argmax,
    \(y) optimizer_sgd(list(w))$step(),
    \(y) w$data <- 1,
    \(y) ag_buffer_write(memory, 1, 0),
    \(y) ag_buffer_read(memory),
    \(y) ag_buffer_free(memory),
    \(y) ag_capture(identity)(x = 1),
    \(y) ag_device("cpu"),
    \(y) ag_graph_mode(FALSE)
  )
  for (event in events) {
    use_device("graph")
    y <- ag_exp(ag_sub(w, w))
    expect_identical(dim(y), c(1L, 1L))
    expect_identical(ggmlR:::.ag_defer$labels, c("ag_sub", "ag_exp"))
    event(y)
    expect_identical(ggmlR:::.ag_defer_len(), 0L)
    expect_close(y, 1)
  }
})

test_on("graph", "check mode runs each op at its call", {
  ag_graph_mode(check = TRUE)
  y <- ag_exp(ag_tensor(0))
  expect_identical(ggmlR:::.ag_defer_len(), 0L)
  expect_true(ag_graph_mode())
  expect_close(y, 1)
})

test_that("a new process starts with the stated settings, and heeds its environment", {
  settings <- function() {
    list(
      ag_default_device(), ag_default_dtype(), ag_matmul_precision(), ag_graph_mode(),
      ggmlR:::modes()$check, ggml_get_n_threads()
    )
  }
  variables <- c(GGMLR_AG_DEFER = "true", GGMLR_AG_GRAPH_CHECK = "1", OMP_THREAD_LIMIT = "1")
  expect_identical(
    in_new_process(settings, variables = variables), list("cpu", "f32", "default", TRUE, TRUE, 1L)
  )
})

test_that("a process starts with the threads that it is allowed, and a worker with one", {
  threads <- function() ggml_get_n_threads()
  expect_identical(in_new_process(threads, variables = c(OMP_NUM_THREADS = "1,4")), 1L)
  expect_gte(in_new_process(threads, variables = c(OMP_NUM_THREADS = "many")), 1L)
  cluster <- local_cluster(1L)
  expect_identical(parallel::clusterEvalQ(cluster, ggmlR::ggml_get_n_threads()), list(1L))
  expect_true(is_worker_process(c("R", "-e", "mirai::daemon(\"ipc:///socket\")")))
  expect_false(is_worker_process(c("R", "--file=train.R")))
})

test_that("a process that may run on one processor starts with one thread", {
  skip_on_os(c("windows", "mac"))
  allowed <- parallel::mcaffinity()
  withr::defer(parallel::mcaffinity(allowed))
  parallel::mcaffinity(allowed[1L])
  expect_identical(in_new_process(\() ggml_get_n_threads()), 1L)
})

test_on("fast", "idle threads sleep", {
  local_threads(4L)
  x <- ag_tensor(matrix(1, 300, 300))
  ag_matmul(x, x)
  # Three that kept looking for work would use at least the whole pause.
  expect_lt(sum(system.time(Sys.sleep(0.4), gcFirst = FALSE)[1:2]), 0.1)
})
