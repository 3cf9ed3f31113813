build <- function() ag_sequential(ag_linear(3, 4, "tanh"), ag_sequential(ag_linear(4, 2)))
environment(build) <- globalenv()

local_model_file <- function(model, ..., envir = parent.frame()) {
  ag_save_model(model, withr::local_tempfile(.local_envir = envir), ...)
}

dtypes_of <- function(model) unname(ag_state_dict(model)$param_dtypes)

test_on(all_devices, "a loaded model computes what the saved one did, in eval mode", {
  net <- build()
  x <- draw()
  loaded <- expect_visible(ag_load_model(local_model_file(net, build)))
  expect_close(loaded$forward(x), net$forward(x), 0)
  expect_identical(c(loaded$training, loaded$layers[[2L]]$training), c(FALSE, FALSE))
  expect_true(net$training)
})

test_on("cpu", "the file is the stated list", {
  net <- build()
  path <- withr::local_tempfile()
  expect_identical(expect_invisible(ag_save_model(net, path)), path)
  saved <- readRDS(path)
  expect_s3_class(saved, "ggmlR_ag_state", exact = TRUE)
  expect_identical(unclass(saved)[-9L], c(
    list(format = "ggmlR.ag_state", version = 1L),
    ag_state_dict(net)[c("parameters", "param_dtypes", "buffers")],
    list(model_fn = NULL, ggmlR_version = utils::packageVersion("ggmlR"), R_version = getRversion())
  ))
  expect_s3_class(saved$created, "POSIXct")
  expect_prints(saved, "<ggmlR ag_state>\n  parameters: 4, with 26 values\n")
  expect_identical(ag_state_dict(ag_load_state_dict(build(), saved)), ag_state_dict(net))
})

test_on("cpu", "a lone ag_linear is saved, and a given model_fn outranks the stored one", {
  layer <- ag_linear(2, 3)
  loaded <- ag_load_model(local_model_file(layer, build), \() ag_linear(2, 3))
  expect_close(loaded$W, layer$W, 0)
})

test_on(real_devices, "dtypes are the given one, else the stored ones, else the model's", {
  net <- build()
  net$layers[[1L]]$b$dtype <- "bf16"
  path <- local_model_file(net, build)
  expect_identical(dtypes_of(ag_load_model(path, dtype = "f16")), rep("f16", 4))
  ag_dtype("f16")
  expect_identical(ag_state_dict(ag_load_model(path)), ag_state_dict(net))
  saveRDS(utils::modifyList(readRDS(path), list(param_dtypes = NULL)), path)
  expect_identical(dtypes_of(ag_load_model(path)), rep("f16", 4))
})

test_on(real_devices, "a model is built on the other device, and the current one is restored", {
  skip_without_gpu()
  net <- build()
  path <- local_model_file(net, build)
  before <- ag_device_name()
  other <- if (device == "gpu") "cpu" else "gpu"
  loaded <- ag_load_model(path, device = other)
  expect_close(loaded$forward(diag(3)), net$forward(diag(3)), 2e-5)
  expect_identical(loaded$layers[[1L]]$W$device, other)
  expect_error(ag_load_model(path, \() stop("broken"), device = other), "broken")
  expect_identical(ag_device_name(), before)
})

test_on("cpu", "bad models and files are refused", {
  path <- local_model_file(build())
  saved <- readRDS(path)
  expect_refusal(ag_save_model(list(a = 1), path), "ag_sequential")
  expect_refusal(ag_save_model(build(), path, model_fn = 1), "model_fn")
  expect_identical(readRDS(path), saved)
  expect_refusal(ag_load_model(path), "model_fn")
  expect_refusal(ag_load_model(path, \() 1), "model_fn")
  expect_refusal(ag_load_model(path, \() ag_linear(3, 4)), "parameter mismatch", "layer1_W")
  wider <- \() ag_sequential(ag_linear(3, 5), ag_sequential(ag_linear(5, 2)))
  expect_refusal(ag_load_model(path, wider), "shape mismatch")
  expect_refusal(ag_load_model(path, build, device = "tpu"), "should be one of")
  expect_refusal(ag_load_model(path, build, dtype = "f8"), "should be one of")

  saveRDS(utils::modifyList(saved, list(version = 2L)), path)
  expect_refusal(ag_load_model(path, build), "unsupported container version")
  for (other in list(1, datasets::iris, ag_state_dict(build()))) {
    saveRDS(other, path)
    expect_refusal(ag_load_model(path, build), "container")
  }
  unlink(path)
  expect_refusal(ag_load_model(path, build), "cannot read")
})

test_on(real_devices, "files of the CRAN package open, and give the values that they gave there", {
  net <- ag_load_model(test_path("fixtures", "model-0.8.8.1.rds"))
  expect_close(net$forward(matrix(1:3)), c(-0.537637204, 0.073437362), 2e-5)
  net <- ag_load_model(test_path("fixtures", "batch-norm-0.8.8.1.rds"))
  expect_close(net$forward(matrix(1:3)), c(-2.49535328, -0.562808486), 2e-5)
})

test_on("cpu", "every kind of layer survives a model file and saveRDS", {
  builders <- list(
    \() ag_dropout(0.5), \() ag_layer_norm(4), \() ag_rms_norm(4), \() ag_embedding(2, 3),
    \() ag_multihead_attention(4, 2), \() ag_conv2d_layer(1, 2, 1, c(2, 2)),
    \() ag_lstm_cell(4, 2), \() ag_gru(4, 2)
  )
  for (builder in builders) {
    layer <- ag_eval(randomized(builder()))
    run <- function(layer) {
      if (inherits(layer, "ag_gru")) layer <- layer$cell
      y <- layer$forward(diag(4))
      if (is.list(y)) y$h else y
    }
    expect_close(run(ag_load_model(local_model_file(layer), builder)), run(layer), 0)
    expect_close(run(unserialize(serialize(layer, NULL))), run(layer), 0)
  }
})
