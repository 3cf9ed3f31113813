# The engine's functions and their methods, which need tibble but not parsnip.
skip_if_not_installed("tibble")

classify <- \(...) ggmlr_parsnip_fit_classif(..., hidden_layers = 8, seed = 1)
regress <- \(...) ggmlr_parsnip_fit_regr(..., hidden_layers = 8, seed = 1)

test_backends("the engine learns classes, and predicts by the columns' names", {
  fit <- classify(
    iris[1:4], iris$Species,
    epochs = 40, learn_rate = 0.03, dropout = 0, batch_size = 75,
    backend = if (backend == "cpu") "cpu" else "gpu"
  )
  expect_named(fit, c(
    "model", "class_names", "n_features", "feature_names", "design", "outcome", "mode", "fit_time"
  ))
  expect_identical(ggml_model_backend(fit), backend)
  classes <- predict(fit, iris)
  expect_s3_class(classes, "tbl_df")
  expect_gt(mean(classes$.pred_class == iris$Species), 0.9)
  shares <- predict(fit, iris, "prob")
  expect_named(shares, paste0(".pred_", levels(iris$Species)))
  expect_close(rowSums(shares), rep(1, 150), 1e-12)
  for (same in list(iris[5:1], as.matrix(iris[4:1]), unname(as.matrix(iris[1:4])))) {
    expect_identical(predict(fit, same, "prob"), shares)
  }
})

test_seeded("dropout leaves a regression's predictions their size", {
  x <- samples(200, 1)
  fit <- ggmlr_parsnip_fit_regr(x, 3 * c(x), epochs = 20)
  expect_near(unname(coef(lm(predict(fit, x, "any")$.pred ~ x))), c(0, 3), 0.1)
})

test_seeded("awkward data gives what clean data does", {
  x <- data.frame(count = c(1L, 5L, 2L), flag = c(TRUE, FALSE, TRUE))
  clean <- cbind(count = c(1, 5, 2), flag = c(1, 0, 1))
  regress <- \(...) ggmlr_parsnip_fit_regr(..., hidden_layers = 8, epochs = 5, seed = 1)
  expect_no_draw(fit <- regress(x, 1:3))
  expect_identical(predict(fit, x), predict(regress(clean, cbind(c(1, 2, 3))), clean))
  expect_identical(dim(predict(regress(x[1L, 1L, drop = FALSE], 2), x)), c(3L, 1L))

  y <- factor(c("b", "", "b"), c("unused", "b", ""))
  fit <- classify(x, y, epochs = 30, learn_rate = 0.1, dropout = 0)
  expect_identical(predict(fit, x)$.pred_class, y)
  expect_named(predict(fit, x[1L, ], "prob"), c(".pred_unused", ".pred_b", ".pred_"))
})

test_seeded("a fit scales its data and stops early, and its model is in the data's units", {
  x <- data.frame(area = runif(200, 500, 4000), year = runif(200, 1900, 2000))
  y <- 100 * x$area + 1000 * x$year + rnorm(200, sd = 1e4)
  fit <- regress(x, y, dropout = 0, learn_rate = 0.02, stop_iter = 4)
  expect_lt(sd(predict(fit, x)$.pred - y), 1.2e4)
  losses <- fit$model$history$val_loss
  expect_identical(length(losses), which.min(losses) + 4L)
  expect_near(c(ggml_predict(fit$model, x)), predict(fit, x)$.pred)
  expect_near(predict(fit, data.frame(area = NA, year = mean(x$year)))$.pred, mean(y), 0.01)
  # As release 0.9.0 stored it.
  old <- structure(fit[setdiff(names(fit), c("design", "outcome"))], class = class(fit))
  expect_near(predict(old, x[2:1])$.pred, predict(fit, x)$.pred)
})

test_seeded("the penalty is that of a ridge regression, and weights count", {
  x <- c(-2, -1, 0, 1, 2)
  y <- c(1, 3, 2, 6, 8)
  line <- function(...) {
    fit <- ggmlr_parsnip_fit_regr(
      cbind(x), y, NULL, 150, 0,
      learn_rate = 0.1, optimizer = "sgd", scale = FALSE, ...
    )
    flat_weights(fit$model)
  }
  expect_near(line(penalty = 3), c(mean(x * y) / (mean(x^2) + 3 / 2), mean(y)), 1e-4)
  expect_near(line(weights = 5:1), rev(coef(lm(y ~ x, weights = 5:1))), 1e-4)
})

test_seeded("bad data and settings are refused with their cause", {
  x <- data.frame(a = c(1, 2, 3), b = c(0, 1, 0))
  y <- factor(c("u", "v", "u"))
  with_b <- \(b) replace(x, "b", list(b))
  expect_refusal(classify(with_b(1:3 * 1i), y), "column \"b\" of x must be numbers")
  expect_refusal(classify(with_b(c(1, 1, Inf)), y), "x has an infinite value in row 3")
  expect_refusal(classify(x[0L], y), "x has no columns")
  expect_refusal(classify(x[0L, ], y[0L]), "no rows")
  expect_refusal(classify(x, y[1:2]), "same number of rows")
  expect_refusal(classify(x, 1:3), "y must be a factor")
  expect_refusal(classify(x, factor(c(1, 1, 1))), "at least two levels")
  expect_refusal(regress(x, y), "y must be numeric")
  expect_message(regress(x, c(1, 2, NA), epochs = 1), "Left out 1 row")
  expect_refusal(regress(x, x), "y must be one outcome")
  expect_refusal(regress(x, 1:3, learn_rate = -1), "learn_rate")
  expect_refusal(regress(x, 1:3, backend = "tpu"), "Unknown backend")
  expect_refusal(regress(x, 1:3, optimizer = "sgd", learn_rate = 1e9), "diverged")
  expect_warning(fit <- classify(x, y, epochs = 1, epoks = 3), "epoks")
  expect_refusal(predict(fit, x["a"]), "missing predictor column \"b\"")
  expect_refusal(predict(fit, matrix(1, 2, 3)), "the model expects")
  expect_refusal(predict(fit, x[0L, ]), "new_data has no rows")
  expect_refusal(predict(fit, x, "raw"), "type")
})

test_seeded("tidy(), glance() and augment() describe a fit", {
  stop_at_3 <- at_epoch_end(function(epoch, logs, state) state$stop <- epoch == 3)
  fit <- classify(iris[1:4], iris$Species, callbacks = stop_at_3)
  expect_prints(fit, "ggmlR network for classification, on 4 features")
  expect_identical(generics::tidy(fit), tibble::tibble(
    layer = c("dense_1", "dropout_1", "dense_2"), type = c("dense", "dropout", "dense"),
    units = c(8L, NA, 3L), activation = c("relu", NA, "softmax"),
    output_shape = c("(8)", "(8)", "(3)"), params = c(40L, 0L, 27L),
    trainable = c(TRUE, FALSE, TRUE)
  ))
  expect_identical(generics::glance(fit), tibble::tibble(
    mode = "classification", n_features = 4L, n_layers = 3L, total_params = 67L,
    optimizer = "adam", loss = "categorical_crossentropy", backend = "cpu", epochs = 3L,
    fit_time = fit$fit_time, final_loss = ggml_training_history(fit)$train_loss[3L]
  ))
  expect_identical(
    generics::augment(fit, iris),
    tibble::tibble(iris, predict(fit, iris), predict(fit, iris, "prob"))
  )
  fit <- regress(mtcars[2:3], mtcars$mpg, epochs = 1)
  expect_named(generics::augment(fit, as.matrix(mtcars[1:3])), c("mpg", "cyl", "disp", ".pred"))
})
