kind_of <- function(good) {
  if (inherits(good, "ag_tensor") || is.array(good)) {
    "data"
  } else if (is.numeric(good)) {
    if (any(good != trunc(good) | is.infinite(good))) "number" else if (all(good == 0)) "offset" else "size"
  } else {
    class(good)[1L]
  }
}
reals <- c("negative", "zero", "fraction", "2^31", "1e15", "1e300")
accepted_by_kind <- list(
  data = c(reals, "true", "NA", "NA_integer", "NA_real", "NaN", "Inf", "-Inf", "empty", "two", "ag_tensor",
    "with_NA", "with_fraction", "with_negative", "with_1e15"),
  number = reals, offset = "zero", logical = "true", `function` = "function", environment = "environment",
  raw = "raw"
)
is_listed <- function(table, subject, argument, label) {
  for (pattern in names(table)) {
    if (label %in% table[[pattern]] && grepl(pattern, paste(subject, argument), perl = TRUE)) return(TRUE)
  }
  FALSE
}
exceptions <- list()
not_tried <- list(
  "^ag_capture_repeat n$" = c("2^31", "1e15")
)
may_accept <- function(subject, argument, label, kind) {
  is_default <- argument %in% names(subject$parameters) && is.null(subject$parameters[[argument]])
  label %in% c("deserialized", accepted_by_kind[[kind]], if (is_default) "NULL") ||
    is_listed(exceptions, subject$name, argument, label)
}
is_worded_by_spec <- function(error) FALSE
gives_no_new_object <- "^ag_(train|eval|load_|population|(hard|soft)_update|capture_(set|free)|replay_buffer_load)"
only_refuse <- c("[<-.ag_tensor", "$<-.ag_buffer", "ggml_predict.default")
