# tools/checkpoint-fixtures.py has PyTorch write these files.
checkpoint <- function(name) fixture(file.path("checkpoints", name))

tied_network <- function(first = ag_linear(3, 3), last = first) {
  ag_sequential(first, list(forward = tanh), last)
}

# A copy of a checkpoint in which the bytes `old` have become `new`.
edited <- function(path, old, new, envir = parent.frame()) {
  bytes <- bytes_of_file(path)
  as_bytes <- \(x) if (is.character(x)) charToRaw(x) else as.raw(x)
  for (at in grepRaw(as_bytes(old), bytes, fixed = TRUE, all = TRUE)) {
    bytes[at + seq_along(as_bytes(new)) - 1L] <- as_bytes(new)
  }
  file_with(bytes, envir)
}

test_that("every type and stride is read, with the axes reversed", {
  counting <- array(0:23, 4:2)
  expected <- list(
    bool = counting > 0L, float64 = counting + 0, float32 = counting + 0, float16 = counting + 0,
    bfloat16 = counting + 0, int64 = counting, int32 = counting, int16 = counting, int8 = counting,
    uint8 = counting, uint16 = counting, large = c(2^40, -1), scalar = 2.5, empty = matrix(0, 3, 0),
    permuted = aperm(counting, c(2, 3, 1)) + 0, sliced = counting[c(2, 4), , 2] + 0,
    repeated = matrix(0:3 + 0, 4, 2), filled = matrix(7, 2, 2), parameter = diag(2),
    marked = c(1, 1), float8 = c(0.5, -448)
  )
  path <- checkpoint("types.pt")
  loaded <- pth_load(path, names(expected))
  expect_identical(unclass(loaded), structure(expected, file = normalizePath(path)))
  expect_refusal(pth_load(path), "\"complex\" has an unsupported storage", "ComplexFloat")
  expect_refusal(pth_load(path, "sparse"), "unsupported storage", "sparse_tensor")
  expect_refusal(pth_load(path, "negated"), "unsupported storage", "negated")
  expect_refusal(pth_load(path, "absent"), "no such tensor", "absent")

  listed <- pth_catalogue(path)
  expect_identical(attr(listed, "file"), normalizePath(path))
  listed <- listed[match(c("float16", "scalar", "complex"), listed$name), ]
  expect_identical(as.list(listed[-6L]), list(
    name = c("float16", "scalar", "complex"), shape = c("2 x 3 x 4", "scalar", "1"),
    dtype = c("f16", "f32", NA), n = c(24, 1, 1), bytes = c(48, 4, NA)
  ))
  expect_identical(listed$entry[1L], "types/data/2")
})

test_on(real_devices, "a training checkpoint goes into layers, and nothing in it is run", {
  for (path in checkpoint(c("training-2.pt", "training-5.pt"))) {
    expected <- pth_load(path)
    expect_named(expected, "output")
    for (state in list(path, pth_load(path, key = "model_state_dict"))) {
      net <- ag_load_torch_state(tied_network(), state)
      expect_close(net$forward(1:3), expected$output, 1e-6)
    }
  }
  expect_false(file.exists("made-by-a-pickle"))

  # The shape of a square weight would not show that its axes were taken the wrong way round.
  part <- stats::setNames(state[c("0.weight", "0.bias")], c("weight", "bias"))
  expect_close(ag_load_torch_state(ag_linear(3, 3), part)$W, t(part$weight), 1e-6)
  converted <- safetensors_load(safetensors_save(part, withr::local_tempfile()))
  expect_identical(converted$weight, t(part$weight))
})

test_that("the state dict is looked for, or chosen by its key", {
  without_output <- edited(checkpoint("nested.pt"), c(8, 0, 0, 0, charToRaw("networks")), c(
    5, 0, 0, 0, charToRaw("model"), charToRaw("(N1")
  ))
  expect_refusal(pth_load(without_output), "no tensors found", "\"model\"")
  flat <- pth_load(system.file("extdata", "linear.pt", package = "ggmlR"))
  expect_identical(pth_load(checkpoint("nested.pt"), key = c("networks", "actor"))[1:2], flat[1:2])
  expect_refusal(pth_load(checkpoint("nested.pt"), key = "actor"), "key must be", "\"networks\"")
  expect_refusal(pth_load(checkpoint("module.pt")), "no tensors found", "state_dict()")
  expect_refusal(ag_load_torch_state(ag_linear(3, 2), c(flat)), "shape mismatch", "aperm()")
  no_tensor_on_top <- edited(checkpoint("training-2.pt"), c(6, 0, 0, 0, charToRaw("output")), c(
    6, 0, 0, 0, 255
  ))
  expect_named(pth_load(no_tensor_on_top), c("0.weight", "0.bias", "2.weight", "2.bias"))
})

test_that("a bad checkpoint is refused with its cause", {
  path <- system.file("extdata", "linear.pt", package = "ggmlR")
  shape <- c(charToRaw("K"), 2, charToRaw("K"), 3, 0x86) # of the weight
  cases <- list(
    "No such file|cannot find" = tempfile(),
    "no data.pkl.*before PyTorch 1.6" = checkpoint("legacy.pt"),
    "unzip.*data.pth" = edited(path, "data.pkl", "data.pth"),
    "no data.pkl" = checkpoint("tied.safetensors"),
    "cut short" = file_with(bytes_of_file(path)[1:1000]),
    "big-endian" = edited(path, "little", "big"),
    "unsupported pickle opcode 0x69" = edited(path, "ccollections", "i"),
    "past the end" = edited(path, shape, replace(shape, 2L, 3)),
    "bad offset, shape or stride" = edited(path, shape, "NN(1"),
    "has no data" = edited(path, "data/0", "data/x")
  )
  for (cause in names(cases)) {
    expect_error(pth_load(cases[[cause]]), cause, class = "ggmlR_error_file")
  }
  expect_identical(pth_load(edited(path, "linear/", "12:30h/"))[1:2], pth_load(path)[1:2])
})

