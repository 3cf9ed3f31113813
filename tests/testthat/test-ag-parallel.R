two_layers <- in_script(\() ag_sequential(ag_linear(2, 3, "tanh"), ag_linear(3, 2)))

# One model, trained on the mean of each iteration's losses.
trained_alone <- function(data, replicas, iterations, max_norm) {
  model <- two_layers()
  optimizer <- optimizer_adam(model$parameters(), lr = 0.05)
  items <- matrix(rep_len(seq_along(data), replicas * iterations), replicas)
  history <- apply(items, 2L, function(at) {
    loss <- with_grad_tape({
      Reduce(`+`, lapply(data[at], \(x) ag_mse_loss(model$forward(x), x))) / replicas
    })
    grads <- backward(loss)
    clip_grad_norm(model$parameters(), grads, max_norm)
    optimizer$step(grads)
    as.double(loss)
  })
  list(params = model$parameters(), loss_history = history)
}

test_on(real_devices, "replicas train as one model does on their mean loss", {
  data <- replicate(4, matrix(rnorm(6), 2), simplify = FALSE)
  before <- ag_device_name()
  for (case in list(c(1, Inf), c(1, 0.1), c(3, 0.1))) {
    expected <- withr::with_seed(2, trained_alone(data, case[1L], 3, case[2L]))
    result <- withr::with_seed(2, expect_silent(dp_train(
      two_layers, data, ag_mse_loss,
      n_gpu = case[1L], n_iter = 3, lr = 0.05, max_norm = case[2L], verbose = FALSE
    )))
    expect_all_close(result$params, expected$params, 1e-4)
    expect_close(result$loss_history, expected$loss_history, 1e-4)
    expect_identical(result$model$parameters(), result$params)
    expect_identical(ag_device_name(), before)
  }
})

test_that("an item may reach only some parameters, and progress is printed", {
  make_model <- function() {
    params <- list(a = ag_param(1), b = ag_param(1), unused = ag_param(1))
    list(parameters = \() params)
  }
  lines <- utils::capture.output(result <- dp_train(
    make_model, list("a", "b"),
    forward_fn = \(model, name) model$parameters()[[name]] * 2,
    n_gpu = 2, n_iter = 5, lr = 0.1, verbose = 2
  ))
  expect_all_close(result$params, list(0.5, 0.5, 1), 1e-4)
  expect_identical(lines, sprintf(
    "[dp_train] iter %d / 5  loss = %.6f", c(1, 2, 4), result$loss_history[c(1, 2, 4)]
  ))
})

test_that("bad input is refused, and the device is as it was", {
  before <- ag_device_name()
  data <- list(c(1, 2))
  refusals <- alist(
    "make_model must be" = dp_train(two_layers(), data),
    "data must be" = dp_train(two_layers, list()),
    "target_fn must be" = dp_train(two_layers, data, target_fn = 1),
    "n_gpu must be" = dp_train(two_layers, data, n_gpu = 0),
    "max_norm must be" = dp_train(two_layers, data, max_norm = NA),
    "cluster must be" = dp_train(two_layers, data, cluster = 2),
    "checkpoint must be" = dp_train(two_layers, data, resume = TRUE),
    "checkpoint_every must be" = dp_train(two_layers, data, checkpoint_every = 0),
    "resume must be" = dp_train(two_layers, data, resume = NA),
    "no parameters()" = dp_train(list, data),
    "must be a scalar" = dp_train(two_layers, data, n_gpu = 2)
  )
  Map(\(call, text) expect_refusal(eval(call), text), refusals, names(refusals))
  expect_identical(ag_device_name(), before)
})

# ---- On a cluster ----

test_that("workers train as one process does on the whole batch", {
  cluster <- local_cluster(2L)
  data <- lapply(1:4, \(i) matrix(cos(i * 1:6), 2))
  for (device in real_devices) {
    local_device(device)
    for (replicas in 1:3) {
      expected <- withr::with_seed(2, trained_alone(data, replicas, 3, 0.1))
      result <- withr::with_seed(2, dp_train(
        two_layers, data, ag_mse_loss,
        n_gpu = replicas, n_iter = 3, lr = 0.05, max_norm = 0.1, verbose = FALSE, cluster = cluster
      ))
      expect_all_close(result$params, expected$params)
      expect_close(result$loss_history, expected$loss_history)
    }
  }

  local_device("fast")
  settings <- quote({
    set.seed(3, "L'Ecuyer-CMRG")
    ggml_set_n_threads(2L)
  })
  state <- quote(list(.Random.seed, ggml_get_n_threads(), ag_device_name()))
  parallel::clusterCall(cluster, eval, settings)
  before <- parallel::clusterCall(cluster, eval, state)
  expect_identical(noisy_run(cluster = cluster, n_gpu = 1), noisy_run(n_gpu = 1))
  expect_equal(noisy_run(cluster = cluster, n_gpu = 3), noisy_run(n_gpu = 3), tolerance = 1e-4)

  failing <- in_script(\(model, item) if (item == 2) stop("a bad item") else model$forward(item))
  expect_refusal(
    dp_train(\() ag_linear(1, 1), list(1, 2), forward_fn = failing, cluster = cluster),
    "worker 2 (process", "a bad item",
    class = "ggmlR_error_worker"
  )
  expect_refusal(
    dp_train(two_layers, data, cluster = cluster), "worker 1", "must be a scalar",
    class = "ggmlR_error_shape"
  )
  expect_identical(parallel::clusterCall(cluster, eval, state), before)

  # As after an interrupt: a reply that nobody has read.
  serialize(list(type = "EXEC", data = list(fun = sum, args = list(1))), cluster[[2L]]$con)
  expect_identical(noisy_run(cluster = cluster, n_gpu = 1), noisy_run(n_gpu = 1))

  parallel::clusterCall(cluster[2L], eval, quote({
    unloadNamespace("ggmlR")
    .libPaths(character(), include.site = FALSE)
    if (requireNamespace("ggmlR", quietly = TRUE)) {
      setNamespaceInfo("ggmlR", "spec", c(name = "ggmlR", version = "0.1"))
    }
  }))
  expect_refusal(noisy_run(cluster = cluster), "needs ggmlR", class = "ggmlR_error_worker")
})

