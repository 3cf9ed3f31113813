# The package's interface on bounded matrices, from the definitions in its help pages. In this
# file, as in a program, operators and mathematical functions are the ones defined here.

# ---- Primitives, each with the gradients of its operands ----

negated <- differentiable(negative, \(g, ...) -g)
`+` <- differentiable(plus, passed_on, passed_on)
`-` <- function(a, b) if (missing(b)) negated(a) else a + negated(b)
`*` <- differentiable(times, \(g, y, a, b) g * b, \(g, y, a, b) g * a)
`/` <- differentiable(over, \(g, y, a, b) g / b, \(g, y, a, b) -(g / b * y))
`^` <- differentiable(
  power,
  \(g, y, a, b) g * ag_where(b == 0, 0, b * a^lowered(b)),
  \(g, y, a, b) g * ag_where(a == 0, 0, y * log(a))
)
`>` <- differentiable(comparison(base::`>`))
`>=` <- differentiable(comparison(base::`>=`))
`==` <- differentiable(comparison(base::`==`))
ag_where <- differentiable(
  chosen, NULL,
  \(g, y, condition, ...) ag_where(condition, g, 0),
  \(g, y, condition, ...) ag_where(condition, 0, g)
)
ag_maximum <- differentiable(
  extreme(pmax.int), \(g, y, a, b) ag_where(a >= b, g, 0), \(g, y, a, b) ag_where(a >= b, 0, g)
)
ag_minimum <- differentiable(
  extreme(pmin.int), \(g, y, a, b) ag_where(a <= b, g, 0), \(g, y, a, b) ag_where(a <= b, 0, g)
)

flat <- function(g, y, ...) stretch(exactly(0), sizes(y))
floor <- differentiable(bounded(base::floor, 0), flat)
round <- differentiable(bounded(base::round, 0), flat)
sign <- differentiable(bounded(base::sign, 0))
abs <- differentiable(bounded(base::abs, 0), \(g, y, a) g * sign(a))
ag_relu <- differentiable(bounded(rectified, 0), \(g, y, a) ag_where(a > 0, g, 0))
sqrt <- differentiable(bounded(base::sqrt, 3), \(g, y, a) g * 0.5 / y)
log <- differentiable(bounded(base::log, 4), \(g, y, a) g / a)
log1p <- differentiable(bounded(base::log1p, 6), \(g, y, a) g / (1 + a))
atan <- differentiable(bounded(base::atan, 6), \(g, y, a) g / (1 + a * a))
tanh <- differentiable(bounded(base::tanh, 10), \(g, y, a) g * (1 - y * y))
exp <- differentiable(exponential(base::exp), \(g, y, a) g * y)
expm1 <- differentiable(exponential(base::expm1), \(g, y, a) g * exp(a))
ag_sigmoid <- differentiable(exponential(logistic, below_zero), \(g, y, a) g * (y * (1 - y)))
ag_softplus <- differentiable(exponential(softplus, below_zero), \(g, y, a) g * ag_sigmoid(a))
sin <- differentiable(periodic(base::sin), \(g, y, a) g * cos(a))
cos <- differentiable(periodic(base::cos), \(g, y, a) -g * sin(a))

ag_matmul <- differentiable(
  product, \(g, y, a, b) ag_matmul(g, t(b)), \(g, y, a, b) ag_matmul(t(a), g)
)
ag_detach <- differentiable(\(x) list(v = x$v, e = x$e))
argmax <- differentiable(first_maximum)
ag_log_softmax <- differentiable(
  \(x) with_no_grad(log_shares(below_largest(x))),
  \(g, y, a) g - exp(y) * ag_sum(g, 2)
)
log_shares <- function(x) x - log(ag_sum(exp(x), 2))

# `value`, with `slope` as its derivative with respect to `x`.
with_slope <- differentiable(\(value, ...) ag_detach(value), NULL, \(g, y, value, x, slope) g * slope)

# ---- Composites ----

`<` <- function(a, b) b > a
`<=` <- function(a, b) b >= a
`!=` <- function(a, b) 1 - (a == b)
`!` <- function(a) a == 0
`&` <- function(a, b) (a != 0) * (b != 0)
`|` <- function(a, b) ag_maximum(a != 0, b != 0)
ag_scale <- `*`
ag_pow <- `^`
ceiling <- function(x) -floor(-x)
cosh <- function(x) (exp(x) + exp(-x)) / 2
ag_silu <- function(x) x * ag_sigmoid(x)
ag_clamp <- function(x, lo, hi) {
  ag_where((x > lo) * (x < hi), x, ag_detach(ag_minimum(ag_maximum(x, lo), hi)))
}

t <- function(x) moved(x, base::t)
`[` <- function(x, ...) moved(x, \(at) base::`[`(at, ..., drop = FALSE))
ag_reshape <- function(x, nrow, ncol) moved(x, \(at) matrix(at, nrow, ncol))
ag_take_cols <- function(x, index) x[, counted_from_one(index)]
rbind <- function(...) joined(list(...), 1L)
cbind <- function(...) joined(list(...), 2L)
cumsum <- function(x) running_sums(ag_reshape(x, prod(sizes(x)), 1))

