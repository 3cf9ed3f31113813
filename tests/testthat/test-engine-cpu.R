# How the CPU arranges its work: groups of members in a loop, long sums and sorts, joins of views.

members <- 6
units <- 48

per_member <- function(rows, columns, sd = 1) {
  array(rnorm(rows * columns * members, sd = sd), c(rows, columns, members))
}

is_in_groups <- function(f, ...) any(grepl("groups", ag_profile(f, ..., runs = 1L)$shapes))

# `make()` gives a function of a state and a turn, and its first state. The turns as one loop must
# give what they give one by one, and the same bits on any number of threads.
expect_loop_as_turns <- function(make, has_groups = TRUE, turns = 20L) {
  run <- function(threads, is_looped) {
    local_threads(threads)
    set.seed(1)
    job <- make()
    if (!is_looped) {
      return(as.array(Reduce(job$step, seq_len(turns), job$first)))
    }
    step <- \(state, turn) list(carry = job$step(state, turn))
    looped <- ag_capture(\(first) ag_scan(step, first, t(seq_len(turns)))$carry)
    last <- looped(as.array(job$first))
    expect_identical(is_in_groups(looped, as.array(job$first)), has_groups)
    as.array(last)
  }
  alone <- run(1L, TRUE)
  expect_equal(alone, run(1L, FALSE), tolerance = 1e-4)
  expect_identical(run(4L, TRUE), alone)
}

test_on("fast", "groups train their members, with nested loops and a shared optimizer", {
  expect_loop_as_turns(function() {
    w <- ag_param(per_member(units, units, 0.1))
    optimizer <- optimizer_sgd(list(w), lr = 0.1, momentum = 0.5)
    recur <- \(h, x) list(carry = tanh(ag_matmul(w, h)))
    list(first = ag_tensor(per_member(units, units)), step = function(state, turn) {
      grads <- backward(with_grad_tape(mean(ag_scan(recur, state, n = 3)$carry^2)))
      optimizer$step(grads)
      sin(ag_matmul(w, state) + turn)
    })
  })
})

test_on("fast", "each group draws its own members' random numbers", {
  expect_loop_as_turns(function() {
    w <- ag_param(per_member(units, units, 0.1))
    list(first = ag_tensor(per_member(units, units)), step = function(state, turn) {
      key <- rbind(turn + ag_tensor(0), 7)
      order <- ag_permutation(key, units, members = members)
      tanh(ag_matmul(w, state)) + ag_rand(key, "normal", dim(state)) + order / units
    })
  })
})

test_on("fast", "a map over each member's columns stays in its group", {
  expect_loop_as_turns(function() {
    w <- ag_param(per_member(units, units, 0.1))
    each <- ag_vmap(\(column) if (column[1] > 0) column / 2 else -rev(column))
    list(
      first = ag_tensor(per_member(units, units)),
      step = \(state, turn) each(tanh(ag_matmul(w, state)) / 4 + sin(turn) / 2 + c(3, rep(0, 47)))
    )
  })
})

test_on("fast", "a branch that only some groups take has its gradient", {
  withr::local_seed(1)
  w <- ag_param(per_member(units, units, 0.1))
  first <- ag_tensor(per_member(units, units))
  from <- ag_tensor(array(c(99, 99, 99, 0, 3, 7), c(1, 1, members)))
  turns <- matrix(rep(1:10, each = units), units)
  step <- function(state, turn) {
    moved <- \() tanh(ag_matmul(w, state)) * sin(turn)
    ag_when(turn[1, ] > from, moved, \() state)
  }
  gradient <- \(run) as.array(ag_gradients(with_grad_tape(sum(run()^2)), list(w))[[1L]])
  looped <- \() ag_scan(\(state, turn) list(carry = step(state, turn)), first, turns)$carry
  by_turns <- \() Reduce(\(state, turn) step(state, ag_tensor(turns[, turn])), 1:10, first)
  expect_equal(gradient(looped), gradient(by_turns), tolerance = 1e-4)
})

