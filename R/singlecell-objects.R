# Matrices out of Seurat and SingleCellExperiment objects, and results into them. All that differs
# between the two classes is in the table `containers`.

#' @rdname ggml_task
#' @export
ggml_extract <- function(x, assay = NULL, layer = "data", genes = NULL, cells = NULL, ...) {
  UseMethod("ggml_extract")
}

#' @export
ggml_extract.default <- function(x, assay = NULL, layer = "data", genes = NULL, cells = NULL,
                                 keep_sparse = FALSE, ...) {
  check(is.null(assay) || is_name(assay), assay, "NULL or a name")
  check(is_name(layer), layer, "a name")
  as_switch(keep_sparse)
  container <- container_of(x)
  if (!is.null(container)) {
    x <- container$read(x, assay, if (missing(layer)) container$layer else layer)
  }
  mat <- chosen_part(as_cell_matrix(x, "x"), genes, cells)
  if (keep_sparse) mat else as_dense(mat)
}

#' @export
ggml_extract.matrix <- ggml_extract.default

#' @export
ggml_extract.dgCMatrix <- ggml_extract.default # nolint

#' @export
ggml_extract.Seurat <- ggml_extract.default # nolint

#' @export
ggml_extract.SingleCellExperiment <- ggml_extract.default # nolint

chosen_part <- function(mat, genes, cells, rows_name = "genes") {
  positions <- function(chosen, axis, name) {
    all <- stats::setNames(seq_len(dim(mat)[axis]), dimnames(mat)[[axis]])
    if (is.factor(chosen)) chosen <- as.character(chosen)
    is_index <- is.character(chosen) || (is.logical(chosen) && length(chosen) == length(all)) ||
      (are_numbers(chosen) && all(chosen == trunc(chosen)) && (all(chosen > 0) || all(chosen < 0)))
    check(is_index, chosen, sprintf("names, positions or %d logicals", length(all)), name)
    found <- all[c(chosen)]
    if (anyNA(found)) {
      lacking <- if (is.logical(chosen)) NA else chosen[is.na(found)][1L]
      stop_argument("%s has %s, which is not in the matrix", name, describe(lacking))
    }
    found
  }
  if (!is.null(genes)) mat <- mat[positions(genes, 1L, rows_name), , drop = FALSE]
  if (!is.null(cells)) mat <- mat[, positions(cells, 2L, "cells"), drop = FALSE]
  mat
}

reduction_in <- function(x, reduction) {
  container <- container_of(x)
  known_part(reduction, container$reductions(x), "reduction")
  container$reduction(x, reduction)
}

known_part <- function(value, known, name) {
  if (length(known) == 0L) stop_argument("%s is %s, but the object has none", name, describe(value))
  check(is_one_string(value) && value %in% known, value, paste("one of", quoted(known)), name)
}

#' @rdname ggml_task
#' @export
ggml_inject <- function(x, result, reduction_name = "ggml", key = "GGML_", assay = NULL, ...) {
  UseMethod("ggml_inject")
}

#' @export
ggml_inject.default <- function(x, result, reduction_name = "ggml", key = "GGML_", assay = NULL,
                                ...) {
  container <- container_of(x)
  check(!is.null(container), x, "a Seurat object or a SingleCellExperiment")
  check(inherits(result, "ggml_result"), result, "a ggml_result")
  check(is_name(reduction_name), reduction_name, "a name")
  check(is_name(key), key, "a name")
  metadata <- result$metadata
  kind <- one_of(metadata[["kind"]] %||% "reduction", names(container$write), "the kind of result")
  values <- result$embedding
  order <- cell_order(x, values, if (kind == "transform") 2L else 1L, kind == "coldata")
  name <- reduction_name
  if (kind == "transform") {
    layer <- one_of(metadata[["layer"]], names(container$layers), "the layer of result")
    name <- container$layers[[layer]]
    if (is.unsorted(order)) values <- values[, order, drop = FALSE]
    colnames(values) <- colnames(x)
  } else if (kind == "graph") {
    values <- lapply(metadata[c("nn", "snn")], function(graph) {
      `dimnames<-`(graph[order, order, drop = FALSE], list(colnames(x), colnames(x)))
    })
  } else {
    values <- values[order, , drop = FALSE]
    if (kind == "reduction") {
      values <- as.matrix(values)
      dimnames(values) <- list(colnames(x), paste0(key, seq_len(ncol(values))))
    }
  }
  x <- container$write[[kind]](x, values, name, assay = assay, key = key, metadata = metadata)
  is_small <- !names(metadata) %in% c("backend", "loadings", "stdev", "nn", "snn")
  record <- c(list(backend = metadata[["backend"]], timings = result$timings), metadata[is_small])
  container$note(x, paste0(name, "_ggml"), record)
}

#' @export
ggml_inject.Seurat <- ggml_inject.default # nolint

#' @export
ggml_inject.SingleCellExperiment <- ggml_inject.default # nolint

# Where each of the object's cells is along that `axis` of a result.
cell_order <- function(x, values, axis, may_lack) {
  names <- if (!is.data.frame(values) || .row_names_info(values) > 0L) dimnames(values)[[axis]]
  count <- dim(values)[axis]
  if (count == ncol(x) && (is.null(names) || is.null(colnames(x)) || all(names == colnames(x)))) {
    return(seq_len(count))
  }
  order <- if (has_cell_names(names) && has_cell_names(colnames(x))) match(colnames(x), names)
  if (sum(!is.na(order)) != count || (anyNA(order) && !may_lack)) {
    stop_shape(paste(
      "result has %d cells, of which %d are among the object's %d by name;",
      "to work on some cells, subset the object first"
    ), count, sum(!is.na(order)), ncol(x))
  }
  order
}

