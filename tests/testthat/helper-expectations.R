values_of <- function(x) if (inherits(x, "ag_tensor")) as.matrix(x) else x

# Same shape, and each element within `tolerance`, which is relative above 1. Infinite and missing
# elements must match. A plain vector in `expected` is compared in column order.
expect_close <- function(object, expected, tolerance = device_tolerance(),
                         label = deparse(substitute(object))[1L]) {
  actual <- values_of(object)
  expected <- values_of(expected)
  has_shape <- is.null(dim(expected)) || identical(dim(actual), dim(expected))
  if (!has_shape || length(actual) != length(expected)) {
    shapes <- vapply(list(actual, expected), \(x) sprintf("%dx%d", NROW(x), NCOL(x)), "")
    return(fail(sprintf("%s is %s, not %s", label, shapes[1L], shapes[2L])))
  }
  actual <- as.double(actual)
  expected <- as.double(expected)
  is_close <- ifelse(
    is.finite(expected), abs(actual - expected) <= tolerance * pmax(1, abs(expected)),
    ifelse(is.na(expected), is.na(actual), actual == expected)
  )
  at <- which(!is_close %in% TRUE)[1L]
  expect(is.na(at), sprintf("%s[%d] is %.15g, not %.15g", label, at, actual[at], expected[at]))
}

expect_all_close <- function(objects, expected, tolerance = device_tolerance(),
                             label = deparse(substitute(objects))[1L]) {
  if (length(objects) != length(expected)) {
    return(fail(sprintf("%s has length %d, not %d", label, length(objects), length(expected))))
  }
  for (i in seq_along(expected)) {
    expect_close(objects[[i]], expected[[i]], tolerance, sprintf("%s[[%d]]", label, i))
  }
}

# An error of the package's own class, whose message has every one of the texts in `...`.
expect_refusal <- function(code, ..., class = "ggmlR_error") {
  error <- tryCatch(list(code), error = identity)
  found <- if (inherits(error, "error")) conditionMessage(error) else "no error"
  expect(
    inherits(error, class) && all(vapply(c(...), grepl, NA, x = found, fixed = TRUE)),
    sprintf(
      "%s should raise a %s with \"%s\", but gave: %s",
      deparse(substitute(code))[1L], class, toString(c(...)), found
    )
  )
}

# Printing must start with `text`, and give the object back invisibly.
expect_prints <- function(object, text) {
  lines <- utils::capture.output(printed <- withVisible(print(object)))
  expect_identical(substr(paste(lines, collapse = "\n"), 1L, nchar(text)), text)
  expect_true(identical(printed, list(value = object, visible = FALSE)))
}

expect_no_draw <- function(code) {
  before <- globalenv()$.Random.seed
  force(code)
  expect_true(identical(globalenv()$.Random.seed, before), label = "an unchanged random state")
}

recording_count <- function(f) length(ls(attr(f, "captures")))
