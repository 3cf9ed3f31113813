#' Predict from a model of `ggml_mlp()`
#'
#' Gives a row for each row of `newdata`, whose columns are found by name. They are treated as in
#' the fit, so they may have `NA`. A level that the fit did not see counts as the average of those
#' that it did, and a warning of class `ggmlR_warning_levels` names it. Text that names
#' no time zone is read in that of the fit's column; if that had none, a time counts as its own
#' clock shows it.
#'
#' @section Intervals:
#' A `"prediction"` interval is for the outcome of a new row. It comes from the errors on held-out
#' rows, so over rows like those it holds about the share `level`. It is wider where the members
#' disagree.
#'
#' A `"confidence"` interval is for the mean, or for a probability. It is a jackknife over the
#' members, and needs several; ten give steadier limits than five. It shows how much the fit depends
#' on its data and its first weights, but not an error that all members share.
#'
#' @section In other programs:
#' The file from [onnx_export()] or [ag_export_c()] imputes, scales and expands the columns itself.
#' Its input has one number for each predictor, as `type = "inputs"` shows: a level is its position
#' from 1, or 0 if it is unknown; a date is its days since 1970; and `NA` is NaN. Functions in the
#' formula, such as `log()`, are the caller's to apply. The file lists the columns and the levels.
#' It has an output for each outcome, with the probabilities of its classes or the number.
#'
#' @param object A result of [ggml_mlp()].
#' @param newdata A data frame, or a dense or sparse matrix.
#' @param type By default a classifier gives its `"class"`, and a regression its `"response"`.
#'   * `"class"`: the most probable class, as a factor.
#'   * `"prob"`: a matrix of probabilities, with a column for each class.
#'   * `"response"` or `"numeric"`: the number; for a classifier, the same as `"prob"`.
#'   * `"members"`: each member's response, with the members along the last dimension.
#'   * `"inputs"`: the matrix that an exported model takes.
#' @param interval `"none"`, `"prediction"` or `"confidence"`.
#' @param level The share that an interval is to cover.
#' @param ... Not used.
#' @return A vector, a factor or a matrix. An `interval` gives the columns `fit`, `lwr` and `upr`,
#'   or for probabilities a list of three such matrices. Several outcomes give a matrix if all are
#'   numbers, a data frame if some are classes, and otherwise a list with an entry for each.
#' @examples
#' set.seed(1)
#' model <- ggml_mlp(cbind(mpg, gears = factor(gear)) ~ wt + hp, mtcars, members = 10, epochs = 50)
#' cars <- data.frame(hp = c(100, NA), wt = c(2.5, 4))
#' predict(model, cars)
#' predict(model, cars, interval = "confidence")$mpg
#' @export
predict.ggml_mlp <- function(object, newdata, type = NULL, interval = "none", level = 0.95, ...) {
  chkDots(...)
  if (missing(newdata)) stop_argument("newdata is missing: the model does not keep its data")
  if (!is.null(type)) {
    type <- one_of(type, c("class", "prob", "response", "numeric", "members", "inputs"))
  }
  interval <- one_of(interval, c("none", "prediction", "confidence"))
  check(is_share(level) && !level %in% 0:1, level, "a number between 0 and 1")
  if (interval != "none" && any(type == c("class", "members", "inputs"))) {
    stop_argument("type %s has no interval", quoted(type))
  }
  inputs <- mlp_inputs(object, newdata, "newdata")
  if (identical(type, "inputs")) {
    return(`colnames<-`(t(as.matrix(inputs)), object$design$names))
  }
  if (any(type == c("class", "prob")) && !any(vapply(object$outcomes, has_classes, NA))) {
    stop_argument("type %s needs classes: fit with a factor as the outcome", quoted(type))
  }
  results <- Map(
    outcome_prediction, object$outcomes, member_responses(object, inputs), object$errors,
    MoreArgs = list(type = type, interval = interval, level = c(level), settings = object$settings)
  )
  joined_predictions(results)
}

mlp_inputs <- function(model, x, name) {
  if (!is.null(model$recipe)) x <- recipe_frame(model$recipe, x, name)
  new_inputs(model$design, x, name)
}

# A tensor for each outcome. `weights` are those of all members, or of one.
mlp_responses <- function(model, weights, features) {
  outputs <- mlp_outputs(weights, features, model$settings$activation)
  Map(outcome_response, model$outcomes, split_outputs(model$outcomes, outputs))
}

# For each outcome, an array [rows, classes or 1, members].
member_responses <- function(model, inputs) {
  weights <- with_place(cpu_place(fast = FALSE), with_each_leaf(model$weights, ag_tensor))
  pieces <- map_features(model$design, inputs, function(features, rows) {
    lapply(mlp_responses(model, weights, features), \(x) as.double(as.matrix(x)))
  })
  members <- model$settings$members
  Map(model$outcomes, seq_along(model$outcomes), f = function(outcome, i) {
    by_member <- lapply(pieces, \(piece) t(matrix(piece[[i]], ncol = members)))
    sizes <- c(members, outcome_width(outcome), ncol(inputs))
    aperm(array(as.double(unlist(by_member)), sizes, list(NULL, outcome$levels, NULL)))
  })
}

