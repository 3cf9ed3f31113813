# A ggml_* tensor is a node: a window on the storage of its `base`, which is itself unless it is a
# view or the result of a write in place. The window has five `sizes`, and `strides` and an `offset`
# in elements. An op's node also has `sources`, and unless it is only a view, `compute` or `f`.
#
# A base has storage once it has a `place`. The memory, its `store`, is taken on first use.
#
# Every op passes through this file, so the usual way makes few calls, and src/r/ggml_nodes.c makes
# the node itself.

element_type <- function(type) {
  check(is_count(type, 0), type, "a GGML_TYPE_ constant")
  known <- element_types[[as.character(type)]]
  if (!is.null(known)) {
    return(known)
  }
  name <- ggml_type_name(type)
  is_quantized <- ggml_is_quantized(type)
  if (!is_quantized && !name %in% c(float_types, integer_types, "f64")) {
    stop_argument("a tensor cannot have the type %s", name)
  }
  element_types[[as.character(type)]] <- list(
    code = as.integer(type), name = name, bytes = ggml_type_sizef(type),
    block = ggml_blck_size(type), is_quantized = is_quantized
  )
}

element_types <- new.env(parent = emptyenv())

all_five <- function(sizes) as.double(c(sizes, rep(1, 5L - length(sizes))))

window_on <- function(sizes, strides = dense_strides(sizes), offset = 0) {
  is_dense <- missing(strides) || all(strides == dense_strides(sizes) | sizes == 1)
  list(
    sizes = sizes, strides = strides, offset = offset, count = prod(sizes),
    span = 1 + sum((sizes - 1) * strides), is_dense = is_dense
  )
}

layout_fields <- function(type, window) {
  c(window, list(layout = c(type$code, 0, type$bytes, window$offset, window$count)))
}

set_layout <- function(node, base, window) {
  list2env(layout_fields(node$type, window), node)
  node$base <- base
  node
}

window_fields <- c("sizes", "strides", "offset", "count", "span", "is_dense")

check_blocks <- function(type, sizes) {
  if (sizes[1L] %% type$block != 0) {
    stop_shape("ne0 must be a multiple of %.0f for the type %s", type$block, type$name)
  }
}

# Gives the fields that a context's new nodes of one type and shape share, and keeps them for the
# next. The engine calls this.
add_shape <- function(context, type_and_sizes) {
  type <- element_type(type_and_sizes[1L])
  sizes <- type_and_sizes[-1L]
  if (prod(sizes) > 2^46) stop_shape("a tensor of %s is too large", sizes_text(sizes))
  check_blocks(type, sizes)
  fields <- layout_fields(type, window_on(all_five(sizes)))
  fields <- as.pairlist(c(fields, list(name = "", type = type, owner = context, kind = "tensor")))
  context$shapes <- context$shapes %||% utils::hashtab()
  context$shapes[[type_and_sizes]] <- fields
}

add_leaf <- function(ctx, type, sizes) {
  .Call(ffi_add_node, object_in(ctx, "context"), c(type$code, sizes), NULL, NULL, NULL)
}

# The list has room to spare: see src/r/ggml_nodes.c.
nodes_of <- function(context) context$tensors[lengths(context$tensors) > 0L]

node_in <- function(tensor) .Call(ffi_live_object, tensor, "tensor")

is_base <- function(node) identical(node$base, node)

axis_count <- function(sizes) max(which(sizes > 1), 1L)

sizes_text <- function(sizes) extent_text(sizes[seq_len(axis_count(sizes))])

# ---- Storage ----

# A graph is recorded again once one of its contexts has a new revision.
outdate_graphs <- function(context) context$revision <- context$revision + 1

give_storage <- function(base, place) {
  if (is.null(base$place)) {
    base$place <- place
    outdate_graphs(base$owner)
  }
}

take_storage <- function(base) {
  if (!is.null(base$store)) .Call(ffi_store_free, base$store)
  base$store <- base$bytes <- base$place <- NULL
  base$has_lost_storage <- TRUE
  outdate_graphs(base$owner)
}

check_storage <- function(base) {
  if (is.null(check_alive(base)$place)) {
    stop_argument(paste(
      "the tensor has no backend buffer: allocate its context first,",
      "or under a scheduler mark it with ggml_set_output()"
    ))
  }
  base
}

