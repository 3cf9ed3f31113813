# Calls every subject with each argument in turn replaced by bad values, and judges what happens.
# It runs in a process of its own: see test-arguments.R.

# ---- Subjects ----

# A subject has a `name`, and the `parameters` of the function that `callee(scope)` gives.
new_subject <- function(name, fn, callee = \(scope) fn, ...) {
  list(name = name, parameters = as.list(formals(args(fn))), callee = callee, ...)
}

exported_subjects <- function() {
  functions <- mget(sort(getNamespaceExports("ggmlR")), asNamespace("ggmlR"), inherits = TRUE)
  functions <- Filter(is.function, functions)
  Map(new_subject, names(functions), functions)
}

# They are reached through their generics, so the first argument keeps its class.
s3_subjects <- function() {
  table <- getNamespaceInfo("ggmlR", "S3methods")
  members <- c(Ops = "+", Math = "round", Summary = "sum")
  Map(table[, 1L], table[, 2L], f = function(generic, class) {
    name <- paste0(generic, ".", class)
    callee <- match.fun(if (generic %in% names(members)) members[[generic]] else generic)
    method <- asNamespace("ggmlR")[[name]] %||% asNamespace("ggmlR")$multiply_matrices
    new_subject(name, method, \(scope) callee, class = class)
  })
}

# The function that an export gave, or those in its fields. A callback's are not the user's to call.
method_subjects <- function(maker, result) {
  made <- function(suffix, fn, callee) {
    new_subject(paste0(maker$name, "()", suffix), fn, callee, maker = maker)
  }
  if (is.function(result)) {
    return(list(made("", result, \(scope) scope$self)))
  }
  fields <- if (is.list(result) || is.environment(result)) sort(names(result))
  fields <- Filter(\(field) is.function(result[[field]]), fields[!grepl("^on_|^[.]", fields)])
  lapply(fields, \(field) made(paste0("$", field), result[[field]], \(scope) scope$self[[field]]))
}

is_empty <- function(expression) identical(expression, quote(expr = )) # nolint

# Gives a function that makes a new valid call: its `callee`, its `arguments` and its object.
call_maker <- function(subject) {
  table <- list(class = subject$class)
  if (!is.null(subject$maker)) table$self <- as.call(list(\() run(call_maker(subject$maker)())))
  for (row in valid_calls) {
    if (grepl(row$pattern, subject$name, perl = TRUE)) table[names(row$values)] <- row$values
  }
  names <- intersect(names(subject$parameters), names(table))
  # A name such as `c` or `values` must go on finding the function.
  shared <- Filter(\(name) !exists(name, mode = "function"), setdiff(names(table), "..."))
  function() {
    set.seed(1)
    scope <- new.env(parent = globalenv())
    scope$class <- subject$class
    for (name in shared) do.call(delayedAssign, list(name, table[[name]], scope, scope))
    value <- \(name) if (name %in% shared) scope[[name]] else eval(table[[name]], scope)
    spliced <- \(name) if (name == "...") value(name) else stats::setNames(list(value(name)), name)
    arguments <- as.list(do.call(c, lapply(names, spliced)))
    list(callee = subject$callee(scope), arguments = arguments, self = scope$self)
  }
}

run <- function(call) {
  set.seed(2)
  do.call(call$callee, call$arguments, quote = FALSE)
}

# ---- Bad values ----

bad_values <- alist(
  string = "text", digits = "1", blank = "", list = list("text"), `function` = \(...) NULL,
  environment = new.env(), factor = factor(7), complex = 1i, raw = as.raw(1), formula = y ~ x,
  true = TRUE, `NA` = NA, NA_integer = NA_integer_, NA_real = NA_real_, NA_string = NA_character_,
  `NaN` = NaN, `Inf` = Inf, `-Inf` = -Inf, `NULL` = NULL, empty = numeric(),
  no_strings = character(), empty_list = list(), negative = -3, zero = 0, fraction = 0.5,
  `2^31` = 2^31, `1e15` = 1e15, `1e300` = 1e300,
  # Objects of another kind
  ag_tensor = ag_tensor(1), ag_buffer = ag_buffer(1, 1), context = ggml_init(),
  tensor = ggml_new_f32(ggml_init(), 1), pointer = methods::new("externalptr"), model = keras(),
  optimizer = optimizer_sgd(list())
)

object_of <- function(x) .Call(ggmlR:::ffi_unwrap, x)

# What was computed in a recording has no value after it.
leaked_tensor <- function() {
  leaked <- NULL
  ggmlR:::with_place("f32", ag_capture(\(x) (leaked <<- x + 1) + 1)(x = values(4, 3)))
  leaked
}

