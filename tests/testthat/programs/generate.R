# Draws a program: R code that makes parameters, a buffer and an optimizer, captures a function of
# them, and calls it on fresh data. Its last line lists the matrices to compare.

# Each is `sizes ~ code`, where the sizes are m x n if not given. In the code `a` is a tensor of
# m x n, `b` one that broadcasts to it or a number, `s` a number and `k` a size. `of(rows, columns)`
# is a tensor, `index(limit, count)` an argument that holds positions, and `now(code)` its value.
op_templates <- list(
  ~ a + b, ~ b + a, ~ a - b, ~ b - a, ~ a * b, ~ b * a, ~ a * b + b, ~ a * a, ~ -a,
  ~ a / (abs(b) + 0.5), ~ b / (a * a + 1), ~ ag_scale(a, -1.5), ~ a^2, ~ ag_pow(a, 3),
  ~ (abs(a) + 0.5)^b, ~ ag_minimum(a, b), ~ ag_maximum(b, a), ~ ag_clamp(a, -0.5, 1),
  ~ ag_where(a > b, b, a), ~ ag_where(of(1, n) <= b, a, b), ~ (a >= b) - (a < b) * b,
  ~ (a == b) + (b != a) * a, ~ (a > 0 & b) + (!a | b), ~ floor(a) + a, ~ round(a * 2) * b,
  ~ ceiling(a), ~ sign(ag_detach(a)) * b, ~ abs(a), ~ ag_relu(a), ~ tanh(a), ~ ag_sigmoid(a),
  ~ ag_silu(a), ~ ag_softplus(a), ~ exp(-abs(a)), ~ expm1(tanh(a)), ~ sin(a), ~ cos(a),
  ~ atan(a), ~ log(abs(a) + 0.25), ~ log1p(a * a), ~ sqrt(a * a + 0.125), ~ ag_detach(a),
  ~ with_no_grad(a * b), ~ of(m, 1) * of(1, n),
  # Products, with what an epilogue can take
  c(m, k) ~ ag_matmul(a, of(n, k)),
  c(k, n) ~ ag_matmul(of(k, m), a),
  c(n, k) ~ ag_matmul(t(a), of(m, k)),
  c(m, k) ~ ag_matmul(a, t(of(k, n))) * s + of(m, k),
  c(m, m) ~ ag_matmul(a, t(a)),
  c(k, n) ~ tanh(ag_matmul(of(k, m), a) + of(k, 1)),
  c(k, n) ~ ag_relu(ag_matmul(of(k, m), a) + of(k, 1)),
  c(k, n) ~ ag_sigmoid(of(1, n) + ag_matmul(of(k, m), a)),
  # Reductions and losses
  c(1, 1) ~ sum(a),
  c(1, 1) ~ mean(a),
  c(m, 1) ~ ag_sum(a, 1),
  c(1, n) ~ ag_sum(a, 2),
  c(m, 1) ~ ag_mean(a, 1),
  ~ a - ag_mean(a, 2), ~ ag_softmax(a), ~ ag_log_softmax(a), ~ a - ag_max(a),
  ~ ag_reshape(cumsum(a), m, n), ~ ag_huber_loss(a, of(m, n), 0.5, "none"),
  c(1, n) ~ ag_logsumexp(a),
  c(1, n) ~ ag_entropy(a),
  c(1, n) ~ ag_normal_log_prob(a, of(m, n), tanh(of(m, 1))),
  c(1, 1) ~ ag_mse_loss(a, of(m, n)),
  c(1, 1) ~ ag_softmax_cross_entropy_loss(rbind(a, of(1, n)), index(m + 1, n)),
  # Views, gathers and concatenation
  c(n, m) ~ t(a),
  c(n, m) ~ t(a * b) + of(n, m),
  c(n, m) ~ ag_reshape(a, n, m),
  ~ ag_reshape(t(a), m, n),
  c(m * n, 1) ~ ag_reshape(a, now(m * n), 1),
  c(min(k, m), n) ~ a[now(run_in(m, k)), ],
  c(m, min(k, n)) ~ a[, now(run_in(n, k))],
  c(min(k, n), min(k, m)) ~ t(a)[now(run_in(n, k)), now(run_in(m, k))],
  ~ rbind(a, of(k, n))[now(run_in(m + k, m)), ],
  ~ cbind(of(m, k), a)[, now(run_in(n + k, n))],
  c(m + k, n) ~ rbind(a, of(k, n)),
  c(m, 2 * n + 1) ~ cbind(a, of(m, 1), a),
  c(m, k) ~ ag_take_cols(a, index(n, k)),
  c(1, n) ~ ag_gather(a, index(m, n)),
  c(1, n) ~ ag_gather(a, ag_argmax(of(m, n), TRUE)),
  c(rows, k) ~ ag_get_rows(buffer, index(capacity, k))
)

