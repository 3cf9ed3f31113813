# Every vignette starts from this state, since R may build them all in one process.
# Their hidden chunks assert what the text claims, so a claim that turns false fails the build.
knitr::opts_chunk$set(collapse = TRUE, comment = "#>", fig.width = 6, fig.height = 3.5)

# Keeps compiled pipelines out of the home folder, and a software GPU on one thread.
Sys.setenv(GGMLR_CACHE = "", LP_NUM_THREADS = "1")
ggmlR::ggml_set_n_threads(2)
ggmlR::ag_device("cpu", fast = FALSE)
set.seed(1)

is_close <- function(a, b, tolerance = 1e-5) {
  isTRUE(all.equal(as.numeric(a), as.numeric(b), tolerance = tolerance))
}

# Whether try() caught an error of this kind.
is_refusal <- function(result, kind) {
  inherits(attr(result, "condition"), paste0("ggmlR_error_", kind))
}
