# Principal components, as the leading eigenvectors of the genes' covariance.

embed_cells <- function(mat, backend = "cpu", n_components, center = TRUE, chunk_size = NULL) {
  count <- min(as_size(n_components), dim(mat))
  as_switch(center)
  blocks <- cell_blocks(mat, chunk_size)
  watch <- stopwatch()
  means <- if (center) gene_means(mat) else 0
  centered <- \(block) ag_tensor(block - means, dtype = "f32")
  scores_on <- function(vectors) {
    mapped_blocks(mat, blocks, backend, \(block, cells) ag_matmul(t(vectors), centered(block)),
      rows = ncol(vectors)
    )
  }
  summed_products <- function(f) {
    on_backend(backend, summed_blocks(mat, blocks, \(block, cells) as.matrix(f(centered(block)))))
  }
  timings <- c(centre = watch())

  # The covariance of all of a genome's genes would take gigabytes, and hours to compute. Its
  # products with a few vectors need only a pass over the cells.
  times <- if (nrow(mat) <= 4096L) {
    scatter <- mirrored(summed_products(lower_products))
    \(vectors) host_product(scatter, vectors)
  } else {
    \(vectors) summed_products(\(x) ag_matmul(x, t(ag_matmul(t(vectors), x))))
  }
  timings[["matmul_cov"]] <- watch()
  leading <- leading_eigen(times, nrow(mat), count, if (backend == "cpu") 1e-12 else 1e-5)
  timings[["eigen"]] <- watch()
  scores <- t(scores_on(leading$vectors))
  timings[["matmul_proj"]] <- watch()

  labels <- paste0("PC_", seq_len(count))
  metadata <- list(
    backend = backend, stdev = sqrt(pmax(leading$values, 0) / max(ncol(mat) - 1, 1)),
    loadings = `dimnames<-`(leading$vectors, list(rownames(mat), labels)), centered = center
  )
  if (is_chunked(mat, chunk_size)) {
    metadata$chunked <- TRUE
    timings <- numeric()
  }
  ggml_result(`dimnames<-`(scores, list(colnames(mat), labels)), metadata, timings)
}

# x t(x) is symmetric, so only its bands of rows up to the diagonal are computed. The rest is 0.
lower_products <- function(x) {
  bands <- lapply(batches_of(seq_len(nrow(x)), 512L), function(rows) {
    end <- last_of(rows)
    band <- ag_matmul(sliced(x, 1L, rows[1L] - 1, length(rows)), t(sliced(x, 1L, 0, end)))
    padded(band, 2L, 0, nrow(x) - end)
  })
  joined(bands, 1L)
}

mirrored <- function(lower) {
  is_upper <- upper.tri(lower)
  replace(lower, is_upper, t(lower)[is_upper])
}

# R's own `%*%` is many times slower, unless R has a tuned BLAS.
host_product <- function(a, b) on_backend("cpu", as.matrix(ag_matmul(ag_tensor(a), b)))

# The `count` largest eigenvalues of a positive semidefinite matrix, with their vectors, by block
# Lanczos with restarts. `times(vectors)` multiplies by the matrix, with a relative error of
# `rounding`. A basis grows by the products with its newest vectors. Seen from that basis the matrix
# is small, and its eigenvectors there are the estimates. The best of them start the next basis.
leading_eigen <- function(times, size, count, rounding) {
  width <- count + 10L
  wanted <- seq_len(count)
  if (size <= max(512L, 8L * width)) {
    all <- eigen(times(diag(size)), symmetric = TRUE)
    return(list(values = all$values[wanted], vectors = all$vectors[, wanted, drop = FALSE]))
  }
  basis <- images <- matrix(0, size, 0L)
  newest <- orthonormal_to(basis, matrix(0, size, width))
  for (restart in 1:200) {
    while (ncol(basis) < 6L * width) {
      image <- times(newest)
      basis <- cbind(basis, newest)
      images <- cbind(images, image)
      newest <- orthonormal_to(basis, image)
    }
    seen <- eigen(host_product(t(basis), images), symmetric = TRUE)
    best <- seen$vectors[, seq_len(2L * width)]
    basis <- host_product(basis, best)
    images <- host_product(images, best)
    values <- pmax(seen$values[wanted], 0)
    vectors <- basis[, wanted, drop = FALSE]
    errors <- sqrt(colSums((images[, wanted, drop = FALSE] - vectors * rep(values, each = size))^2))
    if (all(errors <= 1e-7 * sqrt(values * values[1L]) + rounding * values[1L])) {
      return(list(values = values, vectors = vectors))
    }
  }
  stop_engine("the principal components did not converge; try fewer n_components", "diverged")
}

# A little noise stands in for vectors that the basis already spans. The second round removes what
# rounding left of the basis in the first.
orthonormal_to <- function(basis, vectors) {
  noise <- with_fixed_seed(ncol(basis), stats::runif(length(vectors), -1, 1))
  vectors <- vectors / max(abs(vectors), .Machine$double.xmin) + 1e-14 * noise
  for (round in 1:2) {
    if (ncol(basis) > 0L) {
      vectors <- vectors - host_product(basis, t(host_product(t(vectors), basis)))
    }
    vectors <- qr.Q(qr(vectors, LAPACK = TRUE))
  }
  vectors
}