# These make NaN and infinities out of ordinary numbers.
wild_templates <- list(
  ~ a / b, ~ b / a, ~ log(a), ~ log1p(a), ~ sqrt(a), ~ exp(a), ~ expm1(a), ~ a^b, ~ ag_pow(a, -2),
  ~ ag_pow(a, 0.5), ~ a - a, ~ a * 0, ~ ag_where(a, b, b), ~ ag_softmax(ag_where(a > 0, a, -Inf))
)

# Here `a` is a parameter.
write_templates <- list(
  ~ (a$data <- of(m, n)), ~ (a$data <- a * 0.5 + b), ~ (a$data <- ag_reshape(t(a), m, n)),
  ~ ag_soft_update(list(a), list(of(m, n)), 0.25),
  ~ ag_set_rows(buffer, index(capacity, min(k, capacity), FALSE), of(rows, min(k, capacity)))
)

# Numbers in programs have few binary digits, so that both precisions hold them exactly.
optimizer_templates <- alist(
  optimizer_sgd(params, lr = 0.125),
  optimizer_sgd(params, lr = 0.0625, momentum = 0.75),
  optimizer_rmsprop(params, lr = 0.125, alpha = 0.875, eps = 0.25),
  optimizer_adamw(params, 0.125, beta1 = 0.75, beta2 = 0.875, eps = 0.25, weight_decay = 0.5)
)

extremes <- c(
  NaN, NaN, Inf, Inf, -Inf, -Inf, 0, 0, 2^127, -2^127, 2^64, -2^64, 2^24, 2^-126, 2^-140, 2^-64,
  88.5, 89, -87, -104, 20, -20, 710, -746, 2^1000, -2^600, 2^-1030
)

one_from <- function(choices) choices[[sample.int(length(choices), 1L)]]

happens <- function(chance) stats::runif(1L) < chance

# The latest are the likeliest, which makes chains.
recent <- function(choices) choices[[max(1, length(choices) - stats::rgeom(1L, 0.4))]]

run_in <- function(size, count) {
  count <- min(size, count)
  sample.int(size - count + 1L, 1L) + seq_len(count) - 1L
}

# `p` is the program so far. It has three sizes, so that operands often fit each other.
new_draft <- function() {
  edges <- c(one_from(1:5), one_from(c(2:9, 15:17)), one_from(c(1:9, 15:17, 31:33)))
  if (happens(0.1)) edges[3L] <- one_from(c(63:65, 127:129, 255:257, 300))
  if (happens(0.005)) edges[2L] <- one_from(c(47:49, 63:65, 127:129))
  list2env(list(
    edges = sample(edges), most = 2 * prod(sort(edges)[2:3]) + 100, is_wild = happens(0.25),
    tensors = list(), data = list(), setup = list(), arguments = list(), earlier = list()
  ))
}

