trained <- function(agent, steps, ...) fit(agent, steps, verbose = FALSE, ...)

score <- function(agent) mean(evaluate(agent, 20)$return)

# A room near 300 degrees, with rewards in the thousands. Doing nothing gives about 117,000.
room <- function(actions = c("heat", "off", "cool"), ...) {
  step <- function(state, action) {
    change <- if (is.character(action)) {
      switch(action, heat = 1, off = 0, cool = -1)
    } else {
      action / 1000
    }
    list(
      state = list(degrees = state$degrees + change), reward = 5000 - 100 * (state$degrees - 301)^2
    )
  }
  agent_env(\() list(degrees = rnorm(1, 300, 3)), step, actions, max_steps = 30, ...)
}

boiler <- function(...) room(list(low = -1000, high = 2000), ...)

trainings <- alist(
  `350` = trained(agent_ppo(agent_env("cartpole"), members = 4), 5e4), # one in eight is slower
  `150` = trained(agent_dqn(agent_env("cartpole"), prioritized = TRUE), 2e4),
  `-300` = trained(agent_sac(agent_env("pendulum")), 6000),
  `0.9` = trained(agent_ppo(agent_env("t_maze"), memory = 8), 1e4),
  `0.9` = trained(agent_dqn(agent_env("catch")), 1e4),
  `140000` = trained(agent_ppo(room(compile = FALSE)), 1e4),
  `140000` = trained(agent_ppo(boiler()), 3e4),
  `140000` = trained(agent_td3(boiler()), 3000)
)

for (i in seq_along(trainings)) {
  test_on("fast", paste("it learns:", deparse1(trainings[[i]])), {
    local_threads(1L)
    expect_gt(score(eval(trainings[[i]])), as.double(names(trainings)[i]))
  })
}

small <- function(make, env, ...) {
  sizes <- if (identical(make, agent_ppo)) {
    list(envs = 4, horizon = 16, epochs = 2)
  } else {
    list(batch = 8, warmup = 100, envs = 20, every = 20)
  }
  do.call(make, c(list(env), utils::modifyList(c(sizes, hidden = 4), list(...))))
}

small_agents <- alist(
  small(agent_ppo, agent_env("t_maze"), memory = 3, target_kl = 0.01, members = 2),
  small(agent_dqn, room(), prioritized = TRUE, capacity = 300, members = 2),
  small(agent_sac, boiler()), small(agent_td3, boiler(), delay = 2:3, members = 2),
  small(agent_ppo, agent_env("t_maze", compile = FALSE), memory = 3, members = 2),
  small(agent_sac, boiler(compile = FALSE), temperature = 10)
)

test_on("fast", "two fits equal one, also through a file, and leave their argument alone", {
  path <- withr::local_tempfile()
  for (code in small_agents) {
    agent <- eval(code)
    seed <- .Random.seed
    whole <- trained(agent, 900)
    half <- trained(agent, 450)
    expect_identical(.Random.seed, seed)
    evaluate(half, 2)
    ggml_save_model(half, path)
    for (start in list(half, ggml_load_model(path), half)) {
      expect_identical(trained(start, 450)[c("state", "history")], whole[c("state", "history")])
    }
  }
})

# A callback after each round makes every call run just one.
test_on("fast", "rounds that run in one call each get their own place in a schedule", {
  agent <- small(agent_ppo, room(), lr = \(steps) 0.01 * (steps %% 192 == 0), members = 2)
  one_by_one <- trained(agent, 40 * 64, callbacks = \(epoch, logs, state) NULL)
  together <- trained(agent, 40 * 64)
  expect_identical(together[c("state", "history")], one_by_one[c("state", "history")])
  weights <- \(rounds) trained(agent, rounds * 64)$state[1:4]
  expect_identical(weights(6), weights(4))
  expect_false(identical(weights(7), weights(6)))
})

test_that("a GPU trains as the CPU does", {
  skip_without_gpu()
  for (code in small_agents[if (is_long_run()) 1:3 else 2L]) {
    weights <- lapply(recording_devices, function(device) {
      local_device(device)
      agent <- trained(eval(code), if (eval(code)$algorithm == "ppo") 128 else 400)
      unlist(agent$state[startsWith(names(agent$state), "nets")])
    })
    expect_equal(weights[[2L]], weights[[1L]], tolerance = 0.01)
  }
})

