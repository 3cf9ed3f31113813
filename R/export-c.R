# From a listing to one C function. Each primitive is a nest of loops, whose counters i1, i2, ...
# run along its axes. A view costs nothing: its strides go into the subscripts.

# The primitives that are not elementwise, as functions of the result's node and the operands'.
c_rules <- list(
  OP_MATMUL = function(y, a, b) {
    term <- c_fill("$1 += $2 * $3;", c_at(y), c_at(a, `2` = "k"), c_at(b, `1` = "k"))
    by_depth <- c_for("k", a$shape[2L], c_for("i1", y$shape[1L], term))
    c(c_zeros(y), c_loops(replace(y$shape, 1L, 1), by_depth))
  },
  OP_SUM = function(y, x) c(c_zeros(y), c_loops(x$shape, c_fill("$1 += $2;", c_at(y), c_at(x)))),
  OP_SQUARE_SUM = function(y, ...) {
    add <- \(x) c_loops(x$shape, c_fill("$1 += $2 * $2;", c_at(y), c_at(x)))
    c(c_zeros(y), unlist(lapply(list(...), add)))
  },
  OP_ARGMAX = function(y, x) {
    each <- c_along(x, y$attributes$axis, "k")
    keep <- c_fill("if ($1 > best) best = $1, $2 = (float)k;", each, c_at(y))
    search <- c("float best = -INFINITY;", c_for("k", x$shape[y$attributes$axis + 1], keep))
    c(c_zeros(y), c_loops(y$shape, search))
  },
  # An infinite maximum must not give NaN: a column of -Inf is uniform.
  OP_LOG_SOFTMAX = function(y, x) {
    down <- \(text) c_for("i1", y$shape[1L], c_fill(text, c_at(y), c_at(x)))
    c_loops(replace(y$shape, 1L, 1), c(
      "float best = -INFINITY, total = 0;", down("best = fmaxf(best, $2);"),
      down("total += expf($1 = $2 == best ? 0 : $2 - best);"), down("$1 -= logf(total);")
    ))
  },
  OP_CONCAT = function(y, ...) {
    lengths <- vapply(list(...), \(x) x$shape[y$attributes$axis + 1], 0)
    unlist(Map(c_insert, list(y), list(...), cumsum(lengths) - lengths))
  },
  OP_PAD = function(y, x) c(c_zeros(y), c_insert(y, x, y$attributes$start)),
  OP_GATHER = function(y, x, index) {
    copy <- c_fill("$1 = $2;", c_at(y), c_along(x, y$attributes$axis, "k"))
    c_loops(y$shape, c(c_index(index, x$shape[y$attributes$axis + 1]), copy))
  },
  OP_SCATTER_ADD = function(y, x, index) {
    add <- c_fill("$1 += $2;", c_along(y, y$attributes$axis, "k"), c_at(x))
    c(c_zeros(y), c_loops(x$shape, c(c_index(index, y$attributes$length), add)))
  },
  OP_CONVOLVE = function(y, x, weight) {
    c(c_zeros(y), c_convolution(y$attributes, x, y, weight, "$2 += $1 * $3;"))
  },
  OP_CONVOLVE_TO_INPUT = function(y, x, weight) {
    c(c_zeros(y), c_convolution(y$attributes, y, x, weight, "$1 += $2 * $3;"))
  },
  OP_WINDOW_ARGMAX = function(y, x) {
    w <- y$attributes
    y <- c_view(y, c(w$result, y$shape[2L]))
    pixel <- c_at(c_view(x, c(w$size, y$shape[3L])), `1` = "u", `2` = "v")
    keep <- "if (k1 + k2 == 0 || $1 > best || isnan($1)) best = $1, $2 = (float)(u + $3 * v);"
    c_loops(y$shape, c("float best = 0;", c_window(w, c_fill(keep, pixel, c_at(y), w$size[1L]))))
  }
)

c_needs_no_code <- paste0("OP_", c("INPUT", "CONSTANT", "RESHAPE", "EXPAND", "PERMUTE", "SLICE"))

# ---- Pieces of code ----

# Puts text, or whole numbers, in place of $1, $2, ...
c_fill <- function(template, ...) {
  for (i in seq_len(...length())) {
    text <- if (is.character(...elt(i))) ...elt(i) else sprintf("%.0f", ...elt(i))
    template <- gsub(paste0("$", i), text, template, fixed = TRUE)
  }
  template
}

# Nine digits tell any two floats apart.
c_floats <- function(x) {
  x <- as_single(x)
  text <- sprintf("%.8ef", x)
  text[is.infinite(x)] <- ifelse(x[is.infinite(x)] > 0, "INFINITY", "-INFINITY")
  replace(text, is.na(x), "NAN")
}