draw_values <- function(p, sizes) {
  count <- prod(sizes)
  grain <- if (happens(0.15)) 1 else 2^16 # whole numbers make ties
  values <- round(stats::rnorm(count) * grain) / grain
  if (p$is_wild && happens(0.4)) values[sample.int(count, 3L, TRUE)] <- sample(extremes, 3L)
  array(values, sizes)
}

draw_number <- function(p) {
  one_from(if (p$is_wild && happens(0.3)) extremes else c(0, 1, 1, -1, 2, 0.5, -0.375, 1.5))
}

# The code that gives `values`.
stored <- function(p, values) {
  p$data <- c(p$data, list(values))
  call("[[", quote(data), as.double(length(p$data)))
}

new_name <- function(p, prefix, sizes) {
  name <- paste0(prefix, length(p$tensors) + 1L)
  p$tensors[[name]] <- as.integer(sizes)
  as.name(name)
}

names_from <- function(p, prefix) lapply(grep(prefix, names(p$tensors), value = TRUE), as.name)

# An argument (x), a parameter (w) or a constant (c).
new_leaf <- function(p, sizes, kind = one_from(c("x", "x", "w", "w", "c"))) {
  name <- new_name(p, kind, sizes)
  if (kind == "x") {
    p$arguments[[name]] <- \() draw_values(p, sizes)
  } else {
    maker <- call(if (kind == "w") "ag_param" else "ag_tensor", stored(p, draw_values(p, sizes)))
    p$setup <- c(p$setup, call("<-", name, maker))
  }
  name
}

tensor_of <- function(p, sizes) {
  with_sizes <- \(sizes) names(p$tensors)[vapply(p$tensors, identical, NA, as.integer(sizes))]
  if (length(found <- with_sizes(sizes)) > 0L && happens(0.8)) {
    return(as.name(one_from(found)))
  }
  if (length(found <- with_sizes(rev(sizes))) > 0L && happens(0.7)) {
    return(call("t", as.name(one_from(found))))
  }
  new_leaf(p, sizes)
}

new_index <- function(p, limit, count, may_repeat = TRUE) {
  force(list(limit, count, may_repeat))
  name <- paste0("i", length(p$arguments) + 1L)
  p$arguments[[name]] <- \() sample.int(limit, count, may_repeat) - 1
  as.name(name)
}

# A template's `code` and `sizes` with `a` in it, or NULL if the result would be too large.
filled <- function(p, template, a) {
  own <- p$tensors[[a]]
  known <- list(
    a = as.name(a), m = own[1L], n = own[2L], k = one_from(p$edges), rows = p$edges[1L],
    capacity = p$edges[2L], now = identity, index = \(...) new_index(p, ...),
    of = \(...) tensor_of(p, c(...))
  )
  sizes <- if (length(template) == 3L) eval(template[[2L]], known) else own
  fill <- function(code) {
    switch(if (is.call(code)) as.character(code[[1L]]) else as.character(code),
      a = , m = , n = , of = , index = , now = eval(code, known, environment(template)),
      s = draw_number(p),
      b = if (happens(0.2)) draw_number(p) else tensor_of(p, own^(stats::runif(2L) < 0.75)),
      if (is.call(code)) as.call(c(code[[1L]], lapply(as.list(code)[-1L], fill))) else code
    )
  }
  is_small <- prod(sizes) <= max(p$most, prod(own))
  if (is_small) list(code = fill(template[[length(template)]]), sizes = sizes)
}

draw_write <- function(p) {
  code <- filled(p, one_from(write_templates), as.character(one_from(names_from(p, "w"))))$code
  if (identical(code[[1L]], quote(`(`))) code[[2L]] else code
}

draw_statement <- function(p) {
  if (happens(0.1)) {
    return(draw_write(p))
  }
  if (length(p$earlier) > 0L && happens(0.1)) {
    op <- one_from(p$earlier)
  } else {
    template <- one_from(if (p$is_wild && happens(0.25)) wild_templates else op_templates)
    op <- filled(p, template, recent(names(p$tensors)))
    p$earlier <- c(p$earlier, if (!is.null(op)) list(op))
  }
  if (!is.null(op)) call("<-", new_name(p, "v", op$sizes), op$code)
}

