# Layers that only functional models have: those with several inputs, and shared ones.

#' Join nodes
#'
#' These join the branches of a [functional model][ggml_model]: as their sum, or side by side.
#'
#' @param tensors A list of at least two nodes. To be added, they must have the same shape.
#' @param axis The axis of the shape to join along, counted from 0, or from the end if negative.
#' @param name The node's name.
#' @return A node.
#' @examples
#' a <- ggml_input(2)
#' b <- ggml_input(3)
#' ggml_model(list(a, b), ggml_layer_concatenate(list(a, b)))
#' @export
ggml_layer_add <- function(tensors, name = NULL) {
  new_node("add", list(), joined_nodes(tensors), name)
}

#' @rdname ggml_layer_add
#' @export
ggml_layer_concatenate <- function(tensors, axis = 0L, name = NULL) {
  check(is_number(axis) && is_count(abs(axis), 0), axis, "a whole number")
  new_node("concatenate", list(axis = as.integer(axis)), joined_nodes(tensors), name)
}

joined_nodes <- function(tensors) {
  holds <- is.list(tensors) && !is_node(tensors) && length(tensors) >= 2L
  check(holds, tensors, "a list of at least 2 ggml_tensor_node objects")
  as_nodes(tensors)
}

attention_config <- function(d_model, n_heads, causal, bias, rope, rope_base, dropout,
                             projection_bias) {
  config <- list(
    d_model = as_size(d_model), n_heads = as_size(n_heads), causal = as_switch(causal),
    bias = as_switch(bias), rope = as_switch(rope),
    rope_base = check(is_positive(rope_base), rope_base, "a positive number"),
    dropout = check_fraction(dropout)
  )
  if (as_switch(projection_bias)) config$projection_bias <- TRUE
  check(d_model %% n_heads == 0, d_model, sprintf("divisible by n_heads = %d", config$n_heads))
  if (rope && (d_model / n_heads) %% 2 != 0) {
    stop_argument("rope needs an even head width, not %.0f", d_model / n_heads)
  }
  config
}

# A list that names its nodes may have them in any order.
in_attention_order <- function(x) {
  if (is_node(x) || !is.list(x) || !any(names(x) %in% c("query", "context", "mask"))) {
    return(x)
  }
  check_named_among(x, c("query", "context", "mask"), "x")
  c(x["query"], list(x[["context"]] %||% x[["query"]]), x[intersect("mask", names(x))])
}

attention_parents <- function(x, context, mask, causal) {
  given <- as_nodes(in_attention_order(x))
  check(length(given) <= 3L, x, "a node, or a list of query, context and mask")
  once <- function(node, position, name) {
    if (length(given) >= position && !is.null(node) && !identical(node, given[[position]])) {
      stop_argument("%s is given twice: as an argument, and as element %d of x", name, position)
    }
    if (length(given) >= position) given[[position]] else node
  }
  context <- once(context, 2L, "context")
  mask <- once(mask, 3L, "mask")
  check(is.null(context) || is_node(context), context, "NULL or a ggml_tensor_node")
  check(is.null(mask) || is_node(mask), mask, "NULL or a ggml_tensor_node")
  query <- given[[1L]]
  if (causal && !is.null(context) && context$id != query$id) {
    stop_argument("causal = TRUE is for self-attention, but there is a context")
  }
  if (!is.null(mask)) context <- context %||% query
  Filter(Negate(is.null), list(query, context, mask))
}

