# Programs of ggml_* views and writes in place, and their meaning in plain R. A tensor is a `store`
# and the array of its elements' positions there. The numbers are whole and small, so all is exact.

ggml_init <- function() list2env(list(steps = list()))

window_on <- function(store, at) {
  stopifnot(max(at) <= length(store$values))
  list(store = store, at = at)
}

filled_tensor <- function(ctx, values) {
  window_on(list2env(list(values = c(values))), array(seq_along(values), dim(values)))
}

contents <- function(a) a$store$values[c(a$at)]

# When the graph is computed, `f` gets the contents of all of `...` before anything is written.
written <- function(ctx, target, f, ...) {
  operands <- list(...)
  stopifnot(!anyDuplicated(c(target$at)))
  step <- \() target$store$values[c(target$at)] <- do.call(f, lapply(operands, contents))
  ctx$steps <- c(ctx$steps, step)
  target
}

fresh <- function(ctx, f, a, ...) written(ctx, filled_tensor(ctx, 0 * a$at), f, a, ...)

ggml_view_3d <- function(ctx, a, ne0, ne1, ne2, nb1, nb2, offset) {
  bytes <- outer(outer(4 * (1:ne0 - 1), nb1 * (1:ne1 - 1), `+`), nb2 * (1:ne2 - 1), `+`)
  window_on(a$store, a$at[1L] + (offset + bytes) / 4)
}

ggml_permute <- function(ctx, a, ...) window_on(a$store, aperm(a$at, order(c(...))[1:3]))

ggml_reshape_3d <- function(ctx, a, ...) {
  stopifnot(diff(c(a$at)) == 1)
  window_on(a$store, array(a$at, c(...)))
}

ggml_cont <- function(ctx, a) fresh(ctx, identity, a)
ggml_add <- function(ctx, a, b) fresh(ctx, `+`, a, b)
ggml_sub_inplace <- function(ctx, a, b) written(ctx, a, `-`, a, b)
ggml_scale_inplace <- function(ctx, a, s) written(ctx, a, \(x) x * s, a)
ggml_cpy <- function(ctx, a, b) written(ctx, b, identity, a)

ggml_set <- function(ctx, a, b, nb1, nb2, nb3, offset) {
  y <- ggml_cont(ctx, a)
  sizes <- dim(b$at)
  ggml_cpy(ctx, b, ggml_view_3d(ctx, y, sizes[1L], sizes[2L], sizes[3L], nb1, nb2, offset))
  y
}

# Computes the `nodes`, in their order, and gives the contents of the `outputs`.
computed <- function(ctx, nodes, outputs) {
  for (step in ctx$steps) step()
  lapply(outputs, contents)
}

# ---- Drawing ----

# Strides in bytes for those sizes, which may nest, interleave or overlap, and an offset.
draw_layout <- function(sizes) {
  first <- if (happens(0.7)) sizes[1L] + one_from(0:2) else one_from(1:5)
  second <- if (happens(0.7)) first * (sizes[2L] + one_from(0:1)) else one_from(1:9)
  4 * c(first, second, one_from(0:5))
}

draw_graph_op <- function(tensors) {
  a <- as.name(recent(names(tensors)))
  sizes <- dim(tensors[[a]]$at)
  op <- \(name, ...) as.call(c(as.name(name), quote(ctx), ...))
  view <- \(sizes, of = as.name(one_from(names(tensors)))) {
    op("ggml_view_3d", of, sizes, draw_layout(sizes))
  }
  few <- sample.int(3L, 3L, TRUE)
  one_from(list(
    \() view(few, a), \() view(few), \() op("ggml_permute", a, sample(0:2), 3L),
    \() op("ggml_reshape_3d", a, sample(sizes)), \() op("ggml_cont", a),
    \() op("ggml_add", a, view(sizes)), \() op("ggml_sub_inplace", a, view(sizes)),
    \() op("ggml_scale_inplace", a, -2), \() op("ggml_cpy", a, view(sample(sizes))),
    \() op("ggml_cpy", view(sizes), a),
    \() op("ggml_set", a, view(few), append(draw_layout(few), 4 * prod(sizes), 2L))
  ))()
}

# Ops are drawn until enough of them fit their tensors.
draw_graph_program <- function() {
  data <- lapply(1:2, function(i) {
    sizes <- sample(2:5, 3L, TRUE)
    array(sample(-9:9, prod(sizes), TRUE) + 0, sizes)
  })
  ops <- alist(t1 = filled_tensor(ctx, data[[1]]), t2 = filled_tensor(ctx, data[[2]]))
  ctx <- ggml_init()
  tensors <- lapply(ops, eval, environment())
  count <- one_from(4:10)
  while (length(ops) < count) {
    op <- draw_graph_op(tensors)
    name <- paste0("t", length(ops) + 1L)
    tensors[[name]] <- tryCatch(eval(op, tensors), error = \(error) NULL)
    if (!is.null(tensors[[name]])) ops[[name]] <- op
  }
  names <- sapply(names(ops), as.name)
  copies <- lapply(names[c(count, one_from(3:count))], \(a) call("ggml_cont", quote(ctx), a))
  code <- block(
    quote(ctx <- ggml_init()), unname(Map(\(name, op) call("<-", name, op), names, ops)),
    bquote(outputs <- list(t1 = t1, t2 = t2, last = .(copies[[1L]]), other = .(copies[[2L]]))),
    bquote(nodes <- c(.(as.call(c(quote(list), unname(names)))), outputs)),
    quote(c(first = computed(ctx, nodes, outputs), second = computed(ctx, nodes, outputs)))
  )
  list(code = code, data = data)
}
