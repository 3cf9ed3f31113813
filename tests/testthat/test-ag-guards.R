# A replay gives what a fresh call would, or says why not. test-programs.R makes changes at random.

# Each is a function of x, and then a change after which it gives 3 x in place of 2 x.
changes <- alist(
  variable = c(\(x) x * gain, gain <- 3),
  element = c(\(x) x * in_list$gain, in_list$gain <- 3),
  field = c(\(x) x * in_environment$gain, in_environment$gain <- 3),
  by_name = c(\(x) x * get("gain"), gain <- 3),
  in_helper = c(\(x) helper(x), gain <- 3),
  helper = c(\(x) helper(x), helper <- \(x) x * 3),
  matrix = c(\(x) ag_matmul(weights, x), weights[1, 1] <- 3),
  layer = c(\(x) net$forward(x), net$layers[[1L]] <- ag_linear(1, 1, init = matrix(3))),
  option = c(\(x) x * getOption("ggmlR.test.gain"), options(ggmlR.test.gain = 3)),
  in_loop = c(\(x) ag_scan(\(a, turn) list(carry = a * gain), x, n = 1)$carry, gain <- 3),
  in_branch = c(\(x) ag_when(x > 0, x * gain, x), gain <- 3),
  in_capture = c(\(x) inner(x), gain <- 3)
)

for (name in names(changes)) {
  test_on(c("fast", if (name == "variable") "gpu"), paste("a change records again:", name), {
    withr::local_options(ggmlR.test.gain = 2)
    script <- in_script({
      gain <- 2
      in_list <- list(gain = 2)
      in_environment <- list2env(in_list)
      helper <- \(x) x * gain
      inner <- ag_capture(helper)
      weights <- matrix(2)
      net <- ag_sequential(ag_linear(1, 1, init = weights))
      environment()
    })
    f <- ag_capture(eval(changes[[name]][[2L]], script))
    expect_close(c(f(1), f(2)), c(2, 4))
    expect_identical(recording_count(f), 1L)
    eval(changes[[name]][[3L]], script)
    expect_close(f(1), 3)
  })
}

test_on("fast", "what the function has not read may change freely", {
  settings <- list(gain = 2, iteration = 0)
  unread <- 0
  f <- ag_capture(\(x) x * settings$gain)
  for (unread in 1:3) {
    settings$iteration <- unread
    f(1)
  }
  expect_identical(recording_count(f), 1L)
})

test_on("fast", "recording again on most calls gives one warning, with the cause", {
  f <- ag_capture(\(x) x * rate)
  warnings <- capture_warnings(for (rate in 1:20) expect_close(f(1), rate))
  expect_match(warnings, "rate keeps changing")
  expect_length(warnings, 1L)
  expect_lte(recording_count(f), 8L)
})

test_on("fast", "an assignment to an outer variable gives one warning", {
  last <- NULL
  f <- ag_capture(function(x) {
    last <<- "called"
    x
  })
  warnings <- capture_warnings(c(f(1), f(1:2)))
  expect_match(warnings, "^fn assigns to last")
  expect_length(warnings, 1L)
  total <- ag_tensor(0)
  expect_refusal(ag_capture(\(x) total <<- total + x, list(total))(1), "total$data <- value")
  expect_close(total, 0)
})

test_on(recording_devices, "a bad label or embedding index is the error of eager code", {
  table <- ag_embedding(3, 2)
  uses <- list(\(i) table$forward(i), \(i) ag_softmax_cross_entropy_loss(ag_tensor(diag(3)), i))
  for (use in uses) {
    for (bad in c(3, -1, 0.5, NA)) {
      index <- t(c(0, bad, 1))
      eager <- tryCatch(use(index), error = conditionMessage)
      expect_refusal(ag_capture(use)(index), eager)
      expect_refusal(ag_capture(\(i) use(i * 1))(index), eager)
    }
  }
})

test_on(recording_devices, "the first index from an argument that is clamped gives a warning", {
  f <- ag_capture(\(i) ag_gather(ag_tensor(c(10, 20)), i))
  expect_silent(f(1))
  expect_warning(expect_close(f(5), 20), "is clamped to")
  expect_silent(f(5))
})

test_on(recording_devices, "in check mode a capture names the first op that is not finite", {
  f <- ag_capture(\(x) sum(log(exp(x) - 2)))
  expect_true(is.nan(f(0)))
  ag_graph_mode(FALSE, check = TRUE)
  expect_close(f(log(3)), 0)
  expect_refusal(f(0), "log", "NaN")
  expect_refusal(f(100), "exp", "Inf") # a double would hold it
})

test_on("fast", "a variable is guarded where a nearer one of its name hides it from some code", {
  for (own in c(2, 5)) {
    n <- 2
    scaled <- \(x) x * n
    shifted <- (\(n) ag_capture(\(x) scaled(x) + n))(own)
    expect_equal(c(shifted(1)), 2 + own)
    n <- 3
    expect_equal(c(shifted(1)), 3 + own)
  }
})