# The element at the loops' counters, or at those in `...`, which are named by their axes.
c_at <- function(node, ...) {
  if (is.null(node$array)) {
    return(paste0("(", c_floats(node$number), ")"))
  }
  counters <- replace(paste0("i", 1:6), as.integer(...names()), c(...))
  terms <- ifelse(node$strides == 1, counters, sprintf("%.0f * %s", node$strides, counters))
  terms <- terms[node$strides != 0]
  if (node$offset != 0 || length(terms) == 0L) terms <- c(sprintf("%.0f", node$offset), terms)
  sprintf("%s[%s]", node$array, paste(terms, collapse = " + "))
}

c_along <- function(node, axis, counter) {
  do.call(c_at, c(list(node), stats::setNames(counter, axis + 1)))
}

# A dense node with other sizes.
c_view <- function(node, sizes) {
  node$shape <- all_six(sizes)
  node$strides <- dense_strides(node$shape) * (node$shape != 1)
  node
}

c_block <- function(start, body) c(trimws(paste(start, "{")), paste0("  ", body), "}")

c_for <- function(counter, count, body) {
  start <- c_fill("for (long $1 = 0; $1 < $2; $1++)", counter, count)
  if (length(body) == 1L) c(start, paste0("  ", body)) else c_block(start, body)
}

# An axis of size 1 has a stride of 0 and so needs no counter.
c_loops <- function(shape, body) {
  if (all(shape == 1) && length(body) > 1L) body <- c_block("", body)
  for (axis in which(shape != 1)) body <- c_for(paste0("i", axis), shape[axis], body)
  body
}

c_zeros <- function(y) {
  y <- c_view(y, prod(y$shape))
  c_loops(y$shape, c_fill("$1 = 0;", c_at(y)))
}

c_insert <- function(y, x, start) {
  axis <- y$attributes$axis + 1
  y$offset <- y$offset + start * y$strides[axis]
  if (x$shape[axis] == 1) y$strides[axis] <- 0
  c_loops(x$shape, c_fill("$1 = $2;", c_at(y), c_at(x)))
}

# `k`, clamped as in the engine, so that no input can make the function read out of bounds.
c_index <- function(index, count) {
  line <- "const long k = !($1 > 0) ? 0 : $1 < $2.0f ? (long)$1 : $2;"
  if (count > 1) c_fill(line, c_at(index), count - 1)
}

# Runs `body` at each pixel (u, v) of the window at position (i1, i2).
c_window <- function(w, body) {
  position <- ifelse(w$result == 1, "0", c("i1", "i2"))
  for (i in 1:2) {
    pixel <- c_fill(
      "const long $1 = $2 * $3 + $4 * k$5 - $6;",
      c("u", "v")[i], w$stride[i], position[i], w$dilation[i], i, w$padding[i]
    )
    body <- c_for(paste0("k", i), w$kernel[i], c(pixel, body))
  }
  body
}

# Runs `statement` for each pixel of the `images`, $1, that meets one of the `results`, $2, through
# a tap, $3.
c_convolution <- function(w, images, results, weight, statement) {
  batch <- results$shape[2L]
  results <- c_view(results, c(w$result, w$filters, batch))
  pixel <- c_at(c_view(images, c(w$size, w$channels, batch)), `1` = "u", `2` = "v", `3` = "c")
  weight <- c_view(weight, c(w$filters, w$kernel, w$channels))
  tap <- c_at(weight, `1` = "i3", `2` = "k1", `3` = "k2", `4` = "c")
  inside <- c_fill("if (u < 0 || u >= $1 || v < 0 || v >= $2) continue;", w$size[1L], w$size[2L])
  add <- c_for("c", w$channels, c_fill(statement, pixel, c_at(results), tap))
  c_loops(results$shape, c_window(w, c(inside, add)))
}

# ---- The file ----

c_lines <- function(listing, name) {
  known <- c(names(elementwise_exports), names(c_rules), c_needs_no_code)
  check_translated(listing, known, "C")
  inputs <- c_names("in_", names(listing$inputs))
  outputs <- c_names("out_", names(listing$outputs))
  work <- plan_work(listing)
  nodes <- with_c_arrays(listing$nodes, inputs, work$starts)
  unused <- setdiff(inputs, unlist(lapply(nodes, `[[`, "array")))
  # Outputs are written last, so that a state can be updated in place.
  copies <- Map(function(y, output) {
    y <- c_view(y, prod(y$shape))
    c_loops(y$shape, c_fill("$1[$2] = $3;", output, if (y$shape[1L] > 1) "i1" else 0, c_at(y)))
  }, nodes[listing$results], outputs)
  parameters <- c(paste0("const float *", inputs), paste0("float *", c(outputs, "work")))
  signature <- sprintf("void %s_forward(%s)", name, toString(parameters))
  body <- c(
    unlist(lapply(nodes, c_weights)), sprintf("(void)%s;", unused),
    unlist(lapply(nodes, c_statements, nodes)), "", unlist(copies)
  )
  lines <- c(
    c_usage(name, c(inputs, outputs), c(listing$inputs, listing$outputs), work$size),
    c_comment(listing$notes),
    "#include <math.h>", "", paste0(signature, ";"), "", c_block(signature, body)
  )
  replace(lines, lines == "  ", "")
}

