# ONNX's elementwise operators. In each table of operators, a function takes a node's inputs in
# order, and its attributes by their names in lower case. It gives a value or a list of them. If it
# has the arguments `opset` or `outputs`, it gets the model's opset or the node's number of outputs.
# An attribute that holds a graph comes as a function: see body_function().

# These three take tensors or vectors, as R's operators do.
any_tensor <- function(...) any(vapply(list(...), is_tensor, NA))

either <- function(condition, a, b) {
  if (!any_tensor(condition, a, b)) ifelse(condition, a, b) else ag_where(condition, a, b)
}

larger_of <- function(a, b) if (any_tensor(a, b)) ag_maximum(a, b) else pmax(a, b)

smaller_of <- function(a, b) if (any_tensor(a, b)) ag_minimum(a, b) else pmin(a, b)

clipped <- function(x, low, high) smaller_of(larger_of(x, low), high)

# A GPU's division may be off in the last place, so the remainder has the last word.
whole_quotient <- function(a, b) {
  guess <- floor(abs(a) / abs(b))
  rest <- abs(a) - guess * abs(b)
  sign(a) * sign(b) * (guess + (rest >= abs(b)) - (rest < 0))
}

# The remainder with the sign of `a`.
signed_rest <- function(a, b) {
  if (any_tensor(a, b)) truncated_division(a, b)$rest else sign(a) * (abs(a) %% abs(b))
}

# A device's power may be off too. It is nudged up before its fraction goes, and trusted to 2^16.
whole_power <- function(x, y) {
  power <- x^y
  if (!is_tensor(power)) {
    return(trunc(power))
  }
  either(abs(power) <= 2^16, trunc(power * (1 + 4e-6)), NaN)
}

# What these operators do to the engine's integers. The others take integers as reals.
integer_forms <- list(
  Add = \(a, b) a %.+% b, Sub = \(a, b) a %.-% b, Mul = \(a, b) a %.*% b, Neg = \(x) 0 %.-% x,
  Abs = \(x) ag_where(0 %.>% x, 0 %.-% x, x), Sign = \(x) (x %.>% 0) %.-% (0 %.>% x),
  Max = \(a, b) ag_where(a %.>% b, a, b), Min = \(a, b) integer_minimum(a, b),
  Equal = \(a, b) a %.==% b, Greater = \(a, b) a %.>% b, Less = \(a, b) b %.>% a,
  GreaterOrEqual = \(a, b) 1 - (b %.>% a), LessOrEqual = \(a, b) 1 - (a %.>% b)
)

# Operators that are each one of the named `functions` of their inputs.
pointwise <- function(functions, type = NULL, also_on_host = TRUE) {
  Map(functions, integer_forms[names(functions)], f = function(f, on_integers) {
    function(...) value_mapped(f, list(...), type %||% ..1$type, also_on_host, on_integers)
  })
}

activation <- function(x, f) value_mapped(f, list(x), also_on_host = FALSE)

cumulative <- function(operator) function(...) Reduce(operator, list(...))

value_chosen <- function(condition, a, b) {
  value_mapped(either, list(condition, a, b), a$type, on_integers = ag_where)
}

# A float is what f32 holds, so casts between it and integers are right at any size. A double may
# have had more digits, and so it casts only integers below 2^24.
value_cast <- function(x, type) {
  if (type == x$type) {
    return(x)
  }
  if ("string" %in% c(type, x$type)) stop_argument("casts to and from strings are not supported")
  if (!is_known(x) && !is_whole_type(type)) {
    tensor <- if (type == "double") value_tensor(x) else as_reals(x$tensor)
    return(device_value(tensor, x$shape, type))
  }
  if (!is_known(x) && is_integer_type(type) && x$type != "double") {
    return(insist_exact(device_value(as_integers(x$tensor), x$shape, type)))
  }
  convert <- if (type == "bool") \(x) either(x == 0, 0, 1) else if (is_whole_type(type)) trunc
  is_nonzero <- if (type == "bool") \(x) 1 - (x %.==% 0)
  value_mapped(convert %||% identity, list(x), type, on_integers = is_nonzero)
}

as_value <- function(x, type = "float") if (is.environment(x)) x else host_value(x, NULL, type)

# A value of one number or with one for each position of `axis`, to broadcast against `x`.
along_axis <- function(value, x, axis) {
  if (prod(value$shape) == 1) {
    return(value_reshaped(value, NULL))
  }
  value_reshaped(value, c(x$shape[axis <- axis_in(axis, rank_of(x))], rep(1, rank_of(x) - axis)))
}

# Before opset 7, `b` was broadcast only on request, and could be lined up from any `axis` of `a`.
with_old_broadcast <- function(operator) {
  force(operator)
  function(a, b, broadcast = 0, axis = NULL) {
    if (broadcast && !is.null(axis) && prod(b$shape) != 1) {
      after <- rank_of(a) - rank_of(b) - axis_in(axis, rank_of(a)) + 1
      if (after < 0) stop_shape("%s does not fit from axis %.0f", bracketed(b$shape), axis)
      b <- value_reshaped(b, c(b$shape, rep(1, after)))
    }
    operator(a, b)
  }
}

