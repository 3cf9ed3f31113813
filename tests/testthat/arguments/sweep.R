# Makes the calls, and gives a verdict on each: "refused", "accepted", or the kind of fault. What a
# refusal changes is a fault of its own.

# What a user can see of an object. Caches, and weights that are drawn on first use, are left out.
state_of <- function(x) {
  object <- object_of(x)
  if (!is.null(object)) {
    data <- if (!is.null(object$store) && object$is_dense) ggml_backend_tensor_get_data(x)
    fields <- c("is_freed", "name", "marks", "no_alloc", "threads", "values")
    lists <- c("tensors", "graphs", "roots")
    list(data[data != 0], lapply(fields, \(name) object[[name]]), lengths(as.list(object)[lists]))
  } else if (inherits(x, c("ag_tensor", "ag_buffer"))) {
    if (inherits(x, "ag_buffer")) ag_buffer_read(x) else list(x$data, ag_grad(x), x$requires_grad)
  } else if (inherits(x, "ggml_trainer")) {
    state_of(environment(x$step)$learner$optimizer)
  } else if (inherits(x, "ag_captured")) {
    state_of(mget(c("params", "optimizer", "max_grad_norm"), environment(x)))
  } else if (is.list(x) || is.environment(x) && !isNamespace(x)) {
    fields <- if (is.list(x)) unclass(x) else as.list.environment(x, sorted = TRUE)
    lapply(fields[!(names(fields) %||% "") %in% c("compilation", "ptr")], state_of)
  } else if (!is.function(x)) {
    x
  }
}

# What a refused call must leave as it was.
state_around <- function(call) {
  list(
    arguments = state_of(call[c("arguments", "self")]), tape = .Call(ggmlR:::ffi_tape_items)$op,
    modes = replace(ggmlR:::modes(), "writes", NULL), threads = ggml_get_n_threads(),
    files = list.files(all.files = TRUE)
  )
}

# A result's numbers. An op's node is computed, since that is when its arguments are used.
observed <- function(result) {
  node <- object_of(result)
  if (identical(node$kind, "tensor") && node$count < 1e6) {
    ctx <- ggml_init()
    ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, result))
    ggml_backend_tensor_get_data(result)
  } else if (inherits(result, "ag_tensor") || is.numeric(result)) {
    as.double(result)
  }
}

attempt <- function(expr) {
  setTimeLimit(cpu = 20, transient = TRUE)
  tryCatch(list(value = suppressWarnings(expr)), error = \(error) list(error = error))
}

mentions <- function(name, message) {
  is_word <- name %in% c("a", "as", "to", "on", "from")
  follows <- if (is_word) "(?= must| is| and| has|[,:)`']|$)" else "(?!\\w)"
  grepl(paste0("(?<![\\w.])", sub("(..)s$", "\\1s?", name), follows), message, perl = TRUE)
}

# Where shapes do not fit each other, any of the `arguments` may be the one to name. In a list,
# it is the bad element.
judge_refusal <- function(error, case, arguments) {
  message <- conditionMessage(error)
  if (!inherits(error, "ggmlR_error")) {
    return(if (case$label == "missing" && grepl("is missing", message)) "refused" else "unclassed")
  }
  names <- if (inherits(error, "ggmlR_error_shape")) arguments else case$argument
  is_in_list <- is.vector(case$good, "list") && grepl("^(with_|list|frame)|model", case$label)
  is_named <- any(vapply(names, mentions, NA, message)) || grepl(clear_without_name, message)
  if (is_named || is_in_list) "refused" else "unnamed"
}

# `seen` is the attempt to observe the result, and `expected` what the valid call gave.
judge_result <- function(seen, case, expected) {
  if (!may_accept(case)) {
    "wrongly accepted"
  } else if (!is.null(seen$error)) {
    if (inherits(seen$error, "ggmlR_error")) "accepted" else "unclassed"
  } else if (case$label %in% names(equivalents) && !is_listed(case, may_differ)) {
    # A tensor that is read back is on the CPU, which rounds unlike a GPU.
    if (isTRUE(all.equal(seen$value, expected, 1e-5))) "accepted" else "wrong result"
  } else {
    "accepted"
  }
}

# Gives the `rows` of verdicts, and the `result` of the valid call.
sweep_subject <- function(subject, choose, note, reset) {
  make <- call_maker(subject)
  fresh <- function() {
    reset()
    make()
  }
  note(subject$name)
  valid <- attempt(observed(result <- run(fresh())))
  if (!is.null(valid$error)) {
    return(list(rows = list(c(subject$name, "", "", "no valid call", valid$error$message))))
  }
  rows <- list(c(subject$name, "", "", "accepted", ""))
  call <- fresh()
  goods <- good_values(subject, call)
  before <- state_around(call)
  for (argument in names(goods)) {
    good <- goods[[argument]]
    for (label in choose(labels_for(subject, argument, good))) {
      case <- list(subject = subject, argument = argument, label = label, good = good)
      if (is_listed(case, not_tried)) next
      note(sprintf("%s with %s = <%s>", subject$name, argument, label))
      bad <- spoiled(call, argument, label, good, make)
      if (label == "freed") before <- state_around(call) # making it may have used the tape
      outcome <- attempt(run(bad))
      if (is.null(outcome$error)) {
        outcome <- attempt(observed(outcome$value))
        verdict <- judge_result(outcome, case, valid$value)
      } else {
        changed <- names(before)[!mapply(identical, before, state_around(call))]
        verdict <- judge_refusal(outcome$error, case, names(goods))
        if (length(changed) > 0L) verdict <- paste("changed", changed[1L])
      }
      detail <- outcome$error$message %||% ""
      rows[[length(rows) + 1L]] <- c(subject$name, argument, label, verdict, detail)
      if (verdict != "refused") before <- state_around(call <- fresh())
    }
  }
  list(rows = rows, result = result)
}

# A row for each call of the subjects that match `pattern`. `count` values are drawn for each
# argument. The last line of the file `log` is the call that is running.
sweep <- function(pattern, device, fast, count, log) {
  compiler::enableJIT(0) # most code here runs too seldom to repay it
  mem.maxVSize(1024)
  grDevices::pdf(NULL)
  connection <- file(log, "w")
  on.exit(close(connection))
  note <- function(text) {
    writeLines(text, connection)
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
  drawn <- 0L
  choose <- function(labels) {
    set.seed(drawn <<- drawn + 1L)
    utils::head(sample(labels), count)
  }
  left_out <- c(only_refuse, same_as_default)
  is_wanted <- \(subject) grepl(pattern, subject$name) && !subject$name %in% left_out
  rows <- lapply(Filter(is_wanted, c(exported_subjects(), s3_subjects())), function(subject) {
    swept <- sweep_subject(subject, choose, note, reset)
    is_maker <- !subject$dispatches && !grepl(give_no_new_kind, subject$name)
    methods <- if (is_maker) method_subjects(subject, swept$result)
    c(swept$rows, do.call(c, lapply(methods, \(x) sweep_subject(x, choose, note, reset)$rows)))
  })
  table <- as.data.frame(do.call(rbind, do.call(c, unname(rows))))
  stats::setNames(table, c("subject", "argument", "label", "verdict", "detail"))
}