# Of a user's names, only ASCII letters and digits reach the file.
c_names <- function(prefix, names) {
  plain <- gsub("[^A-Za-z0-9]+", "_", names, perl = TRUE, useBytes = TRUE)
  make.unique(paste0(prefix, plain), sep = "_")
}

# Users' text cannot end the comment: bytes that could, and all beyond ASCII, are written as %XX.
c_comment <- function(lines) {
  escaped <- vapply(enc2utf8(as.character(lines)), USE.NAMES = FALSE, function(line) {
    bytes <- charToRaw(line)
    is_plain <- bytes >= 32 & bytes < 127 & !bytes %in% charToRaw("*?\\%")
    codes <- sprintf("%%%02X", as.integer(bytes))
    paste(ifelse(is_plain, rawToChar(bytes, TRUE), codes), collapse = "")
  }, "")
  if (length(lines) > 0L) c("/*", paste(" *", escaped), " */")
}

c_usage <- function(name, arrays, sizes, work_size) {
  shapes <- vapply(sizes, \(each) paste(sprintf("%.0f", each), collapse = " x "), "")
  c(
    "/* A forward pass, written by ggmlR. C99; link with -lm. To call it:", " *",
    sprintf(" *   static float %s[%.0f]; // %s", arrays, vapply(sizes, prod, 0), shapes),
    sprintf(" *   static float work[%.0f];", work_size),
    sprintf(" *   %s_forward(%s, work);", name, toString(arrays)), " *",
    " * The in_ arrays are read and the out_ arrays written; they are row-major, with the batch",
    " * first. One array may be both, as for a recurrent state. `work` holds nothing between",
    " * calls, and calls that run at the same time each need their own.", " */"
  )
}

# Where in `work` each computed node starts: in the first gap among those still to be read.
plan_work <- function(listing) {
  nodes <- listing$nodes
  bases <- vapply(nodes, `[[`, 1L, "base")
  sizes <- vapply(nodes, \(node) prod(node$shape), 0)
  starts <- last_read <- rep(NA_real_, length(nodes))
  for (i in seq_along(nodes)) last_read[c(i, bases[nodes[[i]]$operands])] <- i
  last_read[listing$results] <- Inf
  live <- integer()
  for (i in which(!vapply(nodes, `[[`, "", "op") %in% c_needs_no_code)) {
    live <- live[last_read[live] >= i]
    ends <- c(0, starts[live] + sizes[live])
    gap <- which.max(c(starts[live], Inf) - ends >= sizes[i])
    starts[i] <- ends[gap]
    live <- append(live, i, gap - 1L)
  }
  list(starts = starts, size = max(starts + sizes, na.rm = TRUE))
}

# Gives each node the `array` that holds it, or for a view of a constant, its `number`.
with_c_arrays <- function(nodes, inputs, starts) {
  lapply(nodes, function(node) {
    base <- nodes[[node$base]]
    node$number <- base$number
    node$array <- switch(base$op,
      OP_CONSTANT = NULL,
      OP_INPUT = if (is.null(base$data)) inputs[base$argument] else paste0("weights", node$base),
      "work"
    )
    if (identical(node$array, "work")) node$offset <- node$offset + starts[node$base]
    node
  })
}

c_weights <- function(node) {
  if (is.null(node$data)) {
    return(NULL)
  }
  text <- c(paste0(c_floats(node$data), ","), character(-length(node$data) %% 5L))
  rows <- trimws(do.call(paste, unname(split(text, 1:5))))
  start <- c_fill("static const float $1[$2] = {", node$array, length(node$data))
  c(start, paste0("  ", rows), "};")
}

c_statements <- function(node, nodes) {
  if (node$op %in% c_needs_no_code) {
    return(NULL)
  }
  operands <- nodes[node$operands]
  code <- if (node$op %in% names(c_rules)) {
    do.call(c_rules[[node$op]], c(list(node), operands))
  } else {
    value <- do.call(c_fill, c(elementwise_exports[[node$op]]$c, lapply(operands, c_at)))
    c_loops(node$shape, c_fill("$1 = $2;", c_at(node), value))
  }
  c("", paste("//", tolower(sub("OP_", "", node$op, fixed = TRUE))), code)
}
