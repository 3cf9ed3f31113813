# The activations that layers take by name.
activations <- list(
  linear = identity,
  relu = function(x) ag_relu(x),
  sigmoid = function(x) ag_sigmoid(x),
  tanh = function(x) ag_tanh(x),
  silu = function(x) ag_silu(x),
  gelu = function(x) gelu(x),
  gelu_exact = function(x) exact_gelu(x),
  hardsigmoid = function(x) hard_sigmoid(x),
  hardswish = function(x) x * hard_sigmoid(x),
  softplus = function(x) ag_softplus(x),
  exponential = function(x) exp(x),
  softmax = function(x) ag_softmax(x)
)

#' GELU, and an activation as a layer
#'
#' `ag_gelu()` is `x * pnorm(x)`. `ag_activation()` is a layer for [ag_sequential()] that applies an
#' activation alone, for use after a convolution or a normalization.
#'
#' @param x A tensor, or numeric data.
#' @param approximate Whether to use the formula with `tanh()`, which is off by less than 5e-4.
#' @param activation `"linear"`, `"relu"`, `"sigmoid"`, `"tanh"`, `"silu"`, `"gelu"`,
#'   `"gelu_exact"`, `"hardsigmoid"`, `"hardswish"`, `"softplus"`, `"exponential"`, or `"softmax"`,
#'   which runs down each column. As in the Keras-like models, `"gelu"` is the approximation;
#'   PyTorch's `GELU()` is `"gelu_exact"`.
#' @return A tensor shaped like `x`; or a layer.
#' @examples
#' ag_gelu(c(-1, 0, 1))
#' ag_sequential(ag_linear(4, 8), ag_layer_norm(8), ag_activation("gelu_exact"))
#' @export
ag_gelu <- function(x, approximate = FALSE) {
  (if (as_switch(approximate)) gelu else exact_gelu)(as_operand(x))
}

#' @rdname ag_gelu
#' @export
ag_activation <- function(activation) {
  check(is_one_string(activation), activation, "one name")
  fields <- list(activation = one_of(activation, names(activations)))
  new_layer("ag_activation", "activation", activation_methods, fields)
}

activation_methods <- list(forward = \(self, x) activations[[self$activation]](as_operand(x)))