draw_statements <- function(p, most) {
  unlist(lapply(seq_len(sample.int(most + 1L, 1L) - 1L), \(i) draw_statement(p)))
}

# The parameter's term makes sure that there is something to differentiate.
draw_loss <- function(p) {
  term <- \(a) filled(p, one_from(list(~ mean(a), ~ sum(a * b), ~ mean(a * of(m, n)))), a)$code
  terms <- c(recent(names(p$tensors)), one_from(names(p$tensors)), one_from(names_from(p, "w")))
  code <- Reduce(\(a, b) call("+", a, b), lapply(as.character(terms), term))
  call("<-", new_name(p, "v", c(1, 1)), code)
}

draw_gradient <- function(p, loss) {
  w <- one_from(names_from(p, "w"))
  call("<-", new_name(p, "g", p$tensors[[w]]), call("ag_gradients", loss[[2L]], w))
}

block <- function(...) as.call(c(quote(`{`), ...))

# A forward pass, perhaps with a gradient in it; perhaps a write; then gradients, a step or both.
draw_pass <- function(p, most) {
  forward <- c(draw_statements(p, most), loss <- draw_loss(p))
  is_second_order <- !p$is_wild && happens(0.15)
  if (is_second_order) {
    forward <- c(forward, draw_gradient(p, loss), draw_statements(p, 2L), loss <- draw_loss(p))
  }
  # An optimizer skips a parameter with no gradient, which in second order may be one of zeros.
  steps <- !is_second_order && happens(0.7)
  c(
    call("with_grad_tape", block(forward)),
    if (happens(0.3)) draw_write(p),
    if (!steps || happens(0.3)) draw_gradient(p, loss),
    if (steps) c(bquote(optimizer$step(backward(.(loss[[2L]])))), quote(optimizer$zero_grad()))
  )
}

draw_tensor_program <- function() {
  p <- new_draft()
  for (kind in c("w", "x")) new_leaf(p, sample(p$edges, 2L), kind)
  body <- c(
    if (happens(0.85)) draw_pass(p, 12L) else draw_statements(p, 24L),
    if (happens(0.15)) draw_pass(p, 5L), draw_statements(p, 4L)
  )
  tensors <- names(p$tensors)
  outputs <- c(utils::tail(tensors, 1L), sample(tensors, 3L, TRUE), names_from(p, "g"))
  outputs <- stats::setNames(lapply(outputs, as.name), letters[seq_along(outputs)])
  fn <- call("function", as.pairlist(lapply(p$arguments, \(x) substitute())), NULL)
  fn[[3L]] <- block(body, as.call(c(quote(list), outputs)))
  listed <- \(prefix) as.call(c(quote(list), names_from(p, prefix)))
  run <- \() as.call(c(quote(f), lapply(p$arguments, \(draw) stored(p, draw()))))
  w <- one_from(names_from(p, "w"))
  code <- block(
    p$setup, bquote(params <- .(listed("w"))),
    bquote(buffer <- ag_buffer(.(p$edges[1L]), .(p$edges[2L]))),
    call("<-", quote(optimizer), one_from(optimizer_templates)),
    bquote(f <- ag_capture(.(fn), .(listed("c")))),
    call("<-", quote(first), run()),
    if (happens(0.3)) bquote(.(w)$data <- .(stored(p, draw_values(p, p$tensors[[w]])))),
    if (happens(0.3)) quote(optimizer$lr <- 0.03125),
    call("<-", quote(second), run()),
    quote(c(first = first, second = second, w = params, list(buffer = ag_buffer_read(buffer))))
  )
  list(code = code, data = p$data)
}
