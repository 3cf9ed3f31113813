test_that("training gives the same result when R collects at every allocation", {
  # In a new process, whose small heap makes each collection cheap.
  seen <- in_new_process(devices[c("fast", if (has_gpu()) "graph")], fn = function(devices) {
    compiler::enableJIT(0)
    run <- function(tortures) {
      w <- ag_param(c(1, 2))
      memory <- ag_buffer(2, 2)
      optimizer <- optimizer_adam(list(w))
      step <- ag_capture_step(\(x) ag_sum(ag_mul(w, x)), NULL, optimizer, max_grad_norm = 1)
      step(x = 1)
      gctorture(tortures)
      on.exit(gctorture(FALSE))
      ag_set_rows(memory, 1L, 3:4)
      grads <- backward(with_grad_tape(ag_gather(ag_mul(w, ag_get_rows(memory, 1L)), 1L)))
      clip_grad_norm(list(w), grads, 1)
      optimizer$step(grads)
      list(step(x = 2L), unserialize(serialize(w, NULL))$data)
    }
    lapply(devices, function(device) {
      ag_device(device$device, fast = device$fast)
      ag_graph_mode(device$graph)
      list(plain = run(FALSE), tortured = run(TRUE))
    })
  })
  for (runs in seen) expect_identical(runs$tortured, runs$plain)
})

test_that("all the work of the fault tests gives the same result under gctorture", {
  skip_on_cran()
  # R code allocates so often that only the long run can afford a collection at every tenth time.
  interval <- if (is_long_run()) 10L else 997L
  environment(run_with_fault) <- globalenv()
  seen <- in_new_process(fault_cases, run_with_fault, interval, fn = \(cases, run, interval) {
    ag_device("cpu", fast = TRUE)
    results <- \(...) lapply(lapply(cases, run, ...), `[[`, "result")
    list(plain = results(), tortured = results(\() gctorture2(interval), \() gctorture2(0)))
  })
  expect_identical(seen$tortured, seen$plain)
})
