# States are [., ., heads, tokens, sequences]. This gives the `start` and then each
# state[t] = gain[t] * state[t - 1] + input[t].
state_history <- function(gain, input, start) {
  scanned(padded(gain, 4L, 1, 0), joined(list(start, input), 4L), 4L)
}

# The outputs and then the last state, in one vector.
with_last_state <- function(outputs, states) {
  joined(lapply(list(outputs, sliced(states, 4L, sizes_of(states)[4L] - 1, 1)), flattened), 1L)
}

#' State-space and linear-attention recurrences of low-level tensors
#'
#' `ggml_ssm_conv()` correlates each channel of `[k - 1 + tokens, channels, sequences]` with
#' `[k, channels]`, and gives `[channels, tokens, sequences]`. `ggml_ssm_scan()` is Mamba's scan:
#' with `u = softplus(dt)`, `s <- s * exp(u * A) + u * x * B`, and the output is the sum of `s * C`
#' over the first axis.
#'
#' The other three keep a matrix `M[i, j]` for each head and sequence, with `j` fastest:
#' * `ggml_rwkv_wkv6()`: `y[j] = sum(r[i] * (tf[i] k[i] v[j] + M))`, then
#'   `M <- td[i] M + k[i] v[j]`.
#' * `ggml_gated_linear_attn()`: `M <- g[i] M + k[i] v[j]`, then `y[j] = scale * sum(q[i] M)`.
#' * `ggml_rwkv_wkv7()`: `M <- w[j] M + v[i] k[j] + b[j] (M %*% a)[i]`, then `y = M %*% r`.
#'
#' A result holds the outputs and then the final states; `_output` and `_state` give views of them.
#'
#' @inheritParams ggml_add
#' @param sx,c The data and the kernel.
#' @param s States, `[n, p, heads, any]`.
#' @param x The input, `[p, heads, tokens, sequences]`.
#' @param dt The lengths of the steps, before the softplus: `[heads, tokens, sequences]`.
#' @param A The rates of decay, `[1 or n, heads]`.
#' @param B,C The weights into and out of the state, `[n, groups, tokens, sequences]`.
#' @param ids For each sequence, its first state in `s`: I32, counted from 0.
#' @param K Only 1.
#' @param k,v Keys and values, whose product is added to the state. Each is `[size, heads, tokens]`,
#'   with one sequence after another, and so are the next three groups.
#' @param r,q Queries, which read the state.
#' @param td,g,w The share of the state that each token keeps.
#' @param a,b What reads the old state, and what spreads that over the new one.
#' @param tf The weight of a token's own key and value in its output, `[size, heads]`.
#' @param state `size * size * heads` numbers for each sequence.
#' @param scale A factor of the output.
#' @param result A result of the op.
#' @inherit ggml_add return
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_ssm_conv(ctx, ggml_arange(ctx, 0, 5), ggml_arange(ctx, 1, 3))
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_ssm_scan <- function(ctx, s, x, dt, A, B, C, ids, K = 1L) {
  as_codes(1, "1", K)
  sources <- list(float_in(s), float_in(x), float_in(dt), float_in(A), float_in(B), float_in(C))
  names(sources) <- c("s", "x", "dt", "A", "B", "C")
  ids <- index_in(ids)
  depth <- sources$s$sizes[1L]
  sizes <- sources$x$sizes[1:4]
  groups <- sources$B$sizes[2L]
  require_each(c(sources, ids = ids), list(
    c(depth, sizes[1:2], NA), sizes, sizes[2:4], c(min(sources$A$sizes[1L], depth), sizes[2L]),
    c(depth, groups, sizes[3:4]), c(depth, groups, sizes[3:4]), sizes[4L]
  ))
  fits <- sizes[2L] %% groups == 0 && sources$A$sizes[1L] %in% c(1, depth)
  rule <- "the groups must divide the heads, and A have 1 or n rows"
  require_shapes(fits, rule, A = sources$A, B = sources$B)
  count <- prod(sizes) + depth * prod(sizes[-3L])
  new_op(ctx, c(sources, ids), sizes = count, type = f32_type(), function(run) {
    given <- lapply(sources, read_value, run)
    by_head <- function(y) {
      reshaped(repeated_along(y, 2L, sizes[2L] / groups, TRUE), c(depth, 1, sizes[2:4]))
    }
    first <- reshaped(read_positions(ids, run, sources$s$sizes[4L]), c(1, 1, 1, sizes[4L]))
    start <- reshaped(gathered(given$s, first, 4L), c(depth, sizes[1:2], 1, sizes[4L]))
    step <- reshaped(ag_softplus(given$dt), c(1, 1, sizes[2:4]))
    gain <- exp(step * reshaped(given$A, c(sources$A$sizes[1L], 1, sizes[2L])))
    states <- state_history(gain, step * reshaped(given$x, c(1, sizes)) * by_head(given$B), start)
    list(with_last_state(summed(sliced(states, 4L, 1, sizes[3L]) * by_head(given$C), 1L), states))
  })
}

require_each <- function(nodes, sizes) {
  for (i in seq_along(nodes)) {
    wanted <- gsub("NA", "any", extent_text(sizes[[i]]), fixed = TRUE)
    rule <- sprintf("%s must be %s", names(nodes)[i], wanted)
    require_shapes(has_sizes(nodes[[i]], sizes[[i]]), rule, it = nodes[[i]])
  }
}

# A dense view of the first or the last elements of `result`.
end_view <- function(ctx, result, sizes, is_last) {
  node <- node_in(result)
  require_shapes(node$is_dense && prod(sizes) < node$count, "it is no such result", result = node)
  first <- node$offset + is_last * (node$count - prod(sizes))
  new_view(ctx, result, window_on(all_five(sizes), offset = first))
}

