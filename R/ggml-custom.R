# Each kernel makes its op from its operands.
named_kernels <- list(
  row_median = function(ctx, x) {
    length <- float_in(x)$sizes[1L]
    middle <- \(at, values) gathered(values, sliced(argsort_columns(values), 1L, at, 1), 1L)
    along_rows(ctx, x, \(x) (middle((length - 1) %/% 2, x) + middle(length %/% 2, x)) / 2, 1)
  },
  row_permute = function(ctx, x, perm) {
    x <- float_in(x)
    perm <- movable_in(perm)
    require_shapes(perm$count == x$sizes[1L], "perm needs ne0 elements", x, perm)
    new_op(ctx, list(x, perm), sizes = x$sizes, type = x$type, function(run) {
      index <- flattened(read_integers(perm, run))
      is_inside <- (index %.>% -1) * (perm$count %.>% index)
      list(ag_where(is_inside, gathered(read_value(x, run), index, 1L), 0))
    })
  },
  clip_inplace = function(ctx, x, bounds) {
    bounds <- float_in(bounds)
    require_shapes(bounds$count == 2, "the bounds must be two numbers", bounds)
    computed(ctx, list(float_in(x), bounds), function(values, limits) {
      ag_minimum(ag_maximum(values, limits[1L]), limits[2L])
    })
  }
)

#' Named kernels for low-level tensors
#'
#' These run on every back end:
#' * `"row_median"` of `x`, along its first axis;
#' * `"row_permute"` of `x` and `perm`: `result[i] = x[perm[i]]` along the first axis, counted from
#'   0, and 0 where that is out of range;
#' * `"clip_inplace"` of `x` and a tensor of two bounds.
#'
#' @inheritParams ggml_add
#' @param name A kernel's name.
#' @param args A list of its operands.
#' @param a The first operand, which the result overwrites; `args` has the others.
#' @param ne The result's sizes.
#' @param type Only `GGML_TYPE_F32`.
#' @param n_tasks Accepted for compatibility; it changes nothing.
#' @return A tensor; from `ggml_custom_ops()`, the names.
#' @examples
#' ctx <- ggml_init()
#' y <- ggml_custom(ctx, "row_median", list(ggml_arange(ctx, 0, 4)), ne = 1)
#' ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, y))
#' ggml_get_f32(y)
#' @export
ggml_custom <- function(ctx, name, args = NULL, ne, type = GGML_TYPE_F32,
                        n_tasks = GGML_N_TASKS_MAX) {
  as_codes(GGML_TYPE_F32, "GGML_TYPE_F32", type)
  check(are_counts(ne, 1:5), ne, "1 to 5 positive whole numbers")
  result <- typed_in(named_op(ctx, name, args), "f32", "the first operand")
  require_shapes(prod(ne) == result$count, "ne must hold the result", result)
  handle_of(set_layout(result, result, window_on(all_five(ne))))
}

named_op <- function(ctx, name, args) {
  is_known <- is_one_string(name) && name %in% ggml_custom_ops()
  check(is_known, name, paste("one of", quoted(ggml_custom_ops())))
  kernel <- named_kernels[[name]]
  operands <- names(formals(kernel))[-1L]
  object_in(ctx, "context")
  args <- c(list(), args)
  if (length(args) != length(operands)) {
    stop_argument("%s takes these tensors, through args: %s", quoted(name), toString(operands))
  }
  lapply(args, \(arg) node_in(arg))
  do.call(kernel, c(ctx, unname(args)))
}

#' @rdname ggml_custom
#' @export
ggml_custom_inplace <- function(ctx, a, name, args = NULL, n_tasks = GGML_N_TASKS_MAX) {
  node_in(a)
  result <- named_op(ctx, name, c(a, args))
  require_shapes(ggml_are_same_shape(result, a), "the result must be like a", a = node_in(a))
  in_place(result)
}

#' @rdname ggml_custom
#' @export
ggml_custom_ops <- function() names(named_kernels)

#' @rdname ggml_custom
#' @format NULL
#' @export
GGML_N_TASKS_MAX <- -1L