# ---- Seurat ----

seurat_assay <- function(x, assay) {
  known_part(assay %||% SeuratObject::DefaultAssay(x), SeuratObject::Assays(x), "assay")
}

# Seurat 5 calls a layer what was a slot.
with_layer <- function(f, x, layer, ...) {
  has_layers <- utils::packageVersion("SeuratObject") >= "5"
  if (has_layers) f(x, layer = layer, ...) else f(x, slot = layer, ...)
}

read_seurat <- function(x, assay, layer) {
  assay <- x@assays[[seurat_assay(x, assay)]]
  layers <- c("counts", "data", "scale.data")
  if (inherits(assay, "Assay5")) layers <- names(assay@layers)
  if (!layer %in% layers && any(startsWith(layers, paste0(layer, ".")))) {
    stop_argument("layer %s is split by sample: call JoinLayers() first", quoted(layer))
  }
  mat <- if (layer %in% layers) with_layer(SeuratObject::GetAssayData, assay, layer)
  if (NROW(mat) == 0L) {
    advice <- "the op \"normalize\" makes \"data\", and \"scale\" makes \"scale.data\""
    stop_argument("layer %s is absent or empty; %s", quoted(layer), advice)
  }
  mat
}

seurat_writers <- list(
  reduction = function(x, values, name, assay, key, metadata) {
    # Seurat's keys are a letter, more letters or digits, and "_".
    key <- paste0(sub("^(?![A-Za-z])", "X", gsub("[^A-Za-z0-9]", "", c(key)), perl = TRUE), "_")
    colnames(values) <- paste0(key, seq_len(ncol(values)))
    loadings <- metadata[["loadings"]] %||% matrix(0, 0L, 0L)
    if (ncol(loadings) > 0L) colnames(loadings) <- colnames(values)
    x[[name]] <- SeuratObject::CreateDimReducObject(
      values, loadings,
      stdev = as.double(metadata[["stdev"]]), assay = seurat_assay(x, assay), key = key
    )
    x
  },
  transform = function(x, values, name, assay, ...) {
    assay <- seurat_assay(x, assay)
    with_layer(SeuratObject::SetAssayData, x, name, new.data = values, assay = assay)
  },
  graph = function(x, values, name, assay, ...) {
    assay <- seurat_assay(x, assay)
    for (suffix in names(values)) {
      graph <- SeuratObject::as.Graph(values[[suffix]])
      SeuratObject::DefaultAssay(graph) <- assay
      x[[paste0(assay, "_", suffix)]] <- graph
    }
    x
  },
  coldata = \(x, values, ...) SeuratObject::AddMetaData(x, `rownames<-`(values, colnames(x)))
)

# ---- SingleCellExperiment ----

read_experiment <- function(x, assay, layer) {
  known <- SummarizedExperiment::assayNames(x)
  name <- known_part(assay %||% layer, known, if (is.null(assay)) "layer" else "assay")
  SummarizedExperiment::assay(x, name)
}

note_in_experiment <- function(x, name, value) {
  S4Vectors::metadata(x)[[name]] <- value
  x
}

experiment_writers <- list(
  reduction = \(x, values, name, ...) SingleCellExperiment::`reducedDim<-`(x, name, value = values),
  transform = function(x, values, name, ...) {
    if (nrow(values) != nrow(x) || any(rownames(values) != rownames(x))) {
      stop_shape("an assay needs all the object's genes in order; for some genes, subset it first")
    }
    SummarizedExperiment::`assay<-`(x, name, withDimnames = FALSE, value = values)
  },
  graph = function(x, values, name, ...) {
    note_in_experiment(x, paste0(name, "_nn"), values$nn) |>
      note_in_experiment(paste0(name, "_snn"), values$snn)
  },
  coldata = function(x, values, ...) {
    for (column in names(values)) x[[column]] <- values[[column]]
    x
  }
)

# `layer` is the one to read by default, and `layers` has the class's names for those that ops make.
containers <- list(
  Seurat = list(
    package = "SeuratObject", layer = "data", layers = c(data = "data", scale.data = "scale.data"),
    read = read_seurat, write = seurat_writers,
    reductions = \(x) names(x@reductions),
    reduction = \(x, name) SeuratObject::Embeddings(x, name),
    note = function(x, name, value) {
      x@misc[[name]] <- value # Misc<- would warn of each one that it replaces
      x
    }
  ),
  SingleCellExperiment = list(
    package = "SingleCellExperiment", layer = "logcounts",
    layers = c(data = "logcounts", scale.data = "scaledata"),
    read = read_experiment, write = experiment_writers,
    reductions = \(x) SingleCellExperiment::reducedDimNames(x),
    reduction = \(x, name) as.matrix(SingleCellExperiment::reducedDim(x, name)),
    note = note_in_experiment
  )
)

# NULL for anything else.
container_of <- function(x) {
  for (class in Filter(\(class) inherits(x, class), names(containers))) {
    require_package(containers[[class]]$package, paste("an object of class", class))
    return(containers[[class]])
  }
}