test_on("cpu", "a file takes the global variables of its environment to another process", {
  path <- withr::local_tempfile()
  whole <- in_new_process(path = path, function(path) {
    evalq(envir = globalenv(), {
      price <- 3
      profit <- \(amount) price * amount
      env <- agent_env(
        \() 0, \(x, by) list(state = rnorm(1), reward = profit(by * x)), -1:1, max_steps = 5
      )
    })
    agent <- agent_ppo(get("env"), hidden = 4)
    ggml_save_model(fit(agent, 2048, FALSE), path)
    fit(agent, 4096, FALSE)$state
  })
  expect_identical(trained(ggml_load_model(path), 2048)$state, whole)
})

test_on("fast", "another fit does not compile again", {
  agent <- trained(small(agent_ppo, room()), 200)
  machine <- \() built[[format.default(agent$tag)]]$machine$value
  recordings <- \() environment(machine()$rounds$learning)$recordings
  before <- recordings()
  trained(trained(agent, 100), 100)
  expect_length(before, 1L)
  expect_identical(recordings(), before)
})

test_on("fast", "what follows a cut-off counts, and what follows an end does not", {
  for (make in list(agent_ppo, agent_dqn)) {
    values <- sapply(c(FALSE, TRUE), function(ends) {
      step <- \(x, action) list(state = x + 1, reward = 1, done = ends && x == 1)
      env <- agent_env(\() 0, step, 1:2, observe = \(x) x %% 2, max_steps = 2)
      predict(
        trained(make(env, gamma = 0.8, hidden = 8, normalize = FALSE, lr = 0.01), 2e4), 0, "value"
      )
    })
    expect_equal(values, c(5, 1.8), tolerance = 0.05)
  }
})

test_on("fast", "an illegal action is never chosen", {
  step <- function(x, action) {
    if (action == x) stop("illegal")
    list(state = sample(3, 1), reward = action)
  }
  env <- agent_env(\() 1L, step, 1:3, legal = \(x) 1:3 != x, max_steps = 10)
  for (make in list(agent_ppo, agent_dqn)) {
    agent <- trained(make(env, hidden = 16), 8000)
    expect_identical(predict(agent, data.frame(state = 1:3)), c(3L, 3L, 2L))
    expect_identical(predict(agent, 3L, "probabilities")[["3"]], 0)
    expect_false(any(predict(agent, data.frame(state = rep(3L, 200)), "sample") == 3L))
    expect_error(evaluate(agent, 1, baseline = \(x) x), "not a legal action")
  }
})

test_on("fast", "a memory is cleared between episodes, and learning repeats what was played", {
  agent <- trained(agent_ppo(agent_env("t_maze"), memory = 8, horizon = 16, lr = 0), 2000)
  expect_lt(max(abs(as.data.frame(agent)$kl), na.rm = TRUE), 1e-7)
  expect_true(all(colSums(abs(agent$state[["world/memory"]])) > 0))

  # Episodes have six steps, so here all have just ended.
  agent <- trained(agent_ppo(agent_env("t_maze"), memory = 8, horizon = 12), 4000)
  expect_true(all(agent$state[["world/memory"]] == 0))
  for (sign in c(-1, 1)) {
    action <- NULL
    for (place in 1:6) {
      action <- predict(agent, list(place = place, sign = sign), memory = attr(action, "memory"))
    }
    expect_identical(c(action), if (sign < 0) "left" else "right")
  }
})

test_on("fast", "statistics are frozen while an agent is used", {
  agent <- trained(agent_ppo(room()), 5000)
  states <- data.frame(other = "text", degrees = 295:305)
  values <- predict(agent, states, "value")
  first <- withr::with_seed(1, evaluate(agent, 5, \(state) "off"))
  predict(agent, list(degrees = 1e6))
  expect_identical(withr::with_seed(1, evaluate(agent, 5, \(state) "off")), first)
  expect_equal(
    sapply(295:305, \(x) predict(agent, c(degrees = x), "value")), values, tolerance = 1e-6
  )
  expect_error(predict(agent, data.frame(heat = 1)), "lacks the column .degrees")

  # The baseline has the same starts.
  same <- evaluate(agent, 5, \(state) predict(agent, state))
  expect_equal(same$return[same$member == 0], same$return[same$member == 1], tolerance = 1e-5)
  expect_output(print(same), "baseline")
})

