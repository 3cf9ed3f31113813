#' Fit a neural network to a table, in one call
#'
#' Fits a classifier or a regression to data as it comes. It encodes, imputes and scales the
#' columns, picks the loss, and stops when held-out rows no longer improve. The model keeps all of
#' that, so [predict()][predict.ggml_mlp] takes raw data too. [set.seed()] repeats a fit.
#'
#' @section Predictors:
#' | a column of | is |
#' |---|---|
#' | numbers, logicals | centred and scaled |
#' | factors, text | one feature for each level, up to the 1,000 most frequent |
#' | dates, times | a trend, and its place in the day, the week and the year (in UTC) |
#' | text that holds numbers, or dates as year-month-day | read as those |
#'
#' `NA` becomes the column's mean, or its average level. If the training data had any in that
#' column, the network is also told that the value was missing. Blank text is `NA`, and an infinite
#' value is an error. In a column with over 20 levels, those that occur only once count as one.
#'
#' A stray cell such as `"n/a"` makes text of a whole column as a file is read. That cell becomes
#' `NA`, with a warning that shows it. To keep codes such as `"01"` as categories, make a factor.
#' Text such as `"1,5"` or `"01/02/2024"` is ambiguous, and stays categories; many such get a
#' warning.
#'
#' A formula may transform columns, as in `log(x)` or `poly(x, 2)`. A network finds interactions by
#' itself, so `a * b` is the same as `a + b`. For thousands of columns, give `x` and `y`. A sparse
#' matrix stays sparse, and gives the same fit as a dense one.
#'
#' @section Outcomes:
#' A factor, text or a logical is classified, by cross-entropy. So are the numbers 0 and 1, for
#' which the prediction is the probability of 1. Other numbers are fitted by least squares. Several
#' outcomes, of any kinds, are `cbind(a, b) ~ .`. Rows whose outcome is `NA` are left out, with a
#' message.
#'
#' @section The model:
#' It is the average of several `members`, which are trained together as one program. Each is a
#' linear model plus a multilayer perceptron, so it does about as well as [glm()] where that is
#' right. Each starts from other weights and holds out other rows. By default every row is held out
#' by one member, so the validation loss is that of a cross-validation. The weights are those of the
#' epoch in which it was lowest.
#'
#' [ggml_save_model()] and [saveRDS()] store the model, and [onnx_export()] and [ag_export_c()]
#' write it for other programs, preprocessing included. For other layers or losses, see
#' [ggml_fit()].
#'
#' @param formula The outcome and the predictors, as in [lm()].
#' @param data A data frame or a matrix. With a sparse matrix, the formula must end in `~ .`.
#' @param weights A weight for each row. It may name a column of `data`, which `.` then leaves out.
#'   In a table of counts, such as `as.data.frame(Titanic)`, cases are held out, not whole rows.
#' @param hidden_layers The sizes of the hidden layers. Without any, the model is linear.
#' @param activation Their activation: see [ggml_layer_dense()].
#' @param dropout The share of hidden units that are dropped at random in training.
#' @param penalty The loss grows by `penalty / 2` times the sum of the squared weights.
#' @param members The number of networks. One is quickest, and more are a little more accurate.
#' @param epochs The most passes over the data. By default, from 500 for small data to 20 for large.
#' @param patience The fit stops after this many epochs without a lower validation loss. By default,
#'   from 30 for small data to 3 for large.
#' @param validation_split The share of the rows that each member holds out. With 0, all `epochs`
#'   run.
#' @param batch_size The number of rows in a step. By default, from 32 for small data to 256.
#' @param learning_rate The rate of the optimizer, which is Adam.
#' @param backend Where to train: `"cpu"`, or `"gpu"`, which pays only for wide layers.
#' @param verbose Whether each epoch gives a message.
#' @param x,y In place of `formula` and `data`: the predictors, as a data frame or a dense or sparse
#'   matrix; and the outcome, or a matrix or data frame of several. `ggml_mlp(x, y)` works too.
#' @return A model of class `ggml_mlp`. `plot()` draws its `$history`, in which the loss of a number
#'   is in units of its variance: see [ggml_training_history()]. `$best_epoch` is the epoch that was
#'   kept.
#' @examples
#' set.seed(1)
#' flowers <- ggml_mlp(Species ~ ., iris, epochs = 50)
#' flowers
#' predict(flowers, iris[c(1, 51, 101), ])
#'
#' # This data has NA in the outcome and in a predictor.
#' ozone <- ggml_mlp(Ozone ~ Solar.R + Wind + Temp + factor(Month), airquality)
#' predict(ozone, airquality[96:98, ], interval = "prediction")
#' plot(ozone)
#' @export
ggml_mlp <- function(formula, data = NULL, weights = NULL, hidden_layers = c(64, 64),
                     activation = "relu", dropout = 0.1, penalty = 0, members = 5, epochs = NULL,
                     patience = NULL, validation_split = 0.2, batch_size = NULL,
                     learning_rate = 0.002, backend = "cpu", verbose = FALSE, x = NULL, y = NULL) {
  settings <- checked_mlp_settings(mget(mlp_settings))
  place <- choose_place(NULL, as_backend(sub("^auto$", "cpu", one_device(backend, mlp_backends))))
  given <- if (missing(formula)) {
    if (is.null(x)) stop_argument("give a formula and data, or x and y")
    list(x = x, y = y, weights = weights)
  } else if (inherits(formula, "formula")) {
    check(is.null(x), x, "NULL when there is a formula")
    check(is.null(y), y, "NULL when there is a formula")
    formula_data(formula, data, substitute(weights), parent.frame())
  } else {
    is_table <- is.data.frame(formula) || is.matrix(formula) || inherits(formula, "Matrix")
    is_x <- is_table && is.null(x) && !inherits(data, "formula")
    check(is_x, formula, "a formula such as y ~ ., which comes before the data")
    list(x = formula, y = y %||% data, weights = weights)
  }
  name <- if (is.null(given$recipe)) "x" else "data"
  data <- training_table(given$x, given$y, given$weights, name)
  rows <- length(data$weights)
  if (validation_split > 0) data <- with_counts_as_rows(data)
  cases <- length(data$weights)
  settings$epochs <- settings$epochs %||% most_epochs(cases)
  settings$patience <- settings$patience %||% usual_patience(cases)
  settings$batch_size <- settings$batch_size %||% usual_batch_size(cases)
  data$is_held <- held_out_rows(data, settings$members, validation_split)

  model <- c(
    list(recipe = given$recipe, settings = settings, rows = rows), data[c("design", "outcomes")],
    with_place(place, train_members(data, settings))
  )
  model$errors <- held_out_errors(model, data)
  as_mlp(model)
}

