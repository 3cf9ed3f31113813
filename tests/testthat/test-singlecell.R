skip_if_not_installed("Matrix")

# Counts of three kinds of cell, with an empty cell and a gene that is never seen.
simulated_counts <- function(genes = 30, cells = 90) {
  withr::local_seed(1)
  rates <- matrix(stats::rgamma(genes * 3, 0.5, 0.2), genes)[, rep_len(1:3, cells)]
  counts <- matrix(stats::rpois(genes * cells, rates), genes)
  counts[, 2L] <- counts[3L, ] <- 0L
  `dimnames<-`(counts, list(paste0("g", seq_len(genes)), paste0("c", seq_len(cells))))
}

sparse <- function(x) Matrix::Matrix(x, sparse = TRUE)

with_signs_of <- function(x, other) unname(x * rep(sign(colSums(x * other)), each = nrow(x)))

cell_device <- function(device) if (device == "gpu") "vulkan" else "cpu"

test_on(c("cpu", "gpu"), "dense, sparse and chunked input give R's own results", {
  counts <- simulated_counts()
  tolerance <- if (device == "gpu") 2e-4 else 1e-10
  normalized <- log1p(100 * t(t(counts) / pmax(colSums(counts), 1)))
  scaled <- pmin((counts - rowMeans(counts)) / replace(apply(counts, 1L, stats::sd), 3L, 1), 2)
  pca <- stats::prcomp(t(counts), rank. = 3)
  for (case in list(list(counts), list(sparse(counts), chunk_size = 40))) {
    run <- \(op, ...) do.call(RunGGML, c(case, op = op, device = cell_device(device), list(...)))
    result <- run("normalize", scale_factor = 100)
    expect_identical(class(result$embedding), class(case[[1L]]))
    expect_identical(dimnames(result$embedding), dimnames(counts))
    expect_close(as.matrix(result$embedding), normalized, tolerance)
    result <- run("scale", max_value = 2, scale_backend = "vulkan")
    expect_close(result$embedding, scaled, tolerance)
    expect_identical(result$metadata$backend, cell_device(device))
    result <- run("embed", n_components = 3)
    expect_close(with_signs_of(result$embedding, pca$x), unname(pca$x), 10 * tolerance)
    expect_close(with_signs_of(result$metadata$loadings, pca$rotation), pca$rotation, tolerance)
    expect_close(result$metadata$stdev, pca$sdev[1:3], tolerance)
    expect_identical(result$metadata$chunked, if (length(case) > 1L) TRUE)
    expect_identical(run("largest_gene")$embedding, data.frame(
      largest_gene = replace(rownames(counts)[apply(counts, 2L, which.max)], 2L, NA),
      percent.Largest.Gene = 100 * apply(counts, 2L, max) / pmax(colSums(counts), 1)
    ))
  }
  expect_identical(ag_default_device(), device)
})

test_that("components of many genes are found by iteration, whatever the rank", {
  withr::local_seed(1)
  for (size in list(c(600, 200), c(4200, 12))) {
    counts <- simulated_counts(size[1L], size[2L])
    pca <- stats::prcomp(t(counts), rank. = 8)
    expect_no_draw(result <- RunGGML(sparse(counts), n_components = 8, device = "cpu"))
    expect_close(with_signs_of(result$embedding, pca$x), unname(pca$x), 1e-4)
  }
  expect_close(RunGGML(matrix(1, 600, 3), n_components = 2)$embedding, matrix(0, 3, 2))
  uncentered <- RunGGML(diag(c(3, 4)), center = FALSE, device = "cpu")
  expect_close(uncentered$metadata$stdev, c(4, 3))
  expect_named(uncentered$timings, c("total", "centre", "matmul_cov", "eigen", "matmul_proj"))
})

test_that("the components of a sparse matrix never need it dense", {
  skip_if_not(capabilities("profmem"))
  mat <- Matrix::sparseMatrix(rep(1:100, 100), 1:10000, x = 1:10000) # 8 MB if dense
  log <- withr::local_tempfile()
  utils::Rprofmem(log, threshold = 4e5)
  RunGGML(mat, n_components = 2, device = "cpu", chunk_size = 1000)
  utils::Rprofmem(NULL)
  bytes <- as.double(sub(" *:.*", "", grep("^[0-9]", readLines(log), value = TRUE)))
  expect_true(length(bytes) > 0L && max(bytes) < 4e6)
})

