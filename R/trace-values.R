# Tracing runs a user's function once, in R, on values that stand for its arguments. Such a *traced
# value* has the type, length and attributes of an R vector, but its elements are a tensor of one
# column, which the program computes later. Every other value is a *constant*: R's own.

# The trace in progress. R/trace-compile.R sets its fields.
tracing <- new.env(parent = emptyenv())

# An environment, which R never copies, and with no class, which would slow `$` down.
marked_as_traced <- function(x) `attr<-`(x, "ggmlR_traced", TRUE)

# A logical is 0, 1 or NaN. If there is a `range`, the elements are whole numbers within it, never
# NA.
traced <- function(tensor, type = "double", attributes = NULL, range = NULL) {
  x <- marked_as_traced(new.env(FALSE, emptyenv()))
  sizes <- sizes_of(tensor)
  x$length <- prod(sizes)
  if (sizes[1L] != x$length) tensor <- reshaped(tensor, x$length)
  is_integer <- type_of(tensor) == "integer"
  x$tensor <- if (is_integer == (type == "integer")) {
    tensor
  } else if (is_integer) {
    as_reals(tensor)
  } else {
    as_integers(tensor)
  }
  x$type <- type
  x$attributes <- attributes
  x$range <- range
  x$depth <- tracing$depth
  x$stamp <- tracing$made <- tracing$made + 1
  x
}

is_traced <- function(x) !is.null(attr(x, "ggmlR_traced", TRUE))

# The same elements under other attributes.
with_attributes <- function(x, attributes) {
  if (!is_traced(x)) {
    return(`attributes<-`(x, attributes))
  }
  x <- marked_as_traced(list2env(as.list(x), parent = emptyenv()))
  x$attributes <- attributes
  x
}

# What cannot be compiled is harmless until it is used, as is a variable that the two sides of a
# branch leave with different lengths.
conflict <- function(problem) {
  marked_as_traced(list2env(list(problem = problem, call = tracing$call), parent = emptyenv()))
}

is_conflict <- function(x) is_traced(x) && !is.null(x$problem)

usable <- function(x) if (is_conflict(x)) stop_compile(x$problem, call = x$call) else x

has_traced <- function(x) {
  if (!is.list(x)) {
    return(is_traced(x))
  }
  for (part in unclass(x)) {
    if (is_traced(part) || (is.list(part) && has_traced(part))) return(TRUE)
  }
  FALSE
}

# ---- Asking either kind of value ----

is_numbers <- function(x) {
  if (is.environment(x)) is_traced(x) && is.null(x$problem) else is_numeric_data(x)
}

count_of <- function(x) if (is_traced(x)) x$length %||% usable(x) else length(x)

mode_of <- function(x) if (is_traced(x)) x$type %||% usable(x) else typeof(x)

attributes_of <- function(x) if (is_traced(x)) x$attributes else attributes(x)

dims_of <- function(x) attributes_of(x)[["dim"]]

shape_attributes <- function(x) {
  kept <- attributes_of(x)
  kept <- kept[intersect(c("dim", "dimnames", "names"), names(kept))]
  if (length(kept) > 0L) kept
}

range_of <- function(x) {
  if (is_traced(x)) {
    x$range
  } else if (length(x) > 0L && !anyNA(x) && all(abs(x) < 2^31, x == trunc(x))) {
    as.double(range(x))
  }
}

number_types <- c("logical", "integer", "double")

widest_type <- function(values) {
  number_types[max(1L, match(vapply(values, mode_of, ""), number_types))]
}

# A constant like `x`, for R to answer questions about.
example_of <- function(x) {
  if (is_traced(x)) `attributes<-`(vector(usable(x)$type, x$length), x$attributes) else x
}

checked_numbers <- function(x) {
  if (is_traced(x)) {
    return(if (is.null(x$problem)) x else usable(x))
  }
  if (is.character(x) || is.factor(x)) stop_compile(text_problem)
  if (is.data.frame(x)) {
    stop_compile("takes a data frame with a computed value; use its columns, or as.matrix()")
  }
  if (!is.null(x) && !is_numbers(x)) {
    stop("non-numeric argument: ", describe(x), call. = FALSE)
  }
  x
}

# ---- As tensors ----

# The elements as that `type`. One constant stays a plain number.
operand_of <- function(x, type = "double") {
  if (is_traced(checked_numbers(x))) {
    tensor <- if (x$depth < tracing$depth) for_each_instance(x$tensor) else x$tensor
    is_integer <- x$type == "integer"
    return(
      if (is_integer == (type == "integer")) {
        tensor
      } else if (is_integer) {
        as_reals(tensor)
      } else {
        as_integers(tensor)
      }
    )
  }
  x <- plain_numbers(x)
  if (length(x) == 1L && (type != "integer" || isTRUE(abs(x) < 2^24))) {
    return(as.double(x))
  }
  uploaded_once(x, type)
}