# R loads the `package` as it reads a saved model, so predict() finds its method.
as_mlp <- function(fields) structure(c(fields, package = topenv()), class = "ggml_mlp")

is_mlp <- function(x) inherits(x, "ggml_mlp")

mlp_backends <- c("cpu", "gpu", "auto")

mlp_settings <- c(
  "hidden_layers", "activation", "dropout", "penalty", "members", "epochs", "patience",
  "validation_split", "batch_size", "learning_rate", "verbose"
)

checked_mlp_settings <- function(settings) {
  sizes <- settings$hidden_layers
  check(are_all(sizes, is_count), sizes, "positive integers", "hidden_layers")
  settings$activation <- settings$activation %||% "linear"
  activation_named(settings$activation)
  for (name in c("dropout", "validation_split")) check_rate(settings[[name]], name)
  for (name in c("penalty", "learning_rate")) check_learning_rate(settings[[name]], name)
  as_size(settings$members, "members")
  for (name in c("epochs", "batch_size")) as_size(settings[[name]] %||% 1, name)
  stopping_callback(settings$patience %||% 1, "val_loss", FALSE)
  settings$hidden_layers <- as.integer(sizes)
  settings$verbose <- is_verbose(settings$verbose)
  lapply(settings, as.vector)
}

#' @export
print.ggml_mlp <- function(x, ...) {
  field <- \(label, text) writeLines(strwrap(paste0(label, ": ", text), exdent = 2L))
  counted <- \(count, noun) paste0(big_number(count), " ", noun, ifelse(count == 1, "", "s"))
  cat(sprintf("<ggml_mlp> fitted on %s\n", counted(x$rows, "row")))
  field("Predictors", sprintf(
    "%s (%s, as %s)", toString(x$design$names, width = 120L),
    counted(length(x$design$names), "column"), counted(feature_count(x$design), "feature")
  ))
  layers <- x$settings$hidden_layers
  field("Network", paste0(
    counted(x$settings$members, "member"), ", ",
    if (length(layers) > 0L) paste("with hidden layers of", toString(layers)) else "linear"
  ))
  epochs <- length(x$history$epochs)
  field("Training", paste0(
    counted(epochs, "epoch"),
    if (x$best_epoch < epochs) sprintf(", of which number %d was best", x$best_epoch),
    if (x$best_epoch == epochs && has_validation(x$history)) ", and was still improving"
  ))
  for (i in seq_along(x$outcomes)) {
    levels <- x$outcomes[[i]]$levels
    scores <- x$errors[[i]]$scores
    field(paste("Outcome", names(x$outcomes)[i]), paste0(
      if (is.null(levels)) "a number" else paste("one of", toString(levels, width = 60L)),
      if (!is.null(scores)) paste("; held-out", toString(paste(names(scores), signif(scores, 3L))))
    ))
  }
  invisible(x)
}

#' @export
summary.ggml_mlp <- function(object, ...) print(object)

# R's default methods would give NULL, whose sum of squares is 0.
#' @importFrom stats fitted
#' @export
fitted.ggml_mlp <- function(object, ...) {
  stop_argument("the model does not keep its data: use predict(object, data)")
}

#' @importFrom stats residuals
#' @export
residuals.ggml_mlp <- fitted.ggml_mlp

#' @export
plot.ggml_mlp <- function(x, ...) {
  plot(x$history, ...)
  invisible(x)
}

# ---- Files ----

mlp_file_version <- 1L

mlp_record <- function(model) {
  fields <- unclass(model)[names(model) != "package"]
  list(model_class = "ggml_mlp", model = fields, version = mlp_file_version)
}

read_mlp <- function(saved) {
  check_not_newer(saved[["version"]], mlp_file_version, "model file")
  as_mlp(saved[["model"]])
}
