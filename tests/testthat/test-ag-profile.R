# The reference workloads of bench/, held to their numbers of kernels: a speed test with no clock.
mlp <- function(widths, activation) {
  last <- length(widths) - 1L
  ag_sequential(lapply(1:last, \(i) ag_linear(widths[i], widths[i + 1L], if (i < last) activation)))
}

ppo_workload <- function() {
  actor <- mlp(c(8, 64, 64, 4), "tanh")
  critic <- mlp(c(8, 64, 64, 1), "tanh")
  loss <- function(x, action, old, advantage, target) {
    log_p <- ag_log_softmax(actor$forward(x))
    ratio <- exp(ag_gather(log_p, action) - old)
    gain <- ag_minimum(ratio * advantage, ag_clamp(ratio, 0.8, 1.2) * advantage)
    value_loss <- ag_mse_loss(critic$forward(x), target)
    0.5 * value_loss - mean(gain) + 0.01 * mean(ag_sum(exp(log_p) * log_p, dim = 2))
  }
  optimizer <- optimizer_adam(c(actor$parameters(), critic$parameters()))
  row <- draw(1, 64)
  step <- ag_capture_step(loss, NULL, optimizer, max_grad_norm = 0.5)
  list(step, x = draw(8, 64), action = (row > 0) + 1, old = row, advantage = row, target = row)
}

dqn_workload <- function() {
  net <- mlp(c(32, 256, 256, 8), "relu")
  loss <- function(x, y) ag_mse_loss(net$forward(x), y)
  step <- ag_capture_step(loss, optimizer = optimizer_adam(net$parameters()))
  list(step, x = draw(32, 256), y = draw(8, 256))
}

act_workload <- function() list(ag_capture(mlp(c(8, 64, 64, 4), "tanh")$forward), x = draw(8, 1))

# The kernels, and the levels that a GPU runs them in.
workloads <- list(
  act = list(act_workload, kernels = 3L, levels = 3L),
  ppo = list(ppo_workload, kernels = 51L, levels = 16L),
  dqn = list(dqn_workload, kernels = 22L, levels = 8L)
)

for (name in names(workloads)) {
  test_on(recording_devices, paste(name, "keeps its kernels, and a replay allocates nothing"), {
    withr::local_envvar(GGMLR_GPU_GROUPS = "never") # or a real card would join the kernels
    workload <- workloads[[name]]
    call <- workload[[1L]]()
    profile <- do.call(ag_profile, c(call, runs = 1))
    expect_identical(nrow(profile), workload$kernels)
    expect_identical(max(profile$level), if (device == "gpu") workload$levels else workload$kernels)
    do.call(call[[1L]], call[-1L])
    before <- .Call(ggmlR:::ffi_allocation_count)
    do.call(call[[1L]], call[-1L])
    expect_identical(.Call(ggmlR:::ffi_allocation_count), before)
  })
}

test_on(recording_devices, "ag_profile() describes the kernels and changes nothing", {
  withr::local_envvar(GGMLR_GPU_GROUPS = "never")
  layer <- ag_linear(3, 5, "tanh")
  optimizer <- optimizer_adam(layer$params())
  loss <- function(x) sum(layer$forward(x * ag_rand(ag_key(), dims = c(3, 4))))
  step <- ag_capture_step(loss, NULL, optimizer)
  x <- draw()
  step(x = x)
  before <- list(ag_state_dict(layer), optimizer$state(), .Random.seed)
  profile <- ag_profile(step, x = x, runs = 3)
  expect_identical(list(ag_state_dict(layer), optimizer$state(), .Random.seed), before)
  expect_named(profile, c("level", "ops", "shapes", "microseconds", "share"))
  expect_identical(profile$shapes[profile$ops == "matmul, bias, tanh"], "5 x 3, 3 x 4 -> 5 x 4")
  expect_equal(sum(profile$share), 1)
  expect_output(print(step), sprintf("%d kernels, [0-9]+ dispatches, [0-9.]+ kB", nrow(profile)))
})

test_on("cpu", "ag_profile() names what it cannot profile", {
  expect_refusal(ag_profile(identity, x = 1), "a captured or compiled function")
  expect_refusal(ag_profile(ag_capture(identity), x = 1), "fast = TRUE")
})
