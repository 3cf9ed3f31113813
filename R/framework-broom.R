#' Describe a parsnip fit in tibbles
#'
#' Methods for the generics that broom, parsnip and generics export. `tidy()` and `glance()` also
#' work on parsnip's own fit, which has its own `augment()`.
#'
#' @param x A fit of [the parsnip engine][mlp_ggml].
#' @param new_data A matrix or data frame, whose columns are chosen by name if it has any.
#' @param ... Not used.
#' @return A tibble.
#' * `tidy()`: for each `layer`, its `type`, `units`, `activation`, `output_shape`, number of
#'   `params`, and whether it is `trainable`.
#' * `glance()`: one row of `mode`, `n_features`, `n_layers`, `total_params`, `optimizer`, `loss`,
#'   `backend`, the `epochs` that were run, `fit_time` and the last one's training loss,
#'   `final_loss`.
#' * `augment()`: `new_data`, then `.pred_class` and the probabilities, or `.pred`.
#' @examplesIf requireNamespace("tibble", quietly = TRUE)
#' fitted <- ggmlr_parsnip_fit_classif(iris[1:4], iris$Species, hidden_layers = 8)
#' generics::tidy(fitted)
#' generics::glance(fitted)
#' generics::augment(fitted, iris[1:2, ])
#' @importFrom generics tidy
#' @export
tidy.ggmlr_parsnip_model <- function(x, ...) {
  layers <- layer_table(x$model)
  configs <- lapply(x$model$layers, `[[`, "config")
  tibble::tibble(
    layer = layers$name, type = layers$type,
    units = vapply(configs, \(config) config$units %||% config$filters %||% NA_integer_, 1L),
    activation = vapply(configs, \(config) config$activation %||% NA_character_, ""),
    output_shape = layers$shape, params = as.integer(layers$parameters),
    trainable = layers$trainable > 0
  )
}

#' @rdname tidy.ggmlr_parsnip_model
#' @importFrom generics glance
#' @export
glance.ggmlr_parsnip_model <- function(x, ...) {
  layers <- layer_table(x$model)
  settings <- x$model$compilation
  losses <- x$model$history$train_loss
  tibble::tibble(
    mode = x$mode, n_features = x$n_features, n_layers = nrow(layers),
    total_params = as.integer(sum(layers$parameters)), optimizer = settings$optimizer,
    loss = settings$loss, backend = settings$backend_used, epochs = length(losses),
    fit_time = x$fit_time, final_loss = last_of(c(NA_real_, losses))
  )
}

#' @rdname tidy.ggmlr_parsnip_model
#' @importFrom generics augment
#' @export
augment.ggmlr_parsnip_model <- function(x, new_data, ...) {
  predictions <- prediction_columns(x, new_data, c("class", "prob"))
  tibble::as_tibble(c(as.data.frame(new_data), predictions))
}