test_on("fast", "members are a sweep, and one that diverges is stopped", {
  agent <- agent_ppo(agent_env("cartpole"), activation = "relu", members = 3, lr = c(0, 1e-3, 1e20))
  expect_warning(
    agent <- trained(agent, 2e4), "member 3 is stopped", class = "ggmlR_warning_diverged"
  )
  returns <- with(evaluate(agent, 10), tapply(return, member, mean))
  expect_true(returns[[1L]] < 60 && returns[[2L]] > 100 && is.na(returns[[3L]]))
  expect_gt(nrow(agent_rollout(agent)), 100)
  expect_output(print(agent), "best: member 2.*stopped: member 3")
  expect_identical(unique(as.data.frame(agent)$lr), c(0, 1e-3, 1e20))
  expect_error(trained(agent_sac(boiler(), lr = 1e20), 2000), "training has diverged")
  expect_error(agent_ppo(room(), members = 2, horizon = 1:2), "horizon must be one")
  withr::local_pdf(NULL)
  expect_identical(plot(agent, main = "sweep", xlab = "time"), agent)
})

test_on("fast", "callbacks stop at a goal and keep the best, and an interrupt keeps the rest", {
  agent <- small(agent_ppo, room())
  kept <- NULL
  stop_early <- function(epoch, logs, state) {
    runif(1)
    if (epoch == 3) kept <<- state$model()
    state$stop <- logs$steps >= 320
  }
  expect_identical(trained(agent, 6400, callbacks = stop_early)$state, trained(agent, 320)$state)
  expect_identical(trained(kept, 128)$state, trained(agent, 320)$state)

  early <- ggml_callback_early_stopping("steps", 2, mode = "min", restore_best_weights = TRUE)
  best <- suppressMessages(trained(agent, 6400, callbacks = early))
  expect_identical(best$state[1:4], agent$state[1:4])

  skip_on_os("windows")
  interrupt <- function(epoch, logs, state) {
    if (epoch == 5) tools::pskill(Sys.getpid(), tools::SIGINT) && is.null(Sys.sleep(5))
  }
  expect_warning(cut <- trained(agent, 6400, callbacks = interrupt), "interrupted")
  expect_identical(cut$state, trained(agent, 320)$state)
})

test_that("the history is bounded, and loses no episode", {
  history <- empty_history(1)
  for (round in 1:1000) history <- with_round(history, cbind(c(1, round, 2, 0, 0, 0, 0, 1)), round)
  expect_length(history$entries, 125L)
  expect_equal(sum(history_sums(history, "return")), sum(1:1000))
  expect_equal(recent_returns(history), mean(905:1000))
})

test_on("fast", "a policy is exported with its normalization", {
  path <- withr::local_tempfile(fileext = ".onnx")
  agent <- trained(agent_ppo(boiler(), members = 2), 3000)
  onnx_export(agent, path)
  got <- onnx_run(
    onnx_load(path, input_shapes = list(observation = c(3, 1))), list(observation = cbind(299:301))
  )
  expect_equal(c(got$action), predict(agent, data.frame(degrees = 299:301)), tolerance = 1e-3)
  maze <- trained(agent_ppo(agent_env("t_maze"), memory = 2), 2000)
  expect_match(readLines(ag_export_c(maze, path)), "memory_after", all = FALSE)
})

test_on("fast", "workers share the members, or the instances of an environment in R", {
  cluster <- local_cluster(2L)
  agent <- trained(agent_ppo(room(), members = 3, lr = c(1e-3, 0, 1e-3)), 1024)
  shared <- trained(agent, 1e4, cluster = cluster)
  returns <- with(evaluate(trained(shared, 1024), 20), tapply(return, member, mean))
  expect_true(all((returns > 140000) == c(TRUE, FALSE, TRUE)))
  expect_gt(score(trained(agent_ppo(room(compile = FALSE)), 1e4, cluster = cluster)), 140000)
  expect_error(trained(agent_ppo(room()), 100, cluster = cluster), "cluster needs")
})
