#' What ggmlR promises
#'
#' A call gives the right result, or an error of class `ggmlR_error` that names the cause. This page
#' says what "right" means, and what is left after a fault. [The overview][ggmlR-package] defines
#' the words that it uses.
#'
#' @section Determinism:
#' After the same [set.seed()], a program gives exactly the same numbers, at any number of threads.
#' That holds for one version of ggmlR, one device, and one instruction set or GPU driver. If one of
#' those changes, or eager code is captured, results differ by rounding. A long training can make
#' such differences large.
#'
#' Two cases draw different random numbers, from the same distributions. Compiled and captured code
#' makes its own on the device, from a seed that it takes from R, so they are not the numbers that
#' plain R would draw. And an agent that is fitted on a cluster does not draw the numbers that it
#' would in one process.
#'
#' One result is not determined. If [ag_set_rows()] gets the same index twice on a GPU, either
#' column may be the one that is kept.
#'
#' @section Precision:
#' | device | arithmetic | below 1e-38 |
#' |---|---|---|
#' | default CPU | double | kept; on x86 an update makes those below 2e-308 zero |
#' | fast CPU | f32 | zero on x86 |
#' | GPU | f32, also for tensors stored as f16 or bf16 | may be zero |
#'
#' A half-precision [ag_dtype()] applies only where its few digits are enough. Indices and gradients
#' stay in f32. So does a second copy of each parameter and target network, in which small updates
#' can add up. Data that is in f32 is never narrowed to f16 on the way through an op. A product of
#' two f16 tensors may use a GPU's matrix units, which sum in f32.
#'
#' `+ - * /` and `sqrt()` give the exact result if the arithmetic can hold it, so `floor(x / 41)` is
#' never one too small at a multiple of 41. On a GPU that holds for numbers above 1e-24. Powers of
#' two and their `log2()` are exact too, as is `log10()` of the powers of ten from 1e-10 to 1e10.
#'
#' NaN and infinities pass through ops as [in PyTorch][pytorch_agreement]. `NA` is a kind of NaN,
#' and may come back as either. A GPU may drop the sign of a zero.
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
#' To differentiate a `while` loop, [ag_derivative()] must keep every turn. It stops with an error
#' after 2^21 of them.
#'
#' At most 256 threads are used. The caches are bounded too: 1,024 plans, 1,024 compiled GPU kernels
#' besides those that recordings use, and 64 MB on disk for each card. Two things are not. A
#' captured function keeps a recording for each shape of its arguments, until [ag_capture_free()].
#' And each tensor that [backward()] has given a gradient costs about 150 bytes until R ends.
#'
#' @section Lack of memory:
#' The error has the class `ggmlR_error_memory`. Parameters, optimizer states, gradients and buffers
#' are as they were before the failed op, step, replay or load, and the call can be repeated. In
#' [ag_graph_mode()], the results that were queued with the failed op are lost, and reading one is
#' an error.
#'
#' When an integrated GPU has filled its own memory, it goes on in the computer's main memory. A
#' discrete card would be many times slower there, so it gives the error instead.
#'
#' Two failures are outside the package's control. R's own allocations fail with R's own error. And
#' an operating system that has promised more memory than it has may end the process.
#'
#' @section Interrupts:
#' An interrupt never leaves an op, a backward pass, an optimizer's step or the loading of a state
#' half done. It takes effect between two of them: within about a tenth of a second in
#' [ag_capture_repeat()] and [ggml_fit()]. It also ends R's wait for a GPU, which still completes
#' the ops that it has queued.
#'
#' A replay runs to its end too, unless it holds a long loop. That stops between two turns, and the
#' replay writes nothing more. On the default CPU a captured function is plain R code, and may be
#' stopped between any two of its ops.
#'
#' @section Forks:
#' A forked child, as in `parallel::mclapply()`, computes on the CPU with one thread until it calls
#' [ggml_set_n_threads()]. A GPU's driver does not survive a fork. So if the parent has looked for a
#' GPU, using one in the child is an error that says so. The parent is not affected.
#'
#' @section A lost GPU:
#' Windows, and Linux on some cards, reset a GPU that has spent two seconds on one batch of work. To
#' avoid that, ggmlR sends work in batches that a slow card should finish in a tenth of a second. It
#' divides a long op or loop into parts for that.
#'
#' If a GPU is reset all the same, its tensors are lost. Each use of it is then a
#' `ggmlR_error_device`, until R is started again. The CPU goes on working after `ag_device("cpu")`,
#' and can resume from a checkpoint.
#'
#' @section Files:
#' A save replaces the previous file only once the new one is whole, so a full disk or an interrupt
#' leaves the previous one. A symbolic link is followed, and a folder, device or pipe is refused.
#' `saveRDS()` is R's own, and has none of these safeguards.
#'
#' Each of ggmlR's own formats has a version. Later releases open what this one writes; a file that
#' is cut short, or from a newer version, is an error.
#'
#' @section Unloading and exit:
#' The engine stays in memory when the package is unloaded, so tensors outlive that. R's exit closes
#' the GPUs. To use a newly installed version, start R again.
#'
#' @name ggmlR-promises
NULL