free_object <- function(object) {
  if (object$kind %in% c("tensor", "graph")) object <- object$owner
  if (object$kind == "context") ggml_free(ggmlR:::handle_of(object))
  object$is_freed <- TRUE
}

with_first <- function(x, value) if (is.numeric(x) && length(x) > 1L) replace(x, 1L, value)

# These are made from the good value, and give NULL where they do not apply.
spoilers <- list(
  two = \(x) if (length(x) == 1L && is.vector(x)) c(x, x),
  with_NA = \(x) with_first(x, NA),
  with_fraction = \(x) with_first(x, x[1L] + 0.5),
  with_negative = \(x) with_first(x, -3),
  with_1e15 = \(x) with_first(x, 1e15),
  as_strings = \(x) with_first(x, "1"),
  deserialized = \(x) if (!is.atomic(x) && !is.function(x) || is.object(x)) {
    unserialize(serialize(x, NULL))
  },
  freed = function(x) {
    switch(class(x)[1L],
      ag_tensor = leaked_tensor(),
      ag_buffer = after(x, ag_buffer_free(x)),
      gguf = after(x, gguf_free(x)),
      ggml_sequential_model = if (x$compiled) {
        after(ggml_trainer(x)$snapshot(), ggml_snapshot_free(it))
      },
      externalptr = if (object_of(x)$kind != "device") after(x, free_object(object_of(x)))
    )
  }
)

# The labels of the cases for an argument.
cases_for <- function(subject, argument, good) {
  applies <- \(label) if (label == "freed") is_freeable(good) else !is.null(spoilers[[label]](good))
  spoiled <- Filter(applies, names(spoilers))
  if (!is.null(subject$class) && argument == names(subject$parameters)[1L]) {
    return(intersect(spoiled, c("deserialized", "freed")))
  }
  is_required <- argument %in% names(subject$parameters) && is_empty(subject$parameters[[argument]])
  own_kind <- c(class(good), object_of(good)$kind)
  c(setdiff(names(bad_values), intersect(own_kind, handle_kinds)), spoiled, if (is_required) "missing")
}

handle_kinds <- c("ag_tensor", "ag_buffer", "context", "tensor")

is_freeable <- function(x) {
  inherits(x, c("ag_tensor", "ag_buffer", "gguf")) ||
    (inherits(x, "ggml_sequential_model") && x$compiled) ||
    isTRUE(object_of(x)$kind != "device")
}

# ---- Judging ----

# What a refused call must leave as it was.
state_around <- function(call) {
  modes <- ggmlR:::modes()
  # Closures made here would bring in every value of the table.
  skip_scopes <- \(x) if (is.environment(x) && identical(parent.env(x), globalenv())) ""
  list(
    modes = modes, threads = ggml_get_n_threads(), tape = .Call(ggmlR:::ffi_tape_items)$op,
    files = list.files(all.files = TRUE),
    arguments = serialize(call[c("arguments", "self")], NULL, xdr = FALSE, refhook = NULL)
  )
}

# A result as plain data. An op's node is computed, since that is when its arguments are used.
observed <- function(result) {
  node <- object_of(result)
  if (identical(node$kind, "tensor")) {
    if (node$count > 1e6) {
      return(NULL)
    }
    ctx <- ggml_init()
    ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, result))
    ggml_backend_tensor_get_data(result)
  } else if (inherits(result, "ag_tensor")) {
    as.matrix(result)
  } else if (is.numeric(result)) {
    result
  }
}

mentions <- function(message, name) {
  name <- gsub(".", "[.]", name, fixed = TRUE)
  # These are also words.
  follows <- if (name %in% c("a", "as", "to", "on", "from")) "(?= must| is| and| has|[,:)`']|$)"
  grepl(paste0("(?<![\\w.])", name, "(?!\\w)", follows), message, perl = TRUE)
}

# NULL if the error is a proper refusal of `argument`. If it fits no other argument, either may be
# the one to blame.
fault_in_refusal <- function(error, argument, label, others) {
  message <- conditionMessage(error)
  if (label == "missing" && grepl(sprintf("argument \"%s\" is missing", argument), message)) {
    return(NULL)
  }
  if (!inherits(error, "ggmlR_error")) {
    return("unclassed")
  }
  names <- c(argument, if (inherits(error, "ggmlR_error_shape")) others)
  if (!any(vapply(names, mentions, NA, message = message))) "unnamed"
}

attempt <- function(expr) {
  setTimeLimit(cpu = 20, transient = TRUE)
  tryCatch(list(value = suppressWarnings(suppressMessages(expr))), error = \(e) list(error = e))
}

# ---- The sweep ----

