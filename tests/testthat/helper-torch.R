# Runs the cases of test-torch-cases.R, and compares them with what tools/torch-cases.py stored.

read_torch_cases <- function() {
  packed <- fixture("torch-cases.safetensors.xz")
  path <- withr::local_tempfile()
  writeBin(memDecompress(readBin(packed, "raw", file.size(packed)), "xz"), path)
  runs <- lapply(safetensors_load(path), function(x) {
    x <- aperm(x)
    sizes <- utils::head(dim(x), -1L)
    lapply(unname(split(x, slice.index(x, length(dim(x))))), array, sizes)
  })
  split(stats::setNames(runs, basename(names(runs))), dirname(names(runs)))
}

# The gradient that each case's result receives.
incoming_gradient <- function(count) rep_len(c(1, -1.25, 1.5, -1.75, 2), count)

as_columns <- function(values) matrix(values, nrow(values))

# The function of named tensors that a case's `call` stands for. A ggml_* graph runs as engine ops
# on the current device, so that it too is seen in double precision.
case_function <- function(call, inputs, scope) {
  if (!"ctx" %in% all.vars(call)) {
    return(\(tensors) eval(call, tensors, scope))
  }
  ctx <- ggml_init()
  leaves <- lapply(inputs, tensor_from, ctx = ctx)
  root <- node_in(eval(call, c(leaves, ctx = ctx), scope))
  nodes <- nodes_needed(list(root))
  function(tensors) {
    run <- new_run(list())
    for (name in names(tensors)) {
      leaf <- node_in(leaves[[name]])
      write_parts(leaf, run, list(tensors[[name]]))
    }
    run_nodes(nodes, run)
    read_value(root, run)
  }
}

# In a case, `layer(x)` makes the layer `x` once, with the numbers of the script's weight(), and
# `model(x, shape, f, ...)` applies to `x` a model whose input goes through `f`.
layer_scope <- function(parent) {
  made <- NULL
  layer <- function(x) {
    if (is.null(made)) {
      made <<- x
      Map(weights(), seq_along(weights()), f = function(weight, i) {
        weight$data <- matrix(sin(i + (seq_along(weight) - 1)^2) / 2, nrow(weight))
      })
    }
    made
  }
  weights <- \() if (!is.null(made)) parameters_of(made)
  as_layer <- function(shape, f, ..., in_sequence = FALSE) {
    input <- if (in_sequence) ggml_model_sequential() else ggml_input(prod(shape))
    output <- f(ggml_layer_reshape(input, shape, if (in_sequence) prod(shape)), ...)
    model <- if (in_sequence) output else ggml_model(input, output)
    ggml_as_layer(suppressMessages(ggml_compile(model, loss = "mse", backend = "cpu")))
  }
  model <- \(x, shape, ...) layer(as_layer(shape, ...))$forward(ag_reshape(x, prod(shape), -1))
  list2env(list(layer = layer, model = model, weights = weights), parent = parent)
}

# For each run, a list of `y` and of the gradient `d_NAME` of each variable and weight. With
# `captures`, the same from a recording follows.
case_outcomes <- function(case, runs, variables, captures) {
  scope <- layer_scope(environment(case))
  f <- case_function(case[[3L]], runs[[1L]], scope)
  tensors <- lapply(runs[[1L]], \(x) state_tensor(as_columns(x)))
  for (tensor in tensors[variables]) tensor$requires_grad <- TRUE
  outcome <- function() {
    with_grad_tape({
      y <- f(tensors)
      y <- joined(lapply(unname(if (is.list(y)) y else list(y)), \(x) flattened(as_tensor(x))), 1L)
      loss <- sum(y * constant_tensor(incoming_gradient(length(y))))
    })
    leaves <- c(tensors[variables], scope$weights())
    gradients <- if (length(leaves) > 0L) ag_gradients(loss, leaves) else list()
    c(list(y = y), stats::setNames(gradients, sprintf("d_%s", names(leaves))))
  }
  ways <- c(eager = outcome, captured = if (captures) ag_capture(outcome, unname(tensors)))
  lapply(runs, function(inputs) {
    for (name in names(inputs)) tensors[[name]]$data <- as_columns(inputs[[name]])
    lapply(ways, \(way) lapply(way(), as.double))
  })
}

differing_names <- function(differences) unlist(lapply(differences, \(each) all.vars(each[[2L]])))

