# A matrix of genes by cells is a double matrix or a dgCMatrix. It may be too large to be dense, or
# to fit a GPU, so the engine gets it in dense blocks of cells.

is_compressed <- function(x) inherits(x, "dgCMatrix")

require_package <- function(package, purpose) {
  if (!requireNamespace(package, quietly = TRUE)) {
    stop_argument("the package %s is required for %s", package, purpose)
  }
}

# Anything sparse stays so.
as_cell_matrix <- function(x, name) {
  if (isS4(x) && !inherits(x, "ggml_matrix") && length(dim(x)) == 2L) {
    require_package("Matrix", "sparse matrices")
    classes <- if (methods::is(x, "sparseMatrix")) c("dMatrix", "generalMatrix", "CsparseMatrix")
    if (is.null(classes) && methods::is(x, "IterableMatrix")) classes <- "dgCMatrix" # BPCells
    x <- if (is.null(classes)) as.matrix(x) else Reduce(methods::as, classes, x)
  }
  if (is_compressed(x) || (is.double(x) && is.matrix(x) && !is.object(x))) {
    return(x)
  }
  check(length(dim(x)) == 2L, x, "a matrix of genes by cells", name)
  `dimnames<-`(as_plain_matrix(x, name), dimnames(as.matrix(x)))
}

as_dense <- function(mat) {
  if (!is_compressed(mat)) {
    return(mat)
  }
  check_memory(prod(dim(mat)) / 3)
  `dimnames<-`(dense_block(mat, seq_len(ncol(mat))), if (any(lengths(dimnames(mat)))) dimnames(mat))
}

# `cells` is a run of positions. Matrix's own `[` would take time for all the other cells.
dense_block <- function(mat, cells) {
  if (!is_compressed(mat)) {
    return(unname(mat[, cells, drop = FALSE]))
  }
  counts <- mat@p[cells + 1L] - mat@p[cells]
  stored <- mat@p[cells[1L]] + seq_len(sum(counts))
  block <- matrix(0, nrow(mat), length(cells))
  block[mat@i[stored] + rep(1 + nrow(mat) * (seq_along(cells) - 1), counts)] <- mat@x[stored]
  block
}

# The runs of cells. Unasked, a block has about 16 MB.
cell_blocks <- function(mat, chunk_size) {
  check(is.null(chunk_size) || is_count(chunk_size), chunk_size, "NULL or a positive integer")
  batches_of(seq_len(ncol(mat)), min(chunk_size, max(2^21 %/% nrow(mat), 64)))
}

# What the CRAN package reports as work in blocks.
is_chunked <- function(mat, chunk_size) ncol(mat) > (chunk_size %||% 20000)

on_backend <- function(backend, expr) {
  with_place(if (backend == "vulkan") 0L else cpu_place(fast = FALSE), expr)
}

# A step whose own `setting` must ask for the GPU too.
step_backend <- function(backend, setting, name = users_name(setting)) {
  if (one_device(setting, c("cpu", "vulkan"), name) == "vulkan") backend else "cpu"
}

# The sum over the blocks of `f(block, cells)`.
summed_blocks <- function(mat, blocks, f) {
  Reduce(\(total, cells) total + f(dense_block(mat, cells), cells), blocks, 0)
}

gene_means <- function(mat) unname(if (is_compressed(mat)) Matrix::rowMeans(mat) else rowMeans(mat))

cell_totals <- function(mat) unname(if (is_compressed(mat)) Matrix::colSums(mat) else colSums(mat))

# The dense matrix whose blocks are the tensors `f(block, cells)`.
mapped_blocks <- function(mat, blocks, backend, f, rows = nrow(mat)) {
  check_memory(rows / 3 * ncol(mat))
  result <- matrix(0, rows, ncol(mat))
  for (cells in blocks) {
    result[, cells] <- on_backend(backend, as.matrix(f(dense_block(mat, cells), cells)))
  }
  result
}