uploaded_once <- function(x, type) {
  if (type == "integer") {
    return(integer_constant(x))
  }
  utils::gethash(tracing$constants, x) %||% utils::sethash(tracing$constants, x, constant_tensor(x))
}

# As operand_of(), but always a tensor, of those `sizes`.
tensor_of <- function(x, type = "double", sizes = count_of(x)) {
  tensor <- operand_of(x, type)
  if (!is_tensor(tensor)) tensor <- uploaded_once(x, type)
  if (prod(sizes) != sizes[1L]) reshaped(tensor, sizes) else tensor
}

# Repeated or cut to `count` elements, unless it has one.
recycled <- function(x, count, type = "double") {
  own <- count_of(x)
  if (own == 1 || own == count) {
    operand_of(x, type)
  } else if (!is_traced(x)) {
    operand_of(rep_len(checked_numbers(x), count), type)
  } else {
    whole <- expanded(operand_of(x, type), c(own, ceiling(count / own)))
    sliced(reshaped(whole, length(whole) / members_of(whole)), 1L, 0, count)
  }
}

# ---- Lists of values ----

is_branching <- function(x) is.list(x) && !is.object(x)

list_leaves <- function(x, goes_in = is_branching) {
  if (goes_in(x)) {
    do.call(c, c(list(list()), lapply(unname(unclass(x)), list_leaves, goes_in)))
  } else {
    list(x)
  }
}

# `x` with `f` applied to each leaf, in order.
with_each_leaf <- function(x, f, goes_in = is_branching) {
  if (!goes_in(x)) {
    return(f(x))
  }
  `attributes<-`(lapply(unclass(x), with_each_leaf, f, goes_in), attributes(x))
}

with_leaves <- function(x, leaves, goes_in = is_branching) {
  taken <- 0L
  with_each_leaf(x, \(leaf) leaves[[taken <<- taken + 1L]], goes_in)
}

# ---- What cannot be compiled, and what fails when the program runs ----

call_text <- function(call) {
  lines <- deparse(call, 80L, nlines = 2L)
  paste0(trimws(lines[1L]), if (length(lines) > 1L) " ...")
}

stop_compile <- function(problem, call = tracing$call, wants_constant = FALSE) {
  stop(errorCondition(
    sprintf("cannot compile `%s`: it %s", call_text(call), problem),
    wants_constant = wants_constant, class = c("ggmlR_error_compile", "ggmlR_error"), call = call
  ))
}

text_problem <- paste(
  "makes text or a factor that depends on a computed value; use numbers, and look the labels up",
  "afterwards"
)

length_problem <- paste(
  "has a length that depends on data. Keep the length and use a mask, as in sum(x * (x > 0)),",
  "ifelse() or which.max()"
)

constant <- function(x, what = "a size or a setting") {
  if (has_traced(x)) {
    stop_compile(wants_constant = TRUE, paste(
      "needs a constant for", what, "but gets a computed value. Take it from length() or dim(), an",
      "argument that is a single number, or a variable outside"
    ))
  }
  x
}

# The program cannot stop here. It notes which check failed first, goes on, and reports that later.
fail_where <- function(is_bad, message, kind = "argument") {
  if (!is_tensor(is_bad) && is_bad == 0) {
    return(invisible())
  }
  if (is_tensor(is_bad) && nrow(is_bad) > 1L) is_bad <- summed(is_bad, 1L) > 0
  if (!is.null(tracing$mask)) is_bad <- is_bad * operand_of(tracing$mask)
  tracing$messages <- c(tracing$messages, stats::setNames(message, kind))
  fault <- ag_mul(is_bad, length(tracing$messages))
  if (is_traced(tracing$fault)) fault <- ag_where(tracing$fault$tensor, tracing$fault$tensor, fault)
  tracing$fault <- traced(with_no_grad(fault))
  invisible()
}

fail_here_where <- function(is_bad, problem) {
  fail_where(is_bad, sprintf("%s, in `%s`", problem, call_text(tracing$call)))
}

report_faults <- function() {
  if (is_traced(tracing$fault)) .Call(ffi_stop_at_fault, tracing$fault$tensor, tracing$messages)
  tracing$fault <- 0
}

# The engine calls this with the messages and the fault's number.
stop_at_run_time <- function(found, where) {
  message <- found[[1L]][found[[2L]]]
  stop_engine(paste0(message, sub(" in member (.*)", " (instance \\1)", where)), names(message))
}
