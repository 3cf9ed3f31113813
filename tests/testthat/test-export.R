c_compiler <- system2(file.path(R.home("bin"), "R"), c("CMD", "config", "CC"), stdout = TRUE)

# Compiles the files as strict C99, with a program that makes the calls shown in their comments. It
# reads all their inputs and writes all their outputs, in order.
run_c <- function(paths, inputs, edit = identity) {
  folder <- withr::local_tempdir()
  calls <- lapply(paths, function(path) {
    usage <- sub("^ [*]", "", grep("^ [*]   ", readLines(path), value = TRUE))
    moves <- function(prefix, template) {
      arrays <- regmatches(usage, regexpr(sprintf("(?<=float )%s\\w*", prefix), usage, perl = TRUE))
      sprintf(template, arrays, arrays)
    }
    c(
      "{", utils::head(usage, -1L), moves("in_", "if (!fread(%s, sizeof %s, 1, from)) return 1;"),
      edit(utils::tail(usage, 1L)), moves("out_", "fwrite(%s, sizeof %s, 1, to);"), "}"
    )
  })
  files <- file.path(folder, c("main.c", "main", "in", "out"))
  includes <- c(sprintf("#include \"%s\"", paths), "#include <stdio.h>")
  start <- c(
    "int main(int count, char **names) {",
    "FILE *from = fopen(names[count - 2], \"rb\"), *to = fopen(names[count - 1], \"wb\");"
  )
  writeLines(c(includes, start, unlist(calls), "}"), files[1L])
  writeBin(as.double(inputs), files[3L], size = 4L)
  flags <- "-std=c99 -pedantic -Wall -Wextra -Wshadow -Werror"
  command <- paste(c_compiler, flags, shQuote(files[1L]), "-lm -o", shQuote(files[2L]))
  stopifnot(system(command) == 0L)
  stopifnot(system2(files[2L], shQuote(files[3:4])) == 0L)
  readBin(files[4L], "double", 1e5, size = 4L)
}

cases <- withr::with_seed(1, muffled(c("untrained", "pairing"), export_cases()))

test_on("cpu", "the C compiles without a warning and gives the engine's results", {
  grid <- expand.grid(name = names(cases), batch = c(1, 3), stringsAsFactors = FALSE)
  runs <- Map(function(case, name, batch) {
    x <- case$inputs(batch)
    path <- ag_export_c(case$model, tempfile(fileext = ".c"), x, paste0(name, batch))
    list(path = path, inputs = row_major(case$rows(x)), expected = row_major(case$expected(x)))
  }, cases[grid$name], grid$name, grid$batch)
  field <- \(name) lapply(runs, `[[`, name)
  results <- run_c(unlist(field("path")), unlist(field("inputs")))
  results <- split(results, rep(seq_along(runs), lengths(field("expected"))))
  for (i in seq_along(runs)) expect_close(results[[i]], runs[[i]]$expected, 2e-5, grid$name[i])
})

test_on("cpu", "the ONNX file gives the engine's results at another batch size", {
  for (name in names(cases)) {
    case <- cases[[name]]
    model <- onnx_load(onnx_export(case$model, tempfile(), case$inputs(2)), "cpu")
    x <- case$inputs(3)
    inputs <- lapply(case$rows(x), \(rows) row_major(list(rows)))
    results <- onnx_run(model, stats::setNames(inputs, names(onnx_inputs(model))))
    expect_close(unlist(results), row_major(case$expected(x)), 2e-5, name)
  }
})