sweep_subject <- function(subject, choose, note, reset) {
  make <- call_maker(subject)
  fresh <- function() {
    reset()
    suppressMessages(make())
  }
  note(subject$name, "", "valid")
  valid <- attempt({
    call <- fresh()
    result <- run(call)
    observed(result)
  })
  if (!is.null(valid$error)) {
    return(list(rows = list(c(subject$name, "", "", "no valid call", conditionMessage(valid$error)))))
  }
  call <- fresh()
  defaults <- subject$parameters[setdiff(names(subject$parameters), c(names(call$arguments), "..."))]
  goods <- call$arguments
  for (name in names(Filter(Negate(is_empty), defaults))) {
    goods[name] <- list(eval(defaults[[name]], goods))
  }
  rows <- list()
  for (argument in setdiff(names(goods), "")) {
    kind <- kind_of(goods[[argument]])
    for (label in choose(cases_for(subject, argument, goods[[argument]]))) {
      if (is_listed(not_tried, subject$name, argument, label)) next
      note(subject$name, argument, label)
      bad <- call
      bad$arguments[argument] <- if (label %in% names(bad_values)) {
        list(eval(bad_values[[label]], globalenv()))
      } else if (label == "freed") {
        list(spoilers$freed(suppressMessages(make())$arguments[[argument]]))
      } else if (label != "missing") {
        list(spoilers[[label]](call$arguments[[argument]] %||% goods[[argument]]))
      }
      if (label == "freed") bad <- replace(fresh(), "arguments", list(bad$arguments))
      others <- call
      others$arguments[argument] <- NULL
      before <- state_around(others)
      outcome <- attempt(run(bad))
      is_kept <- FALSE
      if (is.null(outcome$error)) {
        outcome <- attempt(observed(outcome$value))
        verdict <- if (!may_accept(subject, argument, label, kind)) {
          "accepted"
        } else if (!is.null(outcome$error)) {
          if (!inherits(outcome$error, "ggmlR_error")) "unclassed later"
        } else if (label == "deserialized" && !identical(outcome$value, valid$value)) {
          "differs"
        }
        verdict <- verdict %||% "ok accepted"
      } else {
        changed <- names(before)[!mapply(identical, before, state_around(others))]
        is_kept <- length(changed) == 0L
        verdict <- fault_in_refusal(outcome$error, argument, label, names(goods)) %||%
          if (is_kept) "ok refused" else paste("changed", changed[1L])
        if (verdict == "unnamed" && is_worded_by_spec(outcome$error)) verdict <- "ok refused"
      }
      detail <- if (is.null(outcome$error)) kind else conditionMessage(outcome$error)
      rows[[length(rows) + 1L]] <- c(subject$name, argument, label, verdict, detail)
      if (!is_kept) call <- fresh()
    }
  }
  list(rows = rows, result = result)
}

`%||%` <- function(x, fallback) if (is.null(x)) fallback else x

# Gives a row for each call. `count` cases are drawn for each argument, and `log` names the last.
sweep <- function(pattern, device, fast, count, log) {
  compiler::enableJIT(0)
  mem.maxVSize(1024)
  connection <- file(log, "w")
  on.exit(close(connection))
  note <- function(...) {
    writeLines(paste(...), connection)
    flush(connection)
  }
  reset <- function() {
    ag_graph_mode(FALSE, check = FALSE)
    ag_matmul_precision("default")
    ag_dtype("f32")
    ag_device(device, fast)
    ggml_set_n_threads(2)
    unlink(list.files())
  }
  set.seed(3)
  draws <- stats::runif(1e5)
  drawn <- 0
  choose <- function(labels) {
    drawn <<- (drawn + 50) %% 99900
    utils::head(labels[order(draws[drawn + seq_along(labels)])], count)
  }
  subjects <- c(exported_subjects(), s3_subjects())
  subjects <- Filter(\(subject) grepl(pattern, subject$name, perl = TRUE), subjects)
  subjects <- Filter(\(subject) !subject$name %in% only_refuse, subjects)
  rows <- list()
  for (subject in subjects) {
    started <- proc.time()[[1]]
    swept <- sweep_subject(subject, choose, note, reset)
    rows <- c(rows, list(swept$rows))
    if (is.null(subject$class) && !grepl(gives_no_new_object, subject$name)) {
      for (method in method_subjects(subject, swept$result)) {
        rows <- c(rows, list(sweep_subject(method, choose, note, reset)$rows))
      }
    }
    note("TIME", subject$name, proc.time()[[1]] - started)
  }
  table <- as.data.frame(do.call(rbind, do.call(c, rows)))
  stats::setNames(table, c("subject", "argument", "value", "verdict", "detail"))
}
