# A replay buffer in a recording does what it does outside one.

# Step `t` of two environments, of which the first ends at each third step.
transition <- function(t) {
  list(
    obs = cbind(t + c(0, 0.5), -t), act = c(t, 0), reward = c(1, t),
    terminated = c(t %% 3 == 0, FALSE), truncated = c(FALSE, FALSE), next_obs = cbind(t + 1:2, 0)
  )
}

contents <- function(memory) {
  list(memory$gather(seq_len(memory$size) - 1L), memory$size, memory$pos, memory$episode_start)
}

filled_memory <- function(steps, prioritized = FALSE, adder = identity) {
  memory <- ag_replay_buffer(2, 1, capacity = 8, n_envs = 2, prioritized = prioritized)
  add <- adder(memory$add)
  for (t in steps) do.call(add, transition(t))
  memory
}

test_on(real_devices, "a recorded $add() stores the same, also round the ring", {
  for (steps in list(1:3, 1:7)) {
    expect_all_close(
      contents(filled_memory(steps, FALSE, ag_capture)), contents(filled_memory(steps))
    )
  }
})

test_on(real_devices, "$add() takes several steps at once", {
  together <- do.call(
    Map, c(\(...) do.call(rbind, lapply(list(...), as.matrix)), lapply(1:3, transition))
  )
  for (adder in c(identity, ag_capture)) {
    memory <- filled_memory(NULL)
    do.call(adder(memory$add), together)
    expect_all_close(contents(memory), contents(filled_memory(1:3)))
  }
})

test_on(real_devices, "a recorded $sample() draws the slots that are filled by then", {
  memory <- filled_memory(NULL)
  draw <- ag_capture(\() memory$sample(400)$idx)
  expect_refusal(draw(), "empty")
  for (t in 1:2) {
    do.call(memory$add, transition(t))
    expect_setequal(draw(), seq_len(2 * t) - 1)
  }
})

test_on(real_devices, "recorded priorities decide the draws and their weights", {
  memory <- filled_memory(1:2, prioritized = TRUE)
  memory$sampler$alpha <- 1
  ag_capture(memory$update_priorities)(0:3, c(1, -3, 0, 4))
  expect_close(memory$sampler$priorities()[1:4], c(1, 3, 0, 4), 1e-5)
  drawn <- ag_capture(\() memory$sample(80, beta = 1))()
  expect_lte(max(abs(tabulate(drawn$idx + 1, 4) - c(10, 30, 0, 40))), 1)
  expect_close(drawn$weights * c(1, 3, 0, 4)[drawn$idx + 1] / 1e-6, rep(1, 80), 1e-3)
  expect_refusal(ag_capture(memory$update_priorities)(0, NaN), "finite")
})

test_on(real_devices, "n-step transitions stop at the end of an episode or of the memory", {
  memory <- filled_memory(1:4)
  draw <- \() memory$sample(200, n = 3, gamma = 0.5)[c("idx", "transitions", "discount")]
  for (drawn in list(draw(), ag_capture(draw)())) {
    slot <- c(values_of(drawn$idx)) + 1
    rewards <- c(1.75, 1 + 2 / 2 + 3 / 4, 1.5, 2 + 3 / 2 + 4 / 4, 1, 3 + 4 / 2, 1, 4)
    expect_close(memory$field(drawn$transitions, "reward"), rewards[slot])
    expect_close(drawn$discount, 0.5^c(3, 3, 2, 3, 1, 2, 1, 1)[slot])
  }
})
