# Random programs of loops, branches and nested captures, for one model or a population, which are
# called several times with changes in between. The reference is the same code uncompiled: R's own
# loops and `if` on the default device, one member at a time. Source generate.R first.
#
# Every value is 3 x 2. The ops are smooth and bounded, so one tolerance serves, and conditions are
# on whole numbers, so no rounding changes the branch. Some pass through integers beyond 2^24.

flow_ops <- alist(
  tanh(ag_matmul(w, a) + bias), sin(a) * b, ag_softmax(a) - b / 2, (a + b) * gain, layer$forward(a),
  a * settings$scale + ag_mean(b, 2) / 4, ag_take_cols(a, c(1, 0)) * cos(b), ag_sigmoid(a + state),
  a * choices$weight, ag_detach(a) / 2 + tanh(b)
)

flow_changes <- alist(
  gain <- -gain, settings$scale <- settings$scale / 2, choices$weight <- choices$weight - 0.25,
  optimizer$lr <- optimizer$lr / 2, state$data <- state$data / 2, layer <- other_layer,
  count$data <- count$data + 1, layer$b <- bias, NULL
)

flow_optimizers <- alist(
  optimizer_sgd(params, lr = 0.125, momentum = 0.5),
  optimizer_adam(params, lr = 0.0625, eps = 0.25),
  optimizer_rmsprop(params, lr = 0.0625, eps = 0.25),
  optimizer_adam(params, lr = 0.0625, eps = 0.25, accumulate_steps = 2) # not for a population
)

# A `scope` has the names of the `values` and of the whole `numbers` in sight, its `depth`, and
# whether it is `on_tape`, where nothing is written.
flow_value <- function(scope) {
  operands <- lapply(list(a = recent(scope$values), b = one_from(scope$values)), as.name)
  do.call(substitute, list(one_from(flow_ops), operands))
}

inside <- function(scope, ...) utils::modifyList(scope, list(depth = scope$depth + 1L, ...))

flow_scan <- function(scope) {
  names <- lapply(paste0(c("carry", "x"), scope$depth), as.name)
  has_xs <- happens(0.5)
  inner <- inside(scope,
    values = c(scope$values, if (has_xs) names[[2L]], names[[1L]]),
    numbers = c(scope$numbers, if (!has_xs) names[[2L]])
  )
  turns <- one_from(1:4)
  body <- flow_block(inner, \(end) bquote(list(carry = .(flow_value(end)), y = .(flow_value(end)))))
  arguments <- as.pairlist(stats::setNames(rep(list(substitute()), 2L), names))
  xs <- if (has_xs) as.call(c(quote(cbind), replicate(turns, flow_value(scope))))
  scan <- bquote(ag_scan(
    .(call("function", arguments, body)), .(flow_value(scope)), .(xs), .(turns), .(happens(0.3))
  ))
  column <- 2 * sample.int(turns, 1L) - 1:0
  one_from(list(bquote(.(scan)$carry), bquote(with(.(scan), carry / 2 + y[, .(column)]))))
}

flow_condition <- function(scope) {
  number <- as.name(one_from(scope$numbers))
  if (happens(0.3)) {
    large <- bquote(.(number) %.*% .(one_from(c(-7, 1048573))) %.+% .(2^30 + one_from(0:9)))
    return(bquote(integer_remainder(.(large) %./% .(one_from(1:2)), 3) %.>% 0))
  }
  bquote((.(number) + .(one_from(0:2))) %% .(one_from(2:3)) == 0)
}

flow_when <- function(scope) {
  branch <- \() flow_block(inside(scope), flow_value)
  bquote(ag_when(.(flow_condition(scope)), .(branch()), .(branch())))
}

flow_training <- function(scope) {
  loss <- flow_block(inside(scope, on_tape = TRUE), \(end) {
    bquote(mean(.(flow_value(end)) * .(flow_value(end))) + sum(w * w) / 8 + sum(bias * bias) / 8)
  })
  clip <- if (happens(0.3)) quote(clip_grad_norm(params, grads, 0.25))
  block(
    bquote(grads <- backward(with_grad_tape(.(loss)))), clip, quote(optimizer$step(grads)),
    quote(optimizer$zero_grad())
  )
}

flow_effect <- function(scope) {
  switch(sample.int(if (scope$depth < 3L) 5L else 2L, 1L),
    bquote(state$data <- .(flow_value(scope))),
    quote(count$data <- count + 1),
    flow_training(scope),
    bquote(ag_when(.(flow_condition(scope)), .(flow_effect(inside(scope))))),
    bquote(ag_capture_repeat(advance, .(one_from(1:3))))
  )
}