test_on(c("cpu", "gpu"), "neighbours are exact, and the shared graph is their Jaccard index", {
  x <- matrix(stats::rnorm(3 * 203), 3) + 1000
  x[, 2L] <- x[, 1L]
  distances <- `diag<-`(as.matrix(stats::dist(t(x))), -1)
  nn <- unname(t(apply(distances, 1L, rank, ties.method = "first") <= 6)) + 0
  jaccard <- tcrossprod(nn) / (12 - tcrossprod(nn))
  found <- RunGGML(x, "neighbors",
    device = cell_device(device), n_neighbors = 5, prune_snn = 1 / 5, knn_backend = "vulkan"
  )$metadata
  expect_identical(unname(as.matrix(found$nn)), nn)
  expect_close(as.matrix(found$snn), jaccard * (jaccard >= 1 / 5))
  expect_identical(found[c("backend", "n_snn_edges")], list(
    backend = cell_device(device), n_snn_edges = sum(jaccard >= 1 / 5)
  ))
  x[1L, 101:203] <- x[1L, 101:203] + 1e5 # too far for products in single precision
  search <- \(...) RunGGML(x, "neighbors", n_neighbors = 5, ...)$metadata$nn
  expect_identical(search(device = cell_device(device), knn_backend = "vulkan"), search())
  expect_identical(RunGGML(diag(2), "neighbors")$metadata$n_neighbors, 1L)
})

test_that("UMAP keeps clusters apart, in any number of dimensions, and draws no random number", {
  skip_if_not_installed("uwot")
  withr::local_seed(1)
  kinds <- rep(1:3, 30)
  task <- ggml_task("umap", diag(10, 3)[, kinds] + stats::rnorm(270), list(n_epochs = 50))
  expect_no_draw(result <- ggml_run(task, n_components = 3))
  expect_identical(colnames(result$embedding), paste0("UMAP_", 1:3))
  nearest <- apply(`diag<-`(as.matrix(stats::dist(result$embedding)), Inf), 1L, which.min)
  expect_identical(kinds[nearest], kinds)
  expect_close(unlist(result$metadata[c("a", "b")]), c(1.577, 0.895), 1e-3)
  withr::local_seed(2)
  expect_identical(ggml_run(task, n_components = 3)$embedding, result$embedding)
  expect_identical(dim(RunGGML(diag(3), "umap")$embedding), 3:2)
})

# SeuratObject's pbmc_small holds what Seurat made of its counts.
test_that("a Seurat object gets Seurat's own results, in their places", {
  skip_if_not_installed("SeuratObject")
  theirs <- SeuratObject::pbmc_small
  genes <- SeuratObject::VariableFeatures(theirs)
  counts <- ggml_extract(theirs, layer = "counts", keep_sparse = TRUE)
  ours <- SeuratObject::CreateSeuratObject(counts)
  expect_refusal(RunGGML(ours, layer = "scale.data"), "\"scale.data\" is absent or empty")
  ours <- RunGGML(ours, "normalize", device = "cpu") |>
    RunGGML("scale", genes = genes) |>
    RunGGML(layer = "scale.data", n_components = 5, reduction_name = "pca", device = "cpu") |>
    RunGGML("neighbors", reduction = "pca", dims = 1:3, cells = 80:1) |>
    RunGGML("largest_gene", cells = 2:3)
  expect_close(ggml_extract(ours), ggml_extract(theirs))
  scaled <- \(x) ggml_extract(x, layer = "scale.data", genes = genes)
  expect_close(scaled(ours), scaled(theirs))
  scores <- SeuratObject::Embeddings(theirs, "pca")[, 1:5]
  expect_close(with_signs_of(SeuratObject::Embeddings(ours, "pca"), scores), unname(scores), 1e-5)
  expect_close(SeuratObject::Stdev(ours, "pca"), SeuratObject::Stdev(theirs, "pca")[1:5], 1e-6)
  expect_identical(colnames(SeuratObject::Loadings(ours, "pca")), paste0("pca_", 1:5))
  expect_s4_class(ours[["RNA_snn"]], "Graph")
  expect_identical(SeuratObject::DefaultAssay(ours[["RNA_nn"]]), "RNA")
  graph <- RunGGML(t(scores[, 1:3]), "neighbors")$embedding
  expect_close(as.matrix(ours[["RNA_snn"]]), as.matrix(graph))
  expect_identical(unname(which(!is.na(ours$largest_gene))), 2:3)
  expect_named(SeuratObject::Misc(ours, "data_ggml")[1:3], c("backend", "timings", "kind"))
  expect_named(attr(ours, "ggml_timings"), "total")

  expect_refusal(RunGGML(ours, cells = 1:9), "subset the object first")
  expect_refusal(RunGGML(ours, assay = "ADT"), "assay must be one of \"RNA\"")
  expect_refusal(RunGGML(ours, "umap", reduction = "tsne"), "reduction must be one of \"pca\"")
  expect_refusal(RunGGML(ours, "umap", reduction = "pca", dims = 1:6), "dims has 6")
})

