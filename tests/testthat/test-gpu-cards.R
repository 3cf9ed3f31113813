# What differs between real cards, with the driver of tests/driver passing for them.

on_cards <- function(kinds, work, visible = "") {
  variables <- c(GGMLR_DRIVER_KINDS = kinds, GGML_VK_VISIBLE_DEVICES = visible)
  on_strict_driver(work, variables = variables, devices = nchar(kinds))
}

test_that("cards are listed, discrete ones first, and can be chosen", {
  look <- function(driver) {
    report <- ggml_sitrep()
    suppressWarnings(ag_device("gpu"))
    list(report = report, in_use = ag_device_name(), sum = as.numeric(sum(ag_tensor(1:4))))
  }
  both <- on_cards("id", look)
  expect_identical(both$report$gpus$name, c("card d", "card i"))
  expect_output(print(both$report), "0: card d\n +1: card i \\(integrated\\)")
  expect_match(both$in_use, "card d")
  swapped <- on_cards("id", look, "1,0")
  expect_identical(swapped$report$gpus$is_integrated, c(TRUE, FALSE))
  expect_match(swapped$in_use, "card i")
  expect_identical(swapped$sum, 10)
  expect_identical(on_cards("id", look, "1")$report$gpus$name, "card i")
  for (wrong in c("2", "0,0", "0;1")) {
    seen <- on_cards("id", look, wrong)
    expect_identical(seen$report$gpu_status, "bad_choice")
    expect_match(seen$report$why, sprintf("from 0 to 1.* not \"%s\"", wrong))
    expect_match(seen$in_use, "^CPU")
  }
})

test_on("gpu", "a choice of cards that comes too late warns", {
  withr::with_envvar(c(GGML_VK_VISIBLE_DEVICES = "7"), {
    expect_warning(ag_device("gpu"), "restart R", class = "ggmlR_warning_no_effect")
  })
  suppressWarnings(ag_device("gpu")) # the variable has changed again
})

test_that("\"auto\" takes a discrete card, and never an integrated one", {
  choices <- function(driver) {
    model <- ggml_layer_dense(ggml_model_sequential(), 1100, input_shape = 1000)
    model <- suppressMessages(ggml_compile(model, loss = "mse", metrics = NULL))
    c(
      model$compilation$backend_used == "vulkan",
      ggml_vulkan_is_backend(ggml_backend_init_best()), ggmlR:::wants_gpu("auto", 1e12)
    )
  }
  expect_identical(on_cards("d", choices), rep(TRUE, 3L))
  expect_identical(on_cards("i", choices), rep(FALSE, 3L))
})

test_that("only an integrated GPU's memory overflows to the host's heap", {
  overflow <- function(driver) {
    ag_device("gpu")
    driver("fill_own_heap", TRUE)
    tryCatch(as.matrix(ag_tensor(1:3) * 2), error = identity)
  }
  expect_identical(on_cards("i", overflow), matrix(c(2, 4, 6)))
  expect_s3_class(on_cards("d", overflow), "ggmlR_error_memory")
})

test_that("a MoltenVK that would multiply wrongly is refused", {
  report_on <- function(version) {
    on_strict_driver(\(driver) ggml_sitrep(), variables = c(GGMLR_DRIVER_MOLTENVK = version))
  }
  expect_match(report_on("10211")$why, "lacks MoltenVK 1.3")
  expect_identical(nrow(report_on("10300")$gpus), 1L)
})

# A software GPU is taken to do 2.5e9 multiply-adds a second, and a submit holds 0.1 seconds.
test_that("a card starts on a chain of ops before anything is read", {
  seen <- on_cards("d", function(driver) {
    ag_device("gpu")
    x <- ag_tensor(1:4)
    submits_for <- function(step) {
      as.matrix(x)
      driver("take_journal", integer(256))
      y <- Reduce(step, 1:20, x)
      c(sum(driver("take_journal", integer(256)) > 0L), as.double(y))
    }
    list(chain = submits_for(\(y, turn) y + x), apart = submits_for(\(y, turn) x + x))
  })
  expect_identical(seen, list(chain = c(1, 21 * 1:4), apart = c(0, 2 * 1:4)))
})

