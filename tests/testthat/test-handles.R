# The peak resident memory of a new process after each of `rounds` more calls of `make(x, i)`.
peak_memory <- function(device, rounds, make, size = 1024) {
  skip_if_not(file.exists("/proc/self/status"), "the system does not report peak memory")
  measure <- function(device, rounds, make, size) {
    ag_device(device$device, fast = device$fast)
    x <- ag_tensor(matrix(1, size, size))
    vapply(rounds, FUN.VALUE = 0, function(count) {
      for (i in seq_len(count)) y <- make(x, i)
      stopifnot(inherits(y, "ag_buffer") || as.double(y[size^2]) == count)
      as.double(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)))
    })
  }
  environment(make) <- globalenv()
  in_new_process(measure, devices[[device]], rounds, make, size)
}

test_on("cpu", "a million eager ops keep memory flat without gc()", {
  peaks <- peak_memory(device, c(1e5, 9e5), \(x, i) ag_scale(x, i), size = 4)
  expect_lt(peaks[2L], 1.1 * peaks[1L])
})

test_on("fast", "large dead results do not pile up", {
  peaks <- peak_memory(device, c(500, 1500), \(x, i) ag_scale(x, i))
  expect_lt(peaks[2L], 1.1 * peaks[1L])
})

# Buffers, since a software GPU takes too long to compute this many large results.
test_on("gpu", "dead tensors that the engine owns do not pile up", {
  peaks <- peak_memory(device, c(500, 1500), \(x, i) ag_buffer(1024, 1024))
  expect_lt(peaks[2L], 1.1 * peaks[1L])
})

test_on("graph", "a queue that nobody reads runs before it holds half a gigabyte", {
  memory <- ag_buffer(2^20, 1)
  for (i in 1:128) {
    y <- ag_get_rows(memory, 0)
    if (ggmlR:::.ag_defer_len() < i) break
  }
  expect_lt(i, 128L)
  expect_close(y[1], 0)
})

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
