# Kernels that run as a generated shader give what their ordinary dispatches give. The validation
# layer puts each generated module through spirv-val. Lavapipe is slow to compile a large one, so
# the large cases need a real card.

# `make()` gives a captured function. Two calls show that a replay leaves nothing behind.
run_with_groups <- function(policy, make) {
  withr::local_envvar(GGMLR_GPU_GROUPS = policy)
  set.seed(1)
  f <- make()
  values <- unlist(replicate(2L, lapply(f(), as.numeric), simplify = FALSE))
  list(values = values, rows = paste(ag_profile(f, runs = 1)$shapes, collapse = "\n"))
}

# "always" keeps each loop in one shader. "divided" shares out even small work, in many stages.
expect_groups_agree <- function(make, how = "as one shader on", tolerance = 1e-4,
                                policies = c("always", if (is_thorough()) "divided")) {
  ordinary <- run_with_groups("never", make)
  expect_no_match(ordinary$rows, "as one shader on")
  is_finite <- is.finite(ordinary$values)
  for (policy in policies) {
    grouped <- run_with_groups(policy, make)
    if (policy == policies[1L]) expect_match(grouped$rows, how)
    expect_identical(grouped$values[!is_finite], ordinary$values[!is_finite])
    errors <- abs(grouped$values - ordinary$values) / pmax(abs(ordinary$values), 1)
    expect_lt(max(errors[is_finite]), tolerance)
  }
}

is_thorough <- function() has_real_card() || is_long_run()

has_real_card <- function() !grepl("llvmpipe", ggml_vulkan_device_description(0L), fixed = TRUE)

noise <- function(rows, columns, members = 1) {
  values <- stats::rnorm(rows * columns * members)
  ag_param(array(values, c(rows, columns, if (members > 1) members)))
}

captured <- function(fn, params = list()) {
  ag_capture(params = params, function() {
    results <- fn()
    stats::setNames(results, paste0("result", seq_along(results), "_"))
  })
}

# Calls `body` on each of so many blocks of columns, and gives all that it gives.
for_each_turn <- function(xs, turns, body) {
  force(xs)
  captured(\() ag_scan(\(carry, x) list(y = body(x)), init = NULL, xs = xs, n = turns)$y)
}

extremes <- c(NaN, Inf, -Inf, 0, 1, -1, 3e38, -3e38, 1e-30, 0.3, -2.5, 100)

test_on("gpu", "elementwise ops agree on extreme values, also where one is a constant", {
  pairs <- t(expand.grid(extremes, extremes))
  expect_groups_agree(\() for_each_turn(ag_param(pairs), 2, function(x) {
    a <- x[1, ]
    b <- x[2, ]
    list(
      a + b, a - a, a * b, a / b, a^b, a %% b, a > b, a == b, ag_minimum(a, b), exp(a), log(a),
      sqrt(a), sin(a), cos(a), tanh(a), floor(a), ag_sigmoid(a), ag_relu(a), ag_where(a > 0, a, b),
      a * 0, 0 / a, a + Inf, a * Inf, ag_maximum(a, NaN), a / 3e38
    )
  }))
})

test_on("gpu", "ops along an axis agree on extreme values", {
  expect_groups_agree(function() {
    xs <- ag_param(matrix(sample(c(extremes[-(7:8)], stats::rnorm(30)), 120, TRUE), 5))
    weight <- ag_param(rbind(0, 1:5))
    for_each_turn(xs, 3, function(x) {
      list(
        ag_log_softmax(x), ag_argmax(x, as_tensor = TRUE), ag_sum(x, 1), ag_sum(x, 2),
        ag_matmul(weight, x), rbind(x, 1, x[2, ]), ag_discounted_returns(x, x > 1, gamma = 0.5)
      )
    })
  })
})

test_on("gpu", "a recurrence and its gradient divide their columns among workgroups", {
  expect_groups_agree(how = "as one shader on [0-9]+ workgroups", function() {
    weight <- ag_param(matrix(stats::rnorm(256, sd = 0.2), 16))
    optimizer <- optimizer_sgd(list(weight), lr = 1)
    xs <- noise(16, 3 * 64)
    captured(function() {
      loss <- with_grad_tape({
        cell <- function(h, x) {
          h <- tanh(ag_matmul(weight, h) + x)
          list(carry = h, y = h)
        }
        mean(ag_scan(cell, init = matrix(0, 16, 64), xs = xs, n = 3)$y^2)
      })
      optimizer$step(backward(loss))
      list(loss, weight)
    })
  })
})