test_on("cpu", "a ggml_mlp() is exported with its preprocessing, and its users' text stays text", {
  data <- data.frame(
    y = rnorm(40, 1000, 100), class = gl(2, 1, 40), size = c(NA, rnorm(39, 50)), same = 1,
    kind = c("*/ a", "b??/", "\u00e9\nc", NA), day = as.Date("2020-01-01") + 1:40
  )
  model <- ggml_mlp(
    cbind(y, class) ~ ., data,
    hidden_layers = 4, members = 2, epochs = 3, learning_rate = 0.1
  )
  new <- transform(data[1:5, ], kind = c(kind[-5L], "unseen"), day = c(day[-5L], NA))
  inputs <- muffled("levels", predict(model, new, "inputs"))
  expected <- unlist(lapply(muffled("levels", predict(model, new, "response")), t))
  path <- muffled("levels", ag_export_c(model, tempfile(fileext = ".c"), new))
  expect_close(run_c(path, t(inputs)), expected, 1e-4)
  expect_true(" * - 1: \"%2A/ a\"" %in% readLines(path))
  imported <- onnx_load(onnx_export(model, tempfile()), "cpu")
  expect_close(unlist(onnx_run(imported, list(input = c(t(inputs))))), expected, 1e-4)
})

test_on("cpu", "ONNX keeps names as they are, and the axes of a model's input", {
  local_utf8()
  odd <- c("a \"name\"\n\u00e9", "v0", "v_1")
  fn <- \(...) stats::setNames(list(..1 + ..2, -..1, ..2), odd)
  inputs <- stats::setNames(list(1, 2), odd[1:2])
  results <- onnx_run(onnx_load(onnx_export(fn, tempfile(), inputs), "cpu"), inputs)
  expect_identical(results, stats::setNames(list(3, -1, 2), paste0(odd, c("_out", "_out", ""))))
  image <- onnx_load(onnx_export(cases$keras_average$model, tempfile()), "cpu")
  expect_identical(onnx_inputs(image), list(input = c(-1L, 7L, 6L, 2L)))
})

test_on("cpu", "a recurrent state can be updated in place", {
  cell <- ag_gru_cell(2, 3, "torch")
  x <- c(0.5, -1)
  path <- ag_export_c(cell, tempfile(), list(x = x, state = list(h = numeric(3))))
  in_place <- \(call) rep(sub("in_state_h", "out_h", call), 3L)
  expected <- ag_tensor(numeric(3))
  for (step in 1:3) expected <- cell$forward(x, list(h = expected))$h
  expect_close(run_c(path, c(x, 0, 0, 0), in_place), c(as.matrix(expected)), 2e-6)
})

test_on("cpu", "odd names, weights and indices do no harm in C", {
  local_utf8()
  odd <- c("x*/ #error \"\n\\", "x??/ _error_", "\u00e9", "\u00e8", "int")
  weights <- c(NaN, Inf, -Inf, 1e300, 1e-300, 1e-40, -0.1)
  table <- ag_embedding(3, 1)
  fn <- \(...) stats::setNames(list(..1 * weights, table$forward(..2)), odd[1:2])
  inputs <- stats::setNames(list(1, c(-5, 1e30, NaN), 1, 1, 1), odd)
  path <- ag_export_c(fn, tempfile(), inputs, "exp")
  expected <- c(NaN, Inf, -Inf, Inf, 0, 1e-40, -0.1, table$weight$data[c(1, 3, 1)])
  expect_close(run_c(path, unlist(inputs)), expected, 1e-7)
  for (name in list("a b", "1a", "_a", "a\n", "f(){}", "\u00e9", NA_character_, c("a", "b"), 1)) {
    expect_refusal(ag_export_c(fn, path, inputs, name), "name must be a C name")
  }
})

