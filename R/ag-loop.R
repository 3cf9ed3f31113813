#' A loop that is recorded once
#'
#' An R loop in a captured function is recorded turn by turn, so 1,000 turns take 1,000 times as
#' long to record as one. `ag_scan()` calls `f` once, on tensors that have a shape and no value, and
#' then runs what it did for every turn. It does so on every device, inside a capture or not.
#'
#' A *carry* is a value that passes from each turn to the next, such as a running sum or the state
#' of a simulation. It must keep its shape.
#'
#' `f` may do all that a [captured function][ag_capture] may: write with `x$data <- value`, draw
#' with [ag_key()], open tapes, step optimizers, and call `ag_scan()`, [ag_when()] and captured
#' functions. Each turn starts without gradients, and leaves every `$grad` as it was. On a tape the
#' scan can be differentiated, also twice.
#'
#' `f` cannot read a tensor's value, and R code in it runs only once. So an assignment to a variable
#' outside it gives a warning, and R's own random numbers are an error. In an [ag_population()], `f`
#' is called a second time if a carry starts as one value for all members and comes back with one
#' for each.
#'
#' @param f A function of `carry` and `x` that gives `list(carry = , y = )`. `y` may be left out.
#' @param init The first carry: a tensor, or a named list of them. R's numbers and matrices are
#'   taken as tensors. `NULL` is no carry.
#' @param xs A tensor or a named list of them, of which each turn gets one column as `x`. Without
#'   it, `x` is the turn's number, from 0.
#' @param n The number of turns. With `xs`, its columns are cut into `n` equal blocks, and each turn
#'   gets one.
#' @param reverse Whether the turns go from the last to the first.
#' @return A list of `carry`, the last one, and `y`, which has the turns' `y` side by side. Those
#'   are in the order of `xs`, also with `reverse`.
#' @examples
#' running_sum <- function(carry, x) list(carry = carry + x, y = carry + x)
#' ag_scan(running_sum, init = 0, xs = t(1:5))$y
#'
#' # 500 steps of gradient descent, and the loss before each
#' w <- ag_param(0)
#' optimizer <- optimizer_sgd(list(w), lr = 0.01)
#' descend <- function(carry, turn) {
#'   optimizer$step(backward(with_grad_tape(loss <- (w - 3)^2)))
#'   list(y = loss)
#' }
#' losses <- ag_scan(descend, init = NULL, n = 500)$y
#' w
#' @export
ag_scan <- function(f, init, xs = NULL, n = NULL, reverse = FALSE) {
  check(is.function(f), f, "a function of carry and x")
  arguments <- names(formals(args(f)))
  if (length(arguments) < 2L && !"..." %in% arguments) {
    stop_argument("f must take two arguments, carry and x")
  }
  check(is_flag(reverse), reverse, "TRUE or FALSE")
  carries <- tensors_in(init, "init")
  sequences <- tensors_in(xs, "xs")
  n <- count_turns(sequences, n)
  reads_x <- any(c(arguments[2L], "...") %in% names_in_code(f))
  y <- NULL
  step <- function(carries, sequences, turn) {
    if (!is.null(turn) && n <= 2^24) turn <- as_reals(turn)
    value <- without_draws(who = "f", problem = "so every turn would get the same ones", {
      withCallingHandlers(error = explain_failure, {
        f(in_form_of(carries, init), if (is.null(xs)) turn else in_form_of(sequences, xs))
      })
    })
    check_turn(value, init)
    y <<- value[["y"]]
    list(next_carries(value[["carry"]], init, carries), tensors_in(y, "y"))
  }
  results <- looped(step, lapply(carries, as_reals), sequences, n,
    reverse = reverse, wants_turn = is.null(xs) && reads_x, watched = f, name = "ag_scan"
  )
  list(carry = in_form_of(results$carries, init), y = in_form_of(results$kept, y))
}

count_turns <- function(sequences, n) {
  is_whole <- is_positive(n) && n == trunc(n) && n < 2^31
  if (!is.null(n) || length(sequences) == 0L) {
    reason <- if (is.null(n)) ", since there are no xs"
    check(is_whole, n, paste0("a positive whole number below 2^31", reason))
  }
  columns <- vapply(sequences, ncol, 0)
  turns <- as.double(n %||% columns[[1L]])
  odd <- which(columns == 0 | columns %% turns != 0 | (is.null(n) & columns != turns))[1L]
  if (!is.na(odd)) {
    need <- if (is.null(n)) "one for each of %.0f turns" else "a multiple of n = %.0f"
    stop_shape(
      paste("%s has %.0f columns, not", need), names(columns)[odd], columns[odd], max(turns, 1)
    )
  }
  turns
}

check_turn <- function(value, init) {
  parts <- names(value)
  is_named <- length(parts) == length(value) && all(parts %in% c("carry", "y"))
  is_fit <- is_plain_list(value) && is_named
  if (!(is_fit || is.null(value)) || (!is.null(init) && is.null(value[["carry"]]))) {
    found <- if (length(parts) > 0L) paste("a list of", quoted(parts)) else describe(value)
    stop_argument("f must return list(carry = , y = ), not %s", found)
  }
}

next_carries <- function(carry, init, carries) {
  given <- tensors_in(carry, "init")
  if (length(given) != length(carries) || !setequal(names(given), names(carries))) {
    stop_argument(
      "f must return a carry like init, with {%s}, not {%s}", toString(names(carries)),
      toString(names(given))
    )
  }
  Map(given[names(carries)], carries, names(carries), f = function(new, old, name) {
    if (any(dim(new)[1:2] != dim(old)[1:2])) {
      stop_shape(
        "a carry must keep its shape, but %s goes from %s to %s", name, shape_text(old),
        shape_text(new)
      )
    }
    new
  })
}

# ---- A tensor or a list of them, as a flat list ----

# Each is named by its path from `name`.
tensors_in <- function(x, name) {
  if (is.null(x)) {
    return(list())
  }
  if (!is_plain_list(x)) {
    return(stats::setNames(list(if (is_tensor(x)) x else ag_tensor(as_argument(x, name))), name))
  }
  paths <- paste0(name, "$", parameter_labels(x), recycle0 = TRUE)
  if (anyDuplicated(paths)) stop_argument("%s comes twice", paths[anyDuplicated(paths)])
  do.call(c, c(list(list()), unname(Map(tensors_in, x, paths))))
}

# The reverse: `tensors` in the places of those of `form`.
in_form_of <- function(tensors, form) {
  taken <- 0L
  fill <- function(part) {
    if (is_plain_list(part)) {
      lapply(part, fill)
    } else if (!is.null(part)) {
      tensors[[taken <<- taken + 1L]]
    }
  }
  fill(form)
}