# A step on one column holds its weight in registers, and relays the gates that it keeps.
test_on("gpu", "recurrent layers and their gradients agree", {
  for (new_layer in c(ag_lstm, if (is_thorough()) ag_gru)) {
    expect_groups_agree(function() {
      units <- if (has_real_card()) 64 else 8
      layer <- new_layer(3, units)
      optimizer <- optimizer_sgd(layer$parameters(), lr = 1)
      x <- noise(3, 5 * 2)
      captured(function() {
        loss <- with_grad_tape(mean(layer$forward(x, steps = 5)$outputs^2))
        optimizer$step(backward(loss))
        c(list(loss), unname(layer$parameters()))
      })
    })
  }
})

test_on("gpu", "straight code is divided into stages, and like tasks share their code", {
  expect_groups_agree(policies = "divided", how = "on [0-9]+ workgroups", function() {
    weights <- replicate(2L, noise(4, 4))
    optimizer <- optimizer_sgd(weights, lr = 0.1, momentum = 0.5)
    x <- noise(4, 32)
    captured(function() {
      hidden <- \(weight) tanh(ag_matmul(weight, x))
      loss <- with_grad_tape(mean(hidden(weights[[1L]]) * hidden(weights[[2L]])))
      optimizer$step(backward(loss))
      c(list(loss), weights)
    })
  })
})

test_on("gpu", "long sums and searches pass their pieces from group to group", {
  expect_groups_agree(policies = "divided", how = "on [0-9]+ workgroups", function() {
    x <- noise(2048, 1)
    tied <- ag_param(replace(rep(0:1, 1024), 1:700, c(NaN, 0)))
    captured(\() list(sum(x), sum(x^2), ag_argmax(x, as_tensor = TRUE), ag_argmax(tied, TRUE)))
  })
})

shared_counter <- function(rounds) {
  state <- noise(4, 600, 3)
  count <- ag_tensor(0)
  step <- function(carry, turn) {
    count$data <- count + 1
    total <- ag_sum(state * ag_rand(ag_key(), "uniform", dim(state)))
    state$data <- sin(state + count)
    list(y = total)
  }
  round <- \(carry, turn) list(y = ag_scan(step, NULL, n = 3, reverse = TRUE)$y)
  captured(params = list(state, count), function() {
    totals <- if (rounds == 1) round()$y else ag_scan(round, NULL, n = rounds)$y
    list(totals, state, count)
  })
}

test_on("gpu", "members share a counter and random keys, also through nested loops", {
  expect_groups_agree(\() shared_counter(rounds = 1), "on 3 workgroups")
  expect_groups_agree(\() shared_counter(rounds = 2), "on 3 workgroups")
})

test_on("gpu", "a loop ends when its condition says so", {
  collatz_steps <- function(n) {
    steps <- 0
    while (n != 1) {
      n <- if (n %% 2 == 0) n / 2 else 3 * n + 1
      steps <- steps + 1
    }
    steps
  }
  withr::local_envvar(GGMLR_GPU_GROUPS = "always")
  compiled <- ag_jit(collatz_steps)
  expect_identical(vapply(c(27, 1, 6), \(n) as.numeric(compiled(n)), 0), c(111, 0, 8))
  profile <- ag_profile(compiled, 27, runs = 1)
  expect_match(profile$shapes, "as one shader on", all = FALSE)
})

test_on("gpu", "a long loop with a branch and a buffer runs in slices", {
  expect_groups_agree(function() {
    memory <- ag_buffer(2, 8)
    total <- ag_tensor(0)
    turn <- function(carry, i) {
      ag_set_rows(memory, i %% 8, rbind(i, total))
      ag_when(i %% 3 == 0, total$data <- (total + sum(ag_get_rows(memory, (i + 5) %% 8))) %% 97)
      list(y = total)
    }
    captured(\() list(ag_scan(turn, NULL, n = 1500)$y), params = list(total))
  })
})

training <- function(members, sizes, batch, turns = 3) {
  layers <- \() Map(ag_linear, sizes[-length(sizes)], sizes[-1L], "tanh")
  net <- ag_population(members, \() do.call(ag_sequential, layers()))
  optimizer <- optimizer_sgd(net$parameters(), lr = 0.1, momentum = 0.5)
  x <- noise(sizes[1L], 2 * batch, members)
  labels <- ag_param(t(sample(sizes[length(sizes)], 2 * batch, TRUE) - 1))
  step <- function(carry, turn) {
    order <- t(ag_permutation(ag_key(), 2 * batch, members = members))[, seq_len(batch)]
    loss <- with_grad_tape({
      output <- ag_log_softmax(net$forward(ag_take_cols(x, order)))
      mean(output[1, ]^2) - mean(ag_gather(output, ag_take_cols(labels, order)))
    })
    grads <- backward(loss)
    clip_grad_norm(net$parameters(), grads, 0.5)
    optimizer$step(grads)
    list(y = loss)
  }
  captured(\() c(list(ag_scan(step, NULL, n = turns)$y), unname(net$parameters())))
}

