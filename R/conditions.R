# Raises a classed error from the outermost of the package's functions in the current run of calls,
# which is the one that the user called. `kind` is the last word of the class.
stop_engine <- function(message, kind) {
  frame <- sys.nframe()
  while (frame > 1L && is_our_frame(frame - 1L)) frame <- frame - 1L
  stop(errorCondition(
    message,
    class = c(paste0("ggmlR_error_", kind), "ggmlR_error"),
    call = sys.call(frame)
  ))
}

# A method, such as an optimizer's `$step`, is a closure made by one of the package's functions.
is_our_frame <- function(frame) {
  home <- environment(sys.function(frame))
  package <- environment(is_our_frame)
  # A primitive, such as `$<-`, has no environment.
  !is.null(home) && (identical(home, package) || identical(parent.env(home), package))
}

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
