#' Losses and metrics
#'
#' What [ggml_compile()] takes as `loss` and as `metrics`. Each loss is a mean over the samples.
#'
#' @section Losses:
#' | `loss` | the output | `y` |
#' |---|---|---|
#' | `"mse"`, `"mae"`, `"huber"` | numbers | numbers like the output |
#' | `"binary_crossentropy"` | a sigmoid | two levels, or 0 and 1 |
#' | `"categorical_crossentropy"` | a softmax, or logits | a factor, or one-hot |
#' | `"sparse_categorical_crossentropy"` | the same | classes as numbers from 0 |
#' | `"poisson"` | the mean, or its logarithm | counts |
#' | `"quantile"` | a column for each of `quantiles` | one outcome |
#' | `"cox"` | the logarithm of the relative risk | `Surv(time, status)`, or those two columns |
#'
#' * With a softmax at each step of a sequence, sparse labels are a matrix of tokens
#'   `[samples, steps]`, in which -1 is padding. The loss is summed over the steps.
#' * The Poisson loss is `mean - y * log(mean)`. An output with an activation, such as
#'   `"exponential"` or `"softplus"`, is the mean. One without is its logarithm, as in [glm()]: take
#'   `exp()` of its predictions.
#' * The quantile loss for `q` is `q * error` above the prediction, and `(1 - q) * error` below it.
#' * The Cox loss is minus the partial log-likelihood, with Breslow's rule for ties, divided by the
#'   number of samples. A step compares only the samples of its batch, so use 64 or more. Validation
#'   and [ggml_evaluate()] compare all rows, and so give larger values.
#'
#' @section Your own loss:
#' Write `function(prediction, y)` in ordinary R, which [ag_jit()] compiles and differentiates. It
#' may use constants from outside. Both arguments have a batch's samples along the first axis:
#' `prediction` is a matrix, or an array for sequences and images.
#'
#' `y` may have any shape. A vector or an array stays one. A data frame or a `Surv` object becomes a
#' matrix with its column names, and a factor is one-hot.
#'
#' The loss is the mean of the result. For weights to apply, give a value or a row for each sample.
#'
#' A function of tensors with a sample in each *column* works too. One that calls `ag_*` functions
#' is taken as such. Any other is tried both ways on a few samples, and is read in the way in which
#' their order and number do not change its mean. Give it as `ag_jit(f)` to insist on rows.
#'
#' @section Metrics:
#' * `"accuracy"`, as [ggml_evaluate()] defines it, and `"mae"`, `"mse"` and `"rmse"`.
#' * `"auc"` is the area under the ROC curve, exact and over all rows. For several classes or labels
#'   it is the mean of each against the rest.
#' * A named `function(prediction, y)` gets all rows of an epoch, in the form described above, and
#'   the mean of its result is reported. It is not compiled, so it may use any of R.
#'
#' The history has each as `train_<name>` and `val_<name>`, which callbacks can monitor. They seek
#' the maximum, unless the name has `loss` or ends in `error`, or you give a `mode`.
#'
#' @examples
#' set.seed(1)
#' x <- scale(cars["speed"])
#' y <- cars$dist / 50
#' line <- function(outputs) ggml_default_mlp(1, outputs, "regr", hidden_layers = NULL)
#'
#' band <- line(3) |>
#'   ggml_compile(loss = "quantile", quantiles = c(0.1, 0.5, 0.9), learning_rate = 0.03) |>
#'   ggml_fit(x, y, epochs = 60, verbose = 0)
#' colMeans(y < predict(band, x))
#'
#' # The mean and the spread of one outcome, and a metric of our own.
#' normal <- function(prediction, y) -dnorm(y, prediction[, 1], exp(prediction[, 2]), log = TRUE)
#' r_squared <- function(prediction, y) cor(prediction[, 1], y)^2
#' model <- line(2) |>
#'   ggml_compile(loss = normal, metrics = list(r2 = r_squared), learning_rate = 0.03) |>
#'   ggml_fit(x, y, epochs = 60, verbose = 0)
#' ggml_evaluate(model, x, y)[c("loss", "r2")]
#' @name ggmlR-losses
NULL
