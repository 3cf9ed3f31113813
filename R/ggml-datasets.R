#' Data sets and settings for training a low-level graph
#'
#' A data set holds the tensors `[ne_datapoint, ndata]` and `[ne_label, ndata]`; fill them with
#' [ggml_backend_tensor_set_data()]. `ggml_opt_dataset_weights()` adds `[ne0, ndata]` weights for
#' the loss, which start as ones.
#'
#' The losses are those of [ggml_compile()]; cross-entropy takes logits, and its binary form
#' probabilities. `mean` and `sum` reduce the output itself, and need no labels.
#'
#' @param type_data,type_label `GGML_TYPE_` constants.
#' @param ne_datapoint,ne_label The numbers in one sample and in its label, which may be 0.
#' @param ndata The number of samples.
#' @param ndata_shard How many consecutive samples stay together in a shuffle.
#' @param dataset A data set.
#' @param ne0 The weights for each sample: 1, or `ne_label`.
#' @param optimizer_type The value of `ggml_opt_optimizer_type_adamw()` or `_sgd()`.
#' @return A data set, one of its tensors, or a code for [ggml_fit_opt()].
#' @examples
#' dataset <- ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 2, 1, ndata = 4)
#' ggml_backend_tensor_set_data(ggml_opt_dataset_labels(dataset), c(0, 1, 1, 0))
#' @export
ggml_opt_dataset_init <- function(type_data, type_label, ne_datapoint, ne_label, ndata,
                                  ndata_shard = 1) {
  as_extents(ne_datapoint, ndata, ndata_shard)
  check(ndata %% ndata_shard == 0, ndata_shard, "a divisor of ndata")
  ctx <- ggml_init()
  new_handle(
    "dataset",
    ctx = ctx, count = as.double(ndata), shard = ndata_shard,
    x = new_leaf(ctx, type_data, c(ne_datapoint, ndata)),
    y = if (as_offsets(ne_label) > 0) new_leaf(ctx, type_label, c(ne_label, ndata))
  )
}

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_free <- function(dataset) free_handle(dataset, "dataset", \(x) ggml_free(x$ctx))

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_ndata <- function(dataset) object_in(dataset, "dataset")$count

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_data <- function(dataset) object_in(dataset, "dataset")$x

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_labels <- function(dataset) object_in(dataset, "dataset")$y

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_dataset_weights <- function(dataset, ne0 = 1L) {
  dataset <- object_in(dataset, "dataset")
  if (is.null(dataset$weight)) {
    dataset$weight <- ggml_new_tensor_2d(dataset$ctx, GGML_TYPE_F32, ne0, dataset$count)
    ggml_tensor_set_f32_scalar(dataset$weight, 1)
  }
  rows <- node_in(dataset$weight)$sizes[1L]
  if (!missing(ne0)) as_codes(rows, sprintf("%.0f, as it was at first", rows), ne0)
  dataset$weight
}

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_optimizer_type_adamw <- function() 0L

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_optimizer_type_sgd <- function() 1L

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_optimizer_name <- function(optimizer_type) {
  is_known <- is_count(optimizer_type, 0) && optimizer_type <= 1
  c("adamw", "sgd")[check(is_known, optimizer_type, "0 for AdamW or 1 for SGD") + 1]
}

# In the order of their codes.
graph_losses <- c(
  "mean", "sum", "categorical_crossentropy", "mse", "weighted_mse", "mae", "huber",
  "binary_crossentropy"
)

loss_code <- function(name) match(name, graph_losses) - 1L

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_mean <- function() loss_code("mean")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_sum <- function() loss_code("sum")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_cross_entropy <- function() loss_code("categorical_crossentropy")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_mse <- function() loss_code("mse")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_weighted_mse <- function() loss_code("weighted_mse")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_mae <- function() loss_code("mae")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_huber <- function() loss_code("huber")

#' @rdname ggml_opt_dataset_init
#' @export
ggml_opt_loss_type_binary_cross_entropy <- function() loss_code("binary_crossentropy")
