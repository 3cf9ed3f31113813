test_that("each Vulkan object in turn cannot be made, and nothing is lost", {
  environment(run_with_fault) <- globalenv()
  names <- if (is_long_run()) names(fault_cases) else c("step", "captured_step", "repeated")
  seen <- on_strict_driver(fault_cases[names], run_with_fault, work = function(driver, cases, run) {
    opening <- list()
    while (ag_default_device() != "gpu") {
      driver("allow_objects", length(opening))
      opening <- c(opening, list(tryCatch(ag_device("gpu"), error = identity)))
    }
    driver("allow_objects", -1)
    # What was made stays, so a run that is not repaired gets one object further each time.
    outcomes <- lapply(cases, function(make) {
      outcomes <- list()
      for (allowed in rep(0:50, each = 3L)) {
        arm <- \() driver("allow_objects", allowed)
        outcome <- run(make, arm, \() driver("allow_objects", -1), repairs = FALSE)
        outcomes <- c(outcomes, list(outcome))
        if (is.null(outcome$error)) break
      }
      list(outcomes = outcomes, expected = run(make)$result)
    })
    list(opening = utils::head(opening, -1L), cases = outcomes)
  })
  expect_gt(length(seen$opening), 10L)
  for (error in seen$opening) expect_s3_class(error, "ggmlR_error_memory")
  expect_gt(length(seen$cases$captured_step$outcomes), 5L)
  for (name in names) {
    case <- seen$cases[[name]]
    expect_null(case$outcomes[[length(case$outcomes)]]$error)
    for (outcome in case$outcomes) {
      expect_harmless(outcome, if (is.null(outcome$error)) case$expected, name)
    }
  }
})

for (calls in if (is_long_run()) 0:15 else c(2L, 5L, 8L)) {
  test_that(sprintf("a GPU that is lost after %d calls gives errors, and the CPU goes on", calls), {
    # The validation layer takes work that was lost to be still running.
    no_layer <- c(VK_INSTANCE_LAYERS = "")
    seen <- on_strict_driver(calls, variables = no_layer, work = function(driver, calls) {
      ag_device("gpu")
      ag_graph_mode(TRUE)
      net <- ag_sequential(ag_linear(2, 1))
      optimizer <- optimizer_adam(net$parameters())
      loss <- \(x) mean(net$forward(x))
      step <- ag_capture_step(loss, optimizer = optimizer)
      many <- ag_capture(function(x) {
        optimizer$step(backward(with_grad_tape(loss(x))))
        NULL
      })
      path <- tempfile()
      ag_save_model(net, path)
      saved <- ag_state_dict(net)
      uses <- list(
        \() step(x = 1:2), \() as.double(loss(1:2)), \() ag_capture_repeat(many, 5, x = 1:2)
      )
      driver("allow_calls", calls)
      first <- tryCatch(repeat for (use in uses) use(), error = identity)
      uses <- c(uses, \() ag_save_model(net, path), \() serialize(net, NULL))
      later <- lapply(uses, \(use) tryCatch(use(), error = identity))
      ag_device("cpu")
      restored <- ag_load_model(path, \() ag_sequential(ag_linear(2, 1)))
      list(errors = c(list(first), later), saved = saved, restored = ag_state_dict(restored))
    })
    for (error in seen$errors) expect_refusal(stop(error), "lost", class = "ggmlR_error_device")
    expect_identical(seen$restored, seen$saved)
  })
}

test_that("an interrupt ends the wait for a GPU that does not answer, and the work is kept", {
  seen <- on_strict_driver(function(driver) {
    ag_device("gpu")
    total <- ag_tensor(0) + 1
    count <- 1
    add_for_ever <- function() {
      repeat {
        total <<- total + 1
        count <<- count + 1
      }
    }
    driver("stall", TRUE)
    ends <- lapply(list(\() as.double(total), add_for_ever), function(wait) {
      system(sprintf("(sleep 1; kill -INT %d)", Sys.getpid()), wait = FALSE)
      tryCatch(wait(), interrupt = identity)
    })
    driver("stall", FALSE)
    list(ends = ends, total = as.double(total), count = count)
  })
  for (end in seen$ends) expect_s3_class(end, "interrupt")
  expect_gt(seen$count, 64)
  expect_identical(seen$total, seen$count)
})

# Each pipeline takes lavapipe a twentieth of a second.
if (is_long_run()) {
  test_that("pipelines that no recording holds are destroyed, and the others still work", {
    seen <- on_strict_driver(function(driver) {
      ag_device("gpu")
      kept <- ag_capture(\(x) exp(x) + x)
      kept(x = 0)
      counts <- vapply(1:1200, FUN.VALUE = 0L, function(i) {
        ops <- list(sin, cos, tanh, abs)[1L + i %/% 4^(0:5) %% 4]
        f <- ag_capture(\(x) Reduce(\(y, op) op(y), ops, x))
        stopifnot(abs(f(x = 1) - Reduce(\(y, op) op(y), ops, 1)) < 1e-5)
        ag_capture_free(f)
        driver("count_pipelines", 0)
      })
      list(counts = counts, value = kept(x = 1))
    })
    expect_identical(max(seen$counts), 1024L)
    expect_lt(seen$counts[1200L], 200L)
    expect_close(seen$value, exp(1) + 1, 1e-5)
  })
}

test_on("graph", "R exits cleanly with live GPU objects, queued work and a recording in progress", {
  exit <- function() {
    ag_device("gpu")
    ag_graph_mode(TRUE)
    w <- ag_param(diag(64))
    step <- ag_capture_step(\(x) sum(w * x), optimizer = optimizer_sgd(list(w)))
    step(x = 1)
    queued <- with_grad_tape(ag_matmul(w, w))
    reg.finalizer(globalenv(), \(unused) try(as.matrix(queued * 2)), onexit = TRUE)
    ag_capture(\(x) quit(status = 7L * (nrow(x * w) == 64L)))(x = 1)
  }
  expect_error(in_new_process(exit), "status 7: NA")
})

test_on(recording_devices, "tensors outlive the unloading of the package and its library", {
  seen <- in_new_process(devices[[device]], fn = function(device) {
    ag_device(device$device, fast = device$fast)
    kept <- list(ag_param(1:2), ag_tensor(3:4) * 2)
    garbage <- list(ag_param(5), double <- ag_capture(\(x) 2 * x), double(x = 1))
    folder <- system.file(package = "ggmlR")
    unloadNamespace("ggmlR")
    library.dynam.unload("ggmlR", folder)
    rm(garbage, double)
    gc()
    library(ggmlR)
    as.double(Reduce(`+`, c(kept, unserialize(serialize(kept, NULL)))))
  })
  expect_identical(seen, c(14, 20))
})
