# Rules for lapply() and its kin.

elements_of <- function(x) if (is_traced(x)) moving_rule("as.list")(x) else x

# It calls the user's code, whose own calls errors should show.
users_function <- function(f) {
  f <- function_for(f)
  \(...) in_definition(FALSE, f(...))
}

simplified <- function(results, simplify) {
  if (isFALSE(constant(simplify)) || length(results) == 0L) {
    return(results)
  }
  simplify_in_r <- \(x) simplify2array(x, higher = identical(simplify, "array"))
  if (has_traced(results)) {
    rearranged(\(data) simplify_in_r(data[[1L]]), list(results))
  } else {
    simplify_in_r(results)
  }
}

# nolint start: object_name_linter.
sapply_rule <- function(X, FUN, ..., simplify = TRUE, USE.NAMES = TRUE) {
  f <- users_function(FUN)
  list(...)
  if (isFALSE(simplify) || !is_numbers(X) || count_of(X) <= 2 * few_turns) {
    return(
      simplified(sapply(elements_of(X), f, ..., simplify = FALSE, USE.NAMES = USE.NAMES), simplify)
    )
  }
  each <- as_rule(\(i) f(subset_of("[[", X, list(i)), ...))
  defined_rule("sapply_in_a_loop")(
    each, count_of(X), attributes_of(X)$names, simplify, as_rule(simplified)
  )
}

vapply_rule <- function(X, FUN, FUN.VALUE, ..., USE.NAMES = TRUE) {
  f <- users_function(FUN)
  template <- example_of(FUN.VALUE)
  checked <- function(...) {
    value <- usable(f(...))
    vapply(1L, \(i) example_of(value), template) # R's own check of its length and type
    if (is_numbers(value)) {
      converted(
        value, typeof(template),
        shape_attributes(template) %||% if (USE.NAMES && length(template) > 1L) {
          attributes_of(value)["names"][!is.null(attributes_of(value)$names)]
        }
      )
    } else {
      value
    }
  }
  if (count_of(X) == 0) {
    return(vapply(X, identity, template))
  }
  if (!USE.NAMES) X <- if (is_traced(X)) with_attributes(X, NULL) else unname(X)
  sapply_rule(
    X, as_rule(checked), ..., simplify = if (is.null(dim(template))) TRUE else "array",
    USE.NAMES = USE.NAMES
  )
}

mapply_rule <- function(FUN, ..., MoreArgs = NULL, SIMPLIFY = TRUE, USE.NAMES = TRUE) {
  settings <- list(MoreArgs = MoreArgs, SIMPLIFY = FALSE, USE.NAMES = USE.NAMES)
  simplified(
    do.call(mapply, c(users_function(FUN), lapply(list(...), elements_of), settings)), SIMPLIFY
  )
}

# R's own apply() hands out the slices' positions, and later arranges the results.
apply_rule <- function(X, MARGIN, FUN, ..., simplify = TRUE) {
  f <- users_function(FUN)
  list(...)
  if (is.list(X) && has_traced(X)) X <- as_matrix_rule(X)
  over_example <- function(results) {
    taken <- 0L
    apply(example_of(X), MARGIN, \(slice) results[[taken <<- taken + 1L]], simplify = simplify)
  }
  results <- list()
  keep <- \(slice) is.null(results[length(results) + 1L] <<- list(slice))
  apply(
    if (is_traced(X)) `attributes<-`(seq_len(X$length), X$attributes) else X, constant(MARGIN), keep
  )
  together <- if (is_traced(X) && length(results) > 2L && simplify) {
    applied_together(X, results, \(slice) f(slice, ...))
  }
  if (!is.null(together)) {
    each <- together$form
    numbered <- function(data) {
      over_example(
        lapply(
          seq_along(results),
          function(i) {
            `attributes<-`(data[[1L]][(i - 1L) * length(each) + seq_along(each)], attributes(each))
          }
        )
      )
    }
    return(rearranged(numbered, list(together$all)))
  }
  if (is_traced(X)) results <- lapply(results, \(at) rearranged(\(data) at, list(X)))
  results <- lapply(results, f, ...)
  if (has_traced(results)) {
    rearranged(\(data) over_example(data[[1L]]), list(results))
  } else {
    over_example(results)
  }
}
# nolint end

# `f` on all the `slices` of `x` as instances of one map, or NULL if it cannot be.
applied_together <- function(x, slices, f) {
  in_order <- rearranged(\(data) unlist(slices, use.names = FALSE), list(x))
  tryCatch(ggmlR_error_compile = \(error) NULL,
    over_instances(length(slices), function(split, join) {
    value <- f(split(in_order, attributes(slices[[1L]])))
    if (!can_carry(value)) stop_compile(no_rule_problem)
    list(form = example_of(value), all = join(value))
  }))
}

applying_rules <- function() {
  lapply(FUN = noting_call, list(
    lapply = function(X, FUN, ...) {
      lapply(elements_of(X), users_function(FUN), ...)
    }, # nolint: object_name_linter.
    sapply = sapply_rule, vapply = vapply_rule, mapply = mapply_rule, apply = apply_rule,
    Map = \(f, ...) mapply_rule(f, ..., SIMPLIFY = FALSE),
    do.call = \(what, args, ...) do.call(function_for(what), as.list(elements_of(args))),
    match.fun = \(FUN, ...) as_rule(users_function(FUN)) # nolint: object_name_linter.
  ))
}