#' Attention and transformer blocks
#'
#' Multi-head attention on sequences `c(T, d_model)`. A transformer block is shorthand for
#' `h = x + attention(norm(x))` and then `h + dense(dense(norm(h)))`, with dropout on
#' both branches.
#'
#' @param x A node. For attention it may be a list of the query and the context.
#' @param d_model The number of features, a multiple of `n_heads`.
#' @param n_heads The number of heads, each of which has a run of adjacent features.
#' @param causal Whether a step sees only itself and those before it.
#' @param context A node that gives the keys and values; by default `x`.
#' @param mask A node `c(T_query, T_key)`, for every head. Logical data says where a query may
#'   attend, and numbers are added to the scores. A query that may attend nowhere gives 0.
#' @param rope,rope_base Whether to rotate pairs of features of the queries and keys by their
#'   position, and the base of the rotations' wavelengths.
#' @param dropout,attn_dropout Rates of dropout. That of attention acts on its weights.
#' @param bias Whether the output has a bias.
#' @param projection_bias Whether the queries, keys and values have biases, as in PyTorch.
#' @param ff_dim,activation The size, by default `4 * d_model`, and the activation of the block's
#'   hidden layer.
#' @param norm The kind of normalization.
#' @inheritParams ggml_layer_dense
#' @return A node.
#' @examples
#' tokens <- ggml_input(12, dtype = "int32")
#' encoded <- tokens |>
#'   ggml_layer_embedding(50, 16) |>
#'   ggml_layer_transformer_block(16, n_heads = 2, rope = TRUE) |>
#'   ggml_layer_sequence_pooling()
#' summary(ggml_model(tokens, encoded))
#' @export
ggml_layer_attention <- function(x, d_model, n_heads = 1L, causal = FALSE, context = NULL,
                                 mask = NULL, rope = FALSE, rope_base = 10000, dropout = 0,
                                 bias = TRUE, name = NULL, trainable = TRUE,
                                 projection_bias = FALSE) {
  config <- attention_config(
    d_model, n_heads, causal, bias, rope, rope_base, dropout, projection_bias
  )
  parents <- attention_parents(x, context, mask, causal)
  new_node("attention", config, parents, name, as_switch(trainable))
}

#' @rdname ggml_layer_attention
#' @export
ggml_layer_transformer_block <- function(x, d_model, n_heads = 1L, ff_dim = NULL,
                                         activation = "silu", norm = c("rms", "layer"),
                                         causal = FALSE, mask = NULL, rope = FALSE, dropout = 0,
                                         attn_dropout = dropout, name = NULL,
                                         projection_bias = FALSE) {
  check(is_node(x), x, "a ggml_tensor_node")
  ff_dim <- as_size(ff_dim %||% (4L * as_size(d_model)), "ff_dim")
  is_rms <- one_of(norm, c("rms", "layer")) == "rms"
  normalize <- if (is_rms) ggml_layer_rms_norm else ggml_layer_layer_norm
  check_fraction(dropout)
  name <- check_layer_name(name) %||% next_name("transformer_block")
  part <- \(...) paste0(name, "_", ...)
  residual <- function(branch, trunk, i) {
    if (dropout > 0) branch <- ggml_layer_dropout(branch, dropout, TRUE, part("drop", i))
    ggml_layer_add(list(trunk, branch), part("res", i))
  }
  attended <- normalize(x, name = part("norm1")) |>
    ggml_layer_attention(
      d_model, n_heads, causal,
      mask = mask, rope = rope, dropout = attn_dropout, name = part("attn"),
      projection_bias = projection_bias
    ) |>
    residual(x, 1L)
  normalize(attended, name = part("norm2")) |>
    ggml_layer_dense(ff_dim, activation, name = part("ff1"), time_distributed = TRUE) |>
    ggml_layer_dense(d_model, name = part("ff2"), time_distributed = TRUE) |>
    residual(attended, 2L)
}