test_on("fast", "members that train a shared weight stay together", {
  expect_loop_as_turns(has_groups = FALSE, function() {
    w <- ag_param(matrix(rnorm(units^2, sd = 0.1), units))
    optimizer <- optimizer_sgd(list(w), lr = 0.01)
    list(first = ag_tensor(per_member(units, units)), step = function(state, turn) {
      optimizer$step(backward(with_grad_tape(mean(ag_matmul(w, state)^2))))
      sin(ag_matmul(w, state) + turn)
    })
  })
})

test_on("fast", "groups divide the columns of a batch, unless a turn mixes them", {
  job_of <- function(mix) {
    w <- ag_param(matrix(rnorm(128 * 64, sd = 0.1), 128))
    context <- ag_param(matrix(rnorm(64), 1))
    list(first = ag_tensor(matrix(rnorm(64^2), 64)), step = function(state, turn) {
      gates <- ag_matmul(w, state) + context
      noise <- ag_rand(rbind(turn + ag_tensor(0), 7), "uniform", dim(state))
      mix(rbind(ag_log_softmax(gates[1:32, ]) / 4, tanh(gates[97:128, ])) + noise)
    })
  }
  expect_loop_as_turns(\() job_of(\(x) x - ag_mean(x, 2)))
  mixes <- c(\(x) x - ag_mean(x, 1), t, \(x) cbind(x[, 2:64], x[, 1]), \(x) ag_matmul(x, x) / 64)
  for (mix in mixes) expect_loop_as_turns(\() job_of(mix), has_groups = FALSE, turns = 8L)
})

test_on("fast", "recurrent layers learn the same bits on one thread and in groups", {
  for (new_layer in c(ag_lstm, ag_gru)) {
    trained <- lapply(c(1L, 3L), function(threads) {
      local_threads(threads)
      set.seed(1)
      layer <- new_layer(5, 50)
      x <- matrix(rnorm(5 * 36 * 20), 5)
      loss_of <- \(x) mean(layer$forward(x, steps = 20)$outputs^2)
      step <- ag_capture_step(loss_of, optimizer = optimizer_adam(layer$parameters()))
      expect_true(is_in_groups(step, x = x))
      c(replicate(2L, step(x = x)), unlist(lapply(layer$parameters(), as.matrix)))
    })
    expect_identical(trained[[2L]], trained[[1L]])
  }
})

test_on("fast", "an interrupt leaves all groups at the same turn", {
  skip_on_os("windows")
  counts <- in_new_process(function() {
    ag_device("cpu", fast = TRUE)
    ggml_set_n_threads(2)
    w <- ag_tensor(array(0.01, c(48, 48, 6)))
    count <- ag_tensor(array(0, c(1, 1, 6)))
    step <- function(state, turn) {
      count$data <- count + 1
      list(carry = tanh(ag_matmul(w, state)))
    }
    endless <- ag_capture(\() sum(ag_scan(step, w, n = 1e9)$carry), params = list(w, count))
    system(sprintf("(sleep 1.5; kill -INT %d)", Sys.getpid()), wait = FALSE)
    tryCatch(endless(), interrupt = identity)
    c(as.array(count))
  })
  expect_identical(counts, rep(counts[1], 6))
})

test_on(cpu_devices, "a long sum in parts is the whole sum, with its bias and activation", {
  withr::local_seed(1)
  x <- matrix(rnorm(4999 * 20, sd = 0.02), 4999)
  for (rows in c(1, 3, 33)) {
    w <- matrix(rnorm(rows * 4999), rows)
    bias <- rnorm(rows)
    layer <- ag_capture(\(w, x, bias) tanh(ag_matmul(w, x) + bias))
    expect_equal(as.matrix(layer(w, x, bias)), tanh(w %*% x + bias), tolerance = 1e-4)
    expect_equal(c(as.matrix(ag_sum(ag_tensor(w), dim = 1L))), rowSums(w), tolerance = 1e-4)
  }
})

