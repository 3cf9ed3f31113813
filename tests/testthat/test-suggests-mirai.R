skip_if_not_installed("mirai", "2.0.0")

test_on("fast", "everything works on a daemon, and comes back", {
  mirai::daemons(1L, dispatcher = FALSE, .compute = "ggmlR")
  withr::defer(mirai::daemons(0L, .compute = "ggmlR"))
  expect_all_travel(function(fn, ...) {
    given <- list(fn = fn, arguments = list(...))
    task <- mirai::mirai(do.call(fn, arguments), .args = given, .compute = "ggmlR")
    mirai::collect_mirai(task, ".stop")
  })
})

test_that("a worker of mirai or future starts with one thread", {
  skip_if_not_installed("future")
  mirai::daemons(1L, .compute = "ggmlR")
  withr::defer(mirai::daemons(0L, .compute = "ggmlR"))
  expect_identical(mirai::mirai(ggmlR::ggml_get_n_threads(), .compute = "ggmlR")[], 1L)
  before <- future::plan(future::multisession, workers = I(1L))
  withr::defer(future::plan(before))
  expect_identical(future::value(future::future(ggmlR::ggml_get_n_threads())), 1L)
})

test_on("cpu", "dp_train() runs on daemons, names one that dies, and resumes", {
  cluster <- local_cluster(2L, "mirai")
  expect_equal(noisy_run(cluster = cluster, n_gpu = 3), noisy_run(n_gpu = 3), tolerance = 1e-4)
  expect_survival(cluster)
  tools::pskill(parallel::clusterCall(cluster, Sys.getpid)[[1L]], tools::SIGKILL)
  expect_refusal(noisy_run(cluster = cluster), "worker 1, worker 2", class = "ggmlR_error_worker")
})
