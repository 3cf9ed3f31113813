keeps_doubles <- function() as.double(ag_tensor(1) + 2^-40) > 1

test_on(real_devices, "giving back the previous device restores it", {
  name <- ag_device_name()
  expect_match(name, c(cpu = "^CPU.*f64", fast = "^CPU.*f32", gpu = "^GPU.*Vulkan")[[device]])
  expect_identical(keeps_doubles(), device == "cpu")
  previous <- expect_invisible(ag_device("cpu", fast = device == "cpu"))
  expect_identical(as.vector(previous), devices[[device]]$device)
  expect_identical(ag_default_device(), "cpu")
  ag_device(previous)
  expect_identical(ag_device_name(), name)
})

test_on("cpu", "the dtype labels new tensors, and bad settings change nothing", {
  expect_identical(expect_invisible(ag_dtype("bf16")), "f32")
  expect_refusal(ag_dtype("f64"), "should be one of")
  expect_refusal(ag_device("tpu"), "should be one of")
  expect_refusal(ag_device("cpu", fast = NA), "fast must be")
  expect_identical(c(ag_default_dtype(), ag_param(1)$dtype), c("bf16", "bf16"))
})

test_on("cpu", "the option ggmlR.fast gives the fast CPU to scripts that do not say", {
  ag_device("cpu")
  withr::with_options(list(ggmlR.fast = TRUE), {
    expect_false(keeps_doubles())
    f <- ag_capture(ag_relu)
    f(x = 1)
    expect_length(attr(f, "captures"), 1L)
    ag_device("cpu", fast = FALSE)
    expect_true(keeps_doubles())
    ag_device("cpu")
    expect_false(keeps_doubles())
  })
  expect_true(keeps_doubles())
})

for (other in c("fast", "gpu")) {
  test_on(setdiff(real_devices, other), paste("a switch to", other, "and back loses nothing"), {
    if (other == "gpu") skip_without_gpu()
    case <- optimizer_cases$AdamW
    start <- draw()
    batches <- draw_batches(3)
    route <- c(device, other, device)
    for (loop in training_loops) {
      use_device(device)
      optimizer <- case$make(list(ag_param(start)))
      step <- loop(optimizer)
      for (i in 1:3) {
        use_device(route[i])
        step(x = ag_tensor(batches[[i]]))
        expect_identical(optimizer$params[[1L]]$device, ag_default_device())
      }
      expect_close(optimizer$params[[1L]], reference_training(case, start, batches)$w, 2e-5)
    }

    memory <- ag_buffer(1, 3)
    read <- ag_capture(\(i) ag_get_rows(memory, i), list(memory))
    w <- ag_param(1)
    for (i in 1:3) {
      use_device(route[i])
      ag_buffer_write(memory, i, i - 1)
      expect_close(read(i = 0:2), (1:3) * (1:3 <= i))
      backward(with_grad_tape(w * i))
    }
    expect_close(w$grad, 6)
  })
}

test_on("gpu", "CPU and GPU operands mix, and the result is on the GPU", {
  host <- ag_param(c(1, 2), device = "cpu")
  moved <- ag_to_device(host, "gpu")
  expect_identical(c(host$device, moved$device), c("cpu", "gpu"))
  expect_true(moved$requires_grad)
  loss <- with_grad_tape(ag_sum(host * moved))
  expect_identical(loss$device, "gpu")
  backward(loss)
  expect_all_close(list(loss, host$grad, moved$grad), list(5, 1:2, 1:2))
  expect_identical(ag_to_device(loss, "cpu")$device, "cpu")
})

test_that("without a driver, the GPU warns and the fast CPU is used", {
  seen <- in_new_process(variables = no_driver(), function() {
    warned <- NULL
    withCallingHandlers(ag_device("gpu"), warning = function(warning) {
      warned <<- warning
      invokeRestart("muffleWarning")
    })
    list(
      warned = warned, count = ggml_vulkan_device_count(), name = ag_device_name(),
      value = ag_capture(ag_relu)(x = c(-1, 2)),
      error = tryCatch(ggml_vulkan_init(0), error = identity)
    )
  })
  expect_s3_class(seen$warned, "ggmlR_warning_no_gpu")
  expect_match(conditionMessage(seen$warned), "fast CPU is used: .+")
  expect_identical(seen$count, 0L)
  expect_match(seen$name, "^CPU.*f32")
  expect_identical(seen$value, rbind(0, 2))
  expect_refusal(stop(seen$error), "No Vulkan devices")
})

for (instruction_set in ggmlR:::cpu_settings()$available) {
  test_on("cpu", paste("GGMLR_ISA forces", instruction_set), {
    a <- draw(37, 53) / 8
    b <- draw(53, 29)
    compute <- function(a, b) {
      lapply(c(double = FALSE, single = TRUE), function(fast) {
        ag_device("cpu", fast = fast)
        list(name = ag_device_name(), value = as.matrix(ag_log_softmax(tanh(ag_matmul(a, b)))))
      })
    }
    seen <- in_new_process(compute, a, b, variables = c(GGMLR_ISA = instruction_set))
    expect_match(seen$single$name, instruction_set, fixed = TRUE)
    expect_close(seen$double$value, log_softmax(tanh(a %*% b)))
    expect_close(seen$single$value, log_softmax(tanh(a %*% b)), 2e-5)
  })
}

test_on(cpu_devices, "results do not depend on the number of threads", {
  x <- draw(400, 400) / 7
  run <- function(count) {
    local_threads(count)
    expect_identical(ggml_get_n_threads(), count)
    gradient_at(\(w) tanh(ag_matmul(w, x)) * mean(w), x)
  }
  expect_true(identical(run(1L), run(2L)))
  expect_refusal(ggml_set_n_threads(0), "n_threads must be")
})

# As mclapply(), but a child that hangs fails the test and not the whole run.
in_forks <- function(inputs, fn) {
  skip_on_os("windows")
  jobs <- lapply(inputs, \(input) parallel::mcparallel(fn(input)))
  lapply(jobs, function(job) {
    result <- parallel::mccollect(job, wait = FALSE, timeout = 60)
    if (is.null(result)) tools::pskill(job$pid, tools::SIGKILL)
    result[[1L]]
  })
}

test_on(cpu_devices, "forked workers compute, on one thread each", {
  local_threads(2L)
  f <- \(i) sum(as.matrix(ag_matmul(ag_tensor(matrix(i, 512, 512)), ag_tensor(diag(512)))))
  expect_identical(f(1), 262144)
  seen <- in_forks(1:2, \(i) c(f(i), ggml_get_n_threads()))
  expect_identical(seen, list(c(262144, 1), c(524288, 1)))
})

test_on(c("gpu", "graph"), "GPU work in a forked worker is an error that names the fork", {
  x <- ag_tensor(1:2)
  f <- ag_capture(identity)
  wide <- double(1e4) # so that its place in mapped memory has whole pages
  f(x = wide)
  uses <- list(\() as.matrix(ag_scale(x, 2)), \() f(x = wide))
  for (seen in in_forks(uses, \(use) tryCatch(use(), error = conditionMessage))) {
    expect_match(seen, "fork")
  }
  queued <- ag_scale(x, 2)
  on_cpu <- function(value) {
    ag_device("cpu")
    as.double(ag_scale(value, 2))
  }
  expect_identical(in_forks(3, on_cpu), list(6))
  expect_close(queued, c(2, 4))
})
