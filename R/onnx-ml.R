# What skl2onnx writes around a network or a linear model, from the domain ai.onnx.ml. The features
# are the last axis.

feature_values <- function(numbers, type = "float") host_value(numbers, type = type)

# Classes are named by whole numbers or by strings.
class_values <- function(numbers, strings) {
  if (is.null(strings)) {
    return(host_value(numbers))
  }
  feature_values(seq_along(strings) - 1, structure("string", strings = strings))
}

# Whether each element of `x` equals each of the `keys`, along a new last axis. NaN equals NaN.
key_matches <- function(x, keys) {
  if (is.character(keys) != (x$type == "string")) {
    stop_argument("its categories do not suit an input of type %s", x$type)
  }
  x <- value_reshaped(x, c(x$shape, 1))
  if (is.character(keys)) {
    keys <- match(keys, attr(x$type, "strings"), 0L) - 1
    x <- new_value(x$shape, "int32", x$data, x$tensor)
  }
  keys <- feature_values(keys, x$type)
  are_equal <- elementwise_operators$Equal(x, keys)
  if (!anyNA(keys$data)) {
    return(are_equal)
  }
  value_chosen(elementwise_operators$IsNaN(x), elementwise_operators$IsNaN(keys), are_equal)
}

linear_scores <- function(x, coefficients, intercepts, count) {
  check_rank(x, 1:2)
  x <- value_reshaped(value_cast(x, "float"), with_rank(x$shape, 2L))
  weight <- value_reshaped(feature_values(coefficients), c(count, x$shape[2L]))
  elementwise_operators$Add(value_product(x, weight, 2:1), feature_values(intercepts))
}

post_transformed <- function(x, post_transform) {
  transforms <- list(NONE = identity, LOGISTIC = ag_sigmoid, SOFTMAX = ag_softmax)
  over_rows(x, -1, 13, transforms[[one_of(post_transform, names(transforms))]])
}

ml_operators <- list(
  Scaler = function(x, offset = 0, scale = 1) {
    operands <- c(value_cast(x, "float"), feature_values(offset), feature_values(scale))
    value_mapped(\(x, offset, scale) (x - offset) * scale, operands)
  },
  Normalizer = function(x, norm = "MAX") {
    x <- value_cast(x, "float")
    reducers <- c(MAX = "ReduceMax", L1 = "ReduceL1", L2 = "ReduceL2")
    size <- reduction_operators[[reducers[[one_of(norm, names(reducers))]]]](x, -1)
    value_mapped(\(x, size) either(size == 0, x, x / size), c(x, size))
  },
  Binarizer = function(x, threshold = 0) {
    value_cast(value_mapped(`>`, c(x, as_value(threshold)), "bool"), x$type)
  },
  Imputer = function(x, imputed_value_floats = NULL, replaced_value_float = 0,
                     imputed_value_int64s = NULL, replaced_value_int64 = 0) {
    replaced <- if (is_whole_type(x$type)) replaced_value_int64 else replaced_value_float
    is_missing <- if (is.na(replaced)) {
      elementwise_operators$IsNaN(x)
    } else {
      elementwise_operators$Equal(x, as_value(replaced, x$type))
    }
    imputed <- feature_values(c(imputed_value_floats, imputed_value_int64s), x$type)
    value_chosen(is_missing, imputed, x)
  },
  OneHotEncoder = function(x, cats_int64s = NULL, cats_strings = NULL, zeros = 1) {
    categories <- cats_strings %||% cats_int64s
    if (x$type != "string") x <- value_cast(x, "int64")
    y <- value_cast(key_matches(x, categories), "float")
    if (!zeros && prod(x$shape) > 0) {
      problem <- sprintf("a value is none of %s", toString(categories, width = 200L))
      insist(value_reduced(y, rank_of(y), "sum"), \(hits) hits > 0, problem)
    }
    y
  },
  LabelEncoder = function(x, keys_int64s = NULL, keys_floats = NULL, keys_strings = NULL,
                          values_int64s = NULL, values_floats = NULL, values_strings = NULL,
                          default_int64 = -1, default_float = 0, default_string = "_Unused") {
    keys <- keys_strings %||% c(keys_int64s, keys_floats)
    values <- if (is.null(values_floats)) {
      strings <- if (!is.null(values_strings)) c(default_string, values_strings)
      class_values(c(default_int64, values_int64s), strings)
    } else {
      feature_values(c(default_float, values_floats))
    }
    check_shape_is(feature_values(seq_along(keys)), values$shape - 1, "the keys")
    places <- value_mapped(`*`, c(key_matches(x, keys), feature_values(seq_along(keys))), "float")
    place <- reduction_operators$ReduceMax(places, -1, keepdims = 0)
    value_gathered(values, 1L, value_cast(place, "int64"))
  },
  ArrayFeatureExtractor = function(x, index) {
    x <- value_reshaped(x, with_rank(x$shape, max(2L, rank_of(x))))
    indexing_operators$Gather(x, value_reshaped(index, prod(index$shape)), -1)
  },
  # It makes a dictionary of each row. Here the rows stay a matrix, whose columns get `labels`.
  ZipMap = function(x, classlabels_int64s = NULL, classlabels_strings = NULL) {
    labels <- classlabels_strings %||% sprintf("%.0f", classlabels_int64s)
    check_rank(x, 1:2)
    check_shape_is(x, replace(x$shape, rank_of(x), length(labels)), "its input")
    y <- new_value(x$shape, x$type, x$data, x$tensor)
    y$labels <- labels
    y
  },
  LinearRegressor = function(x, coefficients, intercepts = 0, targets = 1,
                             post_transform = "NONE") {
    post_transformed(linear_scores(x, coefficients, intercepts, targets), post_transform)
  },
  LinearClassifier = function(x, coefficients, intercepts = 0, classlabels_ints = NULL,
                              classlabels_strings = NULL, multi_class = 0,
                              post_transform = "NONE") {
    classes <- class_values(classlabels_ints, classlabels_strings)
    scores <- linear_scores(x, coefficients, intercepts, classes$shape)
    best <- indexing_operators$ArgMax(scores, 1, keepdims = 0)
    list(value_gathered(classes, 1L, best), post_transformed(scores, post_transform))
  }
)

names(ml_operators) <- paste0("ai.onnx.ml.", names(ml_operators))
