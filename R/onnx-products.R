# ONNX's matrix products. A row-major matrix is its transpose to the engine, so a b is run as b a.

# As NumPy's matmul. `order` rearranges the axes of `b` first.
value_product <- function(a, b, order = seq_along(b$shape)) {
  check_rank(a, 1:6)
  check_rank(b, 1:6)
  left <- with_rank(a$shape, max(2L, rank_of(a)))
  right <- c(b$shape[order], if (rank_of(b) == 1L) 1)
  batches <- lapply(list(left, right), utils::head, -2L)
  batch <- broadcast_shape(batches)
  sides <- c(utils::tail(left, 2L), utils::tail(right, 2L))
  if (sides[2L] != sides[3L]) {
    stop_shape("%s and %s cannot be multiplied", bracketed(left), bracketed(right))
  }
  shape <- c(batch, if (rank_of(a) > 1L) sides[1L], if (rank_of(b) > 1L) sides[4L])
  tensors <- list(value_tensor(a), weight_tensor(b, order))
  if (rank_of(b) <= 2L) { # one product for all of a's rows
    tensors <- Map(reshaped, tensors, list(c(sides[2L], prod(left) / sides[2L]), sides[4:3]))
  } else if (sum(batch != 1) > 2L) { # the engine has two axes of batches
    tensors <- Map(tensors, list(sides[2:1], sides[4:3]), f = function(x, sizes) {
      reshaped(expanded(x, c(sizes, rev(batch))), c(sizes, prod(batch)))
    })
  }
  device_value(ag_matmul(tensors[[2L]], tensors[[1L]]), shape, a$type)
}

# ---- Einsum: a term is a value and a label for each of its axes ----

# An ellipsis stands for the labels "<n>" to "1", so that those of different ranks line up.
einsum_labels <- function(text, rank) {
  labels <- strsplit(sub("...", ".", text, fixed = TRUE), "")[[1L]]
  at <- match(".", labels)
  if (!is.na(at)) labels <- append(labels[-at], rev(seq_len(rank(length(labels) - 1L))), at - 1L)
  labels
}

# Sums over the labels that are not among `kept`, and puts the rest in that order.
term_reduced <- function(term, kept) {
  x <- term$value
  lost <- which(!term$labels %in% kept)
  if (length(lost) > 0L) x <- value_reshaped(value_reduced(x, lost, "sum"), x$shape[-lost])
  value_permuted(x, match(kept, intersect(term$labels, kept)))
}

# Takes the diagonal wherever a label stands twice.
term_without_repeats <- function(term) {
  while (second <- anyDuplicated(term$labels)) {
    pair <- c(match(term$labels[second], term$labels), second)
    order <- c(pair, seq_along(term$labels)[-pair])
    shape <- term$value$shape[order]
    x <- value_rearranged(term$value, term$value$shape, order, c(shape[1L]^2, shape[-(1:2)]))
    diagonal <- host_value(positions_to(shape[1L]) * (shape[1L] + 1))
    term <- list(value = value_gathered(x, 1L, diagonal), labels = term$labels[order][-1L])
  }
  term
}

term_product <- function(a, b, needed, sizes) {
  shared <- intersect(a$labels, b$labels)
  batch <- intersect(shared, needed)
  inner <- setdiff(shared, needed)
  rows <- intersect(setdiff(a$labels, shared), needed)
  columns <- intersect(setdiff(b$labels, shared), needed)
  as_matrices <- function(term, ...) {
    value_reshaped(term_reduced(term, c(...)), vapply(list(...), \(x) prod(sizes[x]), 0))
  }
  y <- value_product(as_matrices(a, batch, rows, inner), as_matrices(b, batch, inner, columns))
  labels <- c(batch, rows, columns)
  list(value = value_reshaped(y, unname(sizes[labels])), labels = labels)
}

einsum <- function(..., equation) {
  equation <- gsub(" ", "", equation, fixed = TRUE)
  term <- "[a-zA-Z]*(\\.\\.\\.)?[a-zA-Z]*"
  is_valid <- nchar(equation) < 500L && grepl(sprintf("^%1$s(,%1$s)*(->%1$s)?$", term), equation)
  texts <- strsplit(paste0(sub("->.*", "", equation), ","), ",", fixed = TRUE)[[1L]]
  check(is_valid && length(texts) == ...length(), equation, "one with a term for each input")
  terms <- Map(list(...), texts, f = function(x, text) {
    labels <- einsum_labels(text, \(named) max(0L, rank_of(x) - named))
    check_rank(x, length(labels))
    list(value = x, labels = labels)
  })
  labels <- unlist(lapply(terms, \(term) term$labels))
  sizes <- vapply(split(unlist(lapply(list(...), \(x) x$shape)), labels), max, 0)
  dots <- sum(!grepl("[a-zA-Z]", names(sizes)))
  single <- setdiff(intersect(c(LETTERS, letters), labels), labels[duplicated(labels)])
  result <- if (grepl("->", equation, fixed = TRUE)) sub(".*->", "", equation)
  result <- einsum_labels(result %||% paste(c("...", single), collapse = ""), \(named) dots)
  check(all(result %in% labels, !anyDuplicated(result)), equation, "one whose labels match")
  terms <- lapply(terms, function(term) {
    term$value <- value_expanded(term$value, unname(sizes[term$labels]))
    term_without_repeats(term)
  })
  while (length(terms) > 1L) {
    needed <- c(result, unlist(lapply(terms[-(1:2)], \(term) term$labels)))
    terms <- c(list(term_product(terms[[1L]], terms[[2L]], needed, sizes)), terms[-(1:2)])
  }
  term_reduced(terms[[1L]], result)
}

product_operators <- list(
  MatMul = function(a, b) value_product(a, b),
  Gemm = function(a, b, c = NULL, alpha = 1, beta = 1, transa = 0, transb = 0, broadcast = 1) {
    check_rank(a, 2L)
    check_rank(b, 2L)
    scaled <- function(x, factor) if (factor == 1) x else value_mapped(\(x) x * factor, list(x))
    y <- value_product(if (transa) value_permuted(a, 2:1) else a, b, if (transb) 2:1 else 1:2)
    y <- scaled(y, alpha)
    if (is.null(c) || beta == 0) y else value_mapped(`+`, list(y, scaled(c, beta)))
  },
  Einsum = einsum
)
