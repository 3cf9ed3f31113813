#' ggmlR: compiled R and neural networks, on the CPU and on any Vulkan GPU
#'
#' ggmlR compiles and differentiates functions written in ordinary R, and trains neural networks. It
#' has several interfaces to one engine. Choose by what you want to do.
#'
#' @section Which interface to use:
#' | to | start with | vignette |
#' |---|---|---|
#' | predict a column of a data frame | [ggml_mlp()] | `ggmlR` |
#' | design a network from layers, as in Keras | [ggml_model_sequential()] | `ggmlR` |
#' | tune a network in mlr3 or tidymodels | [mlr_learners_ggml], [mlp_ggml] | `ggmlR` |
#' | compile or differentiate an R function | [ag_jit()], [ag_derivative()] | `compiling` |
#' | run a simulation many times at once | [ag_vmap()] | `compiling` |
#' | learn decisions from a simulator | [agent_env()], [agent_ppo()] | `reinforcement-learning` |
#' | write a training loop, as in PyTorch | [ag_tensor()], [ag_capture()] | `autograd` |
#' | run or fine-tune an ONNX model | [onnx_load()], [ggml_layer_onnx()] | `model-files` |
#' | read weights | [safetensors_load()], [pth_load()], [gguf_load()] | `model-files` |
#' | use a model outside R | [onnx_export()], [ag_export_c()] | `model-files` |
#' | analyze single cells | [RunGGML()] | |
#' | multiply large R matrices on a GPU | [ggml_matmul()] | |
#' | train on several machines | [clusters], [dp_train()] | |
#' | build a graph by hand, as in ggml | [ggml_new_tensor()] | |
#'
#' Open a vignette as in `vignette("compiling", "ggmlR")`. For graphics cards, see the vignette
#' `gpu`, and [ggml_sitrep()] for what is in use. [What ggmlR promises][ggmlR-promises] covers
#' repeatable results, precision and limits.
#'
#' @section Words in these pages:
#' * A *tensor* is an array of numbers that the engine holds, and an *op* is one operation on
#'   tensors, such as a sum. A *parameter* is a tensor that training changes.
#' * A *device* is where ops run. There are three: the *default CPU*, in double precision; the *fast
#'   CPU*, in single precision; and a *GPU*. See [ag_device()].
#' * A *dtype* is a format of numbers: f64 is double precision, f32 single, and f16 and bf16 half.
#' * The *tape* is the list of ops that were run, from which gradients are worked out. See
#'   [with_grad_tape()].
#' * *Eager* code runs op by op. A *captured* function is run once to make a *recording* of its ops,
#'   and later calls *replay* that. See [ag_capture()].
#' * A recording is compiled to a *plan*, a list of *kernels*. Each kernel is one piece of work for
#'   the device, and may do several ops.
#' * A *population* is many models of one shape that are computed together. Each is a *member*. See
#'   [ag_population()].
#' * *Logits* are scores that a softmax turns into probabilities. A *one-hot* label is 1 for its
#'   class and 0 for the others.
#'
#' @section Conventions:
#' Models take data as R keeps it, with a sample in each **row**. The tensors of the `ag_*`
#' functions have a sample in each **column**, which these pages write as `[features, batch]`.
#'
#' Indices given to or by `ag_*` functions count from 0; `dim` and `[` count from 1, as in R. Random
#' numbers come from R's generator, so [set.seed()] repeats a result.
#'
#' @section Errors:
#' The package's errors have the class `ggmlR_error`, and one more that tells the cause.
#'
#' | after `ggmlR_error_` | cause |
#' |---|---|
#' | `argument`, `shape` | an argument has a wrong value, or sizes do not fit together |
#' | `memory` | there is not enough of it |
#' | `device` | a GPU is missing or has failed |
#' | `freed` | an object is used after it was freed |
#' | `capture` | a captured function does something that a replay could not repeat |
#' | `compile` | [ag_jit()] cannot compile an expression |
#' | `turns` | a `while` loop is too long to differentiate |
#' | `environment` | an agent's simulator gives something that cannot be used |
#' | `diverged` | a computation did not converge, or its numbers are no longer finite |
#' | `file` | a file cannot be read or written, or is damaged |
#' | `worker` | a worker of a cluster has died, or has another version of ggmlR |
#'
#' @section Warnings:
#' Some calls are allowed, but are probably mistakes. They give a warning, with the class
#' `ggmlR_warning`, and one more that tells the cause. If the call is what you meant, silence that
#' kind alone: `suppressWarnings(predict(model, x), classes = "ggmlR_warning_untrained")`.
#'
#' | after `ggmlR_warning_` | cause |
#' |---|---|
#' | `diverged` | a loss, logit or transition is `NaN` or infinite |
#' | `no_gradient` | a loss or a step has no gradient |
#' | `parted` | an optimizer's parameters were saved apart from their model |
#' | `anomaly` | [check_grad_anomaly()] finds a doubtful gradient |
#' | `no_effect` | the call changes nothing |
#' | `ignored` | an argument or a saved setting is not used |
#' | `left_out` | some samples or gradients are left out |
#' | `generator` | a generator of batches ends too soon |
#' | `no_gpu` | a GPU was asked for, and there is none |
#' | `fixed_batch` | an export works at one batch size only |
#' | `recycled` | in compiled R, one vector's length is not a multiple of another's |
#' | `unclipped` | a step does not use the gradients that were clipped |
#' | `untrained` | a model's weights were never fitted or set |
#' | `pairing` | an output or its loss does not suit the labels |
#' | `names`, `monitor` | a name matches nothing |
#' | `cells`, `levels` | a table has text among its numbers, or a level that the fit did not see |
#' | `rows` | a variable of a formula depends on the other rows |
#' | `batch` | batch normalization gets one sample |
#' | `tied` | a state has two values for one weight, or a list has one parameter twice |
#' | `file` | some of a file's tensors cannot be read |
#' | `broadcast` | a plain vector, which is a column, meets a row |
#' | `mask` | an additive mask has only 0 and 1, or a part of a model loses its padding mask |
#' | `key` | a random key lost digits |
#' | `assigned` | code that is recorded assigns to a variable outside it |
#' | `recorded_again` | a captured function reads a value that keeps changing |
#' | `clamped` | an argument of a captured function has an index out of range |
#' | `cut_off` | an agent's episodes do not end |
#' | `interrupted` | a fit was stopped early |
#'
#' @section Environment variables:
#' They are read when the package loads, except where this list says otherwise.
#' * `GGMLR_ISA`: `avx512`, `avx2`, `neon` or `generic` forces that instruction set.
#' * `GGMLR_AG_DEFER=1` turns on [ag_graph_mode()], and `GGMLR_AG_GRAPH_CHECK=1` its `check`.
#' * `GGMLR_GPU_GROUPS`: a GPU can run many kernels as one program, a *group*, and does so where
#'   that should be faster. `never` or `always` overrules that choice. It is read at each recording.
#' * `GGMLR_CACHE`: the folder that keeps a GPU's compiled kernels between sessions, up to 64 MB for
#'   each card, or empty for none. The default is `tools::R_user_dir("ggmlR", "cache")`; it is safe
#'   to delete.
#' * `GGML_VK_VISIBLE_DEVICES` chooses among cards: see [ag_device()]. It is read when a GPU is
#'   first looked for.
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
