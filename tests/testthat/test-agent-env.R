gymnasium <- function(name) {
  unname(as.matrix(read.csv(test_path("fixtures", "gymnasium", paste0(name, ".csv")), FALSE)))
}

test_that("built-in tasks have Gymnasium's dynamics", {
  for (name in c("cartpole", "pendulum", "acrobot", "mountain_car")) {
    env <- agent_env(name)
    expect_true(env$is_compiled)
    wanted <- gymnasium(name)
    size <- length(unlist(env$example))
    got <- apply(wanted, 1L, function(row) {
      action <- if (env$actions$is_real) {
        row[size + 1L]
      } else {
        env$actions$choices[[1L]][row[size + 1L] + 1]
      }
      result <- env$step(states_from(env$example, cbind(row[1:size]))[[1L]], action)
      seen <- (env$observe %||% identity)(result$state)
      unname(unlist(c(result$state, result$reward, isTRUE(result$done), seen)))
    })
    expect_lt(max(abs(t(got) - wanted[, -(1:(size + 1L))])), 1e-5, label = name)
  }
})

test_that("the frozen lake has Gymnasium's table", {
  withr::local_seed(1)
  env <- agent_env("frozen_lake")
  table <- gymnasium("frozen_lake")
  for (rows in split(seq_len(nrow(table)), paste(table[, 1L], table[, 2L]))) {
    cell <- table[rows[1L], 1L]
    outcomes <- replicate(120, {
      state <- list(row = cell %/% 4 + 1, column = cell %% 4 + 1)
      result <- env$step(state, env$actions$choices[[1L]][table[rows[1L], 2L] + 1])
      paste(which(env$observe(result$state)) - 1, result$reward, result$done + 0)
    })
    wanted <- tapply(table[rows, 3L], paste(table[rows, 4L], table[rows, 5L], table[rows, 6L]), sum)
    expect_setequal(outcomes, names(wanted))
    expect_lt(max(abs(base::table(outcomes) / 120 - wanted)), 0.2)
  }
})

counter <- function(step, ...) agent_env(\() list(x = 0), step, c(1, 2), max_steps = 30, ...)

test_that("what cannot be compiled is stepped in R, with one message", {
  step <- \(state, by) list(state = list(x = besselJ(state$x, 1) + by), reward = 1)
  expect_message(env <- counter(step), "stepped in R.*besselJ\\(state\\$x, 1\\)")
  expect_output(print(env), "stepped in R")
  expect_error(counter(step, compile = TRUE), "besselJ", class = "ggmlR_error_compile")
  expect_silent(counter(step, compile = FALSE))
})

test_that("a malformed result shows the state and the action", {
  results <- alist(
    "gave a list of \\{state\\}" = list(state = state),
    "terminated" = list(state = state, reward = 1, terminated = TRUE),
    "reward that is not" = list(state = state, reward = "1"),
    "reward that is not" = list(state = state, reward = c(1, 2)),
    "done that is neither" = list(state = state, reward = 1, done = NA),
    "other fields or shapes" = list(state = list(x = c(1, 2)), reward = 1),
    "other fields or shapes" = list(state = list(y = 1), reward = 1),
    "with NA" = list(state = list(x = NA), reward = 1),
    "step failed: no" = stop("no")
  )
  for (i in seq_along(results)) {
    pattern <- paste0(names(results)[i], ".*state list\\(x = 0\\) and the action [12]")
    expect_error(
      counter(\(state, by) eval(results[[i]])), pattern, class = "ggmlR_error_environment"
    )
  }
})

test_on(recording_devices, "so does one that comes late in a training", {
  late <- list(
    \(state, by) list(state = list(x = if (state$x > 24) NA else state$x + by), reward = 1),
    \(state, by) list(state = list(x = state$x + by), reward = if (state$x > 24) Inf else 1)
  )
  for (step in late) {
    for (compile in c(TRUE, FALSE)) {
      agent <- agent_ppo(counter(step, compile = compile), hidden = 2, envs = 2, horizon = 32)
      expect_error(fit(agent, 100, FALSE), "state list\\(x = 2[56]\\) and the action [12]")
    }
  }
})

test_on("fast", "compiled and stepped in R, an episode is the same", {
  reset <- \() list(at = c(x = 0L, y = 0L), seen = matrix(FALSE, 2, 2), more = list(fuel = 9L))
  step <- function(state, action) {
    moved <- state$at + switch(action$way, up = c(0L, 1L), right = c(1L, 0L))
    state$seen[moved[["x"]] %% 2L + 1L, moved[["y"]] %% 2L + 1L] <- TRUE
    fuel <- state$more$fuel - action$power
    state <- list(more = list(fuel = fuel), seen = state$seen, at = rev(moved))
    list(done = fuel < 0, state = state, reward = sum(state$seen) + fuel)
  }
  actions <- list(way = factor(c("up", "right")), power = c(0.5, 1.5))
  played <- lapply(c(TRUE, FALSE), function(compile) {
    set.seed(1)
    agent_rollout(agent_ppo(agent_env(reset, step, actions, compile = compile)), 2)
  })
  expect_equal(played[[1L]], played[[2L]])
  columns <- c("episode", "step", "at.x", "at.y", paste0("seen", 1:4), "more.fuel", "way", "power")
  expect_named(played[[1L]], c(columns, "reward"))
  expect_equal(diff(played[[1L]]$more.fuel[1:3]), -played[[1L]]$power[1:2])
})

test_on("fast", "a simulator that keeps its own state is run as one instance", {
  time <- 0
  reset <- \() time <<- 0
  step <- \(state, by) list(state = time <<- time + 1, reward = by, done = time == 5)
  env <- suppressMessages(agent_env(reset, step, 0:1))
  agent <- fit(agent_ppo(env, horizon = 128), 1000, FALSE)
  expect_equal(unique(as.data.frame(agent)$length), 5)
  expect_equal(evaluate(agent, 3)$return, rep(5, 3))
  expect_equal(agent_rollout(agent, 2)$state, rep(0:4, 2))
  expect_error(agent_ppo(env, envs = 2), "envs must be 1, since")
})

test_on("fast", "a state may hold any object, if it is observed", {
  step <- function(box, by) {
    box$time <- box$time + 1
    list(state = box, reward = by, done = box$time == 5)
  }
  expect_message(env <- agent_env(\() list2env(list(time = 0)), step, 0:1, \(box) box$time))
  agent <- fit(agent_dqn(env, warmup = 100), 1000, FALSE)
  expect_equal(evaluate(agent, 2, baseline = \(box) 0)$return, c(5, 5, 0, 0))
})
