# A saved function takes its environment along, but no global variable. So files hold those apart.

# The names in code, but for the fields after a `$`.
names_read <- function(code) {
  if (is.call(code) && identical(code[[1L]], quote(`$`))) {
    return(c("$", names_read(code[[2L]])))
  }
  if (is.call(code) || is.pairlist(code)) {
    return(unlist(lapply(code, names_read), use.names = FALSE))
  }
  if (is.name(code)) as.character(code)
}

# The names that `f` may find outside itself. One that a line of its body assigns first is its own,
# and so does not bring the user's data of that name into a file.
outer_names <- function(f) {
  is_call_to <- \(code, name) is.call(code) && identical(code[[1L]], as.name(name))
  own <- c("", "...", names(formals(f)))
  found <- setdiff(names_read(formals(f)), own)
  for (line in if (is_call_to(body(f), "{")) as.list(body(f))[-1L] else list(body(f))) {
    assigns <- is_call_to(line, "<-") && is.name(line[[2L]])
    found <- union(found, setdiff(names_read(if (assigns) line[[3L]] else line), own))
    if (assigns) own <- c(own, as.character(line[[2L]]))
  }
  found
}

# The variables of the global environment that some functions use, at any depth.
globals_used <- function(x, found = new.env(parent = emptyenv()),
                         seen = utils::hashtab("address")) {
  if (is.list(x)) lapply(unclass(x), globals_used, found, seen)
  is_users <- is.function(x) && !is.primitive(x) && identical(topenv(environment(x)), globalenv())
  if (is_users && is.null(utils::gethash(seen, x))) {
    utils::sethash(seen, x, TRUE)
    for (name in outer_names(x)) {
      home <- environment(x)
      while (!identical(home, globalenv()) && !exists(name, home, inherits = FALSE)) {
        home <- parent.env(home)
      }
      value <- tryCatch(get0(name, home, inherits = FALSE), error = \(error) NULL)
      is_wanted <- !is.null(value) && !inherits(value, "ggml_agent")
      if (is_wanted && identical(home, globalenv())) found[[name]] <- value
      if (is_wanted) globals_used(value, found, seen)
    }
  }
  as.list(found)
}

# `x`, whose functions find those `globals`. It must be a copy, since their environments change.
with_globals <- function(x, globals) {
  if (length(globals) == 0L) {
    return(x)
  }
  home <- new.env(parent = globalenv())
  rehome <- function(x) {
    if (is.list(x)) {
      return(`attributes<-`(lapply(unclass(x), rehome), attributes(x)))
    }
    if (!is.function(x) || is.primitive(x) || !identical(topenv(environment(x)), globalenv())) {
      return(x)
    }
    if (identical(last <- environment(x), globalenv())) {
      return(`environment<-`(x, home))
    }
    while (!identical(parent.env(last), globalenv())) last <- parent.env(last)
    if (!identical(last, home)) parent.env(last) <- home
    x
  }
  list2env(rehome(globals), home)
  rehome(x)
}