ag_sum <- function(x, dim = 0) summed_to(value_of(x), kept_sizes(x, dim))
ag_mean <- function(x, dim = 0) ag_sum(x, dim) / terms_along(x, dim)
sum <- ag_sum
mean <- ag_mean

one_hot <- function(index, like) row_numbers(like) == ag_reshape(index, 1, sizes(like)[[2L]])
ag_argmax <- function(x, as_tensor) argmax(x)
ag_gather <- function(x, index) ag_sum(ag_where(one_hot(index, x), x, 0), 2)
ag_max <- function(x) ag_gather(x, argmax(x))

ag_softmax <- function(x) exp(ag_log_softmax(x))
ag_logsumexp <- function(x) {
  offsets <- finite_or_zero(column_maxima(value_of(x)))
  log(ag_sum(exp(x - offsets), 2)) + offsets
}
ag_entropy <- function(x) {
  log_p <- ag_log_softmax(x)
  p <- exp(log_p)
  -ag_sum(p * ag_where(p == 0, 0, log_p), 2)
}
ag_mse_loss <- function(pred, target) {
  error <- pred - ag_detach(target)
  with_slope(mean(error * error), pred, error * (2 / prod(sizes(pred))))
}
ag_huber_loss <- function(pred, target, delta, reduction) {
  error <- pred - target
  slope <- ag_clamp(error, -delta, delta)
  with_slope(slope * (error - slope / 2), error, slope)
}
ag_softmax_cross_entropy_loss <- function(logits, index) {
  target <- one_hot(index, logits)
  log_p <- ag_log_softmax(logits)
  batch <- sizes(logits)[[2L]]
  with_slope(-sum(ag_where(target, log_p, 0)) / batch, logits, (exp(log_p) - target) / batch)
}
ag_normal_log_prob <- function(x, mu, log_std) {
  z <- (x - mu) * exp(-log_std)
  ag_sum(z * z * -0.5 - (log_std + roughly(0.9189385332046728)), 2)
}

# ---- State ----

ag_tensor <- function(data) value_of(data)
ag_param <- function(data) variable(data, new_id())
ag_buffer <- function(rows, capacity) variable(matrix(0, rows, capacity))
ag_buffer_read <- function(buffer) value_of(buffer)
ag_get_rows <- ag_take_cols
ag_set_rows <- function(buffer, index, x) set_columns(buffer, counted_from_one(index), x)
`$<-` <- function(x, name, value) set_field(x, as.character(substitute(name)), value)
ag_soft_update <- function(target, source, tau) {
  with_no_grad(Map(\(x, y) overwrite(x, tau * y + (1 - tau) * x), target, source))
}
ag_capture <- function(fn, params) function(...) lapply(fn(...), value_of)

with_grad_tape <- function(expr) with_tape(TRUE, expr)
with_no_grad <- function(expr) with_tape(FALSE, expr)
ag_gradients <- function(loss, wrt) gradients_of(loss, list(wrt))[[1L]] %||% flat(y = wrt)
backward <- function(loss) loss

# `update(x, gradient, state, lr, t)` gives a parameter's value after step `t`, and changes `state`.
new_optimizer <- function(params, lr, update) {
  states <- lapply(params, \(x) list2env(list(m = 0, v = 0)))
  t <- 0
  step <- function(loss) {
    t <<- base::`+`(t, 1)
    Map(function(x, gradient, state) {
      if (is.list(gradient)) overwrite(x, update(x, gradient, state, optimizer$lr, t))
    }, params, gradients_of(loss, params), states)
  }
  optimizer <- list2env(list(lr = lr, step = step, zero_grad = \() NULL))
}
optimizer_sgd <- function(params, lr, momentum = NULL) {
  new_optimizer(params, lr, function(x, g, state, lr, t) {
    if (length(momentum)) g <- state$m <- momentum * state$m + g
    x - lr * g
  })
}
optimizer_rmsprop <- function(params, lr, alpha, eps) {
  new_optimizer(params, lr, function(x, g, state, lr, t) {
    state$v <- alpha * state$v + (1 - alpha) * (g * g)
    x - lr * (g / (sqrt(state$v) + eps))
  })
}
optimizer_adamw <- function(params, lr, beta1, beta2, eps, weight_decay) {
  new_optimizer(params, lr, function(x, g, state, lr, t) {
    state$m <- beta1 * state$m + (1 - beta1) * g
    state$v <- beta2 * state$v + (1 - beta2) * (g * g)
    spread <- sqrt(state$v) / sqrt(1 - beta2^t) + eps
    x * (1 - lr * weight_decay) - lr / (1 - beta1^t) * (state$m / spread)
  })
}
