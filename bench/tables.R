# ggml_mlp() with its defaults, beside glm(), nnet and ranger, on real data from R packages; and its
# time and memory on a large table. tables.md has the results.
#
# usage: Rscript bench/tables.R [accuracy] [size] [names of data sets]
# It needs the packages callr, MASS, mlbench, modeldata, nnet and ranger.
library(ggmlR)

# The package, the outcome, and the columns to leave out.
data_sets <- list(
  ames = c("modeldata", "Sale_Price"),
  Boston = c("MASS", "medv"),
  concrete = c("modeldata", "compressive_strength"),
  Sacramento = c("modeldata", "price"),
  airquality = c("datasets", "Ozone"),
  credit_data = c("modeldata", "Status"),
  mlc_churn = c("modeldata", "churn"),
  attrition = c("modeldata", "Attrition"),
  PimaIndiansDiabetes2 = c("mlbench", "diabetes"),
  BreastCancer = c("mlbench", "Class", "Id"),
  Sonar = c("mlbench", "Class"),
  Vehicle = c("mlbench", "Class")
)

# A data frame whose outcome is `y`.
read_data_set <- function(name) {
  about <- data_sets[[name]]
  data <- as.data.frame(get(utils::data(list = name, package = about[1L], envir = environment())))
  data <- cbind(y = data[[about[2L]]], data[setdiff(names(data), about[-1L])])
  data[!is.na(data$y), ]
}

# What a careful user does for the peers, which refuse NA or a new level: the training rows' mean
# and a flag for NA, a column for each level, and scaling.
prepared <- function(train, test) {
  is_train <- seq_len(nrow(train) + nrow(test)) <= nrow(train)
  x <- do.call(cbind, lapply(rbind(train, test)[-1L], function(column) {
    if (is.factor(column)) {
      column <- as.integer(addNA(column))
      return(outer(column, sort(unique(column[is_train]))[-1L], "==") + 0)
    }
    filled <- replace(column, is.na(column), mean(column[is_train], na.rm = TRUE))
    cbind((filled - mean(filled[is_train])) / stats::sd(filled[is_train]), is.na(column))
  }))
  x <- x[, which(apply(x[is_train, ], 2L, stats::sd) > 0)]
  colnames(x) <- paste0("x", seq_len(ncol(x)))
  list(train = data.frame(y = train$y, x[is_train, ]), test = data.frame(x[!is_train, ]))
}

both_classes <- function(shares) if (NCOL(shares) == 1L) cbind(1 - shares, shares) else shares

# Each gives numbers, or a column of probabilities for each class.
methods <- list(
  ggml_mlp = \(train, test) predict(ggml_mlp(y ~ ., train), test, "response"),
  glm = function(train, test) {
    data <- prepared(train, test)
    if (nlevels(train$y) > 2L) {
      fit <- nnet::multinom(y ~ ., data$train, trace = FALSE, maxit = 500)
      return(predict(fit, data$test, "probs"))
    }
    fit <- stats::glm(y ~ ., if (is.factor(train$y)) "binomial" else "gaussian", data$train)
    values <- predict(fit, data$test, "response")
    if (is.factor(train$y)) both_classes(values) else values
  },
  # nnet has no default size, and without decay or scaling it does far worse than this.
  nnet = function(train, test) {
    data <- prepared(train, test)
    is_number <- !is.factor(train$y)
    if (is_number) data$train$y <- c(scale(train$y))
    settings <- list(size = 5, decay = 0.1, maxit = 200, MaxNWts = 1e4, trace = FALSE)
    if (is_number) settings$linout <- TRUE
    fit <- do.call(nnet::nnet, c(list(y ~ ., data$train), settings))
    values <- predict(fit, data$test)
    if (is_number) c(values) * stats::sd(train$y) + mean(train$y) else both_classes(values)
  },
  ranger = function(train, test) {
    data <- prepared(train, test)
    fit <- ranger::ranger(
      y ~ ., data$train,
      probability = is.factor(train$y), num.threads = 1, verbose = FALSE
    )
    predict(fit, data$test, num.threads = 1, verbose = FALSE)$predictions
  }
)

# The RMSE, or the log loss. Probabilities count as at least 0.001, or else one sure mistake of an
# unpenalized glm() would decide its score.
cross_validated <- function(method, data, folds) {
  losses <- unlist(lapply(split(seq_along(folds), folds), function(rows) {
    predicted <- suppressWarnings(suppressMessages(method(data[-rows, ], data[rows, ])))
    y <- data$y[rows]
    if (is.factor(y)) -log(pmax(predicted[cbind(seq_along(y), y)], 0.001)) else (predicted - y)^2
  }))
  if (is.factor(data$y)) mean(losses) else sqrt(mean(losses))
}

table_row <- function(...) cat("|", paste(c(...), collapse = " | "), "|\n")

accuracy <- function(names) {
  table_row("data", "rows", "columns", "error", names(methods), "to glm", "to nnet", "s a fit")
  table_row(rep("---", length(methods) + 7L))
  for (name in names) {
    data <- read_data_set(name)
    set.seed(1)
    folds <- sample(rep_len(1:5, nrow(data)))
    seconds <- system.time(own <- cross_validated(methods[[1L]], data, folds))[["user.self"]] / 5
    set.seed(1)
    errors <- c(own, vapply(methods[-1L], cross_validated, 0, data, folds))
    table_row(
      name, dim(data[-1L]), if (is.factor(data$y)) "log loss" else "RMSE",
      vapply(signif(errors, 3L), format, "", big.mark = ","),
      sprintf("%+.1f%%", 100 * (own / errors[2:3] - 1)), sprintf("%.1f", seconds)
    )
  }
}

# In a process of its own, to see how far the fit raises its resident memory. Linux only.
large_fit <- function(rows) {
  ggmlR::ggml_set_n_threads(1)
  set.seed(1)
  data <- list2DF(stats::setNames(replicate(50, stats::rnorm(rows), FALSE), paste0("x", 1:50)))
  data$y <- data$x1 * data$x2 + sin(2 * data$x3) + data$x4 + stats::rnorm(rows, sd = 0.5)
  status <- function(field) {
    as.double(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
  }
  gc()
  writeLines("5", "/proc/self/clear_refs") # resets the peak
  before <- status("VmRSS")
  seconds <- system.time(model <- ggmlR::ggml_mlp(y ~ ., data))[["user.self"]]
  c(
    formatC(rows, big.mark = ","), sprintf("%.1f", seconds), length(model$history$epochs),
    sprintf("%.3f", model$errors$y$scores), round(c(rows * 51 * 8 / 2^20, status("VmHWM") - before))
  )
}

size <- function() {
  table_row("rows", "seconds", "epochs", "held-out RMSE", "data, MB", "peak beyond it, MB")
  table_row(rep("---", 6L))
  for (rows in c(100000L, 200000L, 400000L)) table_row(callr::r(large_fit, list(rows)))
}

arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) == 0L) arguments <- c("accuracy", "size")
ggml_set_n_threads(1)
chosen <- names(data_sets)["accuracy" %in% arguments | names(data_sets) %in% arguments]
if (length(chosen) > 0L) accuracy(chosen)
if ("size" %in% arguments) size()
