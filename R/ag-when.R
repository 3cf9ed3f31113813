#' A condition on a tensor
#'
#' R's `if` needs the value of its condition, which a tensor does not have while it is recorded.
#' `ag_when()` records both branches, and each run takes one. Writes and optimizer steps in the
#' other do not happen: the optimizer's state stays as they were. No NaN from that branch reaches a
#' value or a gradient. In an [ag_population()] each member decides for itself, and can then write
#' only to what is its own.
#'
#' Outside a recording, only the branch that is taken is evaluated. In one, the R code of both runs
#' once. So a branch should give what it computes as its value: a variable that it assigns cannot be
#' used after it.
#'
#' The CPU skips the work of a branch that is not taken. A GPU does the work and discards it.
#'
#' @param condition A 1 x 1 tensor, or one number. It holds unless it is 0.
#' @param yes,no What to evaluate if it holds, and if not.
#' @return The value of the branch that is taken: a tensor, or a named list of them, of the same
#'   shape in both. In a captured function or a loop it is `NULL` unless both branches give one.
#' @examples
#' old <- ag_device("cpu", fast = TRUE)
#' w <- ag_param(0)
#' optimizer <- optimizer_sgd(list(w), lr = 0.1)
#' learn <- ag_capture(function() {
#'   loss <- with_grad_tape((w - 3)^2)
#'   ag_when(loss > 0.01, optimizer$step(backward(loss))) # stops once it is near enough
#' })
#' ag_capture_repeat(learn, 100)
#' w
#'
#' ag_capture(\(x) ag_when(x > 0, sqrt(x), 0))(x = -4)
#' ag_device(old)
#' @export
ag_when <- function(condition, yes, no = NULL) {
  is_single <- if (is_tensor(condition)) {
    length(condition) == members_of(condition)
  } else {
    is_numeric_data(condition) && length(condition) == 1L && !is.na(condition)
  }
  check(is_single, condition, "a 1 x 1 tensor or one number")
  if (missing(yes)) stop_argument("yes is missing")
  now <- modes()
  .Call(ffi_count_write)
  holds <- if (!is_tensor(condition) || !now$recording) !c(as.matrix(condition)) %in% 0
  value <- if (is.null(holds) || (any(holds) && !all(holds))) {
    either_branch(
      with_no_grad(condition != 0), \() called(yes), if (!missing(no)) \() called(no),
      parent.frame()
    )
  } else if (holds[1L]) {
    called(yes)
  } else {
    called(no)
  }
  if (is.null(value) || (now$captured && missing(no))) invisible() else value
}

# A branch may be given as a function without arguments.
called <- function(branch) if (is.function(branch)) branch() else branch

either_branch <- function(holds, yes, no, frame) {
  first <- run_branch(holds, yes, frame, gives_value = !is.null(no))
  second <- if (!is.null(no)) run_branch(with_no_grad(!holds), no, frame, gives_value = TRUE)
  if (is.null(first$form) || is.null(second$form)) {
    return(NULL)
  }
  paths <- names(first$tensors)
  if (!setequal(paths, names(second$tensors))) {
    stop_argument(
      "yes gives {%s}, but no gives {%s}", toString(paths), toString(names(second$tensors))
    )
  }
  merged <- Map(first$tensors, second$tensors[paths], paths, f = function(a, b, path) {
    if (any(dim(a)[1:2] != dim(b)[1:2]) && min(prod(dim(a)[1:2]), prod(dim(b)[1:2])) != 1) {
      stop_shape("%s is %s in yes, but %s in no", path, shape_text(a), shape_text(b))
    }
    ag_where(holds, a, b)
  })
  in_form_of(merged, first$form)
}

is_value <- function(x) {
  if (is_plain_list(x)) {
    all(vapply(x, \(part) is.null(part) || is_value(part), NA))
  } else {
    is_tensor(x) || is_numeric_data(x)
  }
}

# Gives the branch's value, as its `form` and its `tensors`, which mean nothing where it is not
# taken.
run_branch <- function(holds, branch, frame, gives_value) {
  form <- paths <- changed <- has_gradient <- NULL
  body <- function(...) {
    value <- without_draws(withCallingHandlers(branch(), error = explain_failure), "a branch")
    form <<- if (gives_value && is_value(value)) value
    tensors <- tensors_in(form, "the value")
    paths <<- names(tensors)
    changed <<- as.list(.Call(ffi_changed_gradients))
    gradients <- gradient_tensors(changed)
    has_gradient <<- lengths(gradients) > 0L
    unname(c(tensors, gradients[has_gradient]))
  }
  results <- run_body_of_loop(body, "ag_when", condition = list(holds), watched = frame)
  is_result <- seq_along(results) <= length(paths)
  merge_gradients(
    holds, changed, replace(vector("list", length(changed)), has_gradient, results[!is_result])
  )
  list(form = form, tensors = stats::setNames(results[is_result], paths))
}

gradient_tensors <- function(params) .Call(ffi_gradient_tensors, params, NULL)

# Each `$grad` becomes what the branch left in it, where that is taken.
merge_gradients <- function(holds, params, left) {
  Map(params, left, gradient_tensors(params), f = function(parameter, new, old) {
    merged <- with_no_grad(ag_where(holds, new %||% 0, old %||% 0))
    fits <- identical(dim(merged), dim(parameter))
    parameter$grad <- if (fits) .Call(ffi_gradient_entry, merged)
  })
}
