#' Single-cell analysis
#'
#' `RunGGML()` takes a matrix of genes by cells from a Seurat or SingleCellExperiment object, runs
#' one op on it, and gives the object back with the result in its usual place.
#'
#' | `op` | like Seurat's | its parameters, given in `...` |
#' |---|---|---|
#' | `"normalize"` | `NormalizeData()` | `scale_factor = 1e4` |
#' | `"scale"` | `ScaleData()` | `max_value = 10`, `scale_backend = "cpu"` |
#' | `"embed"` | `RunPCA()` | `center = TRUE` |
#' | `"neighbors"` | `FindNeighbors()` | `n_neighbors = 20`, `prune_snn = 1/15` |
#' | `"umap"` | `RunUMAP()` | `n_neighbors = 15`, `min_dist = 0.1`, `spread = 1`, `n_epochs = 200` |
#' | `"largest_gene"` | | none; it gives each cell's most abundant gene, and its percentage |
#'
#' * The first three and the last take `chunk_size`, the most cells that are made dense at a time.
#'   Only the result of `"scale"` is ever dense as a whole.
#' * `"scale"` caps z-scores from above only. `"embed"` centers the genes but does not scale them,
#'   so give it `layer = "scale.data"` for Seurat's result. Its signs are arbitrary.
#' * The neighbours are exact and Euclidean, and a cell is not one of its own: Seurat's
#'   `k.param = 20` is `n_neighbors = 19`. Give these two ops a `reduction`.
#' * The layout of `"umap"` is that of the package uwot, on the CPU, with a fixed seed. Give it a
#'   `reduction_name` of its own, or it replaces the components.
#'
#' The CPU computes in double precision, and a GPU in single. A run on a GPU still scales and
#' searches on the CPU, unless `scale_backend` or `knn_backend` is `"vulkan"` too. The search
#' goes back to the CPU beyond 32 neighbours or `gpu_neighbor_max_cells` cells, and if single
#' precision cannot tell the nearest cells from the next.
#'
#' @param object A Seurat object, a SingleCellExperiment, or a matrix of genes by cells, dense or
#'   sparse.
#' @param op The op's name.
#' @param assay The assay; by default, a Seurat object's own default. For a SingleCellExperiment it
#'   is another name for `layer`.
#' @param layer The matrix to read. By default it is `"counts"` for `"normalize"` and
#'   `"largest_gene"`, and otherwise `"data"`, or a SingleCellExperiment's `"logcounts"`.
#' @param n_components The number of principal components, for `"embed"` only.
#' @param reduction_name The name under which the result is stored.
#' @param device `"cpu"`, `"vulkan"`, or `"auto"` for a discrete GPU if there is one.
#' @param genes,cells Names, positions or logicals that choose some; `NULL` for all.
#' @param reduction,dims A stored reduction to use as the input, and which of its columns.
#' @param ... The op's parameters.
#' @return The object, with the result where [ggml_inject()] puts it. For a matrix, a
#'   [ggml_result()].
#' @seealso [ggml_run()], for the steps one by one.
#' @examples
#' counts <- matrix(rpois(20 * 50, 2), 20)
#' data <- RunGGML(counts, "normalize")$embedding
#' RunGGML(data, "embed", n_components = 5)
#'
#' if (requireNamespace("SeuratObject", quietly = TRUE)) {
#'   cells <- SeuratObject::pbmc_small |>
#'     RunGGML("normalize") |>
#'     RunGGML("scale") |>
#'     RunGGML("embed", layer = "scale.data", n_components = 10) |>
#'     RunGGML("neighbors", reduction = "ggml", dims = 1:5)
#'   SeuratObject::Embeddings(cells, "ggml")[1:3, 1:3]
#' }
#' @export
RunGGML <- function(object, op = "embed", assay = NULL, layer = NULL, n_components = 50L, # nolint
                    reduction_name = "ggml", device = "auto", genes = NULL, cells = NULL,
                    reduction = NULL, dims = NULL, ...) {
  UseMethod("RunGGML")
}

#' @export
RunGGML.default <- function(object, op = "embed", assay = NULL, layer = NULL, # nolint
                            n_components = 50L, reduction_name = "ggml", device = "auto",
                            genes = NULL, cells = NULL, reduction = NULL, dims = NULL, ...) {
  check(is_one_string(op), op, "a single operation name")
  check(is_name(reduction_name), reduction_name, "a name")
  for (name in c("assay", "layer", "reduction")) {
    check(is.null(get(name)) || is_name(get(name)), get(name), "NULL or a name", name)
  }
  check(is.null(dims) || !is.null(reduction), dims, "NULL unless reduction is given")
  params <- list(...)
  if (!missing(n_components)) as_size(n_components)
  if (op == "embed") params$n_components <- n_components
  if (op == "umap" && !missing(n_components) && n_components != 2) {
    warn_of("no_effect", "n_components is for \"embed\" only; give it to umap through ggml_run()")
  }
  container <- container_of(object)
  if (is.null(container)) {
    if (!is.null(reduction)) stop_argument("reduction is not for a matrix as object")
    input <- chosen_part(as_cell_matrix(object, "object"), genes, cells)
    return(ggml_run(ggml_task(op, input, params, device)))
  }
  cells <- in_object_order(cells)
  if (op %in% c("normalize", "scale")) genes <- in_object_order(genes)
  input <- if (is.null(reduction)) {
    layer <- layer %||% if (op %in% c("normalize", "largest_gene")) "counts" else container$layer
    ggml_extract(object, assay, layer, genes, cells, keep_sparse = TRUE)
  } else {
    check(is.null(genes), genes, "NULL if reduction is given")
    chosen_part(t(reduction_in(object, reduction)), dims, cells, "dims")
  }
  result <- ggml_run(ggml_task(op, input, params, device))
  key <- if (reduction_name == "ggml") "GGML_" else paste0(reduction_name, "_")
  object <- ggml_inject(object, result, reduction_name, key, assay)
  if (inherits(object, "Seurat")) attr(object, "ggml_timings") <- result$timings
  object
}