test_on("gpu", "a worker uses its own GPU", {
  on_gpu <- in_script(function(model, item) {
    stopifnot(ag_default_device() == "gpu", ag_matmul_precision() == "f32")
    model$forward(item)
  })
  cluster <- local_cluster(1L, variables = character())
  seen <- noisy_run(cluster = cluster, forward_fn = on_gpu, n_iter = 2)
  expect_identical(seen, noisy_run(n_gpu = 1, n_iter = 2))
})

for (type in c("PSOCK", "FORK")) {
  test_on("cpu", paste("a", type, "worker that dies is named, and the other resumes"), {
    expect_survival(local_cluster(2L, type))
  })
}

test_on("fast", "a dead worker does not block one that has a large reply waiting", {
  cluster <- local_cluster(2L, "FORK")
  parallel::clusterCall(cluster[1L], options, die_at = 1)
  wide <- in_script(\() ag_linear(2048, 2048))
  expect_refusal(noisy_run(cluster = cluster, make_model = wide, data = list(1:2048)), "worker 1 (")
  expect_identical(parallel::clusterCall(cluster[2L], sum, 1, 2), list(3))
})

test_that("a worker gets only its own items", {
  job <- list(data = as.list(1:6), replicas = 4)
  expect_identical(job_for(2L, job)$data, list(NULL, 2L, NULL, 4L, NULL, 6L))
})

# ---- Checkpoints ----

test_on(real_devices, "a resumed run equals an unbroken one", {
  for (replicas in 1:2) {
    path <- withr::local_tempfile()
    noisy_run(n_gpu = replicas, n_iter = 3, checkpoint = path)
    expected <- noisy_run(n_gpu = replicas)
    for (seed in 2:3) { # the second time, nothing is left to do
      expect_identical(noisy_run(checkpoint = path, resume = TRUE, seed = seed), expected)
    }
  }
})

# The file is never made again: it stands for those that users hold.
checkpoint_fixture <- function(envir = parent.frame()) {
  path <- withr::local_tempfile(.local_envir = envir)
  file.copy(test_path("fixtures", "dp-checkpoint-v1.rds"), path, copy.mode = FALSE)
  path
}

test_on("cpu", "a checkpoint of version 1 resumes", {
  resumed <- noisy_run(checkpoint = checkpoint_fixture(), resume = TRUE, seed = 2)
  expect_equal(resumed, noisy_run(n_gpu = 1), tolerance = 1e-9)
})

test_on("cpu", "a checkpoint that does not fit is refused, and stays as it is", {
  path <- checkpoint_fixture()
  bytes <- readBin(path, "raw", 1e6)
  saved <- readRDS(path)
  resume <- \(...) noisy_run(checkpoint = path, resume = TRUE, ...)
  expect_refusal(noisy_run(checkpoint = path), "exists", "resume = TRUE")
  expect_refusal(resume(n_gpu = 2), "n_gpu must be 1, as in the checkpoint")
  expect_refusal(resume(n_iter = 2), "n_iter must be at least 3")
  expect_refusal(resume(data = list(1)), "the length of data must be 5")
  expect_refusal(resume(make_model = two_layers), "names differ")
  expect_identical(readBin(path, "raw", 1e6), bytes)

  for (length in c(0, 20, length(bytes) %/% 2, length(bytes) - 1)) {
    writeBin(bytes[seq_len(length)], path)
    expect_refusal(resume(), "cannot read", class = "ggmlR_error_file")
  }
  saveRDS(replace(saved, "version", 2L), path)
  expect_refusal(resume(), "newer ggmlR")
  others <- list(
    `not a checkpoint` = 1:3,
    `loss_history is damaged` = replace(saved, "iteration", 2L),
    `random_state is damaged` = replace(saved, "random_state", "")
  )
  for (text in names(others)) {
    saveRDS(others[[text]], path)
    expect_refusal(resume(), text, class = "ggmlR_error_file")
  }
  unlink(path)
  expect_refusal(resume(), "no such file")
  expect_refusal(noisy_run(checkpoint = file.path(path, "below")), "cannot write")
})
