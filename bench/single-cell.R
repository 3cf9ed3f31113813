# RunGGML() beside Seurat, on simulated sparse counts of 20 kinds of cell. Prints
# step,way,cpu_seconds,largest_mb,difference. The fourth is R's largest single allocation. The
# difference is the largest from Seurat's result; for the graph, which Seurat only approximates, it
# is the share of edges that differ. Seurat's PCA depends on R's BLAS, which the first line names.
#
# usage: Rscript bench/single-cell.R [cells, 50000 by default] [genes, 2000 by default]
library(ggmlR)
set.seed(1)
sizes <- c(50000, 2000)
sizes[seq_along(commandArgs(TRUE))] <- as.double(commandArgs(TRUE))
cat("# Seurat", format(packageVersion("Seurat")), "on", extSoftVersion()[["BLAS"]], "\n")

rates <- matrix(rgamma(sizes[2L] * 20, 0.3, 2), sizes[2L])
counts <- do.call(cbind, lapply(seq_len(sizes[1L] / 1000), function(i) {
  block <- rates[, sample(20, 1000, replace = TRUE)]
  Matrix::Matrix(rpois(length(block), block), nrow(block), sparse = TRUE)
}))
dimnames(counts) <- Map(paste0, c("gene", "cell"), lapply(dim(counts), seq_len), USE.NAMES = FALSE)

measure <- function(step, way, expr, difference = \(value) NA) {
  log <- tempfile()
  Rprofmem(log, threshold = 1e6)
  seconds <- sum(system.time(expr)[1:2])
  Rprofmem(NULL)
  largest <- max(0, as.double(sub(" *:.*", "", grep("^[0-9]", readLines(log), value = TRUE)))) / 1e6
  cat(sprintf("%s,%s,%.1f,%.0f,%.1e\n", step, way, seconds, largest, as.double(difference(expr))))
  invisible(expr)
}

data <- measure("normalize", "Seurat", Seurat::LogNormalize(counts, verbose = FALSE))
measure("normalize", "ggmlR", RunGGML(counts, "normalize"), \(x) max(abs(x$embedding - data)))

# Seurat's PCA starts from a dense matrix of centered genes, which is not counted in its time.
centered <- Seurat::ScaleData(data, do.scale = FALSE, scale.max = Inf, verbose = FALSE)
pca <- measure("pca", "Seurat", Seurat::RunPCA(centered, assay = "RNA", verbose = FALSE))
rm(centered)
scores <- SeuratObject::Embeddings(pca)[, 1:19] # the rest are noise, with no order to speak of
measure("pca", "ggmlR", RunGGML(data), \(x) max(abs(abs(x$embedding[, 1:19]) - abs(scores))))

graphs <- measure("neighbors", "Seurat", Seurat::FindNeighbors(scores, verbose = FALSE))
measure("neighbors", "ggmlR", RunGGML(t(scores), "neighbors", n_neighbors = 19), function(x) {
  1 - sum(x$metadata$nn * graphs$nn) / sum(graphs$nn)
})
