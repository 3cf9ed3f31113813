# A user's function as a loss. It is ordinary R with a sample in each row, which ag_jit() compiles
# into the training step, or else a function of tensors with a sample in each column.
#
# A *form* says how a batch looks to ordinary R: the `shape` of one sample, which is NULL in a plain
# vector, and the `names` along its last axis. That of labels also has the `output`'s, and says
# whether the loss `takes_tensors`.

output_form <- function(output) list(shape = output$shape)

form_attributes <- function(form, rows) {
  if (is.null(form$shape)) {
    return(list())
  }
  unnamed <- vector("list", length(form$shape))
  list(dim = c(rows, form$shape), dimnames = if (!is.null(form$names)) c(unnamed, list(form$names)))
}

# The order that takes a batch's axes from storage to R's arrays.
row_order <- function(shape) order(c(storage_axes(shape) + 1L, 1L))

# From a matrix with a sample in each column.
in_rows <- function(x, form) {
  shape <- form$shape %||% 1L
  values <- aperm.default(array(as.double(x), c(storage_sizes(shape), ncol(x))), row_order(shape))
  `attributes<-`(values, form_attributes(form, ncol(x)))
}

custom_loss <- function(f, form) {
  each <- function(prediction, y, ...) {
    on_rows <- \(...) loss_on_rows(f, prediction, y, form)
    if (isFALSE(form$takes_tensors)) {
      on_rows()
    } else if (isTRUE(form$takes_tensors)) {
      loss_on_tensors(f, prediction, y)
    } else {
      tryCatch(loss_on_tensors(f, prediction, y), error = on_rows)
    }
  }
  list(name = "custom", each = each, given = f)
}

loss_on_tensors <- function(f, prediction, y) {
  value <- watch(f)(prediction, y)
  check(is_tensor(value), value, "an ag_tensor", "the result of the loss function")
}

# Gives a column for each sample if `f` gives a row for each. Outside a step, R itself runs it.
loss_on_rows <- function(f, prediction, y, form) {
  rows <- ncol(y)
  value <- if (is_recording()) {
    compiled_on_rows(f, prediction, y, form)
  } else {
    f(in_rows(prediction, form$output), in_rows(y, form))
  }
  holds <- (is_numeric_data(value) || is_tensor(value)) && length(value) > 0L
  check(holds, value, "numbers", "the result of the loss function")
  sizes <- dim(value) %||% length(value)
  is_by_sample <- sizes[1L] == rows || (prod(sizes[-1L]) == 1L && sizes[1L] %% rows == 0L)
  if (!is_tensor(value)) value <- ag_tensor(as.double(value))
  if (!is_by_sample) {
    return(ag_reshape(value, -1, 1))
  }
  shape <- form$output$shape
  if (length(shape) == 2L && prod(sizes) == rows * prod(shape)) { # in the order of a padding mask
    return(permute_axes(value, c(rows, shape), 3:1, prod(shape)))
  }
  t(ag_reshape(value, rows, -1))
}

compiled_on_rows <- function(f, prediction, y, form) {
  rows <- ncol(y)
  transposed <- function(x, form) {
    shape <- form$shape %||% 1L
    permute_axes(x, c(storage_sizes(shape), rows), row_order(shape), rows)
  }
  # A tensor is a matrix, so arrays get their axes inside, and lose them again.
  on_arrays <- ag_jit(function(prediction, y, like_prediction, like_y) {
    shaped <- \(x, like) if (length(like) == 0L) c(x) else array(x, like[[1L]], like[[2L]])
    value <- f(shaped(prediction, like_prediction), shaped(y, like_y))
    if (length(dim(value)) > 2L) matrix(value, nrow(value)) else value
  })
  on_arrays(
    transposed(prediction, form$output), transposed(y, form),
    form_attributes(form$output, rows), form_attributes(form, rows)
  )
}

# ---- Which way a function reads its arguments ----
#
# Many functions run either way, and the wrong way would give a wrong loss without a word. But a
# loss's mean stays the same when the samples are reordered, and mostly when all are repeated. So a
# function is tried both ways on a few samples, and the steadier one is taken.

# `labels` is a source. The result is NA if neither way runs, as when `f` needs a whole batch.
takes_tensors <- function(f, form, labels) {
  is_compiled <- inherits(f, "ag_compiled")
  if (!is_compiled && any(startsWith(names_in_code(f), "ag_"))) {
    return(TRUE)
  }
  local_random_state()
  y <- labels$read(seq_len(min(labels$rows, 50L)))
  y <- 1 * y[, rep_len(order(duplicated(y[1L, ])), 5L), drop = FALSE]
  prediction <- matrix(0.5 + 0.4 * sin(seq_len(5L * prod(form$output$shape))), ncol = 5L)
  steadiness <- function(loss) {
    mean_for <- function(at) {
      mean(as.double(loss(p = prediction[, at, drop = FALSE], y = y[, at, drop = FALSE])))
    }
    batches <- list(first = 1:5, again = 1:5, reordered = c(2:5, 1L), repeated = rep(1:5, 2L))
    means <- tryCatch(suppressWarnings(vapply(batches, mean_for, 0)), error = \(error) NULL)
    vapply(means, \(mean) isTRUE(all.equal(mean, means[[1L]], tolerance = 1e-9)), NA)
  }
  with_place(cpu_place(fast = FALSE), {
    by_rows <- steadiness(\(p, y) loss_on_rows(f, p, y, form))
    recorded <- own_capture(\(p, y) loss_on_tensors(f, p, y))
    by_columns <- if (!is_compiled) steadiness(recorded)
    ag_capture_free(recorded)
  })
  if (!is_compiled && sum(by_rows, by_columns) == 0L) {
    return(NA)
  }
  # A draw goes to tensors wherever release 0.9.0, which had only those, took the labels.
  wins <- sum(by_columns) + (nrow(y) == nrow(prediction) && any(by_columns)) > sum(by_rows)
  if (!wins && isTRUE(by_rows["again"] && !by_rows["reordered"])) {
    warn_of("pairing", paste(
      "the loss function gives another mean when the samples are reordered. It gets a sample in",
      "each row, and R recycles a vector down the columns: for a value for each column use sweep()"
    ))
  }
  wins
}
