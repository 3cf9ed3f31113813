# Step `i` of two environments, with 2 numbers in an observation and 1 in an action.
step_number <- function(i) {
  list(
    obs = matrix(i + 1:4 / 8, 2), act = c(i, -i), reward = i * 2:3,
    terminated = c(i == 2, FALSE), truncated = c(0, i == 3), next_obs = i - 1:4 / 8
  )
}

filled_memory <- function(steps, ...) {
  memory <- ag_replay_buffer(2, 1, 5, n_envs = 2, ...)
  for (i in seq_len(steps)) do.call(memory$add, step_number(i))
  memory
}

memory_state <- function(memory) {
  c(
    mget(c("obs_dim", "act_dim", "capacity", "n_envs", "pos", "size"), memory),
    mget(c("episode_start", "cur_start"), memory),
    list(ag_buffer_read(memory$buf), utils::capture.output(memory)),
    if (!is.null(memory$sampler)) list(memory$sampler$priorities(), memory$sampler$eps)
  )
}

test_on(all_devices, "transitions fill a ring, and know where their episodes began", {
  memory <- filled_memory(0)
  table <- matrix(0, 8, 5)
  starts <- rep(NA_integer_, 5)
  running <- rep(NA_integer_, 2)
  for (i in 1:6) {
    step <- step_number(i)
    before <- list(memory$episode_start, starts)
    do.call(memory$add, step)
    for (env in 1:2) {
      slot <- (2L * (i - 1L) + env - 1L) %% 5L
      table[, slot + 1] <- unlist(lapply(step, \(part) matrix(part, 2)[env, ]))
      starts[slot + 1] <- if (is.na(running[env])) slot else running[env]
      running[env] <- if (step$terminated[env] || step$truncated[env]) NA else starts[slot + 1]
    }
    expect_identical(
      list(before[[1L]], memory$episode_start, memory$cur_start, memory$pos, memory$size),
      list(before[[2L]], starts, running, (2L * i) %% 5L, min(2L * i, 5L))
    )
    expect_identical(memory$full(), i >= 3)
  }
  expect_close(memory$gather(0:4), table)
  take <- ag_capture(params = list(memory$buf), function(idx) {
    x <- memory$gather(idx)
    list(next_obs = memory$field(x, "next_obs"), pair = memory$slice(x, c("act", "obs")))
  })
  expect_all_close(take(idx = c(4, 0)), list(table[7:8, c(5, 1)], table[1:3, c(5, 1)]))
})

test_that("uniform draws are those of sample.int(), and prioritized ones the sampler's", {
  seeded <- function(draws) withr::with_seed(1, list(draws, runif(1)))
  expect_identical(
    seeded(filled_memory(2)$sample(20)),
    seeded(list(idx = sample.int(4, 20, replace = TRUE) - 1L, weights = rep(1, 20)))
  )
  memory <- filled_memory(1, prioritized = TRUE, alpha = 1, eps = 0.5)
  expect_invisible(memory$update_priorities(0, -3))
  expect_invisible(do.call(memory$add, step_number(2)))
  expect_identical(memory$sampler$priorities(), c(3.5, 1, 3.5, 3.5, NA))
  expect_identical(seeded(memory$sample(9, 1)), seeded(memory$sampler$sample(9, 1)))
})

test_that("it describes itself", {
  text <- "<ag_replay_buffer> 2 / 5 transitions, obs 2, act 1, 2 env(s), prioritized (alpha 0.6)"
  expect_prints(filled_memory(1, prioritized = TRUE), text)
  named <- function(...) stats::setNames(as.integer(c(...)), names(step_number(1)))
  layout <- list(from = named(0, 2, 3, 4, 5, 6), n = named(2, 1, 1, 1, 1, 2), rows = 8L)
  expect_identical(filled_memory(0)$layout, layout)
})

test_on("fast", "bad input is refused and changes nothing", {
  memory <- filled_memory(2, prioritized = TRUE)
  before <- memory_state(memory)
  add <- function(...) do.call(memory$add, utils::modifyList(step_number(3), list(...)))
  refusals <- alist(
    "positive integers" = ag_replay_buffer(2, 0, 5),
    "at least the number of environments" = ag_replay_buffer(2, 1, 5, n_envs = 6),
    "prioritized must be" = ag_replay_buffer(2, 1, 5, prioritized = NA),
    "shapes do not match: next_obs" = add(next_obs = 1:3),
    "shapes do not match: obs" = add(obs = matrix(0, 1, 4)),
    "truncated must be logical or 0/1" = add(truncated = c(FALSE, NA)),
    "act is a factor" = add(act = factor(1:2)),
    "empty" = filled_memory(0)$sample(1),
    "not prioritized" = filled_memory(1)$update_priorities(0, 1),
    "should be one of" = memory$field(memory$gather(0), "done"),
    "not adjacent" = memory$slice(memory$gather(0), c("obs", "reward")),
    "8 rows" = memory$field(ag_tensor(1:3), "obs"),
    "chunk must be" = memory$save(tempfile(), chunk = 0)
  )
  Map(\(call, text) expect_refusal(eval(call), text), refusals, names(refusals))
  expect_identical(memory_state(memory), before)
  add(obs = as.data.frame(step_number(3)$obs))
  expect_identical(memory_state(memory), memory_state(filled_memory(3, prioritized = TRUE)))
  expect_null(memory$free()$free()$buf)
  for (call in alist(add(), memory$gather(0), memory$save(tempfile()))) {
    expect_refusal(eval(call), "freed", class = "ggmlR_error_freed")
  }
})