# Without distinct names, a result goes back into its object by position. So a choice of genes or
# cells must neither reorder nor repeat them.
in_object_order <- function(chosen) {
  if (is.numeric(chosen)) chosen <- sort(c(chosen), na.last = TRUE)
  if (is.numeric(chosen) || is.character(chosen) || is.factor(chosen)) unique(chosen) else chosen
}

#' @export
RunGGML.Seurat <- RunGGML.default # nolint

#' @export
RunGGML.SingleCellExperiment <- RunGGML.default # nolint

#' The steps of single-cell analysis
#'
#' [RunGGML()] is `ggml_extract()`, `ggml_run()` of a `ggml_task()`, and `ggml_inject()`.
#'
#' | `op` | `embedding` | `metadata`, besides `backend` |
#' |---|---|---|
#' | `"normalize"`, `"scale"` | the new matrix | `kind = "transform"`, `layer` |
#' | `"embed"` | cells by components | `stdev`, `loadings` |
#' | `"neighbors"` | the graph `snn` | `kind = "graph"`, `nn`, `snn`, `n_neighbors` |
#' | `"umap"` | cells by `n_components` (2) | `a`, `b`, `n_edges` |
#' | `"largest_gene"` | a data frame | `kind = "coldata"` |
#'
#' `ggml_inject()` stores a result by its `kind`. `R` stands for `reduction_name`:
#'
#' | `kind` | Seurat | SingleCellExperiment |
#' |---|---|---|
#' | none | the reduction `R` | the `reducedDim` `R` |
#' | `"transform"` | that layer | the assay `"logcounts"` or `"scaledata"` |
#' | `"graph"` | the graphs `<assay>_nn` and `<assay>_snn` | metadata `R_nn` and `R_snn` |
#' | `"coldata"` | columns of `meta.data` | columns of `colData` |
#'
#' The backend, the timings and the small metadata go to `Misc` or `metadata`, as `R_ggml`, or for a
#' transform under the name of the layer and `_ggml`. Cells are matched by name. A result must have
#' all of the object's cells, except that new columns get `NA` for the others.
#'
#' @inheritParams RunGGML
#' @param op The op's name: see [RunGGML()]. `ggml_ops_registry()` gives all ops for `NULL`.
#' @param matrix Genes by cells, as a dense matrix or a `dgCMatrix`.
#' @param params A named list of the op's parameters.
#' @param task A result of `ggml_task()`.
#' @param backend A device in place of the task's.
#' @param ... For `ggml_run()`, parameters in place of the task's. For `ggml_extract()`,
#'   `keep_sparse = TRUE` leaves a sparse matrix sparse.
#' @param embedding,metadata,timings The parts of a result. The timings are named seconds.
#' @param x A Seurat object or a SingleCellExperiment; for `ggml_extract()`, also a matrix.
#' @param layer The matrix to read. For a SingleCellExperiment, the default is `"logcounts"`.
#' @param result A result of `ggml_run()` or `ggml_result()`.
#' @param key What the names of a reduction's columns start with. Seurat keeps only its letters
#'   and digits, and a last `_`.
#' @return `ggml_extract()` gives a double matrix, and `ggml_inject()` the changed object.
#'   `ggml_ops_registry()` gives a list of `op`, `engine`, `params` (those that are required),
#'   `desc` and `sparse_ok` (whether the op works on a sparse matrix as it is) for each op, or for
#'   one; `NULL` if there is no such op.
#' @examples
#' task <- ggml_task("embed", ggml_extract(t(iris[1:4])), list(n_components = 2))
#' result <- ggml_run(task)
#' result$metadata$stdev
#' names(ggml_ops_registry())
#' @export
ggml_task <- function(op, matrix, params = list(), device = c("auto", "vulkan", "cpu")) {
  check(is_name(op), op, "a single operation name")
  is_usable <- (is.matrix(matrix) && is_numeric_data(matrix)) || is_compressed(matrix)
  check(is_usable, matrix, "a dense matrix or a dgCMatrix")
  check(is_named_list(params), params, "a list with distinct names")
  device <- one_device(device, cell_devices)
  structure(list(op = op, matrix = matrix, params = params, device = device), class = "ggml_task")
}

