# ONNX's random operators. Each run draws its keys from R's generator, so set.seed() decides the
# numbers, and a node's own `seed` does not.

value_drawn <- function(dist, shape, type, factor = 1, offset = 0) {
  if (is_whole_type(type)) stop_argument("it cannot draw numbers of type %s", type)
  draws <- \() random_tensor(ag_key(), dist, prod(shape), 1L)
  device_value(draws() * factor + offset, shape, type)
}

type_or <- function(dtype, otherwise) if (is.null(dtype)) otherwise else onnx_type(dtype)

random_operators <- list(
  RandomUniform = function(shape, dtype = 1, low = 0, high = 1, seed = NULL) {
    value_drawn("uniform", shape, onnx_type(dtype), high - low, low)
  },
  RandomUniformLike = function(x, dtype = NULL, low = 0, high = 1, seed = NULL) {
    value_drawn("uniform", x$shape, type_or(dtype, x$type), high - low, low)
  },
  RandomNormal = function(shape, dtype = 1, mean = 0, scale = 1, seed = NULL) {
    value_drawn("normal", shape, onnx_type(dtype), scale, mean)
  },
  RandomNormalLike = function(x, dtype = NULL, mean = 0, scale = 1, seed = NULL) {
    value_drawn("normal", x$shape, type_or(dtype, x$type), scale, mean)
  },
  Bernoulli = function(p, dtype = NULL, seed = NULL) {
    is_one <- elementwise_operators$Less(value_drawn("uniform", p$shape, "float"), p)
    value_cast(is_one, type_or(dtype, p$type))
  },
  Multinomial = function(logits, dtype = 6, sample_size = 1, seed = NULL) {
    check_rank(logits, 2L)
    shape <- checked_shape(c(logits$shape[1L], one_count(sample_size)))
    each <- value_expanded(value_reshaped(logits, append(logits$shape, 1, 1L)), c(shape, 1))
    columns <- value_tensor(each, c(logits$shape[2L], prod(shape)))
    drawn <- device_value(ag_sample_categorical(columns, ag_key()), shape, "float")
    insist(drawn, \(x) x == x, "a row has a logit that is NaN, or none that is above -Inf")
    device_value(as_integers(drawn$tensor), shape, onnx_type(dtype))
  }
)