#' Layers that share their weights
#'
#' Each of these makes a layer that `ggml_apply()` can put on any number of nodes, all of which then
#' use one set of weights.
#'
#' @param tensor A node. For attention it may be a list of the query, the context and a mask; for a
#'   custom layer, of its inputs.
#' @param layer A layer from one of the other functions, or from [ggml_layer_custom()].
#' @param dropout The rate of dropout on the attention weights.
#' @inheritParams ggml_layer_dense
#' @inheritParams ggml_layer_conv_2d
#' @inheritParams ggml_layer_batch_norm
#' @inheritParams ggml_layer_embedding
#' @inheritParams ggml_layer_lstm
#' @inheritParams ggml_layer_attention
#' @return `ggml_apply()` gives a node, and the others a layer.
#' @examples
#' encoder <- ggml_dense(8, activation = "relu")
#' left <- ggml_input(4)
#' right <- ggml_input(4)
#' both <- ggml_layer_add(list(ggml_apply(left, encoder), ggml_apply(right, encoder)))
#' summary(ggml_model(list(left, right), both))
#' @export
ggml_apply <- function(tensor, layer) {
  if (inherits(layer, "ggml_custom_layer")) layer <- attr(layer, "shared")
  check(inherits(layer, "ggml_layer"), layer, "a ggml_layer, such as ggml_dense() gives")
  parents <- as_nodes(tensor)
  if (layer$node_type == "attention") {
    parents <- attention_parents(tensor, NULL, NULL, layer$config$causal)
  } else if (layer$node_type == "custom") {
    layer$config <- with_input_form(layer$config, tensor)
  } else if (length(parents) > 1L) {
    stop_argument("a %s layer takes a single input, not %d", layer$node_type, length(parents))
  }
  new_node(layer$node_type, layer$config, parents, layer$name, layer$trainable, layer)
}

shared_layer <- function(type, config, name, trainable) {
  layer <- list(
    layer_id = next_name("layer"), node_type = type,
    name = check_layer_name(name) %||% next_name(type), config = config,
    trainable = as_switch(trainable), origin = this_origin()
  )
  structure(layer, class = "ggml_layer")
}

#' @rdname ggml_apply
#' @export
ggml_dense <- function(units, activation = NULL, name = NULL, trainable = TRUE,
                       time_distributed = FALSE) {
  shared_layer("dense", dense_config(units, activation, time_distributed), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_conv_2d_layer <- function(filters, kernel_size, activation = NULL, strides = c(1L, 1L),
                               padding = "valid", name = NULL, trainable = TRUE,
                               dilation_rate = 1L) {
  config <- convolution_config(
    2L, filters, kernel_size, activation, strides, padding, dilation_rate
  )
  warn_of_softmax_along_width(activation)
  shared_layer("conv_2d", config, name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_conv_1d_layer <- function(filters, kernel_size, activation = NULL, strides = 1L,
                               padding = "valid", name = NULL, trainable = TRUE,
                               dilation_rate = 1L) {
  config <- convolution_config(
    1L, filters, kernel_size, activation, strides, padding, dilation_rate
  )
  shared_layer("conv_1d", config, name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_batch_norm <- function(eps = 1e-5, name = NULL, trainable = TRUE) {
  shared_layer("batch_norm", norm_config(eps), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_embedding <- function(vocab_size, dim, name = NULL, trainable = TRUE, mask_zero = FALSE) {
  shared_layer("embedding", embedding_config(vocab_size, dim, mask_zero), name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_lstm <- function(units, return_sequences = FALSE, activation = "tanh",
                      recurrent_activation = "sigmoid", name = NULL, trainable = TRUE,
                      bidirectional = FALSE) {
  config <- recurrent_config(
    units, return_sequences, activation, recurrent_activation, bidirectional
  )
  shared_layer("lstm", config, name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_gru <- function(units, return_sequences = FALSE, activation = "tanh",
                     recurrent_activation = "sigmoid", name = NULL, trainable = TRUE,
                     bidirectional = FALSE, reset_after = FALSE) {
  config <- recurrent_config(
    units, return_sequences, activation, recurrent_activation, bidirectional
  )
  if (as_switch(reset_after)) config$reset_after <- TRUE
  shared_layer("gru", config, name, trainable)
}

#' @rdname ggml_apply
#' @export
ggml_attention <- function(d_model, n_heads = 1L, causal = FALSE, bias = TRUE, rope = FALSE,
                           rope_base = 10000, dropout = 0, name = NULL, trainable = TRUE,
                           projection_bias = FALSE) {
  config <- attention_config(
    d_model, n_heads, causal, bias, rope, rope_base, dropout, projection_bias
  )
  shared_layer("attention", config, name, trainable)
}