test_on("gpu", "a population trains inside one shader", {
  expect_groups_agree(\() training(2, c(3, 2), batch = 6))
})

test_on("gpu", "networks of many sizes train inside one shader", {
  expect_groups_agree(\() training(1, c(5, 3), batch = 7))
  for (members in if (has_real_card()) c(1, 2, 7, 300)) { # lavapipe is too slow to compile these
    expect_groups_agree(\() training(members, c(4, 64, 64, 2), batch = 128))
    expect_groups_agree(\() training(members, c(5, 33, 20, 7), batch = 50))
  }
})

# Steps that keep a matrix's shape, and read it in different ways.
random_step <- function(rows, columns, members) {
  square <- noise(rows, rows, sample(c(1, members), 1L))
  bias <- noise(rows, 1, sample(c(1, members), 1L))
  mixer <- noise(columns, columns)
  order <- ag_param(t(sample(columns, replace = TRUE) - 1))
  sample(size = 1L, list(
    \(h, x) tanh(ag_matmul(square, h) / rows + bias),
    \(h, x) ag_relu(ag_matmul(t(square), h) + bias) / rows,
    \(h, x) sin(ag_matmul(h, mixer) / columns),
    \(h, x) ag_matmul(ag_matmul(h, t(x)) / columns, x) / rows,
    \(h, x) h - ag_mean(h, 1) + ag_mean(x, 2),
    \(h, x) ag_softmax(h) + x,
    \(h, x) ag_take_cols(h, order),
    \(h, x) rbind(h[-1L, ], x[1L, ]),
    \(h, x) t(ag_reshape(h, columns, rows)),
    \(h, x) h * ag_rand(ag_key(), "uniform", c(rows, columns)),
    \(h, x) ag_scan(\(g, turn) list(carry = cos(g) + x), init = h, n = 2)$carry
  ))[[1L]]
}

test_on("gpu", "random programs agree", {
  sides <- c(2, 3, 4, 6, 8, 16, 20, if (has_real_card()) c(37, 64, 96))
  for (seed in seq_len(if (is_thorough()) 60L else 6L)) {
    expect_groups_agree(function() {
      set.seed(seed)
      shape <- c(sample(sides, 2L, TRUE), sample(c(1, 1, 2, 3, 4), 1L))
      steps <- replicate(4L, random_step(shape[1L], shape[2L], shape[3L]))
      first <- noise(shape[1L], shape[2L], shape[3L])
      xs <- noise(shape[1L], 4 * shape[2L], sample(c(1, shape[3L]), 1L))
      turn <- function(h, x) {
        for (step in steps) h <- step(h, x)
        list(carry = h, y = h)
      }
      captured(\() ag_scan(turn, first, xs, n = 4, reverse = seed %% 2 == 0))
    })
  }
})

test_on("gpu", "a profile says why a loop is not one shader", {
  expect_groups_agree(how = "not as one shader: a sum is too long", function() {
    for_each_turn(noise(1031, 2), 2, \(x) list(ag_sum(x)))
  })
})

test_on("gpu", "a failed allocation while a shader is generated does no harm", {
  withr::local_envvar(GGMLR_GPU_GROUPS = "always")
  double_twice <- \(x) ag_scan(\(carry, turn) list(carry = carry + mean(carry)), x, n = 2)$carry
  make <- \() list(act = \() ag_capture(double_twice)(x = matrix(1, 64, 1)), state = \() NULL)
  inject <- \(allowed, refused) .Call(ggmlR:::ffi_inject_failures, allowed, refused)
  expected <- run_with_fault(make)$result
  expect_equal(c(expected[[1L]]), rep(4, 64))
  allowed <- 0
  repeat {
    outcome <- run_with_fault(make, \() inject(allowed, 1), \() inject(0, 0) > 0, repairs = FALSE)
    if (!outcome$was_struck) break
    expect_true(
      inherits(outcome$error, "ggmlR_error_memory") || identical(outcome$result, expected)
    )
    allowed <- allowed + 1
  }
  expect_identical(outcome$result, expected)
})