test_that("any one long op is spread over submits, and gives what the CPU does", {
  seen <- on_strict_driver(function(driver) {
    set.seed(1)
    x <- stats::runif(4e5, 1, 2)
    a <- crossprod(matrix(stats::rnorm(130^2), 130)) / 130 + diag(130)
    cases <- list(
      list(\(x) lgamma(x + 2), x), list(\(x) order(x), as.double(sample(4e5))),
      list(\(a) chol(a), a), list(\(a) solve(a, a[, 1:40] + 1), a),
      list(\(a) determinant(a)$modulus, a[130:1, ])
    )
    ag_device("gpu")
    vapply(cases, FUN.VALUE = c(submits = 0, error = 0), function(case) {
      compiled <- ag_jit(case[[1L]])
      compiled(case[[2L]])
      driver("take_journal", integer(256))
      found <- compiled(case[[2L]])
      wanted <- case[[1L]](case[[2L]])
      c(sum(driver("take_journal", integer(256)) > 0L), max(abs(found - wanted)) / max(abs(wanted)))
    })
  })
  expect_gt(min(seen["submits", ]), 1)
  expect_lt(max(seen["error", ]), 1e-4)
})

test_that("long work is spread over submits, and gives the same", {
  seen <- on_strict_driver(function(driver) {
    set.seed(1)
    a <- matrix(rnorm(300^2) / 17, 300)
    large <- matrix(rnorm(700^2), 700)
    ag_device("gpu")
    x <- ag_tensor(a)
    powers <- function(y) Reduce(\(y, turn) ag_matmul(x, y), 1:20, y)
    captured <- ag_capture(powers, params = list(x))
    captured(a)
    plain <- Reduce(\(y, turn) a %*% y, 1:20, a)
    part <- large[1:300, 1:300]
    cases <- list(
      short = list(\() ag_matmul(x, x), a %*% a), eager = list(\() powers(x), plain),
      replay = list(\() captured(a), plain),
      product = list(\() ggml_matmul(large, large, "gpu"), large %*% large),
      double = list(\() ggml_matmul_f64(part, part, "gpu"), part %*% part)
    )
    vapply(cases, FUN.VALUE = c(submits = 0, error = 0), function(case) {
      driver("take_journal", integer(256))
      error <- max(abs(as.matrix(case[[1L]]()) - case[[2L]])) / max(abs(case[[2L]]))
      c(sum(driver("take_journal", integer(256)) > 0L), error)
    })
  })
  expect_identical(seen["submits", "short"], 1)
  multiply_adds <- c(20 * 300^3, 20 * 300^3, 700^3, 16 * 300^3) # f64 counts 16 times
  expect_true(all(seen["submits", -1L] >= multiply_adds / 2.5e8))
  expect_lt(max(seen["error", ]), 1e-4)
})

test_on("gpu", "the pieces of a long column are joined, with ties and extreme values", {
  withr::local_seed(1)
  for (length in c(8320, 30011)) {
    x <- matrix(round(stats::rnorm(length * 7) * 4) / 4, length)
    x[c(5000, 8000), 1] <- 9
    x[length, 2] <- 200
    x[1:7000, 3] <- -Inf
    x[, 4] <- -Inf
    x[6000, 5] <- Inf
    x[7000, 6] <- NaN
    weights <- matrix(stats::rnorm(length * 7), length)
    results <- function(x, weights) {
      with_grad_tape({
        logs <- ag_log_softmax(x)
        loss <- sum(logs * weights)
      })
      list(
        position = ag_argmax(x, as_tensor = TRUE), largest = ag_max(x), logs = logs,
        slopes = ag_gradients(loss, x)
      )
    }
    ag_device("cpu")
    wanted <- lapply(results(ag_param(x), weights), as.matrix)
    ag_device("gpu")
    on_card <- ag_param(x)
    expect_all_close(results(on_card, weights), wanted)
    expect_all_close(ag_capture(\(w) results(on_card, w), list(on_card))(weights), wanted)
  }
})

test_on("gpu", "a column of nine million elements has a maximum and a softmax", {
  x <- replace(numeric(9e6), 8765432, 16)
  expect_identical(ag_argmax(ag_tensor(x)), 8765431L)
  expect_close(ag_max(ag_log_softmax(ag_tensor(x))), 16 - log(sum(exp(x))))
})
