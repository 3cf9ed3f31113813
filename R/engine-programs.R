# What the package's own code needs while a recording, a loop or a branch is being built.

is_recording <- function() .Call(ffi_is_building)

# The depth of R's stack when the outermost builder opened.
outermost <- list2env(list(depth = 0L))

# Has the recording in progress guard all that is read through `x` from now on, and gives `x`. It is
# for a user's function or object that the package holds where no probe reaches: see src/r/probes.c.
watch <- function(x) {
  if (!is_recording()) {
    return(x)
  }
  .Call(ffi_watch, x, as.list(sys.frames())[-seq_len(outermost$depth)])
}

# A field's value, without a guard on it.
peek <- function(object, field) .Call(ffi_peek, object, field)

# A tensor that has a field's numbers in each run. `uses` has the words of src/r/glue.h's FieldUse.
field_tensor <- function(object, field, uses = character(), rows = 1, members = 1) {
  .Call(ffi_field_variable, object, field, uses, as.double(c(rows, members)))
}

after_each_run <- function(f, object) .Call(ffi_after_each_run, as.call(list(f, object)))

# Stops where the tensor `is_bad` is not 0: at once, or when the program that is recorded runs.
stop_where <- function(is_bad, caller, message) {
  if (is_recording()) {
    .Call(ffi_stop_where, is_bad, message)
  } else if (any(as.double(is_bad) != 0)) {
    stop_engine(message, "argument")
  }
}

# Evaluates `expr`, which must leave R's generator alone, since that is not part of the program.
without_draws <- function(expr, who, problem = "so every run would get the same ones") {
  seed <- globalenv()$.Random.seed
  force(expr)
  if (!identical(seed, globalenv()$.Random.seed)) {
    text <- "%s draws random numbers outside the graph, %s; use key = ag_key(), or pass them in"
    stop_engine(sprintf(text, who, problem), "capture")
  }
  expr
}

# `assigned` says, for each variable or field that `who` has assigned to, what that means. The
# messages of src/r/probes.c's concern_of() are here. Gives whether it has warned.
report_assignments <- function(assigned, who, warns = TRUE) {
  of_kind <- \(kind) unique(names(assigned)[unlist(assigned) == kind])
  if (length(rebound <- of_kind("tensor")) > 0L) {
    stop_engine(sprintf(paste(
      "%s assigns a new tensor to %s, which happens outside the graph and so only once; write to",
      "the tensor instead, as in %s$data <- value"
    ), who, toString(rebound), rebound[1L]), "capture")
  }
  if (length(of_kind("setting")) > 0L) stop_changed_setting()
  warns <- warns && length(names <- of_kind("assigned")) > 0L
  if (warns) {
    warn_of("assigned", paste(
      "%s assigns to %s, which happens only once, while it is recorded; give the value as a",
      "result, or keep it in a tensor's $data"
    ), who, toString(names))
  }
  warns
}

stop_changed_setting <- function() {
  stop_engine(paste(
    "fn changes a setting after using it, such as a layer's mode with ag_train() or ag_eval().",
    "That happens outside the graph, so a replay would not repeat it; change it between calls"
  ), "capture")
}

# The engine asks for these two about a function that is recorded.
code_of <- function(f, unused) as.call(c(quote(list), as.list(formals(f)), body(f)))

names_in_code <- function(f, unused) unique(all.names(code_of(f)))

# ---- Loops and branches ----

# `body(carries, sequences, turn)` gives the next carries and then what to keep, as one list of
# tensors; or NULL, to give up. src/r/loop.c has the other arguments.
run_body_of_loop <- function(body, caller, turns = 1, reverse = FALSE, condition = NULL,
                             carries = list(), members = double(), sequences = list(),
                             wants_turn = FALSE, watched = NULL, ends_early = FALSE) {
  if (!is_recording()) outermost$depth <- sys.nframe()
  settings <- list(
    turns, reverse, condition, carries, members, sequences, wants_turn, watched, ends_early
  )
  built <- .Call(ffi_loop, body, settings, environment())
  if (!is.null(built[[2L]])) report_assignments(built[[2L]], paste("the code in", caller))
  built[[1L]]
}

# A loop over lists of tensors. `step(carries, sequences, turn)` gives `list(carries, kept)`, and so
# does this: the last carries, and what was kept of all turns, side by side.
looped <- function(step, carries, sequences, turns, ..., name = "loop") {
  members <- vapply(carries, members_of, 0)
  kept_names <- NULL
  body <- function(carries, sequences, turn) {
    value <- step(carries, sequences, turn)
    kept_names <<- names(value[[2L]])
    # A carry that gains members needs them from the first turn on, so the loop starts again.
    needed <- pmax(members, vapply(value[[1L]], members_of, 0))
    is_settled <- all(needed == members | members > 1)
    members <<- needed
    if (is_settled) unname(c(list(), value[[1L]], value[[2L]]))
  }
  repeat {
    results <- run_body_of_loop(body, name, turns,
      carries = carries, members = members, sequences = sequences, ...
    )
    if (!is.null(results)) break
  }
  is_carry <- seq_along(results) <= length(carries)
  list(
    carries = stats::setNames(results[is_carry], names(carries)),
    kept = stats::setNames(results[!is_carry], kept_names)
  )
}

# As ifelse() for one condition, which like the rest may be a tensor.
picked <- function(condition, yes, no) {
  if (is_tensor(condition)) ag_where(condition, yes, no) else if (condition) yes else no
}
