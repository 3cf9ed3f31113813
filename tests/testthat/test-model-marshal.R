fitted_for_marshaling <- function(backend = "cpu") {
  quiet_fit(compiled(small_mlp(), backend = backend), samples(6, 3), samples(6, 2))
}

test_backends("a marshaled model is plain data, and predicts as before", {
  input <- ggml_input(3)
  models <- list(
    sequential = fitted_for_marshaling(backend),
    functional = with_random_weights(
      compiled(ggml_model(input, ggml_layer_dense(input, 2)), backend = backend)
    )
  )
  x <- samples(4, 3)
  for (api in names(models)) {
    packed <- ggml_marshal_model(models[[api]])
    expect_named(packed, c(
      "format", "version", "api", "backend", "ggmlR_version", "R_version", "created", "sha256",
      "payload"
    ))
    expect_identical(unclass(packed)[1:4], list(
      format = "ggmlR.marshal", version = 1L, api = api,
      backend = if (backend == "cpu") "cpu" else "gpu"
    ))
    expect_prints(packed, paste0("<ggmlR marshaled model>\n  api:           ", api))
    expect_no_draw(restored <- ggml_unmarshal_model(unserialize(serialize(packed, NULL))))
    expect_identical(ggml_model_backend(restored), backend)
    expect_identical(ggml_predict(restored, x), ggml_predict(models[[api]], x))
    expect_identical(ggml_model_backend(ggml_unmarshal_model(packed, "cpu")), "cpu")
  }
})

test_that("the containers of each release, and the CRAN package's, still open", {
  for (version in c("0.8.8.1", "0.9.0")) {
    case <- readRDS(test_path("fixtures", sprintf("marshaled-%s.rds", version)))
    model <- suppressMessages(ggml_unmarshal_model(case$container))
    expect_near(ggml_predict(model, case$x), case$prediction, 1e-3)
  }
})

test_seeded("a model from a GPU opens on the CPU where there is none, unless a GPU is asked for", {
  model <- fitted_for_marshaling()
  x <- samples(4, 3)
  packed <- replace(ggml_marshal_model(model), "backend", "gpu")
  there <- in_new_process(packed, x, variables = no_driver(), fn = function(packed, x) {
    list(
      warning = tryCatch(ggml_unmarshal_model(packed), warning = class),
      prediction = ggml_predict(suppressWarnings(ggml_unmarshal_model(packed)), x),
      error = tryCatch(ggml_unmarshal_model(packed, "gpu"), error = class)
    )
  })
  expect_identical(there$warning[1L], "ggmlR_warning_no_gpu")
  expect_identical(there$prediction, ggml_predict(model, x))
  expect_identical(there$error[1L], "ggmlR_error_device")
})

test_seeded("what is not a whole container of a known version is refused", {
  expect_refusal(ggml_marshal_model(ag_linear(1, 1)), "unsupported model class")
  expect_refusal(ggml_marshal_model(small_mlp()), "must be compiled")
  packed <- ggml_marshal_model(fitted_for_marshaling())
  unpack <- \(...) ggml_unmarshal_model(replace(packed, ...names(), list(...)))
  expect_refusal(ggml_unmarshal_model(packed$payload), "not a ggmlR marshaled container")
  expect_refusal(ggml_unmarshal_model(packed, "tpu"), "Unknown backend")
  expect_refusal(unpack(format = "other"), "not a ggmlR marshaled container")
  expect_refusal(unpack(version = 2L), "unsupported container version 2", "newer")
  expect_refusal(unpack(payload = raw()), "empty or not raw")
  expect_refusal(unpack(payload = "text"), "empty or not raw")

  size <- length(packed$payload)
  damaged <- c(
    lapply(c(1L, 12L, size %/% 2L, size - 8L, size - 1L), utils::head, x = packed$payload),
    list(replace(packed$payload, size %/% 2L, !packed$payload[size %/% 2L]))
  )
  for (payload in damaged) {
    expect_refusal(
      unpack(payload = payload, sha256 = NA), "truncated or damaged",
      class = "ggmlR_error_file"
    )
  }
  expect_identical(flat_weights(unpack(sha256 = NA)), flat_weights(ggml_unmarshal_model(packed)))
  has_digest <- requireNamespace("digest", quietly = TRUE)
  expect_identical(is.na(packed$sha256), !has_digest)
  expect_refusal(unpack(payload = damaged[[3L]]), c(if (has_digest) "checksum mismatch", "damaged"))
})