# Only the host can hold doubles.
store_place <- function(base) if (base$type$name == "f64") cpu_place(fast = FALSE) else base$place

new_store <- function(base, place) .Call(ffi_store_new, base, place)

store_of <- function(base) {
  base$store <- if (is.null(base$store)) {
    new_store(base, store_place(check_storage(base)))
  } else {
    .Call(ffi_store_updated, base, base$store, base$place)
  }
}

# ---- Ops ----

# The exported function that is being served, found by who called whom.
served_function <- function() {
  up <- 2L # no user calls what calls this
  while (.Call(ffi_is_our_scope, parent.frame(up + 1L))) up <- up + 1L
  sys.function(sys.parent(up))
}

op_name <- function(maker) {
  home <- environment(op_name)
  Find(\(name) identical(home[[name]], maker), ls(home, pattern = "^ggml_")) %||% "an op"
}

# Stops unless the `rule` on the shapes of the nodes in `...` holds.
require_shapes <- function(holds, rule, ...) {
  if (anyNA(holds) || !all(holds)) {
    names <- ...names() %||% vapply(substitute(list(...))[-1L], deparse, "")
    sizes <- vapply(list(...), \(node) sizes_text(node$sizes), "")
    found <- toString(paste(names, "is", sizes))
    stop_shape("%s: %s, but %s", op_name(served_function()), rule, found)
  }
}

# NA stands for any size, and those not given are 1.
has_sizes <- function(node, ...) all(node$sizes == all_five(c(...)), na.rm = TRUE)

require_type <- function(node, types, name) {
  if (!any(node$type$name == types)) {
    stop_argument(
      "%s: %s must be %s, not %s", op_name(served_function()), name,
      paste(toupper(types), collapse = " or "), toupper(node$type$name)
    )
  }
  node
}

float_types <- c("f32", "f16", "bf16")

integer_types <- c("i32", "i64")

holds_integers <- function(type) any(type$name == integer_types)

typed_in <- function(tensor, types, name) require_type(object_in(tensor, "tensor"), types, name)

# An operand of arithmetic, which is f32: other types would lose digits, and must be cast first.
float_in <- function(x) {
  node <- .Call(ffi_live_object, x, "tensor")
  if (any(node$type$name == float_types)) node else require_type(node, float_types, users_name(x))
}

# The same where a quantized tensor will do.
weights_in <- function(x) {
  node <- node_in(x)
  if (node$type$is_quantized) node else require_type(node, float_types, users_name(x))
}

# An operand whose elements are only moved.
movable_in <- function(x) typed_in(x, c(float_types, integer_types), users_name(x))

index_in <- function(x) typed_in(x, integer_types, users_name(x))

f32_type <- function() element_types$`0` %||% element_type(GGML_TYPE_F32) # skips the check

i32_type <- function() element_type(GGML_TYPE_I32)

# An op that is the function `f` of its sources' values.
computed <- function(ctx, sources, f, sizes = sources[[1L]]$sizes, type = sources[[1L]]$type) {
  context <- .Call(ffi_live_object, ctx, "context")
  .Call(ffi_add_node, context, c(type$code, sizes), sources, f, served_function())
}

# Any other. `compute(run)` gives the parts of the result as engine tensors: see R/ggml-run.R.
new_op <- function(ctx, sources, compute, sizes, type) {
  force(compute) # a refusal must leave no node behind
  op <- computed(ctx, sources, NULL, sizes, type)
  node <- node_in(op)
  node$compute <- compute
  op
}

# An op that only moves elements of one type, so that `f` serves for each of their parts.
moved <- function(ctx, sources, f, sizes = sources[[1L]]$sizes) {
  force(f)
  type <- sources[[1L]]$type
  for (source in sources) require_type(source, type$name, "every operand")
  if (type$name == "f32") {
    return(computed(ctx, sources, f, sizes))
  }
  compute <- function(run) do.call(Map, c(f, lapply(sources, read_parts, run)))
  new_op(ctx, sources, compute, sizes, type)
}

# Makes a new op write its result into the storage of `target`.
in_place <- function(op, target = node_in(op)$sources[[1L]]) {
  list2env(mget(c("base", "layout", window_fields), target), node_in(op))
  op
}
