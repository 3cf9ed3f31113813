# The error of each type on standard normal values is a little below this.
typical_errors <- c(
  q4_0 = 0.09, q4_1 = 0.083, q5_0 = 0.045, q5_1 = 0.04, q8_0 = 0.0057, q2_K = 0.285, q3_K = 0.152,
  q4_K = 0.075, q5_K = 0.038, q6_K = 0.0182, iq4_nl = 0.079, iq4_xs = 0.08
)

round_trip <- function(name, x, ...) {
  blocks <- get(paste0("quantize_", name))(x, length(x) / 256, 256, ...)
  get(paste0("dequantize_row_", name))(blocks, length(x))
}

test_that("each constant names its type, and the sizes are the format's", {
  for (constant in grep("^GGML_TYPE_", getNamespaceExports("ggmlR"), value = TRUE)) {
    expect_identical(paste0("GGML_TYPE_", toupper(ggml_type_name(get(constant)))), constant)
  }
  expect_identical(
    ggml_quant_block_info(GGML_TYPE_Q6_K),
    list(type_name = "q6_K", type_size = 210L, block_size = 256L, is_quantized = TRUE)
  )
  expect_identical(c(ggml_type_size(2), ggml_blck_size(2), ggml_type_sizef(2)), c(18, 32, 0.5625))
  expect_false(ggml_is_quantized(GGML_TYPE_BF16))
  expect_identical(vapply(c(2, 16), ggml_quantize_requires_imatrix, NA), c(FALSE, TRUE))
  for (type in list(4, 42, -1, 1.5, NA, "q4_0")) expect_refusal(ggml_type_name(type), "type must")
})

test_that("quantizing loses what the type's bits imply, and less where it matters more", {
  withr::local_seed(1)
  x <- rnorm(256 * 16)
  importance <- rep(c(50, 1, 1, 1, 1, 1, 1, 1), 32)
  for (name in names(typical_errors)) {
    errors <- round_trip(name, x) - x
    expect_lt(sqrt(mean(errors^2)), typical_errors[[name]], label = name)
    weighed <- round_trip(name, x, imatrix = importance) - x
    expect_lt(sum(importance * weighed^2), 0.9 * sum(importance * errors^2), label = name)
  }
})

test_that("zeros, constants and lone values survive", {
  rows <- list(rep(0, 256), rep(3, 256), rep(-3, 256), c(3, rep(0, 255)), rep(1e-300, 256))
  for (name in names(typical_errors)) {
    for (x in rows) expect_close(round_trip(name, x), x, 0.03, name)
    expect_close(round_trip(name, rows[[2L]], imatrix = rep(0, 256)), rows[[2L]], 0.03, name)
  }
})

test_that("the simple types give the bytes that the gguf library gives", {
  file <- gguf_load(fixture("types.gguf"))
  source <- gguf_tensor_data(file, "source")
  for (name in c("q4_0", "q4_1", "q5_0", "q5_1", "q8_0")) {
    entry <- gguf_entry(file, paste0(toupper(name), ".rounded"))
    theirs <- bytes_of_file(file$path)[entry$offset + seq_len(entry$bytes)]
    expect_identical(ggml_quantize_chunk(entry$type, source, 3, 64), theirs, label = name)
  }
  expect_identical(quantize_row_q4_0_ref(1:64, 64), quantize_q4_0(data.frame(1:64 + 0), 2, 32))
  expect_identical(ggml_quantize_chunk(GGML_TYPE_F16, c(1, -2), 1, 2), as.raw(c(0, 60, 0, 192)))
})

test_that("bad input is refused", {
  x <- rep(1, 32)
  expect_refusal(quantize_q8_0("a", 1, 32), "src_data", "numeric vector")
  expect_refusal(quantize_q8_0(x, 0, 32), "n_rows must be positive")
  expect_refusal(quantize_q4_K(x, 1, 32), "n_per_row", "multiple of 256")
  expect_refusal(ggml_quantize_chunk(GGML_TYPE_Q4_0, x, 2, 32), "src is too short")
  expect_refusal(ggml_quantize_chunk(16, rep(x, 8), 1, 256), "no quantizer", "iq2_xxs")
  expect_refusal(quantize_q4_0(x, 1, 32, imatrix = -x), "imatrix")
  expect_refusal(dequantize_row_q4_0(x, 32), "raw vector")
  expect_refusal(dequantize_row_q4_0(raw(35), 64), "too short")
  expect_refusal(dequantize_row_q4_0(raw(36), 40), "multiple of 32")
  for (name in names(typical_errors)) {
    expect_refusal(round_trip(name, c(NA, 1:255)), "cannot be quantized")
    expect_refusal(round_trip(name, c(1e300, 1:255)), "too large")
  }
})
