# The functions that declare layers. They check and record settings; R/model-layer-types.R computes.

add_layer <- function(model, type, config, name, trainable, input_shape = NULL) {
  check_layer_name(name)
  check(is.null(trainable) || is_flag(trainable), trainable, "TRUE or FALSE")
  if (is_node(model)) {
    return(new_node(type, config, list(model), name, trainable))
  }
  check(is_sequential(model), model, "a sequential model or a ggml_tensor_node")
  append_layer(model, type, config, name, trainable, input_shape)
}

# Gives a plain number, since a recording would take a 1x1 matrix for data.
check_fraction <- function(x) c(check(is_number(x) && x >= 0 && x < 1, x, "a number in [0, 1)"))

# The CRAN package reports an unknown name only when the model first runs.
as_activation <- function(x) check(is.null(x) || is_one_string(x), x, "NULL or one name")

dense_config <- function(units, activation, time_distributed) {
  list(
    units = as_size(units), activation = as_activation(activation),
    time_distributed = as_switch(time_distributed)
  )
}

norm_config <- function(eps) list(eps = c(check(is_positive(eps), eps, "a positive number")))

embedding_config <- function(vocab_size, dim, mask_zero) {
  list(vocab_size = as_size(vocab_size), dim = as_size(dim), mask_zero = as_switch(mask_zero))
}

recurrent_config <- function(units, return_sequences, activation, recurrent_activation,
                             bidirectional) {
  list(
    units = as_size(units), return_sequences = as_switch(return_sequences),
    activation = as_activation(activation),
    recurrent_activation = as_activation(recurrent_activation),
    bidirectional = as_switch(bidirectional)
  )
}

