# The ops of RunGGML() that start from each cell's nearest neighbours.

neighbor_graphs <- function(mat, backend = "cpu", n_neighbors = 20L, prune_snn = 1 / 15,
                            knn_backend = "cpu", gpu_neighbor_max_cells = NULL) {
  check(is_share(prune_snn), prune_snn, "a number from 0 to 1")
  require_package("Matrix", "graphs of cells")
  watch <- stopwatch()
  nearest <- nearest_cells(mat, n_neighbors, backend, knn_backend, gpu_neighbor_max_cells)
  timings <- c(knn = watch())
  size <- ncol(nearest$cells)
  nn <- Matrix::sparseMatrix(
    c(row(nearest$cells)), c(nearest$cells),
    x = 1, dims = rep(ncol(mat), 2L), dimnames = list(colnames(mat), colnames(mat))
  )
  snn <- methods::as(Matrix::tcrossprod(nn), "generalMatrix")
  jaccard <- snn@x / (2 * size - snn@x)
  snn@x <- jaccard * (jaccard >= prune_snn)
  snn <- Matrix::drop0(snn)
  metadata <- list(
    backend = nearest$backend, kind = "graph", nn = nn, snn = snn, n_neighbors = size - 1L,
    prune_snn = prune_snn, n_snn_edges = length(snn@x)
  )
  ggml_result(snn, metadata, c(timings, snn = watch()))
}

umap_layout <- function(mat, backend = "cpu", n_components = 2L, n_neighbors = 15L, min_dist = 0.1,
                        spread = 1, n_epochs = 200L, sgd_backend = "cpu", knn_backend = "cpu",
                        gpu_neighbor_max_cells = NULL) {
  check_each(is_count, "a positive integer", n_components, n_epochs)
  check(is_positive(spread), spread, "a positive number")
  check(is_number(min_dist) && min_dist >= 0 && min_dist <= spread, min_dist, "from 0 to spread")
  step_backend(backend, sgd_backend)
  require_package("uwot", "the op \"umap\"")
  watch <- stopwatch()
  nearest <- nearest_cells(mat, n_neighbors, backend, knn_backend, gpu_neighbor_max_cells)
  timings <- c(graph = watch())
  curve <- umap_curve(min_dist, spread)
  layout <- with_fixed_seed(42L, uwot::umap(
    NULL,
    nn_method = list(idx = nearest$cells, dist = nearest$distances), n_components = n_components,
    a = curve[["a"]], b = curve[["b"]], n_epochs = n_epochs, ret_extra = "fgraph",
    init = if (ncol(mat) > 2 * n_components + 2) "spectral" else "random",
    n_threads = ggml_get_n_threads(), verbose = FALSE
  ))
  labels <- list(colnames(mat), paste0("UMAP_", seq_len(n_components)))
  metadata <- list(
    backend = "cpu", backend_dist = nearest$backend, backend_sgd = "cpu", a = curve[["a"]],
    b = curve[["b"]], n_neighbors = n_neighbors, n_edges = sum(layout$fgraph@x > 1e-3) %/% 2L
  )
  embedding <- matrix(layout$embedding, ncol(mat), dimnames = labels)
  ggml_result(embedding, metadata, c(timings, sgd = watch()))
}

# The a and b with which 1 / (1 + a d^2b) is nearest to UMAP's membership at the distance d.
umap_curve <- function(min_dist, spread) {
  d <- seq(0, 3, length.out = 300L) # in units of `spread`, so that one start serves for all
  membership <- pmin(1, exp(min_dist / spread - d))
  error <- \(p) sum((1 / (1 + exp(p[1L]) * d^(2 * exp(p[2L]))) - membership)^2)
  best <- exp(stats::optim(c(0, 0), error, control = list(reltol = 1e-12))$par)
  c(a = best[1L] / spread^(2 * best[2L]), b = best[2L])
}

# Gives the `backend` that searched, and `cells` and `distances`, which have a row for each cell:
# itself, and then its neighbours from the nearest.
nearest_cells <- function(mat, n_neighbors, backend, knn_backend, gpu_neighbor_max_cells) {
  backend <- step_backend(backend, knn_backend)
  count <- ncol(mat)
  k <- min(as_size(n_neighbors), count - 1L)
  if (k == 0L) stop_shape("a search for neighbours needs at least 2 cells")
  most <- gpu_neighbor_max_cells %||% Inf
  check(is_number(most) && most >= 0, most, "NULL or a number of cells", "gpu_neighbor_max_cells")
  if (k > 32L || count > most) backend <- "cpu"
  x <- unname(as_dense(mat))

  # Distances from products lose digits. So the search gives a few more than are needed, and those
  # are measured directly.
  candidates <- on_backend(backend, nearest_by_products(x, min(k + 9L, count)))
  squares <- apply(candidates, 1L, \(others) colSums((x[, others, drop = FALSE] - x)^2))
  candidates <- t(candidates)
  squares[candidates == seq_len(count)] <- Inf
  ranked <- matrix(order(row(squares), squares, candidates), count, byrow = TRUE)
  kept <- c(ranked[, seq_len(k)])

  # A GPU has fewer digits. If its rounding could hide a nearer cell, the CPU searches again.
  if (backend == "vulkan" && ncol(ranked) < count) {
    rounding <- 4e-6 * (colSums((x - rowMeans(x))^2) + squares[ranked[, k]])
    if (any(squares[ranked[, ncol(ranked) - 1L]] - squares[ranked[, k]] < rounding)) {
      return(nearest_cells(mat, k, "cpu", "cpu", NULL))
    }
  }
  list(
    backend = backend, cells = matrix(c(seq_len(count), candidates[kept]), count),
    distances = matrix(c(numeric(count), sqrt(squares[kept])), count)
  )
}

# A column with the `k` nearest for each column of `x`. Of the cells y, the nearest to x has the
# largest x'y - y'y / 2, which is one product. Sorting all of those would take far longer than the
# product. So the cells are put in groups: the k best are in the k groups with the best maxima.
nearest_by_products <- function(x, k) {
  x <- x - rowMeans(x)
  x <- x / max(abs(x), .Machine$double.xmin)
  size <- ceiling(sqrt(ncol(x) / k))
  groups <- max(ceiling(ncol(x) / size), k)
  others <- matrix(0, size * groups, nrow(x) + 1L)
  others[, nrow(x) + 1L] <- -1e30 # the rows that only fill the groups
  others[seq_len(ncol(x)), ] <- cbind(t(x), -colSums(x^2) / 2)
  others <- ag_tensor(others)
  best <- \(scores) sliced(argsort_columns(-scores), 1L, 0, k)
  blocks <- batches_of(seq_len(ncol(x)), max(2^21 %/% nrow(others), 16))
  found <- lapply(blocks, function(cells) {
    count <- length(cells)
    scores <- ag_matmul(others, rbind(x[, cells, drop = FALSE], 1))
    scores <- reshaped(scores, c(size, groups, count))
    maxima <- gathered(scores, argmax_along(scores, 1L), 1L)
    chosen <- best(reshaped(maxima, c(groups, count)))
    finalists <- gathered(scores, reshaped(chosen, c(1, k, count)), 2L)
    within <- as.matrix(best(reshaped(finalists, c(size * k, count))))
    as.matrix(chosen)[cbind(c(within %/% size) + 1, c(col(within)))] * size + within %% size + 1
  })
  matrix(as.integer(unlist(found)), k)
}
