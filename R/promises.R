#' What ggmlR promises
#'
#' A call gives the right result, or an error of class `ggmlR_error` that names the cause. This page
#' says what "right" means, and what is left after a fault.
#'
#' @section Determinism:
#' R's `.Random.seed` is the whole random state. After the same [set.seed()], a program gives
#' identical bits on the same version, device and instruction set, at any number of threads; on a
#' GPU, with the same driver too. Across those, and between eager and captured runs, results differ
#' by rounding. One case is left open: which column wins when [ag_set_rows()] gets an index twice
#' on a GPU, where it cannot refuse that.
#'
#' @section Precision:
#' | device | arithmetic | below 1e-38 |
#' |---|---|---|
#' | default CPU | double | kept; on x86 an update makes those below 2e-308 zero |
#' | fast CPU | f32 | zero on x86 |
#' | GPU | f32, also for tensors stored as f16 or bf16 | may be zero |
#'
#' Under a half-precision [ag_dtype()], what needs more digits stays in f32: whole numbers such as
#' indices, gradients, and a copy of each parameter and target network that takes the small steps.
#' f32 data never passes through f16. A product of two f16 tensors may use a GPU's matrix units,
#' which sum in f32. NaN and infinities pass through ops as [in PyTorch][pytorch_agreement]. `NA` is
#' a NaN, and may come back as either. A GPU may drop the sign of a zero.
#'
#' @section Limits:
#' A request past one of these is refused before any work is done.
#'
#' | what | at most |
#' |---|---|
#' | axes of a tensor | 6 |
#' | elements of a tensor | 2^48 |
#' | one tensor, or one plan's working memory, on the CPU | the memory of the machine or container |
#' | one tensor, or one plan's working memory, on a GPU | 4 GB, or the driver's limit if less |
#' | an axis that is indexed, sorted or searched for its maximum; the turns of a loop | 2^31 - 1 |
#' | an axis whose indices are computed in f32 | 2^24 |
#' | a side of a tensor that is read as an R matrix | 2^31 - 1 |
#'
#' At most 256 threads are used. A graph's depth is limited only by memory. The caches hold at most
#' 1,024 plans, 1,024 GPU pipelines beyond those of live captures, and 64 MB on disk for each card.
#' A capture keeps a recording for each shape of its arguments, until [ag_capture_free()]. R keeps
#' about 150 bytes for good for each tensor that [backward()] has given a gradient.
#'
#' @section Lack of memory:
#' The error has the class `ggmlR_error_memory`. Parameters, optimizer states, gradients and buffers
#' are as they were before the failed op, step, replay or load, and the call can be repeated. In
#' graph mode, the results that were queued with it are lost, and reading one is an error. R's own
#' small allocations fail with R's own error, and an operating system that has promised more memory
#' than it has may still end the process. An integrated GPU whose own memory is full goes on in the
#' host's; a discrete card, which would become many times slower there, gives the error.
#'
#' @section Interrupts:
#' An op, a backward pass, an optimizer's step, a replay and the loading of a state each run to
#' their end. An interrupt takes effect between two of them, within about a tenth of a second in
#' [ag_capture_repeat()] and [ggml_fit()], and also while R waits for ops that a GPU has queued.
#' Those still complete. On the default CPU device a captured function is plain R code, and may be
#' stopped between two of its writes.
#'
#' @section Forks:
#' A forked child, as in `parallel::mclapply()`, computes on the CPU with one thread until it calls
#' [ggml_set_n_threads()]. If its parent has looked for a GPU, work on one is an error that names
#' the fork. The parent is not affected.
#'
#' @section A lost GPU:
#' Windows, and Linux on some cards, reset a GPU that has spent two seconds on one batch of work. So
#' work is sent in batches that a slow card should end in under a second, and a large product or
#' convolution in parts. Other ops are not divided. A reset takes every tensor on that GPU with it.
#' Each use is then a `ggmlR_error_device`, until R is started again.
#' The CPU goes on working after `ag_device("cpu")`, and can resume from a checkpoint.
#'
#' @section Files:
#' A save replaces the previous file only once the new one is whole, so a full disk or an interrupt
#' leaves the previous one. Links are followed, and special files refused. That does not cover
#' `saveRDS()`, which is R's. Every format has a version. Later releases open what this one writes;
#' a file that is cut short, or from a newer version, is an error.
#'
#' @section Unloading and exit:
#' The engine stays in memory when the package is unloaded, so tensors outlive that. R's exit closes
#' the GPUs. To use a newly installed version, start R again.
#'
#' @name ggmlR-promises
NULL