test_on(real_devices, "a buffer goes on from its file, or from saveRDS()", {
  path <- withr::local_tempfile()
  for (steps in c(0, 2, 4)) {
    memory <- filled_memory(steps, prioritized = steps == 2, eps = 0.25)
    expect_identical(expect_invisible(memory$save(path, chunk = 3)), path)
    copies <- list(ag_replay_buffer_load(path, chunk = 2), unserialize(serialize(memory, NULL)))
    for (each in c(memory, copies)) do.call(each$add, step_number(5))
    for (copy in copies) expect_identical(memory_state(copy), memory_state(memory))
  }
})

stored_memory <- function() test_path("fixtures", "replay-buffer-v1.bin")

# The stored file, written again as another program would, with some of its header changed.
rewritten <- function(...) {
  connection <- withr::local_connection(file(stored_memory(), "rb"))
  header <- unserialize(connection)
  header[names(list(...))] <- list(...)
  c(serialize(header, NULL), readBin(connection, "raw", 1000))
}

load_bytes <- function(bytes) {
  path <- withr::local_tempfile()
  writeBin(bytes, path)
  ag_replay_buffer_load(path)
}

test_that("files of the first format are opened", {
  memory <- filled_memory(4, prioritized = TRUE, alpha = 0.5, eps = 0.25)
  memory$update_priorities(0:1, c(2, 0))
  expect_identical(memory_state(ag_replay_buffer_load(stored_memory())), memory_state(memory))
  older <- rewritten(format = "rltoolsR.replay_buffer.v1", prioritized = NULL, pos = 3, size = 5)
  expect_identical(memory_state(load_bytes(older)), memory_state(filled_memory(4)))
})

test_that("a damaged file is refused", {
  whole <- rewritten()
  for (kept in c(2, 20, 60, length(whole) - c(170, 160, 1))) {
    expect_refusal(load_bytes(whole[seq_len(kept)]), "is truncated", class = "ggmlR_error_file")
  }
  huge_vector <- serialize(list(a = 0.5), NULL, version = 2)
  huge_vector[27:30] <- as.raw(c(127, 255, 255, 255))
  expect_refusal(load_bytes(huge_vector), "is truncated")
  expect_refusal(load_bytes(rewritten(obs_dim = 1e9, rows = 2e9 + 4)), "is truncated")
  foreign <- list(
    raw(), charToRaw("some text"), serialize(1:3, NULL), serialize(list(a = sum), NULL),
    serialize(list(a = 1), NULL), rewritten(format = "other"), rewritten(capacity = 2e9),
    rewritten(rows = 9L), rewritten(pos = 5L), rewritten(size = NA), rewritten(cur_start = c(0, 7)),
    rewritten(priorities = rep(-1, 5)), rewritten(alpha = NULL), rewritten(prioritized = "yes")
  )
  for (bytes in foreign) expect_refusal(load_bytes(bytes), "not a replay buffer file")
  expect_refusal(ag_replay_buffer_load(tempfile()), "no such file")
  withr::local_seed(1)
  outcomes <- vapply(sample(length(whole), 60), function(at) {
    whole[at] <- as.raw(sample(255, 1))
    tryCatch(class(load_bytes(whole)), condition = \(condition) class(condition)[1L])
  }, "")
  expect_setequal(outcomes, c("ag_replay_buffer", "ggmlR_error_file"))
})

test_that("a failed save keeps the old file and leaves nothing behind", {
  folder <- withr::local_tempdir()
  path <- filled_memory(1)$save(file.path(folder, "memory"))
  dir.create(file.path(folder, "taken"))
  memory <- filled_memory(2)
  for (bad in file.path(folder, c("taken", "absent/memory"))) {
    expect_refusal(memory$save(bad), "could not write", class = "ggmlR_error_file")
  }
  ag_buffer_free(memory$buf)
  expect_refusal(memory$save(path), "freed")
  expect_identical(ag_replay_buffer_load(path)$size, 2L)
  expect_setequal(list.files(folder, all.files = TRUE, no.. = TRUE), c("memory", "taken"))
})
