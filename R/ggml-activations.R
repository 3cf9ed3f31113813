quick_gelu <- function(x) x * ag_sigmoid(1.702 * x)

#' Activations of low-level tensors
#'
#' Each applies a function to every element. An `_inplace` op overwrites `a`, and its result shares
#' that storage.
#'
#' | op | gives |
#' |---|---|
#' | `relu` | `max(a, 0)` |
#' | `leaky_relu` | `a` above 0, else `negative_slope * a` |
#' | `elu` | `a` above 0, else `exp(a) - 1` |
#' | `tanh` | `tanh(a)` |
#' | `sigmoid` | `1 / (1 + exp(-a))` |
#' | `softplus` | `log(1 + exp(a))` |
#' | `silu` | `a * sigmoid(a)` |
#' | `gelu_erf` | `a * pnorm(a)` |
#' | `gelu` | the usual approximation of that by `tanh` |
#' | `gelu_quick` | a rougher one, `a * sigmoid(1.702 * a)` |
#' | `hardsigmoid` | `(a + 3) / 6`, kept between 0 and 1 |
#' | `hardswish` | `a * hardsigmoid(a)` |
#' | `xielu` | `beta * a`, plus a curve on each side of 0: see its arguments |
#'
#' @inheritParams ggml_add
#' @param a A tensor.
#' @param negative_slope The slope below 0.
#' @param inplace Whether to overwrite `a`.
#' @param alpha_p Above 0, xIELU's curve is `softplus(alpha_p) * a^2`.
#' @param alpha_n Elsewhere it is `(beta + softplus(alpha_n)) * (expm1(min(a, eps)) - a)`.
#' @param beta The slope of xIELU's straight part.
#' @param eps The bound in that `min()`, usually just below 0.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_relu(ctx, ggml_arange(ctx, -2, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_relu <- function(ctx, a) elementwise(ctx, a, ag_relu)

#' @rdname ggml_relu
#' @export
ggml_gelu <- function(ctx, a) elementwise(ctx, a, gelu)

#' @rdname ggml_relu
#' @export
ggml_gelu_erf <- function(ctx, a) elementwise(ctx, a, exact_gelu)

#' @rdname ggml_relu
#' @export
ggml_gelu_quick <- function(ctx, a) elementwise(ctx, a, quick_gelu)

#' @rdname ggml_relu
#' @export
ggml_silu <- function(ctx, a) elementwise(ctx, a, ag_silu)

#' @rdname ggml_relu
#' @export
ggml_tanh <- function(ctx, a) elementwise(ctx, a, ag_tanh)

#' @rdname ggml_relu
#' @export
ggml_sigmoid <- function(ctx, a) elementwise(ctx, a, ag_sigmoid)

#' @rdname ggml_relu
#' @export
ggml_softplus <- function(ctx, a) elementwise(ctx, a, ag_softplus)

#' @rdname ggml_relu
#' @export
ggml_elu <- function(ctx, a) elementwise(ctx, a, elu)

#' @rdname ggml_relu
#' @export
ggml_hardsigmoid <- function(ctx, a) elementwise(ctx, a, hard_sigmoid)

#' @rdname ggml_relu
#' @export
ggml_hardswish <- function(ctx, a) elementwise(ctx, a, \(x) x * hard_sigmoid(x))

#' @rdname ggml_relu
#' @export
ggml_leaky_relu <- function(ctx, a, negative_slope = 0.01, inplace = FALSE) {
  as_finite_numbers(negative_slope)
  check(is_flag(inplace), inplace, "TRUE or FALSE")
  result <- elementwise(ctx, a, \(x) leaky_relu(x, negative_slope))
  if (inplace) in_place(result) else result
}

#' @rdname ggml_relu
#' @export
ggml_xielu <- function(ctx, a, alpha_n, alpha_p, beta, eps) {
  as_finite_numbers(alpha_n, alpha_p, beta, eps)
  elementwise(ctx, a, function(x) {
    below <- (beta + ag_softplus(alpha_n)) * (expm1(ag_minimum(x, eps)) - x)
    ag_where(x > 0, ag_softplus(alpha_p) * x * x, below) + beta * x
  })
}

#' @rdname ggml_relu
#' @export
ggml_relu_inplace <- function(ctx, a) in_place(ggml_relu(ctx, a))

#' @rdname ggml_relu
#' @export
ggml_gelu_inplace <- function(ctx, a) in_place(ggml_gelu(ctx, a))

#' @rdname ggml_relu
#' @export
ggml_silu_inplace <- function(ctx, a) in_place(ggml_silu(ctx, a))

#' @rdname ggml_relu
#' @export
ggml_tanh_inplace <- function(ctx, a) in_place(ggml_tanh(ctx, a))

#' @rdname ggml_relu
#' @export
ggml_sigmoid_inplace <- function(ctx, a) in_place(ggml_sigmoid(ctx, a))

