# Names that depend on data, as those of sort(x) and x[i] do.
#
# While tracing, each is a *token*: text that R moves around like any other name, and that says
# where to look the real one up. The program gives those positions as further results.

token_pattern <- "[.]?\001[0-9]+:[0-9]+"

# It stands for no name.
blank_token <- "\0010:0"

# For `pool[at + 1]`. What a loop or a map computes does not outlast it, so there they are blank.
computed_names <- function(pool, at) {
  if (is.null(pool)) {
    return(NULL)
  }
  if (any(vapply(tracing$scopes, \(scope) scope$kind %in% c("attempt", "map"), NA))) {
    return(rep(blank_token, nrow(at)))
  }
  tracing$pools <- c(tracing$pools, list(list(names = pool, at = traced(at, "integer"))))
  sprintf("\001%d:%d", length(tracing$pools), seq_len(nrow(at)))
}

labels_of <- function(x) unlist(attributes_of(x)[c("names", "dimnames")], use.names = FALSE)

has_tokens <- function(x) any(grepl("\001", labels_of(x), fixed = TRUE))

with_known_names <- function(x) {
  if (has_tokens(x)) stop_compile("uses names that depend on a computed value; use positions")
  x
}

# The attributes of `extract(x, indices)`, where `moves` has the positions for the computed axes.
attributes_after <- function(x, indices, extract, moves, axes) {
  is_linear <- is.null(dims_of(x)) || length(indices) == 1L
  sizes <- if (is_linear) count_of(x) else dims_of(x)
  labels <- if (is_linear) list(names(example_of(x))) else attributes_of(x)$dimnames
  sizes[axes] <- vapply(moves, nrow, 0)
  labels[axes] <- Map(computed_names, labels[axes], moves)
  indices[axes] <- lapply(sizes[axes], seq_len)
  example <- if (is_linear) `names<-`(logical(sizes), labels[[1L]]) else array(NA, sizes, labels)
  shape_attributes(extract(example, indices))
}

# The names of `yes` where the traced `condition` holds, and else those of `no`.
merged_names <- function(condition, yes, no) {
  count <- count_of(yes)
  pool <- lapply(list(no, yes), \(x) attributes_of(x)$names %||% rep(blank_token, count))
  offset <- as_integers(operand_of(condition)) %.*% count
  computed_names(unlist(pool), positions_along(count, 1L) %.+% offset)
}

# The attributes `a`, but with blanks for an axis whose names in `b` are others.
with_blanks_where_unlike <- function(a, b) {
  agreed <- \(a, b) if (is.null(b) || identical(a, b)) a else rep(blank_token, length(b))
  if (!is.null(a$names)) a$names <- agreed(a$names, b$names)
  if (!is.null(a$dimnames) && !is.null(b$dimnames)) {
    a$dimnames <- Map(agreed, a$dimnames, b$dimnames)
  }
  a
}

# ---- A program's result ----

# If `value` has tokens or computed attributes, all that finished() needs to put them in.
unfinished <- function(value) {
  parts <- list()
  needs_names <- FALSE
  set_aside <- function(x) {
    parts[[length(parts) + 1L]] <<- x
    structure(length(parts), class = "ggmlR_part")
  }
  value <- with_each_attribute(value, function(x, name) {
    needs_names <<- needs_names || (endsWith(name, "names") && any(grepl("\001", unlist(x))))
    if (is_traced(x)) set_aside(x) else x
  })
  if (!needs_names && length(parts) == 0L) {
    return(value)
  }
  structure(class = "ggmlR_unfinished", list(value = value, parts = parts, pools = tracing$pools))
}

with_each_attribute <- function(x, f) {
  attributes <- attributes_of(x)
  if (is.list(x)) x <- `attributes<-`(lapply(unclass(x), with_each_attribute, f), attributes)
  changed <- Map(f, attributes, names(attributes))
  if (length(changed) == 0L || identical(changed, attributes)) x else with_attributes(x, changed)
}

finished <- function(result) {
  if (!inherits(result, "ggmlR_unfinished")) {
    return(result)
  }
  with_each_attribute(result$value, function(x, name) {
    if (inherits(x, "ggmlR_part")) {
      result$parts[[x]]
    } else if (name == "names") {
      real_names(x, result$pools)
    } else if (name == "dimnames") {
      x <- lapply(x, real_names, result$pools)
      if (!is.null(unlist(x))) x
    } else {
      x
    }
  })
}

real_names <- function(names, pools) {
  look_up <- function(token) {
    place <- as.integer(strsplit(token, "[\001:]")[[1L]][2:3])
    pool <- if (place[1L] > 0L) pools[[place[1L]]]
    name <- if (is.null(pool)) "" else pool$names[pool$at[place[2L]] + 1L]
    if (startsWith(token, ".") && isTRUE(nzchar(name))) paste0(".", name) else name
  }
  had_tokens <- FALSE
  while (any(grepl(token_pattern, names))) {
    found <- regexpr(token_pattern, names)
    regmatches(names, found) <- vapply(regmatches(names, found), look_up, "")
    had_tokens <- TRUE
  }
  if (!had_tokens || any(nzchar(names))) names
}