test_on(all_devices, "exporting leaves everything as it was", {
  ag_dtype(if (device == "graph") "f16" else "f32")
  inner <- ag_dropout(0.5)
  net <- ag_sequential(ag_linear(2, 2), ag_sequential(inner), ag_eval(ag_batch_norm(2)))
  buffer <- ag_buffer(2, 3)
  ag_buffer_write(buffer, matrix(1:6 / 10, 2), 0)
  lookup <- \(x) net$layers[[1L]]$forward(ag_get_rows(buffer, x))
  captured <- ag_capture(lookup, list(buffer))
  captured(x = 1)
  state <- function() {
    list(
      lapply(net$parameters(), \(p) list(p$data, p$device, p$dtype)), ag_buffer_read(buffer),
      net$training, inner$training, net$layers[[3L]]$training, modes(), .Random.seed,
      recording_costs(environment(captured))
    )
  }
  before <- state()
  onnx_export(net, tempfile(), c(1, 2))
  path <- ag_export_c(captured, tempfile(), list(x = 1))
  expect_refusal(onnx_export(net, tempfile(), 1:3), "inner sizes differ")
  expect_identical(state(), before)
  expect_close(run_c(path, 2), c(captured(x = 2)), 2e-3)
})

test_on("fast", "what cannot be exported is refused, and the file is kept", {
  path <- withr::local_tempfile(lines = "kept")
  weight <- ag_param(1)
  optimizer <- optimizer_sgd(list(weight))
  backward(with_grad_tape(weight * 3))
  buffer <- ag_buffer(1, 2)
  normalized <- ag_batch_norm(1)
  refusals <- list(
    "draws random numbers" = ag_dropout(0.5)$forward,
    "draws random numbers" = \(x) x * stats::runif(1),
    "draws random numbers" = \(x) x + ag_rand(ag_key(), "normal", c(1, 1)),
    "writes to a tensor" = \(x) normalized$forward(cbind(x, x)),
    "writes to a tensor" = \(x) list(x, ag_set_rows(buffer, x, x))[[1L]],
    "training step" = ag_capture_step(\(x) x * weight, optimizer = optimizer),
    "that trains" = \(x) backward(with_grad_tape(x * weight)),
    "that trains" = \(x) optimizer$step(),
    "that trains" = \(x) optimizer$zero_grad(),
    "reading a value" = \(x) x * as.double(x),
    "\"argsort\", which has no translation" = argsort_columns,
    "\"lgamma\", which has no translation" = lgamma,
    "result must be an ag_tensor" = \(x) list(x, 1),
    "result must be an ag_tensor" = \(x) NULL,
    "empty input or tensor" = \(x) x[0, ],
    "model must be a model" = "net",
    "must be compiled" = ggml_default_mlp(1, 2)
  )
  for (export in list(onnx_export, ag_export_c)) {
    for (i in seq_along(refusals)) {
      expect_no_draw(expect_refusal(export(refusals[[i]], path, 1), names(refusals)[i]))
    }
    expect_refusal(export(ag_relu, path), "inputs must be an example")
    expect_refusal(export(ag_relu, path, iris), "Species")
    expect_refusal(export(ag_add, path, list(a_b = 1, a = list(b = 1))), "must differ in name")
    expect_refusal(export(cases$keras_average$model, path, diag(2)), "inputs has shape")
    expect_refusal(export(ag_relu, file.path(path, "x"), 1), class = "ggmlR_error_file")
  }
  expect_identical(readLines(path), "kept")
  expect_close(c(weight$data, weight$grad), c(1, 3))
})

test_on("cpu", "the batch is dynamic only where every size computes the same", {
  wide <- draw(3, 2)
  dependent <- list(
    \(x) x + wide, \(x) x * sqrt(ncol(x)), \(x) x * t(seq_len(ncol(x))),
    \(x) if (ncol(x) == 1) x * 2 else x * 3, \(x) if (ncol(x) == 2) exp(x) else sin(x),
    \(x) ag_conv2d(t(x), matrix(2), in_shape = c(1, 1, ncol(x)), kernel_size = 1)
  )
  for (fn in dependent) {
    paths <- c(tempfile(), tempfile())
    expect_warning(onnx_export(fn, paths[1L], wide), "at 2", class = "ggmlR_warning_fixed_batch")
    onnx_export(fn, paths[2L], wide, dynamic = FALSE)
    expect_identical(readBin(paths[1L], "raw", 1e4), readBin(paths[2L], "raw", 1e4))
  }
})
