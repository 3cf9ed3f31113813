test_that("metadata has the types and the order of the file", {
  file <- gguf_load(fixture("types.gguf"))
  expect_identical(gguf_metadata(file), list(
    general.architecture = "test", general.alignment = 64, uint8 = 200L, int8 = -100L,
    uint16 = 60000L, int16 = -30000L, uint32 = 4e9, int32 = -2000000000L, float32 = 0.5,
    bool = TRUE, string = "caf\u00e9", uint64 = 2^53, int64 = -2^40, float64 = 0.1,
    strings = c("a", "", NA), floats = c(1.5, -2), ints = c(1L, -2L, 3L),
    bytes = "<array[3] of u8>", nested = "<array[2] of arr>"
  ))
  expect_identical(file[c("version", "n_kv")], list(version = 3L, n_kv = 19L))
  expect_length(gguf_tensor_names(file), file$n_tensors)
  expect_prints(file, "GGUF file: types.gguf\n  Version:  3\n  Tensors:  40\n  Metadata: 19")
})

test_that("every type is read exactly as the gguf library reads it", {
  file <- gguf_load_raw(bytes_of_file(fixture("types.gguf")))
  checked <- grep("[.]values$", gguf_tensor_names(file), value = TRUE)
  expect_length(checked, 13L)
  for (values in checked) {
    name <- sub(".values", "", values)
    expect_identical(gguf_tensor_data(file, name), gguf_tensor_data(file, values), label = name)
  }
  for (name in c("float64", "float32", "float16", "int8", "int16", "int32", "int64")) {
    expect_identical(gguf_tensor_data(file, name), array(-12:11 + 0, 4:2), label = name)
  }
  expect_identical(
    gguf_tensor_info(file, "Q4_K"),
    list(name = "Q4_K", shape = c(256L, 2L), type = "q4_K", size_bytes = 288)
  )
  expect_refusal(gguf_tensor_data(file, "IQ2_XXS"), "Unsupported tensor type iq2_xxs")
  expect_prints(file, "GGUF file: <memory>")

  block <- as.raw(c(126, 0:15 + 16 * 15:0))
  file <- gguf_load_raw(gguf_bytes(tensors = list(gguf_tensor_entry(32, 39)), data = block))
  levels <- c(0:4, 6, 8, 12) %o% c(1, -1) / 4
  expect_identical(gguf_tensor_data(file, "t"), array(c(levels, rev(levels))))
})

test_on(real_devices, "a tensor is ready for a product, and quantized if it can be", {
  file <- gguf_load(fixture("types.gguf"))
  dtypes <- c(Q8_0.rounded = "q8_0", Q4_0.rounded = "q4_0", Q5_1.rounded = "f32", source = "f32")
  x <- matrix(rnorm(128), 64)
  for (name in names(dtypes)) {
    weight <- gguf_tensor(file, name)
    expect_identical(weight$dtype, dtypes[[name]])
    expect_close(ag_matmul(weight, x), crossprod(gguf_tensor_data(file, name), x))
  }
  expect_refusal(gguf_tensor(file, "int8"), "3 axes")
  example <- gguf_load(system.file("extdata", "tiny.gguf", package = "ggmlR"))
  expect_close(gguf_tensor(example, "output.bias"), matrix(1:3))
})

test_that("a header can be read without its data", {
  bytes <- gguf_bytes(tensors = list(gguf_tensor_entry(c(5, 1, 7, 1))), data = raw())
  file <- gguf_load(file_with(bytes), meta_only = TRUE)
  expect_identical(gguf_tensor_ne(file, "t"), c(5L, 1L, 7L))
  expect_refusal(gguf_tensor_data(file, "t"), "meta_only")
  expect_refusal(gguf_load_raw(bytes), "Failed to load GGUF", "cut short")
})

test_that("a file that is freed, saved or overwritten is an error, not a crash", {
  path <- file_with(bytes_of_file(fixture("types.gguf")))
  file <- gguf_load(path)
  expect_refusal(gguf_tensor_data(file, "absent"), "\"absent\" was not found")
  expect_refusal(gguf_tensor_data(unserialize(serialize(file, NULL)), "source"), "already freed")
  writeBin(raw(1), path)
  expect_refusal(gguf_tensor_data(file, "source"), "has been changed", class = "ggmlR_error_file")
  expect_null(expect_invisible(gguf_free(file)))
  expect_null(gguf_free(file))
  expect_refusal(gguf_metadata(file), "already freed", class = "ggmlR_error_freed")
  expect_refusal(gguf_metadata(list()), "Expected a gguf object")
  expect_refusal(gguf_load_raw("GGUF"), "raw vector")
  expect_refusal(gguf_load(tempfile()), "Failed to load GGUF", "no such file")
  expect_refusal(gguf_load(tempdir()), "not a regular file")
})

test_that("a bad file is refused with its cause", {
  key <- function(..., name = "k") gguf_bytes(list(c(counted(name), ...)))
  tensor <- function(...) gguf_bytes(tensors = list(gguf_tensor_entry(...)))
  cases <- list(
    "does not start with" = raw(),
    "version is 1" = gguf_bytes(version = 1),
    "claims more than" = gguf_bytes(counts = c(2^62, 0)),
    "past the end" = key(u32(8), u64(2^63)),
    "past the end" = key(u32(9, 12), u64(2^61)),
    "past the end" = key(u32(9, 8), u64(2^40)),
    "unknown type 13" = key(u32(13)),
    "nested more than 8" = key(u32(9), rep(c(u32(9), u64(1)), 100)),
    "UTF-8" = key(u32(4, 1), name = as.raw(c(0xc0, 0x80))),
    "power of two" = key(u32(4, 0), name = "general.alignment"),
    "more than 8 axes" = tensor(rep(1, 9)),
    "size above" = tensor(2^31),
    "2^48 elements" = tensor(c(0, 2^30, 2^30)),
    "unknown type 4" = tensor(32, type = 4),
    "whole blocks" = tensor(c(16, 2), type = 8),
    "not aligned" = tensor(1, offset = 4),
    "cut short" = tensor(16, offset = 2^64 - 2^12),
    "two entries are named \"t\"" = gguf_bytes(tensors = rep(list(gguf_tensor_entry(1)), 2L))
  )
  for (i in seq_along(cases)) {
    expect_refusal(gguf_load(file_with(cases[[i]])), names(cases)[i], class = "ggmlR_error_file")
  }
})

test_that("a file that was opened without its data says so", {
  expect_output(print(gguf_load(fixture("types.gguf"), meta_only = TRUE)), "meta_only")
})
