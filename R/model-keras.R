#' @importFrom generics compile
#' @export
generics::compile

#' @importFrom generics fit
#' @export
generics::fit

#' Keras's names for the model functions
#'
#' `compile()`, `fit()`, `evaluate()` and `predict()` call [ggml_compile()], [ggml_fit()],
#' [ggml_evaluate()] and [ggml_predict()], for both kinds of model.
#'
#' @param object A model.
#' @param batch_size The number of rows in a batch; `NULL` is 32.
#' @param ... Passed on, as `newdata` and `type` are to [ggml_predict()].
#' @param flatten By default an image comes back as an array `[N, H, W, C]`, and a sequence as one
#'   row with its features fastest. `TRUE` gives rows for both, and `FALSE` arrays.
#' @inheritParams ggml_compile
#' @inheritParams ggml_fit
#' @return What those functions give.
#' @examples
#' model <- ggml_default_mlp(4, 3) |>
#'   compile(learning_rate = 0.01) |>
#'   fit(iris[1:4], iris$Species, epochs = 10, verbose = 0)
#' evaluate(model, iris, iris$Species)$accuracy
#' @export
evaluate <- function(object, ...) UseMethod("evaluate")

#' @export
evaluate.default <- function(object, ...) check_model(object)

#' @rdname evaluate
#' @export
compile.ggml_sequential_model <- function(object, optimizer = "adam", loss = NULL,
                                          metrics = c("accuracy"), ...) {
  ggml_compile(object, optimizer, loss, metrics, ...)
}

#' @rdname evaluate
#' @export
fit.ggml_sequential_model <- function(object, x, y, epochs = 1L, batch_size = 32L,
                                      validation_split = 0.0, validation_data = NULL, verbose = 1L,
                                      shuffle = TRUE, callbacks = list(), ...) {
  ggml_fit(
    object, x, y, epochs, batch_size %||% 32L, validation_split, validation_data,
    verbose = verbose, shuffle = shuffle, callbacks = callbacks, ...
  )
}

#' @rdname evaluate
#' @export
evaluate.ggml_sequential_model <- function(object, x, y, batch_size = NULL, ...) {
  ggml_evaluate(object, x, y, batch_size %||% 32L, ...)
}

#' @rdname evaluate
#' @importFrom stats predict
#' @export
predict.ggml_sequential_model <- function(object, x, batch_size = NULL, ..., flatten = NULL) {
  ggml_predict(object, x = x, batch_size = batch_size %||% 32L, ..., flatten = flatten)
}

#' @export
compile.ggml_functional_model <- compile.ggml_sequential_model

#' @export
fit.ggml_functional_model <- fit.ggml_sequential_model

#' @export
evaluate.ggml_functional_model <- evaluate.ggml_sequential_model

#' @export
predict.ggml_functional_model <- predict.ggml_sequential_model