test_on("fast", "rbind() and cbind() read rows and columns where they lie", {
  x <- matrix(as.double(1:35), 5)
  joins <- list(
    \(x) rbind(x[2, ], x[3:5, ], x[1, ]),
    \(x) cbind(x[, 2:3], x[, 7])
  )
  for (join in joins) {
    joined <- ag_capture(join)
    expect_equal(as.matrix(joined(x)), join(x))
    expect_identical(ag_profile(joined, x, runs = 1L)$ops, "concat")
  }
  turned <- \(x) rbind(t(x), t(x)[2, ], t(x[, 1]))
  expect_equal(as.matrix(ag_capture(turned)(x)), turned(x))
})

test_on(recording_devices, "slices are joined without a copy only if they are neighbours", {
  x <- matrix(as.double(1:24), 3)
  joins <- list(
    \(x) cbind(x[, 2:3], x[, 4:7]), \(x) cbind(x[, 4:7], x[, 2:3]), \(x) cbind(x[, 1:2], x[, 4:5]),
    \(x) rbind(x[, 1:2], x[, 3:4]), \(x) cbind(x[, 1:2], (-x)[, 3:4])
  )
  for (i in seq_along(joins)) {
    f <- ag_capture(\(x) joins[[i]](x) + 1)
    expect_identical(f(x = x), joins[[i]](x) + 1)
    expect_identical(any(grepl("concat", ag_profile(f, x = x, runs = 1)$ops)), i > 1L)
  }
})

test_on(real_devices, "long columns are sorted as short ones are, with ties, zeros and NaN", {
  withr::local_seed(1)
  for (length in c(200, 700)) {
    values <- c(round(rnorm(2 * length - 6) * 64) / 8, NaN, Inf, -Inf, 0, -0, NaN)
    x <- matrix(sample(values), length)
    expect_equal(as.matrix(argsort_columns(ag_tensor(x))), apply(x, 2L, order) - 1)
  }
})

test_on(cpu_devices, "a remainder is exact, also where the quotient is rounded up", {
  before <- cpu_settings()
  withr::defer(cpu_settings(before$instruction_set))
  # In units of 2^-20, all of these are whole and exact in f32.
  b <- sample(2^12, 4096L, replace = TRUE) + 2^12
  a <- (b * sample(2^10, 4096L, replace = TRUE) + -1:2) * rep(c(1, -1, 2^14, 2^24), each = 1024L)
  for (set in before$available) {
    cpu_settings(set)
    rest <- engine_op("%%", "OP_REMAINDER", ag_tensor(a / 2^20), ag_tensor(b / 2^20))
    expect_identical(as.double(rest) * 2^20, sign(a) * (abs(a) %% b))
  }
})

test_on(cpu_devices, "short columns give what long ones give, with every instruction set", {
  before <- cpu_settings()
  withr::defer(cpu_settings(before$instruction_set))
  for (set in before$available) {
    cpu_settings(set)
    for (rows in 1:5) {
      x <- matrix(round(rnorm(rows * 301)), rows)
      picks <- sample(rows, 301L, replace = TRUE)
      expect_equal(c(as.matrix(ag_sum(x, dim = 2L))), colSums(x))
      expect_equal(c(as.matrix(ag_argmax(x, as_tensor = TRUE))), apply(x, 2L, which.max) - 1)
      shares <- exp(x) / rep(colSums(exp(x)), each = rows)
      w <- ag_param(x)
      loss <- with_grad_tape(sum(ag_gather(ag_log_softmax(w), t(picks - 1))))
      expect_equal(as.double(loss), sum(log(shares[cbind(picks, 1:301)])), tolerance = 1e-5)
      wanted <- (row(x) == picks[col(x)]) - shares
      expect_equal(as.matrix(ag_gradients(loss, w)), wanted, tolerance = 1e-5)
    }
  }
})

test_on("fast", "one bad index among many is found", {
  table <- ag_param(matrix(1:6, 2))
  for (bad in c(-1, 3, 0.5, 2 - 2^-23, NaN, Inf)) {
    expect_refusal(ag_take_cols(table, replace(rep(0:2, 70), 100, bad)), "ag_take_cols")
  }
})