#' Dense and activation layers
#'
#' A dense layer computes `activation(x %*% weight + bias)`. An input that is not flat is flattened
#' first. `ggml_layer_activation()` is an activation alone, for use after a normalization.
#'
#' A softmax runs over the features, or over the channels of each pixel of an image. With a
#' cross-entropy, such a model gives each pixel a class: its labels are one-hot `[N, H, W, C]`, or
#' sparse `[N, H, W]`. Only the `activation` of [ggml_layer_conv_2d()] runs along the width instead,
#' and warns of it.
#'
#' @param model A sequential model, or a node of a functional one.
#' @param units The number of outputs.
#' @param activation `NULL` or `"linear"`, `"relu"`, `"sigmoid"`, `"tanh"`, `"silu"`, `"gelu"`,
#'   `"gelu_exact"`, `"hardsigmoid"`, `"hardswish"`, `"softplus"`, `"exponential"` or `"softmax"`.
#'   `"gelu"` is the approximation with `tanh()`; PyTorch's `GELU()` is `"gelu_exact"`.
#' @param input_shape The shape of one sample, for a sequential model's first layer.
#' @param name The layer's name.
#' @param trainable Whether a fit changes the layer's weights.
#' @param time_distributed For nodes: whether to apply the layer to each step of a sequence.
#' @return The longer model, or a new node.
#' @examples
#' ggml_model_sequential() |> ggml_layer_dense(8, activation = "relu", input_shape = 4)
#' @export
ggml_layer_dense <- function(model, units, activation = NULL, input_shape = NULL, name = NULL,
                             trainable = TRUE, time_distributed = FALSE) {
  config <- dense_config(units, activation, time_distributed)
  add_layer(model, "dense", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_dense
#' @export
ggml_layer_activation <- function(model, activation, input_shape = NULL, name = NULL) {
  check(is_one_string(activation), activation, "one name")
  activation_named(activation)
  add_layer(model, "activation", list(activation = activation), name, FALSE, input_shape)
}

#' Layers that rearrange a sample
#'
#' Flattening and reshaping keep the storage order, in which a sequence has its features fastest,
#' and an image its width fastest and its channels slowest. Permuting acts as [aperm()] does.
#'
#' @inheritParams ggml_layer_dense
#' @param dims A permutation of the shape's axes.
#' @param shape The new shape, of at most three sizes. One may be -1.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_reshape(c(-1, 3), input_shape = 12) |>
#'   ggml_layer_permute(c(2, 1)) |>
#'   ggml_layer_flatten()
#' @export
ggml_layer_flatten <- function(model, name = NULL, trainable = TRUE) {
  add_layer(model, "flatten", list(), name, trainable)
}

#' @rdname ggml_layer_flatten
#' @export
ggml_layer_permute <- function(model, dims, input_shape = NULL, name = NULL, trainable = TRUE) {
  holds <- are_counts(dims, 1:3) && setequal(dims, seq_along(dims))
  check(holds, dims, "a permutation of the axes, counted from 1")
  add_layer(model, "permute", list(dims = as.integer(dims)), name, trainable, input_shape)
}

#' @rdname ggml_layer_flatten
#' @export
ggml_layer_reshape <- function(model, shape, input_shape = NULL, name = NULL, trainable = TRUE) {
  check(are_numbers(shape) && length(shape) %in% 1:3, shape, "sizes for at most 3 axes")
  if (sum(shape %in% -1) > 1L) stop_argument("shape may have at most one -1")
  check(are_counts(shape[!shape %in% -1], 0:3), shape, "positive integers or -1")
  add_layer(model, "reshape", list(shape = as.integer(shape)), name, trainable, input_shape)
}

#' Normalization and dropout layers
#'
#' Each norm ends with a scale `gamma` and a shift `beta` for each feature or channel. The RMS and
#' layer norms take their statistics over the features, or over the width of an image.
#'
#' Batch normalization uses each channel's statistics over the batch while training, and over all
#' steps or pixels, as PyTorch's `BatchNorm1d` and `BatchNorm2d` do. So it needs more than one value
#' in a batch. To predict, it uses the statistics of all the training rows, which a fit measures
#' when it ends. For each validation, the fit measures them on up to 8192 rows.
#'
#' In the CRAN package, and in release 0.9.0, a functional model's batch normalization computes the
#' RMS norm. Weights from there have no running statistics. A layer that is given such weights goes
#' on computing the RMS norm, so that it predicts as it did.
#'
#' @inheritParams ggml_layer_dense
#' @param eps Added to the variance.
#' @param rate The share that is dropped while training.
#' @param stochastic Whether each batch gets a random mask, and the rest is scaled up to keep the
#'   mean. `FALSE` gives only that mean, which is the input itself.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_dense(8, input_shape = 4) |>
#'   ggml_layer_batch_norm() |>
#'   ggml_layer_dropout(0.2)
#' @export
ggml_layer_batch_norm <- function(model, eps = 1e-5, name = NULL, trainable = TRUE) {
  add_layer(model, "batch_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_layer_batch_norm
#' @export
ggml_layer_rms_norm <- function(model, eps = 1e-5, name = NULL, trainable = TRUE) {
  add_layer(model, "rms_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_layer_batch_norm
#' @export
ggml_layer_layer_norm <- function(model, eps = 1e-5, name = NULL, trainable = TRUE) {
  add_layer(model, "layer_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_layer_batch_norm
#' @export
ggml_layer_dropout <- function(model, rate, stochastic = TRUE, name = NULL, trainable = FALSE) {
  config <- list(rate = check_fraction(rate), stochastic = as_switch(stochastic))
  add_layer(model, "dropout", config, name, trainable)
}

#' Embedding layers
#'
#' An embedding turns `T` token indices, counted from 0, into a sequence `c(T, dim)`. A positional
#' embedding adds a learned vector to each step of a sequence.
#'
#' @inheritParams ggml_layer_dense
#' @param vocab_size The number of different tokens.
#' @param dim The length of each token's vector.
#' @param mask_zero Whether token 0 is padding, which later layers ignore: see
#'   [ggml_layer_masking()].
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_embedding(100, 8, input_shape = 20) |>
#'   ggml_layer_positional_embedding()
#' @export
ggml_layer_embedding <- function(model, vocab_size, dim, name = NULL, trainable = TRUE,
                                 input_shape = NULL, mask_zero = FALSE) {
  config <- embedding_config(vocab_size, dim, mask_zero)
  add_layer(model, "embedding", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_embedding
#' @export
ggml_layer_positional_embedding <- function(model, name = NULL, trainable = TRUE) { # nolint
  add_layer(model, "positional_embedding", list(), name, trainable)
}

#' Recurrent layers
#'
#' Both read a sequence `c(T, F)`, from a state of zeros. The LSTM's gates are in the order i, f, g,
#' o. The GRU computes `h = (1 - z) * h + z * n`, and applies its reset gate before the product.
#'
#' @inheritParams ggml_layer_dense
#' @param return_sequences Whether to give every step's output, or only the last.
#' @param recurrent_activation The activation of the gates.
#' @param bidirectional Whether a second set of weights reads from the last step to the first. Its
#'   `units` outputs follow those of the first; its last output is that at the first step.
#' @param reset_after Whether the GRU is PyTorch's instead. That applies its reset gate after the
#'   product, which has a bias of its own, and computes `h = z * h + (1 - z) * n`.
#' @inherit ggml_layer_dense return
#' @examples
#' ggml_model_sequential() |>
#'   ggml_layer_lstm(16, return_sequences = TRUE, input_shape = c(10, 3)) |>
#'   ggml_layer_gru(8, bidirectional = TRUE)
#' @export
ggml_layer_lstm <- function(model, units, return_sequences = FALSE, activation = "tanh",
                            recurrent_activation = "sigmoid", input_shape = NULL, name = NULL,
                            trainable = TRUE, bidirectional = FALSE) {
  config <- recurrent_config(
    units, return_sequences, activation, recurrent_activation, bidirectional
  )
  add_layer(model, "lstm", config, name, trainable, input_shape)
}

#' @rdname ggml_layer_lstm
#' @export
ggml_layer_gru <- function(model, units, return_sequences = FALSE, activation = "tanh",
                           recurrent_activation = "sigmoid", input_shape = NULL, name = NULL,
                           trainable = TRUE, bidirectional = FALSE, reset_after = FALSE) {
  config <- recurrent_config(
    units, return_sequences, activation, recurrent_activation, bidirectional
  )
  if (as_switch(reset_after)) config$reset_after <- TRUE
  add_layer(model, "gru", config, name, trainable, input_shape)
}