# Some statements, and then what `last(scope)` gives.
flow_block <- function(scope, last) {
  statements <- list()
  for (i in seq_len(one_from(if (scope$depth == 0L) 2:4 else 0:2))) {
    if (!scope$on_tape && happens(0.4)) {
      statements <- c(statements, flow_effect(scope))
      next
    }
    draw <- one_from(c(flow_value, if (scope$depth < 3L) c(flow_scan, flow_when)))
    name <- paste0("v", scope$depth, i)
    statements <- c(statements, call("<-", as.name(name), draw(scope)))
    scope$values <- c(scope$values, name)
  }
  block(statements, last(scope))
}

# `own(rows, columns)` gives numbers, and in a population different ones for each member.
draw_flow_program <- function() {
  scope <- list(values = "x", numbers = c("count", "flag"), depth = 0L, on_tape = FALSE)
  members <- one_from(c(1L, 1L, 2L, 3L))
  body <- flow_block(scope, flow_value)
  calls <- lapply(1:4, \(i) block(one_from(flow_changes), quote(f(x = own(3, 2), flag = whole()))))
  code <- bquote({
    w <- ag_param(own(3, 3))
    bias <- ag_param(own(3, 1))
    state <- ag_tensor(own(3, 2))
    count <- ag_tensor(whole())
    layer <- ag_linear(3, 3, "tanh", init = diag(3))
    other_layer <- ag_linear(3, 3, "sigmoid", init = 1 - diag(3))
    for (fixed in c(layer$params(), other_layer$params())) fixed$requires_grad <- FALSE
    gain <- 0.5
    settings <- list2env(list(scale = 0.75))
    choices <- list(weight = 0.5, unread = 1)
    params <- list(w, bias)
    optimizer <- .(one_from(flow_optimizers[seq_len(3L + (members == 1L))]))
    advance <- ag_capture(params = list(state), function() {
      state$data <- sin(state + gain)
      NULL
    })
    f <- ag_capture(function(x, flag) .(body), list(state, count))
    results <- .(as.call(c(quote(list), calls)))
    lapply(c(results, w = w, bias = bias, state = state, count = count), as.matrix)
  })
  list(code = code, members = members)
}

integer_ops <- mget(c("%.+%", "%.*%", "%./%", "%.>%", "integer_remainder"), asNamespace("ggmlR"))

on_numbers <- function(op) function(a, b) op(as.double(a), as.double(b))

uncompiled <- list(
  `%.+%` = on_numbers(`+`), `%.*%` = on_numbers(`*`), `%./%` = on_numbers(`%/%`),
  `%.>%` = on_numbers(`>`), integer_remainder = on_numbers(`%%`),
  ag_capture = function(fn, params) {
    function(...) if (!is.null(y <- do.call(fn, lapply(list(...), ag_tensor)))) as.matrix(y)
  },
  ag_capture_repeat = function(f, n) for (i in seq_len(n)) f(),
  ag_when = \(condition, yes, no = NULL) if (as.double(condition) != 0) yes else no,
  ag_scan = function(f, init, xs, n, reverse) {
    y <- vector("list", n)
    force(list(init, xs))
    for (turn in if (reverse) n:1 else 1:n) {
      value <- f(init, if (is.null(xs)) turn - 1 else xs[, 2 * turn - 1:0])
      init <- value$carry
      y[[turn]] <- value$y * 1 # as it is now, if it is state
    }
    list(carry = init, y = do.call(cbind, y))
  }
)

# The results for the members `chosen` of the program's, from the same data whichever those are.
flow_results <- function(program, chosen, functions = integer_ops) {
  set.seed(1)
  taken <- function(values, sizes) {
    array(matrix(values, prod(sizes))[, chosen], c(sizes, if (length(chosen) > 1L) length(chosen)))
  }
  data <- list(
    own = \(...) taken(round(stats::rnorm(prod(...) * program$members) * 64) / 128, c(...)),
    whole = \() taken(sample.int(6L, program$members, TRUE), c(1, 1))
  )
  suppressWarnings(classes = "ggmlR_warning_recorded_again", {
    eval(program$code, list2env(c(data, functions), parent = globalenv()))
  })
}

# The reference for all members, as vectors.
uncompiled_results <- function(program) {
  each <- lapply(seq_len(program$members), flow_results, program = program, functions = uncompiled)
  do.call(Map, c(c, each))
}
