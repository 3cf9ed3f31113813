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

# AddressSanitizer keeps freed memory aside for a while.
expect_flat <- function(peaks) {
  expect_lt(peaks[2L], (if (nzchar(Sys.getenv("ASAN_OPTIONS"))) 1.5 else 1.1) * peaks[1L])
}

test_on("cpu", "a million eager ops keep memory flat without gc()", {
  peaks <- peak_memory(device, c(1e5, 9e5), \(x, i) ag_scale(x, i), size = 4)
  expect_flat(peaks)
})

test_on("fast", "large dead results do not pile up", {
  peaks <- peak_memory(device, c(500, 1500), \(x, i) ag_scale(x, i))
  expect_flat(peaks)
})

test_on(c("cpu", "fast"), "large results keep their values while others' memory is used again", {
  x <- ag_tensor(matrix(1, 512, 512))
  kept <- list()
  for (i in 1:300) {
    y <- x * i
    if (i %% 50L == 0L) kept <- c(kept, y)
  }
  for (results in list(kept, unserialize(serialize(kept, NULL)))) {
    expect_identical(sapply(results, \(y) unique(as.double(y))), 50 * 1:6)
  }
})

# Buffers, since a software GPU takes too long to compute this many large results.
test_on("gpu", "dead tensors that the engine owns do not pile up", {
  peaks <- peak_memory(device, c(500, 1500), \(x, i) ag_buffer(1024, 1024))
  expect_flat(peaks)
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

test_on(recording_devices, "replays and eager steps keep memory flat", {
  skip_if_not(file.exists("/proc/self/status"), "the system does not report its memory")
  skip_on_cran()
  # A software GPU takes a hundred times as long for each.
  replays <- (if (is_long_run()) 1e7 else 2e5) / if (device == "gpu") 100 else 1
  seen <- in_new_process(devices[[device]], replays, fn = function(device, replays) {
    ag_device(device$device, fast = device$fast)
    w <- ag_param(c(1, 2))
    optimizer <- optimizer_adam(list(w))
    loss <- \(x) sum((w - x)^2)
    step <- ag_capture_step(loss, optimizer = optimizer)
    peaks <- vapply(c(0.2, 0.8) * replays, FUN.VALUE = 0, function(count) {
      for (i in seq_len(count)) step(x = 3)
      for (i in seq_len(count / 10)) {
        optimizer$step(backward(with_grad_tape(loss(3))))
        optimizer$zero_grad()
      }
      as.double(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)))
    })
    list(peaks = peaks, steps = optimizer$t)
  })
  expect_equal(seen$steps, 1.1 * replays)
  expect_flat(seen$peaks)
})

test_on("fast", "the plan cache stays bounded through ever new shapes", {
  allocations_after <- function(sizes) {
    for (size in sizes) ag_tensor(double(size)) + 1
    .Call(ggmlR:::ffi_holdings)[["allocations"]]
  }
  most <- max(vapply(split(1:2000, 1:2000 %/% 50), allocations_after, 0))
  expect_lte(allocations_after(2001:6000), most + 200)
})

test_on(recording_devices, "a graph 100,000 ops deep runs on a small C stack", {
  skip_on_cran()
  depth <- if (device == "fast" || is_long_run()) 1e5 else 5e3
  seen <- in_new_process(devices[[device]], depth, fn = function(device, depth) {
    ag_device(device$device, fast = device$fast)
    ag_graph_mode(TRUE)
    w <- ag_param(1)
    chain <- function(x) {
      for (i in seq_len(depth / 2)) x <- abs(x + w)
      x
    }
    # Uses up the stack but for 800 kB or so, which is 8 bytes for each op.
    near_the_limit <- function(work) {
      room <- Cstack_info()[["size"]] * 0.95 - Cstack_info()[["current"]]
      if (room > 4e5 && !is.na(room)) do.call(near_the_limit, list(work)) else work()
    }
    options(expressions = 5e5)
    near_the_limit(function() {
      backward(with_grad_tape(chain(0)))
      gradient <- w$grad + 0
      loss <- ag_capture_step(chain, optimizer = optimizer_sgd(list(w), 1))(x = 0)
      c(gradient, loss, as.double(w))
    })
  })
  expect_identical(seen, c(depth / 2, depth / 2, 1 - depth / 2))
})

test_on(recording_devices, "a request past a stated limit is refused", {
  long <- ag_tensor(double(2^24 + 2))
  expect_refusal(long + t(long), "2^48", class = "ggmlR_error_shape")
  first <- ag_tensor(0)
  for (use in list(\(x) ag_gather(x, first), \(x) ag_take_cols(t(x), first))) {
    expect_refusal(use(long), "2^24", class = "ggmlR_error_shape")
  }
})