cell_devices <- c("auto", "vulkan", "cpu")

is_named_list <- function(x) is.list(x) && !is.object(x) && has_distinct_names(x)

is_name <- function(x) is_one_string(x) && nzchar(x)

#' @rdname ggml_task
#' @export
ggml_run <- function(task, backend = NULL, ...) {
  check(inherits(task, "ggml_task"), task, "a ggml_task")
  entry <- ggml_ops_registry(task$op) %||%
    stop_argument("Unsupported op %s; there are %s", describe(task$op), quoted(names(cell_ops)))
  params <- task_parameters(entry, task$params, list(...))
  device <- if (is.null(backend)) task$device else one_device(backend, cell_devices)
  backend <- resolved_backend(device)
  mat <- as_cell_matrix(task$matrix, "matrix")
  values <- if (is_compressed(mat)) mat@x else mat
  if (length(values) > 0L && !all(is.finite(c(min(values), max(values))))) {
    stop_argument("the matrix of the object or task has NA, NaN or infinite values")
  }
  if (min(dim(mat)) == 0L) {
    stop_shape("the matrix is %s, but needs a feature and at least 2 cells", shape_text(mat))
  }
  ag_local_mode(matmul_precision = "f32")
  watch <- stopwatch()
  run <- \(...) entry$engine(mat = mat, backend = backend, ...)
  result <- with_no_grad(do.call(run, params))
  result$timings[["total"]] <- watch()
  result
}

task_parameters <- function(entry, params, overrides) {
  if (!has_distinct_names(overrides)) stop_argument("each parameter in ... needs a name of its own")
  params[names(overrides)] <- overrides
  known <- setdiff(names(formals(entry$engine)), c("mat", "backend"))
  for (name in setdiff(names(params), known)) {
    stop_argument("op %s has no parameter %s, only %s", quoted(entry$op), name, toString(known))
  }
  for (name in setdiff(entry$params, names(params))) {
    stop_argument("op %s requires parameter %s", quoted(entry$op), name)
  }
  params
}

resolved_backend <- function(device) {
  if (device == "auto") {
    return(if (has_fast_gpu()) "vulkan" else "cpu")
  }
  if (device == "vulkan" && gpu_count() == 0L) {
    message("No GPU, so falling back to CPU: ", vulkan_devices()$why_none)
    return("cpu")
  }
  device
}

# Each call of the result gives the seconds since the one before.
stopwatch <- function() {
  last <- proc.time()[["elapsed"]]
  function() {
    before <- last
    (last <<- proc.time()[["elapsed"]]) - before
  }
}

#' @rdname ggml_task
#' @export
ggml_result <- function(embedding, metadata = list(), timings = numeric(0)) {
  is_table <- is_numeric_data(embedding) || is.data.frame(embedding) || isS4(embedding)
  check(is_table && length(dim(embedding)) == 2L, embedding, "a numeric matrix or a data frame")
  check(is_named_list(metadata), metadata, "a named list")
  check(are_numbers(timings) && has_distinct_names(timings), timings, "named seconds")
  if (!"total" %in% names(timings)) timings <- c(total = sum(timings), timings)
  parts <- list(embedding = embedding, metadata = metadata, timings = timings)
  structure(parts, class = "ggml_result")
}

#' @rdname ggml_task
#' @export
ggml_ops_registry <- function(op = NULL) {
  check(is.null(op) || is_one_string(op), op, "NULL or a single operation name")
  entries <- Map(\(op, entry) c(list(op = op), entry), names(cell_ops), cell_ops)
  if (is.null(op)) entries else entries[[op]]
}

cell_op <- function(engine, desc, params = character(), sparse_ok = FALSE) {
  list(engine = engine, params = params, desc = desc, sparse_ok = sparse_ok)
}

cell_ops <- list(
  embed = cell_op(embed_cells, "principal components", params = "n_components"),
  largest_gene = cell_op(largest_genes, "each cell's most abundant gene", sparse_ok = TRUE),
  neighbors = cell_op(neighbor_graphs, "graphs of nearest and of shared neighbours"),
  normalize = cell_op(normalize_cells, "logarithms of relative counts", sparse_ok = TRUE),
  scale = cell_op(scale_genes, "each gene's z-scores", sparse_ok = TRUE),
  umap = cell_op(umap_layout, "a UMAP layout")
)

#' @export
print.ggml_task <- function(x, ...) {
  cat(sprintf(
    "<ggml_task> op=%s  matrix=%d features x %d cells  device=%s\n",
    x$op, nrow(x$matrix), ncol(x$matrix), x$device
  ))
  invisible(x)
}

#' @export
print.ggml_result <- function(x, ...) {
  kind <- x$metadata[["kind"]] %||% "reduction"
  axes <- switch(kind,
    transform = c("features", "cells"), graph = c("cells", "cells"), c("cells", "components")
  )
  cat(sprintf(
    "<ggml_result> embedding=%s  backend=%s\n",
    paste(dim(x$embedding), axes, collapse = " x "), x$metadata[["backend"]] %||% "unknown"
  ))
  invisible(x)
}