# PyTorch's `numbers`, cut up like `outcome`, after the code of a stated `difference` has run.
expected_outcome <- function(numbers, outcome, inputs, difference) {
  parts <- split(numbers, factor(rep(names(outcome), lengths(outcome)), names(outcome)))
  if (is.null(difference)) {
    return(parts)
  }
  scope <- list2env(c(inputs, parts), parent = environment(difference))
  scope$g <- incoming_gradient(length(parts$y))
  eval(difference[[3L]], scope)
  mget(names(parts), scope)
}

# The error is relative, but for numbers below `least`.
is_near <- function(actual, expected, least) {
  is_close <- abs(actual - expected) <= device_tolerance() * pmax(abs(expected), least)
  ifelse(is.finite(expected), is_close, actual == expected) %in% TRUE |
    (is.na(actual) & is.na(expected))
}

# In f32 a number may be PyTorch's f64 result, rounded, or its f32 result, which overflows sooner.
wrong_positions <- function(actual, doubles, singles, least, keeps_zero_sign) {
  agrees <- function(expected) {
    has_sign <- !(keeps_zero_sign & actual == 0 & expected == 0 & 1 / actual != 1 / expected)
    is_near(actual, expected, least) & has_sign %in% c(TRUE, NA)
  }
  if (is_double_precision()) {
    return(which(!agrees(doubles)))
  }
  which(!agrees(ifelse(abs(doubles) < 2^128, doubles, doubles * Inf)) & !agrees(singles))
}

number_text <- function(x) sprintf("%.9g", x)

# The inputs of element `at` of a part with `count` elements: one number of each input that is as
# long, or a column of one that has as many.
inputs_text <- function(inputs, at, count) {
  texts <- vapply(inputs, function(x) {
    columns <- as_columns(x)
    is_pointwise <- length(x) == count && length(dim(x)) == 1L
    column <- ceiling(at / count * ncol(columns))
    paste(number_text(if (is_pointwise) x[at] else columns[, column]), collapse = " ")
  }, "")
  toString(paste(names(inputs), "=", texts))
}

# `case` is `name ~ call`. In one that `is_pointwise`, even tiny values must have all their digits,
# and on the CPU zeros their signs.
expect_torch_case <- function(case, stored, differences, captures, is_pointwise = FALSE) {
  name <- as.character(case[[2L]])
  given <- c(stored$variable, stored$constant)
  given <- given[sort(intersect(all.vars(case[[3L]]), names(given)), method = "radix")]
  references <- stored$case[[name]]
  runs <- lapply(seq_along(references) - 1L, \(i) lapply(given, \(x) x[[i %% length(x) + 1L]]))
  variables <- intersect(names(given), names(stored$variable))
  outcomes <- tryCatch(error = conditionMessage, { # the runs have NaN and infinities on purpose
    muffled(c("diverged", "no_gradient", "monitor"), case_outcomes(case, runs, variables, captures))
  })
  if (is.character(outcomes)) {
    return(fail(paste(deparse1(case), "stopped:", outcomes)))
  }
  difference <- Find(\(each) name %in% all.vars(each[[2L]]), differences)
  findings <- character()
  for (run in seq_along(runs)) {
    for (way in names(outcomes[[run]])) {
      found <- outcome_findings(
        outcomes[[run]][[way]], references[[run]], runs[[run]], difference, is_pointwise
      )
      findings <- c(findings, sprintf("run %d, %s: %s", run, way, found))
    }
  }
  expect(length(findings) == 0L, paste(c(deparse1(case), findings), collapse = "\n  "))
}

outcome_findings <- function(outcome, reference, inputs, difference, is_pointwise) {
  if (sum(lengths(outcome)) != nrow(reference)) {
    return(sprintf("%s numbers, not %d in all", toString(lengths(outcome)), nrow(reference)))
  }
  doubles <- expected_outcome(reference[, 1L], outcome, inputs, difference)
  singles <- expected_outcome(reference[, 2L], outcome, inputs, difference)
  unlist(lapply(names(outcome), function(part) {
    actual <- outcome[[part]]
    is_strict <- is_pointwise && part == "y"
    least <- if (!is_strict) 1 else if (is_double_precision()) 1e-295 else 1e-33
    keeps_zero_sign <- is_strict && ag_default_device() == "cpu"
    wrong <- wrong_positions(actual, doubles[[part]], singles[[part]], least, keeps_zero_sign)
    vapply(utils::head(wrong, 8L), FUN.VALUE = "", function(at) {
      sprintf(
        "%s[%d] is %s, not %s, at %s", part, at, number_text(actual[at]),
        number_text(doubles[[part]][at]), inputs_text(inputs, at, length(actual))
      )
    })
  }))
}