test_that("many small entries are copied out in one pass, if their names are plain", {
  sized <- \(bytes) list(bytes = rep(bytes, 3000))
  expect_true(is_quicker_unpacked(sized(64), 3000L))
  expect_false(is_quicker_unpacked(sized(64), 2L) || is_quicker_unpacked(sized(1e7), 3000L))
  packed <- open_checkpoint(checkpoint("types.pt"))
  unpacked <- unpacked_into(packed, withr::local_tempfile())
  expect_length(unpacked$files, length(packed$bytes))
  entries <- \(x) lapply(names(packed$bytes), entry_bytes, checkpoint = x)
  expect_identical(entries(unpacked), entries(packed))
  for (name in c("data/1", "data/\\")) {
    odd <- open_checkpoint(edited(checkpoint("types.pt"), "data/0", name))
    expect_null(unpacked_into(odd, withr::local_tempfile())$files)
  }
})

test_that("a changed byte gives tensors or a classed error", {
  withr::local_seed(1)
  bytes <- bytes_of_file(system.file("extdata", "linear.pt", package = "ggmlR"))
  path <- withr::local_tempfile()
  outcomes <- vapply(seq_len(if (is_long_run()) 20000 else 200), FUN.VALUE = "", function(i) {
    at <- sample.int(if (i %% 2L == 0L) 400L else length(bytes), 1L) # the pickle comes first
    writeBin(replace(bytes, at, as.raw(sample(0:255, 1L))), path)
    tryCatch(typeof(pth_load(path)), ggmlR_error = \(error) "refused", warning = conditionMessage)
  })
  expect_setequal(outcomes, c("list", "refused"))
})

test_that("the pickle parser keeps to its limits", {
  refusal <- \(...) .Call(ffi_read_pickle, as.raw(c(...)))
  expect_match(refusal(rep(charToRaw("N0"), 2^22), charToRaw("N.")), "more than 2^23", fixed = TRUE)
  expect_match(refusal(0x8d, rep(255, 8)), "cut short")
  expect_match(refusal(charToRaw("Nr"), 255, 255, 255, 127), "gap in its memo")
  expect_match(refusal(charToRaw("h"), 0), "not remembered")
  expect_match(refusal(charToRaw("N("), 0x85), "not there")
  expect_match(refusal(charToRaw("Nt")), "lacks a mark")
  expect_length(refusal(charToRaw("N"), rep(0x85, 1e5), charToRaw("."))$kinds, 1e5 + 1)
})

test_that("tied weights need one name, in the file or in the model", {
  path <- checkpoint("tied.safetensors")
  expected <- pth_load(checkpoint("training-2.pt"))$output
  apart <- ag_load_torch_state(tied_network(last = ag_linear(3, 3)), path)
  expect_close(apart$forward(1:3), expected, 1e-6)
  state <- safetensors_load(path, c("0.weight", "2.bias"))
  expect_close(ag_load_torch_state(tied_network(), state[1:2])$forward(1:3), expected, 1e-6)
  expect_refusal(ag_load_torch_state(apart, state[1:2]), "only the model has {2.weight}")
  expect_warning(
    ag_load_torch_state(tied_network(), c(state, list(`2.weight` = diag(3)))),
    "0.weight and 2.weight are one weight", class = "ggmlR_warning_tied"
  )
})

test_that("float8 is read as PyTorch widens it, beside a tensor that cannot be read", {
  path <- checkpoint("float8.safetensors")
  expect_warning(tensors <- safetensors_load(path), "\"complex\".*\"C64\".*1 of 11")
  for (name in c("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")) {
    expect_close(tensors[[name]] * 2^127, tensors[[paste0(name, ".widened")]] * 2^127, 0, name)
  }
  expect_silent(safetensors_load(path, "e5m2"))
  expect_refusal(safetensors_load(path, c("e5m2", "complex")), "C64", class = "ggmlR_error_file")
})

test_that("a model in shards is read through its index", {
  folder <- withr::local_tempdir()
  index <- function(...) {
    path <- file.path(folder, "model.index.json")
    text <- paste("{'metadata': {'note': '{'}, 'weight_map': {", ..., "}}")
    writeLines(gsub("'", "\"", text), path)
    path
  }
  safetensors_save(list(bias = c(1, 2)), file.path(folder, "b"))
  safetensors_save(list(weight = diag(1, 2, 3), `}` = 1), file.path(folder, "w"))
  file.copy(system.file("extdata", "linear.pt", package = "ggmlR"), folder)
  path <- index("'weight': 'w', 'bias': 'b', '\\u007d': 'w', 'lost}': 'absent'")
  expect_identical(safetensors_load(path, c("}", "bias")), list(`}` = 1, bias = array(c(1, 2))))
  expect_refusal(safetensors_load(path), "absent", class = "ggmlR_error_file")
  layer <- ag_load_torch_state(ag_linear(3, 2), index("'weight': 'w', 'bias': 'b'"))
  expect_close(layer$forward(1:3), c(2, 4))

  path <- index("'bias': 'linear.pt', 'weight': 'linear.pt'")
  expect_named(pth_load(path), c("bias", "weight"))
  expect_close(ag_load_torch_state(layer, path)$W, t(pth_load(path)$weight))
  expect_refusal(safetensors_load(index("'bias': '../b'")), "not in its folder")
  expect_refusal(safetensors_load(index("'bias': 1")), "expected a string")
  writeLines("{}", path)
  expect_refusal(safetensors_load(path), "no weight_map")
})