outcome_prediction <- function(outcome, responses, errors, type, interval, level, settings) {
  wants_classes <- any(type == c("class", "prob"))
  is_number <- !has_classes(outcome) || (isTRUE(outcome$is_flag) && !wants_classes)
  if (is_number) responses <- responses[, ncol(responses), , drop = FALSE]
  if (identical(type, "members")) {
    return(if (is_number) matrix(responses, ncol = settings$members) else responses)
  }
  fit <- rowMeans(responses, dims = 2L)
  if (interval == "none") {
    if (is_number) {
      return(c(fit))
    }
    if ((type %||% "class") != "class") {
      return(fit)
    }
    classes <- predicted_classes(fit, outcome$levels)
    return(factor(classes, outcome$levels, ordered = isTRUE(outcome$is_ordered)))
  }
  limits <- if (interval == "confidence") {
    confidence_limits(outcome, responses, level, settings)
  } else {
    prediction_limits(outcome, responses, errors, level)
  }
  parts <- list(fit = fit, lwr = limits[[1L]], upr = limits[[2L]])
  if (is_number) do.call(cbind, lapply(parts, c)) else parts
}

joined_predictions <- function(results) {
  if (length(results) == 1L) {
    results[[1L]]
  } else if (!are_all(results, \(x) is.atomic(x) && is.null(dim(x)))) {
    results
  } else if (are_all(results, is.double)) {
    do.call(cbind, results)
  } else {
    list2DF(results)
  }
}

# ---- Intervals ----

member_variance <- function(values) rowMeans((values - c(rowMeans(values, dims = 2L)))^2, dims = 2L)

# Members that leave out the share s of the rows vary s / (1 - s) times as much as fits to new data
# would: the jackknife. Probabilities are taken as log odds, so that their limits stay in [0, 1].
confidence_limits <- function(outcome, responses, level, settings) {
  if (settings$members < 2L) {
    stop_argument("a confidence interval needs a model with several members, such as members = 10")
  }
  log_odds <- \(p) replace(p, TRUE, stats::qlogis(pmin(pmax(p, 1e-12), 1 - 1e-12)))
  link <- if (has_classes(outcome)) log_odds else identity
  back <- if (has_classes(outcome)) \(x) 1 / (1 + exp(-x)) else identity
  share <- settings$validation_split
  variance <- member_variance(link(responses)) * if (share > 0) (1 - share) / share else 1
  reach <- stats::qt((1 + level) / 2, settings$members - 1L) * sqrt(variance)
  lapply(c(-1, 1), \(side) back(link(rowMeans(responses, dims = 2L)) + side * reach))
}

prediction_limits <- function(outcome, responses, errors, level) {
  if (has_classes(outcome)) {
    stop_argument("classes have no prediction interval; their probabilities have a confidence one")
  }
  if (length(errors$standardized) < 2L) {
    stop_argument("a prediction interval needs held-out rows: fit with a larger validation_split")
  }
  count <- length(errors$standardized)
  tails <- (1 + c(-1, 1) * level) / 2
  ends <- stats::quantile(errors$standardized, tails, names = FALSE, type = 6L)
  # Too few rows to have reached so far into the tails.
  if (tails[1L] * (count + 1) < 1) ends <- range(ends, stats::qt(tails, count - 1L))
  size <- error_size(errors$scores[["RMSE"]], responses)
  lapply(ends, \(end) rowMeans(responses, dims = 2L) + end * size)
}

error_size <- function(usual_error, responses) sqrt(usual_error^2 + member_variance(responses))

# Each row's cross-entropy, from its probabilities and the position of its class.
surprises_at <- function(shares, classes) {
  -log(pmax(shares[cbind(seq_along(classes), classes)], 1e-15))
}

most_scored_rows <- 10000L

# For each outcome, its `scores` on held-out rows, as predicted by the members that held them out.
# One that is a number also has those rows' errors, `standardized` by error_size().
held_out_errors <- function(model, data) {
  rows <- which(rowSums(data$is_held) > 0)
  if (length(rows) == 0L) {
    return(lapply(model$outcomes, \(outcome) list()))
  }
  if (length(rows) > most_scored_rows) rows <- sample(rows, most_scored_rows)
  votes <- proportions(data$is_held[rows, , drop = FALSE], 1L)
  mean_of <- \(values) stats::weighted.mean(values, data$weights[rows])
  responses <- member_responses(model, data$inputs[, rows, drop = FALSE])
  Map(model$outcomes, responses, seq_along(responses), f = function(outcome, responses, i) {
    fit <- rowSums(sweep(responses, c(1L, 3L), votes, "*"), dims = 2L)
    targets <- data$targets[i, rows]
    if (has_classes(outcome)) {
      is_right <- max.col(fit, "first") == targets
      log_loss <- mean_of(surprises_at(fit, targets))
      return(list(scores = c(accuracy = mean_of(is_right), `log loss` = log_loss)))
    }
    errors <- targets * outcome$scale + outcome$center - c(fit)
    usual <- sqrt(mean_of(errors^2))
    standardized <- errors / pmax(c(error_size(usual, responses)), .Machine$double.xmin)
    list(scores = c(RMSE = usual), standardized = sort(standardized))
  })
}
