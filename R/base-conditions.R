# Raises a classed error from the function that the user called. `kind` is the class's last word.
stop_engine <- function(message, kind) {
  call <- users_call(sys.nframe())
  stop(errorCondition(message, class = c(paste0("ggmlR_error_", kind), "ggmlR_error"), call = call))
}

warning_classes <- function(kinds) c(paste0("ggmlR_warning_", kinds), "ggmlR_warning")

warn_engine <- function(message, kind, ...) {
  classes <- warning_classes(c(kind, ...))
  warning(warningCondition(message, class = classes, call = users_call(sys.nframe())))
}

warn_of <- function(kind, format, ...) warn_engine(sprintf(format, ...), kind)

# Evaluates `expr` without the package's warnings of that `kind`.
muffled <- function(kind, expr) suppressWarnings(expr, classes = paste0("ggmlR_warning_", kind))

# The outermost of the package's calls that led to a `frame`, through the engine or the likes of
# lapply(). A method stands just after its generic.
users_call <- function(frame) {
  parents <- sys.parents()
  is_base <- \(frame) identical(environment(sys.function(frame)), .BaseNamespaceEnv)
  outermost <- frame
  while (frame > 0L && (is_base(frame) || is_our_frame(frame))) {
    if (!is_base(frame)) outermost <- frame
    is_method <- !is.null(sys.frame(frame)[[".Generic"]])
    frame <- if (is_method || parents[frame] >= frame) frame - 1L else parents[frame]
  }
  sys.call(outermost)
}

# A method, such as an optimizer's `$step`, is a closure made by one of the package's functions.
is_our_frame <- function(frame) {
  home <- environment(sys.function(frame))
  package <- environment(is_our_frame)
  # A primitive, such as `$<-`, has no environment.
  !is.null(home) && (identical(home, package) || identical(parent.env(home), package))
}

# A `frame`, the one that called it, and so on for as long as they are the package's.
our_callers <- function(frame) {
  parents <- sys.parents()
  frames <- frame
  while (frame > 0L && parents[frame] %in% seq_len(frame - 1L) && is_our_frame(parents[frame])) {
    frame <- parents[frame]
    frames <- c(frames, frame)
  }
  frames
}

# What the user called the argument `name` of a `frame`. It is followed up through the package's
# calls for as long as each has only handed it on.
name_given_to <- function(name, frame) {
  for (caller in our_callers(frame)[-1L]) {
    code <- do.call(substitute, list(as.name(name), sys.frame(frame)))
    if (!is.name(code) || !as.character(code) %in% arguments_of(caller)) break
    name <- as.character(code)
    frame <- caller
  }
  name
}

arguments_of <- function(frame) names(formals(sys.function(frame)))

# For a checking function: the user's name for its argument `x`, or else its caller's.
users_name <- function(x) {
  frame <- sys.parent()
  code <- do.call(substitute, list(substitute(x), sys.frame(frame)))
  if (is.name(code)) {
    return(name_given_to(as.character(code), sys.parents()[frame]))
  }
  deparse1(if (is.call(code)) code else substitute(x)) # it is a value once it has been assigned to
}

# The frame that called the engine, if the engine has called the R code that is running; else NULL.
# R makes a frame its own parent when no function called it.
engine_caller <- function() {
  here <- sys.nframe()
  first <- min(our_callers(here))
  if (first > 1L && sys.parents()[first] == first) first - 1L
}

# How a message from the engine begins: "<function>:", or "<function>: <argument>". If the user gave
# that argument to a layer that only handed it on, it is the layer's name for it alone.
message_opening <- function(argument, unused) {
  frame <- engine_caller()
  if (is.null(frame)) {
    return(argument %||% "")
  }
  if (isTRUE(argument %in% arguments_of(frame))) {
    name <- name_given_to(argument, frame)
    if (name != argument) {
      return(name)
    }
  }
  paste(c(sprintf("%s:", serving_function(frame)), argument), collapse = " ")
}

# The name of the function that a `frame` works for, or NULL: the nearest that is exported or is a
# method. A helper names another in its argument `caller`.
serving_function <- function(frame) {
  for (frame in our_callers(frame)) {
    scope <- sys.frame(frame)
    name <- if ("caller" %in% arguments_of(frame)) scope$caller else scope[[".Generic"]]
    name <- name %||% exported_name(frame)
    if (!is.null(name)) {
      return(name)
    }
  }
  called <- sys.call(frame)[[1L]]
  if (is.call(called) && identical(called[[1L]], quote(`$`))) paste0("$", called[[3L]])
}

# NULL unless the function of `frame` is exported. It may have been called by another name.
exported_name <- function(frame) {
  package <- environment(exported_name)
  f <- sys.function(frame)
  called <- sys.call(frame)[[1L]]
  names <- getNamespaceExports(package)
  if (is.name(called) && identical(package[[as.character(called)]], f)) {
    names <- intersect(as.character(called), names)
  }
  if (identical(environment(f), package)) Find(\(name) identical(package[[name]], f), names)
}

plain_data_for_engine <- function(x, argument) as_plain_data(x, message_opening(argument))

stop_argument <- function(format, ...) stop_engine(sprintf(format, ...), "argument")

stop_shape <- function(format, ...) stop_engine(sprintf(format, ...), "shape")

shape_text <- function(x) paste(dim(x) %||% c(length(x), 1L), collapse = "x")

quoted <- function(words) paste0("\"", words, "\"", collapse = ", ")

# A few words on a value, for "must be ..., not <this>".
describe <- function(x, unused) {
  if (is.null(x)) {
    "NULL"
  } else if (is.object(x)) {
    paste("an object of class", class(x)[1L])
  } else if (is.atomic(x) && length(x) == 1L && !is.array(x)) {
    strtrim(if (is.character(x)) encodeString(x, quote = "\"") else format(x, digits = 15L), 60L)
  } else if (is.array(x)) {
    sprintf("a %s %s %s", shape_text(x), mode(x), class(x)[1L])
  } else if (is.vector(x)) {
    sprintf("a %s of length %.0f", if (is.list(x)) "list" else paste(mode(x), "vector"), length(x))
  } else {
    paste("an object of type", typeof(x))
  }
}