#' @rdname ggml_relu
#' @export
ggml_softplus_inplace <- function(ctx, a) in_place(ggml_softplus(ctx, a))

#' @rdname ggml_relu
#' @export
ggml_elu_inplace <- function(ctx, a) in_place(ggml_elu(ctx, a))

# ---- Gates ----

# In the order of the constants.
gates <- list(
  \(x, y) ag_relu(x) * y,
  \(x, y) gelu(x) * y,
  \(x, y) ag_silu(x) * y,
  \(x, y) quick_gelu(ag_minimum(x, 7)) * (ag_clamp(y, -7, 7) + 1),
  \(x, y) exact_gelu(x) * y,
  \(x, y) quick_gelu(x) * y
)

gate_for <- function(op) gates[[as_codes(0:5, "a GGML_GLU_OP_ constant", op) + 1]]

gated_halves <- function(ctx, a, gate, swapped = FALSE) {
  force(gate)
  check(is_flag(swapped), swapped, "TRUE or FALSE")
  a <- float_in(a)
  half <- a$sizes[1L] / 2
  require_shapes(half %% 1 == 0, "ne0 must be even", a)
  f <- \(x) gate(sliced(x, 1L, half * swapped, half), sliced(x, 1L, half * !swapped, half))
  computed(ctx, list(a), f, replace(a$sizes, 1L, half))
}

#' Gated activations of low-level tensors
#'
#' A gated linear unit (GLU) passes one tensor through an [activation][ggml_relu] and multiplies it
#' by another: `activation(a) * b`. An op that gets no `b` takes both from `a`, as the two halves of
#' its first axis.
#'
#' | after `GGML_GLU_OP_` | gives |
#' |---|---|
#' | `REGLU` | `relu(a) * b` |
#' | `GEGLU`, `GEGLU_ERF`, `GEGLU_QUICK` | the same with `gelu`, `gelu_erf` or `gelu_quick` |
#' | `SWIGLU` | `silu(a) * b` |
#' | `SWIGLU_OAI` | `gelu_quick(min(a, 7)) * (clamp(b, -7, 7) + 1)` |
#'
#' @inheritParams ggml_add
#' @param a The tensor to activate; without `b`, both halves.
#' @param b The tensor to multiply by, of the same shape.
#' @param op One of the constants in the table.
#' @param swapped Whether the second half is the one to activate.
#' @param limit `ggml_swiglu_clamp()` gives `silu(min(a, limit)) * clamp(b, -limit, limit)`.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_swiglu(ctx, ggml_arange(ctx, -1, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_glu <- function(ctx, a, op, swapped = FALSE) gated_halves(ctx, a, gate_for(op), swapped)

#' @rdname ggml_glu
#' @export
ggml_glu_split <- function(ctx, a, b, op) on_equals(ctx, a, b, gate_for(op))

#' @rdname ggml_glu
#' @export
ggml_reglu <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_REGLU)

#' @rdname ggml_glu
#' @export
ggml_geglu <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_GEGLU)

#' @rdname ggml_glu
#' @export
ggml_swiglu <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_SWIGLU)

#' @rdname ggml_glu
#' @export
ggml_geglu_quick <- function(ctx, a) ggml_glu(ctx, a, GGML_GLU_OP_GEGLU_QUICK)

#' @rdname ggml_glu
#' @export
ggml_reglu_split <- function(ctx, a, b) ggml_glu_split(ctx, a, b, GGML_GLU_OP_REGLU)

#' @rdname ggml_glu
#' @export
ggml_geglu_split <- function(ctx, a, b) ggml_glu_split(ctx, a, b, GGML_GLU_OP_GEGLU)

#' @rdname ggml_glu
#' @export
ggml_swiglu_split <- function(ctx, a, b) ggml_glu_split(ctx, a, b, GGML_GLU_OP_SWIGLU)

#' @rdname ggml_glu
#' @export
ggml_swiglu_clamp <- function(ctx, a, b = NULL, limit) {
  check(is_number(limit) && limit >= 0, limit, "a non-negative number")
  gate <- \(x, y) ag_silu(ag_minimum(x, limit)) * ag_clamp(y, -limit, limit)
  if (is.null(b)) gated_halves(ctx, a, gate) else on_equals(ctx, a, b, gate)
}

#' @rdname ggml_glu
#' @format NULL
#' @export
GGML_GLU_OP_REGLU <- 0L

#' @rdname ggml_glu
#' @format NULL
#' @export
GGML_GLU_OP_GEGLU <- 1L

#' @rdname ggml_glu
#' @format NULL
#' @export
GGML_GLU_OP_SWIGLU <- 2L

#' @rdname ggml_glu
#' @format NULL
#' @export
GGML_GLU_OP_SWIGLU_OAI <- 3L

#' @rdname ggml_glu
#' @format NULL
#' @export
GGML_GLU_OP_GEGLU_ERF <- 4L

#' @rdname ggml_glu
#' @format NULL
#' @export
GGML_GLU_OP_GEGLU_QUICK <- 5L
