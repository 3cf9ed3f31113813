#' The low-level interface's version, clock and processor features
#'
#' @param n The most threads to use, as in [ggml_set_n_threads()].
#' @return `ggml_version()` gives the version that scripts for the CRAN package expect.
#'   `ggml_test()` and `ggml_is_available()` compute a small graph and say whether it came out
#'   right. The clocks give the time since 1970, and need no `ggml_time_init()`.
#'   `ggml_cpu_features()` gives a list that says which processor features the kernels in use rely
#'   on.
#' @examples
#' ggml_test()
#' names(Filter(isTRUE, ggml_cpu_features()))
#' @export
ggml_version <- function() "0.27.0"

#' @rdname ggml_version
#' @export
ggml_is_available <- function() {
  ctx <- ggml_init()
  on.exit(ggml_free(ctx))
  nine <- ggml_sqr(ctx, ggml_new_f32(ctx, 3))
  ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, nine))
  ggml_get_f32(nine) == 9
}

#' @rdname ggml_version
#' @export
ggml_test <- function() {
  cat(sprintf("ggmlR %s, interface %s\n", getNamespaceVersion("ggmlR"), ggml_version()))
  ggml_is_available()
}

#' @rdname ggml_version
#' @export
ggml_set_omp_threads <- function(n) ggml_set_n_threads(n)

#' @rdname ggml_version
#' @export
ggml_time_init <- function() invisible()

#' @rdname ggml_version
#' @export
ggml_time_us <- function() round(as.double(Sys.time()) * 1e6)

#' @rdname ggml_version
#' @export
ggml_time_ms <- function() ggml_time_us() %/% 1000

#' @rdname ggml_version
#' @export
ggml_cpu_features <- function() {
  features <- c(
    "sse3", "ssse3", "avx", "avx_vnni", "avx2", "bmi2", "f16c", "fma", "avx512", "avx512_vbmi",
    "avx512_vnni", "avx512_bf16", "amx_int8", "neon", "arm_fma", "fp16_va", "dotprod",
    "matmul_int8", "sve", "sme", "sme2", "riscv_v", "vsx", "vxe", "wasm_simd", "llamafile"
  )
  avx2 <- c("sse3", "ssse3", "avx", "avx2", "fma")
  sets <- list(avx2 = avx2, avx512 = c(avx2, "avx512"), neon = c("neon", "arm_fma"))
  are_used <- features %in% sets[[cpu_settings()$instruction_set]]
  c(stats::setNames(as.list(are_used), features), sve_cnt = 0L, rvv_vlen = 0L)
}
