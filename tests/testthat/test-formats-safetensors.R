# Element [i, j, k] of NumPy's arange(24).reshape(2, 3, 4).
counting <- outer(outer(c(0L, 12L), c(0L, 4L, 8L), "+"), 0:3, "+")

test_that("the safetensors library's file is read, indexed as it was there", {
  signed <- counting - 12L
  expected <- list(
    float64 = signed + 0, float32 = signed + 0, float16 = signed + 0, int64 = signed + 0,
    int32 = signed, int16 = signed, int8 = signed, uint64 = counting + 0, uint32 = counting + 0,
    uint16 = counting, uint8 = counting, bool = array(c(TRUE, FALSE, TRUE)), scalar = 2.5,
    empty = matrix(0, 0, 3), least = array(-2^31)
  )
  tensors <- safetensors_load(fixture("types.safetensors"))
  expect_mapequal(tensors, expected)
  expect_identical(tensors[names(expected)], expected)
  expect_identical(attr(tensors, "metadata"), c(note = "caf\u00e9 \"\\\n\U0001f600"))
  expect_identical(
    safetensors_load(fixture("torch-results.safetensors"), "bf16"),
    list(bf16 = array(c(1.5, -2^-7, 256)))
  )
  expect_refusal(safetensors_load(fixture("types.safetensors"), "absent"), "not found")
})

test_that("what is saved is loaded", {
  path <- withr::local_tempfile()
  tensors <- list(flag = array(TRUE), whole = counting, none = matrix(0, 2, 0), one = pi)
  tensors[["a \"b\"\\\n\u00e9"]] <- matrix(c(NaN, Inf, 1 / 3, NA), 2)
  metadata <- c(format = "pt", "\"" = "\t\U0001f600", empty = "")
  expect_identical(expect_invisible(safetensors_save(tensors, path, "f64", metadata)), path)
  expect_identical(safetensors_load(path), structure(tensors, metadata = metadata))

  for (dtype in setdiff(.Call(ffi_element_names), "bool")) {
    safetensors_save(list(x = counting), path, c(x = dtype))
    expect_close(safetensors_load(path)$x, counting, 0, dtype)
  }
  others <- list(a = ag_tensor(diag(2)), b = data.frame(1:2, 3:4), c = c(1, 1 / 3))
  safetensors_save(others, path, "f16")
  expect_identical(
    safetensors_load(path),
    list(a = diag(2), b = matrix(1:4 + 0, 2), c = array(c(1, 1365 / 4096)))
  )
  expect_length(safetensors_load(safetensors_save(list(), path)), 0L)
})

test_that("the bytes written are the format's, with every tensor aligned", {
  path <- safetensors_save(list(b = TRUE, m = matrix(1:4, 2)), withr::local_tempfile())
  header <- paste0(
    "{'b':{'dtype':'BOOL','shape':[],'data_offsets':[16,17]},",
    "'m':{'dtype':'I32','shape':[2,2],'data_offsets':[0,16]}}"
  )
  expect_identical(bytes_of_file(path), safetensors_bytes(header, c(u32(1, 3, 2, 4), as.raw(1))))
})

test_that("paths may have spaces, a tilde and other letters", {
  folder <- withr::local_tempdir(pattern = if (l10n_info()$`UTF-8`) "d\u00e9 j\u00e0" else "a b")
  file.copy(fixture("types.gguf"), folder)
  sizes <- in_new_process(variables = c(HOME = folder, R_USER = folder), \() {
    path <- safetensors_save(list(x = 1:3), "~/my weights")
    c(length(safetensors_load(path)$x), gguf_load("~/types.gguf")$n_kv)
  })
  expect_identical(sizes, c(3L, 19L))
  expect_named(safetensors_load(file.path(folder, "my weights")), "x")
})

test_that("what cannot be stored is refused, and the old file stays", {
  path <- safetensors_save(list(old = 1), withr::local_tempfile())
  save <- function(x, ...) safetensors_save(list(x = x), path, ...)
  expect_refusal(save(128, "i8"), "\"x\"", "i8 cannot hold the value 128")
  expect_refusal(save(0.5, "u64"), "cannot hold")
  expect_refusal(save(1e5, "f16"), "f16 cannot hold")
  expect_refusal(save(NA), "bool cannot hold NA")
  expect_refusal(save("a"), "x must be a numeric array")
  expect_refusal(save(factor("a")), "factor")
  expect_refusal(save(1, "f8"), "dtype must be")
  expect_refusal(save(1, c(y = "f16")), "\"y\"")
  expect_refusal(save(1, metadata = list(epoch = 3)), "metadata must be strings")
  expect_refusal(safetensors_save(list(a = 1, a = 2), path), "distinct names")
  expect_refusal(safetensors_save(list(`__metadata__` = 1), path), "__metadata__")
  expect_refusal(safetensors_save(list(), file.path(path, "below")), class = "ggmlR_error_file")
  expect_identical(safetensors_load(path), list(old = 1))
})

test_that("a bad file is refused with its cause", {
  entry <- function(name = "t", dtype = "F32", shape = "", offsets = "0,4") {
    sprintf("'%s':{'dtype':'%s','shape':[%s],'data_offsets':[%s]}", name, dtype, shape, offsets)
  }
  file <- function(..., bytes = 4) safetensors_bytes(sprintf("{%s}", toString(c(...))), raw(bytes))
  cases <- list(
    "not a safetensors file" = raw(),
    "cut short" = u64(2^63, 0),
    "cut short" = file(entry(), bytes = 3),
    "belongs to no tensor" = file(entry(), bytes = 5),
    "overlap" = file(entry("a"), entry("b")),
    "overlap" = file(entry("a"), entry("b", offsets = "2,6"), bytes = 8),
    "two entries are named" = file(entry("a"), entry("\\u0061", offsets = "4,8"), bytes = 8),
    "\"F4\", which cannot be read" = file(entry(dtype = "F4")),
    "do not fit its shape" = file(entry(dtype = "F8_E4M3")),
    "do not fit its shape" = file(entry(shape = "2")),
    "bad data_offsets" = file(entry(offsets = "4,0")),
    "a whole number" = file(entry(shape = "-1")),
    "a smaller number" = file(entry(shape = strrep("9", 30))),
    "more than 8 numbers" = file(entry(shape = toString(rep(1, 9)))),
    "2^48 elements" = file(entry(shape = "1073741824,1073741824,16", offsets = "0,0"), bytes = 0),
    "an escaped character" = file(entry("\\u0000")),
    "an escaped character" = file(entry("\\ud800")),
    "lacks a dtype" = file("'t':{}"),
    "unknown or repeated" = file("'t':{'shape':[],'shape':[]}"),
    "expected a string at byte 21" = file(paste0("'__metadata__':{'a':", strrep("[", 1e5))),
    "two metadata" = file(rep("'__metadata__':null", 2)),
    "expected the end" = safetensors_bytes("{} x", raw())
  )
  for (i in seq_along(cases)) {
    path <- file_with(cases[[i]])
    expect_refusal(safetensors_load(path), path, names(cases)[i], class = "ggmlR_error_file")
  }
  sound <- file("'__metadata__' : null", entry("\\ud83d\\uDE00\\u00e9\\u20ac\\/"))
  expect_named(safetensors_load(file_with(sound)), "\U0001f600\u00e9\u20ac/")
})

test_that("a dtype that names no type is refused", {
  for (dtype in list(character(), NULL, NA_character_)) {
    expect_refusal(safetensors_save(list(a = 1), tempfile(), dtype), "dtype must be among")
  }
})
