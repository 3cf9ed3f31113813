# How each elementwise op of src/ir/table.def is exported:
#   c      an expression of the floats $1, $2 and $3
#   onnx   a rule as in R/export-onnx.R: ONNX's operators, on the values a, b and c
# The tests run every row in both languages and compare it with the engine. The special functions,
# such as OP_LGAMMA, have no row because ONNX lacks them, so a model that uses one is refused.
elementwise_exports <- list(
  OP_COPY = alist(c = "$1", onnx = a),
  OP_NEGATE = alist(c = "-$1", onnx = Neg(a)),
  OP_ABS = alist(c = "fabsf($1)", onnx = Abs(a)),
  OP_FLOOR = alist(c = "floorf($1)", onnx = Floor(a)),
  OP_ROUND = alist(c = "nearbyintf($1)", onnx = Round(a)),
  OP_SQRT = alist(c = "sqrtf($1)", onnx = Sqrt(a)),
  OP_EXP = alist(c = "expf($1)", onnx = Exp(a)),
  OP_LOG = alist(c = "logf($1)", onnx = Log(a)),
  # ONNX lacks this and the next. exp(a) - 1 and log(a + 1) would lose a small result.
  OP_EXPM1 = alist(c = "expm1f($1)", onnx = Mul(Tanh(Mul(a, 0.5)), Add(Exp(a), 1))),
  OP_LOG1P = alist(
    c = "log1pf($1)",
    onnx = Where(Less(Abs(a), 0.004), Mul(a, Sub(1, Mul(a, 0.5))), Log(Add(a, 1)))
  ),
  OP_SIN = alist(c = "sinf($1)", onnx = Sin(a)),
  OP_COS = alist(c = "cosf($1)", onnx = Cos(a)),
  OP_ATAN = alist(c = "atanf($1)", onnx = Atan(a)),
  OP_ERF = alist(c = "erff($1)", onnx = Erf(a)),
  OP_RELU = alist(c = "$1 < 0 ? 0 : $1", onnx = Relu(a)),
  OP_TANH = alist(c = "tanhf($1)", onnx = Tanh(a)),
  OP_SIGMOID = alist(c = "1 / (1 + expf(-$1))", onnx = Sigmoid(a)),
  OP_SOFTPLUS = alist(c = "fmaxf($1, 0) + log1pf(expf(-fabsf($1)))", onnx = Softplus(a)),
  OP_ADD = alist(c = "$1 + $2", onnx = Add(a, b)),
  OP_SUBTRACT = alist(c = "$1 - $2", onnx = Sub(a, b)),
  OP_MULTIPLY = alist(c = "$1 * $2", onnx = Mul(a, b)),
  OP_DIVIDE = alist(c = "$1 / $2", onnx = Div(a, b)),
  OP_REMAINDER = alist(c = "fmodf($1, $2)", onnx = Mod(a, b, fmod = 1)),
  OP_POWER = alist(c = "powf($1, $2)", onnx = Pow(a, b)),
  OP_MINIMUM = alist(c = "$2 < $1 || isnan($2) ? $2 : $1", onnx = Min(a, b)),
  OP_MAXIMUM = alist(c = "$2 > $1 || isnan($2) ? $2 : $1", onnx = Max(a, b)),
  OP_GREATER = alist(c = "$1 > $2 ? 1.0f : 0.0f", onnx = as_float(Greater(a, b))),
  OP_GREATER_EQUAL = alist(c = "$1 >= $2 ? 1.0f : 0.0f", onnx = as_float(GreaterOrEqual(a, b))),
  OP_EQUAL = alist(c = "$1 == $2 ? 1.0f : 0.0f", onnx = as_float(Equal(a, b))),
  # A listing holds integers as floats.
  OP_TO_REAL = alist(c = "$1", onnx = a),
  OP_TO_INTEGER = alist(c = "truncf($1)", onnx = Where(Less(a, 0), Ceil(a), Floor(a))),
  OP_INTEGER_ADD = alist(c = "$1 + $2", onnx = Add(a, b)),
  OP_INTEGER_SUBTRACT = alist(c = "$1 - $2", onnx = Sub(a, b)),
  OP_INTEGER_MULTIPLY = alist(c = "$1 * $2", onnx = Mul(a, b)),
  OP_INTEGER_DIVIDE = alist(c = "floorf($1 / $2)", onnx = Floor(Div(a, b))),
  OP_INTEGER_REMAINDER = alist(
    c = "$1 - floorf($1 / $2) * $2", onnx = Sub(a, Mul(Floor(Div(a, b)), b))
  ),
  OP_INTEGER_GREATER = alist(c = "$1 > $2 ? 1.0f : 0.0f", onnx = as_float(Greater(a, b))),
  OP_INTEGER_EQUAL = alist(c = "$1 == $2 ? 1.0f : 0.0f", onnx = as_float(Equal(a, b))),
  OP_UNLESS_NAN = alist(
    c = "isnan($2) || isnan($3) ? NAN : $1", onnx = Where(Or(IsNaN(b), IsNaN(c)), NaN, a)
  ),
  OP_AND = alist(
    c = "$1 == 0 || $2 == 0 ? 0 : isnan($1) || isnan($2) ? NAN : 1",
    onnx = Where(Or(Equal(a, 0), Equal(b, 0)), 0, Where(Or(IsNaN(a), IsNaN(b)), NaN, 1))
  ),
  OP_ABSORB = alist(
    c = "isnan($1) && $2 == 0 ? 0 : $1", onnx = Where(And(IsNaN(a), Equal(b, 0)), 0, a)
  ),
  OP_MULTIPLY_ADD = alist(c = "$1 * $2 + $3", onnx = Add(Mul(a, b), c)),
  OP_CHOOSE = alist(c = "$1 != 0 ? $2 : $3", onnx = Where(Equal(a, 0), c, b))
)