#' @rdname ggml_ssm_scan
#' @export
ggml_ssm_scan_output <- function(ctx, result, x) end_view(ctx, result, node_in(x)$sizes, FALSE)

#' @rdname ggml_ssm_scan
#' @export
ggml_ssm_scan_state <- function(ctx, result, s, ids) {
  end_view(ctx, result, c(node_in(s)$sizes[1:3], node_in(ids)$count), TRUE)
}

#' @rdname ggml_ssm_scan
#' @export
ggml_ssm_conv <- function(ctx, sx, c) {
  sx <- float_in(sx)
  kernel <- float_in(c)
  tokens <- sx$sizes[1L] - kernel$sizes[1L] + 1
  require_each(list(sx = sx, c = kernel), list(rep(NA, 3L), c(NA, sx$sizes[2L])))
  require_shapes(tokens >= 1, "the kernel must fit in the data", sx = sx, c = kernel)
  computed(ctx, list(sx, kernel), sizes = c(sx$sizes[2L], tokens, sx$sizes[3L]), function(x, w) {
    tap <- \(i) sliced(x, 1L, i, tokens) * sliced(w, 1L, i, 1)
    swapped_axes(Reduce(ag_add, lapply(seq_len(kernel$sizes[1L]) - 1, tap)))
  })
}

# `f(j, i, start, ...)` gets the named `inputs` twice: along the states' first axis, and along their
# second. `others` are passed on as they are.
matrix_recurrence <- function(ctx, inputs, state, f, others = list()) {
  state <- float_in(state)
  sizes <- inputs$k$sizes[1:3]
  require_each(inputs, rep(list(sizes), length(inputs)))
  sequences <- state$count / (sizes[1L]^2 * sizes[2L])
  rule <- "state needs size * size * heads numbers for each of some equal sequences"
  require_shapes(c(sequences, sizes[3L] / sequences) %% 1 == 0, rule, state = state, k = inputs$k)
  steps <- c(sizes[2L], sizes[3L] / sequences, sequences)
  result <- c(sizes[1L] * sizes[2L], sizes[3L] + sizes[1L] * sequences)
  new_op(ctx, c(inputs, others, state), sizes = result, type = f32_type(), function(run) {
    given <- lapply(inputs, read_value, run)
    list(do.call(f, c(lapply(others, read_value, run), list(
      j = lapply(given, reshaped, c(sizes[1L], 1, steps)),
      i = lapply(given, reshaped, c(1, sizes[1L], steps)),
      start = reshaped(read_value(state, run), c(sizes[1L], sizes[1L], replace(steps, 2L, 1)))
    ))))
  })
}

#' @rdname ggml_ssm_scan
#' @export
ggml_rwkv_wkv6 <- function(ctx, k, v, r, tf, td, state) {
  tf <- float_in(tf)
  sizes <- node_in(k)$sizes
  require_shapes(tf$count == prod(sizes[1:2]), "tf must be [size, heads]", tf)
  f <- function(j, i, start, bonus) {
    input <- i$k * j$v
    states <- state_history(i$td, input, start)
    seen <- reshaped(bonus, c(1, sizes[1:2])) * input + sliced(states, 4L, 0, sizes_of(input)[4L])
    with_last_state(summed(i$r * seen, 2L), states)
  }
  inputs <- list(k = float_in(k), v = float_in(v), r = float_in(r), td = float_in(td))
  matrix_recurrence(ctx, inputs, state, f, list(bonus = tf))
}

#' @rdname ggml_ssm_scan
#' @export
ggml_gated_linear_attn <- function(ctx, k, v, q, g, state, scale) {
  as_finite_numbers(scale)
  inputs <- list(k = float_in(k), v = float_in(v), q = float_in(q), g = float_in(g))
  matrix_recurrence(ctx, inputs, state, function(j, i, start) {
    states <- state_history(i$g, i$k * j$v, start)
    with_last_state(scale * summed(i$q * sliced(states, 4L, 1, sizes_of(i$q)[4L]), 2L), states)
  })
}

#' @rdname ggml_ssm_scan
#' @export
ggml_rwkv_wkv7 <- function(ctx, r, w, k, v, a, b, state) {
  inputs <- list(
    r = float_in(r), w = float_in(w), k = float_in(k), v = float_in(v), a = float_in(a),
    b = float_in(b)
  )
  matrix_recurrence(ctx, inputs, state, function(j, i, start) {
    tokens_last <- \(x) permuted(x, c(1:3, 5L, 4L))
    step <- function(now, state, turn) {
      now <- lapply(now, tokens_last) # which has no effect but to put the sequences back
      memory <- now$w * state$h + now$v * now$k + now$b * summed(now$a * state$h, 1L)
      list(h = memory, output = summed(memory * now$r, 1L))
    }
    sizes <- sizes_of(i$v)
    inputs <- lapply(c(j[names(j) != "v"], i["v"]), tokens_last)
    done <- recurrence_over(step, inputs, list(h = start), sizes[4L])
    with_last_state(tokens_last(reshaped(done$outputs, sizes[c(1:3, 5L, 4L)])), done$state$h)
  })
}

#' @rdname ggml_ssm_scan
#' @export
ggml_rwkv_output <- function(ctx, result, k) {
  sizes <- node_in(k)$sizes
  end_view(ctx, result, c(sizes[1L] * sizes[2L], sizes[3L]), FALSE)
}

#' @rdname ggml_ssm_scan
#' @export
ggml_rwkv_state <- function(ctx, result, k, state) {
  width <- prod(node_in(k)$sizes[1:2])
  require_shapes(node_in(state)$count %% width == 0, "state must fit k", state = node_in(state))
  end_view(ctx, result, c(width, node_in(state)$count / width), TRUE)
}
