# The ops of RunGGML() that treat each cell or each gene apart.

normalize_cells <- function(mat, backend = "cpu", scale_factor = 1e4, chunk_size = NULL) {
  check(is_positive(scale_factor), scale_factor, "a positive number")
  blocks <- cell_blocks(mat, chunk_size)
  if (min(0, if (is_compressed(mat)) mat@x else mat) < 0) {
    stop_argument("normalize needs counts, but the matrix has negative values")
  }
  totals <- cell_totals(mat)
  factors <- ifelse(totals > 0, scale_factor / totals, 0)
  metadata <- list(kind = "transform", layer = "data", scale_factor = scale_factor)
  if (is_compressed(mat)) { # zeros stay zeros, so the stored values will do, as one row
    scaled <- t(mat@x * rep(factors, diff(mat@p)))
    logarithms <- \(block, cells) log1p(ag_tensor(block))
    mat@x <- c(mapped_blocks(scaled, cell_blocks(scaled, NULL), backend, logarithms))
    mat@factors <- list()
    metadata$sparse <- TRUE
  } else {
    logarithms <- \(block, cells) log1p(ag_tensor(block) * t(factors[cells]))
    mat <- `dimnames<-`(mapped_blocks(mat, blocks, backend, logarithms), dimnames(mat))
  }
  ggml_result(mat, c(list(backend = backend), metadata))
}

scale_genes <- function(mat, backend = "cpu", max_value = 10, scale_backend = "cpu",
                        chunk_size = NULL) {
  check(is_number(max_value) && max_value > 0, max_value, "a positive number")
  backend <- step_backend(backend, scale_backend)
  blocks <- cell_blocks(mat, chunk_size)
  means <- gene_means(mat)
  squares <- summed_blocks(mat, blocks, \(block, cells) rowSums((block - means)^2))
  deviations <- sqrt(squares / max(ncol(mat) - 1, 1))
  deviations[deviations <= 1e-11 * abs(means)] <- 1 # a constant gene, but for its mean's rounding
  scores <- mapped_blocks(mat, blocks, backend, \(block, cells) {
    ag_minimum(ag_tensor(block - means) / deviations, max_value)
  })
  dimnames(scores) <- if (any(lengths(dimnames(mat)))) dimnames(mat)
  metadata <- list(backend = backend, kind = "transform", layer = "scale.data")
  metadata$max_value <- max_value
  if (is_compressed(mat) && is_chunked(mat, chunk_size)) metadata$chunked <- TRUE
  ggml_result(scores, metadata)
}

largest_genes <- function(mat, backend = "cpu", chunk_size = NULL) {
  found <- do.call(rbind, lapply(cell_blocks(mat, chunk_size), function(cells) {
    block <- dense_block(mat, cells)
    genes <- apply(block, 2L, which.max)
    cbind(genes, block[cbind(genes, seq_along(cells))])
  }))
  totals <- cell_totals(mat)
  names <- rownames(mat) %||% as.character(seq_len(nrow(mat)))
  table <- data.frame(
    largest_gene = replace(names[found[, 1L]], totals == 0, NA),
    percent.Largest.Gene = ifelse(totals == 0, 0, 100 * found[, 2L] / totals),
    row.names = if (has_cell_names(colnames(mat))) colnames(mat)
  )
  ggml_result(table, list(backend = "cpu", kind = "coldata"))
}

# Merged samples often repeat their barcodes.
has_cell_names <- function(names) !is.null(names) && !anyNA(names) && !anyDuplicated(names)
