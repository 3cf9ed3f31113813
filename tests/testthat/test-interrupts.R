# Runs `prepare()`, which gives `endless()` and `after()`, in a new process, and interrupts the
# first. Gives what the second finds, and how many seconds the interrupt waited.
interrupted <- function(device, prepare) {
  skip_on_os("windows")
  environment(prepare) <- globalenv()
  in_new_process(devices[[device]], prepare, fn = function(device, prepare) {
    ag_device(device$device, fast = device$fast)
    job <- prepare()
    sent <- tempfile()
    command <- sprintf("(sleep 0.3; touch %s; kill -INT %d)", shQuote(sent), Sys.getpid())
    system(command, wait = FALSE)
    # A fit catches the interrupt itself, and warns.
    tryCatch(job$endless(), interrupt = identity, ggmlR_warning_interrupted = identity)
    list(waited = difftime(Sys.time(), file.mtime(sent), units = "secs"), found = job$after())
  })
}

test_on(real_devices, "an interrupt ends a repeat between two runs", {
  outcome <- interrupted(device, function() {
    b <- ag_buffer(1, 1)
    w <- ag_param(0)
    optimizer <- optimizer_adam(list(w), lr = 0)
    f <- ag_capture(function(i) {
      ag_set_rows(b, i, ag_get_rows(b, i) + 1)
      optimizer$step(backward(with_grad_tape(w * 2)))
      NULL
    })
    f(i = 0)
    list(endless = \() ag_capture_repeat(f, 2e9, i = 0), after = function() {
      counts <- c(runs = ag_buffer_read(b), steps = optimizer$t)
      ag_buffer_write(b, 0, 0)
      f(i = 0)
      c(counts, again = ag_buffer_read(b))
    })
  })
  expect_lt(outcome$waited, 1)
  expect_gt(outcome$found[["runs"]], 1)
  # The default device runs R code, which may be stopped between its two writes.
  expect_lte(abs(outcome$found[["runs"]] - outcome$found[["steps"]]), device == "cpu")
  expect_identical(outcome$found[["again"]], 1)
})

test_on("cpu", "an interrupted fit ends at once, and leaves the model it was given as it was", {
  outcome <- interrupted(device, function() {
    x <- matrix(rnorm(256), 64)
    y <- factor(rep(1:2, 32))
    model <- ggml_fit(ggml_compile(ggml_default_mlp(4, 2), backend = "cpu"), x, y, verbose = 0)
    before <- ggml_predict(model, x)
    list(
      endless = \() ggml_fit(model, x, y, epochs = 1e6, verbose = 0),
      after = \() identical(ggml_predict(model, x), before)
    )
  })
  expect_lt(outcome$waited, 1)
  expect_true(outcome$found)
})

test_on("fast", "an agent that is interrupted among many rounds counts those that it has run", {
  outcome <- interrupted(device, function() {
    agent <- agent_ppo(agent_env("cartpole"), hidden = 4, epochs = 1, minibatches = 1)
    agent <- fit(agent, 2048, FALSE)
    cut <- NULL
    list(
      endless = function() {
        muffle <- \(warning) invokeRestart("muffleWarning")
        cut <<- withCallingHandlers(fit(agent, 1e9, FALSE), ggmlR_warning_interrupted = muffle)
      },
      after = \() c(rounds = cut$steps / 1024 - 1, updates = cut$state[["learner/1/optimizer 1"]])
    )
  })
  expect_lt(outcome$waited, 1)
  expect_gt(outcome$found[["rounds"]], 32)
  expect_identical(outcome$found[["updates"]], outcome$found[["rounds"]])
})

test_on(cpu_devices, "wherever an interrupt lands, modes are restored and no load is half done", {
  skip_on_os("windows")
  count <- if (is_long_run()) 3000 else 150
  seen <- in_new_process(devices[[device]], count, fn = function(device, count) {
    ag_device("cpu", fast = device$fast)
    net <- ag_linear(1, 1)
    states <- lapply(1:2, \(i) replace(ag_state_dict(net), "parameters", list(list(W = i, b = i))))
    ag_load_state_dict(net, states[[1L]])
    loops <- list(
      \() repeat with_grad_tape(with_no_grad(NULL)),
      \() repeat ggmlR:::with_own_tape(ggmlR:::with_place("f64", with_grad_tape(NULL))),
      \() repeat for (state in states) ag_load_state_dict(net, state)
    )
    # Not system(), which ignores the signal while it runs.
    sender <- pipe(sprintf("while read x; do sleep 0.005; kill -INT %d; done", Sys.getpid()), "w")
    on.exit(close(sender))
    before <- ggmlR:::modes()
    vapply(rep_len(loops, count), FUN.VALUE = NA, function(loop) {
      tryCatch(interrupt = identity, {
        writeLines("", sender)
        flush(sender)
        loop()
      })
      now <- replace(ggmlR:::modes(), "writes", before["writes"])
      identical(now, before) && length(unique(unlist(ag_state_dict(net)$parameters))) == 1L
    })
  })
  expect_true(all(seen))
})
