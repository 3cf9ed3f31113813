# The values that take an argument's place, by label.

bad_values <- alist(
  string = "text", digits = "1", blank = "", no_strings = character(), list = list("text"),
  empty_list = list(), `function` = \(...) NULL, environment = new.env(), factor = factor(7),
  complex = 1i, raw = as.raw(1), formula = y ~ x, date = as.Date("2000-01-01"),
  frame = data.frame(a = "text"), `NULL` = NULL, empty = numeric(), true = TRUE,
  `NA` = NA, NA_integer = NA_integer_, NA_real = NA_real_, NA_string = NA_character_, `NaN` = NaN,
  `Inf` = Inf, `-Inf` = -Inf, negative = -3, zero = 0, fraction = 0.5,
  `2^31` = 2^31, `1e15` = 1e15, `1e300` = 1e300
)

objects <- alist(
  ag_tensor = ag_tensor(1), ag_buffer = ag_buffer(1, 1), context = ggml_init(),
  tensor = ggml_new_f32(ggml_init(), 1), pointer = methods::new("externalptr"),
  ggml_sequential_model = keras(), ag_optimizer_sgd = optimizer_sgd(list())
)

object_of <- function(x) .Call(ggmlR:::ffi_unwrap, x)

with_first <- function(x, value) {
  is_several <- (is.numeric(x) && length(x) > 1L) || (is.list(x) && !is.object(x) && length(x) > 0L)
  if (is_several) replace(x, 1L, value)
}

# These are made from the good value, and give NULL where they do not apply.
spoilers <- list(
  two = \(x) if (is.vector(x) && length(x) == 1L) c(x, x),
  with_NA = \(x) with_first(x, NA),
  with_string = \(x) with_first(x, "1"),
  with_fraction = \(x) if (is.numeric(x)) with_first(x, x[1L] + 0.5),
  with_negative = \(x) if (is.numeric(x)) with_first(x, -3),
  with_1e15 = \(x) if (is.numeric(x)) with_first(x, 1e15)
)

# These mean the same as the good value, so they must give the same result if they give one.
equivalents <- list(
  deserialized = function(x) {
    if (is.object(x) || !(is.atomic(x) || is.function(x))) unserialize(serialize(x, NULL))
  },
  as_integer = \(x) if (is.double(x) && all(abs(x) < 1e9 & x %% 1 == 0)) `mode<-`(x, "integer"),
  as_matrix = \(x) if (is.atomic(x) && is.vector(x)) matrix(x),
  as_frame = \(x) if (is.matrix(x)) as.data.frame(x),
  named = \(x) if (is.atomic(x) && is.vector(x) && length(x) == 1L) c(name = x)
)

# Each gives a freed object like its argument, which it may destroy.
freers <- list(
  ag_tensor = function(x) { # what a recording computes has no value after it
    ggmlR:::with_place("f32", ag_capture(\(input) (x <<- input + 1) + 1)(input = as.matrix(x)))
    x
  },
  ag_buffer = \(x) after(x, ag_buffer_free(x)),
  gguf = \(x) after(x, gguf_free(x)),
  compiled = \(x) after(ggml_trainer(x)$snapshot(), ggml_snapshot_free(it)),
  context = \(x) after(x, ggml_free(x)),
  tensor = \(x) after(x, ggml_free(ggmlR:::handle_of(object_of(x)$owner))),
  graph = \(x) freers$tensor(x),
  backend = \(x) after(x, ggml_backend_free(x)),
  buffer = \(x) after(x, ggml_backend_buffer_free(x)),
  scheduler = \(x) after(x, ggml_backend_sched_free(x)),
  dataset = \(x) after(x, ggml_opt_dataset_free(x))
)

freer_for <- function(x) {
  is_compiled <- ggmlR:::is_ggml_model(x) && x$compiled
  freers[[if (is_compiled) "compiled" else object_of(x)$kind %||% class(x)[1L]]]
}

labels_for <- function(subject, argument, good) {
  applying <- \(makers) names(Filter(\(make) !is.null(make(good)), makers))
  alike <- c(applying(equivalents), if (!is.null(freer_for(good))) "freed")
  if (subject$dispatches && argument == names(subject$parameters)[1L]) {
    return(intersect(alike, c("deserialized", "freed")))
  }
  c(
    names(bad_values), setdiff(names(objects), c(class(good), object_of(good)$kind)),
    applying(spoilers), alike, if (is_required(subject, argument)) "missing"
  )
}

# The `call` with a bad value as its `argument`. `make()` gives another like it.
spoiled <- function(call, argument, label, good, make) {
  good <- call$arguments[[argument]] %||% good
  call$arguments[argument] <- switch(label,
    missing = NULL,
    freed = list(freer_for(good)(make()$arguments[[argument]])),
    if (label %in% c(names(spoilers), names(equivalents))) {
      list(c(spoilers, equivalents)[[label]](good))
    } else {
      list(eval(c(bad_values, objects)[[label]], globalenv()))
    }
  )
  call
}
