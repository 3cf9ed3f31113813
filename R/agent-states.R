# States. The compiler holds one as its *fields*: the vectors in it, in a flat list.

is_state_data <- function(x) {
  if (is_branching(x)) {
    has_all_names(x) && !anyDuplicated(names(x)) && all(vapply(x, is_state_data, NA))
  } else {
    is_numeric_data(x) && !is.object(x) && length(x) > 0L
  }
}

# For each field, the names that lead to it.
field_paths <- function(state, path = character()) {
  if (!is.list(state)) {
    return(list(path))
  }
  do.call(c, lapply(names(state), \(name) field_paths(state[[name]], c(path, name))))
}

# Ordinary R for the compiler, which takes states like `example` apart and puts them together.
state_form <- function(example) {
  paths <- field_paths(example)
  fields_of <- \(state) lapply(paths, \(path) if (length(path) == 0L) state else state[[path]])
  likes <- fields_of(example)
  list(
    likes = likes, fields_of = fields_of,
    state_of = function(fields) {
      state <- example
      for (i in as.list(seq_along(paths))) {
        field <- as.vector(fields[[i]], typeof(likes[[i]]))
        dim(field) <- dim(likes[[i]])
        if (is.null(dim(field))) names(field) <- names(likes[[i]])
        if (!is.null(dim(field))) dimnames(field) <- dimnames(likes[[i]])
        if (is.list(example)) state[[paths[[i]]]] <- field else state <- field
      }
      state
    }
  )
}

# `state` with its fields, and their named elements, in the order of `example`; NULL if it has
# others.
conformed <- function(state, example) {
  if (is.list(example)) {
    if (!is.list(state) || length(state) != length(example)) {
      return(NULL)
    }
    parts <- Map(conformed, as.list(state)[names(example)], example)
    return(if (all(lengths(parts) > 0L)) parts)
  }
  conformed_field(state, example)
}

conformed_field <- function(state, example) {
  is_fit <- is_numeric_data(state) && length(state) == length(example) &&
    (is.null(dim(state)) || is.null(dim(example)) || identical(dim(state), dim(example)))
  if (is_fit && length(state) > 1L && has_all_names(example) && has_all_names(state)) {
    return(if (setequal(names(state), names(example))) state[names(example)])
  }
  if (is_fit) state
}

# The names of a state's numbers, as columns of a data frame.
state_columns <- function(example) {
  is_plain <- !is.list(example) && !has_all_names(example)
  make.unique(names(unlist(if (is_plain) list(state = unname(example)) else example)))
}

# The states in the columns of a matrix, as a list.
states_from <- function(example, numbers) {
  likes <- list_leaves(example)
  field <- rep(seq_along(likes), lengths(likes))
  # A field that began as an integer may have come to hold more.
  likes <- Map(likes, split(numbers, field), f = function(like, values) {
    if (isTRUE(all(as.vector(values, typeof(like)) == values))) like else like + 0
  })
  form <- state_form(with_leaves(example, likes))
  lapply(seq_len(ncol(numbers)), \(i) form$state_of(split(numbers[, i], field)))
}

value_text <- function(x) {
  text <- deparse1(x, control = c("niceNames", "showAttributes"))
  if (nchar(text) > 300L) paste(substr(text, 1L, 300L), "...") else text
}

stop_step <- function(problem, state, action) {
  text <- "%s, for the state %s and the action %s"
  stop_engine(sprintf(text, problem, value_text(state), value_text(action)), "environment")
}

# What `step` gave, whole and in order. Without an `example` the state may be anything.
whole_outcome <- function(result, example, state, action) {
  refuse <- \(...) stop_step(paste("step", sprintf(...)), state, action)
  fields <- names(result)
  is_known <- all(fields %in% c("state", "reward", "done")) && !anyDuplicated(fields)
  if (!is.list(result) || !all(c("state", "reward") %in% fields) || !is_known) {
    given <- if (is.list(result)) sprintf("a list of {%s}", toString(fields)) else describe(result)
    refuse("must give list(state = , reward = , done = ), but gave %s", given)
  }
  done <- result[["done"]] %||% FALSE
  if (!is_numeric_data(result$reward) || !isTRUE(is.finite(result$reward))) {
    refuse("gave a reward that is not one finite number: %s", value_text(result$reward))
  }
  if (!is_numeric_data(done) || !isTRUE(done %in% 0:1)) {
    refuse("gave a done that is neither TRUE nor FALSE: %s", value_text(done))
  }
  if (!is.null(example)) {
    shown <- value_text(result$state)
    result$state <- conformed(result$state, example) %||%
      refuse("gave a state with other fields or shapes than reset's: %s", shown)
    if (anyNA(unlist(result$state))) refuse("gave a state with NA: %s", shown)
  }
  list(state = result$state, reward = as.double(result$reward), done = done == 1)
}