elementwise_operators <- c(
  pointwise(list(
    Abs = abs, Acos = acos, Acosh = acosh, Asin = asin, Asinh = asinh, Atan = atan, Atanh = atanh,
    Ceil = ceiling, Cos = cos, Cosh = cosh, Exp = exp, Floor = floor, Log = log, Round = round,
    Sign = sign, Sin = sin, Sinh = sinh, Sqrt = sqrt, Tan = tan, Tanh = tanh,
    Add = \(a, b) a + b, Sub = \(a, b) a - b, Mul = \(a, b) a * b, Neg = \(x) -x,
    Reciprocal = \(x) 1 / x, Softsign = \(x) x / (1 + abs(x)),
    HardSwish = \(x) x * clipped(x / 6 + 0.5, 0, 1)
  )),
  pointwise(type = "bool", list(
    Equal = `==`, Greater = `>`, GreaterOrEqual = `>=`, Less = `<`, LessOrEqual = `<=`,
    And = smaller_of, Or = larger_of, Xor = `!=`, Not = \(x) 1 - x,
    IsNaN = \(x) if (is_tensor(x)) x != x else is.na(x)
  )),
  pointwise(also_on_host = FALSE, list(
    Erf = erf, Relu = ag_relu, Sigmoid = ag_sigmoid, Softplus = ag_softplus, SiLU = ag_silu,
    Silu = ag_silu, Mish = \(x) x * tanh(ag_softplus(x))
  )),
  lapply(pointwise(list(Max = larger_of, Min = smaller_of)), cumulative),
  Sum = cumulative(\(a, b) elementwise_operators$Add(a, b)),
  Mean = function(...) {
    value_mapped(`/`, list(elementwise_operators$Sum(...), as_value(...length())))
  },
  Where = value_chosen,
  Div = function(a, b) {
    quotient <- if (is_whole_type(a$type)) whole_quotient else `/`
    value_mapped(quotient, list(a, b), on_integers = truncated_quotient)
  },
  Pow = function(x, y) value_mapped(if (is_whole_type(x$type)) whole_power else `^`, list(x, y)),
  Mod = function(a, b, fmod = 0) {
    exact <- if (fmod) \(a, b) a %.-% (truncated_quotient(a, b) %.*% b) else integer_remainder
    # R's own remainder of two floats loses digits, so only the engine computes that.
    on_host <- is_whole_type(a$type)
    value_mapped(if (fmod) signed_rest else `%%`, list(a, b), a$type, on_host, exact)
  },
  IsInf = function(x, detect_negative = 1, detect_positive = 1) {
    value_mapped(\(x) (x == -Inf) * detect_negative + (x == Inf) * detect_positive, list(x), "bool")
  },
  Clip = function(x, min = NULL, max = NULL) {
    limit <- \(limit) value_reshaped(as_value(limit), NULL)
    if (!is.null(min)) x <- elementwise_operators$Max(x, limit(min))
    if (is.null(max)) x else elementwise_operators$Min(x, limit(max))
  },
  Cast = function(x, to, saturate = 1, round_mode = NULL) value_cast(x, onnx_type(to)),
  CastLike = function(x, like, saturate = 1, round_mode = NULL) value_cast(x, like$type),
  Celu = function(x, alpha = 1) activation(x, \(x) either(x > 0, x, alpha * expm1(x / alpha))),
  Elu = function(x, alpha = 1) activation(x, \(x) elu(x, alpha)),
  Selu = function(x, alpha = 1.67326319217681884765625, gamma = 1.05070102214813232421875) {
    activation(x, \(x) gamma * elu(x, alpha))
  },
  Gelu = function(x, approximate = "none") {
    is_exact <- one_of(approximate, c("none", "tanh")) == "none"
    activation(x, if (is_exact) exact_gelu else gelu)
  },
  HardSigmoid = function(x, alpha = 0.2, beta = 0.5) {
    activation(x, \(x) clipped(alpha * x + beta, 0, 1))
  },
  LeakyRelu = function(x, alpha = 0.01) activation(x, \(x) leaky_relu(x, alpha)),
  PRelu = function(x, slope, opset) {
    if (opset < 7 && rank_of(slope) == 1L) slope <- along_axis(slope, x, 1)
    value_mapped(\(x, slope) either(x < 0, x * slope, x), list(x, slope))
  },
  Swish = function(x, alpha = 1) activation(x, \(x) x * ag_sigmoid(alpha * x)),
  ThresholdedRelu = function(x, alpha = 1) activation(x, \(x) either(x > alpha, x, 0)),
  Shrink = function(x, bias = 0, lambd = 0.5) {
    activation(x, \(x) either(x < -lambd, x + bias, either(x > lambd, x - bias, 0)))
  },
  Dropout = function(x, ratio = 0.5, training_mode = NULL, seed = NULL, is_test = 1, outputs) {
    if (any(numbers_of(training_mode) != 0) && any(numbers_of(ratio) != 0)) {
      stop_argument("training mode is not supported")
    }
    list(x, if (outputs > 1L) value_expanded(as_value(1, "bool"), x$shape))
  }
)

old_broadcasters <- c(
  "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"
)

elementwise_operators[old_broadcasters] <-
  lapply(elementwise_operators[old_broadcasters], with_old_broadcast)