test_that("a SingleCellExperiment gets the results of its matrix, in their places", {
  skip_if_not_installed("SingleCellExperiment")
  counts <- simulated_counts()
  x <- SingleCellExperiment::SingleCellExperiment(list(counts = sparse(counts)))
  expect_refusal(RunGGML(x), "layer must be one of \"counts\"")
  for (op in c("normalize", "scale", "largest_gene", "embed")) x <- RunGGML(x, op, n_components = 4)
  x <- RunGGML(x, "neighbors", reduction = "ggml", reduction_name = "graph")
  data <- RunGGML(counts, "normalize")$embedding
  scores <- RunGGML(data, n_components = 4)$embedding
  expect_s4_class(SingleCellExperiment::logcounts(x), "dgCMatrix")
  expect_close(ggml_extract(x), data, 1e-5)
  expect_close(ggml_extract(x, "scaledata"), RunGGML(data, "scale")$embedding, 1e-5)
  expect_close(abs(SingleCellExperiment::reducedDim(x, "ggml")), abs(scores), 1e-3)
  expect_identical(colnames(SingleCellExperiment::reducedDim(x)), paste0("GGML_", 1:4))
  expect_identical(x$largest_gene, RunGGML(counts, "largest_gene")$embedding$largest_gene)
  expect_named(S4Vectors::metadata(x), paste0(
    c("logcounts", "scaledata", "ggml", "graph", "graph", "graph"), "_",
    c("ggml", "ggml", "ggml", "nn", "snn", "ggml")
  ))
  expect_refusal(RunGGML(x, "scale", genes = 1:3), "subset it first")

  unnamed <- SingleCellExperiment::SingleCellExperiment(list(counts = unname(counts)))
  reversed <- RunGGML(unnamed, "normalize", genes = 30:1, cells = 90:1)
  expect_close(ggml_extract(reversed), unname(data), 1e-5)
  colnames(unnamed) <- rep(paste0("barcode", 1:45), 2L)
  expect_refusal(RunGGML(unnamed, "normalize", cells = colnames(unnamed)), "result has 45 cells")
})

test_that("tasks and results print, and what cannot be run is refused", {
  x <- simulated_counts(4, 6)
  task <- ggml_task("embed", x, device = "cpu")
  expect_prints(task, "<ggml_task> op=embed  matrix=4 features x 6 cells  device=cpu")
  expect_prints(ggml_result(x), "<ggml_result> embedding=4 cells x 6 components  backend=unknown")
  expect_identical(ggml_extract(as.data.frame(x), genes = factor("g2")), x[2L, , drop = FALSE] + 0)
  sparse_ops <- Filter(\(op) op$sparse_ok, ggml_ops_registry())
  expect_named(sparse_ops, c("largest_gene", "normalize", "scale"))
  expect_null(ggml_ops_registry("embe"))

  expect_refusal(ggml_run(task), "requires parameter n_components")
  expect_refusal(ggml_run(task, n_components = 2, centre = TRUE), "no parameter centre")
  expect_refusal(ggml_run(ggml_task("cluster", x)), "Unsupported op")
  expect_refusal(ggml_run(x), "must be a ggml_task")
  expect_refusal(ggml_task(c("a", "b"), x), "single operation name")
  expect_refusal(ggml_task("embed", 1:3), "dense matrix or a dgCMatrix")
  expect_refusal(RunGGML(x, genes = c("g1", "CD4")), "genes has \"CD4\"")
  expect_refusal(RunGGML(x, reduction = "pca"), "reduction is not for a matrix")
  expect_refusal(RunGGML(replace(x, 1L, NA)), "NA")
  expect_refusal(RunGGML(-x, "normalize"), "negative")
  expect_refusal(RunGGML(x, "neighbors", cells = 1), "at least 2 cells")
  expect_refusal(RunGGML(x[0L, ], "neighbors"), "at least 2 cells")
  fallback <- in_new_process(variables = no_driver(), \() {
    tryCatch(RunGGML(diag(2), device = "vulkan"), message = conditionMessage)
  })
  expect_match(fallback, "falling back to CPU")
})
