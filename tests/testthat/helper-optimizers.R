# Each rule takes a weight, its gradient, its state and the settings, and gives the new state with
# the weight in it as `w`.
sgd_rule <- function(w, g, state, h, t) {
  velocity <- h$momentum * state$velocity + g
  list(w = w - h$lr * velocity, velocity = velocity)
}

adam_rule <- function(w, g, state, h, t) {
  m <- h$beta1 * state$m + (1 - h$beta1) * g
  v <- h$beta2 * state$v + (1 - h$beta2) * g^2
  direction <- m / (1 - h$beta1^t) / (sqrt(v / (1 - h$beta2^t)) + h$eps)
  list(w = w * (1 - h$lr * sum(h$weight_decay)) - h$lr * direction, m = m, v = v)
}

rmsprop_rule <- function(w, g, state, h, t) {
  g <- g + h$weight_decay * w
  square_avg <- h$alpha * state$square_avg + (1 - h$alpha) * g^2
  grad_avg <- h$centered * (h$alpha * state$grad_avg + (1 - h$alpha) * g)
  u <- h$momentum * state$momentum_buffer + g / (sqrt(square_avg - grad_avg^2) + h$eps)
  list(w = w - h$lr * u, square_avg = square_avg, grad_avg = grad_avg, momentum_buffer = u)
}

# `defaults` are written out, so that they are tested too.
optimizer_case <- function(constructor, rule, defaults, slots, ...) {
  given <- list(...)
  list(
    make = function(params, ...) do.call(constructor, c(list(params), given, list(...))),
    rule = rule, settings = utils::modifyList(defaults, given), slots = slots
  )
}

optimizer_cases <- local({
  sgd <- list(lr = 0.01, momentum = 0)
  adam <- list(lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8)
  rmsprop <- list(
    lr = 0.01, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0, centered = FALSE
  )
  list(
    SGD = optimizer_case(optimizer_sgd, sgd_rule, sgd, NULL),
    `SGD with momentum` = optimizer_case(optimizer_sgd, sgd_rule, sgd, "velocity", momentum = 0.8),
    Adam = optimizer_case(optimizer_adam, adam_rule, adam, c("m", "v")),
    AdamW = optimizer_case(
      optimizer_adamw, adam_rule, c(adam, weight_decay = 0.01), c("m", "v"),
      lr = 0.1, beta1 = 0.5, beta2 = 0.9, eps = 0.01
    ),
    RMSprop = optimizer_case(optimizer_rmsprop, rmsprop_rule, rmsprop, "square_avg"),
    `centered RMSprop` = optimizer_case(
      optimizer_rmsprop, rmsprop_rule, rmsprop, c("square_avg", "momentum_buffer", "grad_avg"),
      alpha = 0.75, weight_decay = 0.1, momentum = 0.5, centered = TRUE
    )
  )
})

# Its gradient is `w * x`, so each step depends on the one before.
toy_loss <- function(w, x) ag_sum(w * w * x) / 2

reference_training <- function(case, w, batches, window = 1L, divisor = window) {
  state <- list(velocity = 0, m = 0, v = 0, square_avg = 0, grad_avg = 0, momentum_buffer = 0)
  state$w <- w
  for (t in seq_len(length(batches) %/% window)) {
    x <- Reduce(`+`, batches[(t - 1L) * window + seq_len(window)])
    state <- case$rule(state$w, state$w * x / divisor, state, case$settings, t)
  }
  state
}

# The three ways to write a training loop. Each gives a function that trains on one batch.
training_loops <- list(
  `$step()` = function(optimizer) {
    function(x) {
      backward(with_grad_tape(toy_loss(optimizer$params[[1L]], x)))
      if (optimizer$step()) optimizer$zero_grad()
    }
  },
  `$step(grads)` = function(optimizer) {
    function(x) {
      optimizer$step(backward(with_grad_tape(toy_loss(optimizer$params[[1L]], x))))
      optimizer$zero_grad()
    }
  },
  captured = function(optimizer) {
    ag_capture_step(\(x) toy_loss(optimizer$params[[1L]], x), optimizer = optimizer)
  }
)

train <- function(optimizer, batches, loop = "$step()") {
  step <- training_loops[[loop]](optimizer)
  for (x in batches) step(x = x)
  optimizer$params[[1L]]
}

draw_batches <- function(count) replicate(count, draw(), simplify = FALSE)
