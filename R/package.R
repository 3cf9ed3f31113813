#' ggmlR: neural networks on tuned CPU kernels and on Vulkan
#'
#' | to | start with |
#' |---|---|
#' | learn a policy for a simulator | [agent_env()], [agent_ppo()] |
#' | compile and differentiate ordinary R | [ag_jit()], [ag_derivative()], [ag_vmap()] |
#' | fit a network to data | [ggml_model_sequential()], [ggml_fit()] |
#' | write a training of your own | [ag_tensor()], [with_grad_tape()], [ag_capture_step()] |
#'
#' @section Conventions:
#' A tensor is a matrix `[features, batch]`: one sample in each column. Indices given to or by
#' `ag_*` functions count from 0; `dim` and `[` count from 1, as in R. Random numbers come from R's
#' generator, so [set.seed()] fixes every result. An array of three dimensions is an
#' [ag_population()].
#'
#' @section Errors:
#' Errors inherit from `ggmlR_error`, and from one of `ggmlR_error_argument`, `_shape`, `_memory`,
#' `_device`, `_freed`, `_capture`, `_compile`, `_environment`, `_diverged`, `_file` and `_worker`.
#'
#' @section Warnings:
#' A call that is allowed, but can hardly be what was meant, gives a warning of class
#' `ggmlR_warning` and one more. Where it was meant, silence that kind alone:
#' `suppressWarnings(predict(model, x), classes = "ggmlR_warning_untrained")`.
#'
#' | after `ggmlR_warning_` | cause |
#' |---|---|
#' | `diverged` | a loss, logit or transition is `NaN` or infinite |
#' | `no_gradient` | a loss or a step has no gradient |
#' | `parted` | an optimizer's parameters were saved apart from their model |
#' | `no_effect` | the call changes nothing |
#' | `unclipped` | a step does not use the gradients that were clipped |
#' | `untrained` | a model's weights were never fitted or set |
#' | `pairing` | an output or its loss does not suit the labels |
#' | `names`, `monitor` | a name matches nothing |
#' | `cells`, `levels` | a table has text among its numbers, or a level that the fit did not see |
#' | `rows` | a variable of a formula depends on the other rows |
#' | `batch` | batch normalization gets one sample |
#' | `tied` | a state has two values for one weight |
#' | `file` | some of a file's tensors cannot be read |
#' | `broadcast` | a plain vector, which is a column, meets a row |
#' | `mask` | an additive mask has only 0 and 1 |
#' | `key` | a random key lost digits |
#' | `assigned` | code that is recorded assigns to a variable outside it |
#' | `recorded_again` | a captured function reads a value that keeps changing |
#' | `clamped` | an argument of a captured function has an index out of range |
#' | `cut_off` | an agent's episodes do not end |
#' | `interrupted` | a fit was stopped early |
#'
#' @section Environment variables:
#' They are read when the package loads.
#' * `GGMLR_ISA`: `avx512`, `avx2`, `neon` or `generic` forces that instruction set.
#' * `GGMLR_AG_DEFER=1` and `GGMLR_AG_GRAPH_CHECK=1` set [ag_graph_mode()] and its check mode.
#' * `GGMLR_GPU_GROUPS`: `never` or `always` overrules the choice of which loops a GPU runs as one
#'   generated shader. This one is read at each recording.
#' * `GGMLR_CACHE`: the folder for a GPU's compiled pipelines, up to 64 MB for each card, or empty
#'   for none. The default is `tools::R_user_dir("ggmlR", "cache")`; it is safe to delete.
#' * `GGML_VK_VISIBLE_DEVICES` chooses among cards: see [ag_device()]. This one is read when a GPU
#'   is first looked for.
#' * `OMP_NUM_THREADS` and `OMP_THREAD_LIMIT` cap the initial [ggml_get_n_threads()].
#'
#' @useDynLib ggmlR, .registration = TRUE
#' @importFrom utils gethash sethash
#' @keywords internal
"_PACKAGE"

.onLoad <- function(libname, pkgname) {
  is_on <- function(variable) tolower(Sys.getenv(variable)) %in% c("1", "true")
  ag_graph_mode(is_on("GGMLR_AG_DEFER"), check = is_on("GGMLR_AG_GRAPH_CHECK"))

  instruction_set <- Sys.getenv("GGMLR_ISA")
  if (nzchar(instruction_set)) cpu_settings(instruction_set = instruction_set)

  start_threads()

  folder <- Sys.getenv("GGMLR_CACHE", tools::R_user_dir("ggmlR", "cache"))
  .Call(ffi_set_cache_folder, path.expand(folder))

  if (getRversion() >= "4.3.0") registerS3method("%*%", "ag_tensor", multiply_matrices)

  attach_frameworks()
}

.onUnload <- function(libpath) detach_frameworks()
